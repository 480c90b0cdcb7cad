"""The two pairs of a reason, drawn in its deciding columns."""

from __future__ import annotations

import textwrap
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

from xstab.display import plots

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# Each column takes a band of this many lines: its title, the two pairs, and a gap.
_BAND = 3.4
_INCHES_A_LINE = 0.46
# A column's range spans [0, 1]. The labels point outwards, into this much room on either side.
_MARGIN = 0.7
_LABEL_WIDTH = 36
_TITLE_WIDTH = 72
_PAIRS = ((3, 2), (1, 0))  # The query with c, then b with a.


class Strip(NamedTuple):
    """One deciding column. `places` and `texts` are those of a, b, c and the query.

    Places lie between 0 and 1, for the column's two `ends`. Labels and missing values have no scale, and no ends.
    """

    title: str
    places: tuple[float, ...]
    texts: tuple[str, ...]
    ends: tuple[str, ...]

    @property
    def difference(self) -> str:
        return f"{self.texts[3]} against {self.texts[2]}"


def plot_pairs(strips: Sequence[Strip], cases: Sequence[str], title: str, ax: Axes | None) -> Axes:
    """For each column, a line for each pair, between its two values. `cases` name a, b, c and the query."""
    ax = plots.axes(ax, (8.0, 0.7 + _INCHES_A_LINE * _BAND * len(strips)))
    for band, strip in enumerate(_facing_alike(strips)):
        top = band * _BAND
        ax.text(0.5, top - 0.1, plots.plain(strip.title, _TITLE_WIDTH), ha="center", va="center", weight="bold")
        if strip.ends:
            _draw_range(ax, strip.ends, top)
        for line, pair in enumerate(_PAIRS, start=1):
            places = [strip.places[case] for case in pair]
            ax.plot(places, [top + line] * 2, "-" if strip.ends else ":", color=plots.GREY, zorder=1)
            for case, place in zip(pair, places, strict=True):
                _draw_case(ax, (place, top + line), strip.texts[case], cases[case], case, place == max(places))
    ax.set_xlim(-_MARGIN, 1 + _MARGIN)
    ax.set_ylim(len(strips) * _BAND - 0.7, -0.7)
    ax.set_axis_off()
    ax.set_title(textwrap.fill(plots.plain(title, 2 * _TITLE_WIDTH), _TITLE_WIDTH))
    return ax


def _facing_alike(strips: Sequence[Strip]) -> list[Strip]:
    """Labels have no order, so they put the query on the side where the first column with a scale has it."""
    scaled = next((strip for strip in strips if strip.ends), strips[0])
    if scaled.places[3] < scaled.places[2]:
        return list(strips)
    return [strip if strip.ends else strip._replace(places=strip.places[::-1]) for strip in strips]


def _draw_range(ax: Axes, ends: Sequence[str], top: float) -> None:
    """The column's whole range behind the pairs, which shows whether their difference is a large one."""
    ax.fill_between([0, 1], top + 0.5, top + 2.55, color=plots.GREY, alpha=0.12, lw=0)
    for place, word, end in zip((0, 1), ("lowest", "highest"), ends, strict=True):
        ax.text(place, top + 0.42, f"{word}: {plots.plain(end, _LABEL_WIDTH)}", ha="center", size=8, color=plots.GREY)


def _draw_case(ax: Axes, point: tuple[float, float], value: str, name: str, case: int, on_right: bool) -> None:
    """The query and b share a colour and a shape, as they share an outcome."""
    colour = plots.PALETTE[case % 2]
    ax.scatter(*point, s=70, color=colour, marker="so"[case % 2], zorder=2)
    offset = 9 if on_right else -9
    align = "left" if on_right else "right"
    for text, rise, size, ink in ((value, 0, 10, None), (name, -10, 8, colour)):
        label = plots.plain(text, _LABEL_WIDTH)
        ax.annotate(label, point, (offset, rise), textcoords="offset points", ha=align, size=size, color=ink)
