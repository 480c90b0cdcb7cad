"""The sets of edits that a search may try."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations, product
from typing import TypeAlias

import numpy as np

#: The numbers of some edits, at most one for each feature.
EditSet: TypeAlias = frozenset[int]


@dataclass(frozen=True, eq=False)
class EditSpace:
    """Every set of 1 to `max_edits` edits. `owners` holds the feature that each edit changes."""

    owners: np.ndarray
    max_edits: int

    @cached_property
    def size(self) -> int:
        by_size = [1] + [0] * min(self.max_edits, len(self._by_feature))
        for edits in self._by_feature:
            for size in range(len(by_size) - 1, 0, -1):
                by_size[size] += by_size[size - 1] * len(edits)
        return sum(by_size[1:])

    def __iter__(self) -> Iterator[EditSet]:
        """Smaller sets first."""
        for size in range(1, min(self.max_edits, len(self._by_feature)) + 1):
            for chosen in combinations(self._by_feature, size):
                yield from map(frozenset, product(*chosen))

    def draw(self, rng: np.random.Generator, size: int | None = None) -> EditSet:
        """A random set of `size` edits, by default of any size."""
        most = min(self.max_edits, len(self._by_feature))
        features = rng.permutation(len(self._by_feature))[: size or rng.integers(1, most + 1)]
        chosen = [self._by_feature[j] for j in features]
        return frozenset(edits[int(share * len(edits))] for edits, share in zip(chosen, rng.random(most), strict=False))

    def neighbours(self, start: EditSet, additions: list[int], rng: np.random.Generator) -> list[EditSet]:
        """The sets with one edit fewer, or with one of `additions`, for which another makes room if need be."""
        found = [start - {edit} for edit in start if len(start) > 1]
        in_place = {self.owners[edit]: edit for edit in start}
        leaving = rng.permutation(sorted(start))[:2].tolist()  # Trying every edit of a large set would take too long.
        for edit in additions:
            if self.owners[edit] in in_place:
                found.append(start - {in_place[self.owners[edit]]} | {edit})
            elif len(start) < self.max_edits:
                found.append(start | {edit})
            else:
                found += [start - {other} | {edit} for other in leaving]
        return found

    def members(self, sets: list[EditSet]) -> np.ndarray:
        """By (set, edit), 1 where the set has the edit."""
        table = np.zeros((len(sets), len(self.owners)))
        rows = np.repeat(np.arange(len(sets)), [len(edits) for edits in sets])
        table[rows, [edit for edits in sets for edit in edits]] = 1
        return table

    @cached_property
    def _by_feature(self) -> list[list[int]]:
        return [np.flatnonzero(self.owners == feature).tolist() for feature in np.unique(self.owners)]
