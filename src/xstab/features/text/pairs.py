"""Two texts that a model reads together, such as a premise and a hypothesis, or a query and a document."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from xstab._checks import one_of
from xstab._types import Input
from xstab.display.views import TextView
from xstab.features.protocol import Cutter, Features, InputNoise, Kind, NoFeatures, check_size, is_missing
from xstab.features.text.typos import SIDES, Typos
from xstab.features.text.words import PAIR_ADVICE, NoWords, Texts
from xstab.tables import as_table, is_frame

if TYPE_CHECKING:
    from xstab.features.space import FeatureSpace

# What stands between the two sides where they are shown as one text.
_BETWEEN = "\n"


class Pairs(Kind):
    """Score the words of two texts, the first side first.

    A pair is ``{"text": ..., "text_pair": ...}``, and reaches the model in that form. Such dicts, and tables with
    these two columns, need no ``features=``. With ``features=Pairs()``, any two columns or a tuple will do.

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
        self.pieces = pieces

    def __repr__(self) -> str:
        return f"Pairs(fixed={self.fixed!r}, pieces={self.pieces!r})"

    def recognises(self, inputs: object, space: FeatureSpace) -> bool:
        first = inputs[0] if isinstance(inputs, list | tuple) and inputs else inputs
        if is_frame(first):
            names = getattr(first, "columns", ())
        elif isinstance(first, pd.Series | Mapping):
            names = first.keys()
        else:
            return space.background is None and first is not inputs and _is_two_texts(first)
        return space.background is None and len(names) == len(SIDES) and set(names) == set(SIDES)

    def inputs(self, inputs: object, space: FeatureSpace) -> list[Input]:
        return list(_pairs_in(inputs))

    def cut(self, x: Input, space: FeatureSpace) -> Features:
        pair, *others = _pairs_in(x)
        if others:
            raise ValueError(f"x must be one pair; got {1 + len(others)}. Pick one, or pass them all to audit.")
        cutter = self.pieces or Texts()
        sides = {}
        for side in SIDES:
            try:
                if side != self.fixed:
                    sides[side] = cutter.cut(pair[side], space)
            except NoFeatures:
                continue  # The other side may have words.
        return PairedTexts(pair, sides, self.fixed)


class PairedTexts(Features):
    """The features of a `pair`: those of each of its `sides` that has any."""

    text: str
    spans: np.ndarray

    def __init__(self, pair: Mapping[str, str], sides: Mapping[str, Features], fixed: str | None) -> None:
        if not sides:
            raise NoWords(f"The pair {str(dict(pair))[:80]} has no words to explain.")
        self.pair = dict(pair)
        self.sides = dict(sides)
        self.fixed = fixed
        self.names = tuple(name for features in sides.values() for name in features.names)
        check_size(len(self.names), "words", "Shorten the texts, or pass features=Pairs(pieces=Sentences()).")
        self.text = _BETWEEN.join(pair[side] for side in SIDES)
        starts = dict(zip(SIDES, (0, len(pair[SIDES[0]]) + len(_BETWEEN)), strict=True))
        self.spans = np.concatenate([np.asarray(own.spans) + starts[side] for side, own in sides.items()])

    @property
    def x(self) -> dict[str, str]:
        return dict(self.pair)

    @property
    def owners(self) -> np.ndarray:
        """For each character of the first text, and then of the second."""
        return np.delete(np.asarray(super().owners), len(self.pair[SIDES[0]]))

    @property
    def cells_per_input(self) -> int:
        return sum(features.cells_per_input for features in self.sides.values())

    def view(self) -> TextView:
        return TextView.of(self.text, self.spans)

    def default_noise(self, others: Sequence[Features]) -> InputNoise:
        return Typos(fixed=self.fixed)

    def original(self) -> list[dict[str, str]]:
        return [self.x]

    def build(self, masks: np.ndarray) -> list[dict[str, str]]:
        texts = {side: [self.pair[side]] * len(masks) for side in SIDES}
        for side, places in self._places().items():
            texts[side] = list(self.sides[side].build(masks[:, places.start : places.stop]))
        return [dict(zip(SIDES, both, strict=True)) for both in zip(*texts.values(), strict=True)]

    def like(self, x: Input) -> PairedTexts:
        if not isinstance(x, Mapping) or set(x) != set(SIDES):
            raise TypeError(f"input_noise must return (model, pair) for a pair; got a {type(x).__name__}.")
        return PairedTexts(x, {side: own.like(x[side]) for side, own in self.sides.items()}, self.fixed)

    def replaced(self, edits: Mapping[int, object]) -> PairedTexts:
        sides = {
            side: self.sides[side].replaced({places.index(j): new for j, new in edits.items() if j in places})
            for side, places in self._places().items()
        }
        return PairedTexts(self.pair | {side: str(own.x) for side, own in sides.items()}, sides, self.fixed)

    def _places(self) -> dict[str, range]:
        """Where each side's features stand among `names`."""
        places = {}
        start = 0
        for side, features in self.sides.items():
            places[side] = range(start, start + len(features.names))
            start = places[side].stop
        return places


def _is_two_texts(item: object) -> bool:
    return isinstance(item, tuple) and len(item) == len(SIDES) and all(isinstance(text, str) for text in item)


def _pairs_in(inputs: object) -> list[dict[str, str]]:
    if isinstance(inputs, Mapping) and set(inputs) == set(SIDES) and all(isinstance(t, str) for t in inputs.values()):
        return [{side: inputs[side] for side in SIDES}]  # An audit's usual case, which needs no table.
    if isinstance(inputs, str):
        raise TypeError(f"Pairs needs two texts, but got one string. {PAIR_ADVICE}.")
    table = pd.DataFrame(as_table(inputs, "The pairs"))
    if set(table.columns) == set(SIDES):
        table = table[list(SIDES)]
    rows = table.to_numpy(object).tolist()
    if table.shape[1] != len(SIDES) or not all(isinstance(t, str) or is_missing(t) for row in rows for t in row):
        raise TypeError(f"Pairs needs exactly two columns of texts; got {list(table.columns)}. {PAIR_ADVICE}.")
    return [{side: "" if is_missing(t) else str(t) for side, t in zip(SIDES, row, strict=True)} for row in rows]
