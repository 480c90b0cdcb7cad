"""Which of an audit's explainers to use: faithfulness first, then stability, then cost."""

from xstab.audit.ranking.advice import Recommendation, recommend
from xstab.audit.ranking.chance import flagged, flags, no_better_than_random
from xstab.audit.ranking.means import is_measured
from xstab.audit.ranking.plot import plot_ranking
from xstab.audit.ranking.table import brief, ranking
from xstab.diagnostics.faithfulness.result import REMOVAL_CAVEAT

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
