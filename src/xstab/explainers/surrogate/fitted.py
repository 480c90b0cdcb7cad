"""From the values of some of a pool's masks to scores and their errors."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from xstab._utils.compiled import one_thread
from xstab.explainers.design import effective_count, root_condition
from xstab.explainers.protocol import Design, Estimate
from xstab.explainers.surrogate.gaussian_process import Kernel, Posterior, fit_kernel
from xstab.explainers.surrogate.link import MARGINS, Link
from xstab.explainers.surrogate.pool import Pool

# A process costs the cube of its masks. Later ones correct it by a regression on its residuals.
MAX_FITTED_MASKS = 1024
MAX_TUNED_MASKS = 550
N_FINAL_STEPS = 4
MAX_KEPT_CELLS = 5_000_000  # Of the covariance with the pool; a larger one is computed anew for each solve.
# A link whose scores have half the variance gets 16 times the weight.
BLEND_SHARPNESS = 4
# The jackknife repeats part of the posterior's doubt. This share of it covered all the families used in tuning.
JACKKNIFE_SHARE = 0.5
# A surrogate that predicts no mask left out is no better than a difference of two means, whose variance is this
# many times that of one.
BLIND_SHARE = 4
_TINY = 1e-100


class _Member(NamedTuple):
    """One link's estimate."""

    scores: np.ndarray
    covariance: np.ndarray
    dof: float


class FittedDesign(Design):
    """The masks at the places `queried` in a pool, with processes fitted once to their clean `values`.

    Other values, such as a perturbed model's, keep the kernels, so that no further system is solved.
    """

    def __init__(self, pool: Pool, queried: np.ndarray, values: np.ndarray, kernels: list[Kernel], seed: int) -> None:
        self.masks = pool.masks[queried]
        self._surrogates = [
            _Surrogate(pool, queried, values, margin, kernel, seed)
            for margin, kernel in zip(MARGINS, kernels, strict=True)
        ]

    @one_thread()
    def solve(self, values: np.ndarray) -> Estimate:
        if not np.ptp(values):
            return Estimate.exact(np.zeros(self.masks.shape[1]))
        return _blend([surrogate.solve(values) for surrogate in self._surrogates])

    def condition_number(self) -> float:
        return mask_condition(self.masks)


def mask_condition(masks: np.ndarray) -> float:
    """κ of the centred masks. Below one mask a feature it is infinite, and the prior fills the gap."""
    centred = masks - masks.mean(axis=0)
    return root_condition(centred.T @ centred)


def _blend(members: list[_Member]) -> Estimate:
    """Favour the members of least variance, smoothly. Their errors are correlated, so none is averaged away.

    Errors on masks left out would be a poor guide, since the masks were chosen where the links differ least.
    """
    scores, covariances, dofs = (np.array(column) for column in zip(*members, strict=True))
    variances = np.trace(covariances, axis1=1, axis2=2) + _TINY
    merit = variances.min() / variances
    shares = merit**BLEND_SHARPNESS / np.sum(merit**BLEND_SHARPNESS)
    blended = shares @ scores
    # The losing link keeps a say in the errors: it may doubt masks that the winner wrongly takes as settled.
    say = merit / merit.sum()
    disagreement = scores - blended
    covariance = np.tensordot(say, covariances, 1) + (disagreement.T * say) @ disagreement
    return Estimate.from_covariance(blended, covariance, 1 / (shares @ (1 / dofs)))


class _Surrogate:
    """One process, on one link."""

    def __init__(
        self, pool: Pool, queried: np.ndarray, values: np.ndarray, margin: float, start: Kernel, seed: int
    ) -> None:
        self._pool = pool
        self._margin = margin
        self._fitted = queried[:MAX_FITTED_MASKS]
        self._unfitted = queried[MAX_FITTED_MASKS:]
        tuned = slice(min(len(self._fitted), max(MAX_TUNED_MASKS, 4 * pool.masks.shape[1])))
        targets = Link(values, margin).targets
        kernel = fit_kernel(pool.masks[queried[tuned]], targets[tuned], start, N_FINAL_STEPS)
        self._process = Posterior(kernel, pool.masks[self._fitted])
        self._points = kernel.embed(pool.masks)
        self._kept: list[tuple[slice, np.ndarray]] = []
        if len(self._points) * len(self._fitted) <= MAX_KEPT_CELLS:
            self._kept = list(self._with_fitted())
        self._deviations = self._process.deviations(self._points, self._with_fitted(), np.random.default_rng(seed))
        self._variance = np.mean(np.square(self._deviations, dtype=float), axis=1)

        # A queried mask beyond the fitted ones stands for those of its size that were not queried.
        sizes = pool.masks.sum(axis=1)
        stands_for = np.bincount(sizes) / np.bincount(sizes[queried], minlength=sizes.max() + 1).clip(min=1)
        influence = pool.influence()
        self._correction = influence[:, self._unfitted] * stands_for[sizes[self._unfitted]]
        #: How the scores move with an error of the surrogate on each of the pool's masks.
        self._exposure = influence
        self._exposure[:, self._unfitted] -= self._correction
        self._exposure[:, self._fitted] = 0
        self._unqueried_share = 1 - len(queried) / 2 ** pool.masks.shape[1]

    def solve(self, values: np.ndarray) -> _Member:
        link = Link(values, self._margin)
        n_fitted = len(self._fitted)
        targets = link.targets[:n_fitted]
        weights = self._process.precision @ targets
        mean = np.empty(len(self._points))
        sensitivity = np.zeros((len(self._exposure), n_fitted))
        for rows, covariance in self._with_fitted():
            mean[rows] = covariance @ weights
            sensitivity += (self._exposure[:, rows] * link.slope(mean[rows], self._variance[rows])) @ covariance

        latent = np.concatenate([self._deviations, -self._deviations], axis=1, dtype=float)
        latent += mean[:, None]
        draws = link.invert(latent)
        surrogate = draws.mean(axis=1)
        draws -= surrogate[:, None]
        surrogate[self._fitted] = values[:n_fitted]
        on_pool = self._pool.solve(surrogate)
        unseen_residuals = values[n_fitted:] - surrogate[self._unfitted]
        scores = on_pool.values + self._correction @ unseen_residuals

        left_out_mean, left_out_variance = self._process.leave_one_out(targets)
        left_out, variance = link.moments(left_out_mean, left_out_variance)
        # Nothing and everything are always queried, so how well they would be predicted is beside the point.
        squares = np.r_[(values[:n_fitted] - left_out)[2:], unseen_residuals] ** 2
        foreseen = variance[2:].sum() + draws[self._unfitted].var(axis=1).sum() + _TINY
        posterior = self._exposure @ draws / np.sqrt(draws.shape[1])
        # How the scores would move if each mask in turn were left out.
        jackknife = (sensitivity @ self._process.precision * (targets - left_out_mean))[:, 2:]
        covariance = (
            posterior @ posterior.T * max(1, squares.sum() / foreseen)
            + JACKKNIFE_SHARE * jackknife @ jackknife.T
            + on_pool.factor @ on_pool.factor.T
            + self._floor(squares, values)
        )
        return _Member(scores, covariance, effective_count(squares))

    def _floor(self, squares: np.ndarray, values: np.ndarray) -> np.ndarray:
        """A miss on one mask may hint at features that the kernel takes for idle, so each gets a share of it."""
        d = len(self._exposure)
        unexplained = min(squares.mean() / (values.var() + _TINY), 1)
        share = JACKKNIFE_SHARE + (BLIND_SHARE - JACKKNIFE_SHARE) * unexplained
        return share * self._unqueried_share * squares.mean() / len(squares) * (np.eye(d) - 1 / d)

    def _with_fitted(self) -> Iterable[tuple[slice, np.ndarray]]:
        return self._kept or self._process.kernel.blocks(self._points, self._process.points)
