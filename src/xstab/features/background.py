"""A table that rows are matched to: its labels, its dtypes and its values."""

from __future__ import annotations

from collections.abc import Iterable
from functools import cached_property
from numbers import Number

import numpy as np
import pandas as pd

from xstab._utils.tables import Cells, Table, as_table, cast, cells_of, columns_of, is_missing
from xstab._utils.types import Input

# The most rows that one column's rare values, taken together, may make up.
_RARE = 0.01


def rare_rows(columns: Iterable[Cells]) -> np.ndarray:
    """The positions of the rows with a far outlier, a rare flag, a rare label or a rare gap."""
    return np.flatnonzero(np.any([_is_rare(pd.Series(cells)) for cells in columns], axis=0))


def _is_rare(column: pd.Series) -> np.ndarray:
    column = column.infer_objects()
    if not pd.api.types.is_numeric_dtype(column):
        codes, _ = pd.factorize(column.astype(str), use_na_sentinel=False)
        return _if_few(np.bincount(codes)[codes] < _RARE * len(codes))
    values = column.to_numpy(float, na_value=np.nan)
    is_known = np.isfinite(values)
    if not is_known.any():
        return is_known
    known = values[is_known]
    # By Chebyshev's inequality, at most that share lies so far out.
    is_far = np.abs(values - known.mean()) > known.std() / np.sqrt(_RARE)
    return (is_far & is_known) | _if_few(~is_known) | _if_few(is_known)


def _if_few(chosen: np.ndarray) -> np.ndarray:
    return chosen & (chosen.mean() <= _RARE)


# More than the samples that one audit shares among its inputs.
_REMEMBERED_SAMPLES = 64
# More than the labels of a wide table, and a few megabytes.
_REMEMBERED_CELLS = 10_000
_ADVICE_FOR_ARRAYS = (
    " For a grey image pass features=xstab.features.Superpixels(); for a window of a time series, a background shaped"
    " (windows, steps, channels)."
)


class BackgroundTable:
    """A table taken apart once, so that the work for each row does not grow with it."""

    def __init__(self, table: Table, weights: np.ndarray | None = None) -> None:
        self.table = table
        self.weights = weights
        self.is_named = isinstance(table, pd.DataFrame)
        self.labels: pd.Index = table.columns if isinstance(table, pd.DataFrame) else pd.RangeIndex(table.shape[1])
        self._renamed: BackgroundTable | None = None
        self._taken: dict[bytes, BackgroundTable] = {}
        self._cells: dict[tuple[int, type, object], Cells] = {}

    def __reduce__(self) -> tuple[type[BackgroundTable], tuple[Table, np.ndarray | None]]:
        return BackgroundTable, (self.table, self.weights)

    @cached_property
    def names(self) -> tuple[str, ...]:
        return tuple(str(label) if self.is_named else f"x{label}" for label in self.labels)

    @cached_property
    def columns(self) -> list[Cells]:
        return columns_of(self.table)

    @cached_property
    def dtypes(self) -> list[object]:
        return [cells.dtype for cells in self.columns]

    @cached_property
    def rare_rows(self) -> np.ndarray:
        return rare_rows(self.columns)

    @cached_property
    def block(self) -> np.ndarray | None:
        """All the values, if one NumPy array holds them as they are. Rows are then built in one step."""
        if isinstance(self.table, np.ndarray):
            return self.table
        dtype, *others = set(self.table.dtypes)
        is_uniform = not others and isinstance(dtype, np.dtype) and dtype.kind in "biuf"
        return self.table.to_numpy() if is_uniform else None

    def cell(self, place: int, value: object) -> Cells:
        """A column of one value, in the dtype at `place` if that can hold it. It is shared, so copy it to edit it."""
        # Casting is slow, and labels, whole numbers and gaps come again and again.
        is_gap = isinstance(value, float | None) and is_missing(value)
        recurs = is_gap or isinstance(value, str | int)
        key = place, type(value), None if is_gap else value
        cell = self._cells.get(key) if recurs else None
        if cell is None:
            cell = cast(np.fromiter([value], object), self.columns[place])
            if recurs and len(self._cells) < _REMEMBERED_CELLS:
                self._cells[key] = cell
        return cell

    def take(self, rows: np.ndarray) -> BackgroundTable:
        """Some of the rows. Inputs that ask for the same ones get the same object, and so can share work."""
        key = np.asarray(rows, np.intp).tobytes()
        taken = self._taken.get(key)
        if taken is None:
            weights = None if self.weights is None else self.weights[rows] / self.weights[rows].sum()
            taken = BackgroundTable(self.table.take(rows, axis=0), weights)
            self._taken = dict([*self._taken.items(), (key, taken)][-_REMEMBERED_SAMPLES:])
        return taken

    def named_like(self, labels: pd.Index | None) -> BackgroundTable:
        """An array takes the names of a row that has them, since the model may need them."""
        if self.is_named or labels is None or len(labels) != len(self.labels):
            return self
        renamed = self._renamed
        if renamed is None or not renamed.labels.equals(labels):
            renamed = self._renamed = BackgroundTable(
                pd.DataFrame(self.table, columns=labels).infer_objects(), self.weights
            )
        return renamed

    def places_of(self, labels: pd.Index | None, width: int) -> np.ndarray:
        """For each of a row's columns, its place here: by name if both sides have names, otherwise by position."""
        if labels is not None and self.is_named and not labels.equals(self.labels):
            if set(labels) == set(self.labels):
                return self.labels.get_indexer(labels)
            if list(labels) != list(range(width)):
                raise ValueError(
                    "x and background must have the same columns. "
                    f"Only in x: {[label for label in labels if label not in self.labels]}; "
                    f"only in background: {[label for label in self.labels if label not in labels]}."
                )
        if width != len(self.labels):
            raise ValueError(f"x has {width} columns and background has {len(self.labels)}. They must match.")
        return np.arange(width)

    def aligned(self, values: np.ndarray, labels: pd.Index | None) -> np.ndarray:
        """A copy of a row's values, in this table's order."""
        ordered = np.empty_like(values)
        ordered[self.places_of(labels, len(values))] = values
        if ordered.dtype == object:
            self._check_numbers(ordered)
        return ordered

    def index_for(self, row: Input) -> pd.Index:
        """The row's index label, as an index of one. A row that has none gets 0, as it would alone in a frame."""
        if isinstance(row, pd.DataFrame):
            return row.index
        label = row.name if isinstance(row, pd.Series) else None
        if label is None:
            return pd.Index([0])
        # A Series has lost the names of the index that it came from.
        index = pd.Index([label])
        names = self.table.index.names if isinstance(self.table, pd.DataFrame) else ()
        return index.set_names(names) if len(names) == index.nlevels else index

    @cached_property
    def _numeric_places(self) -> list[int]:
        return [j for j, cells in enumerate(self.columns) if cells.dtype.kind in "biuf" and self.is_named]

    def _check_numbers(self, values: np.ndarray) -> None:
        for j in self._numeric_places:
            if not isinstance(values[j], float | int | Number | np.bool_) and not is_missing(values[j]):
                noun = "Boolean" if self.columns[j].dtype.kind == "b" else "number"
                raise ValueError(
                    f"Column {self.labels[j]!r} holds {noun}s in the background, but {values[j]!r} in x. "
                    f"Make it a {noun}."
                )


def values_and_labels(row: Input) -> tuple[np.ndarray, pd.Index | None]:
    """One row in any form, as a 1-D array and the labels of its columns, if it has any."""
    if isinstance(row, pd.Series) and len(row) and row.index.is_unique:
        return row.to_numpy(object), row.index
    table = as_table(row, "x")
    if len(table) != 1:
        advice = _ADVICE_FOR_ARRAYS if isinstance(row, np.ndarray) else ""
        raise ValueError(f"x must be one row; got {len(table)}. Pick one, or pass them all to audit.{advice}")
    return (cells_of(table)[0], table.columns) if isinstance(table, pd.DataFrame) else (table[0], None)
