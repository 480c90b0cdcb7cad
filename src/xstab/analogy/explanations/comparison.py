"""Four cases side by side: what class analogies and preference analogies have in common."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from xstab.analogy.cases.columns import Column
from xstab.analogy.cases.encoding import Encoding
from xstab.analogy.proportions import feature_degrees
from xstab.analogy.words import degree_text, listed, show
from xstab.display import html, plots

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_FEATURES_IN_A_SENTENCE = 3
_FEATURES_IN_A_PLOT = 20
_POOR_DEGREE = 0.75


@dataclass(frozen=True, eq=False)
class Comparison:
    """The values of a, b, c and d, feature by feature. It keeps nothing else of the table."""

    names: tuple[str, ...]
    labels: tuple[Any, ...] | None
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
        labels: Sequence[tuple[Any, ...] | None] | None = None,
    ) -> Iterator[Comparison]:
        """Compare each group of `known` row positions with the `new` rows that complete it to four."""
        if not known:
            return
        points, new_points = encoding.encode_together(new)
        new_cells, new_heights = new.astype(object).to_numpy(), encoding.heights(new)
        rows = encoding.frame.iloc[np.ravel(known)]
        shape = (len(known), -1, len(encoding.columns))
        known_cells = rows.astype(object).to_numpy().reshape(shape)
        known_heights = encoding.heights(rows).reshape(shape)
        for i, positions in enumerate(known):
            cells, heights = (
                np.vstack([known_cells[i], new_cells]),
                np.vstack([known_heights[i], new_heights]),
            )
            for f in np.flatnonzero(encoding.nominal):
                codes, seen = pd.factorize(cells[:, f])
                heights[:, f] = np.where(codes < 0, np.nan, (codes + 1) / (len(seen) + 1))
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
        return listed([self.columns[f].change(*self.cells[[start, end], f], as_ratio=self.as_ratio) for f in leading])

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

    def to_html(self) -> str:
        rows = [
            [column.title, *map(show, cells), f"{degree:.3f}" if weight else "not counted"]
            for column, cells, degree, weight in zip(
                self.columns, self.cells.T, self.degrees, self.weights, strict=True
            )
        ]
        titles = [f"{letter}: {name}" for letter, name in zip("abcd", self.titles, strict=True)]
        return html.table(pd.DataFrame(rows, columns=["feature", *titles, "degree"]))

    def plot(self, degree: float, ax: Axes | None) -> Axes:
        importance = self.weights * (self.changes + 1)
        shown = np.sort(np.argsort(-importance, kind="stable")[:_FEATURES_IN_A_PLOT])
        ax = plots.axes(ax, (max(8.0, 0.6 * len(shown)), 4.4))
        left = np.arange(len(shown))
        right = left + len(shown) + 0.5
        for case, name in enumerate(self.titles):
            x, heights = left if case < 2 else right, self.heights[case, shown]
            label = f"{'abcd'[case]}: {plots.plain(name)}"
            ax.plot(x, heights, "o-" if case % 2 else "s--", color=plots.PALETTE[case], label=label)
            for at, f, height in zip(x.tolist(), shown, heights, strict=True):
                self._annotate(ax, at, case, f, height)
        ax.axvline(len(shown) - 0.25, color=plots.GREY, lw=0.8)
        titles = [plots.plain(self.columns[f].title, 24) for f in shown]
        ax.set_xticks([*left, *right], titles * 2, rotation=45, ha="right", rotation_mode="anchor")
        ax.set_xlim(-0.75, right[-1] + 0.75)
        low, high = ax.get_ylim()
        ax.set_ylim(min(low, -0.05), max(high, 1.05))
        ax.set_ylabel("scaled value")
        if len(shown) < len(self.columns):
            ax.set_xlabel(f"the {len(shown)} of {len(self.columns)} features that change most")
        ax.legend(loc="lower left", bbox_to_anchor=(0, 1, 1, 0), mode="expand", ncols=2, frameon=False)
        ax.set_title(f"a : b :: c : d to degree {degree_text(degree)}", pad=44)
        return ax

    def _annotate(self, ax: Axes, x: float, case: int, f: int, height: float) -> None:
        """Write out what a height cannot show: a label, or that the value is missing."""
        if self.columns[f].holds in ("category", "level") or np.isnan(height):
            text = plots.plain(show(self.cells[case, f]), 12)
            offset = (0, -13 if case % 2 and not np.isnan(height) else 6 + 9 * (case % 2))
            style: dict[str, Any] = {"ha": "center", "fontsize": 8, "color": plots.PALETTE[case]}
            style["bbox"] = {"facecolor": ax.get_facecolor(), "edgecolor": "none", "pad": 0.5}  # Lines pass behind.
            ax.annotate(text, (x, np.nan_to_num(height)), offset, textcoords="offset points", **style)


@dataclass(frozen=True)
class Compared(ABC):
    """The views that every kind of analogy offers."""

    degree: float
    _comparison: Comparison = field(repr=False, compare=False)

    @property
    @abstractmethod
    def sentence(self) -> str:
        """The analogy in words, in the table's own names and units."""

    @property
    def feature_degrees(self) -> pd.Series:
        """The degree of each feature."""
        return self._comparison.feature_degrees()

    def to_frame(self) -> pd.DataFrame:
        """One row a feature: the values of a, b, c and d, and their degree."""
        return self._comparison.to_frame()

    def plot(self, ax: Axes | None = None) -> Axes:
        """Draw the profiles of a and b on the left, and those of c and d on the right."""
        return self._comparison.plot(self.degree, ax)

    def __str__(self) -> str:
        return self.sentence

    def _repr_html_(self) -> str:
        return html.view(html.paragraphs([self.sentence]), self._comparison.to_html())
