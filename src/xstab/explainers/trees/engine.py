"""Exact Shapley values of a sum of trees against a weighted background.

A mix of a row and a background row reaches a leaf if it keeps every player whose splits on the path the background
row fails, and removes every player that the row fails. So all that a leaf needs to know of either is which players it
fails: a pattern of bits. The background is counted by pattern once, each pattern among the rows is scored once, and
the rows look their scores up. Only patterns that occur are held, so depth needs no table.

Where one side has very few rows, or a path has more players than a pattern has bits, each pair of rows walks down
the tree instead, and visits only the leaves that it can reach.
"""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import NamedTuple, cast

import joblib
import numba
import numpy as np
from numba.extending import intrinsic
from scipy import special

from xstab._utils.compiled import compiled
from xstab.explainers.trees.forest import Forest
from xstab.explainers.whole_tables import thread_limit

# A pattern is one signed 64-bit integer.
_MAX_BITS = 63
# The background is counted in parts that give a tree at most this many patterns, or 128 MB.
_PART_PATTERNS = 2**23
# Counts are kept between calls up to this many patterns over all trees, or 64 MB.
_KEPT_PATTERNS = 2**22
# Threads share out this many groups of trees, however many cores there are, so that sums round alike everywhere.
_GROUPS = 32
# On unpruned forests, pairs are quicker while this many times the fewer rows is below the square root of the leaves.
_PAIR_COST = 8
# Fibonacci hashing: 2 ** 64 over the golden ratio, as a signed integer.
_HASH_FACTOR = -0x61C8864680B583EB
# The first place in a stack. For a plain 0, numba would compile whatever it is passed to once more.
_BOTTOM = cast(int, np.int64(0))
_UNDECIDED, _KEPT, _REMOVED = range(3)


class _Counts(NamedTuple):
    """A background's distinct patterns and their weights. A leaf has those from ``starts[leaf]`` on."""

    starts: np.ndarray
    patterns: np.ndarray
    weights: np.ndarray


class Engine:
    """Scores rows against one background. Rows are arrays by (column of the forest, row).

    `players` gives each column's player, counted from 0, and `weights` each background row's share.
    """

    def __init__(self, forest: Forest, players: np.ndarray, background: np.ndarray, weights: np.ndarray) -> None:
        self._forest = forest
        self._players = players
        self._n_players = int(players.max(initial=-1)) + 1
        self._background = np.ascontiguousarray(background)
        self._weights = weights
        self._n_leaves = np.add.reduceat(forest.left < 0, forest.roots)
        self._counts: dict[tuple[int, int], _Counts] = {}
        sizes = np.arange(min(forest.depth, self._n_players) + 1)
        # By (a, b): the share of all orders in which one of a players comes last of them, and before b others.
        self._shares = special.beta(np.maximum(sizes, 1)[:, None], sizes + 1)

    def scores(self, rows: np.ndarray) -> np.ndarray:
        """By (player, row)."""
        return self._summed(partial(self._add_tree, rows), rows.shape[1])

    def scores_by_background_row(self, row: np.ndarray) -> np.ndarray:
        """The scores of one row against each background row alone, by (player, background row)."""
        # Swapping a row and its background changes only the sign.
        swapped = partial(self._add_by_pairs, self._background, row, -np.ones(1))
        return self._summed(swapped, len(self._weights))

    def _summed(self, add: Callable[[int, np.ndarray], None], n_rows: int) -> np.ndarray:
        def of_group(trees: np.ndarray) -> np.ndarray:
            scores = np.zeros((self._n_players, n_rows))
            for tree in trees.tolist():
                add(tree, scores)
            return scores

        n_trees = len(self._forest.roots)
        total = np.zeros((self._n_players, n_rows))
        # In a worker, joblib sets numba's count to that worker's share of the cores.
        n_threads = thread_limit.get() or min(joblib.cpu_count(), numba.config.NUMBA_NUM_THREADS)
        with ThreadPoolExecutor(n_threads) as pool:
            for scores in pool.map(of_group, np.array_split(np.arange(n_trees), min(n_trees, _GROUPS))):
                total += scores
        return total

    def _add_tree(self, rows: np.ndarray, tree: int, scores: np.ndarray) -> None:
        forest = self._forest
        n_background = len(self._weights)
        has_few_pairs = min(rows.shape[1], n_background) * _PAIR_COST < np.sqrt(self._n_leaves[tree])
        if has_few_pairs or (lengths := self._path_lengths(tree)).max() > _MAX_BITS:
            self._add_by_pairs(rows, self._background, self._weights, tree, scores)
            return
        is_small = np.minimum(2.0**lengths, n_background).sum() <= _PART_PATTERNS
        step = n_background if is_small else max(1, _PART_PATTERNS // len(lengths))
        for start in range(0, n_background, step):
            counts = self._counted(tree, slice(start, start + step), lengths)
            _add_by_patterns(forest, self._players, forest.roots[tree], rows, counts, self._shares, scores)

    def _add_by_pairs(
        self, rows: np.ndarray, background: np.ndarray, weights: np.ndarray, tree: int, scores: np.ndarray
    ) -> None:
        root = self._forest.roots[tree]
        _add_by_pairs(self._forest, self._players, root, rows, background, weights, self._shares, scores)

    def _path_lengths(self, tree: int) -> np.ndarray:
        return _path_lengths(self._forest, self._players, self._forest.roots[tree], self._n_leaves[tree])

    def _counted(self, tree: int, part: slice, lengths: np.ndarray) -> _Counts:
        if (counts := self._counts.get((tree, part.start))) is not None:
            return counts
        weights = self._weights[part]
        most = int(np.minimum(2.0**lengths, len(weights)).sum())
        room = _Counts(np.zeros(len(lengths) + 1, np.int64), np.empty(most, np.int64), np.empty(most))
        background = np.ascontiguousarray(self._background[:, part])
        _count(self._forest, self._players, self._forest.roots[tree], background, weights, room)
        n_patterns = room.starts[-1]
        counts = _Counts(room.starts, room.patterns[:n_patterns], room.weights[:n_patterns])
        if n_patterns * len(self._weights) / len(weights) <= _KEPT_PATTERNS / len(self._forest.roots):
            self._counts[tree, part.start] = _Counts(*map(np.copy, counts))
        return counts


@intrinsic
def _count_bits(typing_context: object, word: numba.types.Type) -> tuple[object, Callable[..., object]]:
    """The processor's instruction, which numba does not offer."""
    return word(word), lambda context, builder, signature, arguments: builder.ctpop(arguments[0])


@compiled()
def _lowest_bit(word: int) -> int:
    return _count_bits(~word & (word - 1))


@compiled()
def _goes_left(number: float, threshold: float, missing_left: bool) -> bool:
    return (number <= threshold) | (missing_left & (number != number))


@compiled()
def _code_goes_left(number: float, left_codes: np.ndarray, category_row: int, missing_left: bool) -> bool:
    if 0 <= number < 8 * left_codes.shape[1]:
        return left_codes[category_row, int(number) >> 3] >> (int(number) & 7) & 1 == 1
    return missing_left & (number != number)


class _Walk(NamedTuple):
    """A stack of nodes that are yet to be visited."""

    nodes: np.ndarray
    #: How many players the path to each has.
    lengths: np.ndarray
    patterns: np.ndarray  # (place in the stack, row)
    #: The player of each bit, for the node on top. The nodes below it have a prefix of these.
    path: np.ndarray


@compiled()
def _start(root: int, depth: int, n_rows: int) -> _Walk:
    walk = _Walk(
        np.zeros(depth + 1, np.int64),
        np.zeros(depth + 1, np.int64),
        np.zeros((depth + 1, n_rows), np.int64),
        np.zeros(depth + 1, np.int64),
    )
    walk.nodes[0] = root
    return walk


@compiled()
def _descend(forest: Forest, players: np.ndarray, rows: np.ndarray, walk: _Walk, top: int) -> int:
    """Replace the node on top by its children until a leaf is there, and return its place."""
    while forest.left[walk.nodes[top]] >= 0:
        node = walk.nodes[top]
        player = players[forest.column[node]]
        length = walk.lengths[top]
        bit = 0
        while bit < length and walk.path[bit] != player:
            bit += 1
        walk.path[bit] = player
        walk.lengths[top] = walk.lengths[top + 1] = max(length, bit + 1)
        walk.nodes[top] = forest.right[node]
        walk.nodes[top + 1] = forest.left[node]

        numbers = rows[forest.column[node]]
        right = walk.patterns[top]
        left = walk.patterns[top + 1]
        threshold = forest.threshold[node]
        missing_left = forest.missing_left[node]
        category_row = forest.category_row[node]
        fails = 1 << min(bit, _MAX_BITS)  # A longer path is only measured, without rows.
        # Two loops, so that the usual one becomes vector instructions.
        if category_row < 0:
            for row in range(len(numbers)):
                goes_left = _goes_left(numbers[row], threshold, missing_left)
                left[row] = right[row] | (0 if goes_left else fails)
                right[row] |= fails if goes_left else 0
        else:
            for row in range(len(numbers)):
                goes_left = _code_goes_left(numbers[row], forest.left_codes, category_row, missing_left)
                left[row] = right[row] | (0 if goes_left else fails)
                right[row] |= fails if goes_left else 0
        top += 1
    return top


@compiled()
def _path_lengths(forest: Forest, players: np.ndarray, root: int, n_leaves: int) -> np.ndarray:
    """How many players the path to each leaf has."""
    lengths = np.zeros(n_leaves, np.int64)
    no_rows = np.zeros((len(players), 0))
    walk = _start(root, forest.depth, no_rows.shape[1])
    top = _BOTTOM
    for leaf in range(n_leaves):
        top = _descend(forest, players, no_rows, walk, top)
        lengths[leaf] = walk.lengths[top]
        top -= 1
    return lengths


@compiled()
def _distinct(patterns: np.ndarray, n_bits: int, table: np.ndarray, found: np.ndarray, places: np.ndarray) -> int:
    """Put the distinct patterns in `found` and each row's place among them in `places`, and return their number.

    It hashes, since sorting would take most of the time. `table` has room for four times the rows.
    """
    table_bits = 1
    while table_bits < n_bits and 1 << table_bits < 2 * len(patterns):
        table_bits += 1
    last_slot = (1 << table_bits) - 1
    for slot in range(last_slot + 1):
        table[slot] = -1
    n_found = 0
    for row in range(len(patterns)):
        pattern = slot = patterns[row]
        if table_bits < n_bits:
            slot = (pattern * _HASH_FACTOR >> (64 - table_bits)) & last_slot
            while table[slot] >= 0 and found[table[slot]] != pattern:
                slot = (slot + 1) & last_slot
        place = table[np.uint64(slot)]
        if place < 0:
            place = table[slot] = n_found
            found[n_found] = pattern
            n_found += 1
        places[row] = place
    return n_found


@compiled()
def _count(
    forest: Forest, players: np.ndarray, root: int, rows: np.ndarray, weights: np.ndarray, counts: _Counts
) -> None:
    walk = _start(root, forest.depth, len(weights))
    table = np.zeros(4 * len(weights), np.int64)
    places = np.zeros(len(weights), np.uint32)
    top = _BOTTOM
    for leaf in range(len(counts.starts) - 1):
        top = _descend(forest, players, rows, walk, top)
        start = counts.starts[leaf]
        n_found = _distinct(walk.patterns[top], walk.lengths[top], table, counts.patterns[start:], places)
        counts.starts[leaf + 1] = start + n_found
        totals = counts.weights[start:]
        for place in range(n_found):
            totals[place] = 0
        for row in range(len(weights)):
            totals[places[row]] += weights[row]
        top -= 1


@compiled()
def _add_by_patterns(
    forest: Forest,
    players: np.ndarray,
    root: int,
    rows: np.ndarray,
    counts: _Counts,
    shares: np.ndarray,
    scores: np.ndarray,
) -> None:
    n_rows = rows.shape[1]
    walk = _start(root, forest.depth, n_rows)
    table = np.zeros(4 * n_rows, np.int64)
    found = np.zeros(n_rows, np.int64)
    places = np.zeros(n_rows, np.uint32)
    by_pattern = np.zeros((min(len(shares), _MAX_BITS), n_rows))
    top = _BOTTOM
    for leaf in range(len(counts.starts) - 1):
        top = _descend(forest, players, rows, walk, top)
        length = walk.lengths[top]
        n_found = _distinct(walk.patterns[top], length, table, found, places)
        part = slice(counts.starts[leaf], counts.starts[leaf + 1])
        _score_patterns(found[:n_found], counts.patterns[part], counts.weights[part], length, shares, by_pattern)
        value = forest.value[walk.nodes[top]]
        for bit in range(length):
            totals = scores[walk.path[bit]]
            unit_scores = by_pattern[bit]
            for row in range(n_rows):
                totals[row] += value * unit_scores[places[row]]
        top -= 1


@compiled()
def _score_patterns(
    patterns: np.ndarray,
    background: np.ndarray,
    weights: np.ndarray,
    n_bits: int,
    shares: np.ndarray,
    scores: np.ndarray,
) -> None:
    """The scores of a leaf whose value is 1, by (bit, one of the rows' `patterns`)."""
    for bit in range(n_bits):
        for i in range(len(patterns)):
            scores[bit, i] = 0
    # Most pairs fail a player together, and never reach the leaf. One word sorts those out for 63 background patterns.
    failing = np.zeros(n_bits, np.int64)
    for start in range(0, len(background), _MAX_BITS):
        size = min(_MAX_BITS, len(background) - start)
        for bit in range(n_bits):
            word = 0
            for j in range(size):
                word |= (background[start + j] >> bit & 1) << j
            failing[bit] = word
        for i in range(len(patterns)):
            removed = patterns[i]
            reaching = (1 << size) - 1
            for bit in range(n_bits):
                reaching &= ~(failing[bit] & -(removed >> bit & 1))
            if not reaching:
                continue
            n_removed = _count_bits(removed)
            loss = 0.0
            while reaching:
                j = start + _lowest_bit(reaching)
                reaching &= reaching - 1
                kept = background[j]
                n_kept = _count_bits(kept)
                loss += weights[j] * shares[n_removed, n_kept]
                gain = weights[j] * shares[n_kept, n_removed]
                while kept:
                    scores[_lowest_bit(kept), i] += gain
                    kept &= kept - 1
            while removed:
                scores[_lowest_bit(removed), i] -= loss
                removed &= removed - 1


@compiled()
def _add_by_pairs(
    forest: Forest,
    players: np.ndarray,
    root: int,
    rows: np.ndarray,
    background: np.ndarray,
    weights: np.ndarray,
    shares: np.ndarray,
    scores: np.ndarray,
) -> None:
    """Where two rows part at a player that is undecided, first keep it and follow the row, then remove it."""
    states = np.zeros(len(scores), np.int64)
    forks = np.zeros(len(shares), np.int64)  # The decided players, in order.
    other_ways = np.zeros(len(shares), np.int64)
    left_codes = forest.left_codes
    for pair in range(rows.shape[1] * len(weights)):
        row, other = divmod(pair, len(weights))
        node = root
        n_forks = n_kept = 0
        while True:
            while forest.left[node] >= 0:
                column = forest.column[node]
                missing_left = forest.missing_left[node]
                category_row = forest.category_row[node]
                if category_row < 0:
                    row_left = _goes_left(rows[column, row], forest.threshold[node], missing_left)
                    other_left = _goes_left(background[column, other], forest.threshold[node], missing_left)
                else:
                    row_left = _code_goes_left(rows[column, row], left_codes, category_row, missing_left)
                    other_left = _code_goes_left(background[column, other], left_codes, category_row, missing_left)
                player = players[column]
                if row_left != other_left and states[player] == _UNDECIDED:
                    states[player] = _KEPT
                    forks[n_forks] = player
                    other_ways[n_forks] = forest.left[node] if other_left else forest.right[node]
                    n_forks += 1
                    n_kept += 1
                goes_left = other_left if states[player] == _REMOVED else row_left
                node = forest.left[node] if goes_left else forest.right[node]

            value = weights[other] * forest.value[node]
            gain = value * shares[n_kept, n_forks - n_kept]
            loss = value * shares[n_forks - n_kept, n_kept]
            for fork in range(n_forks):
                scores[forks[fork], row] += gain if states[forks[fork]] == _KEPT else -loss

            while n_forks and states[forks[n_forks - 1]] == _REMOVED:
                n_forks -= 1
                states[forks[n_forks]] = _UNDECIDED
            if not n_forks:
                break
            states[forks[n_forks - 1]] = _REMOVED
            n_kept -= 1
            node = other_ways[n_forks - 1]
