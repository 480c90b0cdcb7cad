"""Measures of agreement between two arrays of scores for the same features."""

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from xstab._utils.checks import one_of, whole_number
from xstab.metrics import rowwise

RANKINGS = ("value", "magnitude")


def kendall_tau(a: ArrayLike, b: ArrayLike, *, by: str = "value") -> float:
    """Kendall's τ-b between the two rankings.

    Parameters
    ----------
    a, b : array-like of shape (n_features,)
        Scores for the same features, in the same order.
    by : {"value", "magnitude"}
        Rank by signed or by absolute score.

    Returns
    -------
    float
        From -1 to 1, or NaN if either side gives every feature the same score.

    Examples
    --------
    >>> kendall_tau([4, 3, 2, 1], [3, 2, 1, 4])
    0.0
    """
    return rowwise.count_pairs(*_keys(a, b, by)).kendall_tau.item()


def spearman(a: ArrayLike, b: ArrayLike, *, by: str = "value") -> float:
    """Spearman's correlation between the two rankings.

    Parameters
    ----------
    a, b : array-like of shape (n_features,)
        Scores for the same features, in the same order.
    by : {"value", "magnitude"}
        Rank by signed or by absolute score.

    Returns
    -------
    float
        From -1 to 1, or NaN if either side gives every feature the same score.

    Examples
    --------
    >>> spearman([3, 2, 1], [3, 1, 2])
    0.5
    """
    return rowwise.spearman(*_keys(a, b, by)).item()


def top_k_overlap(a: ArrayLike, b: ArrayLike, *, k: int = 5, by: str = "value") -> float:
    """The share of the top k features that both sides have.

    Parameters
    ----------
    a, b : array-like of shape (n_features,)
        Scores for the same features, in the same order.
    k : int
        How many top features to compare. A k above the length means all.
    by : {"value", "magnitude"}
        Rank by signed or by absolute score.

    Returns
    -------
    float
        From 0 to 1. Tied features share the places that they span.

    Examples
    --------
    >>> top_k_overlap([4, 3, 2, 1], [4, 1, 3, 2], k=2)
    0.5
    """
    return _top_agreements(a, b, k, by)["top_k_overlap"].item()


def sign_agreement(a: ArrayLike, b: ArrayLike, *, k: int = 5, by: str = "value") -> float:
    """The share of the top k features that both sides have, with the same sign.

    Parameters
    ----------
    a, b : array-like of shape (n_features,)
        Scores for the same features, in the same order.
    k : int
        How many top features to compare. A k above the length means all.
    by : {"value", "magnitude"}
        Rank by signed or by absolute score.

    Returns
    -------
    float
        From 0 to 1.

    Examples
    --------
    >>> sign_agreement([4, 3, 1], [4, -3, 1], k=2, by="magnitude")
    0.5
    """
    return _top_agreements(a, b, k, by)["sign_agreement"].item()


def rank_agreement(a: ArrayLike, b: ArrayLike, *, k: int = 5, by: str = "value") -> float:
    """The share of the top k places that hold the same feature.

    Parameters
    ----------
    a, b : array-like of shape (n_features,)
        Scores for the same features, in the same order.
    k : int
        How many top features to compare. A k above the length means all.
    by : {"value", "magnitude"}
        Rank by signed or by absolute score.

    Returns
    -------
    float
        From 0 to 1.

    Examples
    --------
    >>> rank_agreement([4, 3, 2, 1], [4, 3, 1, 2], k=4)
    0.5
    """
    return _top_agreements(a, b, k, by)["rank_agreement"].item()


def signed_rank_agreement(a: ArrayLike, b: ArrayLike, *, k: int = 5, by: str = "value") -> float:
    """The share of the top k places that hold the same feature, with the same sign.

    Parameters
    ----------
    a, b : array-like of shape (n_features,)
        Scores for the same features, in the same order.
    k : int
        How many top features to compare. A k above the length means all.
    by : {"value", "magnitude"}
        Rank by signed or by absolute score.

    Returns
    -------
    float
        From 0 to 1.

    Examples
    --------
    >>> signed_rank_agreement([4, 3, 2, 1], [4, 3, 2, -1], k=4)
    0.75
    """
    return _top_agreements(a, b, k, by)["signed_rank_agreement"].item()


def pairwise_agreement(a: ArrayLike, b: ArrayLike, *, by: str = "value") -> float:
    """The share of pairs of features that both sides order alike or both tie.

    Parameters
    ----------
    a, b : array-like of shape (n_features,)
        Scores for the same features, in the same order.
    by : {"value", "magnitude"}
        Rank by signed or by absolute score.

    Returns
    -------
    float
        From 0 to 1, or NaN for a single feature.

    Examples
    --------
    >>> pairwise_agreement([4, 3, 2, 1], [3, 2, 1, 4])
    0.5
    """
    return rowwise.count_pairs(*_keys(a, b, by)).agreement.item()


def cosine(a: ArrayLike, b: ArrayLike) -> float:
    """The cosine of the angle between the scores.

    Parameters
    ----------
    a, b : array-like of shape (n_features,)
        Scores for the same features, in the same order.

    Returns
    -------
    float
        From -1 to 1, or NaN if either side is all zero.

    Examples
    --------
    >>> cosine([1, 2], [-2, -4])
    -1.0
    """
    return rowwise.cosine(*_as_rows(a, b)).item()


def relative_l2(a: ArrayLike, b: ArrayLike) -> float:
    """The distance between the scores, as a share of the size of `a`.

    Parameters
    ----------
    a, b : array-like of shape (n_features,)
        Scores for the same features, in the same order.

    Returns
    -------
    float
        ``|a - b| / |a|``, the one measure that is not symmetric.

    Examples
    --------
    >>> relative_l2([3, 4], [3, 5])
    0.2
    """
    return rowwise.relative_l2(*_as_rows(a, b)).item()


def chance_overlap(a: ArrayLike, b: ArrayLike, *, k: int = 5) -> float:
    """The top-k overlap that two unrelated rankings of this length have on average.

    Parameters
    ----------
    a, b : array-like of shape (n_features,)
        Scores for the same features, in the same order.
    k : int
        How many top features to compare. A k above the length means all.

    Returns
    -------
    float
        k over the number of features, and at most 1.

    Examples
    --------
    >>> chance_overlap([4, 3, 2, 1], [1, 2, 3, 4], k=1)
    0.25
    """
    return min(whole_number("k", k) / _as_rows(a, b)[0].size, 1.0)


def _top_agreements(a: ArrayLike, b: ArrayLike, k: int, by: str) -> dict[str, np.ndarray]:
    a, b = _as_rows(a, b)
    places = min(whole_number("k", k), a.size)
    return rowwise.top_agreements(a, b, np.array([places]), one_of("by", by, RANKINGS))


def _keys(a: ArrayLike, b: ArrayLike, by: str) -> list[np.ndarray]:
    return [rowwise.ranking_keys(side, one_of("by", by, RANKINGS)) for side in _as_rows(a, b)]


def _as_rows(a: ArrayLike, b: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    """Both sides, checked, with the shape (1, features)."""
    if isinstance(a, pd.Series) and isinstance(b, pd.Series) and not a.index.equals(b.index):
        raise ValueError("A measure goes by position, but the two Series' indexes differ. Use xstab.discrepancy.")
    a = np.asarray(a, float)
    b = np.asarray(b, float)
    if a.ndim != 1 or a.shape != b.shape or not len(a):
        raise ValueError(
            f"A measure takes two 1-D arrays of one length; got shapes {a.shape} and {b.shape}. "
            "xstab.discrepancy aligns other forms."
        )
    if not (np.isfinite(a).all() and np.isfinite(b).all()):
        raise ValueError("The scores hold NaN or infinity. xstab.discrepancy takes partly listed explanations.")
    return a[None], b[None]
