"""The one loop that works in batches, and halves them when memory runs out or the model fails."""

from collections.abc import Callable
from typing import TypeVar

import numpy as np

from xstab._checks import warn

Result = TypeVar("Result")

# Frameworks raise a plain RuntimeError or the like, which each system and device words differently.
_SIGNS = (
    "outofmemory",
    "out of memory",
    "not enough memory",
    "allocate memory",
    "bad allocation",
    "bad_alloc",
    "alloc_failed",
    "oom when allocating",
)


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
    text = f"{type(error).__name__} {error}".lower()
    return isinstance(error, MemoryError) or any(sign in text for sign in _SIGNS)
