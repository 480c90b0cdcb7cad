"""The model, seen as a cooperative game between the features of one input.

Explainers, sources of instability and analyses all work on a `Game`, and know nothing else of each other.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np

from xstab.features import Features
from xstab.models import Predictor
from xstab.models.batches import Batch, digests

# Masks are built and asked in chunks, so that memory does not grow with the budget.
_CHUNK_ROWS = 2**14
_CHUNK_CELLS = 2**21  # 16 MB of floats, or some fourteen pictures of 224 by 224.
_FLOAT_BITS = 52
#: A larger background is averaged over a fixed sample of this many rows. More cost far more than they gain.
MAX_AVERAGED_ROWS = 1000


class Answers:
    """What the model said to one batch."""

    def __init__(self, batch: Batch, outputs: np.ndarray) -> None:
        self.batch = batch
        self.outputs = outputs

    @cached_property
    def digests(self) -> np.ndarray:
        return digests(self.batch)


class Shortcut(NamedTuple):
    """How to get a game's values from the answers in another `game`, at no further query."""

    game: Game
    #: From that game's answers to this one's outputs, if they differ.
    outputs: Callable[[Answers], np.ndarray] | None = None
    #: This game's share for each of that game's background rows, if they differ.
    row_weights: np.ndarray | None = None


@dataclass(frozen=True, eq=False)
class Game:
    """A function from masks to the explained output.

    Attributes
    ----------
    predictor : Predictor
        The model, perturbed or not.
    features : Features
        The input, perturbed or not.
    label : int
        The column of the explained output.
    shortcut : Shortcut, optional
        A cheaper way to the same values, which `play` takes.
    """

    predictor: Predictor
    features: Features
    label: int
    shortcut: Shortcut | None = None

    @property
    def n_features(self) -> int:
        return len(self.features.names)

    @cached_property
    def averaged(self) -> Features:
        """The features against the rows that an average is taken over: all, or a fixed sample of a large table."""
        n_rows = self.features.rows_per_mask
        return self.features if n_rows <= MAX_AVERAGED_ROWS else self.features.with_rows(_averaged_rows(n_rows))

    def __call__(self, masks: np.ndarray, rows: np.ndarray | None = None) -> np.ndarray:
        """The output under each mask: averaged over the background, or against the one of `rows` beside it."""
        return play([self], masks, rows)[0]

    def by_row(self, masks: np.ndarray) -> np.ndarray:
        """The output by (mask, background row of `averaged`)."""
        return self.summarised(masks, lambda by_row: by_row)

    def summarised(self, masks: np.ndarray, summary: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        """``summary(self.by_row(masks))``, taken a few masks at a time, so that memory does not grow with the rows."""
        masks, places = self._distinct(masks)
        n_rows = self.averaged.rows_per_mask
        parts = [summary(answers.outputs[:, self.label].reshape(-1, n_rows)) for answers in self._ask(masks, None)]
        return np.concatenate(parts)[places]

    def require_background(self) -> None:
        if not self.features.can_remove:
            raise ValueError(
                "A table row needs background=, the rows whose values stand in for a removed column. "
                "Pass the training rows, or a sample of them. For two texts pass features=xstab.features.Pairs()."
            )

    def _distinct(self, masks: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The masks to ask, and each given mask's place among them."""
        return (masks, np.arange(len(masks))) if self.predictor.is_random else distinct_masks(masks)

    def batches(self, masks: np.ndarray, rows: np.ndarray | None = None) -> Iterator[Batch]:
        """The model's inputs, a few masks at a time."""
        self.require_background()
        each = self.averaged.rows_per_mask if rows is None else 1
        step = max(1, rows_at_once(self.features) // each)
        for start in range(0, len(masks), step):
            chunk = slice(start, start + step)
            if rows is None:
                yield self.averaged.build(masks[chunk])
            else:
                yield self.features.build_against(masks[chunk], rows[chunk])

    def _ask(self, masks: np.ndarray, rows: np.ndarray | None) -> Iterator[Answers]:
        return (Answers(batch, self.predictor(batch)) for batch in self.batches(masks, rows))


def rows_at_once(features: Features) -> int:
    """How many model inputs are built together."""
    return min(_CHUNK_ROWS, _CHUNK_CELLS // features.cells_per_input)


def play(games: Sequence[Game], masks: np.ndarray, rows: np.ndarray | None = None) -> np.ndarray:
    """The values by (game, mask). Games whose shortcuts lead to the same game share its queries."""
    shortcuts = [game.shortcut or Shortcut(game) for game in games]
    values = np.empty((len(games), len(masks)))
    for asked in dict.fromkeys(shortcut.game for shortcut in shortcuts):
        sharing = [i for i, shortcut in enumerate(shortcuts) if shortcut.game is asked]
        distinct, places = asked._distinct(masks) if rows is None else (masks, np.arange(len(masks)))
        chunks = [
            [_read(shortcuts[i], answers, games[i].label, averaged=rows is None) for i in sharing]
            for answers in asked._ask(distinct, rows)
        ]
        if chunks:
            values[sharing] = np.concatenate(chunks, axis=1)[:, places]
    return values


def _read(shortcut: Shortcut, answers: Answers, label: int, *, averaged: bool) -> np.ndarray:
    outputs = answers.outputs if shortcut.outputs is None else shortcut.outputs(answers)
    if not averaged:
        return outputs[:, label]
    features = shortcut.game.averaged
    weights = features.row_weights
    if shortcut.row_weights is not None:
        weights = shortcut.row_weights[_averaged_rows(len(shortcut.row_weights))]
    return np.average(outputs[:, label].reshape(-1, features.rows_per_mask), axis=1, weights=weights)


@lru_cache(maxsize=8)
def _averaged_rows(n_rows: int) -> np.ndarray:
    return np.sort(np.random.default_rng(0).choice(n_rows, min(n_rows, MAX_AVERAGED_ROWS), replace=False))


def queries_per_mask(features: Features) -> int:
    """What one mask costs when it is averaged over the background."""
    return min(max(features.rows_per_mask, 1), MAX_AVERAGED_ROWS)


def distinct_masks(masks: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each mask once, and each given mask's place among those. The cache would see a repeat only once it is built."""
    _, first, places = np.unique(mask_keys(masks), return_index=True, return_inverse=True)
    return masks[first], places


def mask_keys(masks: np.ndarray) -> np.ndarray:
    """One sortable, hashable value for each mask."""
    if masks.shape[1] <= _FLOAT_BITS:  # A float holds the bits exactly, and numbers sort much faster than bytes.
        return masks @ 2.0 ** np.arange(masks.shape[1])
    packed = np.ascontiguousarray(np.packbits(masks, axis=1))
    return packed.view(f"V{packed.shape[1]}").ravel()
