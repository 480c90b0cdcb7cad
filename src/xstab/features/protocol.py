"""What xstab needs to know about a kind of input."""

from __future__ import annotations

import re
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol, TypeAlias

import numpy as np

from xstab._utils.tables import SparseRows, Table, as_table, is_frame, rows_of
from xstab._utils.types import Input
from xstab.display.views import View
from xstab.features.background import BackgroundTable
from xstab.features.input_noise import InputNoise, NoiseFunction
from xstab.models.batches import Batch, join, take
from xstab.models.predictor import Predictor

Span: TypeAlias = tuple[int, int]
#: A pattern that matches words, or a function that lists them or their spans.
Splitter: TypeAlias = str | re.Pattern[str] | Callable[[str], Iterable[str | Span]]

# Most estimators solve a system of this many unknowns squared.
MAX_FEATURES = 5000


class NoFeatures(ValueError):
    """There is nothing in the input to explain. An audit skips it."""


class Features(Protocol):
    """One input, cut into features that can be removed. Subclass it to inherit the defaults.

    A mask is a Boolean row, True where a feature is kept. A subclass supplies `names`, `x` and `build`, and for
    audits `like` and `default_noise`.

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
    answer : str or None
        The generated text that is explained.
    from_memory : bool
        Whether the model gives that answer with no feature at all.
    notes : tuple of str
        Sentences that a result must show about this input. They hold none of the user's text.
    whole : tuple or None
        For an input that the model reads only in part: all its features, and the place of each of `names` among them.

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
    answer: str | None = None
    from_memory: bool = False
    notes: tuple[str, ...] = ()
    whole: tuple[Features, np.ndarray] | None = None

    @property
    def x(self) -> Input:
        """The input, as a noise or a function explainer receives it."""

    def build(self, masks: np.ndarray) -> Batch:
        """The model's inputs: `rows_per_mask` in a row for each mask."""

    def like(self, x: Input) -> Features:
        """The same features, in the same order, in a perturbed input: wherever the noise has moved them."""

    def default_noise(self, others: Sequence[Features]) -> InputNoise | NoiseFunction | None:
        """The input noise for an audit of this input and `others`, which include it. None if the kind has none."""

    def view(self) -> View:
        """How to draw scores on the input."""
        return View(self.names)

    def original(self) -> Batch:
        """The whole input, as a batch of one."""
        return take(self.build(np.ones((1, len(self.names)), bool)), np.arange(1))

    def whole_and_empty(self) -> Batch:
        """The whole input and, if features can be removed, the input without any."""
        if not self.can_remove:
            return self.original()
        return self.build_against(np.repeat([[True], [False]], len(self.names), axis=1), np.zeros(2, int))

    def originals(self, others: Sequence[Features]) -> Batch:
        """The whole inputs of `others`, which are of this kind, as one batch."""
        return join([other.original() for other in others])

    def replaced(self, edits: Mapping[int, object]) -> Features:
        """The same input with new contents for the features at these places."""
        raise TypeError(f"The features of {type(self).__name__} cannot be given other contents. Leave out candidates.")

    def build_against(self, masks: np.ndarray, rows: np.ndarray) -> Batch:
        """One model input for each mask, against the background row beside it."""
        return take(self.build(masks), np.arange(len(masks)) * self.rows_per_mask + rows)

    def build_each(self, others: Sequence[Features], masks: np.ndarray, rows: np.ndarray) -> Batch:
        """What `build_against` gives for each of `others`, which are results of `like`, as one batch."""
        return join([other.build_against(masks, rows) for other in others])

    def for_model(self, model: Predictor) -> Features:
        """These features when another model takes the input. Those of a generated answer have it answer anew."""
        return self

    def conform(self, rows: Table) -> Table:
        """Rows that an explainer made by itself, in the form in which the model gets them."""
        return rows

    def with_rows(self, rows: np.ndarray) -> Features:
        """The same input against some of the background's rows, which keep their relative weights."""
        return self

    def differs_from(self, other: Features) -> np.ndarray:
        """Which features have another content in `other`, a result of `like`."""
        return np.array([mine != theirs for mine, theirs in zip(self.names, other.names, strict=True)])

    def changes(self, other: Features, scores: np.ndarray, other_scores: np.ndarray) -> dict[str, bool]:
        """Whether each of some named events, whose rates an audit reports, happened from this input to `other`."""
        return {}

    def in_given_order(self) -> Features:
        """These features in the order of `x`, if a noise has moved them: those at `given_order`."""
        return self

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
        """For a table row, each feature's column labels, or positions in an array. None for other inputs."""
        return None


@dataclass(frozen=True, eq=False)
class Options:
    """The user's arguments on how inputs are cut into features, and how a feature is removed."""

    #: The rows whose values stand in for a removed column.
    background: Table | SparseRows | None = None
    #: What finds the words of a text.
    split: Splitter | None = None
    #: What replaces a removed word.
    mask: str | None = None
    #: What cuts each input. By default its kind decides.
    features: Cutter | None = None
    #: The background rows' weights.
    row_weights: np.ndarray | None = None
    #: Pieces of text that are never features.
    special_tokens: tuple[str, ...] = ()
    #: The model, for a cutter that has to ask it.
    model: Predictor | None = None

    @cached_property
    def prepared_background(self) -> BackgroundTable | None:
        """The background taken apart once, for all rows to share."""
        if self.background is None:
            return None
        return BackgroundTable(as_table(self.background, "background"), self.row_weights)

    def fingerprint(self) -> object:
        """Everything but the model that decides the features."""
        split = (self.split.pattern, self.split.flags) if isinstance(self.split, re.Pattern) else self.split
        return self.background, self.row_weights, split, self.mask, self.features, self.special_tokens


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

    #: Whether it cuts one text, and so is applied to each text of an input that has several.
    cuts_texts: bool = False

    def cut(self, x: Input, space: Options) -> Features:
        """The features of one input. `space` holds the user's `background`, `split` and `mask`."""

    def fingerprint(self) -> object:
        """Everything that decides the features, by which a checkpoint knows them."""
        return type(self).__name__, tuple(sorted(vars(self).items()))

    def inputs(self, inputs: object, space: Options) -> list[Input]:
        """What an audit was given, one input or many, as a list."""
        if is_frame(inputs):
            table = as_table(inputs, "inputs")
            return [rows_of(table, i, i + 1) for i in range(len(table))]
        is_single = isinstance(inputs, str | Mapping) or (isinstance(inputs, np.ndarray) and inputs.ndim == 1)
        return list(inputs) if isinstance(inputs, Iterable) and not is_single else [inputs]


class Kind(Cutter, Protocol):
    """A cutter that is chosen without ``features=``, by what the input looks like."""

    def recognises(self, inputs: object, space: Options) -> bool:
        """Whether this is one input of the kind, or a collection of them."""

    def using(self, cutter: Cutter) -> Cutter:
        """What cuts an input of this kind if the user passed a `cutter` of texts."""
        return cutter


def check_cutter(name: str, cutter: object) -> None:
    """Refuse an argument that is no `Cutter`."""
    if isinstance(cutter, type):
        raise TypeError(f"{name} is a class. Pass an instance, as in {name}={cutter.__name__}().")
    if not hasattr(cutter, "cut"):
        raise TypeError(
            f"{name} must be Groups({{...}}), Sentences() or another cutter of xstab.features, or an "
            f"object with a method cut(x, space); got a {type(cutter).__name__}."
        )


def check_size(count: int, noun: str, remedy: str) -> None:
    """Refuse an input with too many features."""
    if count > MAX_FEATURES:
        raise ValueError(
            f"The input has at least {count:,} features ({noun}), and the limit is {MAX_FEATURES:,}. {remedy}"
        )
