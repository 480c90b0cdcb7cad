"""Analogy as a learner: classification, ranking, feature selection, and as a surrogate."""

from pathlib import Path
from typing import Self

import journals
import numpy as np
import pandas as pd
from files import read_table
from sklearn.base import BaseEstimator
from sklearn.datasets import load_breast_cancer, load_wine
from sklearn.ensemble import RandomForestClassifier
from sklearn.feature_selection import SequentialFeatureSelector
from sklearn.model_selection import GridSearchCV, KFold, train_test_split
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler, StandardScaler
from sklearn.svm import LinearSVC

from xstab.analogy import AnalogicalClassifier, AnalogicalRanker, ranking_loss, surrogate_fidelity

FOLDS = KFold(3, shuffle=True, random_state=0)
EVENT_POINTS = ["P100m", "Plj", "Psp", "Phj", "P400m", "P110h", "Ppv", "Pdt", "Pjt", "P1500"]
# Training table, test table, and the columns that give the rank away or merely identify a row.
RANKINGS = [
    ("decathlon_D1", "decathlon_D2", ["Totalpoints", "yearEvent", *EVENT_POINTS]),
    ("decathlon_D1", "decathlon_D3", ["Totalpoints", "yearEvent", *EVENT_POINTS]),
    ("bundesliga_B1", "bundesliga_B2", ["Pts"]),
    ("fifa_F3", "fifa_F4", ["National_Kit", "Club_Kit"]),
    ("hotels_H1", "hotels_H2", ["id"]),
    ("universities_U1", "universities_U2", ["score", "national_rank", "year"]),
    ("volleyball_V1", "volleyball_V2", ["Matches_Won", "Matches_Lost", "Points"]),
    ("nba_teams_T1", "nba_teams_T2", ["PTS"]),
]

#: Training features and target, then test features and target.
Split = tuple[pd.DataFrame, pd.Series, pd.DataFrame, pd.Series]


class RankingSVM(BaseEstimator):
    """A linear SVM on the differences of all ordered pairs of standardised rows."""

    def __init__(self, C: float = 1.0) -> None:
        self.C = C

    def fit(self, X: pd.DataFrame, y: pd.Series) -> Self:
        self.scaler_ = StandardScaler().fit(X)
        rows = self.scaler_.transform(X)
        y = np.asarray(y)
        first, second = np.nonzero(y[:, None] != y)
        svm = LinearSVC(C=self.C, fit_intercept=False, dual=False)
        self.coef_ = svm.fit(rows[first] - rows[second], y[first] > y[second]).coef_[0]
        return self

    def predict(self, X: pd.DataFrame) -> np.ndarray:
        return self.scaler_.transform(X) @ self.coef_

    def score(self, X: pd.DataFrame, y: pd.Series) -> float:
        return 1 - ranking_loss(y, self.predict(X))


def load_monks(data: Path, number: int) -> Split:
    train, test = (read_table(data / f"monks{number}" / f"{part}.csv", [], ["label"]) for part in ("train", "test"))
    return train.drop(columns="label"), train.label, test.drop(columns="label"), test.label


def load_ranking(data: Path, source: str, target: str, dropped: list[str]) -> Split:
    train, test = (read_table(data / "able2rank" / f"{name}.csv", [], ["RANK"]) for name in (source, target))
    numeric = [set(table.select_dtypes("number").dropna(axis=1)) for table in (train, test)]
    columns = [name for name in train if name in numeric[0] & numeric[1] and name not in ["RANK", *dropped]]
    columns = [name for name in columns if train[name].nunique() > 1]
    return train[columns], -train.RANK, test[columns], -test.RANK


def monks(data: Path) -> pd.DataFrame:
    rows = []
    for number in (1, 2, 3):
        X, y, X_test, y_test = load_monks(data, number)
        right = AnalogicalClassifier(kind="nominal").fit(X, y).predict(X_test) == y_test
        unseen = ~pd.MultiIndex.from_frame(X_test).isin(pd.MultiIndex.from_frame(X))
        nearest = KNeighborsClassifier(1, metric="hamming").fit(X, y).score(X_test, y_test)
        weighted = AnalogicalClassifier(kind="nominal", weights="auto").fit(X, y).score(X_test, y_test)
        rows.append((f"MONK's {number}", right.mean(), right[unseen].mean(), weighted, nearest))
    return pd.DataFrame(
        rows, columns=["problem", "analogy", "analogy_on_unseen_rows", "learnt_weights", "nearest_neighbour"]
    )


def ranking(data: Path) -> pd.DataFrame:
    """Ranking loss on the test table. Each method is tuned by cross-validation on the training table."""
    rows = []
    for source, target, dropped in RANKINGS:
        X, y, X_test, y_test = load_ranking(data, source, target, dropped)
        analogy, weighted = (
            GridSearchCV(AnalogicalRanker(weights=weights), {"k": [10, 20, 50]}, cv=FOLDS).fit(X, y)
            for weights in (None, "auto")
        )
        svm = GridSearchCV(RankingSVM(), {"C": np.logspace(-3, 2, 6)}, cv=FOLDS).fit(X, y)
        losses = (1 - search.score(X_test, y_test) for search in (analogy, weighted, svm))
        rows.append((source, target, X.shape[1], *losses))
    return pd.DataFrame(rows, columns=["train", "test", "features", "able2rank", "learnt_weights", "ranking_svm"])


def feature_selection(data: Path) -> pd.DataFrame:
    """Section 3.3 through scikit-learn's selector, which sees the training table only."""
    tasks = {
        "MONK's 1, accuracy": (AnalogicalClassifier(kind="nominal"), 3, load_monks(data, 1)),
        "NBA teams, 1 - ranking loss": (AnalogicalRanker(), 5, load_ranking(data, *RANKINGS[-1])),
    }
    rows = []
    for task, (estimator, n_features, (X, y, X_test, y_test)) in tasks.items():
        selector = SequentialFeatureSelector(estimator, n_features_to_select=n_features, direction="backward", cv=FOLDS)
        selected = make_pipeline(selector, estimator).fit(X, y).score(X_test, y_test)
        kept = " ".join(selector.get_feature_names_out())
        rows.append((task, X.shape[1], estimator.fit(X, y).score(X_test, y_test), selected, kept))
    return pd.DataFrame(rows, columns=["task", "features", "with_all", "with_selected", "selected"])


def fidelity(data: Path) -> pd.DataFrame:
    """How often each surrogate agrees with a random forest on held-out rows."""
    tables = {
        "journals": (journals.load(data), journals.LADDER),
        "wine": (load_wine(return_X_y=True, as_frame=True), None),
        "breast cancer": (load_breast_cancer(return_X_y=True, as_frame=True), None),
    }
    rows = []
    for name, ((X, y), ladder) in tables.items():
        train, test, y_train, _ = train_test_split(X, y, test_size=0.4, stratify=y, random_state=0)
        forest = RandomForestClassifier(random_state=0).fit(train, y_train)
        analogy, weighted = (
            surrogate_fidelity(forest, train, test, surrogate=AnalogicalClassifier(ordered=ladder, weights=weights))
            for weights in (None, "auto")
        )
        neighbours = make_pipeline(MinMaxScaler(), KNeighborsClassifier(5, p=1))
        similarity = surrogate_fidelity(forest, train, test, surrogate=neighbours)
        figures = (analogy.agreement, *analogy.interval, weighted.agreement, *weighted.interval)
        rows.append((name, analogy.n_rows, *figures, similarity.agreement, analogy.baseline))
    figures = ["analogy", "low", "high", "learnt_weights", "learnt_low", "learnt_high"]
    return pd.DataFrame(rows, columns=["table", "rows", *figures, "neighbours", "most_frequent"])
