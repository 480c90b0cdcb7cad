"""Which kind of features an input has."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from xstab._checks import is_from
from xstab.features.protocol import Features
from xstab.features.row import Columns
from xstab.features.text import Words
from xstab.features.words import Splitter, word_spans
from xstab.tables import Table, as_table, rows_of

MAX_FEATURES = 5000


@dataclass(frozen=True, eq=False)
class FeatureSpace:
    """How inputs are cut into features, and how a feature is removed."""

    background: Table | None = None
    split: Splitter | None = None
    mask: str | None = None

    def of(self, x: Any) -> Features:
        if isinstance(x, str):
            if self.background is not None:
                raise ValueError("background is for table rows, but x is a text. Leave it out, or pass mask=.")
            spans = word_spans(x, self.split)
            _check_size(
                len(spans), "words", "Shorten it, or pass a split= that gives larger pieces, such as sentences."
            )
            return Words(x, self.split, self.mask, spans)
        if self.split is not None or self.mask is not None:
            raise ValueError(f"split and mask are for texts, but x is a {type(x).__name__}. Pass one string.")
        if self.background is None and isinstance(x, list | tuple) and x and all(isinstance(item, str) for item in x):
            raise TypeError("x is a list of strings. Pass one text, or pass them all to audit. A row needs background.")
        return Columns(checked_row(x), self.background)


def checked_row(x: Any) -> Table:
    row = as_table(x, "x")
    _check_size(row.shape[1], "columns", "Explain fewer columns, and fill in the others inside the model.")
    return row


def _check_size(count: int, kind: str, remedy: str) -> None:
    if count > MAX_FEATURES:
        raise ValueError(f"The input has {count:,} features ({kind}), and the limit is {MAX_FEATURES:,}. {remedy}")


def as_inputs(inputs: Any, has_background: bool) -> list[Any]:
    """One input or many, as a list of texts or of rows. A missing text becomes ""."""
    if isinstance(inputs, str):
        return [inputs]
    if isinstance(inputs, set | frozenset):
        raise TypeError("inputs is a set, which has no order to report results in. Pass a list.")
    is_table = len(getattr(inputs, "shape", ())) > 1 or is_from(inputs, "scipy")
    if isinstance(inputs, Iterable) and not is_table and not isinstance(inputs, pd.Series | np.ndarray | Mapping):
        inputs = list(inputs)
    is_flat = isinstance(inputs, list | tuple) or getattr(inputs, "ndim", None) == 1
    if is_flat and not has_background and not is_from(inputs, "scipy"):
        items = list(inputs)
        if any(isinstance(item, str) for item in items) and all(map(_is_text_or_missing, items)):
            return [str(item) if isinstance(item, str) else "" for item in items]
    table = as_table(inputs, "inputs")
    return [rows_of(table, i, i + 1) for i in range(len(table))]


def _is_text_or_missing(item: Any) -> bool:
    return isinstance(item, str) or (np.ndim(item) == 0 and bool(pd.isna(item)))
