"""Noise on the input, or on how the model reads it."""

from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass
from inspect import signature

import numpy as np

from xstab.features.protocol import Features, InputNoise
from xstab.game import Game
from xstab.models import Predictor
from xstab.noise.embedding import EmbeddingNoise
from xstab.noise.sources.protocol import Perturbation, in_place_of, whole_outputs

# Where calibration searches if a noise states no `level_range`.
_USUAL_RANGE = (1e-4, 1.0)


@dataclass(frozen=True)
class InputSource:
    """Applies a function ``(model, x, level, rng) -> (model, x)``, and reads the capabilities that it may have."""

    noise: InputNoise

    @classmethod
    def default(cls, predictor: Predictor, inputs: Sequence[Features]) -> "InputSource":
        embedding_noise = EmbeddingNoise(fixed=inputs[0].fixed)
        if inputs[0].text is not None and embedding_noise.reaches(predictor):
            return cls(embedding_noise)
        return cls(inputs[0].default_noise(inputs))

    @property
    def noise_name(self) -> str:
        return getattr(self.noise, "__name__", type(self.noise).__name__)

    @property
    def level_range(self) -> tuple[float, float]:
        return getattr(self.noise, "level_range", _USUAL_RANGE)

    @property
    def level_power(self) -> float:
        """Small changes grow as ``level ** (1 / level_power)``."""
        return getattr(self.noise, "level_power", 1)

    @property
    def is_smooth(self) -> bool:
        """Whether each draw shifts the model's log-odds a little, and edits no feature."""
        return getattr(self.noise, "is_smooth", False)

    @property
    def declares_range(self) -> bool:
        return hasattr(self.noise, "level_range")

    def default_level(self, predictor: Predictor) -> float | None:
        declared = getattr(self.noise, "default_level", None)
        return declared(predictor) if callable(declared) else declared

    def describe(self, level: float, predictor: Predictor) -> str:
        if not hasattr(self.noise, "describe"):
            return f"{self.noise_name} at level {level:g}"
        # An absolute level can be put in words only beside the model that it applies to.
        takes_model = "model" in signature(self.noise.describe).parameters
        return self.noise.describe(level, model=predictor) if takes_model else self.noise.describe(level)

    def unperturbed(self, features: Features) -> tuple[str, ...]:
        return tuple(self.noise.unperturbed(features.x)) if hasattr(self.noise, "unperturbed") else ()

    def perturbations(self, game: Game, levels: Sequence[float], seed: int) -> list[list[Perturbation]]:
        """One draw of the noise, with its branches, at each level."""
        if hasattr(self.noise, "games"):
            return [[Perturbation(noisy)] for noisy in self.noise.games(game, levels, seed)]
        if hasattr(self.noise, "branches"):
            return [self._branches(game, level, seed) for level in levels]
        return [[Perturbation(self._draw(game, level, seed))] for level in levels]

    def outputs(self, games: Sequence[Game], level: float, seeds: Sequence[int]) -> np.ndarray:
        """The outputs for each game's whole input under its own draw, in as few calls as the noise allows."""
        if hasattr(self.noise, "predict_each"):
            items = [game.features.original()[0] for game in games]
            return self.noise.predict_each(games[0].predictor, items, level, seeds)
        return whole_outputs([self._draw(game, level, seed) for game, seed in zip(games, seeds, strict=True)])

    def _draw(self, game: Game, level: float, seed: int) -> Game:
        # A copy, since a user's noise may edit its input.
        result = self.noise(game.predictor, copy(game.features.x), level, np.random.default_rng(seed))
        if not isinstance(result, tuple) or len(result) != 2:
            raise TypeError(f"input_noise must return a pair (model, x); got a {type(result).__name__}.")
        model, x = result
        return Game(in_place_of(game.predictor, model), game.features.like(x), game.label)

    def _branches(self, game: Game, level: float, seed: int) -> list[Perturbation]:
        features = game.features
        perturbations = []
        for branch in self.noise.branches(game.predictor, features.x, level, np.random.default_rng(seed)):  # type: ignore[attr-defined]
            edited = None if branch.replaced is None else features.differs_from(features.like(branch.replaced))
            noisy = Game(game.predictor, features.like(branch.x), game.label)
            perturbations.append(Perturbation(noisy, branch.weight, edited))
        return perturbations or [Perturbation(game)]
