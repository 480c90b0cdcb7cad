"""Bar charts whose words are HTML, so that they keep their size at any width and on paper."""

from itertools import groupby

import numpy as np
import pandas as pd

from xstab.audit.records import BACKGROUND, INPUT, MODEL_SAMPLING, RESEED, RETRAINING, Settings
from xstab.audit.report.markup import Html, join, note, table, tag, with_interval
from xstab.audit.review.sources import Effect, Sources, largest_first
from xstab.audit.review.words import source_words
from xstab.display import html
from xstab.display.plots import PALETTE
from xstab.display.words import percent, sentence_case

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


def sources_chart(sources: Sources) -> Html:
    """Every source's change beside the tolerance, on one axis for all explainers."""
    settings = sources.evidence.settings
    tolerance = settings.tolerance
    changes = [effect.change for effect in sources.overall if np.isfinite(effect.change.value)]
    longest = max([tolerance, *(change.value for change in changes)])
    highest = max([tolerance, *(change.high for change in changes)])
    axis = _MARGIN * min(max(highest, longest), _AXIS_REACH * longest)
    scale = f"Dashed line: the tolerance of {percent(tolerance)}"
    parts = [_line("Source", scale, "Change in the scores", f"Top {settings.k} changed", kind="head")]
    for explainer, effects in _by_explainer(sources.overall):
        lines = [
            _line(
                sentence_case(source_words(effect.source)),
                _bar(*(end / axis for end in (*effect.change, tolerance))),
                _change(effect, tolerance),
                with_interval(*effect.top_k_changed),
            )
            for effect in largest_first(effects)
        ]
        title = tag("h4", explainer) if len(settings.explainers) > 1 else ""
        parts.append(tag("div", title, *lines, kind="whole"))
    meanings = [
        f"{sentence_case(source_words(effect.source))} {_MEANINGS[effect.source]}."
        for effect in sources.largest
        if effect.source in _MEANINGS
    ]
    reading = (
        "An explanation gives each feature a score. The change is how far the scores move, relative to their size. "
        f"“Top {settings.k} changed” is how often the {settings.k} leading features are not the same ones. "
        "Brackets and whiskers are 95% intervals."
    )
    return join([*parts, note(reading), note(" ".join(meanings))])


def segments_table(sources: Sources) -> Html:
    """Each segment's change under each source that moves anything."""
    settings = sources.evidence.settings
    parts = []
    reading = (
        f"The change in the scores with its 95% interval, and how often the top {settings.k} changed. "
        "Bold is beyond the tolerance."
    )
    for explainer, effects in _by_explainer(sources.by_segment):
        sizes: dict[object, int] = {}
        for effect in effects:
            sizes[effect.group[0]] = max(effect.n_inputs, sizes.get(effect.group[0], 0))
        largest = set(sorted(sizes, key=sizes.__getitem__, reverse=True)[:_SHOWN_SEGMENTS])
        shown = [segment for segment in sizes if segment in largest]
        columns: dict[str, list[object]] = {"Segment": shown, "Inputs": [f"{sizes[name]:,}" for name in shown]}
        for source in (effect.source for effect in sources.largest if effect.change.value):
            cells = {own.group[0]: _segment_cell(own, settings) for own in effects if own.source == source}
            columns[sentence_case(source_words(source))] = [cells.get(segment, "–") for segment in shown]
        parts += [tag("h4", explainer) if len(settings.explainers) > 1 else Html(), table(columns)]
        if len(sizes) > len(shown):
            parts.append(note(f"These are the {len(shown)} largest of {len(sizes):,} segments."))
    return join([*parts, note(reading)]) if parts else Html()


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


def _by_explainer(effects: list[Effect]) -> list[tuple[str, list[Effect]]]:
    return [(name, list(own)) for name, own in groupby(effects, lambda effect: effect.explainer)]


def _change(effect: Effect, tolerance: float) -> Html:
    return with_interval(*effect.change, bold=effect.change.value > tolerance)


def _segment_cell(effect: Effect, settings: Settings) -> Html:
    codes = tag("small", f"top {settings.k} changed: {percent(effect.top_k_changed.value)}")
    return tag("div", _change(effect, settings.tolerance), tag("div", codes))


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
