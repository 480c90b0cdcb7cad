"""Trees of any library, as flat arrays."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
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
    #: The model's columns that any split reads.
    columns: np.ndarray

    @classmethod
    def of(cls, trees: Sequence[Tree]) -> Forest:
        def joined(name: str, dtype: type) -> np.ndarray:
            return np.concatenate([getattr(tree, name) for tree in trees]).astype(dtype)

        starts = np.cumsum([0, *(len(tree.left) for tree in trees)])
        left = joined("left", np.int64)
        column = np.zeros_like(left)
        columns, column[left >= 0] = np.unique(joined("column", np.int64)[left >= 0], return_inverse=True)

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
            right=joined("right", np.int64),
            column=column,
            threshold=joined("threshold", float),
            missing_left=joined("missing_left", bool),
            zero_missing=zero_missing,
            value=joined("value", float),
            cover=joined("cover", float),
            category_row=category_row,
            goes_left=goes_left,
            columns=columns,
        )

    @property
    def has_only_thresholds(self) -> bool:
        return not len(self.goes_left) and not self.zero_missing.any()

    @property
    def depth(self) -> int:
        roots = np.repeat(self.starts[:-1], np.diff(self.starts))
        nodes = self.starts[:-1]
        depth = 0
        while len(nodes := nodes[self.left[nodes] >= 0]):
            nodes = np.concatenate([roots[nodes] + self.left[nodes], roots[nodes] + self.right[nodes]])
            depth += 1
        return depth
