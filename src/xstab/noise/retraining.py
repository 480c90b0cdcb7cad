"""Models that could as well have been shipped: the user's training, with other seeds and on other rows."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
from joblib import Parallel, delayed

from xstab._utils.checks import is_from, one_of, real_number, warn, whole_number
from xstab._utils.seeds import Rng, as_seed, stream
from xstab._utils.types import Label, Model, TableLike
from xstab.models.estimators import copies, library_of
from xstab.models.estimators.protocol import Estimator, reordered
from xstab.models.estimators.training import Training

_MOST_MODELS = 1000  # All are held in memory, and intervals gain nothing long before.
_SEEDS, _ROWS, _CHECK = range(3)  # Apart, so that a model has the same seeds whichever rows it gets.
_COMPARED_ROWS = 2000  # Enough to know a distance within a few percent.
#: The fits that may show a model's distance from its replica to be ordinary: the share of the rows that each gets,
#: and how many times its distance is allowed. New seeds alone move a model as far as an unseeded replica lies, so
#: they need room for chance. Half the rows move it further than any harmless difference does.
_YARDSTICKS = ((0.5, 1.0), (1.0, 2.0)) * 4


def refit(
    estimator: Model,
    X: TableLike,
    y: Sequence[Label] | TableLike,
    n: int = 8,
    *,
    replaced: float = 0.5,
    groups: Sequence[Label] | TableLike = None,
    fit_params: Mapping[str, object] | None = None,
    bootstrap: bool = True,
    n_jobs: int | None = None,
    rng: Rng = None,
) -> list[Model]:
    """Fit models that lie as far from yours as a retraining would, for ``retrained=``.

    Each gets new seeds and ``1 / (1 + 2 * replaced)`` of the rows, in their order and none twice. Such a fit is as far
    from the fit on all rows as one for which that share of the rows was replaced by new ones.

    Parameters
    ----------
    estimator : object
        A scikit-learn, XGBoost, LightGBM, CatBoost or skorch estimator, or a pipeline. It is left unchanged. Every
        seed in it is replaced, those of steps, splitters and grids too. A fitted booster's copies keep its categorical
        columns, and the round at which it stopped unless `fit_params` holds a validation set.
    X : table or list of str
        The training inputs, as its ``fit`` takes them.
    y : sequence, table or None
        The training targets. A classifier's sample keeps the share of every class.
    n : int
        How many models to fit, at most 1,000.
    replaced : float
        The share of the training rows that are new at a retraining, above 0 and at most 1.
    groups : sequence, optional
        A label for each row, such as a customer or a query. Groups are kept or left out whole, and are passed to a
        ranker or to a splitter that needs them.
    fit_params : dict, optional
        The other arguments of ``fit``, such as ``sample_weight``. Those with an entry for each row follow their rows.
    bootstrap : bool
        False keeps all rows, and changes only the seeds.
    n_jobs : int, optional
        How many models joblib fits at once. The default is one. Seeds and samples do not depend on it.
    rng : int or Generator, optional
        The seed of the seeds and samples.

    Returns
    -------
    list
        The fitted models.

    Raises
    ------
    ValueError
        If the estimator is fitted, and the same training on all rows plainly gives another model. That check costs one
        more fit, or a few if the estimator has no fixed seed.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from sklearn.tree import DecisionTreeClassifier
    >>> X, y = load_iris(return_X_y=True)
    >>> models = refit(DecisionTreeClassifier(), X, y, n=3, rng=0)
    >>> [int(model.tree_.n_node_samples[0]) for model in models]
    [75, 75, 75]
    """
    check_trainable(estimator)
    if whole_number("n", n) > _MOST_MODELS:
        raise ValueError(f"n must be at most {_MOST_MODELS}; got {n}. Eight to twenty models are usual.")
    if not real_number("replaced", replaced, 0, 1):
        raise ValueError("replaced must be above 0. Pass bootstrap=False to change only the seeds.")
    share = 1 / (1 + 2 * replaced) if one_of("bootstrap", bootstrap, (True, False)) else 1.0
    seed = as_seed(rng)
    if is_fitted := copies.is_fitted(estimator):
        X = reordered(X, library_of(estimator).column_names(estimator))
    training = Training.of(estimator, X, y, groups, fit_params)
    recipe = copies.recipe_of(estimator, training.fit_params)
    name = type(estimator).__name__
    if copies.holds_frozen_model(recipe):
        warn(f"A frozen model is not fitted again, so the refits of this {name} understate retraining. Unfreeze it.")
    elif not bootstrap and not copies.has_seeds(recipe):
        warn(f"This {name} has no seed, so its refits are all alike. Pass bootstrap=True.")
    elif is_fitted:
        _check_same_training(estimator, training, stream(seed, _CHECK))
    samples = (training.sample(share, stream(seed, i, _ROWS)) for i in range(n))
    jobs = (delayed(fit_anew)(recipe, sample, stream(seed, i, _SEEDS)) for i, sample in enumerate(samples))
    return list(Parallel(n_jobs=n_jobs)(jobs))


def fit_anew(recipe: Estimator, training: Training, rng: np.random.Generator) -> Estimator:
    """A copy with new seeds, fitted."""
    try:
        return training.fit(copies.reseeded(recipe, rng), rng)
    except Exception as error:
        error.add_note(f"xstab was fitting a copy on {len(training.rows)} of the {len(training.units)} rows.")
        raise


def check_trainable(estimator: Estimator) -> None:
    """Refuse what cannot be fitted on other rows and then be asked the same question."""
    name = type(estimator).__name__
    if isinstance(estimator, type) or not (hasattr(estimator, "fit") and hasattr(estimator, "get_params")):
        raise TypeError(
            f"estimator must have fit and get_params, as scikit-learn's do; got a {name}. "
            "Train other models, such as a raw Booster, yourself, and pass them as retrained=[...]."
        )
    parameters = estimator.get_params()
    if any(key.endswith(("kernel", "metric")) and str(value) == "precomputed" for key, value in parameters.items()):
        raise ValueError(
            f"This {name} reads a precomputed column for each training row, so a fit on other rows takes other inputs. "
            "Give it the kernel or metric as a function."
        )


def _check_same_training(model: Estimator, training: Training, rng: np.random.Generator) -> None:
    """Repeat the training on all rows with the same seeds, and refuse if that replica is plainly not the model.

    Models are compared on rows that both were trained on, where a difference in how closely they fit shows too.
    """
    if hasattr(model, "best_estimator_"):  # A search may well choose otherwise, so its choice is checked.
        model = model.best_estimator_
        training = replace(training, fit_params={n: v for n, v in training.fit_params.items() if n != "groups"})
    if not hasattr(model, "predict"):
        return
    recipe = copies.recipe_of(model, training.fit_params)
    replica = training.fit(copies.unfitted_copy(recipe), rng)
    gap = _distance(model, replica, training, rng)
    allowed = 0.0
    for share, factor in _YARDSTICKS:
        if gap > allowed:
            sample = training.sample(share, rng)
            allowed = max(allowed, factor * _distance(replica, fit_anew(recipe, sample, rng), sample, rng))
    if gap > allowed:
        check_settings_known(model)
        raise ValueError(
            f"These would not be refits of this {type(model).__name__}: fitted again on all of X and y, it gives "
            f"other outputs (by {gap:.2g}, where new seeds or half the rows explain {allowed:.2g}). "
            + _likely_cause(training)
        )


def _distance(first: Estimator, second: Estimator, training: Training, rng: np.random.Generator) -> float:
    """The root mean square difference of their outputs, or 0 if it is only rounding."""
    rows = np.sort(rng.permutation(training.rows)[:_COMPARED_ROWS])
    a, b = (_outputs(model, training.on(rows).take(training.X)) for model in (first, second))
    if a.shape != b.shape:
        return np.inf
    if a.dtype.kind != "f":
        return float(np.sqrt(np.mean(a != b)))
    distance = float(np.sqrt(np.mean((a - b) ** 2)))
    return distance if distance > 1e-4 * a.std() else 0.0  # Well above the error of sums in single precision.


def _outputs(model: Estimator, X: TableLike) -> np.ndarray:
    method = next(name for name in ("predict_proba", "decision_function", "predict") if hasattr(model, name))
    outputs = getattr(model, method)(X)
    return np.hstack(outputs) if isinstance(outputs, list) else np.asarray(outputs)


def _likely_cause(training: Training) -> str:
    arguments = "other arguments than these" if training.fit_params else "sample_weight, base_margin or the like"
    return (
        f"If its fit was given {arguments}, pass them all as fit_params. Otherwise X and y are not the rows and "
        "targets that it was trained on, or its settings were changed afterwards."
    )


def check_settings_known(model: Estimator) -> None:
    if any(map(_has_lost_its_settings, copies.parts(model).values())):
        raise ValueError(
            f"Copies of this {type(model).__name__} would get default settings, since load_model restores the trees "
            "but not how they were trained. Give the constructor those settings, or pass an unfitted estimator."
        )


def _has_lost_its_settings(part: Estimator) -> bool:
    """Loading sets an XGBoost model's base score, and leaves its other parameters empty."""
    if not is_from(part, "xgboost") or not hasattr(part, "get_params") or not copies.is_fitted(part):
        return False
    given = {name for name, value in part.get_params().items() if value is not None}
    return "base_score" in given and not given & {"n_estimators", "max_depth", "learning_rate"}
