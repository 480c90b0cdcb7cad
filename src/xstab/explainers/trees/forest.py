"""Trees of any library as flat arrays, and what a library's reader must supply."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol, TypeAlias

import numpy as np
import pandas as pd
from scipy import sparse

#: A fitted object of scikit-learn or of a boosting library, none of which has a common type.
Fitted: TypeAlias = Any
#: Rows as an estimator or a pipeline's step receives them.
Encoded: TypeAlias = pd.DataFrame | np.ndarray | sparse.spmatrix | sparse.sparray


class UnreadableTrees(ValueError):
    """`TreeShap` has no exact values for this model, because of `cause`."""

    def __init__(self, cause: str) -> None:
        super().__init__(cause)
        self.cause = cause

    def __str__(self) -> str:
        remedy = "xstab.explainers.BackgroundShapley() explains any model of a table."
        return f"TreeShap cannot explain this model. {self.cause} {remedy}"


@dataclass(frozen=True, eq=False)
class Tree:
    """Arrays by node, the root first. A row goes left if its number in `column` is at most `threshold`."""

    left: np.ndarray  # -1 at a leaf
    right: np.ndarray
    column: np.ndarray
    threshold: np.ndarray
    missing_left: np.ndarray
    value: np.ndarray
    #: For the nodes that split by category instead: the codes that go left.
    categories: Mapping[int, Sequence[int]] = field(default_factory=dict)


class TreeModel(Protocol):
    """A fitted model whose raw outputs are sums of trees. Two classes have one output, that of the second."""

    #: The type in which the model adds up its trees.
    precision: type[np.floating] = np.float64

    def trees(self, column: int) -> list[Tree]:
        """The trees that add up, but for a constant, to the raw output behind a column of the predictions."""

    def numbers(self, rows: Encoded, columns: np.ndarray) -> np.ndarray:
        """What the trees' splits compare, by (row, one of `columns`). NaN is missing."""

    def raw(self, rows: Encoded) -> np.ndarray:
        """The raw outputs as the model itself computes them, by (row, output)."""

    def input_columns(self, columns: np.ndarray) -> np.ndarray:
        """Which of the model's input columns each of the trees' `columns` stands for."""
        return columns


class Forest(NamedTuple):
    """Trees whose values add up, in the form that compiled code takes. Nodes are counted over all trees."""

    roots: np.ndarray
    left: np.ndarray
    right: np.ndarray
    column: np.ndarray
    threshold: np.ndarray
    missing_left: np.ndarray
    #: Less the mean of the tree's leaves, which changes no score and keeps a large offset from costing digits.
    value: np.ndarray
    #: For a split by category its row of `left_codes`, and otherwise -1.
    category_row: np.ndarray
    #: By (split by category, byte): one bit for each code, set if it goes left.
    left_codes: np.ndarray
    #: The most splits on a path.
    depth: int

    @classmethod
    def of(cls, trees: Sequence[Tree]) -> Forest:
        """The trees side by side."""

        def joined(name: str, dtype: type) -> np.ndarray:
            return np.concatenate([getattr(tree, name) for tree in trees]).astype(dtype)

        sizes = [len(tree.left) for tree in trees]
        roots = np.cumsum([0, *sizes[:-1]])
        is_leaf = joined("left", np.int32) < 0
        left, right = (
            np.where(is_leaf, -1, joined(side, np.int64) + roots.repeat(sizes)) for side in ("left", "right")
        )
        value = np.where(is_leaf, joined("value", float), 0)
        means = np.add.reduceat(value, roots) / np.add.reduceat(is_leaf, roots)

        by_category = {
            root + node: codes
            for root, tree in zip(roots.tolist(), trees, strict=True)
            for node, codes in tree.categories.items()
        }
        category_row = np.full(len(left), -1, np.int32)
        category_row[list(by_category)] = np.arange(len(by_category))
        return cls(
            roots=roots,
            left=left.astype(np.int32),
            right=right.astype(np.int32),
            column=joined("column", np.int32),
            threshold=joined("threshold", float),
            missing_left=joined("missing_left", bool),
            value=(value - means.repeat(sizes)) * is_leaf,
            category_row=category_row,
            left_codes=_as_bits(list(by_category.values())),
            depth=_depth(roots, left, right),
        )

    @property
    def reach(self) -> float:
        """The farthest that the sum of the trees can lie from its constant."""
        return float(np.maximum.reduceat(np.abs(self.value), self.roots).sum())


def _as_bits(code_lists: Sequence[Sequence[int]]) -> np.ndarray:
    codes = np.concatenate([np.empty(0, int), *code_lists]).astype(int)
    rows = np.arange(len(code_lists)).repeat([len(listed) for listed in code_lists])
    bits = np.zeros((len(code_lists), codes.max(initial=0) // 8 + 1), np.uint8)
    np.bitwise_or.at(bits, (rows, codes // 8), (1 << codes % 8).astype(np.uint8))
    return bits


def _depth(nodes: np.ndarray, left: np.ndarray, right: np.ndarray) -> int:
    depth = 0
    while len(nodes := nodes[left[nodes] >= 0]):
        nodes = np.concatenate([left[nodes], right[nodes]])
        depth += 1
    return depth


def chosen_columns(rows: Encoded, columns: np.ndarray, dtype: type = np.float64) -> np.ndarray:
    """Some columns as a dense array of floats, rounded as a model that works in `dtype` rounds them."""
    if isinstance(rows, pd.DataFrame):
        chosen = rows.iloc[:, columns].to_numpy(float, na_value=np.nan)
    elif sparse.issparse(rows):
        chosen = sparse.csr_matrix(rows)[:, columns].toarray()
    else:
        chosen = np.asarray(rows)[:, columns]
    return chosen.astype(dtype, copy=False).astype(float, copy=False)


def with_codes(rows: Encoded, categories: Mapping[int, Sequence[object]]) -> Encoded:
    """A frame whose categorical columns hold each value's place among the categories that the model was fitted on."""
    if not isinstance(rows, pd.DataFrame) or not categories:
        return rows
    coded = rows.copy(deep=False)
    for position, known in categories.items():
        given = rows.iloc[:, position].cat
        codes = np.append(pd.Index(known).get_indexer(given.categories), -1)[given.codes]
        coded.isetitem(position, np.where(codes < 0, np.nan, codes))
    return coded


def by_output(outputs: Fitted) -> np.ndarray:
    """By (row, output), also where there is one."""
    return np.asarray(outputs, float).reshape(len(outputs), -1)
