"""What causal and encoder-decoder models share as classifiers: prompts as tokens, and labels as answers."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import torch

from xstab.models.batches import Batch
from xstab.models.networks.protocol import Tokens
from xstab.models.networks.template import Template, spans_in_input
from xstab.models.networks.texts import Tokenizer, first_side, required_texts

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase


class Prompt(NamedTuple):
    ids: np.ndarray
    #: Each token's (start, end) in the user's input.
    spans: np.ndarray
    #: Where in that input the second side of a pair would begin.
    boundary: int

    @property
    def is_own(self) -> np.ndarray:
        """Which tokens the user wrote."""
        return self.spans[:, 1] > self.spans[:, 0]


class Prompter:
    """Tokenizes whole prompts, since a text's first and last tokens may merge with the template's."""

    def __init__(self, template: Template, tokenize: Tokenizer, *, is_continued: bool) -> None:
        """`is_continued` says that the answer follows in the same sequence, which then must not be closed."""
        self.template = template
        self._tokenize = tokenize
        self._is_continued = is_continued
        start = tokenize.tokenizer.special_tokens_map.get("bos_token")
        self._adds_markers = not template.is_chat and not (start and template.pieces[0].startswith(start))

    def __call__(self, batch: Batch) -> list[Prompt]:
        texts = required_texts(batch)
        filled = [self.template.fill(text) for text in texts]
        strings = [prompt or self._tokenize.stand_in for prompt, _ in filled]
        encodings = self._tokenize(strings, add_special_tokens=self._adds_markers).encodings
        prompts = []
        for text, encoding, (_, places) in zip(texts, encodings, filled, strict=True):
            length = len(encoding.ids)
            while self._is_continued and length > 1 and encoding.special_tokens_mask[length - 1]:
                length -= 1
            offsets = np.array(encoding.offsets[:length], int).reshape(-1, 2)
            ids = np.array(encoding.ids[:length], int)
            prompts.append(self._fitted(Prompt(ids, spans_in_input(offsets, places), len(first_side(text)))))
        return prompts

    def _fitted(self, prompt: Prompt) -> Prompt:
        """A prompt that is too long loses the end of the user's text, and nothing of the template."""
        if not len(prompt.ids):
            ids = np.array(self._tokenize([self._tokenize.stand_in])["input_ids"][0])
            return prompt._replace(ids=ids, spans=np.zeros((len(ids), 2), int))
        excess = len(prompt.ids) - (self._tokenize.limit or len(prompt.ids))
        if excess <= 0:
            return prompt
        own = np.flatnonzero(prompt.is_own)
        if excess >= len(own):
            raise ValueError(
                f"The template's {len(prompt.ids) - len(own)} tokens leave no room for a text in the model's "
                f"{self._tokenize.limit}. Shorten the template."
            )
        self._tokenize.warn_of_truncation()
        cut = own[-excess:]
        return prompt._replace(ids=np.delete(prompt.ids, cut), spans=np.delete(prompt.spans, cut, axis=0))


def as_tokens(prompts: Sequence[Prompt], rows: np.ndarray, start: int = 0) -> Tokens:
    """Some prompts of one length, from position `start` on."""
    chosen = [prompts[row] for row in rows.tolist()]
    spans = np.stack([prompt.spans[start:] for prompt in chosen])
    ids = np.stack([prompt.ids[start:] for prompt in chosen])
    boundaries = np.array([prompt.boundary for prompt in chosen])
    return Tokens(ids, lambda: spans, boundaries, has_template=True)


class Answers:
    """Labels as tokens. Labels that begin alike share the work of reading that beginning."""

    def __init__(self, labels: Sequence[str], ids: Sequence[Sequence[int]], tokenizer: PreTrainedTokenizerBase) -> None:
        _check_distinct(labels, [tuple(row) for row in ids], tokenizer)
        beginnings = dict.fromkeys(tuple(row[:-1]) for row in ids)
        longest = [one for one in beginnings if not any(other[: len(one)] == one != other for other in beginnings)]
        self.length = max(map(len, ids))
        #: What the model must read after the prompt, by (branch, position). A token cannot see what follows it,
        #: so the zeros that fill a short branch change nothing.
        self.branches = torch.tensor([[*one, *[0] * (self.length - 1 - len(one))] for one in longest], dtype=torch.long)
        self._ids = [list(row) for row in ids]
        self._branch_of = [
            next(i for i, one in enumerate(longest) if one[: len(row) - 1] == tuple(row[:-1])) for row in ids
        ]

    def log_likelihoods(self, logits: torch.Tensor) -> torch.Tensor:
        """From the logits by (row, branch, position in the answer, token) to scores by (row, label)."""
        chances = logits.to(torch.promote_types(logits.dtype, torch.float32)).log_softmax(dim=-1)
        by_label = [
            chances[:, branch, list(range(len(ids))), ids].sum(dim=1)
            for branch, ids in zip(self._branch_of, self._ids, strict=True)
        ]
        return torch.stack(by_label, dim=1)


def _check_distinct(labels: Sequence[str], ids: list[tuple[int, ...]], tokenizer: PreTrainedTokenizerBase) -> None:
    unknown = tokenizer.unk_token_id if "unk_token" in tokenizer.special_tokens_map else None
    for label, row in zip(labels, ids, strict=True):
        if not row or (unknown in row and unknown != tokenizer.eos_token_id):
            raise ValueError(f"The tokenizer cannot spell the label {label!r}. Choose another word for it.")
        if ids.count(row) > 1:
            alike = [other for other, tokens in zip(labels, ids, strict=True) if tokens == row]
            raise ValueError(f"The labels {alike} are the same tokens to this model. Make them differ.")
