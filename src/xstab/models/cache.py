"""A model's answers, by the digests of its inputs."""

import threading
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

# Past either, the cache starts afresh: 4 MB of keys, or 64 MB of answers.
_MOST_ROWS = 2**18
_MOST_CELLS = 2**23


class _Run(NamedTuple):
    """Sorted keys, and where their answers lie. Searching these is several times quicker than a dict."""

    keys: np.ndarray
    slots: np.ndarray

    def merged(self, other: "_Run") -> "_Run":
        keys = np.concatenate([self.keys, other.keys])
        order = keys.argsort(kind="stable")  # Linear on two sorted halves.
        return _Run(keys[order], np.concatenate([self.slots, other.slots])[order])


class Cache:
    """Safe to share between threads. No lock is held while the model runs, so they may both ask it one input."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        # Each is longer than the next, so that there are few to search and a key is seldom merged.
        self._runs: list[_Run] = []
        self._answers = np.empty((0, 0))
        self._n_rows = 0

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return Cache, ()

    @property
    def is_full(self) -> bool:
        return self._n_rows > _MOST_ROWS or self._answers.size > _MOST_CELLS

    def answers(self, keys: np.ndarray, evaluate: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        """An answer for each key. `evaluate` gets the position of the first of each new key, in order."""
        distinct, first, places = _distinct(keys)
        slots = self._find(distinct)
        unseen = np.flatnonzero(slots < 0)
        if len(unseen):
            is_new = np.zeros(len(keys), bool)
            is_new[first[unseen]] = True
            turns = is_new.cumsum()[first[unseen]] - 1
            slots[unseen] = self._store(distinct[unseen], turns, evaluate(np.flatnonzero(is_new)))
        with self._lock:
            return self._answers.take(slots[places], axis=0)

    def _find(self, keys: np.ndarray) -> np.ndarray:
        """Each key's slot, or -1."""
        slots = np.full(len(keys), -1)
        with self._lock:
            runs = self._runs
            while len(runs) > 1 and len(runs[-2].keys) < 2 * len(runs[-1].keys):
                runs[-2:] = [runs[-2].merged(runs[-1])]
            for run in runs:
                places = run.keys[:-1].searchsorted(keys)
                found = np.flatnonzero(run.keys[places] == keys)
                slots[found] = run.slots[places[found]]
        return slots

    def _store(self, keys: np.ndarray, turns: np.ndarray, answers: np.ndarray) -> np.ndarray:
        """The slots of the sorted `keys`, whose answers are ``answers[turns]``."""
        with self._lock:
            start = self._n_rows
            end = start + len(answers)
            if end > len(self._answers):
                grown = np.empty((end + start, answers.shape[1]))
                grown[:start] = self._answers[:start].reshape(start, answers.shape[1])
                self._answers = grown
            self._answers[start:end] = answers
            self._runs.append(run := _Run(keys, start + turns))
            self._n_rows = end
            return run.slots


def _distinct(keys: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """As `np.unique` with the index and the inverse, but without its stable sort, which is five times slower."""
    order = keys.argsort()
    ordered = keys[order]
    starts = np.ones(len(keys), bool)
    starts[1:] = ordered[1:] != ordered[:-1]
    places = np.empty(len(keys), np.intp)
    places[order] = starts.cumsum() - 1
    first = order if starts.all() else np.minimum.reduceat(order, np.flatnonzero(starts))
    return ordered[starts], first, places
