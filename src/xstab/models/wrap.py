"""Turn any model into a `Predictor`."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from os import PathLike

import numpy as np

from xstab._utils.checks import one_of, real_number, whole_number
from xstab._utils.types import Label, Model
from xstab.models.batches import Batch, for_model
from xstab.models.estimators import wrap as wrap_estimator
from xstab.models.estimators import wrap_classifier
from xstab.models.outputs import OutputColumns
from xstab.models.predictor import WIDE_BATCH, ModelFunction, Origin, Predictor, Wrapper
from xstab.models.request import Request
from xstab.models.served import unwrapped, wrap_onnx
from xstab.models.tasks import Classification, Task, as_task
from xstab.models.torch import wrap as wrap_network


def as_predictor(
    model: Model,
    tokenizer: object = None,
    *,
    batch_size: int | None = None,
    class_names: Sequence[Label] | None = None,
    logits: bool = False,
    task: str | Task | None = None,
    missing: float | None = None,
) -> Predictor:
    """Wrap a model as a checked, batched and cached function from inputs to probabilities or predictions.

    Parameters
    ----------
    model : object
        A function of a batch; an estimator or booster from scikit-learn, XGBoost, LightGBM or CatBoost; anything
        with ``predict_proba`` or ``predict``; an ONNX session; an MLflow model; a transformers pipeline or model; a
        plain torch module; or a list of models, whose outputs are averaged.
    tokenizer : object, optional
        A transformers model's tokenizer. For a plain torch module, a function from a list of texts to the
        module's input: a tensor, a tuple of tensors or a dict of them.
    batch_size : int, optional
        The most inputs in one call to the model. It is halved after an out-of-memory error.
    class_names : sequence, optional
        One name for each class, or for each output of a regression. By default, those of the model.
    logits : bool
        The function or plain module returns logits: apply a softmax, or a sigmoid to a single output.
    task : str or Task, optional
        What the outputs mean: "classification", "regression", "multilabel", "ranking", "survival", "anomaly" or
        "clustering". It is read from the model where that says. Otherwise several numbers for an input are class
        probabilities, and a single one is explained as it was returned.
    missing : float, optional
        For a raw booster that was trained with such a code, as in ``DMatrix(X, missing=-999)``: the number that
        stands for a missing value. The booster gets NaN in its place.

    Returns
    -------
    Predictor
        A callable from a batch to an array with one row an input.

    Examples
    --------
    >>> model = as_predictor(lambda texts: [0.9 if "good" in text else 0.2 for text in texts])
    >>> model(["good", "dull", "good"]).round(1).tolist()
    [[0.1, 0.9], [0.8, 0.2], [0.1, 0.9]]
    >>> model.n_queries
    2
    >>> as_predictor(lambda rows: 1000 * rows[:, 0], task="regression")([[2, 5]]).tolist()
    [[2000.0]]
    """
    if isinstance(model, str | PathLike):
        raise TypeError(f"model must be the model itself, not its name or file; got {model!r}. Load it first.")
    if isinstance(model, type) and hasattr(model, "fit"):
        raise TypeError(f"model must be fitted; got the class {model.__name__}. Pass {model.__name__}().fit(X, y).")
    batch_size = None if batch_size is None else whole_number("batch_size", batch_size)
    if isinstance(class_names, str | Mapping | set):
        raise ValueError(f"class_names must be a list with one name a column; got {class_names!r}.")
    one_of("logits", logits, (True, False))
    chosen = None if task is None else as_task(task)
    if logits and chosen is not None and not chosen.has_classes:
        raise ValueError(f"logits=True gives class probabilities, but task is {chosen.name!r}. Leave out one of them.")
    missing = None if missing is None else real_number("missing", missing, -np.inf)
    request = Request(unwrapped(model), tokenizer, batch_size, class_names, logits, chosen, missing)
    predictor = next(filter(None, (wrap(request) for wrap in _WRAPPERS)))
    if missing is not None and predictor.origin.feed is None:
        raise TypeError(f"missing goes with a booster or an estimator; got a {type(model).__name__}. Leave it out.")
    return predictor


def as_classifier(model: Model) -> Predictor:
    """As `as_predictor`, but a classifier without probabilities gives other scores: one a class, higher if likelier."""
    return wrap_classifier(unwrapped(model)) or as_predictor(model)


def _refuse_tokenizer(request: Request) -> None:
    if request.tokenizer is not None:
        raise TypeError(f"tokenizer goes with a torch model; got a {type(request.model).__name__}. Leave it out.")


def _wrap_again(request: Request) -> Predictor | None:
    """The predictor itself, or a new one that differs only in what is asked."""
    model = request.owner.predictor if isinstance(request.owner, Wrapper) else request.owner
    if not isinstance(model, Predictor):
        return None
    if request.logits:
        raise ValueError(
            f"logits=True would apply a softmax to the probabilities of this {type(request.owner).__name__}. "
            "Leave it out, or pass the function that returns logits."
        )
    # Naming the task settles it, although an unanswered function's may look the same.
    same_task = request.task_given(model.declared_task) == model.declared_task
    if request.batch_size is None and request.class_names is None and same_task:
        return model
    # A wrapper's answers are more than those of its function.
    is_plain = type(model) is Predictor and not isinstance(model.function, Predictor)
    same_columns = same_task or request.task == model.task
    origin = model.origin if same_columns else replace(model.origin, class_names=None)
    if not same_task and request.task != Classification():
        origin = replace(origin, decide=None)
    elif not is_plain and origin.decide is not None:
        origin = replace(origin, decide=model.decide)
    names = model.class_names if same_columns else None
    rewrapped = Predictor(
        model.function if is_plain else model,
        batch_size=request.batch_size or (model.batch_size if is_plain else WIDE_BATCH),
        class_names=names if request.class_names is None else request.class_names,
        bounded=model.bounded,
        task=model.declared_task if same_task else request.task,
        origin=origin,
    )
    rewrapped.is_random = model.is_random
    return rewrapped


@dataclass(frozen=True)
class Mean:
    """Several models as one, whose outputs are the mean of theirs."""

    members: tuple[Predictor, ...]

    @property
    def summands_(self) -> list[tuple[float, Model]]:
        return [(1 / len(self.members), member.estimator) for member in self.members]

    @property
    def columns(self) -> OutputColumns:
        return self.members[0].columns

    def __call__(self, batch: Batch) -> np.ndarray:
        return np.mean([member.afresh(batch) for member in self.members], axis=0)


def _wrap_list(request: Request) -> Predictor | None:
    if not isinstance(request.model, list | tuple):
        return None
    if not request.model:
        raise ValueError("model is an empty list. Pass a model, or a list of models to average.")
    options = {"logits": request.logits, "task": request.task, "missing": request.missing}
    first, *others = (as_predictor(model, **options) for model in request.model)  # type: ignore[arg-type]
    mean = Mean((first, *(other.matching(first) for other in others)))
    description = f"the mean of {len(mean.members)} models ({first.description})"
    origin = replace(first.origin, estimator=mean, description=description, decide=None)
    return request.predictor(mean, origin, batch_size=request.batch_size or first.batch_size, task=first.declared_task)


@dataclass(frozen=True)
class _Given:
    """A user's function, which gets each batch in the container that the user's data came in."""

    function: ModelFunction

    def __call__(self, batch: Batch) -> object:
        return self.function(for_model(batch))


def _wrap_function(request: Request) -> Predictor:
    function = request.model
    if not callable(function):
        raise TypeError(
            f"model must be a function, or have predict_proba or predict; got a {type(function).__name__}. "
            "Pass a function from a batch of inputs to the numbers that are to be explained."
        )
    name = getattr(function, "__name__", type(function).__name__)
    origin = Origin(description="a function" if name == "<lambda>" else f"the function {name}")
    return request.predictor(request.activated(_Given(function)), origin, batch_size=request.batch_size)


#: Asked in turn. Each gives None for a model that is not of its kind, and imports nothing before it meets one that is.
_WRAPPERS: tuple[Callable[[Request], Predictor | None], ...] = (
    wrap_network,
    _refuse_tokenizer,
    _wrap_again,
    _wrap_list,
    wrap_onnx,
    wrap_estimator,
    _wrap_function,
)
