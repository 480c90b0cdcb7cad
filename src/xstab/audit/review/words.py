"""How a review names sources and shows inputs."""

from xstab.audit.records import BACKGROUND, INPUT, RESEED, Record
from xstab.display.views import TextView, View

# Each holds the source's name in `Audit.sources`, or is close to it.
_SOURCES = {RESEED: "reseeding", BACKGROUND: "another background", INPUT: "input noise"}


def source_words(source: str) -> str:
    return _SOURCES.get(source, source)


def input_words(record: Record) -> str:
    return f"Input {record.position}" if record.name is None else f"Row {record.name}"


def view_of(record: Record) -> View:
    if record.view is not None:
        return View.from_plain(record.view)
    # Files of version 1 hold a text, but no view.
    if record.text is not None and record.spans is not None:
        return TextView.of(record.text, record.spans)
    return View(record.features)
