"""Shapley values as mean marginal contributions along random orders."""

from dataclasses import dataclass

import numpy as np

from xstab.explainers.design import ExactDesign, Sampler, unseen_step_variance
from xstab.explainers.protocol import Design, Estimate


@dataclass(frozen=True)
class SampleShapley(Sampler):
    """Shapley values from sampled permutations (Štrumbelj and Kononenko, 2010).

    Each permutation costs ``n_features - 1`` masks and scores every feature once. The estimate is unbiased
    and sums to ``f(x) - f(nothing)``. One permutation has no standard errors.

    Parameters
    ----------
    n_samples : int, optional
        The most masks to evaluate. From ``2 ** n_features`` on, the values are exact.

    Examples
    --------
    >>> import xstab
    >>> model = lambda texts: [0.5 + 0.25 * ("good" in text) for text in texts]
    >>> xstab.explain(model, "it is a good film by any standard", xstab.SampleShapley(60), rng=0).top(1)[0][0]
    'good'
    """

    @staticmethod
    def minimum(n_features: int) -> int:
        """The least `n_samples` that scores every feature."""
        return min(2**n_features, n_features + 2)

    def design(self, n_features: int, rng: np.random.Generator) -> Design:
        budget = min(self.budget(n_features), 2**n_features)
        self.validate(n_features)
        if budget == 2**n_features:
            return ExactDesign(n_features)
        n_orders = (budget - 3) // (n_features - 1)
        return PermutationDesign(rng.random((n_orders, n_features)).argsort(axis=1))


class PermutationDesign(Design):
    """`places[i, j]` is where feature j stands in order i. Rows of `masks`: nothing, everything, the prefixes."""

    def __init__(self, places: np.ndarray) -> None:
        d = places.shape[1]
        prefixes = places[:, None, :] < np.arange(1, d)[:, None]
        self.masks = np.concatenate([np.zeros((1, d), bool), np.ones((1, d), bool), prefixes.reshape(-1, d)])
        self._places = places

    def solve(self, values: np.ndarray) -> Estimate:
        n = len(self._places)
        steps = np.diff(values[2:].reshape(n, -1), prepend=values[0], append=values[1])
        contributions = np.take_along_axis(steps, self._places, axis=1)
        scores = contributions.mean(axis=0)
        if n == 1:
            return Estimate(scores, np.full((len(scores), 1), np.nan))
        errors = (contributions - scores) / np.sqrt(n * (n - 1))
        unseen = np.sqrt(unseen_step_variance(errors)) * np.eye(len(scores))
        return Estimate(scores, np.hstack([errors.T, unseen]), n - 1)
