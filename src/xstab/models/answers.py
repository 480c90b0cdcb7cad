"""The two ways for a predictor to get its answers: from a function, or from another predictor."""

from __future__ import annotations

from collections.abc import Callable
from itertools import groupby
from typing import TYPE_CHECKING, TypeAlias

import numpy as np

from xstab.models.batches import Batch, is_table, rows_within_bytes, take
from xstab.models.cache import Cache
from xstab.models.columns import Columns
from xstab.models.digests import cache_keys
from xstab.models.failures import ATTEMPTS, persistently
from xstab.models.memory import in_batches
from xstab.models.randomness import Witness

if TYPE_CHECKING:
    from xstab.models.predictor import Predictor

ModelFunction: TypeAlias = Callable[..., object]
Count: TypeAlias = Callable[[int], None]
#: From a batch and another predictor's outputs for it, to new outputs.
Transform: TypeAlias = Callable[[Batch, np.ndarray], np.ndarray]

#: Large enough that an estimator's cost per call vanishes, and that a network finds texts of equal length.
WIDE_BATCH = 16_384
_NARROW_BATCH = 64  # An unknown function of texts or images may well be a neural network.


class FromFunction:
    """Calls a function in batches, checks and counts its answers, and keeps them unless it is random."""

    def __init__(self, function: ModelFunction, batch_size: int | None, columns: Columns, count: Count) -> None:
        self.function = function
        self.batch_size = batch_size
        self.columns = columns
        self.is_random = False
        self._count = count
        self._cache = Cache()
        self._witness = Witness()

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
        size = self.batch_size or (WIDE_BATCH if is_table(batch) else _NARROW_BATCH)
        size = min(size, rows_within_bytes(batch))
        parts, fitted = in_batches(lambda part: self._evaluate(batch, part), rows, size)
        if fitted < size:
            self.batch_size = fitted
        return np.concatenate(parts)

    def forget(self) -> None:
        self._cache = Cache()

    def verify(self, inputs: Batch, thorough: bool) -> None:
        if not self.is_random:
            self._witness.examine(self, inputs, thorough)

    def _evaluate(self, batch: Batch, rows: np.ndarray) -> np.ndarray:
        part, numbers = self._ask(batch, rows)
        for _ in range(ATTEMPTS - 1):
            # Many a function around a service returns NaN or None where the service failed.
            missing = ~np.isfinite(numbers).all(axis=1)
            if not missing.any():
                break
            _, numbers[missing] = self._ask(batch, rows[missing])
        return self.columns.checked(numbers, part)

    def _ask(self, batch: Batch, rows: np.ndarray) -> tuple[Batch, np.ndarray]:
        part, output = persistently(self.function, batch, rows)
        self._count(len(rows))
        return part, self.columns.as_numbers(output, len(rows))


class FromPredictor:
    """Transforms another predictor's answers. That one caches, so an answer that it holds costs no query."""

    def __init__(
        self, inner: Predictor, transform: Transform, batch_size: int | None, columns: Columns, count: Count
    ) -> None:
        self.inner = inner
        self.function: ModelFunction = inner
        self.batch_size = batch_size
        self.columns = columns
        self._transform = transform
        self._count = count

    @property
    def is_random(self) -> bool:
        return self.inner.is_random

    @is_random.setter
    def is_random(self, value: bool) -> None:
        self.inner.is_random = value

    def __call__(self, batch: Batch) -> np.ndarray:
        with self.inner.counting() as spent:
            answers = self._transform(batch, self.inner(batch))
        self._count(spent.n_queries)
        self.columns.names = self.columns.names or self.inner.class_names
        self.columns.count = answers.shape[1]
        return answers

    def forget(self) -> None:
        self.inner.forget()

    def verify(self, inputs: Batch, thorough: bool) -> None:
        with self.inner.counting() as spent:
            self.inner.verify(inputs, thorough=thorough)
        self._count(spent.n_queries)
