"""The arguments of `as_predictor`, checked, as each framework's file receives them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from xstab._utils.types import Label, Model
from xstab.models.batches import Batch
from xstab.models.outputs import from_logits
from xstab.models.predictor import ModelFunction, Origin, Predictor
from xstab.models.tasks import Classification, Task, task_named


@dataclass(frozen=True)
class Request:
    model: Model
    tokenizer: object = None
    batch_size: int | None = None
    class_names: Sequence[Label] | None = None
    logits: bool = False
    task: Task | None = None
    missing: float | None = None

    @property
    def owner(self) -> Model:
        """The model, or the object whose method it is."""
        return getattr(self.model, "__self__", self.model)

    def predictor(
        self, function: ModelFunction, origin: Origin, *, batch_size: int | None, task: Task | None = None
    ) -> Predictor:
        """The predictor for a framework's `function`. The user's names and task replace those of the model."""
        chosen = self.task_given(task)
        if self.logits or getattr(self.model, "__name__", None) == "predict_proba":
            origin = replace(origin, gives_probabilities=True)
        if chosen not in (task, Classification()):
            origin = replace(origin, decide=None)  # The user's task has its way to decide.
        if task is not None and chosen is not None and chosen.has_classes != task.has_classes:
            origin = replace(origin, class_names=None)
        return Predictor(function, batch_size=batch_size, class_names=self.class_names, task=chosen, origin=origin)

    def task_given(self, stated: Task | None) -> Task | None:
        """The user's task, or else the one that the model `stated`. Only naming that one keeps its threshold."""
        if self.task is None and self.logits and stated is not None and not stated.has_classes:
            return Classification()
        is_same = stated is not None and self.task is task_named(stated.name)
        return stated if self.task is None or is_same else self.task

    def activated(self, function: ModelFunction) -> ModelFunction:
        """`function`, with a softmax if the user asked for one."""
        return Softmax(function) if self.logits else function


@dataclass(frozen=True)
class Softmax:
    function: ModelFunction

    def __call__(self, batch: Batch) -> np.ndarray:
        return from_logits(self.function(batch))
