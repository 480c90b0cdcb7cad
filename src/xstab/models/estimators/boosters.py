"""The estimators and raw boosters of LightGBM, XGBoost and CatBoost."""

import json
from collections.abc import Callable, Collection, Sequence
from functools import partial

import numpy as np
import pandas as pd

from xstab._utils.checks import warn
from xstab._utils.tables import categorical_positions
from xstab._utils.types import Label
from xstab.models.batches import Batch
from xstab.models.estimators.protocol import Estimator, Library, by_name, spelling
from xstab.models.outputs import from_logits
from xstab.models.predictor import ModelFunction
from xstab.models.tasks import Classification, MultiLabel, Ranking, Regression, Survival, Task

_OBJECTIVES_OF_CLASSES = ("binary", "multiclass", "multiclassova", "cross_entropy")
_OBJECTIVES_OF_RANKS = ("lambdarank", "rank_xendcg")
_LIGHTGBM_ROUNDS = (
    "n_estimators",
    "num_iterations",
    "num_iteration",
    "num_boost_round",
    "num_round",
    "num_rounds",
    "num_trees",
)
_PATIENCE = ("early_stopping_round", "early_stopping_rounds", "early_stopping", "n_iter_no_change")


class LightGBM(Library):
    prefers_pandas = True

    def task(self, estimator: Estimator) -> Task:
        if hasattr(estimator, "predict_proba"):
            return Classification()
        booster = estimator if _is_raw_lightgbm(estimator) else estimator.booster_
        # A custom objective has no name, and gives raw scores.
        objective = booster.dump_model(num_iteration=1).get("objective", "").partition(" ")[0]
        if objective in _OBJECTIVES_OF_RANKS:
            return Ranking()
        return Classification() if objective in _OBJECTIVES_OF_CLASSES and booster is estimator else Regression()

    def function(self, estimator: Estimator, task: Task | None) -> ModelFunction | None:
        return estimator.predict if _is_raw_lightgbm(estimator) else super().function(estimator, task)

    def inputs(self, estimator: Estimator, batch: Batch) -> Batch:
        booster = estimator if _is_raw_lightgbm(estimator) else estimator.booster_
        # Numbers in an array are the categories' codes, which a frame would have to hold as categories.
        if isinstance(batch, np.ndarray) and batch.dtype != object:
            return batch if booster.pandas_categorical else super().inputs(estimator, batch)
        names = booster.feature_name()
        batch = _with_numeric_booleans(by_name(batch, names))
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
            settled |= _under_given_names(_LIGHTGBM_ROUNDS, given, estimator.best_iteration_)
            settled |= _under_given_names(_PATIENCE, given, 0)
        return settled


def _is_raw_lightgbm(estimator: Estimator) -> bool:
    return hasattr(estimator, "dump_model")


# Under these a booster's prediction is a label or a logit, but its margins give probabilities.
_FROM_MARGINS = ("multi:softmax", "binary:logitraw")


class XGBoost(Library):
    prefers_pandas = True

    def task(self, estimator: Estimator) -> Task:
        learner = _learner(estimator)
        objective = learner["objective"]["name"]
        if objective.startswith("rank:"):
            return Ranking()
        if objective == "survival:cox":
            return Survival()
        is_raw_classifier = _is_raw_xgboost(estimator) and objective.startswith(("binary:", "multi:"))
        if not is_raw_classifier and not hasattr(estimator, "predict_proba"):
            return Regression()
        return MultiLabel() if int(learner["learner_model_param"]["num_target"]) > 1 else Classification()

    def function(self, estimator: Estimator, task: Task | None) -> ModelFunction | None:
        if not _is_raw_xgboost(estimator):
            return super().function(estimator, task)
        return partial(_raw_xgboost_outputs, estimator, _learner(estimator)["objective"]["name"] in _FROM_MARGINS)

    def method(self, method: Callable[..., object], task: Task | None) -> ModelFunction:
        estimator = method.__self__  # type: ignore[attr-defined]
        # A booster's predict takes only a DMatrix.
        return (_is_raw_xgboost(estimator) and self.function(estimator, task)) or method

    def class_names(self, estimator: Estimator) -> Sequence[Label] | None:
        # With several labels, classes_ still holds 0 and 1.
        return super().class_names(estimator) if self.task(estimator) == Classification() else None

    def inputs(self, estimator: Estimator, batch: Batch) -> Batch:
        # Numbers in an array are the categories' codes, which a frame would have to hold as categories.
        if isinstance(batch, np.ndarray) and batch.dtype != object:
            return batch
        named = by_name(batch, self.column_names(estimator))
        _warn_of_unknown_codes(_booster(estimator), named)
        return _with_numeric_booleans(named)

    def column_names(self, estimator: Estimator) -> list[str]:
        return list(_booster(estimator).feature_names or ())

    def settled_in_fit(self, estimator: Estimator) -> dict[str, object]:
        if not hasattr(estimator, "best_iteration"):
            return {}
        callbacks = [call for call in estimator.callbacks or () if type(call).__name__ != "EarlyStopping"]
        return {"n_estimators": estimator.best_iteration + 1, "early_stopping_rounds": None, "callbacks": callbacks}


def _is_raw_xgboost(estimator: Estimator) -> bool:
    return hasattr(estimator, "save_config")


def _booster(estimator: Estimator) -> Estimator:
    return estimator if _is_raw_xgboost(estimator) else estimator.get_booster()


def _learner(estimator: Estimator) -> dict:
    return json.loads(_booster(estimator).save_config())["learner"]


def _warn_of_unknown_codes(booster: Estimator, batch: Batch) -> None:
    remembers_categories = hasattr(booster, "get_categories")
    if not remembers_categories and categorical_positions(batch):
        warn(
            "XGBoost before 3.1 reads categories by their position, so the scores are wrong unless each column lists "
            "them as in training. Use the training table's pandas dtypes or a polars Enum, or upgrade and fit again."
        )


def _raw_xgboost_outputs(booster: Estimator, from_margins: bool, batch: Batch) -> np.ndarray:
    from xgboost import DMatrix

    n_columns = np.shape(batch)[-1]
    if n_columns != booster.num_features():  # It would take absent columns as missing values.
        raise ValueError(f"The model was fitted on {booster.num_features()} columns; got {n_columns}.")
    is_frame = isinstance(batch, pd.DataFrame)
    matrix = DMatrix(batch, enable_categorical=True, feature_types=None if is_frame else booster.feature_types)
    has_names = is_frame and booster.feature_names is not None
    outputs = booster.predict(matrix, output_margin=from_margins, validate_features=has_names)
    return from_logits(outputs) if from_margins else outputs


_LOSSES_OF_LABELS = ("MultiLogloss", "MultiCrossEntropy")
_LOSSES_OF_CLASSES = ("Logloss", "CrossEntropy", "MultiClass", "MultiClassOneVsAll")
_LOSSES_OF_RANKS = ("YetiRank", "PairLogit", "Query", "LambdaMart", "Stochastic")
_USUAL_THRESHOLD = 0.5
_CATBOOST_ROUNDS = ("iterations", "n_estimators", "num_boost_round", "num_trees")
_RATE = ("learning_rate", "eta")


class CatBoost(Library):
    prefers_pandas = True

    def task(self, estimator: Estimator) -> Task:
        loss = estimator.get_all_params().get("loss_function", "").partition(":")[0]
        if loss in _LOSSES_OF_LABELS:
            return MultiLabel()
        if loss.startswith(_LOSSES_OF_RANKS) or type(estimator).__name__ == "CatBoostRanker":
            return Ranking()
        if loss == "Cox":
            return Survival()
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
        fitted_names = names if len(names) == batch.shape[1] else batch.columns
        dtypes: dict[object, np.dtype] = {}
        for name, (column, cells) in zip(fitted_names, batch.items(), strict=True):
            if name in labels and cells.dtype.kind == "f" and (cells % 1 == 0).all():
                dtypes[column] = np.dtype(int)  # CatBoost refuses codes that an array has made floats.
            elif name not in labels and cells.dtype.kind in "biuf" and not isinstance(cells.dtype, np.dtype):
                dtypes[column] = np.dtype(float)  # It knows NaN, but not pandas' NA.
        return _with_numeric_booleans(batch.astype(dtypes) if dtypes else batch, except_for=labels)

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
            settled |= _under_given_names(_CATBOOST_ROUNDS, given, estimator.tree_count_)
            # Left to itself, CatBoost would choose another rate for another number of rounds.
            settled |= _under_given_names(_RATE, given, estimator.learning_rate_)
        return settled


def _under_given_names(synonyms: Sequence[str], given: Collection[str], value: object) -> dict[str, object]:
    """A parameter under each of its names that is in use, or else under the first."""
    return dict.fromkeys([name for name in synonyms if name in given] or synonyms[:1], value)


def _with_numeric_booleans(batch: Batch, except_for: Collection[Label] = ()) -> Batch:
    """Booleans beside missing values, which pandas holds as objects, as the floats that boosters need."""
    if not isinstance(batch, pd.DataFrame):
        return batch
    objects = [name for name, dtype in batch.dtypes.items() if dtype == np.dtype(object) and name not in except_for]
    booleans = [name for name in objects if all(isinstance(value, bool | np.bool_) for value in batch[name].dropna())]
    return (
        batch.astype(dict.fromkeys(booleans, "boolean")).astype(dict.fromkeys(booleans, float)) if booleans else batch
    )
