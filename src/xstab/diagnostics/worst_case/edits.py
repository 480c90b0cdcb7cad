"""The edits on offer: the candidates, or those of the input's default noise."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations, product
from typing import TYPE_CHECKING, NamedTuple, Protocol, TypeAlias

import numpy as np

from xstab._utils.checks import is_from
from xstab.features import Features
from xstab.features.input_noise import as_input_noise
from xstab.features.text import each_word
from xstab.game import Game

if TYPE_CHECKING:
    from transformers import FillMaskPipeline, PreTrainedTokenizerBase

Candidates: TypeAlias = Mapping[str, Iterable[object]] | Callable[[str], Iterable[object] | None]

_SUGGESTIONS = 5
# Punctuation, pieces of words and the word itself are dropped from the guesses.
_GUESSES = 4 * _SUGGESTIONS
# The characters shown on each side of a word. At a token each, they still fit BERT's 512.
_CONTEXT = 240


class _Slot(NamedTuple):
    """A word that may be replaced, and what stands around it in its feature. Most often it is the whole feature."""

    feature: int
    word: str
    before: str = ""
    after: str = ""

    def filled(self, content: object) -> object:
        return f"{self.before}{content}{self.after}" if self.before or self.after else content


def offered(candidates: Candidates, features: Features) -> list[list[object]]:
    """For each feature, its distinct candidates, without the content that it has."""
    slots = list(_slots(features))
    offers: list[object]
    if is_from(candidates, "transformers"):
        offers = list(_suggested(candidates, slots, features))
    elif isinstance(candidates, Mapping):
        by_name = {str(name): contents for name, contents in candidates.items()}
        slots += [_Slot(j, name) for j, name in enumerate(features.names)]  # A key may also be a whole sentence.
        offers = [by_name.get(slot.word) for slot in slots]
    elif callable(candidates):
        offers = [candidates(slot.word) for slot in slots]
    else:
        raise TypeError(
            'candidates must be a dict such as {"good": ["fine", "nice"]}, a function from a word to its '
            f'replacements, or a transformers "fill-mask" pipeline; got a {type(candidates).__name__}.'
        )
    distinct: list[dict[object, None]] = [{} for _ in features.names]
    for slot, offer in zip(slots, offers, strict=True):
        distinct[slot.feature].update(dict.fromkeys(map(slot.filled, _listed(offer))))
    contents = [[content for content in found if _is_new(content, j, features)] for j, found in enumerate(distinct)]
    if not any(contents):
        raise ValueError(
            f"candidates offers nothing new for any of {[slot.word for slot in slots[:10]]}. "
            "It is asked for each word or column by name, spelt exactly so."
        )
    return contents


def _slots(features: Features) -> Iterator[_Slot]:
    """Each feature, or each word of one that has several, as a sentence does."""
    for j, name in enumerate(features.names):
        if features.text is None or len(name.split()) == 1:
            yield _Slot(j, name)
        else:
            yield from (_Slot(j, name[start:end], name[:start], name[end:]) for start, end in each_word(name))


def _listed(offer: object) -> list[object]:
    if offer is None:
        return []
    if isinstance(offer, str) or not isinstance(offer, Iterable):
        return [offer]
    # The order of a set of strings changes from run to run, and the search would with it.
    items = sorted(offer, key=repr) if isinstance(offer, set | frozenset) else offer
    return [tuple(item) if isinstance(item, list) else item for item in items]


def _is_new(content: object, feature: int, features: Features) -> bool:
    if features.text is None:
        return bool(features.differs_from(features.replaced({feature: content}))[feature])
    if not isinstance(content, str) or not content.strip():
        raise ValueError(
            f"candidates offers {content!r} for {features.names[feature]!r}. Each replacement must be a word or "
            "phrase, as a string: scores are compared place by place, so no word can be deleted."
        )
    return content != features.names[feature]


def _suggested(pipeline: FillMaskPipeline, slots: list[_Slot], features: Features) -> Iterator[list[str]]:
    """The likeliest other whole words in each slot. They fit the grammar, and may well reverse the meaning."""
    if getattr(pipeline, "task", None) != "fill-mask":
        raise TypeError('To have a model suggest words, pass candidates=transformers.pipeline("fill-mask", model=...).')
    if features.text is None or features.spans is None:
        raise ValueError("A fill-mask pipeline suggests words for a text. For this input, pass candidates as a dict.")
    tokenizer = pipeline.tokenizer
    for slot in slots:
        start = features.spans[slot.feature][0] + len(slot.before)
        end = start + len(slot.word)
        sides = (features.text[max(start - _CONTEXT, 0) : start], features.text[end : end + _CONTEXT])
        left, right = (side.replace(tokenizer.mask_token, "") for side in sides)
        guesses = pipeline(left + tokenizer.mask_token + right, top_k=min(_GUESSES, len(tokenizer)))
        space = " " if left[-1:].isspace() else ""
        words = [guess["token_str"].strip() for guess in guesses if _is_whole_word(guess, space, tokenizer)]
        others = [_in_case_of(slot.word, word) for word in words if word.casefold() != slot.word.casefold()]
        yield list(dict.fromkeys(others))[:_SUGGESTIONS]


def _is_whole_word(guess: Mapping[str, object], space: str, tokenizer: PreTrainedTokenizerBase) -> bool:
    """Some tokenizers mark the ending "ing" only by the lack of a space, so the word must give its token back."""
    word = str(guess["token_str"]).strip()
    return word.isalpha() and tokenizer.encode(space + word, add_special_tokens=False) == [guess["token"]]


def _in_case_of(original: str, word: str) -> str:
    if original.isupper() and len(original) > 1:
        return word.upper()
    return word.capitalize() if original.istitle() else word


#: The numbers of some edits, at most one for each feature.
EditSet: TypeAlias = frozenset[int]


@dataclass(frozen=True, eq=False)
class EditSpace:
    """Every set of 1 to `max_edits` edits. `owners` holds the feature that each edit changes."""

    owners: np.ndarray
    max_edits: int

    @cached_property
    def size(self) -> int:
        by_size = [1] + [0] * min(self.max_edits, len(self._by_feature))
        for edits in self._by_feature:
            for size in range(len(by_size) - 1, 0, -1):
                by_size[size] += by_size[size - 1] * len(edits)
        return sum(by_size[1:])

    def __iter__(self) -> Iterator[EditSet]:
        """Smaller sets first."""
        for size in range(1, min(self.max_edits, len(self._by_feature)) + 1):
            for chosen in combinations(self._by_feature, size):
                yield from map(frozenset, product(*chosen))

    def draw(self, rng: np.random.Generator, size: int | None = None) -> EditSet:
        """A random set of `size` edits, by default of any size."""
        most = min(self.max_edits, len(self._by_feature))
        features = rng.permutation(len(self._by_feature))[: size or rng.integers(1, most + 1)]
        chosen = [self._by_feature[j] for j in features]
        return frozenset(edits[int(share * len(edits))] for edits, share in zip(chosen, rng.random(most), strict=False))

    def neighbours(self, start: EditSet, additions: list[int], rng: np.random.Generator) -> list[EditSet]:
        """The sets with one edit fewer, or with one of `additions`, for which another makes room if need be."""
        found = [start - {edit} for edit in start if len(start) > 1]
        in_place = {self.owners[edit]: edit for edit in start}
        leaving = rng.permutation(sorted(start))[:2].tolist()  # Trying every edit of a large set would take too long.
        for edit in additions:
            if self.owners[edit] in in_place:
                found.append(start - {in_place[self.owners[edit]]} | {edit})
            elif len(start) < self.max_edits:
                found.append(start | {edit})
            else:
                found += [start - {other} | {edit} for other in leaving]
        return found

    def members(self, sets: list[EditSet]) -> np.ndarray:
        """By (set, edit), 1 where the set has the edit."""
        table = np.zeros((len(sets), len(self.owners)))
        rows = np.repeat(np.arange(len(sets)), [len(edits) for edits in sets])
        table[rows, [edit for edits in sets for edit in edits]] = 1
        return table

    @cached_property
    def _by_feature(self) -> list[list[int]]:
        return [np.flatnonzero(self.owners == feature).tolist() for feature in np.unique(self.owners)]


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
        self._edits = [(feature, content) for feature, offers in enumerate(contents) for content in offers]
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

    if (default_noise := features.default_noise([features])) is None:
        raise ValueError("This kind of input has no noise to edit it with. Pass candidates=, and leave level out.")
    noise = as_input_noise(default_noise)
    # A noise whose level is a size keeps an edit small by that. Other edits are small by being few.
    level_is_size = noise.level_power == 1
    if level is not None and not level_is_size:
        raise ValueError("level limits how far a number may move, and this input has none. Use max_edits instead.")
    level = level or noise.default_level(game.predictor)
    if level is None:
        raise ValueError(f"The input's noise, {noise.name}, has no default level. Pass level= or candidates=.")
    if (near := noise.neighbours(features, level, game.predictor)) is not None:
        contents = [[*given, *more] for given, more in zip(contents, near, strict=True)]
        return Replacements(features, contents, max_edits or (game.n_features if level_is_size else _FEW_EDITS))
    if candidates is not None or max_edits is not None:
        raise ValueError(
            f"The input's noise, {noise.name}, moves all of it at once. Leave out max_edits and candidates."
        )
    return Draws(lambda i: features.like(noise(game.predictor, features.x, level, np.random.default_rng([seed, i]))[1]))
