"""Get past a model's passing failures, and name the input behind a lasting one."""

from collections.abc import Callable, Iterator

import numpy as np

from xstab.models.batches import Batch, describe, is_table, take
from xstab.models.memory import is_out_of_memory

# A model that fails on one call in ten then loses one input in 100,000, and a real fault still shows at once.
_ATTEMPTS = 5
_NOTE = "The model failed on the input"


def persistently(function: Callable[[Batch], object], batch: Batch, rows: np.ndarray) -> Iterator[tuple[Batch, object]]:
    """Parts of the batch's `rows`, in order, each with the function's output.

    A part that fails is asked again in halves, which serves a function that fails by the call and one that fails by
    the input alike. A single input gets a few attempts, and is then named in the error.
    """
    for attempts_left in reversed(range(_ATTEMPTS if len(rows) == 1 else 1)):
        part = _own_copy(batch, rows)
        try:
            output = function(part)
        except Exception as error:
            if _is_named(error) or (is_out_of_memory(error) and len(rows) > 1):
                raise
            if len(rows) == 1 and not attempts_left:
                error.add_note(f"{_NOTE} {describe(batch, rows[0])}. {remedy(batch)}".strip())
                raise
        else:
            yield part, output
            return
    for half in np.array_split(rows, 2):
        yield from persistently(function, batch, half)


def remedy(batch: Batch) -> str:
    """What to do about a model that cannot take an input with features removed."""
    if is_table(batch):
        return "It must take any mix of the row's and the background's values, missing ones included."
    if isinstance(batch[0], str | dict):
        return "If it cannot take a short or empty text, pass mask= to replace words instead of deleting them."
    return "It must take the input with any of its parts removed."


def _own_copy(batch: Batch, rows: np.ndarray) -> Batch:
    """Some models edit their input."""
    part = take(batch, rows)
    if isinstance(part, list):
        return [item.copy() if hasattr(item, "copy") else item for item in part]
    return part


def _is_named(error: Exception) -> bool:
    """Whether a predictor inside the function has already tried, and given up."""
    return any(note.startswith(_NOTE) for note in getattr(error, "__notes__", ()))
