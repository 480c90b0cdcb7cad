"""The columns that a fitted model treats as categories, by its own account."""

from collections.abc import Iterable
from weakref import WeakKeyDictionary

import numpy as np
import pandas as pd

from xstab._utils.checks import is_from
from xstab._utils.types import Model
from xstab.models import Predictor

# Searches, tuned thresholds, calibration and transformed targets keep the model that reads the columns here.
_INNER_MODELS = ("best_estimator_", "estimator_", "regressor_", "booster_")
_NAMES = ("feature_names_in_", "feature_names_", "feature_names")

# A model is asked once, and not at each of an audit's draws.
_known: WeakKeyDictionary[Predictor, tuple[list[int], list[str]]] = WeakKeyDictionary()


def declared_places(model: Model, labels: pd.Index) -> frozenset[int]:
    """The places among `labels` of the model's categorical columns: by name if it knows them, else by position."""
    if not isinstance(model, Predictor):
        places, names = _declared(model)
    elif model in _known:
        places, names = _known[model]
    else:
        places, names = _known[model] = _declared(model.estimator)
    if names and all(name in labels for name in names):
        return frozenset(map(labels.get_loc, names))
    return frozenset(places)


def _declared(estimator: object) -> tuple[list[int], list[str]]:
    places = sorted(map(int, _places(estimator)))
    names = _names(estimator)
    return places, [names[j] for j in places] if names else []


def _names(estimator: object) -> list[str]:
    if hasattr(estimator, "feature_name") and is_from(estimator, "lightgbm"):
        return list(estimator.feature_name())
    found = (getattr(estimator, attribute, None) for attribute in _NAMES)
    return next((list(names) for names in found if names is not None), [])


def _places(estimator: object) -> Iterable[int]:
    """Positions in the estimator's own input."""
    if hasattr(estimator, "steps") and hasattr(estimator, "named_steps"):
        # Beyond the first step that does more than fill in gaps, the columns are no longer the user's.
        steps = (step for _, step in estimator.steps if step not in (None, "passthrough"))
        return _places(next((step for step in steps if not type(step).__name__.endswith("Imputer")), None))
    if hasattr(estimator, "transformers_"):
        inputs = _positions_by_name(estimator)
        return [_selected(inputs, columns)[j] for _, step, columns in estimator.transformers_ for j in _places(step)]
    if hasattr(estimator, "categories_"):
        return range(len(estimator.categories_))
    if hasattr(estimator, "n_categories_"):
        return range(len(estimator.n_categories_))
    if (is_categorical := getattr(estimator, "is_categorical_", None)) is not None:
        return np.flatnonzero(is_categorical)
    if hasattr(estimator, "get_cat_feature_indices"):
        return estimator.get_cat_feature_indices()
    if is_from(estimator, "xgboost"):
        booster = estimator.get_booster() if hasattr(estimator, "get_booster") else estimator
        return [j for j, kind in enumerate(getattr(booster, "feature_types", None) or ()) if kind == "c"]
    if is_from(estimator, "lightgbm") and hasattr(estimator, "params"):
        # The name of a booster that was trained, and of one that was loaded.
        return estimator.params.get("categorical_column") or estimator.params.get("categorical_feature") or ()
    inner = _inner(estimator)
    return () if inner is None else _places(inner)


def _inner(estimator: object) -> object:
    if hasattr(estimator, "calibrated_classifiers_"):
        return estimator.calibrated_classifiers_[0].estimator
    if hasattr(estimator, "estimators_"):
        return None  # An ensemble's estimator_ is a template that was never fitted.
    found = (getattr(estimator, attribute, None) for attribute in _INNER_MODELS)
    return next((inner for inner in found if inner is not None), None)


def _positions_by_name(transformer: object) -> pd.Series:
    return pd.Series(range(getattr(transformer, "n_features_in_", 0)), _names(transformer) or None)


def _selected(inputs: pd.Series, columns: object) -> np.ndarray:
    """The positions that a ColumnTransformer's selection of `columns` stands for."""
    keys = [columns.start, columns.stop] if isinstance(columns, slice) else np.atleast_1d(np.array(columns, object))
    by_name = any(isinstance(key, str) for key in keys)
    return np.atleast_1d(inputs.loc[columns] if by_name else inputs.iloc[columns])
