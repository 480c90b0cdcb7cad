"""Shapley values of a sum of trees: by shap where that is exact and quick, and otherwise leaf by leaf."""

from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple, TypeAlias

import numpy as np
from scipy import special

from xstab.explainers.trees.forest import Forest
from xstab.explainers.trees.thresholds import ThresholdShap

#: From numbers by (row, column of the forest) to scores by (row, player).
Method: TypeAlias = Callable[[np.ndarray], np.ndarray]

# Closer log-odds than this leave a difference quotient to rounding, so the tangent stands in.
_SAME_LOG_ODDS = 1e-8
_ONE_ROW = np.ones(1)


class Rows(NamedTuple):
    """Rows as the trees see them."""

    numbers: np.ndarray  # (row, column of the forest)
    #: The model's own raw output for each.
    raw: np.ndarray


class Interventional:
    """Scores against a weighted background.

    With `in_probability`, the log-odds scores against each background row are stretched to the change in
    probability, as in shap.
    """

    def __init__(self, forest: Forest, background: Rows, weights: np.ndarray, *, in_probability: bool) -> None:
        self._forest = forest
        self._background = background
        self._weights = weights
        self._in_probability = in_probability
        #: The explained output for each background row.
        self.baselines = special.expit(background.raw) if in_probability else background.raw

    def scores(self, rows: Rows) -> np.ndarray:
        """By (row, player)."""
        if not self._in_probability or ThresholdShap.suits(self._forest, self._weights):
            return self._method(rows.numbers)
        # Setting shap up for each row would take longer than scoring it.
        methods = (_leaf_shap(self._forest, numbers[None], _ONE_ROW) for numbers in rows.numbers)
        return np.array([self._weights @ self._swapped(*pair) for pair in zip(methods, rows.raw, strict=True)])

    def scores_by_background_row(self, row: Rows) -> np.ndarray:
        """The scores of one row against each background row alone, by (background row, player)."""
        return self._swapped(method_for(self._forest, row.numbers, _ONE_ROW), row.raw[0])

    @cached_property
    def _method(self) -> Method:
        if self._in_probability:
            return ThresholdShap(self._forest, self._background.numbers, mean_log_odds=self._background.raw.mean())
        return method_for(self._forest, self._background.numbers, self._weights)

    def _swapped(self, against_the_row: Method, raw: float) -> np.ndarray:
        """Swapping a row and its background only changes the scores' sign, so one call serves all background rows."""
        values = 0 - against_the_row(self._background.numbers)  # Unlike negation, this leaves no -0.
        if not self._in_probability:
            return values
        gaps = raw - self._background.raw
        tangents = self.baselines * (1 - self.baselines)
        slopes = np.divide(special.expit(raw) - self.baselines, gaps, out=tangents, where=np.abs(gaps) > _SAME_LOG_ODDS)
        return values * slopes[:, None]


def method_for(forest: Forest, background: np.ndarray | None, weights: np.ndarray | None) -> Method:
    """Without a background, the scores are path-dependent."""
    if ThresholdShap.suits(forest, weights):
        return ThresholdShap(forest, background)
    return _leaf_shap(forest, background, weights)


def _leaf_shap(forest: Forest, background: np.ndarray | None, weights: np.ndarray | None) -> Method:
    from xstab.explainers.trees.leaves import LeafShap  # numba takes a second to load.

    return LeafShap(forest, background, weights)
