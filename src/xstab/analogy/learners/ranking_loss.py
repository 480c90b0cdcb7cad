"""How far one ranking is from another."""

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import stats

from xstab.analogy.cases.outcomes import as_scores


def ranking_loss(y: ArrayLike, predicted: ArrayLike) -> float:
    """Give the share of pairs with different `y` that `predicted` puts in the wrong order; a tie counts half.

    Parameters
    ----------
    y, predicted : array-like
        Both must point the same way: both scores, or both ranks.

    Returns
    -------
    float
        From 0 to 1, and 0.5 by chance. It is ``(1 - D) / 2`` for Somers' D of `predicted` given `y`.

    Examples
    --------
    >>> ranking_loss([1, 2, 3, 4], [1, 3, 2, 4])
    0.16666666666666666
    """
    index = y.index if isinstance(y, pd.Series) else pd.RangeIndex(len(y))  # type: ignore[arg-type]
    truth = as_scores(y, "y", index)
    guess = as_scores(predicted, "predicted", index)
    pairs = _unequal_pairs(truth)
    if not pairs:
        raise ValueError("y holds no preference: its values are all equal.")
    # scipy's somersd takes time of the fourth power of the distinct values. Kendall's tau has the same numerator.
    tau = np.nan_to_num(stats.kendalltau(truth, guess).statistic)
    right_less_wrong = round(tau * np.sqrt(pairs * _unequal_pairs(guess)))
    return (pairs - right_less_wrong) / (2 * pairs)


def _unequal_pairs(values: np.ndarray) -> float:
    counts = np.unique(values, return_counts=True)[1]
    return float(len(values) ** 2 - (counts**2).sum()) / 2
