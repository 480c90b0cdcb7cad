"""The small edit that moves an explanation most while the prediction holds."""

from xstab.diagnostics.worst_case.result import WorstCase
from xstab.diagnostics.worst_case.run import worst_case

__all__ = ["WorstCase", "worst_case"]
