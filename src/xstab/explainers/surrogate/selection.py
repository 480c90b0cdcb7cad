"""Choose the next masks from the values seen so far."""

from collections.abc import Callable

import numpy as np

from xstab.explainers.surrogate.gaussian_process import JITTER, Kernel, Posterior, fit_kernel
from xstab.explainers.surrogate.link import MARGINS, Link
from xstab.explainers.surrogate.pool import Pool

# The candidates of a round: the pool's earliest, which hold the weighty masks of few features, and some at random.
N_EARLIEST_PAIRS = 150
N_RANDOM_PAIRS = 150
# Each round's kernel starts from the one before, so few steps suffice.
STEPS_A_ROUND = 2


class Selector:
    """Picks the masks of a pool that most lower the variance of the scores, under the link that predicts best."""

    def __init__(self, pool: Pool, rng: np.random.Generator) -> None:
        self._masks = pool.masks
        self._influence = pool.influence()
        self._rng = rng
        self.kernels = [Kernel.typical(pool.masks.shape[1]) for _ in MARGINS]

    def choose(self, queried: np.ndarray, values: np.ndarray, n_masks: int, *, in_pairs: bool) -> np.ndarray:
        """`n_masks` new places in the pool, the best first, given the `values` at the places `queried`."""
        process, link = self._best_fit(self._masks[queried], values)
        kernel = process.kernel
        points = kernel.embed(self._masks)
        # Where the link is flat the model is sure of itself, and its latent matters little.
        sensitivity = self._influence * link.slope(*process.rough_moments(points, link.targets))
        sensitivity[:, queried] = 0

        candidates = self._candidates(queried)
        offered = points[candidates]
        white = kernel.between(offered, process.points) @ process.whitening.T
        with_scores = kernel.rough_product(sensitivity, points, offered)
        with_scores += sensitivity[:, candidates] * kernel.noise
        with_scores -= kernel.rough_product(sensitivity, points, process.points) @ process.whitening.T @ white.T
        variance = (kernel.variance - np.einsum("ij,ij->i", white, white)).clip(min=JITTER)

        def with_others(pick: int) -> np.ndarray:
            return kernel.between(offered[pick], offered) - white @ white[pick]

        return candidates[_greedy(with_scores, variance, with_others, n_masks, in_pairs)]

    def _best_fit(self, masks: np.ndarray, values: np.ndarray) -> tuple[Posterior, Link]:
        fits = []
        losses = []
        for i, margin in enumerate(MARGINS):
            link = Link(values, margin)
            self.kernels[i] = fit_kernel(masks, link.targets, self.kernels[i], STEPS_A_ROUND)
            process = Posterior(self.kernels[i], masks)
            left_out, variance = link.moments(*process.leave_one_out(link.targets))
            fits.append((process, link))
            losses.append(np.sum((np.square(values - left_out) + variance)[2:]))
        return fits[np.argmin(losses)]

    def _candidates(self, queried: np.ndarray) -> np.ndarray:
        """Unqueried places. While the queries are all in pairs, so are these."""
        is_free = np.ones(len(self._masks), bool)
        is_free[queried] = False
        pairs = np.flatnonzero(is_free.reshape(-1, 2).any(axis=1))
        later = self._rng.permutation(pairs[N_EARLIEST_PAIRS:])[:N_RANDOM_PAIRS]
        places = (2 * np.r_[pairs[:N_EARLIEST_PAIRS], later][:, None] + [0, 1]).ravel()
        return places[is_free[places]]


def _greedy(
    with_scores: np.ndarray,
    variance: np.ndarray,
    with_others: Callable[[int], np.ndarray],
    n_masks: int,
    in_pairs: bool,
) -> np.ndarray:
    """Condition on one candidate after another, given their covariance with the scores and among themselves."""
    root = np.empty((n_masks, len(variance)))
    picks = np.empty(n_masks, int)
    for turn in range(n_masks):
        if in_pairs and turn % 2:
            pick = picks[turn - 1] ^ 1
        else:
            gain = np.einsum("ij,ij->j", with_scores, with_scores) / variance
            gain[picks[:turn]] = -1
            # Symmetry makes exact ties, which rounding must not decide.
            pick = np.argmax(gain >= gain.max() * (1 - 1e-6))
        picks[turn] = pick
        deviation = np.sqrt(variance[pick])
        root[turn] = (with_others(pick) - root[:turn, pick] @ root[:turn]) / deviation
        with_scores -= np.outer(with_scores[:, pick] / deviation, root[turn])
        variance = (variance - root[turn] ** 2).clip(min=JITTER)
    return picks
