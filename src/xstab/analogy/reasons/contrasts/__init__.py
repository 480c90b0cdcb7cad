"""What "this outcome and not that one" means, one file for each kind of outcome."""

from xstab.analogy.reasons.contrasts.amounts import AmountContrast
from xstab.analogy.reasons.contrasts.classes import ClassContrast, StepContrast
from xstab.analogy.reasons.contrasts.preferences import ListedContrast, PreferenceContrast
from xstab.analogy.reasons.contrasts.protocol import Contrast, Tally

__all__ = [
    "AmountContrast",
    "ClassContrast",
    "Contrast",
    "ListedContrast",
    "PreferenceContrast",
    "StepContrast",
    "Tally",
]
