"""A cheap look at many draws of the input noise, to find the rare jumps that a few explained draws miss.

Take a random half S of the features. If a draw moves the scores of an additive model by d, then it moves
``f(S) - f(not S)`` by a random signed sum of d, whose mean square is ``|d|²``. Interactions mostly add to that.
But no half shows a rule that needs all features. So the screen also asks for the shift of ``f(all) - f(none)``, which
is the sum of d, and whose square is therefore at most ``|d|²`` times the number of features.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from xstab.audit.plan import INPUT_NOISE, SCREEN, Plan
from xstab.game import Game
from xstab.models.batches import join
from xstab.noise.sources.protocol import blaming_the_noise

# A jump that needs two other features to be kept shows in one half of four.
_PAIRS = 8
_PAIRS_IF_COSTLY = 2
# Some jumps show on few masks, so the halves change. A few draws share them, which saves clean queries.
_DRAWS_PER_SET = 6
_MOST_BACKGROUND_ROWS = 20
_DRAWS_AT_ONCE = 64
# Squared differences below this share of the squared values are round-off.
_ROUND_OFF = 1e-20


class _Question(NamedTuple):
    game: Game
    masks: np.ndarray


def screen(plan: Plan, game: Game, position: int, level: float) -> np.ndarray:
    """The gauge of each draw. The first draws are those that the audit explains."""
    rng = plan.stream(position, SCREEN)
    game = _with_few_rows(game, rng)
    gauges = np.zeros(plan.settings.screen_draws)
    n_sets = math.ceil(len(gauges) / _DRAWS_PER_SET)
    halves = rng.random((n_sets, _PAIRS_IF_COSTLY if plan.is_costly else _PAIRS, game.n_features)) < 0.5
    kept = np.concatenate([halves, np.ones((n_sets, 1, game.n_features), bool)], axis=1)
    sets = np.concatenate([kept, ~kept], axis=1)
    clean = game(np.concatenate(sets)).reshape(n_sets, -1)
    for start in range(0, len(gauges), _DRAWS_AT_ONCE):
        draws = range(start, min(start + _DRAWS_AT_ONCE, len(gauges)))
        branches = [
            (draw, branch)
            for draw in draws
            for branch in plan.input_source.perturbations(game, [level], plan.seed(position, INPUT_NOISE, draw))[0]
        ]
        questions = []
        for draw, branch in branches:
            masks = sets[draw // _DRAWS_PER_SET]
            # An edited feature is kept in both halves, so that its own score drops out.
            own = masks if branch.edited is None else masks | branch.edited
            questions.append(_Question(branch.game, own))
            if branch.edited is not None:
                questions.append(_Question(game, own))
        with blaming_the_noise(plan.settings.input_noise):
            values = iter(_answer(questions, game))
        for draw, branch in branches:
            shift = next(values) - (clean[draw // _DRAWS_PER_SET] if branch.edited is None else next(values))
            first, second = np.split(shift, 2)
            *by_half, of_all = (first - second) ** 2
            gauges[draw] += branch.weight * max(np.mean(by_half), of_all / game.n_features)
    return np.where(gauges > _ROUND_OFF * np.mean(clean**2), gauges, 0.0)


def _with_few_rows(game: Game, rng: np.random.Generator) -> Game:
    n_rows = game.features.rows_per_mask
    if n_rows <= _MOST_BACKGROUND_ROWS:
        return game
    rows = np.sort(rng.choice(n_rows, _MOST_BACKGROUND_ROWS, replace=False))
    return replace(game, features=game.features.with_rows(rows))


def _answer(questions: Sequence[_Question], clean: Game) -> list[np.ndarray]:
    """The values for each question. All those to the clean model go in one call, since a call can cost more."""
    shared = [i for i, question in enumerate(questions) if question.game.predictor is clean.predictor]
    values: dict[int, np.ndarray] = {}
    if shared:
        batch = join([questions[i].game.features.build(questions[i].masks) for i in shared])
        outputs = clean.predictor(batch)[:, clean.label].reshape(len(shared), -1, clean.features.rows_per_mask)
        values = dict(zip(shared, np.average(outputs, axis=2, weights=clean.features.row_weights), strict=True))
    return [values[i] if i in values else question.game(question.masks) for i, question in enumerate(questions)]
