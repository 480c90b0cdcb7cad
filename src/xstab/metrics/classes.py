"""Choose the same class in explanations that each cover one class, several, or do not say."""

from collections.abc import Collection, Mapping, Sequence
from numbers import Integral
from typing import NamedTuple, TypeVar

from xstab._types import Label

T = TypeVar("T")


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


def different_classes(one: Class, other: Class, has_classes: bool) -> ValueError:
    if not has_classes:
        return ValueError(f"The explanations, or label=, name different outputs: {one!r} and {other!r}. Explain one.")
    return ValueError(
        f"The explanations, or label=, name different classes: {one!r} and {other!r}. "
        "Explain one class in both: label= in xstab.explain, labels= in lime (whose default is class 1)."
    )
