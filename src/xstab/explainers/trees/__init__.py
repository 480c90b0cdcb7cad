"""Exact Shapley values of tree ensembles.

`explainer` is the entry. `ensemble` reads a model through `pipeline` and one file a library into a `forest`, `engine`
scores that, and `fitted` checks the scores against the model.
"""

from xstab.explainers.trees.explainer import TreeShap
from xstab.explainers.trees.forest import UnreadableTrees

__all__ = ["TreeShap", "UnreadableTrees"]
