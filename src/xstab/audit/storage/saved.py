"""A saved audit: one JSON object, whose parts are written a few inputs at a time."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from xstab.audit.records import Block, Omission
from xstab.audit.settings import Settings
from xstab.audit.storage import earlier
from xstab.audit.storage.format import (
    AUDIT,
    VERSION,
    deflated,
    envelope,
    from_plain,
    inflated,
    parsed,
    sealed,
    unsealed,
    write_atomically,
)

# Saving takes a few times the memory of one part.
_INPUTS_A_PART = 100


class Saved(NamedTuple):
    settings: Settings
    blocks: tuple[Block, ...]
    omissions: tuple[Omission, ...]


def save(path: Path, audit: Saved) -> None:
    write_atomically(path, _pieces(audit))


def _pieces(audit: Saved) -> Iterator[str]:
    n_inputs = sum(map(len, audit.blocks))
    head = sealed({"settings": audit.settings, "omissions": audit.omissions, "n_inputs": n_inputs})
    yield json.dumps(envelope(AUDIT) | head, allow_nan=False).removesuffix("}") + ', "blocks": ['
    separator = ""
    for block in audit.blocks:
        for start in range(0, len(block), _INPUTS_A_PART):
            part = block.take(range(len(block))[start : start + _INPUTS_A_PART])
            yield f"{separator}\n{json.dumps(sealed(deflated(part)))}"
            separator = ","
    yield "\n]}\n"


def load(path: Path) -> Saved:
    with parsed(AUDIT, path.read_bytes(), path) as document:
        head = unsealed(document)
        omissions = tuple(from_plain(Omission, omission) for omission in head["omissions"])
        if document["version"] == VERSION:
            blocks = tuple(inflated(Block, unsealed(part)) for part in document["blocks"])
            if sum(map(len, blocks)) != head["n_inputs"]:
                raise ValueError("some of its inputs are missing")
            return Saved(from_plain(Settings, head["settings"]), blocks, omissions)
        settings = earlier.read_settings(head["settings"])
        blocks = ()
        for record in head["records"]:
            block, settings = earlier.read_record(document["version"], record, settings)
            blocks += (block,)
        return Saved(earlier.completed(settings, blocks), blocks, omissions)
