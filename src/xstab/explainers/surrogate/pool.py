"""The masks on which a surrogate is evaluated in the model's stead, and from which the queries are chosen."""

import numpy as np
from scipy import special

from xstab.explainers.kernel import KernelDesign
from xstab.explainers.protocol import Estimate
from xstab.explainers.surrogate.spread import size_mass


class Pool(KernelDesign):
    """Kernel SHAP with each mask next to its complement, so that fewer pairs are a prefix of more."""

    def __init__(self, halves: np.ndarray) -> None:
        n, d = halves.shape
        sizes = halves.sum(axis=1)
        drawn = np.bincount(sizes)[sizes]
        population = np.round(special.comb(d, sizes)) / (1 + (2 * sizes == d))
        super().__init__(halves, size_mass(sizes, d) / drawn, 1 - drawn / population)
        self.masks = paired(halves)
        self._halves_first = np.r_[0, 1, 2 : 2 + 2 * n : 2, 3 : 2 + 2 * n : 2]

    def solve(self, values: np.ndarray) -> Estimate:
        return super().solve(values[self._halves_first])

    def scores_by_game(self, values: np.ndarray) -> np.ndarray:
        return super().scores_by_game(values[self._halves_first])

    def influence(self) -> np.ndarray:
        """How the scores move with each mask's value, by (feature, mask); 0 for nothing and for everything."""
        influence = np.zeros(self.masks.shape[::-1])
        influence[:, 2::2] = self._projection / 2
        influence[:, 3::2] = -self._projection / 2
        return influence


def paired(halves: np.ndarray) -> np.ndarray:
    """Nothing, everything, then each mask and its complement. The complement of row i is row ``i ^ 1``."""
    masks = np.zeros((2 + 2 * len(halves), halves.shape[1]), bool)
    masks[2::2] = halves
    masks[1::2] = ~masks[::2]
    return masks
