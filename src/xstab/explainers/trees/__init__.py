"""Exact Shapley values of tree ensembles."""

from xstab.explainers.trees.explainer import TreeShap, UnreadableTrees, explain_many, explain_one

__all__ = ["TreeShap", "UnreadableTrees", "explain_many", "explain_one"]
