"""An audit as a figure and as HTML."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from xstab.display import html, plots
from xstab.explainers.explanation import LEGEND, class_title, shaded
from xstab.stability.audit.records import INPUT, OUTPUT, RESEED, SHARED_OUTPUT, mean_of_known
from xstab.stability.report import findings

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

    from xstab.stability.result import Audit

# Markers and dashes repeat what the colours say.
_CURVES = {
    INPUT: ("input noise", plots.PALETTE[1], "o-"),
    OUTPUT: ("output noise, per query", "#2A8FD4", "s-"),
    SHARED_OUTPUT: ("output noise, shared", plots.PALETTE[2], "^-."),
}
_SHOWN_INPUTS = 5


def figure_size(audit: Audit, n_measures: int) -> tuple[float, float]:
    return max(6.4, 3.6 * len(audit.settings.explainers)), 1.3 + 2.1 * n_measures


def draw_curves(audit: Audit, measures: list[str], figure: Figure) -> Figure:
    frame, settings = audit.to_frame(), audit.settings
    grid = figure.subplots(len(measures), len(settings.explainers), squeeze=False, sharex=True, sharey="row")
    titles = {"kendall_tau": "Kendall's τ", "top_k_overlap": f"Top-{settings.k} overlap"}
    for row, measure in zip(grid, measures, strict=True):
        row[0].set_ylabel(titles.get(measure, measure.replace("_", " ").capitalize()))
        for ax, name in zip(row, settings.explainers, strict=True):
            _draw_panel(ax, frame[frame.explainer == name], measure)
    levels = frame.pivot_table(index="step", columns="source", values="level").reindex(columns=[INPUT, OUTPUT])
    ticks = ["\n".join("–" if np.isnan(level) else f"{level:.2g}" for level in pair) for pair in levels.to_numpy()]
    for top, bottom, name in zip(grid[0], grid[-1], settings.explainers, strict=True):
        top.set_title(plots.plain(name), fontsize="medium")
        bottom.set_xticks(levels.index, ticks, fontsize="small")
        bottom.set_xlabel("Level: input (above), output (below)")
    legend = {label: handle for ax in grid[:, 0] for handle, label in zip(*ax.get_legend_handles_labels(), strict=True)}
    columns = 3 if len(settings.explainers) < 3 else 5
    figure.legend(legend.values(), legend, loc="outside upper center", ncols=columns, frameon=False, fontsize="small")
    return figure


def _draw_panel(ax: Axes, frame: pd.DataFrame, measure: str) -> None:
    for source, (label, colour, style) in _CURVES.items():
        curve = frame[frame.source == source]
        if len(curve):
            ax.plot(curve.step, curve[measure], style, color=colour, label=label, markersize=5)
            if f"{measure}_low" in curve:
                ax.fill_between(
                    curve.step,
                    curve[f"{measure}_low"],
                    curve[f"{measure}_high"],
                    color=colour,
                    alpha=0.15,
                    lw=0,
                )
    reseed = frame[frame.source == RESEED].iloc[0]
    if np.isfinite(reseed[measure]):
        ax.axhline(reseed[measure], color=ax.xaxis.label.get_color(), ls="--", lw=1.2, label="new seed alone")
        if measure == "top_k_overlap":
            ax.axhline(reseed.chance_overlap, color=plots.GREY, ls=":", label="chance")
    ax.spines[["top", "right"]].set_visible(False)


def as_html(audit: Audit) -> str:
    verdict = (
        f'<div class="verdict"><h2>{html.escape(findings.headline(audit))}</h2>{html.paragraphs(audit.findings)}</div>'
    )
    if not audit.varying:
        return html.view(verdict)
    sections = {
        "How far the explanations move": _curves(audit),
        "The least stable inputs": _least_stable(audit),
        "Blame at each level": _blame(audit),
    }
    if len(audit.settings.explainers) > 1:
        sections["Kendall's τ between explainers; on the diagonal, between seeds"] = html.table(
            audit.agreement(), index=True
        )
    cost = f"{audit.settings.repeats} seeds an input; {audit.n_queries:,} model queries; rng={audit.settings.seed}."
    body = "".join(f"<h3>{title}</h3>{content}" for title, content in sections.items())
    return html.view(verdict, body, html.paragraphs([cost], "note"))


def _curves(audit: Audit) -> str:
    from matplotlib import style
    from matplotlib.figure import Figure

    with style.context("default"):  # Black ink, which the SVG swaps for the page's text colour.
        svg = plots.as_svg(audit.plot(figure=Figure(figure_size(audit, 2), layout="constrained")))
    note = "Agreement with the clean explanation; 1 is no change. Noisy runs keep the clean run's seed."
    return svg + html.paragraphs([note + " Bands are 95% intervals over inputs." * (len(audit.varying) > 1)], "note")


def _least_stable(audit: Audit) -> str:
    """Inputs by their relative change, each with the explainer that moves most there."""
    blame = audit.blame(["input", "explainer"]).dropna(subset="change")
    worst = blame.sort_values("change", ascending=False, kind="stable").drop_duplicates("input").head(_SHOWN_INPUTS)
    records = {record.position: record for record in audit.varying}
    parts = []
    for row in worst.itertuples():
        record, e = records[row.input], audit.settings.explainers.index(row.explainer)
        title = (
            f"Input {row.input}, {class_title(record.label, record.label_name)}, {row.explainer}: "
            f"the scores change by {row.change:.0%}, {row.model_share:.0%} of it from the model."
        )
        runs = np.nan_to_num(np.concatenate([record.clean[e], record.noisy[e, audit._level]]))
        scores = shaded(
            record.features,
            record.text,
            record.spans,
            mean_of_known(record.clean[e]),
            runs.std(axis=0, ddof=1),
        )
        parts += [html.paragraphs([title], "note"), scores]
    return html.paragraphs([LEGEND], "note") + "".join(parts)


def _blame(audit: Audit) -> str:
    rows = pd.concat(own for _, own in audit.blame(["explainer", "level"]).groupby("explainer", sort=False))
    percent = "{:.0%}".format
    table = {
        "explainer": rows.explainer,
        "input level": rows.level,
        "labels flipped": rows.flip_rate.map(percent),
        "change": rows.change.map(percent),
        "model's share": rows.model_share.map(percent),
        "95% interval": rows.model_share_low.map(percent) + " to " + rows.model_share_high.map(percent),
        "seed fixed": rows.fixed_seed_share.map(percent),
        "verdict": rows.verdict,
    }
    return html.table(pd.DataFrame(table))
