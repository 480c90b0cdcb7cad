"""LIME with the lime package's text sampler, kernel and ridge."""

from dataclasses import KW_ONLY, dataclass, replace

import numpy as np
from scipy import special

from xstab._utils.checks import real_number, warn
from xstab.explainers.design import Sampler, all_masks, check_budget, root_condition
from xstab.explainers.protocol import Design, Estimate
from xstab.features import Features
from xstab.game import Game, queries_per_mask

# A weight that moves no score, but keeps the system solvable where the masks alone would not.
_VANISHING = 1e-7


@dataclass(frozen=True)
class Lime(Sampler):
    """A weighted ridge regression on randomly removed features (Ribeiro, Singh and Guestrin, 2016).

    On the same masks it gives the weights of lime's text explainer with ``bow=False`` and
    ``feature_selection="none"``. A table row's columns are removed against the background, like words.

    Parameters
    ----------
    n_samples : int, optional
        The number of masks. The ridge shrinks scores more at small budgets.
    kernel_width : float
        The width of the kernel on 100 times the cosine distance.
    alpha : float
        The ridge penalty.

    Examples
    --------
    >>> import xstab
    >>> model = lambda texts: [0.5 + 0.25 * ("good" in text) for text in texts]
    >>> xstab.explain(model, "it is a good film by any standard", xstab.Lime(60), rng=0).top(1)[0][0]
    'good'
    """

    enumerates = False

    _: KW_ONLY
    kernel_width: float = 25.0
    alpha: float = 1.0

    def __post_init__(self) -> None:
        super().__post_init__()
        real_number("kernel_width", self.kernel_width, strict=True)
        real_number("alpha", self.alpha, strict=True)

    @staticmethod
    def minimum(n_features: int) -> int:
        """The least `n_samples` at which the data can determine the scores."""
        return n_features + 2

    def cost(self, features: Features) -> float:
        return self.budget(len(features.names)) * queries_per_mask(features)

    def validate(self, n_features: int) -> None:
        """Refuse or warn of a budget that does not suit this many features."""
        budget = self.budget(n_features)
        check_budget(self, n_features, budget, 2)
        if budget < self.minimum(n_features):
            warn(
                f"Lime has {budget} samples for {n_features} features, so the ridge decides the scores, not the "
                f"model. Use n_samples of at least {self.minimum(n_features)}, or leave it None."
            )

    def design(self, n_features: int, rng: np.random.Generator) -> Design:
        self.validate(n_features)
        masks = draw_masks(n_features, self.budget(n_features), rng)
        return LimeDesign(masks, kernel(masks, self.kernel_width), self.alpha)

    def refined(self, game: Game, n_samples: int, rng: np.random.Generator) -> Design:
        """With unlimited samples, neither the ridge nor the one whole input has any weight left."""
        masks = draw_masks(game.n_features, n_samples, rng)
        weights = kernel(masks, self.kernel_width)
        weights[0] = _VANISHING * weights[1:].sum()
        return LimeDesign(masks, weights, _VANISHING * weights[0])

    def limit(self, game: Game) -> Design:
        return replace(self, n_samples=round(1 / _VANISHING), alpha=_VANISHING).exhaustive(game.n_features)

    def exhaustive(self, n_features: int) -> Design:
        """Every mask, weighted by how often it is expected: the regression that the sampled ones scatter around."""
        masks = all_masks(n_features)
        counts = (self.budget(n_features) - 1) / (n_features * special.comb(n_features, masks.sum(axis=1)))
        counts[-1] = 1
        return LimeDesign(masks, counts * kernel(masks, self.kernel_width), self.alpha, sampled=False)


def draw_masks(n_features: int, n_samples: int, rng: np.random.Generator) -> np.ndarray:
    """The original, then rows that each lose a uniform number of uniformly chosen features."""
    draws = rng.random((n_samples, n_features + 1))
    last_removed, keys = (draws[:, :1] * n_features).astype(int), draws[:, 1:]
    masks = keys > np.take_along_axis(np.sort(keys, axis=1), last_removed, axis=1)
    masks[0] = True
    return masks


def cosine_distance(masks: np.ndarray) -> np.ndarray:
    return 1 - np.sqrt(masks.mean(axis=1))


def kernel(masks: np.ndarray, width: float = 25.0) -> np.ndarray:
    return np.exp(-0.5 * (100 * cosine_distance(masks) / width) ** 2)


class LimeDesign(Design):
    def __init__(self, masks: np.ndarray, weights: np.ndarray, alpha: float, sampled: bool = True) -> None:
        self.masks, self._sampled = masks, sampled
        self._shares = weights / weights.sum()
        self._rows = masks - self._shares @ masks  # Centring takes the unpenalised intercept out.
        weighted = self._rows.T * weights
        self._gram = weighted @ self._rows
        self._projection = np.linalg.inv(self._gram + alpha * np.eye(masks.shape[1])) @ weighted
        self._leverage = np.einsum("ij,ji->i", self._rows, self._projection) + self._shares

    def solve(self, values: np.ndarray) -> Estimate:
        target = values - values[0]
        target -= self._shares @ target
        scores = self._projection @ target
        if not self._sampled:
            return Estimate.exact(scores)
        residuals = (target - self._rows @ scores) / np.maximum(1 - self._leverage, 1e-3) ** 0.75
        residuals[0] = 0  # The original is in every sample.
        return Estimate(
            scores,
            self._projection * residuals,
            max(1 / (self._shares @ self._shares) - self._leverage.sum(), 1),
        )

    def condition_number(self) -> float:
        """Of the weighted, centred masks, before the ridge hides a deficient rank."""
        return root_condition(self._gram)
