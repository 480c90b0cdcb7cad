"""Which columns matter: to a model, or to the known outcomes."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np

from xstab._seeds import stream
from xstab.analogy.cases.bank import Bank
from xstab.tables import Table

if TYPE_CHECKING:
    from sklearn.ensemble import ExtraTreesRegressor

# The draws here only approximate sums over all rows. A fixed seed gives a question the same answer each time.
_SEED = 0
_PROBED_ROWS = 128
_MAX_PROBED_CELLS = 2**24  # Bounds the work on a table of a thousand columns.
_LEARNT_ROWS = 3_000
_TREES = 60
_LEAF_ROWS = 2  # One wrong label cannot make a leaf of its own.
_COLUMNS_A_SPLIT = 0.5
# Standard errors by which a column's loss must exceed 0, and the forest as a whole must beat a constant. Each row
# helps to predict the others, which inflates these statistics by up to √2: the second is about the 1% point.
_COLUMN_EVIDENCE = 2.0
_TABLE_EVIDENCE = 3.3


def model_relevance(bank: Bank, scores: Callable[[Table], np.ndarray]) -> np.ndarray:
    """How far a model's scores move, on average, when one column takes another row's value."""
    n_columns = len(bank.cells)
    count = int(np.clip(_MAX_PROBED_CELLS // n_columns**2, 8, _PROBED_ROWS))
    rows, donors = stream(_SEED).integers(bank.n_known, size=(2, count)).astype(np.int32)
    # The last of each row's mixtures takes no column from the donor.
    swapped = np.eye(n_columns + 1, n_columns, dtype=bool)
    sources = np.where(swapped, donors[:, None, None], rows[:, None, None])
    outputs = bank.ask(scores, sources.reshape(-1, n_columns)).reshape(count, n_columns + 1, -1)
    return np.abs(outputs[:, :-1] - outputs[:, -1:]).mean(axis=(0, 2))


class StandIn:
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

    def __init__(self, bank: Bank, outcomes: np.ndarray, n_classes: int | None, rows: np.ndarray) -> None:
        rng = stream(_SEED)
        self._features = _as_features(bank, rng)
        if len(rows) > _LEARNT_ROWS:
            strata = outcomes[rows].astype(int) if n_classes else np.zeros(len(rows), int)
            chances = 1 / np.bincount(strata)[strata]
            rows = rng.choice(rows, _LEARNT_ROWS, replace=False, p=chances / chances.sum())
        self._rows = rows
        self._targets = np.eye(n_classes)[outcomes[rows].astype(int)] if n_classes else outcomes[rows, None]
        self.typical = self._targets.mean(axis=0)

        features = self._features[rows]
        losses, gains = _out_of_bag(_grown(features, self._targets), features, self._targets, rng)
        self.relevance = np.sqrt(losses.mean(axis=0).clip(min=0))
        self.matters = (_evidence(losses) > _COLUMN_EVIDENCE) & (_evidence(gains) > _TABLE_EVIDENCE)
        self._forest: ExtraTreesRegressor | None = None

    def scores(self, sources: np.ndarray) -> np.ndarray:
        """For mixtures of rows, each class's share or the amount, from the columns that matter alone."""
        if not self.matters.any():
            return np.tile(self.typical, (len(sources), 1))
        columns = np.flatnonzero(self.matters)
        if self._forest is None:
            self._forest = _grown(self._features[np.ix_(self._rows, columns)], self._targets)
        return self._forest.predict(self._features[sources[:, columns], columns]).reshape(len(sources), -1)


def _as_features(bank: Bank, rng: np.random.Generator) -> np.ndarray:
    features = bank.places.copy()
    for f in np.flatnonzero(bank.encoding.nominal):
        # Codes follow the order of the rows, which in a sorted table would give the outcome away.
        labels, codes = np.unique(features[:, f], return_inverse=True)
        features[:, f] = rng.permutation(len(labels))[codes]
    return features


def _grown(features: np.ndarray, targets: np.ndarray) -> ExtraTreesRegressor:
    from sklearn.ensemble import ExtraTreesRegressor

    # With few columns every split sees them all, or two that matter only together would seldom meet.
    n_columns = features.shape[1]
    tried = max(int(_COLUMNS_A_SPLIT * n_columns), min(n_columns, 6))
    forest = ExtraTreesRegressor(
        _TREES, bootstrap=True, min_samples_leaf=_LEAF_ROWS, max_features=tried, random_state=_SEED
    )
    return forest.fit(features, targets if targets.shape[1] > 1 else targets[:, 0])


def _out_of_bag(
    forest: ExtraTreesRegressor, features: np.ndarray, targets: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Judge each row by the trees that did not see it.

    Returns the rise of its squared error when each column is shuffled, and the product of its centred target and
    prediction, which is 0 on average if there is nothing to learn.
    """
    losses = np.zeros(features.shape)
    gains = np.zeros(len(features))
    judges = np.zeros(len(features))
    mean = targets.mean(axis=0)
    for tree, seen in zip(forest.estimators_, forest.estimators_samples_, strict=True):
        unseen = np.flatnonzero(np.bincount(seen, minlength=len(features)) == 0)
        if not len(unseen):
            continue
        rows = np.ascontiguousarray(features[unseen])
        truth = targets[unseen]
        leaves = tree.tree_.value[:, :, 0]
        predicted = leaves[tree.tree_.apply(rows)]
        error = ((predicted - truth) ** 2).sum(axis=1)
        gains[unseen] += ((predicted - mean) * (truth - mean)).sum(axis=1)
        judges[unseen] += 1
        donors = features[rng.integers(len(features), size=len(unseen))]
        for f in np.unique(tree.tree_.feature[tree.tree_.feature >= 0]):
            rows[:, f] = donors[:, f]
            losses[unseen, f] += ((leaves[tree.tree_.apply(rows)] - truth) ** 2).sum(axis=1) - error
            rows[:, f] = features[unseen, f]
    judges = judges.clip(min=1)
    return losses / judges[:, None], gains / judges


def _evidence(values: np.ndarray) -> np.ndarray:
    """The mean over rows, in standard errors."""
    error = values.std(axis=0) / np.sqrt(len(values))
    return values.mean(axis=0) / np.maximum(error, np.finfo(float).tiny ** 0.5)
