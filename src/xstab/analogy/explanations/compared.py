"""The views that class analogies and preference analogies share."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import pandas as pd

from xstab.analogy.explanations.comparison import Comparison
from xstab.analogy.explanations.profiles import plot_profiles
from xstab.display import html

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@dataclass(frozen=True)
class Compared(ABC):
    """The views that every kind of analogy offers."""

    degree: float
    _comparison: Comparison = field(repr=False, compare=False)

    @property
    @abstractmethod
    def sentence(self) -> str:
        """The analogy in words, in the table's own names and units."""

    @property
    def feature_degrees(self) -> pd.Series:
        """The degree of each feature."""
        return self._comparison.feature_degrees()

    def to_frame(self) -> pd.DataFrame:
        """One row a feature: the values of a, b, c and d, and their degree."""
        return self._comparison.to_frame()

    def plot(self, ax: Axes | None = None) -> Axes:
        """Draw the profiles of a and b on the left, and those of c and d on the right, and return the axes."""
        return plot_profiles(self._comparison, self.degree, ax)

    def __str__(self) -> str:
        return self.sentence

    def _repr_html_(self) -> str:
        return html.view(html.paragraphs([self.sentence]), self._comparison.to_html())
