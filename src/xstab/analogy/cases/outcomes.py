"""The rows' classes or amounts, as the user gives them or a model predicts them."""

from __future__ import annotations

from collections.abc import Sequence, Set
from contextlib import suppress
from dataclasses import dataclass
from numbers import Real
from typing import Protocol, TypeAlias

import numpy as np
import pandas as pd

from xstab._utils.checks import one_of
from xstab._utils.tables import Table, as_table, check_same_order, is_frame
from xstab._utils.types import Label, Model
from xstab.analogy.cases.encoding import Encoding
from xstab.models.tasks import Classification
from xstab.models.wrap import as_classifier, as_predictor

#: A search keeps a table with an entry for each two classes, and is repeated for each rival class.
MAX_CLASSES = 256
PATTERNS = ("any", "contrast", "same")
# Steps that differ by less than this share of the smallest one are equal, but for rounding.
_STEP_ROUNDING = 1e-9

#: The classes from lowest to highest, or whether they are ordered by their values.
Ordering: TypeAlias = bool | Sequence[Label] | None
#: One of `PATTERNS`, or the classes of a, b and c.
Pattern: TypeAlias = str | Sequence[Label]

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


class Classifier:
    """A model's decisions, as its class labels, or as column numbers if it has none."""

    def __init__(self, model: Model) -> None:
        predictor = as_classifier(model)
        if predictor.declared_task is None:
            predictor = as_predictor(predictor, task="classification", class_names=predictor.class_names)
        if not predictor.task.has_classes:
            raise ValueError(
                "model predicts amounts, but this needs classes. Use explain_by_analogy or explain_preference."
            )
        if predictor.task.is_multilabel:
            raise ValueError(
                "model has several outputs, but analogies explain one class a row. Pass one output's model."
            )
        self.predictor = predictor
        self.names: list[Label] = list(predictor.class_names or ())

    def decide(self, rows: Table) -> list[Label]:
        columns = self.predictor.decide(rows).tolist()
        return [self.names[column] for column in columns] if self.names else columns

    def scores(self, rows: Table) -> np.ndarray:
        """A column for each class, higher where it is likelier: probabilities if the model has them."""
        return self.predictor.afresh(rows)

    def classes_beside(self, labels: pd.Series, encoding: Encoding) -> list[Label]:
        """The model's classes, checked to be called as in `labels`."""
        seen = labels.drop_duplicates().tolist()
        if self.names:
            if seen and not set(seen) & set(self.names):
                raise ValueError(f"y has the classes {seen}, but the model has {self.names}. Use the same in both.")
            return self.names
        columns: list[Label] = list(range(self.scores(encoding.for_model(encoding.frame.iloc[:1])).shape[1]))
        if not set(seen) <= set(columns):
            raise ValueError(
                f"y has the classes {seen}, but the model only has the columns {columns}. "
                "Pass model=as_predictor(model, class_names=[...])."
            )
        return columns


def predicts_amounts(model: Model) -> bool | None:
    """Whether the model is a regressor, ranker or the like; None if it does not say, as a plain function does not."""
    task = as_classifier(model).declared_task
    return None if task is None else not task.has_classes


class Outcomes(Protocol):
    """A model's answers as floats, whether they are classes or amounts."""

    def outcomes(self, rows: Table) -> np.ndarray:
        """Each row's class code or amount."""

    def scores(self, rows: Table) -> np.ndarray:
        """Graded outputs: a column for each class, or one for the amount."""

    def like(self, model: Model) -> Outcomes:
        """The answers of another model, in the same terms."""


@dataclass(frozen=True)
class ClassCodes(Outcomes):
    classifier: Classifier
    classes: Classes

    def outcomes(self, rows: Table) -> np.ndarray:
        labels = self.classifier.decide(rows)
        codes = {label: self.classes.code(label, "The model's prediction") for label in set(labels)}
        return np.array([codes[label] for label in labels], float)

    def scores(self, rows: Table) -> np.ndarray:
        given = self.classifier.scores(rows)
        names = self.classifier.names or range(given.shape[1])
        # A class that the model never saw gets the lowest score of the row.
        scores = np.repeat(given.min(axis=1, keepdims=True), len(self.classes.names), axis=1)
        scores[:, [self.classes.code(name, "Each class of the model") for name in names]] = given
        return scores

    def like(self, model: Model) -> Outcomes:
        return ClassCodes(Classifier(model), self.classes)


class Amounts(Outcomes):
    """A regressor's or ranker's predictions, a binary classifier's scores, or a function's values."""

    def __init__(self, model: Model) -> None:
        is_classifier = hasattr(model, "classes_") or hasattr(model, "predict_proba")
        predictor = as_classifier(model) if is_classifier else as_predictor(getattr(model, "predict", model))
        self._predictor = predictor if predictor.declared_task else as_predictor(predictor, task="regression")

    @property
    def predicts_y(self) -> bool:
        """Whether the amounts are on the scale of the labels, which a ranking or an anomaly score is not."""
        return self._predictor.task.predicts_y

    @property
    def noun(self) -> str:
        """What the amount is called, as in "ranking score"."""
        return "predicted value" if self.predicts_y else self._predictor.task.output_noun

    def outcomes(self, rows: Table) -> np.ndarray:
        return self.scores(rows)[:, 0]

    def scores(self, rows: Table) -> np.ndarray:
        scores = self._predictor.afresh(rows)
        # Two columns that are not those of two classes are two outputs, and neither is the score.
        sum_to_one = np.allclose(scores.sum(axis=1), 1, atol=_ROUNDING)
        if scores.shape[1] == 2 and (sum_to_one or self._predictor.task == Classification()):
            return scores[:, 1:]
        if scores.shape[1] != 1:
            raise ValueError(
                f"model must give one score a row; got shape {scores.shape}. "
                "Pass a function that picks one column or weighs the columns."
            )
        return scores

    def like(self, model: Model) -> Outcomes:
        return Amounts(model)
