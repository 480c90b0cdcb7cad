"""Bar charts whose words are HTML, so that they keep their size at any width and on paper."""

import numpy as np
import pandas as pd

from xstab.display import html
from xstab.display.plots import PALETTE
from xstab.stability.audit.records import BACKGROUND, INPUT, MODEL_SAMPLING, RESEED, RETRAINING
from xstab.stability.report.markup import Html, join, note, table, tag, with_interval
from xstab.stability.review.sources import Sources
from xstab.stability.review.words import percent, sentence_case, source_words

_MEANINGS = {
    RESEED: "runs the explainer again with a new random seed",
    BACKGROUND: "takes another sample of as many reference rows",
    INPUT: "disturbs each input a little",
    RETRAINING: "puts another fit of the model in its place",
    MODEL_SAMPLING: "asks a model that answers at random once more",
}
# One very wide interval must not squeeze every bar, so the axis ends at this multiple of the longest.
_AXIS_REACH = 1.5
_SHOWN_FEATURES = 12


def sources_chart(sources: Sources) -> Html:
    """Every source's change beside the tolerance, on one axis for all explainers."""
    settings, rows = sources.evidence.settings, sources.overall
    longest = np.nanmax([settings.tolerance, *rows.change[np.isfinite(rows.change)]])
    axis = 1.05 * np.clip(rows.change_high.max(), 1.1 * longest, _AXIS_REACH * longest)
    scale = f"Dashed line: the tolerance of {percent(settings.tolerance)}"
    parts = [_line("Source", scale, "Change in the scores", f"Top {settings.k} changed", kind="head")]
    for explainer, own in rows.groupby("explainer", sort=False):
        lines = [
            _line(
                sentence_case(source_words(row.source)),
                _bar(row.change / axis, row.change_low / axis, row.change_high / axis, settings.tolerance / axis),
                _change(row.change, row.change_low, row.change_high, settings.tolerance),
                with_interval(row.top_k_changed, row.top_k_changed_low, row.top_k_changed_high),
            )
            for row in own.sort_values("change", ascending=False, kind="stable").itertuples()
        ]
        title = tag("h4", explainer) if len(settings.explainers) > 1 else ""
        parts.append(tag("div", title, *lines, kind="whole"))
    meanings = [
        f"{sentence_case(source_words(source))} {_MEANINGS[source]}."
        for source in sources.largest.source
        if source in _MEANINGS
    ]
    reading = (
        "An explanation gives each feature a score. The change is how far the scores move, relative to their size. "
        f"“Top {settings.k} changed” is how often the {settings.k} leading features are not the same ones. "
        "Brackets and whiskers are 95% intervals."
    )
    return join([*parts, note(" ".join([reading, *meanings]))])


def segments_table(sources: Sources) -> Html:
    """Each segment's change under each source."""
    evidence = sources.evidence
    if all(record.segment is None for record in evidence.varying):
        return Html()
    parts = []
    for explainer, own in sources.table("segment").groupby("explainer", sort=False):
        sizes = own.groupby("segment", sort=False).n_inputs.max()
        columns: dict[str, list[object]] = {"Segment": list(sizes.index), "Inputs": [f"{n:,}" for n in sizes]}
        for source in sources.largest.source:
            cells = {
                row.segment: _change(row.change, row.change_low, row.change_high, evidence.settings.tolerance)
                for row in own[own.source == source].itertuples()
            }
            columns[sentence_case(source_words(source))] = [cells.get(segment, "–") for segment in sizes.index]
        parts += [tag("h4", explainer) if len(evidence.settings.explainers) > 1 else Html(), table(columns)]
    return join([*parts, note("The change in the scores, with its 95% interval. Bold is beyond the tolerance.")])


def importance_chart(ranking: pd.DataFrame) -> Html:
    """The leading rows of `Audit.importance`."""
    parts = []
    for explainer, own in ranking.groupby("explainer", sort=False):
        largest = own.importance.max() or 1
        lines = [
            _line(
                row.feature,
                _bar(row.importance / largest),
                html.number(row.importance),
                with_interval(row.rank, row.rank_low, row.rank_high, str),
                kind="ranked",
            )
            for row in own.head(_SHOWN_FEATURES).itertuples()
        ]
        title = tag("h4", explainer) if ranking.explainer.nunique() > 1 else ""
        parts.append(
            tag("div", title, _line("Feature", "", "Mean score", "Rank", kind="head ranked"), *lines, kind="whole")
        )
    n_features = ranking.feature.nunique()
    shown = (
        f"The first {_SHOWN_FEATURES} of {n_features:,} features" if n_features > _SHOWN_FEATURES else "All features"
    )
    reading = (
        f"{shown}, by their mean absolute score. The brackets hold the ranks that a feature could take on other such "
        "inputs, and under the backgrounds and retrained models that were tried (95% intervals)."
    )
    return join([*parts, note(reading)])


def _change(value: float, low: float, high: float, tolerance: float) -> Html:
    return with_interval(value, low, high, bold=value > tolerance)


def _line(*cells: object, kind: str = "") -> Html:
    return tag("div", *(tag("div", cell) for cell in cells), kind=f"line {kind}".strip())


def _bar(length: float, low: float = np.nan, high: float = np.nan, limit: float = np.inf) -> Html:
    """All four are shares of the axis."""
    length_at, low_at, high_at, limit_at = (f"{share:.1%}" for share in np.clip([length, low, high, limit], 0, 1))
    colour = PALETTE[1] if length > limit else PALETTE[0]
    shapes = [f'<rect y="3" width="{length_at}" height="14" fill="{colour}"/>']
    if high > low:
        shapes.append(f'<line x1="{low_at}" x2="{high_at}" y1="10" y2="10"/>')
        shapes += [f'<line x1="{at}" x2="{at}" y1="6" y2="14"/>' for at in (low_at, high_at) if at != "100.0%"]
    if limit <= 1:
        shapes.append(f'<line x1="{limit_at}" x2="{limit_at}" y1="-4" y2="24" stroke-dasharray="3 3"/>')
    strokes = "".join(shapes[1:])
    return Html(f'<svg aria-hidden="true">{shapes[0]}<g stroke="currentColor" stroke-width="1.3">{strokes}</g></svg>')
