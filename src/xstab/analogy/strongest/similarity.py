"""The explanation by similarity, and how common close neighbours are beside strong analogies."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from xstab._utils.seeds import stream
from xstab._utils.types import Label
from xstab.analogy.cases.encoding import Encoding
from xstab.analogy.cases.outcomes import Classes
from xstab.analogy.search.index import UNIT
from xstab.analogy.words import degree_text, wrapped
from xstab.display import html, plots
from xstab.display.words import listed

if TYPE_CHECKING:
    from matplotlib.axes import Axes

#: About a minute for one query.
MAX_TRIPLETS = 10**9
_STEPS = 1000  # Thresholds are thousandths.
_BLOCK = 2**18  # Triplets drawn at a time: a few megabytes.
_LINES = {
    "analogy": ("-", "triplets, by degree of analogy"),
    "similarity": (":", "rows, by 1 − mean distance"),
    "similarity_summed": ("--", "rows, by 1 − summed distance"),
}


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
        The query's class, if it is known.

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
    _names: tuple[str, ...] | None  # None names nobody.
    _words: tuple[tuple[Label, str], ...] = ()  # What the user calls some of the classes.

    @property
    def distribution(self) -> dict[Label, float]:
        """The share of the neighbours in each class, largest first."""
        return {label: count / len(self.positions) for label, count in Counter(self.labels or ()).most_common()}

    @property
    def sentence(self) -> str:
        """The explanation in words."""
        which = "has" if self._names is None else f"is {self._names[0]}, with"
        nearest = f"The most similar case {which} similarity {degree_text(self.similarities[0])}"
        if self.labels is None:
            return f"{nearest}."
        counts = Counter(self.labels)
        spread = [f"{n} {'is' if n == 1 else 'are'} in class {self._word(label)}" for label, n in counts.most_common()]
        text = f"{nearest}; its class is {self._word(self.labels[0])}."
        if len(self.labels) > 1:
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
        ax.set(xlabel="similarity to the query", title="The nearest cases")
        return ax

    def __repr__(self) -> str:
        return f"{wrapped(self.sentence)}\n\n{self._table().to_string(index=False)}"

    def _repr_html_(self) -> str:
        return html.view(html.paragraphs([self.sentence]), html.table(self._table()))

    def _table(self) -> pd.DataFrame:
        cases = {"rank": range(1, len(self.positions) + 1)} if self._names is None else {"case": self._names}
        frame = pd.DataFrame({**cases, "similarity": map(degree_text, self.similarities)})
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
        labels=None if classes is None else tuple(classes.names[row_code] for row_code in classes.codes[rows]),
        label=None if classes is None or code is None else classes.names[code],
        _names=encoding.row_names(rows.tolist()),
    )


@dataclass(frozen=True, repr=False)
class Curves:
    """Decumulative distributions: the share at or above each threshold, averaged over queries.

    Attributes
    ----------
    thresholds : tuple of float
        From 0 to 1 in steps of 0.001.
    analogy : tuple of float
        The share of ordered triplets, by degree.
    similarity : tuple of float
        The share of rows, by one minus the mean distance of the features. Like the degree, it is a mean.
    similarity_summed : tuple of float
        The same by one minus the summed (L1) distance, floored at 0.
    exact : bool
        False if triplets were sampled.

    Examples
    --------
    >>> from xstab.analogy import AnalogyTable
    >>> curves = AnalogyTable([[1], [2], [5], [9]]).curves([6])
    >>> float(curves.to_frame().similarity[0.5])
    0.75
    """

    thresholds: tuple[float, ...]
    analogy: tuple[float, ...]
    similarity: tuple[float, ...]
    similarity_summed: tuple[float, ...]
    exact: bool

    def to_frame(self) -> pd.DataFrame:
        """The three curves, indexed by threshold."""
        return pd.DataFrame({name: getattr(self, name) for name in _LINES}, pd.Index(self.thresholds, name="threshold"))

    def plot(self, ax: Axes | None = None) -> Axes:
        """Draw the three curves."""
        ax = plots.axes(ax)
        for colour, (name, (style, title)) in zip(plots.PALETTE, _LINES.items(), strict=False):
            # Everything reaches 0, which would only draw a spike.
            ax.plot(self.thresholds[1:], getattr(self, name)[1:], style, color=colour, label=title)
        ax.set(xlabel="threshold", ylabel="share at or above the threshold", xlim=(0, 1), ylim=(0, 1.02))
        ax.legend(frameon=False)
        return ax

    def __repr__(self) -> str:
        return f"{self._caption()}\n{self._excerpt().to_string(float_format='{:.3g}'.format)}"

    def _repr_html_(self) -> str:
        return html.view(html.paragraphs([self._caption()]), html.table(self._excerpt().reset_index()))

    def _caption(self) -> str:
        return f"Share at or above each threshold, from {'all' if self.exact else 'a sample of the'} triplets"

    def _excerpt(self) -> pd.DataFrame:
        return self.to_frame().loc[[0.5, 0.7, 0.8, 0.9, 0.95, 0.99]]


def measure_curves(encoding: Encoding, queries: np.ndarray, max_triplets: int, seed: int) -> Curves:
    from xstab.analogy.search.loops import triplet_losses

    counts = np.zeros((len(queries), len(_LINES), _STEPS + 1))
    exact = True
    for i, query in enumerate(queries):
        points = encoding.points[(encoding.points != query).any(axis=1)]
        n = len(points)
        if n < 3:
            raise ValueError(f"Curves need three rows that differ from the query; X has {n}.")
        sampled = n * (n - 1) * (n - 2) > max_triplets
        exact = exact and not sampled
        for a, b, c in _drawn(n, max_triplets, stream(seed, i)) if sampled else _every(n):
            counts[i, 0] += _tally(triplet_losses(points, a, b, c, query, encoding.weights, encoding.geometric))
        distance = 1 - encoding.similarity(points, query)
        counts[i, 1] = _tally(np.rint(distance * UNIT).astype(np.int64))
        summed = (distance * np.count_nonzero(encoding.weights)).round(9)
        counts[i, 2] = _tally(np.rint(summed * UNIT).astype(np.int64))

    shares = (counts.cumsum(axis=2) / counts.sum(axis=2, keepdims=True)).mean(axis=0)[:, ::-1]
    analogy, similarity, similarity_summed = map(tuple, shares.tolist())
    return Curves(tuple(step / _STEPS for step in range(_STEPS + 1)), analogy, similarity, similarity_summed, exact)


def _tally(losses: np.ndarray) -> np.ndarray:
    """Count the losses by the number of steps that they take from a degree of 1, rounded up."""
    step = UNIT // _STEPS
    return np.bincount((np.minimum(losses, UNIT) + step - 1) // step, minlength=_STEPS + 1)


def _every(n: int) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    b, c = np.nonzero(~np.eye(n - 1, dtype=bool))
    for a in range(n):
        yield np.full(len(b), a), b + (b >= a), c + (c >= a)


def _drawn(n: int, count: int, rng: np.random.Generator) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    for start in range(0, count, _BLOCK):
        a, b, c = (rng.integers(n - taken, size=min(_BLOCK, count - start)) for taken in range(3))
        c += c >= b  # Each index skips those before it, so the three differ.
        yield a, b + (b >= a), c + (c >= a)
