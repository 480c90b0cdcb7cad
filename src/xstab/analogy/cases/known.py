"""Known preferences between the rows of a table, however they are given."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from xstab.analogy.cases.outcomes import as_scores, one_per_row

MAX_RANKED_ROWS = 20_000
_BLOCK = 2**19


class KnownPreferences:
    """Explicit pairs, or all the pairs that ranks or scores imply within each group."""

    def __init__(
        self, index: pd.Index, *, pairs: Any = None, ranks: Any = None, scores: Any = None, groups: Any = None
    ) -> None:
        self._pairs = None if pairs is None else _as_pairs(pairs, len(index))
        if pairs is not None:
            return
        if len(index) > MAX_RANKED_ROWS:
            raise ValueError(
                f"A ranking can have at most {MAX_RANKED_ROWS:,} rows, since every pair is tried; "
                f"got {len(index):,}. Sample the rows, or pass pairs."
            )
        self._scores = as_scores(scores, "scores", index) if ranks is None else -as_scores(ranks, "ranks", index)
        self._groups = np.zeros(len(index)) if groups is None else one_per_row(groups, "groups", index).factorize()[0]

    def blocks(self, usable: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Positions of the preferred and the other row among the usable ones, a bounded number at a time."""
        for better, worse in self._candidates():
            keep = usable[better] & usable[worse]
            if keep.any():
                yield better[keep], worse[keep]

    def _candidates(self) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        if self._pairs is not None:
            for start in range(0, len(self._pairs), _BLOCK):
                yield self._pairs[start : start + _BLOCK, 0], self._pairs[start : start + _BLOCK, 1]
            return
        step = max(_BLOCK // len(self._scores), 1)
        for start in range(0, len(self._scores), step):
            block = slice(start, start + step)
            beats = (self._scores[block, None] > self._scores) & (self._groups[block, None] == self._groups)
            better, worse = np.nonzero(beats)
            yield better + start, worse


def _as_pairs(pairs: Any, n_rows: int) -> np.ndarray:
    array = np.asarray(list(pairs) if isinstance(pairs, Iterator) else pairs)
    if array.ndim != 2 or array.shape[1] != 2 or array.dtype.kind not in "iu":
        raise ValueError(
            f"pairs must be (preferred, other) row positions; got {array.dtype} of shape {array.shape}. "
            "X.index.get_indexer turns index labels into positions."
        )
    wrong = (array < 0).any(axis=1) | (array >= n_rows).any(axis=1) | (array[:, 0] == array[:, 1])
    if wrong.any():
        raise ValueError(f"Each pair needs two different positions below {n_rows}; got {array[wrong][0].tolist()}.")
    return np.unique(array.astype(np.int64), axis=0)
