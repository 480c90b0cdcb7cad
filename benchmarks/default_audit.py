"""What a first call of `audit` costs, beside shap. Run it on an idle machine."""

import argparse
import time
from collections.abc import Callable

import numpy as np
from sklearn.datasets import load_breast_cancer
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import scale
from threadpoolctl import threadpool_limits

import xstab

DISTILBERT = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
SENTENCES = [
    "The plot is thin, but the acting saves the film",
    "A slow and joyless sequel that nobody asked for",
    "Not as clever as it thinks, yet still good fun",
    "I wanted to love it and left the cinema bored",
    "Warm, funny and far better than its poster suggests",
]


def seconds(work: Callable[[], object], n_threads: int | None = None) -> float:
    with threadpool_limits(n_threads):
        start = time.perf_counter()
        work()
        return time.perf_counter() - start


def table(n_seeds: int) -> None:
    """Ten rows of 30 columns, against 20 background rows."""
    import shap

    X, y = load_breast_cancer(return_X_y=True)
    X = scale(X)
    model = LogisticRegression().fit(X, y)
    rows = X[:10]
    background = X[np.random.default_rng(0).choice(len(X), 20, replace=False)]
    peer = shap.KernelExplainer(model.predict_proba, background)
    verdicts = []

    def times(seed: int) -> list[float]:
        def audit() -> None:
            verdicts.append(xstab.audit(model, rows, background=background, progress=False, rng=seed).verdict)

        return [seconds(lambda: peer.shap_values(rows, silent=True)), seconds(audit, 1), seconds(audit, 2)]

    times(0)  # A warm-up.
    by_shap, one, two = np.median([times(seed) for seed in range(n_seeds)], axis=0)
    print(
        f"Logistic regression: shap {by_shap:.2f} s, the audit {two:.2f} s, {two / by_shap:.1f} times as long. "
        f"Two threads take {two / one:.2f} of the time of one. Verdicts: {sorted(set(verdicts))}"
    )


def sentences(n_seeds: int) -> None:
    from transformers import pipeline

    pipe = pipeline("text-classification", DISTILBERT)
    for seed in range(n_seeds):
        start = time.perf_counter()
        report = xstab.audit(pipe, SENTENCES, progress=False, rng=seed)
        elapsed = time.perf_counter() - start
        overall = report.overall
        print(
            f"DistilBERT, seed {seed}: {report.n_queries:,} queries, {elapsed:.0f} s, {report.verdict}, change "
            f"{overall.change:.1%} ({overall.change_low:.1%} to {overall.change_high:.1%})",
            flush=True,
        )


if __name__ == "__main__":
    parts = {part.__name__: part for part in (table, sentences)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=parts)
    parser.add_argument("--seeds", type=int, default=3)
    options = parser.parse_args()
    for name in [options.only] if options.only else parts:
        parts[name](options.seeds)
