"""Get past a model's passing failures, and name the input behind a lasting one."""

from collections.abc import Callable, Iterator
from typing import TypeAlias

import numpy as np

from xstab.models.batches import Batch, describe, is_table, take
from xstab.models.memory import is_out_of_memory

Answered: TypeAlias = tuple[Batch, object]

# A model that fails on one call in ten then loses one batch in 100,000, and a real fault still shows at once.
_ATTEMPTS = 5
_NOTE = "The model failed on"


class Retrier:
    """Asks a failed batch again, and then in halves, down to the one input that fails alone."""

    def __init__(self) -> None:
        self._has_recovered = False

    def outputs(self, function: Callable[[Batch], object], batch: Batch, rows: np.ndarray) -> Iterator[Answered]:
        """Parts of the batch's `rows`, in order, each with the function's output."""
        try:
            answered = self._attempt(function, batch, rows)
        except Exception as error:
            if _is_final(error):
                raise
            if len(rows) == 1:
                error.add_note(f"{_NOTE} the input {describe(batch, rows[0])}. {_advice(error, batch)}")
                raise
            for half in np.array_split(rows, 2):
                yield from self.outputs(function, batch, half)
            # A function that calls a service for each input may fail most large batches by chance. Any other has a
            # limit, and would waste all attempts on every batch.
            if not self._has_recovered:
                error.add_note(f"{_NOTE} a batch of {len(rows)}. Try as_predictor(model, batch_size=1).")
                raise
        else:
            yield answered

    def _attempt(self, function: Callable[[Batch], object], batch: Batch, rows: np.ndarray) -> Answered:
        failures = 0
        while True:
            part = _own_copy(batch, rows)
            try:
                output = function(part)
            except Exception as error:
                failures += 1
                if failures == _ATTEMPTS or _is_final(error):
                    raise
            else:
                if failures:
                    self._has_recovered = True
                return part, output


def remedy(batch: Batch) -> str:
    """What to do about a model that cannot take an input with features removed."""
    if is_table(batch):
        return "It must take any mix of the row's and the background's values, missing ones included."
    if isinstance(batch[0], str | dict):
        return "If it cannot take a short or empty text, pass mask= to replace words instead of deleting them."
    return "It must take the input with any of its parts removed."


def _advice(error: Exception, batch: Batch) -> str:
    if isinstance(error, AttributeError) and isinstance(error.obj, list):
        return "It gets a list. If it needs a pandas Series, begin it with texts = pd.Series(texts)."
    return remedy(batch)


def _own_copy(batch: Batch, rows: np.ndarray) -> Batch:
    """Some models edit their input."""
    part = take(batch, rows)
    if isinstance(part, list):
        return [item.copy() if hasattr(item, "copy") else item for item in part]
    return part


def _is_final(error: Exception) -> bool:
    """Memory has a loop of its own, and a note says that a predictor inside the function has given up already."""
    return is_out_of_memory(error) or any(note.startswith(_NOTE) for note in getattr(error, "__notes__", ()))
