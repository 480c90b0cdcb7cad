"""Any function as an explainer."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd

from xstab._types import Attributions, Input
from xstab.explainers.foreign import placed
from xstab.explainers.protocol import Estimate, Explainer
from xstab.features import Features
from xstab.game import Game
from xstab.models.frameworks.torch import lent


@dataclass(frozen=True)
class FunctionExplainer(Explainer):
    """Runs ``function(predict_proba, x, label, rng) -> attributions``. `given` is the user's own form of `x`.

    A function that requires the keyword ``frame`` also gets the input as the model does: for a row, a table of one
    row with the columns' dtypes.
    """

    function: Callable[..., Attributions]
    given: Input = None

    averages_background = False

    @property
    def name(self) -> str:
        function = getattr(self.function, "func", self.function)
        return getattr(function, "__name__", type(function).__name__)

    def fingerprint(self) -> object:
        return self.function

    def explain(self, game: Game, rng: np.random.Generator) -> Estimate:
        x = _in_order(self.given, game.features)
        extras = {"frame": game.features.original()} if _requires_frame(self.function) else {}
        # A gradient method uses the torch module directly, so eval mode and embedding noise stay on throughout.
        with lent(game.predictor) as predictor:
            attributions = self.function(predictor, x, game.label, rng, **extras)
        scores = placed(game, attributions)
        return Estimate.without_errors(scores.values)._replace(scale=scores.scale)


def _requires_frame(function: Callable[..., Attributions]) -> bool:
    parameter = inspect.signature(function).parameters.get("frame")
    return parameter is not None and parameter.kind is parameter.KEYWORD_ONLY and parameter.default is parameter.empty


def _in_order(x: Input, features: Features) -> Input:
    """The user's own `x`, unless its columns are in another order than the scores that the function must return."""
    if isinstance(x, pd.DataFrame) and set(map(str, x.columns)) == set(features.names):
        return x.iloc[:, pd.Index(map(str, x.columns)).get_indexer(features.names)]
    columns = x.keys() if isinstance(x, pd.Series | Mapping) else getattr(x, "columns", features.names)
    return x if x is not None and tuple(map(str, columns)) == features.names else features.x
