"""The format of saved audits and checkpoints: strict JSON with a kind, a version and checksums.

Both directions follow the dataclasses' fields. A field that a file lacks takes its default, and one that this
release does not know is passed over, so a new field needs neither an edit here nor a new version.
"""

import json
import math
import os
import uuid
import zlib
from base64 import b64decode, b64encode
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import fields, is_dataclass
from functools import cache
from pathlib import Path
from types import NoneType, UnionType
from typing import Any, TypeAlias, TypeVar, get_args, get_origin, get_type_hints

import numpy as np

VERSION = 3
AUDIT = "xstab audit"
CHECKPOINT = "xstab checkpoint"

#: What `json.loads` returns. It is checked as it is read, which no static type can follow.
Json: TypeAlias = Any
T = TypeVar("T")
_DTYPES = {"b": "|b1", "i": "<i8", "u": "<i8", "f": "<f8"}
# Scores hardly compress, and the rest does at any level.
_FASTEST = 1


class Unreadable(ValueError):
    """A file is foreign, damaged or from a newer release."""


def envelope(kind: str) -> dict[str, object]:
    return {"format": kind, "version": VERSION}


def sealed(content: object) -> dict[str, Json]:
    """The content as JSON data, beside its checksum."""
    plain = to_plain(content)
    return {"crc32": _checksum(plain), "content": plain}


def unsealed(part: Json) -> Json:
    if part["crc32"] != _checksum(part["content"]):
        raise ValueError("its checksum does not match")
    return part["content"]


def _checksum(content: Json) -> int:
    return zlib.crc32(json.dumps(content, sort_keys=True).encode())


def deflated(value: object) -> str:
    """The value's JSON, compressed, in base 64."""
    return b64encode(zlib.compress(json.dumps(to_plain(value), allow_nan=False).encode(), _FASTEST)).decode()


def inflated(kind: type[T], text: str) -> T:
    return from_plain(kind, json.loads(zlib.decompress(b64decode(text))))


@contextmanager
def parsed(kind: str, data: bytes, path: Path) -> Iterator[Json]:
    """A document in its `envelope`. Whatever goes wrong with it inside the block is reported as damage."""
    try:
        if kind == AUDIT and data.startswith(f'{{"format": "{CHECKPOINT}"'.encode()):
            raise Unreadable(f"{path} is a checkpoint, not a saved audit. Repeat the audit with it as checkpoint=.")
        document = json.loads(data)
        if not isinstance(document, dict) or document.get("format") != kind:
            raise Unreadable(f"{path} is not an {kind}. Check the path; the file was left untouched.")
        if document["version"] > VERSION:
            raise Unreadable(
                f"{path} has format version {document['version']}, from a newer xstab; this one reads up to "
                f"version {VERSION}. Upgrade xstab."
            )
        yield document
    except Unreadable:
        raise
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError, zlib.error) as error:
        raise Unreadable(
            f"{path} is damaged, or is not an {kind} ({error}). It was left untouched; restore it or use another path."
        ) from error


def write_atomically(path: Path, pieces: Iterable[str]) -> None:
    """A crash leaves the old file or the new one, never a part."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(f".{path.name}.{uuid.uuid4().hex}")
    try:
        with temporary.open("w", encoding="utf-8", errors="xmlcharrefreplace", newline="\n") as file:
            file.writelines(pieces)
            file.flush()
            os.fsync(file.fileno())
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)


def to_plain(value: object) -> Json:
    """Strict JSON data. Numbers that it lacks are written as "nan", "inf" and "-inf"."""
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, float):
        return value if math.isfinite(value) else str(value)
    if isinstance(value, str | int | None):
        return value
    if isinstance(value, np.ndarray):
        dtype = _DTYPES[value.dtype.kind]
        return {"dtype": dtype, "shape": list(value.shape), "base64": b64encode(value.astype(dtype).tobytes()).decode()}
    if is_dataclass(value):
        return {field.name: to_plain(getattr(value, field.name)) for field in fields(value)}
    if isinstance(value, dict):
        return {key: to_plain(item) for key, item in value.items()}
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
    if kind is np.ndarray and "base64" in plain:
        return np.frombuffer(b64decode(plain["base64"]), plain["dtype"]).reshape(plain["shape"])
    if kind is np.ndarray:  # As format 2 wrote it.
        return np.array(plain["values"], plain["dtype"]).reshape(plain["shape"])
    if origin is tuple:
        kinds = [parts[0]] * len(plain) if parts[-1] is Ellipsis else parts
        return tuple(_read(part, item) for part, item in zip(kinds, plain, strict=True))
    if origin is list:
        return [_read(parts[0], item) for item in plain]
    if origin is dict:
        return {key: _read(parts[1], item) for key, item in plain.items()}
    if is_dataclass(kind) or hasattr(kind, "_fields"):
        return kind(**{name: _read(part, plain[name]) for name, part in _field_types(kind).items() if name in plain})
    return plain


@cache
def _field_types(kind: type) -> dict[str, Any]:
    return get_type_hints(kind)
