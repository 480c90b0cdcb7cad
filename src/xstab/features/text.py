"""A text as features: where its words are in any script, how they are removed, and typos as its noise."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cache, cached_property, partial
from itertools import islice
from typing import NamedTuple

import numpy as np
import pandas as pd

from xstab._utils.checks import one_of, real_number
from xstab._utils.seeds import Rng
from xstab._utils.tables import SIDES, as_table, is_frame, is_missing
from xstab._utils.types import Input, Model
from xstab.display.views import TextView, gaps_around
from xstab.features.following import followed
from xstab.features.input_noise import Branch, InputNoise, forced_edits, percent
from xstab.features.protocol import (
    MAX_FEATURES,
    Features,
    Kind,
    NoFeatures,
    Options,
    Span,
    Splitter,
    check_size,
)
from xstab.models.predictor import Predictor

# In any language this many characters hold too many words, so that the rest of a huge text need not be read.
_FIRST_LOOK = 40 * MAX_FEATURES

# A model inside a plain function does not name its special tokens, and nobody means "SEP" or "s" as a word.
_USUAL_TOKENS = ("[CLS]", "[SEP]", "<s>", "</s>", "<|endoftext|>")

_UNSPACED = (
    "CJK",
    "IDEOGRAPHIC",
    "HIRAGANA",
    "KATAKANA",
    "HALFWIDTH KATAKANA",
    "THAI",
    "LAO",
    "KHMER",
    "MYANMAR",
    "TIBETAN",
    "BOPOMOFO",
    "YI ",
    "TAI ",
    "NEW TAI LUE",
    "JAVANESE",
    "BALINESE",
)
# Over the alphabet of `_kind`: a word, with "don't" and "3.5" whole; one unspaced character; a flag; an emoji.
_WORD = re.compile(r"[ad](?:[admj]|'(?=a)|(?<=d)\.(?=d))*|c[mj]*|ff?|em*(?:jem*)*")


@cache
def _kind(char: str) -> str:
    """One letter for a character's part in a word, since `re` knows no Unicode categories."""
    category = unicodedata.category(char)
    code = ord(char)
    if char in "'’":
        return "'"
    if char in ".,":
        return "."
    if char in "\u200c\u200d\xad":
        return "j"
    if category[0] == "M" or 0x1F3FB <= code <= 0x1F3FF or 0xE0020 <= code <= 0xE007F:
        return "m"  # Marks, skin tones and tags belong to the character before them.
    if 0x1F1E6 <= code <= 0x1F1FF:
        return "f"
    if category == "So" or 0x1F000 <= code <= 0x1FAFF:
        return "e"
    if category[0] == "N":
        return "d"
    if category[0] == "L" or char == "_":
        return "c" if unicodedata.name(char, "").startswith(_UNSPACED) else "a"
    return " "


def is_spaced(char: str) -> bool:
    """Whether the character would join its neighbour's word if nothing stood between them."""
    return _kind(char) in "ad"


def word_spans(text: str, split: Splitter | None = None, special_tokens: Sequence[str] = ()) -> np.ndarray:
    """The (start, end) of each word. `split` is a pattern that matches words, or a function that lists them.

    A text with too many words is refused as soon as that is known.
    """
    if len(text) > _FIRST_LOOK:
        start = text[:_FIRST_LOOK]
        _within_limit(filter(_is_piece, split(start)) if callable(split) else each_word(start, split, special_tokens))
    return np.array(_within_limit(each_word(text, split, special_tokens)), int).reshape(-1, 2)


def each_word(text: str, split: Splitter | None = None, special_tokens: Sequence[str] = ()) -> Iterator[Span]:
    """The words one by one, however many. None holds a special token or reaches across one."""
    for offset, stop in _between_tokens(text, special_tokens if split else known_tokens(special_tokens)):
        part = text[offset:stop]
        yield from ((offset + start, offset + end) for start, end in _split(part, split) if part[start:end].strip())


def known_tokens(special_tokens: Sequence[str]) -> Sequence[str]:
    """The tokenizer's special tokens, or else the usual ones."""
    return special_tokens or _USUAL_TOKENS


def _between_tokens(text: str, special_tokens: Sequence[str]) -> list[Span]:
    present = sorted((token for token in special_tokens if token and token in text), key=len, reverse=True)
    # A token made of letters alone, such as UNK, is not to be found inside UNKNOWN.
    pattern = "|".join(rf"\b{token}\b" if token.isalnum() else re.escape(token) for token in present)
    edges = [edge for match in re.finditer(pattern, text) for edge in match.span()] if present else []
    return list(zip([0, *edges[1::2]], [*edges[::2], len(text)], strict=True))


def _split(text: str, split: Splitter | None) -> Iterator[Span]:
    if split is None:
        return (match.span() for match in _WORD.finditer("".join(map(_kind, text))))
    if isinstance(split, str | re.Pattern):
        return (match.span() for match in re.finditer(split, text))
    if callable(split):
        return _find_each(split(text), text)
    raise TypeError(f"split must be a regular expression or a function such as str.split; got {split!r}.")


def _is_piece(word: str | Span) -> bool:
    return not isinstance(word, str) or bool(word.strip())


def _within_limit(words: Iterable[str | Span]) -> list[str | Span]:
    first = list(islice(words, MAX_FEATURES + 1))
    check_size(len(first), "words", "Shorten it, or pass features=xstab.features.Sentences() for larger pieces.")
    return first


def _find_each(words: Iterable[str | Span], text: str) -> Iterator[Span]:
    position = 0
    for word in words:
        if isinstance(word, str):
            start = text.find(word, position)
            end = start + len(word)
        else:
            start, end = word
        if start == end:
            continue
        if not position <= start < end <= len(text):
            raise ValueError(
                f"split gave {word!r}, which is not in the text after position {position}. It must return exact "
                "pieces of the text, or (start, end) pairs, in order: no lower-casing and no sub-word markers."
            )
        yield start, end
        position = end


class _Word(NamedTuple):
    side: str
    start: int
    end: int


class Typos(InputNoise):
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

    def describe(self, level: float, model: Model = None) -> str:
        """The level in words."""
        return f"a typo in {percent(level)} of the words"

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


def _is_misspelt(clean: str, noisy: str) -> bool:
    """Whether a word or a sentence has had nothing worse than a typo in each word."""
    if clean == noisy or len(clean) != len(noisy):
        return clean == noisy
    words = ((clean[start:end], noisy[start:end]) for start, end in each_word(clean))
    return all(old == new or new in _typos_of(old) for old, new in words)


def _typos_of(word: str) -> list[str]:
    swaps = [i for i in range(len(word) - 1) if word[i : i + 2].isalnum() and word[i] != word[i + 1]]
    return [word[:i] + word[i + 1] + word[i] + word[i + 2 :] for i in swaps] or [_neighbour(word[0]) + word[1:]]


def _neighbour(char: str) -> str:
    nearby = (chr(ord(char) + step) for step in (1, -1))
    return next((other for other in nearby if unicodedata.category(other) == unicodedata.category(char)), char)


PAIR_ADVICE = 'For a pair of texts pass {"text": first, "text_pair": second}'
# A number takes eight bytes, and a character mostly one.
_CHARACTERS_PER_CELL = 8


class Texts(Kind):
    """Cuts a text into its words."""

    def recognises(self, inputs: object, space: Options) -> bool:
        return isinstance(inputs, str) or (space.background is None and _texts_in(inputs) is not None)

    def inputs(self, inputs: object, space: Options) -> list[Input]:
        if isinstance(inputs, tuple) and len(inputs) == 2:
            raise TypeError(
                f"A tuple of two texts is ambiguous. {PAIR_ADVICE}, or features=xstab.features.Pairs(). "
                "For two separate texts pass a list."
            )
        texts = _texts_in(inputs)
        if texts is None:
            raise TypeError(f"inputs must be a text or a list of texts; got a {type(inputs).__name__}.")
        return list(texts)

    def cut(self, x: Input, space: Options) -> Features:
        return Words(self.text_of(x, space), space.split, space.mask, special_tokens=space.special_tokens)

    def text_of(self, x: Input, space: Options) -> str:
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
            raise NoFeatures(f"The text {text[:40]!r} has no words to explain. To score punctuation, pass split=.")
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

    def like(self, x: Input) -> Features:
        """The same features in a perturbed text, wherever they have moved."""
        if not isinstance(x, str):
            raise TypeError(f"input_noise must return (model, text) for a text; got a {type(x).__name__}.")
        if x == self.text:
            return self
        cut = partial(Words, x, self.split, self.mask, special_tokens=self.special_tokens)
        # A typo may hide a word or a sentence's end from the splitter, so the old spans are tried first.
        in_place = cut(self.spans) if len(x) == len(self.text) and gaps_around(x, self.spans) == self.gaps else None
        has_typos = in_place is not None and all(map(_is_misspelt, self.names, in_place.names))
        other = in_place if in_place is not None and has_typos else cut()
        if len(other.names) == len(self.names):
            return followed(self, other, _is_misspelt)
        if in_place is None:
            raise ValueError(
                f"input_noise turned {len(self.names)} words into {len(other.names)}. "
                "It may edit and move words, but must neither add nor drop any."
            )
        return in_place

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
