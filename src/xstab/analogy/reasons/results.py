"""What `explain_by_analogy` returns."""

from __future__ import annotations

import textwrap
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pandas as pd

from xstab._utils.checks import whole_number
from xstab._utils.seeds import Rng, as_seed, stream
from xstab._utils.types import Label, Model, TableLike
from xstab.analogy.cases.encoding import Column, Layout
from xstab.analogy.reasons.contrasts import Contrast
from xstab.analogy.reasons.pairs import Side, Support, base_rate, measure_support
from xstab.analogy.reasons.search import ReasonSearch
from xstab.analogy.reasons.stability import ReasonStability, measure_stability
from xstab.analogy.strongest.results import Ranked
from xstab.analogy.strongest.similarity import Neighbors
from xstab.analogy.words import bullet, wrapped
from xstab.display import html, plots
from xstab.display.words import listed

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# Each column takes a band of this many lines: its title, the two pairs, and a gap.
_BAND = 3.4
_INCHES_A_LINE = 0.46
# A column's range spans [0, 1]. The labels point outwards, into this much room on either side.
_MARGIN = 0.7
_LABEL_WIDTH = 36
_TITLE_WIDTH = 72
_PAIRS = ((3, 2), (1, 0))  # The query with c, then b with a.

_MAX_RESAMPLES = 1_000


class Strip(NamedTuple):
    """One deciding column. `places` and `texts` are those of a, b, c and the query.

    Places lie between 0 and 1, for the column's two `ends`. Labels and missing values have no scale, and no ends.
    """

    title: str
    places: tuple[float, ...]
    texts: tuple[str, ...]
    ends: tuple[str, ...]

    @property
    def difference(self) -> str:
        return f"{self.texts[3]} against {self.texts[2]}"


def plot_pairs(strips: Sequence[Strip], cases: Sequence[str], title: str, ax: Axes | None) -> Axes:
    """For each column, a line for each pair, between its two values. `cases` name a, b, c and the query."""
    ax = plots.axes(ax, (8.0, 0.7 + _INCHES_A_LINE * _BAND * len(strips)))
    for band, strip in enumerate(_facing_alike(strips)):
        top = band * _BAND
        ax.text(0.5, top - 0.1, plots.plain(strip.title, _TITLE_WIDTH), ha="center", va="center", weight="bold")
        if strip.ends:
            _draw_range(ax, strip.ends, top)
        for line, pair in enumerate(_PAIRS, start=1):
            places = [strip.places[case] for case in pair]
            ax.plot(places, [top + line] * 2, "-" if strip.ends else ":", color=plots.GREY, zorder=1)
            for case, place in zip(pair, places, strict=True):
                _draw_case(ax, (place, top + line), strip.texts[case], cases[case], case, place == max(places))
    ax.set_xlim(-_MARGIN, 1 + _MARGIN)
    ax.set_ylim(len(strips) * _BAND - 0.7, -0.7)
    ax.set_axis_off()
    ax.set_title(textwrap.fill(plots.plain(title, 2 * _TITLE_WIDTH), _TITLE_WIDTH))
    return ax


def _facing_alike(strips: Sequence[Strip]) -> list[Strip]:
    """Labels have no order, so they put the query on the side where the first column with a scale has it."""
    scaled = next((strip for strip in strips if strip.ends), strips[0])
    if scaled.places[3] < scaled.places[2]:
        return list(strips)
    return [strip if strip.ends else strip._replace(places=strip.places[::-1]) for strip in strips]


def _draw_range(ax: Axes, ends: Sequence[str], top: float) -> None:
    """The column's range behind the pairs, which shows whether their difference is a large one."""
    ax.fill_between([0, 1], top + 0.5, top + 2.55, color=plots.GREY, alpha=0.12, lw=0)
    for place, end in enumerate(ends):
        ax.text(place, top + 0.42, plots.plain(end, _LABEL_WIDTH), ha="center", size=8, color=plots.GREY)


def _draw_case(ax: Axes, point: tuple[float, float], value: str, name: str, case: int, on_right: bool) -> None:
    """The query and b share a colour and a shape, as they share an outcome."""
    colour = plots.PALETTE[case % 2]
    ax.scatter(*point, s=70, color=colour, marker="so"[case % 2], zorder=2)
    offset = 9 if on_right else -9
    align = "left" if on_right else "right"
    for text, rise, size, ink in ((value, 0, 10, None), (name, -10, 8, colour)):
        label = plots.plain(text, _LABEL_WIDTH)
        ax.annotate(label, point, (offset, rise), textcoords="offset points", ha=align, size=size, color=ink)


class Pattern(NamedTuple):
    """What it takes to count a reason's support in another table."""

    layout: Layout
    columns: tuple[Column, ...]
    sides: tuple[Side, Side]
    contrast: Contrast


class Views(NamedTuple):
    """What a reason shows. It keeps nothing else of the table."""

    question: str
    check: str
    notes: tuple[str, ...]
    cases: tuple[str, ...]  # a, b, c and the query, each with its outcome
    strips: tuple[Strip, ...]
    cells: pd.DataFrame


@dataclass(frozen=True)
class Reason:
    """An analogy ``a : b :: c : query`` in a few deciding columns.

    The rows a and c have the other outcome, and b has the query's.

    Attributes
    ----------
    a, b, c : int
        Row positions in the table. `c` is None if it is a row that you gave and that the table lacks.
    degree : float
        The degree of the proportion in the deciding columns, from 0 to 1.
    columns : tuple
        The labels of the deciding columns. None of them can be spared.
    verified : True or None
        True if the model confirms the reason on both pairs: with c's values in `columns` the query gets c's
        outcome, and with a's values b gets a's. None if there is no model. A reason that fails is not returned.
    support : Support
        How general the pattern is.
    labels : tuple
        The outcomes of a, b, c and the query.
    sentence : str
        The reason in words.
    counterfactual : dict
        The values with which the query gets c's outcome, as the sentence gives them. It lacks a column whose
        value is hidden.

    Examples
    --------
    >>> from xstab.analogy import explain_by_analogy
    >>> X = pd.DataFrame({"months": range(6, 66), "age": [25, 40, 55] * 20})
    >>> reason = explain_by_analogy([48, 30], X, model=lambda rows: 0.1 + 0.8 * (rows.months > 30))[0]
    >>> reason.columns, reason.verified, reason.labels, reason.support.general
    (('months',), True, (0, 1, 0, 1), True)
    """

    # A printed result may be handed on, so it leaves out what identifies the rows.
    a: int = field(repr=False)
    b: int = field(repr=False)
    c: int | None = field(repr=False)
    degree: float = field(repr=False)
    columns: tuple[Hashable, ...]
    verified: bool | None
    support: Support
    labels: tuple[Label, ...] = field(repr=False)
    sentence: str
    counterfactual: dict[Hashable, object] = field(compare=False)
    _views: Views = field(repr=False, compare=False)
    _pattern: Pattern = field(repr=False, compare=False)

    @property
    def finding(self) -> str:
        """In plain words, how the reason was checked and how general it is."""
        return " ".join([self._views.check, str(self.support), *self._views.notes])

    def support_in(self, X: TableLike, y: object) -> Support:
        """Measure the same pattern on other rows, such as held-out ones.

        Parameters
        ----------
        X : table
            Rows with the columns of the original table.
        y : array-like
            Their outcomes, or a model's predictions.

        Returns
        -------
        Support
        """
        layout, columns, sides, contrast = self._pattern
        rows = layout.align(X, "X")
        known = contrast.read(y, rows.index)
        values = [column.numbers(rows[column.name]) for column in columns]
        a, b = (np.flatnonzero(side.holds(values)) for side in sides)
        every = np.arange(len(rows))
        return measure_support(contrast.tally(known, a, b), base_rate(contrast.tally(known, every, every)))

    def to_frame(self) -> pd.DataFrame:
        """One row for each column of the table: the values of a, b, c and the query (d), and whether it decides.

        It is for the analyst: these are other people's exact values, whatever `identify` was.
        """
        cells = self._views.cells
        return cells.assign(deciding=[label in self.columns for label in cells.index])

    def plot(self, ax: Axes | None = None) -> Axes:
        """Draw the two pairs in the deciding columns, on `ax` or a new figure, and return the axes."""
        return plot_pairs(self._views.strips, self._views.cases, self._views.question, ax)

    def __str__(self) -> str:
        return self.sentence

    def _repr_html_(self) -> str:
        return self._view(others=())

    def _gist(self) -> str:
        differences = listed([f"{strip.title} ({strip.difference})" for strip in self._views.strips])
        share = f"{self.support.share:.0%}" if self.support.n_pairs else "unknown"
        caveat = "" if self.support.general else ", not shown to be general"
        return f"Beside {self._views.cases[2]}: {differences}. Support {share}{caveat}."

    def _view(self, others: Sequence[Reason]) -> str:
        rows = [[strip.title, *strip.texts[::-1]] for strip in self._views.strips]
        table = html.table(pd.DataFrame(rows, columns=["", *self._views.cases[::-1]]))
        return html.view(html.render("reasons.html", best=self, table=table, others=others))


@dataclass(frozen=True, repr=False)
class Reasons(Ranked[Reason]):
    """Reasons for one outcome, the best first. It is empty if there is no good analogy.

    Attributes
    ----------
    label : class or float
        The query's outcome.
    versus : class, float or None
        The outcome that it is compared with; None if the table has no other.
    finding : str
        How the best reason was checked and how general it is, or why there is none.
    nearest : Neighbors
        The rows most like the query, which are shown if there is no good analogy.
    withheld : tuple
        The columns that `exclude` or `only` ruled out, each of which alone would have decided.

    Examples
    --------
    >>> from xstab.analogy import explain_by_analogy
    >>> X = pd.DataFrame({"months": range(6, 66), "age": [25, 40, 55] * 20})
    >>> found = explain_by_analogy([48, 30], X, model=lambda rows: 0.1 + 0.8 * (rows.months > 30))
    >>> len(found), found.label, found.versus
    (3, 1, 0)
    """

    label: Label
    versus: Label
    finding: str
    nearest: Neighbors
    withheld: tuple[Hashable, ...]
    _titles: tuple[str, ...] = field(compare=False)
    _search: ReasonSearch | None = field(compare=False)

    def stability(self, retrained: Iterable[Model] | None = None, *, n: int = 20, rng: Rng = None) -> ReasonStability:
        """Ask the same question again, and count how often the best reason's columns come back.

        A run that gives the query another outcome has changed the decision, not the reason, and is counted apart.

        Parameters
        ----------
        retrained : list of models, optional
            Ask each of these in place of the model; `xstab.noise.refit` makes such a list. By default the
            model stays and the table is resampled.
        n : int
            How many resampled tables to ask. Each holds the distinct rows of a bootstrap sample.
        rng : int, Generator or None
            The seed of the resampling.

        Returns
        -------
        ReasonStability
        """
        search = self._search
        if not self:
            raise ValueError(f"There is no reason whose stability could be measured. {self.finding}")
        if search is None:
            raise ValueError("A pickled or copied result keeps neither table nor model. Ask the question again.")
        if retrained is None:
            if whole_number("n", n) > _MAX_RESAMPLES:
                raise ValueError(f"n can be at most {_MAX_RESAMPLES:,}, since each is a whole search; got {n:,}.")
            seed = as_seed(rng)
            resampled = (search.resampled(stream(seed, i)) for i in range(n))
            return measure_stability(search, resampled, "resampling", self._titles)
        # A fitted forest or pipeline can be iterated too.
        models = [] if hasattr(retrained, "predict") or callable(retrained) else list(retrained)
        if not models:
            raise ValueError("retrained must be a list of fitted models, such as xstab.noise.refit returns.")
        return measure_stability(search, map(search.retrained, models), "retraining", self._titles)

    def to_frame(self) -> pd.DataFrame:
        """One row a reason: its rows, columns, degree and support."""
        fields = ["a", "b", "c", "columns", "degree", "verified"]
        rows = [
            (
                *(getattr(item, name) for name in fields),
                item.support.share,
                *item.support.interval,
                item.support.base_rate,
            )
            for item in self
        ]
        return pd.DataFrame(rows, columns=[*fields, "support", "support_low", "support_high", "base_rate"])

    def plot(self, ax: Axes | None = None) -> Axes:
        """Draw the best reason, or the nearest cases if there is none, and return the axes."""
        return self[0].plot(ax) if self else self.nearest.plot(ax)

    def _in_other_columns(self) -> list[Reason]:
        """The best reason in each other set of columns. Those in the same columns would only repeat each other."""
        firsts = {item.columns: item for item in reversed(self)}
        return [item for item in self[1:] if firsts[item.columns] is item]

    def _absence(self) -> str:
        return f"{self.finding} Check that the result is not empty before you take a reason from it."

    def __getstate__(self) -> dict[str, object]:
        """A saved result leaves the user's table and model behind."""
        return {**vars(self), "_search": None}

    def __repr__(self) -> str:
        if not self:
            return f"{wrapped(self.finding)}\n\n{self.nearest!r}"
        parts = [wrapped(self[0].sentence, self.finding)]
        if others := [bullet(item._gist()) for item in self._in_other_columns()]:
            parts.append("\n".join(["Reasons in other columns", *others]))
        return "\n\n".join(parts)

    def _repr_html_(self) -> str:
        if not self:
            return html.view(html.paragraphs([self.finding], "verdict")) + self.nearest._repr_html_()
        return self[0]._view(others=self._in_other_columns())
