"""A table's distinct rows, ready to be searched, and the way back from them to the table's own."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import product

import numpy as np

from xstab.analogy.cases.encoding import Encoding
from xstab.analogy.proportions import GAP
from xstab.analogy.search.arrays import UNIT
from xstab.analogy.search.tree import build_tree, unpickled


class Index:
    """Encoded rows made ready for searching. Copies of a row are stored once and counted.

    Without that, a table of a few discrete columns would hold billions of tied triplets.
    """

    def __init__(self, encoding: Encoding, groups: np.ndarray, n_groups: int) -> None:
        self._original = encoding.points
        self._counted = encoding.weights > 0
        # A label that never repeats is in no proportion, so it must not tell rows apart.
        self._hopeless = encoding.identifiers
        points = np.where(self._hopeless, 0.0, encoding.points)[:, self._counted]
        self._nominal = encoding.nominal[self._counted]
        _, first, kinds = np.unique(np.column_stack([groups, points]), axis=0, return_index=True, return_inverse=True)

        weights = encoding.weights[self._counted]
        self.tree, order = build_tree(points, first, groups, n_groups, weights, encoding.geometric)
        self._row_of = np.argsort(order)[kinds.ravel()]
        self._extent = np.abs(points).max(axis=0)

    def __setstate__(self, state: dict[str, object]) -> None:
        vars(self).update(state)
        self.tree = unpickled(self.tree)

    def rows_unlike(self, query: np.ndarray) -> np.ndarray:
        """Mark the rows of the table that differ from `query`."""
        return np.asarray((self._original != query).any(axis=1))

    def project(self, query: np.ndarray) -> np.ndarray:
        """Put an encoded query in the coordinates of the tree."""
        return np.where(self._hopeless, GAP, query)[self._counted]

    def copies(self, usable: np.ndarray) -> np.ndarray:
        """Count the usable rows of the table that each stored row stands for."""
        return np.bincount(self._row_of[usable], minlength=len(self.tree.points))

    def radius(self, loss: int, query: np.ndarray) -> float:
        """Widen a loss by all that single precision can add to its lower bound."""
        # Categories add nothing: in a proportion, a and the target are the very same number.
        reach = (self.tree.slopes * (3 * self._extent + np.abs(query)))[~self._nominal].sum()
        epsilon = float(np.finfo(np.float32).eps)
        return float((loss + 1) / UNIT * (1 + (len(query) + 4) * epsilon) + reach * epsilon)

    def multiplicity(self, triplets: np.ndarray, copies: np.ndarray) -> np.ndarray:
        """Count the analogies among the table's rows that each found triplet stands for."""
        a, b, c = self._row_of[triplets].T
        ways = copies[a] * (copies[b] - (a == b)) * (copies[c] - (a == c) - (b == c))
        return np.asarray(ways // (1 + (b == c)))

    def expand(self, triplet: np.ndarray, usable: np.ndarray) -> Iterator[tuple[int, int, int]]:
        """List those analogies, by row position."""
        stored = self._row_of[triplet]
        choices = [np.flatnonzero((self._row_of == row) & usable).tolist() for row in stored]
        for a in choices[0]:
            others = ([row for row in rows if row != a] for rows in choices[1:])
            for b, c in product(*others):
                if stored[1] != stored[2] or b < c:
                    yield a, b, c
