"""Faithfulness from a few masks, as an audit records it for each input."""

import numpy as np

from xstab.game import Game
from xstab.stability.faithfulness.curves import Removal, both_ways, counts_for, places_of, random_places

# The error from sampling the background averages out over an audit's inputs.
_MOST_ROWS = 8
# A ranking is set against at least two random ones and their reverses. More than eight add little.
_FEWEST_RANDOM = 2
_MOST_RANDOM = 8


def for_audit(
    game: Game, scores: np.ndarray, k: int, rng: np.random.Generator, max_masks: int, *, max_rows: int = _MOST_ROWS
) -> dict[str, np.ndarray]:
    """By name, one value for each row of `scores`. It is empty if features cannot be removed.

    `max_masks`, of at least 14, covers the random rankings and one explainer. Each further explainer adds at most a
    third of it, so that none's figures depend on the others. A mask costs at most `max_rows` queries.

    ``faithfulness`` is the AOPC of the ranking less that of its reverse, which is 0 on average for random rankings.
    ``beats_random`` is the share of random rankings with a lower one, and NaN if the order makes no difference.
    """
    if not game.features.can_remove:
        return {}
    n_features = game.n_features
    k = min(k, n_features)
    masks_a_curve = (max_masks - 2) // (2 * (1 + _FEWEST_RANDOM))  # All curves share their two ends.
    counts = counts_for(n_features, k, masks_a_curve)
    affordable = (max_masks - 2) // (2 * max(len(counts) - 2, 1)) - 1
    n_random = int(np.clip(affordable, _FEWEST_RANDOM, _MOST_RANDOM))

    removal = Removal(game, max_rows, rng)
    places = places_of(scores, rng.random(n_features))
    curves = both_ways(removal, np.concatenate([places, random_places(n_random, n_features, rng)]), counts)
    own = curves.part(slice(len(scores)))
    random = curves.part(slice(len(scores), None))

    figures = own.summaries(k) | {"faithfulness": own.gains, "beats_random": own.share_beaten(random)}
    for name, value in random.pooled().summaries(k).items():
        figures[f"random_{name}"] = np.repeat(value, len(scores))
    return figures
