"""Shapley values against a whole training table at 4,000 queries, beside shap, and their cost as the table grows."""

import argparse
import time
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd
import zoo
from sklearn.base import BaseEstimator
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.neural_network import MLPClassifier

import xstab
from xstab.explainers.design import ExactDesign

N_QUERIES = 4000
N_COLUMNS = 11
N_FEW_ROWS = 20
# Tuning used the tables of seeds 0 and 1. Even seeds give columns of the breast cancer table, odd ones generated rows.
TABLE_SEEDS = (2, 3)
MODELS: dict[str, Callable[[], BaseEstimator]] = {
    "boosting": partial(HistGradientBoostingClassifier, max_iter=40, random_state=0),
    "forest": partial(RandomForestClassifier, 30, random_state=0),
    "network": partial(MLPClassifier, (24, 12), solver="lbfgs", alpha=1, max_iter=300, random_state=0),
}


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


def ours(case: Case, seed: int) -> xstab.Explanation:
    return xstab.explain(case.predict, case.row, background=case.table, label=1, max_queries=N_QUERIES, rng=seed)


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


def measure(case: Case, n_seeds: int) -> pd.Series:
    runs = []
    for seed in range(n_seeds):
        result = ours(case, seed)
        scores = {"xstab": result.values, **rivals(case, seed)}
        run = {name: np.square(own - case.truth).sum() / np.square(case.truth).sum() for name, own in scores.items()}
        runs.append(run | {"coverage": np.mean(np.abs(result.values - case.truth) <= 1.96 * result.stderr)})
    return pd.DataFrame(runs).mean()


def accuracy(n_inputs: int, n_seeds: int) -> pd.DataFrame:
    rows = {}
    for family in MODELS:
        runs = pd.DataFrame([measure(case, n_seeds) for seed in TABLE_SEEDS for case in cases(family, seed, n_inputs)])
        errors = np.exp(np.log(runs.drop(columns="coverage")).mean())
        ratios = (errors.drop("xstab") / errors.xstab).round(1)
        rows[family] = {"xstab": f"{errors.xstab:.5f}", **ratios, "coverage": f"{runs.coverage.mean():.1%}"}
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
            result = xstab.explain(model, rows[0], background=table, max_queries=N_QUERIES, rng=seed)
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
