"""An audit as a page, for a reviewer who has not read the manual. What matters most comes first."""

from collections.abc import Iterable

from xstab.display import html, plots
from xstab.models.tasks import task_named
from xstab.stability.audit.evidence import Evidence
from xstab.stability.audit.records import RESEED
from xstab.stability.report import charts, curves
from xstab.stability.report.facts import what_was_audited
from xstab.stability.report.inputs import least_stable, view_of
from xstab.stability.report.markup import STYLE, Html, items, join, note, section, table, tag, with_interval
from xstab.stability.report.summary import Summary
from xstab.stability.review.importance import importance
from xstab.stability.review.words import percent

_LEADING_FINDINGS = 3
# In inches. Its words stay legible on a phone, and two fit side by side on paper.
_PANEL = (4.2, 3.4)


def as_html(summary: Summary) -> str:
    evidence, sources = summary.evidence, summary.sources
    leading, further = summary.leading(_LEADING_FINDINGS)
    parts = [_verdict(summary, leading)]
    if evidence.varying:
        parts.append(section("What moves the explanations", charts.sources_chart(sources)))
    parts += [
        section("Cautions", items("ul", summary.warnings)),
        section("What was audited", what_was_audited(evidence)),
    ]
    if evidence.varying:
        parts += [
            section("By segment", charts.segments_table(sources)),
            section("The least stable inputs", least_stable(sources)),
            section("Which features matter overall", _importance(evidence)),
            section("Further findings", items("ul", further)),
            section("Under stronger and weaker noise", _curves(evidence), _blame(evidence)),
            section("How far the explainers agree", _agreement(evidence)),
        ]
    return html.view(STYLE, tag("div", *parts, kind="review"))


def _verdict(summary: Summary, findings: list[str]) -> Html:
    title, *more = summary.headline
    verdict = summary.evidence.verdict
    if summary.remedies or verdict in ("model", "explainer", "both"):
        tone = "fragile"
    else:
        tone = "steady" if verdict == "stable" else "unsettled"
    return tag(
        "div", tag("h2", title), *(tag("p", line) for line in more), items("ol", findings), kind=f"verdict {tone}"
    )


def _importance(evidence: Evidence) -> Html:
    """Only where a feature means the same in every input, as a column does."""
    first, *others = evidence.varying
    if not others or not view_of(first).lists_scores or any(record.features != first.features for record in others):
        return Html()
    return charts.importance_chart(importance(evidence))


def _curves(evidence: Evidence) -> Html:
    from matplotlib import style
    from matplotlib.figure import Figure

    k = evidence.settings.k
    panels = []
    with style.context("default"):  # Black ink, which the SVG swaps for the page's text colour.
        for _, own in curves.reached(evidence).groupby("explainer", sort=False):
            if (own.source != RESEED).any():
                figure = curves.draw_curves(own, ["top_k_overlap"], k, Figure(_PANEL, layout="constrained"))
                figure.axes[0].set_ylim(0, 1.04)
                panels.append(tag("div", Html(plots.as_svg(figure)), kind="whole"))
    reading = (
        f"The share of the top {k} that stays; 1 is no change. Noisy runs keep the seed of their clean run. "
        "A noise that cannot reach an explainer has no curve. Bands are 95% intervals over inputs."
    )
    return join([tag("div", *panels, kind="columns"), note(reading)]) if panels else Html()


def _blame(evidence: Evidence) -> Html:
    """By level for one explainer, and by explainer for several."""
    if not evidence.level:
        return Html()
    columns: dict[str, Iterable[object]]
    if len(evidence.settings.explainers) > 1:
        rows = evidence.blame("explainer")
        columns = {f"At level {evidence.level:g}": rows.explainer}
    else:
        rows = evidence.blame("level")
        columns = {"Input noise": [f"Level {level:g}" for level in rows.level]}
        if task_named(evidence.settings.task).has_classes:
            columns["Predictions flipped"] = rows.flip_rate.map(percent)
    columns["Change, with a new seed"] = rows.change.map(percent)
    columns["The model's share of it"] = map(
        with_interval, rows.model_share, rows.model_share_low, rows.model_share_high
    )
    columns["Verdict"] = rows.verdict
    return tag("div", table(columns), kind="whole")


def _agreement(evidence: Evidence) -> Html:
    names = evidence.settings.explainers
    if len(names) < 2:
        return Html()
    tau = evidence.agreement().to_numpy()
    columns = {"Explainer": [f"{e + 1}. {name}" for e, name in enumerate(names)]}
    columns |= {f"With {e + 1}": [f"{value:.2f}".replace("nan", "–") for value in tau[e]] for e in range(len(names))}
    reading = (
        "Kendall's τ between two rankings of the features: 1 for the same order, 0 for unrelated ones. "
        "An explainer is compared with itself under two seeds."
    )
    return tag("div", table(columns), note(reading), kind="whole")
