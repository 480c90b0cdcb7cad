"""A table's columns, to which other rows are aligned."""

from collections.abc import Mapping
from dataclasses import dataclass

import pandas as pd

from xstab._utils.tables import as_table
from xstab._utils.types import Input, TableLike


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
