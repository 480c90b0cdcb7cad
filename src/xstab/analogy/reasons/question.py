"""A user's question, read into an inquiry: whose outcomes count, what the query's is, and what it is set against."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from numbers import Real

import numpy as np
import pandas as pd
from pandas.api.types import is_bool_dtype, is_numeric_dtype

from xstab._utils.checks import one_of
from xstab._utils.types import Label, Model
from xstab.analogy.cases.bank import Bank
from xstab.analogy.cases.classes import Classes, Ordering
from xstab.analogy.cases.decisions import Decisions, predicts_amounts
from xstab.analogy.cases.outcomes import as_scores
from xstab.analogy.cases.readers import Amounts, ClassCodes
from xstab.analogy.reasons.contrasts import AmountContrast, ClassContrast, Contrast, StepContrast
from xstab.analogy.reasons.inquiry import Inquiry
from xstab.analogy.reasons.judges import Judge, ModelJudge, TableJudge

# Whole numbers with more values than this are amounts, not classes.
_MOST_NUMBERED_CLASSES = 20
# Without `versus`, the other class is the commonest among this many of the nearest rows that have one.
_RIVAL_VOTERS = 10
# An amount within this many standard deviations of the median is too near it to be compared with it.
_NEAR_THE_MEDIAN = 0.25


@dataclass(frozen=True)
class Question:
    """The arguments of `explain_by_analogy`. If `versus` was a row, it is the bank's second new row."""

    bank: Bank
    y: pd.Series | None
    model: Model
    label: Label
    versus: Label
    ordered: Ordering
    task: str | None
    outcome: str | Mapping[Label, str] | None
    max_columns: int
    k: int

    def pose(self) -> tuple[Inquiry, Label]:
        """The inquiry, and the outcome that the query's is set against."""
        if not len(self._rows):
            raise ValueError("Every row of X equals the query, so there is nothing to compare it with. Give more rows.")
        if self.model is not None and self.label is not None:
            raise ValueError("With a model, its own prediction is explained. Leave out label, or use versus.")
        return self._of_amounts() if self._is_regression() else self._of_classes()

    def label_is_guessed(self, inquiry: Inquiry) -> bool:
        return self.model is None and self.label is None and self._own_outcome(inquiry.known, self._query) is None

    @property
    def _query(self) -> int:
        return self.bank.n_known

    @property
    def _counterpart(self) -> int | None:
        return self._query + 1 if len(self.bank.numbers) > self._query + 1 else None

    @property
    def _rows(self) -> np.ndarray:
        return self.bank.unlike_the_new()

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

    def _of_classes(self) -> tuple[Inquiry, Label]:
        judge: Judge
        y: np.ndarray | None
        if self.model is None:
            assert self.y is not None
            classes = Classes(self.y, self.ordered)
            own = None if self.label is None else classes.code(self.label, "label")
            judge, shown = self._stand_in(classes.codes, len(classes.names), own)
            y = shown
        else:
            decisions = Decisions(self.model)
            labels = pd.Series([], dtype=object) if self.y is None else self.y
            first_row = self.bank.encoding.for_model(self.bank.encoding.frame.iloc[:1])
            classes = Classes(labels, self.ordered, decisions.classes_beside(labels, first_row))
            judge = ModelJudge(self.bank, ClassCodes(decisions, classes))
            shown = judge.judged
            y = None if self.y is None else np.concatenate([classes.codes, shown[self._query :]])
        own = int(shown[self._query])
        other = self._other_class(classes, shown, own)
        contrast = self._class_contrast(classes, own, other)
        return self._inquiry(judge, contrast, y, len(classes.names)), None if other < 0 else classes.names[other]

    def _class_contrast(self, classes: Classes, own: int, other: int) -> Contrast:
        words = {} if self.outcome is None else self.outcome
        if not isinstance(words, Mapping) or not set(words) <= set(classes.names):
            raise ValueError(
                f'outcome must map some of the classes {list(classes.names)} to words, such as "refused"; '
                f"got {self.outcome!r}."
            )
        if classes.steps is None or other < 0:
            return ClassContrast(classes.names, own, other, dict(words))
        return StepContrast(classes.names, own, other, dict(words), tuple(classes.steps.tolist()))

    def _other_class(self, classes: Classes, shown: np.ndarray, own: int) -> int:
        """The code of the class to compare with, or -1 if no row has another."""
        if self._counterpart is not None or self.versus is not None:
            chosen = classes.code(self.versus, "versus") if self._counterpart is None else shown[self._counterpart]
            if chosen == own:
                raise ValueError(f"versus has the query's own class, {classes.names[own]!r}. Choose another.")
            return int(chosen)
        rivals = self._rows[shown[self._rows] != own]
        codes = shown[rivals].astype(int)
        if not len(rivals):
            return -1
        if classes.steps is not None:
            return int(codes[codes > own].min() if (codes > own).any() else codes.max())
        nearest = np.argsort(self.bank.gaps(rivals, self._query).sum(axis=1), kind="stable")[:_RIVAL_VOTERS]
        return int(np.bincount(codes[nearest]).argmax())

    def _of_amounts(self) -> tuple[Inquiry, Label]:
        if not isinstance(self.outcome, str | None):
            raise ValueError(f'outcome must be a word for the amount, such as "price"; got {self.outcome!r}.')
        known = None if self.y is None else as_scores(self.y, "y", self.bank.encoding.frame.index)
        if known is not None and not np.isfinite(known).all():
            raise ValueError("y holds infinity. Drop those rows.")
        judge: Judge
        y: np.ndarray | None
        if self.model is None:
            assert known is not None
            judge, shown = self._stand_in(known, None, None if self.label is None else _amount("label", self.label))
            y = shown
            noun = self.outcome or "value"
        else:
            judge = ModelJudge(self.bank, Amounts(self.model))
            shown = judge.judged
            y = None if known is None else np.concatenate([known, shown[self._query :]])
            noun = f"predicted {self.outcome or 'value'}"
        own = float(shown[self._query])
        other = self._other_amount(shown, own)
        if other == own:
            raise ValueError(f"There is no difference to explain: both amounts are {own:g}. Choose another versus.")
        return self._inquiry(judge, AmountContrast(own, other, noun), y, None), other

    def _other_amount(self, shown: np.ndarray, own: float) -> float:
        if self._counterpart is not None:
            return float(shown[self._counterpart])
        if self.versus is not None:
            return _amount("versus", self.versus)
        amounts = shown[self._rows]
        median = float(np.median(amounts))
        far = amounts[np.abs(amounts - own) > _NEAR_THE_MEDIAN * amounts.std()]
        if abs(own - median) > _NEAR_THE_MEDIAN * amounts.std() or not len(far):
            return median
        # An ordinary amount is set against the typical one of the larger group, below it or above it.
        return float(np.median(max(far[far < own], far[far > own], key=len)))

    def _stand_in(self, known: np.ndarray, n_classes: int | None, own: float | None) -> tuple[Judge, np.ndarray]:
        """The judge, and an outcome for every row. A new row has that of its equals, or else the judge's."""
        own = self._own_outcome(known, self._query) if own is None else own
        judge = TableJudge(self.bank, known.astype(float), n_classes, self._rows, own)
        stated = [own] if self._counterpart is None else [own, self._own_outcome(known, self._counterpart)]
        new = [judge.judged[row] if outcome is None else outcome for row, outcome in enumerate(stated, self._query)]
        return judge, np.concatenate([known, new]).astype(float)

    def _own_outcome(self, known: Sequence[float] | np.ndarray, row: int) -> float | None:
        outcomes = np.unique(np.take(known, self.bank.equal_to(row)))
        return float(outcomes[0]) if len(outcomes) == 1 else None

    def _inquiry(self, judge: Judge, contrast: Contrast, y: np.ndarray | None, n_classes: int | None) -> Inquiry:
        return Inquiry(
            self.bank, judge, contrast, y, self._rows, self._counterpart, n_classes, self.max_columns, self.k
        )


def _amount(name: str, value: object) -> float:
    if not isinstance(value, Real) or not np.isfinite(float(value)):
        raise ValueError(f'{name} must be a number for a regression; got {value!r}. Or pass task="classification".')
    return float(value)
