"""A language model that answers a question from passages."""

from __future__ import annotations

import inspect
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Protocol

import numpy as np
import pandas as pd

from xstab._utils.checks import is_from, real_number, whole_number
from xstab._utils.types import Model
from xstab.models.completions import ServedModel
from xstab.models.predictor import WIDE_BATCH, Origin, Predictor
from xstab.models.tasks import Generation
from xstab.models.templates import PromptFunction, QuestionTemplate, TemplateLike

if TYPE_CHECKING:
    from openai import OpenAI
    from transformers import PreTrainedTokenizerBase

# Servers work in single precision, where a probability nearer to 1 than this is 1, and its odds are infinite.
_LEAST_SURPRISE = 1e-7
_EXAMPLE = '{"question": "Who wrote it?", "passages": ["...", "..."]}'


@dataclass(frozen=True)
class Question:
    """One checked input of a `TextGenerator`."""

    question: str
    passages: tuple[str, ...]
    answer: str | None = None
    rewordings: tuple[str, ...] = ()

    @classmethod
    def of(cls, x: object) -> Question:
        """From a dict, or a row of a table. Other keys, such as an id, are the user's affair."""
        if isinstance(x, Question):
            return x
        given = dict(x) if hasattr(x, "keys") else {}  # type: ignore[call-overload]
        if not isinstance(given.get("question"), str) or "passages" not in given:
            got = f"the keys {list(given)}" if given else f"a {type(x).__name__}"
            raise TypeError(f"A TextGenerator takes a text and a list of texts, as in {_EXAMPLE}; got {got}.")
        answer, rewordings = (_unless_missing(given.get(key)) for key in ("answer", "rewordings"))
        if answer is not None and (not isinstance(answer, str) or not answer.strip()):
            raise ValueError(f"answer must be a text; got {answer!r}. Leave it out to have one generated.")
        return cls(
            given["question"],
            _texts("passages", given["passages"]),
            answer and answer.strip(),
            () if rewordings is None else _texts("rewordings", rewordings),
        )


def _unless_missing(value: object) -> object:
    """An empty cell of a table is NaN, or pandas's NA."""
    return None if pd.isna(value) is True else value


def _texts(name: str, texts: object) -> tuple[str, ...]:
    if isinstance(texts, str | Mapping | set) or not isinstance(texts, Iterable):
        raise TypeError(f"{name} must be a list of texts; got a {type(texts).__name__}.")
    items = list(texts)
    for item in items:
        if not isinstance(item, str):
            raise TypeError(f"{name} must be a list of texts, but holds a {type(item).__name__}. Pass its text.")
    return tuple(map(str, items))


class LanguageModel(Protocol):
    """A model on this machine or on a server."""

    @property
    def samples(self) -> bool:
        """Whether it draws its answers at random when it is in use."""

    def generate(self, prompt: str, seed: int | None) -> str:
        """The greedy answer, or with a `seed` a sampled one."""

    def check(self, prompt: str, answer: str) -> None:
        """Raise if the answer cannot be scored after this prompt."""

    def log_likelihoods(self, prompts: Sequence[str], answer: str) -> np.ndarray:
        """The answer's log-probability after each prompt."""


class TextGenerator(Predictor):
    """A language model whose answer is explained by the passages that it was given.

    Its input is ``{"question": ..., "passages": [...]}``. An ``"answer"`` is explained in place of the model's greedy
    one, and an audit tries each of the ``"rewordings"`` of the question. Its output is the log-odds of the answer's
    tokens, without an end token.

    Parameters
    ----------
    model : transformers model or str
        A causal or an encoder-decoder language model. With `client`, the name of a served model.
    tokenizer : transformers tokenizer, optional
        The model's tokenizer. A served model needs it only for its chat template.
    client : openai.OpenAI, optional
        The client of a server whose completions API echoes log-probabilities. Its retries and timeout apply.
    template : str, list of dict or callable, optional
        The prompt, with ``{question}`` and ``{passages}``; or a chat's messages with those fields; or a function
        ``(question, passages)`` that returns the finished string or messages. If the tokenizer has a chat template, a
        string becomes the user's message.
    max_new_tokens : int
        The length of the longest answer.
    temperature : float, optional
        The temperature that you generate with, at which an audit tries the model's sampling. By default the model's
        generation config or the server decides. 0 says that you never sample.
    max_concurrency : int
        The most requests that a server gets at once.

    Attributes
    ----------
    n_queries : int
        How many prompts an answer was scored after. Generating one is not counted.

    Examples
    --------
    >>> import xstab
    >>> from transformers import AutoModelForSeq2SeqLM, AutoTokenizer
    >>> name = "google/flan-t5-small"
    >>> model = TextGenerator(AutoModelForSeq2SeqLM.from_pretrained(name), AutoTokenizer.from_pretrained(name))
    >>> x = {"question": "Where does Ida live?", "passages": ["Tom keeps bees.", "Ida lives in Oslo."]}
    >>> explanation = xstab.explain(model, x)
    >>> explanation.answer, explanation.top(1)[0][0]
    ('Oslo', 'Ida lives in Oslo.')
    """

    def __init__(
        self,
        model: Model,
        tokenizer: PreTrainedTokenizerBase | None = None,
        *,
        client: OpenAI | None = None,
        template: TemplateLike | PromptFunction | None = None,
        max_new_tokens: int = 64,
        temperature: float | None = None,
        max_concurrency: int = 8,
    ) -> None:
        max_new_tokens = whole_number("max_new_tokens", max_new_tokens)
        max_concurrency = whole_number("max_concurrency", max_concurrency)
        self.temperature = None if temperature is None else real_number("temperature", temperature)
        _check_arguments(model, tokenizer, client)
        self._template = QuestionTemplate(template, tokenizer)
        settings = max_new_tokens, self.temperature
        self._model: LanguageModel
        if client is None:
            from xstab.models.networks.generation import local_model
            from xstab.models.networks.modules import describe

            self._model = local_model(model, tokenizer, self._template.is_chat, *settings)
            description = describe(model)
        else:
            self._model = ServedModel(str(model), client, tokenizer, self._template, *settings, max_concurrency)
            description = f"{model}, served"
        super().__init__(
            _LogOdds(self),
            batch_size=WIDE_BATCH,
            task=Generation(),
            origin=Origin(description=description, is_costly=True),
        )

    def __call__(self, inputs: object) -> np.ndarray:
        """The log-odds of each input's answer."""
        if isinstance(inputs, str | Mapping) or not isinstance(inputs, Iterable):
            raise TypeError(f"A model takes a batch of inputs; got one {type(inputs).__name__}. Pass [x].")
        questions = map(Question.of, inputs)
        return super().__call__([self.answered(one) if one.answer is None else one for one in questions])

    @property
    def samples(self) -> bool:
        """Whether the model draws its answers at random when it is in use."""
        return self._model.samples

    def prompt(self, x: object) -> str:
        """The text that the model reads for an input."""
        question = Question.of(x)
        return self._template.fill(question.question, question.passages)

    def generate(self, x: object, *, seed: int | None = None) -> str:
        """The model's greedy answer to an input, or with a `seed` a sampled one."""
        answer = self._model.generate(self.prompt(x), seed).strip()
        return answer.partition("\n")[0].strip() if self._template.ends_with_line else answer

    def answered(self, question: Question) -> Question:
        """The input with its answer, or an error if the model cannot score that."""
        answer = self.generate(question) if question.answer is None else question.answer
        if answer:
            self._model.check(self.prompt(question), answer)
        return replace(question, answer=answer)


def generator_behind(model: Predictor | None) -> TextGenerator | None:
    """The generator that a predictor is, or wraps."""
    function = None if model is None else model.function
    if isinstance(function, Predictor):
        return generator_behind(function)
    return function.generator if isinstance(function, _LogOdds) else None


@dataclass(frozen=True, eq=False)
class _LogOdds:
    generator: TextGenerator

    def __call__(self, batch: Sequence[Question]) -> np.ndarray:
        rows_of: dict[str, list[int]] = defaultdict(list)
        for row, question in enumerate(batch):
            if question.answer:  # An empty answer has no token that could be unlikely.
                rows_of[question.answer].append(row)
        likelihoods = np.zeros(len(batch))
        for answer, rows in rows_of.items():
            prompts = [self.generator.prompt(batch[row]) for row in rows]
            likelihoods[rows] = self.generator._model.log_likelihoods(prompts, answer)
        likelihoods = np.minimum(likelihoods, -_LEAST_SURPRISE)
        return (likelihoods - np.log(-np.expm1(likelihoods)))[:, None]


def _check_arguments(model: Model, tokenizer: object, client: object) -> None:
    if tokenizer is not None and not hasattr(tokenizer, "apply_chat_template"):
        raise TypeError(f"tokenizer must be one that AutoTokenizer has loaded; got a {type(tokenizer).__name__}.")
    if client is not None:
        if not hasattr(client, "completions") or inspect.iscoroutinefunction(getattr(client, "close", None)):
            raise TypeError(f"client must be an openai.OpenAI(base_url=...); got a {type(client).__name__}.")
        if not isinstance(model, str):
            raise TypeError(f"With client, model is the served model's name; got a {type(model).__name__}.")
    elif isinstance(model, str):
        raise TypeError(
            f"model is the name {model!r}. For a served model pass client=openai.OpenAI(base_url=...). "
            "For a local one, load it with AutoModelForCausalLM or AutoModelForSeq2SeqLM."
        )
    elif not is_from(model, "torch") or tokenizer is None:
        raise TypeError(
            "TextGenerator takes a transformers language model and its tokenizer. "
            "For a pipeline, pass pipe.model and pipe.tokenizer."
        )
