"""Whether the same columns come back when the table is resampled or the model retrained."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import stats

from xstab.analogy.reasons.search import Obstacle, ReasonSearch
from xstab.analogy.words import wrapped
from xstab.display import html
from xstab.display.words import count, listed

#: A reason is called stable if its columns come first in at least this share of the runs.
STABLE_SHARE = 0.8


@dataclass(frozen=True, repr=False)
class ReasonStability:
    """How often the best reason's columns come back.

    Attributes
    ----------
    columns : tuple
        The best reason's columns.
    source : {"resampling", "retraining"}
        What changed between the runs.
    share : float
        Of the runs that give the query the same outcome, the share whose best reason names exactly these columns.
        NaN if there is no such run.
    interval : tuple of float
        Its 95% Wilson interval.
    listed_share : float
        The share of those runs in which any of the `k` reasons does.
    decision_changed : float
        The share of all runs that give the query another outcome, and so have no reason for this one. An amount
        counts as another if its difference from `versus` has halved or doubled.
    runs : tuple
        The columns of each run's best reason: empty where it found none, and None where the decision changed.

    Examples
    --------
    >>> from xstab.analogy import explain_by_analogy
    >>> X = pd.DataFrame({"months": range(6, 66), "age": [25, 40, 55] * 20})
    >>> found = explain_by_analogy([48, 30], X, model=lambda rows: 0.1 + 0.8 * (rows.months > 30))
    >>> stability = found.stability(n=5, rng=0)
    >>> stability.columns, stability.share, stability.stable
    (('months',), 1.0, True)
    """

    columns: tuple[Hashable, ...]
    source: str
    share: float
    interval: tuple[float, float]
    listed_share: float
    decision_changed: float
    runs: tuple[tuple[Hashable, ...] | None, ...]
    _titles: tuple[str, ...]  # The words for `columns`, and then for each run's.

    @property
    def stable(self) -> bool:
        """Whether the columns came first in at least four of five runs with the same decision."""
        return self.share >= STABLE_SHARE

    @property
    def sentence(self) -> str:
        """The finding in words."""
        best, *others = self._titles
        noun = "resampled table" if self.source == "resampling" else "retrained model"
        changed = self.runs.count(None)
        n = len(self.runs) - changed
        decision = f"The decision itself changed for {changed} of {count(len(self.runs), noun)}"
        if not n:
            return f"{decision}, so there is no reason to compare."
        runs = f"the {n} with the same decision" if changed else count(n, noun)
        sentences = [f"{decision}."] if changed else []
        sentences.append(
            f"The reason is {'stable' if self.stable else 'not stable'}: {best} came first for "
            f"{round(self.share * n)} of {runs} (95% interval {self.interval[0]:.0%} to {self.interval[1]:.0%})."
        )
        if self.listed_share > self.share:
            sentences.append(f"That reason was among those given for {round(self.listed_share * n)}.")
        if rivals := Counter(title for title in others if title and title != best).most_common(1):
            sentences.append(f"The commonest other reason was {rivals[0][0]}, for {rivals[0][1]}.")
        if failures := self.runs.count(()):
            sentences.append(f"For {failures}, there was no good analogy.")
        return " ".join(sentences)

    def to_frame(self) -> pd.DataFrame:
        """One row for each set of columns that came first, with its share of the runs with the same decision."""
        firsts = Counter(columns for columns in self.runs if columns is not None)
        shares = [(columns, n / firsts.total()) for columns, n in firsts.most_common()]
        return pd.DataFrame(shares, columns=["columns", "share"])

    def __repr__(self) -> str:
        return wrapped(self.sentence)

    def _repr_html_(self) -> str:
        return html.view(html.paragraphs([self.sentence], "verdict"))


def measure_stability(
    original: ReasonSearch, reruns: Iterable[ReasonSearch], source: str, titles: Sequence[str]
) -> ReasonStability:
    labels = original.pool.encoding.frame.columns
    best = _column_sets(original)[0]
    runs = [_column_sets(rerun) if rerun.keeps_decision else None for rerun in reruns]
    kept = [sets for sets in runs if sets is not None]
    firsts = [sets[0] for sets in kept]
    low, high = stats.binomtest(firsts.count(best), len(kept)).proportion_ci(method="wilson") if kept else (0, 1)
    return ReasonStability(
        columns=tuple(labels[f] for f in best),
        source=source,
        share=firsts.count(best) / len(kept) if kept else np.nan,
        interval=(float(low), float(high)),
        listed_share=sum(best in sets for sets in kept) / len(kept) if kept else np.nan,
        decision_changed=1 - len(kept) / len(runs),
        runs=tuple(None if sets is None else tuple(labels[f] for f in sets[0]) for sets in runs),
        _titles=tuple(listed([titles[f] for f in columns]) if columns else "" for columns in (best, *firsts)),
    )


def _column_sets(search: ReasonSearch) -> list[tuple[int, ...]]:
    if isinstance(search.answer, Obstacle):
        return [()]
    return [reason.candidate.swap.columns for reason in search.answer]
