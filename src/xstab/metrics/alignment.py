"""Decide which features of two explanations are the same: by character span, by name or by position."""

import re
import unicodedata
from dataclasses import replace
from difflib import SequenceMatcher
from typing import NamedTuple

import numpy as np

from xstab.metrics.scores import Scores, summed

_IMPUTERS_MARK = "missingindicator_"


def with_names_restored(scores: Scores, other: Scores) -> Scores:
    """Scores of which shap kept one name only, named after the `other` side by that name and by the row's values."""
    if scores.last_name is None or other.names is None or other.n_features != scores.n_features:
        return scores
    position, last = scores.last_name
    own_cells = scores.cells or ()
    other_cells = other.cells or ()
    names: tuple[str, ...] | None = None
    if len(other.names) == 2 and last in other.names:
        names = other.names if other.names[position] == last else other.names[::-1]
    elif set(own_cells) == set(other_cells) and len(set(other_cells)) == len(other.names):
        names = tuple(other.names[other_cells.index(cell)] for cell in own_cells)
    elif other.in_order and (other.names[position] == last or last not in other.names):
        is_shuffled = own_cells != other_cells and sorted(own_cells) == sorted(other_cells)
        if not is_shuffled:
            return scores
    if names is None or names[position] != last:
        raise ValueError(
            "With as many classes as features, shap drops the features' names from explanation[0][:, 1]. "
            "Slice in one step, as in explanation[0, :, 1], or pass explanation[0] with label=."
        )
    return replace(scores, names=names)


def as_original_columns(encoded: Scores, original: Scores) -> Scores | None:
    """`encoded` under the names of the columns that a pipeline encoded, if it is such a table.

    scikit-learn and pandas name a new column "step__column_category", with either end optional.
    """
    if encoded.text is not None or original.text is not None or not encoded.names or not original.names:
        return None
    known = set(original.names)
    given = set(encoded.names)
    # A column that is there as it is was not encoded, so "age_group" beside "age" is a separate column.
    stems = sorted(known - given, key=len, reverse=True)
    names = [name if name in known else _original(name, stems) for name in encoded.names]
    if given <= known or None in names or original.repeats or encoded.repeats:
        return None
    return replace(encoded, names=tuple(map(str, names)))


def _original(name: str, stems: list[str]) -> str | None:
    parts = name.split("__")
    for start in range(len(parts)):
        bare = "__".join(parts[start:]).removeprefix(_IMPUTERS_MARK)
        if stem := next((stem for stem in stems if f"{bare}_".startswith(f"{stem}_")), None):
            return stem
    return None


_SPECIAL = re.compile(r"\[(CLS|SEP|PAD)\]|</?s>|<pad>|<\|endoftext\|>|<[be]os>")
_MARKER = re.compile(r"^(##|Ġ|▁)(?=.)|^[Ġ▁Ċ]$")
_UNNAMED = ("", "x", "f", "Feature ", "Column_")  # What tools put before the number of a column without a name.
# Two spellings count as one word with a typo from this similarity on: "good" and "godo" have 1, "a" and "the" 0.
_SIMILAR = 0.6


class Alignment(NamedTuple):
    """For each side's features, the unit that they belong to, or -1 if the other side has nothing there."""

    a: np.ndarray
    b: np.ndarray
    rule: str
    #: Whether a side's encoded columns were traced to the other's.
    decoded: bool = False

    @property
    def size(self) -> int:
        return int(max(self.a.max(), self.b.max())) + 1

    def scores(self, a: Scores, b: Scores) -> tuple[np.ndarray, np.ndarray]:
        """Each side's sum in each unit, NaN where a side lists no part of it.

        A side that has all its model's features has 0 for any other, as Shapley values do.
        """
        sums = summed(a.values, self.a, self.size), summed(b.values, self.b, self.size)
        sums[0][..., self._unread(self.a, a)] = 0
        sums[1][..., self._unread(self.b, b)] = 0
        return sums

    def absent(self, a: Scores, b: Scores) -> list[str]:
        """The names of the units for which `scores` gives a side 0."""
        units = [*self._unread(self.a, a), *self._unread(self.b, b)]
        names = self.names(a, b) if units else None
        return [names[unit] for unit in units] if names else []

    def names(self, a: Scores, b: Scores) -> tuple[str, ...] | None:
        """For each unit, the longest name of a word and its pieces, or the shortest of a column and its codes."""
        given: dict[int, list[str]] = {}
        for units, side in ((self.a, a), (self.b, b)):
            for unit, name in zip(units.tolist(), side.names or (), strict=False):
                given.setdefault(unit, []).append(name)
        choose = min if self.decoded else max
        return tuple(choose(given[unit], key=len) for unit in range(self.size)) if given else None

    def _unread(self, units: np.ndarray, side: Scores) -> list[int]:
        return sorted(set(range(self.size)) - set(units.tolist())) if side.in_order else []


def align(a: Scores, b: Scores, *, columns_may_differ: bool = False) -> Alignment:
    """With `columns_may_differ`, two tables need only share most of their columns."""
    if a.names is None or b.names is None:
        return _by_position(a, b)
    if a.text is not None and a.text == b.text:
        return _by_span(a, b)
    # Names that settle the matter come before their order, which in a dict or a Series means nothing.
    if any(_is_keyed_by(side, other) for side, other in ((a, b), (b, a))):
        return _by_name(a, b)
    if a.names == b.names:
        return _by_position(replace(a, in_order=True), replace(b, in_order=True))
    if (located := _located(b, a.text)) is not None:
        return _by_span(a, located)
    if (located := _located(a, b.text)) is not None:
        return _by_span(located, b)
    if (original := as_original_columns(b, a)) is not None:
        return _by_equal_names(a, original)._replace(decoded=True)
    if (original := as_original_columns(a, b)) is not None:
        return _by_equal_names(original, b)._replace(decoded=True)
    if a.in_order and b.in_order and sorted(a.names) != sorted(b.names):
        if columns_may_differ and 2 * len(set(a.names) & set(b.names)) > max(len(a.names), len(b.names)):
            _refuse_other_spellings(set(a.names) - set(b.names), set(b.names) - set(a.names))
            return _by_equal_names(a, b)
        if len(a.names) == len(b.names) and _are_counterparts(a, b):
            return _by_position(a, b)
        raise ValueError(
            f"The explanations are of different inputs: {_preview(a)} and {_preview(b)}. "
            "If the input is the same, explain it with the same features= in both. "
            "If they do match by position, pass their values as arrays."
        )
    return _by_name(a, b)


def _is_keyed_by(scores: Scores, other: Scores) -> bool:
    return not scores.in_order and not scores.repeats and set(scores.names or ()) <= set(other.names or ())


def _by_position(a: Scores, b: Scores) -> Alignment:
    if not (a.in_order and b.in_order):
        raise ValueError(
            "A bare array cannot be matched with a dict, Series, list of pairs or bag of words, whose order need not "
            "be the input's. Give both sides names, or pass both as arrays."
        )
    if a.n_features != b.n_features:
        raise ValueError(
            f"The explanations have {a.n_features} and {b.n_features} scores, and one side has no names to align "
            "by. For scores of sub-word tokens, pass (token, score) pairs."
        )
    return Alignment(np.arange(a.n_features), np.arange(b.n_features), "position")


def _by_name(a: Scores, b: Scores) -> Alignment:
    """A word that one side lists once for all its occurrences is compared with the other side's sum."""
    names_a = a.names or ()
    names_b = b.names or ()
    if any(side.repeats and not side.in_order for side in (a, b)) or (a.repeats and b.repeats):
        raise ValueError(
            "A word is listed more than once, and nothing says which occurrence each score is for. "
            "Pass the explanation object itself, or list every word in the text's order."
        )
    for whole, other in ((a, names_b), (b, names_a)):
        unknown = sorted(set(other) - set(whole.names or ()))
        if len(unknown) == len(set(other)) or (unknown and (whole.in_order or whole.text is not None)):
            raise ValueError(
                f"Cannot align the explanations: {unknown[:5]} are not among {_preview(whole)}. "
                "Use the same names on both sides; for lime, pass the explanation object instead of as_list()."
            )
    _refuse_other_spellings(set(names_a) - set(names_b), set(names_b) - set(names_a))
    return _by_equal_names(a, b)


def _by_equal_names(a: Scores, b: Scores) -> Alignment:
    names_a = a.names or ()
    names_b = b.names or ()
    units = {name: unit for unit, name in enumerate(dict.fromkeys(names_a + names_b))}
    return Alignment(np.array([units[n] for n in names_a]), np.array([units[n] for n in names_b]), "name")


def _refuse_other_spellings(only_a: set[str], only_b: set[str]) -> None:
    """A name on one side only counts as cut from the other, unless it is there in pieces or in another case."""
    if not only_a or not only_b:
        return
    common = {_bare(name) for name in only_a} & {_bare(name) for name in only_b} - {""}
    if odd := sorted(name for name in only_a | only_b if _MARKER.match(name) or _bare(name) in common):
        raise ValueError(
            f"Cannot align the explanations: the two sides cut or spell {odd[:5]} differently. Use the same names "
            "on both, or on one side pass an explanation object, which holds the text."
        )


def _by_span(a: Scores, b: Scores) -> Alignment:
    """Features that share a character, directly or through others, form one unit."""
    from scipy.sparse import coo_matrix, csgraph

    n = a.n_features
    size = n + b.n_features
    owner_a = _owners(a)
    owner_b = _owners(b)
    shared = (owner_a >= 0) & (owner_b >= 0)
    left = owner_a[shared]
    right = n + owner_b[shared]
    if not shared.any():
        raise ValueError("The explanations score different parts of the text. Cut it into the same words for both.")
    graph = coo_matrix((np.ones(len(left)), (left, right)), shape=(size, size))
    components = csgraph.connected_components(graph, directed=False)[1]
    units = np.full(size, -1)
    matched = np.union1d(left, right)
    units[matched] = np.unique(components[matched], return_inverse=True)[1]
    return Alignment(units[:n], units[n:], "span")


def _owners(scores: Scores) -> np.ndarray:
    owners = np.full(len(scores.text or ""), -1)
    for start, end, feature in () if scores.spans is None else scores.spans.tolist():
        owners[start:end] = feature
    return owners


def _located(tokens: Scores, text: str | None) -> Scores | None:
    """The tokens with their spans in `text`, if in their order they spell all its letters and digits."""
    if text is None or (tokens.text is not None and not tokens.in_order):
        return None
    # Uncased tokenizers drop case and accents.
    letters = [(i, letter) for i, char in enumerate(text) for letter in _bare(char)]
    spelling = "".join(letter for _, letter in letters)
    spans = []
    at = 0
    for feature, name in enumerate(tokens.names or ()):
        word = _bare(_MARKER.sub("", name))
        if _SPECIAL.fullmatch(name) and name not in text:
            continue
        if not spelling.startswith(word, at):
            return None
        if word:
            spans.append((letters[at][0], letters[at + len(word) - 1][0] + 1, feature))
        elif mark := _MARKER.sub("", name).strip():  # Punctuation or an emoji, somewhere before the next letter.
            start = text.find(mark, spans[-1][1] if spans else 0, letters[at][0] if at < len(letters) else None)
            if start >= 0:
                spans.append((start, start + len(mark), feature))
        at += len(word)
    return replace(tokens, text=text, spans=np.array(spans)) if spans and at == len(spelling) else None


def _bare(text: str) -> str:
    return "".join(char for char in unicodedata.normalize("NFD", text.casefold()) if char.isalnum())


def _are_counterparts(a: Scores, b: Scores) -> bool:
    """Whether differently named features still match in order: an edited text, or unnamed columns."""
    names = list(zip(a.names or (), b.names or (), strict=True))
    if a.text is None and b.text is None:
        numbered = [tuple(f"{prefix}{j}" for j in range(len(names))) for prefix in _UNNAMED]
        return a.names in numbered or b.names in numbered
    return 2 * sum(SequenceMatcher(None, x, y).quick_ratio() >= _SIMILAR for x, y in names) >= len(names)


def _preview(scores: Scores) -> str:
    names = scores.names or ()
    shown = list(names[:6])
    return f"{shown} and {len(names) - len(shown)} more" if len(names) > len(shown) else str(shown)
