"""Known preferences between the rows of a table, however they are given."""

from collections.abc import Iterator
from typing import Protocol, TypeAlias

import numpy as np
import pandas as pd

from xstab.analogy.cases.outcomes import as_scores, one_per_row

MAX_RANKED_ROWS = 20_000
_BLOCK = 2**19  # Pairs at a time: a few megabytes.

#: Positions of the preferred rows, and of the others.
Block: TypeAlias = tuple[np.ndarray, np.ndarray]


class KnownPreferences(Protocol):
    #: The (preferred, other) positions if the user listed them; None if scores imply them.
    listed: np.ndarray | None

    def candidates(self) -> Iterator[Block]:
        """All preferences, a bounded number at a time."""

    def standings(self) -> np.ndarray:
        """For each row, about the share of its comparisons that it wins; NaN if it is in none."""

    def blocks(self, usable: np.ndarray) -> Iterator[Block]:
        """The preferences among the usable rows, a bounded number at a time."""
        for better, worse in self.candidates():
            keep = usable[better] & usable[worse]
            if keep.any():
                yield better[keep], worse[keep]


class ListedPreferences(KnownPreferences):
    listed: np.ndarray

    def __init__(self, pairs: object, n_rows: int) -> None:
        self.listed = _as_pairs(pairs, n_rows)
        self._n_rows = n_rows

    def candidates(self) -> Iterator[Block]:
        for start in range(0, len(self.listed), _BLOCK):
            better, worse = self.listed[start : start + _BLOCK].T
            yield better, worse

    def standings(self) -> np.ndarray:
        wins = np.bincount(self.listed[:, 0], minlength=self._n_rows)
        games = np.bincount(self.listed.ravel(), minlength=self._n_rows)
        return np.divide(wins, games, out=np.full(self._n_rows, np.nan), where=games > 0)


class ScoredPreferences(KnownPreferences):
    """All the pairs that scores imply within each group."""

    listed = None

    def __init__(self, scores: np.ndarray, groups: np.ndarray) -> None:
        self._scores = scores
        self._groups = groups

    def candidates(self) -> Iterator[Block]:
        step = max(_BLOCK // len(self._scores), 1)
        for start in range(0, len(self._scores), step):
            block = slice(start, start + step)
            beats = (self._scores[block, None] > self._scores) & (self._groups[block, None] == self._groups)
            better, worse = np.nonzero(beats)
            yield better + start, worse

    def standings(self) -> np.ndarray:
        groups = pd.Series(self._scores).groupby(self._groups)
        return ((groups.rank() - 1) / (groups.transform("size") - 1)).to_numpy()


def known_preferences(
    index: pd.Index, *, pairs: object = None, ranks: object = None, scores: object = None, groups: object = None
) -> KnownPreferences:
    """Read the one of `pairs`, `ranks` and `scores` that is given."""
    if pairs is not None:
        return ListedPreferences(pairs, len(index))
    if len(index) > MAX_RANKED_ROWS:
        raise ValueError(
            f"A ranking can have at most {MAX_RANKED_ROWS:,} rows, since every pair is tried; "
            f"got {len(index):,}. Sample the rows, or pass pairs."
        )
    values = as_scores(scores, "scores", index) if ranks is None else -as_scores(ranks, "ranks", index)
    codes = np.zeros(len(index)) if groups is None else one_per_row(groups, "groups", index).factorize()[0]
    return ScoredPreferences(values, codes)


def _as_pairs(pairs: object, n_rows: int) -> np.ndarray:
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
