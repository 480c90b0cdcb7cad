"""A file of finished inputs: one JSON line that identifies the call, then one for each block, appended as it ends."""

import json
import os
from collections import defaultdict
from collections.abc import Container, Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from filelock import FileLock, Timeout

from xstab._utils.checks import warn
from xstab._version import VERSION as RELEASE
from xstab.audit.records import Block, Phase
from xstab.audit.settings import Settings
from xstab.audit.storage import earlier, identity, v1_digests
from xstab.audit.storage.format import (
    CHECKPOINT,
    VERSION,
    Json,
    deflated,
    envelope,
    from_plain,
    inflated,
    parsed,
    sealed,
    unsealed,
    write_atomically,
)
from xstab.audit.storage.identity import Call, Comparison, Identity, agree


class Checkpoint:
    """An audit's settings and its latest results for each input. Without a path they are kept in memory only.

    Attributes
    ----------
    settings : Settings
        Once it `is_started`, by `start` or by the file.
    """

    settings: Settings

    def __init__(self, path: Path | None, call: Call) -> None:
        self.path = path
        self.is_started = False
        self.is_from_another_release = False
        self._call = call
        self._latest: dict[int, Block] = {}
        self._size = 0
        if path is not None and path.exists() and path.stat().st_size:
            self._read(path)

    def blocks(self, without: Container[int] = ()) -> list[Block]:
        """In the order of the inputs, less those at the positions in `without`."""
        current = defaultdict(set)
        for position in sorted(self._latest):
            if position not in without:
                current[self._latest[position]].add(position)
        return [
            block.take(i for i, position in enumerate(block.positions) if position in positions)
            for block, positions in current.items()
        ]

    def start(self, settings: Settings) -> None:
        """Begin without results. Those that the file holds stay in it, unused."""
        if self.is_started:
            self._append({"settings": settings, "starts_again": True})
        elif self.path is not None:
            header = _line({"identity": self._call.identity(settings), "settings": settings})
            write_atomically(self.path, [header])
            self._size = len(header)
        self.settings = settings
        self.is_started = True
        self._latest = {}

    def update(self, settings: Settings) -> None:
        """Replace the settings, and keep the results."""
        self._append({"settings": settings})
        self.settings = settings

    def add(self, block: Block) -> None:
        """Store a block, in place of any earlier results for its inputs."""
        if self.path is not None:
            answers = {"answers": self._call.answers(block)} if block.phase == Phase.PILOT else {}
            self._append({"block": deflated(block), **answers})
        self._latest |= dict.fromkeys(block.positions, block)

    def _append(self, content: object) -> None:
        if self.path is None:
            return
        with self.path.open("r+b") as file:
            file.seek(self._size)  # Over the torn line that a crash may have left.
            self._size += file.write(_line(content).encode())
            file.truncate()
            file.flush()
            os.fsync(file.fileno())

    def _read(self, path: Path) -> None:
        """Each line has its version, so a file of an earlier format goes on in the present one."""
        with path.open("rb") as file:
            lines = [file.readline(), *(line for line in file if line.endswith(b"\n"))]
        self._size = sum(map(len, lines))
        self._read_header(lines[0], path)
        answers: list[tuple[Block, np.ndarray | None]] = []
        for line in lines[1:]:
            with parsed(CHECKPOINT, line, path) as document:
                content = unsealed(document)
                if content.get("starts_again"):
                    self._latest = {}
                    self.is_from_another_release = False
                    answers = []
                if "settings" in content:
                    self._take_settings(document["version"], content["settings"])
                    continue
                block = self._as_block(document["version"], content)
                self._latest |= dict.fromkeys(block.positions, block)
                if block.phase == Phase.PILOT:
                    answers.append((block, from_plain(np.ndarray, content.get("answers"))))
        self.settings = earlier.completed(self.settings, self.blocks())
        self.is_started = True
        for block, stored in answers:
            _require_same_call(Comparison(self._changed_models(block, stored), []), path)

    def _read_header(self, line: bytes, path: Path) -> None:
        with parsed(CHECKPOINT, line, path) as document:
            header = unsealed(document)
            self._take_settings(document["version"], header["settings"])
            stored = from_plain(Identity, header.get("identity"))
        if stored is None:
            _require_same_call(v1_digests.compare(header, self._call), path)
        else:
            _require_same_call(identity.compare(stored, self._call.identity(self.settings)), path)

    def _take_settings(self, version: int, plain: Json) -> None:
        self.settings = from_plain(Settings, plain) if version == VERSION else earlier.read_settings(plain)
        self.is_from_another_release |= version != VERSION or self.settings.xstab_version != RELEASE

    def _as_block(self, version: int, content: Json) -> Block:
        if version == VERSION:
            return inflated(Block, content["block"])
        block, self.settings = earlier.read_record(version, content.get("record", content), self.settings)
        return block

    def _changed_models(self, block: Block, stored: np.ndarray | None) -> list[str]:
        """The argument whose answers for these inputs are no longer the `stored` ones, if there is one."""
        if stored is None:
            predictions = np.array([case.prediction for case in block.cases])
            is_known = not np.isnan(predictions).any()
            return ["model"] if is_known and agree([predictions], [self._call.predictions(block)]) is False else []
        current = self._call.answers(block)
        if agree([stored[:1]], [current[:1]]) is False:
            return ["model"]
        return ["retrained"] if agree([stored[1:]], [current[1:]]) is False else []


def _line(content: object) -> str:
    return json.dumps(envelope(CHECKPOINT) | sealed(content), allow_nan=False) + "\n"


@contextmanager
def open_checkpoint(path: str | os.PathLike[str] | None, call: Call) -> Iterator[Checkpoint]:
    """Lock a checkpoint and read it, or refuse it if another call made it. Opening changes nothing in the file."""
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
