"""What a reference table shows of each column: an amount that can move a little, or a label that can be replaced.

The values decide, and not the dtype, so that the same column gets the same noise as integers, floats or strings.
"""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Collection, Hashable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from xstab._utils.tables import is_missing

# Encoders name their columns plan_basic, plan=basic, plan[T.basic] and so on.
_SEPARATOR = re.compile(r"[_=\[.: -]")


def one_hot_groups(table: pd.DataFrame) -> list[list[int]]:
    """The places of each set of columns of which no row has more than one set.

    To group too much does little harm, as a group only takes patterns that the table shows.
    """
    found = ((j, _as_flags(column)) for j, (_, column) in enumerate(table.items()))
    flags = {j: column for j, column in found if column is not None}
    groups = _by_name(flags, table.columns)
    # Complete groups go first, or a rare flag before one would claim its first columns.
    for complete in (True, False):
        grouped = {j for group in groups for j in group}
        groups += _by_position({j: column for j, column in flags.items() if j not in grouped}, complete=complete)
    return groups


def _as_flags(column: pd.Series) -> np.ndarray | None:
    known = column.dropna().infer_objects()
    if known.dtype.kind not in "biuf" or not len(known):
        return None
    numbers = known.to_numpy(float)
    return column.to_numpy(float, na_value=0) == 1 if ((numbers == 0) | (numbers == 1)).all() else None


def _by_name(flags: dict[int, np.ndarray], labels: pd.Index) -> list[list[int]]:
    """Columns whose names begin alike, by the shortest beginning under which they exclude each other."""
    sharing = defaultdict(list)
    for j in flags:
        name = str(labels[j])
        for separator in _SEPARATOR.finditer(name):
            sharing[name[: separator.end()]].append(j)
    groups = []
    grouped: set[int] = set()
    for stem in sorted(sharing, key=len):
        group = sharing[stem]
        if len(group) > 1 and grouped.isdisjoint(group) and np.sum([flags[j] for j in group], axis=0).max() <= 1:
            groups.append(group)
            grouped.update(group)
    return groups


def _by_position(flags: dict[int, np.ndarray], *, complete: bool) -> list[list[int]]:
    """Runs of neighbouring columns that exclude each other. In a `complete` run every row has one set."""
    groups: list[list[int]] = []
    for start, column in flags.items():
        if not column.any() or (groups and start <= groups[-1][-1]):
            continue
        covered = column.copy()
        last = start
        j = start + 1
        while j in flags and not (covered & flags[j]).any():
            if flags[j].any():
                covered |= flags[j]
                last = j
            j += 1
        if last > start and (covered.all() or not complete):
            groups.append(list(range(start, last + 1)))
    return groups


#: A number, a date or a duration. No type covers all three and their arithmetic.
Quantity: TypeAlias = Any

# Numbers are labels if they take at most ten values, or up to twenty if each has seven rows to show that it recurs.
_FEW = 10
_FEW_AT_MOST = 20
_ROWS_PER_LABEL = 7
# Every float from here on is whole, whatever it measures.
_LARGEST_EXACT_FLOAT = 2**53


@dataclass(frozen=True)
class Amount:
    """A column of numbers or dates. If it is whole, it moves by multiples of `step`, as its values differ."""

    place: int
    low: Quantity
    high: Quantity
    step: Quantity | None
    #: The standard deviation, in steps if there are any.
    spread: float
    #: A value that most rows have, such as no capital gain. It says "none" rather than measures, so it has no error.
    usual: Quantity | None = None

    def reaches(self, row: Sequence[Quantity]) -> bool:
        value = row[self.place]
        return not is_missing(value) and value not in (np.inf, -np.inf, self.usual)

    def chance_of_step(self, row: Sequence[Quantity], level: float) -> float | None:
        """Noise finer than a step becomes a rare whole step of the same variance. None if it is not so fine."""
        size = level * self.spread
        return size**2 if size < 1 and self._is_stepped(row[self.place]) else None

    def moved(self, row: Sequence[Quantity], distance: float) -> Quantity:
        """The value after `distance` in the units of `spread`. It turns back at the ends of the range."""
        value = row[self.place]
        low, high = self._range(value)
        moved = value + self._offset(value, distance)
        if moved > high:
            return max(high - (moved - high), low)
        return min(low + (low - moved), high) if moved < low else moved

    def stepped(self, row: Sequence[Quantity], upwards: bool) -> dict[int, object]:
        """The value after one step, by place."""
        return {self.place: self.moved(row, 1 if upwards else -1)}

    def extremes(self, row: Sequence[Quantity], level: float) -> list[Quantity]:
        """The furthest values on either side within `level` spreads."""
        value = row[self.place]
        low, high = self._range(value)
        distance = level * self.spread
        offset = self._offset(value, int(distance) if self._is_stepped(value) else distance)
        return [end for end in (max(value - offset, low), min(value + offset, high)) if end != value]

    def _range(self, value: Quantity) -> tuple[Quantity, Quantity]:
        return min(self.low, value), max(self.high, value)

    def _is_stepped(self, value: Quantity) -> bool:
        return self.step is not None and (not isinstance(value, float | np.floating) or float(value).is_integer())

    def _offset(self, value: Quantity, distance: float) -> Quantity:
        return (self.step or 1) * (round(distance) if self._is_stepped(value) else distance)


class Label:
    """A column of labels, or the one-hot columns of one. Another row's label replaces the row's."""

    def __init__(self, places: Sequence[int], patterns: list[tuple[Hashable, ...]], counts: np.ndarray) -> None:
        self.places = tuple(places)
        self._patterns = patterns
        self._edges = np.append(0, np.cumsum(counts)) / counts.sum()
        # Where each label starts among the cumulative shares, and its share.
        intervals = zip(self._edges[:-1].tolist(), np.diff(self._edges).tolist(), strict=True)
        self._intervals = dict(zip(patterns, intervals, strict=True))

    def share_of_others(self, row: Sequence[Hashable]) -> float | None:
        """The share of the reference that has another label than the row. None if the row has none."""
        label = tuple([row[j] for j in self.places])
        try:
            return 1 - self._intervals[label][1]
        except TypeError:  # A cell such as a list.
            return None
        except KeyError:
            # If no column is set although the reference always sets one, the row's label is outside the group.
            has_none = any(map(is_missing, label)) or (len(label) > 1 and not any(label))
            return None if has_none else 1.0

    def another(self, row: Sequence[Hashable], uniform: float) -> dict[int, object]:
        """A label other than the row's, as often as the reference has it, by place."""
        start, share = self._intervals.get(tuple(row[j] for j in self.places), (1.0, 0.0))
        point = uniform * (1 - share)
        if point >= start:
            point += share
        pattern = self._patterns[int(self._edges[1:-1].searchsorted(point, side="right"))]
        return dict(zip(self.places, pattern, strict=True))


def read_variables(table: pd.DataFrame, categorical: Collection[int]) -> tuple[list[Amount], list[Label]]:
    """The columns that vary. Those at the places in `categorical` are labels in any case."""
    groups = one_hot_groups(table)
    grouped = {j for group in groups for j in group}
    amounts = []
    labels = [_group_label(table, group) for group in groups]
    for j, (_, column) in enumerate(table.items()):
        if j in grouped:
            continue
        known = column.dropna().infer_objects()
        amount = None if j in categorical else _as_amount(j, known)
        if amount is None:
            labels.append(_single_label(j, known))
        else:
            amounts.append(amount)
    return amounts, sorted(filter(None, labels), key=lambda label: label.places)


def _single_label(place: int, known: pd.Series) -> Label | None:
    try:
        codes, values = pd.factorize(known.to_numpy(object))
    except TypeError:  # Cells such as lists cannot be counted.
        return None
    return Label([place], [(value,) for value in values], np.bincount(codes)) if len(values) > 1 else None


def _group_label(table: pd.DataFrame, places: list[int]) -> Label | None:
    known = table.iloc[:, places].dropna()
    codes = known.to_numpy(int) @ np.arange(1, len(places) + 1)
    _, first, counts = np.unique(codes, return_index=True, return_counts=True)
    patterns = list(map(tuple, known.iloc[first].to_numpy(object).tolist()))
    return Label(places, patterns, counts) if len(patterns) > 1 else None


def _as_amount(place: int, known: pd.Series) -> Amount | None:
    """None if the values are labels."""
    if known.dtype.kind == "f":
        known = known[np.isfinite(known)]
    measured = _measured(known)
    if measured is None:
        return None
    numbers, unit = measured
    distinct, counts = np.unique(numbers, return_counts=True)
    if len(distinct) < 2:
        return None
    step = None if unit is None else int(np.gcd.reduce(np.diff(distinct)))
    if _are_codes(distinct, counts, step):
        return None
    low, high = known.iloc[[numbers.argmin(), numbers.argmax()]].tolist()
    spread = float(np.std(numbers - distinct[0]))
    is_shared = counts.max() > max(len(numbers) / 2, _FEW)
    usual = known.iloc[[np.argmax(numbers == distinct[counts.argmax()])]].tolist()[0] if is_shared else None
    if step is None or unit is None:
        return Amount(place, low, high, None, spread, usual)
    return Amount(place, low, high, step * unit, spread / step, usual)


def _measured(known: pd.Series) -> tuple[np.ndarray, Quantity | None] | None:
    """The values as numbers, and their unit if they are whole; or None if they are not amounts."""
    if known.dtype == object and pd.api.types.infer_dtype(known) == "date":
        return np.array([day.toordinal() for day in known]), pd.Timedelta(days=1)
    if isinstance(known.array, pd.arrays.DatetimeArray | pd.arrays.TimedeltaArray):
        return known.astype("int64").to_numpy(), pd.Timedelta(1, known.dt.unit)
    if known.dtype.kind in "iu":
        return known.to_numpy(f"{known.dtype.kind}8"), 1
    if known.dtype.kind != "f":
        return None
    numbers = known.to_numpy(float)
    is_whole = (numbers == numbers.round()).all() and (np.abs(numbers) < _LARGEST_EXACT_FLOAT).all()
    return (numbers.astype(np.int64), 1) if is_whole else (numbers, None)


def _are_codes(distinct: np.ndarray, counts: np.ndarray, step: int | None) -> bool:
    """Whether the column takes few values. A few rows show few of any column, so the values must also recur."""
    few = np.clip(counts.sum() / _ROWS_PER_LABEL, _FEW, _FEW_AT_MOST)
    once = np.sum(counts == 1)
    twice = np.sum(counts == 2)
    if step is not None and (distinct[-1] - distinct[0]) // step < _FEW:
        return bool(once < len(distinct) or len(distinct) == 2)  # There is no room for more values between these.
    unseen = once * (once - 1) / (2 * (twice + 1))  # Chao's estimate.
    return bool(len(distinct) + unseen <= few and 2 * once <= len(distinct))
