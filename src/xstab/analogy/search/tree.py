"""Building one wide k-d tree for each class."""

import math
from itertools import pairwise

import numpy as np

from xstab.analogy.search.arrays import WIDTH, Tree

# A geometric loss 1 - exp(-r) is at least this times min(r, 1), by concavity.
_GEOMETRIC_SLOPE = 1 - np.exp(-1)
_CACHE_LINE = 64  # bytes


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
