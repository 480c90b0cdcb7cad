"""The tools of asking a model: batches that are halved on failure, retries, a cache, and counts."""

from __future__ import annotations

import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

import numpy as np

from xstab._utils.checks import is_from, warn
from xstab.models.batches import Batch, describe, is_table, take

Result = TypeVar("Result")


class BatchFailed(Exception):
    """Asks `in_batches` to try half as many. Its message becomes a warning if that helps."""


def in_batches(run: Callable[[np.ndarray], Result], rows: np.ndarray, size: int) -> tuple[list[Result], int]:
    """Call `run` on consecutive parts of `rows`, of at most `size`. Returns its results and the size that fitted.

    The caller keeps that size only on success, so one input too large for any batch does not slow down later ones.
    Only memory lowers it: chance failures would wear it down to 1 over a long run.
    """
    results = []
    done = 0
    fitted = size
    failure = None
    while done < len(rows):
        part = rows[done : done + size]
        try:
            results.append(run(part))
        except BatchFailed as error:
            size = len(part) // 2
            failure = str(error)
        except Exception as error:
            if len(part) == 1 or not is_out_of_memory(error):
                raise
            size = fitted = len(part) // 2
        else:
            done += len(part)
    if failure:
        warn(failure)
    return results, fitted


def is_out_of_memory(error: BaseException) -> bool:
    """By type. A library that raises a plain RuntimeError instead gets smaller batches as for any other failure."""
    torch = sys.modules.get("torch")
    return isinstance(error, MemoryError) or (torch is not None and isinstance(error, torch.cuda.OutOfMemoryError))


# Past either, the cache starts afresh: 4 MB of keys, or 64 MB of answers.
_MOST_ROWS = 2**18
_MOST_CELLS = 2**23


class _Run(NamedTuple):
    """Sorted keys, and where their answers lie. Searching these is several times quicker than a dict."""

    keys: np.ndarray
    slots: np.ndarray

    def merged(self, other: _Run) -> _Run:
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


#: A model that fails on one call in ten then loses one input in 100,000, and a real fault still shows at once.
ATTEMPTS = 5
_BATCH_ATTEMPTS = 3  # Fewer, since a batch's halves are tried next.


class UnfitModel(ValueError):
    """The model cannot give what is asked, on any input. Asking again is no use."""


class _FailedInput(str):
    """The note on an error that names the input for which the model raised it."""


def failed_on_input(error: BaseException) -> bool:
    """Whether a model raised this error for one input, however often it was asked."""
    return any(isinstance(note, _FailedInput) for note in getattr(error, "__notes__", ()))


def persistently(function: Callable[[Batch], object], batch: Batch, rows: np.ndarray) -> tuple[Batch, object]:
    """Some `rows` of the batch and the function's output for them, in a few attempts. For use inside `in_batches`."""
    attempts_left = ATTEMPTS if len(rows) == 1 else _BATCH_ATTEMPTS
    while True:
        part = private_copy(batch, rows)
        try:
            return part, function(part)
        except Exception as error:
            attempts_left -= 1
            if _is_final(error):
                raise
            if attempts_left:
                continue
            if len(rows) == 1:
                note = f"The model failed on the input {describe(batch, rows[0])}. {_advice(error, batch)}"
                error.add_note(_FailedInput(note))
                raise
            raise BatchFailed(
                f"The model raised {type(error).__name__} on a batch of {len(rows)}, but took smaller ones. "
                f"To spare those failed calls, pass as_predictor(model, batch_size={len(rows) // 2})."
            ) from error


def remedy(batch: Batch) -> str:
    """What to do about a model that cannot take an input with features removed."""
    if is_table(batch):
        return "It must take any mix of the row's and the background's values, missing ones included."
    if isinstance(batch[0], str | dict):
        return "If it cannot take a short or empty text, pass mask= to replace words instead of deleting them."
    if np.ndim(batch[0]) == 3:
        return "It must take the image with parts painted over. Windows of a time series need a background of windows."
    return "It must take the input with any of its parts removed."


def _advice(error: Exception, batch: Batch) -> str:
    if isinstance(error, AttributeError) and isinstance(error.obj, list):
        return "It gets a list. If it needs a pandas Series, begin it with texts = pd.Series(texts)."
    return remedy(batch)


def private_copy(batch: Batch, rows: np.ndarray) -> Batch:
    """Some models edit their input."""
    part = take(batch, rows)
    if isinstance(part, list):
        return [item.copy() if hasattr(item, "copy") else item for item in part]
    return part


def _is_final(error: Exception) -> bool:
    """Whether asking again is no use, as when a predictor inside the function has given up already."""
    if is_from(error, "sklearn"):
        from sklearn.exceptions import NotFittedError

        return isinstance(error, NotFittedError)
    return isinstance(error, UnfitModel) or failed_on_input(error) or is_out_of_memory(error)
