"""One output of a fitted model or pipeline, read once, which then scores batches of the user's own rows."""

from __future__ import annotations

from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import special

from xstab._utils.tables import Table
from xstab.explainers.trees.engine import Interventional, Method, Rows, method_for
from xstab.explainers.trees.forest import Forest
from xstab.explainers.trees.libraries import as_tree_model
from xstab.explainers.trees.libraries.protocol import Encoded, by_output
from xstab.explainers.trees.pipeline import Lineage, taken_apart, traced, transformed
from xstab.metrics.scores import LOG_ODDS, PROBABILITY
from xstab.models import Predictor
from xstab.models.estimators import inputs_for

# Enough rows to see what a step of the user's own does with each column.
_TRIED_ROWS = 64
# More than an audit has: the background and its samples.
_KEPT_BACKGROUNDS = 32
# XGBoost and shap add up in 32 bits, and a wrong branch is off by far more.
_ROUNDING = 1e-4
_SMALLEST_FLOAT32_STEP = 1e-7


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
    """The trees behind one `column` of a model's outputs. `sample` holds rows with which the model is tried.

    Attributes
    ----------
    scale : str or None
        The units of the scores, or None for those of a regression's prediction.
    """

    def __init__(self, predictor: Predictor, column: int, sample: Table, model_output: str) -> None:
        self._estimator = predictor.estimator
        self._column = column
        self._parts = taken_apart(self._estimator, column)
        self._model = as_tree_model(self._parts.model)
        self._state = self._fitted_state()
        self._engines: dict[bytes, Interventional] = {}
        self._sample = sample.take(np.unique(np.linspace(0, len(sample) - 1, _TRIED_ROWS, dtype=int)), axis=0)

        raw = self._model.raw(self._encoded(self._sample))
        has_classes = predictor.task.has_classes
        # Two classes share one output, which speaks for the second and so against the first.
        self._is_opposed = has_classes and raw.shape[1] == 1 and self._parts.column == 0
        self._output = min(self._parts.column, raw.shape[1] - 1)
        self._typical_size = np.abs(raw).max()

        predictions = by_output(predictor.function(self._sample))
        # A booster with two classes predicts only the second.
        own = predictions[:, min(1 if self._is_opposed else column, predictions.shape[1] - 1)]
        self.scale = _scale(raw, self._output, own, has_classes)
        self._in_probability = model_output == PROBABILITY and self.scale != PROBABILITY
        if self._in_probability:
            if not has_classes or not _are_equal(special.expit(raw[:, self._output]), own):
                raise ValueError(
                    'model_output="probability" is for forests, and for boosting with two classes. Leave it out, or '
                    "use xstab.KernelShap(), which explains any model's own output."
                )
            self.scale = PROBABILITY

    @cached_property
    def lineages(self) -> list[Lineage]:
        """For each of the last step's columns, the user's columns that it is made of."""
        given = inputs_for(self._estimator, self._sample)
        places = _places(given, self._sample)
        found = traced(self._parts.steps, given)
        return [one._replace(sources=frozenset(places[list(one.sources)].tolist())) for one in found]

    def is_current(self) -> bool:
        """False if the estimator has been fitted again."""
        return list(map(id, self._fitted_state())) == list(map(id, self._state))

    def scores(self, rows: Table, background: Background | None) -> TreeScores:
        """Without a background they are path-dependent."""
        encoded = self._encoded(rows)
        if background is None:
            raw = self._model.raw(encoded)[:, self._output]
            return self._finished(self._path_dependent(encoded, raw), raw)
        engine = self._engine(background)
        seen = self._as_seen(encoded)
        baselines = np.full(len(rows), background.weights @ engine.baselines)
        return self._finished(TreeScores(engine.scores(seen), self._forest.inputs, baselines), seen.raw)

    def scores_by_background_row(self, row: Table, background: Background) -> TreeScores:
        """The scores of one row against each background row alone."""
        engine = self._engine(background)
        seen = self._as_seen(self._encoded(row))
        values = engine.scores_by_background_row(seen)
        return self._finished(TreeScores(values, self._forest.inputs, engine.baselines), seen.raw)

    @cached_property
    def _forest(self) -> Forest:
        return Forest.of(self._model.trees(self._output), self._model.model_columns)

    @cached_property
    def _path_method(self) -> Method:
        return method_for(self._forest, None, None)

    def _path_dependent(self, rows: Encoded, raw: np.ndarray) -> TreeScores:
        if self._in_probability:
            raise ValueError('model_output="probability" needs background=, as shap does. Pass one, or leave it out.')
        if (own := self._model.path_dependent(rows)) is not None:
            return TreeScores(own[:, :-1, self._output], np.arange(own.shape[1] - 1), own[:, -1, self._output])
        values = self._path_method(self._model.numbers(rows, self._forest.columns))
        # The model's constant is not among its trees, so the baseline is what the scores leave, for every row alike.
        return TreeScores(values, self._forest.inputs, np.full(len(raw), raw[0] - values[0].sum()))

    def _engine(self, background: Background) -> Interventional:
        if (engine := self._engines.get(background.key)) is None:
            rows = self._as_seen(self._encoded(background.rows))
            engine = Interventional(self._forest, rows, background.weights, in_probability=self._in_probability)
            self._engines = dict([*self._engines.items(), (background.key, engine)][-_KEPT_BACKGROUNDS:])
        return engine

    def _encoded(self, rows: Table) -> Encoded:
        return transformed(self._parts.steps, inputs_for(self._estimator, rows))

    def _as_seen(self, rows: Encoded) -> Rows:
        return Rows(self._model.numbers(rows, self._forest.columns), self._model.raw(rows)[:, self._output])

    def _finished(self, scores: TreeScores, raw: np.ndarray) -> TreeScores:
        """The scores, checked, with the sign of the explained class."""
        self._check_sums(scores, special.expit(raw) if self._in_probability else raw)
        if not self._is_opposed:
            return scores
        both_classes = 1.0 if self.scale == PROBABILITY else 0.0
        # Unlike negation, subtraction leaves no -0.
        return scores._replace(values=0 - scores.values, baselines=both_classes - scores.baselines)

    def _check_sums(self, scores: TreeScores, outputs: np.ndarray) -> None:
        """The model's own outputs vouch for how its trees were read."""
        gaps = np.abs(scores.values.sum(axis=1) + scores.baselines - outputs)
        sizes = np.abs(scores.values).sum(axis=1) + np.abs(scores.baselines) + np.abs(outputs)
        if not (gaps <= _ROUNDING * np.maximum(sizes, self._typical_size)).all():
            raise ValueError(
                f"The tree values of this {type(self._parts.model).__name__} miss its output by {gaps.max():.3g}, so "
                "it is more than a sum of trees with constant leaves. Use xstab.KernelShap()."
            )

    def _fitted_state(self) -> list[object]:
        """Objects that fitting again replaces."""
        steps, model, _ = taken_apart(self._estimator, self._column)
        return [value for part in (*steps, model) for value in getattr(part, "__dict__", {}).values()]


def _places(given: Table, rows: Table) -> np.ndarray:
    """For each column that the model is `given`, its place in the user's `rows`."""
    if isinstance(given, pd.DataFrame) and isinstance(rows, pd.DataFrame) and set(given.columns) == set(rows.columns):
        return rows.columns.get_indexer(given.columns)
    return np.arange(rows.shape[1])


def _scale(raw: np.ndarray, output: int, predictions: np.ndarray, has_classes: bool) -> str | None:
    """The units of one raw output, by how the model turns it into its `predictions`."""
    own = raw[:, output]
    links: list[tuple[str | None, np.ndarray]]
    with np.errstate(over="ignore"):
        if has_classes:
            softmax = special.softmax(raw, axis=1)[:, output]
            links = [(PROBABILITY, own), (LOG_ODDS, special.expit(own)), (LOG_ODDS, softmax)]
        else:
            links = [(None, own), ("log units", np.exp(own))]
    return next((name for name, linked in links if _are_equal(linked, predictions)), "the trees' raw units")


def _are_equal(a: np.ndarray, b: np.ndarray) -> bool:
    return np.allclose(a, b, rtol=_ROUNDING, atol=_SMALLEST_FLOAT32_STEP)
