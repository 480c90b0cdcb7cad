"""Estimators that are a weighted sum of fits: an average, and an update of the deployed model.

Each lists its terms in ``summands_``, from which `TreeShap` and the linear explainer read it exactly.
"""

from __future__ import annotations

from collections.abc import Sequence
from copy import deepcopy
from itertools import cycle, islice
from typing import Self

import numpy as np
from scipy import special
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin, is_classifier
from sklearn.pipeline import Pipeline
from sklearn.utils import check_random_state
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from xstab._utils.types import TableLike
from xstab.lifecycle.families import Settings, family_of
from xstab.models.estimators import copies
from xstab.models.estimators.protocol import Estimator
from xstab.models.estimators.training import Training

_LEAST_PROBABILITY = 1e-3  # A forest's vote of 0 must not outweigh every other term.


class Deployed:
    """A copy of the previous model, which neither cloning nor new seeds can reach."""

    def __init__(self, model: Estimator) -> None:
        self.model = deepcopy(model)

    def __sklearn_clone__(self) -> Deployed:
        return self

    def __repr__(self) -> str:
        return f"Deployed({type(self.model).__name__})"


class _Sum(BaseEstimator):
    estimator: Estimator
    summands_: list[tuple[float, Estimator]]
    #: Added to the sum. It moves no reason.
    constant_: float | np.ndarray

    def _hold(self, summands: list[tuple[float, Estimator]], constant: float | np.ndarray = 0.0) -> Self:
        self.summands_, self.constant_ = summands, constant
        for name in ("classes_", "feature_names_in_", "n_features_in_"):
            if hasattr(newest := summands[-1][1], name):
                setattr(self, name, getattr(newest, name))
        return self

    def _sum(self, X: TableLike) -> np.ndarray:
        check_is_fitted(self)
        terms = [weight * self._term(model, X) for weight, model in self.summands_]
        return np.sum(terms, axis=0) + self.constant_

    def _term(self, model: Estimator, X: TableLike) -> np.ndarray:
        """A model's output, on the scale where the terms add."""
        raise NotImplementedError


class _Classifier(ClassifierMixin, _Sum):
    """Boosters and logistic models add in log-odds, and any other in probability."""

    classes_: np.ndarray

    def predict_proba(self, X: TableLike) -> np.ndarray:
        total = self._sum(X)
        if not family_of(self.estimator).adds_log_odds:
            return total
        return special.expit(np.c_[-total, total]) if total.ndim == 1 else special.softmax(total, axis=1)

    @available_if(lambda self: family_of(self.estimator).adds_log_odds)
    def decision_function(self, X: TableLike) -> np.ndarray:
        return self._sum(X)

    def predict(self, X: TableLike) -> np.ndarray:
        columns = self.predict_proba(X).argmax(axis=1)
        return np.asarray(self.classes_)[columns]

    def _term(self, model: Estimator, X: TableLike) -> np.ndarray:
        return _margins(model, X) if family_of(self.estimator).adds_log_odds else model.predict_proba(X)


def _margins(model: Estimator, X: TableLike) -> np.ndarray:
    """Log-odds for two classes, or one margin a class. Probabilities near 1 have lost them to rounding."""
    model = getattr(model, "best_estimator_", model)
    if isinstance(model, Pipeline):
        return _margins(model[-1], model[:-1].transform(X) if len(model) > 1 else X)
    if isinstance(model, _Classifier) and family_of(model.estimator).adds_log_odds:
        return model._sum(X)
    family = family_of(model)
    if family.adds_log_odds:
        return np.asarray(model.predict(X, **family.raw) if family.raw else model.decision_function(X), float)
    logs = np.log(np.maximum(model.predict_proba(X), _LEAST_PROBABILITY))
    return logs[:, 1] - logs[:, 0] if logs.shape[1] == 2 else logs


class _Regressor(RegressorMixin, _Sum):
    def predict(self, X: TableLike) -> np.ndarray:
        return self._sum(X)

    def _term(self, model: Estimator, X: TableLike) -> np.ndarray:
        return np.asarray(model.predict(X), float).ravel()


class _Average(_Sum):
    def __init__(
        self,
        estimator: Estimator,
        variants: Sequence[Settings] = ({},),
        n_fits: int = 8,
        n_folds: int = 2,
        random_state: int | None = None,
    ) -> None:
        self.estimator = estimator
        self.variants = variants
        self.n_fits = n_fits
        self.n_folds = n_folds
        self.random_state = random_state

    def fit(self, X: TableLike, y: TableLike, **fit_params: object) -> Self:
        training = Training.of(self.estimator, X, y, fit_params=fit_params)
        rng = np.random.default_rng(check_random_state(self.random_state).randint(copies.SEED_LIMIT))
        # Leaving out each fold in turn gives each row the same say, which takes the luck out of a few fits.
        samples = (
            (settings, rows) for settings in cycle(self.variants) for rows, _ in training.split(self.n_folds, rng)
        )
        fits = [
            rows.fit(copies.reseeded(copies.unfitted_copy(self.estimator, **settings), rng), rng)
            for settings, rows in islice(samples, self.n_fits)
        ]
        return self._hold([(1 / len(fits), fit) for fit in fits])


class _Update(_Sum):
    def __init__(self, estimator: Estimator, previous: Deployed, weight: float, min_gain: float | None = None) -> None:
        self.estimator = estimator
        self.previous = previous
        self.weight = weight
        self.min_gain = min_gain

    def fit(self, X: TableLike, y: TableLike, **fit_params: object) -> Self:
        kept = (self.weight, self.previous.model)
        if self.min_gain is None:
            new = copies.unfitted_copy(self.estimator).fit(X, y, **fit_params)
            gap = 0.0
            if is_classifier(self) and family_of(self.estimator).adds_log_odds:
                # The intercept is the new fit's, so that it follows new class weights or a new base rate.
                gap = np.mean(self._term(new, X) - self._term(self.previous.model, X), axis=0)
            return self._hold([kept, (1 - self.weight, new)], self.weight * gap)
        outputs = self._term(self.previous.model, X)
        if is_classifier(self):
            constant, variance = (1 - self.weight) * outputs.mean(axis=0), 1.0
        else:
            errors = np.asarray(y).ravel() - self.weight * outputs
            constant, variance = errors.mean(), errors.var()
        margins = constant + self.weight * outputs
        family = family_of(self.estimator)
        correction = family.correction(self.estimator, self.min_gain * variance)
        return self._hold([kept, (1.0, correction.fit(X, y, **fit_params, **family.starting_at(margins)))], constant)


class AveragedClassifier(_Average, _Classifier):
    """The mean of copies of a classifier with new seeds, each fitted without one of `n_folds` folds.

    Each round through the folds takes the next of the `variants`, which are dicts of parameters.
    """


class AveragedRegressor(_Average, _Regressor):
    """As `AveragedClassifier`, for an amount."""


class UpdatedClassifier(_Update, _Classifier):
    """`weight` times the previous classifier, and a new fit for the rest.

    With `min_gain`, the new fit is a booster that starts from the previous model and makes only those splits whose
    gain, a chi-squared statistic, exceeds it. So it leaves alone whatever the new rows do not contradict.
    """


class UpdatedRegressor(_Update, _Regressor):
    """As `UpdatedClassifier`, for an amount."""
