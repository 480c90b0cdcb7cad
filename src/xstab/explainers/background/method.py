"""The explainer and its design."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from xstab.explainers.background.controls import Controls, controls_for
from xstab.explainers.background.walks import RowAverage, Walks
from xstab.explainers.design import Sampler, check_budget, effective_count, largest_budget, unseen_step_variance
from xstab.explainers.enumeration import ExactDesign
from xstab.explainers.protocol import Design, Estimate
from xstab.explainers.threads import one_thread
from xstab.features import Features
from xstab.game import Game

DEFAULT_QUERIES = 40_000  # What the default for a cheap model costs against 20 rows.
DEFAULT_WALKS = 200  # If that is more.
MIN_WALKS = 4  # Fewer say next to nothing of their own error.


@dataclass(frozen=True)
class BackgroundShapley(Sampler):
    """Shapley values against a background of any size, at the cost of a few rows.

    Each sampled row is walked to the explained one along a random order of the features, and along its reverse.
    Additive models that mimic the real one are then walked over the whole table, at no query, and correct for the
    luck of the sample. The errors cover the choice of both rows and orders. It is the default above 100 rows.

    Parameters
    ----------
    n_samples : int, optional
        The most model queries, of which a walk takes ``2 * n_features - 1``. The default is 40,000, or 200 walks
        if that is more. Where it pays for every mask against every row, the values are exact.

    Examples
    --------
    >>> import xstab
    >>> table = np.random.default_rng(0).random((10_000, 3))
    >>> model = xstab.as_predictor(lambda rows: rows @ [4, 2, 0], task="regression")
    >>> xstab.explain(model, [1, 1, 1], BackgroundShapley(1000), background=table, rng=0).values.round(1)
    array([2., 1., 0.])
    """

    enumerates = False
    averages_background = False

    @staticmethod
    def minimum(n_features: int) -> int:
        """The least `n_samples`."""
        return _queries_for(MIN_WALKS, n_features)

    def budget(self, n_features: int) -> int:
        """`n_samples`, or its default."""
        default = max(DEFAULT_QUERIES, _queries_for(DEFAULT_WALKS, n_features))
        return self.n_samples or min(default, largest_budget(n_features))

    def cost(self, features: Features) -> float:
        return min(self.budget(len(features.names)), _cost_of_all(features))

    def validate(self, n_features: int) -> None:
        check_budget(
            self, n_features, self.budget(n_features), min(self.minimum(n_features), largest_budget(n_features))
        )

    def is_seedless(self, game: Game) -> bool:
        return _cost_of_all(game.features) <= self.budget(game.n_features)

    def design(self, n_features: int, rng: np.random.Generator) -> Design:
        raise TypeError(
            "BackgroundShapley samples a game's background, so its design comes from design_for(game, rng)."
        )

    def design_for(self, game: Game, rng: np.random.Generator) -> Design:
        """Draw the walks, and fit the controls that all solves share by querying the clean game."""
        game.require_background()
        d = game.n_features
        self.validate(d)
        if self.is_seedless(game):
            return self.limit(game)
        walks = Walks.draw(game.features, (self.budget(d) - 1) // (2 * d - 1), rng)
        design = WalkDesign(walks, game.features)
        values = game(design.masks, design.rows)
        with one_thread():
            design.controls = controls_for(game.features, walks, values[1:].reshape(len(walks.rows), -1), rng)
        return design

    def limit(self, game: Game) -> Design:
        return _EveryRowDesign(game.features)


def _queries_for(n_walks: int, n_features: int) -> int:
    return n_walks * (2 * n_features - 1) + 1


def _cost_of_all(features: Features) -> int:
    return 2 ** len(features.names) * features.rows_per_mask


class _EveryRowDesign(Design):
    """Every mask against every row, each named, since a game's own average stops at a sample of a large table."""

    def __init__(self, features: Features) -> None:
        self._exact = ExactDesign(len(features.names))
        self._weights = features.row_weights
        self.masks = np.repeat(self._exact.masks, features.rows_per_mask, axis=0)
        self.rows = np.tile(np.arange(features.rows_per_mask), len(self._exact.masks))

    def solve(self, values: np.ndarray) -> Estimate:
        by_row = values.reshape(len(self._exact.masks), -1)
        scores = self._exact.scores(by_row)
        return Estimate.exact(np.average(scores, axis=1, weights=self._weights))._replace(
            baseline=float(np.average(by_row[0], weights=self._weights)),
            row_spread=scores.std(axis=1, ddof=1) if by_row.shape[1] > 1 else None,
        )


class WalkDesign(Design):
    """Rows of `masks`: everything, then each walk's steps."""

    def __init__(self, walks: Walks, features: Features) -> None:
        steps = walks.masks()
        d = steps.shape[2]
        self.masks = np.concatenate([np.ones((1, d), bool), steps.reshape(-1, d)])
        self.rows = np.r_[0, np.repeat(walks.rows, steps.shape[1])]
        self.controls: Controls | None = None
        self._walks = walks
        self._average = RowAverage(walks.rows, features)

    @one_thread()
    def solve(self, values: np.ndarray) -> Estimate:
        n, d = self._walks.places.shape
        contributions = self._walks.contributions(values[1:].reshape(n, -1), values[0])
        scores = self._average.mean(contributions)
        errors = self._average.errors(contributions)
        covariance = np.zeros((d, d))
        if self.controls is not None:
            control_errors = self._average.errors(self.controls.on_walks)
            weights = _control_weights(errors, control_errors)
            scores += (self.controls.mean - self._average.mean(self.controls.on_walks)) @ weights
            errors -= control_errors @ weights
            covariance += weights.T @ self.controls.covariance @ weights
        covariance += errors.T @ errors
        # A feature that never made a step in so many walks is taken for idle.
        is_active = contributions.any(axis=0)
        covariance += np.diag(is_active * unseen_step_variance(errors))
        dof = min(self._average.dof, effective_count(np.square(errors).sum(axis=1)) / 3)
        estimate = Estimate.from_covariance(scores, covariance, max(dof, MIN_WALKS - 1))
        return estimate._replace(baseline=values[0] - scores.sum(), row_spread=self._average.row_spread(contributions))


def _control_weights(errors: np.ndarray, control_errors: np.ndarray) -> np.ndarray:
    """By ((model, feature), feature): one least-squares weight a model, on the features that made a step."""
    n, d = errors.shape
    is_active = errors.any(axis=0)
    by_model = control_errors.reshape(n, -1, d)[:, :, is_active].transpose(1, 0, 2)
    by_model = by_model.reshape(len(by_model), -1)
    weights = np.linalg.lstsq(by_model @ by_model.T, by_model @ errors[:, is_active].ravel(), rcond=1e-10)[0]
    return np.kron(weights[:, None], np.diag(is_active))
