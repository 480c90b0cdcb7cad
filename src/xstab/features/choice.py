"""Which kind of features an input has."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from xstab._checks import is_from
from xstab.features.row import Columns
from xstab.features.tables import Table, as_table
from xstab.features.text import Words
from xstab.features.words import Splitter

Features: TypeAlias = Words | Columns
MAX_FEATURES = 5000


@dataclass(frozen=True, eq=False)
class FeatureSpace:
    """How inputs are cut into features, and how a feature is removed."""

    background: Table | None = None
    split: Splitter | None = None
    mask: str | None = None

    def of(self, x: Any) -> Features:
        features: Features
        if isinstance(x, str):
            if self.background is not None:
                raise ValueError("background is for table rows, but x is a text. Leave it out, or pass mask=.")
            features = Words(x, self.split, self.mask)
        elif self.split is not None or self.mask is not None:
            raise ValueError(f"split and mask are for texts, but x is a {type(x).__name__}. Pass one string.")
        else:
            features = Columns(x, self.background)
        if len(features.names) > MAX_FEATURES:
            raise ValueError(
                f"The input has {len(features.names):,} features, and the limit is {MAX_FEATURES:,}. "
                "Shorten it, or for a text pass a split= that gives larger pieces, such as sentences."
            )
        return features


def as_inputs(inputs: Any, has_background: bool) -> list[Any]:
    """One input or many, as a list of texts or of rows. A missing text becomes ""."""
    if isinstance(inputs, str):
        return [inputs]
    if isinstance(inputs, set | frozenset):
        raise TypeError("inputs is a set, which has no order to report results in. Pass a list.")
    if isinstance(inputs, Iterator | pd.Index | pd.api.extensions.ExtensionArray) or (
        is_from(inputs, "polars") and not hasattr(inputs, "schema")
    ):
        inputs = list(inputs)
    is_flat = isinstance(inputs, list | tuple) or getattr(inputs, "ndim", None) == 1
    if is_flat and not has_background and not is_from(inputs, "scipy"):
        items = list(inputs)
        if any(isinstance(item, str) for item in items) and all(map(_is_text_or_missing, items)):
            return [str(item) if isinstance(item, str) else "" for item in items]
    table = as_table(inputs, "inputs")
    return [table[i : i + 1] for i in range(len(table))]


def _is_text_or_missing(item: Any) -> bool:
    return isinstance(item, str) or (np.ndim(item) == 0 and bool(pd.isna(item)))
