"""From two explanations to aligned scores for one class, with notes on all that was assumed."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from xstab._checks import is_from, warn
from xstab._types import Attributions, Label
from xstab.metrics.alignment import Alignment, align
from xstab.metrics.classes import UNSTATED, Class, choose, different_classes
from xstab.metrics.names import with_names_restored
from xstab.metrics.reading import ambiguous, is_ours, read, task_of
from xstab.metrics.scores import PROBABILITY, SLOPES, Scores

# What rounding in 32 bits may add to a probability.
_ROUNDING = 1e-3


class Side(NamedTuple):
    """What the user gave, and its scores for each class that it covers."""

    source: Attributions
    covered: Mapping[Class, Scores]


class Pair(NamedTuple):
    """Aligned scores, with the features on the last axis."""

    a: np.ndarray
    b: np.ndarray
    #: One for each aligned feature, if either side has names.
    names: tuple[str, ...] | None
    rule: str
    notes: list[str]
    #: What was compared, such as "class 1", if either side says.
    title: str | None


def read_sides(expl_a: Attributions, expl_b: Attributions, label: Label) -> tuple[Side, Side]:
    """A 2-D array is read last, since the other side's length tells its features from its classes."""
    if _is_matrix(expl_a) and not _is_matrix(expl_b):
        second, first = read_sides(expl_b, expl_a, label)
        return first, second
    first = Side(expl_a, read(expl_a, class_axis=label is not None))
    n_features = next(iter(first.covered.values())).n_features
    second = Side(expl_b, read(expl_b, class_axis=label is not None, n_features=n_features))
    for own, other in ((first, second), (second, first)):
        # label= may be meant for the other side, and this one's last axis be embedding coordinates.
        if isinstance(own.source, np.ndarray) and 1 < len(own.covered) != len(other.covered) > 1:
            raise ambiguous(own.source.shape)
    return first, second


def paired(first: Side, second: Side, label: Label) -> Pair:
    (a, b), title = _for_one_class(first, second, label)
    a = with_names_restored(a, b)
    b = with_names_restored(b, a)
    alignment = align(a, b)
    values_a, values_b = alignment.scores(a, b)
    notes = [*_scale_notes(a, b), *_alignment_notes(alignment, a, b)]
    return Pair(values_a, values_b, alignment.names(a, b), alignment.rule, notes, title)


def _is_matrix(source: Attributions) -> bool:
    return isinstance(source, np.ndarray) and source.ndim == 2 and min(source.shape) > 1


def _for_one_class(first: Side, second: Side, label: Label) -> tuple[list[Scores], str | None]:
    sides = (first, second)
    tasks = [task_of(side.source) for side in sides if is_ours(side.source)]
    has_classes = all(task.has_classes for task in tasks)
    if len(tasks) == 2:
        # These names are the models' own, unlike lime's and shap's, so an equal column is not enough.
        (one,) = first.covered
        (other,) = second.covered
        if None not in (one.name, other.name) and one.name != other.name:
            raise different_classes(one, other, has_classes)
    chosen = choose([side.covered for side in sides], Class.from_label(label), has_classes=has_classes)
    stated = [
        next(one for one, scores in side.covered.items() if scores is own)
        for side, own in zip(sides, chosen, strict=True)
    ]
    compared = min(stated, key=lambda one: one.count(None))
    if not has_classes:
        return chosen, tasks[0].title(compared.column or 0, compared.name)
    unnamed_shap = any(
        is_from(side.source, "shap") and one == UNSTATED for side, one in zip(sides, stated, strict=True)
    )
    if unnamed_shap and compared.column == 0 and label is None:
        warn(
            "One side explains class 0, and the shap explanation does not say its class. A binary model's single "
            "output is class 1, whose scores have the opposite sign: explain class 1 on the other side. If shap "
            "did explain class 0, pass label=0."
        )
    return chosen, None if compared == UNSTATED else f"class {compared!r}"


def _scale_notes(a: Scores, b: Scores) -> list[str]:
    if (a.scale == SLOPES) != (b.scale == SLOPES):
        return [
            "One side holds lime's slopes (discretize_continuous=False): how the output moves as a column grows. "
            "They are not contributions of this row's values, and may have the opposite sign."
        ]
    consequence = "so relative_l2 and change mean little; rankings can still be compared."
    if a.scale and b.scale and a.scale != b.scale:
        return [f"The scales differ, {a.scale} against {b.scale}, {consequence}"]
    for own, other in ((a, b), (b, a)):
        if own.scale == PROBABILITY and not other.scale and abs(other.total - 0.5) > 0.5 + _ROUNDING:
            return [f"The scales differ: one side is in probability and the other, perhaps, in log-odds, {consequence}"]
    return []


def _alignment_notes(alignment: Alignment, a: Scores, b: Scores) -> list[str]:
    notes = []
    sides = ((alignment.a, a), (alignment.b, b))
    if alignment.rule == "position" and a.names and b.names and a.names != b.names:
        notes.append("The features' names differ, and were matched by position.")
    if any(side.last_name and not side.names and other.names for side, other in ((a, b), (b, a))):
        notes.append(
            "shap dropped the names in slicing, so features were matched by position. Use explanation[0, :, 1]."
        )
    if any(side.repeats and not side.in_order for side in (a, b)):
        notes.append("A repeated word's scores were taken to be listed in the text's order.")
    if alignment.decoded:
        notes.append(
            "The scores of encoded columns, such as one-hot ones, were summed into the columns they came from."
        )
    elif any(len(units[units >= 0]) > len(set(units[units >= 0])) for units, _ in sides):
        notes.append("Scores were summed where one side has several for a word or piece of text.")
    if any(_lacks_a_piece(units, side) for units, side in sides):
        notes.append("Some sums lack a piece that the explanation does not list.")
    if dropped := sum(int((units < 0).sum()) for units, _ in sides):
        notes.append(f"Tokens that only one side scores, such as punctuation, were left out: {dropped}.")
    return notes


def _lacks_a_piece(units: np.ndarray, scores: Scores) -> bool:
    unlisted = np.isnan(np.atleast_2d(scores.values))
    return any((set(units[row]) & set(units[~row])) - {-1} for row in unlisted[unlisted.any(axis=1)])
