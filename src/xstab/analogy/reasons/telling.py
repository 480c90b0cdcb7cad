"""An inquiry's answer, put into words."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from xstab._utils.types import Label
from xstab.analogy.explanations.neighbors import Neighbors
from xstab.analogy.proportions import feature_degrees
from xstab.analogy.reasons.inquiry import Inquiry, Obstacle, Proof
from xstab.analogy.reasons.plot import Strip
from xstab.analogy.reasons.results import Pattern, Reason, Reasons, Views
from xstab.analogy.reasons.wording import Wording
from xstab.analogy.words import opening
from xstab.display.words import listed

_NEAREST_SHOWN = 5
_UNCHECKED = "This reason is unchecked, because there is no model to test it on."
_GUESSED = "No outcome was given, so this explains the one that the table suggests. "


class Teller:
    """`new_names` are what sentences call the bank's new rows: the query, and c if the user gave it.

    If the query's outcome was `guessed`, every sentence says so, since it may be shown alone.
    """

    def __init__(self, inquiry: Inquiry, wording: Wording, new_names: Sequence[str], guessed: bool = False) -> None:
        self._inquiry = inquiry
        self._bank = inquiry.bank
        self._contrast = inquiry.contrast
        self._wording = wording
        self._new_names = new_names
        self._preface = _GUESSED if guessed else ""

    def reasons(self, versus: Label) -> Reasons:
        answer = self._inquiry.answer
        items = () if isinstance(answer, Obstacle) else tuple(map(self._reason, answer))
        finding = self._apology(answer) if isinstance(answer, Obstacle) else items[0].finding
        label = self._contrast.label(self._inquiry.shown[self._inquiry.query])
        titles = tuple(self._wording.titles)
        return Reasons(items, label, versus, finding, self._nearest(label), titles, self._inquiry)

    def _apology(self, obstacle: Obstacle) -> str:
        most = self._inquiry.max_columns
        cause = obstacle.value.format(columns="one column" if most == 1 else f"{most} columns or fewer")
        return f"There is no good analogy for {self._new_names[0]}: {cause}."

    def _reason(self, proof: Proof) -> Reason:
        inquiry = self._inquiry
        encoding = self._bank.encoding
        query, c, deciding = proof.lead.swap
        a, b, _ = proof.pair
        rows = [a, b, c, query]
        names = [self._name(row) for row in rows]
        outcomes = inquiry.shown[rows].tolist()
        columns = tuple(encoding.columns[f] for f in deciding)
        strips = tuple(self._strip(f, rows) for f in deciding)
        cells = [list(cells.take(rows)) for cells in self._bank.cells]
        statement = self._opening(self._contrast.statement(names[3], names[2], outcomes[3], outcomes[2]))
        views = Views(
            question=statement,
            check=self._check(proof, names, strips),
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
            verified=inquiry.judge.checks or None,
            support=inquiry.support(proof.lead.sides, deciding, [a, b, c]),
            labels=tuple(map(self._contrast.label, outcomes)),
            sentence=f"{self._preface}{statement}. {self._cause(strips)} {self._echo(strips, names, outcomes)}",
            _views=views,
            _pattern=Pattern(encoding.layout, columns, proof.lead.sides, self._contrast.elsewhere()),
        )

    def _cause(self, strips: Sequence[Strip]) -> str:
        effect = self._contrast.effect(certain=self._inquiry.judge.checks)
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

    def _check(self, proof: Proof, names: Sequence[str], strips: Sequence[Strip]) -> str:
        if not self._inquiry.judge.checks:
            return _UNCHECKED
        a, b, c, query = names
        titles = listed([strip.title for strip in strips])
        would = self._contrast.would(proof.lead.reached, self._inquiry.shown[proof.lead.swap.donor])
        return (
            f"The model confirms this: if {query} matched {c} in {titles}, with nothing else changed, it {would}. "
            f"{self._opening(b)} passes the same test with {a}."
        )

    def _strip(self, f: int, rows: list[int]) -> Strip:
        title = self._wording.titles[f]
        cells = self._bank.cells[f]
        texts = self._wording.values(f, list(cells.take(rows)))
        numbers = self._bank.numbers[:, f]
        if self._bank.encoding.nominal[f] or np.isnan(numbers[rows]).any():
            return Strip(title, (1.0, 0.0, 1.0, 0.0), texts, ends=())
        extremes = [np.nanargmin(numbers), np.nanargmax(numbers)]
        low, high = numbers[extremes]
        places = (numbers[rows] - low) / (high - low)
        return Strip(title, tuple(places.tolist()), texts, self._wording.values(f, list(cells.take(extremes))))

    def _degree(self, rows: list[int], deciding: tuple[int, ...]) -> float:
        columns = list(deciding)
        a, b, c, query = self._bank.encoding.points_of(self._bank.numbers[rows])[:, columns]
        return float(feature_degrees(a, b, c, query, self._bank.encoding.geometric).mean().round(12))

    def _nearest(self, label: Label) -> Neighbors:
        inquiry = self._inquiry
        rows = inquiry.rows[np.argsort(inquiry.from_query[inquiry.rows], kind="stable")[:_NEAREST_SHOWN]]
        outcomes = inquiry.known[rows].tolist()
        names = tuple(self._name(row) for row in rows.tolist())
        classed = inquiry.n_classes is not None
        return Neighbors(
            positions=tuple(rows.tolist()),
            similarities=tuple((1 - inquiry.from_query[rows].astype(float)).round(6).tolist()),
            labels=tuple(map(self._contrast.label, outcomes)) if classed else None,
            label=label,
            _names=names if classed else tuple(map(self._titled, names, outcomes)),
            _words=self._contrast.class_words(),
        )

    def _position(self, row: int) -> int | None:
        """Where the table has this row of the bank."""
        if row < self._bank.n_known:
            return row
        equal = self._bank.equal_to(row)
        return int(equal[0]) if len(equal) else None

    def _name(self, row: int) -> str:
        if row >= self._bank.n_known:
            return self._new_names[row - self._bank.n_known]
        return self._bank.encoding.row_names([row], self._wording.noun)[0]

    def _titled(self, name: str, outcome: float) -> str:
        caption = self._contrast.caption(outcome)
        return f"{name} ({caption})" if caption else name

    def _opening(self, text: str) -> str:
        return opening(text, self._wording.noun)
