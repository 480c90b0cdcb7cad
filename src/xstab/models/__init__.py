"""Any model, turned into checked, batched probabilities or predictions."""

from xstab.models.predictor import Predictor
from xstab.models.prompt_classifier import PromptClassifier
from xstab.models.tasks import Task
from xstab.models.text_generator import TextGenerator
from xstab.models.wrap import as_predictor

__all__ = ["Predictor", "PromptClassifier", "Task", "TextGenerator", "as_predictor"]
