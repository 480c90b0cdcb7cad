"""Pool comparisons over inputs, or over inputs crossed with draws such as retrained models, with 95% intervals.

The variance is the jackknife's over inputs, plus that over draws where all inputs share them. A few inputs often
carry most of the change, and a small sample that lacks them looks both calm and certain. So each limit is taken as
if there had been one more input, as extreme in its direction as any seen (the idea of Fay and Feuer's interval).
"""

from typing import NamedTuple

import numpy as np
from scipy import special

from xstab.metrics import rowwise

POOLED = ("change", "top_k_overlap", "top_k_changed")
_TAIL = 0.025


class Pooled(NamedTuple):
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
    overlap = rowwise.top_agreements(np.nan_to_num(a), np.nan_to_num(b), places, by)["top_k_overlap"]
    changed = np.where(np.isnan(overlap), np.nan, overlap < 1)
    return Comparisons(*(values.reshape(shape) for values in (*squares, overlap, changed)))


def pool(comparisons: Comparisons, k: int, *, shares_draws: bool = False, unseen_jump: float = 0.0) -> dict[str, float]:
    """Each of `POOLED`, with its ``_low`` and ``_high``.

    `shares_draws` says that draw j is the same for every input, as a retrained model is. `unseen_jump` is the squared
    change of one more input, which the upper limit allows for.
    """
    squared_change, squared_size, overlap, changed = comparisons
    pooled = [
        pooled_change(squared_change, squared_size, shares_draws=shares_draws),
        pooled_share(overlap, shares_draws=shares_draws, step=1 / k),
        pooled_share(changed, shares_draws=shares_draws),
    ]
    if unseen_jump and np.nansum(squared_size):
        pooled[0] = pooled[0]._replace(high=float(np.sqrt(pooled[0].high ** 2 + unseen_jump / np.nansum(squared_size))))
    elif pooled[0].value == 0:  # No score moved at all, so no ranking was ever close to changing.
        pooled = [Pooled(one.value, one.value, one.value) for one in pooled]
    return {
        name + suffix: number
        for name, one in zip(POOLED, pooled, strict=True)
        for suffix, number in zip(("", "_low", "_high"), one, strict=True)
    }


def pooled_change(squared_change: np.ndarray, squared_size: np.ndarray, *, shares_draws: bool = False) -> Pooled:
    """The root of the summed squared differences over the summed squared scores."""
    table = _Ratio.of(squared_change, squared_size, shares_draws)
    if not len(table.above):
        return Pooled(np.nan, np.nan, np.nan)
    if not table.above.any():
        return Pooled(0.0, 0.0, 0.0)
    if not table.below.any():
        return Pooled(np.inf, np.inf, np.inf)
    value = float(np.sqrt(table.value))
    if len(table.above) < 2:
        return Pooled(value, 0.0, np.inf)
    # A copy of the one input that carries the figure would agree with it, and so narrow the interval.
    is_dominated = _effective_count(table.below.sum(axis=1)) < 2
    limits = []
    for sign in (-1, 1):
        wider = table.with_extremes_repeated(sign)
        margin = wider.margin(bounded=False)
        if is_dominated:
            margin = max(margin, table.margin(bounded=False))
        with np.errstate(over="ignore"):
            limits.append(float(np.sqrt(wider.value * np.exp(sign * margin / wider.value))))
    return Pooled(value, *limits)


def pooled_share(shares: np.ndarray, *, shares_draws: bool = False, step: float = 1.0) -> Pooled:
    """The mean of numbers from 0 to 1. `step` is the least by which one of them can differ from 1."""
    table = _Ratio.of(shares, np.ones(np.shape(shares)), shares_draws)
    if not len(table.above):
        return Pooled(np.nan, np.nan, np.nan)
    if len(table.above) < 2:
        return Pooled(table.value, 0.0, 1.0)
    lowest = min(np.nanmin(shares), 1 - step)
    typical = table.below.mean(axis=0)
    limits = []
    for sign, extreme in ((-1, lowest), (1, 1.0)):
        wider = table.with_input(extreme * typical, typical)
        limits.append(float(np.clip(wider.value + sign * wider.margin(bounded=True), 0, 1)))
    return Pooled(table.value, *limits)


class _Ratio(NamedTuple):
    """The sum of `above` over that of `below`, both by (input, shared draw)."""

    above: np.ndarray
    below: np.ndarray

    @classmethod
    def of(cls, above: np.ndarray, below: np.ndarray, shares_draws: bool) -> "_Ratio":
        known = np.column_stack([~np.isnan(above + below)])
        used = np.ix_(known.any(axis=1), known.any(axis=0))
        parts = [np.where(known, np.column_stack([part]), 0.0)[used] for part in (above, below)]
        return cls(*(part if shares_draws else part.sum(axis=1, keepdims=True) for part in parts))

    @property
    def value(self) -> float:
        return float(self.above.sum() / self.below.sum())

    def with_input(self, above: np.ndarray, below: np.ndarray) -> "_Ratio":
        return _Ratio(np.vstack([self.above, above]), np.vstack([self.below, below]))

    def with_extremes_repeated(self, sign: int) -> "_Ratio":
        """With a copy of the input, and of the shared draw, that pull the ratio furthest up (1) or down (-1)."""
        pull = sign * (self.above - self.value * self.below)
        inputs = np.append(np.arange(pull.shape[0]), pull.sum(axis=1).argmax())
        draws = np.append(np.arange(pull.shape[1]), pull.sum(axis=0).argmax()) if pull.shape[1] > 1 else np.arange(1)
        return _Ratio(*(part[np.ix_(inputs, draws)] for part in self))

    def margin(self, *, bounded: bool) -> float:
        """Half the width of a t interval, with Satterthwaite's degrees of freedom. A single draw is taken as fixed."""
        variance = 0.0
        doubt = 0.0  # The variance of that variance.
        for axis in np.flatnonzero(np.array(self.above.shape) > 1):
            above, below = (part.sum() - part.sum(axis=1 - axis) for part in self)
            if (below <= 0).any():
                return np.inf
            left_out = above / below
            n = len(left_out)
            terms = (left_out - left_out.mean()) ** 2 * (n - 1) / n
            variance += terms.sum()
            # Unequal weights or heavy tails leave the variance less certain than their count says.
            dof = _effective_count(self.below.sum(axis=1 - axis)) - 1
            doubt += max(2 * terms.sum() ** 2 / max(dof, 1), 0 if bounded else n * terms.var(ddof=1))
        if doubt == 0:
            return 0.0
        return float(special.stdtrit(2 * variance**2 / doubt, 1 - _TAIL) * np.sqrt(variance))


def _effective_count(weights: np.ndarray) -> float:
    """Kish's: how many equal weights would give a mean as precise."""
    return float(1 / np.sum((weights / weights.sum()) ** 2))
