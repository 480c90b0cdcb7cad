"""Explainers: one file a method, adapters for the lime and shap packages, and `explain` to run any of them."""

from xstab.explainers.adapters import LimeAdapter, ShapAdapter
from xstab.explainers.background import BackgroundShapley
from xstab.explainers.design import Native
from xstab.explainers.exact import ExactShapley
from xstab.explainers.explanation import Explanation
from xstab.explainers.explanations import Explanations
from xstab.explainers.gradients import CaptumAdapter
from xstab.explainers.kernel import KernelShap
from xstab.explainers.lime import Lime
from xstab.explainers.linear import LinearShap
from xstab.explainers.protocol import Design, Estimate, Explainer
from xstab.explainers.sample import SampleShapley
from xstab.explainers.surrogate import SurrogateShapley
from xstab.explainers.trees import TreeShap

__all__ = [
    "BackgroundShapley",
    "CaptumAdapter",
    "Design",
    "Estimate",
    "ExactShapley",
    "Explainer",
    "Explanation",
    "Explanations",
    "KernelShap",
    "Lime",
    "LimeAdapter",
    "LinearShap",
    "Native",
    "SampleShapley",
    "ShapAdapter",
    "SurrogateShapley",
    "TreeShap",
]
