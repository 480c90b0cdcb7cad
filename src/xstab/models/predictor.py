"""The one door to a model: batched, checked, cached and counted."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from numbers import Integral
from typing import Any

import numpy as np

from xstab._checks import warn
from xstab.models.batches import Batch, as_batch, cache_keys, describe, take
from xstab.models.cache import Cache
from xstab.models.outputs import as_probabilities, has_labels, place_by_label, remedy

_TEXT_BATCH = 64  # An unknown function of texts may well be a neural network.
_TABLE_BATCH = 16_384


class Seen:
    """What a run of answers had in common."""

    def __init__(self) -> None:
        self.first: np.ndarray | None = None
        self.count = 0
        self.constant = True
        self.hard_labels = True

    def add(self, answers: np.ndarray) -> None:
        self.count += len(answers)
        self.first = answers[0].copy() if self.first is None else self.first
        self.constant = self.constant and bool(np.abs(answers - self.first).max() <= 1e-14)
        self.hard_labels = self.hard_labels and bool(((answers == 0) | (answers == 1)).all())


class Predictor:
    """A callable from a batch to an ``(n, classes)`` array. Make one with `as_predictor`.

    Attributes
    ----------
    n_queries : int
        How many inputs the model has really evaluated.
    class_names : tuple or None
        The model's label for each column.
    is_random : bool
        Whether the model was seen to give two answers for one input. Nothing is cached from then on.
    """

    def __init__(
        self,
        function: Callable[[Any], Any],
        *,
        batch_size: int | None = None,
        class_names: Sequence[Any] | None = None,
        bounded: bool = True,
    ) -> None:
        self.function = function
        self.batch_size = batch_size
        self.class_names = None if class_names is None else tuple(class_names)
        self.bounded = bounded
        self.n_queries = 0
        self.is_random = False
        self._n_classes = None if self.class_names is None else len(self.class_names)
        self._witness: tuple[Batch, np.ndarray] | None = None
        self._watchers: list[Seen] = []
        self._cache = Cache()

    def __call__(self, inputs: Any) -> np.ndarray:
        batch = as_batch(inputs)
        if len(batch) == 0:
            return np.empty((0, self._n_classes or 0))
        answers = self._answer(batch)
        for watcher in self._watchers:
            watcher.add(answers)
        return answers

    def predict_proba(self, inputs: Any) -> np.ndarray:
        """The same as calling it."""
        return self(inputs)

    @property
    def mask_token(self) -> str | None:
        """The tokenizer's mask token, if the model has one."""
        return getattr(self.function, "mask_token", None)

    def __repr__(self) -> str:
        return f"{type(self).__name__}(class_names={self.class_names}, n_queries={self.n_queries})"

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_cache": Cache(), "_witness": None, "_watchers": []}

    def forget(self) -> None:
        """Empty the cache. Call it after changing the model."""
        self._cache = Cache()

    @contextmanager
    def watching(self) -> Iterator[Seen]:
        """Keep track of the answers given inside the block."""
        seen = Seen()
        self._watchers.append(seen)
        try:
            yield seen
        finally:
            self._watchers.remove(seen)

    def verify(self, inputs: Batch) -> None:
        """Spend one query on what a cache would hide: a model that is random, or was refitted."""
        if self.is_random or (self._witness is not None and self._repeats(*self._witness)):
            return
        self.forget()
        first = take(inputs, np.arange(1))
        self._witness = first, self(first)
        if not self._repeats(*self._witness):
            self.is_random = True
            warn(
                "The model is random: it gave two different answers for one input. Nothing is cached, and its "
                "randomness will count as sampling error. Turn off dropout or fix the model's seed."
            )

    def label_index(self, label: Any, probabilities: np.ndarray) -> int:
        """The column of `label`: a column index, a class name, or None for the most probable class."""
        if label is None:
            return int(probabilities.argmax())
        names = self.class_names or ()
        if isinstance(label, Integral) and not isinstance(label, bool) and 0 <= int(label) < len(probabilities):
            column = int(label)
            if label in names and names[column] != label:
                warn(
                    f"label={column} is read as a column index, which is the class {names[column]!r}. "
                    f'To choose a class by name, write it as a string, as in label="{names[names.index(label)]}".'
                )
            return column
        for spelling in (names, tuple(map(str, names))):
            if label in spelling:
                return spelling.index(label)
        known = f"one of {list(names)}" if names else "a name given to as_predictor"
        raise ValueError(f"label must be a column index below {len(probabilities)} or {known}; got {label!r}.")

    def count(self, n_queries: int) -> None:
        self.n_queries += n_queries

    def _answer(self, batch: Batch) -> np.ndarray:
        if self.is_random:
            return self._evaluate(batch)
        if self._cache.is_full:
            self.forget()
        return self._cache.answers(cache_keys(batch), lambda rows: self._evaluate(batch, rows))

    def _repeats(self, batch: Batch, answer: np.ndarray) -> bool:
        return np.allclose(self._evaluate(batch), answer, rtol=1e-5, atol=1e-9)

    def _evaluate(self, batch: Batch, rows: np.ndarray | None = None) -> np.ndarray:
        rows = np.arange(len(batch)) if rows is None else rows
        parts, done, limit = [], 0, self.batch_size
        while done < len(rows):
            size = limit or (_TEXT_BATCH if isinstance(batch, list) else _TABLE_BATCH)
            # Always a copy, since some models edit their input.
            part = take(batch, rows[done : done + size])
            try:
                output = self.function(part)
            except Exception as error:
                if is_out_of_memory(error) and len(part) > 1:
                    limit = len(part) // 2
                    continue
                if not hasattr(error, "__notes__"):
                    error.add_note(self._name_culprit(part))
                raise
            self.count(len(part))
            parts.append(self._checked(output, part))
            done += len(part)
        # Kept only now, so that one input too large for any batch does not slow down all later ones.
        self.batch_size = limit
        return np.concatenate(parts)

    def _checked(self, output: Any, batch: Batch) -> np.ndarray:
        if has_labels(output):
            output, self.class_names = place_by_label(output, self.class_names)
        answers = as_probabilities(output, batch, bounded=self.bounded)
        self._n_classes = self._n_classes or answers.shape[1]
        if answers.shape[1] != self._n_classes:
            raise ValueError(
                f"The model returned {answers.shape[1]} classes, where class_names or earlier batches have "
                f"{self._n_classes}. Return every class, in one order, for every input."
            )
        return answers

    def _name_culprit(self, batch: Batch) -> str:
        """Bisect a failed batch down to one input that fails alone."""
        while len(batch) > 1:
            halves = (take(batch, rows) for rows in np.array_split(np.arange(len(batch)), 2))
            failing = next((half for half in halves if self._fails(half)), None)
            if failing is None:
                return f"The model failed on a batch of {len(batch)}. Try as_predictor(model, batch_size=1)."
            batch = failing
        return f"The model failed on the input {describe(batch, 0)}. {remedy(batch, 0)}"

    def _fails(self, batch: Batch) -> bool:
        try:
            self.function(batch)
        except Exception:
            return True
        self.count(len(batch))
        return False


def is_out_of_memory(error: BaseException) -> bool:
    # Torch reports it as a RuntimeError on the CPU and on Apple GPUs.
    text = f"{type(error).__name__} {error}".lower()
    signs = ("outofmemory", "out of memory", "can't allocate memory")
    return isinstance(error, MemoryError) or any(sign in text for sign in signs)
