"""Kernel SHAP: Shapley values as a weighted regression on complementary pairs of masks."""

import math
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import linalg

from xstab._utils.seeds import scramble
from xstab.explainers.design import ExactDesign, Sampler, SolvesManyGames, effective_count, root_condition
from xstab.explainers.protocol import Design, Estimate
from xstab.game import mask_keys

_MAX_DRAWS = 200  # Near the minimum, a draw may fail to tell two features apart.


@dataclass(frozen=True)
class KernelShap(Sampler):
    """Shapley values by weighted least squares (Lundberg and Lee, 2017).

    Masks come in complementary pairs, stratified by size and without replacement. No features are selected
    away, and the scores sum to ``f(x) - f(nothing)``.

    Parameters
    ----------
    n_samples : int, optional
        The most masks to evaluate. From ``2 ** n_features`` on, the values are exact.

    Examples
    --------
    >>> import xstab
    >>> model = lambda texts: [0.5 + 0.25 * ("good" in text) for text in texts]
    >>> xstab.explain(model, "it is a good film by any standard", xstab.KernelShap(60), rng=0).top(1)[0][0]
    'good'
    """

    @staticmethod
    def minimum(n_features: int) -> int:
        """The least `n_samples` that determines the scores and their errors."""
        return min(2**n_features, 2 * n_features + 3)

    def design(self, n_features: int, rng: np.random.Generator) -> Design:
        budget = min(self.budget(n_features), 2**n_features)
        self.validate(n_features)
        if budget == 2**n_features:
            return ExactDesign(n_features)
        # The empty mask, the full mask and the check for a random model take three queries.
        return draw_design(n_features, (budget - 3) // 2, rng)


def draw_design(d: int, n_pairs: int, rng: np.random.Generator) -> "KernelDesign":
    for _ in range(_MAX_DRAWS):
        with suppress(linalg.LinAlgError):
            return KernelDesign(*draw_pairs(d, n_pairs, rng))
    raise ValueError(f"No {2 * n_pairs} masks were found that tell all features apart. Raise n_samples.")


def draw_pairs(d: int, n_pairs: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """One mask of each pair, its regression weight, and the share of its size class left unsampled."""
    sizes = np.arange(1, d // 2 + 1)
    middle = 2 * sizes == d
    mass = np.where(middle, 1, 2) / (sizes * (d - sizes))
    # Counts matter only while a budget could exhaust them.
    population = np.array([min(math.comb(d, min(s, 40)), 2**60) for s in sizes.tolist()]) / (1 + middle)
    # Each size class releases pairs at a rate equal to its mass, and the earliest pairs are taken.
    # A larger budget therefore only adds masks.
    phases, seed = rng.random(len(sizes)), rng.integers(2**64, dtype=np.uint64)
    # By `latest`, the classes too large to run out have released enough pairs between them.
    ample = population >= n_pairs
    latest = (n_pairs + len(sizes)) / mass[ample].sum() if ample.any() else np.inf
    turns = np.arange(int(min(n_pairs, np.minimum(population, latest * mass + 1).max())))
    releases = np.where(turns < population[:, None], (turns + phases[:, None]) / mass[:, None], np.inf)
    time = np.partition(releases, n_pairs - 1, axis=None)[n_pairs - 1]
    counts = np.count_nonzero(releases <= time, axis=1)
    halves = _distinct_subsets(d, sizes, counts, population, seed)
    # A class too light to be sure of one pair is weighted by its chance of getting one.
    weights = mass / np.where(time * mass < 1, time * mass, np.maximum(counts, 1))
    return halves, np.repeat(weights, counts), np.repeat(1 - counts / population, counts)


def _distinct_subsets(
    d: int, sizes: np.ndarray, counts: np.ndarray, population: np.ndarray, seed: np.uint64
) -> np.ndarray:
    """For each size, the first `counts` distinct masks of a sequence that depends on the seed alone.

    Masks of size d / 2 keep feature 0, so that each pair has one name.
    """
    features = np.arange(d, dtype=np.uint64)
    singles = np.argsort(scramble(seed + features))[: counts[0], None] == np.arange(d)
    sizes, counts, population = sizes[1:], counts[1:], population[1:]
    # How many draws, with repeats, are all but sure to hold that many distinct masks.
    repeats = -population * np.log1p(-counts / (population + 0.3)) - counts
    draws = (counts + np.ceil(repeats + 4 * np.sqrt(repeats.clip(min=0)))).astype(int)
    while True:
        size = np.repeat(sizes, draws)
        turn = np.arange(len(size)) - np.repeat(draws.cumsum() - draws, draws)
        keys = scramble(scramble(seed + (size << 40 | turn).astype(np.uint64))[:, None] + features)
        keys[2 * size == d, 0] = 0
        masks = keys <= np.sort(keys, axis=1)[np.arange(len(size)), size - 1, None]
        first = np.sort(np.unique(mask_keys(masks), return_index=True)[1])
        starts = size[first].searchsorted(sizes)
        short = np.diff(starts, append=len(first)) < counts
        if not short.any():
            taken = np.arange(counts.sum()) + np.repeat(starts - (counts.cumsum() - counts), counts)
            return np.concatenate([singles, masks[first[taken]]])
        draws[short] *= 2


class KernelDesign(Design, SolvesManyGames):
    """Rows of `masks`: nothing, everything, the drawn halves, their complements."""

    def __init__(self, halves: np.ndarray, weights: np.ndarray, unsampled: np.ndarray) -> None:
        d = halves.shape[1]
        self.masks = np.concatenate([np.zeros((1, d), bool), np.ones((1, d), bool), halves, ~halves])
        self._rows = halves.astype(float)
        self._kept = self._rows @ np.full(d, 1 / d)
        # Centring each row leaves only the part of the scores that sums to zero; efficiency fixes the rest.
        self._rows -= self._kept[:, None]
        weighted = self._rows.T * weights
        gram = weighted @ self._rows
        self._gram = gram + np.trace(gram) / (d * (d - 1))
        root = np.linalg.cholesky(self._gram)
        if root.diagonal().min() < 1e-5 * root.diagonal().max():
            raise linalg.LinAlgError("singular design")
        self._projection = np.linalg.inv(self._gram) @ weighted
        leverage = np.einsum("ij,ji->i", self._rows, self._projection)
        self._inflation = np.sqrt(unsampled) / np.maximum(1 - leverage, 1e-3) ** 0.75

    def scores_by_game(self, values: np.ndarray) -> np.ndarray:
        return self._projection @ self._targets(values) + (values[1] - values[0]) / self.masks.shape[1]

    def solve(self, values: np.ndarray) -> Estimate:
        n, d = self._rows.shape
        targets = self._targets(values[:, None])[:, 0]
        scores = self._projection @ targets
        residuals = targets - self._rows @ scores
        factor = self._projection * (residuals * self._inflation)
        dof = min(n - d + 1, effective_count(np.square(residuals)))
        return Estimate(scores + (values[1] - values[0]) / d, factor, dof)

    def _targets(self, values: np.ndarray) -> np.ndarray:
        """Half of each pair's gap, less what equal scores would explain."""
        n = len(self._rows)
        return (values[2 : 2 + n] - values[2 + n :]) / 2 - (self._kept - 0.5)[:, None] * (values[1] - values[0])

    def condition_number(self) -> float:
        return self._condition_number

    @cached_property
    def _condition_number(self) -> float:
        return root_condition(self._gram)
