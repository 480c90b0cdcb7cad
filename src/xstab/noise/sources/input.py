"""Noise on the input, applied to games."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from copy import copy
from typing import Protocol, runtime_checkable

import numpy as np

from xstab._utils.types import Input
from xstab.features import Features
from xstab.features.input_noise import InputNoise, as_input_noise
from xstab.game import Game
from xstab.models import Predictor
from xstab.models.querying import failed_on_input
from xstab.noise.embedding import EmbeddingNoise
from xstab.noise.sources.protocol import Perturbation, WholeInputs, in_place_of


@runtime_checkable
class SharesPasses(Protocol):
    """A noise inside a network, whose levels and draws can share forward passes."""

    def games(self, game: Game, levels: Sequence[float], seed: int) -> list[Game]:
        """The game under one draw, at each level."""

    def predict_each(self, model: Predictor, texts: Sequence[Input], level: float, seeds: Sequence[int]) -> np.ndarray:
        """Each text's outputs under the draw beside it."""


def default_noise(predictor: Predictor, inputs: Sequence[Features]) -> InputNoise | None:
    """The noise for this model and kind of input, if it has one."""
    embedding_noise = EmbeddingNoise(fixed=inputs[0].fixed)
    if inputs[0].text is not None and embedding_noise.reaches(predictor):
        return as_input_noise(embedding_noise)
    noise = inputs[0].default_noise(inputs)
    return None if noise is None else as_input_noise(noise)


class InputSource:
    """Draws an input noise on games. One seed is one draw, with the same direction at every level."""

    def __init__(self, noise: InputNoise) -> None:
        self.noise = noise
        self._network_noise = noise if isinstance(noise, SharesPasses) else None

    def perturbations(self, game: Game, levels: Sequence[float], seed: int) -> list[list[Perturbation]]:
        """One draw, with its branches, at each level."""
        if self._network_noise is not None:
            return [[Perturbation(noisy)] for noisy in self._network_noise.games(game, levels, seed)]
        return [self._branches(game, level, seed) for level in levels]

    def predictions(self, games: Sequence[Game], level: float, seeds: Sequence[int]) -> tuple[np.ndarray, np.ndarray]:
        """The outputs and the decision for each game's whole input, under the draw beside it."""
        with self.named_in_errors():
            if self._network_noise is None:
                return predictions([self._draw(game, level, seed) for game, seed in zip(games, seeds, strict=True)])
            predictor = games[0].predictor
            texts = [game.features.original()[0] for game in games]
            outputs = self._network_noise.predict_each(predictor, texts, level, seeds)
            return outputs, predictor.task.decide(outputs)

    @contextmanager
    def named_in_errors(self) -> Iterator[None]:
        """Say who made the input that a model fails on, once the model has taken the clean one."""
        try:
            yield
        except Exception as error:
            if failed_on_input(error):
                error.add_note(
                    f"The model took the clean input, so this noise made the one that it failed on: {self.noise.name}. "
                    "If that input is impossible, name its columns in xstab.noise.GaussianNoise(..., categorical=), "
                    "lower the level, or pass another input_noise."
                )
            raise

    def _draw(self, game: Game, level: float, seed: int) -> Game:
        # A copy, since a user's noise may edit its input.
        model, x = self.noise(game.predictor, copy(game.features.x), level, np.random.default_rng(seed))
        return Game(in_place_of(game.predictor, model), game.features.like(x), game.label)

    def _branches(self, game: Game, level: float, seed: int) -> list[Perturbation]:
        features = game.features
        branches = self.noise.branches(game.predictor, features.x, level, np.random.default_rng(seed))
        if branches is None:
            return [Perturbation(self._draw(game, level, seed))]
        perturbations = []
        for branch in branches:
            edited = None if branch.replaced is None else features.differs_from(features.like(branch.replaced))
            noisy = Game(game.predictor, features.like(branch.x), game.label)
            perturbations.append(Perturbation(noisy, branch.weight, edited))
        return perturbations or [Perturbation(game)]


def predictions(games: Sequence[Game]) -> tuple[np.ndarray, np.ndarray]:
    """The outputs and the decision for each game's whole input, in one call for each model."""
    places = defaultdict(list)
    for i, game in enumerate(games):
        places[game.predictor].append(i)
    wholes = WholeInputs()
    outputs, decisions = [], []
    for predictor, members in places.items():
        batch = wholes([games[i] for i in members])
        outputs.append(predictor(batch))
        decisions.append(predictor.decide(batch, outputs[-1]))
    order = np.argsort(np.concatenate(list(places.values())))
    return np.concatenate(outputs)[order], np.concatenate(decisions)[order]
