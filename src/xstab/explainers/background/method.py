"""The explainer, and which of its designs a budget pays for."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from xstab.explainers.background.by_row import EveryMaskDesign, ShuffledDesign
from xstab.explainers.background.walk_design import MIN_WALKS, WalkDesign
from xstab.explainers.background.walks import Walks
from xstab.explainers.design import Sampler, check_budget, largest_budget
from xstab.explainers.kernel import draw_design
from xstab.explainers.protocol import Design
from xstab.features import Features
from xstab.game import Game

# At 30 features, two seeds then differ by about 5% even on a saturated logistic regression.
QUERIES_A_FEATURE = 1600
MOST_QUERIES = 48_000
DEFAULT_WALKS = 200  # If that is more.
# With fewer masks a feature for each row, a regression's small bias would outlast the average over the rows.
AMPLE_MASKS_A_FEATURE = 10


@dataclass(frozen=True)
class BackgroundShapley(Sampler):
    """Shapley values against a background of any size, at the cost of a few rows.

    Each background row gets masks of its own, so that their errors cancel. Where the budget pays for ten masks a
    feature against every row, each row has a Kernel SHAP regression. Otherwise rows are sampled, and each is walked
    to the explained one along a random order of the features and along its reverse. Additive models that mimic the
    real one are then walked over the whole table, at no query, and correct for the luck of the sample.

    The errors cover the choice of both rows and masks. It is the default for most tables.

    Parameters
    ----------
    n_samples : int, optional
        The most model queries. The default is 1,600 a feature, up to 48,000 or 400 a feature if that is more. Where
        it pays for every mask against every row, the values are exact.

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
        default = max(min(QUERIES_A_FEATURE * n_features, MOST_QUERIES), _queries_for(DEFAULT_WALKS, n_features))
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
        """For walks, this queries the clean game to fit the controls that all solves share."""
        game.require_background()
        d = game.n_features
        self.validate(d)
        if self.is_seedless(game):
            return self.limit(game)
        masks_a_row = self.budget(d) // game.features.rows_per_mask
        if masks_a_row >= AMPLE_MASKS_A_FEATURE * d:
            for_masks, for_shuffles = rng.spawn(2)
            return ShuffledDesign(draw_design(d, masks_a_row // 2 - 1, for_masks), game.features, for_shuffles)
        return WalkDesign(Walks.draw(game.features, (self.budget(d) - 1) // (2 * d - 1), rng), game, rng)

    def limit(self, game: Game) -> Design:
        """Every mask against every row."""
        return EveryMaskDesign(game.features)


def _queries_for(n_walks: int, n_features: int) -> int:
    return n_walks * (2 * n_features - 1) + 1


def _cost_of_all(features: Features) -> int:
    return 2 ** len(features.names) * features.rows_per_mask
