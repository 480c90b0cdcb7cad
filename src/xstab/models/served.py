"""Models in the forms in which they are deployed: ONNX sessions and MLflow's ``pyfunc`` objects."""

from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from xstab._utils.checks import is_from
from xstab._utils.types import Model
from xstab.models.batches import Batch
from xstab.models.predictor import Origin, Predictor
from xstab.models.request import Request
from xstab.models.tasks import Regression

_DTYPES = {"float": "float32", "double": "float64", "string": "object"}  # ONNX's other names are NumPy's too.
_REAL_TENSORS = ("tensor(float)", "tensor(double)", "tensor(float16)")


def unwrapped(model: Model) -> Model:
    """The estimator inside an MLflow model, whose ``predict`` would give a classifier's labels. Others stay."""
    if is_from(model, "mlflow") and hasattr(model, "get_raw_model"):
        with suppress(NotImplementedError):
            raw = model.get_raw_model()
            # Any other kind may rely on what the pyfunc does before and after it.
            if hasattr(raw, "predict_proba") or any(is_from(raw, name) for name in ("sklearn", "xgboost", "lightgbm")):
                return raw
    return model


def wrap_onnx(request: Request) -> Predictor | None:
    session: Any = request.model  # onnxruntime is not imported to name its class.
    if not is_from(session, "onnxruntime"):
        return None
    outputs = session.get_outputs()
    scores = [output for output in outputs if output.type in _REAL_TENSORS or output.type.startswith("seq(map")]
    if not scores:
        raise ValueError(
            f"This ONNX model returns no scores, only {[output.name for output in outputs]}. "
            "Export it with its probabilities."
        )
    # Converters of scikit-learn's and the boosters' classifiers put the label before the probabilities.
    is_classifier = outputs[0] is not scores[0]
    run = _Run(session, scores[0].name)
    decide = _Decide(session, outputs[0].name, run) if is_classifier else None
    origin = Origin(description="an ONNX model", gives_probabilities=is_classifier, decide=decide)
    # A graph that was traced on one input takes no more.
    batch_size = 1 if session.get_inputs()[0].shape[:1] == [1] else request.batch_size
    task = Regression() if scores[0].name == "variable" else None  # Those converters' name for a prediction.
    return request.predictor(request.activated(run), origin, batch_size=batch_size, task=task)


@dataclass(frozen=True)
class _Run:
    """From a batch to one output of a session."""

    session: Any
    output: str

    def __call__(self, batch: Batch) -> object:
        return self.session.run([self.output], _feed(self.session, batch))[0]


@dataclass(frozen=True)
class _Decide:
    """From a batch to the columns of a classifier's labels, where its scores show which those are."""

    session: Any
    output: str
    scores: _Run

    def __call__(self, batch: Batch) -> np.ndarray | None:
        labels, scores = self.session.run([self.output, self.scores.output], _feed(self.session, batch))
        if not isinstance(scores, list):
            return None  # A bare tensor does not say which label a column has.
        return pd.Index(scores[0]).get_indexer(np.ravel(labels))


def _feed(session: Any, batch: Batch) -> dict[str, np.ndarray]:
    """The whole batch for a graph with one input, and else a column for each, by name."""
    inputs = session.get_inputs()
    if len(inputs) == 1:
        parts = [np.asarray(batch)]
    elif isinstance(batch, pd.DataFrame) and all(node.name in batch for node in inputs):
        parts = [batch[node.name].to_numpy() for node in inputs]
    else:
        raise ValueError(f"This ONNX model takes {[node.name for node in inputs]}. Pass a DataFrame of those columns.")
    return {node.name: _as_tensor(part, node.type, len(node.shape)) for node, part in zip(inputs, parts, strict=True)}


def _as_tensor(values: np.ndarray, onnx_type: str, rank: int) -> np.ndarray:
    name = onnx_type.removeprefix("tensor(").removesuffix(")")
    tensor = values.astype(_DTYPES.get(name, name))
    return tensor[:, None] if tensor.ndim == 1 and rank == 2 else tensor
