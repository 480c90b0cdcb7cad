"""Trees of any library, as flat arrays."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np


@dataclass(frozen=True, eq=False)
class Tree:
    """Arrays by node, the root first. A row goes left if its number in `column` is at most `threshold`."""

    left: np.ndarray  # -1 at a leaf
    right: np.ndarray
    column: np.ndarray
    threshold: np.ndarray
    missing_left: np.ndarray
    value: np.ndarray
    #: The weight of the training rows that reached each node.
    cover: np.ndarray
    #: For the nodes that split by category instead: the codes that go left.
    categories: Mapping[int, Sequence[int]] = field(default_factory=dict)
    #: The nodes at which zero counts as missing.
    zero_missing: Sequence[int] = ()


class Forest(NamedTuple):
    """Trees whose values add up, in the form that compiled code takes. Children are counted from their tree's root."""

    starts: np.ndarray  # (tree + 1,)
    left: np.ndarray
    right: np.ndarray
    #: A place in `columns`.
    column: np.ndarray
    threshold: np.ndarray
    missing_left: np.ndarray
    zero_missing: np.ndarray
    value: np.ndarray
    cover: np.ndarray
    #: For a split by category its row of `goes_left`, and otherwise -1.
    category_row: np.ndarray
    goes_left: np.ndarray  # (split by category, code)
    #: The trees' columns that any split reads.
    columns: np.ndarray
    #: The model's input columns behind those, which are the players.
    inputs: np.ndarray
    #: For each of `columns`, its place in `inputs`.
    players: np.ndarray
    #: The most splits on a path.
    depth: int

    @classmethod
    def of(cls, trees: Sequence[Tree], model_columns: Callable[[np.ndarray], np.ndarray]) -> Forest:
        """`model_columns` gives the input columns behind the trees' own."""

        def joined(name: str, dtype: type) -> np.ndarray:
            return np.concatenate([getattr(tree, name) for tree in trees]).astype(dtype)

        starts = np.cumsum([0, *(len(tree.left) for tree in trees)])
        left = joined("left", np.int64)
        right = joined("right", np.int64)
        column = np.zeros_like(left)
        columns, column[left >= 0] = np.unique(joined("column", np.int64)[left >= 0], return_inverse=True)
        inputs, players = np.unique(model_columns(columns), return_inverse=True)

        zero_missing = np.zeros(len(left), bool)
        by_category: dict[int, Sequence[int]] = {}
        for start, tree in zip(starts, trees, strict=False):
            zero_missing[start + np.array(tree.zero_missing, int)] = True
            by_category |= {start + node: codes for node, codes in tree.categories.items()}
        n_codes = 1 + max((max(codes, default=0) for codes in by_category.values()), default=0)
        goes_left = np.zeros((len(by_category), n_codes), bool)
        category_row = np.full_like(left, -1)
        for row, (node, codes) in enumerate(by_category.items()):
            category_row[node] = row
            goes_left[row, list(codes)] = True

        return cls(
            starts=starts,
            left=left,
            right=right,
            column=column,
            threshold=joined("threshold", float),
            missing_left=joined("missing_left", bool),
            zero_missing=zero_missing,
            value=joined("value", float),
            cover=joined("cover", float),
            category_row=category_row,
            goes_left=goes_left,
            columns=columns,
            inputs=inputs,
            players=players,
            depth=_depth(starts, left, right),
        )

    @property
    def has_only_thresholds(self) -> bool:
        """Whether every split compares one of the model's own input columns with a number."""
        return not len(self.goes_left) and not self.zero_missing.any() and len(self.inputs) == len(self.columns)


def _depth(starts: np.ndarray, left: np.ndarray, right: np.ndarray) -> int:
    roots = np.repeat(starts[:-1], np.diff(starts))
    nodes = starts[:-1]
    depth = 0
    while len(nodes := nodes[left[nodes] >= 0]):
        nodes = np.concatenate([roots[nodes] + left[nodes], roots[nodes] + right[nodes]])
        depth += 1
    return depth
