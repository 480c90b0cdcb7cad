"""Shapley values of Gaussian processes that are fitted to the queried masks.

From top to bottom: the explainer and the order in which it asks; the scores and errors from the answers; the choice of
the next masks; and the pool of masks that all of these work on.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import linalg, special

from xstab._utils.compiled import one_thread
from xstab.explainers.design import Sampler, effective_count, root_condition
from xstab.explainers.gaussian_process import JITTER, MARGINS, Kernel, Link, Posterior, fit_kernel
from xstab.explainers.kernel import KernelDesign, KernelShap, draw_pairs
from xstab.explainers.protocol import Design, Estimate
from xstab.game import Game

MAX_FEATURES = 400
MIN_POOL_PAIRS = 4096
MAX_POOL_CELLS = 4_000_000
# None of these may depend on the budget, or a larger budget would not extend a smaller one's masks.
N_SELECTION_PAIRS = 1024
N_FIRST_MASKS = 32  # The fewest from which a kernel says anything.
GROWTH = 1.5  # From one round's total to the next.
MAX_CHOSEN_MASKS = 550  # Beyond, choosing takes longer than most models do.
# Pairs beyond those that determine the regression. If it fits them too, the game has no interactions to learn.
N_SPARE_PAIRS = 4
# While there is nothing to learn, masks that keep and remove more than this share come this many times as often.
BALANCED_SHARE = 0.3
UNBALANCED_DELAY = 8
NEGLIGIBLE_MISFIT = 1e-5  # As a share of the values' range: above the rounding of a float32 model.


@dataclass(frozen=True)
class SurrogateShapley(Sampler):
    """Shapley values from few queries, by way of a surrogate of the model.

    Gaussian processes are fitted to the values seen so far, on the log-odds scale and on nearly the probability
    scale, and the next masks are those that would say most about the scores. In the end the processes predict the
    model on thousands of further masks, which gives Shapley values of the probability. A game whose features
    interact at most in pairs is solved exactly, by Kernel SHAP's regression.

    The scores sum to ``f(x) - f(nothing)``. Their errors are the processes' posterior variance, widened by their
    misses on masks left out.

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

    Examples
    --------
    >>> import xstab
    >>> model = lambda texts: [0.6 + 0.3 * ("good" in text and "not" not in text) for text in texts]
    >>> text = "it is not a good film by any standard"
    >>> xstab.explain(model, text, xstab.SurrogateShapley(60), rng=0).values.round(2)[2:5]
    array([-0.15,  0.  ,  0.15])
    """

    @staticmethod
    def minimum(n_features: int) -> int:
        """The least `n_samples`. Below two a feature, the scores rest on the belief that few features matter."""
        least = KernelShap.minimum(n_features)
        return least if n_features > MAX_FEATURES else min(least, N_FIRST_MASKS + 1)

    def budget(self, n_features: int) -> int:
        """`n_samples`, or 20 masks a feature, from 256 to 2,000."""
        if self.n_samples is not None or n_features > MAX_FEATURES:
            return super().budget(n_features)
        return max(256, min(20 * n_features, 2000))

    def design(self, n_features: int, rng: np.random.Generator) -> Design:
        """Masks from the seed alone, for use without a game. They give larger errors than `design_for`."""
        n_masks = self._n_masks(n_features)
        if n_masks is None:
            return KernelShap(self.budget(n_features)).design(n_features, rng)
        with one_thread():
            halves = _pool_halves(n_features, n_masks, n_masks // 2 - 1, rng)
        return _UnfittedDesign(halves, n_masks, int(rng.integers(2**63)))

    def design_for(self, game: Game, rng: np.random.Generator) -> Design:
        """Choose masks by querying the clean game, and fit the processes that all solves share."""
        d = game.n_features
        n_masks = self._n_masks(d)
        if n_masks is None:
            return self.design(d, rng)
        with one_thread():
            halves = _pool_halves(d, n_masks, N_FIRST_MASKS // 2 - 1, rng)
            seed = int(rng.integers(2**63))
            selector = Selector(Pool(halves[:N_SELECTION_PAIRS]), rng)
        queried, values = _query(game, paired(halves), n_masks, selector)
        return _fit(halves, queried, values, selector.kernels, seed)

    def _n_masks(self, d: int) -> int | None:
        """How many masks a surrogate gets, or None where Kernel SHAP does the work."""
        budget = min(self.budget(d), 2**d)
        self.validate(d)
        if budget == 2**d or d > MAX_FEATURES or 2 * budget * d > MAX_POOL_CELLS:
            return None
        return (budget - 1) // 2 * 2  # One query checks for a random model, and masks may come in pairs.


def _pool_halves(d: int, n_masks: int, n_spread: int, rng: np.random.Generator) -> np.ndarray:
    n_pairs = min(max(MIN_POOL_PAIRS, 8 * n_masks), MAX_POOL_CELLS // d, 2 ** (d - 1) - 1)
    return spread_pairs(d, n_pairs, n_spread, rng)


def _query(game: Game, masks: np.ndarray, n_masks: int, selector: Selector) -> tuple[np.ndarray, np.ndarray]:
    """Ask in growing rounds. Returns the places in `masks` that were asked, and their values."""
    queried = np.arange(min(n_masks, N_FIRST_MASKS))
    values = game(masks[queried])
    n_to_test = 2 * (game.n_features + N_SPARE_PAIRS)
    while (n := len(queried)) < n_masks:
        in_pairs = n < n_to_test
        goal = min(n_masks, int(GROWTH * n) // 2 * 2, n_to_test if in_pairs else n_masks)
        with one_thread():
            if n >= MAX_CHOSEN_MASKS:
                new = np.setdiff1d(np.arange(len(masks)), queried)[: n_masks - n]
            elif not np.ptp(values) or (not in_pairs and _is_pairwise(masks, queried, values)):
                new = _exploring(masks, queried)[: min(goal, MAX_CHOSEN_MASKS) - n]
            else:
                new = selector.choose(queried, values, min(goal, MAX_CHOSEN_MASKS) - n, in_pairs=in_pairs)
        queried = np.r_[queried, new]
        values = np.r_[values, game(masks[new])]
    return queried, values


def _exploring(masks: np.ndarray, queried: np.ndarray) -> np.ndarray:
    """Pairs that may show a rare rule. Masks that keep about half of the features meet one most often."""
    pairs = np.setdiff1d(np.arange(min(len(masks) // 2, N_SELECTION_PAIRS)), queried // 2)
    kept = masks[2 * pairs].mean(axis=1)
    # The others only come later, so that the regression keeps some of every size.
    turns = pairs * np.where(kept > BALANCED_SHARE, 1, UNBALANCED_DELAY)
    return (2 * pairs[np.argsort(turns, kind="stable"), None] + [0, 1]).ravel()


def _is_pairwise(masks: np.ndarray, queried: np.ndarray, values: np.ndarray) -> bool:
    """Whether each mask's value less its complement's is a sum over its features, as interactions of two leave it."""
    if not np.array_equal(queried[::2] ^ 1, queried[1::2]):
        return False
    signs = masks[queried[::2]] - 0.5
    gaps = values[::2] - values[1::2]
    misfit = gaps - signs @ np.linalg.lstsq(signs, gaps, rcond=None)[0]
    return bool(np.abs(misfit).max() <= NEGLIGIBLE_MISFIT * np.ptp(values))


@one_thread()
def _fit(halves: np.ndarray, queried: np.ndarray, values: np.ndarray, kernels: list[Kernel], seed: int) -> Design:
    masks = paired(halves)
    # With as many pairs as features, any game would fit. Nothing and everything are one of the pairs.
    if len(queried) > 2 * halves.shape[1] and _is_pairwise(masks, queried, values):
        with suppress(linalg.LinAlgError):  # Near the minimum, the pairs may fail to tell two features apart.
            return Pool(halves[queried[2::2] // 2 - 1])
    return FittedDesign(Pool(halves), queried, values, kernels, seed)


class _UnfittedDesign(Design):
    """The pool's first masks, which are fitted anew in each solve."""

    def __init__(self, halves: np.ndarray, n_masks: int, seed: int) -> None:
        self.masks = paired(halves)[:n_masks]
        self._halves = halves
        self._seed = seed

    def solve(self, values: np.ndarray) -> Estimate:
        kernels = [Kernel.typical(self.masks.shape[1]) for _ in MARGINS]
        return _fit(self._halves, np.arange(len(values)), values, kernels, self._seed).solve(values)

    def condition_number(self) -> float:
        return mask_condition(self.masks)


# A process costs the cube of its masks. Later ones correct it by a regression on its residuals.
MAX_FITTED_MASKS = 1024
MAX_TUNED_MASKS = 550
N_FINAL_STEPS = 4
MAX_KEPT_CELLS = 5_000_000  # Of the covariance with the pool; a larger one is computed anew for each solve.
# A link whose scores have half the variance gets 16 times the weight.
BLEND_SHARPNESS = 4
# The jackknife repeats part of the posterior's variance. This share of it covered all the families used in tuning.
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
    # The losing link keeps a say in the errors: it may be unsure of masks that the winner takes as settled.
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


class Pool(KernelDesign):
    """Kernel SHAP with each mask next to its complement, so that fewer pairs are a prefix of more."""

    def __init__(self, halves: np.ndarray) -> None:
        n, d = halves.shape
        sizes = halves.sum(axis=1)
        drawn = np.bincount(sizes)[sizes]
        population = np.round(special.comb(d, sizes)) / (1 + (2 * sizes == d))
        super().__init__(halves, size_mass(sizes, d) / drawn, 1 - drawn / population)
        self.masks = paired(halves)
        self._halves_first = np.r_[0, 1, 2 : 2 + 2 * n : 2, 3 : 2 + 2 * n : 2]

    def solve(self, values: np.ndarray) -> Estimate:
        return super().solve(values[self._halves_first])

    def scores_by_game(self, values: np.ndarray) -> np.ndarray:
        return super().scores_by_game(values[self._halves_first])

    def influence(self) -> np.ndarray:
        """How the scores move with each mask's value, by (feature, mask); 0 for nothing and for everything."""
        influence = np.zeros(self.masks.shape[::-1])
        influence[:, 2::2] = self._projection / 2
        influence[:, 3::2] = -self._projection / 2
        return influence


def paired(halves: np.ndarray) -> np.ndarray:
    """Nothing, everything, then each mask and its complement. The complement of row i is row ``i ^ 1``."""
    masks = np.zeros((2 + 2 * len(halves), halves.shape[1]), bool)
    masks[2::2] = halves
    masks[1::2] = ~masks[::2]
    return masks


# Neither count may depend on the budget, or a larger budget would not extend a smaller one's masks.
N_CANDIDATES = 2000
N_CHOSEN = 500
# A mask's value and its complement's are assumed to have the correlation exp(-ROUGHNESS).
ROUGHNESS = 7.0


def spread_pairs(d: int, n_pairs: int, n_queried: int, rng: np.random.Generator) -> np.ndarray:
    """One mask of each of `n_pairs` pairs, ordered so that the first `n_queried` are the best to query.

    Every prefix has Kernel SHAP's mix of sizes. For one seed, larger counts extend the same prefix.
    """
    halves = draw_pairs(d, n_pairs, rng)[0]
    sizes = halves.sum(axis=1)
    rank_in_size = np.arange(len(sizes)) - np.searchsorted(sizes, sizes)
    halves = halves[np.argsort((rank_in_size + 0.5) / size_mass(sizes, d), kind="stable")]
    candidates = halves[:N_CANDIDATES]
    candidates[:] = candidates[_greedy_order(candidates, min(n_queried, N_CHOSEN, len(candidates)))]
    return halves


def size_mass(sizes: np.ndarray, d: int) -> np.ndarray:
    """The Shapley kernel's total weight on the pairs whose smaller mask has this size."""
    return np.where(2 * sizes == d, 1, 2) / (sizes * (d - sizes))


def _greedy_order(halves: np.ndarray, n_chosen: int) -> np.ndarray:
    """Give each of the first places to the pair of its size that most lowers the Shapley values' variance.

    The variance is that under a Gaussian process whose correlation falls by a fixed factor with each
    differing feature. Only the difference between a mask's value and its complement's bears on Shapley
    values, so the process is that of the differences, conditioned on one pair after another.
    """
    n, d = halves.shape
    sizes, signs = halves.sum(axis=1), np.where(halves, 1.0, -1.0)
    decay = np.exp(-ROUGHNESS / d)
    by_distance = decay ** np.arange(d + 1) - decay ** np.arange(d, -1, -1)
    with_shapley = _covariance_with_shapley(halves, decay)
    variance = np.full(n, by_distance[0] + 0.01)
    root = np.empty((n_chosen, n))
    order = np.arange(n)
    for place in range(n_chosen):
        rivals = place + np.flatnonzero(sizes[order[place:]] == sizes[order[place]])
        gain = np.square(with_shapley[order[rivals]]).sum(axis=1) / variance[order[rivals]]
        # Symmetry makes exact ties, which rounding must not decide.
        best = rivals[np.argmax(gain >= gain.max() * (1 - 1e-6))]
        order[[place, best]] = order[[best, place]]
        pick = order[place]
        prior = by_distance[((d - signs @ signs[pick]) / 2).astype(int)]
        deviation = np.sqrt(variance[pick])
        root[place] = (prior - root[:place, pick] @ root[:place]) / deviation
        with_shapley -= np.outer(root[place], with_shapley[pick] / deviation)
        variance -= root[place] ** 2
    return order


def _covariance_with_shapley(halves: np.ndarray, decay: float) -> np.ndarray:
    """For each mask x, the Shapley values of the game ``decay ** distance(x, ·)``, less their mean."""
    d = halves.shape[1]
    # Owen's formula: a marginal contribution, integrated over the chance t that each other feature is kept.
    nodes, weights = np.polynomial.legendre.leggauss(16)
    t = (nodes + 1) / 2
    if_kept, if_removed = t + (1 - t) * decay, t * decay + 1 - t
    sizes = halves.sum(axis=1, keepdims=True)
    product = if_kept**sizes * if_removed ** (d - sizes)
    gap = (1 - decay) * (product * (1 / if_kept + 1 / if_removed)) @ weights / 2
    return (halves - sizes / d) * gap[:, None]
