"""Exact search for the strongest triplets, by branch and bound.

Every feature loses at least ``min(|a - (b + c - d)|, 1)``. So for each pair (b, c) only the
rows a near ``b + c - d`` can beat the k-th best triplet so far, and a tree finds those.

The pairs are dealt to a fixed number of tasks, which run in short rounds and learn of each
other's finds only between rounds. The result and the work counted are therefore the same on
any number of cores, and Python sees Ctrl-C after every round.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import islice
from typing import NamedTuple

import numpy as np

from xstab.analogy.search.index import UNIT, Cutoff, Goal, Index, Tasks
from xstab.analogy.search.loops import advance

_TASKS = 32  # enough to keep the cores of a workstation busy
_ROUND_WORK = 10**7  # for one task: about ten milliseconds
_STEP_OVERHEAD = 8  # what a step costs before its first feature, in features
_HIT_WORK = 100  # what it costs to hand a hit to Python
_ROWS_WORTH_THREADS = 256  # on fewer, starting threads takes longer than the search
# A task hands over its hits when its room is full. A small room tightens the cutoff soon; ties need a large one.
_LEAST_ROOM = 16
_MOST_ROOM = 4096
_ROOM_GROWTH = 4
# Diverse analogies are picked from a pool of the strongest, many of which share rows.
_POOL_AN_ANALOGY = 20
_LARGEST_POOL = 1000
_LAST = np.iinfo(np.int64).max


class Match(NamedTuple):
    """Three row positions, and their degree of proportion with the query."""

    degree: float
    a: int
    b: int
    c: int

    @property
    def rows(self) -> list[int]:
        return [self.a, self.b, self.c]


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
        usable = self._usable.copy()
        deadline = self.work + max_work
        pool_size = max(min(_POOL_AN_ANALOGY * k, _LARGEST_POOL), at_least)
        chosen: list[Match] = []
        strongest: list[float] = []
        exact = True
        while len(chosen) < k:
            pool, distinct, complete = self._strongest(partner, pool_size, usable, deadline)
            strongest = strongest or distinct
            exact &= complete
            for match in pool:
                if usable[match.rows].all():
                    usable[match.rows] = False
                    chosen.append(match)
            if len(pool) < pool_size:
                break
        return Found(sorted(chosen, key=lambda match: -match.degree)[:k], strongest, exact)

    def votes(self, partners: list[np.ndarray], k: int, max_work: float) -> tuple[np.ndarray, bool]:
        """Count each class's analogies among the k strongest and all that tie with the k-th.

        A triplet of degree 0 has no vote.
        """
        copies = self._index.copies(self._usable)
        ballot = _Ballot(len(partners), k)
        deadline = self.work + max_work
        exact = True

        def count(label: int, hits: np.ndarray) -> Cutoff:
            ballot.add(label, hits[:, 0], self._index.multiplicity(hits[:, 1:], copies))
            return ballot.cutoff

        for label, partner in enumerate(partners):
            share = (deadline - self.work) / (len(partners) - label)
            exact &= self._scan(partner, copies, partial(count, label), ballot.cutoff, k, self.work + share)
        return ballot.tally.sum(axis=0), exact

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
        goal = Goal(self._query, copies, partner, self._schedule[copies[self._schedule] > 0], self._nearness)
        cursor = np.zeros((_TASKS, 3), np.int64)
        cursor[:, 0] = np.arange(_TASKS)
        step_work = len(self._query) + _STEP_OVERHEAD
        room = _LEAST_ROOM + k // _ROOM_GROWTH

        with ThreadPoolExecutor(self._n_threads) as pool:
            while True:
                running = np.flatnonzero(cursor[:, 0] < len(goal.schedule))
                if not len(running):
                    return True
                n_hits, steps = np.zeros((2, _TASKS), np.int64)
                tasks = Tasks(cursor, np.empty((_TASKS, room, 4), np.int64), n_hits, steps)
                allowance = min(_ROUND_WORK, (deadline - self.work) / len(running))
                quota = int(max(allowance // step_work, 0)) + 1
                self._run_round(pool, goal, tasks, running, cutoff, quota)

                hits = tasks.hits[np.arange(room) < n_hits[:, None]]
                self.work += int(steps.sum()) * step_work + len(hits) * _HIT_WORK
                if len(hits):
                    before = cutoff
                    cutoff = collect(hits)
                    if cutoff[0] == before[0] and n_hits.max() == room:
                        room = min(_ROOM_GROWTH * room, max(room, _MOST_ROOM))
                if self.work >= deadline:
                    return bool((cursor[:, 0] >= len(goal.schedule)).all())

    def _run_round(
        self, pool: ThreadPoolExecutor, goal: Goal, tasks: Tasks, running: np.ndarray, cutoff: Cutoff, quota: int
    ) -> None:
        radius = self._index.radius(cutoff[0], self._query)

        def run(chosen: np.ndarray) -> None:
            advance(self._index.tree, goal, tasks, chosen, cutoff, radius, quota)

        if self._n_threads == 1:
            run(running)
        else:
            # Two shares a thread, so that one which finishes early finds more to do.
            list(pool.map(run, np.array_split(running, min(2 * self._n_threads, len(running)))))


class _Ballot:
    """The votes of each class at each loss, up to the loss at which `k` votes are reached."""

    def __init__(self, n_classes: int, k: int) -> None:
        self._k = k
        self._losses = np.empty(0, np.int64)
        self.tally = np.empty((0, n_classes))
        self.cutoff: Cutoff = (UNIT - 1, _LAST, _LAST, _LAST)

    def add(self, label: int, losses: np.ndarray, votes: np.ndarray) -> None:
        n_earlier = len(self._losses)
        self._losses, level = np.unique(np.concatenate([self._losses, losses]), return_inverse=True)
        tally = np.zeros((len(self._losses), self.tally.shape[1]))
        tally[level[:n_earlier]] = self.tally
        tally[:, label] += np.bincount(level[n_earlier:], votes, len(tally))
        last = np.searchsorted(tally.sum(axis=1).cumsum(), self._k)
        if last < len(tally):
            self.cutoff = (int(self._losses[last]), _LAST, _LAST, _LAST)
        self._losses = self._losses[: last + 1]
        self.tally = tally[: last + 1]
