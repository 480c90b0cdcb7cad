"""The columns of a model's outputs: how many, their names, and how they pair with another model's."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import pandas as pd

from xstab._types import Label
from xstab.models.batches import Batch
from xstab.models.outputs import as_numbers, checked, has_labels, has_named_columns, place_by_label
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
        if names is not None:
            self.names: tuple[Label, ...] | None = tuple(names)
        else:
            self.names = None if self._lacks_classes else self.own_names
        self.count = None if self.names is None else len(self.names)
        self.bounded = bounded

    def as_numbers(self, output: object, n_inputs: int) -> np.ndarray:
        """The model's output as an array, with any columns that it names in their places."""
        if has_labels(output):
            output, self.names = place_by_label(output, self.names)
        elif has_named_columns(output):
            output = self._in_order(output)
        return as_numbers(output, n_inputs, self.task)

    def checked(self, numbers: np.ndarray, batch: Batch) -> np.ndarray:
        answers = checked(numbers, batch, self.task, bounded=self.bounded)
        self.count = self.count or answers.shape[1]
        if answers.shape[1] != self.count:
            raise ValueError(
                f"The model returned {answers.shape[1]} {self._plural}, where its names or earlier batches have "
                f"{self.count}. Return all of them, in one order, for every input."
            )
        return answers

    def places_of(self, clean: Columns) -> list[int]:
        """Where each of the clean model's columns stands among these. Without names, they go by position."""
        places = None if self._lacks_classes and self.own_names != clean.own_names else self._places_of(clean)
        if places is None:
            raise ValueError(
                f"A perturbed or retrained model has {self._described()}, but the clean model has "
                f"{clean._described()}. Give it the same {self._plural}, or rename them with "
                "as_predictor(model, class_names=[...])."
            )
        return places

    def _places_of(self, clean: Columns) -> list[int] | None:
        if self.count != clean.count:
            return None
        if self.names is None or clean.names is None or self.names == clean.names:
            return list(range(self.count or 0))
        for names in (clean.names, clean.own_names or ()):
            if set(names) == set(self.names):
                return [self.names.index(name) for name in names]
        return None

    def _in_order(self, frame: pd.DataFrame) -> pd.DataFrame:
        """The user's names choose among a frame's columns if they are the same, and rename them if not."""
        self.own_names = self.own_names or tuple(frame.columns.tolist())
        self.names = self.names or self.own_names
        for names in (self.names, self.own_names):
            if set(names) == set(frame.columns):
                return frame.iloc[:, frame.columns.get_indexer(list(names))]
        return frame

    @property
    def _lacks_classes(self) -> bool:
        """A model fitted on one class is sure of it, which would pass for being sure of the second of two."""
        return len(self.own_names or ()) == 1 and self.task.complete(np.ones((1, 1))).size > 1

    @property
    def _plural(self) -> str:
        return "classes" if self.task.has_classes else "outputs"

    def _described(self) -> str:
        names = self.names or self.own_names
        return f"{self.count} {self._plural}" if names is None else f"the {self._plural} {list(names)}"
