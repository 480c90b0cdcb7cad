"""An audit as a page, for a reviewer who has not read the manual. What matters most comes first."""

from collections.abc import Iterable

from xstab.audit import ranking
from xstab.audit.blame import BLAMES
from xstab.audit.evidence import Evidence
from xstab.audit.records import RESEED
from xstab.audit.report import charts, curves
from xstab.audit.report.facts import what_was_audited
from xstab.audit.report.inputs import least_stable
from xstab.audit.report.markup import STYLE, Html, items, join, note, section, table, tag, with_interval
from xstab.audit.report.summary import Summary
from xstab.audit.review.importance import has_common_features
from xstab.display import html, plots
from xstab.display.words import percent, sentence_case
from xstab.models.tasks import task_named

_LEADING_FINDINGS = 3
# In inches. Its words stay legible on a phone, and two fit side by side on paper.
_PANEL = (4.2, 3.4)
_LEGEND_ROW = 0.22
_RANKING_WIDTH = 5.6  # Inches: room for a long name in the legend.


def as_html(summary: Summary) -> str:
    evidence = summary.evidence
    sources = summary.sources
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
            section("Which explainer to use", _choice(evidence) if summary.compares_explainers else ""),
            section("By segment", charts.segments_table(sources)),
            section("The least stable inputs", least_stable(sources)),
            section("Which features matter overall", _importance(summary)),
            section("Further findings", items("ul", further)),
            section("Under stronger and weaker noise", _curves(evidence), _blame(evidence)),
            section("How far the explainers agree", _agreement(evidence)),
        ]
    return html.view(STYLE, tag("div", *parts, kind="review"))


def _verdict(summary: Summary, findings: list[str]) -> Html:
    first, *more = summary.headline
    title, _, details = first.partition("; ")
    lines = [f"{details}.", *more] if details else more
    if summary.remedies or summary.evidence.verdict in BLAMES:
        tone = "fragile"
    else:
        tone = "steady" if summary.is_all_clear else "unsettled"
    paragraphs = [tag("p", line) for line in lines]
    return tag("div", tag("h2", title), *paragraphs, items("ol", findings), kind=f"verdict {tone}")


def _choice(evidence: Evidence) -> Html:
    from matplotlib import style
    from matplotlib.figure import Figure

    brief = ranking.brief(evidence)
    with style.context("default"):
        figure = Figure((_RANKING_WIDTH, _PANEL[1] + _LEGEND_ROW * len(brief)), layout="constrained")
        ax = ranking.plot_ranking(evidence, figure.subplots())
        ax.spines[["top", "right"]].set_visible(False)
        picture = Html(plots.as_svg(figure))
    reading = (
        "An explanation is faithful if removing its leading features moves the model's output most; random rankings "
        "score 0. The change is that under input noise and a new seed, and queries are the model calls for one "
        f"explanation. Brackets are 95% intervals. {ranking.REMOVAL_CAVEAT}"
    )
    columns = {sentence_case(name): brief[name] for name in brief.columns}
    advice = tag("p", ranking.recommend(evidence).reason)
    return join([tag("div", advice, table(columns), note(reading), kind="whole"), tag("div", picture, kind="whole")])


def _importance(summary: Summary) -> Html:
    return charts.importance_chart(summary.importance) if has_common_features(summary.evidence) else Html()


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
