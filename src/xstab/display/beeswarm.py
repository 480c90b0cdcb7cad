"""A beeswarm: one line a feature, with a dot for each input's score."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pandas as pd

from xstab.display import plots
from xstab.display.views import show

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# More dots on a line would hide one another, and make a notebook slow.
_MOST_DOTS = 2000
# Across the whole axis. Dots in one bin are spread over the line's height.
_BINS = 100
_HALF_HEIGHT = 0.4
# A few dots in a bin stay this close, in lines.
_DOT_GAP = 0.06
# The characters that fit at the end of a line without reaching its middle.
_END_WIDTH = 24


class Swarm(NamedTuple):
    name: str
    scores: np.ndarray
    #: The feature's value beside each score.
    cells: pd.Series | None = None

    @property
    def has_numbers(self) -> bool:
        return self.cells is not None and self.cells.dtype.kind in "biuf"


def beeswarm(swarms: Sequence[Swarm], ax: Axes | None) -> Axes:
    """The first swarm is on top. Dots without a number are grey."""
    from matplotlib import colormaps

    ax = plots.axes(ax, (7.0, 1.6 + 0.34 * len(swarms)))
    colours = colormaps["viridis"].with_extremes(bad=plots.GREY)
    every_score = np.concatenate([[0.0], *(swarm.scores for swarm in swarms)])
    edges = np.histogram_bin_edges(every_score[np.isfinite(every_score)], _BINS)
    for line, swarm in enumerate(swarms):
        scores = swarm.scores
        shown = _shown(scores)
        ranks = _ranks(swarm.cells) if swarm.has_numbers else np.full(len(scores), np.nan)
        heights = line + _spread(edges.searchsorted(scores[shown]))
        dots = ax.scatter(
            scores[shown], heights, s=9, c=ranks[shown], cmap=colours, vmin=0, vmax=1, lw=0, plotnonfinite=True
        )
        if swarm.cells is not None and not swarm.has_numbers:
            _name_the_ends(ax, line, scores, swarm.cells)
    if any(swarm.has_numbers for swarm in swarms):
        bar = ax.figure.colorbar(dots, ax=ax, aspect=40, shrink=0.8)
        bar.set_ticks([0, 1], labels=["low", "high"])
        bar.set_label("The feature's value", labelpad=-12)
    ax.set_yticks(range(len(swarms)), [plots.plain(swarm.name) for swarm in swarms])
    ax.set_ylim(len(swarms) - 0.4, -0.6)
    ax.locator_params(axis="x", nbins=5)
    ax.axvline(0, color=plots.GREY, lw=0.8, zorder=0)
    return ax


def _name_the_ends(ax: Axes, line: int, scores: np.ndarray, cells: pd.Series) -> None:
    """Labels have no order to show by colour, so the two with the most opposite scores are written out."""
    means = pd.Series(scores).groupby(cells.astype(object).map(show).to_numpy()).mean().dropna()
    if means.nunique() < 2:
        return
    for label, x, side in ((means.idxmin(), 0.01, "left"), (means.idxmax(), 0.99, "right")):
        text = plots.plain(label, _END_WIDTH)
        ax.text(x, line - _DOT_GAP, text, transform=ax.get_yaxis_transform(), ha=side, va="baseline", size="x-small")


def _shown(scores: np.ndarray) -> np.ndarray:
    """A fixed sample of positions, with the two extremes. It is shuffled, so that no colour always lies on top."""
    known = np.random.default_rng(0).permutation(np.flatnonzero(np.isfinite(scores)))
    if len(known) <= _MOST_DOTS:
        return known
    return pd.unique(np.append(known[:_MOST_DOTS], [np.nanargmin(scores), np.nanargmax(scores)]))


def _ranks(numbers: pd.Series) -> np.ndarray:
    """From 0 to 1, so that an outlier does not take all the colours."""
    ranks = pd.Series(numbers.to_numpy(float, na_value=np.nan)).rank()
    span = ranks.max() - ranks.min()
    return ((ranks - ranks.min()) / span if span else ranks * 0 + 0.5).to_numpy()


def _spread(bins: np.ndarray) -> np.ndarray:
    """Heights that go above and below the line in turn, the farther the fuller a dot's bin is."""
    turns = pd.Series(bins).groupby(bins).cumcount().to_numpy()
    steps = (turns + 1) // 2 * np.where(turns % 2, 1, -1)
    return steps * min(_DOT_GAP, _HALF_HEIGHT / max(np.abs(steps).max(initial=0), 1))
