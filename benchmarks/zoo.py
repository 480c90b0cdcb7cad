"""Small seeded models of many families, with few enough features for exact Shapley values.

The families in `HELD_OUT` take no part in tuning. Figures that promise something come from them.

    for family in zoo.families(held_out=False):
        for case in zoo.cases(family):
            xstab.audit(case.model, case.inputs, background=case.background)
"""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
from games import count_words, load_games
from scipy.special import expit
from sklearn.base import BaseEstimator
from sklearn.calibration import CalibratedClassifierCV
from sklearn.datasets import load_breast_cancer, make_classification
from sklearn.ensemble import AdaBoostClassifier, HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.feature_extraction.text import CountVectorizer, TfidfVectorizer
from sklearn.kernel_approximation import Nystroem
from sklearn.linear_model import LogisticRegression
from sklearn.naive_bayes import GaussianNB, MultinomialNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import scale
from sklearn.tree import DecisionTreeClassifier

import xstab
from xstab.explainers.design import all_masks
from xstab.features import FeatureSpace
from xstab.game import Game

HELD_OUT = ("neighbours", "network", "kernel_machine", "isotonic", "stump_votes", "tfidf", "games_held_out")
N_TUNING_GAMES = 4
N_INPUTS = 6
N_BACKGROUND = 5


class Case(NamedTuple):
    """A model, some inputs and their background. `reference` holds all the rows that a table's model learnt from."""

    model: object
    inputs: np.ndarray | list[str]
    background: np.ndarray | None = None
    reference: np.ndarray | None = None
    #: The class to explain, or None for the predicted one.
    label: int | None = None

    def game(self, position: int) -> Game:
        predictor = xstab.as_predictor(self.model)
        features = FeatureSpace(self.background, None, None).of(self.inputs[position])
        predicted = int(predictor(features.original()).argmax())
        return Game(predictor, features, predicted if self.label is None else self.label)

    def table(self, position: int) -> np.ndarray:
        """The value of every mask of one input. Bit j of the index is set when feature j is kept."""
        game = self.game(position)
        return game(all_masks(game.n_features))


def families(held_out: bool | None = None) -> list[str]:
    """The names of all families, or of those that are, or are not, held out."""
    names = [*_BUILDERS, "games", "games_held_out"]
    return [name for name in names if held_out is None or held_out == (name in HELD_OUT)]


def cases(family: str, seed: int = 0, n_features: int | None = None, data: Path | None = None) -> list[Case]:
    """The seed's model, of 14 features (16 if planted) by default; or a case for each game in `data`."""
    if family in ("games", "games_held_out"):
        tables = load_games(data) if data else []
        return [as_case(table) for table in (tables[:N_TUNING_GAMES] if family == "games" else tables[N_TUNING_GAMES:])]
    build = _BUILDERS[family]
    return [build(seed) if n_features is None else build(seed, n_features)]


def as_case(table: np.ndarray) -> Case:
    """A table of values as a text model whose words are powers of two, so that a text's sum is its row."""

    def look_up(texts: list[str]) -> np.ndarray:
        return table[[sum(map(int, text.split())) for text in texts]]

    text = " ".join(str(2**j) for j in range(count_words(table)))
    return Case(xstab.as_predictor(look_up, batch_size=2**14), [text], label=1)


def training_rows(seed: int, n_features: int, separation: float | None = None) -> tuple[np.ndarray, np.ndarray]:
    """Standardised and shuffled: some columns of the breast cancer table for even seeds, generated ones otherwise."""
    rng = np.random.default_rng(seed)
    if seed % 2 == 0 and n_features <= 30 and separation is None:
        rows, labels = load_breast_cancer(return_X_y=True)
        rows = rows[:, rng.permutation(30)[:n_features]]
    else:
        n_informative = min(max(2, 2 * n_features // 3), 15)
        rows, labels = make_classification(
            600, n_features, n_informative=n_informative, n_redundant=1, class_sep=separation or 1, random_state=seed
        )
    order = rng.permutation(len(rows))
    return scale(rows)[order], labels[order]


def _fitted(
    make: Callable[[], BaseEstimator], seed: int, n_features: int = 14, separation: float | None = None
) -> Case:
    rows, labels = training_rows(seed, n_features, separation)
    reference = rows[N_INPUTS:]
    return Case(make().fit(reference, labels[N_INPUTS:]), rows[:N_INPUTS], reference[:N_BACKGROUND], reference)


def _committee(make: Callable[[], BaseEstimator], seed: int, n_features: int = 14) -> Case:
    """The majority's verdict, 0 or 1, on a row against one other."""
    voters = _fitted(make, seed, n_features)
    labels = voters.model.predict(voters.reference)
    inputs = voters.reference[labels == 1][:N_INPUTS]
    return Case(
        lambda rows: 1.0 * voters.model.predict(rows), inputs, voters.reference[labels == 0][:1], voters.reference, 1
    )


def _planted(model: Callable[[np.ndarray], np.ndarray], seed: int, n_features: int = 16) -> Case:
    """A row of ones, and rows near it, against a row of zeros."""
    reference = np.random.default_rng(seed).normal(1, 0.04, (100, n_features))
    inputs = np.vstack([np.ones(n_features), reference[: N_INPUTS - 1]])
    return Case(model, inputs, np.zeros((1, n_features)), reference, 1)


def _margin(rows: np.ndarray) -> np.ndarray:
    """How far nearly equal votes are above a threshold, which only about half of the features together are near."""
    d = rows.shape[1]
    return rows @ (1 + 0.02 * np.arange(d)) - 9 * d / 16


def hard_votes(rows: np.ndarray) -> np.ndarray:
    return 1.0 * (_margin(rows) > 0)


def steep(rows: np.ndarray) -> np.ndarray:
    return expit(5 * _margin(rows))


def rare_rule(rows: np.ndarray) -> np.ndarray:
    """A sum, and a jump on one mask in 64."""
    present = rows > 0.5
    fires = present[:, :3].all(axis=1) & ~present[:, 3:6].any(axis=1)
    return (0.05 + rows @ np.linspace(0.015, 0.025, rows.shape[1]) + 0.6 * fires).clip(0, 1)


_PRAISE = ["good", "great", "warm", "funny", "moving", "clever", "fresh", "lovely", "sharp", "charming"]
_BLAME = ["bad", "dull", "slow", "flat", "weak", "messy", "tired", "empty", "silly", "bland"]
_FILLER = ["the", "a", "film", "plot", "cast", "story", "scene", "with", "and"]
_FILLER += ["but", "very", "quite", "its", "ending", "music", "long", "of", "is"]


def reviews(seed: int, n_words: int, n_texts: int = 600) -> tuple[list[str], np.ndarray]:
    """Generated reviews, whose label is a noisy sum over their words."""
    rng = np.random.default_rng(seed)
    words = np.array([*_PRAISE, *_BLAME, *_FILLER])
    effects = np.r_[rng.uniform(0.3, 2, len(_PRAISE)), -rng.uniform(0.3, 2, len(_BLAME)), np.zeros(len(_FILLER))]
    chosen = rng.random((n_texts, len(words))).argsort(axis=1)[:, :n_words]
    texts = [" ".join(row) for row in words[chosen]]
    return texts, 1 * (effects[chosen].sum(axis=1) + rng.normal(size=len(texts)) > 0)


def _reviews(make: Callable[[], BaseEstimator], seed: int, n_features: int = 14) -> Case:
    texts, labels = reviews(seed, n_features)
    return Case(make().fit(texts[N_INPUTS:], labels[N_INPUTS:]), texts[:N_INPUTS])


_BUILDERS: dict[str, Callable[..., Case]] = {
    "linear": partial(_fitted, LogisticRegression),
    "tree": partial(_fitted, partial(DecisionTreeClassifier, random_state=0)),
    "forest": partial(_fitted, partial(RandomForestClassifier, 30, random_state=0)),
    "boosting": partial(_fitted, partial(HistGradientBoostingClassifier, max_iter=40, random_state=0)),
    "naive_bayes": partial(_fitted, GaussianNB, separation=4),
    "hard_votes": partial(_planted, hard_votes),
    "steep": partial(_planted, steep),
    "rare_rule": partial(_planted, rare_rule),
    "committee": partial(_committee, partial(RandomForestClassifier, 7, max_depth=4, random_state=0)),
    "word_counts": partial(_reviews, lambda: make_pipeline(CountVectorizer(), MultinomialNB())),
    "neighbours": partial(_fitted, partial(KNeighborsClassifier, 7)),
    "network": partial(
        _fitted, partial(MLPClassifier, (24, 12), solver="lbfgs", alpha=1, max_iter=2000, random_state=0)
    ),
    "kernel_machine": partial(
        _fitted,
        lambda: make_pipeline(Nystroem(n_components=60, random_state=0), LogisticRegression(C=30, max_iter=500)),
    ),
    "isotonic": partial(
        _fitted, lambda: CalibratedClassifierCV(LogisticRegression(), method="isotonic", ensemble=False)
    ),
    "stump_votes": partial(_committee, partial(AdaBoostClassifier, n_estimators=15, random_state=0)),
    "tfidf": partial(_reviews, lambda: make_pipeline(TfidfVectorizer(ngram_range=(1, 2)), LogisticRegression(C=10))),
}
