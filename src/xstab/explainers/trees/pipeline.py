"""Take a fitted pipeline apart, and trace each column that its last step sees back to the user's."""

import copy
import re
from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.compose import ColumnTransformer, TransformedTargetRegressor
from sklearn.frozen import FrozenEstimator
from sklearn.multioutput import MultiOutputClassifier, MultiOutputRegressor
from sklearn.pipeline import FeatureUnion, Pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.utils import _safe_indexing

from xstab._utils.checks import is_from
from xstab._utils.tables import as_given, as_table
from xstab.explainers.trees.forest import Encoded, Fitted, UnreadableTrees
from xstab.models.estimators.scikit_learn import wrapped

# Stands for an input's name while a step names its outputs. Real names may be parts of one another.
_TOKEN = re.compile("\x1f(\\d+)\x1f")
# Of scikit-learn's steps, these make each column of just the columns that it is named after.
_TRUE_TO_NAMES = {
    *("Binarizer", "KBinsDiscretizer", "PolynomialFeatures", "SplineTransformer"),
    *("MaxAbsScaler", "MinMaxScaler", "RobustScaler", "StandardScaler", "PowerTransformer", "QuantileTransformer"),
    *("OneHotEncoder", "OrdinalEncoder", "TargetEncoder", "MissingIndicator", "SimpleImputer", "SelectorMixin"),
}
# These keep the columns' names, though each then depends on all, if only where a value is missing.
_MIXING = {"Normalizer", "TfidfTransformer", "KNNImputer", "IterativeImputer"}


class Lineage(NamedTuple):
    """Where one column comes from: positions of input columns, none if unknown, and the step that last merged them."""

    sources: frozenset[int]
    step: str = ""
    #: Whether a step did not say, so that this rests on trying it with a few rows.
    is_guessed: bool = False


Lineages: TypeAlias = list[Lineage]


class Parts(NamedTuple):
    steps: list[Fitted]
    model: Fitted
    #: Which of that model's outputs is explained.
    column: int


class ChosenColumns:
    """The step by which a bag gives each member some of the columns, as an array."""

    def __init__(self, places: np.ndarray) -> None:
        self.places = places

    def transform(self, rows: Encoded) -> Encoded:
        return (sparse.csr_matrix(rows) if sparse.issparse(rows) else np.asarray(rows))[:, self.places]


def taken_apart(model: Fitted, column: int) -> Parts:
    """The steps that prepare the rows, and the model behind one output, through searches and other thin wrappers."""
    if isinstance(model, Pipeline):
        rest = taken_apart(model[-1], column)
        return rest._replace(steps=_transforming([step for _, step in model.steps[:-1]]) + rest.steps)
    if isinstance(model, MultiOutputRegressor):
        return taken_apart(model.estimators_[column], 0)
    if isinstance(model, MultiOutputClassifier) and all(len(classes) == 2 for classes in model.classes_):
        return taken_apart(model.estimators_[column], 1)
    inner = model.regressor_ if isinstance(model, TransformedTargetRegressor) else wrapped(model)
    return Parts([], model, column) if inner is None else taken_apart(inner, column)


def as_encoded(rows: object) -> Encoded:
    """A polars frame as a pandas one that remembers it, and anything else as it is."""
    return as_table(rows, "a step's rows") if is_from(rows, "polars") else rows


def transformed(steps: Sequence[Fitted], rows: Encoded) -> Encoded:
    for step in steps:
        rows = _applied(step, rows)
    return rows


def traced(steps: Sequence[Fitted], rows: Encoded) -> Lineages:
    """The lineage of each column that the steps make. `rows` are a few inputs, to try steps that do not say."""
    rows = as_encoded(rows)
    lineages = [Lineage(frozenset({j})) for j in range(_width(rows))]
    for step in steps:
        output = _applied(step, rows.copy())  # Some steps edit their input.
        lineages = chained(lineages, _traced_step(step, rows, output))
        rows = output
    return lineages


def owners_of(lineages: Lineages, owners: np.ndarray) -> np.ndarray:
    """For each column the one feature that it is made of, or else -1. `owners` has those of the input columns."""
    features = [set(owners[list(lineage.sources)].tolist()) for lineage in lineages]
    return np.array([found.pop() if len(found) == 1 else -1 for found in features], int)


def _traced_step(step: Fitted, rows: Encoded, output: Encoded) -> Lineages:
    if isinstance(step, ChosenColumns):
        return [Lineage(frozenset({j})) for j in step.places.tolist()]
    if isinstance(step, FrozenEstimator):
        return traced(_transforming([step.estimator]), rows)
    if isinstance(step, FeatureUnion):
        return [
            one for _, part in step.transformer_list if part != "drop" for one in traced(_transforming([part]), rows)
        ]
    if isinstance(step, ColumnTransformer):
        return _traced_columns(step, rows)
    name = type(step).__name__
    if isinstance(step, FunctionTransformer) and (step.func is None or isinstance(step.func, np.ufunc)):
        return [Lineage(frozenset({j}), name) for j in range(_width(rows))]
    kinds = {kind.__name__ for kind in type(step).__mro__} if type(step).__module__.startswith("sklearn.") else set()
    if kinds & _MIXING:
        return [Lineage(frozenset(range(_width(rows))), name)] * _width(output)
    if kinds & _TRUE_TO_NAMES:
        return [Lineage(frozenset(found), name) for found in _named_sources(step, _width(rows))]
    sources = [{0}] * _width(output) if _width(rows) == 1 else _tried_sources(step, rows, output)
    return [Lineage(frozenset(found), name, is_guessed=True) for found in sources]


def _traced_columns(step: Fitted, rows: Encoded) -> Lineages:
    names = getattr(step, "feature_names_in_", None)
    positions = np.arange(_width(rows))
    if names is not None and isinstance(rows, pd.DataFrame):
        positions = rows.columns.get_indexer(names)
    chooser = pd.DataFrame([positions], columns=names)
    lineages = []
    for name, part, columns in step.transformers_:
        place = step.output_indices_[name]
        if place.start < place.stop:
            chosen = np.ravel(_safe_indexing(chooser, columns, axis=1)).tolist()
            given = _safe_indexing(rows, chosen[0] if np.isscalar(columns) else chosen, axis=1)
            lineages += chained([Lineage(frozenset({j})) for j in chosen], traced(_transforming([part]), given))
    return lineages


def _named_sources(step: Fitted, width: int) -> list[set[int]]:
    """A new column's name holds those of its sources. One that holds none, as a polynomial's 1, counts as of all."""
    tokens = np.array([f"\x1f{j}\x1f" for j in range(width)], object)
    unnamed = copy.copy(step)
    vars(unnamed).pop("feature_names_in_", None)
    if getattr(unnamed, "indicator_", None) is not None:  # An imputer's marks of missing values check names too.
        unnamed.indicator_ = copy.copy(step.indicator_)
        vars(unnamed.indicator_).pop("feature_names_in_", None)
    return [set(map(int, _TOKEN.findall(name))) or set(range(width)) for name in unnamed.get_feature_names_out(tokens)]


def _tried_sources(step: Fitted, rows: Encoded, output: Encoded) -> list[set[int]]:
    """Change one column at a time, and see what moves. A column that nothing moves goes by its name or place."""
    before = _cells(output)
    sources: list[set[int]] = [set() for _ in range(before.shape[1])]
    for j in range(_width(rows)):
        after = _cells(_applied(step, _with_column_changed(rows, j)))
        if after.shape != before.shape:
            raise UnreadableTrees(f"Which columns its {type(step).__name__} makes depends on the rows.")
        same = (before == after) | (pd.isna(before) & pd.isna(after))
        for moved in np.flatnonzero(~same.all(axis=0)):
            sources[moved].add(j)
    if isinstance(rows, pd.DataFrame) and isinstance(output, pd.DataFrame):
        return [found or _namesake(name, rows.columns) for name, found in zip(output.columns, sources, strict=True)]
    in_place = len(sources) == _width(rows) and all(found <= {j} for j, found in enumerate(sources))
    return [{j} for j in range(len(sources))] if in_place else sources


def _namesake(name: object, inputs: pd.Index) -> set[int]:
    """The input with the longest name that starts this one, as "plan" does "plan_basic"."""
    stems = [j for j, stem in enumerate(inputs) if f"{name}_".startswith(f"{stem}_")]
    return {max(stems, key=lambda j: len(str(inputs[j])))} if stems else set()


def _with_column_changed(rows: Encoded, position: int) -> Encoded:
    """Each row takes its neighbour's value. A constant number, as of a single row, grows instead."""
    frame = rows.copy() if isinstance(rows, pd.DataFrame) else pd.DataFrame(_dense(rows)).infer_objects()
    column = frame.iloc[:, position]
    if column.nunique() < 2 and column.dtype.kind in "iuf":
        frame.isetitem(position, column.fillna(0) + column.abs().fillna(0) + 1)
    else:
        frame.isetitem(position, column.iloc[np.roll(np.arange(len(column)), 1)].set_axis(column.index))
    if isinstance(rows, pd.DataFrame):
        return frame
    return type(rows)(frame.to_numpy()) if sparse.issparse(rows) else frame.to_numpy(rows.dtype)


def chained(first: Lineages, second: Lineages) -> Lineages:
    """The lineages of `second`, whose inputs have those of `first`."""
    lineages = []
    for sources, step, is_guessed in second:
        parents = [first[j] for j in sources]
        is_guessed = is_guessed or any(parent.is_guessed for parent in parents)
        if len(parents) == 1:
            lineages.append(parents[0]._replace(is_guessed=is_guessed))
        elif unknown := [parent for parent in parents if not parent.sources]:
            lineages.append(unknown[0])
        else:
            lineages.append(Lineage(frozenset().union(*(parent.sources for parent in parents)), step, is_guessed))
    return lineages


def _transforming(steps: Sequence[Fitted]) -> list[Fitted]:
    """The steps in a row, without "passthrough", and without samplers, which act only in training."""
    flat = []
    for step in steps:
        if isinstance(step, Pipeline):
            flat += _transforming([inner for _, inner in step.steps])
        elif hasattr(step, "transform"):
            flat.append(step)
    return flat


def _applied(step: Fitted, rows: Encoded) -> Encoded:
    return as_encoded(step.transform(as_given(rows)))


def _width(rows: Encoded) -> int:
    return rows.shape[1] if np.ndim(rows) > 1 else 1


def _dense(rows: Encoded) -> np.ndarray:
    return sparse.csr_array(rows).toarray() if sparse.issparse(rows) else np.asarray(rows)


def _cells(rows: Encoded) -> np.ndarray:
    return pd.DataFrame(rows if isinstance(rows, pd.DataFrame) else _dense(rows)).to_numpy(object, na_value=None)
