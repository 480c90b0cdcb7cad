"""Explain classes and preferences by analogy: a is to b as c is to d."""

from importlib import import_module
from typing import TYPE_CHECKING

from xstab.analogy.preferences import PreferenceAnalogies, PreferenceAnalogy, explain_preference
from xstab.analogy.proportions import analogical_proportion
from xstab.analogy.reasons.explain import explain_by_analogy
from xstab.analogy.reasons.pairs import Support
from xstab.analogy.reasons.results import Reason, Reasons
from xstab.analogy.reasons.stability import ReasonStability
from xstab.analogy.strongest.find import AnalogyTable, find_analogies
from xstab.analogy.strongest.results import Analogies, Analogy
from xstab.analogy.strongest.similarity import Curves, Neighbors

if TYPE_CHECKING:
    from xstab.analogy.learners import (
        AnalogicalClassifier,
        AnalogicalRanker,
        Fidelity,
        ranking_loss,
        surrogate_fidelity,
    )

__all__ = [
    "AnalogicalClassifier",
    "AnalogicalRanker",
    "Analogies",
    "Analogy",
    "AnalogyTable",
    "Curves",
    "Fidelity",
    "Neighbors",
    "PreferenceAnalogies",
    "PreferenceAnalogy",
    "Reason",
    "ReasonStability",
    "Reasons",
    "Support",
    "analogical_proportion",
    "explain_by_analogy",
    "explain_preference",
    "find_analogies",
    "ranking_loss",
    "surrogate_fidelity",
]


def __getattr__(name: str) -> object:
    """The learners need scikit-learn, which is slow to import."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module("xstab.analogy.learners"), name)


def __dir__() -> list[str]:
    return list(__all__)
