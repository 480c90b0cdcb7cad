"""One score a feature: the form into which an explanation of any make is read."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any, NamedTuple, TypeAlias, TypeVar

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse, special

from xstab._utils.checks import is_from
from xstab._utils.types import Label

#: An object of a package that xstab does not import, and so has no type for.
PeerObject: TypeAlias = Any
T = TypeVar("T")

PROBABILITY = "probability"
LOG_ODDS = "log-odds"
SLOPES = "slope per standard deviation"

#: How near a sum of scores in 32 bits comes to the probability that it stands for.
ROUNDING = 1e-4


class Class(NamedTuple):
    """A class, as far as it is known: the model's column for it, and its name."""

    column: int | None = None
    name: str | None = None

    @classmethod
    def of(cls, column: int | None, name: Label) -> "Class":
        return cls(None if column is None else int(column), None if name is None else str(name))

    @classmethod
    def from_label(cls, label: Label) -> "Class":
        if isinstance(label, Integral) and not isinstance(label, bool):
            return cls(int(label))
        return cls.of(None, label)

    def __repr__(self) -> str:
        if self.name is None:
            return str(self.column)
        return repr(self.name) if self.column is None else f"{self.column} ({self.name!r})"


UNSTATED = Class()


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
    #: Of two classes, the other one. Its scores are these, negated.
    opposite: Class | None = None
    #: The class that the model predicts, or that the user had explained, if the explanation says.
    target: Class | None = None

    @classmethod
    def of_words(cls, values: ArrayLike, names: Iterable[str], text: str | None, spans: np.ndarray | None) -> "Scores":
        owned = None if spans is None else np.column_stack([spans, np.arange(len(spans))])
        return cls(np.asarray(values, float), tuple(names), True, text, owned)

    def negated(self) -> "Scores":
        """The same scores for the other of two classes."""
        values = 0 - self.values  # Unlike negation, this leaves no -0.
        return replace(self, values=values, total=np.nan, probability=1 - self.probability, opposite=None)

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


def identified(total: float, probability: float) -> tuple[str | None, bool]:
    """The scale on which a baseline and its scores add up to the `probability` of a class, or to the opposite one's.

    The second answer says if it is the opposite one's. The scale is None if no one reading fits, as for another model.
    """
    readings = np.array([total, special.expit(total)])
    fits = np.abs(readings - np.array([[probability], [1 - probability]])) < ROUNDING
    is_own, is_opposite = fits.any(axis=1)
    if is_own == is_opposite:
        return None, False
    return PROBABILITY if fits[:, 0].any() else LOG_ODDS, bool(is_opposite)


def are_opposites(values: np.ndarray) -> bool:
    """Whether the last axis holds the scores of a binary model's two classes."""
    if values.shape[-1] != 2 or not values.any():
        return False
    return bool(np.abs(values.sum(axis=-1)).max() < ROUNDING * np.abs(values).max())


def could_be_probabilities(totals: np.ndarray | float) -> bool:
    """False also where a total is unknown."""
    return bool(np.all(np.abs(totals - 0.5) <= 0.5 + ROUNDING))


def notes_on(a: Scores, b: Scores) -> list[str]:
    """What to tell the user if the two sides are in different units."""
    if (a.scale == SLOPES) != (b.scale == SLOPES):
        return [
            "One side holds lime's slopes (discretize_continuous=False): how the output moves as a column grows. "
            "They are not contributions of this row's values, and may have the opposite sign."
        ]
    consequence = "so differences in size mean little. Rankings can still be compared."
    if a.scale and b.scale and a.scale != b.scale:
        return [f"The scales differ, {a.scale} against {b.scale}, {consequence}"]
    for one, other in ((a, b), (b, a)):
        is_beyond = np.isfinite(other.total) and not could_be_probabilities(other.total)
        if one.scale == PROBABILITY and not other.scale and is_beyond:
            return [f"The scales differ: one side is in probability and the other, perhaps, in log-odds, {consequence}"]
    return []


def choose(sides: Sequence[Mapping[Class, T]], wanted: Class, *, has_classes: bool = True) -> list[T]:
    """Each side's entry for one class: the wanted one, or else the only one that a side covers."""
    chosen: dict[int, T] = {}
    # A side that has one class, or knows the wanted name, may tell the other side which column is meant.
    for i in sorted(range(len(sides)), key=lambda i: (_named(sides[i], wanted) is None, len(sides[i]))):
        found = _find(sides[i], wanted, has_classes)
        chosen[i] = sides[i][found]
        wanted = Class(wanted.column if found.column is None else found.column, found.name or wanted.name)
    return [chosen[i] for i in range(len(sides))]


def _named(covered: Collection[Class], wanted: Class) -> Class | None:
    return next((one for one in covered if wanted.name is not None and one.name == wanted.name), None)


def _find(covered: Collection[Class], wanted: Class, has_classes: bool) -> Class:
    # Names come first, because two tools may order the classes differently.
    if (named := _named(covered, wanted)) is not None:
        return named
    for one in covered:
        if wanted.column is not None and one.column == wanted.column:
            return one
    if len(covered) > 1:
        kind = "classes" if has_classes else "outputs"
        ending = "." if wanted == UNSTATED else f"; {wanted!r} is not among them."
        raise ValueError(f"An explanation covers the {kind} {list(covered)}. Say which with label={ending}")
    (only,) = covered
    if any(ours is not None and theirs is not None for ours, theirs in zip(only, wanted, strict=True)):
        raise different_classes(wanted, only, has_classes)
    return only


class DifferentClasses(ValueError):
    """Two explanations have no class in common."""


def different_classes(one: Class, other: Class, has_classes: bool) -> DifferentClasses:
    if not has_classes:
        return DifferentClasses(
            f"The explanations, or label=, name different outputs: {one!r} and {other!r}. Explain one."
        )
    return DifferentClasses(
        f"The explanations, or label=, name different classes: {one!r} and {other!r}. "
        "Explain one class in both: label= in xstab.explain, labels= in lime (whose default is class 1)."
    )
