"""Where the words of a text are, in any script."""

import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache
from itertools import islice
from typing import TypeAlias

import numpy as np

from xstab.features.protocol import MAX_FEATURES, check_size

Span: TypeAlias = tuple[int, int]
Splitter: TypeAlias = str | re.Pattern[str] | Callable[[str], Iterable[str | Span]]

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
    """The tokenizer's own special tokens, or else the usual ones."""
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
