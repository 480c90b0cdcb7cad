"""The few columns in which another row's values change the query's outcome."""

import math
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations
from typing import NamedTuple

import numpy as np

from xstab.analogy.cases.bank import Bank
from xstab.analogy.reasons.contrasts import Contrast
from xstab.analogy.reasons.judges import Judge

# For each row, this many sets of columns that fall short are extended by one more column.
_BEAM = 2
# Of a wider table, only the most relevant columns are tried.
_MAX_COLUMNS_TRIED = 40
# A scan tries every set of this many of the most relevant columns, on this many rows: 63,000 mixtures at most.
_COLUMNS_SCANNED = 6
_ROWS_SCANNED = 1_000


class Swap(NamedTuple):
    """Row `target` with the values of row `donor` in `columns`."""

    target: int
    donor: int
    columns: tuple[int, ...]


@dataclass(frozen=True, eq=False)
class Swapper:
    """Asks the judge what becomes of rows that take some values from another."""

    bank: Bank
    judge: Judge
    contrast: Contrast

    @cached_property
    def columns(self) -> list[int]:
        """The columns that a reason may name, the most relevant first."""
        ranked = np.argsort(-self.judge.relevance, kind="stable")
        possible = self.judge.may_read & ~self.bank.encoding.identifiers
        return ranked[possible[ranked]][:_MAX_COLUMNS_TRIED].tolist()

    def leans(self, swaps: list[Swap]) -> np.ndarray:
        """How near each swap brings its row to the other outcome."""
        return self.contrast.lean(self.judge.scores(self._mixtures(swaps)))

    def passing(self, swaps: list[Swap]) -> dict[Swap, float]:
        """The swaps that account for the difference between their rows' outcomes, each with the outcome reached."""
        if not swaps:
            return {}
        reached = self.judge.outcomes(self._mixtures(swaps))
        start = self.judge.judged[[swap.target for swap in swaps]]
        goal = self.judge.judged[[swap.donor for swap in swaps]]
        return {swaps[i]: float(reached[i]) for i in np.flatnonzero(self.contrast.accounts(start, goal, reached))}

    def deciding(self, query: int, donors: np.ndarray, max_columns: int) -> dict[Swap, float]:
        """For each donor, the smallest sets of columns that a beam search finds to decide the outcome.

        No column of a set can be spared, so one that the judge ignores is never in it.
        """
        differing = {donor: self._differing(donor, query) for donor in donors.tolist()}
        found: dict[Swap, float] = {}
        beam = [Swap(query, donor, ()) for donor in differing]
        for size in range(1, max_columns + 1):
            extended = (
                Swap(query, donor, tuple(sorted((*columns, column))))
                for _, donor, columns in beam
                for column in differing[donor]
                if column not in columns
            )
            swaps = list(dict.fromkeys(extended))
            found |= self.passing(swaps)
            served = {swap.donor for swap in found}
            short = [swap for swap in swaps if swap.donor not in served]
            if not short or size == max_columns:
                break
            beam = _most_promising(short, self.leans(short))
        return self._minimal(found)

    def scanned(self, query: int, donors: np.ndarray, max_columns: int) -> dict[Swap, float]:
        """The smallest deciding sets of a few columns. Unlike a beam, it finds values that count only together."""
        rows = donors[:: math.ceil(len(donors) / _ROWS_SCANNED)].tolist()
        columns = sorted(self.columns[:_COLUMNS_SCANNED])
        for size in range(1, min(max_columns, len(columns)) + 1):
            if found := self.passing([Swap(query, row, part) for row in rows for part in combinations(columns, size)]):
                return found
        return {}

    def _differing(self, donor: int, query: int) -> list[int]:
        one, other = self.bank.numbers[[donor, query]]
        same = (one == other) | (np.isnan(one) & np.isnan(other))
        return [f for f in self.columns if not same[f]]

    def _minimal(self, found: dict[Swap, float]) -> dict[Swap, float]:
        """Drop columns until none can be spared."""
        minimal: dict[Swap, float] = {}
        while found:
            parts = {swap: _without_one(swap) for swap in found}
            smaller = self.passing(list(dict.fromkeys(part for own in parts.values() for part in own)))
            minimal |= {swap: found[swap] for swap, own in parts.items() if smaller.keys().isdisjoint(own)}
            found = smaller
        return minimal

    def _mixtures(self, swaps: list[Swap]) -> np.ndarray:
        sources = self.bank.whole(np.array([swap.target for swap in swaps])).copy()
        rows = [i for i, swap in enumerate(swaps) for _ in swap.columns]
        columns = [f for swap in swaps for f in swap.columns]
        sources[rows, columns] = [swaps[i].donor for i in rows]
        return sources


def _most_promising(swaps: list[Swap], leans: np.ndarray) -> list[Swap]:
    kept: dict[int, list[Swap]] = {swap.donor: [] for swap in swaps}
    for i in np.argsort(-leans, kind="stable"):
        if len(kept[swaps[i].donor]) < _BEAM:
            kept[swaps[i].donor].append(swaps[i])
    return [swap for best in kept.values() for swap in best]


def _without_one(swap: Swap) -> list[Swap]:
    """Every single column was tried already, so a set of two has no part left to try."""
    if len(swap.columns) <= 2:
        return []
    return [swap._replace(columns=rest) for rest in combinations(swap.columns, len(swap.columns) - 1)]
