"""Why this class and not that one?"""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd

from xstab._utils.types import Label
from xstab.analogy.cases.outcomes import one_per_row
from xstab.analogy.reasons.contrasts.protocol import Contrast, Tally, tally_leads

# A forest gives probabilities of exactly 0, which have no logarithm.
_LEAST_PROBABILITY = 1e-4


@dataclass(frozen=True)
class ClassContrast(Contrast):
    """The query's class and another, as places in `names`. `words` may say what each class means."""

    names: tuple[Label, ...]
    own: int
    other: int
    words: Mapping[Label, str]

    def counterparts(self, outcomes: np.ndarray) -> np.ndarray:
        return outcomes == self.other

    def sides(self, outcomes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return outcomes == self.other, outcomes == self.own

    def mirrors(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        return (a == self.other) & (b == self.own)

    def accounts(self, start: np.ndarray, goal: np.ndarray, reached: np.ndarray) -> np.ndarray:
        return reached == goal

    def lean(self, scores: np.ndarray) -> np.ndarray:
        """A margin. That of probabilities is taken between their logarithms, in which effects come nearer to adding."""
        if scores.min() >= 0:
            scores = np.log(scores + _LEAST_PROBABILITY)
        return scores[:, self.other] - np.delete(scores, self.other, axis=1).max(axis=1)

    def tally(self, known: np.ndarray, a: np.ndarray, b: np.ndarray) -> tuple[Tally, Tally]:
        a_fits = known[a] == self.other
        b_fits = known[b] == self.own
        return (
            Tally(a_fits * b_fits.sum(), np.full(len(a), len(b))),
            Tally(b_fits * a_fits.sum(), np.full(len(b), len(a))),
        )

    def read(self, y: object, index: pd.Index) -> np.ndarray:
        labels = one_per_row(y, "y", index).tolist()
        codes = {name: code for code, name in enumerate(self.names)}
        if unknown := [label for label in dict.fromkeys(labels) if label not in codes]:
            raise ValueError(f"y holds {unknown[0]!r}, but the classes are {list(self.names)}. Leave out those rows.")
        return np.array([codes[label] for label in labels], float)

    def label(self, outcome: float) -> Label:
        return self.names[int(outcome)]

    def statement(self, query: str, c: str, own: float, other: float) -> str:
        if self.label(own) in self.words and self.label(other) in self.words:
            return f"{query} was {self.caption(own)} and {c} {self.caption(other)}"
        return f"{query} is classed as {self.caption(own)} and {c} as {self.caption(other)}"

    def effect(self, certain: bool) -> str:
        return "decides it" if certain else "seems to decide it"

    def echo(self, b: str, a: str, own: float, other: float) -> str:
        if (own, other) == (self.own, self.other):
            return "with the same result"
        return f"and are as far apart in class ({self.caption(own)} against {self.caption(other)})"

    def would(self, reached: float, goal: float) -> str:
        if self.label(reached) in self.words:
            return f"would be {self.caption(reached)}"
        return f"would be classed as {self.caption(reached)}"

    def caption(self, outcome: float) -> str:
        label = self.label(outcome)
        return self.words.get(label, str(label))

    def class_words(self) -> tuple[tuple[Label, str], ...]:
        return tuple(self.words.items())


@dataclass(frozen=True)
class StepContrast(ClassContrast):
    """Two ordered classes. Any two classes as many `steps` apart mirror them, as in A : B :: B : C."""

    steps: tuple[float, ...]

    def sides(self, outcomes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        present = np.unique(outcomes)
        mirroring = self.mirrors(present[:, None], present)
        return np.isin(outcomes, present[mirroring.any(axis=1)]), np.isin(outcomes, present[mirroring.any(axis=0)])

    def mirrors(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        return np.isclose(self._heights(a) - self._heights(b), self._gap, rtol=1e-9, atol=0)

    def tally(self, known: np.ndarray, a: np.ndarray, b: np.ndarray) -> tuple[Tally, Tally]:
        """Any step in the same direction counts."""
        heights = np.sign(self._gap) * self._heights(known)
        return tally_leads(heights[a], heights[b], 0)

    @property
    def _gap(self) -> float:
        return self.steps[self.other] - self.steps[self.own]

    def _heights(self, outcomes: np.ndarray) -> np.ndarray:
        return np.take(self.steps, outcomes.astype(int))
