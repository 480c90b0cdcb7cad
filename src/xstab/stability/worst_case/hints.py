"""A guess at what each edit does to the scores, from a few queries rather than a whole explanation."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from xstab._seeds import stream
from xstab.game import Game
from xstab.stability.faithfulness.curves import Removal
from xstab.stability.worst_case.edits import Edits

# A hint need only tell large effects from small ones.
_MOST_ROWS = 4
# Beyond this many edits, building their inputs takes longer than the hints are worth.
_MOST_EDITS = 2000
# An edit that did nothing under the few masks may still act under others.
_LEAST_DOUBT = 0.2


class Hints(NamedTuple):
    """How each edit is expected to shift the scores, and the size of the error in that."""

    shifts: np.ndarray  # (edit, feature)
    doubts: np.ndarray  # (edit,)


def hints_for(game: Game, edits: Edits, scores: np.ndarray, max_queries: int, seed: int) -> Hints:
    """Compare the edited game with the clean one, with the edited feature among all, none and half of the others."""
    owners = edits.space.owners
    shifts = np.zeros((len(owners), game.n_features))
    sizes = np.full(len(owners), np.nan)
    if edits.by_feature and game.features.can_remove:
        rng = stream(seed)
        half = rng.permutation(game.n_features) % 2 == 0
        contexts = np.array([np.ones_like(half), np.zeros_like(half), half, ~half])
        clean = Removal(game, _MOST_ROWS, rng)
        if len(contexts) * clean.queries_per_mask * (len(owners) + game.n_features) > max_queries:
            contexts = contexts[:2]  # Better a rough hint for every edit than none for some.
        affordable = min(max_queries // (len(contexts) * clean.queries_per_mask), _MOST_EDITS + game.n_features)
        clean_values: dict[int, np.ndarray] = {}
        for n_done, edit in enumerate(rng.permutation(len(owners)).tolist()):
            if n_done + len(clean_values) + 2 > affordable:
                break
            feature = owners[edit]
            masks = contexts | (np.arange(game.n_features) == feature)
            if feature not in clean_values:
                clean_values[feature] = clean(masks)
            edited = clean.of(replace(game, features=edits.apply(frozenset([edit]))))
            changes = edited(masks) - clean_values[feature]
            shifts[edit] = _shift(changes, feature, scores)
            sizes[edit] = np.sqrt(np.mean(changes**2))

    hinted = ~np.isnan(sizes)
    typical = sizes[hinted].mean() if hinted.any() else 0.0
    typical = typical or np.abs(scores).mean() or 1.0
    return Hints(shifts, np.where(hinted, sizes + _LEAST_DOUBT * typical, typical))


def _shift(changes: np.ndarray, feature: int, scores: np.ndarray) -> np.ndarray:
    """The feature's own score moves by the mean change. The others share what is left of the change in the output."""
    shares = np.abs(scores)
    shares[feature] = 0
    shift = (changes[0] - changes.mean()) * shares / (shares.sum() or 1)
    shift[feature] = changes.mean()
    return shift
