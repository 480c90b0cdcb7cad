"""CatBoost's models.

A split on a category goes by hashes and statistics that only CatBoost can compute. Each such split therefore becomes
an extra column, after the model's, which holds the side that CatBoost sends the row to.
"""

import json
import tempfile
from functools import cached_property
from pathlib import Path

import catboost
import numpy as np

from xstab.explainers.trees.forest import Encoded, Fitted, Tree, TreeModel, UnreadableTrees, by_output, chosen_columns


def read(model: Fitted) -> TreeModel:
    return _CatBoost(model)


class _CatBoost(TreeModel):
    def __init__(self, model: Fitted) -> None:
        self._model = model
        self._width = len(model.feature_names_)

    def trees(self, column: int) -> list[Tree]:
        scale, biases = self._dump["scale_and_bias"]
        outputs = slice(min(column, len(biases) - 1), None, len(biases))
        if "oblivious_trees" in self._dump:
            return [
                self._symmetric_tree(tree["splits"] or [], scale * np.array(tree["leaf_values"][outputs]))
                for tree in self._dump["oblivious_trees"]
            ]
        return [self._nested_tree(root, outputs.start, scale) for root in self._dump["trees"]]

    def numbers(self, rows: Encoded, columns: np.ndarray) -> np.ndarray:
        plain = columns < self._width
        numbers = np.empty((rows.shape[0], len(columns)))
        numbers[:, plain] = chosen_columns(rows, columns[plain], np.float32)
        if not plain.all():
            trees, levels = np.array([self._places[split] for split in columns[~plain] - self._width]).T
            numbers[:, ~plain] = self._model.calc_leaf_indexes(self._pool(rows))[:, trees] >> levels & 1
        return numbers

    def input_columns(self, columns: np.ndarray) -> np.ndarray:
        return np.array([j if j < self._width else self._column_of(j - self._width) for j in columns.tolist()], int)

    def raw(self, rows: Encoded) -> np.ndarray:
        # The base class's method, since a ranker's takes no prediction_type.
        return by_output(catboost.CatBoost.predict(self._model, self._pool(rows), prediction_type="RawFormulaVal"))

    def _pool(self, rows: Encoded) -> Fitted:
        return catboost.Pool(
            rows,
            cat_features=self._model.get_cat_feature_indices(),
            text_features=self._model.get_text_feature_indices() or None,
        )

    def _symmetric_tree(self, splits: list[dict[str, Fitted]], values: np.ndarray) -> Tree:
        """Level by level. Bit i of a leaf's number is the side that it takes at split i, so the root has the last."""
        levels = [self._split(split) for split in [*reversed(splits), None]]
        column, threshold, missing_left = np.repeat(levels, 2 ** np.arange(len(levels)), axis=0).T
        nodes = np.arange(len(column))
        left = np.where(nodes < len(values) - 1, 2 * nodes + 1, -1)
        values = np.concatenate([np.zeros(len(values) - 1), values])
        return Tree(left, left + 1, column.astype(int), threshold.astype(np.float32), missing_left, values)

    def _nested_tree(self, root: dict[str, Fitted], output: int, scale: float) -> Tree:
        nodes = [root]
        first_children = []
        for node in nodes:  # The list grows as it is read.
            first_children.append(len(nodes) if "left" in node else -1)
            nodes += [node[side] for side in ("left", "right") if side in node]
        left = np.array(first_children)
        column, threshold, missing_left = np.array([self._split(node.get("split")) for node in nodes]).T
        values = scale * np.array([np.ravel(node["value"])[output] if "value" in node else 0 for node in nodes])
        return Tree(left, left + 1, column.astype(int), threshold.astype(np.float32), missing_left, values)

    def _split(self, split: dict[str, Fitted] | None) -> tuple[int, float, bool]:
        """A node's column and threshold, and whether a missing value goes left."""
        if split is None:
            return -1, 0.0, False
        if split["split_type"] == "FloatFeature":
            feature = self._features("float_features")[split["float_feature_index"]]
            return feature["flat_feature_index"], split["border"], feature["nan_value_treatment"] != "AsTrue"
        if "oblivious_trees" not in self._dump or split["split_type"] not in ("OneHotFeature", "OnlineCtr"):
            raise UnreadableTrees("It splits on texts or embeddings, or on categories in trees that are not symmetric.")
        return self._width + split["split_index"], 0.5, False

    def _column_of(self, split_index: int) -> int:
        if (feature := self._categorical_splits[split_index]) is None:
            raise UnreadableTrees("It splits on combinations of columns, which max_ctr_complexity=1 would prevent.")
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
