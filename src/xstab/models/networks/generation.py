"""A transformers model that writes an answer, and gives an answer's likelihood after many prompts."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import torch
from torch.nn.utils.rnn import pad_sequence

from xstab._utils.checks import warn
from xstab.models.networks.decoder import KEPT_PER_TOKEN, Decoder, Past, can_reuse_past, repeated
from xstab.models.networks.modules import core, decoder_start, language_model, placement, token_limit
from xstab.models.networks.network import rows_by, tokens_per_pass
from xstab.models.networks.session import Session, alone, session_of
from xstab.models.networks.texts import Tokenizer
from xstab.models.querying import in_batches
from xstab.models.templates import common_length, continued

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase

# Prompts that differ by fewer tokens than this share a padded batch.
_MOST_PADDING = 16
# A shared beginning is read apart if that saves this share of a full pass, which is about the fixed cost of two.
_LEAST_SAVING = 1 / 32


class _Scored(NamedTuple):
    """What the model reads, and the tokens whose likelihood is wanted."""

    ids: list[int]
    answer: list[int]


def local_model(
    module: torch.nn.Module,
    tokenizer: PreTrainedTokenizerBase,
    is_chat: bool,
    max_new_tokens: int,
    temperature: float | None,
) -> _LocalModel:
    kind = _EncoderDecoderModel if language_model(module).config.is_encoder_decoder else _CausalModel
    return kind(module, tokenizer, is_chat, max_new_tokens, temperature)


class _LocalModel:
    """What causal and encoder-decoder models share."""

    #: Whether the answer follows the prompt in one sequence, and so shares its window.
    is_causal: bool

    def __init__(
        self,
        module: torch.nn.Module,
        tokenizer: PreTrainedTokenizerBase,
        is_chat: bool,
        max_new_tokens: int,
        temperature: float | None,
    ) -> None:
        self.module = module
        self._tokenize = Tokenizer(tokenizer, token_limit(module, tokenizer))
        self._is_chat = is_chat
        self._max_new_tokens = max_new_tokens
        self._temperature = temperature
        ends = (tokenizer.eos_token_id, tokenizer.bos_token_id, tokenizer.pad_token_id)
        #: The token for letters that the tokenizer lacks. One that lacks none may name its end token here.
        self._unknown = None if tokenizer.unk_token_id in ends else tokenizer.unk_token_id
        self._max_tokens = tokens_per_pass(placement(module)[0])

    @property
    def samples(self) -> bool:
        if self._temperature is None:
            return bool(core(self.module).generation_config.do_sample)
        return self._temperature > 0

    def generate(self, prompt: str, seed: int | None) -> str:
        (ids,) = self._encode([prompt.removesuffix(" ")])
        self._check_window(len(ids) + self.is_causal)
        limit = self._tokenize.limit
        room = min(self._max_new_tokens, limit - len(ids)) if limit and self.is_causal else self._max_new_tokens
        with session_of(self.module) as session, nullcontext() if seed is None else _seeded(seed):
            inputs = torch.tensor([ids], device=session.device)
            output = session.module.generate(
                input_ids=inputs, attention_mask=torch.ones_like(inputs), **self._options(room, seed is not None)
            )
        answer = output[0, len(ids) :] if self.is_causal else output[0, 1:]
        if len(answer) == room < self._max_new_tokens:
            warn(f"The answer ends where the model's window of {limit:,} tokens does. Pass fewer passages.")
        # Without its unknown tokens, the text would be an answer that the model never gave. `check` refuses it.
        markers = set(self._tokenize.tokenizer.all_special_ids) - {self._unknown}
        return self._tokenize.tokenizer.decode([token for token in answer.tolist() if token not in markers])

    def check(self, prompt: str, answer: str) -> None:
        (sequence,) = self._checked([prompt], answer)
        if self._unknown in sequence.answer:
            raise ValueError(
                "The model's tokenizer cannot spell the answer, so any other in such letters would get the same "
                "scores. Use a model that knows this script."
            )

    def log_likelihoods(self, prompts: Sequence[str], answer: str) -> np.ndarray:
        sequences = self._checked(prompts, answer)
        with session_of(self.module) as session, torch.no_grad():
            return self._score(session, sequences).numpy()

    def _sequences(self, prompts: Sequence[str], answer: str) -> list[_Scored]:
        raise NotImplementedError

    def _score(self, session: Session, sequences: list[_Scored]) -> torch.Tensor:
        raise NotImplementedError

    def _checked(self, prompts: Sequence[str], answer: str) -> list[_Scored]:
        sequences = self._sequences(prompts, answer)
        self._check_window(max(len(sequence.ids) for sequence in sequences))
        return sequences

    def _check_window(self, length: int) -> None:
        limit = self._tokenize.limit
        if limit and length > limit:
            raise ValueError(
                f"The question and its passages take {length:,} tokens, and the model's window is {limit:,}. "
                "Pass fewer or shorter passages: xstab cuts none."
            )

    def _options(self, max_new_tokens: int, samples: bool) -> dict[str, object]:
        """What replaces the model's generation config."""
        tokenizer = self._tokenize.tokenizer
        options: dict[str, object] = {
            "max_new_tokens": max_new_tokens,
            "max_length": None,
            "do_sample": samples,
            "num_return_sequences": 1,
            "return_dict_in_generate": False,
        }
        if core(self.module).generation_config.pad_token_id is None:  # transformers would say so at every call.
            options["pad_token_id"] = tokenizer.eos_token_id
        if samples and self._temperature:
            options["temperature"] = self._temperature
        return options

    def _encode(self, prompts: Sequence[str]) -> list[list[int]]:
        start = self._tokenize.tokenizer.special_tokens_map.get("bos_token")
        has_markers = self._is_chat or bool(start and prompts[0].startswith(start))
        return self._ids(prompts, add_markers=not has_markers, is_open=self.is_causal)

    def _ids(self, texts: Sequence[str], *, add_markers: bool, is_open: bool) -> list[list[int]]:
        """`is_open` leaves out the markers that the tokenizer puts at the end."""
        encoded = self._tokenize(texts, add_special_tokens=add_markers, return_special_tokens_mask=True)
        if not is_open:
            return encoded["input_ids"]
        rows = zip(encoded["input_ids"], encoded["special_tokens_mask"], strict=True)
        return [ids[: max(len(np.trim_zeros(np.logical_not(is_marker), "b")), 1)] for ids, is_marker in rows]

    def _by_length(
        self, sequences: list[_Scored], score: Callable[[list[_Scored]], torch.Tensor], n_past: int = 0
    ) -> torch.Tensor:
        """Run `score` on batches of about one length. The first `n_past` tokens have been read already."""
        values = torch.empty(len(sequences), dtype=torch.double)
        lengths = np.array([len(sequence.ids) for sequence in sequences])
        for rows in rows_by((lengths - lengths.min()) // _MOST_PADDING):
            length = lengths[rows].max()
            size = length - n_past + n_past // KEPT_PER_TOKEN + len(sequences[0].answer)
            rows = rows[np.argsort(lengths[rows], kind="stable")]
            most = max(1, self._max_tokens // size)
            parts, _ = in_batches(lambda part: score([sequences[row] for row in part]), rows, most)
            values[rows] = torch.cat(parts)
        return values


class _EncoderDecoderModel(_LocalModel):
    is_causal = False

    def _sequences(self, prompts: Sequence[str], answer: str) -> list[_Scored]:
        (answer_ids,) = self._ids([answer], add_markers=True, is_open=True)
        return [_Scored(ids, answer_ids) for ids in self._encode(prompts)]

    def _score(self, session: Session, sequences: list[_Scored]) -> torch.Tensor:
        return self._by_length(sequences, partial(self._read, session))

    def _read(self, session: Session, sequences: list[_Scored]) -> torch.Tensor:
        answer = sequences[0].answer
        inputs = {
            "input_ids": _padded([sequence.ids for sequence in sequences]),
            "attention_mask": _padded([[1] * len(sequence.ids) for sequence in sequences]),
            "decoder_input_ids": torch.tensor([[decoder_start(self.module), *answer[:-1]]] * len(sequences)),
            "use_cache": False,
            "return_dict": True,
        }
        logits = session.call(inputs)["logits"]  # type: ignore[index]
        return torch.stack([_log_likelihood(row[-len(answer) :], answer) for row in logits])


class _CausalModel(_LocalModel):
    """Prompts that keep the same first passages share the work of reading them."""

    is_causal = True
    _reuses_past: bool | None = None

    def _sequences(self, prompts: Sequence[str], answer: str) -> list[_Scored]:
        pairs = [continued(prompt, answer, is_chat=self._is_chat) for prompt in prompts]
        alone = self._encode([prompt for prompt, _ in pairs])
        joined = self._encode([prompt + ending for prompt, ending in pairs])
        # The answer's first token may have merged with the prompt's last.
        return [_Scored(ids[:-1], ids[common_length(before, ids) :]) for before, ids in zip(alone, joined, strict=True)]

    def _score(self, session: Session, sequences: list[_Scored]) -> torch.Tensor:
        decoder = Decoder(self.module)
        if self._reuses_past is None:
            self._reuses_past = _reads_on_correctly(session, decoder, min(sequences, key=lambda one: len(one.ids)))
        values = torch.empty(len(sequences), dtype=torch.double)

        def finish(rows: np.ndarray, past: Past | None, n_past: int) -> None:
            if len(rows):
                read = partial(_read_ends, session, decoder, past, n_past)
                values[rows] = self._by_length([sequences[row] for row in rows], read, n_past)

        def walk(rows: np.ndarray, past: Past | None, n_past: int) -> np.ndarray:
            """Go down the tree of these rows' beginnings. Returns the rows that gain nothing from it."""
            chosen = [sequences[row] for row in rows]
            longest = min(len(one.ids) - len(one.answer) for one in chosen)
            saving = _LEAST_SAVING * self._max_tokens
            if (len(rows) - 1) * (longest - n_past) < saving:
                return rows
            shared = min(longest, common_length(min(chosen).ids, max(chosen).ids))
            is_worth_a_pass = (len(rows) - 1) * (shared - n_past) >= saving
            if is_worth_a_pass:
                past = _extended(session, decoder, past, n_past, chosen[0].ids[:shared])
                n_past = shared
            if shared < longest:
                branches = rows_by([one.ids[shared] for one in chosen])
                rows = np.concatenate([walk(rows[branch], past, n_past) for branch in branches])
            if not is_worth_a_pass:
                return rows
            finish(rows, past, n_past)
            return rows[:0]

        everything = np.arange(len(sequences))
        finish(walk(everything, None, 0) if self._reuses_past else everything, None, 0)
        return values


def _extended(session: Session, decoder: Decoder, past: Past | None, n_past: int, ids: list[int]) -> Past | None:
    """The past of `ids`, from that of their first `n_past`."""
    rest = torch.tensor([ids[n_past:]])
    return decoder.read(session, rest, 1, past=copy.deepcopy(past), n_past=n_past, use_cache=True)[1]


def _read_ends(
    session: Session, decoder: Decoder, past: Past | None, n_past: int, sequences: list[_Scored]
) -> torch.Tensor:
    """A token cannot see what follows it, so padding on the right changes nothing."""
    starts = [len(one.ids) - len(one.answer) for one in sequences]
    n_last = max(len(one.ids) for one in sequences) - min(starts)
    ids = _padded([one.ids[n_past:] for one in sequences])
    copies = repeated(copy.deepcopy(past), len(sequences))
    logits, _ = decoder.read(session, ids, n_last, past=copies, n_past=n_past, use_cache=past is not None)
    rows = zip(logits, np.subtract(starts, min(starts)), sequences, strict=True)
    return torch.stack([_log_likelihood(row[start : start + len(one.answer)], one.answer) for row, start, one in rows])


def _reads_on_correctly(session: Session, decoder: Decoder, sequence: _Scored) -> bool:
    n_past = (len(sequence.ids) - len(sequence.answer)) // 2

    def from_past() -> torch.Tensor:
        past = _extended(session, decoder, None, 0, sequence.ids[:n_past])
        return _read_ends(session, decoder, past, n_past, [sequence] * 2)

    return can_reuse_past(from_past, _read_ends(session, decoder, None, 0, [sequence]), session.dtype)


def _log_likelihood(logits: torch.Tensor, answer: list[int]) -> torch.Tensor:
    # Single precision would round a probability near 1, whose odds are wanted.
    return logits.cpu().double().log_softmax(dim=-1)[range(len(answer)), answer].sum()


def _padded(rows: list[list[int]]) -> torch.Tensor:
    return pad_sequence([torch.tensor(row) for row in rows], batch_first=True)


@contextmanager
def _seeded(seed: int) -> Iterator[None]:
    """transformers samples from torch's global generators, which all threads share. They are put back afterwards."""
    with alone([torch.default_generator]), torch.random.fork_rng(range(torch.cuda.device_count())):
        torch.manual_seed(seed)
        yield
