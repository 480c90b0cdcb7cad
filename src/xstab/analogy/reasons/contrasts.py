"""What "this outcome and not that one" means for classes, ordered classes, amounts and preferences."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np
import pandas as pd

from xstab._utils.types import Label
from xstab.analogy.cases.outcomes import as_scores, one_per_row

#: An amount or a score has no boundary to cross, so the named columns must carry this share of the difference.
ACCOUNTED_SHARE = 2 / 3
# Rows tried as a and as b. All their pairs are compared, so the cost is the square.
_ROWS_A_SIDE = 100

# A forest gives probabilities of exactly 0, which have no logarithm.
_LEAST_PROBABILITY = 1e-4

# Two differences are alike if neither is more than this many times the other.
_ALIKE = 2.0
# How far c's amount may lie from the one asked about, as a share of the difference.
_SLACK = 0.15
# In a sparse table, this many of the nearest amounts will do.
_FEWEST_COUNTERPARTS = 10


class Tally(NamedTuple):
    """For each row of one side: its known pairs with the other side, and how many of them change in the same way."""

    hits: np.ndarray
    pairs: np.ndarray


class Contrast(Protocol):
    """Why the query's outcome, and not another? Outcomes are floats: class codes, or amounts.

    In ``a : b :: c : query``, the rows a and c have the other outcome, and b has one like the query's.
    """

    def counterparts(self, outcomes: np.ndarray) -> np.ndarray:
        """Which of these outcomes c may have."""

    def sides(self, outcomes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Which of these outcomes a may have, and which b."""
        anything = np.ones(len(outcomes), bool)
        return anything, anything

    def mirrors(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        """Whether the outcomes `a` and `b` differ as the other outcome and the query's do."""

    def accounts(self, start: np.ndarray, goal: np.ndarray, reached: np.ndarray) -> np.ndarray:
        """Whether swapped values, which took an outcome from `start` to `reached`, account for the way to `goal`."""

    def is_same_decision(self, outcome: float) -> bool:
        """Whether another model, which gives the query this outcome, leaves the same question to answer."""
        return True

    def margin(self, scores: np.ndarray) -> np.ndarray:
        """One number for each row of scores, which is higher the nearer the row is to the other outcome."""

    def pairs(self, known: np.ndarray, a: np.ndarray, b: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """A bounded number of mirroring pairs from the rows `a` and `b`, which come most promising first."""
        a = a[:_ROWS_A_SIDE]
        b = b[:_ROWS_A_SIDE]
        first, second = np.nonzero(self.mirrors(known[a, None], known[b]))
        return a[first], b[second]

    def tally(self, known: np.ndarray, a: np.ndarray, b: np.ndarray) -> tuple[Tally, Tally]:
        """Count, among all pairs of the rows `a` and `b`, those whose outcome changes in the same way."""

    def elsewhere(self) -> Contrast:
        """This contrast for the rows of another table."""
        return self

    def read(self, y: object, index: pd.Index) -> np.ndarray:
        """A user's outcomes for the rows of a table, as floats."""

    def label(self, outcome: float) -> Label:
        """An outcome as the user knows it."""

    def statement(self, query: str, c: str, actual: float, other: float) -> str:
        """Say what outcomes two cases have, without a capital or a full stop."""

    def anonymous_statement(self, query: str, c: str, actual: float, other: float, rounded: float | None) -> str:
        """The same without c's exact amount, in whose place stands a `rounded` one, if that is safe."""
        return self.statement(query, c, actual, other)

    def effect(self, certain: bool) -> str:
        """What the named columns do, as in "what decides it". Of an amount, they carry only the larger part."""
        return f"{'makes' if certain else 'seems to make'} most of the difference"

    def effect_alone(self, certain: bool) -> str:
        """What a column that is not named would do."""
        return f"{'would make' if certain else 'seems to make'} most of the difference"

    def second_result(self, b: str, actual: float, other: float) -> str:
        """Say what came of the same difference between two known cases."""

    def anonymous_second_result(self, actual: float, other: float) -> str:
        return "with the same result"

    def would(self, reached: float, goal: float) -> str:
        """What a case would get with the values of one whose outcome is `goal`, as in "would be approved"."""

    def anonymous_would(self, goal: float) -> str:
        """The same, for any values that pass the test."""

    def caption(self, outcome: float) -> str:
        """An outcome in a word or two, for a plot."""

    def anonymous_caption(self, outcome: float, partner: float) -> str:
        """The same for another person's outcome, beside that of the other row of the pair."""
        return self.caption(outcome)

    def class_words(self) -> tuple[tuple[Label, str], ...]:
        """The user's word for each class that has one."""
        return ()


def tally_greater(a: np.ndarray, b: np.ndarray, margin: float) -> tuple[Tally, Tally]:
    """Count the pairs in which a's value leads b's by more than `margin`, without listing them."""
    lowered = a - margin
    a_hits = np.searchsorted(np.sort(b), lowered, side="left")
    b_hits = len(a) - np.searchsorted(np.sort(lowered), b, side="right")
    return Tally(a_hits, np.full(len(a), len(b))), Tally(b_hits, np.full(len(b), len(a)))


@dataclass(frozen=True)
class ClassContrast(Contrast):
    """The query's class and another, as places in `names`. `words` may say what each class means."""

    names: tuple[Label, ...]
    actual: int
    other: int
    words: Mapping[Label, str]

    def counterparts(self, outcomes: np.ndarray) -> np.ndarray:
        return outcomes == self.other

    def sides(self, outcomes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return outcomes == self.other, outcomes == self.actual

    def mirrors(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        return (a == self.other) & (b == self.actual)

    def accounts(self, start: np.ndarray, goal: np.ndarray, reached: np.ndarray) -> np.ndarray:
        return reached == goal

    def is_same_decision(self, outcome: float) -> bool:
        return outcome == self.actual

    def margin(self, scores: np.ndarray) -> np.ndarray:
        """That of probabilities is taken between their logarithms, in which effects come nearer to adding."""
        if scores.min() >= 0:
            scores = np.log(scores + _LEAST_PROBABILITY)
        return scores[:, self.other] - np.delete(scores, self.other, axis=1).max(axis=1)

    def tally(self, known: np.ndarray, a: np.ndarray, b: np.ndarray) -> tuple[Tally, Tally]:
        a_fits = known[a] == self.other
        b_fits = known[b] == self.actual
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

    def statement(self, query: str, c: str, actual: float, other: float) -> str:
        if self.label(actual) in self.words and self.label(other) in self.words:
            return f"{query} was {self.caption(actual)} and {c} {self.caption(other)}"
        return f"{query} is classed as {self.caption(actual)} and {c} as {self.caption(other)}"

    def anonymous_statement(self, query: str, c: str, actual: float, other: float, rounded: float | None) -> str:
        verb = "was" if self.label(actual) in self.words and self.label(other) in self.words else "is classed as"
        return f"{query} {verb} {self.caption(actual)}, unlike {c} that {verb} {self.caption(other)}"

    def effect(self, certain: bool) -> str:
        return "decides it" if certain else "seems to decide it"

    def effect_alone(self, certain: bool) -> str:
        return "would have decided it" if certain else "seems to decide it"

    def second_result(self, b: str, actual: float, other: float) -> str:
        if (actual, other) == (self.actual, self.other):
            return "with the same result"
        return f"and are as far apart in class ({self.caption(actual)} against {self.caption(other)})"

    def anonymous_second_result(self, actual: float, other: float) -> str:
        return self.second_result("", actual, other)

    def would(self, reached: float, goal: float) -> str:
        if self.label(reached) in self.words:
            return f"would be {self.caption(reached)}"
        return f"would be classed as {self.caption(reached)}"

    def anonymous_would(self, goal: float) -> str:
        return self.would(goal, goal)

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
        return tally_greater(heights[a], heights[b], 0)

    @property
    def _gap(self) -> float:
        return self.steps[self.other] - self.steps[self.actual]

    def _heights(self, outcomes: np.ndarray) -> np.ndarray:
        return np.take(self.steps, outcomes.astype(int))


@dataclass(frozen=True)
class AmountContrast(Contrast):
    """The query's amount and another. `noun` is what the amount is called, as in "predicted price"."""

    actual: float
    other: float
    noun: str

    def counterparts(self, outcomes: np.ndarray) -> np.ndarray:
        misses = np.abs(outcomes - self.other)
        nearest = np.sort(misses)[:_FEWEST_COUNTERPARTS].max(initial=0)
        return misses <= max(_SLACK * abs(self._gap), nearest)

    def mirrors(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        ratio = (a - b) / self._gap
        return (ratio >= 1 / _ALIKE) & (ratio <= _ALIKE)

    def accounts(self, start: np.ndarray, goal: np.ndarray, reached: np.ndarray) -> np.ndarray:
        return np.abs(reached - goal) <= (1 - ACCOUNTED_SHARE) * np.abs(start - goal)

    def is_same_decision(self, outcome: float) -> bool:
        return bool(self.mirrors(np.array(self.other), np.array(outcome)))

    def margin(self, scores: np.ndarray) -> np.ndarray:
        return -np.abs(scores[:, 0] - self.other)

    def tally(self, known: np.ndarray, a: np.ndarray, b: np.ndarray) -> tuple[Tally, Tally]:
        """A change in the same direction counts if it is more than half as large."""
        direction = np.sign(self._gap)
        return tally_greater(direction * known[a], direction * known[b], abs(self._gap) / _ALIKE)

    def read(self, y: object, index: pd.Index) -> np.ndarray:
        return as_scores(y, "y", index)

    def label(self, outcome: float) -> float:
        return float(outcome)

    def statement(self, query: str, c: str, actual: float, other: float) -> str:
        difference = f"{self._difference(actual, other)} than the {self.caption(other)} of {c}"
        return f"the {self.noun} of {query} is {self.caption(actual)}, which is {difference}"

    def anonymous_statement(self, query: str, c: str, actual: float, other: float, rounded: float | None) -> str:
        start = f"the {self.noun} of {query} is {self.caption(actual)}"
        if rounded is None:
            return f"{start}, which is {'more' if actual > other else 'less'} than that of {c}"
        return f"{start}, against about {rounded:,.15g} for {c}"

    def second_result(self, b: str, actual: float, other: float) -> str:
        return f"and the {self.noun} of {b} is {self._difference(actual, other)}"

    def anonymous_second_result(self, actual: float, other: float) -> str:
        return "with a similar result"

    def would(self, reached: float, goal: float) -> str:
        return f"would come to {self.caption(reached)}"

    def anonymous_would(self, goal: float) -> str:
        return "would close most of the gap"

    def caption(self, outcome: float) -> str:
        return f"{outcome:,.{self._decimals}f}"

    def anonymous_caption(self, outcome: float, partner: float) -> str:
        return "higher" if outcome > partner else "lower"

    @property
    def _decimals(self) -> int:
        """As many as give the difference three digits."""
        return max(2 - math.floor(math.log10(abs(self._gap))), 0)

    @property
    def _gap(self) -> float:
        return self.other - self.actual

    def _difference(self, actual: float, other: float) -> str:
        """Between the amounts as they are printed, so that a reader's subtraction agrees."""
        size = abs(round(actual, self._decimals) - round(other, self._decimals))
        return f"{self.caption(size)} {'more' if actual > other else 'less'}"


class PreferenceContrast(Contrast):
    """Outcomes are scores, of which only the order is shown. The query is preferred to c, and b to a."""

    def counterparts(self, outcomes: np.ndarray) -> np.ndarray:
        return np.ones(len(outcomes), bool)

    def mirrors(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        return a < b

    def accounts(self, start: np.ndarray, goal: np.ndarray, reached: np.ndarray) -> np.ndarray:
        return start - reached >= ACCOUNTED_SHARE * (start - goal)

    def margin(self, scores: np.ndarray) -> np.ndarray:
        return -scores[:, 0]

    def tally(self, known: np.ndarray, a: np.ndarray, b: np.ndarray) -> tuple[Tally, Tally]:
        return tally_greater(-known[a], -known[b], 0)

    def read(self, y: object, index: pd.Index) -> np.ndarray:
        return as_scores(y, "y", index)

    def label(self, outcome: float) -> None:
        return None

    def statement(self, query: str, c: str, actual: float, other: float) -> str:
        return f"{query} is preferred to {c}"

    def second_result(self, b: str, actual: float, other: float) -> str:
        return f"and {b} is preferred"

    def would(self, reached: float, goal: float) -> str:
        return "would lose its lead" if reached <= goal else "would lose most of its lead"

    def anonymous_would(self, goal: float) -> str:
        return "would lose most or all of its lead"

    def caption(self, outcome: float) -> str:
        return ""


@dataclass(frozen=True, eq=False)
class ListedContrast(PreferenceContrast):
    """Only the `listed` pairs are known, each as the positions of the preferred row and the other."""

    listed: np.ndarray

    def pairs(self, known: np.ndarray, a: np.ndarray, b: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        better, worse = self._between(b, a).T
        return worse, better

    def tally(self, known: np.ndarray, a: np.ndarray, b: np.ndarray) -> tuple[Tally, Tally]:
        alike = self._between(b, a)
        opposite = self._between(a, b)

        def side(rows: np.ndarray, hits: np.ndarray, misses: np.ndarray) -> Tally:
            n_hits, n_misses = (np.bincount(pairs, minlength=len(known))[rows] for pairs in (hits, misses))
            return Tally(n_hits, n_hits + n_misses)

        return side(a, alike[:, 1], opposite[:, 0]), side(b, alike[:, 0], opposite[:, 1])

    def elsewhere(self) -> Contrast:
        return PreferenceContrast()

    def _between(self, better: np.ndarray, worse: np.ndarray) -> np.ndarray:
        return self.listed[np.isin(self.listed[:, 0], better) & np.isin(self.listed[:, 1], worse)]
