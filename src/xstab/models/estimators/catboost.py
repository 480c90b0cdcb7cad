"""CatBoost's models."""

from functools import partial

import numpy as np
import pandas as pd

from xstab.models.batches import Batch
from xstab.models.estimators.protocol import (
    Estimator,
    Library,
    by_name,
    under_given_names,
    with_numeric_booleans,
)
from xstab.models.predictor import ModelFunction
from xstab.models.tasks import Classification, MultiLabel, Regression, Task

_LOSSES_OF_LABELS = ("MultiLogloss", "MultiCrossEntropy")
_LOSSES_OF_CLASSES = ("Logloss", "CrossEntropy", "MultiClass", "MultiClassOneVsAll")
_USUAL_THRESHOLD = 0.5
_ROUNDS = ("iterations", "n_estimators", "num_boost_round", "num_trees")
_RATE = ("learning_rate", "eta")


class CatBoost(Library):
    def task(self, estimator: Estimator) -> Task:
        loss = estimator.get_all_params().get("loss_function", "").partition(":")[0]
        if loss in _LOSSES_OF_LABELS:
            return MultiLabel()
        if not hasattr(estimator, "predict_proba"):
            return Classification() if loss in _LOSSES_OF_CLASSES else Regression()
        threshold = estimator.get_probability_threshold()
        return Classification() if threshold == _USUAL_THRESHOLD else Classification(threshold)

    def function(self, estimator: Estimator, task: Task | None) -> ModelFunction | None:
        # The bare class, from catboost.train, has no predict_proba.
        return super().function(estimator, task) or partial(estimator.predict, prediction_type="Probability")

    def inputs(self, estimator: Estimator, batch: Batch) -> Batch:
        names = self.column_names(estimator)
        labels = {names[column] for column in estimator.get_cat_feature_indices()}
        if isinstance(batch, np.ndarray) and not labels:
            return batch
        batch = by_name(batch, names)
        if not isinstance(batch, pd.DataFrame):
            return batch
        # A model fitted on an array reads a frame by position.
        own_names = names if len(names) == batch.shape[1] else batch.columns
        dtypes: dict[object, np.dtype] = {}
        for name, (column, cells) in zip(own_names, batch.items(), strict=True):
            if name in labels and cells.dtype.kind == "f" and (cells % 1 == 0).all():
                dtypes[column] = np.dtype(int)  # CatBoost refuses codes that an array has made floats.
            elif name not in labels and cells.dtype.kind in "biuf" and not isinstance(cells.dtype, np.dtype):
                dtypes[column] = np.dtype(float)  # It knows NaN, but not pandas' NA.
        return with_numeric_booleans(batch.astype(dtypes) if dtypes else batch, except_for=labels)

    def column_names(self, estimator: Estimator) -> list[str]:
        return estimator.feature_names_

    def settled_in_fit(self, estimator: Estimator) -> dict[str, object]:
        if not estimator.is_fitted():
            return {}
        given = estimator.get_params()
        kinds = {
            "cat_features": estimator.get_cat_feature_indices(),
            "text_features": estimator.get_text_feature_indices(),
            "embedding_features": estimator.get_embedding_feature_indices(),
        }
        settled: dict[str, object] = {kind: places for kind, places in kinds.items() if places and kind not in given}
        if estimator.get_best_iteration() is not None and "eval_fraction" not in given:
            settled["use_best_model"] = False
            settled |= under_given_names(_ROUNDS, given, estimator.tree_count_)
            # Left to itself, CatBoost would choose another rate for another number of rounds.
            settled |= under_given_names(_RATE, given, estimator.learning_rate_)
        return settled
