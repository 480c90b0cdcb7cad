"""Why this amount and not that one?"""

import math
from dataclasses import dataclass

import numpy as np
import pandas as pd

from xstab.analogy.cases.outcomes import as_scores
from xstab.analogy.reasons.contrasts.protocol import ACCOUNTED_SHARE, Contrast, Tally, tally_leads

# Two differences are alike if neither is more than this many times the other.
_ALIKE = 2.0
# How far c's amount may lie from the one asked about, as a share of the difference.
_SLACK = 0.15
# In a sparse table, this many of the nearest amounts will do.
_FEWEST_COUNTERPARTS = 10


@dataclass(frozen=True)
class AmountContrast(Contrast):
    """The query's amount and another. `noun` is what the amount is called, as in "predicted price"."""

    own: float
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

    def lean(self, scores: np.ndarray) -> np.ndarray:
        return -np.abs(scores[:, 0] - self.other)

    def tally(self, known: np.ndarray, a: np.ndarray, b: np.ndarray) -> tuple[Tally, Tally]:
        """A change in the same direction counts if it is more than half as large."""
        direction = np.sign(self._gap)
        return tally_leads(direction * known[a], direction * known[b], abs(self._gap) / _ALIKE)

    def read(self, y: object, index: pd.Index) -> np.ndarray:
        return as_scores(y, "y", index)

    def label(self, outcome: float) -> float:
        return float(outcome)

    def statement(self, query: str, c: str, own: float, other: float) -> str:
        difference = f"{self._difference(own, other)} than the {self.caption(other)} of {c}"
        return f"the {self.noun} of {query} is {self.caption(own)}, which is {difference}"

    def echo(self, b: str, a: str, own: float, other: float) -> str:
        return f"and the {self.noun} of {b} is {self._difference(own, other)}"

    def would(self, reached: float, goal: float) -> str:
        return f"would come to {self.caption(reached)}"

    def caption(self, outcome: float) -> str:
        return f"{outcome:,.{self._decimals}f}"

    @property
    def _decimals(self) -> int:
        """As many as give the difference three digits."""
        return max(2 - math.floor(math.log10(abs(self._gap))), 0)

    @property
    def _gap(self) -> float:
        return self.other - self.own

    def _difference(self, own: float, other: float) -> str:
        """Between the amounts as they are printed, so that a reader's subtraction agrees."""
        size = abs(round(own, self._decimals) - round(other, self._decimals))
        return f"{self.caption(size)} {'more' if own > other else 'less'}"
