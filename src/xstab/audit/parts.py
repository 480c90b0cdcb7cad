"""Split the squared change of one input's scores into its parts, draw by draw.

Let f_s and g_s be the scores of the clean and the perturbed model under seed s, and d_s = g_s - f_s. For
s ≠ t, d_s · d_t estimates without bias the squared change that is left when sampling error is averaged
away: the lasting part. The rest of |g_t - f_s|² is the variance of f plus that of g: the sampling part.
With the seed held fixed, the rest of |d_s|² is the variance of d.
"""

from typing import NamedTuple

import numpy as np

from xstab.audit.records import Arm, Record, Runs, Settings


class Squares(NamedTuple):
    """Squared scores and changes by (explainer, draw, feature). A feature left out counts as 0."""

    lasting: np.ndarray
    sampling: np.ndarray
    fixed_seed: np.ndarray
    #: Of the clean scores.
    size: np.ndarray
    #: Of the change under a new seed alone.
    reseed: np.ndarray
    #: Of the edited features' own scores, which are in no other part.
    edited: np.ndarray
    #: The part of `size` that belongs to edited features.
    set_aside: np.ndarray


class Parts(NamedTuple):
    """Everything that the verdict needs to know about one input at one level."""

    own: Squares
    #: The same for the model's own Shapley values, as one explainer.
    reference: Squares | None
    follows_game: tuple[bool, ...]
    screen: np.ndarray | None
    perturbed: bool
    preview: np.ndarray | None = None


def parts_of(record: Record, settings: Settings, arm: Arm, seeds_own: np.ndarray | None = None) -> Parts:
    """For a model that samples, `seeds_own` is each explainer's own share of what differs between its runs."""
    outcome = record.outcomes[arm]
    own = _squares(record.clean, outcome.runs or _unchanged(record.clean, settings))
    if seeds_own is not None:
        own = _with_model_sampling(own, seeds_own[:, None, None])
    reference = None
    if record.reference_clean is not None and outcome.reference:
        reference = _squares(record.reference_clean, outcome.reference)
    follows_game = record.follows_game or (True,) * len(record.clean)
    return Parts(own, reference, follows_game, outcome.screen, bool(record.perturbed), outcome.preview)


def _unchanged(clean: np.ndarray, settings: Settings) -> Runs:
    n_seeds = clean.shape[1]
    draws = np.repeat(np.arange(len(settings.draws)), [len(seeds) for seeds in settings.draws])
    return Runs(clean, np.arange(n_seeds), draws, np.ones(n_seeds), np.zeros(clean.shape[1:], bool))


def _squares(clean: np.ndarray, runs: Runs) -> Squares:
    f = np.nan_to_num(clean[:, runs.seeds])
    g = np.nan_to_num(runs.judged(clean))
    # Runs come draw by draw, and within a draw one branch after another, each with its seeds in rising order.
    starts_draw = np.diff(runs.draws, prepend=-1) != 0
    branches = _Groups(np.flatnonzero(starts_draw | (np.diff(runs.seeds, prepend=-1) <= 0)), len(runs.seeds))
    firsts = np.flatnonzero(starts_draw[branches.starts])

    def over_branches(values: np.ndarray) -> np.ndarray:
        return np.add.reduceat(values * runs.weights[branches.starts, None], firsts, axis=1)

    var_f = branches.variance(f)
    var_d = branches.variance(g - f)
    # A draw with one seed borrows the variance from all the clean runs.
    all_seeds = _Groups(np.array([0]), clean.shape[1])
    own_var_f = np.where(branches.sizes > 1, var_f, all_seeds.variance(np.nan_to_num(clean)))[:, firsts]
    return Squares(
        lasting=over_branches(branches.mean(g - f) ** 2 - var_d / branches.sizes),
        sampling=2 * own_var_f + over_branches(branches.variance(g) - var_f),
        fixed_seed=over_branches(var_d),
        size=branches.mean(f**2)[:, firsts],
        reseed=2 * own_var_f,
        edited=over_branches(branches.mean((np.nan_to_num(runs.scores) - g) ** 2)),
        set_aside=over_branches(branches.mean(f**2 * runs.edited)),
    )


class _Groups:
    """Consecutive runs, along the second axis."""

    def __init__(self, starts: np.ndarray, n_runs: int) -> None:
        self.starts = starts
        self.sizes = np.diff(starts, append=n_runs)[:, None]

    def mean(self, values: np.ndarray) -> np.ndarray:
        return np.add.reduceat(values, self.starts, axis=1) / self.sizes

    def variance(self, values: np.ndarray) -> np.ndarray:
        # The shift makes equal runs give exactly 0.
        shifted = values - np.repeat(values[:, self.starts], self.sizes[:, 0], axis=1)
        return (self.mean(shifted**2) - self.mean(shifted) ** 2) * self.sizes / np.maximum(self.sizes - 1, 1)


def _with_model_sampling(squares: Squares, seeds_own: np.ndarray) -> Squares:
    """The rest of the difference between runs is the model's randomness, and so joins the model's part."""
    return squares._replace(
        lasting=squares.lasting + (1 - seeds_own) * squares.sampling,
        sampling=seeds_own * squares.sampling,
        fixed_seed=seeds_own * squares.fixed_seed,
        reseed=seeds_own * squares.reseed,
    )
