"""Whose change it is: split the squared change under input noise and a new seed into the model's and the explainer's.

Let f_s and g_s be the scores of the clean and the perturbed model under seed s, and d_s = g_s - f_s. For
s ≠ t, d_s · d_t estimates without bias the squared change that is left when sampling error is averaged
away: the systematic part. The rest of |g_t - f_s|² is the variance of f plus that of g: the sampling part.
With the seed held fixed, the rest of |d_s|² is the variance of d.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from xstab.audit.estimate import Draws, Estimates
from xstab.audit.records import Condition, Runs, Scores
from xstab.metrics.pooling import Pooled, pooled_part

# Methods weigh features differently, so one is at fault only if it moves this many times as far as Shapley values.
_FAR_MORE = 2
_UNKNOWN = Pooled(np.nan, np.nan, np.nan)


class Shares(NamedTuple):
    """Of the squared change. The model's, the method's and that of sampling sum to 1."""

    model: Pooled = _UNKNOWN
    method: float = np.nan
    sampling: float = np.nan
    #: The model's, when the clean and the perturbed run use the same seed.
    fixed_seed: Pooled = _UNKNOWN
    #: The change of the edited features' scores, which is no part of any figure, and their share of the squared size.
    edited_change: float = np.nan
    edited_share: float = np.nan


class _Squares(NamedTuple):
    """By (draw, explainer), or with a further axis for the feature. Each draw is weighted by its share of its input."""

    systematic: np.ndarray
    sampling: np.ndarray
    fixed_seed: np.ndarray
    size: np.ndarray
    edited_change: np.ndarray
    edited_size: np.ndarray


class Split:
    """The parts of the change under one level of the input noise."""

    def __init__(self, estimates: Estimates, condition: Condition) -> None:
        self._estimates = estimates
        self._condition = condition
        self._inputs, self._squares = self._summed(of_reference=False)
        self._reference_inputs, self._reference = self._summed(of_reference=True)

    def shares(self, e: int, inputs: Sequence[int] | None = None) -> Shares:
        chosen = slice(None) if inputs is None else np.isin(self._inputs, inputs)
        squares = _Squares(*(values[chosen, e] for values in self._squares))
        size = squares.size.sum()
        if not size:
            return Shares()
        model = squares.systematic
        if not self._estimates.settings.is_linear[e] and np.array_equal(self._inputs, self._reference_inputs):
            reference = _Squares(*(values[chosen, 0] for values in self._reference))
            shown = reference.systematic * size / (reference.size.sum() or 1)
            if model.sum() > _FAR_MORE**2 * shown.sum():
                model = shown
        whole = squares.systematic + squares.sampling
        model_share = pooled_part(model, whole)
        method = np.clip((squares.systematic - model).sum() / (whole.sum() or 1), 0, 1 - model_share.value)
        return Shares(
            model=model_share,
            method=float(method),
            sampling=float(1 - model_share.value - method),
            fixed_seed=pooled_part(model, squares.systematic + squares.fixed_seed),
            edited_change=float(np.sqrt(squares.edited_change.sum() / size)),
            edited_share=float(squares.edited_size.sum() / size),
        )

    def movements(self) -> Iterator[tuple[int, np.ndarray]]:
        """For each input that has draws: the root mean square systematic change, by (explainer, feature)."""
        for start, scores, runs in self._estimates.runs(self._condition):
            draws, squares = _squares(scores, runs)
            sums = np.zeros((len(scores.clean), *squares.systematic.shape[1:]))
            np.add.at(sums, draws.inputs, squares.systematic)
            yield from ((start + i, np.sqrt(sums[i].clip(min=0))) for i in np.unique(draws.inputs).tolist())

    def _summed(self, *, of_reference: bool) -> tuple[np.ndarray, _Squares]:
        """Each draw's input, and its squares summed over the features."""
        estimates = self._estimates
        inputs = [np.empty(0, int)]
        parts = [np.empty((len(_Squares._fields), 0, 1 if of_reference else len(estimates.explainers)))]
        for start, scores, runs in estimates.runs(self._condition, of_reference=of_reference):
            draws, by_feature = _squares(scores, runs)
            squares = _Squares(*np.sum(by_feature, axis=3))
            if not of_reference:  # What a random model adds to every comparison is the model's part.
                by_model = estimates.model_sampling[start + draws.inputs] * draws.weights[:, None]
                squares = squares._replace(
                    systematic=squares.systematic + by_model,
                    sampling=squares.sampling - by_model,
                    fixed_seed=squares.fixed_seed - by_model,
                )
            inputs.append(start + draws.inputs)
            parts.append(np.array(squares))
        return np.concatenate(inputs), _Squares(*np.concatenate(parts, axis=1))


def _squares(scores: Scores, runs: Runs) -> tuple[Draws, _Squares]:
    """By (draw, explainer, feature). A feature that an explainer left out counts as 0."""
    f, g = np.nan_to_num(scores.before_and_after(runs))
    draws = Draws(runs)
    _, branch = np.unique(draws.of_run * (runs.branches.max() + 1) + runs.branches, return_inverse=True)
    n_seeds = np.bincount(branch)[branch, None, None]

    def mean(values: np.ndarray) -> np.ndarray:
        """Over the seeds of each run's branch."""
        sums = np.zeros((branch.max() + 1, *values.shape[1:]))
        np.add.at(sums, branch, values)
        return sums[branch] / n_seeds

    def variance(values: np.ndarray) -> np.ndarray:
        return mean((values - mean(values)) ** 2) * n_seeds / np.maximum(n_seeds - 1, 1)

    clean = np.nan_to_num(scores.clean)
    var_clean = np.var(clean - clean[:, :, :1], axis=2, ddof=1)  # The shift makes equal runs give exactly 0.
    var_d = variance(g - f)
    squares = _Squares(
        systematic=draws.mean(mean(g - f) ** 2 - var_d / n_seeds),
        sampling=2 * var_clean[draws.inputs] + draws.mean(variance(g) - variance(f)),
        fixed_seed=draws.mean(var_d),
        size=np.mean(clean**2, axis=2)[draws.inputs],
        edited_change=draws.mean((np.nan_to_num(runs.scores) - g) ** 2),
        edited_size=draws.mean(f**2 * runs.edited[:, None]),
    )
    return draws, _Squares(*(values * draws.weights[:, None, None] for values in squares))
