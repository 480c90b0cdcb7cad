"""Version 2 of the format: records as JSON data, with everything by name.

Both directions follow the dataclasses' own fields. A field that a file lacks takes its default, and one that this
release does not know is passed over, so a new field needs neither an edit here nor a new version.
"""

import math
from dataclasses import fields, is_dataclass
from functools import cache
from types import NoneType, UnionType
from typing import Any, TypeAlias, TypeVar, get_args, get_origin, get_type_hints

import numpy as np

#: What `json.loads` returns. It is checked as it is read, which no static type can follow.
Json: TypeAlias = Any
T = TypeVar("T")
_DTYPES = {"b": "bool", "i": "int64", "u": "int64", "f": "float64"}


def to_plain(value: object) -> Json:
    """Strict JSON data. Numbers that it lacks are written as "nan", "inf" and "-inf"."""
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, float):
        return value if math.isfinite(value) else str(value)
    if isinstance(value, str | int | None):
        return value
    if isinstance(value, np.ndarray):
        cells = value.ravel().tolist()
        values = cells if np.isfinite(value).all() else to_plain(cells)
        return {"dtype": _DTYPES[value.dtype.kind], "shape": list(value.shape), "values": values}
    if is_dataclass(value):
        return {field.name: to_plain(getattr(value, field.name)) for field in fields(value)}
    if isinstance(value, dict):
        if all(isinstance(key, str) for key in value):
            return {key: to_plain(item) for key, item in value.items()}
        return [{"key": to_plain(key), "value": to_plain(item)} for key, item in value.items()]
    if isinstance(value, list | tuple):
        names = getattr(value, "_fields", None)
        items = [to_plain(item) for item in value]
        return items if names is None else dict(zip(names, items, strict=True))
    return str(value)


def from_plain(kind: type[T], plain: Json) -> T:
    """The inverse of `to_plain`, given the type that was written."""
    return _read(kind, plain)


def _read(kind: Any, plain: Json) -> Any:
    origin, parts = get_origin(kind), get_args(kind)
    if plain is None:
        return None
    if origin is UnionType:
        return _read(next(part for part in parts if part is not NoneType), plain)
    if kind is float:
        return float(plain)
    if kind is np.ndarray:
        return np.array(plain["values"], plain["dtype"]).reshape(plain["shape"])
    if origin is tuple:
        kinds = [parts[0]] * len(plain) if parts[-1] is Ellipsis else parts
        return tuple(_read(part, item) for part, item in zip(kinds, plain, strict=True))
    if origin is list:
        return [_read(parts[0], item) for item in plain]
    if origin is dict:
        pairs = plain.items() if isinstance(plain, dict) else ((entry["key"], entry["value"]) for entry in plain)
        return {_read(parts[0], key): _read(parts[1], item) for key, item in pairs}
    if is_dataclass(kind) or hasattr(kind, "_fields"):
        return kind(**{name: _read(part, plain[name]) for name, part in _field_types(kind).items() if name in plain})
    return plain


@cache
def _field_types(kind: type) -> dict[str, Any]:
    return get_type_hints(kind)
