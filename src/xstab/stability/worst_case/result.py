"""The result of `worst_case`."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import pandas as pd

from xstab._types import Input
from xstab.display import html
from xstab.display.views import View
from xstab.explainers.explanation import Explanation
from xstab.metrics.comparison import Discrepancy

# A longer list of edits would bury the sentence. The frame has them all.
_MOST_LISTED = 6


@dataclass(frozen=True, eq=False, repr=False)
class WorstCase:
    """The edit that moved an explanation most, of those that were tried and keep the prediction.

    Attributes
    ----------
    x : object
        The edited input: a text, or a row as a Series or an array. It is unedited if no edit keeps the prediction.
    before, after : Explanation
        Those of the original and the edited input, each with a seed of its own that the search did not use.
    discrepancy : Discrepancy
        Between `before` and `after`, by position. Of the pairs of seeds that were measured, it is the median.
    reseed : Discrepancy
        What the new seed does alone: between `before` and the original input explained with the seed of `after`.
    beyond_reseed : bool
        Whether the edit moved the explanation further than a new seed alone, in every pair of seeds.
    edited : ndarray
        True for each feature that was edited.
    measure : str
        The measure that the search went by.
    n_tried : int
        How many edited inputs were tried.
    n_flipped : int
        How many of those changed the prediction, and so do not count.
    exhaustive : bool
        Whether every allowed edit was tried. If not, a worse one may exist.
    n_queries : int
        How many inputs the model really evaluated.
    """

    x: Input
    before: Explanation
    after: Explanation
    discrepancy: Discrepancy
    reseed: Discrepancy
    beyond_reseed: bool
    edited: np.ndarray
    measure: str
    n_tried: int
    n_flipped: int
    exhaustive: bool
    n_queries: int

    @property
    def edits(self) -> list[tuple[str, str]]:
        """Each edited feature before and after, as text."""
        return [(_view(self.before).labels[j], _view(self.after).labels[j]) for j in np.flatnonzero(self.edited)]

    def to_frame(self) -> pd.DataFrame:
        """Set the two inputs and their scores side by side.

        Returns
        -------
        DataFrame
            One row a feature, with the columns ``before``, ``after``, ``edited``, ``score_before`` and
            ``score_after``.
        """
        return pd.DataFrame(
            {
                "before": _view(self.before).labels,
                "after": _view(self.after).labels,
                "edited": self.edited,
                "score_before": self.before.values,
                "score_after": self.after.values,
            }
        )

    def __repr__(self) -> str:
        frame = self.to_frame().drop(columns="edited")
        frame = frame.iloc[np.sort(np.argsort(-np.abs(frame[["score_before", "score_after"]]).max(axis=1))[:12])]
        omitted = len(self.edited) - len(frame)
        more = [f"… and {omitted} more"] if omitted else []
        table = frame.to_string(index=False, float_format="{:.4f}".format)
        return "\n".join([self._title(), *self._findings(), table, *more, self._coverage()])

    def _repr_html_(self) -> str:
        sides = [
            f"<h3>{heading}</h3>{_view(side).html(side.values, side.stderr)}"
            for heading, side in (("Before", self.before), ("After", self.after))
        ]
        return html.view(
            html.paragraphs([self._title(), *self._findings()]),
            *sides,
            html.paragraphs([_view(self.before).legend(self.before.class_title), self._coverage()], "note"),
        )

    def _title(self) -> str:
        return f"Worst case of {self.before.explainer} for {self.before.class_title}, from {self.n_queries:,} queries"

    def _findings(self) -> list[str]:
        if not self.edited.any():
            return ["No edit that was tried keeps the prediction, so the input is unedited."]
        changes = [f"{old} → {new}" for old, new in self.edits if old != new]
        named = "; ".join(changes[:_MOST_LISTED]) or "noise"
        if len(changes) > _MOST_LISTED:
            named += f"; and {len(changes) - _MOST_LISTED} more"
        moved, reseeded = (getattr(side, self.measure) for side in (self.discrepancy, self.reseed))
        verdict = "" if self.beyond_reseed else " The edit does not clearly move the explanation beyond that."
        return [
            f"Edit: {named}. The output goes from {self.before.prediction:.4g} to {self.after.prediction:.4g}.",
            f"{self.measure} is {moved:.2f}, against {reseeded:.2f} for a new seed alone.{verdict}",
        ]

    def _coverage(self) -> str:
        reach = f"All {self.n_tried:,} edits were tried" if self.exhaustive else f"{self.n_tried:,} edits were tried"
        flipped = f", of which {self.n_flipped:,} changed the prediction" if self.n_flipped else ""
        others = "" if self.exhaustive else " A worse one may exist."
        return f"{reach}{flipped}.{others} Judge for yourself whether this one keeps the input's meaning."


def _view(explanation: Explanation) -> View:
    return explanation.view or View(explanation.features)
