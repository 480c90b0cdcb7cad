"""The arrays and constants that Python and the compiled search share."""

from typing import NamedTuple, TypeAlias

import numpy as np

#: Losses are whole numbers of 1e-12, so that rounding error does not split a tie.
UNIT = 10**12
#: Children of a tree node: as many single-precision numbers as the widest vector registers hold.
WIDTH = 16

#: A (loss, a, b, c) after which triplets are of no interest.
Cutoff: TypeAlias = tuple[int, int, int, int]


class Tree(NamedTuple):
    """A table's distinct rows, in one wide k-d tree for each class."""

    points: np.ndarray  # (rows, features), sorted by class and then by place in the tree
    positions: np.ndarray  # where each row first occurs in the user's table
    groups: np.ndarray  # each row's class
    starts: np.ndarray  # each class's first row, and the number of rows
    roots: np.ndarray  # each class's top node, or -1
    boxes: np.ndarray  # (nodes, features, low and high, children), in units of loss
    first_child: np.ndarray  # a node, or the number of nodes plus a row
    occupied: np.ndarray  # a bit for each child that exists
    weights: np.ndarray
    slopes: np.ndarray  # a feature loses at least min(slope * |a - (b + c - d)|, cap)
    caps: np.ndarray
    geometric: bool


class Goal(NamedTuple):
    """What the compiled search looks for."""

    query: np.ndarray
    copies: np.ndarray  # usable copies of each stored row
    partner: np.ndarray  # [class of b, class of c] -> the class that a needs, or -1
    schedule: np.ndarray  # the order in which rows serve as b
    nearness: np.ndarray  # each row's place by distance from the query


class Strands(NamedTuple):
    """Where each strand stands, and what it did in the last round."""

    cursor: np.ndarray  # (place in the schedule, c, first a not yet tried)
    hits: np.ndarray  # (loss, a, b, c)
    n_hits: np.ndarray
    steps: np.ndarray
