"""Other people's values, made coarse enough to single nobody out, and tested on the model as they are printed.

The rule is k-anonymity: whatever is printed of a row, in all the deciding columns together, fits several people.
"""

from __future__ import annotations

import datetime
import math
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd

from xstab.analogy.reasons.search import FoundReason, ReasonSearch
from xstab.analogy.reasons.swaps import UserModel
from xstab.analogy.words import prints_in_full
from xstab.display.names import Name

#: The k of k-anonymity. Of two people who fit, each could recognise the other.
FEWEST_PEOPLE = 3
# Among this many different rows, copies may well come from oversampling. Among fewer, many people are simply alike.
_VARIED_ROWS = 100
# From so many different values on, an index level or an irregular amount may be personal. A column of labels needs
# `_VARIED_ROWS`, since regions and occupations come in dozens.
_MANY_VALUES = 30
# One person has no more than this many rows, such as eight years of months, and no more than this share of the table.
_MOST_ROWS, _LARGEST_SHARE = 100, 0.05
# Those who fit are sought among this many of the nearest. Too few found only makes a value coarser.
_PEOPLE_SEARCHED = 1_000
# Rounding steps run from this share of the pair's difference up to all of it.
_FINEST_STEP = 1 / 20
_DAY = 86_400
_TIME_STEPS = (1, 10, 60, 600, 3_600, 6 * 3_600, *(days * _DAY for days in (1, 2, 5, 10, 30, 100, 365, 1_825)))
# Of the ways to print a row, the model tests the most precise few, and then for rows that fail, up to this many.
_TESTED_AT_FIRST = 6
_TESTED_AT_LAST = 200
_COST_OF_HIDING = 100.0  # More than rounding every column, which costs about 1 for each coarser step.


class Printed(NamedTuple):
    """A value as a reason gives it. The true one lies within `error` of `number`; a hidden one may lie anywhere."""

    cell: object
    number: float
    error: float = 0.0
    cost: float = 0.0

    @property
    def is_hidden(self) -> bool:
        return self.error == math.inf

    @property
    def is_rounded(self) -> bool:
        return 0 < self.error < math.inf

    def hidden(self) -> Printed:
        return self._replace(error=math.inf, cost=_COST_OF_HIDING)

    def fits(self, numbers: np.ndarray) -> np.ndarray:
        if self.is_hidden:
            return np.ones(len(numbers), bool)
        return np.isnan(numbers) if np.isnan(self.number) else np.abs(numbers - self.number) <= self.error


class Trial(NamedTuple):
    """A row whose values in `columns` are to be printed, and the other row of its pair.

    The row `target` is tested with those values. It is the partner, which must turn, or the row itself, which must not.
    """

    row: int
    partner: int
    target: int
    columns: tuple[int, ...]


def exact_values(search: ReasonSearch, row: int, columns: Sequence[int]) -> tuple[Printed, ...]:
    return tuple(Printed(search.pool.cells[f][row], float(search.pool.numbers[row, f])) for f in columns)


class Anonymiser:
    """Chooses the most precise values that fit enough people and pass the model's test. `names` may round too."""

    def __init__(self, search: ReasonSearch, names: Sequence[Name]) -> None:
        self._search = search
        self._pool = search.pool
        self._names = names
        #: By column: the rows whose value is nobody else's, however often it comes.
        self._personal: dict[int, np.ndarray] = {}

    def values(self, reasons: Sequence[FoundReason]) -> list[list[tuple[Printed, ...]]]:
        """For each reason, the values of a, b and c in its deciding columns."""
        trials = [_trials(reason) for reason in reasons]
        untested = {trial: self._choices(trial) for three in trials for trial in three}
        chosen = {trial: tuple(map(Printed.hidden, self._exact(trial))) for trial in untested}
        for part in (slice(_TESTED_AT_FIRST), slice(_TESTED_AT_FIRST, None)):
            passed = self._first_passing({trial: choices[part] for trial, choices in untested.items()})
            chosen |= passed
            untested = {trial: choices for trial, choices in untested.items() if trial not in passed}
        return [[chosen[trial] for trial in three] for three in trials]

    def amount(self, row: int) -> float | None:
        """The row's outcome, rounded by its distance from the query's; None if no round amount fits enough people."""
        amounts = self._search.shown
        known = amounts[: self._pool.n_known]
        difference = abs(amounts[row] - amounts[self._search.query])
        options = (
            Printed(number, number, step)
            for number, step, _ in _roundings(amounts[row], difference, _steps(difference))
        )
        return next((option.number for option in options if self._is_common(option, known)), None)

    def is_rare(self, values: np.ndarray, value: float) -> bool:
        """Whether too few people have this one of the table's `values`."""
        return bool((values[self._people] == value).sum() < FEWEST_PEOPLE)

    @cached_property
    def _people(self) -> np.ndarray:
        """One row a person. Rows with one index label or one name may be one person's, and so may copies of a row."""
        encoding = self._pool.encoding
        index = encoding.frame.index
        by_level = index.codes if isinstance(index, pd.MultiIndex) else []
        levels = [codes for codes in by_level if _count(codes) >= _MANY_VALUES]
        names = [codes for codes in encoding.numbers.T[encoding.nominal] if _count(codes) >= _VARIED_ROWS]
        is_repeat = index.duplicated()
        for codes in (*levels, *names):
            is_repeat = is_repeat | (pd.Index(codes).duplicated() & _may_be_one_persons(codes))
        rows = np.flatnonzero(~is_repeat)
        distinct = rows[~pd.Index(self._pool.kinds[rows]).duplicated()]
        return distinct if len(distinct) >= _VARIED_ROWS else rows

    def _are_repeats(self, f: int, rows: np.ndarray) -> np.ndarray:
        """Which rows repeat an earlier one's amount, in a column too fine for that to be chance, such as salaries."""
        if f not in self._personal:
            numbers = self._pool.encoding.numbers[:, f]
            self._personal[f] = _may_be_one_persons(numbers) & _is_irregular(numbers)
        return self._personal[f][rows] & pd.Index(self._pool.numbers[rows, f]).duplicated()

    def _exact(self, trial: Trial) -> tuple[Printed, ...]:
        return exact_values(self._search, trial.row, trial.columns)

    def _choices(self, trial: Trial) -> list[tuple[Printed, ...]]:
        """The ways to print a row that fit enough people, the most precise first."""
        near = self._nearest_people(trial)
        choices: list[tuple[Printed, ...]] = [()]
        fitting = np.ones((1, len(near)), bool)
        costs = np.zeros(1)
        for f, exact in zip(trial.columns, self._exact(trial), strict=True):
            options = self._options(f, exact, self._pool.numbers[trial.partner, f])
            fits = np.array([option.fits(self._pool.numbers[near, f]) for option in options])
            is_hidden = np.array([option.is_hidden for option in options])
            fits &= is_hidden[:, None] | ~self._are_repeats(f, near)
            counts = fitting.astype(np.float32) @ fits.T.astype(np.float32)
            earlier, added = np.nonzero(counts >= FEWEST_PEOPLE)
            costs = costs[earlier] + np.array([option.cost for option in options])[added]
            kept = np.argsort(costs, kind="stable")[:_TESTED_AT_LAST]
            choices = [(*choices[earlier[i]], options[added[i]]) for i in kept]
            fitting = fitting[earlier[kept]] & fits[added[kept]]
            costs = costs[kept]
        return choices

    def _nearest_people(self, trial: Trial) -> np.ndarray:
        if len(self._people) <= _PEOPLE_SEARCHED:
            return self._people
        places = self._pool.places
        distances = sum(np.minimum(np.abs(places[self._people, f] - places[trial.row, f]), 1) for f in trial.columns)
        return self._people[np.argpartition(distances, _PEOPLE_SEARCHED)[:_PEOPLE_SEARCHED]]

    def _options(self, f: int, exact: Printed, partner: float) -> list[Printed]:
        """The ways to print one value. A label can only be given or hidden."""
        name = self._names[f]
        if self._pool.encoding.columns[f].is_labelled or np.isnan(exact.number) or isinstance(name.values, Mapping):
            return [exact, exact.hidden()]
        known = self._pool.numbers[: self._pool.n_known, f]
        rounded = [option for option in self._rounded(f, exact, partner) if not self._is_somebodys(option, known)]
        return [*(option for option in (exact, *rounded) if prints_in_full(name, option.cell)), exact.hidden()]

    def _rounded(self, f: int, exact: Printed, partner: float) -> Iterator[Printed]:
        """Round values within the column's range, as cells of its kind."""
        numbers = self._pool.numbers[:, f]
        low, high = np.nanmin(numbers), np.nanmax(numbers)
        difference = (high - low) / 2 if np.isnan(partner) else abs(exact.number - partner)
        is_time = isinstance(exact.cell, datetime.date | datetime.timedelta)
        if not difference or not (is_time or self._pool.encoding.columns[f].holds == "number"):
            return
        # A column of whole numbers, or of whole days, gets no fractions.
        unit = _DAY if is_time else 1
        is_whole = not np.nansum(numbers[:_PEOPLE_SEARCHED] % unit) and not exact.number % unit
        steps = [step for step in (_TIME_STEPS if is_time else _steps(difference)) if step >= unit * is_whole]
        for number, step, cost in _roundings(exact.number, difference, steps):
            if not low <= number <= high:
                continue
            if is_time:
                cell = exact.cell + pd.Timedelta(seconds=round(number - exact.number, 6))
            else:
                cell = int(number) if number.is_integer() else number
            yield Printed(cell, number, step, cost)

    def _is_somebodys(self, option: Printed, known: np.ndarray) -> bool:
        """Whether a round value happens to be the very value of one or two people."""
        equal = np.abs(known - option.number) <= np.finfo(np.float32).eps * min(abs(option.number), option.error * 1e3)
        return bool(equal.any()) and equal[self._people].sum() < FEWEST_PEOPLE

    def _is_common(self, option: Printed, known: np.ndarray) -> bool:
        return option.fits(known[self._people]).sum() >= FEWEST_PEOPLE and not self._is_somebodys(option, known)

    def _first_passing(self, choices: dict[Trial, list[tuple[Printed, ...]]]) -> dict[Trial, tuple[Printed, ...]]:
        """For each trial, its first choice that passes the model's test, if any does. The true values have passed."""
        model = self._search.model
        tried = [(trial, choice) for trial in choices for choice in _up_to_the_first_unrounded(choices[trial])]
        passed = np.ones(len(tried), bool)
        rounded = [i for i, (_, choice) in enumerate(tried) if any(value.is_rounded for value in choice)]
        if rounded and isinstance(model, UserModel):
            passed[rounded] = self._passes(model, [tried[i] for i in rounded])
        return dict(tried[i] for i in np.flatnonzero(passed)[::-1])

    def _passes(self, model: UserModel, tried: list[tuple[Trial, tuple[Printed, ...]]]) -> np.ndarray:
        rows, partners, targets = np.array([trial[:3] for trial, _ in tried]).T
        edits = [dict(zip(trial.columns, (value.cell for value in choice), strict=True)) for trial, choice in tried]
        reached = model.answers.outcomes(self._pool.edited(targets, edits))
        contrast = self._search.contrast
        of_row, of_partner = model.predicted[rows], model.predicted[partners]
        turns = contrast.accounts(of_partner, of_row, reached)
        stays = contrast.mirrors(of_partner, reached) & ~contrast.accounts(of_row, of_partner, reached)
        return np.where(targets == rows, stays, turns)


def _count(values: np.ndarray) -> int:
    return len(pd.unique(values))


def _may_be_one_persons(values: np.ndarray) -> np.ndarray:
    """For each row, whether its value comes seldom enough for that. A missing one is nobody's."""
    codes, _ = pd.factorize(values)
    counts = np.bincount(codes + 1)[codes + 1]
    return (codes >= 0) & (counts <= min(_MOST_ROWS, _LARGEST_SHARE * len(values)))


def _is_irregular(numbers: np.ndarray) -> bool:
    """Whether the values leave most steps of their scale empty, as salaries do and ages do not."""
    gaps = np.diff(np.unique(numbers[~np.isnan(numbers)]))
    return len(gaps) >= _MANY_VALUES and bool(np.median(gaps) > 2 * gaps.min())


def _trials(reason: FoundReason) -> tuple[Trial, Trial, Trial]:
    """With a's printed values b must turn, and with its printed values it must not. With c's, the query must."""
    a, b, c, query = reason.rows
    columns = reason.candidate.swap.columns
    return Trial(a, b, b, columns), Trial(b, a, b, columns), Trial(c, query, query, columns)


def _up_to_the_first_unrounded(choices: list[tuple[Printed, ...]]) -> Iterator[tuple[Printed, ...]]:
    for choice in choices:
        yield choice
        if not any(value.is_rounded for value in choice):
            return


def _steps(difference: float) -> list[float]:
    """Steps of 1, 2 or 5 times a power of ten, up to about this difference."""
    power = math.floor(math.log10(difference))
    return [float(f"{digit}e{exponent}") for exponent in range(power - 2, power + 1) for digit in (1, 2, 5)]


def _roundings(value: float, difference: float, steps: Sequence[float]) -> list[tuple[float, float, float]]:
    """Round numbers within a step of the value, each with its step and cost, the cheapest first.

    They move it by less than half the `difference` from its partner, so that the two keep their order.
    """
    found = []
    for rung, step in enumerate((step for step in steps if _FINEST_STEP <= step / difference <= 1), start=1):
        nearest = round(value / step)
        # Fifteen digits drop what the product gains in binary, as in 0.30000000000000004.
        for number in (float(f"{multiple * step:.15g}") for multiple in (nearest, nearest - 1, nearest + 1)):
            error = abs(number - value)
            if error <= step and error < difference / 2:
                found.append((number, step, rung + 2 * error / step))
    return sorted(found, key=lambda rounding: rounding[2])
