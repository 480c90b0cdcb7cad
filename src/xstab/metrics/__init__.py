"""How far two explanations differ: each measure as a function of two arrays, and `discrepancy` for any form."""

from xstab.metrics.comparison import Discrepancy, discrepancy
from xstab.metrics.measures import (
    chance_overlap,
    cosine,
    kendall_tau,
    pairwise_agreement,
    rank_agreement,
    relative_l2,
    sign_agreement,
    signed_rank_agreement,
    spearman,
    top_k_overlap,
)

__all__ = [
    "Discrepancy",
    "chance_overlap",
    "cosine",
    "discrepancy",
    "kendall_tau",
    "pairwise_agreement",
    "rank_agreement",
    "relative_l2",
    "sign_agreement",
    "signed_rank_agreement",
    "spearman",
    "top_k_overlap",
]
