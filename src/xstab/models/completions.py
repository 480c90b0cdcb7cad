"""A language model on a server, through the `openai` client and the completions API's echoed log-probabilities."""

from __future__ import annotations

import re
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from hashlib import blake2b
from typing import TYPE_CHECKING, NamedTuple, NoReturn

import numpy as np

from xstab.models.templates import QuestionTemplate, common_length, continued

if TYPE_CHECKING:
    from openai import OpenAI
    from openai.types.completion_choice import Logprobs
    from transformers import PreTrainedTokenizerBase

# Only this many last characters of a prompt can decide how the answer after it is cut into tokens.
_BOUNDARY = 16
# Two endings for one prompt, by which a server's echo is tested.
_ENDINGS = (" the end of it", " 1, 2, 3")
# The most alternatives to a token that every server lists.
_N_LISTED = 5
# A server's batches round differently from one request to the next, by much less than this in a log-probability.
_JITTER = 0.3
_USE_ANOTHER = (
    "xstab needs /v1/completions with echo and logprobs, as vLLM and llama-cpp-python offer it. Ollama and llama.cpp's "
    "server do not: load the model with transformers instead."
)
# Servers echo markers such as <|im_start|> or [INST] as nothing, and parts of a character in many ways.
_NOT_ALWAYS_ECHOED = re.compile(r"<[^<>]*>|\[[^\[\]]*\]|[^A-Za-z0-9]")


class _Echo(NamedTuple):
    """The tokens of a text as the server cut it, each with its log-probability."""

    tokens: list[str]
    log_probabilities: Sequence[float | None]


class ServedModel:
    """Keeps every reply, so that a run which fails half-way goes on where it stopped."""

    def __init__(
        self,
        name: str,
        client: OpenAI,
        tokenizer: PreTrainedTokenizerBase | None,
        template: QuestionTemplate,
        max_new_tokens: int,
        temperature: float | None,
        max_concurrency: int,
    ) -> None:
        self.samples = temperature != 0
        self._name = name
        self._client = client
        self._template = template
        self._max_new_tokens = max_new_tokens
        self._temperature = temperature
        self._max_concurrency = max_concurrency
        self._start = _added_start(tokenizer)
        self._is_tested = False
        self._answers: dict[tuple[bytes, int | None], str] = {}
        self._answer_lengths: dict[tuple[str, str], int] = {}
        self._likelihoods: dict[bytes, float] = {}

    def __reduce__(self) -> NoReturn:
        raise TypeError(
            "A served model's client cannot go to another process. Leave n_jobs out, and raise TextGenerator's "
            "max_concurrency instead."
        )

    def generate(self, prompt: str, seed: int | None) -> str:
        key = _digest(prompt), seed
        if key not in self._answers:
            options: dict = {"temperature": 0} if seed is None else {"seed": seed}
            if seed is not None and self._temperature is not None:
                options["temperature"] = self._temperature
            if self._template.ends_with_line:
                options["stop"] = ["\nQuestion:"]
            sent = prompt.removeprefix(self._start).removesuffix(" ")
            reply = self._client.completions.create(
                model=self._name, prompt=sent, max_tokens=self._max_new_tokens, **options
            )
            self._answers[key] = reply.choices[0].text
        return self._answers[key]

    def check(self, prompt: str, answer: str) -> None:
        if not self._is_tested:
            self._test_alignment(prompt.removeprefix(self._start))
            self._is_tested = True
        self._log_likelihood(prompt, answer)

    def log_likelihoods(self, prompts: Sequence[str], answer: str) -> np.ndarray:
        # After a failure, `map` cancels the requests that have not begun, and the pool waits for the others.
        with ThreadPoolExecutor(self._max_concurrency) as pool:
            return np.array(list(pool.map(partial(self._log_likelihood, answer=answer), prompts)))

    def _log_likelihood(self, prompt: str, answer: str) -> float:
        key = _digest(prompt, answer)
        if key not in self._likelihoods:
            prompt, ending = continued(prompt.removeprefix(self._start), answer, is_chat=self._template.is_chat)
            echo = self._echo(prompt + ending)
            boundary = prompt[-_BOUNDARY:], ending
            if boundary not in self._answer_lengths:
                n_prompt = common_length(self._echo(prompt).tokens, echo.tokens)
                self._answer_lengths[boundary] = len(echo.tokens) - n_prompt
            start = len(echo.tokens) - self._answer_lengths[boundary]
            values = np.array(echo.log_probabilities[start:], float)
            if not len(values) or np.isnan(values).any() or not _covers(echo.tokens[start:], answer):
                raise _cannot_score("it gives no log-probability for some of the answer's tokens")
            self._likelihoods[key] = float(values.sum())
        return self._likelihoods[key]

    def _echo(self, text: str) -> _Echo:
        scored, n_echoed = self._request(text, n_listed=1)
        tokens = (scored.tokens or [])[:n_echoed]
        if not _covers(tokens, text):
            raise _cannot_score(
                f"it echoed {n_echoed:,} tokens, which leave out some of the {len(text):,} characters sent",
                "The prompt may be beyond its window: pass fewer passages.",
            )
        return _Echo(tokens, (scored.token_logprobs or [])[:n_echoed])

    def _request(self, text: str, n_listed: int) -> tuple[Logprobs, int]:
        """The log-probabilities, and how many are the text's. Servers refuse to generate nothing, so one may follow."""
        reply = self._client.completions.create(
            model=self._name, prompt=text, max_tokens=1, temperature=0, echo=True, logprobs=n_listed
        )
        scored = reply.choices[0].logprobs
        if scored is None or not scored.tokens or len(scored.tokens) != len(scored.token_logprobs or ()):
            raise _cannot_score("it returns no log-probabilities for a prompt")
        n_echoed = len(scored.tokens) - (reply.usage.completion_tokens if reply.usage else 1)
        if n_echoed < 1:
            raise _cannot_score("it ignores echo, and scores only the tokens that it generates")
        return scored, n_echoed

    def _test_alignment(self, prompt: str) -> None:
        """What is likely at a place cannot depend on the token that stands there."""
        first, second = (self._request(prompt + ending, _N_LISTED)[0] for ending in _ENDINGS)
        place = common_length(first.tokens or [], second.tokens or [])
        listed = [(scored.top_logprobs or [])[place : place + 1] for scored in (first, second)]
        if not all(one and one[0] for one in listed):
            return
        (ours,), (theirs,) = listed
        likeliest = max(ours, key=ours.__getitem__)
        if abs(theirs.get(likeliest, -np.inf) - ours[likeliest]) > _JITTER:
            raise _cannot_score(
                "its log-probabilities belong to other tokens than those listed beside them",
                "llama-cpp-python shifts them unless a prompt begins with the model's start token. Pass the tokenizer "
                "for its chat template, or begin the template with that token.",
            )


def _cannot_score(cause: str, remedy: str = _USE_ANOTHER) -> ValueError:
    return ValueError(f"The server cannot score this answer: {cause}. {remedy}")


def _covers(tokens: Sequence[str], text: str) -> bool:
    """Whether the text's letters and digits are all among the tokens', in order."""
    echoed = iter("".join(tokens))
    return all(character in echoed for character in _NOT_ALWAYS_ECHOED.sub("", text))


def _added_start(tokenizer: PreTrainedTokenizerBase | None) -> str:
    """The marker that the server's tokenizer puts first by itself. A chat template's would be a second one."""
    if tokenizer is None or tokenizer("")["input_ids"][:1] != [tokenizer.bos_token_id]:
        return ""
    return tokenizer.bos_token


def _digest(*texts: str) -> bytes:
    return blake2b(ascii(texts).encode(), digest_size=16).digest()
