"""An audit's figures: the curves against the level of noise, and faithfulness against stability."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import cycle
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from xstab.audit.estimate import Estimates
from xstab.audit.ranking import is_measured, ranking, recommend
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
# Seven markers against six colours give 42 explainers different looks.
_MARKERS = "osD^vPX"
_LEGEND_ROW_INCHES = 0.22


def figure_size(n_explainers: int, n_measures: int) -> tuple[float, float]:
    return max(6.4, 3.6 * n_explainers), 1.3 + 2.1 * n_measures


def reached(frame: pd.DataFrame) -> pd.DataFrame:
    """The rows of `to_frame` for a new seed, and for each noise that reached the explainer at some level."""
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


def plot_ranking(estimates: Estimates, ax: Axes | None = None) -> Axes:
    """Faithfulness against the change, with 95% intervals. The best explainer is at the top left."""
    from matplotlib.ticker import PercentFormatter

    recommended = recommend(estimates)
    if not is_measured(estimates):
        raise ValueError(f"There is no ranking to plot. {recommended.reason}")
    table = ranking(estimates)
    ax = plots.axes(ax, (6.4, 3.8 + _LEGEND_ROW_INCHES * len(table)))
    for row, colour, marker in zip(table.to_dict("records"), cycle(plots.PALETTE), cycle(_MARKERS)):
        notes = [f"{row['queries']:,.0f} queries"] if np.isfinite(row["queries"]) else []
        if row["explainer"] == recommended.name:
            notes.append("recommended")
        label = ", ".join([plots.plain(row["explainer"], 45), *notes])
        x_reach, y_reach = (_reach(row, name) for name in ("change", "faithfulness"))
        ax.errorbar(row["change"], row["faithfulness"], y_reach, x_reach, color=colour, lw=1, clip_on=True)
        # A leading underscore in a label would hide it from the legend.
        ax.plot(row["change"], row["faithfulness"], marker, color=colour, label=f" {label}", markersize=7)
    ax.axhline(0, color=plots.GREY, lw=0.8, linestyle=":")
    ax.annotate("random", (1, 0), xycoords=("axes fraction", "data"), ha="right", va="bottom", color=plots.GREY)
    tolerance = estimates.settings.tolerance
    ax.axvline(tolerance, color=plots.GREY, lw=0.8, linestyle="--")
    ax.annotate(
        "tolerance", (tolerance, 1), xycoords=("data", "axes fraction"), ha="center", va="bottom", color=plots.GREY
    )
    ax.xaxis.set_major_formatter(PercentFormatter(1))
    ax.set_xlabel("Change under a new seed or input noise, whichever is larger")
    ax.set_ylabel("Faithfulness (higher is better)")
    # A legend that is centred, and narrower than the figure, does not squeeze the axes.
    ax.legend(frameon=False, loc="upper center", bbox_to_anchor=(0.45, -0.18), borderaxespad=0, fontsize="small")
    return ax


def _reach(row: dict[str, float], name: str) -> np.ndarray:
    """From the estimate to each end of its interval. An unbounded one is not drawn."""
    reach = np.array([[row[name] - row[f"{name}_low"]], [row[f"{name}_high"] - row[name]]])
    return np.nan_to_num(reach, posinf=0).clip(min=0)
