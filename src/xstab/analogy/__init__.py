"""Explain classes and preferences by analogy: a is to b as c is to d."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from xstab.analogy.curves import Curves
from xstab.analogy.neighbors import Neighbors
from xstab.analogy.preferences import PreferenceAnalogies, PreferenceAnalogy, explain_preference
from xstab.analogy.proportions import analogical_proportion
from xstab.analogy.results import Analogies, Analogy
from xstab.analogy.table import AnalogyTable, find_analogies

if TYPE_CHECKING:
    from xstab.analogy.classifier import AnalogicalClassifier
    from xstab.analogy.fidelity import Fidelity, surrogate_fidelity
    from xstab.analogy.ranker import AnalogicalRanker, ranking_loss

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
    "analogical_proportion",
    "explain_preference",
    "find_analogies",
    "ranking_loss",
    "surrogate_fidelity",
]

# These need scikit-learn, which is slow to import.
_LAZY = {
    "AnalogicalClassifier": "classifier",
    "AnalogicalRanker": "ranker",
    "Fidelity": "fidelity",
    "ranking_loss": "ranker",
    "surrogate_fidelity": "fidelity",
}


def __getattr__(name: str) -> Any:
    if name not in _LAZY:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_LAZY[name]}"), name)


def __dir__() -> list[str]:
    return list(__all__)
