"""TreeSHAP on the user's own columns and the explained class, for many games at once."""

from xstab.explainers.adapters.shap.trees.batches import explain_trees

__all__ = ["explain_trees"]
