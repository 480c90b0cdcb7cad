"""Prompt templates, as strings or as chats, and how an answer follows a prompt."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Callable, Mapping, Sequence
from string import Formatter
from typing import TYPE_CHECKING, TypeAlias

import numpy as np

from xstab._utils.tables import SIDES

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase

#: One text, or the two sides of a pair.
Text: TypeAlias = str | tuple[str, str]
#: A string with fields such as "{text}", or a chat's messages with such fields in their contents.
TemplateLike: TypeAlias = str | Sequence[Mapping[str, str]]
#: From a question and its passages to the prompt.
PromptFunction: TypeAlias = Callable[[str, list[str]], TemplateLike]

# What stands for each side while the template is rendered: characters for private use, between two tabs.
# A chat template that trims its messages shows it by dropping a tab.
_MARKS = dict(zip(SIDES, ("\t\U0010fff0\t", "\t\U0010fff1\t"), strict=True))
_MARK = re.compile("(\t?[\U0010fff0\U0010fff1]\t?)")
# A word follows these without a space.
_OPENERS = "\"'([{<“‘«*`"

_CHAT_QUESTION = "{passages}\n\nAnswer briefly from the passages above: {question}"
_PLAIN_QUESTION = "{passages}\n\nQuestion: {question}\nAnswer:"


class TextTemplate:
    """A classifier's prompt, which knows where the user's text stands in it."""

    def __init__(self, template: TemplateLike, tokenizer: PreTrainedTokenizerBase) -> None:
        self.is_chat = not isinstance(template, str)
        pieces = _MARK.split(_rendered(_filled(template, _MARKS), tokenizer))
        #: The template's text: before, between and after the places of the user's.
        self.pieces = pieces[::2]
        self._marks = pieces[1::2]
        self._sides = [int(mark.strip("\t") in _MARKS["text_pair"]) for mark in self._marks]
        if 0 not in self._sides:
            raise ValueError(f"template needs {{text}} where the input goes; got {template!r}.")
        self.takes_pairs = 1 in self._sides

    def fill(self, text: Text) -> tuple[str, np.ndarray]:
        """The prompt, and for each piece of the user's in it: its start, its end, and its start in the input."""
        if isinstance(text, tuple) != self.takes_pairs:
            raise TypeError(
                'A pair {"text": ..., "text_pair": ...} goes with a template that has both {text} and {text_pair}, '
                "and one text with a template that has only {text}."
            )
        sides = text if isinstance(text, tuple) else (text,)
        prompt = self.pieces[0]
        places = []
        for side, mark, piece in zip(self._sides, self._marks, self.pieces[1:], strict=True):
            trimmed = sides[side] if mark.startswith("\t") else sides[side].lstrip()
            start_in_input = side * len(sides[0]) + len(sides[side]) - len(trimmed)
            trimmed = trimmed if mark.endswith("\t") else trimmed.rstrip()
            places.append((len(prompt), len(prompt) + len(trimmed), start_in_input))
            prompt += trimmed + piece
        return prompt, np.array(places)


class QuestionTemplate:
    """A prompt for a question and its passages. A string becomes the user's message if the tokenizer has a chat."""

    def __init__(
        self, template: TemplateLike | PromptFunction | None, tokenizer: PreTrainedTokenizerBase | None
    ) -> None:
        self._tokenizer = tokenizer
        self.is_chat = bool(tokenizer is not None and tokenizer.chat_template)
        #: Without a chat, a model runs on into the next question.
        self.ends_with_line = template is None and not self.is_chat
        default = _CHAT_QUESTION if self.is_chat else _PLAIN_QUESTION
        self._template = default if template is None else template
        question, passage = _MARKS.values()
        prompt = self.fill(question, [passage])
        if question.strip() not in prompt or passage.strip() not in prompt:
            raise ValueError(f"template needs both {{question}} and {{passages}}; got {template!r}.")

    def fill(self, question: str, passages: Sequence[str]) -> str:
        if callable(self._template):
            filled = self._template(question, list(passages))
        else:
            filled = _filled(self._template, {"question": question, "passages": "\n\n".join(passages)})
        if isinstance(filled, str) and self.is_chat and not self._is_rendered(filled):
            filled = [{"role": "user", "content": filled}]
        return _rendered(filled, self._tokenizer)

    def _is_rendered(self, prompt: str) -> bool:
        """Whether the user has put it through the chat template already, which leaves a marker at its start."""
        return self._tokenizer is not None and prompt.startswith(special_tokens(self._tokenizer))


def special_tokens(tokenizer: PreTrainedTokenizerBase) -> tuple[str, ...]:
    """Pieces of text that the tokenizer reads as markers, such as "[SEP]"."""
    # A chat model's markers are special without having a role such as "the end of a text".
    added = [token.content for token in tokenizer.added_tokens_decoder.values() if token.special]
    return tuple(dict.fromkeys([*tokenizer.all_special_tokens, *added]))


def continued(prompt: str, answer: str, *, is_chat: bool) -> tuple[str, str]:
    """The prompt, and the answer as it follows. A word's token holds the space before it, so the answer gets that."""
    if prompt.endswith(" "):
        return prompt[:-1], " " + answer.removeprefix(" ")
    last = prompt[-1:]
    if last and (last.isspace() or last in _OPENERS or (is_chat and last == ">")):
        return prompt, answer
    return prompt, " " + answer if needs_space(answer[0]) else answer


def needs_space(character: str) -> bool:
    """Whether a word that begins so is set off from the last one by a space."""
    return not character.isspace() and unicodedata.east_asian_width(character) not in "WF"


def common_length(first: Sequence[object], second: Sequence[object]) -> int:
    """How many tokens two sequences share at their start."""
    differences = (place for place, (a, b) in enumerate(zip(first, second, strict=False)) if a != b)
    return next(differences, min(len(first), len(second)))


def _filled(template: TemplateLike, values: Mapping[str, str]) -> TemplateLike:
    if not isinstance(template, str):
        return [{**message, "content": str(_filled(message["content"], values))} for message in _messages(template)]
    try:
        fields = {(name, spec, conversion) for _, name, spec, conversion in Formatter().parse(template)}
    except ValueError:
        fields = {("", "", None)}
    if not fields <= {(None, None, None), *((name, "", None) for name in values)}:
        allowed = " and ".join(f"{{{name}}}" for name in values)
        raise ValueError(
            f"template may have the fields {allowed} and no others; got {template[:80]!r}. "
            "Write any other brace twice, as in {{ and }}."
        )
    return template.format(**values)


def _rendered(prompt: TemplateLike, tokenizer: PreTrainedTokenizerBase | None) -> str:
    if isinstance(prompt, str):
        return prompt
    chat = _messages(prompt)
    if tokenizer is None or not tokenizer.chat_template:
        raise ValueError("template is a chat, but the tokenizer has no chat template. Pass a string.")
    # A last message of the assistant's is the beginning of its answer.
    is_begun = chat[-1]["role"] == "assistant"
    return tokenizer.apply_chat_template(
        chat, tokenize=False, add_generation_prompt=not is_begun, continue_final_message=is_begun
    )


def _messages(chat: object) -> list[Mapping[str, str]]:
    if not isinstance(chat, Sequence) or not chat or not all(map(_is_message, chat)):
        raise TypeError(
            f'template must be a string, or a chat such as [{{"role": "user", "content": "..."}}]; got {chat!r}.'
        )
    return list(chat)


def _is_message(message: object) -> bool:
    return isinstance(message, Mapping) and all(isinstance(message.get(key), str) for key in ("role", "content"))
