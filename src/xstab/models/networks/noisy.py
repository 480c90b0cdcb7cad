"""A network with Gaussian noise on its word embeddings."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
import torch

from xstab._utils.seeds import stream
from xstab._utils.tables import SIDES
from xstab.models.batches import Batch
from xstab.models.networks.modules import EmbeddingChoice, Lookup, NoEmbedding, as_looked_up, word_lookups
from xstab.models.networks.network import AmbiguousRows, Network
from xstab.models.networks.session import Session, session_of


class NoisyNetwork:
    """A network whose embeddings are perturbed during its calls, and at no other time."""

    def __init__(
        self,
        network: Network,
        embedding: EmbeddingChoice,
        variance: float,
        relative: bool,
        draw: str,
        seed: int,
        fixed: str | None,
    ) -> None:
        if fixed is not None and not network.reader.knows_spans:
            raise ValueError(
                "Embedding noise can spare one side of a pair only with a fast transformers tokenizer, which tells "
                f"the sides apart. Use xstab.noise.Typos(fixed={fixed!r})."
            )
        self.network = network
        self.fixed = fixed
        self.variance = variance
        self.relative = relative
        self.draw = draw
        self.seed = seed
        self.lookups = word_lookups(network.module, embedding)
        tokenizer = network.reader.tokenizer
        special = [] if tokenizer is None else tokenizer.convert_tokens_to_ids(list(network.special_tokens))
        self.exempt_ids = sorted({*special, *(lookup.table.padding_idx for lookup in self.lookups)} - {None})
        self.token_noise: dict[int, np.ndarray] = {}
        self._spreads: dict[torch.nn.Module, float] = {}

    def __call__(
        self, batch: Batch, seeds: Sequence[int] | None = None, variances: np.ndarray | None = None
    ) -> np.ndarray:
        """With `seeds` or `variances`, each row gets the noise of a separate wrapper, all in the same passes."""
        with session_of(self.network.module) as session:
            noise = _Noise(self, session, seeds, variances)
            with session.editing(self.lookups, noise):
                answers = self.network.answer(session, batch)
        if not noise.was_called:
            raise RuntimeError(
                "The noise never reached the model: it did not call its word embedding. "
                "Pass embedding= with the nn.Embedding that the forward pass uses."
            )
        return answers

    @property
    def mask_token(self) -> str | None:
        return self.network.mask_token

    @property
    def special_tokens(self) -> tuple[str, ...]:
        return self.network.special_tokens

    @contextmanager
    def attached(self) -> Iterator[Session]:
        """Also perturb direct uses of the module inside the block. Other wrappers of it stay as they are."""
        with (
            self.network.attached(is_noisy=self.variance > 0) as session,
            session.editing(self.lookups, _Noise(self, session)),
        ):
            yield session

    def unit(self, lookup: Lookup) -> float:
        """The standard deviation of the noise at a variance of 1."""
        if self.relative and lookup.module not in self._spreads:
            self._spreads[lookup.module] = lookup.spread()
        return self._spreads.get(lookup.module, 1.0)


def has_word_vectors(network: Network, embedding: EmbeddingChoice) -> bool:
    try:
        return network.reader.reads_text and bool(word_lookups(network.module, embedding))
    except NoEmbedding:
        return False


def embedding_spread(network: Network, embedding: EmbeddingChoice) -> float:
    """The standard deviation of the network's word vectors."""
    with session_of(network.module):
        return word_lookups(network.module, embedding)[0].spread()


@dataclass
class _Noise:
    """The edit that one call makes. `seeds` and `variances` go with the rows of its batch."""

    owner: NoisyNetwork
    session: Session
    seeds: Sequence[int] | None = None
    variances: np.ndarray | None = None
    was_called: bool = False

    def __call__(self, lookup: Lookup, ids: np.ndarray, vectors: torch.Tensor) -> torch.Tensor:
        self.was_called = True
        is_users = self._is_users(ids)
        if self.owner.variance == 0 or not is_users.any():
            return vectors
        width = vectors.shape[-1]
        scale = self._deviations(ids) * self.owner.unit(lookup)
        if self.owner.draw == "shared" and self.seeds is None:
            noise = _by_token(ids, width, self.owner.seed, self.owner.token_noise)
        else:
            noise = self._by_row(ids, is_users, width)
        noise[~is_users | np.isin(ids, self.owner.exempt_ids)] = 0
        return vectors + torch.from_numpy(noise * scale.astype(np.float32)).to(vectors)

    def _is_users(self, ids: np.ndarray) -> np.ndarray:
        """Which tokens are the user's, and not those of a template, of a label or of a fixed side."""
        tokens = self.session.tokens
        fixed = self.owner.fixed
        if tokens is None or tokens.spans is None or not (tokens.has_template or fixed):
            return np.ones(ids.shape, bool)
        starts, ends = np.moveaxis(tokens.spans(), -1, 0)
        is_users = ends > starts
        if fixed:
            sides = np.where(starts < tokens.boundaries[:, None], *SIDES)
            is_users &= sides != fixed
        as_seen = as_looked_up(is_users, tokens.ids, ids)
        return np.zeros(ids.shape, bool) if as_seen is None else as_seen

    def _deviations(self, ids: np.ndarray) -> np.ndarray:
        """The noise's standard deviations, shaped to multiply the vectors of `ids`."""
        variances = np.array([self.owner.variance]) if self.variances is None else self.variances[self.session.rows]
        if (variances == variances[0]).all():
            return np.sqrt(variances[:1])
        later_axes = ids.ndim - self._axis_of_rows(ids, len(variances))
        return np.sqrt(variances).reshape(-1, *[1] * later_axes)

    def _by_row(self, ids: np.ndarray, is_users: np.ndarray, width: int) -> np.ndarray:
        rows = self.session.rows
        positions = list(range(len(ids))) if rows is None else rows.tolist()
        if len(positions) == 1:
            return self._for_row(positions[0], ids, is_users, width)
        axis = 0 if rows is None else self._axis_of_rows(ids, len(rows))
        by_row = zip(positions, np.moveaxis(ids, axis, 0), np.moveaxis(is_users, axis, 0), strict=True)
        return np.stack([self._for_row(*row, width) for row in by_row], axis)

    def _for_row(self, position: int, ids: np.ndarray, is_users: np.ndarray, width: int) -> np.ndarray:
        seed = self.owner.seed if self.seeds is None else self.seeds[position]
        written = ids[is_users]
        noise = np.zeros((*ids.shape, width), np.float32)
        if self.owner.draw == "independent":
            noise[is_users] = stream(seed, *written.tolist()).standard_normal((len(written), width), np.float32)
        elif len(written):
            noise[is_users] = _by_token(written, width, seed, {})
        return noise

    def _axis_of_rows(self, ids: np.ndarray, n_rows: int) -> int:
        """XLNet and many LSTMs put time first. Where the shape does not tell, fewer rows will."""
        if ids.shape.count(n_rows) != 1:
            raise AmbiguousRows
        return ids.shape.index(n_rows)


def _by_token(ids: np.ndarray, width: int, seed: int, known: dict[int, np.ndarray]) -> np.ndarray:
    distinct, places = np.unique(ids, return_inverse=True)
    for token in distinct.tolist():
        if token not in known:
            known[token] = stream(seed, token).standard_normal(width, np.float32)
    return np.stack([known[token] for token in distinct.tolist()])[places.reshape(ids.shape)]
