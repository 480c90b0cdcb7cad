"""The kinds of input that xstab knows, and the choice among them."""

import re
from collections.abc import Iterator, KeysView, ValuesView
from dataclasses import dataclass

import numpy as np
import pandas as pd

from xstab._utils.tables import SparseRows, Table, as_table, is_sparse
from xstab._utils.types import Input, TableLike
from xstab.features.image import Superpixels
from xstab.features.pairs import Pairs
from xstab.features.passages import Questions
from xstab.features.protocol import Cutter, Features, Kind, Options, Splitter, check_cutter
from xstab.features.row import Rows
from xstab.features.sparse import NonZeros
from xstab.features.text import Texts
from xstab.features.truncation import within_window
from xstab.features.windows import TimeWindows, as_windows
from xstab.models.predictor import Predictor

#: The first that recognises an input cuts it. Anything at all is taken for a row, so that kind comes last.
KINDS: tuple[Kind, ...] = (Questions(), NonZeros(), TimeWindows(), Pairs(), Texts(), Superpixels(), Rows())

# As a pattern, each of these would match only that very word.
_NAME_OF_A_UNIT = re.compile(r"(sentence|paragraph|line|word|token|char|character)s?|whitespace", re.IGNORECASE)


@dataclass(frozen=True, eq=False)
class FeatureSpace(Options):
    """Cuts inputs into features, as the user's options and each input's kind say.

    Examples
    --------
    >>> FeatureSpace().of("a good film").names
    ('a', 'good', 'film')
    """

    def of(self, x: Input) -> Features:
        """The features of one input."""
        cutter = self._cutter(x)
        return within_window(cutter.cut(x, self), self.model, lambda read: cutter.cut(read, self))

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

    def _cutter(self, inputs: object) -> Cutter:
        if self.features is not None and not getattr(self.features, "cuts_texts", False):
            return self.features
        kind = next(kind for kind in KINDS if kind.recognises(inputs, self))
        return kind if self.features is None else kind.using(self.features)


def feature_space(
    *,
    model: Predictor | None = None,
    background: TableLike | None = None,
    split: Splitter | None = None,
    mask: str | bool | None = None,
    features: Cutter | None = None,
) -> FeatureSpace:
    """Check the user's arguments. The model's tokenizer, if it has one, names the mask and the special tokens."""
    if features is not None:
        check_cutter("features", features)
    if isinstance(split, str) and _NAME_OF_A_UNIT.fullmatch(split):
        raise ValueError(
            f"split={split!r} is a regular expression, and would match only that word. For sentences pass "
            r'features=xstab.features.Sentences(); for lines split=r".+"; for characters split=r"\S"; '
            "for words leave it out."
        )
    return FeatureSpace(
        background=None if background is None else _as_background(background),
        split=split,
        mask=_mask_text(mask, None if model is None else model.mask_token),
        features=features,
        row_weights=_weights_of(background),
        special_tokens=() if model is None else tuple(sorted(model.special_tokens)),
        model=model,
    )


def _as_background(background: TableLike) -> Table | SparseRows:
    if is_sparse(background):
        if 0 in background.shape:  # type: ignore[attr-defined]
            raise ValueError("background is empty. Pass at least one row and one column.")
        return SparseRows(background)
    first = background[0] if isinstance(background, list | tuple) and background else None
    holds_windows = getattr(background, "ndim", 0) == 3 or (getattr(first, "ndim", 0) == 2 and len(first) > 1)  # type: ignore[arg-type]
    return as_windows(background, "background") if holds_windows else as_table(background, "background")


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
