"""A table of any column types as points on which one formula gives every kind of proportion.

Numbers are scaled to [0, 1], or become logarithms for geometric proportions. Categories become a Sidon
set, in which ``a + d = b + c`` only if ``{a, d} = {b, c}``: that is the nominal proportion. Missing values
become a number far from all others. The search then needs to know nothing of column types.
"""

from __future__ import annotations

from collections.abc import Collection, Hashable, Sequence
from functools import cached_property

import numpy as np
import pandas as pd

from xstab._utils.checks import one_of, warn
from xstab._utils.tables import Table, as_table, conform
from xstab._utils.types import TableLike
from xstab.analogy.cases.columns import Column
from xstab.analogy.cases.layout import Layout
from xstab.analogy.cases.texts import refuse_texts
from xstab.analogy.proportions import GAP, KINDS, Weights, as_weights, closeness, with_stand_ins
from xstab.analogy.words import row_name

MAX_ROWS = 1_000_000
_PRIME = 2_097_169  # More than the labels that a table and its queries can hold together.
_ROWS_TO_SPOT_AN_ID = 20  # In fewer rows, labels may all differ by chance.


class Encoding:
    """A reference table, and the rules that turn it and its queries into points.

    Attributes
    ----------
    frame : DataFrame
        A copy of the table.
    numbers : ndarray
        Its values in the columns' own units, with codes for labels and NaN where missing.
    weights : ndarray
        Each column's share in a degree.
    learns_weights : bool
        Whether the user asked for learnt weights. They are even until whoever has the outcomes replaces them.
    nominal, identifiers : ndarray of bool
        The columns of labels, and those among them in which no label repeats.
    """

    def __init__(
        self,
        X: TableLike,
        *,
        kind: str = "arithmetic",
        scale: bool = True,
        weights: Weights = None,
        categorical: Collection[Hashable] | None = None,
    ) -> None:
        self.kind = one_of("kind", kind, KINDS)
        self.geometric = kind == "geometric"
        self._scale = one_of("scale", scale, (True, False))
        refuse_texts(X)
        table = as_table(X, "X")
        if len(table) > MAX_ROWS:
            raise ValueError(f"X has {len(table):,} rows; analogies take at most {MAX_ROWS:,}. Sample it.")
        self.frame = pd.DataFrame(table).copy()
        self.layout = Layout(self.frame.columns, named=isinstance(table, pd.DataFrame))
        self.learns_weights = isinstance(weights, str) and weights == "auto"
        self.weights = as_weights(None if self.learns_weights else weights, self.frame.columns)

        listed = _listed_columns(categorical, self.frame.columns)
        self.columns = tuple(
            Column.of(values, nominal=kind in ("boolean", "nominal") or name in listed)
            for name, values in self.frame.items()
        )
        self.nominal = np.array([column.holds == "category" for column in self.columns])
        self.numbers = self.numbers_of(self.frame)
        self._low, high = _finite_range(self.numbers)
        self._span = np.where(high > self._low, high - self._low, 1)
        self.identifiers = self._find_identifiers()

    @cached_property
    def points(self) -> np.ndarray:
        return self._finite(self._places, self._places)

    def weights_by_name(self) -> pd.Series:
        return pd.Series(self.weights, self.frame.columns, name="weight", copy=True)

    def numbers_of(self, rows: pd.DataFrame) -> np.ndarray:
        """Aligned rows as `numbers`."""
        numbers = np.column_stack([column.numbers(rows[column.name]) for column in self.columns])
        for column, values in zip(self.columns, numbers.T, strict=True):
            if problem := self._outside_domain(column, rows[column.name], values):
                raise ValueError(f"{column.title} {problem}")
        return numbers

    def points_of(self, numbers: np.ndarray) -> np.ndarray:
        """Rows of `numbers` as points that are compared only with each other."""
        places = self._place(numbers)
        return self._finite(places, places)

    def encode(self, rows: pd.DataFrame) -> np.ndarray:
        """Aligned rows as points, each to serve as the d of three of the table's `points`."""
        return self._finite(self._place(self.numbers_of(rows)), self._places)

    def encode_together(self, rows: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
        """The table and aligned rows as points, when the rows are also compared with each other."""
        points = self.points_of(np.vstack([self.numbers, self.numbers_of(rows)]))
        return points[: len(self.frame)], points[len(self.frame) :]

    def similarity(self, points: np.ndarray, point: np.ndarray) -> np.ndarray:
        """One minus the weighted mean distance, rounded so that equal distances tie."""
        return (closeness(points - point, self.geometric) @ self.weights).round(12)

    def row_names(self, positions: Sequence[int], noun: str | None = None) -> tuple[str, ...]:
        """What a sentence calls these rows: by index label, and by position too if labels repeat."""
        index = self.frame.index
        return tuple(row_name(index[i], noun) + ("" if index.is_unique else f" [position {i}]") for i in positions)

    def heights(self, rows: pd.DataFrame) -> np.ndarray:
        """Aligned rows as a profile plot shows them."""
        numbers = self.numbers_of(rows)
        return (numbers - self._low) / self._span if self._scale or self.geometric else numbers

    def conformed(self, rows: pd.DataFrame) -> pd.DataFrame:
        """Aligned rows in the table's dtypes, widened wherever those would change a value."""
        return conform(rows, self.frame)

    def contained(self, rows: pd.DataFrame) -> Table:
        """Conformed rows in the container that the user gave: a frame or an array."""
        return rows if self.layout.named else rows.to_numpy()

    def for_model(self, rows: pd.DataFrame | None = None) -> Table:
        """Aligned rows, or by default a copy of the table, as a model was fitted on them."""
        return self.contained(self.frame.copy() if rows is None else self.conformed(rows))

    @cached_property
    def _places(self) -> np.ndarray:
        return self._place(self.numbers)

    def _outside_domain(self, column: Column, cells: pd.Series, values: np.ndarray) -> str:
        if self.kind == "boolean" and (odd := [cell for cell in cells.dropna() if cell not in (0, 1)]):
            return f'holds {odd[0]!r}, but kind="boolean" takes only 0 and 1. Use kind="nominal".'
        if column.holds == "category":
            return ""
        if self.geometric:
            if column.holds in ("date", "level"):
                return f'holds {column.holds}s, which have no ratio. Use kind="arithmetic" or categorical=.'
            if (values < 0).any():
                return 'holds negative numbers, which kind="geometric" cannot take. Use kind="arithmetic".'
        elif not self._scale and ((values < 0) | (values > 1)).any():
            return "has values outside [0, 1], which scale=False cannot take. Use scale=True."
        return ""

    def _place(self, numbers: np.ndarray) -> np.ndarray:
        if self.geometric:
            with np.errstate(divide="ignore"):
                places = np.log(numbers)
        else:
            places = (numbers - self._low) / self._span if self._scale else numbers.copy()
        codes = np.nan_to_num(numbers[:, self.nominal], nan=-1).astype(np.int64) + 1
        places[:, self.nominal] = GAP * (2 * _PRIME * codes + codes**2 % _PRIME)  # Erdős and Turán's Sidon set
        return places

    def _finite(self, places: np.ndarray, reference: np.ndarray) -> np.ndarray:
        gap = GAP if self.geometric else 1.0
        least, greatest = _finite_range(reference)
        # Beyond these bounds a value is in proportion with no three rows, so clipping changes no degree.
        low = 2 * least - greatest - gap
        high = 2 * greatest - least + gap
        clipped = np.where(np.isfinite(places), places.clip(low, high), places)
        return np.ascontiguousarray(np.where(self.nominal, places, with_stand_ins(clipped, low, high, gap)))

    def _find_identifiers(self) -> np.ndarray:
        unique = self.nominal.copy()
        unique[unique] = [len(pd.unique(values)) == len(values) for values in self.numbers.T[unique]]
        titles = [self.columns[f].title for f in np.flatnonzero(unique & (self.weights > 0))]
        if titles and not self.learns_weights and len(self.frame) >= _ROWS_TO_SPOT_AN_ID:
            warn(
                f"No label repeats in {', '.join(titles)}, so it fits no analogy and lowers every degree. "
                "If it names the rows, make it the index with X.set_index."
            )
        return unique


def _listed_columns(categorical: Collection[Hashable] | None, labels: pd.Index) -> list[Hashable]:
    if categorical is None:
        return []
    listed: list[Hashable] = [categorical] if isinstance(categorical, str | int) else [*categorical]
    if unknown := [name for name in listed if name not in labels]:
        raise ValueError(f"categorical names {unknown}, but the columns are {list(labels)}.")
    return listed


def _finite_range(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    finite = np.isfinite(values)
    low = values.min(axis=0, where=finite, initial=np.inf)
    high = values.max(axis=0, where=finite, initial=-np.inf)
    return np.where(low <= high, low, 0), np.where(low <= high, high, 0)
