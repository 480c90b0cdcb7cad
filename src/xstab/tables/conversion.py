"""Tables and rows as users bring them, turned into a DataFrame or a 2-D array."""

from collections.abc import Iterator, Mapping
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from xstab._checks import is_from

Table: TypeAlias = pd.DataFrame | np.ndarray


def as_table(data: Any, name: str) -> Table:
    """A DataFrame if the columns have names, otherwise a 2-D array. A single row becomes a table of one."""
    if is_from(data, "scipy"):
        raise TypeError(f"{name} is a sparse matrix, which xstab does not take. Pass {name}.toarray().")
    if is_from(data, "polars") and hasattr(data, "collect"):
        raise TypeError(f"{name} is a polars LazyFrame. Pass {name}.collect().")
    if isinstance(data, Iterator):
        data = list(data)
    if is_from(data, "polars") and hasattr(data, "schema"):
        table = pd.DataFrame({column.name: _from_polars(column) for column in data})
    elif isinstance(data, pd.DataFrame):
        table = data
    elif isinstance(data, Mapping) and any(np.ndim(value) for value in data.values()):
        table = pd.DataFrame(data)
    elif isinstance(data, pd.Series) and data.index.has_duplicates:
        table = data.to_frame().T  # Refused below; a dict would drop the repeats.
    elif isinstance(data, pd.Series | Mapping):
        table = pd.DataFrame([dict(data)])
    elif isinstance(data, list | tuple) and data and isinstance(data[0], pd.Series | Mapping):
        table = pd.DataFrame([dict(row) for row in data])
    elif isinstance(data, list | tuple) and data and isinstance(data[0], pd.DataFrame):
        table = pd.concat(data)
    else:
        table = _as_array(data, name)
    if 0 in table.shape:
        raise ValueError(f"{name} is empty: its shape is {table.shape}. Pass at least one row and one column.")
    if isinstance(table, pd.DataFrame) and table.columns.has_duplicates:
        repeated = table.columns[table.columns.duplicated()].unique().tolist()
        raise ValueError(f"{name} repeats the column names {repeated}. Give each column its own name.")
    return table


def rows_of(table: Table, start: int, stop: int | None = None) -> Table:
    """By position. Before pandas 3, a plain slice of a frame with a float index goes by label."""
    return table.iloc[start:stop] if isinstance(table, pd.DataFrame) else table[start:stop]


def check_same_order(values: Any, name: str, index: Any) -> None:
    """Labels go with inputs by position, which is surely not meant if the indexes are a shuffle of each other."""
    indexed = isinstance(values, pd.Series | pd.DataFrame) and isinstance(index, pd.Index)
    if indexed and not values.index.equals(index) and set(values.index) == set(index):
        raise ValueError(
            f"{name} has the table's index in another order. Pass {name}.loc[X.index] to match by index, "
            f"or {name}.to_numpy() to match by position."
        )


def _as_array(data: Any, name: str) -> np.ndarray:
    try:
        array = np.asarray(data.detach().cpu() if is_from(data, "torch") else data)
    except ValueError as error:
        raise ValueError(f"The rows of {name} differ in length. Give each one value a column.") from error
    if array.dtype.kind in "US":
        array = np.array(data, dtype=object)  # Numbers beside strings must stay numbers.
    if array.ndim not in (1, 2):
        raise ValueError(f"{name} must be a row or a table; got a {type(data).__name__} of shape {array.shape}.")
    return np.atleast_2d(array)


def _from_polars(column: Any) -> pd.Series:
    # DataFrame.to_pandas would need pyarrow.
    kind = column.dtype.base_type().__name__
    if kind == "Enum":
        return pd.Series(pd.Categorical(column.to_list(), column.dtype.categories.to_list()))
    if zone := getattr(column.dtype, "time_zone", None):
        return pd.Series(column.to_numpy()).dt.tz_localize("UTC").dt.tz_convert(zone)
    return pd.Series(column.to_numpy(), dtype="category" if kind == "Categorical" else None)
