"""A Gaussian process on masks, with one relevance a feature, and the scales on which it is fitted.

For masks x and z coded as ±1/2, with r the relevances, the covariance is

    OFFSET + additive * sum(r * x * z) + interacting * exp(-sum(r * (x - z) ** 2)) + noise * (x is z)

so a relevant feature has both a larger main effect and larger interactions.
"""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
from scipy import linalg, special

OFFSET = 4.0  # The variance of the overall level: ample for standardised targets.
JITTER = 1e-6  # Keeps the covariance invertible when the noise vanishes.
# The prior variance of each log relevance. It is wide, so that a few features can matter and the rest not at all.
RELEVANCE_VARIANCE = 2.0
# Hard labels tie so often that a few features seem to explain them without noise. They get a narrower prior.
MAX_TIED_VALUES = 6
TIED_RELEVANCE_VARIANCE = 0.7
N_DRAWS = 32
N_WAVES = 256
ROWS_AT_ONCE = 256  # Blocks of this many masks stay in the processor's cache.
_LEAST_EXPONENT = -40  # Smaller numbers add nothing, and their products would be slow subnormal ones.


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

    @classmethod
    def typical(cls, n_features: int) -> "Kernel":
        """The prior's centre: relevances that sum to 1, parts of the targets' size, and little noise."""
        return cls(np.full(n_features, 1 / n_features), additive=1.0, interacting=1.0, noise=np.exp(-4))

    @property
    def logs(self) -> np.ndarray:
        return np.log(np.r_[self.relevance, self.additive, self.interacting, self.noise])

    @property
    def variance(self) -> float:
        """Of one observation, which is the same for every mask."""
        return OFFSET + self.additive * self.relevance.sum() / 4 + self.interacting + self.noise + JITTER

    def embed(self, masks: np.ndarray) -> np.ndarray:
        """Points whose squared distance is the summed relevance of the features that differ."""
        return (masks - 0.5) * np.sqrt(self.relevance)

    def parts(self, points: np.ndarray, others: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The additive and the interacting covariance between two sets of embedded masks."""
        inner = points @ others.T
        # Every point has the same norm, so the inner product determines the distance.
        exponent = 2 * inner
        exponent += np.log(self.interacting) - self.relevance.sum() / 2
        inner *= self.additive
        return inner, np.exp(exponent, out=exponent)

    def between(self, points: np.ndarray, others: np.ndarray) -> np.ndarray:
        """The covariance between two sets of embedded masks, without the noise."""
        covariance, interacting = self.parts(points, others)
        covariance += interacting
        covariance += OFFSET
        return covariance

    def rough_interacting(self, points: np.ndarray, others: np.ndarray) -> np.ndarray:
        """The interacting covariance in single precision, which is several times faster."""
        exponent = (2 * points).astype(np.float32) @ others.T.astype(np.float32)
        exponent += np.float32(np.log(self.interacting) - self.relevance.sum() / 2)
        if np.log(self.interacting) - self.relevance.sum() < _LEAST_EXPONENT:
            exponent.clip(min=_LEAST_EXPONENT, out=exponent)
        return np.exp(exponent, out=exponent)

    def rough_product(self, weights: np.ndarray, points: np.ndarray, others: np.ndarray) -> np.ndarray:
        """``weights @ between(points, others)``, to single precision."""
        product = self.additive * (weights @ points) @ others.T + OFFSET * weights.sum(axis=1, keepdims=True)
        # Scaling keeps tiny weights, as a sure model gives, within single precision's range.
        scale = np.abs(weights).max() or 1.0
        single = (weights / scale).astype(np.float32)
        single[np.abs(single) < np.exp(_LEAST_EXPONENT)] = 0
        for start in range(0, len(points), ROWS_AT_ONCE):
            rows = slice(start, start + ROWS_AT_ONCE)
            product += scale * (single[:, rows] @ self.rough_interacting(points[rows], others))
        return product

    def blocks(self, points: np.ndarray, others: np.ndarray) -> Iterator[tuple[slice, np.ndarray]]:
        """`between`, for a few of `points` at a time."""
        for start in range(0, len(points), ROWS_AT_ONCE):
            rows = slice(start, start + ROWS_AT_ONCE)
            yield rows, self.between(points[rows], others)

    def whitening(self, signal: np.ndarray) -> np.ndarray:
        """W such that W'W is the inverse covariance of observations, given that without the noise."""
        covariance = signal + (self.noise + JITTER) * np.eye(len(signal))
        root = linalg.cholesky(covariance.T, lower=True, overwrite_a=True, check_finite=False)
        return linalg.lapack.dtrtri(root, lower=True, overwrite_c=True)[0]


def fit_kernel(masks: np.ndarray, targets: np.ndarray, start: Kernel, n_steps: int) -> Kernel:
    """The most probable kernel for standardised targets, under a log-normal prior.

    It takes a fixed number of damped Newton steps with the average information as curvature (Gilmour,
    Thompson and Cullis, 1995). With no line search or stopping rule, the result is smooth in the targets.
    """
    d = masks.shape[1]
    prior_mean = Kernel.typical(d).logs
    variance = TIED_RELEVANCE_VARIANCE if len(np.unique(targets)) <= MAX_TIED_VALUES else RELEVANCE_VARIANCE
    prior_covariance = np.diag(np.r_[np.full(d, variance), 4.0, 4.0, 4.0])
    prior_covariance[:d, :d] += 1  # The relevances may also rise or fall together.
    prior_precision = np.linalg.inv(prior_covariance)
    logs = start.logs
    for _ in range(n_steps):
        gradient, information = _likelihood_slopes(Kernel.from_logs(logs), masks, targets)
        curvature = information + prior_precision + 0.5 * np.eye(d + 3)
        step = np.linalg.solve(curvature, gradient - prior_precision @ (logs - prior_mean))
        logs += 1.5 * np.tanh(step / 1.5)  # A soft cap, as the curvature holds only nearby.
    return Kernel.from_logs(logs)


def _likelihood_slopes(kernel: Kernel, masks: np.ndarray, targets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The gradient and average information of the log marginal likelihood, in the kernel's logarithms."""
    points = kernel.embed(masks)
    additive, interacting = kernel.parts(points, points)
    whitening = kernel.whitening(OFFSET + additive + interacting)
    precision = whitening.T @ whitening
    weights = precision @ targets
    misfit = np.outer(weights, weights) - precision
    # The covariance's derivative in log relevance j is `slope * outer(u, u) - r[j] / 2 * interacting`,
    # with u the points' column j. Products with it need no (n, n, d) array.
    slope = kernel.additive + 2 * interacting
    half = kernel.relevance / 2
    shared = np.vdot(misfit, interacting)
    gradient = np.append(
        np.einsum("ij,ij->j", points, (misfit * slope) @ points) - half * shared,
        [np.vdot(misfit, additive), shared, kernel.noise * np.trace(misfit)],
    )
    fitted = interacting @ weights
    by_relevance = points * (slope @ (points * weights[:, None])) - np.outer(fitted, half)
    moves = np.column_stack([by_relevance, additive @ weights, fitted, kernel.noise * weights])
    return gradient / 2, moves.T @ precision @ moves / 2


class Posterior:
    """The process given its values on some masks. Only its mean depends on what those values are."""

    def __init__(self, kernel: Kernel, masks: np.ndarray) -> None:
        self.kernel = kernel
        self.points = kernel.embed(masks)
        self.whitening = kernel.whitening(kernel.between(self.points, self.points))
        self.precision = self.whitening.T @ self.whitening

    def leave_one_out(self, targets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The mean and variance of each target, given only the others."""
        variance = 1 / self.precision.diagonal()
        return targets - variance * (self.precision @ targets), variance

    def rough_moments(self, points: np.ndarray, targets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The mean and variance on new points, to single precision."""
        kernel = self.kernel
        whitening = self.whitening.T
        # Whitening keeps small variances accurate, as a product with the precision would not.
        white = kernel.rough_interacting(points, self.points) @ whitening.astype(np.float32)
        white += points.astype(np.float32) @ (kernel.additive * self.points.T @ whitening).astype(np.float32)
        white += (OFFSET * whitening.sum(axis=0)).astype(np.float32)
        mean = white @ (targets @ whitening).astype(np.float32)
        variance = kernel.variance - np.einsum("ij,ij->i", white, white).astype(float)
        return mean.astype(float), variance.clip(min=JITTER)

    def deviations(
        self, points: np.ndarray, with_known: Iterable[tuple[slice, np.ndarray]], rng: np.random.Generator
    ) -> np.ndarray:
        """`N_DRAWS` joint draws of the deviation from the mean on new points, one a column.

        `with_known` holds the blocks of their covariance with the known masks.

        A prior draw, made of random waves, less its prediction from the known masks is a draw of the
        deviation (Wilson et al., 2020). The cost is linear in the new points.
        """
        kernel = self.kernel
        d = points.shape[1]
        frequencies = rng.standard_normal((d, N_WAVES), np.float32) * 2**0.5
        phases = rng.random(N_WAVES, np.float32) * (2 * np.pi)
        amplitudes = rng.standard_normal((N_WAVES, N_DRAWS), np.float32)
        amplitudes *= (2 * kernel.interacting / N_WAVES) ** 0.5
        effects = rng.standard_normal((d, N_DRAWS), np.float32) * kernel.additive**0.5

        def draw_prior(points: np.ndarray) -> np.ndarray:
            points = points.astype(np.float32)  # Much faster, and precise enough for random draws.
            noise = rng.standard_normal((len(points), N_DRAWS), np.float32) * kernel.noise**0.5
            return np.cos(points @ frequencies + phases) @ amplitudes + points @ effects + noise

        weights = self.precision @ draw_prior(self.points)
        deviations = np.empty((len(points), N_DRAWS), np.float32)
        for rows, covariance in with_known:
            deviations[rows] = draw_prior(points[rows]) - covariance @ weights
        return deviations


# One link is nearly the log-odds, as suits networks and boosting; one nearly linear, as suits averages.
MARGINS = (1e-5, 0.3)
_NARROW = 1e-3  # A range of values, as a share of the margin.


class Link:
    """Standardised log-odds of values that are first squeezed away from 0 and 1 by `margin`."""

    def __init__(self, values: np.ndarray, margin: float) -> None:
        self._low = 0.0
        self._width = 1.0
        if values.min() < 0 or values.max() > 1:
            # Noise and regression give values past 0 or 1. The bounds keep well clear, lest extremes be outliers.
            margin += 2 * max(-values.min(), values.max() - 1)
        if np.ptp(values) < _NARROW * margin:
            # The log-odds would be linear here anyway, but its rounding would swamp the differences.
            self._low = values.min()
            self._width = np.ptp(values) or 1.0
            margin = 1 / _NARROW
        self._low -= margin * self._width
        self._width *= 1 + 2 * margin
        odds = special.logit((values - self._low) / self._width)
        self._centre = odds.mean()
        self._scale = odds.std() + 1e-12
        self.targets = (odds - self._centre) / self._scale

    def invert(self, latent: np.ndarray) -> np.ndarray:
        """Turn `latent` into values, in place, since fresh arrays of its size would double the time."""
        latent *= self._scale / 2
        latent += self._centre / 2
        np.tanh(latent, out=latent)
        latent *= self._width / 2
        latent += self._low + self._width / 2
        return latent

    def moments(self, mean: np.ndarray, variance: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The mean and variance of the values of normal latents."""
        values = self.invert(mean[:, None] + np.sqrt(variance)[:, None] * _NODES)
        expected = values @ _WEIGHTS
        return expected, np.square(values - expected[:, None]) @ _WEIGHTS

    def slope(self, mean: np.ndarray, variance: np.ndarray) -> np.ndarray:
        """How the expected value moves with the mean of a normal latent, by MacKay's probit approximation."""
        flattening = 1 / np.sqrt(1 + np.pi / 8 * variance * self._scale**2)
        chance = special.expit((mean * self._scale + self._centre) * flattening)
        return chance * (1 - chance) * flattening * self._scale * self._width


_NODES, _WEIGHTS = np.polynomial.hermite_e.hermegauss(15)
_WEIGHTS = _WEIGHTS / _WEIGHTS.sum()
