"""The few columns in which another row's values change the query's outcome."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations
from typing import NamedTuple, Protocol

import numpy as np
import pandas as pd

from xstab._utils.types import Model
from xstab.analogy.cases.outcomes import Outcomes
from xstab.analogy.cases.pool import RowPool
from xstab.analogy.cases.relevance import SurrogateForest, model_relevance
from xstab.analogy.reasons.contrasts import Contrast

# For each row, this many sets of columns that fall short are extended by one more column.
_BEAM = 2
# Of a wider table, only the most relevant columns are tried.
_MAX_COLUMNS_TRIED = 40
# A scan tries every set of at least this many of the most relevant columns, each with this many different values.
_COLUMNS_SCANNED = 6
_VALUES_SCANNED = 1_000
# It takes in more columns while the sets of one size stay within this many mixtures, so a small table is scanned whole.
_MIXTURES_SCANNED = 6_000
# The first round tries the rows most like the query, since a answers accepts those best. It adds a few whose values
# promise a reason in one column, or in two.
_NEAREST = 24
_PROMISING_AT_FIRST = 8
# If that gives no general reason, the second tries those that promise most in all the columns allowed, and others
# near and far.
_PROMISING_AT_LAST = 80
_SPREAD = 60
# The effect of a column is measured at this many of its values, and interpolated between them.
_VALUES_PROBED = 16
# Each column that no reason may name is tried alone at this many values, or more if such columns are few.
_VALUES_WITHHELD = 64


class OutcomeModel(Protocol):
    """What predicts the outcome of a mixture of two rows: the user's model, or a surrogate learnt from the table.

    Outcomes are class codes or amounts. `sources` are mixtures of the pool's rows.
    """

    #: Whether its predictions verify a reason.
    verifies: bool

    @property
    def relevance(self) -> np.ndarray:
        """How much each column matters; 0 for one that seems not to."""

    @property
    def may_read(self) -> np.ndarray:
        """The columns that can have any effect on it."""

    @property
    def predicted(self) -> np.ndarray:
        """The outcome of each row of the pool."""

    def outcomes(self, sources: np.ndarray) -> np.ndarray: ...

    def scores(self, sources: np.ndarray) -> np.ndarray:
        """Graded outputs that guide the search: a column for each class, or one for the amount."""

    def resampled(self, rows: np.ndarray) -> OutcomeModel:
        """The model of a table that holds only these rows."""

    def retrained(self, model: Model) -> OutcomeModel:
        """Another model of the user's, read in the same terms."""


class UserModel(OutcomeModel):
    verifies = True

    def __init__(self, pool: RowPool, answers: Outcomes) -> None:
        self._pool = pool
        self.answers = answers

    @cached_property
    def relevance(self) -> np.ndarray:
        return model_relevance(self._pool, self.answers.scores)

    @property
    def may_read(self) -> np.ndarray:
        return np.ones(len(self._pool.cells), bool)

    @cached_property
    def predicted(self) -> np.ndarray:
        return self._pool.for_each_row(self.outcomes)

    def outcomes(self, sources: np.ndarray) -> np.ndarray:
        return self._pool.ask(self.answers.outcomes, sources)

    def scores(self, sources: np.ndarray) -> np.ndarray:
        return self._pool.ask(self.answers.scores, sources)

    def resampled(self, rows: np.ndarray) -> OutcomeModel:
        return self

    def retrained(self, model: Model) -> OutcomeModel:
        return UserModel(self._pool, self.answers.like(model))


class SurrogateModel(OutcomeModel):
    """A forest, learnt from `rows` of the table. `actual` is the query's outcome, if it is known."""

    verifies = False

    def __init__(
        self, pool: RowPool, known: np.ndarray, n_classes: int | None, rows: np.ndarray, actual: float | None
    ) -> None:
        self._pool = pool
        self._known = known
        self._n_classes = n_classes
        self._actual = actual
        self._surrogate = SurrogateForest(pool, known, n_classes, rows)
        self._tilt = np.ones(1) if n_classes is None else self._class_tilt(known[rows].astype(int), n_classes)

    @property
    def relevance(self) -> np.ndarray:
        return self._surrogate.relevance * self._surrogate.matters

    @property
    def may_read(self) -> np.ndarray:
        return self._surrogate.matters

    @cached_property
    def predicted(self) -> np.ndarray:
        return self._pool.for_each_row(self.outcomes)

    def outcomes(self, sources: np.ndarray) -> np.ndarray:
        scores = self.scores(sources)
        return scores[:, 0] if self._n_classes is None else scores.argmax(axis=1).astype(float)

    def scores(self, sources: np.ndarray) -> np.ndarray:
        return self._surrogate.scores(sources) * self._tilt

    def resampled(self, rows: np.ndarray) -> OutcomeModel:
        return SurrogateModel(self._pool, self._known, self._n_classes, rows, self._actual)

    def retrained(self, model: Model) -> OutcomeModel:
        raise ValueError("retrained needs a reason that a model gave. Pass model= when you ask, or leave it out.")

    def _class_tilt(self, codes: np.ndarray, n_classes: int) -> np.ndarray:
        """A factor for each class's score.

        A rare class is seldom the likeliest. If the query's is not, rows go to the class that is most above its rate.
        """
        typical = self._surrogate.typical
        above_rate = np.divide(1, typical, out=np.zeros(n_classes), where=typical > 0)
        likeliest = above_rate * np.bincount(codes, minlength=n_classes) / len(codes)
        scores = self._surrogate.scores(self._pool.whole(np.array([self._pool.n_known])))[0]
        return likeliest if self._actual in (None, (scores * likeliest).argmax()) else above_rate


class Swap(NamedTuple):
    """Row `target` with the values of row `donor` in `columns`."""

    target: int
    donor: int
    columns: tuple[int, ...]


@dataclass(frozen=True, eq=False)
class SwapSearch:
    """Asks the model what becomes of rows that take some values from another."""

    pool: RowPool
    model: OutcomeModel
    contrast: Contrast
    #: The columns that the user lets a reason name.
    allowed: np.ndarray

    @cached_property
    def columns(self) -> list[int]:
        """The columns that a reason may name, the most relevant first."""
        ranked = np.argsort(-self.model.relevance, kind="stable")
        return ranked[(self._may_decide & self.allowed)[ranked]][:_MAX_COLUMNS_TRIED].tolist()

    def margins(self, swaps: list[Swap]) -> np.ndarray:
        """How near each swap brings its row to the other outcome."""
        return self.contrast.margin(self.model.scores(self._mixtures(swaps)))

    def passing(self, swaps: list[Swap]) -> dict[Swap, float]:
        """The swaps that account for the difference between their rows' outcomes, each with the outcome reached."""
        if not swaps:
            return {}
        mixtures = self._mixtures(swaps)
        reached = self.model.outcomes(mixtures)
        start = self.model.predicted[[swap.target for swap in swaps]]
        goal = self.model.predicted[[swap.donor for swap in swaps]]
        passes = self.contrast.accounts(start, goal, reached) & self.pool.are_possible(mixtures)
        return {swaps[i]: float(reached[i]) for i in np.flatnonzero(passes)}

    def deciding(self, query: int, donors: np.ndarray, max_columns: int) -> dict[Swap, float]:
        """For each donor, the smallest sets of columns that a beam search finds to decide the outcome.

        No column of a set can be spared, so one that the model ignores is never in it.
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
            beam = _most_promising(short, self.margins(short))
        return self._minimal(found)

    def scanned(self, query: int, donors: np.ndarray, max_columns: int) -> Iterator[dict[Swap, float]]:
        """The deciding sets of each size in turn. Unlike a beam, it finds values that count only together."""
        for size in range(1, min(max_columns, len(self.columns)) + 1):
            width = len(self.columns)
            while width > max(_COLUMNS_SCANNED, size) and math.comb(width, size) * len(donors) > _MIXTURES_SCANNED:
                width -= 1
            swaps = [
                Swap(query, donor, columns)
                for columns in combinations(sorted(self.columns[:width]), size)
                for donor in _thinned(self._distinct(query, donors, columns), _VALUES_SCANNED)
            ]
            found = self.passing(swaps)
            smaller = self.passing(list({part for swap in found for part in _parts(swap)}))
            yield {swap: reached for swap, reached in found.items() if smaller.keys().isdisjoint(_parts(swap))}

    def withheld(self, query: int, donors: np.ndarray) -> list[int]:
        """The columns that a reason may not name, in which a donor's value alone decides the outcome."""
        excluded = np.flatnonzero(self._may_decide & ~self.allowed).tolist()
        swaps = []
        for f in excluded:
            rows = self._distinct(query, donors, (f,))
            by_value = rows[np.argsort(self.pool.places[rows, f], kind="stable")]
            most = max(_VALUES_WITHHELD, _MIXTURES_SCANNED // len(excluded))
            swaps += [Swap(query, donor, (f,)) for donor in _thinned(by_value, most)]
        return sorted({swap.columns[0] for swap in self.passing(swaps)})

    def rounds(self, query: int, donors: np.ndarray, max_columns: int) -> Iterator[np.ndarray]:
        """The donors to try in each round. They come nearest first."""
        if len(donors) <= _NEAREST:
            yield donors
            return
        gains = self._gains(query, donors)[:, :max_columns]
        few = [_highest(of_size, _PROMISING_AT_FIRST) for of_size in gains.T[:2]]
        first = np.unique(np.concatenate([np.arange(_NEAREST), *few]))
        yield donors[first]
        spread = np.linspace(0, len(donors) - 1, _SPREAD).astype(int)
        yield donors[np.setdiff1d(np.concatenate([_highest(gains[:, -1], _PROMISING_AT_LAST), spread]), first)]

    @property
    def _may_decide(self) -> np.ndarray:
        return self.model.may_read & ~self.pool.encoding.identifiers

    def _gains(self, query: int, rows: np.ndarray) -> np.ndarray:
        """How far each row's best one, two, three ... values would move the query, if their effects added up."""
        places = self.pool.places
        probes = {f: _spanning(rows, places[rows, f]) for f in self.columns}
        swaps = [Swap(query, donor, (f,)) for f, donors in probes.items() for donor in donors.tolist()]
        unchanged, *margins = self.margins([Swap(query, query, ()), *swaps])
        moves = dict(zip(swaps, np.subtract(margins, unchanged), strict=True))
        gains = np.zeros((len(rows), max(len(probes), 1)), np.float32)
        for j, (f, donors) in enumerate(probes.items()):
            measured = [moves[Swap(query, donor, (f,))] for donor in donors.tolist()]
            gains[:, j] = np.interp(places[rows, f], places[donors, f], measured)
        return -np.sort(-gains, axis=1).cumsum(axis=1)

    def _distinct(self, query: int, donors: np.ndarray, columns: tuple[int, ...]) -> np.ndarray:
        """Of the donors that differ from the query in all these columns, the first with each outcome and values."""
        values = self.pool.numbers
        for f in columns:
            donors = donors[_differs(values[donors, f], values[query, f])]
        keys = pd.DataFrame(np.column_stack([values[np.ix_(donors, np.array(columns))], self.model.predicted[donors]]))
        return donors[~keys.duplicated().to_numpy()]

    def _differing(self, donor: int, query: int) -> list[int]:
        differs = _differs(*self.pool.numbers[[donor, query]])
        return [f for f in self.columns if differs[f]]

    def _minimal(self, found: dict[Swap, float]) -> dict[Swap, float]:
        """Drop columns until none can be spared."""
        minimal: dict[Swap, float] = {}
        while found:
            # Every single column was tried already, so a set of two has no part left to try.
            parts = {swap: _parts(swap) if len(swap.columns) > 2 else [] for swap in found}
            smaller = self.passing(list(dict.fromkeys(part for each in parts.values() for part in each)))
            minimal |= {swap: found[swap] for swap, each in parts.items() if smaller.keys().isdisjoint(each)}
            found = smaller
        return minimal

    def _mixtures(self, swaps: list[Swap]) -> np.ndarray:
        sources = self.pool.whole(np.array([swap.target for swap in swaps])).copy()
        rows = [i for i, swap in enumerate(swaps) for _ in swap.columns]
        columns = [f for swap in swaps for f in swap.columns]
        sources[rows, columns] = [swaps[i].donor for i in rows]
        return sources


def _most_promising(swaps: list[Swap], margins: np.ndarray) -> list[Swap]:
    kept: dict[int, list[Swap]] = {swap.donor: [] for swap in swaps}
    for i in np.argsort(-margins, kind="stable"):
        if len(kept[swaps[i].donor]) < _BEAM:
            kept[swaps[i].donor].append(swaps[i])
    return [swap for best in kept.values() for swap in best]


def _parts(swap: Swap) -> list[Swap]:
    """The swap without each of its columns in turn."""
    return [swap._replace(columns=rest) for rest in combinations(swap.columns, len(swap.columns) - 1) if rest]


def _differs(one: np.ndarray, other: np.ndarray) -> np.ndarray:
    return np.asarray((one != other) & ~(np.isnan(one) & np.isnan(other)))


def _thinned(rows: np.ndarray, most: int) -> list[int]:
    """At most so many of the rows, evenly spread from the first to the last."""
    return rows[np.linspace(0, len(rows) - 1, min(most, len(rows))).round().astype(int)].tolist()


def _spanning(rows: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Rows with different values, from the lowest to the highest."""
    first = np.unique(values, return_index=True)[1]
    return rows[first[np.unique(np.linspace(0, len(first) - 1, _VALUES_PROBED).round().astype(int))]]


def _highest(gains: np.ndarray, count: int) -> np.ndarray:
    return np.argsort(-gains, kind="stable")[:count]
