"""The result of `worst_case`."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import pandas as pd
from markupsafe import Markup

from xstab._utils.types import Input
from xstab.display import html, plots
from xstab.display.views import View
from xstab.explainers.explanation import Explanation
from xstab.metrics.comparison import Discrepancy

# A longer list would bury the finding. The frame has every feature.
_MOST_NAMED = 4
_MOST_ROWS = 12
_CELL_WIDTH = 40


@dataclass(frozen=True, eq=False, repr=False)
class WorstCase:
    """The edit that moved an explanation most, of those that were tried and keep the prediction.

    Attributes
    ----------
    x : object
        The edited input: a text, a pair, an image, or a row as a Series or an array. It is unedited if no edit
        keeps the prediction.
    before, after : Explanation
        Those of the original and the edited input, each with a separate seed that the search did not use.
    discrepancy : Discrepancy
        Between `before` and `after`, by position. Of the pairs of seeds that were measured, it is the median.
    reseed : Discrepancy
        What the new seed does alone: between `before` and the original input explained with the seed of `after`.
    untouched : Discrepancy or None
        `discrepancy` over the features that were not edited, if there are two or more. A new word may deserve a new
        score, but the others have not changed.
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

    Examples
    --------
    >>> import xstab
    >>> model = lambda texts: [0.5 + 0.2 * ("good" in text) + 0.1 * ("film" in text) for text in texts]
    >>> xstab.worst_case(model, "good film", candidates={"good": ["fine"]}).edits
    [('good', 'fine')]
    """

    x: Input
    before: Explanation
    after: Explanation
    discrepancy: Discrepancy
    reseed: Discrepancy
    untouched: Discrepancy | None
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
        shown = self._listed().map(lambda cell: plots.one_line(cell, _CELL_WIDTH))
        lines = [self._title(), *self._findings(), shown.to_string(index=False), *self._omitted(), self._coverage()]
        return "\n".join(lines)

    def _repr_html_(self) -> str:
        view = _view(self.before)
        notes = [*self._omitted(), self._coverage()]
        drawn = {}
        if not view.lists_scores:
            sides = {"Before": self.before, "After": self.after}
            drawn = {title: Markup(_view(side).html(side.values, side.stderr)) for title, side in sides.items()}
            notes.insert(0, view.legend(self.before.class_title))
        findings = [self._title(), *self._findings()]
        return html.view(
            html.render("worst_case.html", findings=findings, drawn=drawn, table=self._listed(), notes=notes)
        )

    def _listed(self) -> pd.DataFrame:
        """The features that matter most on either side, as text, in the order of their first rank."""
        frame = self.to_frame()
        scores = frame[["score_before", "score_after"]]
        both = scores.to_numpy()
        ranks = scores.rank(ascending=False, method="min")
        sizes = scores.abs().max(axis=1)
        is_few = self.edited.sum() <= _MOST_NAMED
        shown = sizes.mask(self.edited & is_few, np.inf).sort_values(ascending=False, kind="stable").index[:_MOST_ROWS]
        table = pd.DataFrame(
            {
                "feature": frame["before"],
                "edited to": frame["after"].mask(frame["after"] == frame["before"], "(changed)").where(self.edited, ""),
                "score": [" → ".join(html.number_beside(both, score, "+") for score in row) for row in both],
                "rank": [f"{old:.0f} → {new:.0f}" for old, new in ranks.to_numpy()],
            }
        )
        return table.loc[ranks["score_before"][shown].sort_values(kind="stable").index]

    def _omitted(self) -> list[str]:
        n_omitted = len(self.edited) - _MOST_ROWS
        return [f"to_frame() has {n_omitted:,} more."] if n_omitted > 0 else []

    def _title(self) -> str:
        return f"Worst case of {self.before.explainer} for {self.before.class_title}, from {self.n_queries:,} queries"

    def _findings(self) -> list[str]:
        if not self.edited.any():
            return ["No edit that was tried keeps the prediction, so the input is unedited."]
        outputs = " to ".join(html.number(side.prediction) for side in (self.before, self.after))
        return [f"{self._edit()}. The output goes from {outputs}.", self._movement()]

    def _edit(self) -> str:
        edits = self.edits
        if len(edits) > _MOST_NAMED or any(old == new for old, new in edits):
            return f"The edit changes {len(edits):,} of {len(self.edited):,} features"
        return "Edit: " + "; ".join(_difference(old, new) for old, new in edits)

    def _movement(self) -> str:
        moved = getattr(self.discrepancy, self.measure)
        if np.isnan(moved):
            return f'{self.measure} is undefined for these scores. Try measure="relative_l2".'
        sentence = (
            f"{self.measure} is {moved:.2f}, against {getattr(self.reseed, self.measure):.2f} for a new seed alone"
        )
        if not np.isnan(untouched := getattr(self.untouched, self.measure, np.nan)):
            sentence += f"; among the unedited features it is {untouched:.2f}"
        return f"{sentence}." if self.beyond_reseed else f"{sentence}. The edit does not clearly move it beyond a seed."

    def _coverage(self) -> str:
        sentences = [f"Edits tried: {self.n_tried:,}" + (", which is all." if self.exhaustive else ".")]
        if self.n_flipped:
            sentences.append(f"{self.n_flipped:,} of them changed the prediction.")
        if not self.exhaustive:
            sentences.append("A worse one may exist.")
        if self.edited.any():
            sentences.append("Judge for yourself whether this one keeps the input's meaning.")
        return " ".join(sentences)


def _difference(old: str, new: str) -> str:
    """The two labels without the words that they share at either end, unless that is a column's name."""
    words = [old.split(), new.split()]
    if " = " not in old:
        for end in (0, -1):
            while min(map(len, words)) > 1 and words[0][end] == words[1][end]:
                del words[0][end], words[1][end]
    return " → ".join(" ".join(side) for side in words)


def _view(explanation: Explanation) -> View:
    return explanation.view or View(explanation.features)
