"""Attributions made elsewhere, put onto xstab's features."""

from typing import Any

import numpy as np

from xstab.features import Features, Words
from xstab.metrics.alignment import align
from xstab.metrics.scores import Scores, read


def onto(features: Features, attributions: Any, label: int) -> np.ndarray:
    """One score a feature. Pieces of a word are summed, and a score for several words is divided among them."""
    text = features.x if isinstance(features, Words) else None
    ours = Scores.of_words(np.zeros(len(features.names)), features.names, text, features.spans)
    try:
        theirs = read(attributions, label, asked=False)
        alignment = align(ours, theirs)
    except (TypeError, ValueError) as error:
        error.add_note(f"The explainer must return a score for each of the {len(ours.values)} features.")
        raise
    units = alignment.a
    sums = alignment.scores(ours, theirs)[1]
    return np.where(units >= 0, sums[units] / np.bincount(units + 1)[units + 1], np.nan)
