"""Known pairs that differ as c and the query do in the deciding columns, and little in the others."""

import math
from typing import NamedTuple

import numpy as np

from xstab.analogy.cases.bank import Bank
from xstab.analogy.reasons.contrasts import Contrast
from xstab.analogy.reasons.deciding import Swap

#: In each deciding column, the smaller of the two differences is at least this share of the larger.
MIN_LIKENESS = 2 / 3
# A pair's cost adds the mismatch of the differences, the distance in the other columns, and the distance from the
# values of c and the query. The second counts most: it is what makes a reader accept the named columns.
_OTHERS_WEIGHT = 2.0
# Ordered classes may be mirrored further up the ladder, but a reader prefers the very same two.
_COST_OF_OTHER_OUTCOMES = 0.5
# Among rows with equally good values in the deciding columns, those most like the query are tried.
_CONTEXT_WEIGHT = 0.2
# Contrasts try far fewer rows than this, so a large table need not be sorted whole.
_ROWS_SORTED = 2_000


class Pair(NamedTuple):
    a: int
    b: int
    cost: float


class PairSearch:
    """Finds pairs of `rows` that mirror the query's both in their `known` outcomes and in their `judged` ones.

    `weights` are the columns' shares in a distance.
    """

    def __init__(
        self,
        bank: Bank,
        contrast: Contrast,
        known: np.ndarray,
        judged: np.ndarray,
        rows: np.ndarray,
        weights: np.ndarray,
        from_query: np.ndarray,
    ) -> None:
        self._bank = bank
        self._contrast = contrast
        self._known = known
        self._judged = judged
        known_a, known_b = contrast.sides(known[rows])
        judged_a, judged_b = contrast.sides(judged[rows])
        self._a_rows = rows[known_a & judged_a]
        self._b_rows = rows[known_b & judged_b]
        self._weights = weights
        self._from_query = from_query

    def best(self, swap: Swap, count: int) -> list[Pair]:
        """Up to `count` pairs that mirror the swap's two rows, the best first. No row is in two of them."""
        a, b, costs = self._mirroring(swap)
        pairs: list[Pair] = []
        while len(pairs) < count and np.isfinite(costs).any():
            i = costs.argmin()
            pairs.append(Pair(int(a[i]), int(b[i]), float(costs[i])))
            costs[np.isin(a, (a[i], b[i])) | np.isin(b, (a[i], b[i]))] = np.inf
        return pairs

    def spread(self, swap: Swap, count: int) -> list[Pair]:
        """Up to `count` such pairs from the best to the worst, which may share rows."""
        a, b, costs = self._mirroring(swap)
        chosen = np.argsort(costs, kind="stable")[:: max(math.ceil(len(costs) / count), 1)]
        return [Pair(int(a[i]), int(b[i]), float(costs[i])) for i in chosen]

    def distance_elsewhere(self, rows: np.ndarray, others: np.ndarray | int, columns: tuple[int, ...]) -> np.ndarray:
        """The weighted mean distance in all columns but these."""
        weights = self._weights.copy()
        weights[list(columns)] = 0
        return self._bank.gaps(rows, others) @ (weights / (weights.sum() or 1))

    def _mirroring(self, swap: Swap) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The rows a and b of pairs that differ as the swap's two rows do, and the pairs' costs."""
        query, c, columns = swap
        kinds = self._bank.kinds
        like_c = self._like(self._a_rows, c, columns)
        like_query = self._like(self._b_rows, query, columns)
        a, b = self._contrast.pairs(self._known, like_c, like_query)
        likeness = np.array([self._likeness(f, a, b, c, query) for f in columns])
        fits = (likeness.min(axis=0) >= MIN_LIKENESS) & self._contrast.mirrors(self._judged[a], self._judged[b])
        fits &= (kinds[a] != kinds[c]) & (kinds[b] != kinds[c])
        a = a[fits]
        b = b[fits]
        mismatch = 1 - likeness[:, fits].mean(axis=0)
        offset = (self._offset(a, c, columns) + self._offset(b, query, columns)) / 2
        shifted = _COST_OF_OTHER_OUTCOMES * (self._known[a] != self._known[c])
        return a, b, mismatch + _OTHERS_WEIGHT * self.distance_elsewhere(a, b, columns) + offset + shifted

    def _like(self, rows: np.ndarray, model_row: int, columns: tuple[int, ...]) -> np.ndarray:
        """The rows that share `model_row`'s labels and missing values in `columns`, the nearest to it first."""
        for f in columns:
            values = self._bank.numbers[:, f]
            if np.isnan(values[model_row]):
                rows = rows[np.isnan(values[rows])]
            elif self._bank.encoding.nominal[f]:
                rows = rows[values[rows] == values[model_row]]
            else:
                rows = rows[~np.isnan(values[rows])]
        costs = self._offset(rows, model_row, columns) + _CONTEXT_WEIGHT * self._from_query[rows]
        if len(rows) > _ROWS_SORTED:
            near = costs <= np.partition(costs, _ROWS_SORTED)[_ROWS_SORTED]
            rows = rows[near]
            costs = costs[near]
        return rows[np.argsort(costs, kind="stable")]

    def _offset(self, rows: np.ndarray, model_row: int, columns: tuple[int, ...]) -> np.ndarray:
        places = self._bank.places
        return np.mean([np.abs(places[rows, f] - places[model_row, f]) for f in columns], axis=0)

    def _likeness(self, f: int, a: np.ndarray, b: np.ndarray, c: int, query: int) -> np.ndarray:
        """The smaller difference over the larger, and 0 if they point apart. Labels and gaps match already."""
        values = self._bank.numbers[:, f]
        wanted = values[c] - values[query]
        if self._bank.encoding.nominal[f] or np.isnan(wanted):
            return np.ones(len(a))
        ratio = ((values[a] - values[b]) / wanted).clip(min=0)
        return np.minimum(ratio, 1 / np.maximum(ratio, 1))
