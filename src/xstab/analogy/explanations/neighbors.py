"""The explanation by similarity, for comparison with analogies."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from xstab._utils.types import Label
from xstab.analogy.cases.classes import Classes
from xstab.analogy.cases.encoding import Encoding
from xstab.analogy.words import degree_text, wrapped
from xstab.display import html, plots
from xstab.display.words import listed

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@dataclass(frozen=True, repr=False)
class Neighbors:
    """The rows most like a query, nearest first.

    Attributes
    ----------
    positions : tuple of int
        Row positions in the table.
    similarities : tuple of float
        From 0 to 1.
    labels : tuple or None
        The rows' classes.
    label : class or None
        The query's own class, if it is known.

    Examples
    --------
    >>> from xstab.analogy import AnalogyTable
    >>> near = AnalogyTable([[1], [2], [5]], list("aab")).find_neighbors([4], k=2)
    >>> near.positions, near.similarities, near.distribution
    ((2, 1), (0.75, 0.5), {'b': 0.5, 'a': 0.5})
    """

    positions: tuple[int, ...]
    similarities: tuple[float, ...]
    labels: tuple[Label, ...] | None
    label: Label
    _names: tuple[str, ...]
    _words: tuple[tuple[Label, str], ...] = ()  # What the user calls some of the classes.

    @property
    def distribution(self) -> dict[Label, float]:
        """The share of the neighbours in each class, largest first."""
        return {label: count / len(self.positions) for label, count in Counter(self.labels or ()).most_common()}

    @property
    def sentence(self) -> str:
        """The explanation in words."""
        nearest = f"The most similar case is {self._names[0]}, with similarity {degree_text(self.similarities[0])}"
        if self.labels is None:
            return f"{nearest}."
        counts = Counter(self.labels)
        spread = [f"{n} {'is' if n == 1 else 'are'} in class {self._word(label)}" for label, n in counts.most_common()]
        text = f"{nearest}; its class is {self._word(self.labels[0])}."
        text += f" Of the {len(self.labels)} most similar, {listed(spread)}."
        if self.label is not None and 2 * counts[self.label] <= len(self.labels):
            text += f" So similar cases do not single out {self._word(self.label)}."
        return text

    def to_frame(self) -> pd.DataFrame:
        """One row a neighbour: its position, similarity and class."""
        frame = pd.DataFrame({"position": self.positions, "similarity": self.similarities})
        return frame if self.labels is None else frame.assign(label=self.labels)

    def plot(self, ax: Axes | None = None) -> Axes:
        """Draw each neighbour's similarity, on one line for each class."""
        lines = list(self.distribution) or [None]
        labels = self.labels or (None,) * len(self.positions)
        ax = plots.axes(ax, (6.4, 1.4 + 0.4 * len(lines)))
        heights = [lines.index(label) for label in labels]
        ax.scatter(self.similarities, heights, s=70, color=plots.PALETTE[0], edgecolors=plots.GREY)
        ticks = [f"{plots.plain(self._word(label))} ({share:.0%})" for label, share in self.distribution.items()]
        ax.set_yticks(range(len(lines)), ticks or [""])
        ax.set_ylim(len(lines) - 0.5, -0.5)
        ax.set(xlabel="similarity to the query", title=f"The {len(labels)} nearest cases")
        return ax

    def __repr__(self) -> str:
        return f"{wrapped(self.sentence)}\n\n{self._table().to_string(index=False)}"

    def _repr_html_(self) -> str:
        return html.view(html.paragraphs([self.sentence]), html.table(self._table()))

    def _table(self) -> pd.DataFrame:
        frame = pd.DataFrame({"case": self._names, "similarity": map(degree_text, self.similarities)})
        return frame if self.labels is None else frame.assign(**{"class": list(map(self._word, self.labels))})

    def _word(self, label: Label) -> str:
        return dict(self._words).get(label, str(label))


def nearest(encoding: Encoding, classes: Classes | None, point: np.ndarray, code: int | None, k: int) -> Neighbors:
    others = np.flatnonzero((encoding.points != point).any(axis=1))
    if not len(others):
        raise ValueError("Every row of X equals the query, so it has no neighbours. Give X other rows.")
    similarity = encoding.similarity(encoding.points, point)
    rows = others[np.argsort(-similarity[others], kind="stable")[:k]]
    return Neighbors(
        positions=tuple(rows.tolist()),
        similarities=tuple(similarity[rows].tolist()),
        labels=None if classes is None else tuple(classes.names[own] for own in classes.codes[rows]),
        label=None if classes is None or code is None else classes.names[code],
        _names=encoding.row_names(rows.tolist()),
    )
