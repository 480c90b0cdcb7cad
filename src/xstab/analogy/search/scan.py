"""Exact search for the strongest triplets, by branch and bound.

Every feature loses at least ``min(|a - (b + c - d)|, 1)``. So for each pair (b, c) only the
rows a near ``b + c - d`` can beat the k-th best triplet so far, and a tree finds those.

The pairs are dealt to a fixed number of strands, which run in short rounds and learn of each
other's finds only between rounds. The result and the work counted are therefore the same on
any number of cores, and Python sees Ctrl-C after every round.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from typing import NamedTuple

import numpy as np

from xstab.analogy.search.arrays import UNIT, Cutoff, Goal, Strands
from xstab.analogy.search.index import Index
from xstab.analogy.search.kernel import advance

_STRANDS = 32
_ROUND_WORK = 10**7  # for one strand: about ten milliseconds
_STEP_OVERHEAD = 8  # what a step costs before its first feature, in features
_HIT_WORK = 100  # what it costs to hand a hit to Python
_ROWS_WORTH_THREADS = 256
_LAST = np.iinfo(np.int64).max


class Match(NamedTuple):
    """Three row positions, and their degree of proportion with the query."""

    degree: float
    a: int
    b: int
    c: int


class Found(NamedTuple):
    """What one search gives."""

    matches: list[Match]
    #: The strongest degrees, in which analogies among copies of the same three rows count once.
    distinct: list[float]
    exact: bool


class Search:
    """The searches for one query. `work` adds up what they have cost."""

    def __init__(self, index: Index, query: np.ndarray, n_threads: int, *, skip_equal: bool = True) -> None:
        self._index = index
        self._query = index.project(query)
        self._usable = index.rows_unlike(query) | (not skip_equal)
        tree = index.tree
        self._n_threads = n_threads if len(tree.points) >= _ROWS_WORTH_THREADS else 1
        # Rows near the query come first: they put b + c - d where the table is dense.
        distance = np.minimum(np.abs(tree.points - self._query), 1) @ tree.weights
        self._schedule = np.lexsort([tree.positions, distance.round(12)])
        self._nearness = np.argsort(self._schedule)
        self.work = 0

    def strongest(self, partner: np.ndarray, k: int, max_work: float) -> Found:
        """Find the k strongest analogies."""
        return self._strongest(partner, k, self._usable, self.work + max_work)

    def select(self, partner: np.ndarray, k: int, diverse: bool, max_work: float, at_least: int = 1) -> Found:
        """Choose k analogies: the strongest, or if `diverse` each the strongest of the rows still unused.

        `distinct` disregards overlap, and holds `at_least` so many degrees if there are that many.
        """
        if not diverse:
            pool, distinct, exact = self.strongest(partner, max(k, at_least), max_work)
            return Found(pool[:k], distinct, exact)
        usable, deadline = self._usable.copy(), self.work + max_work
        pool_size = max(min(20 * k, 1000), at_least)
        chosen: list[Match] = []
        strongest: list[float] = []
        exact = True
        while len(chosen) < k:
            pool, distinct, complete = self._strongest(partner, pool_size, usable, deadline)
            strongest, exact = strongest or distinct, exact and complete
            for match in pool:
                rows = [match.a, match.b, match.c]
                if usable[rows].all():
                    usable[rows] = False
                    chosen.append(match)
            if len(pool) < pool_size:
                break
        return Found(sorted(chosen, key=lambda match: -match.degree)[:k], strongest, exact)

    def votes(self, partners: list[np.ndarray], k: int, max_work: float) -> tuple[np.ndarray, bool]:
        """Count each class's analogies among the k strongest and all that tie with the k-th.

        A triplet of degree 0 has no vote.
        """
        copies = self._index.copies(self._usable)
        losses, tally = np.empty(0, np.int64), np.empty((0, len(partners)))
        cutoff, exact, deadline = (UNIT - 1, _LAST, _LAST, _LAST), True, self.work + max_work

        def count(hits: np.ndarray) -> Cutoff:
            nonlocal losses, tally, cutoff
            losses, level = np.unique(np.concatenate([losses, hits[:, 0]]), return_inverse=True)
            earlier, tally = tally, np.zeros((len(losses), len(partners)))
            tally[level[: len(earlier)]] = earlier
            ways = self._index.multiplicity(hits[:, 1:], copies)
            tally[:, label] += np.bincount(level[len(earlier) :], ways, len(losses))
            last = np.searchsorted(tally.sum(axis=1).cumsum(), k)
            if last < len(losses):
                losses, tally = losses[: last + 1], tally[: last + 1]
                cutoff = (int(losses[-1]), _LAST, _LAST, _LAST)
            return cutoff

        for label, partner in enumerate(partners):
            share = (deadline - self.work) / (len(partners) - label)
            exact &= self._scan(partner, copies, count, cutoff, k, self.work + share)
        return tally.sum(axis=0), exact

    def _strongest(self, partner: np.ndarray, k: int, usable: np.ndarray, deadline: float) -> Found:
        best = np.empty((0, 4), np.int64)
        everything = (UNIT, _LAST, _LAST, _LAST)

        def keep(hits: np.ndarray) -> Cutoff:
            nonlocal best
            best = np.concatenate([best, hits])
            best = best[np.lexsort(best.T[::-1])[:k]]
            return tuple(best[-1].tolist()) if len(best) == k else everything

        def matches() -> Iterator[Match]:
            for hit in best:
                for rows in self._index.expand(hit[1:], usable):
                    yield Match((UNIT - int(hit[0])) / UNIT, *rows)

        exact = self._scan(partner, self._index.copies(usable), keep, everything, k, deadline)
        return Found(list(islice(matches(), k)), ((UNIT - best[:, 0]) / UNIT).tolist(), exact)

    def _scan(
        self,
        partner: np.ndarray,
        copies: np.ndarray,
        collect: Callable[[np.ndarray], Cutoff],
        cutoff: Cutoff,
        k: int,
        deadline: float,
    ) -> bool:
        """Hand `collect` every triplet within the cutoff that it last returned.

        Returns False if `work` reached the deadline first. One round is always run.
        """
        index = self._index
        goal = Goal(self._query, copies, partner, self._schedule[copies[self._schedule] > 0], self._nearness)
        cursor = np.zeros((_STRANDS, 3), np.int64)
        cursor[:, 0] = np.arange(_STRANDS)
        step_work = len(self._query) + _STEP_OVERHEAD
        room = 16 + k // 4

        with ThreadPoolExecutor(self._n_threads) as pool:
            while True:
                running = np.flatnonzero(cursor[:, 0] < len(goal.schedule))
                if not len(running):
                    return True
                n_hits, steps = np.zeros((2, _STRANDS), np.int64)
                strands = Strands(cursor, np.empty((_STRANDS, room, 4), np.int64), n_hits, steps)
                allowance = min(_ROUND_WORK, (deadline - self.work) / len(running))
                limits = cutoff, index.radius(cutoff[0], self._query)
                quota = int(max(allowance // step_work, 0)) + 1
                if self._n_threads == 1:
                    advance(index.tree, goal, strands, running, *limits, quota)
                else:
                    shares = np.array_split(running, min(2 * self._n_threads, len(running)))
                    for job in [
                        pool.submit(advance, index.tree, goal, strands, share, *limits, quota) for share in shares
                    ]:
                        job.result()

                hits = strands.hits[np.arange(room) < n_hits[:, None]]
                self.work += int(steps.sum()) * step_work + len(hits) * _HIT_WORK
                if len(hits):
                    before, cutoff = cutoff, collect(hits)
                    if cutoff[0] == before[0] and n_hits.max() == room:
                        room = min(4 * room, max(room, 4096))  # ties: hand over more at a time
                if self.work >= deadline:
                    return bool((cursor[:, 0] >= len(goal.schedule)).all())
