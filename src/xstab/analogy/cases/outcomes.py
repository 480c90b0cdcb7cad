"""The rows' classes or amounts, as the user gives them or a model predicts them."""

from __future__ import annotations

from collections.abc import Callable, Sequence, Set
from contextlib import suppress
from dataclasses import dataclass
from numbers import Real
from typing import Protocol, TypeAlias

import numpy as np
import pandas as pd

from xstab._utils.checks import one_of
from xstab._utils.tables import Table, as_table, check_same_order, is_frame
from xstab._utils.types import Label, Model
from xstab.models import as_predictor

#: A search keeps a table with an entry for each two classes, and is repeated for each rival class.
MAX_CLASSES = 256
PATTERNS = ("any", "contrast", "same")
# Steps that differ by less than this share of the smallest one are equal, but for rounding.
_STEP_ROUNDING = 1e-9

#: The classes from lowest to highest, or whether they are ordered by their values.
Ordering: TypeAlias = bool | Sequence[Label] | None
#: One of `PATTERNS`, or the classes of a, b and c.
Pattern: TypeAlias = str | Sequence[Label]

_SEVERAL_OUTPUTS = "model has several outputs, but analogies explain one class a row. Pass one output's model."
_ROUNDING = 1e-4  # How far two probabilities in single precision may be from a sum of 1.


def one_per_row(values: object, name: str, index: pd.Index) -> pd.Series:
    """Labels or scores as a Series, checked to go with the rows of a table by position."""
    if np.isscalar(values):
        raise ValueError(f"{name} needs one value for each of {len(index)} rows; got {values!r}. Pass the values.")
    flat = _flattened(values, name)
    if flat.shape != (len(index),):
        raise ValueError(f"{name} needs one value for each of {len(index)} rows; got shape {flat.shape}.")
    check_same_order(flat, name, index)
    series = pd.Series(flat)
    if series.isna().any():
        raise ValueError(f"{name} is missing at position {series.isna().argmax()}. Drop those rows.")
    return series


def as_scores(values: object, name: str, index: pd.Index) -> np.ndarray:
    """One number a row. An ordered Categorical counts by its order."""
    series = one_per_row(values, name, index)
    if getattr(series.dtype, "ordered", False):
        series = series.cat.codes
    try:
        return series.to_numpy(dtype=float)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must be numbers or an ordered Categorical; got {series.iloc[0]!r}.") from error


def _flattened(values: object, name: str) -> pd.Series | pd.Categorical | np.ndarray:
    """A table of one column becomes that column. Any other shape is left for the caller to refuse."""
    if is_frame(values):
        frame = pd.DataFrame(as_table(values, name))
        return frame.iloc[:, 0] if frame.shape[1] == 1 else frame.to_numpy()
    if isinstance(values, pd.Series | pd.Categorical):
        return values
    listed = values.tolist() if hasattr(values, "tolist") else list(values)  # type: ignore[call-overload]
    array = np.array(listed, dtype=object)
    return array[:, 0] if array.shape[1:] == (1,) else array


class Classes:
    """The classes of a table's rows, and any `others` that a model may predict.

    Attributes
    ----------
    names : tuple
        Sorted if they can be, and from lowest to highest if they are ordered.
    codes : ndarray
        Each row's place in `names`.
    steps : ndarray or None
        The heights of ordered classes.
    """

    def __init__(self, labels: pd.Series, ordered: Ordering, others: Sequence[Label] = ()) -> None:
        names = list(dict.fromkeys([*labels.tolist(), *others]))
        with suppress(TypeError):
            names = sorted(names)  # type: ignore[type-var]
        if getattr(labels.dtype, "ordered", False) and (ordered is None or ordered is True):
            ordered = labels.dtype.categories.tolist()

        self.steps: np.ndarray | None = None
        if ordered is True:
            self.steps = _numeric_heights(names)
        elif ordered is not None and ordered is not False:
            names = _ladder(ordered, names)
            self.steps = np.arange(len(names), dtype=float)
        if len(names) > MAX_CLASSES:
            raise ValueError(
                f"There are {len(names):,} classes; analogies take at most {MAX_CLASSES}. "
                'For a numeric target, bin it, or use explain_by_analogy with task="regression".'
            )
        self.names: tuple[Label, ...] = tuple(names)
        self._code_of = {name: code for code, name in enumerate(names)}
        self.codes = np.array([self._code_of[label] for label in labels.tolist()])

    def code(self, label: Label, argument: str) -> int:
        if label not in self.names:
            raise ValueError(f"{argument} must be one of the classes {list(self.names)}; got {label!r}.")
        return self._code_of[label]

    def partners(self, label: int, pattern: Pattern = "any", versus: int | None = None) -> np.ndarray:
        """For each class of b and of c, the class that a needs for a:b::c:label; -1 if there is none."""
        b, c = np.indices((len(self.names),) * 2)
        a = self._completing(b, c, label)
        if isinstance(pattern, tuple | list) and len(pattern) == 3:
            first, second, third = (self.code(name, "Each class in pattern") for name in pattern)
            if a[second, third] != first:
                raise ValueError(
                    f"The classes {[*pattern, self.names[label]]} are not in proportion. "
                    "Nominal classes need a=b, c=d or a=c, b=d; for equal steps such as A:B::B:C, pass ordered=."
                )
            allowed = (b == second) & (c == third)
        else:
            one_of("pattern", pattern, PATTERNS)
            allowed = (c != label) if pattern == "contrast" else (c == label) | (pattern == "any")
        if versus is not None:
            allowed &= (c == versus) & (c != label)
            if not allowed.any():
                raise ValueError(
                    f"versus={self.names[versus]!r} asks for a contrast with {self.names[label]!r}. "
                    "Name another class than the query's, and leave pattern out."
                )
        return np.where(allowed, a, -1).astype(np.int64)

    def _completing(self, b: np.ndarray, c: np.ndarray, d: int) -> np.ndarray:
        if self.steps is None:
            return np.where(c == d, b, np.where(b == d, c, -1))
        wanted = self.steps[b] + self.steps[c] - self.steps[d]
        slack = _STEP_ROUNDING * np.diff(self.steps).min(initial=1)
        a = np.searchsorted(self.steps, wanted - slack).clip(max=len(self.steps) - 1)
        return np.where(np.abs(self.steps[a] - wanted) <= slack, a, -1)


def _numeric_heights(names: list[Label]) -> np.ndarray:
    if not all(isinstance(name, Real) for name in names):
        raise ValueError(f"The order of the classes {names} is unknown. Pass ordered=[lowest, ...].")
    return np.array(names, dtype=float)


def _ladder(ordered: Sequence[Label], names: list[Label]) -> list[Label]:
    if isinstance(ordered, str | Set) or not np.iterable(ordered):
        raise ValueError(f"ordered must be a list of the classes, lowest first, or True; got {ordered!r}.")
    ladder = list(ordered)
    if len(set(ladder)) < len(ladder) or not set(names) <= set(ladder):
        raise ValueError(f"ordered must list each of the classes {names} once; got {ordered!r}.")
    return ladder


class Decisions:
    """A callable from rows to the model's class labels, or to column numbers if it has none."""

    def __init__(self, model: Model) -> None:
        self._classifier = _EstimatorClassifier(_owner(model)) if _decides(model) else _PredictorClassifier(model)
        self.names = self._classifier.names

    def __call__(self, rows: Table) -> list[Label]:
        return self._classifier.decide(rows)

    def scores(self, rows: Table) -> np.ndarray:
        """A column for each class, higher where it is likelier: probabilities if the model has them."""
        return self._classifier.scores(rows)

    def classes_beside(self, labels: pd.Series, row: Table) -> list[Label]:
        """The model's classes, checked to be called as in `labels`. `row` is any input."""
        seen = labels.drop_duplicates().tolist()
        if self.names:
            if seen and not set(seen) & set(self.names):
                raise ValueError(f"y has the classes {seen}, but the model has {self.names}. Use the same in both.")
            return self.names
        columns: list[Label] = list(range(self.scores(row).shape[1]))
        if not set(seen) <= set(columns):
            raise ValueError(
                f"y has the classes {seen}, but the model only has the columns {columns}. "
                "Pass model=as_predictor(model, class_names=[...])."
            )
        return columns


class _EstimatorClassifier:
    """An estimator's `predict` may apply a threshold of its given, or be all that it has."""

    def __init__(self, estimator: Model) -> None:
        classes = estimator.classes_  # type: ignore[attr-defined]
        if np.ndim(classes[0]):
            raise ValueError(_SEVERAL_OUTPUTS)
        self.names: list[Label] = np.asarray(classes).tolist()
        self._predict = _method(estimator, "predict")
        self._score = _method(estimator, "predict_proba", "decision_function", "predict")
        self._is_graded = hasattr(estimator, "predict_proba") or hasattr(estimator, "decision_function")

    def decide(self, rows: Table) -> list[Label]:
        labels = np.asarray(self._predict(rows))
        if labels.shape not in ((len(rows),), (len(rows), 1)):
            raise ValueError(
                f"model must predict one class a row; sent {len(rows)} rows, got shape {labels.shape}. "
                "Explain one output at a time."
            )
        return labels.ravel().tolist()

    def scores(self, rows: Table) -> np.ndarray:
        if self._is_graded:
            scores = np.asarray(self._score(rows), float)
            if scores.ndim == 1:
                return np.column_stack([-scores, scores])  # The margin of the second class.
            if scores.shape[1] == len(self.names):  # A one-against-one SVM scores pairs of classes.
                return scores
        return np.equal.outer(np.array(self.decide(rows), object), np.array(self.names, object)).astype(float)


class _PredictorClassifier:
    """Anything else that gives probabilities."""

    def __init__(self, model: Model) -> None:
        self.scores = as_predictor(model)
        if not self.scores.task.has_classes:
            raise ValueError(
                "model predicts amounts, but this needs classes. Use explain_by_analogy or explain_preference."
            )
        self.names: list[Label] = list(self.scores.class_names or ())

    def decide(self, rows: Table) -> list[Label]:
        columns = self.scores.task.decide(self.scores(rows))
        if columns.ndim > 1:
            raise ValueError(_SEVERAL_OUTPUTS)
        return [self.names[column] for column in columns] if self.names else columns.tolist()


def predicts_amounts(model: Model) -> bool | None:
    """Whether the model is a regressor; None if it does not say, as a plain function does not."""
    if _decides(model):
        return False
    task = as_predictor(model).columns.declared_task
    return None if task is None else not task.has_classes


def model_scores(model: Model, rows: Table) -> np.ndarray:
    """A regressor's or ranker's predictions, a binary classifier's scores, or a function's values."""
    scores = np.asarray(_method(model, "predict_proba", "decision_function", "predict")(rows))
    # Two columns that do not sum to 1 are two outputs, and neither is the score.
    if scores.shape == (len(rows), 2) and np.allclose(scores.sum(axis=1), 1, atol=_ROUNDING):
        scores = scores[:, 1]
    if scores.ndim > 1 and scores.shape[1:] != (1,):
        raise ValueError(
            f"model must give one score a row; got shape {scores.shape}. "
            "Pass a function that picks one column or weighs the columns."
        )
    return as_scores(scores, "The model's score", pd.RangeIndex(len(rows)))


def _owner(model: Model) -> Model:
    return getattr(model, "__self__", model)


def _decides(model: Model) -> bool:
    return hasattr(_owner(model), "classes_") and hasattr(_owner(model), "predict")


def _method(model: Model, *names: str) -> Callable[[Table], object]:
    """The first of these methods that the model has, or the model itself. It gets its columns as it was fitted."""
    method = next((getattr(model, name) for name in names if hasattr(model, name)), model)
    if not callable(method):
        raise TypeError(f"model must be a function or have predict; got a {type(model).__name__}.")
    # The predictor's bare function, since its checks are for probabilities.
    return as_predictor(method).function if hasattr(method, "__self__") else method


class Reader(Protocol):
    def outcomes(self, rows: Table) -> np.ndarray:
        """Each row's class code or amount."""

    def scores(self, rows: Table) -> np.ndarray:
        """Graded outputs: a column for each class, or one for the amount."""

    def like(self, model: Model) -> Reader:
        """Read another model in the same terms."""


@dataclass(frozen=True)
class ClassCodes(Reader):
    decisions: Decisions
    classes: Classes

    def outcomes(self, rows: Table) -> np.ndarray:
        labels = self.decisions(rows)
        codes = {label: self.classes.code(label, "The model's prediction") for label in set(labels)}
        return np.array([codes[label] for label in labels], float)

    def scores(self, rows: Table) -> np.ndarray:
        given = self.decisions.scores(rows)
        names = self.decisions.names or range(given.shape[1])
        # A class that the model never saw gets the lowest score of the row.
        scores = np.repeat(given.min(axis=1, keepdims=True), len(self.classes.names), axis=1)
        scores[:, [self.classes.code(name, "Each class of the model") for name in names]] = given
        return scores

    def like(self, model: Model) -> Reader:
        return ClassCodes(Decisions(model), self.classes)


@dataclass(frozen=True)
class Amounts(Reader):
    model: Model

    def outcomes(self, rows: Table) -> np.ndarray:
        amounts = model_scores(self.model, rows)
        if not np.isfinite(amounts).all():
            raise ValueError("The model predicts infinity for a row, or for a mixture of two rows. Bound its output.")
        return amounts

    def scores(self, rows: Table) -> np.ndarray:
        return self.outcomes(rows)[:, None]

    def like(self, model: Model) -> Reader:
        return Amounts(model)
