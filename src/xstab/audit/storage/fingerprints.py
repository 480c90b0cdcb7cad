"""Digests of an audit's arguments, the same in every process."""

import datetime
import re
from collections.abc import Mapping
from enum import Enum
from hashlib import blake2b
from numbers import Number
from pathlib import PurePath
from typing import NamedTuple

import joblib
import numpy as np
import pandas as pd

from xstab.models.batches import digests

_SHOWN_BY_REPR = (Number, Enum, PurePath, range, datetime.date, datetime.timedelta, pd.Interval, pd.Period)


class Fingerprint(NamedTuple):
    digest: str
    #: The names of the users' functions and objects inside. The digest says nothing of what they do.
    opaque: tuple[str, ...]


def fingerprint(value: object) -> Fingerprint:
    """Of numbers, strings, arrays, tables, objects with a ``fingerprint()``, and containers of those."""
    opaque: list[str] = []
    content = ascii(_content(value, opaque))
    return Fingerprint(blake2b(content.encode(), digest_size=16).hexdigest(), tuple(opaque))


def input_fingerprint(x: object) -> str:
    """An input of a kind that xstab does not know is data all the same, so its pickle stands for it."""
    known = fingerprint(x)
    return joblib.hash(x) if known.opaque else known.digest


def _content(value: object, opaque: list[str]) -> object:
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, float) and value.is_integer():
        return int(value)
    if isinstance(value, str | bytes | int | float | None):
        return value
    if isinstance(value, re.Pattern):
        return value.pattern, value.flags
    if isinstance(value, pd.DataFrame):
        return list(map(str, value.columns)), _of_rows(value)
    if isinstance(value, list | tuple):
        return [_content(item, opaque) for item in value]
    if isinstance(value, Mapping):
        return [(str(key), _content(value[key], opaque)) for key in sorted(value, key=str)]
    if isinstance(value, set | frozenset):
        return sorted(ascii(_content(item, opaque)) for item in value)
    if hasattr(value, "fingerprint"):
        # A user's class may have inherited a fingerprint that knows nothing of its own settings.
        if not type(value).__module__.startswith("xstab."):
            opaque.append(_name(value))
        return type(value).__name__, _content(value.fingerprint(), opaque)
    if hasattr(value, "__array__") or hasattr(value, "__array_interface__"):
        array = np.asarray(value)
        return array.shape, _of_rows(array.reshape(-1, 1))
    if isinstance(value, _SHOWN_BY_REPR) or value is pd.NA:
        return repr(value)
    opaque.append(_name(value))
    return "opaque"


def _of_rows(table: pd.DataFrame | np.ndarray) -> str:
    return blake2b(digests(table).astype("<u8").tobytes()).hexdigest()


def _name(value: object) -> str:
    function = getattr(value, "func", value)
    return getattr(function, "__name__", type(function).__name__)
