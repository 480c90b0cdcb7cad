"""Unfitted copies of an estimator, each with seeds of its own."""

from copy import deepcopy
from functools import partial

import numpy as np

from xstab._utils.checks import is_from
from xstab.models.estimators import library_of
from xstab.models.estimators.protocol import Estimator

_SEED_LIMIT = 2**31 - 1  # LightGBM holds a seed in a signed 32-bit integer.


def recipe_of(estimator: Estimator) -> Estimator:
    """An unfitted copy that needs nothing but X and y, even if a booster stopped early or was told its categories."""
    frozen = tuple(_frozen_parts(estimator))
    settled = {
        prefix + name: value
        for prefix, part in _parts(estimator).items()
        if hasattr(part, "get_params") and not prefix.startswith(frozen)
        for name, value in library_of(part).settled_in_fit(part).items()
    }
    copy = _unfitted_copy(estimator)
    copy.set_params(**settled)
    return copy


def _unfitted_copy(estimator: Estimator) -> Estimator:
    """As scikit-learn's clone, which refuses a CatBoost model that has a list among its parameters."""
    from sklearn.base import clone

    if _catboost_parts(estimator):
        estimator = deepcopy(estimator)
        for part in _catboost_parts(estimator).values():
            part.__sklearn_clone__ = partial(part.__class__, **part.get_params())
    return clone(estimator)


def seed_names(estimator: Estimator) -> list[str]:
    """The parameters that hold a seed, at any depth of an unfitted estimator."""
    names = [name for name in estimator.get_params() if _is_seed(name.rpartition("__")[2])]
    for prefix, part in _catboost_parts(estimator).items():
        # CatBoost lists only the parameters that were given.
        if not part.is_fitted() and not any(map(_is_seed, part.get_params())):
            names.append(f"{prefix}random_seed")
    return sorted(names)


def reseeded(estimator: Estimator, rng: np.random.Generator) -> Estimator:
    copy = _unfitted_copy(estimator)
    copy.set_params(**{name: int(rng.integers(_SEED_LIMIT)) for name in seed_names(copy)})
    return copy


def is_classifier(estimator: Estimator) -> bool:
    """As scikit-learn's, which raises for estimators that lack its tags."""
    return hasattr(estimator, "predict_proba") or hasattr(estimator, "decision_function")


def holds_frozen_model(estimator: Estimator) -> bool:
    return any(hasattr(part, "predict") for part in _frozen_parts(estimator).values())


def refuses_unseen_categories(estimator: Estimator) -> bool:
    return any(name.endswith("handle_unknown") and value == "error" for name, value in estimator.get_params().items())


def _is_seed(name: str) -> bool:
    return name in ("random_state", "seed") or name.endswith("_seed")


def _parts(estimator: Estimator) -> dict[str, Estimator]:
    """The estimator and all its parameters, by the prefix that their own parameters' names have."""
    return {"": estimator} | {f"{name}__": value for name, value in estimator.get_params().items()}


def _catboost_parts(estimator: Estimator) -> dict[str, Estimator]:
    return {prefix: part for prefix, part in _parts(estimator).items() if is_from(part, "catboost")}


def _frozen_parts(estimator: Estimator) -> dict[str, Estimator]:
    return {prefix: part for prefix, part in _parts(estimator).items() if type(part).__name__ == "FrozenEstimator"}
