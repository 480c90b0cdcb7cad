"""What may replace each feature: the user's own list, or the suggestions of a masked language model."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, NamedTuple, TypeAlias

from xstab._checks import is_from
from xstab.features import Features
from xstab.features.text.spans import each_word

if TYPE_CHECKING:
    from transformers import FillMaskPipeline, PreTrainedTokenizerBase

Candidates: TypeAlias = Mapping[str, Iterable[object]] | Callable[[str], Iterable[object] | None]

_SUGGESTIONS = 5
# Punctuation, pieces of words and the word itself are dropped from the guesses.
_GUESSES = 4 * _SUGGESTIONS
# The characters shown on each side of a word. At a token each, they still fit BERT's 512.
_CONTEXT = 240


class _Slot(NamedTuple):
    """A word that may be replaced, and what stands around it in its feature. Most often it is the whole feature."""

    feature: int
    word: str
    before: str = ""
    after: str = ""

    def filled(self, content: object) -> object:
        return f"{self.before}{content}{self.after}" if self.before or self.after else content


def offered(candidates: Candidates, features: Features) -> list[list[object]]:
    """For each feature, its distinct candidates, without the content that it has."""
    slots = list(_slots(features))
    offers: list[object]
    if is_from(candidates, "transformers"):
        offers = list(_suggested(candidates, slots, features))
    elif isinstance(candidates, Mapping):
        by_name = {str(name): contents for name, contents in candidates.items()}
        slots += [_Slot(j, name) for j, name in enumerate(features.names)]  # A key may also be a whole sentence.
        offers = [by_name.get(slot.word) for slot in slots]
    elif callable(candidates):
        offers = [candidates(slot.word) for slot in slots]
    else:
        raise TypeError(
            'candidates must be a dict such as {"good": ["fine", "nice"]}, a function from a word to its '
            f'replacements, or a transformers "fill-mask" pipeline; got a {type(candidates).__name__}.'
        )
    distinct: list[dict[object, None]] = [{} for _ in features.names]
    for slot, offer in zip(slots, offers, strict=True):
        distinct[slot.feature].update(dict.fromkeys(map(slot.filled, _listed(offer))))
    contents = [[content for content in own if _is_new(content, j, features)] for j, own in enumerate(distinct)]
    if not any(contents):
        raise ValueError(
            f"candidates offers nothing new for any of {[slot.word for slot in slots[:10]]}. "
            "It is asked for each word or column by name, spelt exactly so."
        )
    return contents


def _slots(features: Features) -> Iterator[_Slot]:
    """Each feature, or each word of one that has several, as a sentence does."""
    for j, name in enumerate(features.names):
        if features.text is None or len(name.split()) == 1:
            yield _Slot(j, name)
        else:
            yield from (_Slot(j, name[start:end], name[:start], name[end:]) for start, end in each_word(name))


def _listed(offer: object) -> list[object]:
    if offer is None:
        return []
    if isinstance(offer, str) or not isinstance(offer, Iterable):
        return [offer]
    # The order of a set of strings changes from run to run, and the search would with it.
    items = sorted(offer, key=repr) if isinstance(offer, set | frozenset) else offer
    return [tuple(item) if isinstance(item, list) else item for item in items]


def _is_new(content: object, feature: int, features: Features) -> bool:
    if features.text is None:
        return bool(features.differs_from(features.replaced({feature: content}))[feature])
    if not isinstance(content, str) or not content.strip():
        raise ValueError(
            f"candidates offers {content!r} for {features.names[feature]!r}. Each replacement must be a word or "
            "phrase, as a string: scores are compared place by place, so no word can be deleted."
        )
    return content != features.names[feature]


def _suggested(pipeline: FillMaskPipeline, slots: list[_Slot], features: Features) -> Iterator[list[str]]:
    """The likeliest other whole words in each slot. They fit the grammar, and may well reverse the meaning."""
    if getattr(pipeline, "task", None) != "fill-mask":
        raise TypeError('To have a model suggest words, pass candidates=transformers.pipeline("fill-mask", model=...).')
    if features.text is None or features.spans is None:
        raise ValueError("A fill-mask pipeline suggests words for a text. For this input, pass candidates as a dict.")
    tokenizer = pipeline.tokenizer
    for slot in slots:
        start = features.spans[slot.feature][0] + len(slot.before)
        end = start + len(slot.word)
        sides = (features.text[max(start - _CONTEXT, 0) : start], features.text[end : end + _CONTEXT])
        left, right = (side.replace(tokenizer.mask_token, "") for side in sides)
        guesses = pipeline(left + tokenizer.mask_token + right, top_k=min(_GUESSES, len(tokenizer)))
        space = " " if left[-1:].isspace() else ""
        words = [guess["token_str"].strip() for guess in guesses if _is_whole_word(guess, space, tokenizer)]
        others = [_in_case_of(slot.word, word) for word in words if word.casefold() != slot.word.casefold()]
        yield list(dict.fromkeys(others))[:_SUGGESTIONS]


def _is_whole_word(guess: Mapping[str, object], space: str, tokenizer: PreTrainedTokenizerBase) -> bool:
    """Some tokenizers mark the ending "ing" only by the lack of a space, so the word must give its token back."""
    word = str(guess["token_str"]).strip()
    return word.isalpha() and tokenizer.encode(space + word, add_special_tokens=False) == [guess["token"]]


def _in_case_of(original: str, word: str) -> str:
    if original.isupper() and len(original) > 1:
        return word.upper()
    return word.capitalize() if original.istitle() else word
