"""A language model as a classifier: the likelihood of each label as the answer to a prompt."""

from __future__ import annotations

import copy
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import torch

from xstab._utils.tables import SIDES
from xstab.models.batches import Batch
from xstab.models.networks.decoder import KEPT_PER_TOKEN, Decoder, Past, can_reuse_past, repeated
from xstab.models.networks.generation import local_model
from xstab.models.networks.modules import decoder_start, token_limit
from xstab.models.networks.network import Group, Reader, rows_by
from xstab.models.networks.session import Session, Tokens, session_of
from xstab.models.networks.texts import Tokenizer, first_side, required_texts
from xstab.models.querying import UnfitModel
from xstab.models.templates import Text, TextTemplate, common_length, continued, needs_space

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase

# A text to fill the template with, where any will do.
_PROBE = "a"
# Below this share of the probability, the labels are not what the model answers.
_LEAST_MASS = 0.01
# Of what it would say instead.
_SHOWN_TOKENS = 8


class Prompt(NamedTuple):
    ids: np.ndarray
    #: Each token's (start, end) in the user's input.
    spans: np.ndarray
    #: Where in that input the second side of a pair would begin.
    boundary: int
    #: Whether it has lost tokens to the window.
    is_cut: bool = False

    @property
    def is_users(self) -> np.ndarray:
        """Which tokens the user wrote."""
        return self.spans[:, 1] > self.spans[:, 0]


class Prompter:
    """Tokenizes whole prompts, since a text's first and last tokens may merge with the template's."""

    def __init__(self, template: TextTemplate, tokenize: Tokenizer, *, is_continued: bool) -> None:
        """`is_continued` says that the answer follows in the same sequence, which then must not be closed."""
        self.template = template
        self._tokenize = tokenize
        self._is_continued = is_continued
        start = tokenize.tokenizer.special_tokens_map.get("bos_token")
        self._adds_markers = not template.is_chat and not (start and template.pieces[0].startswith(start))

    def __call__(self, batch: Batch) -> list[Prompt]:
        texts = required_texts(batch)
        filled = [self.template.fill(text) for text in texts]
        strings = [prompt or self._tokenize.placeholder for prompt, _ in filled]
        encodings = self._tokenize(strings, add_special_tokens=self._adds_markers).encodings
        prompts = []
        for text, encoding, (_, places) in zip(texts, encodings, filled, strict=True):
            length = len(encoding.ids)
            while self._is_continued and length > 1 and encoding.special_tokens_mask[length - 1]:
                length -= 1
            offsets = np.array(encoding.offsets[:length], int).reshape(-1, 2)
            ids = np.array(encoding.ids[:length], int)
            prompts.append(self._fitted(Prompt(ids, _spans_in_input(offsets, places), len(first_side(text)))))
        return prompts

    def _fitted(self, prompt: Prompt) -> Prompt:
        """A prompt that is too long loses the end of the user's text, and nothing of the template."""
        if not len(prompt.ids):
            ids = np.array(self._tokenize([self._tokenize.placeholder])["input_ids"][0])
            return prompt._replace(ids=ids, spans=np.zeros((len(ids), 2), int))
        excess = len(prompt.ids) - (self._tokenize.limit or len(prompt.ids))
        if excess <= 0:
            return prompt
        written = np.flatnonzero(prompt.is_users)
        if excess >= len(written):
            raise ValueError(
                f"The template's {len(prompt.ids) - len(written)} tokens leave no room for a text in the model's "
                f"{self._tokenize.limit}. Shorten the template."
            )
        self._tokenize.warn_of_truncation()
        cut = written[-excess:]
        return prompt._replace(ids=np.delete(prompt.ids, cut), spans=np.delete(prompt.spans, cut, axis=0), is_cut=True)


def as_tokens(prompts: Sequence[Prompt], rows: np.ndarray, start: int = 0) -> Tokens:
    """Some prompts of one length, from position `start` on."""
    chosen = [prompts[row] for row in rows.tolist()]
    spans = np.stack([prompt.spans[start:] for prompt in chosen])
    ids = np.stack([prompt.ids[start:] for prompt in chosen])
    boundaries = np.array([prompt.boundary for prompt in chosen])
    return Tokens(ids, lambda: spans, boundaries, has_template=True)


def _spans_in_input(offsets: np.ndarray, places: np.ndarray) -> np.ndarray:
    """From tokens' offsets in a prompt to their spans in the user's input, which are empty for the template's."""
    spans = np.zeros_like(offsets)
    for start, end, start_in_input in places.tolist():
        inside = offsets.clip(start, end)
        overlaps = inside[:, 1] > inside[:, 0]
        spans[overlaps] = inside[overlaps] - start + start_in_input
    return spans


class LabelTokens:
    """Labels as tokens. Labels that begin alike share the work of reading that beginning.

    `continuing` has the tokens that carry a word on. With it, a label counts only if it ends: if the next token is
    none of those, and leads to no other label.
    """

    def __init__(self, ids: Sequence[Sequence[int]], continuing: Sequence[int] | None = None) -> None:
        self._ids = [tuple(row) for row in ids]
        read = self._ids if continuing is not None else [row[:-1] for row in self._ids]
        distinct = dict.fromkeys(read)
        longest = [one for one in distinct if not any(_begins(other, one) for other in distinct)]
        self.length = max(map(len, read)) + 1
        #: What the model must read after the prompt, by (branch, position). A token cannot see what follows it,
        #: so the zeros that fill a short branch change nothing.
        self.branches = torch.tensor([[*one, *[0] * (self.length - 1 - len(one))] for one in longest], dtype=torch.long)
        self._branch_of = [next(i for i, one in enumerate(longest) if one[: len(row)] == row) for row in read]
        self._not_ending = None if continuing is None else [self._going_on(row, continuing) for row in self._ids]
        # A long label is unlikely as a whole. Its mass is taken up to the token that tells it from the others.
        self._n_telling = [
            1 + max(common_length(row, other) for other in self._ids if other != row) for row in self._ids
        ]
        #: The most probability that the labels together have had after any prompt.
        self.largest_mass = 0.0

    @contextmanager
    def judged_afresh(self) -> Iterator[None]:
        """Inside the block, earlier prompts do not vouch for the labels."""
        before, self.largest_mass = self.largest_mass, 0.0
        try:
            yield
        finally:
            self.largest_mass = max(before, self.largest_mass)

    def log_likelihoods(self, logits: torch.Tensor) -> torch.Tensor:
        """From the logits by (row, branch, position in the answer, token) to scores by (row, label)."""
        chances = logits.to(torch.promote_types(logits.dtype, torch.float32)).log_softmax(dim=-1)
        terms = [self._terms(chances[:, branch], label) for label, branch in enumerate(self._branch_of)]
        telling = [one[:, :n].detach().sum(dim=1) for one, n in zip(terms, self._n_telling, strict=True)]
        self.largest_mass = max(self.largest_mass, float(torch.stack(telling).exp().sum(dim=0).max()))
        return torch.stack([one.sum(dim=1) for one in terms], dim=1)

    def _terms(self, chances: torch.Tensor, label: int) -> torch.Tensor:
        """The log-probability of each of the label's tokens, and then of its ending."""
        ids = list(self._ids[label])
        terms = chances[:, list(range(len(ids))), ids]
        if self._not_ending is None:
            return terms
        endings = chances[:, len(ids)].index_fill(1, self._not_ending[label].to(chances.device), -torch.inf)
        return torch.column_stack([terms, endings.logsumexp(dim=1)])

    def _going_on(self, row: tuple[int, ...], continuing: Sequence[int]) -> torch.Tensor:
        to_others = [other[len(row)] for other in self._ids if _begins(other, row)]
        return torch.tensor([*continuing, *to_others], dtype=torch.long)


def _begins(longer: Sequence[int], shorter: Sequence[int]) -> bool:
    return len(longer) > len(shorter) and longer[: len(shorter)] == shorter


class _LabelReader(Reader):
    """What causal and encoder-decoder models share."""

    module: torch.nn.Module
    tokenizer: PreTrainedTokenizerBase
    labels: LabelTokens
    _prompter: Prompter

    def spans_read(self, text: Text) -> np.ndarray | None:
        (prompt,) = self._prompter([text if isinstance(text, str) else dict(zip(SIDES, text, strict=True))])
        return prompt.spans if prompt.is_cut else None

    def check(self, batch: Batch) -> None:
        """Probabilities are scaled to add up to 1, which would hide that the model gives none of these answers."""
        if self.labels.largest_mass >= _LEAST_MASS:
            return
        template = self._prompter.template
        prompt, _ = template.fill(required_texts(batch)[0])
        said = local_model(self.module, self.tokenizer, template.is_chat, _SHOWN_TOKENS, None).generate(prompt, None)
        raise UnfitModel(
            f"The labels get only {100 * self.labels.largest_mass:.2g}% of the probability after this prompt, and the "
            f"model would say {said!r}. Spell the labels as it does, name them in the template, or end the template "
            "with the beginning of the answer."
        )


def _check_distinct(labels: Sequence[str], ids: list[list[int]], tokenizer: PreTrainedTokenizerBase) -> None:
    unknown = tokenizer.unk_token_id if "unk_token" in tokenizer.special_tokens_map else None
    for label, row in zip(labels, ids, strict=True):
        if not row or (unknown in row and unknown != tokenizer.eos_token_id):
            raise ValueError(f"The tokenizer cannot spell the label {label!r}. Choose another word for it.")
        if ids.count(row) > 1:
            alike = [other for other, tokens in zip(labels, ids, strict=True) if tokens == row]
            raise ValueError(f"The labels {alike} are the same tokens to this model. Make them differ.")


class EncoderDecoderReader(_LabelReader):
    """Scores are each label's log-likelihood as the whole answer, its end token included."""

    def __init__(
        self, module: torch.nn.Module, tokenizer: PreTrainedTokenizerBase, template: TextTemplate, labels: Sequence[str]
    ) -> None:
        self.module = module
        self.tokenizer = tokenizer
        tokenize = Tokenizer(tokenizer, token_limit(module, tokenizer))
        self._prompter = Prompter(template, tokenize, is_continued=False)
        ids = tokenize(labels)["input_ids"]
        _check_distinct(labels, ids, tokenizer)
        self.labels = LabelTokens(ids)
        self._branches = torch.nn.functional.pad(self.labels.branches, (1, 0), value=decoder_start(module))
        # Prompt tuning adds its tokens in the wrapper's forward pass, which must then run whole.
        self._reuses_encoder = not getattr(getattr(module, "active_peft_config", None), "is_prompt_learning", False)

    def groups(self, batch: Batch) -> list[Group]:
        prompts = self._prompter(batch)

        def scores(session: Session, rows: np.ndarray) -> torch.Tensor:
            tokens = as_tokens(prompts, rows)
            ids = torch.from_numpy(tokens.ids)
            inputs = {"input_ids": ids, "attention_mask": torch.ones_like(ids), "use_cache": False, "return_dict": True}
            logits = []
            for branch in self._branches:
                output = session.call(inputs | {"decoder_input_ids": branch.repeat(len(rows), 1)}, tokens)
                logits.append(output["logits"][:, -len(branch) :])  # type: ignore[index]
                if self._reuses_encoder:
                    inputs["encoder_outputs"] = (output["encoder_last_hidden_state"],)  # type: ignore[index]
            return self.labels.log_likelihoods(torch.stack(logits, dim=1))

        lengths = [len(prompt.ids) for prompt in prompts]
        return [Group(rows, lengths[rows[0]] + self._branches.numel(), scores) for rows in rows_by(lengths)]


class CausalReader(_LabelReader):
    """Scores are each label's log-likelihood as the continuation of the prompt. A shared beginning is read once."""

    def __init__(
        self, module: torch.nn.Module, tokenizer: PreTrainedTokenizerBase, template: TextTemplate, labels: Sequence[str]
    ) -> None:
        self.module = module
        self.tokenizer = tokenizer
        tokenize = Tokenizer(tokenizer, token_limit(module, tokenizer))
        endings = _endings(template, labels)
        ids = _ids_after(template, endings, tokenize)
        _check_distinct(labels, ids, tokenizer)
        # A word's tokens all but end it. Those of a number, or of the beginning of another label, do not.
        may_go_on = any(label[-1].isdigit() for label in labels) or any(_begins(a, b) for a in ids for b in ids)
        self.labels = LabelTokens(ids, _continuing_tokens(tokenizer, ids[0][-1]) if may_go_on else None)
        tokenize.limit = tokenize.limit and tokenize.limit - self.labels.length + 1
        self._prompter = Prompter(template, tokenize, is_continued=True)
        self._decoder = Decoder(module)
        self.reuses_past = self._can_reuse_past(module)
        self.labels.largest_mass = 0.0  # That trial's prompt is none of the user's.

    def groups(self, batch: Batch) -> list[Group]:
        prompts = self._prompter(batch)
        return self._from_shared_past(prompts) if self.reuses_past else self._from_whole_prompts(prompts)

    def _from_shared_past(self, prompts: list[Prompt]) -> list[Group]:
        shared = _shared_length(prompts)

        # Kept for this batch only, so that it cannot outlive a change to the model's weights.
        @cache
        def past(session: Session) -> Past | None:
            if not shared:
                return None
            with session.unedited(), torch.no_grad():
                ids = torch.from_numpy(prompts[0].ids[None, :shared])
                return self._decoder.read(session, ids, 1, use_cache=True)[1]

        def scores(session: Session, rows: np.ndarray) -> torch.Tensor:
            copied = repeated(copy.deepcopy(past(session)), len(rows))
            return self._continue(session, as_tokens(prompts, rows, shared), copied, shared)

        def size(length: int) -> int:
            return length - shared + len(self.labels.branches) * length // KEPT_PER_TOKEN

        return [Group(rows, size(len(prompts[rows[0]].ids)), scores) for rows in _by_length(prompts)]

    def _continue(self, session: Session, tokens: Tokens, past: Past | None, n_past: int) -> torch.Tensor:
        """Read the rest of the prompts, and then every branch of the answers in one more pass."""
        n_rows, length = tokens.ids.shape
        branches = self.labels.branches
        ids = torch.from_numpy(tokens.ids)
        first, past = self._decoder.read(session, ids, 1, tokens, past=past, n_past=n_past, use_cache=True)
        logits = first[:, None].expand(-1, len(branches), -1, -1)
        if branches.shape[1]:
            with session.unedited():
                later, _ = self._decoder.read(
                    session,
                    branches.repeat(n_rows, 1),
                    branches.shape[1],
                    past=repeated(past, len(branches)),
                    n_past=n_past + length,
                    use_cache=True,
                )
            logits = torch.cat([logits, later.unflatten(0, (n_rows, len(branches)))], dim=2)
        return self.labels.log_likelihoods(logits)

    def _from_whole_prompts(self, prompts: list[Prompt]) -> list[Group]:
        def scores(session: Session, rows: np.ndarray) -> torch.Tensor:
            tokens = as_tokens(prompts, rows)
            logits = []
            for branch in self.labels.branches:
                ids = torch.cat([torch.from_numpy(tokens.ids), branch.expand(len(rows), -1)], dim=1)
                logits.append(self._decoder.read(session, ids, self.labels.length, tokens)[0])
            return self.labels.log_likelihoods(torch.stack(logits, dim=1))

        return [Group(rows, len(prompts[rows[0]].ids), scores) for rows in _by_length(prompts)]

    def _can_reuse_past(self, module: torch.nn.Module) -> bool:
        takes_pairs = self._prompter.template.takes_pairs
        prompts = self._prompter([dict.fromkeys(SIDES, _PROBE) if takes_pairs else _PROBE] * 2)
        rows = np.arange(len(prompts))
        with session_of(module) as session, torch.no_grad():
            whole = self._from_whole_prompts(prompts)[0].scores(session, rows[:1])
            return can_reuse_past(
                lambda: self._from_shared_past(prompts)[0].scores(session, rows), whole, session.dtype
            )


def _by_length(prompts: list[Prompt]) -> list[np.ndarray]:
    return rows_by([len(prompt.ids) for prompt in prompts])


def _shared_length(prompts: list[Prompt]) -> int:
    """How many first tokens are the template's, and the same in all prompts. The last one is always left to read."""
    length = min(len(prompt.ids) for prompt in prompts) - 1
    ids = np.stack([prompt.ids[:length] for prompt in prompts])
    is_users = np.stack([prompt.is_users[:length] for prompt in prompts])
    differs = ((ids != ids[0]) | is_users).any(axis=0)
    return int(differs.argmax()) if differs.any() else length


def _endings(template: TextTemplate, labels: Sequence[str]) -> list[str]:
    """The labels as they follow the prompt, which gives a space at its end up to them."""
    pairs = [continued(template.pieces[-1], label, is_chat=template.is_chat) for label in labels]
    template.pieces[-1] = pairs[0][0]
    return [ending for _, ending in pairs]


def _continuing_tokens(tokenizer: PreTrainedTokenizerBase, last: int) -> list[int]:
    """The tokens that put a letter or a digit right after the token `last`."""
    backend = tokenizer.backend_tokenizer
    start = len(backend.decode([last]))
    texts = backend.decode_batch([[last, token] for token in range(len(tokenizer))])
    # Scripts without spaces begin the next word in the same way.
    return [token for token, text in enumerate(texts) if text[start:][:1].isalnum() and needs_space(text[start])]


def _ids_after(template: TextTemplate, endings: list[str], tokenize: Tokenizer) -> list[list[int]]:
    """Each label's tokens in its place. Alone, some tokenizers would treat it as the start of a text."""
    prompt, _ = template.fill((_PROBE, _PROBE) if template.takes_pairs else _PROBE)
    before, *joined = tokenize([prompt + ending for ending in ["", *endings]], add_special_tokens=False)["input_ids"]
    alone = tokenize(endings, add_special_tokens=False)["input_ids"]
    return [ids[len(before) :] if ids[: len(before)] == before else cut for ids, cut in zip(joined, alone, strict=True)]
