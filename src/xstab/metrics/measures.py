"""Measures of agreement between two arrays of scores for the same features.

No measure depends on the order of the features. Tied features share the ranks that they span.
"""

from typing import Any

import numpy as np

from xstab._checks import one_of, whole

RANKINGS = ("value", "magnitude")


def kendall_tau(a: Any, b: Any, *, by: str = "value") -> float:
    """Kendall's τ-b. It is NaN if either side gives every feature the same score."""
    from scipy import stats

    a, b = _keys(a, b, by)
    return (
        np.nan
        if _either_constant(a, b)
        else float(stats.kendalltau(a, b, method="asymptotic" if len(a) > 2 else "auto")[0])
    )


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
    tied_a, tied_b, tied_both = _tied_pairs(a), _tied_pairs(b), _tied_pairs(a + 1j * b)
    # τ-b gives concordant minus discordant pairs in O(n log n); the ties give their sum.
    surplus = np.nan_to_num(kendall_tau(a, b)) * np.sqrt(float(pairs - tied_a) * (pairs - tied_b))
    concordant = round((pairs - tied_a - tied_b + tied_both + surplus) / 2)
    return (concordant + tied_both) / pairs


def cosine(a: Any, b: Any) -> float:
    """The cosine of the angle between the scores. It is NaN if either side is all zero."""
    a, b = _checked(a, b)
    if not a.any() or not b.any():
        return np.nan
    a, b = a / np.abs(a).max(), b / np.abs(b).max()
    return float(np.clip(a @ b / np.sqrt((a @ a) * (b @ b)), -1, 1))


def relative_l2(a: Any, b: Any) -> float:
    """``|a - b| / |a|``, the one measure that is not symmetric: `a` is the reference."""
    from scipy import linalg

    a, b = _checked(a, b)
    if not a.any():
        return np.inf if b.any() else 0.0
    return float(linalg.norm(a - b)) / float(linalg.norm(a))


def chance_overlap(a: Any, b: Any, *, k: int = 5) -> float:
    """The top-k overlap that two unrelated rankings of this length have on average."""
    return min(whole("k", k) / len(_checked(a, b)[0]), 1.0)


def _top_agreement(a: Any, b: Any, k: int, by: str, *, same_rank: bool, same_sign: bool) -> float:
    a, b = _checked(a, b)
    k = min(whole("k", k), len(a))
    (start_a, end_a), (start_b, end_b) = map(_rank_spans, _keys(a, b, by))
    if same_rank:
        places = np.minimum(np.minimum(end_a, end_b), k) - np.maximum(start_a, start_b)
        shared = places.clip(min=0) / np.maximum(end_a - start_a, end_b - start_b)
    else:
        shared = np.minimum((k - start_a) / (end_a - start_a), (k - start_b) / (end_b - start_b)).clip(0, 1)
    if same_sign:
        shared = shared * (np.sign(a) == np.sign(b))
    return round(float(np.sort(shared).sum()) / k, 14)


def _rank_spans(keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The places [start, end), counted from the top, that each feature shares with those tied with it."""
    ordered = np.sort(-keys)
    return ordered.searchsorted(-keys, "left"), ordered.searchsorted(-keys, "right")


def _tied_pairs(keys: np.ndarray) -> int:
    counts = np.unique(keys, return_counts=True)[1]
    return int((counts * (counts - 1)).sum()) // 2


def _either_constant(a: np.ndarray, b: np.ndarray) -> bool:
    return bool((a == a[0]).all() or (b == b[0]).all())


def _keys(a: Any, b: Any, by: str) -> tuple[np.ndarray, np.ndarray]:
    a, b = _checked(a, b)
    return (np.abs(a), np.abs(b)) if one_of("by", by, RANKINGS) == "magnitude" else (a, b)


def _checked(a: Any, b: Any) -> tuple[np.ndarray, np.ndarray]:
    a, b = np.asarray(a, float), np.asarray(b, float)
    if a.ndim != 1 or a.shape != b.shape or not len(a):
        raise ValueError(
            f"A measure takes two 1-D arrays of one length; got shapes {a.shape} and {b.shape}. "
            "xstab.discrepancy aligns other forms."
        )
    if not (np.isfinite(a).all() and np.isfinite(b).all()):
        raise ValueError("The scores hold NaN or infinity. xstab.discrepancy takes partly listed explanations.")
    return a, b
