"""The sources that any model may have: its background, its training, and its random answers."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from xstab._utils.types import Model
from xstab.game import Game, Shortcut
from xstab.models import Predictor
from xstab.noise.sources import generation
from xstab.noise.sources.protocol import Source, in_place_of

# A third of n rows lies as far from all n as another sample of n would: 1/(n/3) - 1/n = 2/n.
_PARTS = 3


class BackgroundResampling(Source):
    """Stands in for another background of the same size by a random third of this one, which needs no new query."""

    name = "background"
    remedy = "Use more background rows."
    how_to_test = "Pass a background= of at least three rows that are a sample, and not a summary."
    n_draws = 12
    shares_draws = True
    # With 500 inputs for each, it is the few draws that limit the precision.
    most_runs = 6000

    def applies_to(self, game: Game) -> bool:
        return game.features.background is not None

    def draws_for(self, game: Game) -> int:
        # Weighted rows are a summary, such as cluster centres, and not a sample.
        is_sample = game.features.rows_per_mask >= _PARTS and game.features.row_weights is None
        return self.n_draws if is_sample else 0

    def perturb(self, game: Game, draw: int, rng: np.random.Generator) -> Game:
        return self.perturb_all([game], draw, lambda _: rng)[0]

    def perturb_all(
        self, games: Sequence[Game], draw: int, rng_for: Callable[[int], np.random.Generator]
    ) -> list[Game]:
        rng = rng_for(0)
        n_rows = games[0].features.rows_per_mask
        rows = np.sort(rng.choice(n_rows, _size_of_third(n_rows, rng), replace=False))
        weights = np.bincount(rows, minlength=n_rows) / len(rows)
        return [
            Game(game.predictor, game.features.with_rows(rows), game.label, Shortcut(game, row_weights=weights))
            for game in games
        ]


def _size_of_third(n_rows: int, rng: np.random.Generator) -> int:
    """Round up or down at random, so that the mean of 1 / size is exactly 3 / n_rows."""
    fewer = n_rows // _PARTS
    more = math.ceil(n_rows / _PARTS)
    if fewer == more:
        return fewer
    chance_of_fewer = (_PARTS / n_rows - 1 / more) / (1 / fewer - 1 / more)
    return fewer if rng.random() < chance_of_fewer else more


class Retraining(Source):
    """Puts each of some fitted models in the audited one's place. Without any, retraining is untested."""

    name = "retraining"
    remedy = "Train a steadier model: regularise it, average several fits, or give it more data."
    how_to_test = "Pass retrained=xstab.noise.refit(model, X_train, y_train)."
    shares_draws = True

    def __init__(self, models: Sequence[Model] | None, clean: Predictor) -> None:
        if models is not None and (not isinstance(models, list | tuple) or not models):
            raise TypeError(
                "retrained must be a list of one or more fitted models, such as xstab.noise.refit(model, X, y) "
                f"gives; got {'an empty list' if isinstance(models, list | tuple) else type(models).__name__}."
            )
        self.predictors = [in_place_of(clean, model) for model in models or ()]
        self.n_draws = len(self.predictors)
        if hasattr(clean.estimator, "get_params"):
            self.remedy = (
                "Train a steadier model with better = xstab.stabilize(model, X_train, y_train), and audit better.model "
                "with features=better.features. When you have new rows, stabilize(model, X_new, y_new, previous=model) "
                "stays near the model in use. What is still fragile after that takes more rows: until then, rely on "
                "the reasons that xstab.reason_codes(..., retrained=) calls firm."
            )

    def applies_to(self, game: Game) -> bool:
        """Few who generate answers can train their model, so they are not told to."""
        return bool(self.predictors) or game.features.answer is None

    def perturb(self, game: Game, draw: int, rng: np.random.Generator) -> Game:
        predictor = self.predictors[draw]
        return Game(predictor, game.features.for_model(predictor), game.label)

    def perturb_all(
        self, games: Sequence[Game], draw: int, rng_for: Callable[[int], np.random.Generator]
    ) -> list[Game]:
        rng = rng_for(0)
        return [self.perturb(game, draw, rng) for game in games]

    def fingerprint(self) -> object:
        return self.name, tuple(self.predictors)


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


def built_in_sources(retraining: Retraining) -> list[Source]:
    """Those that an audit tries wherever they apply. A new kind of input or model lists its sources here."""
    return [BackgroundResampling(), ModelSampling(), retraining, *generation.SOURCES]
