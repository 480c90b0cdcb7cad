"""Whatever a model returns, turned into a checked array with one row an input."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from typing import TypeGuard

import numpy as np
import pandas as pd

from xstab._utils.checks import is_from
from xstab._utils.types import Label
from xstab.models.batches import Batch, describe
from xstab.models.querying import remedy
from xstab.models.tasks import Classification, Regression, Score, Task, may_be_probabilities


def as_outputs(output: object, batch: Batch, task: Task) -> np.ndarray:
    """An (n, outputs) array of finite numbers within the task's range."""
    return checked(as_numbers(output, len(batch), task), batch, task, bounded=True)


def as_numbers(output: object, n_inputs: int, task: Task) -> np.ndarray:
    """One row of numbers for each input."""
    scores = as_array(output, task.has_classes)
    if scores.ndim == 0 and n_inputs == 1:
        scores = scores[None]  # What squeeze() leaves of a batch of one.
    if scores.ndim not in (1, 2) or 0 in scores.shape[1:]:
        row_of = "class probabilities" if task.has_classes else "numbers"
        raise ValueError(
            f"The model must return one row of {row_of} for each input: sent {n_inputs} inputs, "
            f"got shape {scores.shape}. Pool per-token scores into one row, and return all inputs' rows."
        )
    if len(scores) != n_inputs:
        raise ValueError(
            f"The model must return one row for each input: sent {n_inputs}, got {len(scores)}. "
            "If the function handles one input at a time, loop over the batch inside it."
        )
    return scores.reshape(n_inputs, -1)


def checked(scores: np.ndarray, batch: Batch, task: Task, *, bounded: bool) -> np.ndarray:
    """Finite and complete outputs. Unless `bounded` is False, the task checks their range."""
    if not np.isfinite(scores).all():
        row = int(np.argmin(np.isfinite(scores).all(axis=1)))
        raise ValueError(f"The model returned NaN or infinity for {describe(batch, row)}. {remedy(batch)}")
    return task.complete(task.check(scores, batch) if bounded else scores)


def from_logits(output: object) -> np.ndarray:
    from scipy import special

    logits = as_array(output)
    return special.softmax(logits, axis=-1) if logits.ndim > 1 and logits.shape[-1] > 1 else special.expit(logits)


def as_array(output: object, has_classes: bool = True) -> np.ndarray:
    if is_from(output, "torch"):
        return output.detach().cpu().double().numpy().copy()  # type: ignore[attr-defined]
    if isinstance(output, list | tuple) and output and is_from(output[0], "torch"):
        output = [as_array(row) for row in output]
    try:
        array = np.asarray(output)
        if array.dtype.kind in "US" or (array.dtype == object and isinstance(array.flat[0], str)):
            raise TypeError("labels")
        return array.astype(np.float64)
    except (TypeError, ValueError) as error:
        got = repr(output)[:100]
        if not has_classes:
            raise ValueError(f"The model must return numbers, as many for each input; got {got}.") from error
        raise ValueError(
            f"The model must return probabilities, as many for each input; got {got}. "
            "Pass predict_proba rather than predict, or the estimator or transformers pipeline itself."
        ) from error


def has_named_columns(output: object) -> TypeGuard[pd.DataFrame]:
    """Whether the output is a frame with a name for each of several columns. pandas numbers unnamed ones."""
    if not isinstance(output, pd.DataFrame) or isinstance(output.columns, pd.RangeIndex):
        return False
    return output.shape[1] > 1 and output.columns.is_unique


def _are_scores_by_class(output: object) -> TypeGuard[list]:
    """Whether the output has a dict from class to score for each input, as an ONNX classifier's has."""
    return isinstance(output, list) and bool(output) and isinstance(output[0], Mapping) and len(output[0]) > 1


def has_labels(output: object) -> TypeGuard[list]:
    """Whether the output has a transformers pipeline's form: for each input, label and score pairs."""
    first = output[0] if isinstance(output, list) and output else None
    first = first[0] if isinstance(first, list) and first else first
    return isinstance(first, dict) and {"label", "score"} <= first.keys()


def place_by_label(output: list, names: Sequence[Label] | None) -> tuple[list[list[float]], tuple[Label, ...]]:
    """A pipeline sorts each row by score. Put every class in a fixed column, and name the columns."""
    rows = [{pair["label"]: pair["score"] for pair in (row if isinstance(row, list) else [row])} for row in output]
    # Unless the classes are known, a lone label may be just the winner.
    fewest = 2 if names is None else len(names)
    names = tuple(names or sorted(rows[0], key=_natural))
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


def _natural(label: Label) -> list[int | str]:
    """A sort key that puts LABEL_2 before LABEL_10, as the model's columns do."""
    return [int(piece) if piece.isdecimal() else piece for piece in re.split(r"(\d+)", str(label))]


class OutputColumns:
    """What is not declared is learnt from the first answer, and every later answer must agree."""

    def __init__(
        self,
        task: Task | None,
        names: Sequence[Label] | None,
        model_names: Sequence[Label] | None,
        bounded: bool,
        gives_probabilities: bool = False,
    ) -> None:
        self.declared_task = task
        self.task: Task = task or Classification()
        #: The names that the model gives its columns, which those of the user replace.
        self.model_names = None if model_names is None else tuple(model_names)
        if names is not None:
            self.names: tuple[Label, ...] | None = tuple(names)
        else:
            self.names = None if self._lacks_classes else self.model_names
        self.count = None if self.names is None else len(self.names)
        self.bounded = bounded
        self._is_settled = gives_probabilities or model_names is not None

    def as_numbers(self, output: object, n_inputs: int) -> np.ndarray:
        """The model's output as an array, with any columns that it names in their places."""
        if has_labels(output):
            output, self.names = place_by_label(output, self.names)
        elif _are_scores_by_class(output):
            output = self._in_order(pd.DataFrame(output))
        elif has_named_columns(output):
            output = self._in_order(output)
        return as_numbers(output, n_inputs, self.task)

    def checked(self, numbers: np.ndarray, batch: Batch) -> np.ndarray:
        if numbers.shape[1] == 1 and self._is_open and np.isfinite(numbers).all():
            self.task = Score() if may_be_probabilities(numbers) else Regression()
        answers = checked(numbers, batch, self.task, bounded=self.bounded)
        self.count = self.count or answers.shape[1]
        if answers.shape[1] != self.count:
            raise ValueError(
                f"The model returned {answers.shape[1]} {self._plural}, where its names or earlier batches have "
                f"{self.count}. Return all of them, in one order, for every input."
            )
        return answers

    def read_as(self, other: OutputColumns) -> None:
        """Unless something says otherwise, take the outputs to mean what those of `other` have turned out to."""
        if self.declared_task is None and self.count is None and other.count is not None:
            self.task = other.task
            self._is_settled = True

    def places_of(self, clean: OutputColumns) -> list[int]:
        """Where each of the clean model's columns stands among these. Without names, they go by position."""
        places = None if self._lacks_classes and self.model_names != clean.model_names else self._places_of(clean)
        if places is None:
            raise ValueError(
                f"A perturbed or retrained model has {self._described()}, but the clean model has "
                f"{clean._described()}. Give it the same {self._plural}, or rename them with "
                "as_predictor(model, class_names=[...])."
            )
        return places

    def _places_of(self, clean: OutputColumns) -> list[int] | None:
        if self.count != clean.count:
            return None
        if self.names is None or clean.names is None or self.names == clean.names:
            return list(range(self.count or 0))
        for names in (clean.names, clean.model_names or ()):
            if set(names) == set(self.names):
                return [self.names.index(name) for name in names]
        return None

    def _in_order(self, frame: pd.DataFrame) -> pd.DataFrame:
        """The user's names choose among a frame's columns if they are the same, and rename them if not."""
        self.model_names = self.model_names or tuple(frame.columns.tolist())
        self.names = self.names or self.model_names
        for names in (self.names, self.model_names):
            if set(names) == set(frame.columns):
                return frame.iloc[:, frame.columns.get_indexer(list(names))]
        return frame

    @property
    def _is_open(self) -> bool:
        """Whether neither the model, the user nor an earlier answer has said what the outputs mean."""
        return self.declared_task is None and self.count is None and not self._is_settled

    @property
    def _lacks_classes(self) -> bool:
        """A model fitted on one class is sure of it, which would pass for being sure of the second of two."""
        return len(self.model_names or ()) == 1 and self.task.complete(np.ones((1, 1))).size > 1

    @property
    def _plural(self) -> str:
        return "classes" if self.task.has_classes else "outputs"

    def _described(self) -> str:
        names = self.names or self.model_names
        return f"{self.count} {self._plural}" if names is None else f"the {self._plural} {list(names)}"
