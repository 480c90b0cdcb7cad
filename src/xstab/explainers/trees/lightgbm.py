"""LightGBM's boosters, and its scikit-learn estimators.

A split may count zero as missing. It then reads a copy of its column, after the model's, in which zeros are NaN.
"""

import numpy as np

from xstab._utils.tables import categorical_positions
from xstab.explainers.trees.forest import (
    Encoded,
    Fitted,
    Tree,
    TreeModel,
    UnreadableTrees,
    by_output,
    chosen_columns,
    with_codes,
)

# LightGBM's bound for what is zero.
_ZERO = float(np.float32(1e-35))
# The bits of a split's decision type. With neither of the last two, training saw no missing value.
_BY_CATEGORY, _MISSING_LEFT, _ZERO_IS_MISSING, _NAN_IS_MISSING = 1, 2, 4, 8


def read(model: Fitted) -> TreeModel:
    return _LightGBM(model)


class _LightGBM(TreeModel):
    def __init__(self, model: Fitted) -> None:
        self._model = model
        self._booster = model.booster_ if hasattr(model, "booster_") else model
        self._width = self._booster.num_feature()
        self._n_outputs = self._booster.num_model_per_iteration()
        # The text is several times quicker to read than the JSON, and stops at the best iteration as predict does.
        header, *trees = self._booster.model_to_string().partition("\nend of trees")[0].split("\nTree=")
        self._saved = [dict(line.split("=") for line in tree.splitlines()[1:] if line) for tree in trees]
        if any(tree.get("is_linear") == "1" for tree in self._saved):
            raise UnreadableTrees("Its leaves hold linear models.")
        # A random forest predicts the mean of its trees, though its raw score is their sum.
        self._factor = self._n_outputs / len(trees) if "average_output" in header.splitlines() else 1.0

    def trees(self, column: int) -> list[Tree]:
        return [self._tree(tree) for tree in self._saved[min(column, self._n_outputs - 1) :: self._n_outputs]]

    def numbers(self, rows: Encoded, columns: np.ndarray) -> np.ndarray:
        categories = dict(zip(categorical_positions(rows), self._booster.pandas_categorical or (), strict=False))
        dtype = np.float32 if isinstance(rows, np.ndarray) and rows.dtype.kind in "iu" else np.float64
        numbers = chosen_columns(with_codes(rows, categories), self.input_columns(columns), dtype)
        return np.where(np.abs(numbers) <= _ZERO, np.where(columns < self._width, 0, np.nan), numbers)

    def input_columns(self, columns: np.ndarray) -> np.ndarray:
        return columns % self._width

    def raw(self, rows: Encoded) -> np.ndarray:
        return by_output(self._model.predict(rows, raw_score=True)) * self._factor

    def _tree(self, saved: dict[str, str]) -> Tree:
        """The splits come first, and then the leaves, which LightGBM counts from -1 down."""

        def array(name: str, dtype: type = np.int64) -> np.ndarray:
            return np.array(saved.get(name, "").split(), dtype)

        def of_splits(values: np.ndarray, at_leaves: int = 0) -> np.ndarray:
            return np.concatenate([values, np.full(len(values) + 1, at_leaves)])

        def children(name: str) -> np.ndarray:
            return of_splits(np.where((child := array(name)) < 0, len(child) + ~child, child), -1)

        kind = array("decision_type")
        threshold = array("threshold", float)
        by_category = kind & _BY_CATEGORY > 0
        # Where training saw no missing value, one is read as 0.
        missing_left = np.where(kind & (_ZERO_IS_MISSING | _NAN_IS_MISSING), kind & _MISSING_LEFT > 0, threshold >= 0)
        bounds = 32 * array("cat_boundaries")
        bits = np.unpackbits(array("cat_threshold").astype("<u4").view(np.uint8), bitorder="little")
        # A split by category keeps the number of its set of codes in the place of a threshold.
        code_sets = {node: int(threshold[node]) for node in np.flatnonzero(by_category).tolist()}
        return Tree(
            left=children("left_child"),
            right=children("right_child"),
            column=of_splits(array("split_feature") + self._width * ((kind & _ZERO_IS_MISSING > 0) & ~by_category)),
            threshold=of_splits(threshold),
            missing_left=of_splits(missing_left & ~by_category),
            value=np.concatenate([np.zeros(len(kind)), array("leaf_value", float) * self._factor]),
            categories={
                node: np.flatnonzero(bits[bounds[i] : bounds[i + 1]]).tolist() for node, i in code_sets.items()
            },
        )
