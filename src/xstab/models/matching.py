"""Give a perturbed or retrained model the columns of the clean one."""

from dataclasses import replace

import numpy as np

from xstab.models.batches import Batch
from xstab.models.predictor import Predictor


def matched(model: Predictor, clean: Predictor) -> Predictor:
    if model is clean:
        return model
    if model.columns.declared_task is None and model.task != clean.task:
        # A bare function cannot say what its outputs mean.
        model = Predictor(
            model.function,
            batch_size=model.batch_size,
            class_names=model.class_names,
            bounded=model.bounded,
            task=clean.task,
            origin=model.origin,
        )
    if model.task.has_classes != clean.task.has_classes:
        raise ValueError(
            f"A perturbed or retrained model is for {model.task.name}, but the clean model is for {clean.task.name}. "
            "Pass models of one kind."
        )
    if model.columns.count and clean.columns.count:
        places = model.columns.places_of(clean.columns)
        if places == sorted(places) and model.class_names == clean.class_names:
            return model
    return _Matched(model, clean)


class _Matched(Predictor):
    """Matches at each call, since a function shows its classes only by answering."""

    def __init__(self, model: Predictor, clean: Predictor) -> None:
        self._model = model
        self._clean = clean
        origin = replace(model.origin, description=model.description, class_names=None)
        super().__init__(model, class_names=clean.class_names, task=model.task, origin=origin, transform=self._reorder)
        self.function = model.function
        self._adopt_task()

    def own_column(self, column: int) -> int:
        known = self._model.columns.count and self._clean.columns.count
        return self._model.own_column(self._places()[column] if known else column)

    def _places(self) -> list[int]:
        return self._model.columns.places_of(self._clean.columns)

    def _adopt_task(self) -> None:
        if self._model.columns.count and self._clean.columns.count:
            self.task = self._model.task.reordered(self._places())

    def _reorder(self, batch: Batch, outputs: np.ndarray) -> np.ndarray:
        if self._clean.columns.count is None:
            self._clean(batch[:1])
        self.class_names = self._clean.class_names
        return outputs[:, self._places()]
