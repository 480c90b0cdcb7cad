"""A classifier's decisions, which are all that analogies need of it."""

from typing import Any

import numpy as np
import pandas as pd

from xstab.features.tables import Table
from xstab.models import as_predictor


class Decisions:
    """A callable from rows to the model's own class labels, or to column numbers if it has none."""

    def __init__(self, model: Any) -> None:
        owner = getattr(model, "__self__", model)
        # An estimator's predict may apply a threshold of its own, or be all that it has.
        self._predicts = hasattr(owner, "classes_") and hasattr(owner, "predict")
        self._model: Any = owner if self._predicts else as_predictor(model)
        self.names = list(np.asarray(owner.classes_).tolist() if self._predicts else self._model.class_names or ())

    def __call__(self, rows: Table) -> list[Any]:
        if not self._predicts:
            columns = self._model(rows).argmax(axis=1).tolist()
            return [self.names[column] for column in columns] if self.names else columns
        labels = np.asarray(self._model.predict(rows))
        if labels.shape not in ((len(rows),), (len(rows), 1)):
            raise ValueError(
                f"model must predict one class a row; sent {len(rows)} rows, got shape {labels.shape}. "
                "Explain one output at a time."
            )
        return labels.ravel().tolist()

    def classes_beside(self, labels: pd.Series, row: Table) -> list[Any]:
        """The model's classes, checked to be called as in `labels`. `row` is any input."""
        seen = labels.drop_duplicates().tolist()
        if self.names:
            if not set(seen) & set(self.names):
                raise ValueError(f"y has the classes {seen}, but the model has {self.names}. Use the same in both.")
            return self.names
        columns = list(range(self._model(row).shape[1]))
        if not set(seen) <= set(columns):
            raise ValueError(
                f"y has the classes {seen}, but the model only has the columns {columns}. "
                "Pass model=as_predictor(model, class_names=[...])."
            )
        return columns
