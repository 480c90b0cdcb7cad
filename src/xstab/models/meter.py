"""Count a model's queries and watch its answers, in all and for each thread apart."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

_SAME = 1e-14  # Answers closer than this differ by rounding alone.


@dataclass
class Tally:
    """The queries that one thread made inside a ``counting()`` block."""

    n_queries: int = 0


class Seen:
    """What the answers that one thread got inside a ``watching()`` block had in common."""

    def __init__(self, minds_hard_labels: bool = True) -> None:
        self.first: np.ndarray | None = None
        self.count = 0
        self.constant = True
        self.hard_labels = minds_hard_labels

    def add(self, answers: np.ndarray) -> None:
        self.count += len(answers)
        if self.first is None:
            self.first = answers[0].copy()
        self.constant = self.constant and bool(np.abs(answers - self.first).max() <= _SAME)
        self.hard_labels = self.hard_labels and are_hard_labels(answers)


def are_hard_labels(answers: np.ndarray) -> bool:
    return bool(((answers == 0) | (answers == 1)).all())


Observer = TypeVar("Observer", Tally, Seen)
# Neither lives on a meter, which can therefore be copied and pickled.
_observers: ContextVar[tuple[tuple[Meter, Tally | Seen], ...]] = ContextVar("observers", default=())
_adding = threading.Lock()


class Meter:
    """One predictor's count. Each query also goes to `also_counted_by`: the models that a wrapper runs."""

    def __init__(self, also_counted_by: Sequence[Callable[[int], None]] = ()) -> None:
        self.n_queries = 0
        self._also_counted_by = tuple(also_counted_by)

    def count(self, n_queries: int) -> None:
        with _adding:
            self.n_queries += n_queries
            for tally in self._observers(Tally):
                tally.n_queries += n_queries
        for count in self._also_counted_by:
            count(n_queries)

    def show(self, answers: np.ndarray) -> None:
        for seen in self._observers(Seen):
            seen.add(answers)

    @contextmanager
    def observed_by(self, observer: Observer) -> Iterator[Observer]:
        _observers.set((*_observers.get(), (self, observer)))
        try:
            yield observer
        finally:
            # Not a reset, since blocks inside generators need not end in the order that they began.
            _observers.set(tuple(entry for entry in _observers.get() if entry[1] is not observer))

    def _observers(self, kind: type[Observer]) -> list[Observer]:
        return [observer for meter, observer in _observers.get() if meter is self and isinstance(observer, kind)]
