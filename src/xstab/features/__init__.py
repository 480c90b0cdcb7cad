"""How an input is cut into features, and how a feature is removed."""

from xstab.features.image import Superpixels
from xstab.features.input_noise import Branch
from xstab.features.pairs import Pairs
from xstab.features.protocol import Cutter, Features, NoFeatures
from xstab.features.protocol import Splitter as Splitter
from xstab.features.row import Columns, Groups
from xstab.features.sentences import Sentences
from xstab.features.space import FeatureSpace
from xstab.features.space import feature_space as feature_space
from xstab.features.sparse import NonZeros
from xstab.features.text import Words
from xstab.features.windows import TimeWindows

__all__ = [
    "Branch",
    "Columns",
    "Cutter",
    "FeatureSpace",
    "Features",
    "Groups",
    "NoFeatures",
    "NonZeros",
    "Pairs",
    "Sentences",
    "Superpixels",
    "TimeWindows",
    "Words",
]
