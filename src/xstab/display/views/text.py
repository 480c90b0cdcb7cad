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
        unsure = np.zeros(len(scores), bool) if stderr is None else np.abs(scores) < html.Z_95 * stderr
        return html.scored(self.names, self.gaps, scores, unsure)

    def legend(self, target: str) -> str:
        return (
            f"Blue speaks for {target}, orange italics against it. "
            "A dashed outline means that even the sign is uncertain."
        )


def gaps_around(text: str, spans: np.ndarray) -> list[str]:
    """What stands before, between and after the spans."""
    edges = [0, *spans.ravel().tolist(), len(text)]
    return [text[start:end] for start, end in zip(edges[::2], edges[1::2], strict=True)]
