"""What `explain_preference` returns."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple

import pandas as pd

from xstab.analogy.explanations.compared import Compared
from xstab.analogy.preferences.question import PreferenceQuestion
from xstab.analogy.reasons.results import Reasons
from xstab.analogy.reasons.wording import Names
from xstab.analogy.sequence import Ranked
from xstab.analogy.words import degree_text, opening, wrapped
from xstab.display import html

if TYPE_CHECKING:
    from matplotlib.axes import Axes


class Similar(NamedTuple):
    """A known preference in which a is like c, and b like d."""

    a: int
    b: int
    similarity: float
    a_name: str
    b_name: str


@dataclass(frozen=True)
class PreferenceAnalogy(Compared):
    """A known preference of row `a` over row `b` that is analogous to the one explained.

    Attributes
    ----------
    a, b : int
        Row positions in the table.
    degree : float
        From 0 to 1.

    Examples
    --------
    >>> from xstab.analogy import explain_preference
    >>> hotels = pd.DataFrame({"price": [80, 120, 100], "stars": [3, 3, 2]}, index=["Adler", "Post", "Krone"])
    >>> print(explain_preference([150, 4], [190, 4], hotels, ranks=[1, 2, 3])[0])  # doctest: +ELLIPSIS
    Adler is preferred to Post, and Adler is to Post as the first item is to the second item. ...
    """

    a: int
    b: int

    @property
    def sentence(self) -> str:
        """The analogy in words, in the table's own names and units."""
        compared = self._comparison
        a, b, c, d = compared.names
        return (
            f"{opening(a)} is preferred to {b}, and {a} is to {b} as {c} is to {d}. "
            f"From {b} to {a}, {compared.differences(1, 0)}. From {d} to {c}, {compared.differences(3, 2)}. "
            + compared.caveat(self.degree)
        )


@dataclass(frozen=True, repr=False)
class PreferenceAnalogies(Ranked[PreferenceAnalogy]):
    """Known preferences analogous to "c is preferred to d", strongest first.

    Attributes
    ----------
    opposing : PreferenceAnalogy
        The strongest analogy for the opposite preference, of d over c.
    support : float
        The share of the `k` strongest analogies in either direction, ties included, that favour c.

    Examples
    --------
    >>> from xstab.analogy import explain_preference
    >>> hotels = pd.DataFrame({"price": [80, 120, 100], "stars": [3, 3, 2]}, index=["Adler", "Post", "Krone"])
    >>> found = explain_preference([150, 4], [190, 4], hotels, ranks=[1, 2, 3], k=1)
    >>> found.support, found[0].degree, found.opposing.degree
    (1.0, 1.0, 0.5)
    """

    opposing: PreferenceAnalogy
    support: float
    _similar: tuple[Similar, ...]
    _question: PreferenceQuestion | None = field(default=None, compare=False)

    @property
    def similar(self) -> pd.DataFrame:
        """The explanation by similarity: known preferences with a like c and b like d.

        A pair's similarity is the smaller of those two.
        """
        return pd.DataFrame([row[:3] for row in self._similar], columns=["a", "b", "similarity"])

    @property
    def finding(self) -> str:
        """In plain words, how far the analogies support the preference."""
        c, d = self._items[0]._comparison.names[2:]
        verdict = "support" if self.support == 1 else "lean towards" if self.support > 0.5 else "do not support"
        return (
            f"The analogies {verdict} preferring {c} to {d}: {self.support:.0%} of the strongest agree. "
            f"The best has degree {degree_text(self._items[0].degree)}, and the best for the opposite "
            f"preference {degree_text(self.opposing.degree)}."
        )

    def reasons(
        self, *, max_columns: int = 3, k: int = 3, names: Names | None = None, noun: str | None = None
    ) -> Reasons:
        """Name the few columns that decide the preference, as `explain_by_analogy` does for a class.

        Columns decide if, with the other item's values in them, the preferred item loses at least two thirds of its
        lead. With a model that is tested on both pairs; otherwise it is learnt from the known preferences.

        Parameters
        ----------
        max_columns, k, names, noun : optional
            As in `explain_by_analogy`.

        Returns
        -------
        Reasons
            In each, row b is preferred to row a, and `c` is the position of the other item if the table has it.

        Examples
        --------
        >>> from xstab.analogy import explain_preference
        >>> hotels = pd.DataFrame({"price": range(60, 200, 5), "stars": [2, 3, 4, 5] * 7})
        >>> found = explain_preference([150, 4], [190, 3], hotels, model=lambda rows: 5 * rows.stars - rows.price)
        >>> found.reasons(noun="hotel")[0].columns
        ('price',)
        """
        if self._question is None:
            raise ValueError("A pickled or copied result keeps neither table nor model. Ask the question again.")
        return self._question.reasons(max_columns, k, names, noun)

    def to_frame(self) -> pd.DataFrame:
        """One row an analogy: row positions and degree."""
        return pd.DataFrame([(item.a, item.b, item.degree) for item in self._items], columns=["a", "b", "degree"])

    def plot(self, ax: Axes | None = None) -> Axes:
        """Draw the profiles of the strongest analogy."""
        return self._items[0].plot(ax)

    def __getstate__(self) -> dict[str, object]:
        """A saved result leaves the user's table and model behind."""
        return {**vars(self), "_question": None}

    def __repr__(self) -> str:
        tables = [f"{title}\n{frame.to_string(index=False)}" for title, frame in self._tables().items()]
        return "\n\n".join([wrapped(self._items[0].sentence, self.finding), *tables])

    def _repr_html_(self) -> str:
        return html.view(
            html.paragraphs([self.finding], "verdict"),
            html.paragraphs([self._items[0].sentence]),
            self._items[0]._comparison.to_html(),
            *(f"<h3>{title}</h3>{html.table(frame)}" for title, frame in self._tables().items()),
        )

    def _tables(self) -> dict[str, pd.DataFrame]:
        analogous = [(degree_text(item.degree), *item._comparison.names[:2]) for item in self._items]
        similar = [(degree_text(similarity), a, b) for _, _, similarity, a, b in self._similar]
        return {
            "Most analogous preferences": pd.DataFrame(analogous, columns=["degree", "preferred", "to"]),
            "Most similar preferences": pd.DataFrame(similar, columns=["similarity", "preferred", "to"]),
        }
