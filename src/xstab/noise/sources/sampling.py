"""A model that samples its answer: how to notice one, ask it again, and tell its randomness from other changes."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import special

from xstab._utils.seeds import stream
from xstab.features import Features
from xstab.game import Game
from xstab.models import Predictor
from xstab.models.batches import join
from xstab.noise.sources.protocol import Source

_PROBES = 64
_PROBED_INPUTS = 16
_STREAM = 0x5A3
_DENOMINATORS = np.array([*range(1, 101), 10_000])
_SINGLE_PRECISION = 1e-7
_ALL_BUT_CERTAIN = 1e-5
_INTERVAL = 0.95
# Stricter than the interval, since rare labels give the scores heavier tails than the F distribution allows for.
_SURE = 0.995


class ModelSampling(Source):
    """Asks a random model the same questions again."""

    name = "model sampling"
    remedy = (
        "Set the model's temperature to 0 or fix its seed, or have your function return the labels' probabilities "
        "or the mean of more answers."
    )
    # Every query draws anew, so one explanation already averages over hundreds of draws.
    n_draws = 4

    def applies_to(self, game: Game) -> bool:
        return game.predictor.is_random

    def perturb(self, game: Game, draw: int, rng: np.random.Generator) -> Game:
        return Game(game.predictor, game.features, game.label)


def look_for_sampling(predictor: Predictor, inputs: Sequence[Features]) -> None:
    """Set ``is_random`` if the model samples. It shows that where it is unsure, as with half the features removed."""
    predictor.verify(inputs[0].original())
    if predictor.is_random or not _could_repeat_by_chance(predictor(inputs[0].original())):
        return
    rng = stream(0, _STREAM)
    chosen = inputs[:: max(len(inputs) // _PROBED_INPUTS, 1)][:_PROBED_INPUTS]
    probes = []
    for turn in range(_PROBES):
        features = chosen[turn % len(chosen)]
        if features.can_remove:
            mask = rng.random((1, len(features.names))) < 0.5
            probes.append(features.build_against(mask, rng.integers(features.rows_per_mask, size=1)))
        else:
            probes.append(features.original())
    predictor.verify(join(probes), thorough=True)


def _could_repeat_by_chance(answer: np.ndarray) -> bool:
    """Labels, ratings, short decimals and shares of some votes can, and so can any answer that is all but certain."""
    multiples = np.outer(_DENOMINATORS, answer)
    is_round = np.abs(multiples - multiples.round()) <= _SINGLE_PRECISION * _DENOMINATORS[:, None]
    return bool(is_round.all(axis=1).any() or np.abs(answer - answer.round()).max() < _ALL_BUT_CERTAIN)


class Excess(NamedTuple):
    """The share of a squared change that the model's randomness does not account for, with its 95% interval."""

    share: float
    low: float
    high: float


def beyond_sampling(
    squared: np.ndarray, n_pairs: float, repeats: Sequence[np.ndarray], asked_again: np.ndarray | float = 1.0
) -> Excess:
    """How much of a change is more than asking the model again. The share is 0 unless that is clear.

    The difference of two variances is far noisier than either, so a plain estimate would often blame a faultless
    explainer for half as much as the model does.

    Parameters
    ----------
    squared : ndarray
        Each input's squared change, as a mean over `n_pairs` independent pairs of runs.
    repeats : sequence of ndarray
        Each input's scores by (run, feature), from runs that differ in nothing but the model's answers.
    asked_again : ndarray or float
        For each input, the share of the pairs in which the second run was made at all.
    """
    variances, ranks = np.array([_variance_and_rank(runs) for runs in repeats]).T
    by_model = 2 * asked_again * variances
    expected = by_model.sum()
    if not expected or not squared.sum():
        return Excess(*[float(not expected)] * 3)
    # Satterthwaite's count of the independent squares in one pair of runs, over all inputs and features.
    sizes = by_model + squared
    n_squares = sizes.sum() ** 2 / np.sum(sizes**2 / ranks)
    tail = (1 - _INTERVAL) / 2
    by_chance = special.fdtri(n_squares * n_pairs, n_squares * (len(repeats[0]) - 1), [_SURE, 1 - tail, tail])
    surely, low, high = np.maximum(1 - by_chance * expected / squared.sum(), 0).tolist()
    return Excess(float(1 - expected / squared.sum()), low, high) if surely else Excess(0.0, 0.0, high)


def _variance_and_rank(runs: np.ndarray) -> tuple[float, float]:
    """The scores' summed variance, and in how many directions it lies. That runs low, which errs towards no blame."""
    centred = runs - runs.mean(axis=0)
    products = centred @ centred.T / (len(runs) - 1)
    variance = np.trace(products)
    return variance, variance**2 / np.sum(products**2) if variance else 1.0
