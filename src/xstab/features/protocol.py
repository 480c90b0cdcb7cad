"""What xstab needs to know about a kind of input."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple, Protocol, TypeAlias

import numpy as np
import pandas as pd

from xstab._utils.tables import Table, as_table, is_frame, rows_of
from xstab._utils.types import Input, Model
from xstab.display.views import View
from xstab.models.batches import Batch, join, take

if TYPE_CHECKING:
    from xstab.features.space import FeatureSpace

#: ``(model, x, level, rng) -> (model, x)``
InputNoise: TypeAlias = Callable[..., tuple[Model, Input]]

# Most estimators solve a system of this many unknowns squared.
MAX_FEATURES = 5000


class NoFeatures(ValueError):
    """There is nothing in the input to explain. An audit skips it."""


class Branch(NamedTuple):
    """One case of a draw of input noise: either no discrete edit was made, or at least one.

    Attributes
    ----------
    x : object
        The noisy input.
    weight : float
        The chance of this case. What the branches of a draw leave of 1 is the chance that nothing changes.
    replaced : object or None
        The input with only the words or labels that were replaced outright, if there are any.

    Examples
    --------
    >>> from xstab.noise import Typos
    >>> Typos().branches(None, "ok", 0.02, 0)
    [Branch(x='ko', weight=0.02, replaced='ko')]
    """

    x: Input
    weight: float
    replaced: Input | None = None


class Features(Protocol):
    """One input, cut into features that can be removed. Subclass it to inherit the defaults.

    A mask is a Boolean row, True where a feature is kept. A subclass supplies `names`, `x`, `build`, `like` and
    `default_noise`.

    Attributes
    ----------
    names : tuple of str
        One for each feature.
    rows_per_mask : int
        How many model inputs a mask becomes: one for each row of a background.
    row_weights : ndarray or None
        Each background row's share of the average, or None for equal shares.
    can_remove : bool
        False for a row without a background.
    text : str or None
        The text that the features are pieces of.
    spans : ndarray or None
        Each feature's (start, end) in that text.
    fixed : str or None
        The side of a pair that no noise may touch.

    Examples
    --------
    >>> class Bases(Features):
    ...     def __init__(self, sequence):
    ...         self.names = tuple(sequence)
    ...     def build(self, masks):
    ...         return ["".join(np.where(mask, self.names, "N")) for mask in masks]
    >>> Bases("GATC").original()
    ['GATC']
    """

    names: tuple[str, ...]
    rows_per_mask: int = 1
    row_weights: np.ndarray | None = None
    can_remove: bool = True
    text: str | None = None
    spans: np.ndarray | None = None
    fixed: str | None = None

    @property
    def x(self) -> Input:
        """The input, as a noise or a function explainer receives it."""

    def build(self, masks: np.ndarray) -> Batch:
        """The model's inputs: `rows_per_mask` in a row for each mask."""

    def like(self, x: Input) -> Features:
        """The same features in a perturbed input."""

    def default_noise(self, others: Sequence[Features]) -> InputNoise:
        """The input noise for an audit of this input and `others`, which include it."""

    def view(self) -> View:
        """How to draw scores on the input."""
        return View(self.names)

    def original(self) -> Batch:
        """The whole input, as a batch of one."""
        return take(self.build(np.ones((1, len(self.names)), bool)), np.arange(1))

    def originals(self, others: Sequence[Features]) -> Batch:
        """The whole inputs of `others`, which are of this kind, as one batch."""
        return join([other.original() for other in others])

    def replaced(self, edits: Mapping[int, object]) -> Features:
        """The same input with new contents for the features at these places."""
        raise TypeError(f"The features of {type(self).__name__} cannot be given other contents. Leave out candidates.")

    def build_against(self, masks: np.ndarray, rows: np.ndarray) -> Batch:
        """One model input for each mask, against the background row beside it."""
        return take(self.build(masks), np.arange(len(masks)) * self.rows_per_mask + rows)

    def with_rows(self, rows: np.ndarray) -> Features:
        """The same input against some of the background's rows, which keep their relative weights."""
        return self

    def differs_from(self, other: Features) -> np.ndarray:
        """Which features have another content in `other`, a result of `like`."""
        return np.array([mine != theirs for mine, theirs in zip(self.names, other.names, strict=True)])

    @property
    def cells_per_input(self) -> int:
        """About how many numbers one model input holds, which bounds how many are built at once."""
        return len(self.names)

    @property
    def owners(self) -> np.ndarray | None:
        """For each character, column or pixel of the model's input, the place of its feature, or -1."""
        if self.text is None or self.spans is None:
            return None
        owners = np.full(len(self.text), -1)
        for j, (start, end) in enumerate(self.spans.tolist()):
            owners[start:end] = j
        return owners

    @property
    def given_order(self) -> np.ndarray:
        """For each feature in the order that the user gave, its place in `names`."""
        return np.arange(len(self.names))

    @property
    def background(self) -> Table | None:
        """The rows whose values stand in for removed features."""
        return None

    @property
    def rare_rows(self) -> np.ndarray:
        """The positions of the background rows that hold a rare value, which a sample of rows should not miss."""
        return np.empty(0, int)

    @property
    def columns_of(self) -> tuple[tuple[Hashable, ...], ...] | None:
        """For a table row, each feature's column labels; an array's columns go by position."""
        return None


class Cutter(Protocol):
    """A way to cut inputs into features, as ``features=`` takes it. Subclass it to inherit the defaults.

    Examples
    --------
    >>> from xstab.features import FeatureSpace, Words
    >>> class Clauses(Cutter):
    ...     def cut(self, x, space):
    ...         return Words(x, split=r"[^, ][^,]*", mask=space.mask)
    >>> FeatureSpace(features=Clauses()).of("not long, but good").names
    ('not long', 'but good')
    """

    def cut(self, x: Input, space: FeatureSpace) -> Features:
        """The features of one input. `space` holds the user's `background`, `split` and `mask`."""

    def fingerprint(self) -> object:
        """Everything that decides the features, by which a checkpoint knows them."""
        return type(self).__name__, tuple(sorted(vars(self).items()))

    def inputs(self, inputs: object, space: FeatureSpace) -> list[Input]:
        """What an audit was given, one input or many, as a list."""
        if is_frame(inputs):
            table = as_table(inputs, "inputs")
            return [rows_of(table, i, i + 1) for i in range(len(table))]
        is_single = isinstance(inputs, str | Mapping) or (isinstance(inputs, np.ndarray) and inputs.ndim == 1)
        return list(inputs) if isinstance(inputs, Iterable) and not is_single else [inputs]


class Kind(Cutter, Protocol):
    """A cutter that is chosen without ``features=``, by what the input looks like."""

    def recognises(self, inputs: object, space: FeatureSpace) -> bool:
        """Whether this is one input of the kind, or a collection of them."""


def check_cutter(name: str, cutter: object) -> None:
    """Refuse an argument that is no `Cutter`."""
    if isinstance(cutter, type):
        raise TypeError(f"{name} is a class. Pass an instance, as in {name}={cutter.__name__}().")
    if not hasattr(cutter, "cut"):
        raise TypeError(
            f"{name} must be Groups({{...}}), Sentences(), Pairs() or Superpixels() from xstab.features, or an "
            f"object with a method cut(x, space); got a {type(cutter).__name__}."
        )


def check_size(count: int, noun: str, remedy: str) -> None:
    """Refuse an input with too many features."""
    if count > MAX_FEATURES:
        raise ValueError(
            f"The input has at least {count:,} features ({noun}), and the limit is {MAX_FEATURES:,}. {remedy}"
        )


def is_missing(value: object) -> bool:
    """Whether a cell is None, NaN or one of pandas's missing values."""
    return pd.isna(value) is True
