"""The one estimator of a change: a ratio of two sums over inputs and draws, with its 95% interval.

The variance is the jackknife's over inputs, plus that over draws where all inputs share them, as they do retrained
models. A few inputs often carry most of the change, and a small sample that lacks them looks both calm and certain.
So the limits count one more input, which is extreme (the idea of Fay and Feuer's interval, 1997).
"""

from typing import NamedTuple

import numpy as np
from scipy import special

from xstab.metrics import rowwise

POOLED = ("change", "top_k_overlap", "top_k_changed")
_TAIL = 0.025
_Z = special.ndtri(1 - _TAIL)
# Squared changes have long tails. With the largest excess itself, one upper limit in ten is too low for ten inputs.
_BEYOND_THE_LARGEST = 2
# A variance below this share of the squared mean is round-off.
_ROUND_OFF = 1e-20
# Shares of tied places are fractions, whose sum must still be exactly 1 for equal rankings.
_DECIMALS = 12


class Pooled(NamedTuple):
    """An estimate, and the ends of its 95% interval."""

    value: float
    low: float
    high: float


class Comparisons(NamedTuple):
    """Arrays of one shape, (input,) or (input, draw). NaN marks a comparison that was not made."""

    squared_change: np.ndarray
    squared_size: np.ndarray
    top_k_overlap: np.ndarray
    top_k_changed: np.ndarray


def compare(before: np.ndarray, after: np.ndarray, k: int, by: str) -> Comparisons:
    """Compare scores along their last axis, broadcasting the others. NaN marks an unlisted feature."""
    before, after = np.broadcast_arrays(before, after)
    shape = before.shape[:-1]
    a = before.reshape(-1, before.shape[-1])
    b = after.reshape(a.shape)
    listed = ~np.isnan(a + b)
    squares = [np.where(listed.any(axis=1), np.sum(part**2, axis=1, where=listed), np.nan) for part in (a - b, a)]
    places = rowwise.usable_k(a, b, k, by)
    in_both = np.minimum(*(_in_top(rowwise.ranking_keys(np.nan_to_num(side), by), places) for side in (a, b)))
    overlap = (in_both.sum(axis=1) / np.where(places, places, np.nan)).round(_DECIMALS)
    changed = np.where(np.isnan(overlap), np.nan, overlap < 1)
    return Comparisons(*(values.reshape(shape) for values in (*squares, overlap, changed)))


def _in_top(keys: np.ndarray, k: np.ndarray) -> np.ndarray:
    """Each feature's share of a place in its row's top `k`. Those tied for the last places share them."""
    last = np.sort(keys, axis=1)[np.arange(len(keys)), -np.maximum(k, 1), None]
    is_above = keys > last
    is_tied = keys == last
    return is_above + is_tied * ((k - is_above.sum(axis=1)) / is_tied.sum(axis=1))[:, None]


def pool(comparisons: Comparisons, k: int, *, shares_draws: bool = False) -> dict[str, float]:
    """Each of `POOLED`, with its ``_low`` and ``_high``."""
    return {
        name + suffix: number
        for name, figure in zip(POOLED, pooled_figures(comparisons, k, shares_draws=shares_draws), strict=True)
        for suffix, number in zip(("", "_low", "_high"), figure, strict=True)
    }


def pooled_figures(
    comparisons: Comparisons,
    k: int,
    *,
    weights: np.ndarray | float = 1.0,
    shares_draws: bool = False,
    unseen: float = 0.0,
) -> tuple[Pooled, Pooled, Pooled]:
    """The three of `POOLED`.

    Parameters
    ----------
    weights : ndarray
        How much each comparison counts.
    shares_draws : bool
        Whether draw j is the same for every input, as a retrained model is.
    unseen : float
        A squared change that one more input is known to be able to have.
    """
    squared_change, squared_size, overlap, changed = comparisons
    change = pooled_change(squared_change, squared_size, weights=weights, shares_draws=shares_draws, unseen=unseen)
    kept = pooled_share(overlap, weights=weights, shares_draws=shares_draws, step=1 / k)
    other_top = pooled_share(changed, weights=weights, shares_draws=shares_draws)
    if change.high == 0:  # No score moved at all, so no ranking was ever close to changing.
        return change, Pooled(*[kept.value] * 3), Pooled(*[other_top.value] * 3)
    return change, kept, other_top


def pooled_change(
    squared_change: np.ndarray,
    squared_size: np.ndarray,
    *,
    weights: np.ndarray | float = 1.0,
    shares_draws: bool = False,
    unseen: float = 0.0,
) -> Pooled:
    """The root of the summed squared differences over the summed squared scores.

    Sums of squares are skewed, so the limits are quantiles of a gamma distribution, which holds even for a
    Poisson count of rare jumps.
    """
    ratio = _Ratio.of(squared_change, squared_size, weights, shares_draws)
    if not len(ratio.above):
        return Pooled(np.nan, np.nan, np.nan)
    if not ratio.above.any() and not unseen:
        return Pooled(0.0, 0.0, 0.0)
    total = max(ratio.above.sum(), 0.0)
    size = ratio.below.sum()
    if not size:
        return Pooled(np.inf, np.inf, np.inf) if total else Pooled(0.0, 0.0, 0.0)
    variance, widening = ratio.variance()
    extreme = max(unseen, *(_BEYOND_THE_LARGEST * excess.max() for excess, _ in ratio.sides()), 0.0)
    # A wider variance would take a gamma's lower quantile to 0, so that one is widened on the log scale.
    # One large input among small ones leaves open how far up the ratio reaches, but each counts against a low one.
    low = total and total * (_gamma_quantile(total, variance, _TAIL) / total) ** ratio.variance(by_size=False)[1]
    high = _gamma_quantile(total + extreme, widening**2 * variance + extreme**2, 1 - _TAIL)
    return Pooled(*np.sqrt(np.array([total, low, high]) / size).tolist())


def pooled_share(
    shares: np.ndarray, *, weights: np.ndarray | float = 1.0, shares_draws: bool = False, step: float = 1.0
) -> Pooled:
    """The mean of numbers from 0 to 1. `step` is the least by which one of them can differ from 1."""
    ratio = _Ratio.of(shares, np.ones(np.shape(shares)), weights, shares_draws)
    if not len(ratio.above):
        return Pooled(np.nan, np.nan, np.nan)
    if len(ratio.above) < 2:
        return Pooled(ratio.value, 0.0, 1.0)
    typical = ratio.below.mean(axis=0)
    limits = []
    for sign, extreme in ((-1, min(np.nanmin(shares), 1 - step)), (1, 1.0)):
        wider = _Ratio(np.vstack([ratio.above, extreme * typical]), np.vstack([ratio.below, typical]))
        limits.append(float(np.clip(wider.value + sign * wider.margin(), 0, 1)))
    return Pooled(ratio.value, *limits)


def pooled_part(part: np.ndarray, whole: np.ndarray) -> Pooled:
    """The share that one sum over independent draws has of another."""
    ratio = _Ratio.of(part, whole, 1.0, shares_draws=False)
    if ratio.below.sum() <= 0:
        return Pooled(0.0, 0.0, 1.0)
    margin = ratio.margin()
    return Pooled(*np.clip([ratio.value, ratio.value - margin, ratio.value + margin], 0, 1).tolist())


class _Side(NamedTuple):
    """The inputs, or the draws that they share."""

    #: How far each lies above what the others predict.
    excess: np.ndarray
    #: How many of equal size would give as precise a mean (Kish).
    effective_count: float


class _Ratio(NamedTuple):
    """The sum of `above` over that of `below`, both by (input, shared draw)."""

    above: np.ndarray
    below: np.ndarray

    @classmethod
    def of(cls, above: np.ndarray, below: np.ndarray, weights: np.ndarray | float, shares_draws: bool) -> "_Ratio":
        known = np.column_stack([~np.isnan(above + below) & (np.asarray(weights) > 0)])
        used = np.ix_(known.any(axis=1), known.any(axis=0))
        parts = [np.where(known, np.column_stack([part * weights]), 0.0)[used] for part in (above, below)]
        return cls(*(part if shares_draws else part.sum(axis=1, keepdims=True) for part in parts))

    @property
    def value(self) -> float:
        return float(self.above.sum() / self.below.sum())

    def sides(self) -> list["_Side"]:
        """The inputs, and the shared draws. A single shared draw is taken as fixed."""
        found = []
        for axis in np.flatnonzero(np.array(self.above.shape) > 1):
            above, below = (part.sum(axis=1 - axis) for part in self)
            rest = below.sum() - below
            of_the_rest = np.divide(above.sum() - above, rest, out=np.zeros(len(rest)), where=rest > 0)
            found.append(_Side(above - below * of_the_rest, below.sum() ** 2 / (below @ below)))
        return found

    def variance(self, *, by_size: bool = True) -> tuple[float, float]:
        """That of the upper sum, given the lower; and how much wider than a normal interval a t interval is."""
        if len(self.above) < 2:
            return np.inf, 1.0
        variance = widened = 0.0
        for excess, effective_count in self.sides():
            part = (len(excess) - 1) * excess.var()
            dof = max((effective_count if by_size else len(excess)) - 1, 1)
            variance += part
            widened += part * (special.stdtrit(dof, 1 - _TAIL) / _Z) ** 2
        return variance, np.sqrt(widened / variance) if variance else 1.0

    def margin(self) -> float:
        """Half the width of a symmetric interval of the ratio."""
        variance, widening = self.variance()
        return float(_Z * widening * np.sqrt(variance) / self.below.sum())


def _gamma_quantile(mean: float, variance: float, chance: float) -> float:
    if np.isinf(variance):
        return np.inf if chance > 0.5 else 0.0
    if mean <= 0 or variance <= _ROUND_OFF * mean**2:
        return mean
    # Below a shape of 1, a gamma's upper quantiles fall back towards 0.
    shape = max(mean**2 / variance, 1.0) if chance > 0.5 else mean**2 / variance
    return float(special.gammaincinv(shape, chance) * np.sqrt(variance / shape))
