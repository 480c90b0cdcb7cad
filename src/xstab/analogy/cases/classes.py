"""The rows' classes, and which combinations of them are in proportion."""

from __future__ import annotations

from collections.abc import Sequence, Set
from contextlib import suppress
from numbers import Real
from typing import TypeAlias

import numpy as np
import pandas as pd

from xstab._utils.checks import one_of
from xstab._utils.types import Label

#: A search keeps a table with an entry for each two classes, and is repeated for each rival class.
MAX_CLASSES = 256
PATTERNS = ("any", "contrast", "same")
# Steps that differ by less than this share of the smallest one are equal, but for rounding.
_STEP_ROUNDING = 1e-9

#: The classes from lowest to highest, or whether they are ordered by their own values.
Ordering: TypeAlias = bool | Sequence[Label] | None
#: One of `PATTERNS`, or the classes of a, b and c.
Pattern: TypeAlias = str | Sequence[Label]


class Classes:
    """The classes of a table's rows, and any `others` that a model may predict.

    Attributes
    ----------
    names : tuple
        Sorted if they can be, and from lowest to highest if they are ordered.
    codes : ndarray
        Each row's place in `names`.
    steps : ndarray or None
        The heights of ordered classes.
    """

    def __init__(self, labels: pd.Series, ordered: Ordering, others: Sequence[Label] = ()) -> None:
        names = list(dict.fromkeys([*labels.tolist(), *others]))
        with suppress(TypeError):
            names = sorted(names)  # type: ignore[type-var]
        if getattr(labels.dtype, "ordered", False) and (ordered is None or ordered is True):
            ordered = labels.dtype.categories.tolist()

        self.steps: np.ndarray | None = None
        if ordered is True:
            self.steps = _own_heights(names)
        elif ordered is not None and ordered is not False:
            names = _ladder(ordered, names)
            self.steps = np.arange(len(names), dtype=float)
        if len(names) > MAX_CLASSES:
            raise ValueError(
                f"There are {len(names):,} classes; analogies take at most {MAX_CLASSES}. "
                'For a numeric target, bin it, or use explain_by_analogy with task="regression".'
            )
        self.names: tuple[Label, ...] = tuple(names)
        self._code_of = {name: code for code, name in enumerate(names)}
        self.codes = np.array([self._code_of[label] for label in labels.tolist()])

    def code(self, label: Label, argument: str) -> int:
        if label not in self.names:
            raise ValueError(f"{argument} must be one of the classes {list(self.names)}; got {label!r}.")
        return self._code_of[label]

    def partners(self, label: int, pattern: Pattern = "any", versus: int | None = None) -> np.ndarray:
        """For each class of b and of c, the class that a needs for a:b::c:label; -1 if there is none."""
        b, c = np.indices((len(self.names),) * 2)
        a = self._completing(b, c, label)
        if isinstance(pattern, tuple | list) and len(pattern) == 3:
            first, second, third = (self.code(name, "Each class in pattern") for name in pattern)
            if a[second, third] != first:
                raise ValueError(
                    f"The classes {[*pattern, self.names[label]]} are not in proportion. "
                    "Nominal classes need a=b, c=d or a=c, b=d; for equal steps such as A:B::B:C, pass ordered=."
                )
            allowed = (b == second) & (c == third)
        else:
            one_of("pattern", pattern, PATTERNS)
            allowed = (c != label) if pattern == "contrast" else (c == label) | (pattern == "any")
        if versus is not None:
            allowed &= (c == versus) & (c != label)
            if not allowed.any():
                raise ValueError(
                    f"versus={self.names[versus]!r} asks for a contrast with {self.names[label]!r}. "
                    "Name another class than the query's, and leave pattern out."
                )
        return np.where(allowed, a, -1).astype(np.int64)

    def _completing(self, b: np.ndarray, c: np.ndarray, d: int) -> np.ndarray:
        if self.steps is None:
            return np.where(c == d, b, np.where(b == d, c, -1))
        wanted = self.steps[b] + self.steps[c] - self.steps[d]
        slack = _STEP_ROUNDING * np.diff(self.steps).min(initial=1)
        a = np.searchsorted(self.steps, wanted - slack).clip(max=len(self.steps) - 1)
        return np.where(np.abs(self.steps[a] - wanted) <= slack, a, -1)


def _own_heights(names: list[Label]) -> np.ndarray:
    if not all(isinstance(name, Real) for name in names):
        raise ValueError(f"The order of the classes {names} is unknown. Pass ordered=[lowest, ...].")
    return np.array(names, dtype=float)


def _ladder(ordered: Sequence[Label], names: list[Label]) -> list[Label]:
    if isinstance(ordered, str | Set) or not np.iterable(ordered):
        raise ValueError(f"ordered must be a list of the classes, lowest first, or True; got {ordered!r}.")
    ladder = list(ordered)
    if len(set(ladder)) < len(ladder) or not set(names) <= set(ladder):
        raise ValueError(f"ordered must list each of the classes {names} once; got {ordered!r}.")
    return ladder
