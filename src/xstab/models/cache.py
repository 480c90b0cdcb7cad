"""A model's answers, by the digests of its inputs."""

import threading
from collections.abc import Callable
from itertools import count, repeat

import numpy as np

# Past either, the cache starts afresh: some 30 MB of keys, or 64 MB of answers.
_MOST_ROWS = 2**18
_MOST_CELLS = 2**23


class Cache:
    """Safe to share between threads. No lock is held while the model runs, so they may both ask it one input."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._slots: dict[int, int] = {}
        # Keys get their slots only at the next look-up, which one explanation's big batch never has.
        self._waiting: list[tuple[np.ndarray, int]] = []
        self._answers = np.empty((0, 0))
        self._n_rows = 0

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return Cache, ()

    @property
    def is_full(self) -> bool:
        return self._n_rows > _MOST_ROWS or self._answers.size > _MOST_CELLS

    def answers(self, keys: np.ndarray, evaluate: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        """An answer for each key. `evaluate` gets the position of the first of each new key."""
        slots = self._find(keys)
        unseen = np.flatnonzero(slots < 0)
        if len(unseen):
            first, places = _distinct(keys[unseen])
            new = unseen[first]
            slots[unseen] = self._store(keys[new], evaluate(new)) + places
        with self._lock:
            return self._answers.take(slots, axis=0)

    def _find(self, keys: np.ndarray) -> np.ndarray:
        """Each key's slot, or -1."""
        with self._lock:
            for waiting, start in self._waiting:
                self._slots.update(zip(waiting.tolist(), count(start)))
            self._waiting.clear()
            return np.fromiter(map(self._slots.get, keys.tolist(), repeat(-1)), np.intp, len(keys))

    def _store(self, keys: np.ndarray, answers: np.ndarray) -> int:
        """Returns the first answer's slot."""
        with self._lock:
            start = self._n_rows
            end = start + len(answers)
            if end > len(self._answers):
                grown = np.empty((end + start, answers.shape[1]))
                grown[:start] = self._answers[:start].reshape(start, answers.shape[1])
                self._answers = grown
            self._answers[start:end] = answers
            self._waiting.append((keys, start))
            self._n_rows = end
            return start


def _distinct(keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Where each distinct key first stands, in order, and for each key its number among those."""
    ordered = np.sort(keys)
    if (ordered[1:] != ordered[:-1]).all():  # Usual for tables, and far quicker to see than to number the keys.
        return np.arange(len(keys)), np.arange(len(keys))
    _, first, places = np.unique(keys, return_index=True, return_inverse=True)
    return np.sort(first), first.argsort().argsort()[places]
