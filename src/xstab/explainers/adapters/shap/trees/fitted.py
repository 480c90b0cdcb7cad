"""One fitted model or pipeline, read once, which then scores batches of the user's own rows."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import special

from xstab.explainers.adapters.shap.trees.forest import Forest
from xstab.explainers.adapters.shap.trees.libraries import as_tree_model
from xstab.explainers.adapters.shap.trees.libraries.protocol import Encoded, Fitted
from xstab.explainers.adapters.shap.trees.pipeline import Lineage, taken_apart, traced, transformed
from xstab.explainers.adapters.shap.trees.thresholds import ThresholdShap
from xstab.tables import Table

LOG_ODDS = "log-odds"
PROBABILITY = "probability"
# Enough rows to see what a step of the user's own does with each column.
_TRIED_ROWS = 64
# More than an audit has: the background and its samples, for a few classes.
_KEPT_ENGINES = 64
# XGBoost and shap add up in 32 bits, and a wrong branch is off by far more.
_ROUNDING = 1e-4


class Background(NamedTuple):
    rows: Table
    weights: np.ndarray
    #: Equal for equal rows and weights.
    key: bytes


class TreeScores(NamedTuple):
    values: np.ndarray  # (row, one of `columns`)
    #: The last step's columns that have a score.
    columns: np.ndarray
    baselines: np.ndarray  # (row,)


class FittedTrees:
    """`sample` holds rows in the user's own form, with which the model is tried."""

    def __init__(self, estimator: Fitted, sample: Table, has_classes: bool) -> None:
        self._estimator = estimator
        self._parts = taken_apart(estimator)
        self._model = as_tree_model(self._parts.model)
        self._state = _fitted_state(estimator)
        self._forests: dict[int, Forest] = {}
        self._engines: dict[tuple[int, bytes | None], _Engine] = {}

        first = [*self._parts.steps, self._parts.model][0]
        self._names = getattr(first, "feature_names_in_", None)
        self._order = _order_of(sample, self._names if self._parts.steps else self._model.names)
        self._sample = sample.take(np.unique(np.linspace(0, len(sample) - 1, _TRIED_ROWS, dtype=int)), axis=0)
        encoded = self._encoded(self._sample)
        raw = self._model.raw(encoded)
        self.n_outputs = raw.shape[1]
        self._typical_size = np.abs(raw).max()
        self.scale = _scale(raw, self._model.predictions(encoded), has_classes)
        if self._parts.transforms_target:
            self.scale = "transformed target"

    @cached_property
    def lineages(self) -> list[Lineage]:
        """For each of the last step's columns, the user's columns that it is made of."""
        found = traced(self._parts.steps, self._in_order(self._sample))
        return [one._replace(sources=frozenset(self._order[list(one.sources)].tolist())) for one in found]

    def is_current(self) -> bool:
        """False if the estimator has been fitted again."""
        return list(map(id, _fitted_state(self._estimator))) == list(map(id, self._state))

    def scores(self, rows: Table, output: int, background: Background | None, *, as_probability: bool) -> TreeScores:
        encoded = self._encoded(rows)
        raw = self._model.raw(encoded)[:, output]
        if background is None and (own := self._model.path_dependent(encoded)) is not None:
            scores = TreeScores(own[:, :-1, output], np.arange(own.shape[1] - 1), own[:, -1, output])
        else:
            engine = self._engine(output, background)
            numbers = self._model.numbers(encoded, engine.forest.columns)
            if as_probability:
                scores = engine.rescaled(numbers, raw)
                raw = special.expit(raw)
            else:
                scores = engine.scores(numbers, raw)
        self._check_sums(scores, raw)
        return scores

    def _engine(self, output: int, background: Background | None) -> _Engine:
        key = (output, background and background.key)
        if (engine := self._engines.get(key)) is None:
            if output not in self._forests:
                self._forests[output] = Forest.of(self._model.trees(output))
            forest = self._forests[output]
            known = None
            if background is not None:
                encoded = self._encoded(background.rows)
                numbers = self._model.numbers(encoded, forest.columns)
                known = _Known(numbers, self._model.raw(encoded)[:, output], background.weights)
            engine = _Engine(forest, self._model.model_columns(forest.columns), known)
            self._engines = dict([*self._engines.items(), (key, engine)][-_KEPT_ENGINES:])
        return engine

    def _in_order(self, rows: Table) -> Table:
        """The columns under the names, and in the order, that the model was fitted on."""
        if isinstance(rows, pd.DataFrame) and list(rows.columns) != list(range(rows.shape[1])):
            return rows if (np.diff(self._order) > 0).all() else rows.iloc[:, self._order]
        if self._names is None or len(self._names) != rows.shape[1]:
            return rows
        return pd.DataFrame(rows).infer_objects().set_axis(self._names, axis=1)

    def _encoded(self, rows: Table) -> Encoded:
        return transformed(self._parts.steps, self._in_order(rows))

    def _check_sums(self, scores: TreeScores, outputs: np.ndarray) -> None:
        """The model's own outputs vouch for how its trees were read."""
        gaps = np.abs(scores.values.sum(axis=1) + scores.baselines - outputs)
        sizes = np.abs(scores.values).sum(axis=1) + np.abs(scores.baselines) + np.abs(outputs)
        if not (gaps <= _ROUNDING * np.maximum(sizes, self._typical_size)).all():
            raise ValueError(
                f"The tree values of this {type(self._parts.model).__name__} miss its output by {gaps.max():.3g}, so "
                "it is more than a sum of trees with constant leaves. Use xstab.KernelShap()."
            )


class _Known(NamedTuple):
    """A background, as the trees see it."""

    numbers: np.ndarray
    raw: np.ndarray
    weights: np.ndarray


class _Engine:
    """One output's trees against one background: by shap where that is exact, and otherwise leaf by leaf."""

    def __init__(self, forest: Forest, model_columns: np.ndarray, background: _Known | None) -> None:
        self.forest = forest
        self._background = background
        self._columns, self._players = np.unique(model_columns, return_inverse=True)

    def scores(self, numbers: np.ndarray, raw: np.ndarray) -> TreeScores:
        values = self._compute(numbers)[:, : len(self._columns)]
        if self._background is not None:
            baseline = self._background.weights @ self._background.raw
            return TreeScores(values, self._columns, np.full(len(raw), baseline))
        # The model's constant is not among its trees, so the baseline is what the scores leave, for every row alike.
        baselines = raw - values.sum(axis=1)
        return TreeScores(values, self._columns, np.full(len(raw), baselines[0]))

    def rescaled(self, numbers: np.ndarray, raw: np.ndarray) -> TreeScores:
        """As shap does it: the log-odds scores against each background row, stretched to the change in probability."""
        from xstab.explainers.adapters.shap.trees.leaves import LeafShap

        assert self._background is not None
        others, others_raw, weights = self._background
        probabilities = special.expit(others_raw)
        values = np.zeros((len(raw), len(self._columns)))
        for i, own_raw in enumerate(raw):
            gaps = own_raw - others_raw
            tangent = probabilities * (1 - probabilities)
            slopes = np.divide(special.expit(own_raw) - probabilities, gaps, out=tangent, where=np.abs(gaps) > 1e-8)
            scores = LeafShap(self.forest, self._players, others, weights * slopes)(numbers[i : i + 1])
            values[i] = scores[0, : len(self._columns)]
        return TreeScores(values, self._columns, np.full(len(raw), weights @ probabilities))

    @cached_property
    def _compute(self) -> Callable[[np.ndarray], np.ndarray]:
        numbers, _, weights = self._background or (None, None, None)
        if len(self._columns) == len(self._players) and ThresholdShap.suits(self.forest, weights):
            by_forest_column = ThresholdShap(self.forest, numbers)
            return lambda rows: by_forest_column(rows)[:, np.argsort(self._players)]
        from xstab.explainers.adapters.shap.trees.leaves import LeafShap  # numba takes a second to load.

        return LeafShap(self.forest, self._players, numbers, weights)


def _fitted_state(estimator: Fitted) -> list[object]:
    """Objects that fitting again replaces."""
    steps, model, _ = taken_apart(estimator)
    return [value for part in (*steps, model) for value in getattr(part, "__dict__", {}).values()]


def _order_of(rows: Table, names: Sequence[str] | None) -> np.ndarray:
    """For each of the model's columns, its place in `rows`. LightGBM writes a space in a name as an underscore."""
    given = [str(label).replace(" ", "_") for label in getattr(rows, "columns", ())]
    wanted = [str(name).replace(" ", "_") for name in (() if names is None else names)]
    if wanted and sorted(given) == sorted(wanted) and len(set(given)) == len(given):
        return pd.Index(given).get_indexer(wanted)
    return np.arange(rows.shape[1])


def _scale(raw: np.ndarray, predictions: np.ndarray, has_classes: bool) -> str | None:
    """The units of the raw outputs, by how the model turns them into predictions."""
    with np.errstate(over="ignore"):
        if has_classes:
            links = [(PROBABILITY, raw), (LOG_ODDS, special.expit(raw)), (LOG_ODDS, special.softmax(raw, axis=1))]
        else:
            links = [(None, raw), ("log", np.exp(raw))]
    last = predictions[:, -raw.shape[1] :]  # A single output is the second class's.
    return next((name for name, linked in links if np.allclose(linked, last, rtol=_ROUNDING, atol=1e-7)), "raw")
