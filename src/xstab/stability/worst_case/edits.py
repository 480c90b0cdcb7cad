"""The edits on offer: the candidates, or those of the input's own noise."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from xstab.features import Features
from xstab.game import Game
from xstab.stability.worst_case.candidates import Candidates, offered
from xstab.stability.worst_case.space import EditSet, EditSpace

# More replaced words than this rarely pass for the same text.
_FEW_EDITS = 2
# More than any default budget can explain.
_DRAWS = 500


class Edits(Protocol):
    """Numbered edits of one input."""

    space: EditSpace
    #: Whether each edit changes only the feature that owns it, and the space holds every edit there is.
    by_feature: bool

    def apply(self, edits: EditSet) -> Features: ...


class Replacements(Edits):
    """Each edit gives one feature another content."""

    by_feature = True

    def __init__(self, features: Features, contents: Sequence[Sequence[object]], max_edits: int) -> None:
        self._features = features
        self._edits = [(feature, content) for feature, own in enumerate(contents) for content in own]
        self.space = EditSpace(np.array([feature for feature, _ in self._edits], int), max_edits)

    def apply(self, edits: EditSet) -> Features:
        return self._features.replaced(dict(self._edits[edit] for edit in sorted(edits)))


@dataclass
class Draws(Edits):
    """Each edit is one draw of a noise that cannot list its edits."""

    draw: Callable[[int], Features]
    space = EditSpace(np.zeros(_DRAWS, int), 1)
    by_feature = False

    def apply(self, edits: EditSet) -> Features:
        return self.draw(*edits)


def edits_for(
    game: Game, candidates: Candidates | None, max_edits: int | None, level: float | None, seed: int
) -> Edits:
    features = game.features
    contents: list[list[object]] = [[] for _ in features.names]
    if candidates is not None:
        contents = offered(candidates, features)
        if level is None:
            return Replacements(features, contents, max_edits or _FEW_EDITS)

    noise = features.default_noise([features])
    # A noise whose level is a size keeps an edit small by that. Other edits are small by being few.
    level_is_size = getattr(noise, "level_power", 1) == 1
    if level is not None and not level_is_size:
        raise ValueError("level limits how far a number may move, and this input has none. Use max_edits instead.")
    if level is None:
        if not hasattr(noise, "default_level"):
            raise ValueError(f"The input's noise, {noise!r}, has no default level. Pass level= or candidates=.")
        level = noise.default_level(game.predictor)
    if hasattr(noise, "neighbours"):
        near = noise.neighbours(features, level, game.predictor)
        contents = [[*own, *more] for own, more in zip(contents, near, strict=True)]
        return Replacements(features, contents, max_edits or (game.n_features if level_is_size else _FEW_EDITS))
    if candidates is not None or max_edits is not None:
        raise ValueError(f"The input's noise, {noise!r}, moves all of it at once. Leave out max_edits and candidates.")
    return Draws(lambda i: features.like(noise(game.predictor, features.x, level, np.random.default_rng([seed, i]))[1]))
