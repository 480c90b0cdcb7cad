"""Tables as users bring them: one conversion and one dtype cast, for models, features, metrics and analogies."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from numbers import Number
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
import pandas as pd
from pandas.api.extensions import ExtensionArray

from xstab._utils.checks import is_from
from xstab._utils.types import TableLike

if TYPE_CHECKING:
    import polars as pl

#: The keys of a pair of texts, as transformers' pipelines name them.
SIDES = ("text", "text_pair")


class TextPair(dict[str, str]):
    """A dict of the two `SIDES`. It remembers the `columns` that it came from, for a model that was fitted on them."""

    def __init__(self, texts: Iterable[str], columns: tuple[str, ...] = SIDES) -> None:
        super().__init__(zip(SIDES, texts, strict=True))
        self.columns = columns

    def copy(self) -> TextPair:
        return TextPair(self.values(), self.columns)


Table: TypeAlias = pd.DataFrame | np.ndarray


class SparseRows:
    """A sparse matrix by rows, with the length and the `take` that a table has and scipy's classes lack."""

    ndim = 2

    def __init__(self, matrix: Any) -> None:
        self.matrix = (matrix.reshape(1, -1) if matrix.ndim == 1 else matrix).tocsr()
        if not self.matrix.has_canonical_format:
            self.matrix = self.matrix.copy()
            self.matrix.sum_duplicates()
        self.shape: tuple[int, int] = self.matrix.shape

    @classmethod
    def stacked(cls, parts: Iterable[SparseRows]) -> SparseRows:
        from scipy import sparse

        return cls(sparse.vstack([part.matrix for part in parts], format="csr"))

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, row: int) -> Any:
        return self.matrix[[row]]

    def __iter__(self) -> Iterator[Any]:
        return map(self.__getitem__, range(len(self)))

    def take(self, rows: np.ndarray, axis: int = 0) -> SparseRows:
        return SparseRows(self.matrix[rows])

    def fingerprint(self) -> object:
        return self.shape, self.matrix.indptr, self.matrix.indices, self.matrix.data


def is_sparse(data: object) -> bool:
    return is_from(data, "scipy") and hasattr(data, "tocsr")


def is_missing(value: object) -> bool:
    """Whether a cell is None, NaN or one of pandas's missing values."""
    return pd.isna(value) is True


def as_table(data: TableLike, name: str) -> Table:
    """A DataFrame if the columns have names, otherwise a 2-D array. A single row becomes a table of one."""
    table = data if isinstance(data, pd.DataFrame) else _converted(data, name)
    if 0 in table.shape:
        raise ValueError(f"{name} is empty: its shape is {table.shape}. Pass at least one row and one column.")
    if isinstance(table, pd.DataFrame) and table.columns.has_duplicates:
        repeated = table.columns[table.columns.duplicated()].unique().tolist()
        raise ValueError(f"{name} repeats the column names {repeated}. Give each column another name.")
    return table


def as_given(table: Table | SparseRows) -> Any:
    """The table in the container that it was made from: polars, pyarrow and scipy get theirs back."""
    if isinstance(table, SparseRows):
        return table.matrix
    schema = table.attrs.get(_CONTAINER) if isinstance(table, pd.DataFrame) else None
    return table if schema is None else schema.frame(table)


def is_frame(data: object) -> bool:
    """Whether this is a table with named columns, from pandas, polars or pyarrow."""
    is_polars = is_from(data, "polars") and hasattr(data, "collect_schema")
    return isinstance(data, pd.DataFrame) or is_polars or _is_arrow(data)


def _is_arrow(data: object) -> bool:
    return is_from(data, "pyarrow") and hasattr(data, "column_names")


def categorical_positions(rows: object) -> list[int]:
    dtypes = rows.dtypes if isinstance(rows, pd.DataFrame) else ()
    return [position for position, dtype in enumerate(dtypes) if isinstance(dtype, pd.CategoricalDtype)]


def rows_of(table: Table, start: int, stop: int | None = None) -> Table:
    """By position. Before pandas 3, a plain slice of a frame with a float index goes by label."""
    return table.iloc[start:stop] if isinstance(table, pd.DataFrame) else table[start:stop]


def check_same_order(values: object, name: str, index: object) -> None:
    """Labels go with inputs by position, which is surely not meant if the indexes are a shuffle of each other."""
    if not isinstance(values, pd.Series | pd.DataFrame) or not isinstance(index, pd.Index):
        return
    if not values.index.equals(index) and set(values.index) == set(index):
        raise ValueError(
            f"{name} has the table's index in another order. Pass {name}.loc[X.index] to match by index, "
            f"or {name}.to_numpy() to match by position."
        )


def _converted(data: TableLike, name: str) -> Table:
    if is_sparse(data) or isinstance(data, SparseRows):
        raise TypeError(
            f"{name} is a sparse matrix, but this needs a dense table. Pass {name}.toarray(), and a model that turns "
            "its input back into a sparse matrix: to XGBoost, a zero is not the same as an absent value."
        )
    if _is_arrow(data):
        return _from_arrow(data)
    if is_frame(data):
        return _from_polars(data, name)  # type: ignore[arg-type]
    if is_from(data, "shap") and "data" in vars(data):
        return _from_shap(data)
    if isinstance(data, Mapping) and any(np.ndim(value) for value in data.values() if not isinstance(value, str)):
        return pd.DataFrame(data)
    if isinstance(data, pd.Series) and data.index.has_duplicates:
        return data.to_frame().T  # A dict would drop the repeats, which are to be refused.
    if isinstance(data, pd.Series | Mapping):
        return _from_rows([data], name)
    return _from_rows(list(data), name) if isinstance(data, list | tuple | Iterator) else _as_array(data, name)


def _from_rows(rows: list, name: str) -> Table:
    """The first of the rows decides how they are read."""
    first = next(iter(rows), None)
    if isinstance(first, TextPair):
        return pd.DataFrame(rows).set_axis(first.columns, axis=1)
    if isinstance(first, pd.Series | Mapping):
        return pd.DataFrame([dict(row) for row in rows])
    if is_frame(first):
        return pd.concat([as_table(row, name) for row in rows])
    return _as_array(rows, name)


def _as_array(data: TableLike, name: str) -> np.ndarray:
    try:
        array = np.asarray(data.detach().cpu() if hasattr(data, "detach") else data)
    except ValueError as error:
        raise ValueError(f"The rows of {name} differ in length. Give each one value a column.") from error
    if array.dtype.kind in "US":
        array = np.array(data, dtype=object)  # Numbers beside strings must stay numbers.
    if array.ndim not in (1, 2):
        raise ValueError(f"{name} must be a row or a table; got a {type(data).__name__} of shape {array.shape}.")
    return np.atleast_2d(array)


def _from_shap(background: object) -> Table:
    """The rows of a masker, or of a result of `shap.kmeans`, which calls an array's columns "0", "1" and so on."""
    rows = vars(background)["data"]
    names = list(getattr(background, "group_names", getattr(background, "feature_names", ())))
    is_unnamed = names == [str(j) for j in range(len(names))]
    return rows if is_unnamed else pd.DataFrame(rows, columns=names).infer_objects()


def _from_arrow(data: Any) -> pd.DataFrame:
    table = data.to_pandas(ignore_metadata=True)
    table.attrs[_CONTAINER] = _ArrowSchema(data.schema)
    return table


def _from_polars(frame: pl.DataFrame, name: str) -> pd.DataFrame:
    if hasattr(frame, "collect"):
        raise TypeError(f"{name} is a polars LazyFrame. Pass {name}.collect().")
    # Its to_pandas needs pyarrow, and so does narwhals, which calls it.
    table = pd.DataFrame({column.name: _from_polars_column(column) for column in frame})
    holding_nan = (column.name for column in frame if column.dtype.is_float() and column.is_nan().any())
    table.attrs[_CONTAINER] = _PolarsSchema(dict(frame.schema), frozenset(holding_nan))
    return table


def _from_polars_column(column: pl.Series) -> pd.Series:
    kind = column.dtype.base_type().__name__
    if (categories := getattr(column.dtype, "categories", None)) is not None and kind == "Enum":
        return pd.Series(pd.Categorical(column.to_list(), categories.to_list()))
    if kind == "Categorical":
        return pd.Series(column.to_numpy(), dtype="category")
    if zone := getattr(column.dtype, "time_zone", None):
        return pd.Series(column.to_numpy()).dt.tz_localize("UTC").dt.tz_convert(zone)
    values = column.to_numpy().astype("datetime64[ms]") if kind == "Date" else column.to_numpy()
    # Left to infer a dtype for texts, pandas would turn None into NaN, which an encoder takes for another category.
    return pd.Series(values, dtype=object if values.dtype == object else None)


#: Under this key, the ``attrs`` of a pandas frame made from another library's hold that one's schema.
_CONTAINER = "xstab_container"


@dataclass(frozen=True)
class _ArrowSchema:
    schema: Any

    def __deepcopy__(self, memo: object) -> _ArrowSchema:
        return self  # pandas copies attrs in every operation.

    def frame(self, table: pd.DataFrame) -> object:
        import pyarrow as pa

        types = dict(zip(self.schema.names, self.schema.types, strict=True))
        return pa.table({name: pa.array(cells, types.get(name)) for name, cells in table.items()})


@dataclass(frozen=True)
class _PolarsSchema:
    dtypes: dict[str, pl.DataType]
    #: In all other columns, pandas' NaN stands for a null.
    holding_nan: frozenset[str] = field(compare=False)

    def __deepcopy__(self, memo: object) -> _PolarsSchema:
        return self  # pandas copies attrs in every operation.

    def frame(self, table: pd.DataFrame) -> pl.DataFrame:
        import polars as pl

        return pl.DataFrame([self._column(str(name), cells) for name, cells in table.items()])

    def _column(self, name: str, cells: pd.Series) -> pl.Series:
        import polars as pl

        dtype = self.dtypes.get(name)
        if _is_plain(cells.dtype) and cells.dtype != object:
            column = pl.Series(name, cells.to_numpy(), nan_to_null=name not in self.holding_nan)
            if dtype is not None and (dtype.is_integer() or dtype == pl.Boolean) and column.dtype.is_float():
                # A null makes floats of a column's integers and Booleans.
                return column.cast(dtype) if (column % 1 == 0).all() else column
            return column
        if isinstance(cells.array, pd.arrays.DatetimeArray) and dtype is not None:
            instants = pl.Series(name, (cells.dt.tz_convert(None) if cells.dt.tz else cells).to_numpy())
            return (instants.dt.replace_time_zone("UTC") if cells.dt.tz else instants).cast(dtype)
        values = cells.astype(object).where(cells.notna(), None).tolist()
        if isinstance(dtype, pl.List):  # Its cells came out as arrays, which polars does not take beside a null.
            values = [None if cell is None else np.asarray(cell).tolist() for cell in values]
        return pl.Series(name, values, dtype)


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
    frame.attrs = like.attrs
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
