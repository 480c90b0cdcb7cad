"""The view that suits any kind of input: a table of names and scores."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from typing import TYPE_CHECKING, ClassVar, Self

import numpy as np

from xstab.display import html, plots

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@dataclass(frozen=True)
class View:
    """Draws scores on an input. A subclass adds fields that JSON can hold: strings, numbers and tuples of them."""

    names: tuple[str, ...]

    #: Whether `html` prints the scores as numbers, so that no table need follow it.
    lists_scores: ClassVar[bool] = True
    #: Whether `plot` draws the input itself, rather than bars.
    has_picture: ClassVar[bool] = False
    _by_name: ClassVar[dict[str, type[View]]] = {}

    def __init_subclass__(cls) -> None:
        View._by_name[cls.__name__] = cls

    @property
    def labels(self) -> tuple[str, ...]:
        """What to call each feature in a plot or a sentence, such as "age = 31"."""
        return self.names

    def short_labels(self, width: int) -> list[str]:
        """The labels, each on one line of at most `width` characters."""
        return [plots.one_line(label, width) for label in self.labels]

    def take(self, order: np.ndarray) -> Self:
        """The view for scores in another order."""
        return replace(self, names=tuple(self.names[j] for j in order.tolist()))

    def html(self, scores: np.ndarray, stderr: np.ndarray | None = None, *, k: int = 10) -> str:
        """The scores on the input. Where that is a table, it lists the `k` of largest magnitude."""
        return html.score_table({"feature": self.names}, scores, stderr, k)

    def legend(self, target: str) -> str:
        """How to read `html`, for scores that explain `target`."""
        return f"Blue speaks for {target}, orange against it."

    def plot(
        self, scores: np.ndarray, stderr: np.ndarray | None = None, *, k: int = 15, ax: Axes | None = None
    ) -> Axes:
        """Bars for the `k` scores of largest magnitude, with 95% intervals."""
        shown = html.largest(scores, k)
        errors = np.zeros(len(scores)) if stderr is None else html.Z_95 * stderr
        labels = self.short_labels(plots.LABEL_WIDTH)
        return plots.score_bars([labels[j] for j in shown], scores[shown], errors[shown], ax)

    def to_plain(self) -> dict[str, object]:
        """The view as JSON data."""
        values = {field.name: getattr(self, field.name) for field in fields(self)}
        plain = {name: list(value) if isinstance(value, tuple) else value for name, value in values.items()}
        return {"kind": type(self).__name__, **plain}

    @staticmethod
    def from_plain(plain: Mapping[str, object]) -> View:
        """The view that `to_plain` described, or the default one if its class is not loaded."""
        kind = View._by_name.get(str(plain["kind"]), View)
        values = {field.name: plain[field.name] for field in fields(kind) if field.name in plain}
        frozen: dict = {name: tuple(value) if isinstance(value, list) else value for name, value in values.items()}
        return kind(**frozen)
