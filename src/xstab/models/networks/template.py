"""A prompt's template, and where the user's text stands in a filled one."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from string import Formatter
from typing import TYPE_CHECKING, TypeAlias

import numpy as np

from xstab._utils.tables import SIDES
from xstab.models.networks.texts import Text

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase

#: A string with "{text}", or a chat's messages with "{text}" in their contents.
TemplateLike: TypeAlias = str | Sequence[Mapping[str, str]]

# What stands for each side while the template is rendered: characters for private use, between two tabs.
# A chat template that trims its messages shows it by dropping a tab.
_MARKS = dict(zip(SIDES, ("\t\U0010fff0\t", "\t\U0010fff1\t"), strict=True))
_MARK = re.compile("(\t?[\U0010fff0\U0010fff1]\t?)")


class Template:
    def __init__(self, template: TemplateLike, tokenizer: PreTrainedTokenizerBase) -> None:
        self.is_chat = not isinstance(template, str)
        rendered = _marked(template) if isinstance(template, str) else _marked_chat(template, tokenizer)
        pieces = _MARK.split(rendered)
        #: The template's own text: before, between and after the places of the user's.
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


def spans_in_input(offsets: np.ndarray, places: np.ndarray) -> np.ndarray:
    """From tokens' offsets in a prompt to their spans in the user's input, which are empty for the template's."""
    spans = np.zeros_like(offsets)
    for start, end, start_in_input in places.tolist():
        inside = offsets.clip(start, end)
        overlaps = inside[:, 1] > inside[:, 0]
        spans[overlaps] = inside[overlaps] - start + start_in_input
    return spans


def _marked(template: str) -> str:
    try:
        fields = {(name, spec, conversion) for _, name, spec, conversion in Formatter().parse(template)}
    except ValueError:
        fields = {("", "", None)}
    if not fields <= {(None, None, None), *((side, "", None) for side in SIDES)}:
        raise ValueError(
            f"template may have the fields {{text}} and {{text_pair}} and no others; got {template[:80]!r}. "
            "Write any other brace twice, as in {{ and }}."
        )
    return template.format(**_MARKS)


def _marked_chat(messages: object, tokenizer: PreTrainedTokenizerBase) -> str:
    if not isinstance(messages, Sequence) or not messages or not all(map(_is_message, messages)):
        raise TypeError(
            'template must be a string with {text}, or a chat such as [{"role": "user", "content": "... {text}"}]; '
            f"got {messages!r}."
        )
    if not tokenizer.chat_template:
        raise ValueError("template is a chat, but the tokenizer has no chat template. Pass a string.")
    chat = [{**message, "content": _marked(message["content"])} for message in messages]
    # A last message of the assistant's is the beginning of its answer.
    is_begun = chat[-1]["role"] == "assistant"
    return tokenizer.apply_chat_template(
        chat, tokenize=False, add_generation_prompt=not is_begun, continue_final_message=is_begun
    )


def _is_message(message: object) -> bool:
    return isinstance(message, Mapping) and all(isinstance(message.get(key), str) for key in ("role", "content"))
