"""A result that is a sequence of analogies."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeVar, overload

Item = TypeVar("Item")


@dataclass(frozen=True, repr=False)
class Ranked(Sequence[Item]):
    """Items, the best first."""

    _items: tuple[Item, ...]

    def __len__(self) -> int:
        return len(self._items)

    @overload
    def __getitem__(self, position: int) -> Item: ...

    @overload
    def __getitem__(self, position: slice) -> tuple[Item, ...]: ...

    def __getitem__(self, position: int | slice) -> Item | tuple[Item, ...]:
        if not self._items and not isinstance(position, slice):
            raise IndexError(self._absence())
        return self._items[position]

    def _absence(self) -> str:
        """What to tell a user who takes an item from an empty result."""
        return "No analogy was found. Print the result to see why."
