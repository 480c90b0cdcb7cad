"""The profile plot: a and b on the left, c and d on the right."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from xstab.analogy.explanations.comparison import Comparison
from xstab.analogy.words import degree_text, show
from xstab.display import plots

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# More would not leave their names legible.
_FEATURES_SHOWN = 20
_INCHES_A_FEATURE = 0.6
_INCHES_A_CHARACTER = 0.045  # Of height, for a slanted tick label.
_TITLE_WIDTH = 24
_VALUE_WIDTH = 16


def plot_profiles(compared: Comparison, degree: float, ax: Axes | None) -> Axes:
    importance = compared.weights * (compared.changes + 1)
    shown = np.sort(np.argsort(-importance, kind="stable")[:_FEATURES_SHOWN])
    ticks = [_tick(compared, pair, f) for pair in ([0, 1], [2, 3]) for f in shown]
    width = max(8.0, _INCHES_A_FEATURE * len(shown))
    ax = plots.axes(ax, (width, 3.7 + _INCHES_A_CHARACTER * max(map(len, ticks))))
    left = np.arange(len(shown))
    right = left + len(shown) + 0.5
    for case, name in enumerate(compared.titles):
        ax.plot(
            left if case < 2 else right,
            compared.heights[case, shown],
            "o-" if case % 2 else "s--",
            color=plots.PALETTE[case],
            label=f"{'abcd'[case]}: {plots.plain(name)}",
        )
    ax.axvline(len(shown) - 0.25, color=plots.GREY, lw=0.8)
    ax.set_xticks([*left, *right], ticks, rotation=50, ha="right", rotation_mode="anchor", size=9)
    ax.set_xlim(-0.75, right[-1] + 0.75)
    low, high = ax.get_ylim()
    ax.set_ylim(min(low, -0.05), max(high, 1.05))
    ax.set_ylabel("scaled value")
    if len(shown) < len(compared.columns):
        ax.set_xlabel(f"the {len(shown)} of {len(compared.columns)} features that change most")
    ax.legend(loc="lower left", bbox_to_anchor=(0, 1, 1, 0), mode="expand", ncols=2, frameon=False)
    ax.set_title(f"a : b :: c : d to degree {degree_text(degree)}", pad=44)
    return ax


def _tick(compared: Comparison, pair: list[int], f: int) -> str:
    """A feature's name, with what a height cannot show: labels, or a missing value. Parallel ticks never overprint."""
    column = compared.columns[f]
    title = plots.plain(column.title, _TITLE_WIDTH)
    if not column.is_labelled and not np.isnan(compared.heights[pair, f]).any():
        return title
    values = dict.fromkeys(map(show, compared.cells[pair, f]))
    return f"{title}: {' → '.join(plots.plain(value, _VALUE_WIDTH) for value in values)}"
