"""A model's decisions or scores, which are all that analogies need of it."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from xstab.analogy.cases.known import as_scores
from xstab.models import as_predictor
from xstab.tables import Table


class Decisions:
    """A callable from rows to the model's own class labels, or to column numbers if it has none."""

    def __init__(self, model: Any) -> None:
        owner = getattr(model, "__self__", model)
        # An estimator's predict may apply a threshold of its own, or be all that it has.
        self._predicts = hasattr(owner, "classes_") and hasattr(owner, "predict")
        if self._predicts and np.ndim(owner.classes_[0]):
            raise ValueError(
                "model has several outputs, but analogies explain one class a row. Pass one output's model."
            )
        self._model: Callable[[Table], Any]
        if self._predicts:
            self._model, self.names = _by_column_name(owner.predict), np.asarray(owner.classes_).tolist()
        else:
            self._model = predictor = as_predictor(model)
            self.names = list(predictor.class_names or ())

    def __call__(self, rows: Table) -> list[Any]:
        if not self._predicts:
            columns = self._model(rows).argmax(axis=1).tolist()
            return [self.names[column] for column in columns] if self.names else columns
        labels = np.asarray(self._model(rows))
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


def model_scores(model: Any, rows: Table) -> np.ndarray:
    """A regressor's or ranker's predictions, a binary classifier's scores, or a function's values."""
    methods = ("predict_proba", "decision_function", "predict")
    function = next((getattr(model, name) for name in methods if hasattr(model, name)), model)
    if not callable(function):
        raise TypeError(f"model must be a function or have predict; got a {type(model).__name__}.")
    scores = np.asarray(_by_column_name(function)(rows))
    # Two columns that do not sum to 1 are two outputs, and neither is the score.
    if scores.shape == (len(rows), 2) and np.allclose(scores.sum(axis=1), 1, atol=1e-4):
        scores = scores[:, 1]
    if scores.ndim > 1 and scores.shape[1:] != (1,):
        raise ValueError(
            f"model must give one score a row; got shape {scores.shape}. "
            "Pass a function that picks one column or weighs the columns."
        )
    return as_scores(scores, "The model's score", pd.RangeIndex(len(rows)))


def _by_column_name(method: Callable[[Table], Any]) -> Callable[[Table], Any]:
    """An estimator's method that gets its columns in the order of fitting, which LightGBM does not check."""
    # The predictor's bare function, since its checks are for probabilities.
    return as_predictor(method).function if hasattr(method, "__self__") else method
