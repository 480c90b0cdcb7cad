"""Removal curves: how the output falls as features are removed in some order.

A ranking is given as each feature's place, 0 for the one that is removed first. A curve holds the drop
f(x) - f(x without the first j) for j = 0 to d.
"""

import numpy as np

from xstab.game import Game, mask_keys


class Removal:
    """A game's values, against at most `max_rows` of its background. All masks meet the same rows."""

    def __init__(self, game: Game, max_rows: int, rng: np.random.Generator) -> None:
        self.game = game
        self.rows: np.ndarray | None = None
        self.queries_per_mask = min(game.features.rows_per_mask, max_rows)
        if game.features.rows_per_mask > max_rows:
            weights = game.features.row_weights
            chances = None if weights is None else weights / weights.sum()
            self.rows = rng.choice(game.features.rows_per_mask, max_rows, replace=weights is not None, p=chances)

    def __call__(self, masks: np.ndarray) -> np.ndarray:
        """The value of each mask. The features are on the last axis."""
        flat = masks.reshape(-1, masks.shape[-1])
        if self.rows is None:
            return self.game(flat).reshape(masks.shape[:-1])
        _, first, places = np.unique(mask_keys(flat), return_index=True, return_inverse=True)
        by_row = self.game(np.repeat(flat[first], len(self.rows), axis=0), np.tile(self.rows, len(first)))
        return by_row.reshape(len(first), -1).mean(axis=1)[places].reshape(masks.shape[:-1])


def places_of(scores: np.ndarray, tie_breaks: np.ndarray) -> np.ndarray:
    """Highest score first. A feature that is left out counts as 0, and the lower of `tie_breaks` wins a tie."""
    scores, tie_breaks = np.broadcast_arrays(np.nan_to_num(scores), tie_breaks)
    return np.lexsort((tie_breaks, -scores)).argsort(axis=-1)


def both_ways(removal: Removal, places: np.ndarray, counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each ranking's curve and that of its reverse, measured after `counts` removals and straight in between.

    `counts` rises from 0 to the number of features.
    """
    n_features = places.shape[1]
    rankings = np.concatenate([places, n_features - 1 - places])
    values = removal(rankings[:, None, :] >= counts[:, None])
    every_count = np.arange(n_features + 1)
    curves = np.array([np.interp(every_count, counts, row[0] - row) for row in values])
    return curves[: len(places)], curves[len(places) :]


def aopc(curves: np.ndarray) -> np.ndarray:
    return curves[..., 1:].mean(axis=-1)


def summaries(best_first: np.ndarray, worst_first: np.ndarray, k: int) -> dict[str, np.ndarray]:
    """The measures that follow from the two curves. Removing all but the top k leaves the top k alone."""
    return {
        "comprehensiveness": best_first[..., k],
        "sufficiency": worst_first[..., -1 - k],
        "aopc": aopc(best_first),
    }
