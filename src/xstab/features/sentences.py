"""A long text cut into sentences, by Wikimedia's sentencex."""

from __future__ import annotations

import re
from collections.abc import Iterator
from itertools import islice, zip_longest

from xstab._utils.checks import require
from xstab._utils.types import Input
from xstab.features.protocol import (
    MAX_FEATURES,
    Cutter,
    Features,
    Options,
    Span,
    check_size,
)
from xstab.features.text import Texts, Words, each_word, known_tokens

# As many sentences as may be features, at 200 characters each. Every query is a copy of the text.
_MAX_CHARACTERS = 200 * MAX_FEATURES
# Wrapped prose fills its lines this far. A shorter line before a capital, or a longer one, was ended on purpose.
_SHORTEST_WRAPPED = 60
_LONGEST_WRAPPED = 130

_LINE = re.compile(r"\S(?:[^\r\n\u2028\u2029]*\S)?")
_LINE_BREAK = re.compile(r"\r\n|[\r\n\u2028\u2029]")
_FULL_STOP = re.compile(r"[.!?](?!\w)|[。！？।؟]")
_ITEM_NUMBER = re.compile(r"\d{1,3}[.)]")
_BULLET = re.compile(r"([-*•–]|\d{1,3}[.)])\s")
# Thai and Lao have no full stop, and end a sentence or a clause with a space. One beside a repetition mark ends none.
_THAI_STOP = re.compile(r"(?<=[ก-ໍ])(?<![ๆໆ])\s+(?![ๆໆ])(?=[ก-ໍ])")
_LANGUAGE_CODE = re.compile(r"[a-z]{2,3}(-\w+)?")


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

    cuts_texts = True

    def __init__(self, *, language: str = "en") -> None:
        if not isinstance(language, str) or not _LANGUAGE_CODE.fullmatch(language):
            raise ValueError(f'language must be a code such as "en" or "de"; got {language!r}.')
        self.language = language

    def __repr__(self) -> str:
        return f"Sentences(language={self.language!r})"

    def inputs(self, inputs: object, space: Options) -> list[Input]:
        return Texts().inputs(inputs, space)

    def cut(self, x: Input, space: Options) -> Features:
        if space.split is not None:
            raise ValueError("split and features=Sentences() both say how to cut the text. Leave one of them out.")
        text = Texts().text_of(x, space)
        if len(text) > _MAX_CHARACTERS:
            raise ValueError(
                f"The text has {len(text):,} characters, and the limit is {_MAX_CHARACTERS:,}. Shorten it."
            )
        return Words(text, self._spans, space.mask, special_tokens=known_tokens(space.special_tokens))

    def _spans(self, text: str) -> list[Span]:
        # The library takes no lone surrogate. Each becomes one "?", so that positions are kept.
        text = text.encode(errors="replace").decode()
        sentences = (span for block in _blocks(text) for span in self._sentences(text, *block))
        spans = list(islice(sentences, MAX_FEATURES + 1))
        check_size(len(spans), "sentences", r'Shorten it, or pass split=r".+" instead to score its lines.')
        return spans

    def _sentences(self, text: str, start: int, end: int) -> Iterator[Span]:
        """The sentences of one block. The "1." of a list, or a stray quotation mark, goes with the next one."""
        opened = None
        for piece in self._pieces(text[start:end]):
            at = text.index(piece, start)
            start = at + len(piece)
            opened = at if opened is None else opened
            has_words = any(each_word(piece))
            if has_words and (start == end or not _ITEM_NUMBER.fullmatch(piece)):
                yield opened, start
                opened = None

    def _pieces(self, block: str) -> Iterator[str]:
        for sentence in require("sentencex", "sentences").segment(self.language, block):
            yield from filter(None, map(str.strip, _THAI_STOP.split(sentence)))


def _blocks(text: str) -> Iterator[Span]:
    """The stretches between those line breaks that end a sentence, without space at their ends."""
    lines = [match.span() for match in _LINE.finditer(text)]
    # Without any full stop, as in a chat or a list, only the line breaks can end a sentence.
    may_wrap = _FULL_STOP.search(text) is not None
    start = None
    for line, following in zip_longest(lines, lines[1:]):
        start = line[0] if start is None else start
        if following is None or not (may_wrap and _is_wrapped(text, line, following)):
            yield start, line[1]
            start = None


def _is_wrapped(text: str, line: Span, following: Span) -> bool:
    """Whether the line ends only because it is full."""
    start, end = line
    resumed, _ = following
    is_paragraph_end = len(_LINE_BREAK.findall(text, end, resumed)) > 1
    if is_paragraph_end or end - start > _LONGEST_WRAPPED or _BULLET.match(text, resumed):
        return False
    return text[resumed].islower() or end - start >= _SHORTEST_WRAPPED
