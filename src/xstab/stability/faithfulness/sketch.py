"""Faithfulness from a few masks, as an audit records it for each input."""

import numpy as np

from xstab.game import Game
from xstab.stability.faithfulness.curves import Removal, aopc, both_ways, places_of, summaries

# The error from sampling the background averages out over an audit's inputs.
_MOST_ROWS = 8
# A ranking is set against at least two random ones and their reverses. More than eight add little.
_FEWEST_RANDOM = 2
_MOST_RANDOM = 8
# Areas closer than this share of the largest drop differ by a network's round-off alone.
_TIE = 1e-5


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
    counts = _counts(n_features, k, masks_a_curve)
    affordable = (max_masks - 2) // (2 * max(len(counts) - 2, 1)) - 1
    n_random = int(np.clip(affordable, _FEWEST_RANDOM, _MOST_RANDOM))

    removal = Removal(game, max_rows, rng)
    places = places_of(scores, rng.random(n_features))
    random_places = rng.random((n_random, n_features)).argsort(axis=1)
    best_first, worst_first = both_ways(removal, np.concatenate([places, random_places]), counts)

    own = slice(len(scores))
    random = slice(len(scores), None)
    gains = aopc(best_first) - aopc(worst_first)
    random_curve = (best_first[random] + worst_first[random]).mean(axis=0) / 2
    figures = summaries(best_first[own], worst_first[own], k)
    for name, value in summaries(random_curve, random_curve, k).items():
        figures[f"random_{name}"] = np.full(len(scores), value)
    figures["faithfulness"] = gains[own]
    figures["beats_random"] = _share_beaten(gains[own], gains[random], _TIE * np.abs(best_first[random]).max())
    return figures


def _counts(n_features: int, k: int, n_inner: int) -> np.ndarray:
    """Where to measure a curve: at both ends, at k and d - k, and at most `n_inner` times in all between the ends."""
    if n_inner >= n_features - 1:
        return np.arange(n_features + 1)
    counts = {0, k, n_features - k, n_features}
    while len(counts) - 2 < n_inner:
        known = np.array(sorted(counts))
        # Curves bend most near their ends, so a gap is measured on a scale that stretches those.
        angles = np.arccos(1 - 2 * known / n_features)
        gap = np.where(np.diff(known) > 1, np.diff(angles), 0).argmax()
        middle = round(n_features * (1 - np.cos(angles[gap : gap + 2].mean())) / 2)
        counts.add(int(np.clip(middle, known[gap] + 1, known[gap + 1] - 1)))
    return np.array(sorted(counts))


def _share_beaten(gains: np.ndarray, random_gains: np.ndarray, tie: float) -> np.ndarray:
    leads = gains[:, None] - np.concatenate([random_gains, -random_gains])  # A reversed ranking's gain is negated.
    decided = (np.abs(leads) > tie).sum(axis=1)
    return np.where(decided, (leads > tie).sum(axis=1) / np.maximum(decided, 1), np.nan)
