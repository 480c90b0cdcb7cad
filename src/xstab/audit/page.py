"""An audit as a page, for a reviewer who has not read the manual. This gathers the data for ``audit.html``."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from markupsafe import Markup

from xstab.audit import ranking, tables
from xstab.audit.estimate import Effect, largest_first
from xstab.audit.importance import has_common_features, importance
from xstab.audit.plots import draw_curves, plot_ranking, reached
from xstab.audit.records import (
    BACKGROUND,
    INCONCLUSIVE,
    INPUT,
    MODEL_SAMPLING,
    RESEED,
    RETRAINING,
    STABLE,
    Case,
    Condition,
)
from xstab.audit.report import Report, source_words
from xstab.display import html, plots
from xstab.display.words import count, sentence_case
from xstab.metrics.pooling import compare
from xstab.metrics.rowwise import ranking_keys

_MEANINGS = {
    RESEED: "runs the explainer again with a new random seed",
    BACKGROUND: "takes another sample of as many reference rows",
    INPUT: "disturbs each input a little",
    RETRAINING: "puts another fit of the model in its place",
    MODEL_SAMPLING: "asks a model that answers at random once more",
}
# One very wide interval must not squeeze every bar, so the axis ends at this multiple of the longest.
_AXIS_REACH = 1.5
_MARGIN = 1.05
_SHOWN_FEATURES = 12
_SHOWN_SEGMENTS = 20
_SHOWN_VALUES = 24
# For the source that moves the scores most, and for each further fragile one.
_FIRST_INPUTS = 3
_FURTHER_INPUTS = 2
# In inches. Its words stay legible on a phone, and two fit side by side on paper.
_PANEL = (4.2, 3.4)
_LEGEND_ROW = 0.22
_RANKING_WIDTH = 5.6  # Room for a long name in the legend.


def as_html(report: Report, curves: pd.DataFrame) -> str:
    """The notebook view. `curves` is `Audit.to_frame`."""
    estimates = report.estimates
    word = report.judge.verdict.word
    is_all_clear = word == STABLE and not ranking.flags(estimates)
    data: dict[str, object] = {
        "report": report,
        "settings": report.settings,
        "tone": "steady" if is_all_clear else "unsettled" if word in (STABLE, INCONCLUSIVE) else "fragile",
        "facts": dict(_facts(report)),
        "has_figures": bool(estimates.cases),
    }
    if estimates.cases:
        data |= {
            "charts": _charts(report),
            "meanings": {
                source_words(one.source): _MEANINGS[one.source] for one in report.largest if one.source in _MEANINGS
            },
            "choice": _choice(report) if report.compares_explainers else None,
            "segments": list(_segments(report)),
            "examples": list(_least_stable(report)) if report.names_features else [],
            "importance": _importance(report),
            "curves": _curves(report, curves),
            "agreement": tables.agreement(estimates, "kendall_tau") if len(estimates.explainers) > 1 else None,
        }
    return html.view(html.render("audit.html", **data))


def _facts(report: Report) -> Iterator[tuple[str, str]]:
    settings = report.settings
    estimates = report.estimates
    first = estimates.all_cases[0]
    if settings.model:
        yield "Model", settings.model
    if len({case.label for case in estimates.all_cases}) > 1:
        yield "Explained", "the class that the model predicts for each input"
    else:
        yield "Explained", report.task.title(first.label, first.label_name)
    yield "Explainer" if len(settings.explainers) == 1 else "Explainers", "; ".join(report.scales)
    yield "Inputs", _inputs(report)
    if settings.n_background:
        yield "Background", f"{count(settings.n_background, 'row')}, whose values stand in for a removed feature"
    if Condition(RETRAINING) in estimates.tried:
        yield "Retraining", f"{count(estimates.n_draws(Condition(RETRAINING)), 'other fit')} of the model"
    if settings.level:
        yield "Input noise", f"{report.level_words} (level={settings.level:g})"
    order = "highest score" if settings.by == "value" else "largest magnitude"
    yield "Settings", f"top {settings.k} by {order}; rng={settings.seed}"
    yield "Made with", f"xstab {settings.xstab_version}, in {estimates.n_queries:,} model queries"


def _inputs(report: Report) -> str:
    estimates = report.estimates
    sizes = [len(block.features) for block in estimates.all_blocks]
    features = count(sizes[0], "feature") if min(sizes) == max(sizes) else f"{min(sizes):,} to {max(sizes):,} features"
    n_skipped = sum(omission.skipped for omission in estimates.omissions)
    left_out = {
        "failed": len(estimates.omissions) - n_skipped,
        "had nothing to explain": n_skipped + len(estimates.all_cases) - len(estimates.cases),
    }
    return "; ".join(
        [f"{len(estimates.cases):,}, with {features}", *(f"{n:,} more {why}" for why, n in left_out.items() if n)]
    )


def _charts(report: Report) -> list[dict[str, object]]:
    """For each explainer, every source's change beside the tolerance, all on one axis."""
    estimates = report.estimates
    tolerance = report.settings.tolerance
    changes = [effect.change for effect in estimates.overall if np.isfinite(effect.change.value)]
    longest = max([tolerance, *(change.value for change in changes)])
    highest = max([longest, *(change.high for change in changes)])
    axis = _MARGIN * min(highest, _AXIS_REACH * longest)
    charts: list[dict[str, object]] = []
    for e, name in enumerate(report.settings.explainers):
        effects = largest_first([effect for effect in estimates.overall if effect.explainer == e])
        columns = report.reader_columns(effects)
        lines = [
            {
                "source": sentence_case(source_words(effect.source)),
                "change": effect.change,
                "bar": np.clip(np.array([*effect.change, tolerance]) / axis, 0, 1).tolist(),
                "status": report.status(effect),
                "figures": [cells[i] for cells in columns.values()],
            }
            for i, effect in enumerate(effects)
        ]
        charts.append({"explainer": name, "headings": list(map(sentence_case, columns)), "lines": lines})
    return charts


def _segments(report: Report) -> Iterator[dict[str, object]]:
    """For each explainer, the largest segments' effects under each source that moves anything."""
    estimates = report.estimates
    sizes = {name: len(inputs) for name, inputs in estimates.segments.items() if report.names_segment(name)}
    largest = set(sorted(sizes, key=sizes.__getitem__, reverse=True)[:_SHOWN_SEGMENTS])
    sources = [effect.source for effect in report.largest if effect.change.value]
    for e, explainer in enumerate(report.settings.explainers if sizes else ()):
        rows = []
        for name in filter(largest.__contains__, sizes):
            effects = {effect.source: effect for effect in estimates.by_segment[name] if effect.explainer == e}
            rows.append({"name": name, "n_inputs": sizes[name], "effects": [effects.get(source) for source in sources]})
        headings = [sentence_case(source_words(source)) for source in sources]
        yield {"explainer": explainer, "headings": headings, "rows": rows, "n_segments": len(sizes)}


class _Side(NamedTuple):
    """One explanation of an input: its leading features, each with its score and whether the other side lacks it."""

    title: str
    mark: str
    leaders: list[tuple[str, float, bool]]
    drawn: Markup | None


def _least_stable(report: Report) -> Iterator[dict[str, object]]:
    estimates = report.estimates
    fragile = [effect for effect in report.open_effects if report.judge.is_beyond(effect)]
    for place, effect in enumerate(effect for effect in fragile or report.largest[:1] if effect.change.value):
        means = estimates.by_input(effect.condition)
        squared = means.squared_change[:, effect.explainer]
        # By changed leaders first: a relative change alone would pick the inputs whose scores are all near 0.
        order = np.lexsort((-squared, np.nan_to_num(means.top_k_overlap[:, effect.explainer], nan=1).round(2)))
        for i in order[~np.isnan(squared[order])][: _FURTHER_INPUTS if place else _FIRST_INPUTS]:
            yield _before_and_after(report, effect, int(i))


def _before_and_after(report: Report, effect: Effect, i: int) -> dict[str, object]:
    """The largest change that was seen for one input."""
    settings = report.settings
    e = effect.explainer
    case = report.estimates.cases[i]
    start, scores, runs = [found for found in report.estimates.runs(effect.condition) if found[0] <= i][-1]
    befores, afters = (side[:, e] for side in scores.before_and_after(runs.take(runs.inputs == i - start)))
    each = compare(befores, afters, settings.k, settings.by)
    run = np.lexsort((-each.squared_change, np.nan_to_num(each.top_k_overlap, nan=1)))[0]
    view = case.drawing
    labels = view.labels if report.shows_values else view.names
    stderr = np.nan_to_num(scores.clean[i - start, e]).std(axis=0, ddof=1)

    def top(values: np.ndarray) -> list[int]:
        """A feature that scores 0, as an unread column does, leads nothing."""
        order = np.argsort(-ranking_keys(values, settings.by), kind="stable")
        return [j for j in order[: settings.k].tolist() if np.nan_to_num(values[j])]

    def side(title: str, mark: str, values: np.ndarray, other: np.ndarray) -> _Side:
        leaders = [(labels[j], values[j], j not in top(other)) for j in top(values)]
        return _Side(title, mark, leaders, None if case.is_row else Markup(view.html(values, stderr)))

    before, after = befores[run], afters[run]
    has_values = case.is_row and labels != view.names
    shown = sorted(html.largest(np.nan_to_num(before), _SHOWN_VALUES)) if has_values else []
    return {
        "title": f"{'Row' if report.shows_values and case.name is not None else 'Input'} {report.name_of(case)}",
        "about": list(_about(report, case, e)),
        "sides": [
            side("Before", "drops out", before, after),
            side(f"After {source_words(effect.source)}", "new", after, before),
        ],
        "cells": [labels[j] for j in shown],
        "n_hidden_cells": len(labels) - len(shown) if has_values else 0,
        "legend": "" if case.is_row else view.legend(report.task.title(case.label, case.label_name)),
    }


def _about(report: Report, case: Case, e: int) -> Iterator[str]:
    explained = sentence_case(report.task.quantity(case.label, case.label_name))
    yield explained if np.isnan(case.prediction) else f"{explained}: {html.number(case.prediction)}"
    if case.segment is not None and report.shows_values:
        yield f"segment {case.segment}"
    if len(report.settings.explainers) > 1:
        yield report.settings.explainers[e]


def _importance(report: Report) -> dict[str, Sequence[object]]:
    """For each explainer, the leading rows of `Audit.importance`."""
    if len(report.estimates.cases) < 2 or not has_common_features(report.estimates):
        return {}
    by_explainer = importance(report.estimates).groupby("explainer", sort=False)
    return {str(name): rows.head(_SHOWN_FEATURES).to_dict("records") for name, rows in by_explainer}


def _choice(report: Report) -> dict[str, object]:
    from matplotlib import style
    from matplotlib.figure import Figure

    brief = ranking.brief(report.estimates)
    with style.context("default"):  # Black ink, which the SVG swaps for the page's text colour.
        figure = Figure((_RANKING_WIDTH, _PANEL[1] + _LEGEND_ROW * len(brief)), layout="constrained")
        plot_ranking(report.estimates, figure.subplots()).spines[["top", "right"]].set_visible(False)
        return {"table": brief.rename(columns=sentence_case), "picture": Markup(plots.as_svg(figure))}


def _curves(report: Report, curves: pd.DataFrame) -> list[Markup]:
    from matplotlib import style
    from matplotlib.figure import Figure

    if report.top_k_tests_nothing:
        return []
    panels = []
    with style.context("default"):
        for _, rows in reached(curves).groupby("explainer", sort=False):
            if (rows.source != RESEED).any():
                figure = draw_curves(rows, ["top_k_overlap"], report.settings.k, Figure(_PANEL, layout="constrained"))
                figure.axes[0].set_ylim(0, 1.04)
                panels.append(Markup(plots.as_svg(figure)))
    return panels
