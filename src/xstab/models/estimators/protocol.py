"""What xstab needs to know about a library of fitted models."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, Protocol, TypeAlias

import numpy as np
import pandas as pd

from xstab._utils.tables import SparseRows, as_table
from xstab._utils.types import Label
from xstab.models.batches import Batch, is_pair
from xstab.models.predictor import ModelFunction
from xstab.models.tasks import Task

#: A fitted model. The libraries share no base class, and none is imported just to name a type.
Estimator: TypeAlias = Any


class Library(Protocol):
    """Subclass it to inherit the defaults, which follow scikit-learn's conventions."""

    #: Whether it is fed pandas frames even for polars ones, since it reads few of polars' types itself.
    prefers_pandas: bool = False

    def task(self, estimator: Estimator) -> Task | None:
        """What the outputs of `function` mean, if the estimator says."""

    def function(self, estimator: Estimator, task: Task | None) -> ModelFunction | None:
        """From the estimator's inputs to probabilities, or to predictions for a task without classes."""
        has_classes = task is None or task.has_classes
        return getattr(estimator, "predict_proba" if has_classes else "predict", None)

    def method(self, method: Callable[..., object], task: Task | None) -> ModelFunction:
        """The function for a method that the user chose."""
        return method

    def class_names(self, estimator: Estimator) -> Sequence[Label] | None:
        classes = getattr(estimator, "classes_", None)
        # A list of arrays stands for several outputs.
        if classes is None or not len(classes) or np.ndim(classes[0]):
            return None
        return np.asarray(classes).tolist()

    def inputs(self, estimator: Estimator, batch: Batch) -> Batch:
        """The batch as the estimator takes it."""
        return by_name(batch, self.column_names(estimator))

    def column_names(self, estimator: Estimator) -> list[str]:
        """The columns that the estimator was fitted on, if it knows them."""
        return list(getattr(estimator, "feature_names_in_", ()))

    def settled_in_fit(self, estimator: Estimator) -> dict[str, object]:
        """What its ``fit`` was told or found out, as the parameters that make an unfitted copy do the same."""
        return {}


def by_name(batch: Batch, names: list[str]) -> Batch:
    """The columns under the names, and in the order, that a model was fitted on. Other columns are left to it."""
    if not names or isinstance(batch, SparseRows):
        return batch
    if isinstance(batch, list):
        if len(names) == 1 and isinstance(batch[0], str):
            return pd.DataFrame({names[0]: batch})
        return by_name(as_table(batch, "inputs"), names) if is_pair(batch[0]) else batch
    if isinstance(batch, np.ndarray):
        return pd.DataFrame(batch, columns=names).infer_objects() if batch.shape[1:] == (len(names),) else batch
    if list(batch.columns) == list(range(len(names))) and set(names) != set(map(str, batch.columns)):
        return batch.set_axis(names, axis=1)
    return reordered(batch, names)


def reordered(batch: Batch, names: list[str]) -> Batch:
    """A frame of just these columns in this order, and any other batch as it is."""
    if not isinstance(batch, pd.DataFrame) or list(batch.columns) == names:
        return batch
    given = {spelling(column): column for column in batch.columns}
    wanted = [spelling(name) for name in names]
    return batch[[given[name] for name in wanted]] if sorted(wanted) == sorted(given) else batch


def spelling(column: Label) -> str:
    """LightGBM writes a space as an underscore."""
    return str(column).replace(" ", "_")
