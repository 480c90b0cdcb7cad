"""The user's words for rows, columns and values."""

import math
import re
from collections.abc import Hashable, Mapping, Sequence
from typing import TypeAlias, TypeGuard

import numpy as np
import pandas as pd

from xstab._utils.types import Label
from xstab.analogy.cases.encoding import Encoding
from xstab.analogy.proportions import feature_degrees
from xstab.analogy.reasons.results import Pattern, Reason, Reasons, Strip, Views
from xstab.analogy.reasons.search import FoundReason, Obstacle, ReasonSearch
from xstab.analogy.strongest.similarity import Neighbors
from xstab.analogy.words import opening, show
from xstab.display.words import listed

#: How a column's values read: a template such as "{} months" or "{:.1%}", or a word for each label.
Values: TypeAlias = str | Mapping[Hashable, str]
#: For some columns, what to call them, alone or with their `Values`.
Names: TypeAlias = Mapping[Hashable, str | tuple[str, Values]]

_FIELD = re.compile(r"\{(?::([^{}]*))?\}")
# Below this a whole number may be a year, which takes no separator.
_SEPARATED_FROM = 10_000
# A reader takes in three significant digits. Seventeen tell any two floats apart.
_DIGITS = 3
_ALL_DIGITS = 17
_CENTS = 2
_PLAIN_FROM = 1e-4  # Smaller numbers get an exponent, as Python gives them.

_NEAREST_SHOWN = 5
_UNCHECKED = "This reason is unchecked, because there is no model to test it on."
_GUESSED = "No outcome was given, so this explains the one that the table suggests. "


class Wording:
    def __init__(self, encoding: Encoding, names: Names | None, noun: str | None) -> None:
        if noun is not None and not (isinstance(noun, str) and noun.strip()):
            raise ValueError(f'noun must be a word for one row, such as "loan"; got {noun!r}.')
        if names is not None and not isinstance(names, Mapping):
            raise ValueError(f'names must map columns to words, such as {{"dur": "the duration"}}; got {names!r}.')
        self.noun = noun
        self.titles = [column.title for column in encoding.columns]
        self._values: list[Values] = ["{}"] * len(self.titles)
        labels = list(encoding.frame.columns)
        for label, name in (names or {}).items():
            if label not in labels:
                raise ValueError(f"names has {label!r}, but the columns are {labels}.")
            f = labels.index(label)
            self.titles[f], self._values[f] = _as_name(label, name)

    def values(self, f: int, cells: Sequence[object]) -> tuple[str, ...]:
        """Pairs of different cells of a column, written alike, with as many digits as it takes to tell a pair apart."""
        separated = any(_is_number(cell) and abs(cell) >= _SEPARATED_FROM for cell in cells)
        for digits in range(_DIGITS, _ALL_DIGITS + 1):
            plain = [_cell(cell, digits, separated) for cell in cells]
            if _pairs_differ(plain):
                break
        texts = tuple(self._worded(f, cell, text) for cell, text in zip(cells, plain, strict=True))
        # A template may round two values into one.
        return texts if _pairs_differ(texts) else tuple(plain)

    def _worded(self, f: int, cell: object, plain: str) -> str:
        values = self._values[f]
        if pd.isna(cell):
            return plain
        if isinstance(values, Mapping):
            return str(values.get(cell, plain))
        try:
            return _FIELD.sub(lambda field: format(cell, field[1]) if field[1] else plain, values)
        except (TypeError, ValueError) as error:
            raise ValueError(f"The template {values!r} in names does not fit the value {cell!r}. Use {{}}.") from error


def _pairs_differ(texts: Sequence[str]) -> bool:
    return all(first != second for first, second in zip(texts[::2], texts[1::2], strict=True))


def _is_number(cell: object) -> TypeGuard[float]:
    return isinstance(cell, int | float | np.integer | np.floating) and not isinstance(cell, bool) and pd.notna(cell)


def _cell(cell: object, digits: int, separated: bool) -> str:
    """A number is rounded to `digits` significant digits, but keeps its whole part and its cents."""
    if not _is_number(cell):
        return show(cell).strip()
    separator = "," if separated else ""
    if cell == int(cell):
        return f"{int(cell):{separator}}"
    if abs(cell) < _PLAIN_FROM:
        return f"{cell:.{digits}g}"
    decimals = max(digits - 1 - math.floor(math.log10(abs(cell))), _CENTS)
    return f"{cell:{separator}.{decimals}f}".rstrip("0").removesuffix(".")


def _as_name(label: Hashable, name: object) -> tuple[str, Values]:
    if isinstance(name, str):
        return name, "{}"
    if isinstance(name, tuple | list) and len(name) == 2 and isinstance(name[0], str):
        title, values = name
        if isinstance(values, Mapping) or (isinstance(values, str) and _FIELD.search(values)):
            return title, values
    raise ValueError(
        f'names[{label!r}] must be a name, or a pair such as ("the duration", "{{}} months") or '
        f'("the account", {{"A11": "overdrawn"}}); got {name!r}.'
    )


class ReasonWriter:
    """`new_names` are what sentences call the pool's new rows: the query, and c if the user gave it.

    If the query's outcome was `guessed`, every sentence says so, since it may be shown alone.
    """

    def __init__(self, search: ReasonSearch, wording: Wording, new_names: Sequence[str], guessed: bool = False) -> None:
        self._search = search
        self._pool = search.pool
        self._contrast = search.contrast
        self._wording = wording
        self._new_names = new_names
        self._preface = _GUESSED if guessed else ""

    def reasons(self, versus: Label) -> Reasons:
        answer = self._search.answer
        items = () if isinstance(answer, Obstacle) else tuple(map(self._reason, answer))
        finding = self._apology(answer) if isinstance(answer, Obstacle) else items[0].finding
        label = self._contrast.label(self._search.shown[self._search.query])
        titles = tuple(self._wording.titles)
        return Reasons(items, label, versus, finding, self._nearest(label), titles, self._search)

    def _apology(self, obstacle: Obstacle) -> str:
        most = self._search.max_columns
        cause = obstacle.value.format(columns="one column" if most == 1 else f"{most} columns or fewer")
        return f"There is no good analogy for {self._new_names[0]}: {cause}."

    def _reason(self, reason: FoundReason) -> Reason:
        search = self._search
        encoding = self._pool.encoding
        query, c, deciding = reason.candidate.swap
        a, b, _ = reason.pair
        rows = [a, b, c, query]
        names = [self._name(row) for row in rows]
        outcomes = search.shown[rows].tolist()
        columns = tuple(encoding.columns[f] for f in deciding)
        strips = tuple(self._strip(f, rows) for f in deciding)
        cells = [list(cells.take(rows)) for cells in self._pool.cells]
        statement = self._opening(self._contrast.statement(names[3], names[2], outcomes[3], outcomes[2]))
        views = Views(
            question=statement,
            check=self._check(reason, names, strips),
            cases=tuple(map(self._titled, names, outcomes)),
            strips=strips,
            cells=pd.DataFrame(cells, encoding.frame.columns, list("abcd"), dtype=object).rename_axis("feature"),
        )
        return Reason(
            a=a,
            b=b,
            c=self._position(c),
            degree=self._degree(rows, deciding),
            columns=tuple(column.name for column in columns),
            verified=search.model.verifies or None,
            support=search.support(reason.candidate.sides, deciding, [a, b, c]),
            labels=tuple(map(self._contrast.label, outcomes)),
            sentence=f"{self._preface}{statement}. {self._cause(strips)} {self._echo(strips, names, outcomes)}",
            _views=views,
            _pattern=Pattern(encoding.layout, columns, reason.candidate.sides, self._contrast.elsewhere()),
        )

    def _cause(self, strips: Sequence[Strip]) -> str:
        effect = self._contrast.effect(certain=self._search.model.verifies)
        if len(strips) == 1:
            return f"What {effect} is {strips[0].title}: {strips[0].difference}."
        first, *others = (f"{strip.title} ({strip.difference})" for strip in strips)
        return f"What {effect} is {first}, together with {listed(others)}."

    def _echo(self, strips: Sequence[Strip], names: Sequence[str], outcomes: Sequence[float]) -> str:
        values = "; ".join(f"{strip.texts[1]} against {strip.texts[0]}" for strip in strips)
        repeated = all(strip.texts[:2] == strip.texts[2:] for strip in strips)
        way = "just the same way" if repeated else f"the same way ({values})"
        result = self._contrast.echo(names[1], names[0], outcomes[1], outcomes[0])
        return f"{self._opening(names[1])} and {names[0]} differ in {way}, {result}."

    def _check(self, reason: FoundReason, names: Sequence[str], strips: Sequence[Strip]) -> str:
        if not self._search.model.verifies:
            return _UNCHECKED
        a, b, c, query = names
        titles = listed([strip.title for strip in strips])
        would = self._contrast.would(reason.candidate.reached, self._search.shown[reason.candidate.swap.donor])
        return (
            f"The model confirms this: if {query} matched {c} in {titles}, with nothing else changed, it {would}. "
            f"{self._opening(b)} passes the same test with {a}."
        )

    def _strip(self, f: int, rows: list[int]) -> Strip:
        title = self._wording.titles[f]
        cells = self._pool.cells[f]
        texts = self._wording.values(f, list(cells.take(rows)))
        numbers = self._pool.numbers[:, f]
        if self._pool.encoding.nominal[f] or np.isnan(numbers[rows]).any():
            return Strip(title, (1.0, 0.0, 1.0, 0.0), texts, ends=())
        extremes = [np.nanargmin(numbers), np.nanargmax(numbers)]
        low, high = numbers[extremes]
        places = (numbers[rows] - low) / (high - low)
        return Strip(title, tuple(places.tolist()), texts, self._wording.values(f, list(cells.take(extremes))))

    def _degree(self, rows: list[int], deciding: tuple[int, ...]) -> float:
        columns = list(deciding)
        a, b, c, query = self._pool.encoding.points_of(self._pool.numbers[rows])[:, columns]
        return float(feature_degrees(a, b, c, query, self._pool.encoding.geometric).mean().round(12))

    def _nearest(self, label: Label) -> Neighbors:
        search = self._search
        rows = search.rows[np.argsort(search.from_query[search.rows], kind="stable")[:_NEAREST_SHOWN]]
        outcomes = search.known[rows].tolist()
        names = tuple(self._name(row) for row in rows.tolist())
        classed = search.n_classes is not None
        return Neighbors(
            positions=tuple(rows.tolist()),
            similarities=tuple((1 - search.from_query[rows].astype(float)).round(6).tolist()),
            labels=tuple(map(self._contrast.label, outcomes)) if classed else None,
            label=label,
            _names=names if classed else tuple(map(self._titled, names, outcomes)),
            _words=self._contrast.class_words(),
        )

    def _position(self, row: int) -> int | None:
        """Where the table has this row of the pool."""
        if row < self._pool.n_known:
            return row
        equal = self._pool.equal_to(row)
        return int(equal[0]) if len(equal) else None

    def _name(self, row: int) -> str:
        if row >= self._pool.n_known:
            return self._new_names[row - self._pool.n_known]
        return self._pool.encoding.row_names([row], self._wording.noun)[0]

    def _titled(self, name: str, outcome: float) -> str:
        caption = self._contrast.caption(outcome)
        return f"{name} ({caption})" if caption else name

    def _opening(self, text: str) -> str:
        return opening(text, self._wording.noun)
