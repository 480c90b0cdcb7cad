"""A table row: each column with its value."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd

from xstab.display import html, plots
from xstab.display.views.view import View

# A longer value, such as a free text, would crowd out the scores.
_VALUE_WIDTH = 80
# From here on, four significant digits would need an exponent.
_LARGE = 1000
_HUGE = 1e15


@dataclass(frozen=True)
class RowView(View):
    """Columns with their `values`, as text."""

    values: tuple[str, ...]

    @property
    def labels(self) -> tuple[str, ...]:
        return tuple(f"{name} = {value}" for name, value in zip(self.names, self.values, strict=True))

    def short_labels(self, width: int) -> list[str]:
        """A long name gives way, so that the value still shows."""
        labels = []
        for name, value in zip(self.names, self.values, strict=True):
            ending = f" = {value}"
            short_name = plots.one_line(name, max(width - len(ending), width // 2))
            labels.append(plots.one_line(short_name + ending, width))
        return labels

    def take(self, order: np.ndarray) -> Self:
        return replace(super().take(order), values=tuple(self.values[j] for j in order.tolist()))

    def html(self, scores: np.ndarray, stderr: np.ndarray | None = None, *, k: int = 10) -> str:
        return html.score_table({"feature": self.names, "value": self.values}, scores, stderr, k)


def show(value: object) -> str:
    """A cell as a person would write it."""
    if pd.isna(value) is True:
        return "missing"
    if isinstance(value, float | np.floating):
        return f"{value:.0f}" if _LARGE <= abs(float(value)) < _HUGE else f"{value:.4g}"
    if isinstance(value, pd.Timestamp) and value == value.normalize():
        return str(value.date())
    text = str(value)
    return text if len(text) <= _VALUE_WIDTH else text[: _VALUE_WIDTH - 1] + "…"
