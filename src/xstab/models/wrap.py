"""Recognise each kind of model."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from xstab._checks import is_from, one_of, whole_number
from xstab.models.outputs import from_logits
from xstab.models.predictor import Predictor

# Large enough that scikit-learn's cost per call vanishes, and that a network finds texts of equal length.
WIDE_BATCH = 16_384


def as_predictor(
    model: Any,
    tokenizer: Any = None,
    *,
    batch_size: int | None = None,
    class_names: Sequence[Any] | None = None,
    logits: bool = False,
) -> Predictor:
    """Wrap a model as a checked, batched and cached function from inputs to class probabilities.

    Parameters
    ----------
    model
        A function of a batch, anything with ``predict_proba``, a transformers text-classification
        pipeline, a transformers model, or a plain torch module.
    tokenizer
        A transformers model's tokenizer. For a plain torch module, a function from a list of texts to the
        module's input: a tensor, a tuple of tensors or a dict of them.
    batch_size : int, optional
        The most inputs in one call to the model. It is halved after an out-of-memory error.
    class_names : sequence, optional
        One name a column. By default, the model's own.
    logits : bool
        The function or plain module returns logits: apply a softmax, or a sigmoid to a single output.

    Examples
    --------
    >>> model = as_predictor(lambda texts: [0.9 if "good" in text else 0.2 for text in texts])
    >>> model(["good", "dull", "good"]).round(1).tolist()
    [[0.1, 0.9], [0.8, 0.2], [0.1, 0.9]]
    >>> model.n_queries
    2
    """
    batch_size = None if batch_size is None else whole_number("batch_size", batch_size)
    if isinstance(class_names, str | Mapping | set):
        raise ValueError(f"class_names must be a list with one name a column; got {class_names!r}.")
    one_of("logits", logits, (True, False))
    if is_from(model, "transformers") or (is_from(model, "torch") and not _predicts_itself(model, tokenizer)):
        from xstab.models.networks import as_network

        network, own_names = as_network(model, tokenizer, batch_size, logits)
        return Predictor(network, batch_size=WIDE_BATCH, class_names=own_names if class_names is None else class_names)
    if tokenizer is not None:
        raise TypeError(f"tokenizer goes with a torch model; got a {type(model).__name__}. Leave it out.")
    model = model.__self__ if getattr(model, "__func__", None) is Predictor.predict_proba else model
    if isinstance(model, Predictor) and batch_size is None and class_names is None and not logits:
        return model
    if logits and (isinstance(model, Predictor) or (is_from(model, "sklearn") and hasattr(model, "predict_proba"))):
        raise ValueError(
            f"logits=True would apply a softmax to the probabilities of this {type(model).__name__}. "
            "Leave it out, or pass the function that returns logits."
        )
    if type(model) is Predictor:
        names = model.class_names if class_names is None else class_names
        return Predictor(
            model.function,
            batch_size=batch_size or model.batch_size,
            class_names=names,
            bounded=model.bounded,
        )
    function = model if isinstance(model, Predictor) else getattr(model, "predict_proba", model)
    if not callable(function):
        raise TypeError(
            f"model must be a function or have predict_proba; got a {type(model).__name__}. "
            "For a classifier without probabilities, use scikit-learn's CalibratedClassifierCV."
        )
    owner = getattr(function, "__self__", model)
    if class_names is None:
        class_names = owner.class_names if isinstance(owner, Predictor) else _classes(owner)
    if batch_size is None and (is_from(owner, "sklearn") or isinstance(owner, Predictor)):
        batch_size = WIDE_BATCH
    if hasattr(owner, "feature_names_in_"):
        function = _ByName(function, owner)
    return Predictor(
        _Softmax(function) if logits else function,
        batch_size=batch_size,
        class_names=class_names,
        bounded=not isinstance(owner, Predictor) or owner.bounded,
    )


def _predicts_itself(module: Any, tokenizer: Any) -> bool:
    return tokenizer is None and hasattr(module, "predict_proba")


def _classes(estimator: Any) -> list[Any] | None:
    classes = getattr(estimator, "classes_", None)
    # A multi-output estimator has a list of arrays here, and a one-class one nothing to choose between.
    if classes is None or len(classes) < 2 or np.ndim(classes[0]):
        return None
    return np.asarray(classes).tolist()


@dataclass(frozen=True)
class _Softmax:
    function: Callable[[Any], Any]

    def __call__(self, batch: Any) -> np.ndarray:
        return from_logits(self.function(batch))


@dataclass(frozen=True)
class _ByName:
    """Hands an estimator its columns under the names, and in the order, that it was fitted on."""

    function: Callable[[Any], Any]
    estimator: Any

    def __call__(self, batch: Any) -> Any:
        names = list(getattr(self.estimator, "feature_names_in_", ()))
        if isinstance(batch, np.ndarray) and batch.shape[1] == len(names):
            batch = pd.DataFrame(batch, columns=names).infer_objects()
        elif isinstance(batch, pd.DataFrame) and list(batch.columns) != names:
            # LightGBM writes a space as an underscore, and does not check the order itself.
            given = {str(column).replace(" ", "_"): column for column in batch.columns}
            wanted = [name.replace(" ", "_") for name in names]
            if sorted(wanted) == sorted(given):
                batch = batch[[given[name] for name in wanted]]
            elif list(batch.columns) == list(range(len(names))):
                batch = batch.set_axis(names, axis=1)
            elif is_from(self.estimator, "lightgbm") and set(wanted) & set(given):
                raise ValueError(f"The model was fitted on the columns {names}; got {list(batch.columns)}. Pass those.")
        return self.function(batch)
