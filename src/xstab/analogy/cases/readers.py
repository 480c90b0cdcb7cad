"""A model's answers as floats, whether they are classes or amounts."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Protocol

import numpy as np

from xstab._utils.tables import Table
from xstab._utils.types import Model
from xstab.analogy.cases.classes import Classes
from xstab.analogy.cases.decisions import Decisions, model_scores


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
        own = self.decisions.scores(rows)
        names = self.decisions.names or range(own.shape[1])
        # A class that the model never saw gets the lowest score of the row.
        scores = np.repeat(own.min(axis=1, keepdims=True), len(self.classes.names), axis=1)
        scores[:, [self.classes.code(name, "Each class of the model") for name in names]] = own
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
