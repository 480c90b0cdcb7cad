"""Kept until its callers use FeatureSpace.inputs."""

import numpy as np

from xstab.features.protocol import MAX_FEATURES as MAX_FEATURES
from xstab.features.space import FeatureSpace


def as_inputs(inputs: object, has_background: bool) -> list[object]:
    return FeatureSpace(np.zeros((1, 1)) if has_background else None).inputs(inputs)
