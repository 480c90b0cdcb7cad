"""A table's distinct rows, arranged in one wide k-d tree for each class."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import pairwise, product
from typing import Any

import numpy as np

from xstab.analogy.cases.encoding import Encoding
from xstab.analogy.proportions import GAP
from xstab.analogy.search.arrays import UNIT, WIDTH, Tree

# A geometric loss 1 - exp(-r) is at least this times min(r, 1), by concavity.
_GEOMETRIC_SLOPE = 1 - np.exp(-1)


class Index:
    """Encoded rows made ready for searching. Copies of a row are stored once and counted.

    Without that, a table of a few discrete columns would hold billions of tied triplets.
    """

    def __init__(self, encoding: Encoding, groups: np.ndarray, n_groups: int) -> None:
        self._original = encoding.points
        self._counted = encoding.weights > 0
        # A label that never repeats is in no proportion, so it must not tell rows apart.
        self._hopeless = encoding.identifiers
        points = np.where(self._hopeless, 0.0, encoding.points)[:, self._counted]
        self._nominal = encoding.nominal[self._counted]
        _, first, kinds = np.unique(np.column_stack([groups, points]), axis=0, return_index=True, return_inverse=True)

        weights = encoding.weights[self._counted]
        slopes = weights * (_GEOMETRIC_SLOPE if encoding.geometric else 1)
        scaled = (points[first] * slopes).astype(np.float32)
        starts = np.searchsorted(groups[first], np.arange(n_groups + 1))
        order = np.arange(len(first))
        for start, stop in pairwise(starts):
            _arrange(order[start:stop], scaled, slopes)
        first = first[order]
        self.tree = Tree(
            np.ascontiguousarray(points[first]),
            first,
            groups[first].astype(np.int64),
            starts,
            *_stack_nodes(scaled[order], starts),
            weights,
            slopes,
            slopes.astype(np.float32),
            encoding.geometric,
        )
        self._row_of = np.argsort(order)[kinds.ravel()]
        self._extent = np.abs(points).max(axis=0)

    def __setstate__(self, state: dict[str, Any]) -> None:
        # Unpickled arrays may be unaligned, or read-only, for which numba would compile anew.
        tree = Tree._make(np.array(part) if np.ndim(part) else part for part in state["tree"])
        vars(self).update(state, tree=tree._replace(boxes=_cache_aligned(tree.boxes)))

    def rows_unlike(self, query: np.ndarray) -> np.ndarray:
        """Mark the rows of the table that differ from `query`."""
        return np.asarray((self._original != query).any(axis=1))

    def project(self, query: np.ndarray) -> np.ndarray:
        """Put an encoded query in the coordinates of the tree."""
        return np.where(self._hopeless, GAP, query)[self._counted]

    def copies(self, usable: np.ndarray) -> np.ndarray:
        """Count the usable rows of the table that each stored row stands for."""
        return np.bincount(self._row_of[usable], minlength=len(self.tree.points))

    def radius(self, loss: int, query: np.ndarray) -> float:
        """Widen a loss by all that single precision can add to its lower bound."""
        # Categories add nothing: in a proportion, a and the target are the very same number.
        reach = (self.tree.slopes * (3 * self._extent + np.abs(query)))[~self._nominal].sum()
        epsilon = float(np.finfo(np.float32).eps)
        return float((loss + 1) / UNIT * (1 + (len(query) + 4) * epsilon) + reach * epsilon)

    def multiplicity(self, triplets: np.ndarray, copies: np.ndarray) -> np.ndarray:
        """Count the analogies among the table's rows that each found triplet stands for."""
        a, b, c = self._row_of[triplets].T
        ways = copies[a] * (copies[b] - (a == b)) * (copies[c] - (a == c) - (b == c))
        return np.asarray(ways // (1 + (b == c)))

    def expand(self, triplet: np.ndarray, usable: np.ndarray) -> Iterator[tuple[int, int, int]]:
        """List those analogies, by row position."""
        stored = self._row_of[triplet]
        choices = [np.flatnonzero((self._row_of == row) & usable).tolist() for row in stored]
        for a in choices[0]:
            others = ([row for row in rows if row != a] for rows in choices[1:])
            for b, c in product(*others):
                if stored[1] != stored[2] or b < c:
                    yield a, b, c


def _arrange(rows: np.ndarray, scaled: np.ndarray, caps: np.ndarray) -> None:
    """Reorder `rows` in place so that each run of WIDTH, WIDTH², ... rows fills a small box."""
    if len(rows) <= WIDTH:
        return
    run = WIDTH
    while run * WIDTH < len(rows):
        run *= WIDTH
    middle = -(-len(rows) // run) // 2 * run
    values = scaled[rows]
    spread = values.std(axis=0, dtype=np.float64)
    rows[:] = rows[np.argsort(values[:, np.minimum(spread, caps).argmax()], kind="stable")]
    _arrange(rows[:middle], scaled, caps)
    _arrange(rows[middle:], scaled, caps)


def _stack_nodes(scaled: np.ndarray, starts: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Box runs of rows, then runs of boxes, up to one root a class."""
    roots = np.full(len(starts) - 1, -1)
    boxes, is_leaf = [], []
    first_child: list[int] = []
    counts: list[int] = []
    for group in np.flatnonzero(np.diff(starts)):
        low = high = scaled[starts[group] : starts[group + 1]]
        child, leaves = starts[group], True
        while leaves or len(low) > 1:
            runs = np.arange(0, len(low), WIDTH)
            lanes = np.minimum(runs[:, None] + np.arange(WIDTH), len(low) - 1)
            boxes.append(np.stack([low[lanes], high[lanes]]).transpose(1, 3, 0, 2))
            first_child.extend(child + runs)
            child = len(counts)
            counts.extend(np.minimum(len(low) - runs, WIDTH))
            is_leaf.extend([leaves] * len(runs))
            low, high = np.minimum.reduceat(low, runs), np.maximum.reduceat(high, runs)
            leaves = False
        roots[group] = child
    return (
        roots,
        _cache_aligned(np.concatenate(boxes)),
        np.array(first_child, np.int64) + len(counts) * np.array(is_leaf),
        (1 << np.array(counts, np.int64)) - 1,
    )


def _cache_aligned(boxes: np.ndarray) -> np.ndarray:
    """Copy to a 64-byte boundary, so that no vector load straddles two cache lines."""
    room = np.empty(boxes.size + 16, np.float32)
    start = -room.ctypes.data % 64 // 4
    aligned = room[start : start + boxes.size].reshape(boxes.shape)
    aligned[...] = boxes
    return aligned
