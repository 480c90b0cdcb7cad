"""The few columns in which another row's values change the query's outcome."""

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


class Swap(NamedTuple):
    """Row `target` with the values of row `donor` in `columns`."""

    target: int
    donor: int
    columns: tuple[int, ...]


def mixtures(bank: Bank, swaps: list[Swap]) -> np.ndarray:
    sources = bank.whole(np.array([swap.target for swap in swaps])).copy()
    for row, swap in zip(sources, swaps, strict=True):
        row[list(swap.columns)] = swap.donor
    return sources


def try_swaps(bank: Bank, judge: Judge, contrast: Contrast, swaps: list[Swap]) -> dict[Swap, float]:
    """The swaps that account for the difference between their two rows' outcomes, each with the outcome reached."""
    if not swaps:
        return {}
    reached = judge.outcomes(mixtures(bank, swaps))
    start = judge.judged[[swap.target for swap in swaps]]
    goal = judge.judged[[swap.donor for swap in swaps]]
    return {swaps[i]: float(reached[i]) for i in np.flatnonzero(contrast.accounts(start, goal, reached))}


def deciding_swaps(
    bank: Bank, judge: Judge, contrast: Contrast, query: int, donors: np.ndarray, max_columns: int
) -> dict[Swap, float]:
    """For each donor, the smallest sets of columns that a beam search finds to decide the outcome.

    No column of a set can be spared, so one that the judge ignores is never in it.
    """
    ranked = np.argsort(-judge.relevance, kind="stable")
    tried = ranked[~bank.encoding.identifiers[ranked]][:_MAX_COLUMNS_TRIED]
    differing = {donor: tried[bank.gaps(donor, query)[tried] > 0].tolist() for donor in donors.tolist()}
    found: dict[Swap, float] = {}
    beam = [Swap(query, donor, ()) for donor in differing]
    for size in range(1, min(max_columns, len(tried)) + 1):
        extended = (
            swap._replace(columns=tuple(sorted((*swap.columns, column))))
            for swap in beam
            for column in differing[swap.donor]
            if column not in swap.columns
        )
        swaps = list(dict.fromkeys(extended))
        found |= try_swaps(bank, judge, contrast, swaps)
        served = {swap.donor for swap in found}
        short = [swap for swap in swaps if swap.donor not in served]
        if not short or size == max_columns:
            break
        beam = _most_promising(short, contrast.lean(judge.scores(mixtures(bank, short))))
    return _minimal(bank, judge, contrast, found)


def _most_promising(swaps: list[Swap], leans: np.ndarray) -> list[Swap]:
    kept: dict[int, list[Swap]] = {swap.donor: [] for swap in swaps}
    for i in np.argsort(-leans, kind="stable"):
        if len(kept[swaps[i].donor]) < _BEAM:
            kept[swaps[i].donor].append(swaps[i])
    return [swap for best in kept.values() for swap in best]


def _minimal(bank: Bank, judge: Judge, contrast: Contrast, found: dict[Swap, float]) -> dict[Swap, float]:
    """Drop columns until none can be spared. Every single column was tried already, so two are minimal."""
    minimal = {}
    while found:
        parts = {swap: _without_one(swap) for swap in found}
        smaller = try_swaps(bank, judge, contrast, list(dict.fromkeys(p for own in parts.values() for p in own)))
        minimal |= {swap: found[swap] for swap, own in parts.items() if smaller.keys().isdisjoint(own)}
        found = smaller
    return minimal


def _without_one(swap: Swap) -> list[Swap]:
    if len(swap.columns) <= 2:
        return []
    return [swap._replace(columns=rest) for rest in combinations(swap.columns, len(swap.columns) - 1)]
