"""Which of an audit's explainers to use: faithfulness first, then stability, then cost."""

from xstab.stability.faithfulness.result import REMOVAL_CAVEAT
from xstab.stability.ranking.advice import Recommendation, flags, recommend
from xstab.stability.ranking.plot import plot_ranking
from xstab.stability.ranking.table import is_measured, ranking

__all__ = ["REMOVAL_CAVEAT", "Recommendation", "flags", "is_measured", "plot_ranking", "ranking", "recommend"]
