"""Does `refit` move a model's scores as far as a real retraining does?

    python benchmarks/refit.py --data DIR [--rows 3000] [--models 3] [--refits 4] [KIND ...]

The table is Adult. The truth comes from fits for which that share of the rows is replaced by rows that the model has
never seen. The change is the root mean square difference of two models' Shapley values of the log-odds, as a share of
the first one's. All models get the same sampled orders, so that the explainer adds little noise.
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd
from catboost import CatBoostClassifier
from lightgbm import LGBMClassifier
from scipy.special import logit
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_transformer
from sklearn.ensemble import RandomForestClassifier, StackingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, TimeSeriesSplit
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler, TargetEncoder
from sklearn.svm import LinearSVC

import xstab

COLUMNS = {"age", "education_num", "capital_gain", "hours_per_week", "fnlwgt"}
CATEGORIES = ["marital_status", "occupation", "native_country"]
REPLACED = (0.2, 0.5, 1.0)


def booster(**settings: object) -> LGBMClassifier:
    return LGBMClassifier(n_jobs=1, verbose=-1, **{"n_estimators": 50} | settings)


def encoded(model: object) -> object:
    return make_pipeline(make_column_transformer((TargetEncoder(), CATEGORIES), remainder="passthrough"), model)


def kinds() -> dict[str, object]:
    linear = make_pipeline(StandardScaler(), LogisticRegression())
    forest = RandomForestClassifier(20, min_samples_leaf=5)
    grid = {"num_leaves": [4, 16, 64]}
    return {
        "grid_search": GridSearchCV(booster(), grid, cv=3, scoring="neg_log_loss"),
        "target_encoder": encoded(linear),
        "stacking": StackingClassifier([("forest", forest), ("linear", linear)], cv=3),
        "calibrated": CalibratedClassifierCV(make_pipeline(StandardScaler(), LinearSVC()), cv=3),
        "catboost": CatBoostClassifier(
            60, depth=4, cat_features=CATEGORIES, verbose=0, thread_count=1, allow_writing_files=False
        ),
        "weighted_lightgbm": booster(),
        "time_series_split": GridSearchCV(booster(), grid, cv=TimeSeriesSplit(3), scoring="neg_log_loss"),
    }


def load(data: Path) -> tuple[pd.DataFrame, np.ndarray]:
    table = pd.read_csv(data / "adult/train.csv.gz", skipinitialspace=True)
    table = table.rename(columns=lambda name: name.replace("-", "_"))
    codes = {name: pd.factorize(table[name])[0] for name in CATEGORIES}
    return table[sorted(COLUMNS)].assign(**codes), table["label"].str.contains(">").to_numpy(int)


class Walks:
    """From a background row to an explained one, a column at a time, in a random order."""

    def __init__(self, table: pd.DataFrame, n_rows: int = 100, n_walks: int = 16) -> None:
        rng = np.random.default_rng(0)
        cells, width = table.to_numpy(), table.shape[1]
        self.places = rng.permuted(np.tile(np.arange(width), (n_rows, n_walks, 1)), axis=-1)
        is_reached = self.places[:, :, None] < np.arange(width + 1)[:, None]
        starts = cells[rng.integers(len(cells), size=(n_rows, n_walks, 1))]
        steps = np.where(is_reached, cells[:n_rows, None, None], starts)
        self.steps = pd.DataFrame(steps.reshape(-1, width), columns=table.columns)

    def scores(self, model: object) -> np.ndarray:
        outputs = logit(model.predict_proba(self.steps)[:, 1].clip(1e-4, 1 - 1e-4)).reshape(*self.places.shape[:2], -1)
        return np.take_along_axis(np.diff(outputs), self.places, axis=-1).mean(axis=1)


def study(kind: str, X: pd.DataFrame, y: np.ndarray, options: argparse.Namespace) -> None:
    recipe, walks, n = kinds()[kind], Walks(X[-2000:]), options.rows
    weights = np.where(X["age"] > 40, 4.0, 1.0) * (1 + 2 * y)

    def arguments(rows: np.ndarray) -> dict[str, np.ndarray]:
        return {"sample_weight": weights[rows]} if kind == "weighted_lightgbm" else {}

    def fit(rows: np.ndarray, seed: int) -> object:
        given = X.iloc[rows], y[rows]
        return xstab.noise.refit(recipe, *given, 1, bootstrap=False, fit_params=arguments(rows), rng=seed)[0]

    squares = {replaced: ([], []) for replaced in REPLACED}
    for seed in range(options.models):
        rng = np.random.default_rng(seed)
        order = rng.permutation(len(X) - 2000)
        rows, unseen = np.sort(order[:n]), order[n:]
        model = fit(rows, seed)
        scores = walks.scores(model)
        for replaced, (reported, true) in squares.items():
            n_new = round(replaced * n)
            samples = [
                np.r_[rng.permutation(rows)[n_new:], rng.permutation(unseen)[:n_new]] for _ in range(options.refits)
            ]
            retrained = [fit(np.sort(sample), int(rng.integers(2**31))) for sample in samples]
            refits = xstab.noise.refit(
                model, X.iloc[rows], y[rows], options.refits, replaced=replaced, fit_params=arguments(rows), rng=rng
            )
            for found, models in ((reported, refits), (true, retrained)):
                found += [np.sum((walks.scores(other) - scores) ** 2) / np.sum(scores**2) for other in models]
    cells = [np.sqrt(np.mean(both, axis=1)) for both in squares.values()]
    print(
        f"| {kind} | " + " | ".join(f"{ours:.1%} for {true:.1%} ({ours / true:.2f})" for ours, true in cells) + " |",
        flush=True,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kinds", nargs="*", default=list(kinds()))
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--rows", type=int, default=3000)
    parser.add_argument("--models", type=int, default=3)
    parser.add_argument("--refits", type=int, default=4)
    options = parser.parse_args()
    X, y = load(options.data)
    print("| kind | " + " | ".join(f"replaced={replaced}" for replaced in REPLACED) + " |")
    for kind in options.kinds:
        study(kind, X, y, options)


if __name__ == "__main__":
    main()
