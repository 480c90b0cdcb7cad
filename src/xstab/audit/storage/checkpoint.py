"""A file of finished inputs: one JSON line that identifies the call, then one for each record, appended as it ends."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from xstab._utils.checks import warn
from xstab._utils.types import Input
from xstab.audit.records import Record, Settings
from xstab.audit.storage import identity, v1, v1_digests
from xstab.audit.storage.format import CHECKPOINT, dumps, parsed, write_atomically
from xstab.audit.storage.identity import Call, Comparison, Identity
from xstab.audit.storage.plain import from_plain
from xstab.features import FeatureSpace
from xstab.models import Predictor


class Checkpoint:
    """An audit's settings and its latest record of each input. Without a path they are kept in memory only.

    Attributes
    ----------
    settings : Settings or None
        None until `start`, unless the file held some.
    space : FeatureSpace
        The one to go on with. Version 1 cut a large background down, and its audits resume with the same rows.
    """

    def __init__(self, path: Path | None, call: Call) -> None:
        self.path = path
        self.settings: Settings | None = None
        self.space = call.space
        self._call = call
        self._records: dict[int, Record] = {}
        self._size = 0
        if path is not None and path.exists() and path.stat().st_size:
            self._read(path)

    @property
    def records(self) -> list[Record]:
        return [self._records[position] for position in sorted(self._records)]

    def start(self, settings: Settings) -> None:
        """Begin a file without records."""
        if self.path is not None:
            header = dumps(CHECKPOINT, {"identity": self._call.identity(settings), "settings": settings})
            write_atomically(self.path, header)
            self._size = len(header)
        self.settings = settings
        self._records = {}

    def update(self, settings: Settings) -> None:
        """Replace the settings, and keep the records."""
        self._append({"settings": settings})
        self.settings = settings

    def add(self, record: Record) -> None:
        """Store a record, in place of any earlier one of its position."""
        self._append({"record": record})
        self._records[record.position] = record

    def _append(self, content: object) -> None:
        if self.path is None:
            return
        with self.path.open("r+b") as file:
            file.seek(self._size)  # Over the torn line that a crash may have left.
            self._size += file.write(dumps(CHECKPOINT, content).encode())
            file.truncate()
            file.flush()
            os.fsync(file.fileno())

    def _read(self, path: Path) -> None:
        with path.open("rb") as file:
            first = file.readline()
            first_settings = self._read_header(first, path)
            self.settings = first_settings
            self._size = len(first)
            for line in file:
                if line.endswith(b"\n"):
                    self._read_line(line, path, first_settings)
                    self._size += len(line)

    def _read_header(self, line: bytes, path: Path) -> Settings:
        with parsed(CHECKPOINT, line, path) as (version, header):
            settings = (
                v1.read_settings(header["settings"]) if version == 1 else from_plain(Settings, header["settings"])
            )
            stored = None if version == 1 else from_plain(Identity, header["identity"])
        if stored is None:
            _require_same_call(v1_digests.compare(header, self._call), path)
            self.space = v1_digests.released_space(self.space)
        else:
            _require_same_call(identity.compare(stored, self._call.identity(settings)), path)
        return settings

    def _read_line(self, line: bytes, path: Path, first_settings: Settings) -> None:
        """Each line has its own version, so a file of version 1 goes on in the present one."""
        with parsed(CHECKPOINT, line, path) as (version, content):
            if "settings" in content:
                self.settings = from_plain(Settings, content["settings"])
                return
            record = v1.read_record(content, first_settings) if version == 1 else from_plain(Record, content["record"])
            self._records[record.position] = record


@contextmanager
def open_checkpoint(
    path: str | os.PathLike[str] | None,
    arguments: Mapping[str, object],
    predictor: Predictor,
    xs: Sequence[Input],
    space: FeatureSpace,
) -> Iterator[Checkpoint]:
    """Lock a checkpoint and read it, or refuse it if another call made it. Opening changes nothing in the file.

    `arguments` holds, by name, all that decides the results. See `Call`.
    """
    call = Call(arguments, predictor, xs, space)
    if path is None:
        yield Checkpoint(None, call)
        return
    file = Path(path).expanduser().resolve()
    if file.is_dir():
        file = file / "checkpoint.jsonl"
    file.parent.mkdir(parents=True, exist_ok=True)
    try:
        # The system frees the lock when its process ends, however that happens.
        lock = FileLock(f"{file}.lock").acquire(timeout=0)
    except Timeout:
        raise RuntimeError(
            f"The checkpoint {file} is in use by another audit. Wait for that one to end, or use another path. "
            "To share one audit between processes, use n_jobs."
        ) from None
    with lock:
        yield Checkpoint(file, call)


def _require_same_call(comparison: Comparison, path: Path) -> None:
    if comparison.changed:
        raise ValueError(
            f"The checkpoint {path} is from an audit with a different {', '.join(comparison.changed)}. "
            "Repeat that call to resume it, or use another path. The file was left untouched."
        )
    if comparison.unchecked:
        warn(
            f"The checkpoint {path} cannot show that it was made with the same {', '.join(comparison.unchecked)}. "
            "It was resumed; if that has changed, delete the file and run the audit again."
        )
