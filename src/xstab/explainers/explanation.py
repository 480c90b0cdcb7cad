"""The result of explaining one prediction."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from xstab._checks import one_of, whole_number
from xstab.display import html, plots
from xstab.display.views import View
from xstab.display.views.text import gaps_around
from xstab.metrics.measures import RANKINGS

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@dataclass(frozen=True, eq=False, repr=False)
class Explanation:
    """A score for each word or column of one input.

    Attributes
    ----------
    features : tuple of str
        The words or columns, in the input's order. A repeated word appears once for each position.
    values : ndarray
        Their scores. NaN marks a feature that the explainer left out.
    stderr : ndarray
        The sampling error of each score, such that ±1.96 of it is a 95% interval. It is 0 for exact values,
        and NaN where the explainer gives none.
    label : int
        The column of the explained class.
    label_name : object
        The model's name for that class, or None.
    probability : float
        The model's probability of that class for the whole input.
    n_queries : int
        How many inputs the model really evaluated.
    explainer : str
    condition_number : float
        κ of the linear system that was solved, or NaN if there was none.
    text : str or None
        The text, if the input is one.
    spans : ndarray or None
        Each word's (start, end) in the text.
    """

    features: tuple[str, ...]
    values: np.ndarray
    stderr: np.ndarray
    label: int
    label_name: Any
    probability: float
    n_queries: int
    explainer: str
    condition_number: float = np.nan
    text: str | None = None
    spans: np.ndarray | None = None
    prediction: float = np.nan
    baseline: float = np.nan
    background_stderr: np.ndarray | None = None
    scale: str | None = None
    view: View | None = None
    task: str = "classification"

    def __post_init__(self) -> None:
        for name, dtype in (("values", float), ("stderr", float), ("spans", int), ("background_stderr", float)):
            if getattr(self, name) is not None:
                array: np.ndarray = np.array(getattr(self, name), dtype)
                array.setflags(write=False)
                object.__setattr__(self, name, array)

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self.__post_init__()  # Pickling and copying make arrays writeable again.

    def top(self, k: int = 5, *, by: str = "value") -> list[tuple[str, float]]:
        """The k highest (feature, score) pairs, by signed "value" or by "magnitude"."""
        return [(self.features[i], float(self.values[i])) for i in self._ranked(k, by)]

    def to_frame(self) -> pd.DataFrame:
        """One row a feature, in the input's order."""
        return pd.DataFrame({"feature": self.features, "value": self.values, "stderr": self.stderr})

    def plot(self, k: int = 15, *, ax: Axes | None = None) -> Axes:
        """Bars for the k scores of largest magnitude, with 95% intervals."""
        shown = self._ranked(k, "magnitude")
        errors = 1.96 * self.stderr[shown]
        ax = plots.score_bars([self.features[i] for i in shown], self.values[shown], errors, ax)
        ax.set_xlabel(f"Score for {plots.plain(self.class_title)}" + ", with 95% interval" * int((errors > 0).any()))
        ax.set_title(plots.plain(self.explainer, 60), loc="left")
        return ax

    @property
    def class_title(self) -> str:
        return class_title(self.label, self.label_name)

    def __repr__(self) -> str:
        table = self.to_frame().iloc[self._ranked(10, "magnitude")].to_string(float_format="{:.4f}".format)
        return f"{self._title()}\n{table}" + f"\n… and {len(self.values) - 10} more" * (len(self.values) > 10)

    def _repr_html_(self) -> str:
        return html.view(
            html.paragraphs([self._title()]),
            shaded(self.features, self.text, self.spans, self.values, self.stderr),
            html.paragraphs([LEGEND], "note"),
            html.table(self.to_frame().iloc[self._ranked(10, "magnitude")]),
        )

    def _title(self) -> str:
        return f"{self.explainer} for {self.class_title} (p = {self.probability:.3f}), from {self.n_queries:,} queries"

    def _ranked(self, k: int, by: str) -> np.ndarray:
        keys = np.abs(self.values) if one_of("by", by, RANKINGS) == "magnitude" else self.values
        return np.argsort(-keys, kind="stable")[: min(whole_number("k", k), int(np.isfinite(keys).sum()))]


LEGEND = "Blue speaks for the class, orange italics against it. A dashed outline means that even the sign is uncertain."


def class_title(label: int, name: Any) -> str:
    return f"class {label if name is None else name}"


def shaded(names: tuple[str, ...], text: str | None, spans: Any, values: np.ndarray, stderr: np.ndarray) -> str:
    """The text, or the column names, shaded by score."""
    gaps = ["", *["  "] * (len(names) - 1), ""] if text is None else gaps_around(text, np.asarray(spans))
    return html.scored(names, gaps, values, np.abs(values) < 1.96 * stderr)
