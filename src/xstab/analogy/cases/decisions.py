"""A model's decisions or scores, which are all that analogies need of it."""

from collections.abc import Callable

import numpy as np
import pandas as pd

from xstab._utils.tables import Table
from xstab._utils.types import Label, Model
from xstab.analogy.cases.outcomes import as_scores
from xstab.models import as_predictor

_SEVERAL_OUTPUTS = "model has several outputs, but analogies explain one class a row. Pass one output's model."
_ROUNDING = 1e-4  # How far two probabilities in single precision may be from a sum of 1.


class Decisions:
    """A callable from rows to the model's own class labels, or to column numbers if it has none."""

    def __init__(self, model: Model) -> None:
        self._classifier = _EstimatorClassifier(_owner(model)) if _decides(model) else _PredictorClassifier(model)
        self.names = self._classifier.names

    def __call__(self, rows: Table) -> list[Label]:
        return self._classifier.decide(rows)

    def scores(self, rows: Table) -> np.ndarray:
        """A column for each class, higher where it is likelier: probabilities if the model has them."""
        return self._classifier.scores(rows)

    def classes_beside(self, labels: pd.Series, row: Table) -> list[Label]:
        """The model's classes, checked to be called as in `labels`. `row` is any input."""
        seen = labels.drop_duplicates().tolist()
        if self.names:
            if seen and not set(seen) & set(self.names):
                raise ValueError(f"y has the classes {seen}, but the model has {self.names}. Use the same in both.")
            return self.names
        columns: list[Label] = list(range(self.scores(row).shape[1]))
        if not set(seen) <= set(columns):
            raise ValueError(
                f"y has the classes {seen}, but the model only has the columns {columns}. "
                "Pass model=as_predictor(model, class_names=[...])."
            )
        return columns


class _EstimatorClassifier:
    """An estimator's `predict` may apply a threshold of its own, or be all that it has."""

    def __init__(self, estimator: Model) -> None:
        classes = estimator.classes_  # type: ignore[attr-defined]
        if np.ndim(classes[0]):
            raise ValueError(_SEVERAL_OUTPUTS)
        self.names: list[Label] = np.asarray(classes).tolist()
        self._predict = _method(estimator, "predict")
        self._score = _method(estimator, "predict_proba", "decision_function", "predict")
        self._is_graded = hasattr(estimator, "predict_proba") or hasattr(estimator, "decision_function")

    def decide(self, rows: Table) -> list[Label]:
        labels = np.asarray(self._predict(rows))
        if labels.shape not in ((len(rows),), (len(rows), 1)):
            raise ValueError(
                f"model must predict one class a row; sent {len(rows)} rows, got shape {labels.shape}. "
                "Explain one output at a time."
            )
        return labels.ravel().tolist()

    def scores(self, rows: Table) -> np.ndarray:
        if self._is_graded:
            scores = np.asarray(self._score(rows), float)
            if scores.ndim == 1:
                return np.column_stack([-scores, scores])  # The margin of the second class.
            if scores.shape[1] == len(self.names):  # A one-against-one SVM scores pairs of classes.
                return scores
        return np.equal.outer(np.array(self.decide(rows), object), np.array(self.names, object)).astype(float)


class _PredictorClassifier:
    """Anything else that gives probabilities."""

    def __init__(self, model: Model) -> None:
        self.scores = as_predictor(model)
        if not self.scores.task.has_classes:
            raise ValueError(
                "model predicts amounts, but this needs classes. Use explain_by_analogy or explain_preference."
            )
        self.names: list[Label] = list(self.scores.class_names or ())

    def decide(self, rows: Table) -> list[Label]:
        columns = self.scores.task.decide(self.scores(rows))
        if columns.ndim > 1:
            raise ValueError(_SEVERAL_OUTPUTS)
        return [self.names[column] for column in columns] if self.names else columns.tolist()


def predicts_amounts(model: Model) -> bool | None:
    """Whether the model is a regressor; None if it does not say, as a plain function does not."""
    if _decides(model):
        return False
    task = as_predictor(model).columns.declared_task
    return None if task is None else not task.has_classes


def model_scores(model: Model, rows: Table) -> np.ndarray:
    """A regressor's or ranker's predictions, a binary classifier's scores, or a function's values."""
    scores = np.asarray(_method(model, "predict_proba", "decision_function", "predict")(rows))
    # Two columns that do not sum to 1 are two outputs, and neither is the score.
    if scores.shape == (len(rows), 2) and np.allclose(scores.sum(axis=1), 1, atol=_ROUNDING):
        scores = scores[:, 1]
    if scores.ndim > 1 and scores.shape[1:] != (1,):
        raise ValueError(
            f"model must give one score a row; got shape {scores.shape}. "
            "Pass a function that picks one column or weighs the columns."
        )
    return as_scores(scores, "The model's score", pd.RangeIndex(len(rows)))


def _owner(model: Model) -> Model:
    return getattr(model, "__self__", model)


def _decides(model: Model) -> bool:
    return hasattr(_owner(model), "classes_") and hasattr(_owner(model), "predict")


def _method(model: Model, *names: str) -> Callable[[Table], object]:
    """The first of these methods that the model has, or the model itself. It gets its columns as it was fitted."""
    method = next((getattr(model, name) for name in names if hasattr(model, name)), model)
    if not callable(method):
        raise TypeError(f"model must be a function or have predict; got a {type(model).__name__}.")
    # The predictor's bare function, since its checks are for probabilities.
    return as_predictor(method).function if hasattr(method, "__self__") else method
