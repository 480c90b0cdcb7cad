"""A text as features: its words, by position."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from xstab._utils.tables import as_table, is_frame
from xstab._utils.types import Input
from xstab.display.views import TextView, gaps_around
from xstab.features.protocol import Features, InputNoise, Kind, NoFeatures, is_missing
from xstab.features.text.spans import Splitter, is_spaced, word_spans
from xstab.features.text.typos import Typos

if TYPE_CHECKING:
    from xstab.features.space import FeatureSpace

PAIR_ADVICE = 'For a pair of texts pass {"text": first, "text_pair": second}'
# A number takes eight bytes, and a character mostly one.
_CHARACTERS_PER_CELL = 8


class NoWords(NoFeatures):
    """There is nothing in the text to explain."""


class Texts(Kind):
    """Cuts a text into its words."""

    def recognises(self, inputs: object, space: FeatureSpace) -> bool:
        return isinstance(inputs, str) or (space.background is None and _texts_in(inputs) is not None)

    def inputs(self, inputs: object, space: FeatureSpace) -> list[Input]:
        if isinstance(inputs, tuple) and len(inputs) == 2:
            raise TypeError(
                f"A tuple of two texts is ambiguous. {PAIR_ADVICE}, or features=xstab.features.Pairs(). "
                "For two separate texts pass a list."
            )
        texts = _texts_in(inputs)
        if texts is None:
            raise TypeError(f"inputs must be a text or a list of texts; got a {type(inputs).__name__}.")
        return list(texts)

    def cut(self, x: Input, space: FeatureSpace) -> Features:
        return Words(self.text_of(x, space), space.split, space.mask, special_tokens=space.special_tokens)

    def text_of(self, x: Input, space: FeatureSpace) -> str:
        """The one text in `x`, which may be a row of one column."""
        if space.background is not None:
            raise ValueError("background is for table rows, but x is a text. Leave it out, or pass mask=.")
        texts = _texts_in(x)
        if texts is None:
            raise TypeError(f"x must be a text; got a {type(x).__name__}.")
        if len(texts) > 1 or isinstance(x, list | tuple):
            raise TypeError(
                f"x is a list of strings. Pass one text, or pass them all to audit. {PAIR_ADVICE}, "
                "or features=xstab.features.Pairs(). A row needs background."
            )
        return texts[0]


class Words(Features):
    """The words of a text. Each mask becomes the text in which some words are deleted, or replaced with `mask`.

    Parameters
    ----------
    text : str
        The whole text.
    split : str or callable, optional
        A pattern that matches words, or a function that lists them.
    mask : str, optional
        What replaces a removed word.
    spans : ndarray, optional
        Each word's (start, end), if they are known already.
    special_tokens : sequence of str
        Pieces of text that are never features, and stay in every text.

    Examples
    --------
    >>> Words("a good film").build(np.array([[True, False, True]]))
    ['a film']
    """

    text: str
    spans: np.ndarray

    def __init__(
        self,
        text: str,
        split: Splitter | None = None,
        mask: str | None = None,
        spans: np.ndarray | None = None,
        *,
        special_tokens: Sequence[str] = (),
    ) -> None:
        self.text = str(text)
        self.split = split
        self.mask = mask
        self.special_tokens = special_tokens
        self.spans = word_spans(text, split, special_tokens) if spans is None else spans
        if not len(self.spans):
            raise NoWords(f"The text {text[:40]!r} has no words to explain. To score punctuation, pass split=.")
        self.names = tuple(self.text[start:end] for start, end in self.spans.tolist())
        self.gaps = gaps_around(self.text, self.spans)

    @property
    def x(self) -> str:
        return self.text

    @property
    def cells_per_input(self) -> int:
        return max(len(self.names), cells_in(self.text))

    def view(self) -> TextView:
        return TextView(self.names, tuple(self.gaps))

    def default_noise(self, others: Sequence[Features]) -> InputNoise:
        return Typos()

    def original(self) -> list[str]:
        return [self.text]

    def build(self, masks: np.ndarray) -> list[str]:
        head = self.gaps[0]
        # One list for each word, not for each mask: thousands of lists would set off the garbage collector.
        columns = np.where(masks, self._kept, self._removed).T.tolist()
        texts = [head + "".join(pieces) for pieces in zip(*columns, strict=True)]
        return texts if self.text[-1].isspace() else [text.rstrip(" ") for text in texts]

    def like(self, x: Input) -> Words:
        """The same features in a perturbed text."""
        if not isinstance(x, str):
            raise TypeError(f"input_noise must return (model, text) for a text; got a {type(x).__name__}.")
        if x == self.text:
            return self
        in_place = len(x) == len(self.text) and gaps_around(x, self.spans) == self.gaps
        other = Words(x, self.split, self.mask, self.spans if in_place else None, special_tokens=self.special_tokens)
        if len(other.names) != len(self.names):
            raise ValueError(
                f"input_noise turned {len(self.names)} words into {len(other.names)}. "
                "It must keep every word in its position."
            )
        return other

    def replaced(self, edits: Mapping[int, object]) -> Words:
        names = [str(edits.get(j, name)) for j, name in enumerate(self.names)]
        pieces = [piece for pair in zip(self.gaps, names, strict=False) for piece in pair]
        spans = np.cumsum([len(piece) for piece in pieces]).reshape(-1, 2)
        text = "".join(pieces) + self.gaps[-1]
        return Words(text, self.split, self.mask, spans, special_tokens=self.special_tokens)

    @cached_property
    def _kept(self) -> np.ndarray:
        return np.array([word + gap for word, gap in zip(self.names, self.gaps[1:], strict=True)], object)

    @cached_property
    def _removed(self) -> np.ndarray:
        return np.array([self._without(i) for i in range(len(self.names))], object)

    def _without(self, i: int) -> str:
        """What stands for word `i` and the gap after it, once the word is removed."""
        before = self.gaps[i]
        after = self.gaps[i + 1]
        glued_left = not before and i > 0
        glued_right = not after and i + 1 < len(self.names)
        if self.mask:
            return (" " if glued_left else "") + self.mask + (" " if glued_right else after)
        if glued_left and glued_right and is_spaced(self.names[i - 1][-1]) and not is_spaced(self.names[i][0]):
            return " "  # Deleting the emoji in "good😀film" must not make "goodfilm".
        # A word takes its space with it, because a doubled space is a token to some models.
        return after.removeprefix(" ") if before.endswith(" ") or (i == 0 and not before) else after


def cells_in(text: str) -> int:
    """How many numbers take as much memory as the text."""
    return len(text) // _CHARACTERS_PER_CELL


def _texts_in(inputs: object) -> list[str] | None:
    """The texts of a string, a flat collection or a table of one column, with "" for missing ones; else None."""
    if isinstance(inputs, str):
        return [inputs]
    shape = getattr(inputs, "shape", None)
    if isinstance(inputs, Mapping):
        items = list(inputs.values()) if len(inputs) == 1 else []
    elif is_frame(inputs):
        items = pd.DataFrame(as_table(inputs, "inputs")).iloc[:, 0].tolist() if shape and shape[1] == 1 else []
    else:
        items = list(inputs) if isinstance(inputs, Iterable) and (shape is None or len(shape) == 1) else []
    if any(isinstance(item, str) for item in items) and all(map(_is_text_or_missing, items)):
        return [str(item) if isinstance(item, str) else "" for item in items]
    return None


def _is_text_or_missing(item: object) -> bool:
    return isinstance(item, str) or is_missing(item)
