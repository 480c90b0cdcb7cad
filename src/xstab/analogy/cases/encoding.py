"""A table of any column types as points on which one formula gives every kind of proportion.

Numbers are scaled to [0, 1], or become logarithms for geometric proportions. Categories become a Sidon
set, in which ``a + d = b + c`` only if ``{a, d} = {b, c}``: that is the nominal proportion. Missing values
become a number far from all others. The search then needs to know nothing of column types.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd

from xstab._checks import is_from, one_of, warn
from xstab.analogy.cases.columns import Column
from xstab.analogy.proportions import GAP, KINDS, as_weights, closeness, with_stand_ins
from xstab.analogy.words import row_name
from xstab.tables import Table, as_table, check_same_order

MAX_ROWS = 1_000_000
_PRIME = 2_097_169  # More than the labels that a table and its queries can hold together.
_ROWS_TO_SPOT_AN_ID = 20


class Encoding:
    """A reference table, and the rules that turn it and its queries into points."""

    def __init__(self, X: Any, *, kind: str, scale: bool, weights: Any, categorical: Collection[Any] | None) -> None:
        self.kind = one_of("kind", kind, KINDS)
        self.geometric = kind == "geometric"
        self._scale = one_of("scale", scale, (True, False))
        table = as_table(X, "X")
        if len(table) > MAX_ROWS:
            raise ValueError(f"X has {len(table):,} rows; analogies take at most {MAX_ROWS:,}. Sample it.")
        self._named = isinstance(table, pd.DataFrame)
        self.frame = pd.DataFrame(table).copy()
        self.weights = as_weights(weights, self.frame.columns)

        listed = [] if categorical is None else [categorical] if isinstance(categorical, str | int) else [*categorical]
        if unknown := [name for name in listed if name not in self.frame.columns]:
            raise ValueError(f"categorical names {unknown}, but the columns are {list(self.frame.columns)}.")
        self.columns = tuple(
            Column.of(values, nominal=kind in ("boolean", "nominal") or name in listed)
            for name, values in self.frame.items()
        )
        self.nominal = np.array([column.holds == "category" for column in self.columns])

        numbers = self._numbers(self.frame)
        self._low, high = _finite_range(numbers)
        self._span = np.where(high > self._low, high - self._low, 1)
        self._places = self._place(numbers)
        self.points = self._finite(self._places, self._places)
        self.identifiers = self._find_identifiers()

    def align(self, rows: Any, name: str) -> pd.DataFrame:
        """The table's columns of `rows`: by name if both sides have names, otherwise by position."""
        table, columns = as_table(rows, name), self.frame.columns
        if isinstance(table, pd.DataFrame):
            absent = [column for column in columns if column not in table.columns]
            if not absent:
                return table[columns]
            if self._named and not table.columns.equals(pd.RangeIndex(table.shape[1])):
                raise ValueError(f"{name} lacks the columns {absent}. It needs every column of X.")
        if table.shape[1] != len(columns):
            raise ValueError(f"{name} has {table.shape[1]} columns, but X has {len(columns)}.")
        return pd.DataFrame(table).set_axis(columns, axis=1)

    def align_one(self, row: Any, name: str) -> pd.DataFrame:
        frame = self.align(row, name)
        if len(frame) != 1:
            raise ValueError(f"{name} must be one row; got {len(frame)}. Loop over the rows.")
        return frame

    def encode(self, rows: pd.DataFrame) -> np.ndarray:
        """Aligned rows as points, each to serve as the d of three of the table's `points`."""
        return self._finite(self._place(self._numbers(rows)), self._places)

    def encode_together(self, rows: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
        """The table and aligned rows as points, when the rows are also compared with each other."""
        places = np.vstack([self._places, self._place(self._numbers(rows))])
        points = self._finite(places, places)
        return points[: len(self.frame)], points[len(self.frame) :]

    def similarity(self, points: np.ndarray, point: np.ndarray) -> np.ndarray:
        """One minus the weighted mean distance, rounded so that equal distances tie."""
        return (closeness(points - point, self.geometric) @ self.weights).round(12)

    def row_names(self, positions: Sequence[int]) -> tuple[str, ...]:
        """What a sentence calls these rows: by index label, and by position too if labels repeat."""
        index = self.frame.index
        return tuple(row_name(index[i]) + ("" if index.is_unique else f" [position {i}]") for i in positions)

    def heights(self, rows: pd.DataFrame) -> np.ndarray:
        """Aligned rows as a profile plot shows them."""
        numbers = self._numbers(rows)
        return (numbers - self._low) / self._span if self._scale or self.geometric else numbers

    def for_model(self, rows: pd.DataFrame) -> Table:
        """Aligned rows in the table's container and dtypes, wherever that changes no value."""
        rows = rows.copy()
        for name, dtype in self.frame.dtypes.items():
            values = rows[name]
            if repr(values.dtype) == repr(dtype) and values.dtype == dtype:  # == ignores categories' order
                continue
            values = pd.Series([np.nan if pd.isna(value) else value for value in values], rows.index)
            rows[name] = values.array
            if isinstance(dtype, pd.CategoricalDtype):
                unseen = values.dropna()[~values.dropna().isin(dtype.categories)].unique()
                if len(unseen):
                    dtype = pd.CategoricalDtype([*dtype.categories, *unseen], dtype.ordered)
            with suppress(TypeError, ValueError):
                cast, known = values.astype(dtype), values.notna()
                if cast.notna().equals(known) and cast[known].tolist() == values[known].tolist():
                    rows[name] = cast.array
        return rows if self._named else rows.to_numpy()

    def _numbers(self, rows: pd.DataFrame) -> np.ndarray:
        numbers = np.column_stack([column.numbers(rows[column.name]) for column in self.columns])
        for column, values in zip(self.columns, numbers.T, strict=True):
            if problem := self._outside_domain(column, rows[column.name], values):
                raise ValueError(f"{column.title} {problem}")
        return numbers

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
        places[:, self.nominal] = GAP * (2 * _PRIME * codes + codes**2 % _PRIME)  # Erdős and Turán
        return places

    def _finite(self, places: np.ndarray, reference: np.ndarray) -> np.ndarray:
        gap = GAP if self.geometric else 1.0
        low, high = _finite_range(reference)
        # Beyond these bounds a value is in proportion with no three rows, so clipping changes no degree.
        low, high = 2 * low - high - gap, 2 * high - low + gap
        clipped = np.where(np.isfinite(places), places.clip(low, high), places)
        return np.ascontiguousarray(np.where(self.nominal, places, with_stand_ins(clipped, low, high, gap)))

    def _find_identifiers(self) -> np.ndarray:
        unique = self.nominal.copy()
        unique[unique] = [len(np.unique(values)) == len(values) for values in self.points.T[unique]]
        titles = [self.columns[f].title for f in np.flatnonzero(unique & (self.weights > 0))]
        if titles and len(self.frame) >= _ROWS_TO_SPOT_AN_ID:
            warn(
                f"No label repeats in {', '.join(titles)}, so it fits no analogy and lowers every degree. "
                "If it names the rows, make it the index with X.set_index."
            )
        return unique


def one_per_row(values: Any, name: str, index: pd.Index) -> pd.Series:
    """Labels or scores as a Series, checked to go with the rows of a table by position."""
    if np.isscalar(values):
        raise ValueError(f"{name} needs one value for each of {len(index)} rows; got {values!r}. Pass the values.")
    if is_from(values, "polars") and hasattr(values, "columns"):
        values = as_table(values, name)
    if isinstance(values, pd.DataFrame) and values.shape[1] == 1:
        values = values.iloc[:, 0]
    if not isinstance(values, pd.Series | pd.Categorical):
        values = np.array(values.tolist() if hasattr(values, "tolist") else list(values), dtype=object)
        values = values[:, 0] if values.shape[1:] == (1,) else values
    if values.shape != (len(index),):
        raise ValueError(f"{name} needs one value for each of {len(index)} rows; got shape {values.shape}.")
    check_same_order(values, name, index)
    series = pd.Series(values)
    if series.isna().any():
        raise ValueError(f"{name} is missing at position {series.isna().argmax()}. Drop those rows.")
    return series


def _finite_range(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    finite = np.isfinite(values)
    low, high = (
        values.min(axis=0, where=finite, initial=np.inf),
        values.max(axis=0, where=finite, initial=-np.inf),
    )
    return np.where(low <= high, low, 0), np.where(low <= high, high, 0)
