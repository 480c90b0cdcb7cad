"""The input level at which the change reaches the tolerance."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from xstab.audit.blame import Blame

# How far beyond the strongest level tried the curve is extended. Past that, nothing is known.
_REACH = 4.0


class Radius(NamedTuple):
    estimate: float
    low: float
    high: float


def radius(levels: Sequence[float], blames: Sequence[Blame], tolerance: float, level_power: float) -> Radius:
    """From one explainer's figures at some levels above 0, in rising order."""
    floor = float(np.mean([own.reseed_change**2 for own in blames]))

    def crossing(changes: Sequence[float]) -> float:
        # What the noise adds to a new seed's change follows a power law far better than their sum does.
        return _crossing(np.array(levels), np.square(changes) - floor, tolerance**2 - floor, 2 / level_power)

    low = crossing([own.change_high for own in blames])
    return Radius(
        estimate=crossing([own.change for own in blames]),
        low=low if np.isfinite(low) else levels[-1],
        high=crossing([own.change_low for own in blames]),
    )


def _crossing(levels: np.ndarray, added: np.ndarray, room: float, exponent: float) -> float:
    """Where `added` first reaches `room`, along straight lines on a log-log scale."""
    if room <= 0:
        return 0.0
    beyond = np.flatnonzero(added >= room)
    # The segment that crosses, or else the nearest one.
    upper = int(beyond[0]) if len(beyond) else len(levels) - 1
    pair = [max(upper - 1, 0), min(max(upper, 1), len(levels) - 1)]
    below, above = added[pair]
    if 0 < below < above < np.inf:
        measured = np.log(above / below) / np.log(levels[pair[1]] / levels[pair[0]])
        # Outside the levels tried, the slope stays between a smooth model's and that of a model that jumps.
        exponent = measured if upper > 0 and len(beyond) else float(np.clip(measured, exponent / 2, exponent))
    if added[upper] <= 0:
        return np.inf
    level = float(levels[upper] * (room / added[upper]) ** (1 / exponent))
    if upper > 0:
        level = max(level, float(levels[upper - 1]))
    return level if level <= _REACH * levels[-1] else np.inf
