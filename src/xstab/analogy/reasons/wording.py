"""The user's words for rows, columns and values."""

import math
import re
from collections.abc import Hashable, Mapping, Sequence
from typing import TypeAlias, TypeGuard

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
# A reader takes in three significant digits. Seventeen tell any two floats apart.
_DIGITS = 3
_ALL_DIGITS = 17
_CENTS = 2
_PLAIN_FROM = 1e-4  # Smaller numbers get an exponent, as Python gives them.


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

    def values(self, f: int, cells: Sequence[object]) -> tuple[str, ...]:
        """Pairs of different cells of a column, written alike, with as many digits as it takes to tell a pair apart."""
        separated = any(_is_number(cell) and abs(cell) >= _SEPARATED_FROM for cell in cells)
        for digits in range(_DIGITS, _ALL_DIGITS + 1):
            plain = [_cell(cell, digits, separated) for cell in cells]
            if _pairs_differ(plain):
                break
        texts = tuple(self._worded(f, cell, text) for cell, text in zip(cells, plain, strict=True))
        # A template may round two values into one.
        return texts if _pairs_differ(texts) else tuple(plain)

    def _worded(self, f: int, cell: object, plain: str) -> str:
        values = self._values[f]
        if pd.isna(cell):
            return plain
        if isinstance(values, Mapping):
            return str(values.get(cell, plain))
        try:
            return _FIELD.sub(lambda field: format(cell, field[1]) if field[1] else plain, values)
        except (TypeError, ValueError) as error:
            raise ValueError(f"The template {values!r} in names does not fit the value {cell!r}. Use {{}}.") from error


def _pairs_differ(texts: Sequence[str]) -> bool:
    return all(first != second for first, second in zip(texts[::2], texts[1::2], strict=True))


def _is_number(cell: object) -> TypeGuard[float]:
    return isinstance(cell, int | float | np.integer | np.floating) and not isinstance(cell, bool) and pd.notna(cell)


def _cell(cell: object, digits: int, separated: bool) -> str:
    """A number is rounded to `digits` significant digits, but keeps its whole part and its cents."""
    if not _is_number(cell):
        return show(cell).strip()
    separator = "," if separated else ""
    if cell == int(cell):
        return f"{int(cell):{separator}}"
    if abs(cell) < _PLAIN_FROM:
        return f"{cell:.{digits}g}"
    decimals = max(digits - 1 - math.floor(math.log10(abs(cell))), _CENTS)
    return f"{cell:{separator}.{decimals}f}".rstrip("0").removesuffix(".")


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
