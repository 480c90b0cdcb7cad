"""XGBoost's boosters, and its scikit-learn estimators."""

import json
from itertools import accumulate, pairwise

import numpy as np
import pandas as pd
import xgboost
from scipy import sparse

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


def read(model: Fitted) -> TreeModel:
    return _XGBoost(model)


class _XGBoost(TreeModel):
    precision = np.float32

    def __init__(self, model: Fitted) -> None:
        self._model = model
        self._is_bare = isinstance(model, xgboost.Booster)
        booster = model if self._is_bare else model.get_booster()
        learner = json.loads(booster.save_raw("json"))["learner"]
        self._n_outputs = max(int(learner["learner_model_param"][name]) for name in ("num_class", "num_target"))
        saved = learner["gradient_booster"]
        self._saved = saved.get("gbtree", saved)["model"]
        if "trees" not in self._saved:
            raise UnreadableTrees("Its booster is linear.")
        n_trees = len(self._saved["trees"])
        if not self._is_bare and hasattr(booster, "best_iteration"):  # The estimator stops there, unlike a booster.
            n_trees = self._saved["iteration_indptr"][booster.best_iteration + 1]
        self._factors = (saved.get("weight_drop") or [1.0] * n_trees)[:n_trees]

    def trees(self, column: int) -> list[Tree]:
        output = min(column, self._n_outputs - 1)
        listed = zip(self._saved["trees"], self._saved["tree_info"], self._factors, strict=False)
        return [
            _tree(tree, factor * _leaf_values(tree, output))
            for tree, tree_output, factor in listed
            if tree_output == output or _leaf_size(tree) > 1
        ]

    def numbers(self, rows: Encoded, columns: np.ndarray) -> np.ndarray:
        if sparse.issparse(rows):  # What a sparse matrix does not store is missing, not 0.
            stored = sparse.csr_matrix(rows)[:, columns].tocoo()
            numbers = np.full(stored.shape, np.nan)
            numbers[stored.row, stored.col] = stored.data.astype(np.float32)
        else:
            categories = {position: self._categories(rows, position) for position in categorical_positions(rows)}
            numbers = chosen_columns(with_codes(rows, categories), columns, np.float32)
        return numbers if self._is_bare else np.where(numbers == np.float32(self._model.missing), np.nan, numbers)

    def raw(self, rows: Encoded) -> np.ndarray:
        if self._is_bare:
            types = None if isinstance(rows, pd.DataFrame) else self._model.feature_types
            rows = xgboost.DMatrix(rows, enable_categorical=True, feature_types=types)
        return by_output(self._model.predict(rows, output_margin=True, validate_features=False))

    def _categories(self, rows: Fitted, position: int) -> list[object]:
        """From version 3.1 a model keeps its categories. An earlier one takes the frame's codes as they come."""
        kept = self._saved.get("cats", {}).get("enc")
        given = list(rows.dtypes.iloc[position].categories)
        if not kept or not kept[position]["values"]:
            return given
        if "offsets" not in kept[position]:
            return kept[position]["values"]
        text = np.array(kept[position]["values"]).astype(np.uint8).tobytes()
        offsets = kept[position]["offsets"]
        # XGBoost cuts bytes at counts of characters. That garbles names beyond ASCII, which it then takes in one order.
        if offsets == [0, *accumulate(map(len, given))] and "".join(given).encode().startswith(text):
            return given
        return [text[start:end].decode(errors="replace") for start, end in pairwise(offsets)]


def _tree(tree: dict[str, Fitted], values: np.ndarray) -> Tree:
    left = np.array(tree["left_children"])
    right = np.array(tree["right_children"])
    # The listed categories go right, so those nodes' sides are swapped.
    swapped = np.array(tree["split_type"], bool) & (left >= 0)
    listed = zip(tree["categories_nodes"], tree["categories_segments"], tree["categories_sizes"], strict=True)
    return Tree(
        left=np.where(swapped, right, left),
        right=np.where(swapped, left, right),
        column=np.array(tree["split_indices"]),
        # A row goes left below the bound, and not at it.
        threshold=np.nextafter(np.array(tree["split_conditions"], np.float32).astype(float), -np.inf),
        missing_left=np.array(tree["default_left"], bool) != swapped,
        value=values,
        categories={node: tree["categories"][start : start + size] for node, start, size in listed},
    )


def _leaf_size(tree: dict[str, Fitted]) -> int:
    return int(tree["tree_param"]["size_leaf_vector"])


def _leaf_values(tree: dict[str, Fitted], output: int) -> np.ndarray:
    """By node."""
    if _leaf_size(tree) <= 1:
        values = tree["split_conditions"]  # A leaf keeps its value in the place of a bound.
    elif "leaf_weights" in tree:  # A leaf keeps its number in the place of a right child.
        numbers = np.where(np.array(tree["left_children"]) < 0, tree["right_children"], 0)
        values = np.array(tree["leaf_weights"][output :: _leaf_size(tree)])[numbers]
    else:
        values = tree["base_weights"][output :: _leaf_size(tree)]
    return np.array(values, np.float32).astype(float)
