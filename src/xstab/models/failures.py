"""Get past a model's passing failures, and name the input behind a lasting one."""

from collections.abc import Callable

import numpy as np

from xstab.models.batches import Batch, describe, is_table, take
from xstab.models.memory import BatchFailed, is_out_of_memory

#: A model that fails on one call in ten then loses one input in 100,000, and a real fault still shows at once.
ATTEMPTS = 5
_BATCH_ATTEMPTS = 3  # Fewer, since a batch's halves are tried next.
_NOTE = "The model failed on"


def persistently(function: Callable[[Batch], object], batch: Batch, rows: np.ndarray) -> tuple[Batch, object]:
    """Some `rows` of the batch and the function's output for them, in a few attempts. For use inside `in_batches`."""
    attempts_left = ATTEMPTS if len(rows) == 1 else _BATCH_ATTEMPTS
    while True:
        part = _own_copy(batch, rows)
        try:
            return part, function(part)
        except Exception as error:
            attempts_left -= 1
            if _is_final(error):
                raise
            if attempts_left:
                continue
            if len(rows) == 1:
                error.add_note(f"{_NOTE} the input {describe(batch, rows[0])}. {_advice(error, batch)}")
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
    """Whether asking again is no use. A note says that a predictor inside the function has given up already."""
    has_given_up = any(note.startswith(_NOTE) for note in getattr(error, "__notes__", ()))
    return has_given_up or is_out_of_memory(error) or type(error).__name__ == "NotFittedError"
