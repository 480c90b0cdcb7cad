"""How far two explanations differ."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from xstab._utils.checks import is_from, one_of, warn, whole_number
from xstab._utils.types import Attributions, Label
from xstab.display import html
from xstab.metrics import measures, rowwise
from xstab.metrics.alignment import Alignment, align, with_names_restored
from xstab.metrics.reading import ambiguous, is_our_batch, is_ours, read, task_of
from xstab.metrics.scores import UNSTATED, Class, PeerObject, Scores, choose, different_classes, identified, notes_on

OTHER_CLASS = "One side predicts or explains another class. Both are compared for the same one."


class Side(NamedTuple):
    """What the user gave, and its scores for each class that it covers."""

    source: PeerObject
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
    for one, other in ((first, second), (second, first)):
        # label= may be meant for the other side, and this one's last axis be embedding coordinates.
        if isinstance(one.source, np.ndarray) and 1 < len(one.covered) != len(other.covered) > 1:
            raise ambiguous(one.source.shape)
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
    notes = [*notes_a, *notes_b, *notes_on(a, b), *_alignment_notes(alignment, a, b)]
    notes += _class_notes(one, other, label)
    if len({side.source.answer for side in (first, second) if is_ours(side.source)} - {None}) > 1:
        notes.append("The two sides explain different generated answers.")
    title = _title((one, other), has_classes)
    return Pair(*alignment.scores(a, b), alignment.names(a, b), alignment.rule, notes, title)


def _is_matrix(source: Attributions) -> bool:
    return isinstance(source, np.ndarray) and source.ndim == 2 and min(source.shape) > 1


def _for_one_class(sides: tuple[Side, Side], label: Label, has_classes: bool) -> list[_Chosen]:
    covered = [side.covered for side in sides]
    wanted = Class.from_label(label)
    # Bare scores are for the class that the other side was made for, so that side must not turn to another.
    if has_classes and (label is not None or not any(UNSTATED in classes for classes in covered)):
        covered = [_with_opposites(classes) for classes in covered]
    if has_classes and label is None and all(len(classes) > 1 for classes in covered):
        # The user chose the class of xstab's explanation, and perhaps not that of a peer's.
        targets = [target_of(side) for side in sorted(sides, key=lambda side: not is_from(side.source, "xstab"))]
        wanted = next(filter(None, targets), UNSTATED)
    chosen = choose(covered, wanted, has_classes=has_classes)
    one, other = (
        _Chosen(side, next(stated for stated, scores in classes.items() if scores is found), found)
        for side, classes, found in zip(sides, covered, chosen, strict=True)
    )
    # xstab's names are the models', unlike lime's and shap's, so an equal column is not enough.
    names = {one.stated.name, other.stated.name}
    if all(is_from(side.source, "xstab") for side in sides) and None not in names and len(names) > 1:
        raise different_classes(one.stated, other.stated, has_classes)
    return [one, other]


def target_of(side: Side) -> Class | None:
    """The class that a side's model predicts, or that its user chose."""
    return next(iter(side.covered.values())).target


def _with_opposites(covered: Mapping[Class, Scores]) -> Mapping[Class, Scores]:
    opposites = {scores.opposite: scores.negated() for scores in covered.values() if scores.opposite is not None}
    return {**opposites, **covered}


def _class_notes(one: _Chosen, other: _Chosen, label: Label) -> list[str]:
    """What to say where the compared class is not the one that a side's model predicts."""
    targets = [one.scores.target, other.scores.target]
    if label is not None or None in targets:
        return []
    is_compared = [target == chosen.stated for target, chosen in zip(targets, (one, other), strict=True)]
    if not any(is_compared):
        return [f"The model predicts class {targets[0]!r}. To compare that one, pass top_labels=1 to lime."]
    return [] if all(is_compared) else [OTHER_CLASS]


def _have_classes(sides: tuple[Side, Side]) -> bool:
    """xstab and lime say whether they explain a regression. shap's outputs count as classes if they sum to 1."""
    for source, _ in sides:
        if is_ours(source) or is_our_batch(source):
            return task_of(source).has_classes
    for source, _ in sides:
        if is_from(source, "lime"):
            return getattr(source, "mode", None) != "regression"
    several = [covered for source, covered in sides if is_from(source, "shap") and len(covered) > 1]
    return not several or any(scores.target is not None for covered in several for scores in covered.values())


def _title(chosen: tuple[_Chosen, _Chosen], has_classes: bool) -> str | None:
    compared = min((one.stated for one in chosen), key=lambda stated: stated.count(None))
    if not has_classes and (tasks := [task_of(one.side.source) for one in chosen if is_ours(one.side.source)]):
        return tasks[0].title(compared.column or 0, compared.name)
    return None if compared == UNSTATED else f"{'class' if has_classes else 'output'} {compared!r}"


def _checked_against(one: _Chosen, other: _Chosen, label: Label) -> tuple[Scores, list[str]]:
    """shap's scores with the scale and the sign that the other side's probability reveals, and a note if negated."""
    if not is_from(one.side.source, "shap"):
        return one.scores, []
    scale, is_opposite = identified(one.scores.total, other.scores.probability)
    scores = replace(one.scores, scale=one.scores.scale or scale)
    if one.stated != UNSTATED:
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


MEASURES = (
    "kendall_tau",
    "top_k_overlap",
    "chance_overlap",
    "spearman",
    "sign_agreement",
    "rank_agreement",
    "signed_rank_agreement",
    "pairwise_agreement",
    "cosine",
    "relative_l2",
)


@dataclass(frozen=True, repr=False)
class Discrepancy:
    """Every measure in `xstab.metrics`, for one pair of explanations.

    Attributes
    ----------
    kendall_tau, spearman, pairwise_agreement : float
        How alike the two whole rankings are.
    top_k_overlap, chance_overlap, sign_agreement, rank_agreement, signed_rank_agreement : float
        How alike their top k features are.
    cosine, relative_l2 : float
        How alike the scores themselves are.
    k : int
        The k that was used: the one asked for, or fewer if the explanations do not go that far.
    n_features : int
        The number of aligned features.
    aligned_by : {"position", "name", "span"}
        How the two sides' features were matched.
    notes : tuple of str
        What was merged, left out, undefined or on another scale.
    class_title : str or None
        The class that was compared, if either side states it.

    Examples
    --------
    >>> result = discrepancy([3, 2, 1], [3, 1, 2], k=1)
    >>> result.top_k_overlap, result.aligned_by
    (1.0, 'position')
    """

    kendall_tau: float
    top_k_overlap: float
    chance_overlap: float
    spearman: float
    sign_agreement: float
    rank_agreement: float
    signed_rank_agreement: float
    pairwise_agreement: float
    cosine: float
    relative_l2: float
    k: int
    n_features: int
    aligned_by: str
    notes: tuple[str, ...] = ()
    class_title: str | None = None

    def to_frame(self) -> pd.DataFrame:
        """The measures as a table.

        Returns
        -------
        DataFrame
            One row, with a column for each measure.
        """
        return pd.DataFrame([{name: getattr(self, name) for name in MEASURES}])

    def __repr__(self) -> str:
        lines = [f"  {name:<22}{getattr(self, name):7.3f}" for name in MEASURES]
        return "\n".join([self._title(), *lines, *self.notes])

    def _repr_html_(self) -> str:
        table = self.to_frame().melt(var_name="measure")
        return html.view(html.paragraphs([self._title()]), html.table(table), html.paragraphs(self.notes, "note"))

    def _title(self) -> str:
        about = f" for {self.class_title}" if self.class_title else ""
        return f"Discrepancy{about} over {self.n_features} features, aligned by {self.aligned_by}, with k = {self.k}"


def discrepancy(
    expl_a: Attributions, expl_b: Attributions, *, k: int = 5, by: str = "value", label: Label = None
) -> Discrepancy:
    """Measure how far two explanations of one prediction differ.

    Parameters
    ----------
    expl_a, expl_b : explanation
        In any mix: an `Explanation` or its frame, a lime, shap or shapiq explanation, an array, a tensor, a Series,
        a dict or a list of (word, weight) pairs. NaN marks a feature that an explanation does not list.
    k : int
        How many top features to compare.
    by : {"value", "magnitude"}
        Rank by signed or by absolute score.
    label : int or str, optional
        The class to compare. The default is the one that `expl_a` predicts, where both sides cover it. For a binary
        model, either class's scores give the other's.

    Returns
    -------
    Discrepancy
        Every measure, how the features were aligned, and notes on what was assumed.

    Examples
    --------
    >>> clean = {"love": 4, "classical": 3, "I": 2, "music": 1}
    >>> noisy = {"classical": 4, "music": 3, "love": 2, "I": 1}
    >>> result = discrepancy(clean, noisy, k=2)
    >>> result.kendall_tau, result.top_k_overlap
    (0.0, 0.5)
    """
    k = whole_number("k", k)
    by = one_of("by", by, measures.RANKINGS)
    a, b, _, rule, notes, title = paired(*read_sides(expl_a, expl_b, label), label)
    values, used_k = measure(a, b, k, by)

    listed = ~np.isnan(a + b)
    if not listed.all():
        notes.append(f"Only {listed.sum()} features are listed on both sides; correlations and distances cover those.")
    if listed.any() and np.isnan(values["kendall_tau"]):
        notes.append("A side ranks no feature above another, so the rank correlations are undefined.")
    if used_k < min(k, len(a)):
        notes.append(f"The listed features settle only the top {used_k} by {by}, so k is {used_k}, not {k}.")
        alternative = ', or rank by="magnitude"' if by == "value" else ""
        warn(f"{notes[-1]} Explain with all features (in lime, num_features=){alternative}.")
    return Discrepancy(**values, k=used_k, n_features=len(a), aligned_by=rule, notes=tuple(notes), class_title=title)


def measure(a: np.ndarray, b: np.ndarray, k: int, by: str) -> tuple[dict[str, float], int]:
    """Every measure for one pair of aligned scores, and the k used."""
    values = measure_many(a[None], b[None], k, by)
    return {name: value.item() for name, value in values.items()}, rowwise.usable_k(a[None], b[None], k, by).item()


def measure_many(a: np.ndarray, b: np.ndarray, k: int, by: str) -> dict[str, np.ndarray]:
    """Every measure for each row of two arrays of shape (pairs, features).

    An unlisted feature, NaN, is taken to be smaller in magnitude than any listed one, and is otherwise unknown.
    """
    if not len(a):
        return {name: np.empty(0) for name in MEASURES}
    listed = ~np.isnan(a + b)
    keys = [np.where(listed, rowwise.ranking_keys(side, by), np.nan) for side in (a, b)]
    common = [np.where(listed, side, 0.0) for side in (a, b)]
    pairs = rowwise.count_pairs(*keys)
    places = rowwise.usable_k(a, b, k, by)
    values = {
        "kendall_tau": pairs.kendall_tau,
        "pairwise_agreement": pairs.agreement,
        "spearman": rowwise.spearman(*keys),
        "cosine": rowwise.cosine(*common),
        "relative_l2": np.where(listed.any(axis=1), rowwise.relative_l2(*common), np.nan),
        "chance_overlap": np.where(places, places / a.shape[1], np.nan),
        # Zero only stands in below the places that are settled.
        **rowwise.top_agreements(np.nan_to_num(a), np.nan_to_num(b), places, by),
    }
    return {name: values[name] for name in MEASURES}
