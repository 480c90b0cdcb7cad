"""Agreement with the clean explanation, against the level of noise."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from xstab.audit.evidence import Evidence
from xstab.audit.records import INPUT, OUTPUT, RESEED, SHARED_OUTPUT
from xstab.display import plots

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

# Markers and dashes repeat what the colours say.
_CURVES = {
    INPUT: ("input noise", plots.PALETTE[1], "o-"),
    OUTPUT: ("output noise, per query", "#2A8FD4", "s-"),
    SHARED_OUTPUT: ("output noise, shared", plots.PALETTE[2], "^-."),
}
# Inches of figure for each column of the legend.
_LEGEND_COLUMN = 1.9


def figure_size(n_explainers: int, n_measures: int) -> tuple[float, float]:
    return max(6.4, 3.6 * n_explainers), 1.3 + 2.1 * n_measures


def reached(evidence: Evidence) -> pd.DataFrame:
    """The rows of `to_frame` for a new seed, and for each noise that reached the explainer at some level."""
    frame = evidence.to_frame()
    is_measured = (frame.level > 0) & frame.relative_l2.notna()
    has_curve = is_measured.groupby([frame.explainer, frame.source]).transform("any")
    return frame[(has_curve & frame.source.isin(list(_CURVES))) | (frame.source == RESEED)]


def draw_curves(frame: pd.DataFrame, measures: Sequence[str], k: int, figure: Figure) -> Figure:
    """A column of panels for each explainer in `frame`, which holds rows of `reached`."""
    explainers = frame.explainer.unique()
    grid = figure.subplots(len(measures), len(explainers), squeeze=False, sharex=True, sharey="row")
    titles = {"kendall_tau": "Kendall's τ", "top_k_overlap": f"Top-{k} overlap"}
    for row, measure in zip(grid, measures, strict=True):
        row[0].set_ylabel(titles.get(measure, measure.replace("_", " ").capitalize()))
        for ax, name in zip(row, explainers, strict=True):
            _draw_panel(ax, frame[frame.explainer == name], measure)
    sides = [source for source in (INPUT, OUTPUT) if source in set(frame.source)]
    levels = frame[frame.source.isin(sides)].pivot_table("level", "step", "source").reindex(columns=sides)
    ticks = ["\n".join("–" if np.isnan(level) else f"{level:.2g}" for level in step) for step in levels.to_numpy()]
    for top, bottom, name in zip(grid[0], grid[-1], explainers, strict=True):
        top.set_title(plots.plain(name), fontsize="medium")
        bottom.set_xticks(levels.index, ticks, fontsize="small")
        bottom.set_xlabel("Level: input (above), output (below)" if len(sides) > 1 else "Level of the noise")
    legend = {label: handle for ax in grid.flat for handle, label in zip(*ax.get_legend_handles_labels(), strict=True)}
    n_columns = max(int(figure.get_figwidth() / _LEGEND_COLUMN), 1)
    figure.legend(legend.values(), legend, loc="outside upper center", ncols=n_columns, frameon=False, fontsize="small")
    return figure


def _draw_panel(ax: Axes, frame: pd.DataFrame, measure: str) -> None:
    for source, (label, colour, style) in _CURVES.items():
        curve = frame[frame.source == source]
        if len(curve):
            ax.plot(curve.step, curve[measure], style, color=colour, label=label, markersize=5)
            if f"{measure}_low" in curve:
                low, high = curve[f"{measure}_low"], curve[f"{measure}_high"]
                ax.fill_between(curve.step, low, high, color=colour, alpha=0.15, lw=0)
    reseed = frame[frame.source == RESEED].iloc[0]
    if np.isfinite(reseed[measure]):
        ax.axhline(reseed[measure], color=ax.xaxis.label.get_color(), ls="--", lw=1.2, label="new seed alone")
        if measure == "top_k_overlap":
            ax.axhline(reseed.chance_overlap, color=plots.GREY, ls=":", label="chance")
    ax.spines[["top", "right"]].set_visible(False)
