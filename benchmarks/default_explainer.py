"""How far a new seed moves the default explainer on cheap models of any width, and what it costs beside shap."""

import argparse
import time
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator
from sklearn.datasets import make_classification
from sklearn.feature_extraction.text import CountVectorizer, TfidfVectorizer
from sklearn.kernel_approximation import Nystroem
from sklearn.linear_model import LogisticRegression
from sklearn.naive_bayes import GaussianNB, MultinomialNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import scale

import xstab

N_BACKGROUND = 2000
N_SHAP_ROWS = 100  # All 2,000 would take shap 13 GB at 300 columns.
N_TRAINING_REVIEWS = 3000
# Naive Bayes, the kernel machine and the model of word pairs took no part in tuning, and neither did these tables.
MODELS: dict[str, Callable[[], BaseEstimator]] = {
    "logistic": LogisticRegression,
    "network": partial(MLPClassifier, max_iter=60, random_state=0),
    "bayes": GaussianNB,
    "kernel": lambda: make_pipeline(Nystroem(random_state=0), LogisticRegression(C=100)),
    "neighbours": partial(KNeighborsClassifier, 15, algorithm="brute"),
}
TEXT_MODELS: dict[str, Callable[[], BaseEstimator]] = {
    "tfidf": lambda: make_pipeline(TfidfVectorizer(), LogisticRegression(C=10)),
    "bayes": lambda: make_pipeline(CountVectorizer(), MultinomialNB()),
    "pairs": lambda: make_pipeline(TfidfVectorizer(ngram_range=(1, 2), min_df=5), LogisticRegression(C=10)),
}


def change(first: np.ndarray, second: np.ndarray) -> float:
    return float(np.linalg.norm(first - second) / np.linalg.norm(first))


def two_seeds(model: BaseEstimator, x: object, background: np.ndarray | None = None) -> dict[str, float]:
    """`covered` is the share of features on which the two seeds agree within their 95% intervals' reach."""
    start = time.process_time()
    first, second = (xstab.explain(model, x, background=background, rng=seed) for seed in (0, 1))
    return {
        "change": change(first.values, second.values),
        "covered": np.mean(np.abs(first.values - second.values) <= 1.96 * np.hypot(first.stderr, second.stderr)),
        "queries": (first.n_queries + second.n_queries) // 2,
        "seconds": (time.process_time() - start) / 2,
    }


def by_shap(model: BaseEstimator, x: np.ndarray, background: np.ndarray) -> dict[str, float]:
    """Each run draws its masks and its background rows anew."""
    import shap

    start = time.process_time()
    runs = []
    for seed in (0, 1):
        np.random.seed(seed)
        rows = shap.sample(background, N_SHAP_ROWS, random_state=seed)
        explainer = shap.KernelExplainer(lambda batch: model.predict_proba(batch)[:, 1], rows)
        runs.append(explainer.shap_values(x, l1_reg=False, silent=True))
    return {
        "shap's change": change(*runs),
        "shap's queries": explainer.nsamples * N_SHAP_ROWS,
        "shap's seconds": (time.process_time() - start) / 2,
    }


def on_table(family: str, width: int, with_shap: bool) -> dict[str, float]:
    X, y = make_classification(N_BACKGROUND + 1, width, n_informative=max(4, width // 3), random_state=1)
    x, background = np.split(scale(X), [1])
    model = MODELS[family]().fit(background, y[1:])
    return two_seeds(model, x[0], background) | (by_shap(model, x[0], background) if with_shap else {})


def show(case: str, figures: dict[str, float]) -> None:
    print(f"{case:18}", *(f"{name} {value:{'.3g' if value < 1000 else ','}};" for name, value in figures.items()))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="a folder with imdb/dev.csv.gz, of the columns text and label")
    parser.add_argument("--widths", type=int, nargs="*", default=[8, 30, 100, 201, 300])
    parser.add_argument("--families", nargs="*", choices=MODELS, default=list(MODELS))
    parser.add_argument("--reviews", type=int, default=3, help="how many to explain with each model")
    options = parser.parse_args()
    warnings.simplefilter("ignore")  # The network's fit stops short of convergence.
    for family in options.families:
        for width in options.widths:
            show(f"{family} {width}", on_table(family, width, with_shap=family in ("logistic", "network")))
    if options.data:
        reviews = pd.read_csv(options.data / "imdb" / "dev.csv.gz")
        training = reviews[:N_TRAINING_REVIEWS]
        for family, make in TEXT_MODELS.items():
            model = make().fit(training.text, training.label)
            for text in reviews.text[-options.reviews :]:
                show(f"{family} {len(text.split())} words", two_seeds(model, text))
