"""A predictor's trees, read once, and the checks that vouch for every score.

Three things are checked on the explained rows and on the background. The scores add up to the raw output that the
model's library computes. That raw output leads to the prediction that the user's object returns. And each column that
the trees read is made of one feature.
"""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import product
from typing import NamedTuple, cast
from weakref import WeakKeyDictionary

import numpy as np
import pandas as pd
from scipy import special

from xstab._utils.checks import warn
from xstab._utils.tables import Table, rows_of
from xstab.explainers.trees.ensemble import Rows, ensemble_of, tree_model
from xstab.explainers.trees.forest import Encoded, Fitted, Forest, TreeModel, UnreadableTrees, by_output
from xstab.explainers.trees.pipeline import Lineages, as_encoded, owners_of
from xstab.explainers.whole_tables import RAW_MARGIN, TableScores
from xstab.features import Features
from xstab.metrics.scores import LOG_ODDS, PROBABILITY
from xstab.models import Predictor
from xstab.models.batches import digests

# Enough rows to see what a model and the steps before it do.
_SAMPLE_ROWS = 64
# Rows are scored in chunks that stay in the processor's cache, and that bound the memory where they are wide.
_CHUNK_ROWS = 2**13
_CHUNK_CELLS = 2**22
# More than an audit has: the background and its samples.
_KEPT_BACKGROUNDS = 32
# Leaves times background rows. From here on, counting the background takes a minute of processor time.
_SLOW_BACKGROUND = 10**10
# The engine's rounding, as a share of what the trees can add. A wrong branch is off by far more.
_ENGINE_ROUNDING = 1e-10
# A link, or a step of a pipeline, may compute in 32 bits.
_SINGLE_ROUNDING = 1e-6


def table_scores(predictor: Predictor, features: Features, rows: Table, labels: np.ndarray) -> TableScores:
    """The scores of each row for its label."""
    model = _model_of(predictor, features)
    distinct, places = np.unique(labels, return_inverse=True)
    columns = np.array([predictor.model_column(label) for label in distinct.tolist()])[places]
    values = np.zeros((len(rows), len(features.names)))
    baselines = np.zeros(len(rows))
    is_pending = np.ones(len(rows), bool)
    while is_pending.any():
        column = int(columns[is_pending.argmax()])
        scorer = model.scorer(column, features)
        chosen = np.flatnonzero((columns == column) | scorer.output.has_two_classes)
        for start in range(0, len(chosen), scorer.output.chunk_rows):
            part = chosen[start : start + scorer.output.chunk_rows]
            values[part], baselines[part], scale = scorer.scores(rows.take(part, axis=0), columns[part])
        is_pending[chosen] = False
    return TableScores(values, baselines, scale)


def scores_by_background_row(predictor: Predictor, features: Features, label: int) -> TableScores:
    """The scores of one row against each background row alone."""
    column = predictor.model_column(label)
    scorer = _model_of(predictor, features).scorer(column, features)
    return scorer.scores_by_background_row(cast(Table, features.original()), column)


def sample_of(n_rows: int) -> np.ndarray:
    """The positions of a few rows from all over a table."""
    return np.unique(np.linspace(0, n_rows - 1, _SAMPLE_ROWS, dtype=int))


class _Model:
    """What has been read of one predictor. It does not hold the predictor, and so ends with it."""

    def __init__(self, predictor: Predictor) -> None:
        self.estimator = predictor.estimator
        self.has_classes = predictor.task.has_classes
        self._function = predictor.function
        self._feed = predictor.origin.feed
        self._read: dict[int, TreeModel] = {}
        #: By column of the predictions: its trees, or why they cannot be read.
        self._outputs: dict[int, _Output | str] = {}
        self._first_answers: tuple[Table, np.ndarray] | None = None

    def inputs(self, rows: Table) -> Encoded:
        """The rows as the estimator gets them. They are a copy, since some steps edit their input."""
        return as_encoded(rows.copy() if self._feed is None else self._feed(rows.copy()))

    def predictions(self, rows: Table) -> np.ndarray:
        predictions = by_output(self._function(rows.copy()))
        if self._first_answers is None:
            sample = sample_of(len(rows))
            self._first_answers = rows.take(sample, axis=0), predictions[sample]
        return predictions

    def is_current(self) -> bool:
        """False if the estimator has been fitted again."""
        if self._first_answers is None:
            return True
        rows, known = self._first_answers
        now = self.predictions(rows)
        return now.shape == known.shape and np.allclose(now, known, rtol=1e-12, atol=0)

    def reader(self, model: Fitted) -> TreeModel:
        if id(model) not in self._read:
            self._read[id(model)] = tree_model(model)
        return self._read[id(model)]

    def scorer(self, column: int, features: Features) -> _Scorer:
        if column not in self._outputs:
            try:
                with _reading():
                    self._outputs[column] = _Output(self, column, _sample(cast(Table, features.background)))
            except UnreadableTrees as error:
                self._outputs[column] = error.cause
                raise
        if isinstance(output := self._outputs[column], str):
            raise UnreadableTrees(output)
        scorer = output.against(features)
        if output.has_two_classes:
            self._outputs = {0: output, 1: output}
        return scorer


_models: WeakKeyDictionary[Predictor, dict[tuple[object, ...], _Model]] = WeakKeyDictionary()


def _model_of(predictor: Predictor, features: Features) -> _Model:
    if features.columns_of is None:
        raise UnreadableTrees("It explains the rows of dense tables only.")
    # A predictor around another changes its answers, and leaves the trees as they are.
    if predictor.estimator is None or isinstance(predictor.function, Predictor):
        raise UnreadableTrees(
            "It reads trees, and got a function of them or a model under output noise. Pass the fitted model itself."
        )
    background = cast(Table, features.background)
    known = _models.setdefault(predictor, {})
    key = (background.shape[1], *getattr(background, "columns", ()))
    if key not in known or not known[key].is_current():
        known[key] = _Model(predictor)
    return known[key]


@contextmanager
def _reading() -> Iterator[None]:
    """Reading rests on other libraries' insides. Where those differ, another explainer must be able to take over."""
    try:
        yield
    except UnreadableTrees:
        raise
    except Exception as error:
        raise UnreadableTrees(f"Reading its trees raised {error!r}.") from error


class _Link(NamedTuple):
    scale: str | None
    #: From raw outputs to predictions, both by (row, output). None stands for any function that never falls.
    function: Callable[[np.ndarray], np.ndarray] | None


_LINKS_OF_CLASSES = (
    _Link(PROBABILITY, np.asarray),
    _Link(LOG_ODDS, special.expit),
    _Link(RAW_MARGIN, lambda raw: special.softmax(raw, axis=1)),
)
_LINKS_OF_AMOUNTS = (
    _Link(None, np.asarray),
    _Link(LOG_ODDS, special.expit),
    _Link("log units", np.exp),
    _Link("log units", np.expm1),
)
_ANY_RISING_LINK = _Link("the trees' raw units", None)


class _Output:
    """The trees behind one column of the predictions. Two classes share their trees, which speak for the second."""

    def __init__(self, model: _Model, column: int, sample: Table) -> None:
        self._model = model
        self._column = column
        self._ensemble = ensemble_of(model.estimator, column, model.reader)
        self.forest = Forest.of(self._ensemble.trees)
        self.reach = self.forest.reach
        self._scorers: dict[bytes, _Scorer] = {}

        given = model.inputs(sample)
        lineages, widest = self._ensemble.trace(given)
        self.lineages = _in_order_of(sample, given, lineages)
        self.chunk_rows = int(np.clip(_CHUNK_CELLS // max(widest, sample.shape[1]), 1, _CHUNK_ROWS))

        # The first rows that are read settle these two.
        self.link: _Link | None = None
        self.has_two_classes = False

    def against(self, features: Features) -> _Scorer:
        """What scores rows against these features' background, which is counted only once."""
        background = cast(Table, features.background)
        weights = np.ones(len(background)) if features.row_weights is None else features.row_weights
        parts = (digests(background), weights, np.asarray(features.owners))
        key = hashlib.sha256(b"".join(part.tobytes() for part in parts)).digest()
        if (scorer := self._scorers.get(key)) is None:
            scorer = _Scorer(self, features, background, weights / weights.sum())
            self._scorers = dict([*self._scorers.items(), (key, scorer)][-_KEPT_BACKGROUNDS:])
        return scorer

    def unchecked(self, rows: Table) -> Rows:
        with _reading():
            return self._ensemble.read(self._model.inputs(rows))

    def read(self, rows: Table) -> Rows:
        """The rows as the trees see them, with this one raw output, which is checked against the predictions."""
        predictions = self._model.predictions(rows)  # First, so that the model itself refuses rows that it cannot take.
        numbers, raw = self.unchecked(rows)
        if self.link is None:
            self._settle_link(raw, predictions)
        elif not self._leads_to(self.link, raw, predictions):
            raise UnreadableTrees("For some rows, its predictions do not follow from the sum of its trees.")
        # numba would compile anew for another layout, or for a view that is read-only.
        return Rows(np.require(numbers, requirements=["C", "W"]), self._of(raw))

    def tolerance(self, raw: np.ndarray) -> np.ndarray:
        """How far rounding can move each raw output. An offset widens it only by what the model itself then loses."""
        # The errors of many additions pile up as a random walk does.
        steps = 2 * np.sqrt(len(self.forest.roots)) + 2
        return steps * self._ensemble.rounding * (np.abs(raw) + self.reach) + _ENGINE_ROUNDING * self.reach

    def _of(self, outputs: np.ndarray) -> np.ndarray:
        """This output's column, of raw outputs or of predictions."""
        return outputs[:, -1 if self.has_two_classes or outputs.shape[1] == 1 else self._column]

    def _settle_link(self, raw: np.ndarray, predictions: np.ndarray) -> None:
        are_two = predictions.shape[1] == 1 or (predictions.shape[1] == 2 and np.allclose(predictions.sum(axis=1), 1))
        self.has_two_classes = self._model.has_classes and raw.shape[1] == 1 and are_two
        links: tuple[_Link, ...] = _LINKS_OF_CLASSES if self._model.has_classes else _LINKS_OF_AMOUNTS
        # A mean of probabilities nearly rises with the mean of their log-odds, and a few rows cannot tell.
        if not self._ensemble.is_sum:
            links += (_ANY_RISING_LINK,)
        self.link = next((link for link in links if self._leads_to(link, raw, predictions)), None)
        if self.link is None:
            raise UnreadableTrees("Its predictions do not follow from the sum of its trees.")

    def _leads_to(self, link: _Link, raw: np.ndarray, predictions: np.ndarray) -> bool:
        predicted = self._of(predictions)
        if link.function is None:
            steps = np.diff(predicted[np.argsort(self._of(raw))])
            return bool((steps >= -_SINGLE_ROUNDING * np.ptp(predicted)).all())
        tolerance = self.tolerance(self._of(raw))
        if link.function is not np.asarray:
            tolerance = (tolerance + _SINGLE_ROUNDING) * np.maximum(np.abs(predicted), 1)
        with np.errstate(over="ignore"):
            return bool((np.abs(self._of(link.function(raw)) - predicted) <= tolerance).all())


class _Scorer:
    """One output's trees, with features for players, against one background."""

    def __init__(self, output: _Output, features: Features, background: Table, weights: np.ndarray) -> None:
        from xstab.explainers.trees.engine import Engine  # numba takes a second to load.

        self.output = output
        self._n_features = len(features.names)
        self._owners = np.asarray(features.owners)
        self._column_features = _features_of(output.lineages, features)
        self._features_read, players = np.unique(self._column_features, return_inverse=True)
        self._is_guessed = any(lineage.is_guessed for lineage in output.lineages)
        self._sample = _sample(background)

        if (n_leaves := np.count_nonzero(output.forest.left < 0)) * len(weights) > _SLOW_BACKGROUND:
            warn(
                f"TreeShap weighs {len(weights):,} background rows at each of {n_leaves:,} leaves, which can take "
                "minutes. A random sample of 1,000 rows as the background gives nearly the same scores."
            )
        size = output.chunk_rows
        parts = [self._read(rows_of(background, start, start + size)) for start in range(0, len(weights), size)]
        self._raw = np.concatenate([part.raw for part in parts])
        self._baseline = weights @ (self._raw - self._raw[0]) + self._raw[0]  # An offset is kept out of the sum.
        self._engine = Engine(output.forest, players, np.hstack([part.numbers for part in parts]), weights)

    def scores(self, rows: Table, columns: np.ndarray) -> TableScores:
        """Each row's scores for its column of the predictions."""
        numbers, raw = self._read(rows)
        return self._finished(self._engine.scores(numbers), np.full(len(rows), self._baseline), raw, columns)

    def scores_by_background_row(self, row: Table, column: int) -> TableScores:
        numbers, raw = self._read(row)
        return self._finished(self._engine.scores_by_background_row(numbers), self._raw, raw, np.array([column]))

    def _read(self, rows: Table) -> Rows:
        read = self.output.read(rows)
        if self._is_guessed:
            self._check_lineages(rows, read.numbers)
        return read

    def _check_lineages(self, rows: Table, numbers: np.ndarray) -> None:
        """Where a step does not say what it does, see on these very rows that each column follows from its feature.

        It must stay when the other features, the index label and the rest of the batch change. Each bit of the
        features' numbers halves them, so any two are parted by some half.
        """
        others = self._sample.take(np.arange(1, len(rows) + 1) % len(self._sample), axis=0)
        trials = [(rows_of(rows, 0, 1), np.ones(len(numbers), bool))]
        for bit, side in product(range(self._n_features.bit_length()), (0, 1)):
            kept = np.arange(self._n_features) >> bit & 1 == side
            trials.append((_mixed(rows, others, kept[self._owners]), kept[self._column_features]))
        for table, stays in trials:
            found = self.output.unchecked(table).numbers[stays]
            if not np.allclose(found, numbers[stays, : len(table)], rtol=_SINGLE_ROUNDING, atol=0, equal_nan=True):
                raise UnreadableTrees("For some rows, a step of its pipeline mixes columns or reads more than the row.")

    def _finished(self, scores: np.ndarray, baselines: np.ndarray, raw: np.ndarray, columns: np.ndarray) -> TableScores:
        """The engine's scores, checked, by feature, and turned round where the first of two classes is explained."""
        output = self.output
        gaps = np.abs(scores.sum(axis=0) - (raw - baselines))
        if not (gaps <= output.tolerance(raw) + output.tolerance(baselines)).all():
            raise UnreadableTrees(f"Its output is more than the sum of its trees, which misses it by {gaps.max():.3g}.")
        scores[np.abs(scores) < np.finfo(float).eps * output.reach] = 0  # What is left where leaves cancel.
        values = np.zeros((len(baselines), self._n_features))
        values[:, self._features_read] = scores.T

        scale = cast(_Link, output.link).scale
        is_opposed = output.has_two_classes & (columns == 0)
        both_classes = 1.0 if scale == PROBABILITY else 0.0
        values = np.where(is_opposed[:, None], 0 - values, values)  # Unlike negation, subtraction leaves no -0.
        return TableScores(values, np.where(is_opposed, both_classes - baselines, baselines), scale)


def _sample(table: Table) -> Table:
    return table.take(sample_of(len(table)), axis=0)


def _mixed(rows: Table, others: Table, kept: np.ndarray) -> Table:
    """The `kept` columns of `rows`, in the place of those of `others`."""
    if not (isinstance(rows, pd.DataFrame) and isinstance(others, pd.DataFrame)):
        return np.where(kept, rows, others)
    mixed = others.copy()
    for j in np.flatnonzero(kept).tolist():
        mixed.isetitem(j, rows.iloc[:, j].set_axis(others.index))
    return mixed


def _features_of(lineages: Lineages, features: Features) -> np.ndarray:
    """For each of the trees' columns, the feature that it is made of."""
    owners = np.asarray(features.owners)
    found = owners_of(lineages, owners)
    if (found >= 0).all():
        return found
    lost = lineages[found.argmin()]
    if not lost.sources:
        raise UnreadableTrees(f"Its {lost.step} makes a column that cannot be traced to one of the table's.")
    names = [features.names[feature] for feature in np.unique(owners[list(lost.sources)])[:6]]
    raise UnreadableTrees(
        f"Its {lost.step} mixes the columns {names}. Explain them as one, with features=xstab.features.Groups(...)."
    )


def _in_order_of(rows: Table, given: Encoded, lineages: Lineages) -> Lineages:
    """Lineages that count the columns of the user's `rows`, from those that count what the model is `given`."""
    if not (isinstance(given, pd.DataFrame) and isinstance(rows, pd.DataFrame) and set(given) <= set(rows)):
        return lineages
    places = rows.columns.get_indexer(given.columns)
    return [one._replace(sources=frozenset(places[list(one.sources)].tolist())) for one in lineages]
