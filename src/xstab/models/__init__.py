"""Any model, turned into checked, batched probabilities."""

from xstab.models.predictor import Predictor
from xstab.models.wrap import as_predictor

__all__ = ["Predictor", "as_predictor"]
