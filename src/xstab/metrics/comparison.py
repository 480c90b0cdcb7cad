"""How far two explanations differ."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from xstab._checks import one_of, warn, whole_number
from xstab._types import Attributions, Label
from xstab.display import html
from xstab.metrics import measures, rowwise
from xstab.metrics.pairing import paired, read_sides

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
        The class, where an explanation covers several and the other does not say which.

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
