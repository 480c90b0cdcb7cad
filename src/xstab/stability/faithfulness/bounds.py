"""The least and the greatest AOPC that any order of removal reaches (Edin et al.)."""

from typing import NamedTuple

import numpy as np

from xstab.game import mask_keys
from xstab.stability.faithfulness.curves import Values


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
