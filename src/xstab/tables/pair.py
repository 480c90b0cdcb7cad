"""Two texts as one row."""

from __future__ import annotations

from collections.abc import Iterable

#: The keys of a pair of texts, as transformers' pipelines name them.
SIDES = ("text", "text_pair")


class Pair(dict[str, str]):
    """A dict of the two `SIDES`. It remembers the `columns` that it came from, for a model that was fitted on them."""

    def __init__(self, texts: Iterable[str], columns: tuple[str, ...] = SIDES) -> None:
        super().__init__(zip(SIDES, texts, strict=True))
        self.columns = columns

    def copy(self) -> Pair:
        return Pair(self.values(), self.columns)
