"""The scores and the reasons of several models of one table, on one scale."""

import numpy as np

#: Fills the places of a row that has fewer than k reasons.
NO_REASON = -1


def top_reasons(scores: np.ndarray, k: int) -> np.ndarray:
    """Along the last axis, the places of the `k` highest scores, the highest first. Only a positive one is a reason.

    Examples
    --------
    >>> top_reasons(np.array([[0.1, -0.5, 0.3]]), k=3)
    array([[ 2,  0, -1]])
    """
    places = np.argsort(-scores, axis=-1, kind="stable")[..., :k]
    return np.where(np.take_along_axis(scores, places, axis=-1) > 0, places, NO_REASON)


def is_reason(scores: np.ndarray, k: int) -> np.ndarray:
    """For each score, whether it is among its row's `top_reasons`."""
    places = top_reasons(scores, k)
    # One more column takes the marks of NO_REASON.
    marks = np.zeros((*scores.shape[:-1], scores.shape[-1] + 1), bool)
    np.put_along_axis(marks, places, True, axis=-1)
    return marks[..., :-1]
