"""The explainer, and the order in which it asks."""

from contextlib import suppress
from dataclasses import dataclass

import numpy as np
from scipy import linalg

from xstab._utils.compiled import one_thread
from xstab.explainers.design import Sampler
from xstab.explainers.kernel import KernelShap
from xstab.explainers.protocol import Design, Estimate
from xstab.explainers.surrogate.fitted import FittedDesign, mask_condition
from xstab.explainers.surrogate.gaussian_process import Kernel
from xstab.explainers.surrogate.link import MARGINS
from xstab.explainers.surrogate.pool import Pool, paired
from xstab.explainers.surrogate.selection import Selector
from xstab.explainers.surrogate.spread import spread_pairs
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

    The scores sum to ``f(x) - f(nothing)``. Their errors are the processes' own doubt, widened by the errors that
    they make on masks left out.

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
