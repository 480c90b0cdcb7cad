"""Texts to tensors, in groups of equal length.

Equal lengths need no padding, so a batch gives what its texts give alone, even in a network that has no pad
token or that reads its padding.
"""

import inspect
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
import torch

from xstab._checks import is_from, warn
from xstab.models.batches import Batch, take

_OUR_OPTIONS = ("padding", "pad_to_multiple_of", "truncation", "max_length", "verbose")


class Group(NamedTuple):
    """Positions in a batch whose inputs have `length` tokens each, and the way to any of them as tensors."""

    rows: np.ndarray
    length: int
    tensors: Callable[[np.ndarray], Any]


def _grouped(keys: Sequence[Hashable]) -> list[np.ndarray]:
    rows = defaultdict(list)
    for row, key in enumerate(keys):
        rows[key].append(row)
    return [np.array(members) for members in rows.values()]


class FunctionEncoder:
    """The user's own function. Without one, rows of numbers go to the module as they are."""

    special_ids: frozenset[int] = frozenset()
    mask_token = None

    def __init__(self, encode: Callable[[Any], Any] | None) -> None:
        self.encode = encode

    def __call__(self, batch: Batch) -> list[Group]:
        def tensors(rows: np.ndarray) -> Any:
            part = take(batch, rows)
            return self.encode(part) if self.encode else torch.tensor(np.asarray(part, dtype=float))

        if not isinstance(batch, list):
            return [Group(np.arange(len(batch)), 1, tensors)]
        if self.encode is None:
            raise TypeError(
                "A plain torch module needs a function from a list of texts to its input: as_predictor(module, encode)."
            )
        sizes = [_size(self.encode([text])) for text in batch]
        return [Group(rows, sizes[rows[0]], tensors) for rows in _grouped(sizes)]


def _size(encoded: Any) -> int:
    if isinstance(encoded, Mapping):
        encoded = list(encoded.values())
    if isinstance(encoded, list | tuple):
        return max(map(_size, encoded), default=0)
    return encoded.numel() if isinstance(encoded, torch.Tensor) else 0


class TokenizerEncoder:
    """A transformers tokenizer."""

    def __init__(self, tokenizer: Any, module: Any, options: Mapping[str, Any]) -> None:
        """`options` are what a pipeline passes to its tokenizer."""
        self.tokenizer = tokenizer
        self.options = {name: value for name, value in options.items() if name not in _OUR_OPTIONS}
        self.special_ids = frozenset(tokenizer.all_special_ids)
        self.mask_token = tokenizer.special_tokens_map.get("mask_token")
        self.limit = _token_limit(tokenizer, module, options.get("max_length") or 0)
        parameters = inspect.signature(module.forward).parameters
        self._accepted = {"input_ids", *parameters}
        if not is_from(module, "transformers") and any(p.kind == p.VAR_KEYWORD for p in parameters.values()):
            self._accepted.update(tokenizer.model_input_names)
        # A decoder would keep every layer's keys and values for a next token that never comes.
        self._constants = {"use_cache": False} if "use_cache" in parameters else {}
        self._warned = False

    def __call__(self, batch: Batch) -> list[Group]:
        if not isinstance(batch, list):
            raise TypeError("This model takes texts, but it was sent a table. Pass strings, as in df['text'].")
        fields = self._tokenize(batch)
        ids = fields["input_ids"]

        def tensors(rows: np.ndarray) -> dict[str, Any]:
            chosen = {name: torch.tensor([column[i] for i in rows.tolist()]) for name, column in fields.items()}
            return chosen | self._constants

        # BART and T5 also need the same number of end tokens in every row.
        end = self.tokenizer.eos_token_id
        groups = _grouped([(len(row), row.count(end)) for row in ids])
        return [Group(rows, len(ids[rows[0]]), tensors) for rows in groups]

    def _tokenize(self, texts: list[str]) -> dict[str, list[list[int]]]:
        # One token past the limit is enough to see which texts are too long.
        fields = self._run(texts, self.limit and self.limit + 1)
        lengths = np.array([len(row) for row in fields["input_ids"]])
        redo = {i: texts[i] for i in np.flatnonzero(lengths > (self.limit or np.inf))}
        if redo and not self._warned:
            self._warned = True
            warn(
                f"A text is longer than the model's {self.limit} tokens and was truncated. Deleting words pulls "
                "unseen ones into the window, so those can get a score. Cut the text to the window first."
            )
        # A tokenizer that adds no special tokens turns "" into nothing, which no network takes.
        redo |= {i: self._stand_in() for i in np.flatnonzero(lengths == 0)}
        if redo:
            for name, column in self._run(list(redo.values()), self.limit).items():
                for i, row in zip(redo, column, strict=True):
                    fields[name][i] = row
        return fields

    def _run(self, texts: list[str], limit: int | None) -> dict[str, list[list[int]]]:
        with _settings_kept(self.tokenizer):
            encoded = self.tokenizer(
                texts, padding=False, truncation=bool(limit), max_length=limit, verbose=False, **self.options
            )
        return {name: list(column) for name, column in encoded.items() if name in self._accepted}

    def _stand_in(self) -> str:
        tokens = self.tokenizer.special_tokens_map
        return next(
            (tokens[f"{role}_token"] for role in ("bos", "eos", "unk", "pad") if f"{role}_token" in tokens),
            " ",
        )


def _token_limit(tokenizer: Any, module: Any, asked: int) -> int | None:
    positions = getattr(getattr(module, "config", None), "max_position_embeddings", None) or 0
    for name, part in module.named_modules():
        if name.endswith("position_embeddings") and getattr(part, "padding_idx", None) is not None:
            positions -= part.padding_idx + 1  # RoBERTa counts positions from after its pad id.
            break
    # "No limit" is 1e30 in a tokenizer and -1 in XLNet.
    limits = asked or tokenizer.model_max_length, positions
    return min((int(limit) for limit in limits if 0 < limit < 1e20), default=None)


@contextmanager
def _settings_kept(tokenizer: Any) -> Iterator[None]:
    """A fast tokenizer stores each call's truncation and padding, and would save them with the model."""
    backend: Any = getattr(tokenizer, "backend_tokenizer", None)
    before = {name: getattr(backend, name) for name in ("truncation", "padding") if backend is not None}
    try:
        yield
    finally:
        for name, settings in before.items():
            if settings is None:
                getattr(backend, f"no_{name}")()
            else:
                getattr(backend, f"enable_{name}")(**settings)
