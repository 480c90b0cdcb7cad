"""Input noise for texts that edits the text itself, and so suits any model."""

import unicodedata
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from xstab._utils.checks import one_of, real_number
from xstab._utils.seeds import Rng
from xstab._utils.tables import SIDES
from xstab._utils.types import Input, Model
from xstab.features.chances import forced_edits, percent
from xstab.features.protocol import Branch, Features
from xstab.features.text.spans import each_word
from xstab.models import Predictor


class _Word(NamedTuple):
    side: str
    start: int
    end: int


class Typos:
    """Input noise for texts. The level is each word's chance of a typo, 2% by default.

    A typo swaps two neighbouring letters. A word with none to swap has a letter replaced by the next one in
    its script. Every word keeps its length and its position, and a tokenizer's special tokens stay as they are.

    Parameters
    ----------
    fixed : {"text", "text_pair"}, optional
        The side of a pair that gets no typos.

    Examples
    --------
    >>> Typos()(None, "a good film", 0.5, 0)[1]
    'a ogod film'
    """

    level_range = (1e-2, 1.0)
    level_power = 2

    def __init__(self, *, fixed: str | None = None) -> None:
        self._fixed = one_of("fixed", fixed, (None, *SIDES))

    def __repr__(self) -> str:
        return "Typos()" if self._fixed is None else f"Typos(fixed={self._fixed!r})"

    def __call__(self, model: Model, x: Input, level: float, rng: Rng) -> tuple[Model, Input]:
        """The model as it is, and the text or pair with one draw of typos."""
        words = self._words(model, x, level)
        luck, places = np.random.default_rng(rng).random((len(words), 2)).T
        return model, _with_typos(x, words, luck < level, places)

    def branches(self, model: Model, x: Input, level: float, rng: Rng) -> list[Branch]:
        """One draw with at least one typo, weighted by the chance of that."""
        words = self._words(model, x, level)
        generator = np.random.default_rng(rng)
        places = generator.random(len(words))
        made, chance = forced_edits(np.full(len(words), float(level)), generator)
        edited = _with_typos(x, words, made, places)
        return [Branch(edited, chance, edited)] if chance else []

    def neighbours(self, features: Features, level: float, model: Model = None) -> list[list[object]]:
        """For each feature, all that one typo can make of it."""
        return [
            [name[:start] + typo + name[end:] for start, end in each_word(name) for typo in _typos_of(name[start:end])]
            for name in features.names
        ]

    def default_level(self, model: Model) -> float:
        """About the rate of typos in unchecked typing."""
        return 0.02

    def describe(self, level: float) -> str:
        """The level in words."""
        return f"a {percent(level)} chance of a typo in each word"

    def unperturbed(self, x: Input) -> tuple[str, ...]:
        """Any word can get a typo."""
        return ()

    def fingerprint(self) -> object:
        """Everything that decides the draws."""
        return "Typos", self._fixed

    def _words(self, model: Model, x: Input, level: float) -> list[_Word]:
        real_number("The level of Typos", level, 0, 1)
        special_tokens = model.special_tokens if isinstance(model, Predictor) else ()
        sides = _sides_of(x)
        return [
            _Word(side, start, end)
            for side, text in sides.items()
            if side != self._fixed or len(sides) == 1
            for start, end in each_word(text, None, special_tokens)
        ]


def _sides_of(x: Input) -> dict[str, str]:
    if isinstance(x, str):
        return {SIDES[0]: x}
    if isinstance(x, Mapping) and set(x) == set(SIDES):
        return {side: x[side] for side in SIDES}
    raise TypeError("Typos is for texts. For table rows use xstab.noise.GaussianNoise(background).")


def _with_typos(x: Input, words: list[_Word], made: np.ndarray, places: np.ndarray) -> Input:
    sides = _sides_of(x)
    for i in np.flatnonzero(made).tolist():
        side, start, end = words[i]
        text = sides[side]
        typos = _typos_of(text[start:end])
        sides[side] = text[:start] + typos[int(places[i] * len(typos))] + text[end:]
    return sides[SIDES[0]] if isinstance(x, str) else sides


def _typos_of(word: str) -> list[str]:
    swaps = [i for i in range(len(word) - 1) if word[i : i + 2].isalnum() and word[i] != word[i + 1]]
    return [word[:i] + word[i + 1] + word[i] + word[i + 2 :] for i in swaps] or [_neighbour(word[0]) + word[1:]]


def _neighbour(char: str) -> str:
    nearby = (chr(ord(char) + step) for step in (1, -1))
    return next((other for other in nearby if unicodedata.category(other) == unicodedata.category(char)), char)
