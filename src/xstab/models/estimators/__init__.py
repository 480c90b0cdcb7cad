"""Fitted models with scikit-learn's manners, and boosters: which method to call, and what to feed it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from xstab._utils.checks import is_from
from xstab._utils.tables import SparseRows, as_given
from xstab._utils.types import Label, Model
from xstab.models.batches import Batch, for_model
from xstab.models.estimators.boosters import CatBoost, LightGBM, XGBoost
from xstab.models.estimators.protocol import Estimator, Library, reordered
from xstab.models.estimators.scikit_learn import ScikitLearn, deciding, wrapped
from xstab.models.predictor import WIDE_BATCH, ModelFunction, Origin, Predictor
from xstab.models.request import Request
from xstab.models.tasks import Anomaly, Classification, Clustering, MultiLabel, Regression, Task

__all__ = ["inputs_for", "library_of", "wrap", "wrap_classifier"]

# scikit-learn comes last, since the others' estimators derive from its classes.
_LIBRARIES: dict[str, Library] = {
    "lightgbm": LightGBM(),
    "xgboost": XGBoost(),
    "catboost": CatBoost(),
    "sklearn": ScikitLearn(),
}
_SIGNS = ("predict_proba", "predict", "predict_partial_hazard", "fit_predict", "classes_", "feature_names_in_")


def wrap(request: Request) -> Predictor | None:
    estimator: Estimator = request.owner
    if not any(hasattr(estimator, sign) for sign in _SIGNS):
        return None
    last = deciding(estimator)
    task = library_of(last).task(last)
    origin = _origin(estimator, request.missing)
    method = getattr(request.model, "__name__", None)
    # A detector's and a clustering's predict give codes, which are no amounts.
    if request.model is estimator or (method == "predict" and task in (Anomaly(), Clustering())):
        function = _usual_function(request, task)
        origin = replace(origin, gives_probabilities=hasattr(estimator, "predict_proba"))
    else:
        function = library_of(estimator).method(request.model, task)  # type: ignore[arg-type]
        if method not in ("transform", "predict_proba"):
            origin = replace(origin, centres=None)
        if task == Anomaly() and method == "predict_proba":
            task = Classification()
        elif not request.logits and _gives_other_numbers(method, task):
            task = Regression()
            origin = replace(origin, class_names=None)
    if function is None:
        return None
    if isinstance(task, MultiLabel):
        origin = replace(origin, decide=None)
    batch_size = request.batch_size or (WIDE_BATCH if origin.is_costly is False else None)
    fed = _Fed(function, _Feed(estimator, request.missing))
    return request.predictor(request.activated(fed), origin, batch_size=batch_size, task=task)


def wrap_classifier(model: Model) -> Predictor | None:
    """A classifier of one output, or a method of one, by the finest scores that it has for its classes."""
    estimator: Estimator = getattr(model, "__self__", model)
    if not hasattr(estimator, "predict") or library_of(estimator).class_names(estimator) is None:
        return None
    if hasattr(estimator, "predict_proba") or np.ndim(estimator.classes_[0]):
        return wrap(Request(estimator))
    origin = _origin(estimator, None)
    margins = _Margins(estimator, origin.decide)  # type: ignore[arg-type]
    return Predictor(margins, batch_size=WIDE_BATCH, bounded=False, task=Classification(), origin=origin)


def library_of(estimator: Estimator) -> Library:
    return _LIBRARIES[next((package for package in _LIBRARIES if is_from(estimator, package)), "sklearn")]


def inputs_for(estimator: Estimator, batch: Batch) -> object:
    """The batch with the column names, order and dtypes that the estimator needs, in the user's container."""
    if isinstance(batch, SparseRows):
        return as_given(batch)
    inner = wrapped(estimator)
    library = library_of(estimator)
    if inner is not None and hasattr(inner, "predict"):
        return inputs_for(inner, batch)
    if inner is not None and not library.column_names(estimator):
        # A first step that the user wrote keeps no names, but the last may show the order that it needs.
        last = deciding(estimator)
        return for_model(reordered(batch, library_of(last).column_names(last)))
    fed = library.inputs(estimator, batch)
    return fed if library.prefers_pandas else for_model(fed)


def _origin(estimator: Estimator, missing: float | None) -> Origin:
    last = deciding(estimator)
    names = library_of(last).class_names(last)
    feed = _Feed(estimator, missing)
    decides = hasattr(estimator, "predict") and (names is not None or hasattr(estimator, "predict_proba"))
    return Origin(
        estimator,
        description=type(estimator).__name__ + ("" if last is estimator else f" with {type(last).__name__}"),
        is_costly=False if any(is_from(estimator, package) for package in _LIBRARIES) else None,
        class_names=names,
        decide=_Predict(feed, names) if decides else None,
        feed=feed,
        centres=_centres(last) if names is None else None,
    )


def _centres(estimator: Estimator) -> np.ndarray | None:
    """Those of a clustering, or of a mixture's components."""
    return getattr(estimator, "cluster_centers_", getattr(estimator, "means_", None))


def _gives_other_numbers(method: str | None, task: Task | None) -> bool:
    """Whether a method that the user chose returns something else than the estimator's task speaks of."""
    if task == Clustering():
        return method != "transform"
    return method == "decision_function" or task == Anomaly()


def _usual_function(request: Request, task: Task | None) -> ModelFunction | None:
    """The function of an estimator that was passed whole. Its task, if it has one, decides which."""
    estimator: Estimator = request.owner
    library = library_of(estimator)
    name = type(deciding(estimator)).__name__
    has_classes = task is not None and task.has_classes
    if has_classes and request.task is not None and not request.task.has_classes:
        raise ValueError(
            f"This {name} is a classifier, but task is {request.task.name!r}. Leave task out, or pass the "
            "method whose numbers are to be explained, such as model.decision_function."
        )
    function = library.function(estimator, task or request.task)
    if has_classes and request.logits and function is not None:
        raise ValueError(
            f"logits=True would apply a softmax to the probabilities of this {name}. "
            "Leave it out, or pass the function that returns logits."
        )
    if function is not None or callable(estimator):
        return function or estimator
    if hasattr(estimator, "classes_") or hasattr(estimator, "decision_function"):
        raise TypeError(
            f"This {name} has no predict_proba. Fit it inside scikit-learn's CalibratedClassifierCV, or pass "
            "model.decision_function to explain its margin."
        )
    if hasattr(estimator, "fit_predict"):
        raise TypeError(
            f"This {name} gives new rows no distance to its clusters. Pass a function that does, as in "
            'as_predictor(lambda X: pairwise_distances(X, centres), task="clustering"), or fit a classifier to them.'
        )
    return getattr(estimator, "predict", None)


@dataclass(frozen=True)
class _Feed:
    """From a batch to the inputs that an estimator needs, even after a refit."""

    estimator: Estimator
    missing: float | None

    def __call__(self, batch: Batch) -> object:
        return inputs_for(self.estimator, batch if self.missing is None else _with_nan(batch, self.missing))


def _with_nan(batch: Batch, missing: float) -> Batch:
    if isinstance(batch, SparseRows):
        matrix = batch.matrix.astype(float)
        matrix.data[matrix.data == missing] = np.nan
        return SparseRows(matrix)
    return (
        batch.mask(batch == missing) if isinstance(batch, pd.DataFrame) else np.where(batch == missing, np.nan, batch)
    )


@dataclass(frozen=True)
class _Fed:
    function: ModelFunction
    feed: _Feed

    def __call__(self, batch: Batch) -> object:
        return self.function(self.feed(batch))


@dataclass(frozen=True)
class _Predict:
    """From a batch to the columns of the classes that the estimator predicts, or to None if it predicts no classes."""

    feed: _Feed
    names: Sequence[Label] | None

    def __call__(self, batch: Batch) -> np.ndarray | None:
        estimator = self.feed.estimator
        try:
            labels = np.asarray(library_of(estimator).method(estimator.predict, None)(self.feed(batch)))
        except Exception:
            return None  # The predict of a user's class may take other inputs. A real fault shows in the outputs.
        if labels.shape not in ((len(batch),), (len(batch), 1)):
            return None
        if self.names is None:  # A user's class may apply a threshold, without naming its classes.
            return labels.ravel().astype(int) if labels.dtype.kind in "biu" and labels.min() >= 0 else None
        columns = pd.Index(self.names).get_indexer(labels.ravel())
        return columns if columns.min() >= 0 else None


@dataclass(frozen=True)
class _Margins:
    """One score a class for a classifier without probabilities: its margin, or else 1 for the class predicted."""

    estimator: Estimator
    decide: _Predict

    def __call__(self, batch: Batch) -> np.ndarray:
        n_classes = len(self.estimator.classes_)
        # A one-against-one SVM scores pairs of classes.
        scores_pairs = n_classes > 2 and getattr(deciding(self.estimator), "decision_function_shape", None) == "ovo"
        if hasattr(self.estimator, "decision_function") and not scores_pairs:
            margins = np.asarray(self.estimator.decision_function(self.decide.feed(batch)), float)
            return np.column_stack([-margins, margins]) if margins.ndim == 1 else margins
        columns = self.decide(batch)
        if columns is None:
            labels = self.estimator.predict(self.decide.feed(batch))
            raise ValueError(
                f"model must predict one of its classes for each of {len(batch)} rows; got {labels!r:.100}."
            )
        return np.eye(n_classes)[columns]
