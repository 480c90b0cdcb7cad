"""The scan of all known preferences for those most like one between two new items."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from xstab.analogy.cases.encoding import Encoding
from xstab.analogy.cases.known import KnownPreferences
from xstab.analogy.search.arrays import UNIT


class Scanned(NamedTuple):
    """Rows of (loss, a, b), the best first: analogies for the preference and against it, and similar preferences."""

    favour: np.ndarray
    oppose: np.ndarray
    similar: np.ndarray
    support: float


def scan_preferences(encoding: Encoding, items: pd.DataFrame, known: KnownPreferences, k: int) -> Scanned:
    """`items` holds the preferred item and then the other."""
    from xstab.analogy.search.kernel import triplet_losses

    points, ends = encoding.encode_together(items)
    stacked = np.vstack([points, ends])
    unlike = (points != ends[0]).any(axis=1) & (points != ends[1]).any(axis=1)
    from_c, from_d = (np.rint((1 - encoding.similarity(points, end)) * UNIT).astype(np.int64) for end in ends)

    def losses(a: np.ndarray, b: np.ndarray, first: int, second: int) -> np.ndarray:
        starts = np.full(len(a), len(points) + first)
        return triplet_losses(stacked, a, b, starts, ends[second], encoding.weights, encoding.geometric)

    favour = _Best(k)
    oppose = _Best(k)
    similar = _Best(k)
    for a, b in known.blocks(unlike):
        favour.offer(losses(a, b, 0, 1), a, b)
        oppose.offer(losses(a, b, 1, 0), a, b)
        similar.offer(np.maximum(from_c[a], from_d[b]), a, b)
    if not len(favour.rows):
        raise ValueError("No known preference is left once rows equal to c or d are set aside. Give more.")
    cutoff = np.sort(np.concatenate([favour.rows[:, 0], oppose.rows[:, 0]]))[:k][-1]
    support = favour.count(cutoff) / (favour.count(cutoff) + oppose.count(cutoff))
    return Scanned(favour.rows, oppose.rows, similar.rows, support)


class _Best:
    """The k least (loss, a, b) offered, and how many more tie with the last."""

    def __init__(self, k: int) -> None:
        self._k = k
        self._more = 0
        self.rows = np.empty((0, 3), np.int64)

    def offer(self, losses: np.ndarray, a: np.ndarray, b: np.ndarray) -> None:
        k = self._k
        last_before = self.rows[-1, 0] if len(self.rows) == k else np.inf
        last_offered = np.partition(losses, k)[k] if len(losses) > k else np.inf
        near = losses <= min(last_before, last_offered)
        rows = np.concatenate([self.rows, np.column_stack([losses[near], a[near], b[near]])])
        rows = rows[np.lexsort(rows.T[::-1])]
        self.rows = rows[:k]
        last = self.rows[-1, 0]
        if last != last_before:
            self._more = 0
        self._more += int((rows[k:, 0] == last).sum())

    def count(self, cutoff: int) -> int:
        """How many pairs lose at most `cutoff`, which is no more than the k-th loss."""
        beyond = self._more if self.rows[-1, 0] <= cutoff else 0
        return int((self.rows[:, 0] <= cutoff).sum()) + beyond
