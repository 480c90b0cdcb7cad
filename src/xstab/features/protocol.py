"""What xstab needs to know about a kind of input."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Protocol, TypeAlias

import numpy as np

from xstab._types import Input, Model
from xstab.models.batches import Batch, take

#: ``(model, x, level, rng) -> (model, x)``
InputNoise: TypeAlias = Callable[..., tuple[Model, Input]]


class NoFeatures(ValueError):
    """There is nothing in the input to explain. An audit skips it."""


class Features(Protocol):
    """One input, cut into features that can be removed. Subclass it to inherit the defaults.

    A mask is a Boolean row, True where a feature is kept.
    """

    names: tuple[str, ...]
    #: How many model inputs a mask becomes: one for each row of a background.
    rows_per_mask: int = 1
    #: Each background row's share of the average, or None for equal shares.
    row_weights: np.ndarray | None = None
    can_remove: bool = True
    #: The text that the features are pieces of, and each one's (start, end) in it.
    text: str | None = None
    spans: np.ndarray | None = None

    @property
    def x(self) -> Input:
        """The input, as a noise or a function explainer receives it."""

    def build(self, masks: np.ndarray) -> Batch:
        """The model's inputs: `rows_per_mask` in a row for each mask."""

    def like(self, x: Input) -> Features:
        """The same features in a perturbed input."""

    def default_noise(self, others: Sequence[Features]) -> InputNoise:
        """The input noise for an audit of this input and `others`, which include it."""

    def original(self) -> Batch:
        """The whole input, as a batch of one."""
        return take(self.build(np.ones((1, len(self.names)), bool)), np.arange(1))

    def build_against(self, masks: np.ndarray, rows: np.ndarray) -> Batch:
        """One model input for each mask, against the background row beside it."""
        return take(self.build(masks), np.arange(len(masks)) * self.rows_per_mask + rows)

    def with_rows(self, rows: np.ndarray) -> Features:
        """The same input against some of the background's rows."""
        return self

    def differs_from(self, other: Features) -> np.ndarray:
        """Which features have another content in `other`, a result of `like`."""
        return np.array([mine != theirs for mine, theirs in zip(self.names, other.names, strict=True)])

    @property
    def given_order(self) -> np.ndarray:
        """For each feature in the order that the user gave, its place in `names`."""
        return np.arange(len(self.names))
