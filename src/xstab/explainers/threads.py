"""One BLAS thread for small matrices, on which NumPy's and SciPy's thread pools only fight each other."""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache

from threadpoolctl import ThreadpoolController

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
