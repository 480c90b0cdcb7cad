"""Which columns matter: to a model, or to the known outcomes."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property

import numpy as np

from xstab._utils.seeds import stream
from xstab._utils.tables import Table
from xstab.analogy.cases.bank import Bank
from xstab.analogy.cases.forest import Forest

# The draws here only approximate sums over all rows. A fixed seed gives a question the same answer each time.
_SEED = 0
# Rows on which each column of a model is probed. Of a very wide table, fewer: as many as fill the cells allowed.
_PROBED_ROWS = 128
_FEWEST_PROBED_ROWS = 8
_MAX_PROBED_CELLS = 2**24
# The stand-in learns from at most this many rows and cells, which takes about half a second.
_LEARNT_ROWS = 3_000
_LEARNT_CELLS = 300_000
# Telling which columns matter takes more trees than predicting from those that do.
_TREES_TO_SELECT = 60
_TREES_TO_PREDICT = 30
# Standard errors by which a column's loss must exceed 0, and the forest as a whole must beat a constant. Each row
# helps to predict the others, which inflates these statistics by up to √2: the second is about the 1% point.
_COLUMN_EVIDENCE = 2.0
_TABLE_EVIDENCE = 3.3


def model_relevance(bank: Bank, scores: Callable[[Table], np.ndarray]) -> np.ndarray:
    """How far a model's scores move, on average, when one column takes another row's value."""
    n_columns = len(bank.cells)
    count = int(np.clip(_MAX_PROBED_CELLS // n_columns**2, _FEWEST_PROBED_ROWS, _PROBED_ROWS))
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
        most = min(_LEARNT_ROWS, _LEARNT_CELLS // len(bank.cells))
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


def _as_features(bank: Bank, rng: np.random.Generator) -> np.ndarray:
    features = bank.places.copy()
    for f in np.flatnonzero(bank.encoding.nominal):
        # Codes follow the order of the rows, which in a sorted table would give the outcome away.
        labels, codes = np.unique(features[:, f], return_inverse=True)
        features[:, f] = rng.permutation(len(labels))[codes]
    return features


def _evidence(values: np.ndarray) -> np.ndarray:
    """The mean over rows, in standard errors."""
    error = values.std(axis=0) / np.sqrt(len(values))
    return values.mean(axis=0) / np.maximum(error, np.finfo(float).tiny ** 0.5)
