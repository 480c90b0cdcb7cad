"""Two texts that a model reads together, such as a premise and a hypothesis, or a query and a document."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress

import numpy as np
import pandas as pd

from xstab._utils.checks import one_of
from xstab._utils.tables import SIDES, TextPair, as_table, is_frame, is_missing
from xstab._utils.types import Input
from xstab.display.views import PairView, gaps_around
from xstab.features.following import Reordered
from xstab.features.input_noise import InputNoise
from xstab.features.protocol import (
    Cutter,
    Features,
    Kind,
    NoFeatures,
    Options,
    check_cutter,
    check_size,
)
from xstab.features.text import PAIR_ADVICE, Texts, Typos, cells_in

# What stands between the two sides where they are shown as one text.
_BETWEEN = "\n"
# Enough to tell phrases from categories.
_ROWS_LOOKED_AT = 100


class Pairs(Kind):
    """Score the words of two texts, the first side first.

    A pair is ``{"text": ..., "text_pair": ...}``, and reaches the model in that form. Such dicts, tables with these
    columns, and tables of two columns of phrases need no ``features=``. With ``features=Pairs()``, any two columns
    or a tuple will do.

    Parameters
    ----------
    fixed : {"text", "text_pair"}, optional
        The side that has no features, and gets no typos.
    pieces : Cutter, optional
        What cuts each side, such as ``Sentences()``. The default gives words.

    Examples
    --------
    >>> from xstab.features import FeatureSpace
    >>> space = FeatureSpace(features=Pairs(fixed="text"))
    >>> space.of({"text": "capital of Peru", "text_pair": "It is Lima."}).names
    ('It', 'is', 'Lima')
    """

    def __init__(self, *, fixed: str | None = None, pieces: Cutter | None = None) -> None:
        self.fixed = one_of("fixed", fixed, (None, *SIDES))
        if pieces is not None:
            check_cutter("pieces", pieces)
        self.pieces = pieces

    def __repr__(self) -> str:
        return f"Pairs(fixed={self.fixed!r}, pieces={self.pieces!r})"

    def recognises(self, inputs: object, space: Options) -> bool:
        if space.background is not None:
            return False
        columns = _columns_of(inputs)
        if all(side in columns for side in SIDES):
            return True
        return len(columns) == len(SIDES) and _holds_phrases(pd.DataFrame(as_table(inputs, "inputs")))

    def using(self, cutter: Cutter) -> Cutter:
        return Pairs(pieces=cutter)

    def inputs(self, inputs: object, space: Options) -> list[Input]:
        return list(_pairs_in(inputs))

    def cut(self, x: Input, space: Options) -> Features:
        pair, *others = _pairs_in(x)
        if others:
            raise ValueError(f"x must be one pair; got {1 + len(others)}. Pick one, or pass them all to audit.")
        cutter = self.pieces or Texts()
        sides = {}
        for side in SIDES:
            if side != self.fixed:
                with suppress(NoFeatures):  # The other side may have words.
                    sides[side] = cutter.cut(pair[side], space)
        return PairedTexts(pair, sides, self.fixed)


class PairedTexts(Features):
    """The features of a `pair`: those of each of its `sides` that has any."""

    text: str
    spans: np.ndarray

    def __init__(self, pair: TextPair, sides: Mapping[str, Features], fixed: str | None) -> None:
        if not sides:
            raise NoFeatures(f"The pair {pair!r:.80} has no words to explain.")
        self.pair = pair.copy()
        self.sides = dict(sides)
        self.fixed = fixed
        self.names = tuple(name for features in sides.values() for name in features.names)
        check_size(len(self.names), "words", "Shorten the texts, or pass features=Pairs(pieces=Sentences()).")
        self.text = _BETWEEN.join(pair[side] for side in SIDES)
        starts = dict(zip(SIDES, (0, len(pair[SIDES[0]]) + len(_BETWEEN)), strict=True))
        self.spans = np.concatenate([np.asarray(cut.spans) + starts[side] for side, cut in sides.items()])

    @property
    def x(self) -> TextPair:
        return self.pair.copy()

    @property
    def owners(self) -> np.ndarray:
        """For each character of the first text, and then of the second."""
        return np.delete(np.asarray(super().owners), len(self.pair[SIDES[0]]))

    @property
    def cells_per_input(self) -> int:
        return max(len(self.names), cells_in(self.text))

    def view(self) -> PairView:
        gaps = tuple(gaps_around(self.text, self.spans))
        return PairView(self.names, gaps, self.pair.columns, boundary=len(self.pair[SIDES[0]]))

    def default_noise(self, others: Sequence[Features]) -> InputNoise:
        return Typos(fixed=self.fixed)

    def original(self) -> list[TextPair]:
        return [self.x]

    def build(self, masks: np.ndarray) -> list[TextPair]:
        texts = {side: [self.pair[side]] * len(masks) for side in SIDES}
        for side, places in self._places().items():
            texts[side] = list(self.sides[side].build(masks[:, places.start : places.stop]))
        return [TextPair(both, self.pair.columns) for both in zip(*texts.values(), strict=True)]

    def like(self, x: Input) -> Features:
        if not isinstance(x, Mapping) or set(x) != set(SIDES):
            raise TypeError(f"input_noise must return (model, pair) for a pair; got a {type(x).__name__}.")
        pair = TextPair((x[side] for side in SIDES), self.pair.columns)
        first, second = (self.pair[side] for side in SIDES)
        if first != second and (second, first) == tuple(pair.values()):
            return self._swapped(pair)
        sides = {side: cut.like(x[side]) for side, cut in self.sides.items()}
        as_they_stand = PairedTexts(pair, {side: cut.in_given_order() for side, cut in sides.items()}, self.fixed)
        starts = {side: places.start for side, places in self._places().items()}
        places = np.concatenate([starts[side] + cut.given_order.argsort() for side, cut in sides.items()])
        return as_they_stand if (np.diff(places) > 0).all() else Reordered(self, as_they_stand, places)

    def replaced(self, edits: Mapping[int, object]) -> PairedTexts:
        sides = {
            side: self.sides[side].replaced({places.index(j): new for j, new in edits.items() if j in places})
            for side, places in self._places().items()
        }
        pair = self.x
        pair.update((side, str(cut.x)) for side, cut in sides.items())
        return PairedTexts(pair, sides, self.fixed)

    def _swapped(self, pair: TextPair) -> Features:
        """These features in the `pair` that has the two sides the other way round."""
        opposite = dict(zip(SIDES, SIDES[::-1], strict=True))
        sides = {side: self.sides[opposite[side]] for side in SIDES if opposite[side] in self.sides}
        swapped = PairedTexts(pair, sides, self.fixed and opposite[self.fixed])
        return Reordered(self, swapped, np.concatenate([swapped._places()[opposite[side]] for side in self.sides]))

    def _places(self) -> dict[str, range]:
        """Where each side's features stand among `names`."""
        places = {}
        start = 0
        for side, features in self.sides.items():
            places[side] = range(start, start + len(features.names))
            start = places[side].stop
        return places


def _columns_of(inputs: object) -> Collection[object]:
    """The labels of a table's columns, or nothing if this is no table."""
    if is_frame(inputs):
        return list(getattr(inputs, "column_names", getattr(inputs, "columns", ()))) if hasattr(inputs, "shape") else ()
    if isinstance(inputs, np.ndarray):
        return range(inputs.shape[1]) if inputs.ndim == 2 else ()
    if isinstance(inputs, pd.Series):
        # Under any other index, these may be separate texts.
        return [side for side in SIDES if side in inputs.index]
    if isinstance(inputs, list | tuple) and inputs:
        first = inputs[0]
        return range(len(first)) if isinstance(first, list | tuple) else _columns_of(first)
    return inputs.keys() if isinstance(inputs, Mapping) else ()


def _holds_phrases(table: pd.DataFrame) -> bool:
    """Whether the cells are texts, at least half with several words. Two columns of categories make a row instead."""
    cells = [cell for cell in table.head(_ROWS_LOOKED_AT).to_numpy(object).flat if not is_missing(cell)]
    if not cells or not all(isinstance(cell, str) for cell in cells):
        return False
    n_phrases = sum(len(cell.split(maxsplit=1)) > 1 for cell in cells)
    return 2 * n_phrases >= len(cells)


def _pairs_in(inputs: object) -> list[TextPair]:
    if isinstance(inputs, TextPair):
        return [inputs]  # An audit's usual case, which needs no table.
    if isinstance(inputs, str):
        raise TypeError(f"Pairs needs two texts, but got one string. {PAIR_ADVICE}.")
    table = pd.DataFrame(as_table(inputs, "The pairs"))
    if set(SIDES) <= set(table.columns):
        table = table[list(SIDES)]
    if table.shape[1] != len(SIDES):
        raise TypeError(f"Pairs needs two columns of texts; got {list(table.columns)}. {PAIR_ADVICE}.")
    columns = tuple(table.columns) if all(isinstance(name, str) for name in table.columns) else SIDES
    return [TextPair(map(_as_side, row), columns) for row in table.to_numpy(object).tolist()]


def _as_side(cell: object) -> str:
    if not isinstance(cell, str) and not is_missing(cell):
        raise TypeError(f"Each side of a pair must be a text; got {cell!r:.80}. {PAIR_ADVICE}.")
    return str(cell) if isinstance(cell, str) else ""
