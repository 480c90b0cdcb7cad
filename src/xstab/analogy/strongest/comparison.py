"""Four cases side by side, in words, as a table and as a plot. Class and preference analogies share these views."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from markupsafe import Markup

from xstab._utils.types import Label
from xstab.analogy.cases.encoding import Column, Encoding
from xstab.analogy.proportions import feature_degrees
from xstab.analogy.words import degree_text, show
from xstab.display import html, plots
from xstab.display.words import listed

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_SECONDS = {"day": 86_400, "hour": 3_600, "minute": 60, "second": 1}

# A reader keeps no more in mind.
_FEATURES_IN_A_SENTENCE = 3
# Below this, a feature's two changes differ by a quarter of its range or point apart, and the sentence says so.
_POOR_DEGREE = 0.75

# More would not leave their names legible.
_FEATURES_SHOWN = 20
_INCHES_A_FEATURE = 0.6
_INCHES_A_CHARACTER = 0.045  # Of height, for a slanted tick label.
_TITLE_WIDTH = 24
_VALUE_WIDTH = 16


def change_text(column: Column, before: object, after: object, *, as_ratio: bool) -> str:
    """As in "income rises by 1,200"."""
    return f"{column.title} {_change(column, before, after, as_ratio)}"


def _change(column: Column, before: object, after: object, as_ratio: bool) -> str:
    stays = f"stays {show(after)}"
    goes = f"goes from {show(before)} to {show(after)}"
    if pd.isna(before) or pd.isna(after) or column.is_labelled:
        return stays if show(before) == show(after) else goes
    start, end = column.numbers(pd.Series([before, after], dtype=object))
    if start == end:
        return stays
    verb = "rises" if end > start else "falls"
    if as_ratio:
        return goes if start == 0 or end == 0 else f"{verb} by {_amount(100 * (end / start - 1))}%"
    if column.holds == "date":
        return f"is {_period(end - start)} {'later' if end > start else 'earlier'}"
    size = _period(end - start) if column.holds == "duration" else _amount(end - start)
    return f"{verb} by {size}"


def _amount(difference: float) -> str:
    """Three significant digits, and never an exponent."""
    size = abs(difference)
    return f"{size:,.0f}" if size >= 100 else f"{size:.3g}"


def _period(seconds: float) -> str:
    size = abs(seconds)
    unit = next((unit for unit, length in _SECONDS.items() if size >= length), "second")
    count = _amount(size / _SECONDS[unit])
    return f"{count} {unit}{'' if count == '1' else 's'}"


@dataclass(frozen=True, eq=False)
class Comparison:
    """The values of a, b, c and d, feature by feature. It keeps nothing else of the table."""

    names: tuple[str, ...]
    labels: tuple[Label, ...] | None
    columns: tuple[Column, ...]
    cells: np.ndarray  # (4, features), as the user gave them
    heights: np.ndarray  # (4, features), for plotting
    degrees: np.ndarray
    changes: np.ndarray  # how far each feature moves, from 0 to 1
    weights: np.ndarray
    as_ratio: bool

    @classmethod
    def many(
        cls,
        encoding: Encoding,
        known: Sequence[Sequence[int]],
        new: pd.DataFrame,
        new_names: Sequence[str],
        labels: Sequence[tuple[Label, ...] | None] | None = None,
    ) -> Iterator[Comparison]:
        """Compare each group of `known` row positions with the `new` rows that complete it to four."""
        if not known:
            return
        points, new_points = encoding.encode_together(new)
        rows = encoding.frame.iloc[np.ravel(known)]
        shape = (len(known), -1, len(encoding.columns))
        known_cells = rows.astype(object).to_numpy().reshape(shape)
        known_heights = encoding.heights(rows).reshape(shape)
        new_cells = new.astype(object).to_numpy()
        new_heights = encoding.heights(new)
        for i, positions in enumerate(known):
            cells = np.vstack([known_cells[i], new_cells])
            heights = np.vstack([known_heights[i], new_heights])
            for f in np.flatnonzero(encoding.nominal):
                heights[:, f] = _spaced(cells[:, f])
            a, b, c, d = *points[list(positions)], *new_points
            yield cls(
                names=(*encoding.row_names(positions), *new_names),
                labels=labels[i] if labels else None,
                columns=encoding.columns,
                cells=cells,
                heights=heights,
                degrees=feature_degrees(a, b, c, d, encoding.geometric).round(12),
                changes=np.minimum(np.abs([a - b, c - d]), 1).mean(axis=0),
                weights=encoding.weights,
                as_ratio=encoding.geometric,
            )

    @property
    def titles(self) -> tuple[str, ...]:
        """The four names, each with its class."""
        if self.labels is None:
            return self.names
        return tuple(f"{name} ({label})" for name, label in zip(self.names, self.labels, strict=True))

    def differences(self, start: int, end: int) -> str:
        """Say how the features that carry the analogy change from one of the four cases to another."""
        carried = self.weights * self.changes * self.degrees
        leading = [f for f in np.argsort(-carried, kind="stable")[:_FEATURES_IN_A_SENTENCE] if carried[f] > 0]
        if not leading:
            moves = (self.weights * self.changes).any()
            return "no feature changes as in the other pair" if moves else "no feature changes"
        before = self.cells[start]
        after = self.cells[end]
        return listed([change_text(self.columns[f], before[f], after[f], as_ratio=self.as_ratio) for f in leading])

    def caveat(self, degree: float) -> str:
        """Give the degree, and name the features in which the two pairs do not match."""
        poor = [self.columns[f].title for f in np.flatnonzero((self.degrees < _POOR_DEGREE) & (self.weights > 0))]
        if len(poor) > _FEATURES_IN_A_SENTENCE + 1:
            poor[_FEATURES_IN_A_SENTENCE:] = [f"{len(poor) - _FEATURES_IN_A_SENTENCE} other features"]
        exception = f"; they differ in {listed(poor)}" if poor else ""
        return f"The two changes match to degree {degree_text(degree)}{exception}."

    def feature_degrees(self) -> pd.Series:
        return pd.Series(self.degrees, [column.name for column in self.columns], name="degree", copy=True)

    def to_frame(self) -> pd.DataFrame:
        degrees = self.feature_degrees()
        frame = pd.DataFrame(self.cells.T, degrees.index, list("abcd"), copy=True).infer_objects()
        return frame.assign(degree=self.degrees.copy()).rename_axis("feature")

    def to_html(self) -> Markup:
        rows = [
            [column.title, *map(show, cells), f"{degree:.3f}" if weight else "not counted"]
            for column, cells, degree, weight in zip(
                self.columns, self.cells.T, self.degrees, self.weights, strict=True
            )
        ]
        titles = [f"{letter}: {name}" for letter, name in zip("abcd", self.titles, strict=True)]
        return html.table(pd.DataFrame(rows, columns=["feature", *titles, "degree"]))


def _spaced(labels: np.ndarray) -> np.ndarray:
    """Evenly spaced heights for the different labels, and NaN for a missing one."""
    codes, seen = pd.factorize(labels)
    return np.where(codes < 0, np.nan, (codes + 1) / (len(seen) + 1))


def plot_profiles(compared: Comparison, degree: float, ax: Axes | None) -> Axes:
    importance = compared.weights * (compared.changes + 1)
    shown = np.sort(np.argsort(-importance, kind="stable")[:_FEATURES_SHOWN])
    ticks = [_tick(compared, pair, f) for pair in ([0, 1], [2, 3]) for f in shown]
    width = max(8.0, _INCHES_A_FEATURE * len(shown))
    ax = plots.axes(ax, (width, 3.7 + _INCHES_A_CHARACTER * max(map(len, ticks))))
    left = np.arange(len(shown))
    right = left + len(shown) + 0.5
    for case, name in enumerate(compared.titles):
        ax.plot(
            left if case < 2 else right,
            compared.heights[case, shown],
            "o-" if case % 2 else "s--",
            color=plots.PALETTE[case],
            label=f"{'abcd'[case]}: {plots.plain(name)}",
        )
    ax.axvline(len(shown) - 0.25, color=plots.GREY, lw=0.8)
    ax.set_xticks([*left, *right], ticks, rotation=50, ha="right", rotation_mode="anchor", size=9)
    ax.set_xlim(-0.75, right[-1] + 0.75)
    low, high = ax.get_ylim()
    ax.set_ylim(min(low, -0.05), max(high, 1.05))
    ax.set_ylabel("scaled value")
    if len(shown) < len(compared.columns):
        ax.set_xlabel(f"the {len(shown)} of {len(compared.columns)} features that change most")
    ax.legend(loc="lower left", bbox_to_anchor=(0, 1, 1, 0), mode="expand", ncols=2, frameon=False)
    ax.set_title(f"a : b :: c : d to degree {degree_text(degree)}", pad=44)
    return ax


def _tick(compared: Comparison, pair: list[int], f: int) -> str:
    """A feature's name, with what a height cannot show: labels, or a missing value. Parallel ticks never overprint."""
    column = compared.columns[f]
    title = plots.plain(column.title, _TITLE_WIDTH)
    if not column.is_labelled and not np.isnan(compared.heights[pair, f]).any():
        return title
    values = dict.fromkeys(map(show, compared.cells[pair, f]))
    return f"{title}: {' → '.join(plots.plain(value, _VALUE_WIDTH) for value in values)}"


@dataclass(frozen=True)
class Compared(ABC):
    """The views that every kind of analogy offers."""

    degree: float
    _comparison: Comparison = field(repr=False, compare=False)

    @property
    @abstractmethod
    def sentence(self) -> str:
        """The analogy in words, in the table's names and units."""

    @property
    def feature_degrees(self) -> pd.Series:
        """The degree of each feature."""
        return self._comparison.feature_degrees()

    def to_frame(self) -> pd.DataFrame:
        """One row a feature: the values of a, b, c and d, and their degree."""
        return self._comparison.to_frame()

    def plot(self, ax: Axes | None = None) -> Axes:
        """Draw the profiles of a and b on the left, and those of c and d on the right, and return the axes."""
        return plot_profiles(self._comparison, self.degree, ax)

    def __str__(self) -> str:
        return self.sentence

    def _repr_html_(self) -> str:
        return html.view(html.paragraphs([self.sentence]), self._comparison.to_html())
