"""The scores and the reasons of several models of one table, on one scale."""

from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from itertools import chain
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from xstab._utils.seeds import Rng, as_seed
from xstab._utils.tables import as_given, as_table, rows_of
from xstab._utils.types import Label, Model, TableLike
from xstab.explainers import BackgroundShapley
from xstab.explainers.choice import ExplainerLike
from xstab.explainers.explain_all import explain_all
from xstab.explainers.explanations import Explanations
from xstab.explainers.linear import LinearShap, NotLinear
from xstab.explainers.whole_tables import RAW_MARGIN, aligned_rows
from xstab.features import Cutter, Groups, feature_space
from xstab.metrics.changes import NEGLIGIBLE
from xstab.metrics.scores import PROBABILITY
from xstab.models import Predictor, as_predictor
from xstab.models.estimators import library_of
from xstab.models.estimators.protocol import spelling
from xstab.models.tasks import task_named

#: Fills the places of a row that has fewer than k reasons.
NO_REASON = -1
# Two fits whose scores are this near, as a share of the largest, differ only by rounding.
_ROUNDING = 1e-6
_EXACT_ERROR = 1e-9  # What rounding leaves in an exact score, as a share of the row's largest.
_NOT_A_TABLE = "X must be a dense table, whose rows have the same features. For other inputs, use xstab.explain_all."
#: What to do about refits that repeat the model.
ON_ALIKE_REFITS = (
    "Fit them on other rows, as xstab.noise.refit does by default. If the model is an update from stabilize, whose "
    "refits may all keep the previous model as it is, refit your plain estimator instead."
)


class Scored(NamedTuple):
    """What `Scorer.score` finds. Every model explains, for each row, the class that the first one does."""

    #: By (model, row, feature): the models, then the refits. A feature that a model does not take scores 0.
    values: np.ndarray
    #: The explained output, by (model, row).
    predictions: np.ndarray
    predictors: list[Predictor]
    #: Those of the models, without the refits.
    explanations: list[Explanations]

    @property
    def units(self) -> str:
        """The units of the scores, as the end of a sentence."""
        scale = _scale(self.explanations[0])
        return f", in {scale}" if scale else ""

    @property
    def subject(self) -> str:
        """What the scores speak for, such as "class bad"."""
        first = self.explanations[0]
        if np.ptp(first.labels):
            return "the model's decision"
        column = int(first.labels[0])
        return task_named(first.task).title(column, first.class_names and first.class_names[column])


class Scorer:
    """A table of rows, which each model explains in the columns that it takes.

    Attributes
    ----------
    rows : DataFrame
        The table.
    columns : dict
        Each feature's name, in the table's order, with the labels of its columns in `rows`.
    """

    def __init__(
        self, X: TableLike, background: TableLike, features: Cutter | None, rng: Rng, progress: bool | None = None
    ) -> None:
        if background is None:
            raise ValueError("background is needed: the rows that each row is set against. Pass the training rows.")
        self._X = X
        self._background = background
        self._features = features
        self._explain_all = partial(explain_all, rng=as_seed(rng), progress=progress)
        if sparse.issparse(X):
            raise TypeError(_NOT_A_TABLE)
        table = as_table(X, "X")
        # Rows without names borrow those of the background.
        is_named = isinstance(table, pd.DataFrame) and not table.columns.equals(pd.RangeIndex(table.shape[1]))
        first = feature_space(background=None if is_named else background, features=features).of(rows_of(table, 0, 1))
        if first.columns_of is None:
            raise TypeError(_NOT_A_TABLE)
        self.columns = {first.names[j]: first.columns_of[j] for j in first.given_order.tolist()}
        self.rows = table if isinstance(table, pd.DataFrame) else pd.DataFrame(table)
        if isinstance(X, pd.Series) and X.name is not None:
            self.rows = self.rows.set_axis([X.name])
        if not is_named:
            self.rows = self.rows.set_axis(pd.DataFrame(as_table(background, "background")).columns, axis=1)

    def score(
        self,
        models: Sequence[Model],
        refits: Sequence[Model] = (),
        *,
        label: Label = None,
        explainer: ExplainerLike | None = None,
    ) -> Scored:
        """Explain the rows with each of the `models`, and with `refits` of the first.

        With no `explainer`, linear models and trees get their exact values. If those of the `models` are on different
        scales, all explain their predictions instead. The `refits` have no say in that choice.
        """
        first = as_predictor(models[0])
        predictors = [first, *(as_predictor(model).matching(first) for model in models[1:])]
        refitted = [as_predictor(model).matching(first) for model in refits]

        explained = [self._explain(first, explainer, label)]
        labels = explained[0].labels
        if names := explained[0].class_names:  # A column's number may also be another class's name.
            labels = np.array([str(name) for name in names], object)[labels]
        explained += [self._explain(predictor, explainer, labels) for predictor in predictors[1:]]
        explainers = [explainer] * len(predictors)
        if explainer is None and len({_scale(one) for one in explained}) > 1:
            for i, predictor in enumerate(predictors):
                if explained[i].scale not in (None, PROBABILITY):
                    explainers[i] = BackgroundShapley()
                    explained[i] = self._explain(predictor, explainers[i], labels)

        values = np.zeros((len(models) + len(refits), len(labels), len(self.columns)))
        predictions = np.empty(values.shape[:2])
        for i, one in enumerate(chain(explained, (self._explain(refit, explainers[0], labels) for refit in refitted))):
            _check_scales(_scale(explained[0]), _scale(one))
            values[i][:, pd.Index(self.columns).get_indexer(one.features)] = _beyond_error(one)
            predictions[i] = one.predictions
        return Scored(values, predictions, [*predictors, *refitted], explained)

    def decisions(self, predictor: Predictor) -> np.ndarray:
        """The column of the class that a model decides on for each row."""
        X, background, _ = self._taken_by(predictor)
        rows = as_table(X, "X")
        return predictor.decide(aligned_rows(rows, feature_space(background=background).of(rows_of(rows, 0, 1))))

    def _explain(self, predictor: Predictor, explainer: ExplainerLike | None, label: Label) -> Explanations:
        X, background, features = self._taken_by(predictor)
        explain = partial(self._explain_all, predictor, X, background=background, label=label, features=features)
        if explainer is None and LinearShap.may_suit(predictor):
            with suppress(NotLinear):
                terms = explain(LinearShap())
                # Among three classes or more, a term can raise one's margin and its neighbour's yet more.
                if terms.scale != RAW_MARGIN or not predictor.task.is_probability:
                    return terms
        return explain(explainer)

    def _taken_by(self, predictor: Predictor) -> tuple[TableLike, TableLike, Cutter | None]:
        """The rows, background and features without the columns that the model was not fitted on."""
        X, background, features = self._X, self._background, self._features
        wanted = set(input_columns(predictor))
        columns = [column for column in self.rows.columns if spelling(column) in wanted]
        rows, others = self.rows, as_table(background, "background")
        if not (columns and isinstance(others, pd.DataFrame)):
            return X, background, features
        for name, table in (("X", rows), ("background", others)):
            if missing := sorted(wanted - set(map(spelling, table.columns))):
                raise ValueError(f"{name} lacks the columns {missing}, which a model takes. Pass those of every model.")
        if len(columns) == rows.shape[1] == others.shape[1]:
            return X, background, features
        if features is not None:
            groups = {name: [one for one in members if one in columns] for name, members in self.columns.items()}
            features = Groups({name: group for name, group in groups.items() if group})
        return as_given(rows[columns]), as_given(others[columns]), features


def checked_refits(retrained: Sequence[Model]) -> list[Model]:
    if not isinstance(retrained, list | tuple):
        raise TypeError(
            "retrained must be a list of fitted models, such as xstab.noise.refit(model, X_train, y_train) gives; "
            f"got {'None' if retrained is None else f'a {type(retrained).__name__}'}."
        )
    if not retrained:
        raise ValueError("retrained is empty. Pass refits, such as xstab.noise.refit(model, X_train, y_train) gives.")
    return list(retrained)


def distinct_refits(scores: np.ndarray, refits: np.ndarray) -> np.ndarray:
    """The `refits`, by (refit, row, feature), without those that repeat the model's `scores` or an earlier refit."""
    tolerance = _ROUNDING * np.abs(scores).max()
    fits = [scores]
    kept = []
    for i, refit in enumerate(refits):
        # The first row tells nearly all fits apart.
        alike = (fit for fit in fits if np.abs(refit[0] - fit[0]).max() <= tolerance)
        if not any(np.abs(refit - fit).max() <= tolerance for fit in alike):
            fits.append(refit)
            kept.append(i)
    return refits if len(kept) == len(refits) else refits[kept]


def input_columns(predictor: Predictor) -> list[str]:
    """The columns that a model was fitted on, if it knows their names."""
    estimator = predictor.estimator
    return [] if estimator is None else [spelling(name) for name in library_of(estimator).column_names(estimator)]


def top_reasons(scores: np.ndarray, k: int) -> np.ndarray:
    """Along the last axis, the places of the `k` highest scores, the highest first. Only a positive one is a reason.

    Examples
    --------
    >>> top_reasons(np.array([[0.1, -0.5, 0.3]]), k=3)
    array([[ 2,  0, -1]])
    """
    places = np.argsort(-scores, axis=-1, kind="stable")[..., :k]
    return np.where(np.take_along_axis(scores, places, axis=-1) > 0, places, NO_REASON)


def is_reason(scores: np.ndarray, k: int) -> np.ndarray:
    """For each score, whether it is among its row's `top_reasons`."""
    places = top_reasons(scores, k)
    # One more column takes the marks of NO_REASON.
    marks = np.zeros((*scores.shape[:-1], scores.shape[-1] + 1), bool)
    np.put_along_axis(marks, places, True, axis=-1)
    return marks[..., :-1]


def _beyond_error(explained: Explanations) -> np.ndarray:
    """The scores, with 0 for one that is left out or cannot be told from 0, as that of a column the model ignores."""
    values, stderr = np.nan_to_num(explained.values), np.asarray(explained.stderr)
    share = np.where((stderr == 0).all(axis=1, keepdims=True), _EXACT_ERROR, NEGLIGIBLE)
    error = np.fmax(2 * stderr, share * np.abs(values).max(axis=1, keepdims=True))
    return np.where(np.abs(values) > error, values, 0)


def _scale(explained: Explanations) -> str | None:
    return explained.scale or (PROBABILITY if task_named(explained.task).is_probability else None)


def _check_scales(first: str | None, other: str | None) -> None:
    if first != other:
        raise ValueError(
            f"One model's scores are in {first or 'its own units'} and another's in {other or 'its own units'}. "
            "retrained must hold fits of the same kind of model. To explain the predictions of any kind, pass "
            "explainer=xstab.explainers.BackgroundShapley()."
        )
