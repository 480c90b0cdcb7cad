"""LightGBM's estimators and boosters."""

import numpy as np
import pandas as pd

from xstab.models.batches import Batch
from xstab.models.estimators.protocol import (
    Estimator,
    Library,
    by_name,
    spelling,
    under_given_names,
    with_numeric_booleans,
)
from xstab.models.predictor import ModelFunction
from xstab.models.tasks import Classification, Regression, Task

_OBJECTIVES_OF_CLASSES = ("binary", "multiclass", "multiclassova", "cross_entropy")
_ROUNDS = ("n_estimators", "num_iterations", "num_iteration", "num_boost_round", "num_round", "num_rounds", "num_trees")
_PATIENCE = ("early_stopping_round", "early_stopping_rounds", "early_stopping", "n_iter_no_change")


class LightGBM(Library):
    def task(self, estimator: Estimator) -> Task:
        if _is_booster(estimator):
            # A custom objective has no name, and gives raw scores.
            objective = estimator.dump_model(num_iteration=1).get("objective", "").partition(" ")[0]
            return Classification() if objective in _OBJECTIVES_OF_CLASSES else Regression()
        return Classification() if hasattr(estimator, "predict_proba") else Regression()

    def function(self, estimator: Estimator, task: Task | None) -> ModelFunction | None:
        return estimator.predict if _is_booster(estimator) else super().function(estimator, task)

    def inputs(self, estimator: Estimator, batch: Batch) -> Batch:
        booster = estimator if _is_booster(estimator) else estimator.booster_
        # Numbers in an array are the categories' codes, which a frame would have to hold as categories.
        if isinstance(batch, np.ndarray) and batch.dtype != object:
            return batch if booster.pandas_categorical else super().inputs(estimator, batch)
        names = booster.feature_name()
        batch = with_numeric_booleans(by_name(batch, names))
        if not isinstance(batch, pd.DataFrame):
            return batch
        # LightGBM reads a frame by position, whatever its names.
        given = [spelling(column) for column in batch.columns]
        if given != names and set(given) & set(names):
            raise ValueError(f"The model was fitted on the columns {names}; got {list(batch.columns)}. Pass those.")
        texts = [name for name, dtype in batch.dtypes.items() if pd.api.types.is_string_dtype(dtype)]
        return batch.astype(dict.fromkeys(texts, "category")) if texts else batch

    def settled_in_fit(self, estimator: Estimator) -> dict[str, object]:
        if not hasattr(estimator, "booster_"):
            return {}
        given = estimator.get_params()
        settled: dict[str, object] = {}
        if labels := estimator.booster_.params.get("categorical_column"):
            settled["categorical_column"] = labels
        if estimator.best_iteration_:
            settled |= under_given_names(_ROUNDS, given, estimator.best_iteration_)
            settled |= under_given_names(_PATIENCE, given, 0)
        return settled


def _is_booster(estimator: Estimator) -> bool:
    return hasattr(estimator, "dump_model")
