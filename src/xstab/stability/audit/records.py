"""What an audit measured, as plain data. Every verdict, table and plot is derived from these."""

from dataclasses import dataclass
from typing import Any

import numpy as np

RESEED, INPUT, OUTPUT, SHARED_OUTPUT = "reseed", "input", "output (independent)", "output (shared)"


@dataclass(frozen=True)
class Settings:
    explainers: tuple[str, ...]
    #: Whether each explainer becomes exact at a budget of 2 ** features.
    enumerates: tuple[bool, ...]
    input_noise: str
    input_levels: tuple[float, ...]
    output_levels: tuple[float, ...]
    clip: bool
    repeats: int
    k: int
    by: str
    tolerance: float
    seed: int
    #: What came before the inputs (choosing the levels, an inconclusive first pass) cost, and warned of.
    n_queries: int
    warnings: tuple[str, ...]

    @property
    def arms(self) -> list[tuple[str, float]]:
        """Each (source, level) that is compared with the clean run."""
        outputs = [(source, level) for source in (OUTPUT, SHARED_OUTPUT) for level in self.output_levels]
        return [(RESEED, 0.0), *((INPUT, level) for level in self.input_levels), *outputs]

    @property
    def draws(self) -> list[np.ndarray]:
        """The seeds that share each draw of the noise: two a draw, and three for one if `repeats` is odd."""
        return np.array_split(np.arange(self.repeats), self.repeats // 2)


@dataclass(frozen=True, eq=False)
class Record:
    """Everything about one input. Scores are NaN where an explainer left a feature out."""

    position: int
    features: tuple[str, ...]
    text: str | None
    spans: np.ndarray | None
    label: int
    label_name: Any
    constant: bool
    clean: np.ndarray  # (explainer, seed, feature)
    noisy: np.ndarray  # (explainer, input level, seed, feature)
    measures: np.ndarray  # (explainer, arm, measure), the mean over seeds
    flip_rates: np.ndarray  # (arm,)
    accuracies: np.ndarray  # (arm,)
    budgets: np.ndarray  # (explainer,)
    condition_numbers: np.ndarray  # (explainer,)
    n_queries: int
    warnings: tuple[str, ...]

    def __post_init__(self) -> None:
        for value in vars(self).values():
            if isinstance(value, np.ndarray):
                value.setflags(write=False)


@dataclass(frozen=True)
class Omission:
    """An input without results: `skipped` if it has nothing to explain, and otherwise it failed."""

    position: int
    reason: str
    skipped: bool


def mean_of_known(values: np.ndarray, axis: int = 0) -> np.ndarray:
    """The mean without NaN; NaN, and no warning, where nothing is known."""
    known = (~np.isnan(values)).sum(axis=axis)
    return np.where(known, np.nansum(values, axis=axis) / np.maximum(known, 1), np.nan)
