"""What a run of lime gives."""

from typing import NamedTuple

import numpy as np


class Weights(NamedTuple):
    scores: np.ndarray
    #: The explained output for the whole input.
    output: float
    scale: str | None = None
