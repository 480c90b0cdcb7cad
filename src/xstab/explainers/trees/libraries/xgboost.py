"""XGBoost's boosters, and its scikit-learn estimators."""

import json
from functools import cached_property
from itertools import accumulate, pairwise

import numpy as np
import xgboost
from scipy import sparse

from xstab._utils.tables import categorical_positions
from xstab.explainers.trees.forest import Tree
from xstab.explainers.trees.libraries.protocol import (
    Encoded,
    Fitted,
    TreeModel,
    by_output,
    chosen_columns,
    with_codes,
)


def read(model: Fitted) -> TreeModel | None:
    if isinstance(model, xgboost.Booster):
        return _Booster(model, np.nan)
    if model.booster == "gblinear":
        return None
    booster = model.get_booster()
    if hasattr(booster, "best_iteration"):  # The estimator stops there, unlike a bare booster.
        booster = booster[: booster.best_iteration + 1]
    return _Booster(booster, model.missing)


class _Booster(TreeModel):
    def __init__(self, booster: Fitted, missing: float) -> None:
        self._booster = booster
        self._missing = missing

    def trees(self, output: int) -> list[Tree]:
        model = self._dump.get("gbtree", self._dump)["model"]
        if "trees" not in model or any(int(tree["tree_param"]["size_leaf_vector"]) > 1 for tree in model["trees"]):
            raise ValueError("TreeSHAP reads XGBoost trees with one number a leaf only. Use xstab.KernelShap().")
        factors = self._dump.get("weight_drop") or [1.0] * len(model["trees"])
        listed = zip(model["trees"], factors, model["tree_info"], strict=True)
        return [_tree(tree, factor) for tree, factor, own_output in listed if own_output == output]

    def numbers(self, rows: Encoded, columns: np.ndarray) -> np.ndarray:
        if sparse.issparse(rows):  # What a sparse matrix does not store is missing, not 0.
            stored = sparse.csr_matrix(rows)[:, columns].tocoo()
            numbers = np.full(stored.shape, np.nan)
            numbers[stored.row, stored.col] = stored.data.astype(np.float32)
        else:
            categories = {position: self._categories(rows, position) for position in categorical_positions(rows)}
            numbers = chosen_columns(with_codes(rows, categories), columns, np.float32)
        return np.where(numbers == np.float32(self._missing), np.nan, numbers)

    def raw(self, rows: Encoded) -> np.ndarray:
        return by_output(self._predict(rows, output_margin=True))

    def path_dependent(self, rows: Encoded) -> np.ndarray:
        return self._predict(rows, pred_contribs=True, strict_shape=True).swapaxes(1, 2).astype(float)

    def _predict(self, rows: Encoded, **options: bool) -> np.ndarray:
        matrix = xgboost.DMatrix(rows, missing=self._missing, enable_categorical=True)
        return self._booster.predict(matrix, validate_features=False, **options)

    def _categories(self, rows: Fitted, position: int) -> list[object]:
        """From version 3.1 a model keeps its categories. An earlier one takes the frame's codes as they come."""
        kept = self._dump.get("gbtree", self._dump)["model"].get("cats", {}).get("enc")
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

    @cached_property
    def _dump(self) -> dict[str, Fitted]:
        return json.loads(self._booster.save_raw("json"))["learner"]["gradient_booster"]


def _tree(tree: dict[str, Fitted], factor: float) -> Tree:
    # A node has one number: a leaf's value, or the bound below which a row goes left.
    numbers = np.array(tree["split_conditions"], np.float32)
    # The listed categories go right, so those nodes' sides are swapped.
    swapped = np.array(tree["split_type"], bool)
    listed = zip(tree["categories_nodes"], tree["categories_segments"], tree["categories_sizes"], strict=True)
    left = np.array(tree["left_children"])
    right = np.array(tree["right_children"])
    return Tree(
        left=np.where(swapped, right, left),
        right=np.where(swapped, left, right),
        column=np.array(tree["split_indices"]),
        threshold=np.nextafter(numbers, -np.inf),
        missing_left=np.array(tree["default_left"], bool) != swapped,
        value=numbers.astype(float) * factor,
        cover=np.array(tree["sum_hessian"]),
        categories={node: tree["categories"][start : start + size] for node, start, size in listed},
    )
