"""The inputs whose explanations move most, before and after."""

import numpy as np

from xstab.audit.records import INPUT, Arm, Record, Settings
from xstab.audit.report.markup import Html, join, note, tag
from xstab.audit.review.comparisons import runs_of
from xstab.audit.review.sources import Sources
from xstab.audit.review.words import input_words, source_words, view_of
from xstab.display import html
from xstab.display.views import View
from xstab.display.words import percent, sentence_case
from xstab.metrics.pooling import compare
from xstab.metrics.rowwise import ranking_keys
from xstab.models.tasks import task_named

# For the source that moves the scores most, and for each further one beyond the tolerance.
_FIRST_INPUTS = 3
_FURTHER_INPUTS = 2
_SHOWN_VALUES = 24


def least_stable(sources: Sources) -> Html:
    evidence = sources.evidence
    settings = evidence.settings
    shown = [effect for effect in sources.beyond_tolerance or sources.largest[:1] if effect.change.value]
    parts = []
    for place, effect in enumerate(shown):
        e = settings.explainers.index(effect.explainer)
        means = sources.means_over_draws(effect.source)
        # By changed leaders first: a relative change alone would pick the inputs whose scores are all near 0.
        order = np.lexsort((-means.squared_change[e], np.nan_to_num(means.top_k_overlap[e], nan=1).round(2)))
        compared = order[~np.isnan(means.squared_change[e, order])]
        for i in compared[: _FURTHER_INPUTS if place else _FIRST_INPUTS]:
            parts.append(_before_and_after(evidence.varying[i], sources.arms[effect.source], e, settings))
    reading = "The inputs whose leading features changed most, each with the largest change that was seen."
    if any(effect.source == INPUT for effect in shown):
        reading += " Under input noise, the input is shown as it was given."
    return join([note(f"{reading} {_legend(evidence.varying[0], settings)}"), *parts]) if parts else Html()


def _legend(record: Record, settings: Settings) -> str:
    view = view_of(record)
    target = "the explained class" if task_named(settings.task).has_classes else "a higher prediction"
    return f"A positive score speaks for {target}." if view.lists_scores else view.legend(target)


def _before_and_after(record: Record, arm: Arm, e: int, settings: Settings) -> Html:
    runs = runs_of(record, arm)
    assert runs is not None
    befores = record.clean[e, runs.seeds]
    afters = runs.judged(record.clean)[e]
    each = compare(befores, afters, settings.k, settings.by)
    run = np.lexsort((-each.squared_change, np.nan_to_num(each.top_k_overlap, nan=1)))[0]
    before = befores[run]
    after = afters[run]

    about = [_prediction(record, settings)]
    if record.segment is not None:
        about.append(f"segment {record.segment}")
    if len(settings.explainers) > 1:
        about.append(settings.explainers[e])
    if each.squared_size[run]:
        about.append(f"scores move by {percent(np.sqrt(each.squared_change[run] / each.squared_size[run]))}")

    view = view_of(record)
    stderr = np.nan_to_num(record.clean[e]).std(axis=0, ddof=min(record.clean.shape[1] - 1, 1))
    top_before = _top(before, settings)
    top_after = _top(after, settings)
    columns = [
        _side("Before", view, before, stderr, top_before, top_after, "drops out"),
        _side(f"After {source_words(arm.source)}", view, after, stderr, top_after, top_before, "new"),
    ]
    title = tag("h4", input_words(record), " ", tag("small", " · ".join(about)))
    return tag("div", title, tag("div", *columns, kind="columns two"), _values(view, before), kind="whole")


def _prediction(record: Record, settings: Settings) -> str:
    task = task_named(settings.task)
    explained = task.title(record.label, record.label_name)
    if np.isnan(record.prediction):  # Files of version 1 lack it.
        return sentence_case(explained)
    subject = f"{task.output_noun} of {explained}" if task.has_classes else explained
    return f"{sentence_case(subject)}: {html.number(record.prediction)}"


def _values(view: View, scores: np.ndarray) -> Html:
    """All of a row, or of a wide one the columns that score most. A text or an image is drawn whole already."""
    labels = view.labels
    if not view.lists_scores or labels == view.names:
        return Html()
    shown = sorted(html.largest(np.nan_to_num(scores), _SHOWN_VALUES))
    rest = [f"and {len(labels) - len(shown):,} more with smaller scores"] if len(labels) > len(shown) else []
    return tag("p", *(tag("span", text, " ") for text in [*(labels[j] for j in shown), *rest]), kind="values")


def _top(scores: np.ndarray, settings: Settings) -> list[int]:
    order = np.argsort(-ranking_keys(scores, settings.by), kind="stable")
    return [j for j in order[: settings.k].tolist() if not np.isnan(scores[j])]


def _side(
    title: str, view: View, scores: np.ndarray, stderr: np.ndarray, top: list[int], other_top: list[int], mark: str
) -> Html:
    """The leading features, with `mark` on those that the other side lacks."""
    labels = view.labels
    codes = [
        tag(
            "div",
            tag("span", labels[j], " ", "" if j in other_top else tag("mark", mark)),
            tag("span", html.number(scores[j], "+")),
        )
        for j in top
    ]
    drawn = Html() if view.lists_scores else Html(view.html(scores, stderr))
    return tag("div", note(title), drawn, tag("ol", *(tag("li", code) for code in codes), kind="codes"))
