"""The exact terms of a linear model or a scorecard, behind steps that treat each column on its own."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial, reduce
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse, special

from xstab._utils.tables import Table, columns_of, frame_of, rows_of
from xstab.explainers.whole_tables import RAW_MARGIN, TableExplainer, TableScores
from xstab.features import Features
from xstab.game import Game
from xstab.metrics.scores import LOG_ODDS
from xstab.models import Predictor
from xstab.models.batches import join
from xstab.models.estimators.protocol import Estimator

# Enough rows to see what a step of the user's does with each column.
_TRIED_ROWS = 256
# Rows are encoded in chunks, since a step may make thousands of columns.
_CHUNK_ROWS = 2**14
# How many roundings of the model's precision a sum of terms may be off by.
_ROUNDINGS = 256
_LINK_ROUNDING = 1e-7  # A link may be computed in 32 bits.
_MIXED = "a step of its pipeline makes a column of several features."


class NotLinear(ValueError):
    """The model's output is not a sum of one term for each feature."""

    def __init__(self, cause: str) -> None:
        super().__init__(f"LinearShap cannot explain this model: {cause} Leave the explainer out.")


@dataclass(frozen=True)
class LinearShap(TableExplainer):
    """Each feature's term in a linear model, less its mean over the background. These are exact Shapley values.

    It reads an estimator with ``coef_`` and ``intercept_``, behind any steps that make each new column of one
    feature: scaling, imputing, binning, splines, and one-hot, target or weight-of-evidence encoding. A logistic
    regression's scores are in log-odds. Each call checks that they add up to the model's output on every row, and
    raises a ValueError if they do not.

    Examples
    --------
    >>> import xstab
    >>> from sklearn.linear_model import LinearRegression
    >>> X = [[0, 0], [0, 1], [1, 0], [1, 1]]
    >>> model = LinearRegression().fit(X, [0, 2, 6, 8])
    >>> xstab.explain(model, [1, 0], LinearShap(), background=X).values.round(6)
    array([ 3., -1.])
    """

    @staticmethod
    def may_suit(predictor: Predictor) -> bool:
        """Whether the model ends in coefficients. Only explaining it shows whether its steps keep features apart."""
        return all(_has_coefficients(summand.model) for summand in _summands(predictor.estimator, 0))

    def explain_table(self, predictor: Predictor, features: Features, rows: Table, labels: np.ndarray) -> TableScores:
        """The scores of `rows`, each for the column of the outputs in `labels`."""
        Game(predictor, features, 0).require_background()
        # A predictor around another changes its answers, and leaves the coefficients as they are.
        if predictor.estimator is None or isinstance(predictor.function, Predictor):
            raise NotLinear("it reads coefficients, and got only a function of the fitted model.")
        if features.columns_of is None or features.background is None:
            raise NotLinear("it takes the rows of dense tables only.")
        values = np.empty((len(rows), len(features.names)))
        baselines = np.empty(len(rows))
        for label in np.unique(labels).tolist():
            chosen = np.flatnonzero(labels == label)
            output = _Output(predictor, predictor.model_column(label), features, features.background)
            values[chosen] = output.terms(rows.take(chosen, axis=0)) - output.mean_terms
            baselines[chosen] = output.constant + output.mean_terms.sum()
        return TableScores(values, baselines, output.scale)


class _Link(NamedTuple):
    scale: str | None
    #: From the linear outputs to the predictions, both by (row, output).
    function: Callable[[np.ndarray], np.ndarray]


_LINKS = (
    _Link(None, np.asarray),
    _Link(LOG_ODDS, special.expit),
    _Link(RAW_MARGIN, partial(special.softmax, axis=1)),
    _Link("log units", np.exp),
    _Link("log units", np.expm1),
)


class _Sums(NamedTuple):
    """A linear model's arithmetic on some rows."""

    terms: np.ndarray  # (row, feature)
    outputs: np.ndarray  # (row, output)
    #: For each row, how far rounding can move an output.
    tolerance: np.ndarray


class _Output:
    """One column of a model's predictions, as a constant and a term for each feature, under a link."""

    def __init__(self, predictor: Predictor, column: int, features: Features, background: Table) -> None:
        self._predictor = predictor
        self._column = column
        self._features = features
        self._sample = background.take(np.arange(0, len(background), len(background) // _TRIED_ROWS + 1), axis=0)
        self._members = [_Member(one, predictor.task.has_classes) for one in _summands(predictor.estimator, column)]
        given = self._inputs(self._sample)
        owners = np.asarray(features.owners)
        if isinstance(given, pd.DataFrame) and isinstance(background, pd.DataFrame) and set(given) <= set(background):
            owners = owners[background.columns.get_indexer(given.columns)]
        for member in self._members:
            member.assign_columns(given, owners, len(features.names))
        self.constant = sum(member.constant for member in self._members)

        self._links = list(_LINKS)
        terms = self.terms(background)
        # Taken from one row, so that a term that never varies scores exactly 0.
        self.mean_terms = terms[0] + np.average(terms - terms[0], axis=0, weights=features.row_weights)

    @property
    def scale(self) -> str | None:
        return self._links[0].scale

    def terms(self, rows: Table) -> np.ndarray:
        """By (row, feature), once they are proved to give the model's predictions."""
        starts = range(0, len(rows), _CHUNK_ROWS)
        return np.concatenate([self._proved(rows_of(rows, start, start + _CHUNK_ROWS)) for start in starts])

    def _proved(self, rows: Table) -> np.ndarray:
        predictions = np.asarray(self._predictor.function(rows.copy()), float).reshape(len(rows), -1)
        predicted = self._predictor.task.complete(predictions)[:, self._column]
        terms, outputs, tolerance = self._sums(rows)
        explained = self._members[0].output
        if not (np.abs(terms.sum(axis=1) + self.constant - outputs[:, explained]) <= tolerance).all():
            raise NotLinear(_MIXED)
        with np.errstate(over="ignore", invalid="ignore"):
            gaps = [np.abs(link.function(outputs)[:, explained] - predicted) for link in self._links]
        # A link rounds too, and an exponential one multiplies an error by the prediction.
        enlarged = (tolerance + _LINK_ROUNDING) * np.maximum(np.abs(predicted), 1)
        self._links = [
            link
            for link, gap in zip(self._links, gaps, strict=True)
            if (gap <= (tolerance if link.scale is None else enlarged)).all()
        ]
        if not self._links:
            raise NotLinear("its predictions do not follow from the sum of its terms.")
        if any(member.is_guessed for member in self._members):
            self._check_independence(join([rows, self._sample]))
        return terms

    def _inputs(self, rows: Table) -> Table:
        """What the estimator is fed. It is a copy, since some steps edit their input."""
        from xstab.explainers.trees.pipeline import as_encoded

        return as_encoded(self._predictor.estimator_inputs(rows.copy()))

    def _sums(self, rows: Table) -> _Sums:
        given = self._inputs(rows)
        parts = zip(*(member.sums(given) for member in self._members), strict=True)
        return _Sums(*(reduce(np.add, part) for part in parts))

    def _check_independence(self, rows: Table) -> None:
        """Where a step does not say what it does, shuffle each feature on its own: its term must go with it."""
        rng = np.random.default_rng(0)
        orders = np.column_stack([rng.permutation(len(rows)) for _ in self._features.names])
        places = orders[:, self._features.owners]
        if isinstance(rows, np.ndarray):
            shuffled = np.take_along_axis(rows, places, axis=0)
        else:
            columns = [cells.take(order) for cells, order in zip(columns_of(rows), places.T, strict=True)]
            shuffled = frame_of(columns, rows.columns).set_axis(rows.index)
        before, after = self._sums(rows), self._sums(shuffled)
        if not (after.tolerance >= np.abs(np.take_along_axis(before.terms, orders, axis=0) - after.terms).T).all():
            raise NotLinear(_MIXED)


class _Summand(NamedTuple):
    """One estimator with the steps before it. It adds ``weight * output + offset`` to the whole model's."""

    steps: list[Estimator]
    model: Estimator
    column: int
    weight: float = 1.0
    offset: float | np.ndarray = 0.0


class _Member:
    """The coefficients of a summand."""

    def __init__(self, summand: _Summand, has_classes: bool) -> None:
        steps, model, column, weight, offset = summand
        if not _has_coefficients(model):
            raise NotLinear(f"a {type(model).__name__} has no coef_ and intercept_.")
        coefficients = np.atleast_2d(model.coef_.toarray() if sparse.issparse(model.coef_) else model.coef_)
        self._is_single_precision = coefficients.dtype == np.float32
        # Two classes share one output, which speaks for the second and so against the first.
        sign = -1 if has_classes and len(coefficients) == 1 and column == 0 else 1
        self._steps = steps
        self._coefficients = sign * weight * coefficients.T.astype(float)
        intercepts = np.zeros(len(coefficients)) + model.intercept_
        self._intercepts = sign * (weight * intercepts + offset)
        self.output = min(column, len(coefficients) - 1)

    def assign_columns(self, sample: Table, owners: np.ndarray, n_features: int) -> None:
        """Find the feature of each encoded column. `owners` has those of the columns of `sample`."""
        from xstab.explainers.trees.pipeline import owners_of, traced

        lineages = traced(self._steps, sample)
        if len(lineages) != len(self._coefficients):
            raise NotLinear("its coefficients are not one for each column.")
        self.is_guessed = any(lineage.is_guessed for lineage in lineages)
        features = owners_of(lineages, owners)
        weights = self._coefficients[:, self.output]
        known = np.flatnonzero(features >= 0)
        self._weights = sparse.csr_array((weights[known], (known, features[known])), (len(weights), n_features))
        # A column of no one feature passes the proof only if it is constant, as a polynomial's 1 is.
        others = self._encoded(sample) @ np.where(features < 0, weights, 0)
        self.constant = float(self._intercepts[self.output] + others[0])

    def sums(self, rows: Table) -> _Sums:
        encoded = self._encoded(rows)
        terms = encoded @ self._weights
        sizes = abs(encoded) @ np.abs(self._coefficients).max(axis=1) + np.abs(self._intercepts).max()
        precision = np.finfo(np.float32 if self._is_single_precision or encoded.dtype == np.float32 else float).eps
        return _Sums(
            terms.toarray() if sparse.issparse(terms) else terms,
            encoded @ self._coefficients + self._intercepts,
            _ROUNDINGS * precision * sizes,
        )

    def _encoded(self, rows: Table) -> np.ndarray | sparse.csr_array:
        from xstab.explainers.trees.pipeline import transformed

        encoded = transformed(self._steps, rows)
        if sparse.issparse(encoded):
            return sparse.csr_array(encoded)
        numbers = np.asarray(encoded)
        return numbers if numbers.dtype.kind == "f" else numbers.astype(float)


def _summands(estimator: Estimator, column: int) -> list[_Summand]:
    """The models whose weighted sum an estimator is: itself, unless it is a bag, a vote or another sum."""
    # These load much of scikit-learn.
    from xstab.explainers.trees.ensemble import summands_of
    from xstab.explainers.trees.pipeline import taken_apart

    steps, model, column = taken_apart(estimator, column)
    found = [
        one._replace(steps=[*steps, *one.steps], weight=share * one.weight, offset=share * one.offset)
        for share, member in summands_of(model)
        for one in _summands(member, column)
    ]
    if not found:
        return [_Summand(steps, model, column)]
    return [found[0]._replace(offset=found[0].offset + getattr(model, "constant_", 0.0)), *found[1:]]


def _has_coefficients(model: Estimator) -> bool:
    return hasattr(model, "coef_") and hasattr(model, "intercept_")
