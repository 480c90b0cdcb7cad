"""Batches of model inputs (a list of texts, a DataFrame or a 2-D array) and the identity of their rows."""

from collections.abc import Mapping, Sequence
from hashlib import blake2b
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from xstab._checks import is_from
from xstab._seeds import scramble

Batch: TypeAlias = list[str] | pd.DataFrame | np.ndarray
_BLOCK_CELLS = 2**13
_MISSING = np.float64(np.nan).view(np.uint64)


def as_batch(inputs: Any) -> Batch:
    if isinstance(inputs, str):
        raise TypeError("A model takes a batch of inputs; got one string. Pass [text].")
    if isinstance(inputs, Mapping):
        raise TypeError("A model takes a batch of inputs; got a dict. Pass [row], or a DataFrame.")
    if is_from(inputs, "scipy"):
        raise TypeError("The batch is a sparse matrix, which xstab does not take. Pass inputs.toarray().")
    if isinstance(inputs, pd.DataFrame) or (isinstance(inputs, np.ndarray) and inputs.ndim == 2):
        return inputs
    if is_from(inputs, "polars") and hasattr(inputs, "schema"):
        return pd.DataFrame({column.name: column.to_numpy() for column in inputs})
    items = list(inputs)
    if all(isinstance(item, str) for item in items):
        return items
    if all(isinstance(item, pd.Series | dict) for item in items):
        return pd.DataFrame([dict(item) for item in items])
    rows = np.asarray(items)
    if rows.ndim != 2:
        odd = next(item for item in items if not isinstance(item, str))
        raise TypeError(f"A batch is a list of texts or a 2-D table, but it holds {odd!r}. For one row, pass [row].")
    return np.array(items, dtype=object) if rows.dtype.kind in "US" else rows


def take(batch: Batch, rows: np.ndarray) -> Batch:
    if isinstance(batch, list):
        return [batch[i] for i in rows.tolist()]
    return batch.take(rows).reset_index(drop=True) if isinstance(batch, pd.DataFrame) else batch[rows]


def join(batches: Sequence[Any]) -> Batch:
    if isinstance(batches[0], list):
        return [item for batch in batches for item in batch]
    return pd.concat(batches, ignore_index=True) if isinstance(batches[0], pd.DataFrame) else np.concatenate(batches)


def describe(batch: Batch, row: int) -> str:
    """One input, short enough for an error message."""
    item = batch.iloc[row].to_dict() if isinstance(batch, pd.DataFrame) else batch[row]
    text = repr(item.tolist() if isinstance(item, np.ndarray) else item)
    return text if len(text) <= 120 else text[:119] + "…"


def digests(batch: Batch) -> np.ndarray:
    """A 64-bit digest of each input's content, the same in every process."""
    if isinstance(batch, list):
        return _digest_texts(batch)
    if isinstance(batch, pd.DataFrame):
        cells = np.column_stack([_column_as_words(column) for _, column in batch.items()])
        salts = _digest_texts([str(name) for name in batch.columns])
    else:
        cells, salts = _as_words(batch), scramble(np.arange(1, batch.shape[1] + 1, dtype=np.uint64))
    # In blocks, the temporaries stay in the processor's cache and need no fresh pages.
    step = max(1, _BLOCK_CELLS // max(cells.shape[1], 1))
    blocks = (cells[start : start + step] for start in range(0, max(len(cells), 1), step))
    return np.concatenate([np.einsum("ij->i", scramble(block + salts)) for block in blocks])


def cache_keys(batch: Batch) -> np.ndarray:
    """Digests that also tell column orders apart, since a model may read a DataFrame by position."""
    if isinstance(batch, pd.DataFrame):
        return digests(batch) ^ _digest_texts([repr(list(batch.columns))])
    return digests(batch)


def _digest_texts(texts: list[str]) -> np.ndarray:
    parts = [blake2b(text.encode("utf-8", "surrogatepass"), digest_size=8).digest() for text in texts]
    return np.frombuffer(b"".join(parts), "<u8")


def _column_as_words(column: pd.Series) -> np.ndarray:
    # Left to pandas, one missing value would turn the other rows' integers into rounded floats.
    if isinstance(column.dtype, pd.CategoricalDtype):
        return np.append(_as_words(column.cat.categories.to_numpy()), _MISSING)[column.cat.codes.to_numpy()]
    dtype = getattr(column.dtype, "numpy_dtype", None)
    if dtype is not None and dtype.kind in "biuf":
        return np.where(column.isna(), _MISSING, _as_words(column.to_numpy(dtype, na_value=dtype.type(0))))
    return _as_words(column.to_numpy())


def _as_words(cells: np.ndarray) -> np.ndarray:
    """Each cell as one uint64."""
    if cells.dtype.kind == "f":
        return cells.astype(np.float64, copy=False).view(np.uint64)
    if cells.dtype.kind in "biumM":
        return cells.astype(np.int64).view(np.uint64)
    # repr keeps 1 apart from "1", and None from NaN. An array's own repr leaves digits and items out.
    texts = [repr(cell.tolist() if isinstance(cell, np.ndarray) else cell) for cell in cells.ravel().tolist()]
    codes, distinct = pd.factorize(np.array(texts, dtype=object))
    return _digest_texts(distinct.tolist())[codes].reshape(cells.shape)
