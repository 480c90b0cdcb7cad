"""Measures of agreement between two arrays of scores for the same features.

No measure depends on the order of the features. Tied features share the ranks that they span.
"""

import math
from typing import Any

import numpy as np
import pandas as pd

from xstab._checks import one_of, whole_number

RANKINGS = ("value", "magnitude")


def kendall_tau(a: Any, b: Any, *, by: str = "value") -> float:
    """Kendall's τ-b. It is NaN if either side gives every feature the same score."""
    a, b = _keys(a, b, by)
    untied_a, untied_b = _untied_pairs(a), _untied_pairs(b)
    return _surplus(a, b, untied_a * untied_b) / math.sqrt(untied_a * untied_b) if untied_a and untied_b else np.nan


def spearman(a: Any, b: Any, *, by: str = "value") -> float:
    """Spearman's rank correlation. It is NaN if either side gives every feature the same score."""
    a, b = _keys(a, b, by)
    ranks = (sum(_rank_spans(keys)) - len(keys) for keys in (a, b))  # Twice the centred mid-rank.
    return cosine(*ranks)


def top_k_overlap(a: Any, b: Any, *, k: int = 5, by: str = "value") -> float:
    """The share of the top k features that both sides have. A k above the length means all features."""
    return _top_agreement(a, b, k, by, same_rank=False, same_sign=False)


def sign_agreement(a: Any, b: Any, *, k: int = 5, by: str = "value") -> float:
    """The share of the top k features that both sides have, with the same sign."""
    return _top_agreement(a, b, k, by, same_rank=False, same_sign=True)


def rank_agreement(a: Any, b: Any, *, k: int = 5, by: str = "value") -> float:
    """The share of the top k places that hold the same feature."""
    return _top_agreement(a, b, k, by, same_rank=True, same_sign=False)


def signed_rank_agreement(a: Any, b: Any, *, k: int = 5, by: str = "value") -> float:
    """The share of the top k places that hold the same feature, with the same sign."""
    return _top_agreement(a, b, k, by, same_rank=True, same_sign=True)


def pairwise_agreement(a: Any, b: Any, *, by: str = "value") -> float:
    """The share of pairs of features that both sides order alike or both tie."""
    a, b = _keys(a, b, by)
    pairs = len(a) * (len(a) - 1) // 2
    if not pairs:
        return np.nan
    untied_a, untied_b, untied_either = _untied_pairs(a), _untied_pairs(b), _untied_pairs(a + 1j * b)
    # The ties give the sum of concordant and discordant pairs, and the surplus their difference.
    concordant = (untied_a + untied_b - untied_either + _surplus(a, b, untied_a * untied_b)) // 2
    return (concordant + pairs - untied_either) / pairs


def cosine(a: Any, b: Any) -> float:
    """The cosine of the angle between the scores. It is NaN if either side is all zero."""
    a, b = _checked(a, b)
    if not a.any() or not b.any():
        return np.nan
    a, b = a / np.abs(a).max(), b / np.abs(b).max()
    return float(np.clip(_total(a * b) / np.sqrt(_total(a * a) * _total(b * b)), -1, 1))


def relative_l2(a: Any, b: Any) -> float:
    """``|a - b| / |a|``, the one measure that is not symmetric: `a` is the reference."""
    a, b = _checked(a, b)
    if not a.any():
        return np.inf if b.any() else 0.0
    return math.hypot(*np.sort(a - b).tolist()) / math.hypot(*np.sort(a).tolist())


def chance_overlap(a: Any, b: Any, *, k: int = 5) -> float:
    """The top-k overlap that two unrelated rankings of this length have on average."""
    return min(whole_number("k", k) / len(_checked(a, b)[0]), 1.0)


def _top_agreement(a: Any, b: Any, k: int, by: str, *, same_rank: bool, same_sign: bool) -> float:
    a, b = _checked(a, b)
    k = min(whole_number("k", k), len(a))
    (start_a, end_a), (start_b, end_b) = map(_rank_spans, _keys(a, b, by))
    if same_rank:
        places = np.minimum(np.minimum(end_a, end_b), k) - np.maximum(start_a, start_b)
        shared = places.clip(min=0) / np.maximum(end_a - start_a, end_b - start_b)
    else:
        shared = np.minimum((k - start_a) / (end_a - start_a), (k - start_b) / (end_b - start_b)).clip(0, 1)
    if same_sign:
        shared = shared * (np.sign(a) == np.sign(b))
    return round(_total(shared) / k, 14)


def _rank_spans(keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The places [start, end), counted from the top, that each feature shares with those tied with it."""
    ordered = np.sort(-keys)
    return ordered.searchsorted(-keys, "left"), ordered.searchsorted(-keys, "right")


def _total(terms: np.ndarray) -> float:
    return float(np.sort(terms).sum())  # Sorted, so that not even the rounding depends on the features' order.


def _untied_pairs(keys: np.ndarray) -> int:
    counts = np.unique(keys, return_counts=True)[1]
    return (len(keys) ** 2 - int(counts @ counts)) // 2


def _surplus(a: np.ndarray, b: np.ndarray, untied_product: int) -> int:
    """Concordant minus discordant pairs, in O(n log n). As a whole number, it gives equal rankings a τ of exactly 1."""
    from scipy import stats

    if not untied_product:
        return 0
    tau = stats.kendalltau(a, b, method="asymptotic" if len(a) > 2 else "auto")[0]
    return round(tau * math.sqrt(untied_product))


def _keys(a: Any, b: Any, by: str) -> tuple[np.ndarray, np.ndarray]:
    a, b = _checked(a, b)
    return (np.abs(a), np.abs(b)) if one_of("by", by, RANKINGS) == "magnitude" else (a, b)


def _checked(a: Any, b: Any) -> tuple[np.ndarray, np.ndarray]:
    if isinstance(a, pd.Series) and isinstance(b, pd.Series) and not a.index.equals(b.index):
        raise ValueError("A measure goes by position, but the two Series' indexes differ. Use xstab.discrepancy.")
    a, b = np.asarray(a, float), np.asarray(b, float)
    if a.ndim != 1 or a.shape != b.shape or not len(a):
        raise ValueError(
            f"A measure takes two 1-D arrays of one length; got shapes {a.shape} and {b.shape}. "
            "xstab.discrepancy aligns other forms."
        )
    if not (np.isfinite(a).all() and np.isfinite(b).all()):
        raise ValueError("The scores hold NaN or infinity. xstab.discrepancy takes partly listed explanations.")
    return a, b
