"""A torch module as a function of a batch, and the `Reader` protocol, which turns a kind of input into its tensors."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import partial
from typing import TYPE_CHECKING, Literal, NamedTuple, Protocol, TypeAlias

import numpy as np
import torch

from xstab._utils.checks import is_from
from xstab.models.batches import Batch
from xstab.models.networks.modules import core, placement
from xstab.models.networks.session import Inputs, Session, refusing_copies, session_of
from xstab.models.querying import in_batches
from xstab.models.templates import Text, special_tokens

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase


#: What turns raw scores into outputs. "logits" is a softmax, or a sigmoid for a single score.
#: "none" is for a regression, and "probabilities" for a module that is taken to give those itself.
Activation: TypeAlias = Literal["logits", "sigmoid", "none", "probabilities"]

# Tokens in one forward pass. A CPU gains nothing beyond what its caches hold.
_CPU_TOKENS = 2048
_ACCELERATOR_TOKENS = 32_768


class Group(NamedTuple):
    """Positions in a batch whose inputs can share a forward pass without padding.

    So a batch gives what its inputs give alone, even in a network that has no pad token or that reads its padding.
    """

    rows: np.ndarray
    #: What one input costs, in tokens.
    size: int
    #: The raw scores of any of those rows, by (row, output).
    scores: Callable[[Session, np.ndarray], torch.Tensor]


class Reader(Protocol):
    """The way from users' inputs to a module's raw scores. Subclass it to inherit the defaults."""

    tokenizer: PreTrainedTokenizerBase | None = None
    reads_text: bool = True
    #: Whether each number of a row or an image reaches the module in the same place.
    passes_numbers_on: bool = False

    @property
    def knows_spans(self) -> bool:
        """Whether it can tell where each token stands in the user's input."""
        return self.tokenizer is not None and self.tokenizer.is_fast

    def groups(self, batch: Batch) -> list[Group]:
        """Every row of the batch, in exactly one group."""

    def spans_read(self, text: Text) -> np.ndarray | None:
        """For a text beyond the window: each (start, end) that is read, as `Tokens` has them. Otherwise None."""
        return None

    def check(self, batch: Batch) -> None:
        """Raise if the scores of the batch, which was just read, would mislead."""
        return

    def inputs(self, session: Session, batch: Batch) -> Inputs:
        """The module's arguments for rows or images, which gradients are taken against."""
        raise TypeError("This model takes texts, but it was sent something else. Pass strings, as in df['text'].")


def rows_by(keys: Sequence[Hashable]) -> list[np.ndarray]:
    """The positions of each distinct key."""
    rows = defaultdict(list)
    for row, key in enumerate(keys):
        rows[key].append(row)
    return [np.array(members) for members in rows.values()]


def tokens_per_pass(device: torch.device) -> int:
    return _CPU_TOKENS if device.type == "cpu" else _ACCELERATOR_TOKENS


class AmbiguousRows(Exception):
    """Raised from inside a forward pass to have it repeated on fewer rows."""


class Attachable(Protocol):
    """What a network offers to an explainer that uses the module directly, with noise or without."""

    @property
    def network(self) -> Network: ...

    def attached(self) -> AbstractContextManager[Session]: ...


class Network:
    """A function from a batch to outputs, around a module and its reader."""

    def __init__(self, module: torch.nn.Module, reader: Reader, activation: Activation, batch_size: int | None) -> None:
        self.module = module
        self.reader = reader
        self.activation = activation
        self.batch_size = batch_size
        self.max_tokens = tokens_per_pass(placement(module)[0])
        self.is_copy = False

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"is_copy": True}

    def __call__(self, batch: Batch) -> np.ndarray:
        with session_of(self.module) as session:
            return self.answer(session, batch)

    @property
    def network(self) -> Network:
        """The network without noise, as a noisy one offers it too."""
        return self

    @property
    def keeps_row_order(self) -> bool:
        """A plain module may sort its rows before it embeds them."""
        return is_from(core(self.module), "transformers")

    @property
    def mask_token(self) -> str | None:
        tokenizer = self.reader.tokenizer
        return None if tokenizer is None else tokenizer.special_tokens_map.get("mask_token")

    @property
    def special_tokens(self) -> tuple[str, ...]:
        """Pieces of text that the tokenizer reads as markers, such as "[SEP]". They are never features."""
        tokenizer = self.reader.tokenizer
        return () if tokenizer is None else special_tokens(tokenizer)

    @contextmanager
    def attached(self, *, is_noisy: bool = False) -> Iterator[Session]:
        """Hold the module for direct use inside the block: in evaluation mode, and from this thread alone."""
        with (
            session_of(self.module) as session,
            refusing_copies(self.module, is_noisy) if self.is_copy else nullcontext(),
        ):
            yield session

    def answer(self, session: Session, batch: Batch) -> np.ndarray:
        """The outputs, under whatever edits the session makes."""
        groups = self.reader.groups(batch)
        max_tokens = self.max_tokens
        parts = []
        for group in groups:
            size = self.rows_per_pass(group.size, len(group.rows), max_tokens)
            scores, fitted = in_batches(partial(self._pass, session, group), group.rows, size)
            parts += scores
            if fitted < size:
                max_tokens = min(max_tokens, fitted * max(group.size, 1))
        # Kept only now, so that one input too large for any batch does not slow down all later ones.
        self.max_tokens = max_tokens
        self.check_declared(session)
        self.reader.check(batch)
        order = np.argsort(np.concatenate([group.rows for group in groups]))
        raw = torch.cat(parts)
        return self.last_layer(raw.shape[1])(raw).numpy()[order]

    def rows_per_pass(self, size: int, n_rows: int, max_tokens: int) -> int:
        """For `n_rows` inputs of `size` tokens: as few passes as fit, of equal size."""
        most = min(self.batch_size or n_rows, max(1, max_tokens // max(size, 1)))
        return math.ceil(n_rows / math.ceil(n_rows / most))

    def last_layer(self, n_scores: int) -> torch.nn.Module:
        """From raw scores to outputs."""
        if self.activation in ("none", "probabilities"):
            return torch.nn.Identity()
        return torch.nn.Softmax(dim=1) if self.activation == "logits" and n_scores > 1 else torch.nn.Sigmoid()

    def check_declared(self, session: Session) -> None:
        if session.saw_logits and self.activation == "probabilities":
            raise ValueError(
                f"{type(session.module).__name__} returns logits. Pass as_predictor(..., logits=True) for a softmax, "
                'or task="regression" to explain them as they are.'
            )

    def _pass(self, session: Session, group: Group, rows: np.ndarray) -> torch.Tensor:
        session.rows = rows
        try:
            with torch.no_grad():
                return group.scores(session, rows).detach().cpu().double()
        except AmbiguousRows:
            return torch.cat([self._pass(session, group, half) for half in np.array_split(rows, 2)])
        finally:
            session.rows = None
