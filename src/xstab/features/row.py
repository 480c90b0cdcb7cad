"""A table row as features: its columns, removed by putting a background's values in their place."""

from collections.abc import Sequence
from numbers import Number
from typing import Any

import numpy as np
import pandas as pd

from xstab._checks import warn
from xstab.features.protocol import Features, InputNoise
from xstab.models.batches import join
from xstab.tables import Table, as_table, rows_of

MAX_BACKGROUND = 1000


def as_background(background: Any) -> Table | None:
    if background is None:
        return None
    table = as_table(background, "background")
    if len(table) > MAX_BACKGROUND:
        warn(
            f"background has {len(table):,} rows, and every mask costs one query a row; a fixed sample of "
            f"{MAX_BACKGROUND:,} is used. To choose the rows yourself, pass fewer: 20 to 100 are usual."
        )
    return sampled(table)


def sampled(table: Table) -> Table:
    """At most `MAX_BACKGROUND` rows, always the same ones."""
    if len(table) <= MAX_BACKGROUND:
        return table
    return table.take(np.sort(np.random.default_rng(0).choice(len(table), MAX_BACKGROUND, False)), axis=0)


class Columns(Features):
    """Builds, for each mask, one row for each row of the background.

    `pool` holds the background and, as its last row, the row to explain, in the background's columns and
    dtypes. A dtype is widened only where it cannot hold the row's value.
    """

    def __init__(self, row: Any, background: Table | None) -> None:
        table = as_table(row, "x")
        if len(table) != 1:
            raise ValueError(f"x must be one row; got {len(table)}. Pick one, or pass them all to audit.")
        self.background = background
        self.pool = table if background is None else _stack(background, table)
        self.can_remove = background is not None
        self.rows_per_mask = len(self.pool) - 1
        if isinstance(self.pool, pd.DataFrame):
            self.names = tuple(map(str, self.pool.columns))
        else:
            self.names = tuple(f"x{j}" for j in range(self.pool.shape[1]))
        #: For each of the row's own columns, its place in `names`.
        self._given_order = np.arange(len(self.names))
        if isinstance(table, pd.DataFrame) and isinstance(self.pool, pd.DataFrame):
            places = self.pool.columns.get_indexer(table.columns)
            self._given_order = places if (places >= 0).all() else self._given_order

    @property
    def given_order(self) -> np.ndarray:
        return self._given_order

    def default_noise(self, others: Sequence[Features]) -> InputNoise:
        from xstab.features.edits import GaussianNoise

        if self.rows_per_mask > 1:
            return GaussianNoise(self.background)
        # One background row has no spread, so the inputs lend theirs.
        rows = [other.original() for other in others[:500]]
        return GaussianNoise(join([*rows, self.pool[:1]] if self.can_remove else rows))

    def with_rows(self, rows: np.ndarray) -> "Columns":
        return Columns(self.original(), self.pool.take(rows, axis=0))

    def differs_from(self, other: Features) -> np.ndarray:
        mine, theirs = (pd.Series(np.asarray(row.x, dtype=object)) for row in (self, other))
        return ~(mine.eq(theirs) | (mine.isna() & theirs.isna())).to_numpy()

    @property
    def x(self) -> pd.Series | np.ndarray:
        if isinstance(self.pool, np.ndarray):
            return self.pool[-1].copy()
        row = self.original()
        return (row if self.pool.dtypes.nunique() == 1 else row.astype(object)).iloc[0]

    def original(self) -> Any:
        row = rows_of(self.pool, -1)
        return row.reset_index(drop=True) if isinstance(row, pd.DataFrame) else row

    def build(self, masks: np.ndarray) -> Table:
        n = self.rows_per_mask
        if isinstance(self.pool, np.ndarray):
            return np.where(masks[:, None, :], self.pool[-1], self.pool[:-1]).reshape(-1, masks.shape[1])
        sources = np.where(masks.T[:, :, None], n, np.arange(n)).reshape(masks.shape[1], -1)
        return frame_of(
            [
                column.array.take(rows) if not isinstance(column.dtype, np.dtype) else column.to_numpy()[rows]
                for (_, column), rows in zip(self.pool.items(), sources, strict=True)
            ],
            self.pool,
        )

    def like(self, x: Any) -> "Columns":
        """The same features in a perturbed row."""
        return Columns(x if self.can_remove else self.conform(as_table(x, "x")), self.background)

    def conform(self, rows: Table) -> Table:
        """Other rows, in the same columns and dtypes."""
        return rows_of(_stack(self.pool, rows), len(self.pool))


def frame_of(columns: list[Any], like: pd.DataFrame) -> pd.DataFrame:
    """A frame with the column labels of `like`. Object columns stay so, which pandas would not leave them."""
    frame = pd.DataFrame({j: pd.Series(c, dtype=object) if c.dtype == object else c for j, c in enumerate(columns)})
    frame.columns = like.columns
    return frame


def _stack(background: Table, row: Table) -> Table:
    if isinstance(row, pd.DataFrame) and isinstance(background, pd.DataFrame):
        unnamed = list(row.columns) == list(range(row.shape[1]))
        if set(row.columns) == set(background.columns):
            row = row[background.columns]
        elif not unnamed:
            raise ValueError(
                "x and background must have the same columns. "
                f"Only in x: {[c for c in row.columns if c not in background.columns]}; "
                f"only in background: {[c for c in background.columns if c not in row.columns]}."
            )
    if row.shape[1] != background.shape[1]:
        raise ValueError(f"x has {row.shape[1]} columns and background has {background.shape[1]}. They must match.")
    if isinstance(background, np.ndarray):
        if isinstance(row, np.ndarray):
            return np.concatenate([background, _narrowed(row, background.dtype)])
        background = pd.DataFrame(background, columns=row.columns).infer_objects()
    pairs = zip(
        background.items(),
        np.asarray(row, dtype=object).T if isinstance(row, np.ndarray) else row.to_numpy(object).T,
        strict=True,
    )
    return frame_of([_append(column, values) for (_, column), values in pairs], background)


def _narrowed(row: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """The row in the background's dtype, unless that would cut a value short."""
    try:
        with np.errstate(invalid="ignore"):
            cast = row.astype(dtype)
    except (TypeError, ValueError):
        return row
    return cast if dtype.kind == "f" or (cast == row).all() else row


def _append(column: pd.Series, values: np.ndarray) -> Any:
    """The column followed by some objects, in the column's dtype if that can hold them."""
    missing = pd.isna(values)
    present = values[~missing]
    if column.dtype.kind in "biuf":
        for value in present:
            if not isinstance(value, Number | np.bool_):
                kind = "Boolean" if column.dtype.kind == "b" else "number"
                raise ValueError(
                    f"Column {column.name!r} holds {kind}s in the background, but {value!r} in x. Make it a {kind}."
                )
    if isinstance(column.dtype, np.dtype) and column.dtype.kind in "biufO":
        if column.dtype != object:
            values = np.array(np.where(missing, np.nan, values).tolist())
        return np.concatenate([column.to_numpy(), _narrowed(values, column.dtype)])
    if isinstance(column.dtype, pd.CategoricalDtype):
        column = column.cat.add_categories(pd.Index(present).unique().difference(column.cat.categories).tolist())
    cells = pd.Series(values, dtype=object).mask(missing, None)
    try:
        cast = cells.astype(column.dtype)
    except (TypeError, ValueError, OverflowError):
        cast = cells.infer_objects()
    # pandas drops a fraction, or a part of a second, without a word.
    if column.dtype.kind in "iumM" and not (cast[~missing] == cells[~missing].infer_objects()).all():
        cast = cells.infer_objects()
    return pd.concat([column, cast], ignore_index=True).array
