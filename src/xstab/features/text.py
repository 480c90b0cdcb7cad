"""A text as features: its words, by position."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from xstab.features.protocol import Features, InputNoise, NoFeatures
from xstab.features.words import Splitter, is_spaced, word_spans


class NoWords(NoFeatures):
    """There is nothing in the text to explain."""


class Words(Features):
    """Builds the texts in which some words are deleted, or replaced with `mask`."""

    text: str
    spans: np.ndarray

    def __init__(
        self,
        text: str,
        split: Splitter | None = None,
        mask: str | None = None,
        spans: np.ndarray | None = None,
    ) -> None:
        self.text, self.split, self.mask = str(text), split, mask
        self.spans = word_spans(text, split) if spans is None else spans
        if not len(self.spans):
            raise NoWords(f"The text {text[:40]!r} has no words to explain. To score punctuation, pass split=.")
        self.names = tuple(self.x[start:end] for start, end in self.spans.tolist())
        self.gaps = gaps_around(self.x, self.spans)
        self._kept = np.array([word + gap for word, gap in zip(self.names, self.gaps[1:], strict=True)], object)
        self._removed = np.array([self._without(i) for i in range(len(self.names))], object)

    @property
    def x(self) -> str:
        return self.text

    def default_noise(self, others: Sequence[Features]) -> InputNoise:
        from xstab.features.edits import Typos

        return Typos()

    def original(self) -> list[str]:
        return [self.x]

    def build(self, masks: np.ndarray) -> list[str]:
        head = self.gaps[0]
        # One list for each word, not for each mask: thousands of lists would set off the garbage collector.
        columns = np.where(masks, self._kept, self._removed).T.tolist()
        texts = [head + "".join(pieces) for pieces in zip(*columns, strict=True)]
        return texts if self.x[-1].isspace() else [text.rstrip(" ") for text in texts]

    def like(self, x: Any) -> "Words":
        """The same features in a perturbed text."""
        if not isinstance(x, str):
            raise TypeError(f"input_noise must return (model, text) for a text; got a {type(x).__name__}.")
        if x == self.x:
            return self
        in_place = len(x) == len(self.x) and gaps_around(x, self.spans) == self.gaps
        other = Words(x, self.split, self.mask, self.spans if in_place else None)
        if len(other.names) != len(self.names):
            raise ValueError(
                f"input_noise turned {len(self.names)} words into {len(other.names)}. "
                "It must keep every word in its position."
            )
        return other

    def _without(self, i: int) -> str:
        """What stands for word `i` and the gap after it, once the word is removed."""
        before, after = self.gaps[i], self.gaps[i + 1]
        glued_left, glued_right = not before and i > 0, not after and i + 1 < len(self.names)
        if self.mask:
            return " " * glued_left + self.mask + " " * glued_right + after
        if glued_left and glued_right and is_spaced(self.names[i - 1][-1]) and not is_spaced(self.names[i][0]):
            return " "  # Deleting the emoji in "good😀film" must not make "goodfilm".
        # A word takes its space with it, because a doubled space is a token to some models.
        return after.removeprefix(" ") if before.endswith(" ") or (i == 0 and not before) else after


def gaps_around(text: str, spans: np.ndarray) -> list[str]:
    """What stands before, between and after the spans."""
    edges = [0, *spans.ravel().tolist(), len(text)]
    return [text[start:end] for start, end in list(pairwise(edges))[::2]]
