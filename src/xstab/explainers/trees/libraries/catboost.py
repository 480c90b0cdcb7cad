"""CatBoost's models.

A split on a category goes by hashes and statistics that only CatBoost can compute. Each such split therefore becomes
a column of its own, after the model's, which holds the side that CatBoost sends the row to.
"""

import json
import tempfile
from functools import cached_property
from pathlib import Path

import catboost
import numpy as np

from xstab.explainers.trees.forest import Tree
from xstab.explainers.trees.libraries.protocol import (
    Encoded,
    Fitted,
    TreeModel,
    by_output,
    chosen_columns,
)

_WAYS_OUT = "Leave background out for path-dependent values, or use xstab.KernelShap()."


def read(model: Fitted) -> TreeModel:
    return _Model(model)


class _Model(TreeModel):
    def __init__(self, model: Fitted) -> None:
        self._model = model
        self._width = len(model.feature_names_)

    def trees(self, output: int) -> list[Tree]:
        scale = self._dump["scale_and_bias"][0]
        if "oblivious_trees" in self._dump:
            roots = [_unfolded(tree, len(tree["splits"] or ()), 0) for tree in self._dump["oblivious_trees"]]
        else:
            roots = self._dump["trees"]
        return [self._tree(root, output, scale) for root in roots]

    def numbers(self, rows: Encoded, columns: np.ndarray) -> np.ndarray:
        plain = columns < self._width
        numbers = np.empty((rows.shape[0], len(columns)))
        numbers[:, plain] = chosen_columns(rows, columns[plain], np.float32)
        if not plain.all():
            trees, levels = np.array([self._places[split] for split in columns[~plain] - self._width]).T
            numbers[:, ~plain] = self._model.calc_leaf_indexes(self._pool(rows))[:, trees] >> levels & 1
        return numbers

    def model_columns(self, columns: np.ndarray) -> np.ndarray:
        return np.array([j if j < self._width else self._column_of(j - self._width) for j in columns.tolist()], int)

    def raw(self, rows: Encoded) -> np.ndarray:
        return by_output(self._model.predict(self._pool(rows), prediction_type="RawFormulaVal"))

    def path_dependent(self, rows: Encoded) -> np.ndarray:
        values = self._model.get_feature_importance(self._pool(rows), type="ShapValues")
        return values.reshape(len(values), -1, self._width + 1).swapaxes(1, 2)

    def _pool(self, rows: Encoded) -> Fitted:
        categorical = self._model.get_cat_feature_indices()
        return catboost.Pool(
            rows, cat_features=categorical, text_features=self._model.get_text_feature_indices() or None
        )

    def _tree(self, root: dict[str, Fitted], output: int, scale: float) -> Tree:
        nodes = [root]
        left = []
        for node in nodes:  # The list grows as it is read.
            left.append(len(nodes) if "left" in node else -1)
            nodes += [node[side] for side in ("left", "right") if side in node]
        column, threshold, missing_left = np.array([self._split(node.get("split")) for node in nodes]).T
        return Tree(
            left=np.array(left),
            right=np.array([child + 1 if child > 0 else -1 for child in left]),
            column=column,
            threshold=threshold.astype(np.float32),
            missing_left=missing_left,
            value=np.array([np.ravel(node["value"])[output] if "value" in node else 0 for node in nodes]) * scale,
            cover=np.ones(len(nodes)),  # Only path-dependent values need it, and CatBoost computes those.
        )

    def _split(self, split: dict[str, Fitted] | None) -> tuple[int, float, bool]:
        """A node's column and threshold, and whether a missing value goes left."""
        if split is None:
            return -1, 0.0, False
        if split["split_type"] == "FloatFeature":
            feature = self._features("float_features")[split["float_feature_index"]]
            return feature["flat_feature_index"], split["border"], feature["nan_value_treatment"] != "AsTrue"
        if "oblivious_trees" not in self._dump or split["split_type"] not in ("OneHotFeature", "OnlineCtr"):
            raise ValueError(
                "With a background, TreeSHAP reads CatBoost's splits on categories in symmetric trees only, and none "
                f"on texts or embeddings. {_WAYS_OUT}"
            )
        return self._width + split["split_index"], 0.5, False

    def _column_of(self, split_index: int) -> int:
        if (feature := self._categorical_splits[split_index]) is None:
            raise ValueError(
                "This CatBoost model splits on combinations of columns, for which TreeSHAP has no exact values "
                f"against a background. Fit it with max_ctr_complexity=1. Or: {_WAYS_OUT}"
            )
        return self._features("categorical_features")[feature]["flat_feature_index"]

    @cached_property
    def _categorical_splits(self) -> list[int | None]:
        """By split index, the one categorical feature that a split reads. CatBoost numbers the splits in this order."""
        splits: list[int | None] = [None for one in self._features("float_features") for _ in one.get("borders") or ()]
        for feature in self._features("categorical_features"):
            splits += [feature["feature_index"]] * len(feature.get("values") or ())
        for statistic in self._features("ctrs"):
            first, *others = statistic["elements"]
            splits += [None if others else first["cat_feature_index"]] * len(statistic["borders"])
        return splits

    @cached_property
    def _places(self) -> dict[int, tuple[int, int]]:
        """By split index, a tree and a level that make this split."""
        return {
            split["split_index"]: (position, level)
            for position, tree in enumerate(self._dump["oblivious_trees"])
            for level, split in enumerate(tree["splits"] or ())
        }

    def _features(self, kind: str) -> list[dict[str, Fitted]]:
        return self._dump["features_info"].get(kind, [])

    @cached_property
    def _dump(self) -> dict[str, Fitted]:
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "model.json")
            self._model.save_model(str(path), format="json")
            return json.loads(path.read_text(encoding="utf-8"))


def _unfolded(tree: dict[str, Fitted], levels: int, leaf: int) -> dict[str, Fitted]:
    """A symmetric tree as nested nodes. Bit i of a leaf's number is the side that it takes at split i."""
    if not levels:
        n_outputs = len(tree["leaf_values"]) >> len(tree["splits"] or ())
        return {"value": tree["leaf_values"][leaf * n_outputs : (leaf + 1) * n_outputs]}
    return {
        "split": tree["splits"][levels - 1],
        "left": _unfolded(tree, levels - 1, 2 * leaf),
        "right": _unfolded(tree, levels - 1, 2 * leaf + 1),
    }
