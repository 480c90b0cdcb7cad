"""`explain_all` with `KernelShap` beside shap's `KernelExplainer`, at equal samples on a logistic regression."""

import argparse
import time
from collections.abc import Callable

import numpy as np
import shap
from sklearn.datasets import load_breast_cancer
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import scale

import xstab

N_SAMPLES = 2 * 30 + 2048  # shap's default. xstab counts the empty mask, the full one and a check besides.


def seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def race(n_rows: int, n_background: int, n_rounds: int) -> str:
    X, y = load_breast_cancer(return_X_y=True)
    X = scale(X)
    model = LogisticRegression().fit(X, y)
    rows, background = X[:n_rows], X[-n_background:]
    peer = shap.KernelExplainer(model.predict_proba, background)
    masked = np.repeat(background, N_SAMPLES, axis=0)
    works = [
        lambda: peer.shap_values(rows, nsamples=N_SAMPLES, l1_reg=False, silent=True),
        lambda: xstab.explain_all(model, rows, xstab.KernelShap(N_SAMPLES + 3), background=background, rng=0),
        lambda: [model.predict_proba(masked) for _ in rows],
    ]
    theirs, ours, model_alone = np.median([[seconds(work) for work in works] for _ in range(n_rounds)], axis=0)
    return (
        f"{n_rows} rows against {n_background}: shap {theirs:.2f} s, xstab {ours:.3f} s, {theirs / ours:.1f} times as "
        f"fast. The model alone takes {model_alone:.3f} s."
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=50)
    parser.add_argument("--backgrounds", type=int, nargs="+", default=[1, 10, 20, 100])
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    for n_background in options.backgrounds:
        print(race(options.rows, n_background, options.rounds))
