"""Where the words of a text are, in any script."""

import re
import unicodedata
from collections.abc import Callable, Iterable
from functools import cache
from typing import Any, TypeAlias

import numpy as np

Splitter: TypeAlias = str | re.Pattern[str] | Callable[[str], Iterable[Any]]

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
    category, code = unicodedata.category(char), ord(char)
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


def word_spans(text: str, split: Splitter | None = None) -> np.ndarray:
    """The (start, end) of each word. `split` is a pattern that matches words, or a function that lists them."""
    if split is None:
        spans = [match.span() for match in _WORD.finditer("".join(map(_kind, text)))]
    elif isinstance(split, str | re.Pattern):
        spans = [match.span() for match in re.finditer(split, text)]
    elif callable(split):
        spans = _find_each(split(text), text)
    else:
        raise TypeError(f"split must be a regular expression or a function such as str.split; got {split!r}.")
    return np.array([(start, end) for start, end in spans if text[start:end].strip()], int).reshape(-1, 2)


def _find_each(words: Iterable[Any], text: str) -> list[tuple[int, int]]:
    spans, position = [], 0
    for word in words:
        start, end = (at := text.find(word, position), at + len(word)) if isinstance(word, str) else word
        if start == end:
            continue
        if not position <= start < end <= len(text):
            raise ValueError(
                f"split gave {word!r}, which is not in the text after position {position}. It must return exact "
                "pieces of the text, or (start, end) pairs, in order: no lower-casing and no sub-word markers."
            )
        spans.append((start, end))
        position = end
    return spans
