"""The known rows and the rows under question, in one table from which mixtures of rows are drawn."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property

import numpy as np
import pandas as pd
from scipy import stats

from xstab._utils.tables import Cells, Table, cast, columns_of, frame_of
from xstab.analogy.cases.encoding import Encoding
from xstab.features.variables import one_hot_groups

# Cells in one call to a model: enough that the cost per call vanishes, and a few tens of megabytes once one-hot.
_CELLS_A_CALL = 2**18
# Places lie in [0, 1] or are whole numbers, so this is at the greatest distance, 1, from all of them.
_MISSING_PLACE = -1.0


class RowPool:
    """The table's rows, followed by some `new` ones such as the query.

    A mixture is a row of `sources`: for each column, the position of the row that supplies the value.

    Attributes
    ----------
    n_known : int
        The table's rows, and so the position of the first new one.
    numbers : ndarray
        Values in the columns' units, with codes for labels and NaN where missing.
    """

    def __init__(self, encoding: Encoding, new: pd.DataFrame | None = None) -> None:
        self.encoding = encoding
        self.n_known = len(encoding.frame)
        self.cells = columns_of(encoding.frame)
        self.numbers = encoding.numbers
        if new is not None:
            self.cells = list(map(_joined, self.cells, columns_of(encoding.conformed(new))))
            self.numbers = np.asfortranarray(np.vstack([self.numbers, encoding.numbers_of(new)]))

    @cached_property
    def places(self) -> np.ndarray:
        """Values on a scale on which ``min(|difference|, 1)`` is a distance for every kind of column."""
        places = self.numbers.astype(np.float32)
        for f in np.flatnonzero(~self.encoding.nominal):
            places[:, f] = _evened(self.numbers[:, f])
        places[:, self.encoding.identifiers] = 0
        return np.nan_to_num(places, nan=_MISSING_PLACE, copy=False)

    @cached_property
    def kinds(self) -> np.ndarray:
        """A number for each row, which only its copies share."""
        return pd.factorize(pd.util.hash_pandas_object(pd.DataFrame(self.numbers + 0.0), index=False))[0]

    def are_possible(self, sources: np.ndarray) -> np.ndarray:
        """Whether each mixture sets as many of each category's one-hot columns as some known row does."""
        are_possible = np.ones(len(sources), bool)
        for group, is_set, known_counts in self._one_hot:
            are_possible &= np.isin(np.take_along_axis(is_set, sources[:, group], axis=0).sum(axis=1), known_counts)
        return are_possible

    def equal_to(self, row: int) -> np.ndarray:
        """The table's rows that are copies of this one."""
        return np.flatnonzero(self.kinds[: self.n_known] == self.kinds[row])

    def unlike_the_new(self) -> np.ndarray:
        """The table's rows that are no copy of a new one."""
        return np.flatnonzero(~np.isin(self.kinds[: self.n_known], self.kinds[self.n_known :]))

    def gaps(self, rows: np.ndarray | slice, others: np.ndarray | int) -> np.ndarray:
        """The distance in each column, from 0 to 1."""
        return np.minimum(np.abs(self.places[rows] - self.places[others]), 1)

    def whole(self, rows: np.ndarray) -> np.ndarray:
        """The sources of these rows, unmixed."""
        return np.broadcast_to(rows[:, None], (len(rows), len(self.cells)))

    def for_each_row(self, function: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        """A function of mixtures for all rows, unmixed. Copies of a row are asked once."""
        first = np.unique(self.kinds, return_index=True)[1]
        return function(self.whole(first))[self.kinds]

    def ask(self, function: Callable[[Table], np.ndarray], sources: np.ndarray) -> np.ndarray:
        """A model's answers for mixtures, which it gets in the table's container and dtypes."""
        size = max(_CELLS_A_CALL // len(self.cells), 1)
        parts = (sources[start : start + size] for start in range(0, len(sources), size))
        return np.concatenate([function(self._mixed(part)) for part in parts])

    def edited(self, rows: np.ndarray, edits: Sequence[Mapping[int, object]]) -> Table:
        """These rows for a model, each with new values in some columns."""
        columns = [cells.take(rows) for cells in self.cells]
        for f in set().union(*edits):
            values = np.array([edit.get(f, cell) for edit, cell in zip(edits, columns[f], strict=True)], object)
            columns[f] = cast(values, self.cells[f])
        return self._table(columns)

    @cached_property
    def _one_hot(self) -> list[tuple[list[int], np.ndarray, np.ndarray]]:
        """For each group of one-hot columns: their places, which of them each row sets, and the counts of those."""
        found = []
        for group in one_hot_groups(self.encoding.frame):
            is_set = np.column_stack([pd.Series(self.cells[f]).to_numpy(float, na_value=0) == 1 for f in group])
            found.append((group, is_set, np.unique(is_set.sum(axis=1))))
        return found

    def _mixed(self, sources: np.ndarray) -> Table:
        return self._table([cells.take(rows) for cells, rows in zip(self.cells, sources.T, strict=True)])

    def _table(self, columns: Sequence[Cells]) -> Table:
        labels = self.encoding.frame.columns
        if all(isinstance(cells, np.ndarray) and cells.dtype == float for cells in columns):
            # One block is several times quicker to build, and for a model to read, than a block for each column.
            return self.encoding.contained(pd.DataFrame(np.array(columns).T, columns=labels, copy=False))
        return self.encoding.contained(frame_of(columns, labels))


def _joined(known: Cells, new: Cells) -> Cells:
    if isinstance(known, np.ndarray) and known.dtype == new.dtype:
        return np.concatenate([known, new])
    if isinstance(known, pd.Categorical):
        # The new rows may bring a new label.
        known = known.set_categories(pd.Categorical(new).categories)
    both = pd.concat([pd.Series(cells, dtype=cells.dtype, copy=False) for cells in (known, new)], ignore_index=True)
    return columns_of(both.to_frame())[0]


def _evened(values: np.ndarray) -> np.ndarray:
    """The mean of the scaled value and its rank, so that outliers neither squeeze the rest nor pass for ordinary."""
    present = ~np.isnan(values)
    known = values[present]
    evened = np.full(len(values), np.nan)
    if len(known):
        scaled = (known - known.min()) / (np.ptp(known) or 1)
        evened[present] = (scaled + stats.rankdata(known) / len(known)) / 2
    return evened
