"""The passages that a `TextGenerator` answers from, or their sentences, as features."""

from __future__ import annotations

import copy
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import groupby
from typing import Self

import numpy as np
import pandas as pd

from xstab._utils.tables import as_table, is_frame
from xstab._utils.types import Input
from xstab.display import html
from xstab.display.views import View, gaps_around
from xstab.features.protocol import Cutter, Features, Kind, NoFeatures, Options, check_size
from xstab.features.text import Texts
from xstab.models.batches import Batch
from xstab.models.predictor import Predictor
from xstab.models.text_generator import Question, TextGenerator, generator_behind

_BETWEEN = "\n\n"
# Punctuation at the edge of a word changes no answer. A sign, a decimal point or the + of C++ does.
_LOOSE_PUNCTUATION = re.compile(r"""[.,;:!?"'”’。]+(?=\s|$)|(?:^|(?<=\s))["'“‘]+""")
_FROM_MEMORY = "The answer comes from the model's memory: it needs no passage, so there is nothing to cite."
_NOT_GENERATED = "The given answer is not the one that the model generates from these passages."


class Questions(Kind):
    """The inputs of a `TextGenerator`. `pieces` cuts each passage further."""

    def __init__(self, pieces: Cutter | None = None) -> None:
        self.pieces = pieces

    def recognises(self, inputs: object, space: Options) -> bool:
        return generator_behind(space.model) is not None

    def using(self, cutter: Cutter) -> Cutter:
        return Questions(cutter)

    def inputs(self, inputs: object, space: Options) -> list[Input]:
        if is_frame(inputs):
            return pd.DataFrame(as_table(inputs, "inputs")).to_dict("records")
        is_single = isinstance(inputs, str | Mapping) or (isinstance(inputs, pd.Series) and "question" in inputs)
        return list(inputs) if isinstance(inputs, Iterable) and not is_single else [inputs]

    def cut(self, x: Input, space: Options) -> Features:
        generator = generator_behind(space.model)
        assert generator is not None
        if space.background is not None:
            raise ValueError("A removed passage is left out of the prompt, so there is no use for background=.")
        rows = self.inputs(x, space) if is_frame(x) else [x]
        question = Question.of(rows[0] if len(rows) == 1 else x)
        parts = [self._cut(passage, space) for passage in question.passages]
        n_features = sum(len(part.names) for part in parts)
        if not n_features:
            raise NoFeatures("The input has no passages to score.")
        check_size(n_features, "passages or their pieces", "Pass fewer passages.")
        return Passages(generator, question, parts, has_mask=space.mask is not None)

    def _cut(self, passage: str, space: Options) -> Features:
        if self.pieces is None and space.split is None:
            return _Uncut(passage, space.mask, is_feature=True)
        try:
            return (self.pieces or Texts()).cut(passage, space)
        except NoFeatures:
            return _Uncut(passage, space.mask, is_feature=False)


class _Uncut(Features):
    """A passage as one feature, or as none if it has no piece to score."""

    def __init__(self, text: str, mask: str | None, *, is_feature: bool) -> None:
        self.text: str = text
        self.names = (text,) if is_feature else ()
        self.spans = np.array([(0, len(text)) for _ in self.names], int).reshape(-1, 2)
        self._mask = mask

    @property
    def x(self) -> str:
        return self.text

    def default_noise(self, others: Sequence[Features]) -> None:
        return None

    def build(self, masks: np.ndarray) -> Batch:
        return [self.text if mask.all() else self._mask or "" for mask in masks]

    def like(self, x: Input) -> Features:
        return _Uncut(str(x), self._mask, is_feature=bool(self.names))


class Passages(Features):
    """A question's passages, for one answer. Wherever a noise moves a passage, its features keep their places."""

    answer: str

    def __init__(self, model: TextGenerator, question: Question, parts: Sequence[Features], *, has_mask: bool) -> None:
        self.model = model
        self._has_mask = has_mask
        self._is_given = question.answer is not None
        self._arrange(model.answered(question), parts, range(len(parts)))
        if not self.answer:
            raise NoFeatures('The model\'s answer is empty. Change the template, or give the "answer" to explain.')

    def _arrange(self, question: Question, parts: Sequence[Features], order: Iterable[int]) -> None:
        """`order` has the number of the part at each place of the prompt."""
        self.question = question
        self.answer = question.answer or ""
        self.names = tuple(name for part in parts for name in part.names)
        self.text = _BETWEEN.join(question.passages)
        self._parts = parts
        self._order = list(order)
        self._passage_of = np.repeat(np.arange(len(parts)), [len(part.names) for part in parts])
        starts = np.cumsum([0, *(len(passage + _BETWEEN) for passage in question.passages)])
        places = np.argsort(self._order)
        self.spans = np.vstack([part.spans + starts[place] for part, place in zip(parts, places, strict=True)])

    @property
    def x(self) -> Input:
        question = self.question
        return vars(question) | {"passages": list(question.passages), "rewordings": list(question.rewordings)}

    def build(self, masks: np.ndarray) -> Batch:
        by_part = [masks[:, self._passage_of == number] for number in self._order]
        texts = [self._parts[number].build(kept) for number, kept in zip(self._order, by_part, strict=True)]
        is_gone = np.column_stack([~kept.any(axis=1) & (kept.shape[1] > 0) for kept in by_part])
        return [
            Question(
                self.question.question,
                tuple(text for text, gone in zip(passages, row, strict=True) if self._has_mask or not gone),
                self.answer,
            )
            for passages, row in zip(zip(*texts, strict=True), is_gone, strict=True)
        ]

    def like(self, x: Input) -> Passages:
        """The passages of a perturbed input, for the answer that the model gives to that."""
        return self._answered_again(Question.of(x), seed=None)

    def sampled(self, seed: int) -> Passages:
        """The same passages, for an answer that the model samples."""
        return self._answered_again(self.question, seed)

    def for_model(self, model: Predictor) -> Passages:
        generator = generator_behind(model)
        if generator is None:
            raise TypeError("Another version of a TextGenerator must be a TextGenerator too.")
        return self._answered_again(self.question, seed=None, model=generator)

    def default_noise(self, others: Sequence[Features]) -> None:
        return None

    def changes(self, other: Features, scores: np.ndarray, other_scores: np.ndarray) -> dict[str, bool]:
        return {
            "answer_changed": other.answer != self.answer,
            "top_citation_changed": self._citation(scores) != self._citation(other_scores),
        }

    def view(self) -> View:
        return PassagesView.of(self, self._parts, self._first_copies)

    @cached_property
    def from_memory(self) -> bool:  # type: ignore[override]
        without = replace(self.question, passages=())
        if _essence(self.model.generate(without)) == _essence(self.answer):
            return True
        # A long answer seldom comes twice in the same words. It needs no passage if it is as likely without them.
        with_all, with_none = self.model([self.question, without])[:, 0]
        return bool(with_none >= with_all) and self._is_generated

    @property
    def notes(self) -> tuple[str, ...]:  # type: ignore[override]
        if self.from_memory:
            return _FROM_MEMORY, *self._duplicates()
        return self._duplicates() if self._is_generated else (_NOT_GENERATED, *self._duplicates())

    def _duplicates(self) -> tuple[str, ...]:
        """A sentence for each set of passages that have a feature's text in common."""
        are_whole = len(self.names) == len(self._parts)
        notes = []
        for first in np.flatnonzero(np.bincount(self._first_copies) > 1):
            *earlier, last = map(str, np.unique(self._passage_of[self._first_copies == first]))
            if not earlier:
                notes.append(f"Passage {last} holds duplicate text, which shares its credit.")
            elif are_whole:
                notes.append(f"Passages {', '.join(earlier)} and {last} are duplicates, and share their credit.")
            else:
                notes.append(f"Passages {', '.join(earlier)} and {last} hold duplicate text, which shares its credit.")
        return tuple(dict.fromkeys(notes))

    @cached_property
    def _first_copies(self) -> np.ndarray:
        """For each feature, the place of the first one with the same text."""
        firsts: dict[str, int] = {}
        return np.array([firsts.setdefault(_essence(name), place) for place, name in enumerate(self.names)])

    @cached_property
    def _greedy_answer(self) -> str:
        return self.model.generate(self.question) if self._is_given else self.answer

    @property
    def _is_generated(self) -> bool:
        return _essence(self._greedy_answer) == _essence(self.answer)

    def _citation(self, scores: np.ndarray) -> int | None:
        """The feature that speaks most for the answer, if any does. Duplicates are one citation."""
        scores = np.nan_to_num(scores)
        return int(self._first_copies[scores.argmax()]) if scores.max() > 0 else None

    def _answered_again(self, question: Question, seed: int | None, model: TextGenerator | None = None) -> Passages:
        model = model or self.model
        order = _followed(self.question.passages, question.passages)
        parts = list(self._parts)
        for number, passage in zip(order, question.passages, strict=True):
            if passage != self.question.passages[number]:
                parts[number] = parts[number].like(passage)
        answer = model.generate(question, seed=seed)
        # A given answer stands for the model's, as long as that does not change.
        if _essence(answer) in (_essence(self.answer), _essence(self._greedy_answer)):
            answer = self.answer
        other = copy.copy(self)
        other.model = model
        other._arrange(replace(question, answer=answer), parts, order)
        return other


def _essence(text: str) -> str:
    """The text without what makes no other answer or passage of it: case, spacing and loose punctuation."""
    return " ".join(_LOOSE_PUNCTUATION.sub("", text).casefold().split())


def _followed(before: Sequence[str], after: Sequence[str]) -> list[int]:
    """For each passage `after` a noise, its place `before`. Edited ones take the places that are left, in order."""
    if len(after) != len(before):
        raise ValueError(f"A noise must keep the number of passages; it made {len(after)} of {len(before)}.")
    left = dict(enumerate(before))
    places = []
    for passage in after:
        place = next((place for place, text in left.items() if text == passage), -1)
        left.pop(place, None)
        places.append(place)
    unmatched = iter(left)
    return [next(unmatched) if place < 0 else place for place in places]


@dataclass(frozen=True)
class PassagesView(View):
    """The answer beside the passages. The tuples have one entry for each feature."""

    question: str
    answer: str
    passage_numbers: tuple[int, ...]
    #: The place of the first feature with the same text.
    first_copies: tuple[int, ...]
    #: What stands between a feature and the next, or the end of its passage.
    gaps: tuple[str, ...]

    @classmethod
    def of(cls, passages: Passages, parts: Sequence[Features], first_copies: np.ndarray) -> Self:
        numbers = tuple(number for number, part in enumerate(parts) for _ in part.names)
        gaps = tuple(gap for part in parts for gap in gaps_around(str(part.text), np.asarray(part.spans))[1:])
        question = passages.question.question
        return cls(passages.names, question, passages.answer, numbers, tuple(first_copies.tolist()), gaps)

    @property
    def lists_scores(self) -> bool:  # type: ignore[override]
        """`html` prints one number a passage, which for sentences is their sum."""
        return len(set(self.passage_numbers)) == len(self.names)

    @property
    def labels(self) -> tuple[str, ...]:
        pairs = enumerate(zip(self.names, self.first_copies, strict=True))
        return tuple(name if first == place else f"(duplicate of {first}) {name}" for place, (name, first) in pairs)

    def html(self, scores: np.ndarray, stderr: np.ndarray | None = None, *, k: int = 10) -> str:
        shades = html.shaded(self.names, scores, stderr)
        passages = []
        for number, group in groupby(range(len(self.names)), self.passage_numbers.__getitem__):
            places = list(group)
            copied = {self.passage_numbers[self.first_copies[j]] for j in places} - {number}
            passages.append(
                {
                    "number": number,
                    "text": html.scored([shades[j] for j in places], ["", *(self.gaps[j] for j in places)]),
                    "score": html.number_beside(scores, np.nansum(scores[places]), "+"),
                    "repeats": sorted(copied),
                }
            )
        return html.render("passages.html", question=self.question, answer=self.answer, passages=passages)

    def legend(self, target: str) -> str:
        return "Blue speaks for the answer, orange italics against it. A dashed outline marks an uncertain sign."
