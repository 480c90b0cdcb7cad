"""A text, with its words shaded by score."""

from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np

from xstab.display import html
from xstab.display.views.view import View


@dataclass(frozen=True)
class TextView(View):
    """Pieces of a text, with the `gaps` before, between and after them."""

    gaps: tuple[str, ...]

    lists_scores: ClassVar[bool] = False

    @classmethod
    def of(cls, text: str, spans: np.ndarray) -> Self:
        """The view of a text whose pieces are at `spans`."""
        return cls(tuple(text[start:end] for start, end in spans.tolist()), tuple(gaps_around(text, spans)))

    def html(self, scores: np.ndarray, stderr: np.ndarray | None = None, *, k: int = 10) -> str:
        return html.scored(html.shaded(self.names, scores, stderr), self.gaps)

    def legend(self, target: str) -> str:
        return (
            f"Blue speaks for {target}, orange italics against it. "
            "A dashed outline means that even the sign is uncertain."
        )


@dataclass(frozen=True)
class PairView(TextView):
    """Two texts under their `titles`. They stand on a line each, and the first has `boundary` characters."""

    titles: tuple[str, ...]
    boundary: int

    @property
    def labels(self) -> tuple[str, ...]:
        n_first, _ = self._line_break()
        if n_first in (0, len(self.names)):
            return self.names
        first, second = self.titles
        return tuple(f"{first if j < n_first else second}: {name}" for j, name in enumerate(self.names))

    def html(self, scores: np.ndarray, stderr: np.ndarray | None = None, *, k: int = 10) -> str:
        n_first, at = self._line_break()
        gap = self.gaps[n_first]
        gaps = (*self.gaps[:n_first], gap[:at]), (gap[at + 1 :], *self.gaps[n_first + 1 :])
        words = html.shaded(self.names, scores, stderr)
        texts = map(html.scored, (words[:n_first], words[n_first:]), gaps)
        titles = (html.paragraphs([title], "note side") for title in self.titles)
        return "".join(title + text for title, text in zip(titles, texts, strict=True))

    def _line_break(self) -> tuple[int, int]:
        """The gap in which the first text ends, and how far into it."""
        position = self.boundary
        for j, name in enumerate(self.names):
            if position <= len(self.gaps[j]):
                return j, position
            position -= len(self.gaps[j]) + len(name)
        return len(self.names), position


def gaps_around(text: str, spans: np.ndarray) -> list[str]:
    """What stands before, between and after the spans."""
    edges = [0, *spans.ravel().tolist(), len(text)]
    return [text[start:end] for start, end in zip(edges[::2], edges[1::2], strict=True)]
