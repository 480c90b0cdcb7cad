"""Getting a function's answers, and finding out how it has to be asked for them to be right."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import groupby
from typing import TypeAlias

import numpy as np
import pandas as pd

from xstab._utils.checks import warn
from xstab.models.batches import Batch, cache_keys, is_table, rows_within_bytes, take
from xstab.models.outputs import OutputColumns
from xstab.models.querying import ATTEMPTS, Cache, are_hard_labels, in_batches, persistently, private_copy

ModelFunction: TypeAlias = Callable[..., object]
Count: TypeAlias = Callable[[int], None]

#: Large enough that an estimator's cost per call vanishes, and that a network finds texts of equal length.
WIDE_BATCH = 16_384
_NARROW_BATCH = 64  # An unknown function of texts or images may well be a neural network.

# A label that is the less likely one in 10% of calls differs within 12 pairs in 91% of runs. Within 64 pairs, so
# does one of 2% in 92%, and one of 5% in 99.8%.
_PAIRS = 12
_THOROUGH_PAIRS = 64
_FEW_PAIRS = 8  # Enough where every answer is another number, since those never come back by chance.
# How far sums come out differently in another order, in double and in single precision.
_DOUBLE_ROUNDING = 1e-12
_ROUNDING = 1e-5
# The share of a batch's range of answers by which its company may move one. A function of texts or images may well
# compute in half precision, which rounds about this coarsely.
_TOLERATED_ON_TABLES = 1e-3
_TOLERATED_ELSEWHERE = 0.03

_RANDOM = (
    "The model is random: it gave two different answers for one input. Nothing is cached, and the scores vary with "
    "its answers; audit measures by how much. If that is not meant, turn off dropout or sampling, or fix its seed."
)
_DEPENDS_ON_BATCH = (
    "The model's answer for an input depends on the others in its batch, so each is asked alone, which is slow. "
    "If that is not meant, compute its statistics once, on the training data. "
    "as_predictor(model, batch_size=1) asks alone without this warning."
)


@dataclass
class Needs:
    """How a model has turned out to need asking."""

    #: Its answer for an input depends on the rest of the batch.
    one_at_a_time: bool = False
    #: It fails on index labels, or on repeated ones, as a join on the index does.
    default_index: bool = False


class FromFunction:
    """Calls a function in batches, checks and counts its answers, and keeps them unless it is random."""

    def __init__(
        self, function: ModelFunction, batch_size: int | None, columns: OutputColumns, count: Count, *, is_network: bool
    ) -> None:
        self.function = function
        self.batch_size = batch_size
        self.columns = columns
        self.is_random = False
        self.needs = Needs()
        self._count = count
        self._is_network = is_network
        self._cache = Cache()
        #: One input and the answer to it, by which a refit shows.
        self._known: tuple[Batch, np.ndarray] | None = None
        #: The size from which a batch is compared with single answers, once a pair has hinted at a difference.
        self._size_to_compare = np.inf

    def __call__(self, batch: Batch) -> np.ndarray:
        if self.is_random:
            return self.afresh(batch)
        if self._cache.is_full:
            self.forget()
        return self._cache.answers(cache_keys(batch), lambda rows: self.afresh(batch, rows))

    def afresh(self, batch: Batch, rows: np.ndarray | None = None) -> np.ndarray:
        """The answers to some `rows` of the batch, or to all, past the cache."""
        rows = np.arange(len(batch)) if rows is None else rows
        if isinstance(batch, list) and all(isinstance(item, np.ndarray) for item in batch):
            # Pictures of several sizes reach the function as they would alone: in one array.
            runs = groupby(take(batch, rows), key=lambda item: (item.shape, item.dtype))
            return np.concatenate([self.afresh(np.stack(list(run))) for _, run in runs])
        size = self._size_for(batch)
        parts, fitted = in_batches(lambda part: self._evaluate(batch, part), rows, size)
        if fitted < size:
            self.batch_size = fitted
        answers = np.concatenate(parts)
        if len(parts[0]) >= self._size_to_compare and self._depends_on_batch(batch, rows, parts[0]):
            if _agree(self._evaluate(batch, rows[: len(parts[0])]), parts[0], _ROUNDING):
                self._ask_one_at_a_time()
                return self.afresh(batch, rows)
            self._mark_as_random()  # The very same batch gave other answers, so its company is not the cause.
        return answers

    def parts(self, batch: Batch) -> Iterator[Batch]:
        """The batch in such parts as the model takes, for asking it something else."""
        size = self._size_for(batch)
        for start in range(0, len(batch), size):
            yield self._indexed(private_copy(batch, np.arange(start, min(start + size, len(batch)))))

    def forget(self) -> None:
        self._cache = Cache()

    def verify(self, inputs: Batch, thorough: bool) -> None:
        """Empty the cache if the model was refitted, mark it if it is random, and learn its `needs`."""
        if not self.is_random and self._seems_random(inputs, thorough):
            self._mark_as_random()

    def _size_for(self, batch: Batch) -> int:
        size = 1 if self.needs.one_at_a_time else self.batch_size or (WIDE_BATCH if is_table(batch) else _NARROW_BATCH)
        return min(size, rows_within_bytes(batch))

    def _indexed(self, batch: Batch) -> Batch:
        return batch.reset_index(drop=True) if self.needs.default_index and isinstance(batch, pd.DataFrame) else batch

    def _evaluate(self, batch: Batch, rows: np.ndarray) -> np.ndarray:
        part, numbers = self._ask(batch, rows)
        for _ in range(ATTEMPTS - 1):
            if np.isfinite(numbers).all():
                break
            # Many a function around a service returns NaN or None where the service failed.
            missing = ~np.isfinite(numbers).all(axis=1)
            _, numbers[missing] = self._ask(batch, rows[missing])
        return self._checked(numbers, part)

    def _checked(self, numbers: np.ndarray, batch: Batch) -> np.ndarray:
        # A function that is made of predictors has found out by now what their outputs mean.
        if isinstance(inner := getattr(self.function, "columns", None), OutputColumns):
            self.columns.read_as(inner)
        return self.columns.checked(numbers, batch)

    def _ask(self, batch: Batch, rows: np.ndarray) -> tuple[Batch, np.ndarray]:
        part, output = persistently(lambda part: self.function(self._indexed(part)), batch, rows)
        self._count(len(rows))
        return part, self.columns.as_numbers(output, len(rows))

    def _seems_random(self, inputs: Batch, thorough: bool) -> bool:
        if self._known is None or not self._repeats(*self._known):
            self.forget()
            first = take(inputs, np.arange(1))
            answer = self._first_answer(first)
            self._known = first, answer
            if not self._repeats_in_company(inputs, answer) and not self._repeats(first, answer):
                return True
            if self.columns.task.has_classes and are_hard_labels(answer) and not thorough:
                return self._samples(inputs, _PAIRS)
        return thorough and self._samples(inputs, _THOROUGH_PAIRS)

    def _first_answer(self, first: Batch) -> np.ndarray:
        try:
            return self(first)
        except Exception:
            if not isinstance(first, pd.DataFrame) or self._attempt(first.reset_index(drop=True)) is None:
                raise
        self.needs.default_index = True
        return self(first)

    def _repeats_in_company(self, inputs: Batch, alone: np.ndarray) -> bool:
        """Whether the first input gets the same answer after the last. If not, larger batches will be compared."""
        if self._is_network or self._size_for(inputs) == 1:
            return False  # xstab runs a network itself, so a batch changes nothing but its rounding.
        pair = take(inputs, np.array([len(inputs) - 1, 0]))
        answers = self._attempt(self._indexed(pair))
        if isinstance(pair, pd.DataFrame) and not _agree(answers, alone, _ROUNDING):
            renumbered = self._attempt(pair.reset_index(drop=True))
            if _agree(renumbered, alone, _ROUNDING):
                self.needs.default_index = True
                answers = renumbered
            elif answers is None and renumbered is not None:
                self._ask_one_at_a_time()  # It reads the labels, and takes none twice.
        if answers is None or not _agree(answers, alone, _rounding_of(answers)):
            self._size_to_compare = 2
            return _agree(answers, alone, _ROUNDING)
        self._cache.answers(cache_keys(pair)[:1], lambda rows: answers[:1])
        return True

    def _attempt(self, batch: Batch) -> np.ndarray | None:
        """The answers from one call, or None. A real fault will show again, with its cause, when it matters."""
        try:
            output = self.function(private_copy(batch, np.arange(len(batch))))
            self._count(len(batch))
            return self._checked(self.columns.as_numbers(output, len(batch)), batch)
        except Exception:
            return None

    def _depends_on_batch(self, batch: Batch, rows: np.ndarray, together: np.ndarray) -> bool:
        """Whether the batch's least or greatest answer is notably another one when its input is asked alone."""
        if self.is_random:
            return False
        self._size_to_compare = 4 * len(together)  # A larger batch may have a larger effect.
        most_varied = together[:, np.ptp(together, axis=0).argmax()]
        share = _TOLERATED_ON_TABLES if is_table(batch) else _TOLERATED_ELSEWHERE
        tolerance = share * np.ptp(together, axis=0).max() + _ROUNDING * np.abs(together).max()
        extremes = sorted({int(most_varied.argmin()), int(most_varied.argmax())})
        return any(np.abs(self._evaluate(batch, rows[[i]]) - together[i]).max() > tolerance for i in extremes)

    def _mark_as_random(self) -> None:
        if not self.is_random:
            self.is_random = True
            warn(_RANDOM)

    def _ask_one_at_a_time(self) -> None:
        self.needs.one_at_a_time = True
        self._size_to_compare = np.inf
        self.forget()
        warn(_DEPENDS_ON_BATCH)

    def _repeats(self, batch: Batch, answers: np.ndarray) -> bool:
        return np.allclose(self.afresh(batch), answers, rtol=_ROUNDING, atol=1e-9)

    def _samples(self, inputs: Batch, n_pairs: int) -> bool:
        """Ask twice in the very same batches, since another batch may move a network's answer by rounding."""
        rows = np.arange(n_pairs) % len(inputs)
        for part in np.split(rows, [_FEW_PAIRS]):
            batch = take(inputs, part)
            answers = self.afresh(batch)
            if not _agree(self.afresh(batch), answers, _ROUNDING):
                return True
            if len(np.unique(answers, axis=0)) == len(batch):
                break
        return False


def _rounding_of(answers: np.ndarray) -> float:
    """A pair may move an answer by a millionth where thousands would move it by a tenth, so the limit must be tight."""
    returned = answers[:, -1]
    with np.errstate(over="ignore"):
        return _ROUNDING if (returned.astype(np.float32) == returned).all() else _DOUBLE_ROUNDING


def _agree(answers: np.ndarray | None, others: np.ndarray, share: float) -> bool:
    """Whether the last of the answers are the `others`, to a share of their size."""
    return answers is not None and bool(np.abs(answers[-len(others) :] - others).max() <= share * np.abs(others).max())
