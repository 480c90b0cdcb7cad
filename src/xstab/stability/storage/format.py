"""The JSON format of saved audits and checkpoints."""

import json
import os
import uuid
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from xstab.stability.audit.records import Record, Settings

VERSION = 1
_ARRAYS = {"clean", "noisy", "measures", "flip_rates", "accuracies", "budgets", "condition_numbers"}


class Unreadable(ValueError):
    """A file is foreign, damaged or from a newer release."""


def dumps(kind: str, content: Any) -> str:
    """One line of strict JSON. NaN is written as null, and infinity as "inf"."""
    content = _plain(content)
    return (
        json.dumps(
            {"format": kind, "version": VERSION, "crc32": _checksum(content), "content": content},
            allow_nan=False,
        )
        + "\n"
    )


@contextmanager
def parsed(kind: str, data: bytes, path: Path) -> Iterator[Any]:
    """The content of `dumps`. Whatever goes wrong with it inside the block is reported as damage."""
    try:
        if kind == "xstab audit" and data.startswith(b'{"format": "xstab checkpoint"'):
            raise Unreadable(f"{path} is a checkpoint, not a saved audit. Repeat the audit with it as checkpoint=.")
        document = json.loads(data)
        if not isinstance(document, dict) or document.get("format") != kind:
            raise Unreadable(f"{path} is not an {kind}. Check the path; the file was left untouched.")
        if document["version"] > VERSION:
            raise Unreadable(
                f"{path} has format version {document['version']}, from a newer xstab; this one reads up to "
                f"version {VERSION}. Upgrade xstab."
            )
        if document["crc32"] != _checksum(document["content"]):
            raise ValueError("its checksum does not match")
        yield document["content"]
    except Unreadable:
        raise
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
        raise Unreadable(
            f"{path} is damaged, or is not an {kind} ({error}). It was left untouched; restore it or use another path."
        ) from error


def as_settings(fields: dict[str, Any]) -> Settings:
    return Settings(**_with_tuples(fields))


def as_record(fields: dict[str, Any]) -> Record:
    arrays: dict[str, Any] = {name: np.array(fields[name], float) for name in _ARRAYS}
    arrays["spans"] = fields["spans"] and np.array(fields["spans"], int)
    return Record(**_with_tuples(fields) | arrays)


def write_atomically(path: Path, text: str) -> None:
    """A crash leaves the old file or the new one, never a part."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(f".{path.name}.{uuid.uuid4().hex}")
    try:
        with temporary.open("w", encoding="utf-8", errors="xmlcharrefreplace", newline="\n") as file:
            file.write(text)
            file.flush()
            os.fsync(file.fileno())
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)


def _with_tuples(fields: dict[str, Any]) -> dict[str, Any]:
    return {name: tuple(value) if isinstance(value, list) else value for name, value in fields.items()}


def _checksum(content: Any) -> int:
    return zlib.crc32(json.dumps(content, sort_keys=True).encode())


def _plain(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        cells = value.astype(object)
        cells[np.isnan(value)], cells[np.isposinf(value)] = None, "inf"
        return cells.tolist()
    if isinstance(value, dict) or hasattr(value, "__dataclass_fields__"):
        return {name: _plain(item) for name, item in (value if isinstance(value, dict) else vars(value)).items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    value = value.item() if isinstance(value, np.generic) else value
    return value if isinstance(value, str | int | float | None) else str(value)
