"""What a first call of `audit` costs, beside shap. Run it on an idle machine."""

import argparse
import time
from collections.abc import Callable

import numpy as np
from sklearn.datasets import load_breast_cancer, make_classification
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import scale

import xstab

DISTILBERT = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
SENTENCES = [
    "The plot is thin, but the acting saves the film",
    "A slow and joyless sequel that nobody asked for",
    "Not as clever as it thinks, yet still good fun",
    "I wanted to love it and left the cinema bored",
    "Warm, funny and far better than its poster suggests",
]


def seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def table(n_seeds: int) -> None:
    """Ten rows of 28 columns, against 20 background rows. The model is given as a plain function."""
    import shap

    X, y = load_breast_cancer(return_X_y=True)
    X = scale(X[:, :28])
    fitted = LogisticRegression().fit(X, y)
    rows = X[:10]
    background = X[np.random.default_rng(0).choice(len(X), 20, replace=False)]

    def model(batch: np.ndarray) -> np.ndarray:
        return fitted.predict_proba(batch)

    def times(seed: int) -> list[float]:
        by_shap = seconds(lambda: shap.KernelExplainer(model, background).shap_values(rows, silent=True))
        return [by_shap, seconds(lambda: xstab.audit(model, rows, background=background, progress=False, rng=seed))]

    times(0)  # A warm-up.
    by_shap, by_audit = np.median([times(seed) for seed in range(n_seeds)], axis=0)
    print(
        f"Logistic regression: shap {by_shap:.2f} s, the audit {by_audit:.2f} s, {by_audit / by_shap:.1f} times as long"
    )


def widths(n_seeds: int) -> None:
    """Ten rows of a logistic regression. The audit has 2,000 background rows, and shap, which could not, has 100."""
    import shap

    for width in (8, 30, 100, 300):
        X, y = make_classification(2010, width, n_informative=min(2 * width // 3, 15), random_state=0)
        model = LogisticRegression().fit(X[10:], y[10:])
        start = time.process_time()
        shap.KernelExplainer(model.predict_proba, X[10:110]).shap_values(X[:10], silent=True)
        by_shap = time.process_time() - start
        for seed in range(n_seeds):
            start = time.process_time()
            report = xstab.audit(model, X[:10], background=X[10:], progress=False, rng=seed)
            print(
                f"{width} columns: {report.verdict}, reseeding {report.sources().change[0]:.1%}, {report.n_queries:,} "
                f"queries, {time.process_time() - start:.1f} processor seconds against shap's {by_shap:.1f}",
                flush=True,
            )


def sentences(n_seeds: int) -> None:
    from transformers import pipeline

    pipe = pipeline("text-classification", DISTILBERT)
    for seed in range(n_seeds):
        start = time.perf_counter()
        report = xstab.audit(pipe, SENTENCES, progress=False, rng=seed)
        elapsed = time.perf_counter() - start
        noise = report.sources().set_index("source").loc["input"]
        print(
            f"DistilBERT, seed {seed}: {report.n_queries:,} queries, {elapsed:.0f} s, {report.verdict}, change "
            f"{noise.change:.1%} ({noise.change_low:.1%} to {noise.change_high:.1%})",
            flush=True,
        )


if __name__ == "__main__":
    parts = {part.__name__: part for part in (table, widths, sentences)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=parts)
    parser.add_argument("--seeds", type=int, default=3)
    options = parser.parse_args()
    for name in [options.only] if options.only else parts:
        parts[name](options.seeds)
