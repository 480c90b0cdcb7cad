"""The search for reasons: counterparts, their deciding columns, mirroring pairs, and the choice among them."""

from __future__ import annotations

import math
from collections import Counter
from dataclasses import dataclass, replace
from enum import Enum
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd

from xstab._utils.types import Model
from xstab.analogy.cases.encoding import Encoding
from xstab.analogy.cases.pool import RowPool
from xstab.analogy.cases.relevance import SurrogateForest
from xstab.analogy.options import as_max_columns, as_n_reasons
from xstab.analogy.reasons.contrasts import Contrast
from xstab.analogy.reasons.pairs import (
    ANY_LIKENESS,
    MIN_LIKENESS,
    KnownPair,
    PairSearch,
    Side,
    Support,
    base_rate,
    measure_support,
)
from xstab.analogy.reasons.swaps import OutcomeModel, Swap, SwapSearch
from xstab.display.names import Selection, selected

# The share of the distance that all columns have alike. A reader sees them all, whatever the model reads.
_EVEN_SHARE = 0.25
# Of the swaps found, this many get a merit, and on at most this many rows. Each takes a pass over them.
_SWAPS_WEIGHED = 120
_ROWS_WEIGHED = 10_000
# One call to the model tests this many pairs, beyond `k`, for each of this many swaps.
_PAIRS_A_SWAP = 6
_SWAPS_A_ROUND = 12
_PAIRS_AT_LAST = 300  # If none of those passes.
# If no swap has a pair then, the best of all get this many more between them.
_PAIRS_IN_ALL = 5_000
# In fewer rows, even a real pattern often cannot be told from chance, so the model's word stands.
_ROWS_TO_SHOW_NOISE = 50
# A reason's merit is the rise of its support over the base rate, from 0 to 1, less its distances and these.
_COST_OF_A_COLUMN = 0.3
_COST_IF_NOT_GENERAL = 0.3  # If the table does not show the pattern to be general.
# A difference below this distance, such as 41 months against 39, may tip a model but convinces nobody.
_SLIGHT = 0.1
_COST_OF_THE_SLIGHTEST = 0.5
_COST_OF_A_REPEAT = 0.25  # For columns, or a row c, that an earlier reason has named.
_PAIR_WEIGHT = 0.5  # How well the pair mirrors the query counts half as much as how near c is.


class Obstacle(Enum):
    """Why there is no good analogy."""

    NO_SIGNAL = "no column of the table predicts the known outcomes clearly better than chance"
    UNTYPICAL = "in the columns that matter, it is like the cases with another outcome"
    NO_COUNTERPART = "the table has no case with the other outcome to compare it with"
    TOO_MANY_COLUMNS = "no values of a known case, in {columns}, were found to change its outcome"
    NO_PAIR = "some columns account for the difference, but no known pair differs in them alike with the same result"


class Limits(NamedTuple):
    """How many reasons are wanted, and how many and which columns each may name."""

    k: int
    max_columns: int
    allowed: np.ndarray

    @classmethod
    def read(cls, encoding: Encoding, k: int, max_columns: int, exclude: Selection, only: Selection) -> Limits:
        labels = list(encoding.frame.columns)
        allowed = ~selected("exclude", exclude, labels, encoding.titles)
        if only is not None:
            allowed &= selected("only", only, labels, encoding.titles)
        if not allowed.any():
            raise ValueError("exclude and only leave no column for a reason to name. Allow at least one.")
        return cls(as_n_reasons(k), as_max_columns(max_columns), allowed)


class Candidate(NamedTuple):
    """Columns in which the row c decides the query's outcome."""

    swap: Swap
    reached: float
    sides: tuple[Side, Side]
    general: bool
    merit: float


class FoundReason(NamedTuple):
    """A candidate, and a known pair on which the same columns decide."""

    candidate: Candidate
    pair: KnownPair

    @property
    def rows(self) -> list[int]:
        """The rows a, b, c and the query."""
        return [self.pair.a, self.pair.b, self.candidate.swap.donor, self.candidate.swap.target]


@dataclass(frozen=True, eq=False)
class ReasonSearch:
    """One question. The query is the pool's first new row.

    Attributes
    ----------
    y : ndarray or None
        The known outcome of each row of the pool. None takes the model's.
    rows : ndarray
        The table's rows that may be shown and counted.
    counterpart : int or None
        The row c, if the user chose it.
    n_classes : int or None
        None for amounts.
    """

    pool: RowPool
    model: OutcomeModel
    contrast: Contrast
    y: np.ndarray | None
    rows: np.ndarray
    counterpart: int | None
    n_classes: int | None
    limits: Limits

    @property
    def query(self) -> int:
        return self.pool.n_known

    @property
    def known(self) -> np.ndarray:
        """The outcomes that support counts."""
        return self.model.predicted if self.y is None else self.y

    @property
    def shown(self) -> np.ndarray:
        """The outcomes that a reason explains."""
        return self.model.predicted if self.model.verifies else self.known

    @cached_property
    def from_query(self) -> np.ndarray:
        """Each row's distance from the query."""
        return self.pool.gaps(slice(None), self.query) @ self._weights

    @cached_property
    def answer(self) -> list[FoundReason] | Obstacle:
        """The best reasons, or why there is none."""
        if not self.model.verifies and not self.model.relevance.any():
            return Obstacle.NO_SIGNAL
        if isinstance(self._counterparts, Obstacle):
            return self._counterparts
        tried: list[Candidate] = []
        chosen: list[FoundReason] = []
        for donors in self._swaps.rounds(self.query, self._counterparts, self.limits.max_columns):
            candidates = self._candidates(self._swaps.deciding(self.query, donors, self.limits.max_columns))
            tried += candidates
            chosen = _choose(chosen + self._with_pairs(candidates), self.limits.k)
            if chosen and chosen[0].candidate.general:
                return chosen
            if chosen and self._outcomes_are_noise:
                return Obstacle.NO_SIGNAL
        if chosen:
            return chosen
        if not self.model.verifies:  # From a surrogate, what only a few rows give is no evidence.
            return Obstacle.NO_PAIR if tried else Obstacle.TOO_MANY_COLUMNS
        rare = self._rare_reasons(self._counterparts, tried)
        return rare if isinstance(rare, Obstacle) or not self._outcomes_are_noise else Obstacle.NO_SIGNAL

    @cached_property
    def withheld(self) -> list[int]:
        """The columns that no reason may name, each of which alone would have decided."""
        if self.limits.allowed.all() or isinstance(self._counterparts, Obstacle):
            return []
        return self._swaps.withheld(self.query, self._counterparts)

    @property
    def keeps_decision(self) -> bool:
        """Whether the model, which may be a retrained one, still gives the outcomes that the question is about."""
        if not self.model.verifies:
            return True
        predicted = self.model.predicted
        if self.counterpart is not None and not self.contrast.mirrors(*predicted[[[self.counterpart], [self.query]]]):
            return False
        return self.contrast.is_same_decision(predicted[self.query])

    def is_similar(self, swap: Swap) -> bool:
        """Whether, outside the deciding columns, c is at least as like the query as the average row is."""
        rows = np.append(self._sample, swap.donor)
        distances = self._pairs.distance_elsewhere(rows, self.query, swap.columns)
        return bool(distances[-1] <= distances.mean())

    def resampled(self, rng: np.random.Generator) -> ReasonSearch:
        """The same question of the distinct rows of a bootstrap sample."""
        rows = np.unique(rng.choice(self.rows, len(self.rows)))
        return replace(self, rows=rows, model=self.model.resampled(rows))

    def retrained(self, model: Model) -> ReasonSearch:
        return replace(self, model=self.model.retrained(model))

    def support(self, sides: tuple[Side, Side], columns: tuple[int, ...], chosen: list[int]) -> Support:
        """Measure a pattern on the table's rows, except the `chosen` ones."""
        values = self._values(columns)
        counted = np.all([self.rows != row for row in chosen], axis=0)
        a, b = (self.rows[side.holds(values) & counted] for side in sides)
        return measure_support(self.contrast.tally(self.known, a, b), self._base_rate, chosen_here=True)

    @cached_property
    def _swaps(self) -> SwapSearch:
        return SwapSearch(self.pool, self.model, self.contrast, self.limits.allowed)

    @cached_property
    def _base_rate(self) -> float:
        return base_rate(self.contrast.tally(self.known, self.rows, self.rows))

    @cached_property
    def _weights(self) -> np.ndarray:
        relevance = self.model.relevance
        weights = (1 - _EVEN_SHARE) * relevance / (relevance.sum() or 1) + _EVEN_SHARE / len(relevance)
        return (weights / weights.sum()).astype(np.float32)

    @cached_property
    def _distinct(self) -> np.ndarray:
        """The rows that may be shown: of several copies with one outcome, the first."""
        copies = pd.DataFrame({"kind": self.pool.kinds[self.rows], "outcome": self.known[self.rows]})
        return self.rows[~copies.duplicated().to_numpy()]

    @cached_property
    def _pairs(self) -> PairSearch:
        predicted = self.model.predicted
        return PairSearch(
            self.pool, self.contrast, self.known, predicted, self._distinct, self._weights, self.from_query
        )

    @property
    def _sample(self) -> np.ndarray:
        return self.rows[:: math.ceil(len(self.rows) / _ROWS_WEIGHED)]

    def _values(self, columns: tuple[int, ...]) -> list[np.ndarray]:
        return [self.pool.numbers[:, f].take(self.rows) for f in columns]

    @cached_property
    def _counterparts(self) -> np.ndarray | Obstacle:
        """The rows that may be c, the nearest first."""
        if self.counterpart is None:
            rows = self._distinct[self.contrast.counterparts(self.shown[self._distinct])]
            rows = rows[self.contrast.mirrors(self.known[rows], self.shown[[self.query]])]
        else:
            rows = np.array([self.counterpart])
        if not len(rows):
            return Obstacle.NO_COUNTERPART
        rows = rows[self.contrast.mirrors(self.model.predicted[rows], self.model.predicted[[self.query]])]
        if not len(rows):
            return Obstacle.UNTYPICAL
        return rows[np.argsort(self.from_query[rows], kind="stable")]

    def _candidates(self, swaps: dict[Swap, float]) -> list[Candidate]:
        """The swaps with their merits, the best first."""
        costs = {swap: self._cost(swap) for swap in swaps}
        sample = replace(self, rows=self._sample)
        candidates = []
        for swap in sorted(swaps, key=costs.__getitem__)[:_SWAPS_WEIGHED]:
            sides = sample._sides(swap)
            support = sample.support(sides, swap.columns, [swap.donor])
            rise = (support.interval[0] - support.base_rate) / (1 - support.base_rate)
            unproven = 0 if support.general else _COST_IF_NOT_GENERAL
            candidates.append(Candidate(swap, swaps[swap], sides, support.general, rise - unproven - costs[swap]))
        return sorted(candidates, key=lambda candidate: -candidate.merit)

    def _cost(self, swap: Swap) -> float:
        """What a reader holds against a swap: its columns, a slight difference in one, and differences elsewhere."""
        donor = np.array([swap.donor])
        least = self.pool.gaps(donor, self.query)[0, list(swap.columns)].min()
        slightness = max(1 - least / _SLIGHT, 0)
        elsewhere = self._pairs.distance_elsewhere(donor, self.query, swap.columns)[0]
        return float(_COST_OF_A_COLUMN * len(swap.columns) + _COST_OF_THE_SLIGHTEST * slightness + elsewhere)

    def _sides(self, swap: Swap) -> tuple[Side, Side]:
        columns = list(swap.columns)
        of_c = tuple(self.pool.numbers[swap.donor, columns].tolist())
        of_query = tuple(self.pool.numbers[self.query, columns].tolist())
        nominal = tuple(self.pool.encoding.nominal[columns].tolist())
        values = self._values(swap.columns)
        return Side(of_c, of_query, nominal).widened(values), Side(of_query, of_c, nominal).widened(values)

    def _with_pairs(self, candidates: list[Candidate]) -> list[FoundReason]:
        """Seek pairs for the candidates in turn, until there are `k` reasons."""
        k = self.limits.k
        reasons: list[FoundReason] = []
        for start in range(0, len(candidates), _SWAPS_A_ROUND):
            turn = candidates[start : start + _SWAPS_A_ROUND]
            reasons += self._tested({each: self._pairs.best(each.swap, _PAIRS_A_SWAP + k) for each in turn})
            if len(_choose(reasons, k)) == k:
                break
        # The columns may barely turn the query, and so fail on the rows most like it. Others may be nearer a turn.
        return _choose(reasons or self._with_spread_pairs(candidates[:_SWAPS_A_ROUND], _PAIRS_AT_LAST, MIN_LIKENESS), k)

    def _rare_reasons(self, counterparts: np.ndarray, unpaired: list[Candidate]) -> list[FoundReason] | Obstacle:
        """Scan for reasons that only a few rows give. At last, take pairs whose differences only point alike."""
        for swaps in self._swaps.scanned(self.query, counterparts, self.limits.max_columns):
            candidates = self._candidates(swaps)
            if reasons := self._with_pairs(candidates):
                return reasons
            unpaired = unpaired + candidates
        if not unpaired:
            return Obstacle.TOO_MANY_COLUMNS
        best = sorted(unpaired, key=lambda candidate: -candidate.merit)[:_SWAPS_WEIGHED]
        reasons = self._with_spread_pairs(best, _PAIRS_IN_ALL // len(best), ANY_LIKENESS)
        return _choose(reasons, self.limits.k) or Obstacle.NO_PAIR

    def _with_spread_pairs(self, candidates: list[Candidate], count: int, least_likeness: float) -> list[FoundReason]:
        return self._tested({each: self._pairs.spread(each.swap, count, least_likeness) for each in candidates})

    def _tested(self, pairs: dict[Candidate, list[KnownPair]]) -> list[FoundReason]:
        """The pairs on which their candidate's columns decide too."""
        trials = [FoundReason(candidate, pair) for candidate in pairs for pair in pairs[candidate]]
        swaps = [Swap(pair.b, pair.a, candidate.swap.columns) for candidate, pair in trials]
        passed = self._swaps.passing(swaps)
        return [trial for trial, swap in zip(trials, swaps, strict=True) if swap in passed]

    @cached_property
    def _outcomes_are_noise(self) -> bool:
        """A model confirms a reason even if it has only memorised `y`. Then no known case is evidence."""
        if self.y is None or not self.model.verifies or len(self.rows) < _ROWS_TO_SHOW_NOISE:
            return False
        return not SurrogateForest(self.pool, self.y, self.n_classes, self.rows).matters.any()


def _choose(reasons: list[FoundReason], k: int) -> list[FoundReason]:
    """The best reason, then the best that shares no row of its pair, and so on. New columns are preferred."""
    chosen: list[FoundReason] = []
    named: Counter[object] = Counter()

    def merit(reason: FoundReason) -> float:
        repeats = named[reason.candidate.swap.columns] + named[reason.candidate.swap.donor]
        return reason.candidate.merit - _PAIR_WEIGHT * reason.pair.cost - _COST_OF_A_REPEAT * repeats

    while reasons and len(chosen) < k:
        best = max(reasons, key=merit)
        chosen.append(best)
        named.update([best.candidate.swap.columns, best.candidate.swap.donor])
        used = {best.pair.a, best.pair.b}
        reasons = [reason for reason in reasons if used.isdisjoint((reason.pair.a, reason.pair.b))]
    return chosen
