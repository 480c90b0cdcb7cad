"""The result of `certify`."""

from dataclasses import dataclass

import numpy as np

from xstab.display import html
from xstab.explainers import Explanation

_MOST_LISTED = 20


@dataclass(frozen=True, eq=False, repr=False)
class Certificate:
    """Which features are in the top k, at the stated confidence for all claims together.

    Attributes
    ----------
    certain : tuple of int
        Positions of the features that are in the top k, highest score first.
    undecided : tuple of int
        Positions of those that may or may not be. Every other feature is out.
    explanation : Explanation
        The scores from all queries made.
    k : int
        The size of the top.
    confidence : float
        The chance that no claim is false.
    blind_spot : float
        A rule of the model that fires on a smaller share of all masks than this may have been missed, and the
        claims do not allow for it. It is 0 if every mask was asked.
    n_background : int
        The rows of the background for which the claims hold, or 0 if there is none.

    Examples
    --------
    >>> import xstab
    >>> model = lambda texts: [0.5 + 0.3 * ("good" in text) for text in texts]
    >>> xstab.certify(model, "a good film", k=1)
    1 of the top 1 are certain at 95% confidence, after 9 queries.
    Certain: “good” (1)
    """

    certain: tuple[int, ...]
    undecided: tuple[int, ...]
    explanation: Explanation
    k: int
    confidence: float
    blind_spot: float = 0.0
    n_background: int = 0

    @property
    def converged(self) -> bool:
        """Whether nothing is undecided."""
        return not self.undecided

    @property
    def n_queries(self) -> int:
        """How many inputs the model really evaluated."""
        return self.explanation.n_queries

    def __repr__(self) -> str:
        return "\n".join(self._lines())

    def _repr_html_(self) -> str:
        verdict = html.view(f'<div class="verdict">{html.paragraphs(self._lines())}</div>')
        return verdict + self.explanation._repr_html_()

    def _lines(self) -> list[str]:
        lines = [
            f"{len(self.certain)} of the top {self.k} are certain at {100 * self.confidence:g}% confidence, "
            f"after {self.n_queries:,} queries.",
            f"Certain: {self._listed(self.certain)}",
        ]
        if self.undecided:
            is_sampled = self.explanation.stderr.any()
            advice = "Raise max_queries to separate them, unless they tie." if is_sampled else "They tie."
            lines.append(f"Undecided: {self._listed(self.undecided)}. {advice}")
        if self.blind_spot:
            lines.append(
                f"A rule of the model that fires on fewer than 1 mask in {round(1 / self.blind_spot):,} could have "
                "been missed."
            )
        if self.n_background:
            lines.append(self._on_background())
        return lines

    def _listed(self, positions: tuple[int, ...]) -> str:
        names = ", ".join(f"“{self.explanation.features[i]}” ({i})" for i in positions[:_MOST_LISTED])
        if len(positions) > _MOST_LISTED:
            return f"{names} and {len(positions) - _MOST_LISTED} more"
        return names or "none"

    def _on_background(self) -> str:
        rows = "one row" if self.n_background == 1 else f"{self.n_background:,} rows"
        scope = f"The claims hold for this background of {rows}."
        errors = self.explanation.background_stderr
        size = np.linalg.norm(self.explanation.values)
        if errors is None or np.isnan(errors).any() or not size:
            return scope
        return f"{scope} Its own sampling error is {np.linalg.norm(errors) / size:.0%} of the scores."
