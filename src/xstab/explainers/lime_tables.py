"""lime's tabular explainer takes only finite floats. This codes a table for it, and decodes its samples."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd

from xstab.features import Columns
from xstab.features.row import frame_of
from xstab.tables import Table


def _position(column: Any, names: tuple[str, ...]) -> int:
    if isinstance(column, str) and column in names:
        return names.index(column)
    if isinstance(column, int | np.integer) and not isinstance(column, bool) and 0 <= column < len(names):
        return int(column)
    raise ValueError(f"categorical_features must hold column names or positions below {len(names)}; got {column!r}.")


class CodedTable:
    """`codes` has the background's rows and then the row to explain."""

    def __init__(self, row: Columns, categorical: Iterable[Any] | None) -> None:
        self._pool = row.pool
        self._frame = row.pool if isinstance(row.pool, pd.DataFrame) else pd.DataFrame(row.pool).infer_objects()
        named = set() if categorical is None else {_position(column, row.names) for column in categorical}
        self._examples: dict[int, np.ndarray] = {}
        self.codes = np.empty(self._frame.shape)
        for j, (_, column) in enumerate(self._frame.items()):
            numbers = column.to_numpy(float, na_value=np.nan) if column.dtype.kind in "iuf" else np.array([np.nan])
            known = numbers[:-1][np.isfinite(numbers[:-1])]
            # A missing value in the row is a category of its own, and lime would add unit noise to a constant.
            if j in named or not np.isfinite(numbers[-1]) or len(np.unique(known)) < 2:
                self.codes[:, j] = codes = pd.factorize(column, use_na_sentinel=False)[0]
                self._examples[j] = np.unique(codes, return_index=True)[1]
            else:
                self.codes[:, j] = np.where(np.isfinite(numbers), numbers, np.median(known))
        self.categorical = list(self._examples)

    def decode(self, codes: np.ndarray) -> Table:
        columns = []
        for j, (_, column) in enumerate(self._frame.items()):
            if j in self._examples:
                columns.append(column.take(self._examples[j][codes[:, j].astype(int)]).reset_index(drop=True))
            else:
                whole = column.dtype.kind in "iu"
                values = codes[:, j].round().clip(column.min(), column.max()) if whole else codes[:, j]
                columns.append(pd.Series(values).astype(column.dtype))
        frame = frame_of(columns, self._frame)
        return frame if isinstance(self._pool, pd.DataFrame) else frame.to_numpy(self._pool.dtype)
