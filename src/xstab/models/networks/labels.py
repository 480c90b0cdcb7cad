"""A language model as a classifier: the likelihood of each label as the answer to a prompt."""

from __future__ import annotations

import copy
import unicodedata
from collections.abc import Sequence
from functools import cache
from typing import TYPE_CHECKING, TypeAlias

import numpy as np
import torch

from xstab._utils.tables import SIDES
from xstab.models.batches import Batch
from xstab.models.networks.modules import core, parameter_names, token_limit
from xstab.models.networks.network import Group, Reader, rows_by
from xstab.models.networks.prompts import Prompt, Prompter, Template, as_tokens
from xstab.models.networks.session import Session, Tokens, session_of
from xstab.models.networks.texts import Tokenizer
from xstab.models.querying import is_out_of_memory

if TYPE_CHECKING:
    from transformers import Cache, PreTrainedTokenizerBase

#: The keys and values of the tokens read so far. Older models keep them in nested tuples.
Past: TypeAlias = "Cache | tuple[tuple[torch.Tensor, ...], ...]"

# A token whose keys and values are only kept takes about a quarter of the memory of one that is being read.
_KEPT_PER_TOKEN = 4
# Keeps only the last positions' logits, which for a small model cost as much as all of its layers.
_KEEP_OPTIONS = ("logits_to_keep", "num_logits_to_keep")
# transformers 5 has renamed the argument, and logs a warning at the old name.
_PAST_NAMES = ("cache", "past_key_values")
# A word follows these without a space.
_OPENERS = "\"'([{<“‘«*`"
# A text to fill the template with, where any will do.
_PROBE = "a"


class LabelTokens:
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


class EncoderDecoderReader(Reader):
    """Scores are each label's log-likelihood as the whole answer, its end token included."""

    def __init__(
        self, module: torch.nn.Module, tokenizer: PreTrainedTokenizerBase, template: Template, labels: Sequence[str]
    ) -> None:
        self.tokenizer = tokenizer
        tokenize = Tokenizer(tokenizer, token_limit(module, tokenizer))
        self._prompter = Prompter(template, tokenize, is_continued=False)
        self._labels = LabelTokens(labels, tokenize(labels)["input_ids"], tokenizer)
        start = getattr(core(module).config, "decoder_start_token_id", None)
        if start is None:
            raise ValueError("The model's config has no decoder_start_token_id, so no answer can begin. Set it.")
        self._branches = torch.nn.functional.pad(self._labels.branches, (1, 0), value=start)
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
            return self._labels.log_likelihoods(torch.stack(logits, dim=1))

        lengths = [len(prompt.ids) for prompt in prompts]
        return [Group(rows, lengths[rows[0]] + self._branches.numel(), scores) for rows in rows_by(lengths)]


class CausalReader(Reader):
    """Scores are each label's log-likelihood as the continuation of the prompt. A shared beginning is read once."""

    def __init__(
        self, module: torch.nn.Module, tokenizer: PreTrainedTokenizerBase, template: Template, labels: Sequence[str]
    ) -> None:
        self.tokenizer = tokenizer
        tokenize = Tokenizer(tokenizer, token_limit(module, tokenizer))
        endings = _endings(template, labels)
        self._labels = LabelTokens(labels, _ids_after(template, endings, tokenize), tokenizer)
        tokenize.limit = tokenize.limit and tokenize.limit - self._labels.length + 1
        self._prompter = Prompter(template, tokenize, is_continued=True)
        self._keep_option = next((name for name in _KEEP_OPTIONS if name in parameter_names(module)), None)
        self._past_name = next((name for name in _PAST_NAMES if name in parameter_names(module)), _PAST_NAMES[-1])
        self.reuses_past = self._can_reuse_past(module)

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
                return self._read(session, torch.from_numpy(prompts[0].ids[None, :shared]), 1, use_cache=True)[1]

        def scores(session: Session, rows: np.ndarray) -> torch.Tensor:
            copied = _repeated(copy.deepcopy(past(session)), len(rows))
            return self._continue(session, as_tokens(prompts, rows, shared), copied, shared)

        def size(length: int) -> int:
            return length - shared + len(self._labels.branches) * length // _KEPT_PER_TOKEN

        return [Group(rows, size(len(prompts[rows[0]].ids)), scores) for rows in _by_length(prompts)]

    def _continue(self, session: Session, tokens: Tokens, past: Past | None, n_past: int) -> torch.Tensor:
        """Read the rest of the prompts, and then every branch of the answers in one more pass."""
        n_rows, length = tokens.ids.shape
        branches = self._labels.branches
        ids = torch.from_numpy(tokens.ids)
        first, past = self._read(session, ids, 1, tokens, past=past, n_past=n_past, use_cache=True)
        logits = first[:, None].expand(-1, len(branches), -1, -1)
        if branches.shape[1]:
            with session.unedited():
                later, _ = self._read(
                    session,
                    branches.repeat(n_rows, 1),
                    branches.shape[1],
                    past=_repeated(past, len(branches)),
                    n_past=n_past + length,
                    use_cache=True,
                )
            logits = torch.cat([logits, later.unflatten(0, (n_rows, len(branches)))], dim=2)
        return self._labels.log_likelihoods(logits)

    def _from_whole_prompts(self, prompts: list[Prompt]) -> list[Group]:
        def scores(session: Session, rows: np.ndarray) -> torch.Tensor:
            tokens = as_tokens(prompts, rows)
            logits = []
            for branch in self._labels.branches:
                ids = torch.cat([torch.from_numpy(tokens.ids), branch.expand(len(rows), -1)], dim=1)
                logits.append(self._read(session, ids, self._labels.length, tokens)[0])
            return self._labels.log_likelihoods(torch.stack(logits, dim=1))

        return [Group(rows, len(prompts[rows[0]].ids), scores) for rows in _by_length(prompts)]

    def _read(
        self,
        session: Session,
        ids: torch.Tensor,
        n_last: int,
        tokens: Tokens | None = None,
        *,
        past: Past | None = None,
        n_past: int = 0,
        use_cache: bool = False,
    ) -> tuple[torch.Tensor, Past | None]:
        """The logits at the last `n_last` positions, and what the model keeps for reading on."""
        mask = torch.ones((len(ids), n_past + ids.shape[1]), dtype=torch.long)
        inputs = {"input_ids": ids, "attention_mask": mask, "use_cache": use_cache, "return_dict": True}
        if past is not None:
            inputs[self._past_name] = past
        if self._keep_option:
            inputs[self._keep_option] = n_last
        output = session.call(inputs, tokens)
        return output["logits"][:, -n_last:], output[self._past_name] if use_cache else None  # type: ignore[index]

    def _can_reuse_past(self, module: torch.nn.Module) -> bool:
        """Try it, since state-space models, prompt tuning and others cannot read on from a copy of their past."""
        takes_pairs = self._prompter.template.takes_pairs
        prompts = self._prompter([dict.fromkeys(SIDES, _PROBE) if takes_pairs else _PROBE] * 2)
        rows = np.arange(len(prompts))
        with session_of(module) as session, torch.no_grad():
            whole = self._from_whole_prompts(prompts)[0].scores(session, rows[:1])
            try:
                reused = self._from_shared_past(prompts)[0].scores(session, rows)
            except Exception as error:
                if is_out_of_memory(error):
                    raise
                return False
        # Sums over layers lose about half of a float's digits.
        tolerance = torch.finfo(session.dtype).eps ** 0.5
        return torch.allclose(reused, whole, rtol=tolerance, atol=tolerance)


def _by_length(prompts: list[Prompt]) -> list[np.ndarray]:
    return rows_by([len(prompt.ids) for prompt in prompts])


def _shared_length(prompts: list[Prompt]) -> int:
    """How many first tokens are the template's, and the same in all prompts. The last one is always left to read."""
    length = min(len(prompt.ids) for prompt in prompts) - 1
    ids = np.stack([prompt.ids[:length] for prompt in prompts])
    is_users = np.stack([prompt.is_users[:length] for prompt in prompts])
    differs = ((ids != ids[0]) | is_users).any(axis=0)
    return int(differs.argmax()) if differs.any() else length


def _repeated(past: Past | None, times: int) -> Past | None:
    """Each row's past, so many times in a row. A cache object is changed in place."""
    if isinstance(past, tuple):
        return tuple(tuple(part.repeat_interleave(times, dim=0) for part in layer) for layer in past)
    if past is not None and times > 1:
        past.batch_repeat_interleave(times)
    return past


def _endings(template: Template, labels: Sequence[str]) -> list[str]:
    """The labels as they follow the prompt. A word's token holds the space before it, so that goes to the label."""
    last = template.pieces[-1]
    if last.endswith(" "):
        template.pieces[-1] = last[:-1]
        return [" " + label.removeprefix(" ") for label in labels]
    if last and (last[-1].isspace() or last[-1] in _OPENERS or (template.is_chat and last[-1] == ">")):
        return list(labels)
    return [" " + label if _needs_space(label[0]) else label for label in labels]


def _needs_space(char: str) -> bool:
    return not char.isspace() and unicodedata.east_asian_width(char) not in "WF"


def _ids_after(template: Template, endings: list[str], tokenize: Tokenizer) -> list[list[int]]:
    """Each label's tokens in its place. Alone, some tokenizers would treat it as the start of a text."""
    prompt, _ = template.fill((_PROBE, _PROBE) if template.takes_pairs else _PROBE)
    before, *joined = tokenize([prompt + ending for ending in ["", *endings]], add_special_tokens=False)["input_ids"]
    alone = tokenize(endings, add_special_tokens=False)["input_ids"]
    return [ids[len(before) :] if ids[: len(before)] == before else cut for ids, cut in zip(joined, alone, strict=True)]
