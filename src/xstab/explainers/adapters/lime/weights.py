"""What a run of lime takes and gives."""

from typing import Any, NamedTuple, TypeAlias

import numpy as np

#: Arguments of lime's explainer, and of its ``explain_instance``. They are the user's, and of any type.
Settings: TypeAlias = dict[str, Any]
Call: TypeAlias = dict[str, Any]


class Weights(NamedTuple):
    scores: np.ndarray
    #: The explained output for the whole input.
    output: float
    scale: str | None = None
