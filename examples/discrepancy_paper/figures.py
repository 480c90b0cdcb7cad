"""Draw the counterparts of the paper's Figs. 2 and 4 to 6."""

from pathlib import Path

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from .corpus import DATA_SETS
from .experiment import EXPLAINERS

_SOURCES = {
    "input": ("embedding noise", "#D55E00"),
    "output (independent)": ("output noise, per query", "#0072B2"),
    "output (shared)": ("output noise, shared", "#009E73"),
    "reseed": ("new seed alone", "black"),
}
_MODELS = {"cnn": ("CNN", "o-"), "lstm": ("LSTM", "s--"), "bert": ("BERT", "^:"), "bert-base": ("BERT-base", "*-.")}
_ROWS = [
    (scale, measure, f"{name}\n{levels} levels")
    for scale, levels in (("table 3", "Table 3's"), ("calibrated", "calibrated"))
    for measure, name in (("kendall_tau", "Kendall's τ"), ("top_k_overlap", "Top-5 overlap"))
]


def draw_figures(results: pd.DataFrame, folder: Path) -> None:
    """One figure for each data set, from the runs with clipping."""
    folder.mkdir(parents=True, exist_ok=True)
    for data, rows in results[results["clip"]].groupby("dataset"):
        figure = Figure((10, 10), layout="constrained")
        grid = figure.subplots(len(_ROWS), len(EXPLAINERS), sharex=True, sharey="row")
        for axes, (scale, measure, label) in zip(grid, _ROWS, strict=True):
            axes[0].set_ylabel(label)
            for ax, explainer in zip(axes, EXPLAINERS, strict=True):
                _draw_panel(ax, rows[(rows.explainer == explainer) & rows.scale.isin([scale, "none"])], measure)
        for top, bottom, explainer in zip(grid[0], grid[-1], EXPLAINERS, strict=True):
            top.set_title(f"{DATA_SETS[data].title}, {explainer}")
            bottom.set_xticks(range(6), [*"01234", "seed"])
            bottom.set_xlabel("Level")
        keys = [Line2D([], [], color=colour, lw=4, label=label) for label, colour in _SOURCES.values()]
        keys.append(Line2D([], [], color="grey", lw=3, alpha=0.4, label="overlap by chance"))
        keys += [
            Line2D([], [], color="grey", marker=style[0], ls=style[1:], label=label)
            for model, (label, style) in _MODELS.items()
            if model in set(rows.model)
        ]
        figure.legend(handles=keys, loc="outside upper center", ncols=5, frameon=False)
        figure.savefig(folder / f"discrepancy_{data}.png", dpi=90)


def _draw_panel(ax: Axes, rows: pd.DataFrame, measure: str) -> None:
    for (source, model), curve in rows.groupby(["source", "model"]):
        steps = [4.7 + 0.2 * list(_MODELS).index(model)] if source == "reseed" else curve.step
        ax.plot(steps, curve[measure], _MODELS[model][1], color=_SOURCES[source][1], lw=1.2, markersize=5)
    if measure == "top_k_overlap":
        ax.axhline(rows.chance_overlap.mean(), color="grey", lw=3, alpha=0.4)
    ax.grid(axis="y", alpha=0.3)
    ax.spines[["top", "right"]].set_visible(False)
