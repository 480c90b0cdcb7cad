"""The call that users start with, and how its arguments become a search."""

from collections.abc import Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from numbers import Real

import numpy as np
import pandas as pd
from pandas.api.types import is_bool_dtype, is_numeric_dtype

from xstab._utils.checks import one_of
from xstab._utils.tables import is_frame
from xstab._utils.types import Input, Label, Model, TableLike
from xstab.analogy.cases.encoding import Encoding
from xstab.analogy.cases.outcomes import (
    Amounts,
    ClassCodes,
    Classes,
    Classifier,
    Ordering,
    as_scores,
    one_per_row,
    predicts_amounts,
)
from xstab.analogy.cases.pool import RowPool
from xstab.analogy.reasons.contrasts import AmountContrast, ClassContrast, Contrast, StepContrast
from xstab.analogy.reasons.results import Reasons
from xstab.analogy.reasons.search import Limits, ReasonSearch
from xstab.analogy.reasons.swaps import OutcomeModel, SurrogateModel, UserModel
from xstab.analogy.reasons.wording import Vocabulary, write_reasons
from xstab.analogy.words import item_name
from xstab.display.names import Names, Selection

# Whole numbers with more values than this are amounts, not classes.
_MOST_NUMBERED_CLASSES = 20
# Without `versus`, the other class is the commonest among this many of the nearest rows that have one.
_RIVAL_VOTERS = 10
# An amount within this many standard deviations of the median is too near it to be compared with it.
_NEAR_THE_MEDIAN = 0.25


@dataclass(frozen=True)
class Question:
    """The arguments of `explain_by_analogy`. If `versus` was a row, it is the pool's second new row."""

    pool: RowPool
    y: pd.Series | None
    model: Model
    label: Label
    versus: Label
    ordered: Ordering
    task: str | None
    outcome: str | Mapping[Label, str] | None
    limits: Limits

    def pose(self) -> tuple[ReasonSearch, Label]:
        """The search, and the outcome that the query's is set against."""
        if not len(self._rows):
            raise ValueError("Every row of X equals the query, so there is nothing to compare it with. Give more rows.")
        if self.model is not None and self.label is not None:
            raise ValueError("With a model, its prediction is explained. Leave out label, or use versus.")
        return self._of_amounts() if self._is_regression() else self._of_classes()

    def label_is_guessed(self, search: ReasonSearch) -> bool:
        return self.model is None and self.label is None and self._outcome_of_equals(search.known, self._query) is None

    @property
    def _query(self) -> int:
        return self.pool.n_known

    @property
    def _counterpart(self) -> int | None:
        return self._query + 1 if len(self.pool.numbers) > self._query + 1 else None

    @cached_property
    def _rows(self) -> np.ndarray:
        return self.pool.unlike_the_new()

    def _is_regression(self) -> bool:
        if self.task is not None:
            return one_of("task", self.task, ("classification", "regression")) == "regression"
        declared = None if self.model is None else predicts_amounts(self.model)
        if declared is not None:
            return declared
        if self.y is None or not (self.ordered is None or self.ordered is False):
            return False
        values = self.y.infer_objects()
        if not is_numeric_dtype(values) or is_bool_dtype(values):
            return False
        return bool((values % 1).any()) or values.nunique() > _MOST_NUMBERED_CLASSES

    def _of_classes(self) -> tuple[ReasonSearch, Label]:
        outcome_model: OutcomeModel
        y: np.ndarray | None
        if self.model is None:
            assert self.y is not None
            classes = Classes(self.y, self.ordered)
            actual = None if self.label is None else classes.code(self.label, "label")
            outcome_model, shown = self._surrogate(classes.codes, len(classes.names), actual)
            y = shown
        else:
            classifier = Classifier(self.model)
            labels = pd.Series([], dtype=object) if self.y is None else self.y
            classes = Classes(labels, self.ordered, classifier.classes_beside(labels, self.pool.encoding))
            outcome_model = UserModel(self.pool, ClassCodes(classifier, classes))
            shown = outcome_model.predicted
            y = None if self.y is None else np.concatenate([classes.codes, shown[self._query :]])
        actual = int(shown[self._query])
        other = self._other_class(classes, shown, actual)
        contrast = self._class_contrast(classes, actual, other)
        search = self._search(outcome_model, contrast, y, len(classes.names))
        return search, None if other < 0 else classes.names[other]

    def _class_contrast(self, classes: Classes, actual: int, other: int) -> Contrast:
        words = {} if self.outcome is None else self.outcome
        if not isinstance(words, Mapping) or not set(words) <= set(classes.names):
            raise ValueError(
                f'outcome must map some of the classes {list(classes.names)} to words, such as "refused"; '
                f"got {self.outcome!r}."
            )
        if classes.steps is None or other < 0:
            return ClassContrast(classes.names, actual, other, dict(words))
        return StepContrast(classes.names, actual, other, dict(words), tuple(classes.steps.tolist()))

    def _other_class(self, classes: Classes, shown: np.ndarray, actual: int) -> int:
        """The code of the class to compare with, or -1 if no row has another."""
        if self._counterpart is not None or self.versus is not None:
            chosen = classes.code(self.versus, "versus") if self._counterpart is None else shown[self._counterpart]
            if chosen == actual:
                raise ValueError(f"versus has the query's class, {classes.names[actual]!r}. Choose another.")
            return int(chosen)
        rivals = self._rows[shown[self._rows] != actual]
        codes = shown[rivals].astype(int)
        if not len(rivals):
            return -1
        if classes.steps is not None:
            return int(codes[codes > actual].min() if (codes > actual).any() else codes.max())
        nearest = np.argsort(self.pool.gaps(rivals, self._query).sum(axis=1), kind="stable")[:_RIVAL_VOTERS]
        return int(np.bincount(codes[nearest]).argmax())

    def _of_amounts(self) -> tuple[ReasonSearch, Label]:
        if not isinstance(self.outcome, str | None):
            raise ValueError(f'outcome must be a word for the amount, such as "price"; got {self.outcome!r}.')
        known = None if self.y is None else as_scores(self.y, "y", self.pool.encoding.frame.index)
        if known is not None and not np.isfinite(known).all():
            raise ValueError("y holds infinity. Drop those rows.")
        outcome_model: OutcomeModel
        y: np.ndarray | None
        if self.model is None:
            assert known is not None
            outcome_model, shown = self._surrogate(
                known, None, None if self.label is None else _amount("label", self.label)
            )
            y = shown
            noun = self.outcome or "value"
        else:
            amounts = Amounts(self.model)
            outcome_model = UserModel(self.pool, amounts)
            shown = outcome_model.predicted
            y = np.concatenate([known, shown[self._query :]]) if known is not None and amounts.predicts_y else None
            noun = f"predicted {self.outcome}" if self.outcome else amounts.noun
        actual = float(shown[self._query])
        other = self._other_amount(shown, actual)
        if other == actual:
            raise ValueError(f"There is no difference to explain: both amounts are {actual:g}. Choose another versus.")
        return self._search(outcome_model, AmountContrast(actual, other, noun), y, None), other

    def _other_amount(self, shown: np.ndarray, actual: float) -> float:
        if self._counterpart is not None:
            return float(shown[self._counterpart])
        if self.versus is not None:
            return _amount("versus", self.versus)
        amounts = shown[self._rows]
        median = float(np.median(amounts))
        far = amounts[np.abs(amounts - actual) > _NEAR_THE_MEDIAN * amounts.std()]
        if abs(actual - median) > _NEAR_THE_MEDIAN * amounts.std() or not len(far):
            return median
        # An ordinary amount is set against the typical one of the larger group, below it or above it.
        return float(np.median(max(far[far < actual], far[far > actual], key=len)))

    def _surrogate(
        self, known: np.ndarray, n_classes: int | None, actual: float | None
    ) -> tuple[OutcomeModel, np.ndarray]:
        """A forest, and an outcome for every row. A new row has that of its equals, or else the forest's."""
        actual = self._outcome_of_equals(known, self._query) if actual is None else actual
        forest = SurrogateModel(self.pool, known.astype(float), n_classes, self._rows, actual)
        stated = [actual] if self._counterpart is None else [actual, self._outcome_of_equals(known, self._counterpart)]
        new = [forest.predicted[row] if outcome is None else outcome for row, outcome in enumerate(stated, self._query)]
        return forest, np.concatenate([known, new]).astype(float)

    def _outcome_of_equals(self, known: Sequence[float] | np.ndarray, row: int) -> float | None:
        outcomes = np.unique(np.take(known, self.pool.equal_to(row)))
        return float(outcomes[0]) if len(outcomes) == 1 else None

    def _search(
        self, model: OutcomeModel, contrast: Contrast, y: np.ndarray | None, n_classes: int | None
    ) -> ReasonSearch:
        return ReasonSearch(self.pool, model, contrast, y, self._rows, self._counterpart, n_classes, self.limits)


def _amount(name: str, value: object) -> float:
    if not isinstance(value, Real) or not np.isfinite(float(value)):
        raise ValueError(f'{name} must be a number for a regression; got {value!r}. Or pass task="classification".')
    return float(value)


def explain_by_analogy(
    query: Input,
    X: TableLike,
    y: object = None,
    *,
    model: Model = None,
    versus: Label = None,
    max_columns: int = 3,
    k: int = 3,
    names: Names | None = None,
    noun: str | None = None,
    outcome: str | Mapping[Label, str] | None = None,
    label: Label = None,
    ordered: Ordering = None,
    task: str | None = None,
    categorical: Collection[Hashable] | None = None,
    exclude: Selection = (),
    only: Selection = None,
    identify: bool = False,
) -> Reasons:
    """Answer "why this outcome and not that one?" with real rows that differ in a few deciding columns.

    A reason sets the query beside a row c with the other outcome, names the columns that decide between them, and
    shows two more rows, b and a, that differ alike in those columns with the same result. With a model, each reason
    is tested on both pairs. Without one, the columns that matter are learnt from `y`, and the reason is unchecked.

    Parameters
    ----------
    query : row
        A Series, dict, list, array or one-row table. Columns are matched by name where there are names.
    X : table
        The known cases in their original units: numbers, Booleans, categories, dates and missing values.
    y : array-like, optional
        Their classes or amounts. By default, the model's predictions. With both, support counts `y`, and only
        rows on which the two agree are shown. A ranker's score is on another scale, so it takes the place of `y`.
    model : object, optional
        A classifier, regressor or ranker, or anything that `as_predictor` takes. Give `y`, `model` or both.
    versus : class, number or row, optional
        The other class, the other amount, or the very row to compare with (a Series, dict or one-row frame). By
        default the class of the nearest rows that have another, the next class up if they are ordered, or the
        median amount.
    max_columns : int
        The most columns that a reason may name.
    k : int
        The most reasons to return.
    names : mapping, optional
        What sentences call each column: ``{"dur": "the duration"}``. A pair also words the values:
        ``("the duration", "{} months")``, ``("the rate", "{:.1%}")`` or ``("the account", {"A11": "overdrawn"})``.
    noun : str, optional
        What sentences call a row, such as ``"loan"``.
    outcome : mapping or str, optional
        Words for the classes, such as ``{1: "refused", 0: "approved"}``, or for the amount, such as ``"price"``.
    label : class or number, optional
        The query's outcome, if there is no model. By default that of the rows equal to it, or else the one that
        the table suggests.
    ordered : bool or sequence, optional
        The classes from lowest to highest, or True for numeric classes. By default classes are ordered only if
        `y` is an ordered Categorical.
    task : {"classification", "regression"}, optional
        By default it is read from the model. Without one, `y` holds amounts if it has fractions or more than 20
        different numbers.
    categorical : list, optional
        Columns whose numbers are mere codes.
    exclude, only : column or list, optional
        Columns that no reason may name, or the only ones that it may, such as those that a customer can change.
        The model still reads them all. If one that is ruled out would have decided alone, the finding says so.
    identify : bool
        Name the other rows by their index, with their exact values. By default nothing that is printed or drawn
        names a row, and other rows' values are rounded or hidden until they fit at least three. The model's test
        holds for the printed values. The reasons are the same either way.

    Returns
    -------
    Reasons
        A sequence of `Reason`, the best first. If there is no good analogy it is empty, says why, and shows the
        nearest cases. The same question always gets the same answer.

    See Also
    --------
    find_analogies : The strongest analogies over all columns, with no result about causes.

    Examples
    --------
    >>> from sklearn.tree import DecisionTreeClassifier
    >>> X = pd.DataFrame({"months": [12, 24, 36, 48] * 5, "age": range(20, 60, 2)})
    >>> model = DecisionTreeClassifier(random_state=0).fit(X, X.months > 30)
    >>> found = explain_by_analogy(
    ...     {"months": 48, "age": 30},
    ...     X,
    ...     model=model,
    ...     names={"months": ("the duration", "{} months")},
    ...     noun="loan",
    ...     outcome={True: "refused", False: "approved"},
    ... )
    >>> print(found[0].sentence)  # doctest: +NORMALIZE_WHITESPACE
    This loan was refused, unlike a similar loan that was approved. What decides it is the duration: 48 months
    against 12 months. Two other cases differ in just the same way, with the same result.
    >>> found[0].verified
    True
    """
    if y is None and model is None:
        raise ValueError("A reason needs outcomes to explain. Pass y, model or both.")
    encoding = Encoding(X, categorical=categorical)
    limits = Limits.read(encoding, k, max_columns, exclude, only)
    vocabulary = Vocabulary.read(encoding, names, noun, identify)
    new = {"query": query}
    new_names = [f"this {noun or 'case'}"]
    if isinstance(versus, pd.Series | Mapping) or is_frame(versus):
        new["versus"] = versus
        new_names.append(
            item_name(versus, f"the other {noun or 'case'}", noun) if identify else f"another {noun or 'case'}"
        )
    pool = RowPool(encoding, encoding.layout.align_each(new))
    labels = None if y is None else one_per_row(y, "y", encoding.frame.index)

    question = Question(pool, labels, model, label, versus, ordered, task, outcome, limits)
    search, other = question.pose()
    return write_reasons(search, vocabulary, new_names, other, question.label_is_guessed(search))
