"""Texts and pairs of texts, through a transformers tokenizer: for a classifier, and for a zero-shot pipeline."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
import torch

from xstab._utils.checks import is_from, warn
from xstab._utils.tables import SIDES
from xstab.models.batches import Batch
from xstab.models.networks.modules import core, parameter_names, token_limit
from xstab.models.networks.network import Group, Reader, rows_by
from xstab.models.networks.session import Session, Tokens, alone
from xstab.models.templates import Text

if TYPE_CHECKING:
    from tokenizers import Encoding
    from transformers import BatchEncoding, PreTrainedTokenizerBase, ZeroShotClassificationPipeline

_OUR_OPTIONS = ("padding", "pad_to_multiple_of", "truncation", "max_length", "verbose")
_KNOWN_WORDS = "Words beyond score 0 in xstab's explanations, each of which says which they are."
_UNKNOWN_WORDS = "Only a fast tokenizer can tell which words lie beyond, so those may get a score."


def as_texts(batch: Batch) -> list[Text] | None:
    """The texts or pairs of a batch, or None if it holds something else."""
    if isinstance(batch, pd.DataFrame) and set(batch.columns) == set(SIDES):
        batch = batch.to_dict("records")
    if not isinstance(batch, list):
        return None
    texts: list[Text] = []
    for item in batch:
        if isinstance(item, str):
            texts.append(item)
        elif isinstance(item, Mapping) and all(isinstance(item.get(side), str) for side in SIDES):
            texts.append((item["text"], item["text_pair"]))
        else:
            return None
    return texts


def required_texts(batch: Batch) -> list[Text]:
    texts = as_texts(batch)
    if texts is None:
        raise TypeError(
            "This model takes texts, but it was sent a table or an image. Pass strings, as in df['text'], "
            'or pairs as {"text": ..., "text_pair": ...}.'
        )
    return texts


def first_side(text: Text) -> str:
    return text[0] if isinstance(text, tuple) else text


class Tokenizer:
    """A transformers tokenizer, used by one thread at a time and left as it was found."""

    def __init__(self, tokenizer: PreTrainedTokenizerBase, limit: int | None) -> None:
        self.tokenizer = tokenizer
        self.limit = limit
        self._warned = False

    def __call__(self, texts: Sequence[Text], **options: object) -> BatchEncoding:
        with alone([self.tokenizer]), self._settings_kept():
            return self.tokenizer(list(texts), padding=False, verbose=False, **options)

    def warn_of_truncation(self) -> None:
        if not self._warned:
            self._warned = True
            beyond = _KNOWN_WORDS if self.tokenizer.is_fast else _UNKNOWN_WORDS
            warn(f"A text is longer than the model's {self.limit} tokens and was truncated. {beyond}")

    @property
    def placeholder(self) -> str:
        """A tokenizer that adds no special tokens turns "" into nothing, which no network takes."""
        tokens = self.tokenizer.special_tokens_map
        return next(
            (tokens[name] for name in ("bos_token", "eos_token", "unk_token", "pad_token") if name in tokens), " "
        )

    @contextmanager
    def _settings_kept(self) -> Iterator[None]:
        """A fast tokenizer stores each call's truncation and padding, and would save them with the model."""
        backend = getattr(self.tokenizer, "backend_tokenizer", None)
        before = {name: getattr(backend, name) for name in ("truncation", "padding") if backend is not None}
        try:
            yield
        finally:
            for name, settings in before.items():
                if settings is None:
                    getattr(backend, f"no_{name}")()
                else:
                    getattr(backend, f"enable_{name}")(**settings)


class TextReader(Reader):
    """A classifier of texts or pairs. `options` are what a pipeline passes to its tokenizer."""

    def __init__(
        self, module: torch.nn.Module, tokenizer: PreTrainedTokenizerBase, options: Mapping[str, object]
    ) -> None:
        self.tokenizer = tokenizer
        self.options = {name: value for name, value in options.items() if name not in _OUR_OPTIONS}
        asked = options.get("max_length")
        self._tokenize = Tokenizer(tokenizer, token_limit(module, tokenizer, asked if isinstance(asked, int) else None))
        truncation = options.get("truncation")
        self._truncation = truncation if truncation in ("only_first", "only_second") else True
        parameters = parameter_names(module)
        self._accepted = {"input_ids", *parameters}
        takes_any = any(parameter.kind == parameter.VAR_KEYWORD for parameter in parameters.values())
        if takes_any and not is_from(core(module), "transformers"):
            self._accepted.update(tokenizer.model_input_names)
        # A decoder would keep every layer's keys and values for a next token that never comes.
        self.constants = {"use_cache": False} if "use_cache" in parameters else {}

    def groups(self, batch: Batch) -> list[Group]:
        # Called alone, as a pipeline calls it, a tokenizer reads a pair without a second side as one text.
        texts = [text[0] if isinstance(text, tuple) and not text[1] else text for text in required_texts(batch)]
        encoded = self.encode(texts)
        return [Group(rows, encoded.length(rows[0]), encoded.scores) for rows in rows_by(encoded.shapes)]

    def spans_read(self, text: Text) -> np.ndarray | None:
        return self.encode([text[0] if isinstance(text, tuple) and not text[1] else text]).spans_read()

    def encode(self, texts: list[Text], *, second_is_template: bool = False) -> Encoded:
        limit = self._tokenize.limit
        # One token past the limit is enough to see which texts are too long.
        fields, encodings = self._run(texts, limit and limit + 1)
        lengths = np.array([len(ids) for ids in fields["input_ids"]])
        redo = {i: texts[i] for i in np.flatnonzero(lengths > (limit or np.inf)).tolist()}
        is_cut = bool(redo)
        if is_cut:
            self._tokenize.warn_of_truncation()
        redo |= dict.fromkeys(np.flatnonzero(lengths == 0).tolist(), self._tokenize.placeholder)
        if redo:
            new_fields, new_encodings = self._run(list(redo.values()), limit)
            for place, i in enumerate(redo):
                encodings[i] = new_encodings[place]
                for name, column in fields.items():
                    column[i] = new_fields[name][place]
        return Encoded(self, texts, fields, encodings, second_is_template, is_cut)

    def _run(self, texts: list[Text], limit: int | None) -> tuple[dict[str, list[list[int]]], list[Encoding]]:
        encoded = self._tokenize(texts, truncation=bool(limit) and self._truncation, max_length=limit, **self.options)
        fields = {name: list(column) for name, column in encoded.items() if name in self._accepted}
        return fields, list(encoded.encodings or [None] * len(texts))


class Encoded:
    """Tokenized texts, any of which can be scored together if they have the same entry in `shapes`."""

    def __init__(
        self,
        reader: TextReader,
        texts: list[Text],
        fields: dict[str, list[list[int]]],
        encodings: list[Encoding],
        second_is_template: bool,
        is_cut: bool,
    ) -> None:
        self.is_cut = is_cut
        self._texts = texts
        self._fields = fields
        self._encodings = encodings
        self._constants = reader.constants
        self._second_is_template = second_is_template
        # BART and T5 also need the same number of end tokens in every row.
        end = getattr(reader.tokenizer, "eos_token_id", None)
        self.shapes = [(len(ids), ids.count(end)) for ids in fields["input_ids"]]  # type: ignore[arg-type]

    def length(self, row: int) -> int:
        return self.shapes[row][0]

    def scores(self, session: Session, rows: np.ndarray) -> torch.Tensor:
        chosen = rows.tolist()
        inputs = {name: torch.tensor([column[i] for i in chosen]) for name, column in self._fields.items()}
        spans = None if self._encodings[0] is None else partial(self._spans, chosen)
        boundaries = np.array([len(first_side(self._texts[row])) for row in chosen])
        tokens = Tokens(inputs["input_ids"].numpy(), spans, boundaries, self._second_is_template)
        return session.scores(inputs | self._constants, len(rows), tokens)

    def spans_read(self) -> np.ndarray | None:
        """Of the first text's tokens, if the text was cut and the tokenizer can tell."""
        return self._spans([0])[0] if self.is_cut and self._encodings[0] is not None else None

    def _spans(self, rows: list[int]) -> np.ndarray:
        return np.stack([self._spans_of(self._texts[row], self._encodings[row]) for row in rows])

    def _spans_of(self, text: Text, encoding: Encoding) -> np.ndarray:
        spans = np.array(encoding.offsets)
        sides = np.array([-1 if side is None else side for side in encoding.sequence_ids])
        spans[sides == 1] += len(first_side(text))
        spans[(sides == -1) | (self._second_is_template & (sides == 1))] = 0
        return spans


_DEFAULT_TEMPLATE = "This example is {}."  # As in the pipeline.


class ZeroShotReader(Reader):
    """Scores are logits: of a sigmoid for each label if `is_multi_label`, and otherwise of a softmax over them."""

    def __init__(
        self, pipeline: ZeroShotClassificationPipeline, class_names: Sequence[object] | None, *, multi_label: bool
    ) -> None:
        options = pipeline._preprocess_params
        self.labels = list(options.get("candidate_labels") or (() if class_names is None else class_names))
        if not self.labels:
            raise ValueError(
                "A zero-shot pipeline needs its labels. Pass xstab.as_predictor(pipe, class_names=[...]), "
                "or make the pipeline with candidate_labels=[...]."
            )
        template = options.get("hypothesis_template", _DEFAULT_TEMPLATE)
        if template.format(self.labels[0]) == template:
            raise ValueError(f"hypothesis_template needs a {{}} where the label goes; got {template!r}.")
        if not pipeline.tokenizer.is_fast:
            raise TypeError("A zero-shot pipeline needs a fast tokenizer, to tell the text from the hypothesis.")
        self.tokenizer = pipeline.tokenizer
        self.is_multi_label = multi_label or pipeline._postprocess_params.get("multi_label") or len(self.labels) == 1
        self._hypotheses = [template.format(label) for label in self.labels]
        self._pairs = TextReader(pipeline.model, pipeline.tokenizer, {"truncation": "only_first"})
        self._entailment = pipeline.entailment_id
        self._contradiction = -1 if self._entailment == 0 else 0

    def groups(self, batch: Batch) -> list[Group]:
        texts = [text for text in required_texts(batch) if isinstance(text, str)]
        if len(texts) < len(batch):
            raise TypeError("A zero-shot pipeline takes single texts, and makes each pair's second side itself.")
        by_label = [
            self._pairs.encode([(text, hypothesis) for text in texts], second_is_template=True)
            for hypothesis in self._hypotheses
        ]

        def scores(session: Session, rows: np.ndarray) -> torch.Tensor:
            logits = torch.stack([encoded.scores(session, rows) for encoded in by_label], dim=1).float()
            entailment = logits[..., self._entailment]
            return entailment - logits[..., self._contradiction] if self.is_multi_label else entailment

        shapes = list(zip(*(encoded.shapes for encoded in by_label), strict=True))
        return [Group(rows, by_label[0].length(rows[0]), scores) for rows in rows_by(shapes)]

    def spans_read(self, text: Text) -> np.ndarray | None:
        """The shortest hypothesis leaves the most room."""
        if not isinstance(text, str):
            return None
        by_label = [self._pairs.encode([(text, one)], second_is_template=True) for one in self._hypotheses]
        spans = [encoded.spans_read() for encoded in by_label]
        return None if any(one is None for one in spans) else np.vstack(spans)  # type: ignore[arg-type]
