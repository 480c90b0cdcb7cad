"""Four cases side by side: what class analogies and preference analogies have in common."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from xstab._utils.types import Label
from xstab.analogy.cases.columns import Column
from xstab.analogy.cases.encoding import Encoding
from xstab.analogy.explanations.changes import change_text
from xstab.analogy.proportions import feature_degrees
from xstab.analogy.words import degree_text, show
from xstab.display import html
from xstab.display.words import listed

# A reader keeps no more in mind.
_FEATURES_IN_A_SENTENCE = 3
# Below this, a feature's two changes differ by a quarter of its range or point apart, and the sentence says so.
_POOR_DEGREE = 0.75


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

    def to_html(self) -> str:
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
