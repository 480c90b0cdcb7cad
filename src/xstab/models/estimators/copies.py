"""Unfitted copies of an estimator, with new seeds."""

from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from copy import deepcopy
from functools import partial

import numpy as np

from xstab._utils.checks import is_from
from xstab.models.estimators import library_of
from xstab.models.estimators.protocol import Estimator

SEED_LIMIT = 2**31 - 1  # LightGBM holds a seed in a signed 32-bit integer.
VALIDATION_ARGUMENTS = ("eval_set", "eval_X")


def recipe_of(estimator: Estimator, fit_params: Collection[str] = ()) -> Estimator:
    """An unfitted copy that keeps what a booster's ``fit`` was told or found out: its categories, and when to stop.

    A booster for which `fit_params` names a validation set stops by that set instead.
    """
    left_alone = [prefix for prefix, part in parts(estimator).items() if _is_frozen(part)]
    left_alone += [name.removesuffix(end) for name in fit_params for end in VALIDATION_ARGUMENTS if name.endswith(end)]
    settled = {
        prefix + name: value
        for prefix, part in parts(estimator).items()
        if hasattr(part, "get_params") and not prefix.startswith(tuple(left_alone))
        for name, value in library_of(part).settled_in_fit(part).items()
    }
    return unfitted_copy(estimator, **settled)


def unfitted_copy(estimator: Estimator, /, **changes: object) -> Estimator:
    """As scikit-learn's clone, which refuses a CatBoost model that has a list among its parameters."""
    from sklearn.base import clone

    if _parts_from(estimator, "catboost"):
        estimator = deepcopy(estimator)
        for part in _parts_from(estimator, "catboost"):
            part.__sklearn_clone__ = partial(part.__class__, **part.get_params())
    copy = clone(estimator)
    if changes:
        copy.set_params(**changes)
    return copy


def reseeded(estimator: Estimator, rng: np.random.Generator) -> Estimator:
    copy = unfitted_copy(estimator)
    _replace_seeds(copy, lambda: int(rng.integers(SEED_LIMIT)))
    return copy


def single_threaded(estimator: Estimator) -> Estimator:
    """A copy for one of several workers. LightGBM and CatBoost would each take all cores, whatever joblib says."""
    threads = {
        prefix + name: 1
        for package, name in (("lightgbm", "n_jobs"), ("catboost", "thread_count"))
        for prefix, part in parts(estimator).items()
        if is_from(part, package)
    }
    return unfitted_copy(estimator, **threads)


def has_seeds(estimator: Estimator) -> bool:
    return _replace_seeds(unfitted_copy(estimator), lambda: 0) > 0 or bool(_parts_from(estimator, "skorch"))


def _replace_seeds(value: Estimator, draw: Callable[[], int]) -> int:
    """Change every seed in place, be it in a step, a splitter, a search's grid or a partial function. Count them."""
    if isinstance(value, type) or _is_frozen(value):
        return 0
    names: list[str] = []
    if hasattr(value, "get_params"):
        inner = value.get_params(deep=False)
        names = sorted(filter(_is_seed, inner))
        if is_from(value, "catboost") and not names:  # It lists only the parameters that were given.
            names = ["random_seed"]
        if names:
            value.set_params(**{name: draw() for name in names})
    elif isinstance(value, dict | partial):
        inner = value if isinstance(value, dict) else value.keywords
        names = sorted(filter(_is_seed, inner))
        for name in names:
            inner[name] = [draw() for _ in inner[name]] if isinstance(inner[name], list | tuple) else draw()
    elif hasattr(value, "get_n_splits") and hasattr(value, "random_state") and getattr(value, "shuffle", True):
        value.random_state = draw()
        return 1
    else:
        inner = dict(enumerate(value)) if isinstance(value, list | tuple) else {}
    return len(names) + sum(_replace_seeds(part, draw) for part in inner.values())


def _is_seed(name: object) -> bool:
    return (isinstance(name, str) and name.endswith(("random_state", "_seed"))) or name == "seed"


@contextmanager
def fresh_networks(estimator: Estimator, rng: np.random.Generator) -> Iterator[None]:
    """Fit within this. skorch draws from torch's global generator, and trains a module on from where it stands."""
    networks = _parts_from(estimator, "skorch")
    if not networks:
        yield
        return
    import torch

    modules = [part.module for part in networks if isinstance(getattr(part, "module", None), torch.nn.Module)]
    with torch.random.fork_rng():
        torch.manual_seed(int(rng.integers(SEED_LIMIT)))
        for layer in (layer for module in modules for layer in module.modules()):
            is_trained = all(weights.requires_grad for weights in layer.parameters(recurse=False))
            if is_trained and hasattr(layer, "reset_parameters"):
                layer.reset_parameters()
        yield


def is_fitted(estimator: Estimator) -> bool:
    """As scikit-learn's check, which raises for estimators that lack its tags."""
    if is_from(estimator, "catboost"):
        return estimator.is_fitted()
    if hasattr(estimator, "steps"):
        return is_fitted(estimator.steps[-1][1])
    if hasattr(estimator, "__sklearn_is_fitted__"):
        return estimator.__sklearn_is_fitted__()
    return any(name.endswith("_") and not name.startswith("__") for name in getattr(estimator, "__dict__", ()))


def is_classifier(estimator: Estimator) -> bool:
    """As scikit-learn's, which raises for estimators that lack its tags."""
    return hasattr(estimator, "predict_proba") or hasattr(estimator, "decision_function")


def holds_frozen_model(estimator: Estimator) -> bool:
    return any(_is_frozen(part) and hasattr(part, "predict") for part in parts(estimator).values())


def parts(estimator: Estimator) -> dict[str, Estimator]:
    """The estimator and all its parameters, by the prefix that the names of their parameters have."""
    return {"": estimator} | {f"{name}__": value for name, value in estimator.get_params().items()}


def _parts_from(estimator: Estimator, package: str) -> list[Estimator]:
    return [part for part in parts(estimator).values() if is_from(part, package)]


def _is_frozen(part: object) -> bool:
    return type(part).__name__ == "FrozenEstimator"
