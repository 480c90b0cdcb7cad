"""Fitted models with scikit-learn's manners, and boosters: the protocol, then one file a library."""

from dataclasses import dataclass

from xstab._utils.checks import is_from
from xstab.models.batches import Batch
from xstab.models.estimators.catboost import CatBoost
from xstab.models.estimators.lightgbm import LightGBM
from xstab.models.estimators.protocol import Estimator, Library, reordered, with_nulls_as_fitted
from xstab.models.estimators.scikit_learn import ScikitLearn, deciding, wrapped
from xstab.models.estimators.xgboost import XGBoost
from xstab.models.predictor import WIDE_BATCH, ModelFunction, Origin, Predictor
from xstab.models.request import Request
from xstab.models.tasks import Task

__all__ = ["inputs_for", "library_of", "wrap"]

# scikit-learn comes last, since the others' estimators derive from its classes.
_LIBRARIES: dict[str, Library] = {
    "lightgbm": LightGBM(),
    "xgboost": XGBoost(),
    "catboost": CatBoost(),
    "sklearn": ScikitLearn(),
}
_SIGNS_OF_AN_ESTIMATOR = ("predict_proba", "predict", "classes_", "feature_names_in_")


def wrap(request: Request) -> Predictor | None:
    estimator: Estimator = request.owner
    if not any(hasattr(estimator, sign) for sign in _SIGNS_OF_AN_ESTIMATOR):
        return None
    library = library_of(estimator)
    last = deciding(estimator)
    task = library_of(last).task(last)
    if request.model is estimator:
        function = _own_function(request, library, task)
    else:
        function = library.method(request.model, task)  # type: ignore[arg-type]
    if function is None:
        return None
    is_known = any(is_from(estimator, package) for package in _LIBRARIES)
    origin = Origin(
        estimator,
        description=type(estimator).__name__ + ("" if last is estimator else f" with {type(last).__name__}"),
        is_costly=False if is_known else None,
        class_names=library_of(last).class_names(last),
    )
    batch_size = request.batch_size or (WIDE_BATCH if is_known else None)
    return request.predictor(request.activated(_Fed(function, estimator)), origin, batch_size=batch_size, task=task)


def inputs_for(estimator: Estimator, batch: Batch) -> Batch:
    """The batch with the column names, order and dtypes that the estimator needs."""
    batch = with_nulls_as_fitted(estimator, batch)
    inner = wrapped(estimator)
    library = library_of(estimator)
    if inner is not None and hasattr(inner, "predict"):
        return inputs_for(inner, batch)
    if inner is not None and not library.column_names(estimator):
        # The user's own first step keeps no names, but the last may show the order that it needs.
        last = deciding(estimator)
        return reordered(batch, library_of(last).column_names(last))
    return library.inputs(estimator, batch)


def library_of(estimator: Estimator) -> Library:
    return _LIBRARIES[next((package for package in _LIBRARIES if is_from(estimator, package)), "sklearn")]


def _own_function(request: Request, library: Library, task: Task | None) -> ModelFunction | None:
    """The function of an estimator that was passed whole. Its own task, if it has one, decides which."""
    estimator: Estimator = request.model
    name = type(estimator).__name__
    if task is not None and task.has_classes:
        if request.logits and library.function(estimator, task) is not None:
            raise ValueError(
                f"logits=True would apply a softmax to the probabilities of this {name}. "
                "Leave it out, or pass the function that returns logits."
            )
        if request.task is not None and not request.task.has_classes:
            raise ValueError(
                f"This {name} is a classifier, but task is {request.task.name!r}. Leave task out, or pass the "
                "method whose numbers are to be explained, such as model.decision_function."
            )
    function = library.function(estimator, task or request.task)
    return estimator if function is None and callable(estimator) else function


@dataclass(frozen=True)
class _Fed:
    """A function that gets its inputs as its estimator needs them, even after a refit."""

    function: ModelFunction
    estimator: Estimator

    def __call__(self, batch: Batch) -> object:
        return self.function(inputs_for(self.estimator, batch))
