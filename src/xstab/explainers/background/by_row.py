"""Designs for a background so small that each of its rows can have an explanation of its own."""

from __future__ import annotations

import numpy as np

from xstab.explainers.design import ExactDesign, effective_count
from xstab.explainers.kernel import KernelDesign
from xstab.explainers.protocol import Design, Estimate
from xstab.features import Features


def _shares(row_weights: np.ndarray | None, n_rows: int) -> np.ndarray:
    return np.full(n_rows, 1 / n_rows) if row_weights is None else row_weights / row_weights.sum()


class EveryMaskDesign(Design):
    """Every mask against every row, each named, since a game's own average stops at a sample of a large table."""

    def __init__(self, features: Features) -> None:
        self._exact = ExactDesign(len(features.names))
        self._shares = _shares(features.row_weights, features.rows_per_mask)
        self.masks = np.repeat(self._exact.masks, features.rows_per_mask, axis=0)
        self.rows = np.tile(np.arange(features.rows_per_mask), len(self._exact.masks))

    def scores_only(self, values: np.ndarray, row_weights: np.ndarray | None = None) -> np.ndarray:
        shares = self._shares if row_weights is None else row_weights
        return self._exact.solve(values.reshape(-1, len(shares)) @ shares).values

    def solve(self, values: np.ndarray) -> Estimate:
        by_row = values.reshape(-1, len(self._shares))
        scores = self._exact.scores_by_game(by_row)
        return Estimate.exact(scores @ self._shares)._replace(
            baseline=float(by_row[0] @ self._shares),
            row_spread=scores.std(axis=1, ddof=1) if len(self._shares) > 1 else None,
        )


class ShuffledDesign(Design):
    """One Kernel SHAP design, with its features shuffled anew for each row.

    Shared masks would err alike on every row. Shuffled ones err independently, and one regression still serves all.
    """

    def __init__(self, kernel: KernelDesign, features: Features, rng: np.random.Generator) -> None:
        n_rows = features.rows_per_mask
        n_masks, d = kernel.masks.shape
        self._kernel = kernel
        self._shares = _shares(features.row_weights, n_rows)
        #: For each row, the kernel's column that each feature takes.
        self._columns = rng.random((n_rows, d)).argsort(axis=1)
        self.masks = np.concatenate([kernel.masks.take(columns, axis=1) for columns in self._columns])
        self.rows = np.repeat(np.arange(n_rows), n_masks)

    def scores_only(self, values: np.ndarray, row_weights: np.ndarray | None = None) -> np.ndarray:
        shuffled = self._kernel.scores_by_game(values.reshape(len(self._shares), -1).T).T
        return (self._shares if row_weights is None else row_weights) @ np.take_along_axis(shuffled, self._columns, 1)

    def solve(self, values: np.ndarray) -> Estimate:
        by_row = values.reshape(len(self._shares), -1)
        scores = np.empty(self._columns.shape)
        variances = np.empty_like(scores)
        d = self.masks.shape[1]
        covariance = np.zeros((d, d))
        squares = []
        for row, (share, columns) in enumerate(zip(self._shares, self._columns, strict=True)):
            own = self._kernel.solve(by_row[row])
            own_covariance = (own.factor @ own.factor.T)[np.ix_(columns, columns)]
            scores[row] = own.values[columns]
            variances[row] = own_covariance.diagonal()
            covariance += share**2 * own_covariance
            squares.append(share**2 * np.einsum("ij,ij->j", own.factor, own.factor))
        estimate = Estimate.from_covariance(self._shares @ scores, covariance, effective_count(np.concatenate(squares)))
        return estimate._replace(baseline=float(self._shares @ by_row[:, 0]), row_spread=_spread(scores, variances))

    def condition_number(self) -> float:
        return self._kernel.condition_number()


def _spread(scores: np.ndarray, variances: np.ndarray) -> np.ndarray | None:
    """The standard deviation from row to row, less the part that the masks add."""
    if len(scores) == 1:
        return None
    return np.sqrt((scores.var(axis=0, ddof=1) - variances.mean(axis=0)).clip(min=0))
