"""What `find_analogies` returns."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple, TypeVar, overload

import numpy as np
import pandas as pd

from xstab._utils.types import Label
from xstab.analogy.strongest.comparison import Compared
from xstab.analogy.words import degree_text, opening, wrapped
from xstab.display import html

if TYPE_CHECKING:
    from matplotlib.axes import Axes

#: A class is singled out when this many of its analogies beat the best of every other class.
CONVINCING_COUNT = 10
_CLASSES_SHOWN = 10  # In a printed result; `evidence` has them all.

Item = TypeVar("Item")


@dataclass(frozen=True, repr=False)
class Ranked(Sequence[Item]):
    """Items, the best first."""

    _items: tuple[Item, ...]

    def __len__(self) -> int:
        return len(self._items)

    @overload
    def __getitem__(self, position: int) -> Item: ...

    @overload
    def __getitem__(self, position: slice) -> tuple[Item, ...]: ...

    def __getitem__(self, position: int | slice) -> Item | tuple[Item, ...]:
        if not self._items and not isinstance(position, slice):
            raise IndexError(self._absence())
        return self._items[position]

    def _absence(self) -> str:
        """What to tell a user who takes an item from an empty result."""
        return "No analogy was found. Print the result to see why."


@dataclass(frozen=True)
class Analogy(Compared):
    """One analogy ``a : b :: c : query``.

    Attributes
    ----------
    a, b, c : int
        Row positions in the table.
    degree : float
        From 0 to 1.
    labels : tuple or None
        The classes of a, b, c and the query.

    Examples
    --------
    >>> from xstab.analogy import find_analogies
    >>> X = pd.DataFrame({"papers": [120, 20, 300, 75], "open": [True, True, False, False]})
    >>> best = find_analogies([200, False], X, list("ABAB"), label="B", versus="A")[0]
    >>> best.a, best.b, best.c, best.degree, best.labels
    (0, 1, 2, 1.0, ('A', 'B', 'A', 'B'))
    """

    a: int
    b: int
    c: int
    labels: tuple[Label, ...] | None

    @property
    def sentence(self) -> str:
        """The analogy in words, in the table's names and units."""
        compared = self._comparison
        a, b, c, d = compared.names
        first = compared.differences(0, 1)
        second = compared.differences(2, 3)
        if self.labels is not None:
            first += _outcome(*self.labels[:2])
            second += _outcome(*self.labels[2:])
        return (
            f"{opening(a)} is to {b} as {c} is to {d}. From {a} to {b}, {first}. From {c} to {d}, {second}. "
            + compared.caveat(self.degree)
        )


class Evidence(NamedTuple):
    """The strongest analogy that would put the query in one class."""

    label: Label
    best: Analogy | None
    exact: bool


@dataclass(frozen=True, repr=False)
class Analogies(Ranked[Analogy]):
    """Analogies for one query, strongest first, with the evidence for the other classes.

    Attributes
    ----------
    label : class
        The class explained; None if the table has no classes.
    exact : bool
        Whether the search was complete. If not, stronger analogies may exist.
    singles_out : bool or None
        Whether ten analogies for `label` are stronger than the best for any other class, by complete
        searches. Copies of a row count once. None if the table has no classes.

    Examples
    --------
    >>> from xstab.analogy import find_analogies
    >>> X = pd.DataFrame({"papers": [120, 20, 300, 75], "open": [True, True, False, False]})
    >>> found = find_analogies([200, False], X, list("ABAB"), label="B", k=2)
    >>> len(found), found.exact, found.singles_out, list(found.rivals)
    (2, True, False, ['A'])
    """

    label: Label
    exact: bool
    _evidence: tuple[Evidence, ...] = ()
    _n_stronger: int = 0
    _label_inferred: bool = False

    @property
    def singles_out(self) -> bool | None:
        if not self._evidence:
            return None
        return self._n_stronger >= CONVINCING_COUNT and all(evidence.exact for evidence in self._evidence)

    @property
    def rivals(self) -> dict[Label, Analogy | None]:
        """The best analogy for each other class, strongest first; None for a class that has none."""
        return {evidence.label: evidence.best for evidence in self._evidence[1:]}

    @property
    def evidence(self) -> pd.DataFrame:
        """Each class's best analogy, that of `label` first, and whether its search was complete."""
        rows = [
            (*((best.degree, best.a, best.b, best.c) if best else (np.nan, None, None, None)), exact)
            for _, best, exact in self._evidence
        ]
        labels = pd.Index([evidence.label for evidence in self._evidence], name="label", tupleize_cols=False)
        frame = pd.DataFrame(rows, labels, ["degree", "a", "b", "c", "exact"])
        return frame.astype(dict.fromkeys("abc", "Int64"))

    @property
    def finding(self) -> str:
        """In plain words, how far the analogies support the class."""
        notes = [self._support()]
        if self._label_inferred and self._items:
            notes.insert(0, f"No class was given, so this explains {self.label}, which has the best analogy.")
        if not (self.exact and all(evidence.exact for evidence in self._evidence)):
            notes.append("The search was cut short, so stronger analogies may exist.")
        return " ".join(notes)

    def to_frame(self) -> pd.DataFrame:
        """One row an analogy: row positions, degree, and the rows' classes."""
        labelled = ["label_a", "label_b", "label_c"] if self._evidence else []
        rows = [(item.a, item.b, item.c, item.degree, *(item.labels or ())[:3]) for item in self._items]
        return pd.DataFrame(rows, columns=["a", "b", "c", "degree", *labelled])

    def plot(self, ax: Axes | None = None) -> Axes:
        """Draw the profiles of the strongest analogy."""
        if not self._items:
            raise ValueError(f"There is nothing to plot. {self.finding}")
        return self._items[0].plot(ax)

    def __repr__(self) -> str:
        if not self._items:
            return wrapped(self.finding)
        tables = [f"{title}\n{frame.to_string(index=False)}" for title, frame in self._tables()]
        return "\n\n".join([wrapped(self._items[0].sentence, self.finding), *tables])

    def _repr_html_(self) -> str:
        parts = [html.paragraphs([self.finding], "verdict")]
        if self._items:
            parts += [html.paragraphs([self._items[0].sentence]), self._items[0]._comparison.to_html()]
            parts += [html.table(frame, title=title) for title, frame in self._tables()]
        return html.view(*parts)

    def _support(self) -> str:
        if not self._items:
            classes = f" whose classes fit the pattern for {self.label}" if self._evidence else ""
            return f"No analogy was found: it takes three rows that differ from the query{classes}."
        if not self._evidence:
            return "The table has no classes, so these analogies compare features only."
        label = self.label
        degree = self._items[0].degree
        best = f"its best ({degree_text(degree)})"
        if len(self._evidence) == 1 or (rival := self._evidence[1].best) is None:
            return f"No analogy was found for any class but {label}, so there is nothing to compare it with."
        other = f"the best for {self._evidence[1].label} ({degree_text(rival.degree)})"
        if self._n_stronger >= CONVINCING_COUNT:
            result = "single out" if self.singles_out else "found so far favour"
            return f"The analogies {result} {label}: its {CONVINCING_COUNT} strongest all beat {other}."
        if self._n_stronger:
            few = f"only {self._n_stronger} of its analogies, not the {CONVINCING_COUNT} required"
            reason = f"{best} beats {other}, but that is true of {few}"
        else:
            reason = f"{best} {'only ties with' if rival.degree == degree else 'is weaker than'} {other}"
        return f"The analogies do not single out {label}: {reason}."

    def _tables(self) -> list[tuple[str, pd.DataFrame]]:
        tables = [("Strongest analogies", pd.DataFrame([_summary(item) for item in self._items]))]
        if len(self._evidence) > 1:
            rows = [{"class": str(label), **_summary(best)} for label, best, _ in self._evidence[:_CLASSES_SHOWN]]
            tables.append(("Best analogy for each class", pd.DataFrame(rows).fillna("")))
        return tables


def _outcome(before: Label, after: Label) -> str:
    return f"; the class stays {after}" if before == after else f"; the class goes from {before} to {after}"


def _summary(analogy: Analogy | None) -> dict[str, str]:
    if analogy is None:
        return {"degree": "none"}
    return {
        "degree": degree_text(analogy.degree),
        **dict(zip("abc", analogy._comparison.titles, strict=False)),
    }
