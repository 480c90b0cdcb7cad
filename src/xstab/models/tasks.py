"""What a model's outputs mean: the protocol, then the tasks that xstab knows."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Protocol, Self, TypeAlias, runtime_checkable

import numpy as np

from xstab._utils.checks import warn
from xstab._utils.types import Label
from xstab.models.batches import Batch, describe

#: One name for each column of the outputs, if the model has names.
Names: TypeAlias = Sequence[Label] | None

_ROUNDING = 1e-4  # How far a probability computed in low precision may stray from [0, 1].
# With no boundary to cross, a prediction has changed once it moves by this share of the predictions' spread.
_NOTABLE_MOVE = 0.25


@runtime_checkable
class Task(Protocol):
    """What a model's outputs mean. Subclass it to inherit the defaults, which suit any real numbers.

    Outputs are arrays with one row an input and one column an output. Leading axes broadcast.

    Attributes
    ----------
    name : str
        What results and saved audits call the task.
    has_classes : bool
        Whether reports may speak of classes, flips and accuracy.
    is_multilabel : bool
        Whether several classes can hold at once.
    predicts_y : bool
        Whether an output is on the scale of the training labels, as a ranking or an anomaly score is not.
    output_noun : str
        What one output is called.
    decision_noun : str
        What is said to change when a prediction flips.
    """

    name: str
    has_classes: bool = False
    is_multilabel: bool = False
    predicts_y: bool = True
    output_noun: str = "prediction"
    decision_noun: str = "predicted class"

    @property
    def is_probability(self) -> bool:
        """Whether reports may call an output a probability."""
        return self.has_classes

    def check(self, outputs: np.ndarray, batch: Batch) -> np.ndarray:
        """The model's finite `outputs` for `batch`, or a ValueError if they are out of range."""
        return outputs

    def complete(self, outputs: np.ndarray) -> np.ndarray:
        """The outputs, with any column that the model may leave out."""
        return outputs

    def decide(self, outputs: np.ndarray) -> np.ndarray:
        """One prediction a row: a class's column, or the first output."""
        return outputs[..., 0]

    def default_target(self, outputs_row: np.ndarray, names: Names) -> int:
        """The column to explain if the user names none."""
        if len(outputs_row) > 1:
            choices = list(names or range(len(outputs_row)))
            raise ValueError(f"The model has {len(outputs_row)} outputs. Choose one with label=, from {choices}.")
        return 0

    def target(self, label: Label, outputs_row: np.ndarray, names: Names) -> int:
        """The column of `label`, which is a column index, a name, or None for the default."""
        if label is None:
            return self.default_target(outputs_row, names)
        names = tuple(names or ())
        if isinstance(label, Integral) and not isinstance(label, bool) and 0 <= int(label) < len(outputs_row):
            column = int(label)
            if label in names and names[column] != label:
                kind = "class" if self.has_classes else "output"
                warn(
                    f"label={column} is read as a column index, which is the {kind} {names[column]!r}. "
                    f'To choose by name, write it as a string, as in label="{names[names.index(label)]}".'
                )
            return column
        for spelling in (names, tuple(map(str, names))):
            if label in spelling:
                return spelling.index(label)
        known = f"one of {list(names)}" if names else "a name given to as_predictor"
        raise ValueError(f"label must be a column index below {len(outputs_row)} or {known}; got {label!r}.")

    def changed(self, before: np.ndarray, after: np.ndarray) -> np.ndarray:
        """For each row, whether the prediction changed. The default measures moves against the spread of `before`."""
        units = [self.noise_unit(before[..., column]) for column in range(before.shape[-1])]
        return np.any(np.abs(after - before) > _NOTABLE_MOVE * np.array(units), axis=-1)

    def truths(self, y: Sequence[Label], names: Names, n_outputs: int) -> np.ndarray:
        """The user's true answers, one entry an input, as `correct` takes them."""
        try:
            return np.asarray(y, float)
        except (TypeError, ValueError) as error:
            raise ValueError(f"y must hold numbers for a {self.name} model ({error}). Or leave y out.") from error

    def correct(self, outputs: np.ndarray, truths: np.ndarray) -> np.ndarray:
        """For each row, 1 if the prediction is right and 0 if not. NaN where there is no right or wrong."""
        return np.full(outputs.shape[:-1], np.nan)

    def add_noise(self, outputs: np.ndarray, noise: np.ndarray, clip: bool) -> np.ndarray:
        """The outputs with `noise` added. `clip` asks that they stay valid."""
        return outputs + noise

    def noise_unit(self, outputs: np.ndarray) -> float:
        """The unit of output noise, given the explained output on several inputs: their standard deviation."""
        spread = float(np.std(outputs)) if np.ptp(outputs) else 0.0
        # Equal predictions have no spread, but their size still gives the scale.
        return spread or float(np.abs(outputs).mean()) or 1.0

    def title(self, column: int, name: Label = None) -> str:
        """What is explained, as part of a sentence."""
        if name is not None:
            return f"the {self.output_noun} of {name}"
        return f"output {column}" if column else f"the {self.output_noun}"

    def quantity(self, column: int, name: Label = None) -> str:
        """The explained number, as part of a sentence."""
        title = self.title(column, name)
        return f"the {self.output_noun} of {title}" if self.is_probability else title

    def reordered(self, places: Sequence[int]) -> Self:
        """This task for ``outputs[:, places]``."""
        return self

    def fingerprint(self) -> tuple[object, ...]:
        """Everything that decides this task's results."""
        return (self.name, *sorted(vars(self).items()))


@dataclass(frozen=True)
class Regression(Task):
    """One or more real outputs. The protocol's defaults are written for it."""

    name: str = "regression"


@dataclass(frozen=True)
class Ranking(Task):
    """A ranker's score, by which the higher item comes first."""

    name = "ranking"
    predicts_y = False
    output_noun = "ranking score"


@dataclass(frozen=True)
class Survival(Task):
    """A survival model's score, which is higher the sooner the event is expected."""

    name = "survival"
    predicts_y = False
    output_noun = "risk score"


@dataclass(frozen=True)
class Anomaly(Task):
    """A detector's score, which is higher the more unusual the input is."""

    name = "anomaly"
    predicts_y = False
    output_noun = "anomaly score"


@dataclass(frozen=True)
class Generation(Task):
    """How likely a generated answer is, as its log-odds."""

    name = "generation"
    output_noun = "log-odds"
    decision_noun = "answer"

    def title(self, column: int, name: Label = None) -> str:
        return "the answer"


@dataclass(frozen=True)
class Clustering(Task):
    """The distance to each cluster's centre. That to the nearest is explained by default."""

    name = "clustering"
    predicts_y = False
    output_noun = "distance"
    decision_noun = "cluster"

    def decide(self, outputs: np.ndarray) -> np.ndarray:
        return outputs.argmin(axis=-1)

    def default_target(self, outputs_row: np.ndarray, names: Names) -> int:
        return int(self.decide(outputs_row))

    def changed(self, before: np.ndarray, after: np.ndarray) -> np.ndarray:
        return self.decide(before) != self.decide(after)

    def title(self, column: int, name: Label = None) -> str:
        return f"the distance to cluster {column if name is None else name}"


@dataclass(frozen=True)
class Classification(Task):
    """The most probable class is predicted, or with a `threshold`, the `positive` column of two once it reaches it."""

    threshold: float | None = None
    positive: int = 1

    name = "classification"
    has_classes = True
    output_noun = "probability"

    def check(self, outputs: np.ndarray, batch: Batch) -> np.ndarray:
        if not may_be_probabilities(outputs):
            row = int(np.abs(outputs - 0.5).max(axis=1).argmax())
            raise ValueError(
                f"The model returned {outputs[row].round(4).tolist()} for {describe(batch, row)}, outside [0, 1]. "
                "These are probably logits or labels. Pass predict_proba, or apply a softmax with "
                'as_predictor(model, logits=True). For a regression, pass as_predictor(model, task="regression").'
            )
        return outputs.clip(0, 1)

    def complete(self, outputs: np.ndarray) -> np.ndarray:
        """One number a row is the probability of class 1."""
        return np.hstack([1 - outputs, outputs]) if outputs.shape[1] == 1 else outputs

    def decide(self, outputs: np.ndarray) -> np.ndarray:
        if self.threshold is None:
            return outputs.argmax(axis=-1)
        return np.where(outputs[..., self.positive] >= self.threshold, self.positive, 1 - self.positive)

    def default_target(self, outputs_row: np.ndarray, names: Names) -> int:
        return int(self.decide(outputs_row))

    def changed(self, before: np.ndarray, after: np.ndarray) -> np.ndarray:
        return self.decide(before) != self.decide(after)

    def truths(self, y: Sequence[Label], names: Names, n_outputs: int) -> np.ndarray:
        """True labels as columns. They are class names if all of them can be, and column indices otherwise."""
        if np.asarray(y, object).ndim > 1:
            raise ValueError(
                "y must have one label for each input, but it has several columns. For one-hot columns pass "
                'y.argmax(axis=1), and for labels that can hold at once, as_predictor(model, task="multilabel").'
            )
        by_name: dict[Label, int] = {name: column for column, name in enumerate(names or ())}
        by_index: dict[Label, int] = {column: column for column in range(n_outputs)}
        for columns in (by_name, by_index):
            if all(label in columns for label in y):
                return np.array([columns[label] for label in y])
        odd = next(label for label in y if label not in (by_name or by_index))
        known = f"the model's classes {list(by_name)} or " if by_name else ""
        raise ValueError(
            f"y must hold {known}column indices below {n_outputs}; got {odd!r}. "
            "To use other names, pass as_predictor(model, class_names=[...])."
        )

    def correct(self, outputs: np.ndarray, truths: np.ndarray) -> np.ndarray:
        return np.asarray(self.decide(outputs) == truths, float)

    def add_noise(self, outputs: np.ndarray, noise: np.ndarray, clip: bool) -> np.ndarray:
        """Add and renormalise. A row keeps its sum, which is not 1 if its classes can overlap."""
        noisy = outputs + noise
        if clip:
            noisy = noisy.clip(min=0)
            noisy[_row_sums(noisy)[..., 0] == 0] = 1.0  # Nothing left: all classes alike.
        noisy = noisy / _row_sums(noisy) * _row_sums(outputs)
        return noisy.clip(max=1) if clip else noisy

    def noise_unit(self, outputs: np.ndarray) -> float:
        return 1.0

    def title(self, column: int, name: Label = None) -> str:
        return f"class {column if name is None else name}"

    def reordered(self, places: Sequence[int]) -> Self:
        return self if self.threshold is None else replace(self, positive=places.index(self.positive))


def _row_sums(outputs: np.ndarray) -> np.ndarray:
    return np.einsum("...j->...", outputs)[..., None]  # Over a few classes, `sum` is several times slower.


def may_be_probabilities(outputs: np.ndarray) -> bool:
    return bool(outputs.min() >= -_ROUNDING and outputs.max() <= 1 + _ROUNDING)


@dataclass(frozen=True)
class Score(Classification):
    """One number between 0 and 1, of which nothing says whether it is a probability or, say, a cosine.

    It is explained as it was returned. It stands in the second of two columns, so that a `label`, true classes or a
    package that expects ``predict_proba`` can still take it for a probability.
    """

    name = "score"
    output_noun = "score"
    decision_noun = "side of 0.5"

    @property
    def is_probability(self) -> bool:
        return False

    def check(self, outputs: np.ndarray, batch: Batch) -> np.ndarray:
        return outputs

    def default_target(self, outputs_row: np.ndarray, names: Names) -> int:
        return 1

    def add_noise(self, outputs: np.ndarray, noise: np.ndarray, clip: bool) -> np.ndarray:
        is_in_range = np.all(outputs >= 0, axis=-1, keepdims=True)
        return np.where(is_in_range, super().add_noise(outputs, noise, clip), outputs + noise)

    def title(self, column: int, name: Label = None) -> str:
        return "the score" if column else "one minus the score"


@dataclass(frozen=True)
class MultiLabel(Classification):
    """A label is given when it is more likely than not. The most probable one is explained by default."""

    name = "multilabel"
    is_multilabel = True
    decision_noun = "set of labels"

    def complete(self, outputs: np.ndarray) -> np.ndarray:
        return outputs

    def changed(self, before: np.ndarray, after: np.ndarray) -> np.ndarray:
        return np.any(_given(before) != _given(after), axis=-1)

    def truths(self, y: Sequence[Label], names: Names, n_outputs: int) -> np.ndarray:
        truths = np.asarray(y)
        if truths.shape[1:] != (n_outputs,) or not np.isin(truths, (0, 1)).all():
            raise ValueError(f"y must hold a 0 or 1 for each of the model's {n_outputs} labels. Or leave y out.")
        return truths.astype(bool)

    def correct(self, outputs: np.ndarray, truths: np.ndarray) -> np.ndarray:
        """Right means that every label is, as in scikit-learn's accuracy."""
        return np.all(_given(outputs) == truths, axis=-1).astype(float)

    def add_noise(self, outputs: np.ndarray, noise: np.ndarray, clip: bool) -> np.ndarray:
        noisy = outputs + noise
        return noisy.clip(0, 1) if clip else noisy

    def title(self, column: int, name: Label = None) -> str:
        return f"label {column if name is None else name}"


def _given(probabilities: np.ndarray) -> np.ndarray:
    return probabilities > 0.5


_BUILT_IN: dict[str, Task] = {
    task.name: task
    for task in (
        Classification(),
        Regression(),
        MultiLabel(),
        Score(),
        Ranking(),
        Survival(),
        Anomaly(),
        Clustering(),
        Generation(),
    )
}


def as_task(task: str | Task) -> Task:
    """The user's ``task=``, checked."""
    if isinstance(task, str) and task in _BUILT_IN:
        return _BUILT_IN[task]
    if isinstance(task, type) or not isinstance(task, Task):
        raise ValueError(f"task must be one of {', '.join(map(repr, _BUILT_IN))}, or a Task object; got {task!r}.")
    return task


def task_named(name: str) -> Task:
    """The task that words a stored result. One from outside xstab gets the neutral words of a regression."""
    return _BUILT_IN.get(name, Regression(name))
