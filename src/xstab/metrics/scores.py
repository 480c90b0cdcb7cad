"""One score a feature: the form into which an explanation of any make is read."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from xstab._checks import is_from

#: An object of a package that xstab does not import, and so has no type for.
PeerObject: TypeAlias = Any


@dataclass(frozen=True, eq=False)
class Scores:
    """One score a feature, NaN where the explanation does not list it. A batch has one row of `values` an input."""

    values: np.ndarray
    names: tuple[str, ...] | None = None
    #: Whether the features are all there, and in the input's order.
    in_order: bool = True
    text: str | None = None
    #: A row (start, end, feature) for each occurrence: a bag of words has several for a repeated word.
    spans: np.ndarray | None = None
    #: The scores' units, if the explanation says.
    scale: str | None = None
    #: The baseline plus all scores, if the explanation has a baseline.
    total: float = np.nan
    #: The probability of the explained class, if the explanation says.
    probability: float = np.nan
    #: A row's values, as they are shown.
    cells: tuple[str, ...] | None = None
    #: The (position, name) of one feature, where the others' names were lost.
    last_name: tuple[int, str] | None = None

    @classmethod
    def of_words(cls, values: ArrayLike, names: Iterable[str], text: str | None, spans: np.ndarray | None) -> "Scores":
        owned = None if spans is None else np.column_stack([spans, np.arange(len(spans))])
        return cls(np.asarray(values, float), tuple(names), True, text, owned)

    def negated(self) -> "Scores":
        """The same scores for the other of two classes."""
        return replace(self, values=0 - self.values, total=np.nan)  # Unlike negation, this leaves no -0.

    @property
    def n_features(self) -> int:
        return self.values.shape[-1]

    @property
    def repeats(self) -> bool:
        """Whether a name is listed more than once."""
        return self.names is not None and len(set(self.names)) < len(self.names)


def summed(values: np.ndarray, units: np.ndarray, n_units: int) -> np.ndarray:
    """Along the last axis, the sum in each unit, or NaN where no part of it is listed. The unit -1 is left out."""
    used = np.flatnonzero(units >= 0)
    if len(np.unique(units[used])) == len(used):  # Most often nothing is merged, and a matrix would cost far more.
        sums = np.full((*values.shape[:-1], n_units), np.nan)
        sums[..., units[used]] = values[..., used]
        return sums
    members = sparse.csr_array((np.ones(len(used)), (used, units[used])), shape=(len(units), n_units))
    return np.where(~np.isnan(values) @ members, np.nan_to_num(values) @ members, np.nan)


def as_numbers(source: object, ndim: int | None = 1) -> np.ndarray:
    try:
        values = np.asarray(_plain(source), dtype=float)
    except (TypeError, ValueError, RuntimeError) as error:
        raise unreadable(source) from error
    if np.isinf(values).any() or np.isnan(values).all() or not values.ndim or (ndim and values.ndim != ndim):
        raise ValueError("An explanation needs one finite number a feature; this one is empty, nested or not finite.")
    return values


def unreadable(source: object) -> TypeError:
    return TypeError(
        f"Cannot read a {type(source).__name__} as an explanation. Pass an xstab, lime or shap explanation, an "
        "array, a tensor, a Series, a dict or (word, weight) pairs. Of captum's (attributions, delta), pass the first."
    )


def _plain(source: PeerObject) -> object:
    if isinstance(source, list | tuple):
        return [item if isinstance(item, float) else _plain(item) for item in source]
    if isinstance(source, np.ma.MaskedArray):
        return np.ma.filled(source.astype(float), np.nan)
    return source.detach().cpu().double().numpy() if is_from(source, "torch") else source
