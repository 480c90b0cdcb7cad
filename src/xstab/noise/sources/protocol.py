"""What xstab needs to know about a source of instability."""

import sys
from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol, runtime_checkable

import numpy as np

from xstab._utils.types import Model
from xstab.game import Game
from xstab.models import Predictor, as_predictor
from xstab.models.batches import Batch


class Perturbation(NamedTuple):
    """A perturbed game. One draw of a source may branch into several, each with its `chance`."""

    game: Game
    chance: float = 1.0
    #: Which features were replaced outright. Their scores should move, so they are not judged.
    edited: np.ndarray | None = None


@runtime_checkable
class Source(Protocol):
    """Something that could move an explanation. Subclass it, give it a `name`, and write `perturb`.

    Attributes
    ----------
    name : str
        What `Audit.sources` calls it, and the verdict if it moves the scores most.
    remedy : str
        What to do if it moves the scores too far, as a sentence.
    how_to_test : str
        What to do if it applies but could not be tried, as a sentence.
    n_draws : int
        How many perturbed games each input gets.
    shares_draws : bool
        Whether a draw is the same for every input, as a retrained model is. All inputs then get the same `rng`,
        and intervals allow for the small number of draws.
    is_exhaustive : bool
        Whether the draws are all that there are, and not a sample.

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
    how_to_test: str = ""
    # Fewer draws give intervals too wide to act on.
    n_draws: int = 8
    shares_draws: bool = False
    is_exhaustive: bool = False
    #: Where all inputs and draws would take more explanations than this, the inputs take turns at the draws.
    most_runs: int = sys.maxsize

    def perturb(self, game: Game, draw: int, rng: np.random.Generator) -> Game:
        """The game under one draw, with the same features and label. All randomness comes from `rng`."""

    def applies_to(self, game: Game) -> bool:
        """Whether an audit of games like this one has this source."""
        return True

    def draws_for(self, game: Game) -> int:
        """How many perturbed games this input gets. A source that gives none to any input is untested."""
        return self.n_draws

    def perturb_all(
        self, games: Sequence[Game], draw: int, rng_for: Callable[[int], np.random.Generator]
    ) -> list[Game]:
        """One draw for many games. `rng_for` takes a game's place among them."""
        return [self.perturb(game, draw, rng_for(i)) for i, game in enumerate(games)]

    def fingerprint(self) -> object:
        """Everything that decides the perturbations: numbers, strings, arrays, tables and functions, in tuples."""
        return self.name, self.n_draws


def in_place_of(clean: Predictor, model: Model) -> Predictor:
    """Another model, with the task and the order of classes of the clean one."""
    return clean if model is clean else as_predictor(model).matching(clean)


class WholeInputs:
    """The whole inputs of games as one batch. Retrained models and other backgrounds get the same, built once."""

    def __init__(self) -> None:
        self._built: dict[tuple[int, ...], Batch] = {}

    def __call__(self, games: Sequence[Game]) -> Batch:
        cut = [(game.shortcut.game if game.shortcut else game).features for game in games]
        key = tuple(map(id, cut))
        if key not in self._built:
            self._built[key] = cut[0].originals(cut)
        return self._built[key]
