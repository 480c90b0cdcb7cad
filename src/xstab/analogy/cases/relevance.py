"""Which columns matter: to a model, or to a small forest that learns the known outcomes."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from xstab._utils.seeds import stream
from xstab._utils.tables import Table
from xstab.analogy.cases.encoding import Encoding
from xstab.analogy.cases.pool import RowPool

if TYPE_CHECKING:
    from sklearn.tree._tree import Tree

_LEAF_ROWS = 2  # One wrong label cannot make a leaf.
# A split tries half of the columns, but at least this many, or two that matter only together would seldom meet.
_FEWEST_COLUMNS_A_SPLIT = 6

# The draws here only approximate sums over all rows. A fixed seed gives a question the same answer each time.
_SEED = 0
# Rows on which each column of a model is probed. Of a very wide table, fewer: as many as fill the cells allowed.
_PROBED_ROWS = 128
_FEWEST_PROBED_ROWS = 8
_MAX_PROBED_CELLS = 2**24
# The surrogate learns from at most this many rows and cells, which takes about half a second.
_LEARNT_ROWS = 3_000
_LEARNT_CELLS = 300_000
# Telling which columns matter takes more trees than predicting from those that do.
_TREES_TO_SELECT = 60
_TREES_TO_PREDICT = 30
# Standard errors by which a column's loss must exceed 0, and the forest as a whole must beat a constant. Each row
# helps to predict the others, which inflates these statistics by up to √2: the second is about the 1% point.
_COLUMN_EVIDENCE = 2.0
_TABLE_EVIDENCE = 3.3


class OutOfBag(NamedTuple):
    """For each row, as judged by the trees that did not see it."""

    #: The rise of its squared error when each column is shuffled.
    losses: np.ndarray
    #: The product of its centred target and prediction, which is 0 on average if there is nothing to learn.
    gains: np.ndarray


class Forest:
    """Extremely randomised regression trees on bootstrap samples. `targets` has a column for each output.

    It calls scikit-learn's trees directly. On tables this small, the checks of its forests take as long as the trees.
    """

    def __init__(self, features: np.ndarray, targets: np.ndarray, n_trees: int, rng: np.random.Generator) -> None:
        from sklearn import config_context
        from sklearn.tree import ExtraTreeRegressor

        self._features = np.ascontiguousarray(features, np.float32)
        self._targets = targets
        n_rows, n_columns = features.shape
        tried = max(n_columns // 2, min(n_columns, _FEWEST_COLUMNS_A_SPLIT))
        state = np.random.RandomState(rng.integers(2**32))
        self._draws = rng.multinomial(n_rows, np.full(n_rows, 1 / n_rows), n_trees)
        self._trees: list[Tree] = []
        with config_context(skip_parameter_validation=True):
            for draws in self._draws:
                tree = ExtraTreeRegressor(min_samples_leaf=_LEAF_ROWS, max_features=tried, random_state=state)
                self._trees.append(tree.fit(self._features, targets, draws, check_input=False).tree_)

    def predict(self, features: np.ndarray) -> np.ndarray:
        rows = np.ascontiguousarray(features, np.float32)
        return np.asarray(sum(_predicted(tree, rows) for tree in self._trees)) / len(self._trees)

    def out_of_bag(self, rng: np.random.Generator) -> OutOfBag:
        features = self._features
        losses = np.zeros(features.shape)
        gains = np.zeros(len(features))
        mean = self._targets.mean(axis=0)
        for tree, draws in zip(self._trees, self._draws, strict=True):
            unseen = np.flatnonzero(draws == 0)
            rows = features[unseen]
            truth = self._targets[unseen]
            predicted = _predicted(tree, rows)
            gains[unseen] += ((predicted - mean) * (truth - mean)).sum(axis=1)
            used = np.unique(tree.feature[tree.feature >= 0])
            # One copy of the rows for each column used, in which that column comes from random rows.
            shuffled = np.repeat(rows[None], len(used), axis=0)
            donors = features[rng.integers(len(features), size=len(unseen))]
            shuffled[np.arange(len(used)), :, used] = donors[:, used].T
            answers = _predicted(tree, shuffled.reshape(-1, rows.shape[1])).reshape(len(used), *truth.shape)
            rises = ((answers - truth) ** 2 - (predicted - truth) ** 2).sum(axis=2)
            losses[np.ix_(unseen, used)] += rises.T
        judges = (self._draws == 0).sum(axis=0).clip(min=1)
        return OutOfBag(losses / judges[:, None], gains / judges)


def _predicted(tree: Tree, rows: np.ndarray) -> np.ndarray:
    return tree.value[:, :, 0].take(tree.apply(rows), axis=0)


def model_relevance(pool: RowPool, scores: Callable[[Table], np.ndarray]) -> np.ndarray:
    """How far a model's scores move, on average, when one column takes another row's value."""
    n_columns = len(pool.cells)
    count = int(np.clip(_MAX_PROBED_CELLS // n_columns**2, _FEWEST_PROBED_ROWS, _PROBED_ROWS))
    rows, donors = stream(_SEED).integers(pool.n_known, size=(2, count)).astype(np.int32)
    # The last of each row's mixtures takes no column from the donor.
    swapped = np.eye(n_columns + 1, n_columns, dtype=bool)
    sources = np.where(swapped, donors[:, None, None], rows[:, None, None])
    outputs = pool.ask(scores, sources.reshape(-1, n_columns)).reshape(count, n_columns + 1, -1)
    return np.abs(outputs[:, :-1] - outputs[:, -1:]).mean(axis=(0, 2))


class SurrogateForest:
    """A small forest that learns the known outcomes, where there is no model to ask.

    Parameters
    ----------
    outcomes : ndarray
        Each row's class code, or its amount.
    n_classes : int or None
        None for amounts.
    rows : ndarray
        The positions to learn from.

    Attributes
    ----------
    relevance : ndarray
        How much worse unseen rows are predicted when a column is shuffled, as the root of a squared error.
    matters : ndarray of bool
        The columns for which that is more than chance. None does unless the forest beats a constant.
    typical : ndarray
        The mean score of the rows learnt from. Of a large table, rare classes get more than their share.
    """

    def __init__(self, pool: RowPool, outcomes: np.ndarray, n_classes: int | None, rows: np.ndarray) -> None:
        rng = stream(_SEED)
        self._features = _as_features(pool, rng)
        most = min(_LEARNT_ROWS, _LEARNT_CELLS // len(pool.cells))
        if len(rows) > most:
            strata = outcomes[rows].astype(int) if n_classes else np.zeros(len(rows), int)
            chances = 1 / np.bincount(strata)[strata]
            rows = rng.choice(rows, most, replace=False, p=chances / chances.sum())
        self._rows = rows
        self._targets = np.eye(n_classes)[outcomes[rows].astype(int)] if n_classes else outcomes[rows, None]
        self.typical = self._targets.mean(axis=0)

        losses, gains = Forest(self._features[rows], self._targets, _TREES_TO_SELECT, rng).out_of_bag(rng)
        self.relevance = np.sqrt(losses.mean(axis=0).clip(min=0))
        self.matters = (_evidence(losses) > _COLUMN_EVIDENCE) & (_evidence(gains) > _TABLE_EVIDENCE)

    def scores(self, sources: np.ndarray) -> np.ndarray:
        """For mixtures of rows, each class's share or the amount, from the columns that matter alone."""
        if not self.matters.any():
            return np.tile(self.typical, (len(sources), 1))
        columns = np.flatnonzero(self.matters)
        return self._forest.predict(self._features[sources[:, columns], columns])

    @cached_property
    def _forest(self) -> Forest:
        features = self._features[self._rows][:, self.matters]
        return Forest(features, self._targets, _TREES_TO_PREDICT, stream(_SEED))


def _as_features(pool: RowPool, rng: np.random.Generator) -> np.ndarray:
    features = pool.places.copy()
    for f in np.flatnonzero(pool.encoding.nominal):
        # Codes follow the order of the rows, which in a sorted table would give the outcome away.
        labels, codes = np.unique(features[:, f], return_inverse=True)
        features[:, f] = rng.permutation(len(labels))[codes]
    return features


def _evidence(values: np.ndarray) -> np.ndarray:
    """The mean over rows, in standard errors."""
    error = values.std(axis=0) / np.sqrt(len(values))
    return values.mean(axis=0) / np.maximum(error, np.finfo(float).tiny ** 0.5)


def weights_of_model(encoding: Encoding, scores: Callable[[Table], np.ndarray]) -> np.ndarray:
    """Each column weighs as much as it moves the model's scores. One that the model ignores weighs nothing."""
    return _as_shares(model_relevance(RowPool(encoding), scores))


def weights_of_outcomes(encoding: Encoding, outcomes: np.ndarray, n_classes: int | None = None) -> np.ndarray:
    """Each column weighs as much as it helps a small forest to predict the outcomes, of which some may be NaN."""
    rows = np.flatnonzero(~np.isnan(outcomes))
    return _as_shares(SurrogateForest(RowPool(encoding), outcomes, n_classes, rows).relevance)


def _as_shares(relevance: np.ndarray) -> np.ndarray:
    """If no column matters, all weigh the same."""
    return relevance / relevance.sum() if relevance.any() else np.full(len(relevance), 1 / len(relevance))
