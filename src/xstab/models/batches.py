"""Batches of model inputs: a DataFrame, an array with one input along its first axis, or a list of any items."""

from collections.abc import Iterable, Mapping, Sequence
from typing import TypeAlias, cast

import numpy as np
import pandas as pd

from xstab._checks import is_from
from xstab._types import Input
from xstab.models.digests import digests
from xstab.tables import as_table

__all__ = ["Batch", "as_batch", "describe", "digests", "is_pair", "is_table", "join", "rows_within_bytes", "take"]

Batch: TypeAlias = list | pd.DataFrame | np.ndarray

_MOST_BYTES = 2**26  # 64 MiB: some hundred pictures, and small beside what a model needs to process them.
_LONGEST_DESCRIPTION = 120


def as_batch(inputs: object) -> Batch:
    """What a user passes to a predictor, as a batch. A list of table rows becomes a table."""
    if isinstance(inputs, pd.DataFrame) or (isinstance(inputs, np.ndarray) and inputs.ndim >= 2):
        return inputs
    if isinstance(inputs, str):
        raise TypeError("A model takes a batch of inputs; got one string. Pass [text].")
    if isinstance(inputs, Mapping):
        raise TypeError("A model takes a batch of inputs; got a dict. Pass [row], or a DataFrame.")
    if is_from(inputs, "scipy") or (is_from(inputs, "polars") and hasattr(inputs, "columns")):
        return as_table(inputs, "inputs")
    if is_from(inputs, "torch"):
        return as_batch(inputs.detach().cpu().numpy())  # type: ignore[attr-defined]
    if not isinstance(inputs, Iterable):
        raise TypeError(f"A model takes a batch of inputs; got one {type(inputs).__name__}. Pass [x].")
    items = list(inputs)
    if all(isinstance(item, str) for item in items) or all(map(is_pair, items)):
        return items
    for item in items:
        if item is None or (np.isscalar(item) and not isinstance(item, str | bytes)):
            raise TypeError(
                f"A batch holds texts, rows or images, but this one holds {item!r}. For one row, pass [row]."
            )
    return as_table(items, "inputs") if _are_rows(items) else items


def is_pair(item: Input) -> bool:
    """Whether the item is two texts, in the form that transformers' pipelines take."""
    return isinstance(item, Mapping) and item.keys() == {"text", "text_pair"}


def is_table(batch: Batch) -> bool:
    return not isinstance(batch, list) and batch.ndim == 2


def take(batch: Batch, rows: np.ndarray) -> Batch:
    if isinstance(batch, list):
        return [batch[i] for i in rows.tolist()]
    if isinstance(batch, pd.DataFrame):
        taken = batch.take(rows)
        taken.index = pd.RangeIndex(len(rows))
        return taken
    return batch.take(rows, axis=0)


def join(batches: Sequence[Batch]) -> Batch:
    """One batch from several. Arrays of different shapes, such as pictures, become a list."""
    if isinstance(batches[0], pd.DataFrame):
        return pd.concat(batches, ignore_index=True)
    if all(isinstance(batch, np.ndarray) and batch.shape[1:] == np.shape(batches[0])[1:] for batch in batches):
        return np.concatenate(batches)
    return [item for batch in batches for item in batch]


def rows_within_bytes(batch: Batch) -> int:
    """How many inputs as large as this batch's largest may be held, or sent to a model, at once."""
    if isinstance(batch, list):
        largest = max(map(_size, batch))
    else:
        largest = np.dtype(float).itemsize * batch.shape[1] if isinstance(batch, pd.DataFrame) else batch[0].nbytes
    return max(1, _MOST_BYTES // max(largest, 1))


def describe(batch: Batch, row: int) -> str:
    """One input, short enough for an error message."""
    item = batch.iloc[row].to_dict() if isinstance(batch, pd.DataFrame) else batch[row]
    if isinstance(item, np.ndarray) and item.ndim > 1:
        return f"an array of shape {item.shape}"
    text = repr(item.tolist() if isinstance(item, np.ndarray) else item)
    return text if len(text) <= _LONGEST_DESCRIPTION else text[: _LONGEST_DESCRIPTION - 1] + "…"


def _are_rows(items: list[Input]) -> bool:
    if all(isinstance(item, pd.Series | dict) for item in items):
        return True
    if not all(isinstance(item, list | tuple | np.ndarray | pd.Series) for item in items):
        return False
    rows = cast(list[np.ndarray], items)
    lengths = {len(row) for row in rows}
    return len(lengths) == 1 and 0 not in lengths and not any(map(np.ndim, rows[0]))


def _size(item: Input) -> int:
    """Roughly, in bytes."""
    if isinstance(item, str):
        return len(item)
    if isinstance(item, Mapping):
        return sum(map(_size, item.values()))
    if is_from(item, "PIL"):
        return 4 * item.width * item.height  # type: ignore[attr-defined]  # Pillow pads a pixel to four bytes.
    return getattr(item, "nbytes", 0)
