"""The user's arguments on how inputs are cut into features, and the kinds of input that xstab knows."""

import re
from collections.abc import Iterator, KeysView, Sequence, ValuesView
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from xstab._utils.tables import Table, as_table
from xstab._utils.types import Input, TableLike
from xstab.features.image import Superpixels
from xstab.features.protocol import Cutter, Features, Kind, check_cutter
from xstab.features.row import BackgroundTable, Rows
from xstab.features.text import Pairs, Texts
from xstab.features.text.spans import Splitter

#: The first that recognises an input cuts it. Anything at all is taken for a row, so that kind comes last.
KINDS: tuple[Kind, ...] = (Pairs(), Texts(), Superpixels(), Rows())

# As a pattern, each of these would match only that very word.
_NAME_OF_A_UNIT = re.compile(r"(sentence|paragraph|line|word|token|char|character)s?|whitespace", re.IGNORECASE)


@dataclass(frozen=True, eq=False)
class FeatureSpace:
    """How inputs are cut into features, and how a feature is removed.

    Attributes
    ----------
    background : DataFrame, ndarray or None
        The rows whose values stand in for a removed column.
    split : str, callable or None
        What finds the words of a text.
    mask : str or None
        What replaces a removed word.
    features : Cutter or None
        What cuts each input. By default its kind decides.
    row_weights : ndarray or None
        The background rows' weights.
    special_tokens : tuple of str
        Pieces of text that are never features.

    Examples
    --------
    >>> FeatureSpace().of("a good film").names
    ('a', 'good', 'film')
    """

    background: Table | None = None
    split: Splitter | None = None
    mask: str | None = None
    features: Cutter | None = None
    row_weights: np.ndarray | None = None
    special_tokens: tuple[str, ...] = ()

    def of(self, x: Input) -> Features:
        """The features of one input."""
        return self._cutter(x).cut(x, self)

    def inputs(self, inputs: object) -> list[Input]:
        """One input or many, as a list. A missing text becomes ""."""
        if isinstance(inputs, set | frozenset):
            raise TypeError("inputs is a set, which has no order to report results in. Pass a list.")
        if isinstance(inputs, Iterator | KeysView | ValuesView):
            inputs = list(inputs)
        cutter = self._cutter(inputs)
        # A user's cutter need not subclass Cutter.
        return getattr(type(cutter), "inputs", Cutter.inputs)(cutter, inputs, self)

    def labels(self, inputs: object) -> list[str] | None:
        """Each input's index label, if the inputs have an index."""
        if not isinstance(inputs, pd.Series | pd.DataFrame):
            return None
        if isinstance(inputs, pd.Series) and len(self.inputs(inputs)) != len(inputs):
            return None if inputs.name is None else [_as_text(inputs.name)]  # One row, indexed by its columns.
        return [_as_text(label) for label in inputs.index]

    def fingerprint(self) -> object:
        """Everything that decides the features."""
        split = (self.split.pattern, self.split.flags) if isinstance(self.split, re.Pattern) else self.split
        return self.background, self.row_weights, split, self.mask, self.features, self.special_tokens

    @cached_property
    def prepared_background(self) -> BackgroundTable | None:
        """The background taken apart once, for all inputs to share."""
        return None if self.background is None else BackgroundTable(self.background, self.row_weights)

    def _cutter(self, inputs: object) -> Cutter:
        if self.features is not None:
            return self.features
        return next(kind for kind in KINDS if kind.recognises(inputs, self))


def feature_space(
    *,
    background: TableLike | None = None,
    split: Splitter | None = None,
    mask: str | bool | None = None,
    features: Cutter | None = None,
    mask_token: str | None = None,
    special_tokens: Sequence[str] = (),
) -> FeatureSpace:
    """Check the user's arguments. The two about tokens come from the model's tokenizer."""
    if features is not None:
        check_cutter("features", features)
    if isinstance(split, str) and _NAME_OF_A_UNIT.fullmatch(split):
        raise ValueError(
            f"split={split!r} is a regular expression, and would match only that word. For sentences pass "
            r'features=xstab.features.Sentences(); for lines split=r".+"; for characters split=r"\S"; '
            "for words leave it out."
        )
    return FeatureSpace(
        background=None if background is None else as_table(background, "background"),
        split=split,
        mask=_mask_text(mask, mask_token),
        features=features,
        row_weights=_weights_of(background),
        special_tokens=tuple(sorted(special_tokens)),
    )


def _mask_text(mask: str | bool | None, mask_token: str | None) -> str | None:
    if mask is True:
        if mask_token is None:
            raise ValueError('mask=True needs a tokenizer with a mask token. Pass the string itself, as in mask="UNK".')
        return mask_token
    if mask is not None and mask is not False and not isinstance(mask, str):
        raise TypeError(f"mask must be a string, True or None; got {mask!r}.")
    return mask or None


def _weights_of(background: TableLike | None) -> np.ndarray | None:
    """The shares of the clusters in a result of `shap.kmeans`. A frame's column called weights is only a column."""
    weights = getattr(background, "weights", None)
    return weights / weights.sum() if isinstance(weights, np.ndarray) else None


def _as_text(label: object) -> str:
    return "/".join(map(str, label)) if isinstance(label, tuple) else str(label)
