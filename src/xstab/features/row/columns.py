"""A table row as features: its columns, removed by putting a background's values in their place."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from copy import copy
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from xstab._utils.tables import Cells, Table, as_table, cells_of, conform, frame_of, narrowed, rows_of
from xstab._utils.types import Input
from xstab.display.views import RowView, show
from xstab.features.protocol import Features, InputNoise, Kind, check_size, is_missing
from xstab.features.row.background import BackgroundTable, values_and_labels
from xstab.features.row.noise import GaussianNoise
from xstab.models.batches import Batch, join

if TYPE_CHECKING:
    from xstab.features.space import FeatureSpace

# Enough inputs to show each column's spread, where the background cannot.
_LENDING_INPUTS = 500


class Rows(Kind):
    """Cuts a table row into its columns."""

    def recognises(self, inputs: object, space: FeatureSpace) -> bool:
        return True

    def inputs(self, inputs: object, space: FeatureSpace) -> list[Input]:
        table = as_table(inputs, "inputs")
        return [rows_of(table, i, i + 1) for i in range(len(table))]

    def cut(self, x: Input, space: FeatureSpace) -> Columns:
        if space.split is not None or space.mask is not None:
            raise ValueError(f"split and mask are for texts, but x is a {type(x).__name__}. Pass one string.")
        return Columns(x, space.prepared_background)


class Columns(Features):
    """The columns of a row. Each mask becomes one row for each row of the background.

    The model gets the background's columns and dtypes. A dtype is widened only where it cannot hold the row's value.

    Parameters
    ----------
    row : row
        A Series, a dict, a one-row table or an array.
    background : DataFrame, ndarray or None
        Without it no column can be removed.

    Examples
    --------
    >>> Columns([1, 2], np.array([[0, 0], [5, 5]])).build(np.array([[True, False]]))
    array([[1, 0],
           [1, 5]])
    """

    def __init__(self, row: Input, background: Table | BackgroundTable | None) -> None:
        values, labels = values_and_labels(row)
        check_size(len(values), "columns", "Explain fewer columns, and fill in the others inside the model.")
        self.can_remove = background is not None
        if background is None:
            background = as_table(row, "x")  # It lends its own labels and dtypes.
        table = background if isinstance(background, BackgroundTable) else BackgroundTable(background)
        self._table = table.named_like(labels)
        self._values = self._table.aligned(values, labels)
        self._given_order = self._table.places_of(labels, len(values))
        self.names = self._table.names
        self.rows_per_mask = len(table.table) if self.can_remove else 0
        self.row_weights = table.weights

    @property
    def x(self) -> pd.Series | np.ndarray:
        return self._as_row.copy()

    @property
    def background(self) -> Table | None:
        return self._table.table if self.can_remove else None

    @property
    def rare_rows(self) -> np.ndarray:
        return self._table.rare_rows

    @property
    def columns_of(self) -> tuple[tuple[Hashable, ...], ...]:
        return tuple((label,) for label in self._table.labels)

    @property
    def owners(self) -> np.ndarray:
        return np.arange(len(self.names))

    @property
    def given_order(self) -> np.ndarray:
        return self._given_order

    def view(self) -> RowView:
        return RowView(self.names, tuple(map(show, self._values.tolist())))

    def default_noise(self, others: Sequence[Features]) -> InputNoise:
        if self.rows_per_mask > 1 and self.row_weights is None:
            return GaussianNoise(self.background)
        if not self.can_remove and len(others) == 1:
            raise ValueError(
                "A table row needs background=: noise is scaled by each column's spread, which takes at least two "
                "rows. For two texts pass features=xstab.features.Pairs()."
            )
        # One background row has no spread, and the centres of clusters have too little, so the inputs lend theirs.
        rows = [other.original() for other in others[:_LENDING_INPUTS]]
        if self.can_remove:
            rows.append(self.build(np.zeros((1, len(self.names)), bool)))
        return GaussianNoise(join(rows))

    def original(self) -> Table:
        if self._block_row is not None:
            return self._from_block(self._block_row[None].copy())
        return frame_of([cell.copy() for cell in self._cells], self._table.labels)

    def build(self, masks: np.ndarray) -> Table:
        if self._block_row is not None and (block := self._table.block) is not None:
            rows = np.where(masks[:, None, :], self._block_row, block)
            return self._from_block(rows.reshape(-1, masks.shape[1]))
        n = self.rows_per_mask
        return self._mixed(np.repeat(masks.T, n, axis=1), np.tile(np.arange(n), len(masks)))

    def build_against(self, masks: np.ndarray, rows: np.ndarray) -> Table:
        if self._block_row is not None and (block := self._table.block) is not None:
            return self._from_block(np.where(masks, self._block_row, block.take(rows, axis=0)))
        return self._mixed(masks.T, rows)

    def like(self, x: Input) -> Columns:
        """The same features in a perturbed row."""
        other = Columns(x, self._table)
        other._given_order = self._given_order
        other.can_remove = self.can_remove
        other.rows_per_mask = self.rows_per_mask
        return other

    def originals(self, others: Sequence[Features]) -> Batch:
        rows = [other._values for other in others if isinstance(other, Columns) and self._is_in_order(other)]
        return conform(np.array(rows), self._table.table) if len(rows) == len(others) else super().originals(others)

    def replaced(self, edits: Mapping[int, object]) -> Columns:
        values = self._values.astype(object)
        for j, value in edits.items():
            values[j] = value
        if self._table.is_named:
            return self.like(pd.Series(values, self._table.labels, dtype=object))
        return self.like(values if self._values.dtype == object else values.tolist())

    def with_rows(self, rows: np.ndarray) -> Columns:
        other = copy(self)
        other._table = self._table.take(rows)
        other.rows_per_mask = len(rows)
        other.row_weights = other._table.weights
        return other

    def differs_from(self, other: Features) -> np.ndarray:
        noisy = other if isinstance(other, Columns) else self.like(other.x)
        pairs = zip(self._cast_values.tolist(), noisy._cast_values.tolist(), strict=True)
        return np.array([not _is_same(mine, theirs) for mine, theirs in pairs])

    def conform(self, rows: Table) -> Table:
        """Other rows, in the same columns and dtypes."""
        places = self._table.places_of(getattr(rows, "columns", None), rows.shape[1])
        values = cells_of(rows) if isinstance(rows, pd.DataFrame) else rows
        return conform(values[:, np.argsort(places)], self.original())

    @cached_property
    def _block_row(self) -> np.ndarray | None:
        """The row as one array, if the background is one and a frame's dtypes would be kept."""
        block = self._table.block
        if block is None:
            return None
        row = narrowed(self._values, block.dtype)
        return row if row.dtype == block.dtype or not self._table.is_named else None

    @cached_property
    def _cells(self) -> list[Cells]:
        """The row as columns of one cell."""
        return [self._table.cell(j, value) for j, value in enumerate(self._values.astype(object))]

    @cached_property
    def _cast_values(self) -> np.ndarray:
        """The row's values as the model gets them."""
        if self._block_row is not None:
            return self._block_row
        scalars = (cell[0] for cell in self._cells)
        return np.fromiter((value.item() if isinstance(value, np.generic) else value for value in scalars), object)

    @cached_property
    def _as_row(self) -> pd.Series | np.ndarray:
        if not self._table.is_named:
            return self._cast_values
        if self._block_row is not None:
            return pd.Series(self._block_row, self._table.labels, name=0)
        dtype = self._cells[0].dtype
        is_uniform = all(cell.dtype == dtype for cell in self._cells)
        return pd.Series(self._cast_values, self._table.labels, dtype=dtype if is_uniform else object, name=0)

    def _is_in_order(self, other: Columns) -> bool:
        """Whether the other row has the same columns and dtypes."""
        if other._table is self._table:
            return True
        mine = self._table
        theirs = other._table
        return mine.labels.equals(theirs.labels) and mine.dtypes == theirs.dtypes

    def _from_block(self, rows: np.ndarray) -> Table:
        return pd.DataFrame(rows, columns=self._table.labels, copy=False) if self._table.is_named else rows

    def _mixed(self, kept: np.ndarray, rows: np.ndarray) -> pd.DataFrame:
        """The background's `rows`, with the row's own values where `kept`, which is by (column, row)."""
        parts = zip(self._cells, self._table.columns, kept, strict=True)
        return frame_of([_mixed_column(cell, column, own, rows) for cell, column, own in parts], self._table.labels)


def _mixed_column(cell: Cells, column: Cells, kept: np.ndarray, rows: np.ndarray) -> Cells:
    if isinstance(column, np.ndarray):
        return np.where(kept, cell, column[rows])
    if len(column) <= len(rows) and cell.dtype == column.dtype:
        # pandas takes much faster than it assigns, so the cell joins a short column.
        return type(column)._concat_same_type([column, cell]).take(np.where(kept, len(column), rows))
    values = column.take(rows).astype(cell.dtype, copy=False)
    values[kept] = cell[0]
    return values


def _is_same(a: object, b: object) -> bool:
    if a is b:
        return True
    if is_missing(a) or is_missing(b):
        return is_missing(a) and is_missing(b)
    is_equal = a == b
    return is_equal if isinstance(is_equal, bool) else bool(np.all(is_equal))
