"""A cheap search for the rare jumps of a model, which a few explained draws would miss.

In a tree most draws of the noise change nothing, and a few change much. How far a draw moves the model's answers on
some masks costs a small part of an explanation, and shows which is which. It only decides what gets explained: every
figure comes from explanations.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from xstab.game import Game
from xstab.models.batches import Batch, take
from xstab.noise.sources.input import InputSource
from xstab.noise.sources.protocol import Perturbation

# Games asked in one call, which bounds the memory.
_GAMES_AT_ONCE = 64
# Shifts below this share of the answers are round-off.
_ROUND_OFF = 1e-10
# At 2% a step, a walk covers two thirds of each column's spread, and so crosses most splits of a tree near its root.
_WALK_STEPS = 32
# So many background rows hold a rule that fires on one row in a thousand, nineteen times in twenty.
_SCANNED_ROWS = 3000
# A walk gets back over the rule's edge about a third of the time, so twelve seldom all miss it.
_ROWS_SET_APART = 12


class Stratum(NamedTuple):
    """The draw to explain, and how many draws it stands for."""

    draw: int
    size: int


class Sketch:
    """A model's answers on a few masks of one input, each against one background row."""

    def __init__(self, game: Game, n_masks: int, rng: np.random.Generator) -> None:
        # Masks of every size count alike in a Shapley value. The whole input shows a rule that needs every feature.
        kept = np.linspace(1, 0, n_masks, endpoint=False)[:, None]
        self._masks = rng.random((n_masks, game.n_features)) < kept
        self._rows = rng.permutation(max(n_masks, game.features.rows_per_mask))[:n_masks] % game.features.rows_per_mask
        self._game = game
        self.clean = game(self._masks, self._rows)

    def __call__(self, games: Sequence[Game]) -> np.ndarray:
        """By (game, mask). Those on the clean model share calls, since a call can cost more than its rows."""
        predictor = self._game.predictor
        values = np.empty((len(games), len(self._masks)))
        shared = [i for i, game in enumerate(games) if game.predictor is predictor]
        for start in range(0, len(shared), _GAMES_AT_ONCE):
            members = shared[start : start + _GAMES_AT_ONCE]
            batch = self._game.features.build_each([games[i].features for i in members], self._masks, self._rows)
            values[members] = predictor(batch)[:, self._game.label].reshape(len(members), -1)
        for i, game in enumerate(games):
            if game.predictor is not predictor:
                values[i] = game(self._masks, self._rows)
        return values

    def squared(self, shifts: np.ndarray) -> np.ndarray:
        """The mean square of each row of shifts in the answers."""
        return np.mean(np.where(np.abs(shifts) > _ROUND_OFF * np.abs(self.clean).max(), shifts, 0) ** 2, axis=1)


def strata(sketch: Sketch, draws: Sequence[Sequence[Perturbation]], n_strata: int) -> list[Stratum]:
    """Sort draws by how far they move the model, cut them into strata, and take the first of each.

    The strata are equal in the sum of their draws' squared shifts plus the mean of those. So a jump stands for itself
    alone, while calm draws are still sampled. The weighted mean of any figure is unbiased, however poor the sketch.
    """
    branches = [branch for draw in draws for branch in draw]
    squared = sketch.squared(sketch([branch.game for branch in branches]) - sketch.clean)
    owners = np.repeat(np.arange(len(draws)), [len(draw) for draw in draws])
    shifts = np.bincount(owners, squared * [branch.chance for branch in branches])
    order = np.argsort(-shifts, kind="stable")
    sizes = shifts[order] + (shifts.mean() or 1.0)
    middles = sizes.cumsum() - sizes / 2
    numbers = (middles / sizes.sum() * n_strata).astype(int)
    members = [order[numbers == number] for number in np.unique(numbers)]
    return sorted(Stratum(int(stratum.min()), len(stratum)) for stratum in members)


class Step(NamedTuple):
    """Three successive games of a walk, whose second difference is the jump between two of them."""

    size: float
    games: Sequence[Game]
    #: The chance that the noise moves the input at all.
    chance: float
    #: The mean squared jump of one move of the whole walk, in the units of `size`.
    mean_size: float


def rows_set_apart(game: Game) -> list[Batch]:
    """Background rows beyond a gap in the model's outputs that is wider than their spread, the nearest to it first."""
    features = game.features
    if features.columns_of is None or features.rows_per_mask < 2:
        return []
    rows = np.unique(np.linspace(0, features.rows_per_mask - 1, _SCANNED_ROWS).astype(int))
    background = features.build_against(np.zeros((len(rows), game.n_features), bool), rows)
    outputs = game.predictor.afresh(background)[:, game.label]
    order = outputs.argsort(kind="stable")
    gaps = np.diff(outputs[order])
    if gaps.max() <= outputs.std():
        return []
    below, above = np.split(order, [gaps.argmax() + 1])
    rarer = min(below[::-1], above, key=len)
    return [take(background, np.array([row])) for row in np.resize(rarer, _ROWS_SET_APART)]


def largest_step(sketch: Sketch, game: Game, source: InputSource, level: float, seed: int) -> Step | None:
    """Walk from the input by one draw of the noise, again and again, and find where the model is least smooth.

    Equal moves shift a smooth model's scores equally, so its second differences vanish. Those of a step do not.
    """
    games = [game]
    chance = 1.0
    for _ in range(_WALK_STEPS):
        (branches,) = source.perturbations(games[-1], [level], seed)
        first = branches[0]
        if first.edited is not None or first.game.predictor is not game.predictor:
            return None  # Such a noise leads to no other input like this one.
        games.append(first.game)
        chance = min(chance, sum(branch.chance for branch in branches))
    sizes = chance * sketch.squared(np.diff(sketch(games), n=2, axis=0))
    start = int(sizes.argmax())
    # A jump shows in two second differences.
    return Step(sizes[start], games[start : start + 3], chance, sizes.mean() / 2)
