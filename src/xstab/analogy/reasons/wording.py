"""The user's words for rows, columns and values."""

import re
from collections.abc import Hashable, Mapping
from typing import TypeAlias

import numpy as np
import pandas as pd

from xstab.analogy.cases.encoding import Encoding
from xstab.analogy.words import show

#: How a column's values read: a template such as "{} months" or "{:.1%}", or a word for each label.
Values: TypeAlias = str | Mapping[Hashable, str]
#: For some columns, what to call them, alone or with their `Values`.
Names: TypeAlias = Mapping[Hashable, str | tuple[str, Values]]

_FIELD = re.compile(r"\{(?::([^{}]*))?\}")
# Below this a whole number may be a year, which takes no separator.
_SEPARATED_FROM = 10_000


class Wording:
    def __init__(self, encoding: Encoding, names: Names | None, noun: str | None) -> None:
        if noun is not None and not (isinstance(noun, str) and noun.strip()):
            raise ValueError(f'noun must be a word for one row, such as "loan"; got {noun!r}.')
        if names is not None and not isinstance(names, Mapping):
            raise ValueError(f'names must map columns to words, such as {{"dur": "the duration"}}; got {names!r}.')
        self.noun = noun
        self.titles = [column.title for column in encoding.columns]
        self._values: list[Values] = ["{}"] * len(self.titles)
        labels = list(encoding.frame.columns)
        for label, name in (names or {}).items():
            if label not in labels:
                raise ValueError(f"names has {label!r}, but the columns are {labels}.")
            f = labels.index(label)
            self.titles[f], self._values[f] = _as_name(label, name)

    def values(self, f: int, first: object, second: object) -> tuple[str, str]:
        """Two different cells of a column, with as many digits as it takes to tell them apart."""
        texts = self._worded(f, first), self._worded(f, second)
        if texts[0] == texts[1] and isinstance(first, float | np.floating):
            return str(first), str(second)
        return texts

    def _worded(self, f: int, cell: object) -> str:
        values = self._values[f]
        if pd.isna(cell):
            return show(cell)
        if isinstance(values, Mapping):
            return str(values.get(cell, _cell(cell)))
        try:
            return _FIELD.sub(lambda field: format(cell, field[1]) if field[1] else _cell(cell), values)
        except (TypeError, ValueError) as error:
            raise ValueError(f"The template {values!r} in names does not fit the value {cell!r}. Use {{}}.") from error


def _cell(cell: object) -> str:
    is_number = isinstance(cell, int | float | np.integer | np.floating)
    if is_number and abs(float(cell)) >= _SEPARATED_FROM:  # type: ignore[arg-type]
        return f"{cell:,.2f}".removesuffix(".00")
    return show(cell).strip()


def _as_name(label: Hashable, name: object) -> tuple[str, Values]:
    if isinstance(name, str):
        return name, "{}"
    if isinstance(name, tuple | list) and len(name) == 2 and isinstance(name[0], str):
        title, values = name
        if isinstance(values, Mapping) or (isinstance(values, str) and _FIELD.search(values)):
            return title, values
    raise ValueError(
        f'names[{label!r}] must be a name, or a pair such as ("the duration", "{{}} months") or '
        f'("the account", {{"A11": "overdrawn"}}); got {name!r}.'
    )
