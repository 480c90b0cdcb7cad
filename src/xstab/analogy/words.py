"""How rows, values and degrees read in a sentence."""

import math
import re
import textwrap
import unicodedata
from collections.abc import Hashable, Sequence
from typing import TypeGuard

import numpy as np
import pandas as pd

from xstab.display.names import Name

_LINE_LENGTH = 100
# From here on, six significant digits are a whole number, and more would turn into an exponent.
_LARGE = 1e5
# Below this a whole number may be a year, which takes no separator.
_SEPARATED_FROM = 10_000
# A reader takes in three significant digits. Seventeen tell any two floats apart.
_DIGITS = 3
_ALL_DIGITS = 17
_CENTS = 2
_PLAIN_FROM = 1e-4  # Smaller numbers get an exponent, as Python gives them.
_SINGLE_PRECISION = 1e-7
_NUMBER = re.compile(r"\d[\d,]*\.?\d*(?:e[-+]?\d+)?")
# The first plural after the value in a template.
_PLURAL = re.compile(r"(\}.*?)\b(people|children|feet|[a-z]{2,}[^\Wsui]s)\b")
_IRREGULAR = {"people": "person", "children": "child", "feet": "foot", "series": "series", "calories": "calorie"}


def show(value: object) -> str:
    """A cell as a reader would write it."""
    if pd.isna(value):
        return "missing"
    if isinstance(value, float | np.floating):
        return f"{value:,.0f}" if abs(float(value)) >= _LARGE else f"{value:.6g}"
    return str(value).removesuffix(" 00:00:00")


def row_name(label: Hashable, noun: str | None = None) -> str:
    """What a sentence calls the row with this index label. Text needs no noun before it."""
    if isinstance(label, str) and noun is None:
        return label
    parts = label if isinstance(label, tuple) else (label,)
    return f"{noun or 'row'} {'/'.join(map(show, parts))}"


def item_name(item: object, fallback: str, noun: str | None = None) -> str:
    """What a sentence calls a row that the user passed: by its label if it has one."""
    if isinstance(item, pd.Series) and item.name is not None:
        return row_name(item.name, noun)
    # A frame made for the purpose has the index 0, which names nothing.
    if isinstance(item, pd.DataFrame) and isinstance(item.index[0], str):
        return row_name(item.index[0], noun)
    return fallback


def degree_text(degree: float) -> str:
    """Four decimals, and 1 only for a perfect analogy."""
    return "1" if degree == 1 else f"{min(degree, 0.9999):.4f}"


def wrapped(*paragraphs: str) -> str:
    """Paragraphs for a terminal."""
    return "\n\n".join(textwrap.fill(text, _LINE_LENGTH, break_on_hyphens=False) for text in paragraphs)


def bullet(text: str) -> str:
    return textwrap.fill(text, _LINE_LENGTH, initial_indent="- ", subsequent_indent="  ", break_on_hyphens=False)


def opening(name: str, noun: str | None = None) -> str:
    """Start a sentence with a case's name. Only xstab's words are capitalised, never a label such as a85."""
    ours = (f"{noun or 'row'} ", "this ", "the ")
    return name[0].upper() + name[1:] if name.startswith(ours) else name


def worded_values(name: Name, cells: Sequence[object], in_full: Sequence[object] = ()) -> tuple[str, ...]:
    """Pairs of cells of a column, written alike, with the digits that tell each pair apart and give some `in_full`."""
    separated = any(_is_number(cell) and abs(cell) >= _SEPARATED_FROM for cell in cells)
    for digits in range(_DIGITS, _ALL_DIGITS + 1):
        plain = tuple(_rounded(cell, digits, separated) for cell in cells)
        if _tell_apart(plain, cells) and all(_holds(_rounded(cell, digits, False), cell) for cell in in_full):
            break
    texts = tuple(_worded(name, cell, text) for cell, text in zip(cells, plain, strict=True))
    # A template may round two values into one.
    return texts if _tell_apart(texts, cells) else plain


def prints_in_full(name: Name, cell: object) -> bool:
    """Whether the user's template, such as "{:.0%}", leaves this value unrounded."""
    return name.values is None or _holds(name.worded(cell, str(cell)), cell)


def _holds(text: str, cell: object) -> bool:
    """Whether the text has the number, or its percentage. Anything else is printed whole."""
    if not _is_number(cell):
        return True
    printed = [float(number.replace(",", "")) for number in _NUMBER.findall(text)]
    sizes = (abs(float(cell)), 100 * abs(float(cell)))
    return any(math.isclose(number, size, rel_tol=_SINGLE_PRECISION) for number in printed for size in sizes)


def _worded(name: Name, cell: object, plain: str) -> str:
    """As the name words it, but "1 month" and "-€5" for the templates "{} months" and "€{}"."""
    if not isinstance(name.values, str) or not _is_number(cell):
        return name.worded(cell, plain)
    if cell < 0 and unicodedata.category(name.values[0]) == "Sc":  # A currency's symbol.
        return "-" + _worded(name, -cell, plain.removeprefix("-"))
    if _NUMBER.findall(name.worded(cell, plain))[:1] == ["1"]:
        name = name._replace(values=_PLURAL.sub(lambda found: found[1] + _singular(found[2]), name.values, count=1))
    return name.worded(cell, plain)


def _singular(plural: str) -> str:
    if plural in _IRREGULAR:
        return _IRREGULAR[plural]
    if plural.endswith("ies"):
        return plural[:-3] + "y"
    return plural[:-2] if plural.endswith(("ches", "shes", "sses", "xes")) else plural[:-1]


def _tell_apart(texts: Sequence[str], cells: Sequence[object]) -> bool:
    """Whether the texts of each pair differ, unless a value is missing from it."""
    pairs = zip(texts[::2], texts[1::2], cells[::2], strict=True)
    return all(first != second or pd.isna(cell) for first, second, cell in pairs)


def _is_number(cell: object) -> TypeGuard[float]:
    return isinstance(cell, int | float | np.integer | np.floating) and not isinstance(cell, bool) and pd.notna(cell)


def _rounded(cell: object, digits: int, separated: bool) -> str:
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
