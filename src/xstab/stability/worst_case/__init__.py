"""The small edit that moves an explanation most while the prediction holds."""

from xstab.stability.worst_case.result import WorstCase
from xstab.stability.worst_case.run import worst_case

__all__ = ["WorstCase", "worst_case"]
