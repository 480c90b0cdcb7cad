"""Batches of model inputs, and digests of their contents.

A batch is a DataFrame, sparse rows, an array with one input along its first axis, or a list of any items.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from hashlib import blake2b
from typing import TypeAlias, cast

import joblib
import numpy as np
import pandas as pd

from xstab._utils.checks import is_from
from xstab._utils.seeds import scramble
from xstab._utils.tables import SparseRows, as_given, as_table, is_frame, is_sparse
from xstab._utils.types import Input

Batch: TypeAlias = list | pd.DataFrame | np.ndarray | SparseRows

_MOST_BYTES = 2**26  # 64 MiB: some hundred pictures, and small beside what a model needs to process them.
_LONGEST_DESCRIPTION = 120


def as_batch(inputs: object) -> Batch:
    """What a user passes to a predictor, as a batch. A list of table rows becomes a table."""
    if isinstance(inputs, pd.DataFrame | SparseRows) or (isinstance(inputs, np.ndarray) and inputs.ndim >= 2):
        return inputs
    if isinstance(inputs, str):
        raise TypeError("A model takes a batch of inputs; got one string. Pass [text].")
    if isinstance(inputs, Mapping):
        raise TypeError("A model takes a batch of inputs; got a dict. Pass [row], or a DataFrame.")
    if is_sparse(inputs):
        return SparseRows(inputs)
    if is_frame(inputs):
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
    if all(map(is_sparse, items)):
        return SparseRows.stacked(map(SparseRows, items))
    return as_table(items, "inputs") if _are_rows(items) else items


def for_model(batch: Batch) -> object:
    """The batch in the container that the user's data came in."""
    return batch if isinstance(batch, list) else as_given(batch)


def is_pair(item: Input) -> bool:
    """Whether the item is two texts, in the form that transformers' pipelines take."""
    return isinstance(item, Mapping) and item.keys() == {"text", "text_pair"}


def is_table(batch: Batch) -> bool:
    return not isinstance(batch, list) and batch.ndim == 2


def take(batch: Batch, rows: np.ndarray) -> Batch:
    if isinstance(batch, list):
        return [batch[i] for i in rows.tolist()]
    return batch.take(rows, axis=0)


def join(batches: Sequence[Batch]) -> Batch:
    """One batch from several. Arrays of different shapes, such as pictures, become a list."""
    if isinstance(batches[0], pd.DataFrame):
        return pd.concat(batches)
    if isinstance(batches[0], SparseRows):
        return SparseRows.stacked(cast(Sequence[SparseRows], batches))
    if all(isinstance(batch, np.ndarray) and batch.shape[1:] == np.shape(batches[0])[1:] for batch in batches):
        return np.concatenate(cast(Sequence[np.ndarray], batches))
    return [item for batch in batches for item in batch]


def rows_within_bytes(batch: Batch) -> int:
    """How many inputs as large as this batch's largest may be held, or sent to a model, at once."""
    if isinstance(batch, list):
        largest = max(map(_size, batch))
    elif isinstance(batch, SparseRows):
        largest = np.dtype(float).itemsize * int(np.diff(batch.matrix.indptr).max())
    else:
        largest = np.dtype(float).itemsize * batch.shape[1] if isinstance(batch, pd.DataFrame) else batch[0].nbytes
    return max(1, _MOST_BYTES // max(largest, 1))


def describe(batch: Batch, row: int) -> str:
    """One input, short enough for an error message."""
    if isinstance(batch, SparseRows):
        return f"a sparse row of {batch[row].nnz} values"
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


_BLOCK_CELLS = 2**13  # Temporaries of this size stay in the processor's cache and need no fresh pages.
_MISSING = np.float64(np.nan).view(np.uint64)


def digests(batch: Batch) -> np.ndarray:
    """A digest of each input's content, the same in every process. Seeded noise and checkpoints rest on its values."""
    if isinstance(batch, list) or batch.ndim > 2:
        return _digest_items(batch)
    if isinstance(batch, SparseRows):
        return _digest_sparse(batch)
    if isinstance(batch, pd.DataFrame):
        cells = _frame_as_words(batch)
        salts = _digest_names(tuple(map(str, batch.columns)))
    else:
        cells = _as_words(batch)
        salts = scramble(np.arange(1, batch.shape[1] + 1, dtype=np.uint64))
    step = max(1, _BLOCK_CELLS // max(cells.shape[1], 1))
    blocks = (cells[start : start + step] for start in range(0, max(len(cells), 1), step))
    return np.concatenate([np.einsum("ij->i", scramble(block + salts)) for block in blocks])


def cache_keys(batch: Batch) -> np.ndarray:
    """Digests that also tell apart what else a model may read of a DataFrame: its columns' order and its index."""
    if not isinstance(batch, pd.DataFrame):
        return digests(batch)
    levels = (pd.Series(batch.index.get_level_values(level)) for level in range(batch.index.nlevels))
    keys = digests(batch) ^ _digest_items([repr(list(batch.columns))])
    for level in levels:
        keys = scramble(keys) + _column_as_words(level)
    return keys


def _digest_sparse(batch: SparseRows) -> np.ndarray:
    matrix = batch.matrix
    terms = scramble(_as_words(matrix.data) + scramble(matrix.indices.astype(np.uint64) + np.uint64(1)))
    totals = np.concatenate([np.zeros(1, np.uint64), terms.cumsum()])
    return np.diff(totals[matrix.indptr])


def _digest_items(items: Iterable[Input]) -> np.ndarray:
    parts = [blake2b(_as_bytes(item), digest_size=8).digest() for item in items]
    return np.frombuffer(b"".join(parts), "<u8")


def _as_bytes(item: Input) -> bytes:
    if isinstance(item, str):
        return item.encode("utf-8", "surrogatepass")
    if isinstance(item, Mapping) and all(isinstance(value, str) for value in item.values()):
        return ascii(sorted(item.items())).encode()
    if is_from(item, "PIL"):
        return repr((item.mode, item.getpalette())).encode() + _as_bytes(np.asarray(item))  # type: ignore[attr-defined]
    if isinstance(item, np.ndarray) and item.dtype != object:
        return repr((item.shape, item.dtype.str)).encode() + item.tobytes()
    return joblib.hash(item).encode()


@lru_cache(maxsize=16)
def _digest_names(names: tuple[str, ...]) -> np.ndarray:
    return _digest_items(names)


def _frame_as_words(frame: pd.DataFrame) -> np.ndarray:
    dtype, *others = set(frame.dtypes)
    if not others and isinstance(dtype, np.dtype) and dtype.kind in "biuf":
        return _as_words(frame.to_numpy())  # Taking a wide frame apart costs more than its digests.
    return np.array([_column_as_words(column) for _, column in frame.items()]).T


def _column_as_words(column: pd.Series) -> np.ndarray:
    # Left to pandas, one missing value would turn the other rows' integers into rounded floats.
    if isinstance(column.dtype, pd.CategoricalDtype):
        return np.append(_as_words(column.cat.categories.to_numpy()), _MISSING)[column.cat.codes.to_numpy()]
    dtype = getattr(column.dtype, "numpy_dtype", None)
    if dtype is not None and dtype.kind in "biuf":
        return np.where(column.isna(), _MISSING, _as_words(column.to_numpy(dtype, na_value=dtype.type(0))))
    if isinstance(column.array, pd.arrays.ArrowExtensionArray) and pd.api.types.is_string_dtype(column.dtype):
        codes, distinct = column.array.factorize(use_na_sentinel=False)
        return _as_words(np.asarray(distinct, object))[codes]
    return _as_words(np.asarray(column.array) if isinstance(column.dtype, pd.StringDtype) else column.to_numpy())


def _as_words(cells: np.ndarray) -> np.ndarray:
    """Each cell as one uint64."""
    if cells.dtype.kind == "f":
        return cells.astype(np.float64, copy=False).view(np.uint64)
    if cells.dtype.kind in "biumM":
        return cells.astype(np.int64).view(np.uint64)
    flat = cells.ravel().astype(object, copy=False)
    # Masked rows repeat the very same objects, whose addresses are far quicker to compare than their contents.
    places, addresses = pd.factorize(np.frombuffer(flat.tobytes(), np.uintp))
    objects = np.empty(len(addresses), np.intp)
    objects[places] = np.arange(len(flat))
    # repr keeps 1 apart from "1", and None from NaN. An array's repr leaves digits and items out.
    texts = [repr(cell.tolist() if isinstance(cell, np.ndarray) else cell) for cell in flat[objects].tolist()]
    codes, distinct = pd.factorize(np.array(texts, dtype=object))
    return _digest_items(distinct.tolist())[codes][places].reshape(cells.shape)
