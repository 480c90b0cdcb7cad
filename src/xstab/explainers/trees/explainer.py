"""The explainer for tree ensembles."""

from dataclasses import dataclass

import numpy as np

from xstab._utils.tables import Table
from xstab.explainers.protocol import Estimate
from xstab.explainers.trees.forest import UnreadableTrees
from xstab.explainers.whole_tables import TableExplainer, TableScores
from xstab.features import Features
from xstab.game import Game
from xstab.models import Predictor


@dataclass(frozen=True)
class TreeShap(TableExplainer):
    """Exact Shapley values of a tree ensemble's raw output, over the whole background.

    It reads XGBoost, LightGBM, CatBoost and scikit-learn's trees, forests and gradient boosting, through pipelines and
    searches, and bags, votes and lists of them whose output is a sum. It is the default for those. The players are
    your features, so a one-hot block or a group is exact. Scores are in log-odds for boosting with two classes and in
    probability for forests; the result's `scale` says which.

    Each call checks that the scores add up to the model's output, and raises a ValueError if they do not.

    Examples
    --------
    >>> import xstab
    >>> from sklearn.tree import DecisionTreeRegressor
    >>> X = [[0, 0], [0, 1], [1, 0], [1, 1]]
    >>> model = DecisionTreeRegressor().fit(X, [0, 0, 0, 8])
    >>> xstab.explain(model, [1, 1], TreeShap(), background=X).values.round(6)
    array([3., 3.])
    """

    def suits(self, predictor: Predictor, features: Features) -> bool:
        """Whether it gives exact values for this model and input, as tried on a few rows of the background."""
        if predictor.estimator is None or features.background is None:
            return False
        from xstab.explainers.trees import fitted  # It loads much of scikit-learn.

        try:
            fitted.scores_by_background_row(predictor, features.with_rows(fitted.sample_of(features.rows_per_mask)), 0)
        except UnreadableTrees:
            return False
        return True

    def explain(self, game: Game, rng: np.random.Generator) -> Estimate:
        """The scores of one row, and how they vary from one row of the background to the next."""
        from xstab.explainers.trees import fitted

        game.require_background()
        by_row = fitted.scores_by_background_row(game.predictor, game.features, game.label)
        weights = game.features.row_weights
        return Estimate.exact(np.average(by_row.values, axis=0, weights=weights))._replace(
            scale=by_row.scale,
            baseline=float(np.average(by_row.baselines, weights=weights)),
            row_spread=by_row.values.std(axis=0, ddof=1) if len(by_row.values) > 1 else None,
        )

    def explain_table(self, predictor: Predictor, features: Features, rows: Table, labels: np.ndarray) -> TableScores:
        """The scores of `rows`, each for the column of the outputs in `labels`."""
        from xstab.explainers.trees import fitted

        Game(predictor, features, 0).require_background()
        return fitted.table_scores(predictor, features, rows, labels)
