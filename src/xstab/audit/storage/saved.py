"""Saved audits."""

from pathlib import Path
from typing import NamedTuple

from xstab.audit.records import Omission, Record, Settings
from xstab.audit.storage import v1
from xstab.audit.storage.format import AUDIT, dumps, parsed, write_atomically
from xstab.audit.storage.plain import from_plain


class Saved(NamedTuple):
    settings: Settings
    records: tuple[Record, ...]
    omissions: tuple[Omission, ...]


def save(path: Path, audit: Saved) -> None:
    write_atomically(path, dumps(AUDIT, audit))


def load(path: Path) -> Saved:
    with parsed(AUDIT, path.read_bytes(), path) as (version, content):
        if version > 1:
            return from_plain(Saved, content)
        settings = v1.read_settings(content["settings"])
        records = tuple(v1.read_record(fields, settings) for fields in content["records"])
        return Saved(settings, records, tuple(Omission(**fields) for fields in content["omissions"]))
