"""A table row as features: its columns or groups of them, removed by putting a background's values in their place."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Iterable, Mapping, Sequence
from copy import copy
from functools import cached_property, partial
from typing import cast

import numpy as np
import pandas as pd

from xstab._utils.tables import (
    Cells,
    Table,
    as_table,
    cells_of,
    columns_of,
    conform,
    frame_of,
    is_missing,
    narrowed,
    rows_of,
)
from xstab._utils.types import Input
from xstab.display.views import RowView, show
from xstab.features.background import BackgroundTable, values_and_labels
from xstab.features.input_noise import InputNoise
from xstab.features.protocol import (
    Cutter,
    Features,
    Kind,
    Options,
    check_size,
)
from xstab.features.row_noise import GaussianNoise
from xstab.models.batches import Batch, join

# Enough inputs to show each column's spread, where the background cannot.
_LENDING_INPUTS = 500
# Copying so many cells of a column costs less than one assignment to it.
_JOINED_ROWS = 5000
# From so many background rows on, copying them and filling in the kept cells is quicker than choosing each cell.
_ROWS_WORTH_FILLING = 12


class Rows(Kind):
    """Cuts a table row into its columns."""

    def recognises(self, inputs: object, space: Options) -> bool:
        return True

    def inputs(self, inputs: object, space: Options) -> list[Input]:
        table = as_table(inputs, "inputs")
        return [rows_of(table, i, i + 1) for i in range(len(table))]

    def cut(self, x: Input, space: Options) -> Columns:
        if space.split is not None or space.mask is not None:
            raise ValueError(f"split and mask are for texts, but x is a {type(x).__name__}. Pass one string.")
        return Columns(x, space.prepared_background)


class Columns(Features):
    """The columns of a row. Each mask becomes one row for each row of the background.

    The model gets the background's columns and dtypes. A dtype is widened only where it cannot hold the row's value.
    Every row of a frame has the explained row's index label.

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
            background = as_table(row, "x")  # It lends its labels and dtypes.
        table = background if isinstance(background, BackgroundTable) else BackgroundTable(background)
        self._table = table.named_like(labels)
        self._values = self._table.aligned(values, labels)
        self._given_order = self._table.places_of(labels, len(values))
        self._index = self._table.index_for(row)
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
        return self._labelled(frame_of([cell.copy() for cell in self._cells], self._table.labels))

    def build(self, masks: np.ndarray) -> Table:
        if self._block_row is not None and (block := self._table.block) is not None:
            return self._from_block(_mixed_blocks(masks, self._block_row, block).reshape(-1, masks.shape[1]))
        n = self.rows_per_mask
        return self._mixed(self._cells, np.repeat(masks.T, n, axis=1), np.tile(np.arange(n), len(masks)))

    def build_against(self, masks: np.ndarray, rows: np.ndarray) -> Table:
        if self._block_row is not None and (block := self._table.block) is not None:
            return self._from_block(np.where(masks, self._block_row, block.take(rows, axis=0)))
        return self._mixed(self._cells, masks.T, rows)

    def build_each(self, others: Sequence[Features], masks: np.ndarray, rows: np.ndarray) -> Batch:
        shares_table = all(isinstance(other, Columns) and other._table is self._table for other in others)
        if self._table.block is not None or not shares_table:
            return super().build_each(others, masks, rows)
        # A small frame of mixed dtypes costs about as much as a large one, so only one is made.
        wholes = cast(pd.DataFrame, self.originals(others))
        places = np.repeat(np.arange(len(others)), len(masks))
        frame = self._mixed(columns_of(wholes), np.tile(masks.T, len(others)), np.tile(rows, len(others)), places)
        frame.index = wholes.index.take(places)
        return frame

    def like(self, x: Input) -> Columns:
        """The same features in a perturbed row."""
        other = Columns(x, self._table)
        other._given_order = self._given_order
        other._index = self._index
        other.can_remove = self.can_remove
        other.rows_per_mask = self.rows_per_mask
        return other

    def originals(self, others: Sequence[Features]) -> Batch:
        rows = [other for other in others if isinstance(other, Columns) and self._is_in_order(other)]
        if len(rows) != len(others):
            return super().originals(others)
        table = conform(np.array([row._values for row in rows]), self._table.table)
        if isinstance(table, pd.DataFrame):
            table.index = rows[0]._index.append([row._index for row in rows[1:]])
        return table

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
        """Other rows as the model gets them: in the same columns and dtypes, and under this row's index label."""
        places = self._table.places_of(getattr(rows, "columns", None), rows.shape[1])
        values = cells_of(rows) if isinstance(rows, pd.DataFrame) else rows
        table = conform(values[:, np.argsort(places)], self.original())
        return self._labelled(table) if isinstance(table, pd.DataFrame) else table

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
            return pd.Series(self._block_row, self._table.labels, name=self._index[0])
        dtype = self._cells[0].dtype
        is_uniform = all(cell.dtype == dtype for cell in self._cells)
        dtype = dtype if is_uniform else np.dtype(object)
        return pd.Series(self._cast_values, self._table.labels, dtype=dtype, name=self._index[0])

    def _is_in_order(self, other: Columns) -> bool:
        """Whether the other row has the same columns and dtypes."""
        if other._table is self._table:
            return True
        mine = self._table
        theirs = other._table
        return mine.labels.equals(theirs.labels) and mine.dtypes == theirs.dtypes

    def _from_block(self, rows: np.ndarray) -> Table:
        if not self._table.is_named:
            return rows
        return self._labelled(pd.DataFrame(rows, columns=self._table.labels, copy=False))

    def _labelled(self, frame: pd.DataFrame) -> pd.DataFrame:
        """The frame under this row's index label, and marked with the container that the user's table came in."""
        frame.index = self._index.repeat(len(frame))
        frame.attrs = self._table.table.attrs  # type: ignore[union-attr]
        return frame

    def _mixed(
        self, cells: Sequence[Cells], kept: np.ndarray, rows: np.ndarray, places: np.ndarray | None = None
    ) -> pd.DataFrame:
        """The background's `rows`, but where `kept`, by (column, row), the first of `cells` or those at `places`."""
        places = np.zeros(len(rows), int) if places is None else places
        columns = list(map(partial(_mixed_column, rows=rows, places=places), cells, self._table.columns, kept))
        return self._labelled(frame_of(columns, self._table.labels))


def _mixed_blocks(masks: np.ndarray, row: np.ndarray, block: np.ndarray) -> np.ndarray:
    """For each mask, the `block` with the row's values in the kept columns."""
    if len(block) < _ROWS_WORTH_FILLING:
        return np.where(masks[:, None, :], row, block)
    blocks = np.tile(block.astype(np.result_type(block, row), copy=False), (len(masks), 1, 1))
    mask, column = masks.nonzero()
    blocks[mask, :, column] = row[column, None]
    return blocks


def _mixed_column(cells: Cells, column: Cells, kept: np.ndarray, rows: np.ndarray, places: np.ndarray) -> Cells:
    if isinstance(column, np.ndarray):
        return np.where(kept, cells[places], column[rows])
    if cells.dtype == column.dtype and len(column) <= _JOINED_ROWS + len(rows):
        # pandas takes much faster than it assigns, so the cells join a short column.
        return type(column)._concat_same_type([column, cells]).take(np.where(kept, len(column) + places, rows))
    values = column.take(rows).astype(cells.dtype, copy=False)
    values[kept] = cells.take(places[kept])
    return values


def _is_same(a: object, b: object) -> bool:
    if a is b:
        return True
    if is_missing(a) or is_missing(b):
        return is_missing(a) and is_missing(b)
    is_equal = a == b
    return is_equal if isinstance(is_equal, bool) else bool(np.all(is_equal))


class Groups(Cutter):
    """Treat several columns as one feature, such as the one-hot columns of a category.

    Parameters
    ----------
    groups : dict
        Each group's name and its columns: names, or positions in an array. Columns in no group stay single
        features. A group stands where its first column does.

    Examples
    --------
    >>> import pandas as pd, xstab
    >>> X = pd.DataFrame({"age": [30, 50], "city_Lima": [1, 0], "city_Oslo": [0, 1]})
    >>> city = Groups({"city": ["city_Lima", "city_Oslo"]})
    >>> xstab.features.FeatureSpace(X, features=city).of(X.iloc[0]).view().labels
    ('age = 30', 'city = Lima')
    """

    def __init__(self, groups: Mapping[str, Iterable[Hashable]]) -> None:
        if not isinstance(groups, Mapping):
            raise TypeError(f'Groups takes a dict such as {{"city": ["city_a", "city_b"]}}; got {groups!r}.')
        self.groups = {str(name): _as_members(name, columns) for name, columns in groups.items()}

    def __repr__(self) -> str:
        return f"Groups({self.groups})"

    def fingerprint(self) -> object:
        return "Groups", tuple((name, tuple(map(str, columns))) for name, columns in self.groups.items())

    def inputs(self, inputs: object, space: Options) -> list[Input]:
        return Rows().inputs(self._checked(inputs), space)

    def cut(self, x: Input, space: Options) -> GroupedColumns:
        columns = Rows().cut(self._checked(x), space)
        group_at = self._group_at(columns)
        singles = [name for j, name in enumerate(columns.names) if j not in group_at]
        if clashes := sorted(self.groups.keys() & singles):
            raise ValueError(f"The group {clashes[0]!r} has the name of a column outside it. Rename the group.")
        owners = [group_at.get(j, name) for j, name in enumerate(columns.names)]
        places = {name: i for i, name in enumerate(dict.fromkeys(owners))}
        return GroupedColumns(columns, tuple(places), np.array([places[name] for name in owners]))

    def _checked(self, inputs: object) -> object:
        if isinstance(inputs, str):
            raise TypeError("Groups is for table rows. To group the words of a text, pass split= or Sentences().")
        return inputs

    def _group_at(self, columns: Columns) -> dict[int, str]:
        """The group of each grouped column, by the column's place."""
        places: dict[Hashable, int] = {name: j for j, name in enumerate(columns.names)}
        places |= {label: j for j, (label,) in enumerate(columns.columns_of)}
        members = [(name, column) for name, group in self.groups.items() for column in group]
        if unknown := [column for _, column in members if column not in places]:
            raise ValueError(f"Groups names the columns {unknown}, but the row has {list(columns.names)}.")
        counts = Counter(places[column] for _, column in members)
        if repeated := [columns.names[j] for j, count in counts.items() if count > 1]:
            raise ValueError(f"Groups names the columns {repeated} more than once. Give each column one group.")
        return {places[column]: name for name, column in members}


class GroupedColumns(Features):
    """A row's `columns`, of which column j belongs to the feature ``owners[j]``."""

    def __init__(self, columns: Columns, names: tuple[str, ...], owners: np.ndarray) -> None:
        self.columns = columns
        self.names = names
        self._owners = owners
        self.can_remove = columns.can_remove
        self.rows_per_mask = columns.rows_per_mask
        self.row_weights = columns.row_weights

    @property
    def rare_rows(self) -> np.ndarray:
        return self.columns.rare_rows

    @property
    def x(self) -> Input:
        return self.columns.x

    @property
    def background(self) -> Table | None:
        return self.columns.background

    @property
    def owners(self) -> np.ndarray:
        return self._owners

    @property
    def cells_per_input(self) -> int:
        return len(self.owners)

    @property
    def columns_of(self) -> tuple[tuple[Hashable, ...], ...]:
        labels = [label for (label,) in self.columns.columns_of]
        return tuple(tuple(labels[j] for j in members) for members in self._members())

    @property
    def given_order(self) -> np.ndarray:
        return np.array(list(dict.fromkeys(self.owners[self.columns.given_order].tolist())))

    def view(self) -> RowView:
        single = self.columns.view()
        cells = [{single.names[j]: single.values[j] for j in members} for members in self._members()]
        return RowView(self.names, tuple(map(_summary, self.names, cells)))

    def default_noise(self, others: Sequence[Features]) -> InputNoise:
        return self.columns.default_noise(others)

    def original(self) -> Table:
        return self.columns.original()

    def build(self, masks: np.ndarray) -> Table:
        return self.columns.build(masks[:, self.owners])

    def build_against(self, masks: np.ndarray, rows: np.ndarray) -> Table:
        return self.columns.build_against(masks[:, self.owners], rows)

    def build_each(self, others: Sequence[Features], masks: np.ndarray, rows: np.ndarray) -> Batch:
        return self.columns.build_each([_ungrouped(other) for other in others], masks[:, self.owners], rows)

    def originals(self, others: Sequence[Features]) -> Batch:
        return self.columns.originals([_ungrouped(other) for other in others])

    def replaced(self, edits: Mapping[int, object]) -> GroupedColumns:
        """A group's content is a tuple with a value for each of its columns."""
        members = self._members()
        cells: dict[int, object] = {}
        for i, content in edits.items():
            cells.update(zip(members[i], content if isinstance(content, tuple) else (content,), strict=True))
        return GroupedColumns(self.columns.replaced(cells), self.names, self.owners)

    def like(self, x: Input) -> GroupedColumns:
        return GroupedColumns(self.columns.like(x), self.names, self.owners)

    def conform(self, rows: Table) -> Table:
        return self.columns.conform(rows)

    def with_rows(self, rows: np.ndarray) -> GroupedColumns:
        return GroupedColumns(self.columns.with_rows(rows), self.names, self.owners)

    def differs_from(self, other: Features) -> np.ndarray:
        return np.bincount(self.owners, self.columns.differs_from(_ungrouped(other))) > 0

    def _members(self) -> list[list[int]]:
        members: list[list[int]] = [[] for _ in self.names]
        for j, owner in enumerate(self.owners.tolist()):
            members[owner].append(j)
        return members


def _ungrouped(features: Features) -> Features:
    return features.columns if isinstance(features, GroupedColumns) else features


def _as_members(name: str, columns: Iterable[Hashable]) -> tuple[Hashable, ...]:
    members = tuple(columns) if isinstance(columns, Iterable) and not isinstance(columns, str) else (columns,)
    if not members:
        raise ValueError(f"The group {name!r} is empty. Give it at least one column.")
    return members


def _summary(name: str, cells: dict[str, str]) -> str:
    """The values of a group's columns, or the one column that is set among one-hot ones."""
    is_binary = len(cells) > 1 and set(cells.values()) <= {"0", "1", "False", "True"}
    chosen = [column for column, value in cells.items() if value in ("1", "True")]
    if is_binary and len(chosen) <= 1:
        return chosen[0].removeprefix(f"{name}_") if chosen else "none"
    return ", ".join(cells.values())
