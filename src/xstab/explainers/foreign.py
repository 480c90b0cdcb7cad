"""Attributions made elsewhere, put onto xstab's features."""

from typing import Any

import numpy as np

from xstab.game import Game
from xstab.metrics.alignment import align
from xstab.metrics.classes import Class, choose
from xstab.metrics.reading import read
from xstab.metrics.scores import Scores


def scores_for(game: Game, attributions: Any) -> np.ndarray:
    """One score a feature. Pieces of a word are summed, and a score for several words is divided among them."""
    features, class_names = game.features, game.predictor.class_names
    ours = Scores.of_words(np.zeros(len(features.names)), features.names, features.text, features.spans)
    try:
        (theirs,) = choose([read(attributions)], Class.of(game.label, class_names[game.label] if class_names else None))
        alignment = align(ours, theirs)
    except (TypeError, ValueError) as error:
        error.add_note(
            f"The explainer must return a score for class {game.label} for each of the {len(ours.values)} features."
        )
        raise
    units = alignment.a
    sums = alignment.scores(ours, theirs)[1]
    return np.where(units >= 0, sums[units] / np.bincount(units + 1)[units + 1], np.nan)
