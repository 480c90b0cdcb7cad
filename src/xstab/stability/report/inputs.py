"""The inputs whose explanations move most, before and after."""

import numpy as np

from xstab.display import html
from xstab.display.views import TextView, View
from xstab.metrics.pooling import compare
from xstab.metrics.rowwise import ranking_keys
from xstab.models.tasks import task_named
from xstab.stability.audit.records import INPUT, Arm, Record, Settings
from xstab.stability.report.markup import Html, join, note, tag
from xstab.stability.review.comparisons import runs_of
from xstab.stability.review.sources import Sources
from xstab.stability.review.words import input_words, percent, sentence_case, source_words

# For the source that moves the scores most, and for each further one beyond the tolerance.
_FIRST_INPUTS = 3
_FURTHER_INPUTS = 2


def least_stable(sources: Sources) -> Html:
    evidence = sources.evidence
    settings = evidence.settings
    shown = sources.largest.head(max(len(sources.beyond_tolerance), 1))
    parts = []
    for place, row in enumerate(shown.itertuples()):
        arm = next(arm for arm in sources.arms if arm.source == row.source)
        e = settings.explainers.index(row.explainer)
        means = sources.by_input(arm)
        # By changed leaders first: a relative change alone would pick the inputs whose scores are all near 0.
        order = np.lexsort((-means.squared_change[e], np.nan_to_num(means.top_k_overlap[e], nan=1).round(2)))
        compared = order[~np.isnan(means.squared_change[e, order])]
        for i in compared[: _FURTHER_INPUTS if place else _FIRST_INPUTS]:
            parts.append(_before_and_after(evidence.varying[i], arm, e, settings))
    reading = "The inputs whose leading features changed most, each with the largest change that was seen."
    if INPUT in set(shown.source):
        reading += " Under input noise, the input is shown as it was given."
    return join([note(f"{reading} {_legend(evidence.varying[0], settings)}"), *parts]) if parts else Html()


def view_of(record: Record) -> View:
    if record.view is not None:
        return View.from_plain(record.view)
    # Files of version 1 hold a text, but no view.
    if record.text is not None and record.spans is not None:
        return TextView.of(record.text, record.spans)
    return View(record.features)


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
    before, after = befores[run], afters[run]

    task = task_named(settings.task)
    about = [sentence_case(task.title(record.label, record.label_name))]
    if np.isfinite(record.prediction):
        about.append(f"{task.output_noun} {html.number(record.prediction)}")
    if record.segment is not None:
        about.append(f"segment {record.segment}")
    if len(settings.explainers) > 1:
        about.append(settings.explainers[e])
    if each.squared_size[run]:
        about.append(f"scores move by {percent(np.sqrt(each.squared_change[run] / each.squared_size[run]))}")

    view = view_of(record)
    stderr = np.nan_to_num(record.clean[e]).std(axis=0, ddof=min(record.clean.shape[1] - 1, 1))
    tops = _top(before, settings), _top(after, settings)
    columns = [
        _side("Before", view, before, stderr, *tops, "drops out"),
        _side(f"After {source_words(arm.source)}", view, after, stderr, *tops[::-1], "new"),
    ]
    title = tag("h4", input_words(record), " ", tag("small", " · ".join(about)))
    return tag("div", title, tag("div", *columns, kind="columns two"), kind="whole")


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
