"""Why is this item preferred to that one?"""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from xstab.analogy.cases.outcomes import as_scores
from xstab.analogy.reasons.contrasts.protocol import ACCOUNTED_SHARE, Contrast, Tally, tally_leads


class PreferenceContrast(Contrast):
    """Outcomes are scores, of which only the order is shown. The query is preferred to c, and b to a."""

    def counterparts(self, outcomes: np.ndarray) -> np.ndarray:
        return np.ones(len(outcomes), bool)

    def mirrors(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        return a < b

    def accounts(self, start: np.ndarray, goal: np.ndarray, reached: np.ndarray) -> np.ndarray:
        return start - reached >= ACCOUNTED_SHARE * (start - goal)

    def lean(self, scores: np.ndarray) -> np.ndarray:
        return -scores[:, 0]

    def tally(self, known: np.ndarray, a: np.ndarray, b: np.ndarray) -> tuple[Tally, Tally]:
        return tally_leads(-known[a], -known[b], 0)

    def read(self, y: object, index: pd.Index) -> np.ndarray:
        return as_scores(y, "y", index)

    def label(self, outcome: float) -> None:
        return None

    def statement(self, query: str, c: str, own: float, other: float) -> str:
        return f"{query} is preferred to {c}"

    def echo(self, b: str, a: str, own: float, other: float) -> str:
        return f"and {b} is preferred"

    def would(self, reached: float, goal: float) -> str:
        return "would lose its lead" if reached <= goal else "would lose most of its lead"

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
