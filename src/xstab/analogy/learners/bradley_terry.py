"""Scores for items, from the shares of votes between each two."""

import numpy as np
from scipy import optimize, special


def bradley_terry(wins: np.ndarray, alpha: float) -> np.ndarray:
    """The scores s that maximise ``sum(wins[i, j] * log(sigmoid(s[i] - s[j]))) - alpha * |s|² / 2``.

    Every pair has played one game: ``wins + wins.T`` is 1.
    """

    def loss(scores: np.ndarray) -> tuple[float, np.ndarray]:
        leads = scores[:, None] - scores
        value = alpha * scores @ scores / 2 - (wins * special.log_expit(leads)).sum()
        return value, (special.expit(leads) - wins).sum(axis=1) + alpha * scores

    options = {"ftol": 0, "gtol": 1e-9}
    fit = optimize.minimize(loss, np.zeros(len(wins)), jac=True, method="L-BFGS-B", options=options)
    # The optimum depends on an item only through its total wins, so equal totals must tie exactly.
    record = np.unique(wins.sum(axis=1).round(9), return_inverse=True)[1]
    return (np.bincount(record, fit.x) / np.bincount(record))[record]
