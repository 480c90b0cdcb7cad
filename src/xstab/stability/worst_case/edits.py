"""The edits on offer: the user's, a masked language model's, or those of the input's own noise."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Protocol, TypeAlias

import numpy as np

from xstab._checks import is_from
from xstab.features import Features
from xstab.game import Game
from xstab.stability.worst_case.space import EditSet, EditSpace

if TYPE_CHECKING:
    from transformers import FillMaskPipeline

Candidates: TypeAlias = Mapping[str, Iterable[object]] | Callable[[str], Iterable[object] | None]

# More replaced words than this rarely pass for the same text.
_FEW_EDITS = 2
_SUGGESTIONS = 5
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
    """Each edit is one draw of a noise that cannot list its edits, such as that of pixels."""

    draw: Callable[[int], Features]
    space = EditSpace(np.zeros(_DRAWS, int), 1)
    by_feature = False

    def apply(self, edits: EditSet) -> Features:
        return self.draw(*edits)


def edits_for(game: Game, candidates: Candidates | None, max_edits: int | None, level: float | None, seed: int) -> Edits:
    features = game.features
    contents: list[list[object]] = [[] for _ in features.names]
    if candidates is not None:
        contents = _offered(candidates, features)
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


def _offered(candidates: Candidates, features: Features) -> list[list[object]]:
    """For each feature, its distinct candidates, without the content that it has."""
    if is_from(candidates, "transformers"):
        offers = _suggested(candidates, features)
    elif isinstance(candidates, Mapping):
        by_name = {str(name): contents for name, contents in candidates.items()}
        offers = [by_name.get(name) for name in features.names]
    elif callable(candidates):
        offers = [candidates(name) for name in features.names]
    else:
        raise TypeError(
            'candidates must be a dict such as {"good": ["fine", "nice"]}, a function from a word to its '
            f'replacements, or a transformers "fill-mask" pipeline; got a {type(candidates).__name__}.'
        )
    contents = [
        [content for content in _listed(offer) if features.differs_from(features.replaced({j: content}))[j]]
        for j, offer in enumerate(offers)
    ]
    if not any(contents):
        raise ValueError(
            f"candidates offers nothing new for any of {list(features.names[:10])}. "
            "It is asked for each word or column by name, spelt exactly so."
        )
    return contents


def _listed(offer: object) -> list[object]:
    if offer is None:
        return []
    if isinstance(offer, str) or not isinstance(offer, Iterable):
        return [offer]
    # The order of a set of strings changes from run to run, and the search would with it.
    return sorted(offer, key=repr) if isinstance(offer, set | frozenset) else list(dict.fromkeys(offer))


def _suggested(pipeline: FillMaskPipeline, features: Features) -> list[list[str]]:
    """The likeliest other whole words in each word's place. They fit the grammar, and may well reverse the meaning."""
    if getattr(pipeline, "task", None) != "fill-mask":
        raise TypeError('To have a model suggest words, pass candidates=transformers.pipeline("fill-mask", model=...).')
    if features.text is None:
        raise ValueError("A fill-mask pipeline suggests words for a text. For this input, pass candidates as a dict.")
    suggestions = []
    for j, name in enumerate(features.names):
        masked = features.replaced({j: pipeline.tokenizer.mask_token}).text
        # Ask for more than are kept, because punctuation and pieces of words are dropped.
        words = [guess["token_str"].strip() for guess in pipeline(masked, top_k=4 * _SUGGESTIONS)]
        words = [word for word in words if word.isalpha() and word.casefold() != name.casefold()]
        suggestions.append([word.capitalize() if name.istitle() else word for word in words[:_SUGGESTIONS]])
    return suggestions
