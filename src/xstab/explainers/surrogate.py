"""Shapley values of Gaussian processes that are fitted to the queried masks."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import linalg, special

from xstab.explainers.design import Budgeted, Design, Estimate, Native, check_budget
from xstab.explainers.gaussian_process import Posterior, fit_kernel
from xstab.explainers.kernel import KernelDesign, KernelShap
from xstab.explainers.spread import size_mass, spread_pairs
from xstab.explainers.threads import one_thread
from xstab.game import Game

MAX_FEATURES = 400
# The pool is the pairs of masks on which a surrogate is evaluated in the model's stead.
MIN_POOL_PAIRS = 3000
MAX_POOL_CELLS = 4_000_000
# A process costs the cube of its masks. Later ones correct it by a regression on its residuals.
MAX_FITTED_MASKS = 2002

# One link is nearly the log-odds, as suits networks and boosting; one nearly linear, as suits averages.
LINK_MARGINS = (1e-5, 0.3)
# Calibrated against exact values on sentences, trees, networks and noisy outputs.
REGRESSION_HANDICAP = 2.5
BLEND_SHARPNESS = 4
MISFIT_SHARE = 0.25


@dataclass(frozen=True)
class SurrogateShapley(Budgeted, Native):
    """Shapley values from few queries, by way of a surrogate of the model.

    The masks are complementary pairs with Kernel SHAP's mix of sizes, each chosen to add most to what the
    earlier ones say. Two Gaussian processes are fitted to their values, one on the log-odds scale and one on
    nearly the probability scale. Each predicts the model on thousands of further masks, which gives Shapley
    values of the probability. These two estimates and Kernel SHAP's regression are blended by how well each
    predicts masks left out, so a game that the regression solves exactly stays exact.

    The scores sum to ``f(x) - f(nothing)``. Their errors combine the processes' posterior spread with the
    errors made on masks left out.

    Parameters
    ----------
    n_samples : int, optional
        The most masks to evaluate. From ``2 ** n_features`` on, the values are exact.

    Notes
    -----
    It trades arithmetic for queries, so `KernelShap` with more samples is faster on a very cheap model. It
    is `KernelShap` above 400 features, and where ``n_samples * n_features`` exceeds two million.

    Unlike `KernelShap`'s, part of the error is the same for every seed, so reruns agree more closely than
    `stderr` suggests. Like any sampler, it cannot see a rare jump in the output that no mask hits.
    """

    enumerates = True

    minimum = staticmethod(KernelShap.minimum)

    def budget(self, n_features: int) -> int:
        """`n_samples`, or 20 masks a feature, from 300 to 2,000."""
        if self.n_samples is not None or n_features > MAX_FEATURES:
            return super().budget(n_features)
        return max(300, min(20 * n_features, 2000))

    @one_thread()
    def design(self, n_features: int, rng: np.random.Generator) -> Design:
        d, budget = n_features, min(self.budget(n_features), 2**n_features)
        check_budget(self, d, budget, self.minimum(d))
        # The empty mask, the full mask and the check for a random model take three queries.
        n_queried = (budget - 3) // 2
        if budget == 2**d or d > MAX_FEATURES or 4 * n_queried * d > MAX_POOL_CELLS:
            return KernelShap(budget).design(d, rng)
        n_pool = min(max(MIN_POOL_PAIRS, 16 * n_queried), MAX_POOL_CELLS // d, 2 ** (d - 1) - 1)
        pool = spread_pairs(d, n_pool, n_queried, rng)
        try:
            return SurrogateDesign(pool, n_queried, int(rng.integers(2**63)))
        except linalg.LinAlgError:  # Near the minimum, the masks may fail to tell two features apart.
            return KernelShap(budget).design(d, rng)

    def design_for(self, game: Game, rng: np.random.Generator) -> Design:
        design = self.design(game.n_features, rng)
        if isinstance(design, SurrogateDesign):
            design.fit(game(design.masks))
        return design


class _Regression(KernelDesign):
    """Kernel SHAP with each mask next to its complement, so that fewer pairs are a prefix of more."""

    def __init__(self, halves: np.ndarray) -> None:
        (n, d), sizes = halves.shape, halves.sum(axis=1)
        drawn = np.bincount(sizes)[sizes]
        population = np.round(special.comb(d, sizes)) / (1 + (2 * sizes == d))
        self.weights, self.unsampled = size_mass(sizes, d) / drawn, 1 - drawn / population
        super().__init__(halves, self.weights, self.unsampled)
        self.masks[2::2], self.masks[3::2] = halves, ~halves
        self._halves_first = np.r_[0, 1, 2 : 2 + 2 * n : 2, 3 : 2 + 2 * n : 2]

    def solve(self, values: np.ndarray) -> Estimate:
        return super().solve(values[self._halves_first])

    @property
    def influence(self) -> np.ndarray:
        """How the scores move with each pair's difference in value."""
        return self._projection / 2


class _Link:
    """Standardised log-odds of values that are first squeezed away from 0 and 1 by `margin`."""

    def __init__(self, values: np.ndarray, margin: float) -> None:
        # Noise can push values past 0 or 1. The bounds then keep well clear, lest extremes become outliers.
        margin += 2 * max(0, -values.min(), values.max() - 1)
        self._width = 1 + 2 * margin
        odds = special.logit((values + margin) / self._width)
        self._centre, self._scale = odds.mean(), odds.std() + 1e-12
        self.targets = (odds - self._centre) / self._scale

    def invert(self, latent: np.ndarray) -> np.ndarray:
        """Turn `latent` into values, in place, since fresh arrays of its size would double the time."""
        latent *= self._scale / 2
        latent += self._centre / 2
        np.tanh(latent, out=latent)
        latent *= self._width / 2
        latent += 0.5
        return latent

    def moments(self, mean: np.ndarray, deviation: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The mean and variance of the values of normal latents."""
        nodes, weights = np.polynomial.hermite_e.hermegauss(15)
        values = self.invert(mean[:, None] + deviation[:, None] * nodes)
        expected = values @ weights / weights.sum()
        return expected, np.square(values - expected[:, None]) @ weights / weights.sum()


class _Member(NamedTuple):
    """One estimate in the blend. Its error's covariance is `observed` plus `posterior`."""

    scores: np.ndarray
    loss: float
    observed: np.ndarray
    posterior: np.ndarray
    dof: float


class SurrogateDesign(Design):
    """Rows of `masks`: nothing, everything, then the pool's first `n_queried` masks and their complements."""

    def __init__(self, pool: np.ndarray, n_queried: int, seed: int) -> None:
        self._queried, self._pool = _Regression(pool[:n_queried]), _Regression(pool)
        self.masks, self._seed = self._queried.masks, seed
        self._fitted: dict[float, tuple] = {}
        # The pool's influence, unlike the queried pairs' own, stays tame when they barely determine a fit.
        reweighting = self._queried.weights / self._pool.weights[:n_queried]
        self._influence = self._pool.influence[:, :n_queried] * reweighting * np.sqrt(self._queried.unsampled)

    @one_thread()
    def fit(self, values: np.ndarray) -> None:
        self._fitted = {margin: self._fit(values, margin) for margin in LINK_MARGINS}

    def _fit(self, values: np.ndarray, margin: float) -> tuple:
        m, d = self.masks.shape
        targets = _Link(values, margin).targets
        n_fitted = min(m, MAX_FITTED_MASKS)
        n_tuned = min(n_fitted, max(500, 4 * d))
        kernel = fit_kernel(self.masks[:n_tuned], targets[:n_tuned])
        process = Posterior(kernel, self.masks[:n_fitted], targets[:n_fitted])
        deviations = process.predict(self._pool.masks[n_fitted:], np.random.default_rng(self._seed))[1]
        return process, process.mean_on(self._pool.masks[n_fitted:]), deviations

    @one_thread()
    def solve(self, values: np.ndarray) -> Estimate:
        plain = self._queried.solve(values)
        if np.ptp(values) < 1e-10 * max(1, np.abs(values).max()):  # The links' rounding would swamp it.
            return plain
        loss, covariance = REGRESSION_HANDICAP * np.square(plain.stderr).sum(), plain.factor @ plain.factor.T
        regression = _Member(plain.values, loss, covariance, np.zeros_like(covariance), plain.dof)
        return _blend([regression, *(self._through_surrogate(values, margin) for margin in LINK_MARGINS)])

    def condition_number(self) -> float:
        return self._queried.condition_number()

    def _through_surrogate(self, values: np.ndarray, margin: float) -> _Member:
        """The surrogate's Shapley values, plus the regression's on what it gets wrong."""
        m = len(self.masks)
        link = _Link(values, margin)
        n_fitted = min(m, MAX_FITTED_MASKS)
        process, mean_of, deviations = self._fitted.get(margin) or self._fit(values, margin)
        mean = mean_of(link.targets[:n_fitted])
        latent = np.concatenate([deviations, -deviations], axis=1, dtype=float)
        latent += mean[:, None]
        draws = link.invert(latent)
        surrogate = np.r_[values[:n_fitted], draws.mean(axis=1)]
        draws -= surrogate[n_fitted:, None]
        on_pool = self._pool.solve(surrogate)
        scores = on_pool.values + self._queried.solve(values - surrogate[:m]).values

        first, gaps = n_fitted // 2 - 1, draws[::2] - draws[1::2]
        spread = self._pool.influence[:, first:] @ gaps
        spread -= self._queried.influence[:, first:] @ gaps[: (m - n_fitted) // 2]
        spread /= np.sqrt(draws.shape[1])

        left_out, variance = link.moments(*process.leave_one_out(link.targets[:n_fitted]))
        residuals = values - np.r_[left_out, surrogate[n_fitted:m]]
        variance = np.r_[variance, draws[: m - n_fitted].var(axis=1)]
        return self._with_errors(on_pool._replace(values=scores), spread, residuals, variance)

    def _with_errors(
        self, estimate: Estimate, spread: np.ndarray, residuals: np.ndarray, variance: np.ndarray
    ) -> _Member:
        """Check the posterior `spread` against `residuals` on masks left out, of predicted `variance`.

        The posterior knows which features are uncertain, but is too sure where the model is rougher than the
        process. The residuals show that, but a few can hide a rare large one. The error draws on both.
        """
        misfit = self._influence * (residuals[2::2] - residuals[3::2])
        # Each is the squared error that a regression on such residuals would have.
        importance = np.square(self._influence).sum(axis=0).repeat(2)
        seen, foreseen = importance @ residuals[2:] ** 2, importance @ variance[2:] + 1e-100
        by_pair = np.square(misfit).sum(axis=0) + 1e-100
        from_pool = estimate.factor @ estimate.factor.T
        return _Member(
            scores=estimate.values,
            loss=(by_pair.sum() + foreseen) / 2 + np.trace(from_pool),
            observed=MISFIT_SHARE * misfit @ misfit.T + from_pool,
            posterior=spread @ spread.T * (1 + seen / foreseen) / 2,
            # Satterthwaite's count: errors that rest on a few pairs are known less well.
            dof=3 + by_pair.sum() ** 2 / (by_pair @ by_pair),
        )


def _blend(members: list[_Member]) -> Estimate:
    """Favour the members of least loss, smoothly. Their errors are correlated, so none is averaged away."""
    scores, losses, observed, posterior, dofs = (np.array(column) for column in zip(*members, strict=True))
    merit = (losses.min() + 1e-100) / (losses + 1e-100)
    shares = merit**BLEND_SHARPNESS / np.sum(merit**BLEND_SHARPNESS)
    # The losing link keeps a say in the errors: it may doubt masks that the winner wrongly takes as settled.
    covariance = np.tensordot(shares, observed, 1) + np.tensordot(merit / merit.sum(), posterior, 1)
    variances, axes = np.linalg.eigh(covariance)
    return Estimate(shares @ scores, axes * np.sqrt(np.maximum(variances, 0)), 1 / (shares @ (1 / dofs)))
