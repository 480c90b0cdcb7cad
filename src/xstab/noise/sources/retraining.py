"""Models fitted again: with a new seed, on a bootstrap sample, or last month."""

from collections.abc import Sequence

import numpy as np

from xstab._utils.types import Model
from xstab.game import Game
from xstab.models import Predictor
from xstab.noise.sources.protocol import Source, in_place_of


class Retraining(Source):
    """Puts each of some fitted models in the audited one's place."""

    name = "retraining"
    remedy = (
        "Average the explanations of several fits, regularise the model or train it on more data, "
        "or report correlated features as one group."
    )
    shares_draws = True

    def __init__(self, models: Sequence[Model], clean: Predictor) -> None:
        if not isinstance(models, list | tuple) or not models:
            raise TypeError(
                "retrained must be a list of one or more fitted models, such as xstab.noise.refit(model, X, y) "
                f"gives; got {'an empty list' if isinstance(models, list | tuple) else type(models).__name__}."
            )
        self.predictors = [in_place_of(clean, model) for model in models]
        self.n_draws = len(models)

    def perturb(self, game: Game, draw: int, rng: np.random.Generator) -> Game:
        return Game(self.predictors[draw], game.features, game.label)

    def fingerprint(self) -> object:
        return self.name, tuple(self.predictors)
