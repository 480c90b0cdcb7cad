"""What a network needs to know about a kind of input."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple, Protocol, TypeAlias

import numpy as np
import torch

from xstab.models.batches import Batch

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase

    from xstab.models.networks.loan import Loan

#: What a module is called with: one tensor, its positional arguments, or its keyword arguments.
Inputs: TypeAlias = "torch.Tensor | tuple[object, ...] | Mapping[str, object]"


class Tokens(NamedTuple):
    """The tokens of one call to a module, by (row, position)."""

    ids: np.ndarray
    #: Gives each token's (start, end) in the user's input, empty for a token that the user did not write.
    #: The second side of a pair counts on from the end of the first. None if the tokenizer cannot tell.
    spans: Callable[[], np.ndarray] | None
    #: For each row, where in the user's input the second side of a pair would begin.
    boundaries: np.ndarray
    #: Whether some of them are a template's, which no noise may touch.
    has_template: bool = False


class Group(NamedTuple):
    """Positions in a batch whose inputs can share a forward pass without padding.

    So a batch gives what its inputs give alone, even in a network that has no pad token or that reads its padding.
    """

    rows: np.ndarray
    #: What one input costs, in tokens.
    size: int
    #: The raw scores of any of those rows, by (row, output).
    scores: Callable[[Loan, np.ndarray], torch.Tensor]


class Reader(Protocol):
    """The way from users' inputs to a module's raw scores. Subclass it to inherit the defaults."""

    tokenizer: PreTrainedTokenizerBase | None = None
    reads_text: bool = True
    #: Whether each number of a row or an image reaches the module in its own place.
    passes_numbers_on: bool = False

    @property
    def knows_spans(self) -> bool:
        """Whether it can tell where each token stands in the user's input."""
        return self.tokenizer is not None and self.tokenizer.is_fast

    def groups(self, batch: Batch) -> list[Group]:
        """Every row of the batch, in exactly one group."""

    def inputs(self, loan: Loan, batch: Batch) -> Inputs:
        """The module's arguments for rows or images, which gradients are taken against."""
        raise TypeError("This model takes texts, but it was sent something else. Pass strings, as in df['text'].")


def rows_by(keys: Sequence[Hashable]) -> list[np.ndarray]:
    """The positions of each distinct key."""
    rows = defaultdict(list)
    for row, key in enumerate(keys):
        rows[key].append(row)
    return [np.array(members) for members in rows.values()]
