"""`TreeShap`: from games and tables to the trees behind them."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from xstab._utils.tables import Table
from xstab.explainers.protocol import Estimate
from xstab.explainers.whole_tables import TableExplainer, TableScores
from xstab.features import Features
from xstab.game import Game
from xstab.models import Predictor


class UnreadableTrees(ValueError):
    """The model is not a sum of trees that `TreeShap` can read."""


@dataclass(frozen=True)
class TreeShap(TableExplainer):
    """Exact Shapley values of a tree ensemble's raw output, over the whole background.

    Examples
    --------
    >>> TreeShap().name
    'TreeShap()'
    """

    def suits(self, predictor: Predictor, features: Features) -> bool:
        """Whether it gives exact values for this model and input."""
        if predictor.estimator is None or features.background is None:
            return False
        try:
            self.explain_table(predictor, features, features.original(), np.zeros(1, int))
        except UnreadableTrees:
            return False
        return True

    def explain_table(self, predictor: Predictor, features: Features, rows: Table, labels: np.ndarray) -> TableScores:
        """The scores of `rows`, each for the column of the outputs in `labels`."""
        from xstab.explainers.trees import batches  # It loads much of scikit-learn.

        Game(predictor, features, 0).require_background()
        values = np.empty((len(rows), len(features.names)))
        baselines = np.empty(len(rows))
        try:
            for label in np.unique(labels).tolist():
                chosen = np.flatnonzero(labels == label)
                trees = batches._trees_of(Game(predictor, features, label), features.background, "raw")
                scores = trees.scores(rows.take(chosen, axis=0), batches._background(features))
                values[chosen] = batches._summed(scores, trees.lineages, features)
                baselines[chosen] = scores.baselines
        except (TypeError, ValueError) as error:
            raise UnreadableTrees(str(error)) from error
        return TableScores(values, baselines, trees.scale)


def explain_one(game: Game, model_output: str) -> Estimate:
    from xstab.explainers.trees import batches

    return batches.explain_one(game, model_output)


def explain_many(games: Sequence[Game], model_output: str) -> list[Estimate]:
    from xstab.explainers.trees import batches

    return batches.explain_many(games, model_output)
