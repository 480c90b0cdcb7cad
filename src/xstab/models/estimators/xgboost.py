"""XGBoost's estimators and boosters."""

import json
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
import pandas as pd

from xstab._utils.checks import warn
from xstab._utils.tables import categorical_positions
from xstab._utils.types import Label
from xstab.models.batches import Batch
from xstab.models.estimators.protocol import Estimator, Library, by_name, with_numeric_booleans
from xstab.models.outputs import from_logits
from xstab.models.predictor import ModelFunction
from xstab.models.tasks import Classification, MultiLabel, Regression, Task

# Under these a booster's own prediction is a label or a logit, but its margins give probabilities.
_FROM_MARGINS = ("multi:softmax", "binary:logitraw")


class XGBoost(Library):
    def task(self, estimator: Estimator) -> Task:
        if not _is_booster(estimator) and not hasattr(estimator, "predict_proba"):
            return Regression()
        learner = _learner(estimator)
        if _is_booster(estimator) and not learner["objective"]["name"].startswith(("binary:", "multi:")):
            return Regression()
        return MultiLabel() if int(learner["learner_model_param"]["num_target"]) > 1 else Classification()

    def function(self, estimator: Estimator, task: Task | None) -> ModelFunction | None:
        if not _is_booster(estimator):
            return super().function(estimator, task)
        return partial(_predict, estimator, _learner(estimator)["objective"]["name"] in _FROM_MARGINS)

    def method(self, method: Callable[..., object], task: Task | None) -> ModelFunction:
        estimator = method.__self__  # type: ignore[attr-defined]
        # A booster's own predict takes only a DMatrix.
        return (_is_booster(estimator) and self.function(estimator, task)) or method

    def class_names(self, estimator: Estimator) -> Sequence[Label] | None:
        # With several labels, classes_ still holds 0 and 1.
        return super().class_names(estimator) if self.task(estimator) == Classification() else None

    def inputs(self, estimator: Estimator, batch: Batch) -> Batch:
        # Numbers in an array are the categories' codes, which a frame would have to hold as categories.
        if isinstance(batch, np.ndarray) and batch.dtype != object:
            return batch
        named = by_name(batch, self.column_names(estimator))
        _warn_of_unknown_codes(_booster(estimator), named)
        return with_numeric_booleans(named)

    def column_names(self, estimator: Estimator) -> list[str]:
        return list(_booster(estimator).feature_names or ())

    def settled_in_fit(self, estimator: Estimator) -> dict[str, object]:
        if not hasattr(estimator, "best_iteration"):
            return {}
        callbacks = [own for own in estimator.callbacks or () if type(own).__name__ != "EarlyStopping"]
        return {"n_estimators": estimator.best_iteration + 1, "early_stopping_rounds": None, "callbacks": callbacks}


def _is_booster(estimator: Estimator) -> bool:
    return hasattr(estimator, "save_config")


def _booster(estimator: Estimator) -> Estimator:
    return estimator if _is_booster(estimator) else estimator.get_booster()


def _learner(estimator: Estimator) -> dict:
    return json.loads(_booster(estimator).save_config())["learner"]


def _warn_of_unknown_codes(booster: Estimator, batch: Batch) -> None:
    remembers_categories = hasattr(booster, "get_categories")
    if not remembers_categories and categorical_positions(batch):
        warn(
            "XGBoost before 3.1 reads categories by their position, so the scores are wrong unless each column lists "
            "them as in training. Use the training table's pandas dtypes or a polars Enum, or upgrade and fit again."
        )


def _predict(booster: Estimator, from_margins: bool, batch: Batch) -> np.ndarray:
    from xgboost import DMatrix

    n_columns = np.shape(batch)[-1]
    if n_columns != booster.num_features():  # It would take absent columns as missing values.
        raise ValueError(f"The model was fitted on {booster.num_features()} columns; got {n_columns}.")
    is_frame = isinstance(batch, pd.DataFrame)
    matrix = DMatrix(batch, enable_categorical=True, feature_types=None if is_frame else booster.feature_types)
    has_names = is_frame and booster.feature_names is not None
    outputs = booster.predict(matrix, output_margin=from_margins, validate_features=has_names)
    return from_logits(outputs) if from_margins else outputs
