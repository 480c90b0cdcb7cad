"""Turn any model into a `Predictor`."""

from collections.abc import Mapping, Sequence
from os import PathLike

from xstab._utils.checks import one_of, whole_number
from xstab._utils.types import Label, Model
from xstab.models import frameworks
from xstab.models.predictor import Predictor
from xstab.models.tasks import Task, as_task


def as_predictor(
    model: Model,
    tokenizer: object = None,
    *,
    batch_size: int | None = None,
    class_names: Sequence[Label] | None = None,
    logits: bool = False,
    task: str | Task | None = None,
) -> Predictor:
    """Wrap a model as a checked, batched and cached function from inputs to probabilities or predictions.

    Parameters
    ----------
    model : object
        A function of a batch; a classifier, regressor or booster from scikit-learn, XGBoost, LightGBM or CatBoost;
        anything with ``predict_proba``; a transformers pipeline or model; or a plain torch module.
    tokenizer : object, optional
        A transformers model's tokenizer. For a plain torch module, a function from a list of texts to the
        module's input: a tensor, a tuple of tensors or a dict of them.
    batch_size : int, optional
        The most inputs in one call to the model. It is halved after an out-of-memory error.
    class_names : sequence, optional
        One name for each class, or for each output of a regression. By default, the model's own.
    logits : bool
        The function or plain module returns logits: apply a softmax, or a sigmoid to a single output.
    task : {"classification", "regression", "multilabel"} or Task, optional
        What the outputs mean. It is read from the model where that says, and is classification otherwise.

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
    return frameworks.wrap(frameworks.Request(model, tokenizer, batch_size, class_names, logits, chosen))
