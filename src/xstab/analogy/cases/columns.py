"""One column of a table: what it holds, and how it becomes numbers."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
from pandas.api.types import infer_dtype, is_float, is_integer

from xstab._utils.checks import warn

_TYPES = {
    **dict.fromkeys(["integer", "floating", "mixed-integer-float", "decimal"], "number"),
    **dict.fromkeys(["datetime64", "datetime", "date", "period"], "date"),
    **dict.fromkeys(["timedelta64", "timedelta"], "duration"),
}
# Other kinds of value that a query may bring to a column.
_ALSO_READ = {("number", "boolean"), ("date", "string")}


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
            _warn_of_hidden_numbers(title, labels, np.bincount(places))
        return cls(name, title, holds, {label: i for i, label in enumerate(dict.fromkeys(labels))})

    @property
    def is_labelled(self) -> bool:
        """Whether its values are names, ordered or not, rather than amounts."""
        return self.holds in ("category", "level")

    def numbers(self, values: pd.Series) -> np.ndarray:
        """Values in the column's own units, seconds for times and codes for labels; NaN where missing."""
        known = values.notna().to_numpy()
        numbers = np.full(len(values), np.nan)
        if known.any():
            numbers[known] = self._read(values[known])
        if np.isinf(numbers).any():
            raise ValueError(f"{self.title} holds infinity. Replace it by a finite or a missing value.")
        return numbers

    def _read(self, values: pd.Series) -> np.ndarray | pd.Series:
        if self.holds == "category":
            codes = dict(self.codes)  # A label that the table lacks gets a code of its own.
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


def _warn_of_hidden_numbers(title: str, labels: pd.Index, counts: np.ndarray) -> None:
    found = infer_dtype(labels)
    if found.startswith("mixed"):
        texts = [value for value in labels if isinstance(value, str)]
        if texts and any(is_integer(value) or is_float(value) for value in labels):
            warn(
                f"{title} mixes numbers with text such as {texts[0]!r}, so all its values count as labels. "
                "Use pd.to_numeric(errors='coerce') if the text means missing, or list it in categorical=."
            )
    elif found == "string" and 2 * counts[pd.to_numeric(labels, errors="coerce").notna()].sum() > counts.sum():
        warn(
            f"{title} holds numbers written as text, so all its values count as labels. "
            "Use pd.to_numeric(errors='coerce') if they are amounts, or list it in categorical=."
        )
