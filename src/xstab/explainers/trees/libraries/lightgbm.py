"""LightGBM's boosters, and its scikit-learn estimators."""

from functools import cached_property

import numpy as np
import pandas as pd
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


def read(model: Fitted) -> TreeModel:
    return _Booster(getattr(model, "booster_", model))


class _Booster(TreeModel):
    def __init__(self, booster: Fitted) -> None:
        self._booster = booster

    def trees(self, output: int) -> list[Tree]:
        dump = self._booster.dump_model()
        roots = [tree["tree_structure"] for tree in dump["tree_info"][output :: dump["num_tree_per_iteration"]]]
        return [_tree(root, self._share) for root in roots]

    def numbers(self, rows: Encoded, columns: np.ndarray) -> np.ndarray:
        categories = dict(zip(categorical_positions(rows), self._booster.pandas_categorical or (), strict=False))
        whole_array = isinstance(rows, np.ndarray) and rows.dtype.kind in "iu"
        return chosen_columns(with_codes(rows, categories), columns, np.float32 if whole_array else np.float64)

    def raw(self, rows: Encoded) -> np.ndarray:
        return by_output(self._predict(rows, raw_score=True)) * self._share

    def path_dependent(self, rows: Encoded) -> np.ndarray:
        values = self._predict(sparse.csr_array(rows).toarray() if sparse.issparse(rows) else rows, pred_contrib=True)
        return values.reshape(len(values), -1, rows.shape[1] + 1).swapaxes(1, 2) * self._share

    def _predict(self, rows: Encoded, **options: bool) -> np.ndarray:
        if not isinstance(rows, pd.DataFrame) and rows.dtype.kind != "f":
            rows = rows.astype(np.float32 if isinstance(rows, np.ndarray) and rows.dtype != object else float)
        return self._booster.predict(rows, **options)

    @cached_property
    def _share(self) -> float:
        """Each tree's factor. A random forest predicts the mean of its trees, though its raw score is their sum."""
        is_forest = self._booster.dump_model(num_iteration=1)["average_output"]
        return 1 / (max(self._booster.best_iteration, 0) or self._booster.current_iteration()) if is_forest else 1.0


def _tree(root: dict[str, Fitted], share: float) -> Tree:
    nodes = [root]
    left = []
    for node in nodes:  # The list grows as it is read.
        left.append(len(nodes) if "left_child" in node else -1)
        nodes += [node[side] for side in ("left_child", "right_child") if side in node]
    by_category = {i: node["threshold"] for i, node in enumerate(nodes) if node.get("decision_type") == "=="}
    return Tree(
        left=np.array(left),
        right=np.array([child + 1 if child > 0 else -1 for child in left]),
        column=np.array([node.get("split_feature", -1) for node in nodes]),
        threshold=np.array([0 if i in by_category else node.get("threshold", 0) for i, node in enumerate(nodes)]),
        missing_left=np.array([_missing_goes_left(node) for node in nodes]),
        value=np.array([node.get("leaf_value", 0) for node in nodes]) * share,
        cover=np.array([node.get("internal_count", node.get("leaf_count", 0)) for node in nodes]),
        categories={i: [int(code) for code in str(codes).split("||")] for i, codes in by_category.items()},
        zero_missing=[i for i, node in enumerate(nodes) if node.get("missing_type") == "Zero" and i not in by_category],
    )


def _missing_goes_left(node: dict[str, Fitted]) -> bool:
    if node.get("decision_type") != "<=":
        return False
    # Where the training rows had no missing value, one is read as 0.
    return node["threshold"] >= 0 if node["missing_type"] == "None" else node["default_left"]
