"""The result of `stabilize`: the model, and what was measured of each remedy."""

from __future__ import annotations

import textwrap
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pandas as pd

from xstab._utils.types import Model
from xstab.display import html, plots
from xstab.display.words import percent, quoted, span
from xstab.features import Groups
from xstab.lifecycle.trials import Estimate, Trial

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_TEXT_WIDTH = 100


class Finding(NamedTuple):
    """One row of `Stabilized.to_frame`."""

    remedy: str
    stage: str
    outcome: str
    changed: float
    changed_low: float
    changed_high: float
    chance: float
    score: float
    score_low: float
    score_high: float
    loss: float
    loss_low: float
    loss_high: float

    @classmethod
    def of(cls, trial: Trial, plain: Trial, stage: str, outcome: str) -> Finding:
        change = trial.change
        changed, score, loss = Estimate.of(change.shares), Estimate.of(trial.scores), trial.loss(plain)
        low, high = changed.interval()
        # Where no row changed, the rule of three bounds how many might.
        high = max(high, 3 / change.shares.size / trial.k)
        return cls(
            trial.remedy.name + (", grouped" if trial.features else ""),
            stage,
            outcome,
            changed.value,
            max(low, 0.0),
            min(high, 1.0),
            float(change.chance.mean()),
            score.value,
            *score.interval(),
            loss.value,
            *loss.interval(),
        )


@dataclass(frozen=True, eq=False, repr=False)
class Stabilized:
    """A fitted model, and the evidence for it.

    Attributes
    ----------
    model : object
        The estimator to ship, fitted on all rows. Fitting it again repeats its remedy.
    features : Groups or None
        The columns to report as one reason. Pass it as ``features=`` to `audit`, `reason_codes` and `compare`.
    remedy : str
        The name of the remedy, which is "plain" if none surely helped.
    """

    model: Model
    features: Groups | None
    remedy: str
    k: int = field(kw_only=True)
    scoring: str = field(kw_only=True)
    max_loss: float = field(kw_only=True)
    has_previous: bool = field(kw_only=True)
    findings: tuple[Finding, ...] = field(kw_only=True)
    #: The error of each remedy that could not be fitted.
    failures: Mapping[str, str] = field(kw_only=True)
    #: Why the figures may be wrong.
    caveats: tuple[str, ...] = field(kw_only=True)

    def to_frame(self) -> pd.DataFrame:
        """One row for each remedy in each stage. Columns that end in ``_low`` and ``_high`` are 95% intervals.

        ``stage`` is "search" for the figures that chose the remedy, and "test" for those on rows that took no part in
        the choice. ``changed`` is the share of reasons that change, and ``chance`` the same between unrelated rows.
        ``loss`` is the plain fit's ``score`` minus the remedy's, on the same rows.
        """
        return pd.DataFrame(self.findings)

    def plot(self, ax: Axes | None = None) -> Axes:
        """Each remedy's change of reasons beside its gain in score, with 95% intervals.

        Parameters
        ----------
        ax : matplotlib.axes.Axes, optional
            Where to draw. The default is a new figure.

        Returns
        -------
        matplotlib.axes.Axes
        """
        from matplotlib.ticker import PercentFormatter

        ax = plots.axes(ax, (8.4, 4.4))
        names = list(dict.fromkeys(finding.remedy for finding in self.findings))
        colours = dict(zip(names, (plots.GREY, *plots.PALETTE, "#882255", "#999933"), strict=False))
        floor = -self.max_loss * abs(self.findings[0].score)
        ax.axhline(floor, color=plots.GREY, linestyle="--", linewidth=0.8, label="max_loss")
        for row in self.findings:
            is_test = row.stage == "test"
            ax.errorbar(
                row.changed,
                -row.loss,
                xerr=[[row.changed - row.changed_low], [row.changed_high - row.changed]],
                yerr=[[row.loss_high - row.loss], [row.loss - row.loss_low]],
                fmt="*" if row.outcome == "chosen" else "s" if is_test else "o",
                markersize=15 if row.outcome == "chosen" else 6,
                color=colours[row.remedy],
                elinewidth=1.4 if is_test else 0.6,
                label=f"{row.stage}: {row.remedy}",
            )
        # Two folds give an interval that would flatten all others.
        gains = [floor, *(-row.loss for row in self.findings)]
        gains += [
            -end for row in self.findings if row.outcome != "dropped early" for end in (row.loss_low, row.loss_high)
        ]
        room = 0.05 * np.ptp(gains) or 1.0
        ax.set_ylim(min(gains) - room, max(gains) + room)
        ax.xaxis.set_major_formatter(PercentFormatter(1, decimals=0))
        ax.set_xlabel(f"Top {self.k} reasons that {self._event}")
        ax.set_ylabel(f"{plots.plain(self.scoring)}, above the plain fit's")
        ax.legend(loc="upper left", bbox_to_anchor=(1, 1), frameon=False, fontsize="small")
        return ax

    def __repr__(self) -> str:
        headline, *notes = (textwrap.fill(sentence, _TEXT_WIDTH) for sentence in self._sentences())
        return "\n\n".join([headline, self._table().to_string(index=False), *notes])

    def _repr_html_(self) -> str:
        headline, *notes = self._sentences()
        return html.view(html.paragraphs([headline], "verdict"), html.table(self._table()), html.paragraphs(notes))

    @property
    def _event(self) -> str:
        return "differ from the previous model's" if self.has_previous else "change at a retraining"

    def _tested(self) -> list[Finding]:
        """The plain fit is the first."""
        return [finding for finding in self.findings if finding.stage == "test"]

    def _sentences(self) -> list[str]:
        plain = self._tested()[0]
        chosen = next(finding for finding in self._tested() if finding.outcome == "chosen")
        figure = f"{percent(chosen.changed)} of the top {self.k} reasons {self._event}"
        if chosen is plain:
            verdict = [f"No remedy surely helps, so this is the plain fit: {figure}."]
        else:
            verdict = [f"With “{chosen.remedy}”, {figure}, against {percent(plain.changed)} for the plain fit."]
        if chosen.loss > self.max_loss * abs(plain.score):
            verdict.append("It kept its score in the search, but the test is too small to rule out a larger loss.")
        sentences = [" ".join([*verdict, *self.caveats])]
        if chosen is plain:
            sentences.append(self._advice())
        if self.features:
            sentences.append(f"Explain it with this result's features, which join {quoted([*self.features.groups])}.")
        if not self.has_previous:
            sentences.append(
                "These shares count reasons, where an audit counts the rows in which any reason changes. To see which "
                "reasons will last, use reason_codes(retrained=...)."
            )
        sentences += [f"“{name}” could not be tried. {error}" for name, error in self.failures.items()]
        return sentences

    def _advice(self) -> str:
        plain, *others = (finding for finding in self.findings if finding.stage == "search")
        obstacles = {row.outcome for row in others if row.changed_high < plain.changed}
        if "worse probabilities" in obstacles:
            return 'Steadier remedies give worse probabilities. If only the ranking counts, pass scoring="roc_auc".'
        if "loses score" in obstacles:
            return "Steadier remedies lose too much score. to_frame() shows how much; raise max_loss to accept that."
        if "shifts predictions" in obstacles:
            return (
                "Steadier remedies predict higher or lower on average than the plain fit. The weights, the objective "
                "or the outcomes have changed since the previous model, so leave it out to try other remedies."
            )
        if not others:
            return "No remedy could be tried on this estimator. Pass a simpler one, with any threshold outermost."
        if self.has_previous:
            return "These rows do not support staying near the previous model. Leave it out to try other remedies."
        return "Train on more rows, give fewer reasons, or pass previous= at the next retraining."

    def _table(self) -> pd.DataFrame:
        """The test, which alone is free of the bias of choosing."""
        number = partial(html.number_beside, np.array([row.score for row in self._tested()]))
        rows = [
            {
                "on held-back rows": row.remedy,
                "changed": percent(row.changed),
                "95% interval": span(row.changed_low, row.changed_high),
                self.scoring: number(row.score),
                "against plain": f"{number(-row.loss, '+')} ± {number(row.loss_high - row.loss)}" if i else "",
                "outcome": row.outcome,
            }
            for i, row in enumerate(self._tested())
        ]
        return pd.DataFrame(rows)
