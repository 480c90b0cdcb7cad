"""Argument checks and warnings, so that every layer words them alike."""

import importlib
import math
import sys
import warnings
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from numbers import Integral, Real
from pathlib import Path
from types import FrameType, ModuleType
from typing import Any, TypeVar

T = TypeVar("T")
_PACKAGE = str(Path(__file__).parents[1])
_held: ContextVar[set[str] | None] = ContextVar("held", default=None)


class XstabWarning(UserWarning):
    """A result was computed, but something about it needs the user's attention."""


def warn(message: str) -> None:
    """Warn, pointing at the user's line however deep the call is."""
    if (held := _held.get()) is not None:
        held.add(message)
        return
    frame: FrameType | None = sys._getframe()
    depth = 1
    while frame is not None and frame.f_code.co_filename.startswith(_PACKAGE):
        frame, depth = frame.f_back, depth + 1
    warnings.warn(message, XstabWarning, stacklevel=depth)


@contextmanager
def holding_warnings() -> Iterator[set[str]]:
    """Collect our warnings instead of issuing them: a worker's would be lost, and a loop's would repeat."""
    held: set[str] = set()
    token = _held.set(held)
    try:
        yield held
    finally:
        _held.reset(token)


def one_of(name: str, value: T, allowed: Collection[Any]) -> T:
    if not any(isinstance(value, type(option)) and value == option for option in allowed):
        raise ValueError(f"{name} must be one of {', '.join(map(repr, allowed))}; got {value!r}.")
    return value


def whole_number(name: str, value: Any, minimum: int = 1) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < minimum:
        raise ValueError(f"{name} must be a whole number of at least {minimum}; got {value!r}.")
    return int(value)


def real_number(name: str, value: Any, low: float = 0.0, high: float = math.inf, *, strict: bool = False) -> float:
    """Check for a finite number from `low` to `high`; `strict` excludes the two ends."""
    number = float(value) if isinstance(value, Real) and not isinstance(value, bool) else math.nan
    if not math.isfinite(number) or not (low < number < high if strict else low <= number <= high):
        left, right = "(" if strict else "[", ")" if strict or high == math.inf else "]"
        raise ValueError(f"{name} must be a number in {left}{low:g}, {high:g}{right}; got {value!r}.")
    return number


def is_from(value: Any, package: str) -> bool:
    """Whether the value's class, or a base of it, belongs to a package that we need not import."""
    return any(base.__module__.partition(".")[0] == package for base in type(value).__mro__)


def require(module: str, extra: str) -> ModuleType:
    """Import an optional dependency."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise ImportError(
            f'This needs the package {error.name}. Install the extra xstab[{extra}]: pip install ".[{extra}]" '
            "in a clone of xstab."
        ) from error
