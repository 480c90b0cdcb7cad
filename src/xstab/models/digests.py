"""The identity of each input in a batch, as one 64-bit number."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from hashlib import blake2b
from typing import TYPE_CHECKING

import joblib
import numpy as np
import pandas as pd

from xstab._checks import is_from
from xstab._seeds import scramble
from xstab._types import Input

if TYPE_CHECKING:
    from xstab.models.batches import Batch

_BLOCK_CELLS = 2**13  # Temporaries of this size stay in the processor's cache and need no fresh pages.
_MISSING = np.float64(np.nan).view(np.uint64)


def digests(batch: Batch) -> np.ndarray:
    """A digest of each input's content, the same in every process. Seeded noise and checkpoints rest on its values."""
    if isinstance(batch, list) or batch.ndim > 2:
        return _digest_items(batch)
    if isinstance(batch, pd.DataFrame):
        cells = np.column_stack([_column_as_words(column) for _, column in batch.items()])
        salts = _digest_items(map(str, batch.columns))
    else:
        cells = _as_words(batch)
        salts = scramble(np.arange(1, batch.shape[1] + 1, dtype=np.uint64))
    step = max(1, _BLOCK_CELLS // max(cells.shape[1], 1))
    blocks = (cells[start : start + step] for start in range(0, max(len(cells), 1), step))
    return np.concatenate([np.einsum("ij->i", scramble(block + salts)) for block in blocks])


def cache_keys(batch: Batch) -> np.ndarray:
    """Digests that also tell column orders apart, since a model may read a DataFrame by position."""
    if isinstance(batch, pd.DataFrame):
        return digests(batch) ^ _digest_items([repr(list(batch.columns))])
    return digests(batch)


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


def _column_as_words(column: pd.Series) -> np.ndarray:
    # Left to pandas, one missing value would turn the other rows' integers into rounded floats.
    if isinstance(column.dtype, pd.CategoricalDtype):
        return np.append(_as_words(column.cat.categories.to_numpy()), _MISSING)[column.cat.codes.to_numpy()]
    dtype = getattr(column.dtype, "numpy_dtype", None)
    if dtype is not None and dtype.kind in "biuf":
        return np.where(column.isna(), _MISSING, _as_words(column.to_numpy(dtype, na_value=dtype.type(0))))
    if pd.api.types.infer_dtype(column) == "string":  # Few distinct texts are far quicker to digest than all cells.
        cells = column.to_numpy()
        codes, distinct = pd.factorize(cells)
        words = np.append(_as_words(distinct), _MISSING)[codes]
        words[codes < 0] = _as_words(cells[codes < 0])
        return words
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
    return _digest_items(distinct.tolist())[codes].reshape(cells.shape)
