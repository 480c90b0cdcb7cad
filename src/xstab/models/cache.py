"""A model's answers, by the digests of its inputs."""

from collections.abc import Callable
from itertools import count, repeat

import numpy as np

_MOST_ROWS = 2**18
_MOST_CELLS = 2**23


class Cache:
    def __init__(self) -> None:
        self._slots: dict[int, int] = {}
        # Keys get their slots only at the next look-up, which one explanation's big batch never has.
        self._waiting = np.empty(0, np.uint64)
        self._answers = np.empty((0, 0))

    @property
    def is_full(self) -> bool:
        return len(self._slots) + len(self._waiting) > _MOST_ROWS or self._answers.size > _MOST_CELLS

    def answers(self, keys: np.ndarray, evaluate: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        """An answer for each key. `evaluate` gets the position of the first of each new key."""
        self._slots.update(zip(self._waiting.tolist(), count(len(self._slots))))
        self._waiting = self._waiting[:0]
        slots = np.fromiter(map(self._slots.get, keys.tolist(), repeat(-1)), np.intp, len(keys))
        unseen = np.flatnonzero(slots < 0)
        if len(unseen):
            first, places = _distinct(keys[unseen])
            self._append(evaluate(unseen[first]))
            self._waiting, slots[unseen] = keys[unseen[first]], len(self._slots) + places
        return self._answers[slots]

    def _append(self, answers: np.ndarray) -> None:
        start, end = len(self._slots), len(self._slots) + len(answers)
        if end > len(self._answers):
            held, self._answers = self._answers[:start], np.empty((end + start, answers.shape[1]))
            self._answers[:start] = held.reshape(start, answers.shape[1])
        self._answers[start:end] = answers


def _distinct(keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Where each distinct key first stands, in order, and for each key its number among those."""
    ordered = np.sort(keys)
    if (ordered[1:] != ordered[:-1]).all():  # Usual for tables, and far quicker to see than to number the keys.
        return np.arange(len(keys)), np.arange(len(keys))
    _, first, places = np.unique(keys, return_index=True, return_inverse=True)
    return np.sort(first), first.argsort().argsort()[places]
