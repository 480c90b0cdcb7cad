"""The choice of background rows."""

import math

import numpy as np

from xstab.game import Game, Shortcut
from xstab.noise.sources.protocol import Source

# A third of n rows lies as far from all n as another sample of n would: 1/(n/3) - 1/n = 2/n.
_PARTS = 3


class BackgroundResampling(Source):
    """Stands in for another background of the same size by a random third of this one, which needs no new query."""

    name = "background"
    remedy = "Use more background rows."
    n_draws = 12
    shares_draws = True

    def applies_to(self, game: Game) -> bool:
        # Weighted rows are a summary, such as cluster centres, and not a sample.
        return game.features.rows_per_mask >= _PARTS and game.features.row_weights is None

    def perturb(self, game: Game, draw: int, rng: np.random.Generator) -> Game:
        n_rows = game.features.rows_per_mask
        rows = np.sort(rng.choice(n_rows, _size_of_third(n_rows, rng), replace=False))
        shortcut = Shortcut(game, row_weights=np.bincount(rows, minlength=n_rows) / len(rows))
        return Game(game.predictor, game.features.with_rows(rows), game.label, shortcut)


def _size_of_third(n_rows: int, rng: np.random.Generator) -> int:
    """Round up or down at random, so that the mean of 1 / size is exactly 3 / n_rows."""
    fewer = n_rows // _PARTS
    more = math.ceil(n_rows / _PARTS)
    if fewer == more:
        return fewer
    chance_of_fewer = (_PARTS / n_rows - 1 / more) / (1 / fewer - 1 / more)
    return fewer if rng.random() < chance_of_fewer else more
