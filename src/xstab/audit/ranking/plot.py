"""The trade-off between faithfulness and stability."""

from __future__ import annotations

from itertools import cycle
from typing import TYPE_CHECKING

import numpy as np

from xstab.audit.ranking.advice import recommend
from xstab.audit.ranking.means import is_measured
from xstab.audit.ranking.table import ranking
from xstab.display import plots

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from xstab.audit.evidence import Evidence

# Seven markers against six colours give 42 explainers a look of their own.
_MARKERS = "osD^vPX"
_LEGEND_ROW_INCHES = 0.22


def plot_ranking(evidence: Evidence, ax: Axes | None = None) -> Axes:
    """Faithfulness against the change, with 95% intervals. The best explainer is at the top left."""
    from matplotlib.ticker import PercentFormatter

    recommended = recommend(evidence)
    if not is_measured(evidence):
        raise ValueError(f"There is no ranking to plot. {recommended.reason}")
    table = ranking(evidence)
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
    tolerance = evidence.settings.tolerance
    ax.axvline(tolerance, color=plots.GREY, lw=0.8, linestyle="--")
    ax.annotate(
        "tolerance", (tolerance, 1), xycoords=("data", "axes fraction"), ha="center", va="bottom", color=plots.GREY
    )
    ax.xaxis.set_major_formatter(PercentFormatter(1))
    ax.set_xlabel("Change under noise and a new seed (lower is steadier)")
    ax.set_ylabel("Faithfulness (higher is better)")
    # A legend that is centred, and narrower than the figure, does not squeeze the axes.
    ax.legend(frameon=False, loc="upper center", bbox_to_anchor=(0.45, -0.18), borderaxespad=0, fontsize="small")
    return ax


def _reach(row: dict[str, float], name: str) -> np.ndarray:
    """From the estimate to each end of its interval. An unbounded one is not drawn."""
    reach = np.array([[row[name] - row[f"{name}_low"]], [row[f"{name}_high"] - row[name]]])
    return np.nan_to_num(reach, posinf=0).clip(min=0)
