"""Known pairs that differ as c and the query do: the best ones to show, and how many of them all agree."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from typing import NamedTuple

import numpy as np

from xstab.analogy.cases.pool import RowPool
from xstab.analogy.reasons.contrasts import Contrast, Tally
from xstab.analogy.reasons.swaps import Swap

#: In each deciding column, the smaller of the two differences is at least this share of the larger.
MIN_LIKENESS = 2 / 3
#: As a last resort, for a query that is further out than any known row, the two need only point the same way.
ANY_LIKENESS = 1e-12
# A pair's cost adds the mismatch of the differences, the distance in the other columns, and the distance from the
# values of c and the query. The second counts most: it is what makes a reader accept the named columns.
_OTHERS_WEIGHT = 2.0
# Ordered classes may be mirrored further up the ladder, but a reader prefers the very same two.
_COST_OF_OTHER_OUTCOMES = 0.5
# Among rows with equally good values in the deciding columns, those most like the query are tried.
_CONTEXT_WEIGHT = 0.2
# Contrasts try far fewer rows than this, so a large table need not be sorted whole.
_ROWS_SORTED = 2_000

# A value counts as like one of the two if it is nearer to it than this share of their difference.
_REACH = 0.5
# Where that leaves fewer rows than this on a side, the side reaches further out. The outcomes play no part in it.
_ROWS_A_SIDE = 20
_Z = 1.96  # Two-sided 95%.
# The best of many patterns looks better in its centre table than in the next. The patterns of one question overlap,
# and this is Bonferroni's allowance for five independent ones.
_Z_OF_THE_BEST = 2.58
# Another table's share errs as much as this one's, which doubles the variance of their difference.
_REPLICATION = 2.0


class KnownPair(NamedTuple):
    a: int
    b: int
    cost: float
    #: Whether its differences are about as large as those between c and the query, and not only point the same way.
    is_proportionate: bool


class PairSearch:
    """Finds pairs of `rows` that mirror the query's both in their `known` outcomes and in their `predicted` ones.

    `weights` are the columns' shares in a distance.
    """

    def __init__(
        self,
        pool: RowPool,
        contrast: Contrast,
        known: np.ndarray,
        predicted: np.ndarray,
        rows: np.ndarray,
        weights: np.ndarray,
        from_query: np.ndarray,
    ) -> None:
        self._pool = pool
        self._contrast = contrast
        self._known = known
        self._predicted = predicted
        known_a, known_b = contrast.sides(known[rows])
        judged_a, judged_b = contrast.sides(predicted[rows])
        self._a_rows = rows[known_a & judged_a]
        self._b_rows = rows[known_b & judged_b]
        self._weights = weights
        self._from_query = from_query

    def best(self, swap: Swap, count: int) -> list[KnownPair]:
        """Up to `count` pairs that mirror the swap's two rows, the best first. No row is in two of them."""
        a, b, costs, likeness = self._mirroring(swap, MIN_LIKENESS)
        pairs: list[KnownPair] = []
        while len(pairs) < count and np.isfinite(costs).any():
            i = costs.argmin()
            pairs.append(KnownPair(int(a[i]), int(b[i]), float(costs[i]), bool(likeness[i] >= MIN_LIKENESS)))
            costs[(a == a[i]) | (a == b[i]) | (b == a[i]) | (b == b[i])] = np.inf
        return pairs

    def spread(self, swap: Swap, count: int, least_likeness: float) -> list[KnownPair]:
        """Up to `count` such pairs from the best to the worst, which may share rows."""
        a, b, costs, likeness = self._mirroring(swap, least_likeness)
        chosen = np.argsort(costs, kind="stable")[:: max(math.ceil(len(costs) / count), 1)]
        return [KnownPair(int(a[i]), int(b[i]), float(costs[i]), bool(likeness[i] >= MIN_LIKENESS)) for i in chosen]

    def distance_elsewhere(self, rows: np.ndarray, others: np.ndarray | int, columns: tuple[int, ...]) -> np.ndarray:
        """The weighted mean distance in all columns but these."""
        weights = self._weights.copy()
        weights[list(columns)] = 0
        return self._pool.gaps(rows, others) @ (weights / (weights.sum() or 1))

    def _mirroring(self, swap: Swap, least_likeness: float) -> tuple[np.ndarray, ...]:
        """The rows a and b of pairs that differ as the swap's two rows do, and their costs and likenesses."""
        query, c, columns = swap
        kinds = self._pool.kinds
        like_c = self._like(self._a_rows, c, columns)
        like_query = self._like(self._b_rows, query, columns)
        a, b = self._contrast.pairs(self._known, like_c, like_query)
        likeness = np.array([self._likeness(f, a, b, c, query) for f in columns])
        fits = (likeness.min(axis=0) >= least_likeness) & self._contrast.mirrors(self._predicted[a], self._predicted[b])
        fits &= (kinds[a] != kinds[c]) & (kinds[b] != kinds[c])
        a = a[fits]
        b = b[fits]
        mismatch = 1 - likeness[:, fits].mean(axis=0)
        offset = (self._offset(a, c, columns) + self._offset(b, query, columns)) / 2
        shifted = _COST_OF_OTHER_OUTCOMES * (self._known[a] != self._known[c])
        costs = mismatch + _OTHERS_WEIGHT * self.distance_elsewhere(a, b, columns) + offset + shifted
        return a, b, costs, likeness[:, fits].min(axis=0)

    def _like(self, rows: np.ndarray, model_row: int, columns: tuple[int, ...]) -> np.ndarray:
        """The rows that share `model_row`'s labels and missing values in `columns`, the nearest to it first."""
        for f in columns:
            values = self._pool.numbers[:, f]
            if np.isnan(values[model_row]):
                rows = rows[np.isnan(values[rows])]
            elif self._pool.encoding.nominal[f]:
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
        places = self._pool.places
        return np.mean([np.abs(places[rows, f] - places[model_row, f]) for f in columns], axis=0)

    def _likeness(self, f: int, a: np.ndarray, b: np.ndarray, c: int, query: int) -> np.ndarray:
        """The smaller difference over the larger, and 0 if they point apart. Labels and gaps match already."""
        values = self._pool.numbers[:, f]
        wanted = values[c] - values[query]
        if self._pool.encoding.nominal[f] or np.isnan(wanted):
            return np.ones(len(a))
        ratio = ((values[a] - values[b]) / wanted).clip(min=0)
        return np.minimum(ratio, 1 / np.maximum(ratio, 1))


@dataclass(frozen=True)
class Support:
    """Of the known pairs that differ as a reason says, the share whose outcome changes in the same way.

    The reason's centre rows are left out, because they were chosen for their outcomes.

    Attributes
    ----------
    share : float
        From 0 to 1, or NaN if there is no such pair.
    interval : tuple of float
        Where the share would lie, with 95% confidence, in another table of this size. Pairs that share a row
        are not counted as independent, and it is wider in the table from which the reason was chosen.
    base_rate : float
        The same share among all known pairs, however they differ.
    n_pairs : int
        The pairs that differ in this way.
    n_rows : int
        The rows that form them.

    Examples
    --------
    >>> Support(share=0.8, interval=(0.65, 0.9), base_rate=0.21, n_pairs=1200, n_rows=70).general
    True
    """

    share: float
    interval: tuple[float, float]
    base_rate: float
    n_pairs: int
    n_rows: int

    @property
    def general(self) -> bool:
        """Whether the whole interval lies above the base rate."""
        return self.interval[0] > self.base_rate

    def __float__(self) -> float:
        return self.share

    def __str__(self) -> str:
        if not self.n_pairs:
            return "No other known pair differs in this way, so the table cannot say how general the pattern is."
        low, high = self.interval
        if self.n_pairs == 1:
            shows = f"The one known pair that differs in this way {'shows' if self.share else 'does not show'}"
        else:
            shows = f"Of {self.n_pairs:,} known pairs that differ in this way, {self.share:.0%} show"
        interval = f"95% interval {low:.0%} to {high:.0%}"
        counts = f"{shows} the same change ({interval}), against {self.base_rate:.0%} of all pairs."
        return counts if self.general else f"{counts} So the table does not show it to be a general rule."


class Side(NamedTuple):
    """The rows that are like one of two cases in the deciding columns, and unlike the other."""

    centre: tuple[float, ...]
    other: tuple[float, ...]
    nominal: tuple[bool, ...]
    reach: float = _REACH

    def widened(self, columns: Sequence[np.ndarray]) -> Side:
        """This side with the reach that it needs to hold enough rows."""
        beyond = self._beyond(columns)
        beyond = beyond[np.isfinite(beyond)]
        enough = min(_ROWS_A_SIDE, len(beyond)) - 1
        return self._replace(reach=max(_REACH, np.partition(beyond, enough)[enough])) if len(beyond) else self

    def holds(self, columns: Sequence[np.ndarray]) -> np.ndarray:
        return self._beyond(columns) <= self.reach

    def _beyond(self, columns: Sequence[np.ndarray]) -> np.ndarray:
        """How far each row lies past the centre, away from the other; infinity if it is not on this side."""
        return reduce(np.maximum, map(_beyond, columns, self.centre, self.other, self.nominal))


def _beyond(values: np.ndarray, centre: float, other: float, nominal: bool) -> np.ndarray:
    if np.isnan(centre):
        return np.where(np.isnan(values), 0, np.inf)
    if nominal:
        return np.where(values == centre, 0, np.inf)
    if np.isnan(other):
        return np.where(np.isnan(values), np.inf, 0)
    beyond = (values - centre) / (centre - other)
    return np.where(beyond > -_REACH, beyond, np.inf)


def base_rate(tallies: tuple[Tally, Tally]) -> float:
    """The share among all pairs, from the tally of every row against every row."""
    hits, pairs = tallies[0]
    return float(hits.sum() / max(pairs.sum(), 1))


def measure_support(tallies: tuple[Tally, Tally], base: float, *, chosen_here: bool = False) -> Support:
    """The share with Wilson's interval, for as many independent pairs as would vary as much as these do."""
    n_pairs = int(tallies[0].pairs.sum())
    sizes = [np.count_nonzero(tally.pairs) for tally in tallies]
    if not n_pairs:
        return Support(np.nan, (0.0, 1.0), base, 0, 0)
    share = tallies[0].hits.sum() / n_pairs

    # Rows are independent, not pairs: each row adds the square of what all its pairs contribute (DeLong's variance).
    variance = sum((((hits - share * pairs) / n_pairs) ** 2).sum() for hits, pairs in tallies)
    # A side whose rows all agree shows no variance, but might have with one row more.
    variance += sum(share * (1 - share) / size**2 for size in sizes)
    independent = min(share * (1 - share) / variance, n_pairs) if variance else 1 / sum(1 / size for size in sizes)
    interval = _wilson(share, independent / _REPLICATION, _Z_OF_THE_BEST if chosen_here else _Z)
    return Support(float(share), interval, base, n_pairs, int(sum(sizes)))


def _wilson(share: float, n: float, z: float) -> tuple[float, float]:
    # scipy's takes whole counts only.
    centre = share + z**2 / (2 * n)
    half = z * math.sqrt(share * (1 - share) / n + (z / (2 * n)) ** 2)
    low, high = ((centre + side * half) / (1 + z**2 / n) for side in (-1, 1))
    return float(min(max(low, 0), share)), float(min(max(high, share), 1))
