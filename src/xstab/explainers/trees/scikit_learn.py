"""scikit-learn's trees, forests and boosting."""

import numpy as np
from sklearn import dummy, ensemble, tree
from sklearn.base import is_classifier

from xstab.explainers.trees.forest import Encoded, Fitted, Tree, TreeModel, UnreadableTrees, by_output, chosen_columns


def read(model: Fitted) -> TreeModel | None:
    if isinstance(model, ensemble.HistGradientBoostingClassifier | ensemble.HistGradientBoostingRegressor):
        return _HistogramBoosting(model)
    if isinstance(model, ensemble.GradientBoostingClassifier | ensemble.GradientBoostingRegressor):
        return _Boosting(model)
    averaged = (
        tree.DecisionTreeClassifier,
        tree.DecisionTreeRegressor,
        ensemble.RandomForestClassifier,
        ensemble.RandomForestRegressor,
        ensemble.ExtraTreesClassifier,
        ensemble.ExtraTreesRegressor,
    )
    return _Averaged(model) if isinstance(model, averaged) else None


class _Averaged(TreeModel):
    """A tree or a forest, whose raw outputs are its predictions."""

    def __init__(self, model: Fitted) -> None:
        self._model = model

    def trees(self, column: int) -> list[Tree]:
        members = getattr(self._model, "estimators_", [self._model])
        return [_tree(one.tree_, self._values(one.tree_.value, column) / len(members)) for one in members]

    def numbers(self, rows: Encoded, columns: np.ndarray) -> np.ndarray:
        return chosen_columns(rows, columns, np.float32)

    def raw(self, rows: Encoded) -> np.ndarray:
        if not is_classifier(self._model):
            return by_output(self._model.predict(rows))
        probabilities = self._model.predict_proba(rows)
        if isinstance(probabilities, list):  # One array a label.
            return np.column_stack([label[:, 1] for label in probabilities])
        return probabilities[:, 1:] if probabilities.shape[1] == 2 else probabilities

    def _values(self, values: np.ndarray, column: int) -> np.ndarray:
        """From scikit-learn's array by (node, target, class)."""
        if not is_classifier(self._model):
            return values[:, column, 0]
        if values.shape[1] == 1:
            return values[:, 0, 1 if values.shape[2] == 2 else column]
        if set(self._model.n_classes_) != {2}:
            raise UnreadableTrees("It has several outputs, and not each has two classes.")
        return values[:, column, 1]


class _Boosting(_Averaged):
    def trees(self, column: int) -> list[Tree]:
        start = self._model.init_
        if not isinstance(start, str | dummy.DummyClassifier | dummy.DummyRegressor):
            raise UnreadableTrees(f"Its trees correct an initial {type(start).__name__}.")
        stages = self._model.estimators_[:, min(column, self._model.estimators_.shape[1] - 1)]
        return [_tree(stage.tree_, stage.tree_.value.ravel() * self._model.learning_rate) for stage in stages]

    def raw(self, rows: Encoded) -> np.ndarray:
        model = self._model
        return by_output(model.decision_function(rows) if is_classifier(model) else model.predict(rows))


class _HistogramBoosting(_Averaged):
    """scikit-learn offers these trees only through private attributes."""

    def trees(self, column: int) -> list[Tree]:
        return [_histogram_tree(stage[min(column, len(stage) - 1)]) for stage in self._model._predictors]

    def numbers(self, rows: Encoded, columns: np.ndarray) -> np.ndarray:
        return chosen_columns(self._model._preprocess_X(rows, reset=False), columns)

    def input_columns(self, columns: np.ndarray) -> np.ndarray:
        if self._model.is_categorical_ is None:
            return columns
        return np.argsort(~self._model.is_categorical_, kind="stable")[columns]  # Its encoder puts categories first.

    def raw(self, rows: Encoded) -> np.ndarray:
        return by_output(self._model._raw_predict(rows))


def _tree(nodes: Fitted, values: np.ndarray) -> Tree:
    return Tree(
        left=nodes.children_left,
        right=nodes.children_right,
        column=nodes.feature,
        threshold=nodes.threshold,
        missing_left=nodes.missing_go_to_left,
        value=values,
    )


def _histogram_tree(predictor: Fitted) -> Tree:
    nodes = predictor.nodes
    is_leaf = nodes["is_leaf"].astype(bool)
    bitsets = predictor.raw_left_cat_bitsets.astype("<u4").view(np.uint8)
    return Tree(
        left=np.where(is_leaf, -1, nodes["left"].astype(int)),
        right=np.where(is_leaf, -1, nodes["right"].astype(int)),
        column=nodes["feature_idx"],
        threshold=nodes["num_threshold"],
        missing_left=nodes["missing_go_to_left"],
        value=nodes["value"],
        categories={
            node: np.flatnonzero(np.unpackbits(bitsets[nodes["bitset_idx"][node]], bitorder="little")).tolist()
            for node in np.flatnonzero(nodes["is_categorical"] & ~is_leaf).tolist()
        },
    )
