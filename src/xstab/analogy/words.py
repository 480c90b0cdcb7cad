"""Small pieces of English that all the explanations use."""

import textwrap
from collections.abc import Hashable

import numpy as np
import pandas as pd

_LINE_LENGTH = 100
# From here on, six significant digits are a whole number, and more would turn into an exponent.
_LARGE = 1e5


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
