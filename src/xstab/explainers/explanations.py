"""The result of explaining many predictions."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from xstab._utils.tables import Table
from xstab._utils.types import Label
from xstab.explainers.explanation import Explanation


@dataclass(frozen=True, eq=False, repr=False)
class Explanations:
    """The scores of many inputs. ``explanations[i]`` is the `Explanation` of the input at position i."""

    features: tuple[str, ...] | None
    values: np.ndarray | tuple[np.ndarray, ...]
    stderr: np.ndarray | tuple[np.ndarray, ...]
    labels: np.ndarray
    class_names: tuple[Label, ...] | None
    predictions: np.ndarray
    baselines: np.ndarray
    index: pd.Index
    scale: str | None
    explainer: str
    task: str
    n_queries: int
    data: Table | None
    _each: Sequence[Explanation] | Callable[[int], Explanation]

    def __len__(self) -> int:
        return len(self.index)

    def __getitem__(self, position: int) -> Explanation:
        position = range(len(self))[position]
        return self._each(position) if callable(self._each) else self._each[position]

    def to_frame(self) -> pd.DataFrame:
        """The scores, with the inputs' index and one column a feature."""
        return pd.DataFrame(self.values, index=self.index, columns=self.features)
