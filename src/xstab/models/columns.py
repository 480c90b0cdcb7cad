"""The columns of a model's outputs: how many, their names, and how they pair with another model's."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from xstab._types import Label
from xstab.models.batches import Batch
from xstab.models.outputs import as_outputs, has_labels, place_by_label
from xstab.models.tasks import Classification, Task


class Columns:
    """What is not declared is learnt from the first answer, and every later answer must agree."""

    def __init__(
        self, task: Task | None, names: Sequence[Label] | None, own_names: Sequence[Label] | None, bounded: bool
    ) -> None:
        self.declared_task = task
        self.task: Task = task or Classification()
        #: The model's own names, which those of the user replace.
        self.own_names = None if own_names is None else tuple(own_names)
        self.names = self.own_names if names is None else tuple(names)
        self.count = None if self.names is None else len(self.names)
        self.bounded = bounded

    def read(self, output: object, batch: Batch) -> np.ndarray:
        if has_labels(output):
            output, self.names = place_by_label(output, self.names)
        answers = as_outputs(output, batch, self.task, bounded=self.bounded)
        self.count = self.count or answers.shape[1]
        if answers.shape[1] != self.count:
            raise ValueError(
                f"The model returned {answers.shape[1]} {self._plural}, where class_names or earlier batches have "
                f"{self.count}. Return all of them, in one order, for every input."
            )
        return answers

    def places_of(self, clean: Columns) -> list[int]:
        """Where each of the clean model's columns stands among these. Without names, they go by position."""
        if self.names is None or clean.names is None:
            if self.count == clean.count:
                return list(range(self.count or 0))
        else:
            for names in (clean.names, clean.own_names):
                if names == self.names:
                    return list(range(len(self.names)))
                if names is not None and len(names) == len(self.names) and set(names) == set(self.names):
                    return [self.names.index(name) for name in names]
        raise ValueError(
            f"A perturbed or retrained model has {self._described()}, but the clean model has {clean._described()}. "
            f"Give it the same {self._plural}, or rename them with as_predictor(model, class_names=[...])."
        )

    @property
    def _plural(self) -> str:
        return "classes" if self.task.has_classes else "outputs"

    def _described(self) -> str:
        return f"{self.count} {self._plural}" if self.names is None else f"the {self._plural} {list(self.names)}"
