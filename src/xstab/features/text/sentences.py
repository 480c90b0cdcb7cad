"""A long text cut into sentences, by Wikimedia's sentencex."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import TYPE_CHECKING

from xstab._checks import require
from xstab._types import Input
from xstab.features.protocol import MAX_FEATURES, Cutter, Features
from xstab.features.text.pairs import Pairs
from xstab.features.text.spans import Span, known_tokens
from xstab.features.text.words import Texts, Words

if TYPE_CHECKING:
    from xstab.features.space import FeatureSpace

# As many sentences as may be features, at 200 characters each. Every query is a copy of the text.
_MAX_CHARACTERS = 200 * MAX_FEATURES
# Wrapped prose fills its lines at least this far. A shorter line before a capital was ended on purpose.
_FULL_LINE = 60
_LINE = re.compile(r"[^\r\n]+")
_LIST_MARK = re.compile(r"\d{1,3}[.)]|[^\w\s]+")
_BULLET = re.compile(r"([-*•–]|\d{1,3}[.)])\s")


class Sentences(Cutter):
    """Score each sentence of a text, or of both sides of a pair. It needs the extra ``xstab[sentences]``.

    Abbreviations and decimals end no sentence. A line break does, unless the text is only wrapped there.

    Parameters
    ----------
    language : str
        The code of the language whose abbreviations are known, such as "de". The full stops of other scripts are
        recognised in any case.

    Examples
    --------
    >>> from xstab.features import FeatureSpace
    >>> FeatureSpace(features=Sentences()).of("Dr. Lee paid $3.50. It was good.").names
    ('Dr. Lee paid $3.50.', 'It was good.')
    """

    def __init__(self, *, language: str = "en") -> None:
        if not isinstance(language, str):
            raise TypeError(f'language must be a code such as "en" or "de"; got {language!r}.')
        self.language = language

    def __repr__(self) -> str:
        return f"Sentences(language={self.language!r})"

    def inputs(self, inputs: object, space: FeatureSpace) -> list[Input]:
        kind = Pairs() if Pairs().recognises(inputs, space) else Texts()
        return kind.inputs(inputs, space)

    def cut(self, x: Input, space: FeatureSpace) -> Features:
        if space.split is not None:
            raise ValueError("split and features=Sentences() both say how to cut the text. Leave one of them out.")
        if Pairs().recognises(x, space):
            return Pairs(pieces=self).cut(x, space)
        text = Texts().text_of(x, space)
        if len(text) > _MAX_CHARACTERS:
            raise ValueError(
                f"The text has {len(text):,} characters, and the limit is {_MAX_CHARACTERS:,}. Shorten it."
            )
        return Words(text, self._spans, space.mask, special_tokens=known_tokens(space.special_tokens))

    def _spans(self, text: str) -> Iterator[Span]:
        sentencex = require("sentencex", "sentences")
        # The library takes no lone surrogate. Each becomes one "?", so that positions are kept.
        text = text.encode(errors="replace").decode()
        for start, end in _blocks(text):
            opened = None
            for piece in filter(None, map(str.strip, sentencex.segment(self.language, text[start:end]))):
                at = text.index(piece, start)
                start = at + len(piece)
                opened = at if opened is None else opened
                # The "1." of a list, or a stray quotation mark, goes with the sentence that follows.
                if start == end or not _LIST_MARK.fullmatch(piece):
                    yield opened, start
                    opened = None


def _blocks(text: str) -> Iterator[Span]:
    """The stretches between those line breaks that end a sentence, without space at their ends."""
    start = end = 0
    previous = ""
    for match in _LINE.finditer(text):
        line = match.group().strip()
        if not line:
            continue
        at = text.index(line, match.start())
        if not (previous and _is_wrapped(previous, text[end:at], line)):
            if previous:
                yield start, end
            start = at
        end = at + len(line)
        previous = line
    if previous:
        yield start, end


def _is_wrapped(line: str, gap: str, following: str) -> bool:
    if gap.count("\n") > 1 or _BULLET.match(following):
        return False
    return following[0].islower() or len(line) >= _FULL_LINE
