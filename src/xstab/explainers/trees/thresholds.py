"""shap's own TreeSHAP, for the trees and backgrounds on which it is exact."""

from functools import partial
from itertools import pairwise

import numpy as np

from xstab._utils.checks import require
from xstab.explainers.trees.forest import Forest

# shap samples a larger background without a word, and its cost grows with every row.
_MAX_BACKGROUND = 100
# Beyond these, shap's 16-bit node numbers and 32-bit binomial coefficients overflow.
_MAX_NODES = 2**15 - 1
_MAX_DEPTH = 28


class ThresholdShap:
    """Scores by (row, player), against a background or else path-dependent.

    shap rounds thresholds to 32 bits, which sends close or large numbers the wrong way. It gets their ranks instead.
    Given the background's `mean_log_odds`, the scores are in probability.
    """

    def __init__(self, forest: Forest, background: np.ndarray | None, mean_log_odds: float | None = None) -> None:
        self._order = np.argsort(forest.players)
        ranks = np.zeros(len(forest.left))
        self._thresholds = []
        for column in range(len(forest.columns)):
            nodes = (forest.column == column) & (forest.left >= 0)
            thresholds, ranks[nodes] = np.unique(forest.threshold[nodes], return_inverse=True)
            self._thresholds.append(thresholds)
        arrays = {
            "children_left": forest.left,
            "children_right": forest.right,
            "children_default": np.where(forest.missing_left, forest.left, forest.right),
            "features": np.where(forest.left >= 0, forest.column, -1),
            "thresholds": ranks,
            "values": forest.value[:, None],
            "node_sample_weight": forest.cover,
        }
        trees = [{name: a[start:end].copy() for name, a in arrays.items()} for start, end in pairwise(forest.starts)]
        explainer_of = partial(
            require("shap", "shap").TreeExplainer,
            data=None if background is None else self._ranked(background),
            feature_perturbation="tree_path_dependent" if background is None else "interventional",
        )
        self._explainer = explainer_of({"trees": trees})
        if mean_log_odds is not None:
            constant = mean_log_odds - self._explainer.expected_value
            model = {"trees": trees, "base_offset": constant, "tree_output": "log_odds"}
            self._explainer = explainer_of(model, model_output="probability")

    @staticmethod
    def suits(forest: Forest, weights: np.ndarray | None) -> bool:
        """`weights` are those of the background's rows, if there is one."""
        plain_background = weights is None or (len(weights) <= _MAX_BACKGROUND and np.ptp(weights) == 0)
        small = np.diff(forest.starts).max() <= _MAX_NODES and 0 < forest.depth <= _MAX_DEPTH
        return bool(plain_background and small and forest.has_only_thresholds)

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        return self._explainer.shap_values(self._ranked(rows), check_additivity=False)[:, self._order]

    def _ranked(self, rows: np.ndarray) -> np.ndarray:
        ranks = [thresholds.searchsorted(column) for thresholds, column in zip(self._thresholds, rows.T, strict=True)]
        return np.where(np.isnan(rows), np.nan, np.column_stack(ranks)).copy(order="C")
