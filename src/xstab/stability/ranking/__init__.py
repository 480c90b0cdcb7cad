"""Which of an audit's explainers to use: faithfulness first, then stability, then cost."""

from xstab.stability.faithfulness.result import REMOVAL_CAVEAT
from xstab.stability.ranking.advice import Recommendation, recommend
from xstab.stability.ranking.chance import flagged, flags, no_better_than_random
from xstab.stability.ranking.means import is_measured
from xstab.stability.ranking.plot import plot_ranking
from xstab.stability.ranking.table import brief, ranking

__all__ = [
    "REMOVAL_CAVEAT",
    "Recommendation",
    "brief",
    "flagged",
    "flags",
    "is_measured",
    "no_better_than_random",
    "plot_ranking",
    "ranking",
    "recommend",
]
