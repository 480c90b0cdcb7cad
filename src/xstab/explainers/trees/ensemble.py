"""A fitted model as one sum of trees, through pipelines, searches, bags, votes and other weighted sums.

A model of any other class is read as a sum if it has ``summands_``: pairs of a weight and a fitted model that gets
the same rows. Its ``constant_``, if it has one, is added to their raw outputs.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from importlib import import_module
from typing import NamedTuple, Protocol

import numpy as np
from sklearn.ensemble import BaggingClassifier, BaggingRegressor, VotingClassifier, VotingRegressor
from sklearn.pipeline import make_pipeline

from xstab._utils.checks import is_from
from xstab.explainers.trees.forest import Encoded, Fitted, Tree, TreeModel, UnreadableTrees
from xstab.explainers.trees.pipeline import ChosenColumns, Lineage, Lineages, chained, taken_apart, traced, transformed

# Each file is imported only for a model of its library. scikit-learn is last, as the others derive from its classes.
_READERS = {"lightgbm": "lightgbm", "xgboost": "xgboost", "catboost": "catboost", "sklearn": "scikit_learn"}


class Rows(NamedTuple):
    """Rows as the trees see them."""

    numbers: np.ndarray  # (column of the trees, row)
    #: The model's raw outputs, by (row, output).
    raw: np.ndarray


class Trace(NamedTuple):
    """What becomes of a row on its way to the trees."""

    #: For each of the trees' columns, the input columns that it is made of.
    lineages: Lineages
    #: The most cells that the row has at any time.
    widest: int


class Ensemble(Protocol):
    """The trees behind one column of a model's predictions."""

    #: Their columns are counted from 0 to `width`, and some split reads each.
    trees: list[Tree]
    width: int
    #: The relative rounding error of one addition in the model.
    rounding: float
    #: Whether it adds up several models.
    is_sum: bool

    def read(self, rows: Encoded) -> Rows: ...

    def trace(self, rows: Encoded) -> Trace: ...


def ensemble_of(estimator: Fitted, column: int, reader: Callable[[Fitted], TreeModel]) -> Ensemble:
    """`reader` is `tree_model`, or a cache of it."""
    steps, model, column = taken_apart(estimator, column)
    inner: Ensemble
    if summands := summands_of(model):
        members = [(weight, ensemble_of(member, column, reader)) for weight, member in summands]
        inner = _Sum(members, getattr(model, "constant_", 0.0))
    else:
        inner = _Single(reader(model), column)
    return _AfterSteps(steps, inner) if steps else inner


def tree_model(model: Fitted) -> TreeModel:
    """The model, as its library's file reads it."""
    file = next((file for package, file in _READERS.items() if is_from(model, package)), None)
    found = None if file is None else import_module(f"{__package__}.{file}").read(model)
    if found is None:
        raise UnreadableTrees(
            "It reads scikit-learn's trees, forests and gradient boosting, XGBoost, LightGBM and CatBoost, and "
            f"pipelines and sums of them; got a {type(model).__name__}."
        )
    return found


def summands_of(model: Fitted) -> list[tuple[float, Fitted]]:
    """The weighted members, if the model has any. Whether its output is their sum is checked later."""
    if isinstance(model, BaggingClassifier | BaggingRegressor):
        members = zip(model.estimators_, model.estimators_features_, strict=True)
        return [(1 / len(model.estimators_), make_pipeline(ChosenColumns(places), one)) for one, places in members]
    if isinstance(model, VotingClassifier | VotingRegressor):
        given = np.ones(len(model.estimators)) if model.weights is None else model.weights
        weights = np.array([weight for weight, (_, one) in zip(given, model.estimators, strict=True) if one != "drop"])
        return list(zip(weights / weights.sum(), model.estimators_, strict=True))
    return list(getattr(model, "summands_", ()))


class _Single(Ensemble):
    is_sum = False

    def __init__(self, model: TreeModel, column: int) -> None:
        self._model = model
        trees = model.trees(column)
        if not trees:
            raise UnreadableTrees("It has no trees.")
        self._columns = np.unique(np.concatenate([np.unique(tree.column[tree.left >= 0]) for tree in trees]))
        self.trees = [replace(tree, column=self._columns.searchsorted(tree.column)) for tree in trees]
        self.width = len(self._columns)
        self.rounding = float(np.finfo(model.precision).eps)

    def read(self, rows: Encoded) -> Rows:
        return Rows(self._model.numbers(rows, self._columns).T, self._model.raw(rows))

    def trace(self, rows: Encoded) -> Trace:
        return Trace([Lineage(frozenset({j})) for j in self._model.input_columns(self._columns).tolist()], self.width)


class _AfterSteps(Ensemble):
    def __init__(self, steps: list[Fitted], inner: Ensemble) -> None:
        self._steps = steps
        self._inner = inner
        self.trees = inner.trees
        self.width = inner.width
        self.rounding = inner.rounding
        self.is_sum = inner.is_sum

    def read(self, rows: Encoded) -> Rows:
        return self._inner.read(transformed(self._steps, rows))

    def trace(self, rows: Encoded) -> Trace:
        encoded = transformed(self._steps, rows.copy())
        lineages, widest = self._inner.trace(encoded)
        return Trace(chained(traced(self._steps, rows), lineages), max(widest, encoded.size // encoded.shape[0]))


class _Sum(Ensemble):
    """The members' columns stand side by side, since each may round or encode them in another way."""

    def __init__(self, members: list[tuple[float, Ensemble]], constant: float | np.ndarray) -> None:
        self._members = members
        self._constant = constant
        self.trees = []
        self.width = 0
        for weight, member in members:
            self.trees += [
                replace(tree, column=tree.column + self.width, value=tree.value * weight) for tree in member.trees
            ]
            self.width += member.width
        self.rounding = max(member.rounding for _, member in members)
        self.is_sum = True

    def read(self, rows: Encoded) -> Rows:
        parts = [(weight, member.read(rows)) for weight, member in self._members]
        if len({part.raw.shape for _, part in parts}) > 1:
            raise UnreadableTrees("Its members differ in their classes or outputs.")
        numbers = np.concatenate([part.numbers for _, part in parts])
        return Rows(numbers, self._constant + np.sum([weight * part.raw for weight, part in parts], axis=0))

    def trace(self, rows: Encoded) -> Trace:
        traces = [member.trace(rows) for _, member in self._members]
        lineages = [lineage for trace in traces for lineage in trace.lineages]
        return Trace(lineages, max(self.width, *(trace.widest for trace in traces)))
