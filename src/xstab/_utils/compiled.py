"""Speed for numerical code: numba's compiler, and one BLAS thread for small matrices."""

import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from typing import TypeVar

from threadpoolctl import ThreadpoolController

Function = TypeVar("Function", bound=Callable[..., object])


def compiled(**options: object) -> Callable[[Function], Function]:
    """`njit` without the GIL, cached on disk where a folder allows. The cache notices changes only in that file."""
    from numba import njit

    def compile_(function: Function) -> Function:
        try:
            return njit(cache=True, nogil=True, **options)(function)
        except RuntimeError:  # No folder is writable.
            return njit(nogil=True, **options)(function)

    return compile_


_lock = threading.Lock()
_limit = ExitStack()
_n_holders = 0


@cache
def _blas() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")  # The search for libraries takes milliseconds.


@contextmanager
def one_thread() -> Iterator[None]:
    """The limit holds for the whole process, so the first thread to enter sets it and the last to leave lifts it."""
    global _n_holders
    with _lock:
        if not _n_holders:
            _limit.enter_context(_blas().limit(limits=1))
        _n_holders += 1
    try:
        yield
    finally:
        with _lock:
            _n_holders -= 1
            if not _n_holders:
                _limit.close()
