"""How far two explanations differ: each measure of two arrays, `discrepancy` for any form, and for batches."""

from xstab.metrics.batches import Discrepancies, discrepancies
from xstab.metrics.changes import Changes
from xstab.metrics.comparison import Discrepancy, discrepancy
from xstab.metrics.drift import drift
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
    "Changes",
    "Discrepancies",
    "Discrepancy",
    "chance_overlap",
    "cosine",
    "discrepancies",
    "discrepancy",
    "drift",
    "kendall_tau",
    "pairwise_agreement",
    "rank_agreement",
    "relative_l2",
    "sign_agreement",
    "signed_rank_agreement",
    "spearman",
    "top_k_overlap",
]
