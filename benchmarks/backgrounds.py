"""Shapley values against a whole training table at 4,000 queries, beside shap, and their cost as the table grows.

With the same exact truth: the error and coverage of the default budget, and the false claims of `certify`.
"""

import argparse
import time
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd
import zoo
from certificates import is_false
from sklearn.base import BaseEstimator
from sklearn.calibration import CalibratedClassifierCV
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.naive_bayes import GaussianNB
from sklearn.neural_network import MLPClassifier

import xstab
from xstab.explainers import BackgroundShapley
from xstab.explainers.design import ExactDesign

N_QUERIES = 4000
N_CERTIFY_QUERIES = 20_000
N_COLUMNS = 11
N_FEW_ROWS = 20
# These tables took no part in tuning. Even seeds give columns of the breast cancer table, odd ones generated rows.
TABLE_SEEDS = (2, 3)
MODELS: dict[str, Callable[[], BaseEstimator]] = {
    "boosting": partial(HistGradientBoostingClassifier, max_iter=40, random_state=0),
    "forest": partial(RandomForestClassifier, 30, random_state=0),
    "bayes": GaussianNB,
    "calibrated": partial(CalibratedClassifierCV, LogisticRegression(), method="isotonic", cv=2),
    "network": partial(MLPClassifier, (24, 12), solver="lbfgs", alpha=1, max_iter=300, random_state=0),
}


SHARES = ["coverage", "default coverage", "false", "certified"]


class Case(NamedTuple):
    predict: Callable[[np.ndarray], np.ndarray]
    row: np.ndarray
    table: np.ndarray
    truth: np.ndarray


def cases(family: str, table_seed: int, n_inputs: int) -> Iterator[Case]:
    """The truth is every mask against every row, by plain calls of the model."""
    rows, labels = zoo.training_rows(table_seed, N_COLUMNS)
    table = rows[zoo.N_INPUTS :]
    model = MODELS[family]().fit(table, labels[zoo.N_INPUTS :])
    exact = ExactDesign(N_COLUMNS)

    def predict(batch: np.ndarray) -> np.ndarray:
        return model.predict_proba(batch)[:, 1]

    for row in rows[:n_inputs]:
        chunks = (np.where(masks[:, None], row, table) for masks in np.split(exact.masks, 32))
        values = [predict(chunk.reshape(-1, N_COLUMNS)).reshape(-1, len(table)).mean(axis=1) for chunk in chunks]
        yield Case(predict, row, table, exact.solve(np.concatenate(values)).values)


def rivals(case: Case, seed: int) -> dict[str, np.ndarray]:
    import shap

    np.random.seed(seed)  # shap draws from the global generator.
    on_centres = shap.KernelExplainer(case.predict, shap.kmeans(case.table, N_FEW_ROWS))
    sampling = shap.SamplingExplainer(case.predict, case.table)
    few = np.random.default_rng(seed).choice(case.table, N_FEW_ROWS, replace=False)
    return {
        "shap kmeans": on_centres.shap_values(case.row, nsamples=N_QUERIES // N_FEW_ROWS, l1_reg=False, silent=True),
        # Each of its samples takes two queries.
        "shap sampling": sampling.shap_values(case.row, nsamples=N_QUERIES // 2, silent=True),
        # Exact values, which flatters it: the rows alone cause this error.
        "20 random rows": xstab.explain(case.predict, case.row, xstab.ExactShapley(), background=few, label=1).values,
    }


def squared_error(scores: np.ndarray, truth: np.ndarray) -> float:
    return np.square(scores - truth).sum() / np.square(truth).sum()


def coverage(result: xstab.Explanation, truth: np.ndarray) -> float:
    return np.mean(np.abs(result.values - truth) <= 1.96 * result.stderr)


def measure(case: Case, n_seeds: int) -> pd.Series:
    runs = []
    options = {"background": case.table, "label": 1}
    for seed in range(n_seeds):
        capped = xstab.explain(case.predict, case.row, max_queries=N_QUERIES, rng=seed, **options)
        default = xstab.explain(case.predict, case.row, rng=seed, **options)
        certificate = xstab.certify(case.predict, case.row, max_queries=N_CERTIFY_QUERIES, rng=seed, **options)
        scores = {"xstab": capped.values, "default": default.values, **rivals(case, seed)}
        run = {name: squared_error(values, case.truth) for name, values in scores.items()}
        run |= {"coverage": coverage(capped, case.truth), "default coverage": coverage(default, case.truth)}
        runs.append(run | {"false": is_false(certificate, case.truth), "certified": len(certificate.certain)})
    return pd.DataFrame(runs).mean()


def accuracy(n_inputs: int, n_seeds: int) -> pd.DataFrame:
    rows = {}
    for family in MODELS:
        runs = pd.DataFrame([measure(case, n_seeds) for seed in TABLE_SEEDS for case in cases(family, seed, n_inputs)])
        errors = np.exp(np.log(runs.drop(columns=SHARES)).mean())
        ratios = (errors.drop(["xstab", "default"]) / errors.xstab).round(1)
        sizes = {"xstab": f"{errors.xstab:.5f}", "default": f"{errors.default:.5f}"}
        rows[family] = {**sizes, **ratios, **runs[SHARES].mean().round(3)}
    return pd.DataFrame(rows).T


def cost() -> pd.DataFrame:
    rows, labels = zoo.training_rows(2, N_COLUMNS)
    model = MODELS["boosting"]().fit(rows, labels)
    rng = np.random.default_rng(0)
    results = {}
    for n_rows in (1000, 10_000, 100_000):
        table = rng.choice(rows, n_rows) + rng.normal(0, 0.1, (n_rows, N_COLUMNS))
        seconds = []
        for seed in range(5):
            start = time.process_time()
            result = xstab.explain(model, rows[0], BackgroundShapley(N_QUERIES), background=table, rng=seed)
            seconds.append(time.process_time() - start)
        results[n_rows] = {"queries": result.n_queries, "CPU seconds": round(np.median(seconds), 3)}
    return pd.DataFrame(results).T.rename_axis("background rows")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--inputs", type=int, default=2, help="rows to explain, for each model and table")
    parser.add_argument("--seeds", type=int, default=5)
    options = parser.parse_args()
    warnings.simplefilter("ignore")  # The network's fit may stop short of convergence.
    print(accuracy(options.inputs, options.seeds).to_string())
    print("\nxstab: relative squared error, a geometric mean over the inputs. The rivals are multiples of xstab.\n")
    print(cost().to_string())
