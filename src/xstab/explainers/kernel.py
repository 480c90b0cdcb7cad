"""Kernel SHAP: Shapley values as a weighted regression on complementary pairs of masks."""

import math
from dataclasses import dataclass
from itertools import combinations

import numpy as np
from scipy import linalg

from xstab.explainers.design import Budgeted, Design, Estimate, check_budget
from xstab.explainers.exact import ExactDesign


@dataclass(frozen=True)
class KernelShap(Budgeted):
    """Shapley values by weighted least squares (Lundberg and Lee, 2017).

    Masks come in complementary pairs, stratified by size and without replacement. No features are selected
    away, and the scores sum to ``f(x) - f(nothing)``.

    Parameters
    ----------
    n_samples : int, optional
        The most masks to evaluate. From ``2 ** n_features`` on, the values are exact.
    """

    @staticmethod
    def minimum(n_features: int) -> int:
        """The least `n_samples` that determines the scores and their errors."""
        return min(2**n_features, 2 * n_features + 3)

    def design(self, n_features: int, rng: np.random.Generator) -> Design:
        budget = min(self.budget(n_features), 2**n_features)
        check_budget(self, n_features, budget, self.minimum(n_features))
        if budget == 2**n_features:
            return ExactDesign(n_features)
        for _ in range(200):
            try:
                # The empty mask, the full mask and the check for a random model take three queries.
                return KernelDesign(*draw_pairs(n_features, (budget - 3) // 2, rng))
            except linalg.LinAlgError:
                continue  # Near the minimum, a draw may fail to tell two features apart.
        raise ValueError(f"No {budget} masks were found that tell all features apart. Raise n_samples.")


def draw_pairs(d: int, n_pairs: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """One mask of each pair, its regression weight, and the share of its size class left unsampled."""
    sizes = np.arange(1, d // 2 + 1)
    middle = 2 * sizes == d
    mass = np.where(middle, 1, 2) / (sizes * (d - sizes))
    # Counts matter only while a budget could exhaust them.
    population = np.array([min(math.comb(d, min(s, 40)), 2**60) for s in sizes.tolist()]) / (1 + middle)
    # Each size class releases pairs at a rate equal to its mass, and the earliest pairs are taken.
    # A larger budget therefore only adds masks.
    phases, seed = rng.random(len(sizes)), int(rng.integers(2**63))
    early, late = 0.0, (n_pairs + 1) / mass.min()
    for _ in range(100):
        time = (early + late) / 2
        counts = np.minimum(np.ceil(time * mass - phases), population).astype(int)
        if counts.sum() == n_pairs:
            break
        early, late = (time, late) if counts.sum() < n_pairs else (early, time)
    halves = [
        _distinct_subsets(d, sizes[i], counts[i], population[i], np.random.default_rng([seed, i]))
        for i in np.flatnonzero(counts)
    ]
    # A class too light to be sure of one pair is weighted by its chance of getting one.
    weights = mass / np.where(time * mass < 1, time * mass, counts)
    return np.concatenate(halves), np.repeat(weights, counts), np.repeat(1 - counts / population, counts)


def _distinct_subsets(d: int, size: int, count: int, population: float, rng: np.random.Generator) -> np.ndarray:
    """The first `count` masks of a seeded order. Masks of size d / 2 keep feature 0, to name a pair once."""
    if population <= 200 or size == 1:
        chosen = np.array(list(combinations(range(d), size)))[rng.permutation(int(population))[:count]]
        masks = np.zeros((count, d), bool)
        np.put_along_axis(masks, chosen, True, axis=1)
        return masks
    masks = np.empty((0, d), bool)
    while len(masks) < count:
        keys = rng.random((count + count // 4 + 2, d))
        if 2 * size == d:
            keys[:, 0] = -1
        masks = np.concatenate([masks, keys <= np.sort(keys, axis=1)[:, size - 1 : size]])
        packed = np.packbits(masks, axis=1)
        masks = masks[np.sort(np.unique(packed.view(f"V{packed.shape[1]}"), return_index=True)[1])]
    return masks[:count]


class KernelDesign:
    """Rows of `masks`: nothing, everything, the drawn halves, their complements."""

    def __init__(self, halves: np.ndarray, weights: np.ndarray, unsampled: np.ndarray) -> None:
        d = halves.shape[1]
        self.masks = np.concatenate([np.zeros((1, d), bool), np.ones((1, d), bool), halves, ~halves])
        self._kept = halves.mean(axis=1)
        # Centring each row leaves only the part of the scores that sums to zero; efficiency fixes the rest.
        self._rows = halves - self._kept[:, None]
        weighted = self._rows.T * weights
        gram = weighted @ self._rows
        self._gram = gram + np.trace(gram) / (d * (d - 1))
        root = np.linalg.cholesky(self._gram)
        if root.diagonal().min() < 1e-5 * root.diagonal().max():
            raise linalg.LinAlgError("singular design")
        self._projection = np.linalg.inv(self._gram) @ weighted
        leverage = np.einsum("ij,ji->i", self._rows, self._projection)
        self._inflation = np.sqrt(unsampled) / np.maximum(1 - leverage, 1e-3) ** 0.75

    def solve(self, values: np.ndarray) -> Estimate:
        n, d = self._rows.shape
        total = values[1] - values[0]
        target = (values[2 : 2 + n] - values[2 + n :]) / 2 - (self._kept - 0.5) * total
        scores = self._projection @ target
        residuals = target - self._rows @ scores
        return Estimate(scores + total / d, self._projection * (residuals * self._inflation), n - d + 1)

    def condition_number(self) -> float:
        return float(np.sqrt(np.linalg.cond(self._gram)))
