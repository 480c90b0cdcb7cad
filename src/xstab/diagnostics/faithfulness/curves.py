"""Removal curves: how the output falls as features are removed in some order.

A ranking is given as each feature's place, 0 for the one that is removed first. A curve holds the drop
f(x) - f(x without the first j) for j = 0 to d.
"""

from __future__ import annotations

from collections.abc import Callable
from copy import copy
from typing import NamedTuple, TypeAlias

import numpy as np

from xstab.game import Game, mask_keys

#: From masks, one a row, to the explained output under each.
Values: TypeAlias = Callable[[np.ndarray], np.ndarray]
# Areas closer than this share of the largest drop differ by a network's round-off alone.
_TIE = 1e-5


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

    def of(self, game: Game) -> Removal:
        """Another game's values against the same rows."""
        other = copy(self)
        other.game = game
        return other

    def __call__(self, masks: np.ndarray) -> np.ndarray:
        if self.rows is None:
            return self.game(masks)
        _, first, places = np.unique(mask_keys(masks), return_index=True, return_inverse=True)
        by_row = self.game(np.repeat(masks[first], len(self.rows), axis=0), np.tile(self.rows, len(first)))
        return by_row.reshape(len(first), -1).mean(axis=1)[places]


class Curves(NamedTuple):
    """For each of some rankings, its curve and that of its reverse."""

    best_first: np.ndarray
    worst_first: np.ndarray

    def part(self, rankings: slice) -> Curves:
        return Curves(self.best_first[rankings], self.worst_first[rankings])

    def pooled(self) -> Curves:
        """The mean curve of random rankings, whose reverses are as random as they are."""
        mean = np.concatenate(self).mean(axis=0, keepdims=True)
        return Curves(mean, mean)

    def summaries(self, k: int) -> dict[str, np.ndarray]:
        return {
            "comprehensiveness": self.best_first[:, k],
            "sufficiency": self.worst_first[:, -1 - k],  # Removing all but the top k leaves those alone.
            "aopc": self.best_first[:, 1:].mean(axis=1),
        }

    @property
    def gains(self) -> np.ndarray:
        """Each ranking's AOPC less that of its reverse. For random rankings it is 0 on average."""
        return (self.best_first - self.worst_first)[:, 1:].mean(axis=1)

    def share_beaten(self, random: Curves) -> np.ndarray:
        """The share of random rankings and their reverses that have a lower gain, ties aside. NaN if all tie."""
        tie = _TIE * np.abs(random).max()
        leads = self.gains[:, None] - np.concatenate([random.gains, -random.gains])
        decided = (np.abs(leads) > tie).sum(axis=1)
        return np.where(decided, (leads > tie).sum(axis=1) / np.maximum(decided, 1), np.nan)


def places_of(scores: np.ndarray, tie_breaks: np.ndarray) -> np.ndarray:
    """Highest score first. A feature that is left out counts as 0, and the lower of `tie_breaks` wins a tie."""
    scores, tie_breaks = np.broadcast_arrays(np.nan_to_num(scores), tie_breaks)
    return np.lexsort((tie_breaks, -scores)).argsort(axis=-1)


def random_places(n_rankings: int, n_features: int, rng: np.random.Generator) -> np.ndarray:
    return rng.random((n_rankings, n_features)).argsort(axis=1)


def both_ways(values: Values, places: np.ndarray, counts: np.ndarray) -> Curves:
    """The curves, measured after each of `counts` removals and straight in between."""
    n_features = places.shape[1]
    rankings = np.concatenate([places, n_features - 1 - places])
    masks = rankings[:, None, :] >= counts[:, None]
    outputs = values(masks.reshape(-1, n_features)).reshape(len(rankings), len(counts))
    curves = np.array([np.interp(np.arange(n_features + 1), counts, row[0] - row) for row in outputs])
    return Curves(curves[: len(places)], curves[len(places) :])


def counts_for(n_features: int, k: int, n_inner: int) -> np.ndarray:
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


class Bounds(NamedTuple):
    least: float
    greatest: float


def exact_bounds(values: np.ndarray) -> Bounds:
    """From the value of every mask, where row i keeps feature j when bit j of i is set."""
    n_features = len(values).bit_length() - 1
    drops = values[-1] - values
    subsets = np.arange(len(values))
    bits = 1 << np.arange(n_features)
    sizes = (subsets[:, None] & bits > 0).sum(axis=1)

    def greatest(gains: np.ndarray) -> float:
        # The best total on the way from each subset down to the empty one.
        totals = gains.copy()
        for size in range(1, n_features + 1):
            layer = subsets[sizes == size, None]
            totals[layer[:, 0]] += np.where(layer & bits, totals[layer ^ bits], -np.inf).max(axis=1)
        return float(totals[-1] / n_features)

    return Bounds(-greatest(-drops), greatest(drops))


def beam_bounds(values: Values, n_features: int, max_masks: int) -> Bounds:
    """The most extreme orders that a beam search finds with about `max_masks` masks. The true bounds may be wider."""
    whole = values(np.ones((1, n_features), bool))[0]
    masks_a_step = max(max_masks // (2 * n_features), 1)
    least = -_greatest_mean(lambda masks: values(masks) - whole, n_features, masks_a_step)
    greatest = _greatest_mean(lambda masks: whole - values(masks), n_features, masks_a_step)
    return Bounds(least, greatest)


def _greatest_mean(gains: Values, n_features: int, masks_a_step: int) -> float:
    beam = np.ones((1, n_features), bool)
    totals = np.zeros(1)
    last_gains = np.zeros(1)
    # What removing each feature did when it was last tried. It picks the moves where not all can be afforded.
    effects = gains(~np.eye(n_features, dtype=bool))
    for _ in range(n_features):
        parents, removed = np.nonzero(beam)
        order = np.lexsort((-effects[removed], parents))  # The beam is sorted, so the best parents come first.
        parents = parents[order]
        removed = removed[order]
        children = beam[parents]
        children[np.arange(len(children)), removed] = False
        tried = np.sort(np.unique(mask_keys(children), return_index=True)[1])[:masks_a_step]

        child_gains = gains(children[tried])
        of_best = parents[tried] == 0
        effects[removed[tried][of_best]] = child_gains[of_best] - last_gains[0]
        child_totals = totals[parents[tried]] + child_gains
        ranked = np.argsort(-child_totals, kind="stable")
        beam = children[tried][ranked]
        totals = child_totals[ranked]
        last_gains = child_gains[ranked]
    return float(totals[0] / n_features)
