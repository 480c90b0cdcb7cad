"""A small forest that knows which rows each tree has not seen.

It calls scikit-learn's trees directly. On tables this small, the checks of its forests take as long as the trees.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

if TYPE_CHECKING:
    from sklearn.tree._tree import Tree

_LEAF_ROWS = 2  # One wrong label cannot make a leaf of its own.
# A split tries half of the columns, but at least this many, or two that matter only together would seldom meet.
_FEWEST_COLUMNS_A_SPLIT = 6


class OutOfBag(NamedTuple):
    """For each row, as judged by the trees that did not see it."""

    #: The rise of its squared error when each column is shuffled.
    losses: np.ndarray
    #: The product of its centred target and prediction, which is 0 on average if there is nothing to learn.
    gains: np.ndarray


class Forest:
    """Extremely randomised regression trees on bootstrap samples. `targets` has a column for each output."""

    def __init__(self, features: np.ndarray, targets: np.ndarray, n_trees: int, rng: np.random.Generator) -> None:
        from sklearn import config_context
        from sklearn.tree import ExtraTreeRegressor

        self._features = np.ascontiguousarray(features, np.float32)
        self._targets = targets
        n_rows, n_columns = features.shape
        tried = max(n_columns // 2, min(n_columns, _FEWEST_COLUMNS_A_SPLIT))
        state = np.random.RandomState(rng.integers(2**32))
        self._draws = rng.multinomial(n_rows, np.full(n_rows, 1 / n_rows), n_trees)
        self._trees: list[Tree] = []
        with config_context(skip_parameter_validation=True):
            for draws in self._draws:
                tree = ExtraTreeRegressor(min_samples_leaf=_LEAF_ROWS, max_features=tried, random_state=state)
                self._trees.append(tree.fit(self._features, targets, draws, check_input=False).tree_)

    def predict(self, features: np.ndarray) -> np.ndarray:
        rows = np.ascontiguousarray(features, np.float32)
        return np.asarray(sum(_predicted(tree, rows) for tree in self._trees)) / len(self._trees)

    def out_of_bag(self, rng: np.random.Generator) -> OutOfBag:
        features = self._features
        losses = np.zeros(features.shape)
        gains = np.zeros(len(features))
        mean = self._targets.mean(axis=0)
        for tree, draws in zip(self._trees, self._draws, strict=True):
            unseen = np.flatnonzero(draws == 0)
            rows = features[unseen]
            truth = self._targets[unseen]
            predicted = _predicted(tree, rows)
            gains[unseen] += ((predicted - mean) * (truth - mean)).sum(axis=1)
            used = np.unique(tree.feature[tree.feature >= 0])
            # One copy of the rows for each column used, in which that column comes from random rows.
            shuffled = np.repeat(rows[None], len(used), axis=0)
            donors = features[rng.integers(len(features), size=len(unseen))]
            shuffled[np.arange(len(used)), :, used] = donors[:, used].T
            answers = _predicted(tree, shuffled.reshape(-1, rows.shape[1])).reshape(len(used), *truth.shape)
            rises = ((answers - truth) ** 2 - (predicted - truth) ** 2).sum(axis=2)
            losses[np.ix_(unseen, used)] += rises.T
        judges = (self._draws == 0).sum(axis=0).clip(min=1)
        return OutOfBag(losses / judges[:, None], gains / judges)


def _predicted(tree: Tree, rows: np.ndarray) -> np.ndarray:
    return tree.value[:, :, 0].take(tree.apply(rows), axis=0)
