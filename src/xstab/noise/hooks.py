"""Forward hooks that add Gaussian noise to a network's word embeddings."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np
import torch

from xstab._seeds import stream
from xstab.models.batches import Batch
from xstab.models.networks import BatchTooLarge, Network, caller

_ENCODER_DECODER_TABLES = ("encoder.embed_tokens", "decoder.embed_tokens")


class NoisyNetwork:
    """A network whose embeddings are perturbed during its own calls, and at no other time."""

    def __init__(self, network: Network, embedding: Any, variance: float, relative: bool, draw: str, seed: int) -> None:
        self.network, self.variance, self.relative = network, variance, relative
        self.draw, self.seed = draw, seed
        self.lookups = _lookups(network.module, embedding)
        self._exempt = sorted(network.encoder.special_ids | {m.padding_idx for m in self.lookups} - {None})
        self._vectors: dict[int, np.ndarray] = {}
        self._spreads: dict[Any, float] = {}
        # These hold during a call: each row's own seed and variance, and the rows of the pass under way.
        self._seeds: Sequence[int] | None = None
        self._variances: np.ndarray | None = None
        self._rows: np.ndarray | None = None
        self._attached = False
        self.n_fired = 0

    @property
    def mask_token(self) -> str | None:
        return self.network.mask_token

    def __call__(
        self, batch: Batch, seeds: Sequence[int] | None = None, variances: np.ndarray | None = None
    ) -> np.ndarray:
        """With `seeds` or `variances`, each row gets the noise of a wrapper of its own, all in the same passes."""
        with self.attached():
            before, self._seeds, self._variances = self.n_fired, seeds, variances
            try:
                answers = self.network(batch, self)
            finally:
                self._rows = self._seeds = self._variances = None
            if self.n_fired == before:
                error = RuntimeError("The noise never reached the model: it did not call its word embedding.")
                # With a note of its own, the error is not blamed on one of the inputs.
                error.add_note("Pass embedding= with the nn.Embedding that the forward pass uses.")
                raise error
        return answers

    def announce(self, rows: np.ndarray) -> None:
        self._rows = rows

    @contextmanager
    def attached(self) -> Iterator[None]:
        """Also perturb direct uses of the module inside the block. Other wrappers of it stay as they are."""
        with self.network.borrowed(), ExitStack() as cleanup:
            if not self._attached:
                self._attached = True
                cleanup.callback(setattr, self, "_attached", False)
                for lookup in self.lookups:
                    cleanup.enter_context(lookup.register_forward_hook(self._perturb, with_kwargs=True))
            yield

    def _perturb(self, lookup: Any, args: tuple[Any, ...], kwargs: dict[str, Any], output: Any) -> Any:
        if caller.get() not in (None, self):
            return output
        self.n_fired += 1
        if self.variance == 0 or output.numel() == 0:
            return output
        ids, width = (*args, *kwargs.values())[0].cpu().numpy(), output.shape[-1]
        scale = self._deviations(ids) * (self._spread(lookup) if self.relative else 1)
        if self.draw == "shared" and self._seeds is None:
            noise = self._by_token(ids, width, self.seed, self._vectors)
        else:
            noise = self._by_row(ids, width)
        noise[np.isin(ids, self._exempt)] = 0
        return output + torch.from_numpy(noise * scale.astype(np.float32)).to(output)

    def _deviations(self, ids: np.ndarray) -> np.ndarray:
        """The noise's standard deviations, shaped to multiply the embeddings of `ids`."""
        variances = np.array([self.variance]) if self._variances is None else self._variances[self._rows]
        if (variances == variances[0]).all():
            return np.sqrt(variances[:1])
        return np.sqrt(variances).reshape(-1, *[1] * (ids.ndim - _axis_of_rows(ids, len(variances))))

    def _by_token(self, ids: np.ndarray, width: int, seed: int, known: dict[int, np.ndarray]) -> np.ndarray:
        distinct, places = np.unique(ids, return_inverse=True)
        for token in distinct.tolist():
            if token not in known:
                known[token] = stream(seed, token).standard_normal(width, np.float32)
        return np.stack([known[token] for token in distinct.tolist()])[places.reshape(ids.shape)]

    def _by_row(self, ids: np.ndarray, width: int) -> np.ndarray:
        positions = range(len(ids)) if self._rows is None else self._rows.tolist()
        n_rows = len(positions)
        axis = 0 if self._rows is None or n_rows == 1 else _axis_of_rows(ids, n_rows)
        noise = []
        for position, row in zip(positions, np.moveaxis(ids, axis, 0) if n_rows > 1 else ids[None], strict=True):
            seed = self.seed if self._seeds is None else self._seeds[position]
            if self.draw == "shared":
                noise.append(self._by_token(row, width, seed, {}))
            else:
                noise.append(stream(seed, *row.ravel().tolist()).standard_normal((*row.shape, width), np.float32))
        return np.stack(noise, axis) if n_rows > 1 else noise[0]

    def _spread(self, lookup: Any) -> float:
        """The standard deviation of what the lookup returns; BART and Gemma scale their weights inside it."""
        if lookup not in self._spreads:
            count = lookup.num_embeddings
            ids = torch.arange(0, count, -(-count // 4096), device=lookup.weight.device)
            # With max_norm, a lookup rewrites the rows that it reads.
            vectors = lookup.weight[ids] if lookup.max_norm else lookup.forward(ids)
            self._spreads[lookup] = float(vectors.detach().float().std())
        return self._spreads[lookup]


def _axis_of_rows(ids: np.ndarray, n_rows: int) -> int:
    """XLNet and many LSTMs put time first. Where the shape does not tell, fewer rows will."""
    if ids.shape.count(n_rows) != 1:
        raise BatchTooLarge
    return ids.shape.index(n_rows)


def _lookups(module: Any, embedding: Any) -> list[Any]:
    """Every nn.Embedding that holds the word vectors: BART and T5 have three, with one weight or several."""
    tables = {name: part for name, part in module.named_modules() if isinstance(part, torch.nn.Embedding)}
    untied = []
    if isinstance(embedding, str):
        embedding = tables.get(embedding, embedding)
    elif embedding is None and hasattr(module, "get_input_embeddings"):
        embedding = module.get_input_embeddings()
        untied = [part for name, part in tables.items() if name.endswith(_ENCODER_DECODER_TABLES)]
    elif embedding is None:
        words = [part for name, part in tables.items() if name.endswith("word_embeddings")] or list(tables.values())
        embedding = words[0] if len({id(part.weight) for part in words}) == 1 else None
    if not isinstance(embedding, torch.nn.Embedding):
        raise ValueError(
            f"Cannot tell which nn.Embedding holds the word vectors; the model has {list(tables) or 'none'}. "
            "Pass one as embedding=, or use another input noise, such as xstab.noise.Typos()."
        )
    return [part for part in tables.values() if part.weight is embedding.weight or part in untied] or [embedding]
