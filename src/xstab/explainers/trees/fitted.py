"""A predictor's trees, read once, and the checks that vouch for every score.

Three things are checked. The scores add up to the raw output that the model's library computes. That raw output
leads to the prediction that the user's own object returns. And each column that the trees read is made of one feature.
"""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Iterator
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
import pandas as pd
from scipy import special

from xstab._utils.checks import warn
from xstab._utils.tables import Table, rows_of
from xstab.explainers.trees.ensemble import Rows, ensemble_of, tree_model
from xstab.explainers.trees.forest import Fitted, Forest, TreeModel, UnreadableTrees, by_output
from xstab.explainers.trees.pipeline import Lineages, owners_of
from xstab.explainers.whole_tables import TableScores
from xstab.features import Features
from xstab.metrics.scores import LOG_ODDS, PROBABILITY
from xstab.models import Predictor
from xstab.models.batches import digests
from xstab.models.estimators import inputs_for

#: Enough rows to see what a model and the steps before it do.
SAMPLE_ROWS = 64
# Rows are scored in chunks that stay in the processor's cache, and that bound the memory where they are wide.
_CHUNK_ROWS = 2**13
_CHUNK_CELLS = 2**22
# More than an audit has: the background and its samples.
_KEPT_BACKGROUNDS = 32
# Leaves times background rows. From here on, counting the background takes a minute of processor time.
_SLOW_BACKGROUND = 10**10
# The engine's rounding, as a share of what the trees can add. A wrong branch is off by far more.
_ENGINE_ROUNDING = 1e-10
# A link may be computed in 32 bits.
_LINK_ROUNDING = 1e-6


class _Link(NamedTuple):
    scale: str | None
    #: From raw outputs to predictions, both by (row, output). None stands for any function that never falls.
    function: Callable[[np.ndarray], np.ndarray] | None


_LINKS_OF_CLASSES = (
    _Link(PROBABILITY, np.asarray),
    _Link(LOG_ODDS, special.expit),
    _Link("raw margin", lambda raw: special.softmax(raw, axis=1)),
)
_LINKS_OF_AMOUNTS = (
    _Link(None, np.asarray),
    _Link(LOG_ODDS, special.expit),
    _Link("log units", np.exp),
    _Link("log units", np.expm1),
)
_ANY_RISING_LINK = _Link("the trees' raw units", None)


class _Model:
    """What has been read of one predictor. It does not hold the predictor, and so ends with it."""

    def __init__(self, predictor: Predictor, sample: Table) -> None:
        self.estimator = predictor.estimator
        self.has_classes = predictor.task.has_classes
        self.sample = sample.copy()
        self._function = predictor.function
        self._read: dict[int, TreeModel] = {}
        self._outputs: dict[int, FittedTrees | str] = {}
        self.sample_predictions = np.empty((0, 0))

    def predictions(self, rows: Table) -> np.ndarray:
        return by_output(self._function(rows.copy()))

    def reader(self, model: Fitted) -> TreeModel:
        if id(model) not in self._read:
            self._read[id(model)] = tree_model(model)
        if not self.sample_predictions.size:  # Only now, since a model without trees may be dear to ask.
            self.sample_predictions = self.predictions(self.sample)
        return self._read[id(model)]

    def is_current(self) -> bool:
        """False if the estimator has been fitted again since any trees were read."""
        if not self.sample_predictions.size:
            return True
        known = self.sample_predictions
        now = self.predictions(self.sample)
        return now.shape == known.shape and np.allclose(now, known, rtol=1e-12, atol=0)

    def trees(self, column: int) -> FittedTrees:
        if column not in self._outputs:
            try:
                trees = FittedTrees(self, column)
                self._outputs |= dict.fromkeys((0, 1) if trees.has_two_classes else (column,), trees)
            except UnreadableTrees as error:
                self._outputs[column] = error.cause
        if isinstance(found := self._outputs[column], str):
            raise UnreadableTrees(found)
        return found


_models: WeakKeyDictionary[Predictor, dict[tuple[object, ...], _Model]] = WeakKeyDictionary()


def table_scores(predictor: Predictor, features: Features, rows: Table, labels: np.ndarray) -> TableScores:
    """The scores of each row for its label."""
    model = _model_of(predictor, features)
    distinct, places = np.unique(labels, return_inverse=True)
    columns = np.array([predictor.own_column(label) for label in distinct.tolist()])[places]
    by_column = {column: model.trees(column) for column in np.unique(columns).tolist()}
    values = np.zeros((len(rows), len(features.names)))
    baselines = np.zeros(len(rows))
    for trees in dict.fromkeys(by_column.values()):
        scorer = trees.against(features)
        chosen = np.flatnonzero(np.isin(columns, [column for column, one in by_column.items() if one is trees]))
        for part in _chunks(len(chosen), trees.chunk_rows):
            at = chosen[part]
            values[at], baselines[at] = trees.for_columns(*scorer.scores(rows.take(at, axis=0)), columns[at])
    return TableScores(values, baselines, trees.scale)


def scores_by_background_row(predictor: Predictor, features: Features, label: int) -> TableScores:
    """The scores of one row against each background row alone."""
    column = predictor.own_column(label)
    trees = _model_of(predictor, features).trees(column)
    values, baselines = trees.against(features).scores_by_background_row(features.original())
    return TableScores(*trees.for_columns(values, baselines, np.full(len(values), column)), trees.scale)


def sample_of(n_rows: int) -> np.ndarray:
    """The positions of a few rows from all over a table."""
    return np.unique(np.linspace(0, n_rows - 1, SAMPLE_ROWS, dtype=int))


def _model_of(predictor: Predictor, features: Features) -> _Model:
    # A predictor around another changes its answers, and leaves the trees as they are.
    if predictor.estimator is None or isinstance(predictor.function, Predictor):
        raise UnreadableTrees(
            "It reads trees, and got a function of them or a model under output noise. Pass the fitted model itself."
        )
    if features.columns_of is None:
        raise UnreadableTrees("It explains the rows of dense tables only.")
    background = features.background
    known = _models.setdefault(predictor, {})
    key = (background.shape[1], *getattr(background, "columns", ()))
    if key not in known or not known[key].is_current():
        known[key] = _Model(predictor, background.take(sample_of(len(background)), axis=0))
    return known[key]


class FittedTrees:
    """The trees behind one column of the predictions. Two classes share their trees, which speak for the second."""

    def __init__(self, model: _Model, column: int) -> None:
        self._model = model
        self._ensemble = ensemble_of(model.estimator, column, model.reader)
        self.forest = Forest.of(self._ensemble.trees)
        self._reach = self.forest.reach
        self._scorers: dict[bytes, _Scorer] = {}

        given = inputs_for(model.estimator, model.sample)
        raw = self._ensemble.read(given).raw
        predictions = model.sample_predictions
        are_complementary = predictions.shape[1] == 2 and np.allclose(predictions.sum(axis=1), 1)
        self.has_two_classes = (
            model.has_classes and raw.shape[1] == 1 and (predictions.shape[1] == 1 or are_complementary)
        )
        self._column = -1 if self.has_two_classes else column
        self._output = min(column, raw.shape[1] - 1)
        self._link = self._link_between(raw, predictions)
        self.scale = self._link.scale

        self.lineages = _in_order_of(model.sample, given, self._ensemble.lineages(given))
        widest = max(self._ensemble.widest(given), model.sample.shape[1])
        self.chunk_rows = int(np.clip(_CHUNK_CELLS // widest, 1, _CHUNK_ROWS))

    def against(self, features: Features) -> _Scorer:
        """What scores rows against these features' background, which is counted only once."""
        background = features.background
        weights = np.ones(len(background)) if features.row_weights is None else features.row_weights
        key = hashlib.sha256(b"".join(part.tobytes() for part in (digests(background), weights, features.owners)))
        if (scorer := self._scorers.get(key.digest())) is None:
            scorer = _Scorer(self, features, weights / weights.sum())
            self._scorers = dict([*self._scorers.items(), (key.digest(), scorer)][-_KEPT_BACKGROUNDS:])
        return scorer

    def numbers(self, rows: Table) -> np.ndarray:
        """What the trees compare, by (column, row)."""
        return self._ensemble.read(inputs_for(self._model.estimator, rows)).numbers

    def read(self, rows: Table) -> Rows:
        """The rows as the trees see them, with the one raw output, which is checked against the predictions."""
        numbers, raw = self._ensemble.read(inputs_for(self._model.estimator, rows))
        if not self._leads_to(self._link, raw, self._model.predictions(rows)):
            raise UnreadableTrees("For some rows, its predictions do not follow from the sum of its trees.")
        # numba would compile anew for another layout, or for a view that is read-only.
        return Rows(np.require(numbers, requirements="CW"), raw[:, self._output])

    def tolerance(self, raw: np.ndarray) -> np.ndarray:
        """How far rounding can move each raw output. An offset widens it only by what the model itself then loses."""
        steps = 2 * np.sqrt(len(self.forest.roots)) + 2
        return steps * self._ensemble.rounding * (np.abs(raw) + self._reach) + _ENGINE_ROUNDING * self._reach

    def for_columns(
        self, values: np.ndarray, baselines: np.ndarray, columns: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Scores by (row, feature) and their baselines, turned round where the first of two classes is explained."""
        values[np.abs(values) < np.finfo(float).eps * self._reach] = 0  # What is left where leaves cancel.
        if not self.has_two_classes:
            return values, baselines
        both_classes = 1.0 if self.scale == PROBABILITY else 0.0
        is_first = columns == 0
        # Unlike negation, subtraction leaves no -0.
        return np.where(is_first[:, None], 0 - values, values), np.where(is_first, both_classes - baselines, baselines)

    def _link_between(self, raw: np.ndarray, predictions: np.ndarray) -> _Link:
        links = _LINKS_OF_CLASSES if self._model.has_classes else _LINKS_OF_AMOUNTS
        # A mean of probabilities nearly rises with the mean of their log-odds, and a few rows cannot tell.
        for link in links if self._ensemble.is_sum else (*links, _ANY_RISING_LINK):
            if self._leads_to(link, raw, predictions):
                return link
        raise UnreadableTrees("Its predictions do not follow from the sum of its trees.")

    def _leads_to(self, link: _Link, raw: np.ndarray, predictions: np.ndarray) -> bool:
        predicted = predictions[:, self._column]
        if link.function is None:
            in_order = predicted[np.argsort(raw[:, self._output])]
            return bool((np.diff(in_order) >= -_LINK_ROUNDING * np.ptp(predicted)).all())
        tolerance = self.tolerance(raw[:, self._output])
        with np.errstate(over="ignore", invalid="ignore"):
            linked = link.function(raw)[:, self._output]
            if link.function is not np.asarray:
                tolerance = (tolerance + _LINK_ROUNDING) * np.maximum(np.abs(predicted), 1)
            return bool((np.abs(linked - predicted) <= tolerance).all())


class _Scorer:
    """One output's trees, with features for players, against one background."""

    def __init__(self, trees: FittedTrees, features: Features, weights: np.ndarray) -> None:
        from xstab.explainers.trees.engine import Engine  # numba takes a second to load.

        if (n_leaves := np.count_nonzero(trees.forest.left < 0)) * len(weights) > _SLOW_BACKGROUND:
            warn(
                f"TreeShap weighs {len(weights):,} background rows at each of {n_leaves:,} leaves, which can take "
                "minutes. A random sample of 1,000 rows as the background gives nearly the same scores."
            )
        self._trees = trees
        self._n_features = len(features.names)
        self._owners = np.asarray(features.owners)
        self._features_read, self._players = np.unique(_owners(trees.lineages, features), return_inverse=True)
        self._is_guessed = any(lineage.is_guessed for lineage in trees.lineages)
        background = features.background
        self._some_background = background.take(sample_of(len(background)), axis=0)
        parts = [
            self._read(rows_of(background, part.start, part.stop)) for part in _chunks(len(weights), trees.chunk_rows)
        ]
        self._raw = np.concatenate([part.raw for part in parts])
        self._baseline = weights @ (self._raw - self._raw[0]) + self._raw[0]
        self._engine = Engine(trees.forest, self._players, np.hstack([part.numbers for part in parts]), weights)

    def scores(self, rows: Table) -> tuple[np.ndarray, np.ndarray]:
        """By (row, feature), and each row's baseline."""
        read = self._read(rows)
        return self._checked(self._engine.scores(read.numbers), np.full(len(rows), self._baseline), read.raw)

    def scores_by_background_row(self, row: Table) -> tuple[np.ndarray, np.ndarray]:
        """By (background row, feature), and each background row's output."""
        read = self._read(row)
        return self._checked(self._engine.scores_by_background_row(read.numbers), self._raw, read.raw)

    def _read(self, rows: Table) -> Rows:
        read = self._trees.read(rows)
        if self._is_guessed:
            self._check_lineages(rows, read.numbers)
        return read

    def _checked(self, scores: np.ndarray, baselines: np.ndarray, raw: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        gaps = np.abs(scores.sum(axis=0) - (raw - baselines))
        if not (gaps <= self._trees.tolerance(raw) + self._trees.tolerance(baselines)).all():
            raise UnreadableTrees(f"Its output is more than the sum of its trees, which misses it by {gaps.max():.3g}.")
        values = np.zeros((len(baselines), self._n_features))
        values[:, self._features_read] = scores.T
        return values, baselines

    def _check_lineages(self, rows: Table, numbers: np.ndarray) -> None:
        """Where a step does not say what it does, see on these very rows that no column moves with another feature.

        Each bit of the features' numbers halves them, so any two are parted by some half.
        """
        others = self._some_background.take(np.arange(len(rows)) % len(self._some_background), axis=0)
        column_features = self._features_read[self._players]
        for bit in range((self._n_features - 1).bit_length()):
            for side in (0, 1):
                mixed = self._trees.numbers(_mixed(rows, others, self._owners >> bit & 1 == side))
                kept = column_features >> bit & 1 == side
                if not np.allclose(mixed[kept], numbers[kept], rtol=_LINK_ROUNDING, atol=0, equal_nan=True):
                    raise UnreadableTrees("For some rows, a step of its pipeline mixes columns.")


def _mixed(rows: Table, others: Table, kept: np.ndarray) -> Table:
    """The `kept` columns of `rows`, and the rest of `others`."""
    if isinstance(rows, np.ndarray):
        return np.where(kept, rows, others)
    mixed = rows.copy()
    for j in np.flatnonzero(~kept).tolist():
        mixed.isetitem(j, others.iloc[:, j].set_axis(rows.index))
    return mixed


def _owners(lineages: Lineages, features: Features) -> np.ndarray:
    """For each of the trees' columns, the feature that it is made of."""
    owners = owners_of(lineages, features.owners)
    if (owners >= 0).all():
        return owners
    lost = lineages[owners.argmin()]
    if not lost.sources:
        raise UnreadableTrees(f"Its {lost.step} makes a column that cannot be traced to one of the table's.")
    names = [features.names[feature] for feature in np.unique(features.owners[list(lost.sources)])[:6]]
    raise UnreadableTrees(
        f"Its {lost.step} mixes the columns {names}. Explain them as one, with features=xstab.features.Groups(...)."
    )


def _in_order_of(rows: Table, given: Table, lineages: Lineages) -> Lineages:
    """Lineages that count the columns of the user's `rows`, from those that count what the model is `given`."""
    if not (isinstance(given, pd.DataFrame) and isinstance(rows, pd.DataFrame) and set(given) <= set(rows)):
        return lineages
    places = rows.columns.get_indexer(given.columns)
    return [one._replace(sources=frozenset(places[list(one.sources)].tolist())) for one in lineages]


def _chunks(n_rows: int, size: int) -> Iterator[slice]:
    return (slice(start, start + size) for start in range(0, n_rows, size))
