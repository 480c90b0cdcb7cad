"""The result of `faithfulness`."""

from __future__ import annotations

from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from xstab.display import html, plots

if TYPE_CHECKING:
    from matplotlib.axes import Axes

REMOVAL_CAVEAT = (
    "Faithfulness is measured by removing features, which favours explainers that remove features too, "
    "such as LIME and Shapley values, over gradients."
)
_BETTER = {
    "comprehensiveness": "higher",
    "sufficiency": "lower",
    "aopc": "higher",
    "normalized_aopc": "higher",
    "infidelity": "lower",
}


@dataclass(frozen=True, eq=False)
class FaithfulnessMeasures:
    """The five measures. With f the explained output, features are removed highest score first.

    Attributes
    ----------
    comprehensiveness : float
        f(x) - f(x without the top k). Higher is better.
    sufficiency : float
        f(x) - f(the top k alone). Lower is better.
    aopc : float
        The mean of f(x) - f(x without the top j), over j from 1 to all features. Higher is better.
    normalized_aopc : float
        The AOPC, from 0 for the worst order of removal to 1 for the best. NaN if all orders are alike.
    infidelity : float
        The mean squared gap between the summed scores of removed features and the drop in f. Lower is better.
        It alone depends on the size of the scores, and is NaN if they are known to be in other units than f.
    """

    comprehensiveness: float
    sufficiency: float
    aopc: float
    normalized_aopc: float
    infidelity: float


@dataclass(frozen=True, eq=False, repr=False)
class Faithfulness(FaithfulnessMeasures):
    """How well one explanation tells what the model needs, beside random rankings.

    Attributes
    ----------
    comprehensiveness, sufficiency, aopc, normalized_aopc, infidelity : float
        See `FaithfulnessMeasures`.
    random : FaithfulnessMeasures
        Their means when the scores are shuffled.
    beats_random : float
        The share of random rankings that the explanation beats, judged by the area between the curves for the
        best and the worst features first. A random ranking gets 0.5. NaN if the order makes no difference.
    k : int
        The k that was used: the one asked for, or the number of features.
    aopc_bounds : tuple of float
        The least and the greatest AOPC over all orders.
    exact : bool
        Whether every mask was tried. Otherwise the bounds are a beam search's, and `random` and `infidelity` rest
        on samples.
    curves : DataFrame
        The drop in f by the number of features removed: ``best_first``, ``worst_first`` and ``random``.
    masks : ndarray
        The masks of `infidelity`, True where a feature is kept, with the features in the input's order.
    target : str
        What was explained, such as "class 1".
    n_queries : int
        How many inputs the model really evaluated.
    notes : tuple of str
        What was approximated or is undefined.
    """

    random: FaithfulnessMeasures
    beats_random: float
    k: int
    aopc_bounds: tuple[float, float]
    exact: bool
    curves: pd.DataFrame
    masks: np.ndarray
    target: str
    n_queries: int
    notes: tuple[str, ...] = ()

    def to_frame(self) -> pd.DataFrame:
        """Set each measure beside that of random rankings.

        Returns
        -------
        DataFrame
            One row a measure, with the columns ``measure``, ``explanation``, ``random`` and ``better``.
        """
        rows = [(name, getattr(self, name), random, _BETTER[name]) for name, random in asdict(self.random).items()]
        return pd.DataFrame(rows, columns=["measure", "explanation", "random", "better"])

    def plot(self, *, ax: Axes | None = None) -> Axes:
        """Draw how the output drops as features are removed. A faithful ranking's two curves lie far apart.

        Parameters
        ----------
        ax : Axes, optional
            Where to draw. By default, a new figure.

        Returns
        -------
        Axes
            The axes that were drawn on.
        """
        ax = plots.axes(ax)
        ax.plot(self.curves["best_first"], color=plots.PALETTE[0], label="Highest score first")
        ax.plot(self.curves["random"], color=plots.GREY, linestyle=":", label="Random order")
        ax.plot(self.curves["worst_first"], color=plots.PALETTE[1], linestyle="--", label="Lowest score first")
        ax.locator_params(axis="x", integer=True)
        ax.set_xlabel("Features removed")
        ax.set_ylabel(f"Drop in the output for {plots.plain(self.target)}")
        ax.legend(frameon=False)
        return ax

    def __repr__(self) -> str:
        table = self.to_frame().to_string(index=False, float_format="{:.3f}".format)
        return "\n".join([self._title(), table, self._finding(), *self.notes])

    def _repr_html_(self) -> str:
        return html.view(
            html.paragraphs([self._title()]),
            html.table(self.to_frame()),
            html.paragraphs([self._finding()]),
            html.paragraphs([*self.notes, REMOVAL_CAVEAT], "note"),
        )

    def _title(self) -> str:
        return f"Faithfulness for {self.target}, with k = {self.k}, from {self.n_queries:,} queries"

    def _finding(self) -> str:
        if np.isnan(self.beats_random):
            return "The order of removal makes no difference, so no ranking is better than another."
        return f"The ranking beats {self.beats_random:.0%} of random ones."
