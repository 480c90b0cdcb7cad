"""A text that is longer than a network's window has only the features that the network reads.

Otherwise deleting a word would pull an unread one into the window, and give it a score.
"""

from collections.abc import Callable
from itertools import pairwise

import numpy as np

from xstab._utils.tables import SIDES
from xstab._utils.types import Input
from xstab.features.protocol import Features
from xstab.models.predictor import Predictor
from xstab.models.torch import network_behind

_LONGEST_WORD = 30  # In characters. A longer run without a space is in a script that has none.


def within_window(features: Features, model: Predictor | None, cut: Callable[[Input], Features]) -> Features:
    """The features of the part that the model reads, which `cut` makes. They know the `whole`."""
    runs = None if model is None or features.text is None else network_behind(model)
    if runs is None or features.owners is None:
        return features
    x = features.original()[0]
    sides = [x] if isinstance(x, str) else [x[side] for side in SIDES]
    spans = runs.network.reader.spans_read(x if isinstance(x, str) else (sides[0], sides[1]))
    if spans is None:
        return features
    joined = "".join(sides)
    starts = np.cumsum([0, *map(len, sides)])
    stretches = [_stretch(joined, spans, start, end) for start, end in pairwise(starts)]
    read = [joined[stretch] for stretch in stretches]
    inside = cut(read[0] if isinstance(x, str) else dict(zip(SIDES, read, strict=True)))
    owners = np.concatenate([features.owners[stretch] for stretch in stretches])
    places = np.array([owners[inside.owners == j].max() for j in range(len(inside.names))])
    if places.min() < 0 or len(set(places.tolist())) < len(places):
        raise ValueError("The text is beyond the model's window, and its first part has other features. Shorten it.")
    inside.whole = features, places
    inside.notes = (
        f"The model's window holds {len(places):,} of the {len(features.names):,} features. "
        "It never reads the others, so they score 0.",
    )
    return inside


def _stretch(text: str, spans: np.ndarray, start: int, end: int) -> slice:
    """From the first to the last character of those tokens that lie between `start` and `end`."""
    within = spans[(spans[:, 0] >= start) & (spans[:, 0] < end) & (spans[:, 1] > spans[:, 0])]
    if not len(within):
        return slice(start, start)
    # A tokenizer that cuts on the left needs the space before the first word, to make the same tokens of it.
    first = within.min()
    space = text.rfind(" ", max(start, first - _LONGEST_WORD), first + 1)
    return slice(first if space < 0 else space, within.max())
