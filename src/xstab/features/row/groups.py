"""Columns that are kept or removed together."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np

from xstab._utils.tables import Table
from xstab._utils.types import Input
from xstab.display.views import RowView
from xstab.features.protocol import Cutter, Features, InputNoise
from xstab.features.row.columns import Columns, Rows
from xstab.models.batches import Batch

if TYPE_CHECKING:
    from xstab.features.space import FeatureSpace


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

    def inputs(self, inputs: object, space: FeatureSpace) -> list[Input]:
        return Rows().inputs(self._checked(inputs), space)

    def cut(self, x: Input, space: FeatureSpace) -> GroupedColumns:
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
        return RowView(self.names, tuple(_summary(name, own) for name, own in zip(self.names, cells, strict=True)))

    def default_noise(self, others: Sequence[Features]) -> InputNoise:
        return self.columns.default_noise(others)

    def original(self) -> Table:
        return self.columns.original()

    def build(self, masks: np.ndarray) -> Table:
        return self.columns.build(masks[:, self.owners])

    def build_against(self, masks: np.ndarray, rows: np.ndarray) -> Table:
        return self.columns.build_against(masks[:, self.owners], rows)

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
