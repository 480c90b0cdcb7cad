"""Who says what outcome a mixture of two rows would have: the user's model, or a stand-in learnt from the table."""

from __future__ import annotations

from functools import cached_property
from typing import Protocol

import numpy as np

from xstab._utils.types import Model
from xstab.analogy.cases.bank import Bank
from xstab.analogy.cases.readers import Reader
from xstab.analogy.cases.relevance import StandIn, model_relevance


class Judge(Protocol):
    """Outcomes are class codes or amounts. `sources` are mixtures of the bank's rows."""

    #: Whether its word verifies a reason.
    checks: bool

    @property
    def relevance(self) -> np.ndarray:
        """How much each column matters; 0 for one that seems not to."""

    @property
    def may_read(self) -> np.ndarray:
        """The columns that can have any effect on it."""

    @property
    def judged(self) -> np.ndarray:
        """The outcome of each row of the bank."""

    def outcomes(self, sources: np.ndarray) -> np.ndarray: ...

    def scores(self, sources: np.ndarray) -> np.ndarray:
        """Graded outputs that guide the search: a column for each class, or one for the amount."""

    def resampled(self, rows: np.ndarray) -> Judge:
        """The judge of a table that holds only these rows."""

    def retrained(self, model: Model) -> Judge:
        """The judge with another model in place of its own."""


class ModelJudge(Judge):
    checks = True

    def __init__(self, bank: Bank, reader: Reader) -> None:
        self._bank = bank
        self._reader = reader

    @cached_property
    def relevance(self) -> np.ndarray:
        return model_relevance(self._bank, self._reader.scores)

    @property
    def may_read(self) -> np.ndarray:
        return np.ones(len(self._bank.cells), bool)

    @cached_property
    def judged(self) -> np.ndarray:
        return self._bank.for_each_row(self.outcomes)

    def outcomes(self, sources: np.ndarray) -> np.ndarray:
        return self._bank.ask(self._reader.outcomes, sources)

    def scores(self, sources: np.ndarray) -> np.ndarray:
        return self._bank.ask(self._reader.scores, sources)

    def resampled(self, rows: np.ndarray) -> Judge:
        return self

    def retrained(self, model: Model) -> Judge:
        return ModelJudge(self._bank, self._reader.like(model))


class TableJudge(Judge):
    """A stand-in, learnt from `rows` of the table. `own` is the query's outcome, if it is known."""

    checks = False

    def __init__(
        self, bank: Bank, known: np.ndarray, n_classes: int | None, rows: np.ndarray, own: float | None
    ) -> None:
        self._bank = bank
        self._known = known
        self._n_classes = n_classes
        self._own = own
        self._stand_in = StandIn(bank, known, n_classes, rows)
        self._tilt = np.ones(1) if n_classes is None else self._class_tilt(known[rows].astype(int), n_classes)

    @property
    def relevance(self) -> np.ndarray:
        return self._stand_in.relevance * self._stand_in.matters

    @property
    def may_read(self) -> np.ndarray:
        return self._stand_in.matters

    @cached_property
    def judged(self) -> np.ndarray:
        return self._bank.for_each_row(self.outcomes)

    def outcomes(self, sources: np.ndarray) -> np.ndarray:
        scores = self.scores(sources)
        return scores[:, 0] if self._n_classes is None else scores.argmax(axis=1).astype(float)

    def scores(self, sources: np.ndarray) -> np.ndarray:
        return self._stand_in.scores(sources) * self._tilt

    def resampled(self, rows: np.ndarray) -> Judge:
        return TableJudge(self._bank, self._known, self._n_classes, rows, self._own)

    def retrained(self, model: Model) -> Judge:
        raise ValueError("retrained needs a reason that a model gave. Pass model= when you ask, or leave it out.")

    def _class_tilt(self, codes: np.ndarray, n_classes: int) -> np.ndarray:
        """A factor for each class's score.

        A rare class is seldom the likeliest. If the query's is not, rows go to the class that is most above its rate.
        """
        typical = self._stand_in.typical
        above_rate = np.divide(1, typical, out=np.zeros(n_classes), where=typical > 0)
        likeliest = above_rate * np.bincount(codes, minlength=n_classes) / len(codes)
        scores = self._stand_in.scores(self._bank.whole(np.array([self._bank.n_known])))[0]
        return likeliest if self._own in (None, (scores * likeliest).argmax()) else above_rate
