"""Drive the real lime and shap packages, reproducibly, with their defaults."""

from xstab.explainers.adapters.lime import LimeAdapter
from xstab.explainers.adapters.shap import ShapAdapter

__all__ = ["LimeAdapter", "ShapAdapter"]
