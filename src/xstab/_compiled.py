"""numba's compiler, with its cache on disk wherever there is a folder for it."""

from collections.abc import Callable
from typing import TypeVar

from numba import njit

Function = TypeVar("Function", bound=Callable[..., object])


def compiled(**options: object) -> Callable[[Function], Function]:
    """`njit` without the GIL. The cache notices changes only in the function's own file."""

    def compile_(function: Function) -> Function:
        try:
            return njit(cache=True, nogil=True, **options)(function)
        except RuntimeError:  # No folder is writable.
            return njit(nogil=True, **options)(function)

    return compile_
