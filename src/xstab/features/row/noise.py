"""Input noise for table rows."""

from typing import Any

import numpy as np
import pandas as pd

from xstab._checks import real_number
from xstab._seeds import Rng
from xstab.features.row.background import Background, values_and_labels
from xstab.tables import as_table


class GaussianNoise:
    """Input noise for table rows. The level is a standard deviation, in units of each column's own.

    Integer columns stay whole and within the range seen. Missing values, categories and columns of only 0
    and 1 stay as they are. If that leaves no column to perturb, the level is instead each value's chance
    of being replaced by another row's.

    Parameters
    ----------
    reference : table
        Rows that give each column's spread, usually the background.
    """

    level_range = (1e-3, 1.0)

    def __init__(self, reference: Any) -> None:
        table = None if reference is None else as_table(reference, "reference")
        if table is None or len(table) < 2:
            raise ValueError(
                "Gaussian noise is scaled by each column's spread, which takes at least two rows. Pass a larger "
                "background, or input_noise=xstab.noise.GaussianNoise(table)."
            )
        self._row = Background(table)
        self._cells = pd.DataFrame(table).infer_objects()
        self._numeric = {}
        for j, (_, column) in enumerate(self._cells.items()):
            if column.dtype.kind in "iuf":
                values = column.to_numpy(float, na_value=np.nan)
                values = values[np.isfinite(values)]
                if len(values) and values.std() > 0 and not np.isin(values, (0, 1)).all():
                    self._numeric[j] = (
                        values.std() if np.ptp(values) else 0.0,  # A constant 0.1 has a spread of round-off.
                        (values.min(), values.max()) if column.dtype.kind != "f" else None,
                    )

    def __repr__(self) -> str:
        return "GaussianNoise()"

    def __call__(self, model: Any, x: Any, level: float, rng: Rng) -> tuple[Any, Any]:
        real_number("The level of GaussianNoise", level)
        generator = np.random.default_rng(rng)
        row = self._aligned(x)
        values = row.tolist()
        for (j, (spread, whole_range)), z in zip(
            self._numeric.items(), generator.normal(size=len(self._numeric)), strict=True
        ):
            if not pd.isna(values[j]):
                moved = values[j] + level * spread * z
                if whole_range and values[j] == round(values[j]):
                    moved = round(np.clip(moved, min(whole_range[0], values[j]), max(whole_range[1], values[j])))
                values[j] = moved
        if not any(spread for spread, _ in self._numeric.values()):
            donors = generator.integers(len(self._cells), size=len(values))
            for j in np.flatnonzero(generator.random(len(values)) < level).tolist():
                values[j] = self._cells.iat[donors[j], j]
        if isinstance(row, pd.Series) and not isinstance(x, np.ndarray):
            return model, pd.Series(values, index=row.index, dtype=object)
        return model, np.array(values, dtype=object if getattr(x, "dtype", row.dtype) == np.dtype(object) else None)

    def _aligned(self, x: Any) -> Any:
        if isinstance(x, str):
            raise TypeError("GaussianNoise is for table rows. For texts use xstab.noise.Typos().")
        in_order = isinstance(x, pd.Series) and x.index.equals(self._cells.columns)
        return x if in_order else self._as_row(x)

    def _as_row(self, x: Any) -> Any:
        values, labels = values_and_labels(x)
        table = self._row.named_like(labels)
        values = table.aligned(values, labels)
        return pd.Series(values, table.labels) if table.is_named else values

    def fingerprint(self) -> object:
        return "GaussianNoise", self._cells
