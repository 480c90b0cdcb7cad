"""From the values along walks to scores, with errors that cover the choice of rows and of orders."""

from __future__ import annotations

import numpy as np

from xstab._utils.compiled import one_thread
from xstab.explainers.background.controls import controls_for
from xstab.explainers.background.walks import RowAverage, Walks
from xstab.explainers.design import effective_count, unseen_step_variance
from xstab.explainers.protocol import Design, Estimate
from xstab.game import Game

MIN_WALKS = 4  # Fewer say next to nothing of their own error.


class WalkDesign(Design):
    """Rows of `masks`: everything, then each walk's steps. The controls are fitted once, to the clean `game`."""

    def __init__(self, walks: Walks, game: Game, rng: np.random.Generator) -> None:
        steps = walks.masks()
        d = steps.shape[2]
        self.masks = np.concatenate([np.ones((1, d), bool), steps.reshape(-1, d)])
        self.rows = np.r_[0, np.repeat(walks.rows, steps.shape[1])]
        self._walks = walks
        self._average = RowAverage(walks.rows, game.features)
        values = game(self.masks, self.rows)[1:].reshape(len(steps), -1)
        with one_thread():
            self._controls = controls_for(game.features, walks, values, rng)

    def scores_only(self, values: np.ndarray, row_weights: np.ndarray | None = None) -> np.ndarray:
        scores = self.solve(values).values
        if row_weights is None:
            return scores
        contributions = self._walks.contributions(values[1:].reshape(len(self._walks.rows), -1), values[0])
        return scores + self._average.shift(contributions, row_weights)

    @one_thread()
    def solve(self, values: np.ndarray) -> Estimate:
        n, d = self._walks.places.shape
        contributions = self._walks.contributions(values[1:].reshape(n, -1), values[0])
        scores = self._average.mean(contributions)
        errors = self._average.errors(contributions)
        covariance = np.zeros((d, d))
        if self._controls is not None:
            control_errors = self._average.errors(self._controls.on_walks)
            weights = _control_weights(errors, control_errors)
            scores += (self._controls.mean - self._average.mean(self._controls.on_walks)) @ weights
            errors -= control_errors @ weights
            covariance += weights.T @ self._controls.covariance @ weights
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
