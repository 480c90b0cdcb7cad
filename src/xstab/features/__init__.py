"""A text or a row, plus masks, turned into model inputs."""

from xstab.features.choice import FeatureSpace
from xstab.features.protocol import Features
from xstab.features.row import Columns
from xstab.features.text import NoWords, Words

__all__ = ["Columns", "FeatureSpace", "Features", "NoWords", "Words"]
