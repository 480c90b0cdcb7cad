"""Which columns of 0 and 1 stand for one category together."""

import re
from collections import defaultdict

import numpy as np
import pandas as pd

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
