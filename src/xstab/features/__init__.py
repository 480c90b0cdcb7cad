"""How an input is cut into features, and how a feature is removed."""

from xstab.features.image import Superpixels
from xstab.features.protocol import Branch, Cutter, Features, NoFeatures
from xstab.features.row import Columns, Groups
from xstab.features.space import FeatureSpace
from xstab.features.space import feature_space as feature_space
from xstab.features.text import NoWords, Pairs, Sentences, Words
from xstab.features.text import Splitter as Splitter

__all__ = [
    "Branch",
    "Columns",
    "Cutter",
    "FeatureSpace",
    "Features",
    "Groups",
    "NoFeatures",
    "NoWords",
    "Pairs",
    "Sentences",
    "Superpixels",
    "Words",
]
