"""What moves a citation: the order of the passages, the wording of the question, and sampling.

Each draw has the model answer again, since a new answer is what changes a citation most.
"""

from dataclasses import replace
from typing import cast

import numpy as np

from xstab.features.passages import Passages
from xstab.game import Game
from xstab.noise.sources.protocol import Source

_SEEDS = 2**31  # Servers take a seed as a signed 32-bit number.


class PassageOrder(Source):
    """Shuffles the passages, as another retriever or a newer index would."""

    name = "order"
    remedy = (
        "Drop passages that contradict each other, pass fewer, or use a model that reads them alike in any place. "
        "Sorting them inside the template fixes the answer, but not its grounds."
    )

    def applies_to(self, game: Game) -> bool:
        return isinstance(game.features, Passages)

    def draws_for(self, game: Game) -> int:
        return self.n_draws if len(set(_passages(game).question.passages)) > 1 else 0

    def perturb(self, game: Game, draw: int, rng: np.random.Generator) -> Game:
        features = _passages(game)
        given = shuffled = features.question.passages
        while shuffled == given and len(set(given)) > 1:
            shuffled = tuple(given[place] for place in rng.permutation(len(given)))
        return Game(game.predictor, features.like(replace(features.question, passages=shuffled)), game.label)


class Rewording(Source):
    """Asks each of the input's rewordings in place of its question."""

    name = "rewording"
    remedy = "Rewrite questions into one form before the model reads them, or use a stronger model."
    how_to_test = 'Give each input some "rewordings" of its question.'
    is_exhaustive = True

    def applies_to(self, game: Game) -> bool:
        return isinstance(game.features, Passages)

    def draws_for(self, game: Game) -> int:
        return len(_passages(game).question.rewordings)

    def perturb(self, game: Game, draw: int, rng: np.random.Generator) -> Game:
        features = _passages(game)
        reworded = replace(features.question, question=features.question.rewordings[draw])
        return Game(game.predictor, features.like(reworded), game.label)


class AnswerSampling(Source):
    """Samples an answer in place of the greedy one."""

    name = "sampling"
    remedy = "Generate greedily and pass temperature=0, or explain the very answer that you show."
    how_to_test = "Pass TextGenerator the temperature that you generate with, which is 0 if you never sample."

    def applies_to(self, game: Game) -> bool:
        return isinstance(game.features, Passages) and game.features.model.temperature != 0

    def draws_for(self, game: Game) -> int:
        return self.n_draws if _passages(game).model.samples else 0

    def perturb(self, game: Game, draw: int, rng: np.random.Generator) -> Game:
        return Game(game.predictor, _passages(game).sampled(int(rng.integers(_SEEDS))), game.label)


SOURCES = (PassageOrder(), Rewording(), AnswerSampling())


def _passages(game: Game) -> Passages:
    return cast(Passages, game.features)
