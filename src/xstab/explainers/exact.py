"""Exact Shapley values, from every mask."""

from dataclasses import dataclass

import numpy as np
from scipy import special

from xstab.explainers.design import Design, Estimate, Native

MAX_FEATURES = 20


@dataclass(frozen=True)
class ExactShapley(Native):
    """Exact Shapley values, from all ``2 ** n_features`` masks. It takes at most 20 features."""

    enumerates = True

    def budget(self, n_features: int) -> int:
        return 2**n_features

    def check(self, n_features: int) -> None:
        if n_features > MAX_FEATURES:
            raise ValueError(
                f"ExactShapley takes at most {MAX_FEATURES} features; got {n_features}, which would cost "
                f"2**{n_features} queries. Use SurrogateShapley or KernelShap."
            )

    def design(self, n_features: int, rng: np.random.Generator) -> Design:
        self.check(n_features)
        return ExactDesign(n_features)


def all_masks(n_features: int) -> np.ndarray:
    """Every mask: row i keeps feature j when bit j of i is set."""
    rows = np.arange(2**n_features, dtype="<u4").view(np.uint8).reshape(-1, 4)
    return np.unpackbits(rows, axis=1, count=n_features, bitorder="little").view(bool)


class ExactDesign(Design):
    def __init__(self, n_features: int) -> None:
        self.masks = all_masks(n_features)

    def solve(self, values: np.ndarray) -> Estimate:
        d = self.masks.shape[1]
        weight = (1 / (d * special.comb(d - 1, np.arange(d))))[np.minimum(self.masks.sum(axis=1), d - 1)]
        scores = np.empty(d)
        for j in range(d):
            # The middle axis is bit j, so each difference along it is one marginal contribution.
            paired = values.reshape(-1, 2, 2**j)
            scores[j] = np.sum(weight.reshape(-1, 2, 2**j)[:, 0] * (paired[:, 1] - paired[:, 0]))
        return Estimate.exact(scores)

    def condition_number(self) -> float:
        return np.nan  # Averages of differences: no system is solved.
