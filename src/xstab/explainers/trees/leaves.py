"""Exact TreeSHAP leaf by leaf, for what shap cannot do (splits by category, weights) or does slowly (many rows).

All that a leaf needs to know of a row is which of the columns on its path the row fails: a pattern of bits. A
background has few patterns, however many rows it has, so they are counted once and the rows cost nothing more.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy import special

from xstab._utils.compiled import compiled
from xstab.explainers.trees.forest import Forest

# A pattern is one signed 64-bit integer.
_MAX_BITS = 63
# Rows are taken in parts of about this many (node, row) cells, which bounds the memory.
_PART_CELLS = 2**22
# A background's counts are kept between calls up to this many patterns, or 32 MB.
_KEPT_PATTERNS = 2**21
# LightGBM's own bound for what is zero.
_ZERO = 1e-35
# Fibonacci hashing: 2 ** 64 over the golden ratio, as a signed integer.
_HASH_FACTOR = -0x61C8864680B583EB


class _Leaves(NamedTuple):
    """The leaves of one tree. A leaf's bits stand for the `length` distinct players on its path."""

    value: np.ndarray  # (leaf,)
    length: np.ndarray  # (leaf,)
    players: np.ndarray  # (leaf, bit)
    #: The share of the training rows that each player's splits on the path let through.
    passing: np.ndarray  # (leaf, bit)
    failed: np.ndarray  # (leaf, row), the patterns


class _Counts(NamedTuple):
    """A background's distinct patterns and their weights. A leaf has those from ``starts[leaf]`` on."""

    starts: np.ndarray
    patterns: np.ndarray
    weights: np.ndarray


class LeafShap:
    """Scores by (row, player), against a weighted background or else path-dependent."""

    def __init__(self, forest: Forest, background: np.ndarray | None, weights: np.ndarray | None) -> None:
        self._forest = forest
        self._bits = max(1, min(forest.depth, len(forest.inputs), _MAX_BITS))
        self._background = None if background is None else np.ascontiguousarray(background)
        self._weights = weights
        self._kept: dict[tuple[int, int], _Counts] = {}
        self._n_kept = 0

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        rows = np.ascontiguousarray(rows)  # Each other layout would be compiled anew.
        scores = np.zeros((len(rows), len(self._forest.inputs)))
        sizes = np.arange(self._bits + 1)
        # The share of all orders in which one of a given players comes last of them, and before b others.
        shapley = special.beta(np.maximum(sizes, 1)[:, None], sizes + 1)
        # Without a background a share is a polynomial's integral, which this many Gauss points give exactly.
        points, point_weights = special.roots_sh_legendre(self._bits // 2 + 1)
        for tree in range(len(self._forest.starts) - 1):
            for part in self._parts(tree, len(rows)):
                leaves = self._leaves(tree, rows[part])
                if self._background is None:
                    _add_path_dependent(leaves, points, point_weights, scores[part])
                for counts in self._counts(tree):
                    _add_interventional(leaves, counts, shapley, scores[part])
        return scores

    def _counts(self, tree: int) -> Iterator[_Counts]:
        if self._background is None or self._weights is None:
            return
        for part in self._parts(tree, len(self._background)):
            counts = self._kept.get((tree, part.start))
            if counts is None:
                counts = _Counts(*_count(self._leaves(tree, self._background[part]), self._weights[part]))
                if self._n_kept + len(counts.patterns) <= _KEPT_PATTERNS:
                    self._kept[tree, part.start] = counts
                    self._n_kept += len(counts.patterns)
            yield counts

    def _parts(self, tree: int, n_rows: int) -> list[slice]:
        step = max(1, _PART_CELLS // int(self._forest.starts[tree + 1] - self._forest.starts[tree]))
        return [slice(start, start + step) for start in range(0, n_rows, step)]

    def _leaves(self, tree: int, rows: np.ndarray) -> _Leaves:
        leaves = _Leaves(*_walk(self._forest, tree, self._bits, rows))
        if leaves.length.max() > self._bits:
            raise ValueError(
                f"A path of these trees splits on more than {_MAX_BITS} columns, which is too deep for TreeSHAP. "
                "Limit the trees' depth, or use xstab.KernelShap()."
            )
        return leaves


@compiled()
def _walk(forest: Forest, tree: int, n_bits: int, rows: np.ndarray) -> tuple[np.ndarray, ...]:
    """The fields of `_Leaves`. A node's left child takes over its place in them, and the right one gets a copy."""
    root = forest.starts[tree]
    most = (forest.starts[tree + 1] - root + 1) // 2
    value = np.zeros(most)
    length = np.zeros(most, np.int64)
    on_path = np.zeros((most, n_bits), np.int64)
    passing = np.ones((most, n_bits))
    failed = np.zeros((most, len(rows)), np.int64)
    nodes = np.full(most, root)
    n_leaves = 1
    here = 0
    while here < n_leaves:
        node = nodes[here]
        if forest.left[node] < 0 or length[here] > n_bits:
            value[here] = forest.value[node]
            here += 1
            continue
        player = forest.players[forest.column[node]]
        bit = 0
        while bit < length[here] and on_path[here, bit] != player:
            bit += 1
        length[here] = max(length[here], bit + 1)
        if bit == n_bits:
            continue
        on_path[here, bit] = player

        other = n_leaves
        n_leaves += 1
        nodes[here] = root + forest.left[node]
        nodes[other] = root + forest.right[node]
        length[other] = length[here]
        for i in range(length[here]):
            on_path[other, i] = on_path[here, i]
            passing[other, i] = passing[here, i]
        if forest.cover[node] > 0:
            passing[here, bit] *= forest.cover[nodes[here]] / forest.cover[node]
            passing[other, bit] *= forest.cover[nodes[other]] / forest.cover[node]

        column = forest.column[node]
        threshold = forest.threshold[node]
        category_row = forest.category_row[node]
        for row in range(len(rows)):
            number = rows[row, column]
            if np.isnan(number) or (forest.zero_missing[node] and abs(number) <= _ZERO):
                goes_left = forest.missing_left[node]
            elif category_row < 0:
                goes_left = number <= threshold
            else:
                goes_left = 0 <= number < forest.goes_left.shape[1] and forest.goes_left[category_row, int(number)]
            failed[other, row] = failed[here, row] | (int(goes_left) << bit)
            failed[here, row] |= int(not goes_left) << bit
    return value[:n_leaves], length[:n_leaves], on_path, passing, failed


@compiled()
def _distinct(patterns: np.ndarray, n_bits: int) -> tuple[np.ndarray, np.ndarray]:
    """As np.unique with return_inverse, but by hashing: sorting would take most of the time."""
    table_bits = 1
    while 1 << table_bits < 2 * len(patterns) and table_bits <= n_bits:
        table_bits += 1
    last_slot = (1 << table_bits) - 1
    table = np.full(last_slot + 1, -1)
    found = np.zeros(len(patterns), np.int64)
    places = np.zeros(len(patterns), np.int64)
    n_found = 0
    for row in range(len(patterns)):
        slot = (patterns[row] * _HASH_FACTOR >> (64 - table_bits)) & last_slot
        while table[slot] >= 0 and found[table[slot]] != patterns[row]:
            slot = (slot + 1) & last_slot
        if table[slot] < 0:
            table[slot] = n_found
            found[n_found] = patterns[row]
            n_found += 1
        places[row] = table[slot]
    return found[:n_found], places


@compiled()
def _count(leaves: _Leaves, row_weights: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    starts = np.zeros(len(leaves.value) + 1, np.int64)
    patterns = np.empty(leaves.failed.size, np.int64)
    weights = np.empty(leaves.failed.size)
    for leaf in range(len(leaves.value)):
        found, places = _distinct(leaves.failed[leaf], leaves.length[leaf])
        start = starts[leaf]
        starts[leaf + 1] = start + len(found)
        for i in range(len(found)):
            patterns[start + i] = found[i]
            weights[start + i] = 0
        for row in range(len(places)):
            weights[start + places[row]] += row_weights[row]
    return starts, patterns[: starts[-1]].copy(), weights[: starts[-1]].copy()


@compiled()
def _add_interventional(leaves: _Leaves, counts: _Counts, shapley: np.ndarray, scores: np.ndarray) -> None:
    """A mix of two rows reaches a leaf if it keeps what the background row fails, and removes what the row fails."""
    for leaf in range(len(leaves.value)):
        length = leaves.length[leaf]
        found, places = _distinct(leaves.failed[leaf], length)
        shares = np.zeros((len(found), length))
        for i in range(len(found)):
            removed = found[i]
            n_removed = _count_bits(removed)
            for j in range(counts.starts[leaf], counts.starts[leaf + 1]):
                kept = counts.patterns[j]
                if kept & removed:
                    continue
                n_kept = _count_bits(kept)
                gain = counts.weights[j] * shapley[n_kept, n_removed]
                loss = counts.weights[j] * shapley[n_removed, n_kept]
                for bit in range(length):
                    shares[i, bit] += gain * (kept >> bit & 1) - loss * (removed >> bit & 1)
        for row in range(len(places)):
            for bit in range(length):
                scores[row, leaves.players[leaf, bit]] += leaves.value[leaf] * shares[places[row], bit]


@compiled()
def _add_path_dependent(leaves: _Leaves, points: np.ndarray, weights: np.ndarray, scores: np.ndarray) -> None:
    """The chance of reaching a leaf is a product over players, whose Shapley values are integrals of its slopes."""
    for leaf in range(len(leaves.value)):
        passing = leaves.passing[leaf]
        for row in range(len(scores)):
            passes = ~leaves.failed[leaf, row]
            for i in range(len(points)):
                product = weights[i] * leaves.value[leaf]
                for bit in range(leaves.length[leaf]):
                    product *= passing[bit] + points[i] * ((passes >> bit & 1) - passing[bit])
                for bit in range(leaves.length[leaf] if product else 0):
                    slope = (passes >> bit & 1) - passing[bit]
                    scores[row, leaves.players[leaf, bit]] += product * slope / (passing[bit] + points[i] * slope)


@compiled()
def _count_bits(pattern: int) -> int:
    count = 0
    while pattern:
        pattern &= pattern - 1
        count += 1
    return count
