"""A table's distinct rows, ready to be searched, and the way back from them to row positions."""

from __future__ import annotations

import math
from collections.abc import Iterator
from itertools import pairwise, product
from typing import NamedTuple, TypeAlias

import numpy as np

from xstab.analogy.cases.encoding import Encoding
from xstab.analogy.proportions import GAP

#: Losses are whole numbers of 1e-12, so that rounding error does not split a tie.
UNIT = 10**12
#: Children of a tree node: as many single-precision numbers as the widest vector registers hold.
WIDTH = 16

#: A (loss, a, b, c) after which triplets are of no interest.
Cutoff: TypeAlias = tuple[int, int, int, int]

# A geometric loss 1 - exp(-r) is at least this times min(r, 1), by concavity.
_GEOMETRIC_SLOPE = 1 - np.exp(-1)
_CACHE_LINE = 64  # bytes


class Tree(NamedTuple):
    """A table's distinct rows, in one wide k-d tree for each class."""

    points: np.ndarray  # (rows, features), sorted by class and then by place in the tree
    positions: np.ndarray  # where each row first occurs in the user's table
    groups: np.ndarray  # each row's class
    starts: np.ndarray  # each class's first row, and the number of rows
    roots: np.ndarray  # each class's top node, or -1
    boxes: np.ndarray  # (nodes, features, low and high, children), in units of loss
    first_child: np.ndarray  # a node, or the number of nodes plus a row
    occupied: np.ndarray  # a bit for each child that exists
    weights: np.ndarray
    slopes: np.ndarray  # a feature loses at least min(slope * |a - (b + c - d)|, cap)
    caps: np.ndarray
    geometric: bool


class Goal(NamedTuple):
    """What the compiled search looks for."""

    query: np.ndarray
    copies: np.ndarray  # usable copies of each stored row
    partner: np.ndarray  # [class of b, class of c] -> the class that a needs, or -1
    schedule: np.ndarray  # the order in which rows serve as b
    nearness: np.ndarray  # each row's place by distance from the query


class Tasks(NamedTuple):
    """Where each task stands, and what it did in the last round."""

    cursor: np.ndarray  # (place in the schedule, c, first a not yet tried)
    hits: np.ndarray  # (loss, a, b, c)
    n_hits: np.ndarray
    steps: np.ndarray


def build_tree(
    points: np.ndarray, positions: np.ndarray, groups: np.ndarray, n_groups: int, weights: np.ndarray, geometric: bool
) -> tuple[Tree, np.ndarray]:
    """The tree of the rows at `positions`, which are sorted by class, and the order in which it stores them."""
    slopes = weights * (_GEOMETRIC_SLOPE if geometric else 1)
    scaled = (points[positions] * slopes).astype(np.float32)
    starts = np.searchsorted(groups[positions], np.arange(n_groups + 1))
    order = np.arange(len(positions))
    for start, stop in pairwise(starts):
        _arrange(order[start:stop], scaled, slopes)
    stored = positions[order]
    roots, boxes, first_child, occupied = _stack_nodes(scaled[order], starts)
    tree = Tree(
        points=np.ascontiguousarray(points[stored]),
        positions=stored,
        groups=groups[stored].astype(np.int64),
        starts=starts,
        roots=roots,
        boxes=boxes,
        first_child=first_child,
        occupied=occupied,
        weights=weights,
        slopes=slopes,
        caps=slopes.astype(np.float32),
        geometric=geometric,
    )
    return tree, order


def unpickled(tree: Tree) -> Tree:
    """Unpickled arrays may be unaligned, or read-only, for which numba would compile anew."""
    copy = Tree._make(np.array(part) if np.ndim(part) else part for part in tree)
    return copy._replace(boxes=_cache_aligned(copy.boxes))


def _arrange(rows: np.ndarray, scaled: np.ndarray, caps: np.ndarray) -> None:
    """Reorder `rows` in place so that each run of WIDTH, WIDTH², ... rows fills a small box."""
    if len(rows) <= WIDTH:
        return
    run = WIDTH
    while run * WIDTH < len(rows):
        run *= WIDTH
    middle = math.ceil(len(rows) / run) // 2 * run
    values = scaled[rows]
    spread = values.std(axis=0, dtype=np.float64)
    rows[:] = rows[np.argsort(values[:, np.minimum(spread, caps).argmax()], kind="stable")]
    _arrange(rows[:middle], scaled, caps)
    _arrange(rows[middle:], scaled, caps)


def _stack_nodes(scaled: np.ndarray, starts: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Box runs of rows, then runs of boxes, up to one root a class."""
    roots = np.full(len(starts) - 1, -1)
    boxes = []
    is_leaf = []
    first_child: list[int] = []
    counts: list[int] = []
    for group in np.flatnonzero(np.diff(starts)):
        low = high = scaled[starts[group] : starts[group + 1]]
        child = starts[group]
        leaves = True
        while leaves or len(low) > 1:
            runs = np.arange(0, len(low), WIDTH)
            lanes = np.minimum(runs[:, None] + np.arange(WIDTH), len(low) - 1)
            boxes.append(np.stack([low[lanes], high[lanes]]).transpose(1, 3, 0, 2))
            first_child.extend(child + runs)
            child = len(counts)
            counts.extend(np.minimum(len(low) - runs, WIDTH))
            is_leaf.extend([leaves] * len(runs))
            low = np.minimum.reduceat(low, runs)
            high = np.maximum.reduceat(high, runs)
            leaves = False
        roots[group] = child
    return (
        roots,
        _cache_aligned(np.concatenate(boxes)),
        np.array(first_child, np.int64) + len(counts) * np.array(is_leaf),
        (1 << np.array(counts, np.int64)) - 1,
    )


def _cache_aligned(boxes: np.ndarray) -> np.ndarray:
    """Copy to the start of a cache line, so that no vector load straddles two."""
    room = np.empty(boxes.size + _CACHE_LINE // boxes.itemsize, boxes.dtype)
    start = -room.ctypes.data % _CACHE_LINE // boxes.itemsize
    aligned = room[start : start + boxes.size].reshape(boxes.shape)
    aligned[...] = boxes
    return aligned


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
        self.tree, order = build_tree(points, first, groups, n_groups, weights, encoding.geometric)
        self._row_of = np.argsort(order)[kinds.ravel()]
        self._extent = np.abs(points).max(axis=0)

    def __setstate__(self, state: dict[str, object]) -> None:
        vars(self).update(state)
        self.tree = unpickled(self.tree)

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
