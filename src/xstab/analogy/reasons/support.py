"""How general a reason is: what becomes of all the known pairs that differ in the same way."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from xstab.analogy.reasons.contrasts import Tally

# A value counts as like one of the two if it is nearer to it than this share of their difference.
_REACH = 0.5
# Where that leaves fewer rows than this on a side, the side reaches further out. The outcomes play no part in it.
_ROWS_A_SIDE = 20
_Z = 1.96  # Two-sided 95%.
# The best of many patterns looks better in its own table than in the next. The patterns of one question overlap,
# and this is Bonferroni's allowance for five independent ones.
_Z_OF_THE_BEST = 2.58
# Another table's share errs as much as this one's, which doubles the variance of their difference.
_REPLICATION = 2.0


@dataclass(frozen=True)
class Support:
    """Of the known pairs that differ as a reason says, the share whose outcome changes in the same way.

    The reason's own rows are left out, because they were chosen for their outcomes.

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
        pairs = "1 known pair that differs" if self.n_pairs == 1 else f"{self.n_pairs:,} known pairs that differ"
        counts = (
            f"Of {pairs} in this way, {self.share:.0%} show the same change (95% interval {low:.0%} to {high:.0%}), "
            f"against {self.base_rate:.0%} of all pairs."
        )
        return counts if self.general else f"{counts} So the table does not show it to be a general rule."


class Side(NamedTuple):
    """The rows that are like one of two cases in the deciding columns, and unlike the other."""

    own: tuple[float, ...]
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
        """How far each row lies past the own case, away from the other; infinity if it is not on this side."""
        return np.max(list(map(_beyond, columns, self.own, self.other, self.nominal)), axis=0)


def _beyond(values: np.ndarray, own: float, other: float, nominal: bool) -> np.ndarray:
    if np.isnan(own):
        return np.where(np.isnan(values), 0, np.inf)
    if nominal:
        return np.where(values == own, 0, np.inf)
    if np.isnan(other):
        return np.where(np.isnan(values), np.inf, 0)
    beyond = (values - own) / (own - other)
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
    half = z * np.sqrt(share * (1 - share) / n + (z / (2 * n)) ** 2)
    low, high = np.array([centre - half, centre + half]) / (1 + z**2 / n)
    return float(np.clip(low, 0, share)), float(np.clip(high, share, 1))
