"""Values put into a table's dtypes. A dtype is widened rather than a value cut short."""

from collections.abc import Sequence
from contextlib import suppress
from numbers import Number
from typing import TypeAlias

import numpy as np
import pandas as pd
from pandas.api.extensions import ExtensionArray

from xstab.tables.conversion import Table

#: The values of one column.
Cells: TypeAlias = np.ndarray | ExtensionArray

_CAST_ERRORS = (TypeError, ValueError, OverflowError)


def columns_of(table: Table) -> list[Cells]:
    """Each column's values, without a copy. Dates are pandas arrays, which know their scalars and units."""
    if isinstance(table, np.ndarray):
        return list(table.T)
    return [column.to_numpy() if _is_plain(column.dtype) else column.array for _, column in table.items()]


def cells_of(table: Table) -> np.ndarray:
    """A 2-D array of Python objects."""
    return table.to_numpy(object) if isinstance(table, pd.DataFrame) else table.astype(object)


def frame_of(columns: Sequence[Cells], labels: pd.Index) -> pd.DataFrame:
    """A frame that owns these columns. Object columns stay so, which pandas would not leave them."""
    kept = (pd.Series(cells, dtype=object, copy=False) if cells.dtype == object else cells for cells in columns)
    frame = pd.DataFrame(dict(enumerate(kept)), copy=False)
    frame.columns = labels
    return frame


def conform(rows: Table, like: Table) -> Table:
    """The rows in the container, labels and dtypes of `like`. Their columns must be in its order already."""
    if isinstance(like, np.ndarray):
        return narrowed(np.asarray(rows), like.dtype)
    columns = [cast(values, cells) for values, cells in zip(cells_of(rows).T, columns_of(like), strict=True)]
    frame = frame_of(columns, like.columns)
    if isinstance(rows, pd.DataFrame):
        frame.index = rows.index
    return frame


def cast(values: np.ndarray, like: Cells) -> Cells:
    """Objects in the dtype of the column `like`, or else in one that holds both them and that column."""
    if isinstance(like, np.ndarray):
        return values.copy() if like.dtype == object else narrowed(_as_numbers(values), like.dtype)
    if isinstance(like.dtype, pd.StringDtype) and all(isinstance(value, str) for value in values):
        return pd.array(values, dtype=like.dtype)
    if len(values) == 1:
        # A row's value nearly always fits, and assigning it is many times quicker than converting it.
        with suppress(*_CAST_ERRORS):
            cell = like[:1].copy()
            cell[0] = values[0]
            if cell[0] == values[0]:
                return cell
    return _cast_to_extension(values, like)


def narrowed(values: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """The array in `dtype`, or in a wider one where that would cut a value short."""
    if values.dtype == dtype:
        return values
    with suppress(*_CAST_ERRORS), np.errstate(invalid="ignore"):
        narrow = values.astype(dtype)
        if dtype.kind == "f" or (narrow == values).all():
            return narrow
    return values.astype(np.result_type(values, dtype))


def _is_plain(dtype: object) -> bool:
    return isinstance(dtype, np.dtype) and dtype.kind not in "mM"


def _as_numbers(values: np.ndarray) -> np.ndarray:
    """The objects as numbers, with NaN for the missing ones, unless some are neither."""
    numbers = [np.nan if value is None or value is pd.NA or value is pd.NaT else value for value in values.tolist()]
    return np.array(numbers) if all(isinstance(value, Number | np.bool_) for value in numbers) else values


def _cast_to_extension(values: np.ndarray, like: ExtensionArray) -> Cells:
    missing = pd.isna(values)
    dtype = like.dtype
    if isinstance(dtype, pd.CategoricalDtype):
        codes = dtype.categories.get_indexer(values)
        unseen = values[(codes < 0) & ~missing]
        if len(unseen):
            dtype = like[:0].add_categories(pd.unique(unseen).tolist()).dtype
            codes = dtype.categories.get_indexer(values)
        return pd.Categorical.from_codes(codes, dtype=dtype)
    cells = pd.Series(values, dtype=object).mask(missing, None)
    with suppress(*_CAST_ERRORS):
        narrow = cells.astype(dtype)
        # pandas drops a fraction, or a part of a second, without a word.
        if dtype.kind not in "iumM" or (narrow[~missing] == cells[~missing].infer_objects()).all():
            return narrow.array
    both = pd.concat([pd.Series(like[:1]), cells.infer_objects()], ignore_index=True)
    return columns_of(both.to_frame())[0][1:]
