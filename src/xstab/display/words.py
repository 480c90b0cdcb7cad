"""Figures and lists as a sentence writes them."""

from collections.abc import Sequence

import numpy as np

# The digits of an upper end beyond this only say that there were too few inputs.
_BOUNDLESS = 5.0


def percent(share: float) -> str:
    """Whole percents, except where those would show a small change as none, or a near miss as a hit."""
    if np.isnan(share):
        return "–"
    if np.isinf(share):
        return "∞"
    if 0 < share < 0.0005:
        return "<0.1%"
    return f"{share:.1%}" if 0 < share < 0.0995 or 0.995 <= share < 0.9995 else f"{share:,.0%}"


def span(low: float, high: float) -> str:
    end = f"over {percent(_BOUNDLESS)}" if low < _BOUNDLESS < high < np.inf else percent(high)
    return f"{percent(low)} to {end}"


def count(n: int, noun: str) -> str:
    return f"1 {noun}" if n == 1 else f"{n:,} {noun}s"


def listed(items: Sequence[str]) -> str:
    *most, last = items
    return f"{', '.join(most)} and {last}" if most else last


def quoted(names: Sequence[object]) -> str:
    return listed([f"“{name}”" for name in names])


def sentence_case(text: str) -> str:
    return text[:1].upper() + text[1:]
