"""Every mask, and the Shapley values from all their values."""

import numpy as np
from scipy import special

from xstab.explainers.protocol import Design, Estimate


def all_masks(n_features: int) -> np.ndarray:
    """Every mask: row i keeps feature j when bit j of i is set."""
    rows = np.arange(2**n_features, dtype="<u4").view(np.uint8).reshape(-1, 4)
    return np.unpackbits(rows, axis=1, count=n_features, bitorder="little").view(bool)


class ExactDesign(Design):
    def __init__(self, n_features: int) -> None:
        self.masks = all_masks(n_features)

    def solve(self, values: np.ndarray) -> Estimate:
        return Estimate.exact(self.scores_by_game(values[:, None])[:, 0])

    def scores_by_game(self, values: np.ndarray) -> np.ndarray:
        """By (feature, game), from values by (mask, game)."""
        d = self.masks.shape[1]
        weight = (1 / (d * special.comb(d - 1, np.arange(d))))[np.minimum(self.masks.sum(axis=1), d - 1)]
        scores = np.empty((d, values.shape[1]))
        for j in range(d):
            # The second axis is bit j, so each difference along it is one marginal contribution.
            paired = values.reshape(-1, 2, 2**j, values.shape[1])
            scores[j] = np.einsum("ab,abg->g", weight.reshape(-1, 2, 2**j)[:, 0], paired[:, 1] - paired[:, 0])
        return scores
