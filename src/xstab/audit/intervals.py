"""95% intervals over draws of the noise, for squared changes that may be skewed or come in rare jumps."""

import math
from typing import TypeAlias

import numpy as np
from scipy import special

#: An estimate, and the low and the high end of its interval.
Bounded: TypeAlias = tuple[float, float, float]

_TAIL = 0.025
_ROUND_OFF = 1e-12


def sum_interval(values: np.ndarray, excess: np.ndarray, dof: int) -> tuple[float, float]:
    """For the mean of ``values.sum()``. `excess` is how far each draw lies above what the other draws predict.

    Both ends are quantiles of a gamma distribution. The upper one allows for one more draw like the largest,
    which makes it exact for a Poisson count of equal jumps (Fay and Feuer, 1997).
    """
    total = max(float(values.sum()), 0.0)
    small_sample = special.stdtrit(dof, 1 - _TAIL) / special.ndtri(1 - _TAIL)
    variance = float(small_sample**2 * (excess @ excess) * min(dof / len(values), 1))
    jump = max(float(excess.max()), 0.0)
    return _gamma_quantile(total, variance, _TAIL), _gamma_quantile(total + jump, variance + jump**2, 1 - _TAIL)


def excess_within(groups: np.ndarray) -> np.ndarray:
    """Each value less the mean of the others in its row, flattened."""
    n = groups.shape[1]
    return (groups - groups.mean(axis=1, keepdims=True)).ravel() * n / max(n - 1, 1)


def _gamma_quantile(mean: float, variance: float, chance: float) -> float:
    if mean <= 0 or variance <= _ROUND_OFF * mean**2:
        return mean
    # Below a shape of 1, a gamma's upper quantiles fall back towards 0.
    shape = max(mean**2 / variance, 1.0) if chance > 0.5 else mean**2 / variance
    return float(special.gammaincinv(shape, chance) * np.sqrt(variance / shape))


def share_interval(part: np.ndarray, rest: np.ndarray, dof: int) -> tuple[float, float, float]:
    """One part's share of the sum, and a jackknife interval."""
    total = part.sum() + rest.sum()
    if total <= 0:
        return 0.0, 0.0, 1.0
    if rest.sum() == 0:
        return 1.0, 1.0, 1.0
    share = float(part.sum() / total)
    estimate = min(max(share, 0.0), 1.0)
    part_left = part.sum() - part
    rest_left = rest.sum() - rest
    if (part_left + rest_left <= _ROUND_OFF * total).any():
        return estimate, 0.0, 1.0
    reach = np.array([-1, 1]) * special.stdtrit(dof, 1 - _TAIL) * np.sqrt(len(part) - 1)
    ends = share + reach * np.std(part_left / (part_left + rest_left))
    if (part_left > 0).all() and (rest_left > 0).all():
        # Squared changes are skewed, which the log odds follow better. Take whichever end reaches further.
        odds = np.log(part.sum() / rest.sum()) + reach * np.std(np.log(part_left / rest_left))
        ends = np.append(ends, special.expit(odds))
    return estimate, float(ends.min().clip(0, 1)), float(ends.max().clip(0, 1))


def ratio_interval(above: np.ndarray, below: np.ndarray) -> Bounded:
    """The ratio of two sums, with a jackknife interval on the log scale."""
    ratio = float(above.sum() / below.sum())
    above_left = above.sum() - above
    below_left = below.sum() - below
    if (above_left <= 0).any() or (below_left <= 0).any():
        return ratio, 0.0, np.inf
    dof = len(above) - 1
    reach = special.stdtrit(dof, 1 - _TAIL) * np.sqrt(dof) * np.std(np.log(above_left / below_left))
    return ratio, float(ratio * np.exp(-reach)), float(ratio * np.exp(reach))


def interval_of_sum(a: Bounded, b: Bounded) -> Bounded:
    """For independent estimates, whose margins add in squares (Zou and Donner, 2008)."""
    total = a[0] + b[0]
    return total, total - math.hypot(a[0] - a[1], b[0] - b[1]), total + math.hypot(a[2] - a[0], b[2] - b[0])


def interval_of_product(a: Bounded, b: Bounded) -> Bounded:
    """The same on the log scale."""
    if not a[0] * b[0]:
        return 0.0, 0.0, np.inf
    with np.errstate(divide="ignore"):
        product, low, high = np.exp(interval_of_sum(tuple(np.log(a)), tuple(np.log(b)))).tolist()
    return product, low, high
