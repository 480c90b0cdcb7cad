"""Control variates: the walks of additive models that mimic the real one, whose mean over the table costs no query."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import linalg, special

from xstab.explainers.background.walks import RowAverage, Walks
from xstab.features import Features

N_FOLDS = 5
MAX_TERMS = 400  # Of one model. The fit costs their square.
MAX_TERMS_A_COLUMN = 12
MAX_FITTED_QUERIES = 4000
# The models' own walks. Their number does not depend on the table's size, so neither does the cost.
N_FREE_WALKS = 12_000
MAX_FREE_CELLS = 2_000_000
N_LOOSE_STEPS = 3
# Penalties on the squared coefficients. A feature's level and slope are nearly free; its bends are not.
LOOSE_RIDGE = 1e-3
BEND_RIDGE = {"linear": 10.0, "logistic": 0.1}


class Controls(NamedTuple):
    """Each array's last axis is (model, feature), flattened."""

    #: The models' contributions along the real walks, each from a fit that has not seen that walk.
    on_walks: np.ndarray
    #: Their mean over the whole table, and its covariance.
    mean: np.ndarray
    covariance: np.ndarray


class _Terms:
    """For some background rows, each feature's basis functions: a level, then a slope and bends or labels a column."""

    def __init__(self, features: Features, rows: np.ndarray, n_a_column: int) -> None:
        rows, self._places = np.unique(rows, return_inverse=True)
        table = pd.DataFrame(features.background.take(rows, axis=0))  # type: ignore[union-attr]
        self.by_feature = []
        is_loose = []
        for labels in features.columns_of or ():
            slopes, bends = zip(*(_basis(table[label], n_a_column) for label in labels), strict=True)
            loose = np.column_stack([np.ones(len(rows)), *slopes])
            self.by_feature.append(np.column_stack([loose, *bends]))
            is_loose.append(np.arange(self.by_feature[-1].shape[1]) < loose.shape[1])
        self.is_loose = np.concatenate([[True], *is_loose])
        self.owners = np.repeat(np.arange(len(is_loose)), list(map(len, is_loose)))

    def design(self, masks: np.ndarray) -> np.ndarray:
        """By (walk, step, term), for the first rows. Only a removed feature shows the row's value."""
        terms = np.hstack([own[self._places[: len(masks)]] for own in self.by_feature])
        design = np.ones((*masks.shape[:2], 1 + len(self.owners)))
        np.multiply((~masks).take(self.owners, axis=2), terms[:, None], out=design[:, :, 1:])
        return design

    def effects(self, coefficients: np.ndarray, folds: np.ndarray) -> np.ndarray:
        """By (row, feature), each row under the coefficients of its fold."""
        by_fold = (own @ coefficients[:, 1:][:, self.owners == j].T for j, own in enumerate(self.by_feature))
        return np.column_stack([effects[self._places, folds] for effects in by_fold])


def _basis(column: pd.Series, n_terms: int) -> tuple[np.ndarray, np.ndarray]:
    """A slope, and ramps between quantiles; or, for labels, an indicator for each of the most frequent."""
    column = column.infer_objects()
    if not pd.api.types.is_numeric_dtype(column):
        codes, _ = pd.factorize(column.astype(str), use_na_sentinel=False)
        frequent = np.argsort(-np.bincount(codes), kind="stable")[:n_terms]
        return np.empty((len(column), 0)), codes[:, None] == frequent
    values = column.to_numpy(float, na_value=np.nan)
    is_known = np.isfinite(values)
    knots = np.unique(np.quantile(values[is_known], np.linspace(0, 1, n_terms))) if is_known.any() else np.zeros(1)
    values = np.where(is_known, values, np.median(knots))
    slope = (values - values.mean()) / (values.std() or 1)
    ramps = ((values[:, None] - knots[:-1]) / np.diff(knots)).clip(0, 1) - 0.5
    return slope, ramps if is_known.all() else np.c_[ramps, ~is_known]


def controls_for(features: Features, walks: Walks, values: np.ndarray, rng: np.random.Generator) -> Controls | None:
    """From the clean `values` by (walk, step); None where there is too little to fit, or too much."""
    n_walks, d = walks.places.shape
    n_columns = sum(map(len, features.columns_of or ()))
    if features.background is None or not n_columns or d + n_columns > MAX_TERMS or not np.ptp(values):
        return None
    if n_walks < 2 * N_FOLDS:
        return None
    n_free = min(max(N_FREE_WALKS, 8 * n_walks), MAX_FREE_CELLS // d)
    free = Walks.draw(features, n_free, rng)
    terms = _Terms(features, np.r_[walks.rows, free.rows], min(MAX_TERMS_A_COLUMN, (MAX_TERMS - d) // n_columns))
    folds = np.r_[rng.permutation(n_walks), rng.permutation(n_free)] % N_FOLDS
    n_fitted = min(n_walks, max(MAX_FITTED_QUERIES // values.shape[1], 10 * N_FOLDS))
    design = terms.design(Walks(walks.rows[:n_fitted], walks.places[:n_fitted]).masks())

    # Probabilities keep their scale, on which the log-odds of many models are nearly additive.
    is_probability = values.min() >= 0 and values.max() <= 1
    low = 0 if is_probability else values.min()
    width = 1 if is_probability else np.ptp(values)
    targets = (values[:n_fitted] - low) / width
    both = Walks(np.r_[walks.rows, free.rows], np.r_[walks.places, free.places])
    contributions = []
    for kind, link in _LINKS.items():
        ridge = np.where(terms.is_loose, LOOSE_RIDGE, BEND_RIDGE[kind])
        weights, working = (
            _linearised(design, targets, ridge, terms.is_loose)
            if kind == "logistic"
            else (np.ones_like(targets), targets)
        )
        coefficients = _without_each_fold(design, weights, working, ridge, folds[:n_fitted])
        level = coefficients[folds, 0]
        latent = level[:, None] + both.sums_of_removed(terms.effects(coefficients, folds))
        contributions.append(width * both.contributions(link(latent), link(level)))
    on_walks, on_free = np.split(np.hstack(contributions), [n_walks])
    average = RowAverage(free.rows, features)
    errors = average.errors(on_free)
    return Controls(on_walks, average.mean(on_free), errors.T @ errors)


_LINKS: dict[str, Callable[[np.ndarray], np.ndarray]] = {"linear": np.asarray, "logistic": special.expit}


def _linearised(
    design: np.ndarray, targets: np.ndarray, ridge: np.ndarray, is_loose: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The weights and targets of the least squares that a logistic regression on soft labels comes to."""
    latent = special.logit(0.02 + 0.96 * targets)  # A start that is off the flat ends.
    # A step costs the square of its terms, so only the last has the bends.
    steps = [(design.compress(is_loose, axis=2), ridge[is_loose])] * N_LOOSE_STEPS + [(design, ridge)]
    for terms, penalties in steps:
        gram, moments = _normal_equations(terms, *_working(latent, targets))
        latent = terms @ linalg.cho_solve(linalg.cho_factor(gram + np.diag(penalties)), moments)
    return _working(latent, targets)


def _working(latent: np.ndarray, targets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    chances = special.expit(latent)
    weights = chances * (1 - chances) + 1e-6
    return weights, latent + (targets - chances) / weights


def _without_each_fold(
    design: np.ndarray, weights: np.ndarray, targets: np.ndarray, ridge: np.ndarray, folds: np.ndarray
) -> np.ndarray:
    """The coefficients by (fold, term)."""
    parts = [_normal_equations(design[own], weights[own], targets[own]) for own in folds == np.arange(N_FOLDS)[:, None]]
    grams, moments = (np.array(column) for column in zip(*parts, strict=True))
    others = grams.sum(axis=0) - grams + np.diag(ridge)
    return np.linalg.solve(others, (moments.sum(axis=0) - moments)[:, :, None])[:, :, 0]


def _normal_equations(design: np.ndarray, weights: np.ndarray, targets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    roots = np.sqrt(weights).reshape(-1, 1)
    scaled = design.reshape(-1, design.shape[2]) * roots
    return scaled.T @ scaled, scaled.T @ (roots[:, 0] * targets.ravel())
