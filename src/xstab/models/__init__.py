"""Any model, turned into checked, batched probabilities or predictions."""

from xstab.models.predictor import Predictor
from xstab.models.tasks import Task
from xstab.models.wrap import as_predictor

__all__ = ["Predictor", "Task", "as_predictor"]
