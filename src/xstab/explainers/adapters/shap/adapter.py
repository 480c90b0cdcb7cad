"""The shap package as an explainer."""

from collections.abc import Sequence

import numpy as np
from scipy import special

from xstab._utils.checks import one_of, require, whole_number
from xstab.explainers.adapters.base import Adapter, seeded
from xstab.explainers.adapters.shap import masks
from xstab.explainers.design import check_budget, with_exact_ties
from xstab.explainers.protocol import Estimate
from xstab.features import Features
from xstab.game import Game
from xstab.metrics.scores import LOG_ODDS

_TREE = "tree"
_TREE_OPTIONS = {"model_output": ("raw", "probability")}


class ShapAdapter(Adapter):
    """Runs one of the shap package's explainers on xstab's features.

    "tree" is TreeSHAP, for scikit-learn's trees, XGBoost, LightGBM and CatBoost, bare or in a pipeline. Encoded
    columns are summed back to your own, and the scores speak for the explained class. Every row of the background
    counts; without one the values are path-dependent.

    The other algorithms see the mask as their input, so they work on any model and input. Feature selection is off
    (``l1_reg=False``) unless asked for.

    Parameters
    ----------
    algorithm : {"kernel", "sampling", "permutation", "partition", "tree"}
        "partition" gives Owen values, not Shapley values, on a balanced tree over neighbouring features.
    n_samples : int, optional
        The most masks that shap may evaluate. "tree" evaluates none.
    **shap_options
        ``l1_reg`` and ``link`` for "kernel", ``min_samples_per_feature`` for "sampling", ``fixed_context``
        for "partition". For "tree", ``model_output`` is "raw" (log-odds for boosting; the default) or "probability".

    Examples
    --------
    >>> ShapAdapter("tree", model_output="raw")
    ShapAdapter(algorithm='tree', model_output='raw')
    """

    def __init__(self, algorithm: str = "kernel", n_samples: int | None = None, **shap_options: object) -> None:
        self.algorithm = one_of("algorithm", algorithm, [*masks.ALGORITHMS, _TREE])
        allowed = _TREE_OPTIONS if self.reads_estimator else masks.ALGORITHMS[algorithm].options
        super().__init__(n_samples, shap_options, allowed)
        self.averages_background = not self.reads_estimator
        whole_number("min_samples_per_feature", shap_options.get("min_samples_per_feature", 2), 2)
        if self.reads_estimator and n_samples is not None:
            raise ValueError('ShapAdapter("tree") is exact and draws no samples. Leave n_samples out.')

    @property
    def reads_estimator(self) -> bool:
        """Whether it reads the fitted model instead of asking it, so that output noise cannot reach it."""
        return self.algorithm == _TREE

    def minimum(self, n_features: int) -> int:
        """The least `n_samples` at which shap's answer is determined, or for "partition" can reach every feature."""
        return 0 if self.reads_estimator else masks.ALGORITHMS[self.algorithm].minimum(n_features)

    def budget(self, n_features: int) -> float:  # type: ignore[override]
        """`n_samples`, or a default that grows with the number of features. It is NaN for "tree"."""
        if self.reads_estimator:
            return np.nan
        return self.n_samples or max(super().budget(n_features), self.minimum(n_features))

    def cost(self, features: Features) -> float:
        """The most queries that one explanation makes."""
        return 0 if self.reads_estimator else super().cost(features)

    def validate(self, n_features: int) -> None:
        """Refuse a budget that does not suit this many features."""
        if not self.reads_estimator:
            check_budget(self, n_features, int(self.budget(n_features)), self.minimum(n_features))

    def is_seedless(self, game: Game) -> bool:
        """Whether every seed is known to give the same scores."""
        return self.reads_estimator

    def explain(self, game: Game, rng: np.random.Generator) -> Estimate:
        """One score for each of the game's features."""
        if self.reads_estimator:
            from xstab.explainers import trees  # It loads much of scikit-learn.

            return trees.explain_one(game, self._model_output)
        return self._explain_by_masks(game, rng)

    def explain_many(self, games: Sequence[Game], rngs: Sequence[np.random.Generator]) -> list[Estimate]:
        """What `explain` gives for each game. "tree" takes the games of one model and background in one call."""
        if self.reads_estimator:
            from xstab.explainers import trees

            return trees.explain_many(games, self._model_output)
        return [self._explain_by_masks(game, rng) for game, rng in zip(games, rngs, strict=True)]

    def _explain_by_masks(self, game: Game, rng: np.random.Generator) -> Estimate:
        shap = require("shap", "shap")
        d = game.n_features
        budget = int(self.budget(d))
        self.validate(d)
        in_log_odds = self.options.get("link") == "logit"
        largest = 0.0
        baseline = np.nan

        def value(kept: np.ndarray) -> np.ndarray:
            nonlocal largest, baseline
            values = game(kept > 0.5)
            largest = max(largest, np.abs(values).max(initial=0))
            if in_log_odds and ((values <= 0) | (values >= 1)).any():
                raise ValueError('link="logit" needs probabilities strictly between 0 and 1. Leave the option out.')
            if (empty := ~kept.any(axis=1)).any():
                baseline = float(values[empty][0])
            return values

        run = masks.kernel if d == 1 else masks.ALGORITHMS[self.algorithm].run  # shap's maskers fail on one feature.
        with seeded(rng):
            scores = np.asarray(run(shap, value, d, budget, self.options), float).reshape(d)
        if not np.isfinite(scores).all():
            raise ValueError(f"shap returned NaN or infinity for {self!r}. Raise n_samples, or leave the options out.")
        estimate = Estimate.without_errors(with_exact_ties(scores, largest))
        if in_log_odds:
            return estimate._replace(scale=LOG_ODDS, baseline=float(special.logit(baseline)))
        return estimate._replace(baseline=baseline)

    @property
    def _model_output(self) -> str:
        return str(self.options.get("model_output", "raw"))

    def _settings(self) -> dict[str, object]:
        return {"algorithm": self.algorithm, **super()._settings()}
