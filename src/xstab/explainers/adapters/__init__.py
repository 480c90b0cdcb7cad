"""Drive the real lime and shap packages, reproducibly: one folder a package."""

from xstab.explainers.adapters.lime.adapter import LimeAdapter
from xstab.explainers.adapters.shap.adapter import ShapAdapter

__all__ = ["LimeAdapter", "ShapAdapter"]
