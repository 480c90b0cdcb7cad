"""The tables and models that measure `explain_by_analogy`. docs/reasons-by-analogy.md says what DIR holds."""

from pathlib import Path

import pandas as pd
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.datasets import load_breast_cancer
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

TABLES = ("journals", "car", "german_credit", "telco", "breast_cancer")
MODELS = {
    "boosting": lambda: HistGradientBoostingClassifier(random_state=0),
    "forest": lambda: RandomForestClassifier(random_state=0),
    "logistic": lambda: LogisticRegression(max_iter=1000),
    "network": lambda: MLPClassifier((32,), learning_rate_init=0.01, n_iter_no_change=5, tol=1e-3, random_state=0),
}


def load(data: Path, name: str) -> tuple[pd.DataFrame, pd.Series]:
    if name == "breast_cancer":
        return load_breast_cancer(return_X_y=True, as_frame=True)
    if name == "journals":
        X = pd.read_csv(data / "journals" / "journals.csv", index_col="id")
        return X, X.pop("category").astype(pd.CategoricalDtype(["C", "B", "A", "A*"], ordered=True))
    if name == "telco":
        X = pd.read_csv(data / "telco" / "telco.csv", index_col="customerID", na_values=" ")
        return X, X.pop("Churn")
    if name == "adult":
        X = pd.read_csv(data / "adult" / "train.csv.gz", skipinitialspace=True, na_values="?")
    elif name.startswith("monks"):
        X = pd.read_csv(data / name / "train.csv")
    else:
        X = pd.read_csv(data / name / f"{name}.csv")
    return X, X.pop("label")


def fitted(X: pd.DataFrame, y: pd.Series, model: str = "boosting") -> Pipeline:
    """A pipeline that picks the columns of `X` by name, and so ignores any that are added later."""
    labels = make_column_selector(dtype_exclude="number")(X)
    numbers = make_column_selector(dtype_include="number")(X)
    columns = make_column_transformer(
        (OneHotEncoder(handle_unknown="ignore", sparse_output=False), labels),
        (make_pipeline(SimpleImputer(), StandardScaler()), numbers),
    )
    return make_pipeline(columns, MODELS[model]()).fit(X, y)
