"""Input noise that edits the input itself, and so suits any model."""

import unicodedata
from typing import Any

import numpy as np
import pandas as pd

from xstab._checks import real_number
from xstab._seeds import Rng
from xstab.features.row import Columns, sampled
from xstab.features.words import word_spans
from xstab.tables import as_table, rows_of


class Typos:
    """Input noise for texts. The level is each word's chance of a typo.

    A typo swaps two neighbouring letters. A word with none to swap has a letter replaced by the next one in
    its script. Every word keeps its length and its position.
    """

    level_range = (1e-2, 1.0)

    def __repr__(self) -> str:
        return "Typos()"

    def __call__(self, model: Any, x: str, level: float, rng: Rng) -> tuple[Any, str]:
        real_number("The level of Typos", level, 0, 1)
        if not isinstance(x, str):
            raise TypeError("Typos is for texts. For table rows use xstab.noise.GaussianNoise(background).")
        chars, spans = list(x), word_spans(x)
        for (start, end), (chance, place) in zip(
            spans, np.random.default_rng(rng).random((len(spans), 2)), strict=True
        ):
            if chance >= level:
                continue
            swaps = [i for i in range(start, end - 1) if x[i : i + 2].isalnum() and x[i] != x[i + 1]]
            if swaps:
                i = swaps[int(place * len(swaps))]
                chars[i], chars[i + 1] = x[i + 1], x[i]
            else:
                chars[start] = _neighbour(x[start])
        return model, "".join(chars)


def _neighbour(char: str) -> str:
    nearby = (chr(ord(char) + step) for step in (1, -1))
    return next((other for other in nearby if unicodedata.category(other) == unicodedata.category(char)), char)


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
        table = None if reference is None else sampled(as_table(reference, "reference"))
        if table is None or len(table) < 2:
            raise ValueError(
                "Gaussian noise is scaled by each column's spread, which takes at least two rows. Pass a larger "
                "background, or input_noise=xstab.noise.GaussianNoise(table)."
            )
        self._row = Columns(rows_of(table, 0, 1), None)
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
        return x if in_order else self._row.like(x).x
