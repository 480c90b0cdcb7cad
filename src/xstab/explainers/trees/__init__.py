"""TreeSHAP on the user's own columns and the explained class.

`batches` turns games into tables, `fitted` reads a model through `pipeline` and `libraries`, and `engine` scores
its trees: by shap in `thresholds`, or in `leaves` where shap cannot.
"""

from xstab.explainers.trees.batches import explain_many, explain_one

__all__ = ["explain_many", "explain_one"]
