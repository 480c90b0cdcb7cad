"""A Gaussian process on masks, with one relevance a feature.

For masks x and z coded as ±1/2, with r the relevances, the covariance is

    OFFSET + additive * sum(r * x * z) + interacting * exp(-sum(r * (x - z) ** 2)) + noise * (x is z)

so a relevant feature has both a larger effect of its own and larger interactions.
"""

from typing import NamedTuple

import numpy as np
from scipy import linalg

OFFSET = 4.0
N_STEPS = 4
N_DRAWS = 32
N_WAVES = 256
ROWS_AT_ONCE = 256


class Kernel(NamedTuple):
    """The parameters of the covariance."""

    relevance: np.ndarray
    additive: float
    interacting: float
    noise: float

    @classmethod
    def from_logs(cls, logs: np.ndarray) -> "Kernel":
        scales = np.exp(logs)
        return cls(scales[:-3], *scales[-3:].tolist())

    def embed(self, masks: np.ndarray) -> np.ndarray:
        """Points whose squared distance is the summed relevance of the features that differ."""
        return (masks - 0.5) * np.sqrt(self.relevance)

    def parts(self, points: np.ndarray, others: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The additive and the interacting covariance between two sets of embedded masks."""
        inner = points @ others.T
        # Every point has the same norm, so the inner product determines the distance.
        return self.additive * inner, self.interacting * np.exp(2 * inner - float(self.relevance.sum()) / 2)

    def precision(self, signal: np.ndarray) -> np.ndarray:
        """The inverse covariance of observations, given the sum of its `parts`."""
        covariance = signal + OFFSET
        covariance[np.diag_indices_from(covariance)] += self.noise + 1e-6
        lower = linalg.lapack.dpotri(linalg.cholesky(covariance, lower=True), lower=True)[0]
        return lower + np.tril(lower, -1).T


def fit_kernel(masks: np.ndarray, targets: np.ndarray) -> Kernel:
    """The most probable kernel for standardised targets, under a log-normal prior.

    It takes a fixed number of damped Newton steps with the average information as curvature (Gilmour,
    Thompson and Cullis, 1995). With no line search or stopping rule, the result is smooth in the targets.
    """
    d = masks.shape[1]
    # In the order of `Kernel`: relevances that sum to about 1, parts of the targets' size, little noise.
    prior_mean = np.r_[np.full(d, -np.log(d)), 0.0, 0.0, -4.0]
    prior_covariance = np.diag(np.r_[np.full(d, 0.5), 4.0, 4.0, 4.0])
    prior_covariance[:d, :d] += 1  # The relevances may also rise or fall together.
    prior_precision = np.linalg.inv(prior_covariance)
    logs = prior_mean.copy()
    for _ in range(N_STEPS):
        gradient, information = _likelihood_slopes(Kernel.from_logs(logs), masks, targets)
        curvature = information + prior_precision + 0.5 * np.eye(d + 3)
        step = np.linalg.solve(curvature, gradient - prior_precision @ (logs - prior_mean))
        logs += 1.5 * np.tanh(step / 1.5)  # A soft cap, as the curvature holds only nearby.
    return Kernel.from_logs(logs)


def _likelihood_slopes(kernel: Kernel, masks: np.ndarray, targets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The gradient and average information of the log marginal likelihood, in the kernel's logarithms."""
    points = kernel.embed(masks)
    additive, interacting = kernel.parts(points, points)
    precision = kernel.precision(additive + interacting)
    weights = precision @ targets
    misfit = np.outer(weights, weights) - precision
    # The covariance's derivative in log relevance j is `slope * outer(u, u) - r[j] / 2 * interacting`,
    # with u the points' column j. Products with it need no (n, n, d) array.
    slope, half = kernel.additive + 2 * interacting, kernel.relevance / 2
    shared = np.vdot(misfit, interacting)
    gradient = np.r_[
        np.einsum("ij,ij->j", points, (misfit * slope) @ points) - half * shared,
        np.vdot(misfit, additive),
        shared,
        kernel.noise * np.trace(misfit),
    ]
    fitted = interacting @ weights
    moves = np.c_[
        points * (slope @ (points * weights[:, None])) - np.outer(fitted, half),
        additive @ weights,
        fitted,
        kernel.noise * weights,
    ]
    return gradient / 2, moves.T @ precision @ moves / 2


class Posterior:
    """The process given its values on some masks."""

    def __init__(self, kernel: Kernel, masks: np.ndarray, targets: np.ndarray) -> None:
        self._kernel, self._targets = kernel, targets
        self._points = kernel.embed(masks)
        self._precision = kernel.precision(np.add(*kernel.parts(self._points, self._points)))

    def mean_on(self, masks: np.ndarray) -> "_Mean":
        """The mean on new masks, as a function of the targets."""
        return _Mean(self, self._kernel.embed(masks))

    def leave_one_out(self, targets: np.ndarray | None = None) -> tuple[np.ndarray, np.ndarray]:
        """The mean and standard deviation of each target, given only the others."""
        variance = 1 / self._precision.diagonal()
        targets = self._targets if targets is None else targets
        return targets - variance * (self._precision @ targets), np.sqrt(variance)

    def predict(self, masks: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """The mean on new masks, and `N_DRAWS` joint draws of the deviation from it, one a column.

        A prior draw, made of random waves, less its own prediction from the known masks is a draw of the
        deviation (Wilson et al., 2020). The cost is linear in the new masks.
        """
        kernel, d = self._kernel, masks.shape[1]
        frequencies = rng.standard_normal((d, N_WAVES), np.float32) * 2**0.5
        phases = rng.random(N_WAVES, np.float32) * (2 * np.pi)
        amplitudes = rng.standard_normal((N_WAVES, N_DRAWS), np.float32)
        amplitudes *= (2 * kernel.interacting / N_WAVES) ** 0.5
        effects = rng.standard_normal((d, N_DRAWS), np.float32) * kernel.additive**0.5

        def draw_prior(points: np.ndarray) -> np.ndarray:
            points = points.astype(np.float32)  # Much faster, and precise enough for random draws.
            noise = rng.standard_normal((len(points), N_DRAWS), np.float32) * kernel.noise**0.5
            return np.cos(points @ frequencies + phases) @ amplitudes + points @ effects + noise

        known = self._points
        weights = self._precision @ np.c_[self._targets, -draw_prior(known)]
        offset, slopes = OFFSET * weights.sum(axis=0), kernel.additive * known.T @ weights
        mean, deviations = np.empty(len(masks)), np.empty((len(masks), N_DRAWS), np.float32)
        for start in range(0, len(masks), ROWS_AT_ONCE):
            rows = slice(start, start + ROWS_AT_ONCE)
            points = kernel.embed(masks[rows])
            update = offset + points @ slopes + kernel.parts(points, known)[1] @ weights
            mean[rows], deviations[rows] = update[:, 0], update[:, 1:] + draw_prior(points)
        return mean, deviations


class _Mean:
    def __init__(self, process: Posterior, points: np.ndarray) -> None:
        self._process, self._points = process, points
        self._kept = list(self._blocks()) if len(points) * len(process._points) < 4e6 else None

    def _blocks(self):  # type: ignore[no-untyped-def]
        for start in range(0, len(self._points), ROWS_AT_ONCE):
            yield np.add(*self._process._kernel.parts(self._points[start : start + ROWS_AT_ONCE], self._process._points))

    def __call__(self, targets: np.ndarray) -> np.ndarray:
        weights = self._process._precision @ targets
        return OFFSET * weights.sum() + np.concatenate([block @ weights for block in self._kept or self._blocks()])
