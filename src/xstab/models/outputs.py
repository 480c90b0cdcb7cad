"""Whatever a model returns, turned into checked probabilities."""

import re
from typing import Any

import numpy as np

from xstab._checks import is_from
from xstab.models.batches import Batch, describe

_ROUNDING = 1e-4


def as_probabilities(output: Any, batch: Batch, *, bounded: bool = True) -> np.ndarray:
    """An (n, classes) array. One number a row is read as the probability of class 1."""
    scores = as_array(output)
    if scores.ndim == 0 and len(batch) == 1:
        scores = scores[None]  # What squeeze() leaves of a batch of one.
    if scores.ndim not in (1, 2) or 0 in scores.shape[1:]:
        raise ValueError(
            f"The model must return one row of class probabilities for each input: sent {len(batch)} inputs, "
            f"got shape {scores.shape}. Pool per-token scores into one row, and return all inputs' rows."
        )
    if len(scores) != len(batch):
        raise ValueError(
            f"The model must return one row for each input: sent {len(batch)}, got {len(scores)}. "
            "If the function handles one input at a time, loop over the batch inside it."
        )
    scores = scores.reshape(len(batch), -1)
    if not np.isfinite(scores).all():
        row = int(np.argmin(np.isfinite(scores).all(axis=1)))
        raise ValueError(f"The model returned NaN or infinity for {describe(batch, row)}. {remedy(batch, row)}")
    if bounded:
        if scores.min() < -_ROUNDING or scores.max() > 1 + _ROUNDING:
            row = int(np.abs(scores - 0.5).max(axis=1).argmax())
            raise ValueError(
                f"The model returned {scores[row].round(4).tolist()} for {describe(batch, row)}, outside [0, 1]. "
                "These are probably logits or labels. Pass predict_proba, or apply a softmax with "
                "as_predictor(model, logits=True)."
            )
        scores = scores.clip(0, 1)
    return np.hstack([1 - scores, scores]) if scores.shape[1] == 1 else scores


def remedy(batch: Batch, row: int) -> str:
    if isinstance(batch, list):
        return "If it cannot take a short or empty text, pass mask= to replace words instead of deleting them."
    return "It must take any mix of the row's and the background's values, missing ones included."


def from_logits(output: Any) -> np.ndarray:
    from scipy import special

    logits = as_array(output)
    return special.softmax(logits, axis=-1) if logits.ndim > 1 and logits.shape[-1] > 1 else special.expit(logits)


def as_array(output: Any) -> np.ndarray:
    if is_from(output, "torch"):
        return output.detach().cpu().double().numpy()
    if isinstance(output, list | tuple) and output and is_from(output[0], "torch"):
        output = [as_array(row) for row in output]
    try:
        array = np.asarray(output)
        if array.dtype.kind in "US" or (array.dtype == object and isinstance(array.flat[0], str)):
            raise TypeError("labels")
        return array.astype(np.float64)
    except (TypeError, ValueError) as error:
        raise ValueError(
            f"The model must return probabilities, as many for each input; got {repr(output)[:100]}. "
            "Pass predict_proba rather than predict, or the estimator or transformers pipeline itself."
        ) from error


def has_labels(output: Any) -> bool:
    """Whether the output has a transformers pipeline's form: for each input, label and score pairs."""
    first = output[0] if isinstance(output, list) and output else None
    first = first[0] if isinstance(first, list) and first else first
    return isinstance(first, dict) and {"label", "score"} <= first.keys()


def place_by_label(output: list[Any], names: tuple[Any, ...] | None) -> tuple[list[list[float]], tuple[Any, ...]]:
    """A pipeline sorts each row by score. Put every class in a fixed column, and name the columns."""
    rows = [{pair["label"]: pair["score"] for pair in (row if isinstance(row, list) else [row])} for row in output]
    # Unless the classes are known, a lone label may be just the winner.
    fewest = 2 if names is None else len(names)
    names = names or tuple(sorted(rows[0], key=_natural))
    for row in rows:
        if len(row) < fewest:
            raise ValueError(
                f"The model must score every class for every input, but one row has only {list(row)}. "
                "Call the pipeline with top_k=None, or pass the pipeline itself."
            )
        if row.keys() != set(names):
            raise ValueError(
                f"The model scored the labels {list(row)}, but its classes are {list(names)}. "
                "Call the pipeline with top_k=None and give its own labels as class_names, or pass the pipeline itself."
            )
    return [[row[name] for name in names] for row in rows], names


def _natural(label: Any) -> list[Any]:
    """A sort key that puts LABEL_2 before LABEL_10, as the model's own columns do."""
    return [int(piece) if i % 2 else piece for i, piece in enumerate(re.split(r"(\d+)", str(label)))]
