"""A language model's prompts: the template, its tokens, and where the user's text stands among them."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from string import Formatter
from typing import TYPE_CHECKING, NamedTuple, TypeAlias

import numpy as np

from xstab._utils.tables import SIDES
from xstab.models.batches import Batch
from xstab.models.networks.session import Tokens
from xstab.models.networks.texts import Text, Tokenizer, first_side, required_texts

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


class Prompt(NamedTuple):
    ids: np.ndarray
    #: Each token's (start, end) in the user's input.
    spans: np.ndarray
    #: Where in that input the second side of a pair would begin.
    boundary: int

    @property
    def is_users(self) -> np.ndarray:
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
        strings = [prompt or self._tokenize.placeholder for prompt, _ in filled]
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
        return prompt._replace(ids=np.delete(prompt.ids, cut), spans=np.delete(prompt.spans, cut, axis=0))


def as_tokens(prompts: Sequence[Prompt], rows: np.ndarray, start: int = 0) -> Tokens:
    """Some prompts of one length, from position `start` on."""
    chosen = [prompts[row] for row in rows.tolist()]
    spans = np.stack([prompt.spans[start:] for prompt in chosen])
    ids = np.stack([prompt.ids[start:] for prompt in chosen])
    boundaries = np.array([prompt.boundary for prompt in chosen])
    return Tokens(ids, lambda: spans, boundaries, has_template=True)
