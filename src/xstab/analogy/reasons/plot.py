"""The two pairs of a reason, drawn in its deciding columns."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from xstab.display import plots

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# Each column takes a band of this many lines: its title, the two pairs, and a gap.
_BAND = 3.3
_INCHES_A_LINE = 0.46
# The four values span [0, 1]. Their labels point outwards, into this much room on either side.
_MARGIN = 1.25
_LABEL_WIDTH = 34
_PAIRS = ((3, 2), (1, 0))  # The query with c, then b with a.


class Strip(NamedTuple):
    """One deciding column. `places` and `texts` are those of a, b, c and the query."""

    title: str
    places: tuple[float, ...]
    texts: tuple[str, ...]
    to_scale: bool


def plot_pairs(strips: Sequence[Strip], cases: Sequence[str], title: str, ax: Axes | None) -> Axes:
    """For each column, a line for each pair, between its two values. `cases` name a, b, c and the query."""
    ax = plots.axes(ax, (8.0, 0.6 + _INCHES_A_LINE * _BAND * len(strips)))
    for band, strip in enumerate(strips):
        top = band * _BAND
        ax.text(0.5, top + 0.1, plots.plain(strip.title, 60), ha="center", va="center", weight="bold")
        places = (np.array(strip.places) - min(strip.places)) / np.ptp(strip.places)
        for line, pair in enumerate(_PAIRS, start=1):
            ends = places[list(pair)]
            ax.plot(ends, [top + line] * 2, "-" if strip.to_scale else ":", color=plots.GREY, zorder=1)
            for case, place in zip(pair, ends, strict=True):
                _draw_case(ax, (place, top + line), strip.texts[case], cases[case], case, place == ends.max())
    ax.set_xlim(-_MARGIN, 1 + _MARGIN)
    ax.set_ylim(len(strips) * _BAND - 0.6, -0.5)
    ax.set_axis_off()
    ax.set_title(plots.plain(title, 90))
    return ax


def _draw_case(ax: Axes, point: tuple[float, float], value: str, name: str, case: int, on_right: bool) -> None:
    """The query and b share a colour and a shape, as they share an outcome."""
    colour = plots.PALETTE[case % 2]
    ax.scatter(*point, s=70, color=colour, marker="so"[case % 2], zorder=2)
    offset = 9 if on_right else -9
    align = "left" if on_right else "right"
    for text, rise, size in ((value, 0, 10), (name, -10, 8)):
        ax.annotate(
            plots.plain(text, _LABEL_WIDTH if text is value else _LABEL_WIDTH + 10),
            point,
            (offset, rise),
            textcoords="offset points",
            ha=align,
            size=size,
            color=None if text is value else colour,
        )
