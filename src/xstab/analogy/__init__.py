"""Explain classes and preferences by analogy: a is to b as c is to d."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from xstab.analogy._curves import Curves
from xstab.analogy._neighbors import Neighbors
from xstab.analogy._preferences import PreferenceAnalogies, PreferenceAnalogy, explain_preference
from xstab.analogy._proportions import analogical_proportion
from xstab.analogy._results import Analogies, Analogy
from xstab.analogy._table import AnalogyTable, find_analogies

if TYPE_CHECKING:
    from xstab.analogy._classifier import AnalogicalClassifier
    from xstab.analogy._fidelity import Fidelity, surrogate_fidelity
    from xstab.analogy._ranker import AnalogicalRanker, ranking_loss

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
    "AnalogicalClassifier": "_classifier",
    "AnalogicalRanker": "_ranker",
    "Fidelity": "_fidelity",
    "ranking_loss": "_ranker",
    "surrogate_fidelity": "_fidelity",
}


def __getattr__(name: str) -> Any:
    if name not in _LAZY:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_LAZY[name]}"), name)


def __dir__() -> list[str]:
    return list(__all__)
