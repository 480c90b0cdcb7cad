"""A search's reasons, put into the user's words: with nobody identified, or for the analyst, with each row named."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd

from xstab._utils.types import Label
from xstab.analogy.cases.encoding import Encoding
from xstab.analogy.options import MAX_COLUMNS
from xstab.analogy.proportions import feature_degrees
from xstab.analogy.reasons.anonymity import Anonymiser, Printed, exact_values
from xstab.analogy.reasons.results import Pattern, Reason, Reasons, Strip, Views
from xstab.analogy.reasons.search import FoundReason, Obstacle, ReasonSearch
from xstab.analogy.strongest.similarity import Neighbors
from xstab.analogy.words import opening, worded_values
from xstab.display.names import Name, Names, read_names
from xstab.display.words import listed, sentence_case

_NEAREST_SHOWN = 5
_UNCHECKED = "This reason is unchecked, because there is no model to test it on."
_GUESSED = "No outcome was given, so this explains the one that the table suggests."
# A plot's scale ends at these quantiles, since the very lowest and highest values are somebody's.
_USUAL_RANGE = (0.025, 0.975)
_LABEL_PLACES = (1.0, 0.0, 1.0, 0.0)


class Vocabulary(NamedTuple):
    """The user's words for each column and for a row, and whether other rows may be named."""

    names: list[Name]
    noun: str | None
    identify: bool

    @classmethod
    def read(cls, encoding: Encoding, names: Names | None, noun: str | None, identify: bool) -> "Vocabulary":
        if noun is not None and not (isinstance(noun, str) and noun.strip()):
            raise ValueError(f'noun must be a word for one row, such as "loan"; got {noun!r}.')
        if not isinstance(identify, bool | np.bool_):
            raise ValueError(f"identify must be True or False; got {identify!r}.")
        return cls(read_names(names, list(encoding.frame.columns), encoding.titles), noun, bool(identify))


class Text(NamedTuple):
    """The parts of one reason that depend on whether rows are named."""

    statement: str
    second_pair: str
    check: str
    cases: tuple[str, ...]


def write_reasons(
    search: ReasonSearch, vocabulary: Vocabulary, new_names: Sequence[str], versus: Label, is_guessed: bool = False
) -> Reasons:
    """`new_names` are what sentences call the pool's new rows: the query, and c if the user gave it.

    If the query's outcome `is_guessed`, every sentence says so, since it may be shown alone.
    """
    writer = IdentifyingWriter if vocabulary.identify else AnonymousWriter
    return writer(search, vocabulary, new_names).reasons(versus, [_GUESSED] if is_guessed else [])


class Writer(ABC):
    """What both wordings share. `rows` are those of a, b, c and the query."""

    def __init__(self, search: ReasonSearch, vocabulary: Vocabulary, new_names: Sequence[str]) -> None:
        self._search = search
        self._pool = search.pool
        self._contrast = search.contrast
        self._names = vocabulary.names
        self._noun = vocabulary.noun
        self._new_names = new_names

    @abstractmethod
    def _values(self, reasons: list[FoundReason]) -> list[list[tuple[Printed, ...]]]:
        """For each reason, what is printed of a, b and c."""

    @abstractmethod
    def _strip(self, f: int, values: Sequence[Printed]) -> Strip:
        """One deciding column of the four rows."""

    @abstractmethod
    def _text(self, found: FoundReason, strips: Sequence[Strip], values: list[tuple[Printed, ...]]) -> Text: ...

    @abstractmethod
    def _neighbors(self, near: Neighbors) -> Neighbors:
        """The nearest cases, with the words for them."""

    def reasons(self, versus: Label, preface: list[str]) -> Reasons:
        search = self._search
        if isinstance(search.answer, Obstacle):
            items: tuple[Reason, ...] = ()
            finding = " ".join([self._no_analogy(search.answer), *self._notes()])
        else:
            printed = zip(search.answer, self._values(search.answer), strict=True)
            items = tuple(self._reason(found, values, preface) for found, values in printed)
            finding = items[0].finding
        label = self._contrast.label(search.shown[search.query])
        withheld = tuple(self._pool.encoding.columns[f].name for f in search.withheld)
        titles = tuple(name.title for name in self._names)
        return Reasons(items, label, versus, finding, self._neighbors(self._nearest(label)), withheld, titles, search)

    def _no_analogy(self, obstacle: Obstacle) -> str:
        limits = self._search.limits
        most = min(limits.max_columns, int(limits.allowed.sum()))
        columns = "one column" if most == 1 else f"{most} columns or fewer"
        remedies = ["a larger max_columns"] if most < min(limits.allowed.sum(), MAX_COLUMNS) else []
        if not limits.allowed.all():
            columns += " of those allowed"
            remedies.append("allowing more columns")
        finding = f"There is no good analogy for {self._new_names[0]}: {obstacle.value.format(columns=columns)}."
        if obstacle is Obstacle.TOO_MANY_COLUMNS and remedies:
            return f"{finding} Try {' or '.join(remedies)}."
        return finding

    def _notes(self) -> list[str]:
        """What the analyst must know of the columns that a reason may not name."""
        titles = [self._names[f].title for f in self._search.withheld]
        effect = self._contrast.effect_alone(self._search.model.verifies)
        if len(titles) > 1:
            return [f"Excluded columns matter: each of {listed(titles)} alone {effect}."]
        return [f"An excluded column matters: {title} alone {effect}." for title in titles]

    def _reason(self, found: FoundReason, values: list[tuple[Printed, ...]], preface: list[str]) -> Reason:
        search = self._search
        encoding = self._pool.encoding
        deciding = found.candidate.swap.columns
        a, b, c, query = found.rows
        values = [*values, exact_values(search, query, deciding)]
        strips = tuple(map(self._strip, deciding, zip(*values, strict=True)))
        text = self._text(found, strips, values)
        columns = tuple(encoding.columns[f] for f in deciding)
        cells = [list(cells.take(found.rows)) for cells in self._pool.cells]
        of_c = {column.name: value for column, value in zip(columns, values[2], strict=True) if not value.is_hidden}
        views = Views(
            question=text.statement,
            check=text.check if search.model.verifies else _UNCHECKED,
            notes=tuple(self._notes()),
            cases=text.cases,
            strips=strips,
            cells=pd.DataFrame(cells, encoding.frame.columns, list("abcd"), dtype=object).rename_axis("feature"),
        )
        return Reason(
            a=a,
            b=b,
            c=self._position(c),
            degree=self._degree(found.rows, deciding),
            columns=tuple(column.name for column in columns),
            verified=search.model.verifies or None,
            support=search.support(found.candidate.sides, deciding, [a, b, c]),
            labels=tuple(map(self._contrast.label, search.shown[found.rows].tolist())),
            sentence=" ".join([*preface, f"{text.statement}.", self._cause(strips), text.second_pair]),
            counterfactual={name: _as_python(value.cell) for name, value in of_c.items()},
            _views=views,
            _pattern=Pattern(encoding.layout, columns, found.candidate.sides, self._contrast.elsewhere()),
        )

    def _cause(self, strips: Sequence[Strip]) -> str:
        effect = self._contrast.effect(certain=self._search.model.verifies)
        if len(strips) == 1:
            return f"What {effect} is {strips[0].title}: {strips[0].difference}."
        first, *others = (f"{strip.title} ({strip.difference})" for strip in strips)
        return f"What {effect} is {first}, together with {listed(others)}."

    def _alike(self, found: FoundReason, strips: Sequence[Strip], values: list[tuple[Printed, ...]]) -> str:
        """How the second pair differs, as in "the same way (45 against 12)"."""
        way = "the same way" if found.pair.is_proportionate else "the same direction"
        if any(value.is_hidden for value in (*values[0], *values[1])):
            return way
        if all(strip.texts[:2] == strip.texts[2:] for strip in strips):
            return f"just {way}"
        return f"{way} ({'; '.join(f'{strip.texts[1]} against {strip.texts[0]}' for strip in strips)})"

    def _has_scale(self, f: int, values: Sequence[Printed]) -> bool:
        is_unplaced = any(value.is_hidden or np.isnan(value.number) for value in values)
        return not (self._pool.encoding.nominal[f] or is_unplaced)

    def _degree(self, rows: list[int], deciding: tuple[int, ...]) -> float:
        a, b, c, query = self._pool.encoding.points_of(self._pool.numbers[rows])[:, list(deciding)]
        return float(feature_degrees(a, b, c, query, self._pool.encoding.geometric).mean().round(12))

    def _nearest(self, label: Label) -> Neighbors:
        search = self._search
        rows = search.rows[np.argsort(search.from_query[search.rows], kind="stable")[:_NEAREST_SHOWN]]
        return Neighbors(
            positions=tuple(rows.tolist()),
            similarities=tuple((1 - search.from_query[rows].astype(float)).round(6).tolist()),
            labels=None if search.n_classes is None else tuple(map(self._contrast.label, search.known[rows].tolist())),
            label=label,
            _names=None,
            _words=self._contrast.class_words(),
        )

    def _position(self, row: int) -> int | None:
        """Where the table has this row of the pool."""
        if row < self._pool.n_known:
            return row
        equal = self._pool.equal_to(row)
        return int(equal[0]) if len(equal) else None


class IdentifyingWriter(Writer):
    """Names each row by its index label, and gives its exact values."""

    def _values(self, reasons: list[FoundReason]) -> list[list[tuple[Printed, ...]]]:
        return [
            [exact_values(self._search, row, found.candidate.swap.columns) for row in found.rows[:3]]
            for found in reasons
        ]

    def _strip(self, f: int, values: Sequence[Printed]) -> Strip:
        name = self._names[f]
        texts = worded_values(name, [value.cell for value in values])
        if not self._has_scale(f, values):
            return Strip(name.title, _LABEL_PLACES, texts, ends=())
        numbers = self._pool.numbers[:, f]
        extremes = [np.nanargmin(numbers), np.nanargmax(numbers)]
        lowest, highest = worded_values(name, list(self._pool.cells[f].take(extremes)))
        ends = (f"lowest: {lowest}", f"highest: {highest}")
        return Strip(name.title, _places(values, *numbers[extremes]), texts, ends)

    def _text(self, found: FoundReason, strips: Sequence[Strip], values: list[tuple[Printed, ...]]) -> Text:
        a, b, c, query = names = [self._name(row) for row in found.rows]
        of_a, of_b, of_c, of_query = outcomes = self._search.shown[found.rows].tolist()
        titles = listed([strip.title for strip in strips])
        would = self._contrast.would(found.candidate.reached, of_c)
        result = self._contrast.second_result(b, of_b, of_a)
        return Text(
            statement=opening(self._contrast.statement(query, c, of_query, of_c), self._noun),
            second_pair=f"{opening(b, self._noun)} and {a} differ in {self._alike(found, strips, values)}, {result}.",
            check=(
                f"The model confirms this: if {query} matched {c} in {titles}, with nothing else changed, it {would}. "
                f"{opening(b, self._noun)} passes the same test with {a}."
            ),
            cases=tuple(map(_captioned, names, map(self._contrast.caption, outcomes))),
        )

    def _neighbors(self, near: Neighbors) -> Neighbors:
        names = [self._name(row) for row in near.positions]
        if near.labels is None:
            captions = map(self._contrast.caption, self._search.known[list(near.positions)].tolist())
            names = list(map(_captioned, names, captions))
        return replace(near, _names=tuple(names))

    def _name(self, row: int) -> str:
        if row >= self._pool.n_known:
            return self._new_names[row - self._pool.n_known]
        return self._pool.encoding.row_names([row], self._noun)[0]


class AnonymousWriter(Writer):
    """Names no row, and gives of other rows only what fits several people."""

    def __init__(self, search: ReasonSearch, vocabulary: Vocabulary, new_names: Sequence[str]) -> None:
        super().__init__(search, vocabulary, new_names)
        self._anonymiser = Anonymiser(search, self._names)

    def _values(self, reasons: list[FoundReason]) -> list[list[tuple[Printed, ...]]]:
        return self._anonymiser.values(reasons)

    def _strip(self, f: int, values: Sequence[Printed]) -> Strip:
        title = self._names[f].title
        a, b, c, query = values
        texts = tuple(map(partial(self._qualified, f), self._worded(f, values), values, (b, a, query, c)))
        if not self._has_scale(f, values):
            return Strip(title, _LABEL_PLACES, texts, ends=())
        numbers = [*np.nanquantile(self._pool.numbers[:, f], _USUAL_RANGE), *(value.number for value in values)]
        return Strip(title, _places(values, min(numbers), max(numbers)), texts, ends=("low", "high"))

    def _worded(self, f: int, values: Sequence[Printed]) -> tuple[str, ...]:
        """A hidden value must not even decide how many digits the others get."""
        cells = [None if value.is_hidden else value.cell for value in values]
        return worded_values(self._names[f], cells, in_full=cells[:3])

    def _qualified(self, f: int, text: str, value: Printed, partner: Printed) -> str:
        """A rounded value says that it is. A hidden one tells only on which side of its partner it lies."""
        if not value.is_hidden:
            return f"about {text}" if value.is_rounded else text
        column = self._pool.encoding.columns[f]
        if column.holds == "category" or np.isnan(value.number - partner.number):
            return "another value"
        if column.holds == "date":
            return "a later date" if value.number > partner.number else "an earlier date"
        return "a higher value" if value.number > partner.number else "a lower value"

    def _text(self, found: FoundReason, strips: Sequence[Strip], values: list[tuple[Printed, ...]]) -> Text:
        contrast = self._contrast
        noun = self._noun or "case"
        query = self._new_names[0]
        c = self._counterpart(found)
        of_a, of_b, of_c, of_query = self._search.shown[found.rows].tolist()
        amount = None if self._search.n_classes else self._anonymiser.amount(found.candidate.swap.donor)
        changes = list(map(self._change, found.candidate.swap.columns, zip(*values, strict=True)))
        would = contrast.anonymous_would(of_c)
        result = contrast.anonymous_second_result(of_b, of_a)
        captions = (
            contrast.anonymous_caption(of_a, of_b),
            contrast.anonymous_caption(of_b, of_a),
            contrast.anonymous_caption(of_c, of_query),
            contrast.caption(of_query),
        )
        return Text(
            statement=sentence_case(contrast.anonymous_statement(query, c, of_query, of_c, amount)),
            second_pair=f"Two other cases differ in {self._alike(found, strips, values)}, {result}.",
            check=(
                f"The model confirms this: if {listed(changes)}, with nothing else changed, {query} {would}. "
                "The second pair passes the same test."
            ),
            cases=tuple(map(_captioned, (f"a fourth {noun}", f"a third {noun}", c, query), captions)),
        )

    def _change(self, f: int, values: Sequence[Printed]) -> str:
        """What the model's test did to the query in one column."""
        of_c = f"as in the other {self._noun or 'case'}" if values[2].is_hidden else self._worded(f, values)[2]
        return f"{self._names[f].title} were {of_c}"

    def _counterpart(self, found: FoundReason) -> str:
        if self._search.counterpart is not None:
            return self._new_names[1]
        return f"{'a similar' if self._search.is_similar(found.candidate.swap) else 'another'} {self._noun or 'case'}"

    def _neighbors(self, near: Neighbors) -> Neighbors:
        if near.labels is None:
            return near
        known = self._search.known
        rare = {
            label
            for label, row in zip(near.labels, near.positions, strict=True)
            if self._anonymiser.is_rare(known, known[row])
        }
        return replace(near, _words=(*near._words, *((label, "(rare)") for label in rare - {near.label})))


def _places(values: Sequence[Printed], low: float, high: float) -> tuple[float, ...]:
    return tuple(float((value.number - low) / (high - low)) for value in values)


def _as_python(cell: object) -> object:
    return cell.item() if isinstance(cell, np.generic) else cell


def _captioned(name: str, caption: str) -> str:
    return f"{name} ({caption})" if caption else name
