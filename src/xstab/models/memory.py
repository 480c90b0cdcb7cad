"""The one loop that works in batches, and halves them when memory runs out."""

from collections.abc import Callable
from typing import TypeVar

import numpy as np

Result = TypeVar("Result")

# Torch raises a plain RuntimeError on Apple GPUs and on the CPU, where each system words it differently.
_SIGNS = ("outofmemory", "out of memory", "can't allocate memory", "not enough memory", "bad allocation", "bad_alloc")


def in_batches(run: Callable[[np.ndarray], Result], rows: np.ndarray, size: int) -> tuple[list[Result], int]:
    """Call `run` on consecutive parts of `rows`, of at most `size`. Returns its results and the size that fitted.

    The caller keeps that size only on success, so one input too large for any batch does not slow down later ones.
    """
    results = []
    done = 0
    while done < len(rows):
        part = rows[done : done + size]
        try:
            results.append(run(part))
        except Exception as error:
            if len(part) == 1 or not is_out_of_memory(error):
                raise
            size = len(part) // 2
        else:
            done += len(part)
    return results, size


def is_out_of_memory(error: BaseException) -> bool:
    text = f"{type(error).__name__} {error}".lower()
    return isinstance(error, MemoryError) or any(sign in text for sign in _SIGNS)
