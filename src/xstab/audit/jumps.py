"""What the screened draws say about the change, where the few explained ones met too many jumps or too few."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from xstab.audit.intervals import Bounded, excess_within, interval_of_product, sum_interval
from xstab.audit.parts import Parts, Squares

# The mean of a squared normal variable over its median.
_MEAN_OVER_MEDIAN = 2.2
# A mean gauge this many times what its median predicts is mostly made of jumps.
_JUMPY = 2
# The squared change per gauge differs over tenfold between the jumps of one model, so two of them leave this doubt.
_DOUBT_OF_TWO = 16


class Screen(NamedTuple):
    """One input's gauges."""

    every: np.ndarray
    explained: np.ndarray


def screens_of(inputs: Sequence[Parts]) -> list[Screen]:
    return [Screen(part.screen, part.screen[: part.own.size.shape[1]]) for part in inputs if part.screen is not None]


def bounds_from_screen(inputs: Sequence[Parts], own: Squares, *, by_draw: bool) -> tuple[float, float]:
    """How far down and up the interval of the squared change must reach. Without a screen they bind nothing."""
    screens = screens_of(inputs)
    if all(len(screen.every) <= len(screen.explained) for screen in screens):
        return np.inf, 0.0
    gauges = np.array([screen.every for screen in screens])
    explained = np.array([screen.explained for screen in screens])
    each = gauges / gauges.shape[1]
    gauge = (each.sum(), *sum_interval(each.ravel(), excess_within(each), max(each.size - len(each), 1)))
    seen = explained.mean(axis=1).sum()
    usual = _MEAN_OVER_MEDIAN * np.median(gauges, axis=1).sum()
    is_jumpy = gauge[0] > _JUMPY * usual
    if not seen and (is_jumpy or not usual):
        return np.inf, np.inf if gauge[2] else 0.0

    if is_jumpy:
        # One input of a large audit has too few draws to be judged by more than its estimate.
        _, low, high = np.divide(interval_of_product(gauge, _doubt(explained)) if by_draw else gauge, seen)
    else:
        low = gauge[1] / seen if seen else 1.0
        # One draw's gauge is rough. Without jumps, the median says more about the explained draws than their own.
        high = gauge[2] / max(seen, usual)
    lasting = max(own.lasting.sum(), 0.0)
    return own.sampling.sum() + lasting * low, own.sampling.sum() + lasting * high


def _doubt(explained: np.ndarray) -> Bounded:
    """How far the change per gauge of all jumps may lie from that of the explained ones, as factors."""
    n_jumps = np.sqrt(explained).sum() ** 2 / explained.sum()
    factor = _DOUBT_OF_TWO ** (2 / n_jumps)
    return 1.0, 1 / factor, factor
