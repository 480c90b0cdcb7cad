"""What xstab needs to know about a source of instability."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple, Protocol, runtime_checkable

import numpy as np

from xstab._utils.types import Model
from xstab.game import Game
from xstab.models import Predictor, as_predictor


class Perturbation(NamedTuple):
    """A perturbed game. One draw of a source may branch into several, each with its chance as its `weight`."""

    game: Game
    weight: float = 1.0
    #: Which features were replaced outright. Their scores should move, so they are not judged.
    edited: np.ndarray | None = None


@runtime_checkable
class Source(Protocol):
    """Something that could move an explanation. Subclass it, give it a `name`, and write `perturb`.

    Attributes
    ----------
    name : str
        What `Audit.sources` calls it.
    remedy : str
        What to do if it moves the scores too far, as a sentence.
    n_draws : int
        How many perturbed games each input gets.
    shares_draws : bool
        Whether a draw is the same for every input, as a retrained model is. All inputs then get the same `rng`,
        and intervals allow for the small number of draws.

    Examples
    --------
    >>> import xstab
    >>> class Rounding(xstab.noise.Source):
    ...     name = "rounding"
    ...     def perturb(self, game, draw, rng):
    ...         return Game(xstab.as_predictor(lambda batch: game.predictor(batch).round(1)), game.features, game.label)
    """

    name: str
    remedy: str = ""
    # Fewer draws give intervals too wide to act on.
    n_draws: int = 8
    shares_draws: bool = False

    def perturb(self, game: Game, draw: int, rng: np.random.Generator) -> Game:
        """The game under one draw, with the same features and label. All randomness comes from `rng`."""

    def applies_to(self, game: Game) -> bool:
        """Whether an audit of games like this one has this source."""
        return True

    def fingerprint(self) -> object:
        """Everything that decides the perturbations: numbers, strings, arrays, tables and functions, in tuples."""
        return self.name, self.n_draws


def in_place_of(clean: Predictor, model: Model) -> Predictor:
    """Another model, with the task and the order of classes of the clean one."""
    if model is clean:
        return clean
    return as_predictor(model).matching(clean)


def whole_outputs(games: Sequence[Game]) -> np.ndarray:
    """Each game's outputs for its whole input, in one call for each model."""
    places: dict[Predictor, list[int]] = defaultdict(list)
    for i, game in enumerate(games):
        places[game.predictor].append(i)
    outputs: dict[int, np.ndarray] = {}
    for predictor, own in places.items():
        answers = predictor(games[own[0]].features.originals([games[i].features for i in own]))
        outputs.update(zip(own, answers, strict=True))
    return np.array([outputs[i] for i in range(len(games))])


@contextmanager
def blaming_the_noise(name: str) -> Iterator[None]:
    """Say who made the input that a model fails on, once the model has taken the clean one."""
    try:
        yield
    except Exception as error:
        # The predictor notes the input that the model failed on. Other errors are not about an input.
        if any(note.startswith("The model failed") for note in getattr(error, "__notes__", ())):
            error.add_note(
                f"The model took the clean input, so this noise made the one that it failed on: {name}. If that input "
                "is impossible, name its columns in xstab.noise.GaussianNoise(..., categorical=), lower the level, "
                "or pass another input_noise."
            )
        raise
