"""The envelope of saved audits and checkpoints: one line of JSON with a kind, a version and a checksum."""

import json
import os
import uuid
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from xstab.audit.storage.plain import Json, to_plain

VERSION = 2
AUDIT = "xstab audit"
CHECKPOINT = "xstab checkpoint"


class Unreadable(ValueError):
    """A file is foreign, damaged or from a newer release."""


class Document(NamedTuple):
    version: int
    content: Json


def dumps(kind: str, content: object) -> str:
    """One line of strict JSON, in ASCII."""
    plain = to_plain(content)
    document = {"format": kind, "version": VERSION, "crc32": _checksum(plain), "content": plain}
    return json.dumps(document, allow_nan=False) + "\n"


@contextmanager
def parsed(kind: str, data: bytes, path: Path) -> Iterator[Document]:
    """What `dumps` wrote. Whatever goes wrong with it inside the block is reported as damage."""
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
        if document["crc32"] != _checksum(document["content"]):
            raise ValueError("its checksum does not match")
        yield Document(document["version"], document["content"])
    except Unreadable:
        raise
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        raise Unreadable(
            f"{path} is damaged, or is not an {kind} ({error}). It was left untouched; restore it or use another path."
        ) from error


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


def _checksum(content: Json) -> int:
    return zlib.crc32(json.dumps(content, sort_keys=True).encode())
