"""Any function as an explainer."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd

from xstab._types import Attributions, Input
from xstab.explainers.foreign import scores_for
from xstab.explainers.protocol import Estimate, Explainer
from xstab.features import Features
from xstab.game import Game
from xstab.models.frameworks.torch import lent


@dataclass(frozen=True)
class FunctionExplainer(Explainer):
    """Runs ``function(predict_proba, x, label, rng) -> attributions``. `given` is the user's own form of `x`."""

    function: Callable[..., Attributions]
    given: Input = None

    @property
    def name(self) -> str:
        function = getattr(self.function, "func", self.function)
        return getattr(function, "__name__", type(function).__name__)

    def fingerprint(self) -> object:
        return self.function

    def explain(self, game: Game, rng: np.random.Generator) -> Estimate:
        # A gradient method uses the torch module directly, so evaluation mode and embedding noise stay on for the whole call.
        with lent(game.predictor) as predictor:
            attributions = self.function(predictor, _in_order(self.given, game.features), game.label, rng)
        return Estimate.without_errors(scores_for(game, attributions))


def _in_order(x: Input, features: Features) -> Input:
    """The user's own `x`, unless its columns are in another order than the scores that the function must return."""
    if isinstance(x, pd.DataFrame) and set(map(str, x.columns)) == set(features.names):
        return x.iloc[:, pd.Index(map(str, x.columns)).get_indexer(features.names)]
    columns = x.keys() if isinstance(x, pd.Series | Mapping) else getattr(x, "columns", features.names)
    return x if x is not None and tuple(map(str, columns)) == features.names else features.x
