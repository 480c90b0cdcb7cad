"""The user's `exclude`, `only` and `names`, which reason codes and analogies read alike."""

import re
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np
import pandas as pd

#: One column's label, or several.
Selection: TypeAlias = Hashable | Iterable[Hashable]
#: How a column's values read: a template such as "{} months" or "{:.1%}", or a word for each label.
Values: TypeAlias = str | Mapping[Hashable, str]
#: For some columns, what to call them, alone or with their `Values`.
Names: TypeAlias = Mapping[Hashable, str | tuple[str, Values]]

_FIELD = re.compile(r"\{(?::([^{}]*))?\}")
_LISTED = 30  # Enough to spot a misspelling, and few enough to read.


class Name(NamedTuple):
    """What to call a column, and its values if the user says how."""

    title: str
    values: Values | None = None

    def worded(self, cell: object, plain: str) -> str:
        """A value in the user's words. `plain` is how it reads without them."""
        if self.values is None or pd.isna(cell):
            return plain
        if isinstance(self.values, Mapping):
            return str(self.values.get(cell, plain))
        try:
            return _FIELD.sub(lambda field: format(cell, field[1]) if field[1] else plain, self.values)
        except (TypeError, ValueError) as error:
            raise ValueError(
                f"The template {self.values!r} in names does not fit the value {cell!r}. Use {{}}."
            ) from error


def selected(argument: str, selection: Selection, labels: Sequence[Hashable], titles: Sequence[str]) -> np.ndarray:
    """For each column, whether the user's `argument` names it: by its label, or by the title that results give it."""
    wanted = list(selection) if isinstance(selection, Iterable) and not isinstance(selection, str) else [selection]
    is_selected = np.zeros(len(labels), bool)
    is_selected[_places(argument, [label for label in wanted if label is not None], labels, titles)] = True
    return is_selected


def read_names(names: Names | None, labels: Sequence[Hashable], titles: Sequence[str]) -> list[Name]:
    """Each column's `Name`. One that the user leaves out keeps its title."""
    if names is None:
        names = {}
    if not isinstance(names, Mapping):
        raise ValueError(f'names must map columns to words, such as {{"dur": "the duration"}}; got {names!r}.')
    read = [Name(title) for title in titles]
    for place, (label, name) in zip(_places("names", list(names), labels, titles), names.items(), strict=True):
        read[place] = _as_name(label, name)
    return read


def _places(argument: str, wanted: Sequence[Hashable], labels: Sequence[Hashable], titles: Sequence[str]) -> list[int]:
    places: dict[Hashable, int] = {title: place for place, title in enumerate(titles)}
    places |= {label: place for place, label in enumerate(labels)}
    for label in wanted:
        if not isinstance(label, Hashable) or label not in places:
            more = f" and {len(labels) - _LISTED:,} more" if len(labels) > _LISTED else ""
            raise ValueError(f"{argument} has {label!r}, but the columns are {list(labels[:_LISTED])}{more}.")
    return [places[label] for label in wanted]


def _as_name(label: Hashable, name: object) -> Name:
    if isinstance(name, str):
        return Name(name)
    if isinstance(name, tuple | list) and len(name) == 2 and isinstance(name[0], str):
        title, values = name
        if isinstance(values, Mapping) or (isinstance(values, str) and _FIELD.search(values)):
            return Name(title, values)
    raise ValueError(
        f'names[{label!r}] must be a name, or a pair such as ("the duration", "{{}} months") or '
        f'("the account", {{"A11": "overdrawn"}}); got {name!r}.'
    )
