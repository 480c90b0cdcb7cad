"""From two explanations to aligned scores for one class, with notes on all that was assumed."""

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from xstab._checks import is_from, warn
from xstab._types import Attributions, Label
from xstab.metrics import scales
from xstab.metrics.alignment import Alignment, align
from xstab.metrics.classes import UNSTATED, Class, choose, different_classes
from xstab.metrics.names import with_names_restored
from xstab.metrics.reading import ambiguous, is_ours, read, task_of
from xstab.metrics.scores import Scores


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


class _Chosen(NamedTuple):
    """A side's scores for the compared class, and what it says of that class."""

    side: Side
    stated: Class
    scores: Scores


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


def paired(first: Side, second: Side, label: Label, *, columns_may_differ: bool = False) -> Pair:
    """`columns_may_differ` allows for a model that has gained or lost a column."""
    has_classes = _have_classes((first, second))
    one, other = _for_one_class((first, second), label, has_classes)
    a, notes_a = _checked_against(one, other, label) if has_classes else (one.scores, [])
    b, notes_b = _checked_against(other, one, label) if has_classes else (other.scores, [])
    a = with_names_restored(a, b)
    b = with_names_restored(b, a)
    alignment = align(a, b, columns_may_differ=columns_may_differ)
    notes = [*notes_a, *notes_b, *scales.notes_on(a, b), *_alignment_notes(alignment, a, b)]
    title = _title((one, other), has_classes)
    return Pair(*alignment.scores(a, b), alignment.names(a, b), alignment.rule, notes, title)


def _is_matrix(source: Attributions) -> bool:
    return isinstance(source, np.ndarray) and source.ndim == 2 and min(source.shape) > 1


def _for_one_class(sides: tuple[Side, Side], label: Label, has_classes: bool) -> list[_Chosen]:
    if all(is_ours(side.source) for side in sides):
        # These names are the models' own, unlike lime's and shap's, so an equal column is not enough.
        (one,), (other,) = (side.covered for side in sides)
        if None not in (one.name, other.name) and one.name != other.name:
            raise different_classes(one, other, has_classes)
    chosen = choose([side.covered for side in sides], Class.from_label(label), has_classes=has_classes)
    return [
        _Chosen(side, next(one for one, scores in side.covered.items() if scores is own), own)
        for side, own in zip(sides, chosen, strict=True)
    ]


def _have_classes(sides: tuple[Side, Side]) -> bool:
    """xstab and lime say whether they explain a regression. shap's outputs count as classes if they sum to 1."""
    for source, _ in sides:
        if is_ours(source):
            return task_of(source).has_classes
    for source, _ in sides:
        if is_from(source, "lime"):
            return getattr(source, "mode", None) != "regression"
    several = [covered for source, covered in sides if is_from(source, "shap") and len(covered) > 1]
    return not several or any(scores.scale == scales.PROBABILITY for covered in several for scores in covered.values())


def _title(chosen: tuple[_Chosen, _Chosen], has_classes: bool) -> str | None:
    compared = min((one.stated for one in chosen), key=lambda stated: stated.count(None))
    if not has_classes and (tasks := [task_of(one.side.source) for one in chosen if is_ours(one.side.source)]):
        return tasks[0].title(compared.column or 0, compared.name)
    return None if compared == UNSTATED else f"{'class' if has_classes else 'output'} {compared!r}"


def _checked_against(own: _Chosen, other: _Chosen, label: Label) -> tuple[Scores, list[str]]:
    """shap's scores with the scale and the sign that the other side's probability reveals, and a note if negated."""
    if not is_from(own.side.source, "shap"):
        return own.scores, []
    scale, is_opposite = scales.identified(own.scores.total, other.scores.probability)
    scores = replace(own.scores, scale=own.scores.scale or scale)
    if own.stated != UNSTATED:
        return scores, []
    if is_opposite:
        return scores.negated(), ["shap's scores add up to the other of the two classes, so they were negated."]
    # label= vouches for shap's class, unless the other side needed it.
    is_vouched = scale is not None or (label is not None and len(other.side.covered) == 1)
    if other.stated.column == 0 and not is_vouched:
        warn(
            "One side explains class 0, and the shap explanation does not say its class. A binary model's single "
            "output is class 1, whose scores have the opposite sign: explain class 1 on the other side. If shap "
            "did explain class 0, pass label=0."
        )
    return scores, []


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
    if absent := alignment.absent(a, b):
        notes.append(f"One side has no column for {absent}, so its score there counts as 0.")
    if any(_lacks_a_piece(units, side) for units, side in sides):
        notes.append("Some sums lack a piece that the explanation does not list.")
    if dropped := sum(int((units < 0).sum()) for units, _ in sides):
        notes.append(f"Tokens that only one side scores, such as punctuation, were left out: {dropped}.")
    return notes


def _lacks_a_piece(units: np.ndarray, scores: Scores) -> bool:
    unlisted = np.isnan(np.atleast_2d(scores.values))
    return any((set(units[row]) & set(units[~row])) - {-1} for row in unlisted[unlisted.any(axis=1)])
