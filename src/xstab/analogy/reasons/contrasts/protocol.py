"""The protocol of a contrast between the query's outcome and another."""

from __future__ import annotations

from typing import NamedTuple, Protocol

import numpy as np
import pandas as pd

from xstab._utils.types import Label

#: An amount or a score has no boundary to cross, so the named columns must carry this share of the difference.
ACCOUNTED_SHARE = 2 / 3
# Rows tried as a and as b. All their pairs are compared, so the cost is the square.
_ROWS_A_SIDE = 100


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

    def lean(self, scores: np.ndarray) -> np.ndarray:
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

    def statement(self, query: str, c: str, own: float, other: float) -> str:
        """Say what outcomes two cases have, without a capital or a full stop."""

    def effect(self, certain: bool) -> str:
        """What the named columns do, as in "what decides it". Of an amount, they carry only the larger part."""
        return f"{'makes' if certain else 'seems to make'} most of the difference"

    def echo(self, b: str, a: str, own: float, other: float) -> str:
        """Say what came of the same difference between two known cases."""

    def would(self, reached: float, goal: float) -> str:
        """What a case would get with the values of one whose outcome is `goal`, as in "would be approved"."""

    def caption(self, outcome: float) -> str:
        """An outcome in a word or two, for a plot."""

    def class_words(self) -> tuple[tuple[Label, str], ...]:
        """The user's word for each class that has one."""
        return ()


def tally_leads(a: np.ndarray, b: np.ndarray, margin: float) -> tuple[Tally, Tally]:
    """Count the pairs in which a's value leads b's by more than `margin`, without listing them."""
    lowered = a - margin
    a_hits = np.searchsorted(np.sort(b), lowered, side="left")
    b_hits = len(a) - np.searchsorted(np.sort(lowered), b, side="right")
    return Tally(a_hits, np.full(len(a), len(b))), Tally(b_hits, np.full(len(b), len(a)))
