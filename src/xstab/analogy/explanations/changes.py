"""How a change in one column reads."""

import pandas as pd

from xstab.analogy.cases.columns import Column
from xstab.analogy.words import show

_SECONDS = {"day": 86_400, "hour": 3_600, "minute": 60, "second": 1}


def change_text(column: Column, before: object, after: object, *, as_ratio: bool) -> str:
    """As in "income rises by 1,200"."""
    return f"{column.title} {_change(column, before, after, as_ratio)}"


def _change(column: Column, before: object, after: object, as_ratio: bool) -> str:
    stays = f"stays {show(after)}"
    goes = f"goes from {show(before)} to {show(after)}"
    if pd.isna(before) or pd.isna(after) or column.is_labelled:
        return stays if show(before) == show(after) else goes
    start, end = column.numbers(pd.Series([before, after], dtype=object))
    if start == end:
        return stays
    verb = "rises" if end > start else "falls"
    if as_ratio:
        return goes if start == 0 or end == 0 else f"{verb} by {_amount(100 * (end / start - 1))}%"
    if column.holds == "date":
        return f"is {_period(end - start)} {'later' if end > start else 'earlier'}"
    size = _period(end - start) if column.holds == "duration" else _amount(end - start)
    return f"{verb} by {size}"


def _amount(difference: float) -> str:
    """Three significant digits, and never an exponent."""
    size = abs(difference)
    return f"{size:,.0f}" if size >= 100 else f"{size:.3g}"


def _period(seconds: float) -> str:
    size = abs(seconds)
    unit = next((unit for unit, length in _SECONDS.items() if size >= length), "second")
    count = _amount(size / _SECONDS[unit])
    return f"{count} {unit}{'' if count == '1' else 's'}"
