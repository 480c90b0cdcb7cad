"""A table of any column types as points on which one formula gives every kind of proportion.

Numbers are scaled to [0, 1], or become logarithms for geometric proportions. Categories become a Sidon
set, in which ``a + d = b + c`` only if ``{a, d} = {b, c}``: that is the nominal proportion. Missing values
become a number far from all others. The search then needs to know nothing of column types.
"""

from __future__ import annotations

from collections.abc import Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import pandas as pd
from pandas.api.types import infer_dtype, is_float, is_integer

from xstab._utils.checks import is_from, one_of, warn
from xstab._utils.tables import Table, as_table, conform, is_frame
from xstab._utils.types import Input, TableLike
from xstab.analogy.proportions import GAP, KINDS, Weights, as_weights, closeness, with_sentinels
from xstab.analogy.words import row_name

_TYPES = {
    **dict.fromkeys(["integer", "floating", "mixed-integer-float", "decimal"], "number"),
    **dict.fromkeys(["datetime64", "datetime", "date", "period"], "date"),
    **dict.fromkeys(["timedelta64", "timedelta"], "duration"),
}
# Other kinds of value that a query may bring to a column.
_ALSO_READ = {("number", "boolean"), ("date", "string")}

# A few rows show what a table holds.
_ROWS_READ = 100
# Labels are seldom this many words long.
_WORDS_OF_A_TEXT = 3
# How a date begins in a CSV file: with the year first or last.
_DATE = r"\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.]\d{4}"

MAX_ROWS = 1_000_000
_PRIME = 2_097_169  # More than the labels that a table and its queries can hold together.
_ROWS_TO_SPOT_AN_ID = 20  # In fewer rows, labels may all differ by chance.


@dataclass(frozen=True)
class Column:
    """A column that holds a "number", "date", "duration", ordered "level" or "category" in each row."""

    name: Hashable
    title: str
    holds: str
    codes: dict[Hashable, int] = field(default_factory=dict)
    zoned: bool = False
    single_precision: bool = False

    @classmethod
    def of(cls, values: pd.Series, nominal: bool) -> Column:
        """Learn a column from the reference table."""
        name = values.name
        title = f"column {name}" if isinstance(name, int | np.integer) else str(name)
        present = values.dropna()
        if not nominal and isinstance(values.dtype, pd.CategoricalDtype) and values.dtype.ordered:
            return cls(name, title, "level", {level: i for i, level in enumerate(values.dtype.categories)})
        holds = "category" if nominal or present.empty else _TYPES.get(infer_dtype(present), "category")
        if holds != "category":
            zoned = getattr(present.iloc[0], "tzinfo", None) is not None
            return cls(name, title, holds, zoned=zoned, single_precision=values.dtype.type is np.float32)
        places, labels = _factorized(title, present)
        if not nominal:
            _warn_of_hidden_amounts(title, labels, np.bincount(places))
        return cls(name, title, holds, {label: i for i, label in enumerate(dict.fromkeys(labels))})

    @property
    def is_labelled(self) -> bool:
        """Whether its values are names, ordered or not, rather than amounts."""
        return self.holds in ("category", "level")

    def numbers(self, values: pd.Series) -> np.ndarray:
        """Values in the column's units, seconds for times and codes for labels; NaN where missing."""
        known = pd.notna(values.array)
        numbers = np.full(len(values), np.nan)
        if known.any():
            numbers[known] = self._read(values if known.all() else values[known])
        if np.isinf(numbers).any():
            raise ValueError(f"{self.title} holds infinity. Replace it by a finite or a missing value.")
        return numbers

    def _read(self, values: pd.Series) -> np.ndarray | pd.Series:
        if self.holds == "category":
            codes = dict(self.codes)  # A label that the table lacks gets a new code.
            places, labels = _factorized(self.title, values)
            return np.take([codes.setdefault(label, len(codes)) for label in labels], places)
        if self.holds == "level":
            places, levels = _factorized(self.title, values)
            if unknown := [level for level in levels if level not in self.codes]:
                raise ValueError(f"{self.title} takes the levels {list(self.codes)}; got {unknown[0]!r}.")
            return np.take([self.codes[level] for level in levels], places)

        if isinstance(values.dtype, pd.CategoricalDtype):
            values = values.astype(object)
        found = infer_dtype(values)
        if _TYPES.get(found) != self.holds and (self.holds, found) not in _ALSO_READ:
            raise ValueError(
                f"{self.title} holds a {self.holds} in each row of the table; got {values.iloc[0]!r}. "
                "Give the same kind of value, or list the column in categorical=."
            )
        if self.holds == "number":
            # A query's 0.1 must equal the table's 0.1, because a proportion tells no change from any small one.
            return values.to_numpy(dtype=np.float32 if self.single_precision else float)
        if self.holds == "duration":
            return pd.to_timedelta(values).dt.total_seconds()
        if found == "period":
            values = pd.Series([period.start_time for period in values])
        if (pd.Timestamp(values.iloc[0]).tzinfo is not None) != self.zoned:
            raise ValueError(f"{self.title} has a time zone on one side only. Use tz_localize on the other.")
        return (pd.to_datetime(values, utc=True) - pd.Timestamp("1970", tz="UTC")).dt.total_seconds()


def _factorized(title: str, present: pd.Series) -> tuple[np.ndarray, pd.Index]:
    """Each cell's place among the distinct labels, and those in the order of their first rows."""
    try:
        return present.factorize()
    except TypeError as error:
        odd = next(value for value in present if not isinstance(value, Hashable))
        raise TypeError(
            f"Every cell of the X argument must be a string, a number, a Boolean or a date; {title} "
            f"holds {odd!r}. Drop the column or spread it over several."
        ) from error


def _warn_of_hidden_amounts(title: str, labels: pd.Index, counts: np.ndarray) -> None:
    found = infer_dtype(labels)
    if found.startswith("mixed"):
        texts = [value for value in labels if isinstance(value, str)]
        if texts and any(is_integer(value) or is_float(value) for value in labels):
            warn(
                f"{title} mixes numbers with text such as {texts[0]!r}, so all its values count as labels. "
                "Use pd.to_numeric(errors='coerce') if the text means missing, or list it in categorical=."
            )
    elif found == "string" and 2 * counts[_reads_as_number(labels)].sum() > counts.sum():
        warn(
            f"{title} holds numbers written as text, so all its values count as labels. "
            "Use pd.to_numeric(errors='coerce') if they are amounts, or list it in categorical=."
        )
    elif found == "string" and labels[:_ROWS_READ].str.match(_DATE).all():
        warn(
            f"{title} holds dates written as text, so all its values count as labels. "
            "Use pd.to_datetime, or list it in categorical=."
        )


def _reads_as_number(labels: pd.Index) -> np.ndarray:
    """As objects, since in pyarrow's strings a failed conversion gives a NaN that does not count as missing."""
    return np.asarray(pd.notna(pd.to_numeric(labels.to_numpy(object), errors="coerce")))


@dataclass(frozen=True, eq=False)
class Layout:
    """The column labels of a table, and whether the user gave it any."""

    labels: pd.Index
    named: bool

    def align(self, rows: TableLike, name: str) -> pd.DataFrame:
        """The table's columns of `rows`: by name if both sides have names, otherwise by position."""
        if isinstance(rows, str):
            raise TypeError(f"{name} is a text, but analogies compare rows. Give one value for each column of X.")
        table = as_table(rows, name)
        if isinstance(table, pd.DataFrame):
            absent = [label for label in self.labels if label not in table.columns]
            if not absent:
                return table[self.labels]
            if self.named and not table.columns.equals(pd.RangeIndex(table.shape[1])):
                raise ValueError(f"{name} lacks the columns {absent}. It needs every column of X.")
        if table.shape[1] != len(self.labels):
            raise ValueError(f"{name} has {table.shape[1]} columns, but X has {len(self.labels)}.")
        return pd.DataFrame(table).set_axis(self.labels, axis=1)

    def align_one(self, row: Input, name: str) -> pd.DataFrame:
        frame = self.align(row, name)
        if len(frame) != 1:
            raise ValueError(f"{name} must be one row; got {len(frame)}. Loop over the rows.")
        return frame

    def align_each(self, rows: Mapping[str, Input]) -> pd.DataFrame:
        """Single rows, keyed by their argument's name, in one frame. As objects, no value is cast to suit another."""
        return pd.concat([self.align_one(row, name).astype(object) for name, row in rows.items()], ignore_index=True)


def refuse_texts(X: TableLike) -> None:
    """Raise if `X` is a list of strings, or a frame whose only column holds free text."""
    if _is_list_of_strings(X) or (is_frame(X) and _is_column_of_texts(pd.DataFrame(as_table(X, "X")))):
        raise TypeError(
            "X holds texts, but analogies compare the rows of a table, column by column. Turn each text into a few "
            "columns that a reader understands, such as its length or topic, or use xstab.explain to score its words."
        )


def _is_list_of_strings(X: TableLike) -> bool:
    if isinstance(X, str):
        return True
    is_flat = isinstance(X, list | tuple | pd.Series | np.ndarray) or (is_from(X, "polars") and not is_frame(X))
    if not is_flat or getattr(X, "ndim", 1) != 1:
        return False
    first = [value for value, _ in zip(X, range(_ROWS_READ), strict=False) if value is not None]  # type: ignore[call-overload]
    return bool(first) and pd.api.types.infer_dtype(first) == "string"


def _is_column_of_texts(frame: pd.DataFrame) -> bool:
    values = frame.iloc[:_ROWS_READ, 0].dropna()
    if frame.shape[1] > 1 or pd.api.types.infer_dtype(values) != "string":
        return False
    seldom_repeated = 2 * values.nunique() > len(values)
    return bool(seldom_repeated and np.median([len(text.split()) for text in values]) >= _WORDS_OF_A_TEXT)


class Encoding:
    """A reference table, and the rules that turn it and its queries into points.

    Attributes
    ----------
    frame : DataFrame
        A copy of the table.
    numbers : ndarray
        Its values in the columns' units, with codes for labels and NaN where missing.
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
        # They say which container the table came in. Left on the frame, pandas would copy them at every step.
        self._attrs = dict(getattr(table, "attrs", {}))
        self.frame.attrs = {}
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

    @property
    def titles(self) -> list[str]:
        return [column.title for column in self.columns]

    def weights_by_name(self) -> pd.Series:
        return pd.Series(self.weights, self.frame.columns, name="weight", copy=True)

    def numbers_of(self, rows: pd.DataFrame) -> np.ndarray:
        """Aligned rows as `numbers`."""
        given = [rows[column.name] for column in self.columns]
        numbers = np.column_stack(list(map(Column.numbers, self.columns, given)))
        for column, cells, values in zip(self.columns, given, numbers.T, strict=True):
            if problem := self._outside_domain(column, cells, values):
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
        """A new frame of conformed rows, ready to reach a model in the container that the user gave."""
        if not self.layout.named:
            return rows.to_numpy()
        rows.attrs = self._attrs
        return rows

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
        return np.ascontiguousarray(np.where(self.nominal, places, with_sentinels(clipped, low, high, gap)))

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
