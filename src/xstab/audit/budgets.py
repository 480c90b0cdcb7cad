"""How many samples an explainer needs for two of its runs to agree."""

import math
from collections.abc import Sequence

import numpy as np

from xstab.audit.parts import Parts

# A recommended budget aims at half the tolerated squared change, so that most pairs of runs stay within it.
_MARGIN = 2
# Sampling error inflates the size of the scores. This floor keeps pure noise from asking for infinity.
_LEAST_SIGNAL = 0.05


def cost_needed(inputs: Sequence[Parts], explainer: int, costs: Sequence[float], tolerance: float) -> float:
    """The cost at which the sampling error, whose square falls as 1 / cost, is within the tolerance."""
    sampling = np.array([part.own.sampling[explainer].sum() for part in inputs])
    reseed = np.array([part.own.reseed[explainer].sum() for part in inputs])
    size = sum(part.own.size[explainer].sum() for part in inputs)
    noise = max(sampling @ costs, reseed @ costs)
    signal = max(size - reseed.sum() / 2, _LEAST_SIGNAL * size)
    return float(_MARGIN * noise / (tolerance**2 * signal)) if signal else np.nan


def rounded_up(budget: float) -> int:
    """To two significant digits."""
    step = 10 ** max(int(math.log10(budget)) - 1, 0)
    return math.ceil(budget / step) * step
