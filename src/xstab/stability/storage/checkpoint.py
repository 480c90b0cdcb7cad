"""A file of finished inputs: one JSON line of settings, then one for each input, appended as it ends."""

import dis
import os
import re
from functools import partial
from hashlib import blake2b
from pathlib import Path
from types import CodeType, FunctionType, MethodType
from typing import Any

import numpy as np
import pandas as pd

from xstab.features import FeatureSpace
from xstab.models import Predictor
from xstab.models.batches import digests, take
from xstab.stability.audit.records import Record, Settings
from xstab.stability.storage import format as storage
from xstab.stability.storage import v1
from xstab.stability.storage.plain import from_plain

_KIND = "xstab checkpoint"
_PROBED_INPUTS = 16


class Checkpoint:
    """`settings` and `records` are what the file already holds. Opening changes nothing in it."""

    def __init__(self, path: str | os.PathLike[str], arguments: dict[str, Any], answers: list[np.ndarray]) -> None:
        self.path = Path(path).expanduser()
        self.path = self.path / "checkpoint.jsonl" if self.path.is_dir() else self.path
        self._header: dict[str, Any] = {
            "arguments": {name: _digest(value) for name, value in arguments.items()},
            "answers": answers,
        }
        self.settings: Settings | None = None
        self.records: list[Record] = []
        self._size = 0
        if self.path.exists() and self.path.stat().st_size:
            self._read()

    def start(self, settings: Settings) -> None:
        text = storage.dumps(_KIND, self._header | {"settings": settings})
        storage.write_atomically(self.path, text)
        self.records, self._size = [], len(text)

    def add(self, record: Record) -> None:
        with self.path.open("r+b") as file:
            file.seek(self._size)  # Over the torn line that a crash may have left.
            self._size += file.write(storage.dumps(_KIND, record).encode())
            file.truncate()
            file.flush()
            os.fsync(file.fileno())

    def _read(self) -> None:
        with self.path.open("rb") as file:
            with storage.parsed(_KIND, file.readline(), self.path) as (version, header):
                self.settings = (
                    from_plain(Settings, header["settings"]) if version > 1 else v1.read_settings(header["settings"])
                )
                self._size = file.tell()
                changed = [
                    name
                    for name, digest in self._header["arguments"].items()
                    if header["arguments"].get(name, digest) != digest
                ]
                stored = [
                    from_plain(np.ndarray, answers) if version > 1 else np.array(answers, float)
                    for answers in header["answers"]
                ]
            if changed or not _agree(stored, self._header["answers"]):
                raise ValueError(
                    f"The checkpoint {self.path} is from an audit with a different {', '.join(changed) or 'model'}. "
                    "Repeat that call to resume it, or use another path. The file was left untouched."
                )
            for line in file:
                if line.endswith(b"\n"):
                    with storage.parsed(_KIND, line, self.path) as (version, fields):
                        self.records.append(
                            from_plain(Record, fields) if version > 1 else v1.read_record(fields, self.settings)
                        )
                    self._size += len(line)


def model_answers(predictor: Predictor, xs: list[Any], space: FeatureSpace) -> list[np.ndarray]:
    """A model is known by what it says to some inputs, whole and halved. That survives reloading it."""
    answers = []
    for x in [] if predictor.is_random else xs[:: -(-len(xs) // _PROBED_INPUTS)]:
        try:
            features = space.of(x)
            batch = features.original()
            if features.can_remove:
                masks = np.arange(len(features.names)) % 2 != np.array([[2], [0], [1]])
                batch = take(features.build(masks), np.arange(3) * features.rows_per_mask)
            answers.append(predictor(batch))
        except Exception:
            answers.append(np.empty(0))  # The audit reports a failing input when it reaches it.
    return answers


def _agree(stored: list[np.ndarray], current: list[np.ndarray]) -> bool:
    pairs = [(a, b) for a, b in zip(stored, current, strict=False) if a.size and b.size]
    return len(stored) == len(current) and all(
        a.shape == b.shape and np.allclose(a, b, rtol=1e-4, atol=1e-7) for a, b in pairs
    )


def _digest(value: Any) -> str:
    return blake2b(ascii(_essence(value)).encode(), digest_size=8).hexdigest()


def _essence(value: Any, depth: int = 0) -> Any:
    """What identifies an argument, in a form that is the same in a new process."""
    inner = partial(_essence, depth=depth + 1)
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, str | bytes | int | float | re.Pattern | None):
        return getattr(value, "pattern", value)
    if isinstance(value, pd.DataFrame | np.ndarray):
        return digests(value if value.ndim == 2 else np.reshape(value, (1, -1))).tolist()
    if depth > 5:
        return type(value).__name__
    if isinstance(value, list | tuple):
        return [inner(item) for item in value]
    if isinstance(value, dict):
        return sorted((str(name), inner(item)) for name, item in value.items())
    if isinstance(value, partial):
        return inner((value.func, value.args, value.keywords))
    if isinstance(value, MethodType):
        return value.__qualname__
    if isinstance(value, CodeType):
        return value.co_code, value.co_names, [_essence(constant, depth) for constant in value.co_consts]
    if isinstance(value, FunctionType):
        return (
            value.__name__,
            inner(value.__code__),
            inner((value.__defaults__, value.__kwdefaults__)),
            _captured(value),
        )
    # An object's settings are its public attributes. Those of a model or a torch module are not followed.
    public = {name: item for name, item in getattr(value, "__dict__", {}).items() if not name.startswith("_")}
    ours = type(value).__module__.startswith("xstab.") and not isinstance(value, Predictor)
    kept = {name: item for name, item in public.items() if ours or _is_scalar(item)}
    return getattr(value, "__qualname__", type(value).__name__), inner(kept)


def _captured(function: FunctionType) -> list[Any]:
    """The numbers and strings in a closure, except counters that the function itself advances."""
    written = {step.argval for step in dis.get_instructions(function) if step.opname == "STORE_DEREF"}
    cells = zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)
    return [cell.cell_contents for name, cell in cells if name not in written and _is_scalar(cell.cell_contents)]


def _is_scalar(value: Any) -> bool:
    return isinstance(value, str | int | float)
