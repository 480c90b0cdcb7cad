"""How far two explanations differ."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from xstab._checks import is_from, one_of, warn, whole_number
from xstab.display import html
from xstab.metrics import measures, rowwise
from xstab.metrics.alignment import Alignment, align
from xstab.metrics.classes import UNSTATED, Class, choose, different_classes
from xstab.metrics.reading import ambiguous, is_ours, read
from xstab.metrics.scores import Scores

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
    k : int
        The k that was used: the one asked for, or fewer if the explanations do not go that far.
    n_features : int
        The number of aligned features.
    aligned_by : {"position", "name", "span"}
    notes : tuple of str
        What was merged, left out or undefined.
    class_title : str or None
        The class that was compared, if either side states it.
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
        """One row, with a column for each measure."""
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


def discrepancy(expl_a: Any, expl_b: Any, *, k: int = 5, by: str = "value", label: Any = None) -> Discrepancy:
    """Measure how far two explanations of one prediction differ.

    Parameters
    ----------
    expl_a, expl_b
        In any mix: an `Explanation`, a lime or shap explanation, an array, a tensor, a Series, a dict or a
        list of (word, weight) pairs. NaN marks a feature that an explanation does not list.
    k : int
        How many top features to compare.
    by : {"value", "magnitude"}
        Rank by signed or by absolute score.
    label : int or str, optional
        The class, where an explanation covers several and the other does not say which.

    Examples
    --------
    >>> clean = {"love": 4, "classical": 3, "I": 2, "music": 1}
    >>> noisy = {"classical": 4, "music": 3, "love": 2, "I": 1}
    >>> result = discrepancy(clean, noisy, k=2)
    >>> result.kendall_tau, result.top_k_overlap
    (0.0, 0.5)
    """
    k, by = whole_number("k", k), one_of("by", by, measures.RANKINGS)
    sides, compared = _for_one_class(expl_a, expl_b, label)
    alignment = align(*sides)
    a, b = alignment.scores(*sides)
    values, used_k = measure(a, b, k, by)

    notes, listed = _alignment_notes(alignment, *sides), ~np.isnan(a + b)
    if not listed.all():
        notes.append(f"Only {listed.sum()} features are listed on both sides; correlations and distances cover those.")
    if listed.any() and np.isnan(values["kendall_tau"]):
        notes.append("A side ranks no feature above another, so the rank correlations are undefined.")
    if used_k < min(k, len(a)):
        notes.append(f"The listed features settle only the top {used_k} by {by}, so k is {used_k}, not {k}.")
        remedy = "Explain with all features (in lime, num_features=)" + ', or rank by="magnitude"' * (by == "value")
        warn(f"{notes[-1]} {remedy}.")
    title = None if compared == UNSTATED else f"class {compared!r}"
    return Discrepancy(
        **values, k=used_k, n_features=len(a), aligned_by=alignment.rule, notes=tuple(notes), class_title=title
    )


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


def _for_one_class(expl_a: Any, expl_b: Any, label: Any) -> tuple[list[Scores], Class]:
    a, b = (read(source, class_axis=label is not None) for source in (expl_a, expl_b))
    for source, own, other in ((expl_a, a, b), (expl_b, b, a)):
        # label= may be meant for the other side, and this one's last axis be embedding coordinates.
        if isinstance(source, np.ndarray) and 1 < len(own) != len(other) > 1:
            raise ambiguous(source.shape)
    if is_ours(expl_a) and is_ours(expl_b):
        # These names are the models' own, unlike lime's and shap's, so an equal column is not enough.
        (first,), (second,) = a, b
        if None not in (first.name, second.name) and first.name != second.name:
            raise different_classes(first, second)
    sides = choose([a, b], Class.from_label(label))
    classes = [next(one for one in own if own[one] is side) for own, side in zip((a, b), sides, strict=True)]
    compared = min(classes, key=lambda one: one.count(None))
    for source, stated in zip((expl_a, expl_b), classes, strict=True):
        if is_from(source, "shap") and stated == UNSTATED and compared.column == 0 and label is None:
            warn(
                "One side explains class 0, and the shap explanation does not say its class. A binary model's single "
                "output is class 1, whose scores have the opposite sign: explain class 1 on the other side. If shap "
                "did explain class 0, pass label=0."
            )
    return sides, compared


def _alignment_notes(alignment: Alignment, a: Scores, b: Scores) -> list[str]:
    notes, sides = [], ((alignment.a, a), (alignment.b, b))
    if alignment.rule == "position" and a.names and b.names and a.names != b.names:
        notes.append("The features' names differ, and were matched by position.")
    if any(side.repeats and not side.in_order for side in (a, b)):
        notes.append("A repeated word's scores were taken to be listed in the text's order.")
    if any(len(units[units >= 0]) > len(set(units[units >= 0])) for units, _ in sides):
        notes.append("Scores were summed where one side has several for a word or piece of text.")
    if any((set(units[np.isnan(s.values)]) & set(units[~np.isnan(s.values)])) - {-1} for units, s in sides):
        notes.append("Some sums lack a piece that the explanation does not list.")
    if dropped := sum(int((units < 0).sum()) for units, _ in sides):
        notes.append(f"Tokens that only one side scores, such as punctuation, were left out: {dropped}.")
    return notes
