"""A model that samples its answer."""

import numpy as np

from xstab.game import Game
from xstab.noise.sources.protocol import Source


class ModelSampling(Source):
    """Asks a random model the same questions again."""

    name = "model sampling"
    remedy = "Set the model's temperature to 0 or fix its seed, or average several answers inside your function."
    # Every query draws anew, so one explanation already averages over hundreds of draws.
    n_draws = 4

    def applies_to(self, game: Game) -> bool:
        return game.predictor.is_random

    def perturb(self, game: Game, draw: int, rng: np.random.Generator) -> Game:
        return Game(game.predictor, game.features, game.label)
