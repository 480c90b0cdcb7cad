"""Explain classes and preferences by analogy: a is to b as c is to d."""

from importlib import import_module
from typing import TYPE_CHECKING

from xstab.analogy.explanations.curves import Curves
from xstab.analogy.explanations.find import find_analogies
from xstab.analogy.explanations.neighbors import Neighbors
from xstab.analogy.explanations.results import Analogies, Analogy
from xstab.analogy.explanations.table import AnalogyTable
from xstab.analogy.preferences.explain import explain_preference
from xstab.analogy.preferences.results import PreferenceAnalogies, PreferenceAnalogy
from xstab.analogy.proportions import analogical_proportion
from xstab.analogy.reasons.explain import explain_by_analogy
from xstab.analogy.reasons.results import Reason, Reasons
from xstab.analogy.reasons.stability import ReasonStability
from xstab.analogy.reasons.support import Support

if TYPE_CHECKING:
    from xstab.analogy.learners.classifier import AnalogicalClassifier
    from xstab.analogy.learners.fidelity import Fidelity, surrogate_fidelity
    from xstab.analogy.learners.ranker import AnalogicalRanker
    from xstab.analogy.learners.ranking_loss import ranking_loss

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

# These need scikit-learn, which is slow to import.
_LAZY = {
    "AnalogicalClassifier": "learners.classifier",
    "AnalogicalRanker": "learners.ranker",
    "Fidelity": "learners.fidelity",
    "ranking_loss": "learners.ranking_loss",
    "surrogate_fidelity": "learners.fidelity",
}


def __getattr__(name: str) -> object:
    if name not in _LAZY:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_LAZY[name]}"), name)


def __dir__() -> list[str]:
    return list(__all__)
