"""Walks from a background row to the explained one: the features are put in, in a random order and in its reverse."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from xstab.features import Features

# Rare rows get the first two of every sixteen walks, until each has had one. Two are the fewest that show a spread.
_RARE_WALKS = 2
_CYCLE = 16


class Walks(NamedTuple):
    """Walk i starts at the background row ``rows[i]``, and feature j stands at ``places[i, j]`` in its order."""

    rows: np.ndarray
    places: np.ndarray

    @classmethod
    def draw(cls, features: Features, n_walks: int, rng: np.random.Generator) -> Walks:
        """No row comes twice before all have come once, unless they have weights. More walks extend fewer."""
        for_rows, for_orders = rng.spawn(2)
        if features.row_weights is None:
            rows = np.resize(_rare_early(for_rows.permutation(features.rows_per_mask), _is_rare(features)), n_walks)
        else:
            rows = for_rows.choice(features.rows_per_mask, n_walks, p=features.row_weights / features.row_weights.sum())
        return cls(rows, for_orders.random((n_walks, len(features.names))).argsort(axis=1))

    def masks(self) -> np.ndarray:
        """By (walk, step, feature): nothing, the order's proper prefixes, and their complements."""
        d = self.places.shape[1]
        prefixes = self.places[:, None, :] < np.arange(d)[:, None]
        return np.concatenate([prefixes, ~prefixes[:, 1:]], axis=1)

    def sums_of_removed(self, terms: np.ndarray) -> np.ndarray:
        """For each of `masks`, the sum over its removed features of `terms`, which are by (walk, feature)."""
        in_order = np.empty_like(terms)
        np.put_along_axis(in_order, self.places, terms, axis=1)
        prefixes = in_order.cumsum(axis=1)
        total = prefixes[:, -1:]
        return np.concatenate([total, total - prefixes[:, :-1], prefixes[:, :-1]], axis=1)

    def contributions(self, values: np.ndarray, whole: float | np.ndarray) -> np.ndarray:
        """Each feature's step, by (walk, feature), from the values of `masks` and that of the whole input."""
        n, d = self.places.shape
        ends = np.broadcast_to(whole, n)[:, None]
        forward = np.diff(values[:, :d], append=ends)
        backward = -np.diff(values[:, d:], prepend=ends, append=values[:, :1])
        return np.take_along_axis((forward + backward) / 2, self.places, axis=1)


def _is_rare(features: Features) -> np.ndarray:
    """For each background row. None is, if they are so many that a plain sample gives them as many walks."""
    is_rare = np.zeros(features.rows_per_mask, bool)
    if features.row_weights is None and len(features.rare_rows) * _CYCLE < len(is_rare) * _RARE_WALKS:
        is_rare[features.rare_rows] = True
    return is_rare


def _rare_early(rows: np.ndarray, is_rare: np.ndarray) -> np.ndarray:
    rare = rows[is_rare[rows]]
    places = np.arange(len(rare)) // _RARE_WALKS * (_CYCLE - _RARE_WALKS)
    return np.insert(rows[~is_rare[rows]], places, rare)


class RowAverage:
    """Averages over walks such that each background row has its due weight."""

    def __init__(self, rows: np.ndarray, features: Features) -> None:
        self._walked = rows
        n_rows = features.rows_per_mask
        # Once every row has been walked twice, rows are strata, and only the spread within each is an error.
        self._rows_are_strata = features.row_weights is None and np.bincount(rows, minlength=n_rows).min() >= 2
        strata = np.arange(n_rows) if self._rows_are_strata else _is_rare(features).astype(int)
        self._strata = strata[rows]
        self._counts = np.bincount(self._strata)
        self._shares = (np.bincount(strata) / n_rows / self._counts)[self._strata]
        self.dof = len(rows) - len(self._counts)

    def mean(self, values: np.ndarray) -> np.ndarray:
        return self._shares @ values

    def errors(self, values: np.ndarray) -> np.ndarray:
        """E, by (walk, column), such that E'E is the covariance of `mean`."""
        counts = self._counts[self._strata]
        deviations = values - self._by_stratum(values)[self._strata]
        return deviations * (self._shares * np.sqrt(counts / np.maximum(counts - 1, 1)))[:, None]

    def shift(self, values: np.ndarray, row_weights: np.ndarray) -> np.ndarray:
        """As large a move of `mean` as other shares for the rows would cause over the whole table."""
        shares = self._shares * row_weights[self._walked]
        if not shares.any():
            return np.zeros(values.shape[1])
        # A sample of the rows moves further than all would, by the root of their ratio.
        return (shares / shares.sum() - self._shares) @ values * np.sqrt(min(len(values) / len(row_weights), 1))

    def row_spread(self, values: np.ndarray) -> np.ndarray:
        """The standard deviation from row to row. Short of strata it includes that from order to order."""
        if self._rows_are_strata:
            return np.std(self._by_stratum(values), axis=0, ddof=1)
        return np.sqrt(self.mean((values - self.mean(values)) ** 2) / (1 - self._shares @ self._shares))

    def _by_stratum(self, values: np.ndarray) -> np.ndarray:
        return np.transpose([np.bincount(self._strata, column) for column in values.T]) / self._counts[:, None]
