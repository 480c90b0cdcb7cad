"""The explainer to use, and why."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from xstab.audit.ranking.chance import AgainstRandom
from xstab.audit.ranking.means import Mean, change_by_input, figures, is_measured, queries
from xstab.display.words import count, listed

if TYPE_CHECKING:
    from xstab.audit.evidence import Evidence

# Shares of the leader's faithfulness. A gap below the first does not matter even where it is certain, and one above
# the second is not traded for stability even where it is not.
_NEGLIGIBLE_GAP = 0.02
_TRADABLE_GAP = 0.1
# A cheaper explainer must save this factor before it is worth a less faithful one.
_CHEAPER = 1.5


class Recommendation(NamedTuple):
    """The explainer's name, or None if none can be recommended, and why."""

    name: str | None
    reason: str


def recommend(evidence: Evidence) -> Recommendation:
    """The most faithful explainer, unless one that is as faithful is clearly steadier, or else cheaper."""
    if not is_measured(evidence):
        return _none(_why_unmeasured(evidence))
    against = AgainstRandom.of(evidence)
    if not against.counts.any():
        return _none("all rankings are equally faithful on these inputs")
    means = Mean.of(figures(evidence, "faithfulness")).value
    order = np.argsort(-means, kind="stable").tolist()
    ranked = [e for e in order if means[e] > 0 and not against.is_flagged[e]]
    if not ranked or not against.is_promising[ranked[0]]:
        return _none(
            f"none was shown to do clearly better than random rankings on {count(against.counts.max(), 'input')}"
        )

    chosen, reason = _best(evidence, ranked, against)
    if not against.is_better[chosen]:
        reason += "; but it takes more inputs to rule out luck"
    blame = evidence.by_explainer[chosen]
    if blame.verdict in ("explainer", "both"):
        reason += f"; its scores change by {blame.change:.0%}, though, which is beyond the tolerance"
    name = evidence.settings.explainers[chosen]
    return Recommendation(name, f"Use {name}: {reason}.")


def _best(evidence: Evidence, ranked: list[int], against: AgainstRandom) -> tuple[int, str]:
    """One of the `ranked` explainers, of which the first is the most faithful, and what speaks for it."""
    names = evidence.settings.explainers
    by_input = figures(evidence, "faithfulness")
    means = Mean.of(by_input).value
    leader, *rivals = ranked
    on_inputs = f"on {count(int((~np.isnan(by_input[:, leader])).sum()), 'input')}"
    if not rivals:
        alone = ", and no other explainer clearly beats chance" if len(names) > 1 else ""
        return leader, f"it beats {against.wins.value[leader]:.0%} of random rankings {on_inputs}{alone}"

    gaps = Mean.of(by_input[:, [leader]] - by_input)
    tied = [e for e in rivals if gaps.low[e] <= 0 or gaps.high[e] <= _NEGLIGIBLE_GAP * means[leader]]
    if not tied:
        runner_up = f"{means[rivals[0]]:.3g} for {names[rivals[0]]}"
        return leader, f"it is the most faithful {on_inputs}, at {means[leader]:.3g} against {runner_up}"
    # Stability rewards blindness, so only an explainer that is shown to see may win by it.
    peers = [e for e in tied if against.is_better[e] and gaps.value[e] <= _TRADABLE_GAP * means[leader]]
    chosen, merit = _steadiest_or_cheapest(evidence, [leader, *peers])
    leaders = listed([names[e] for e in (leader, *tied)])
    return chosen, f"{merit}, and in faithfulness {leaders} cannot be told apart {on_inputs}"


def _steadiest_or_cheapest(evidence: Evidence, peers: list[int]) -> tuple[int, str]:
    """One of `peers`, which come in the order of their faithfulness, and what speaks for it."""
    names = evidence.settings.explainers
    by_input = change_by_input(evidence)
    changes = Mean.of(by_input).value
    steadiest = min(peers, key=lambda e: changes[e])
    excess = Mean.of(by_input - by_input[:, [steadiest]])
    # Within the tolerance, a smaller change is no merit.
    steady = [e for e in peers if changes[e] <= evidence.settings.tolerance or not excess.low[e] > 0]
    first = steady[0]
    costs = queries(evidence)
    cheapest = min(steady, key=lambda e: costs[e])
    if _CHEAPER * costs[cheapest] < costs[first]:
        saving = f"{costs[cheapest]:,.0f} queries against {costs[first]:,.0f} for {names[first]}"
        return cheapest, f"it is cheaper, at {saving}"
    if len(steady) < len(peers):
        rival = next(e for e in peers if e not in steady)
        contrast = f"{changes[first]:.0%} against {changes[rival]:.0%} for {names[rival]}"
        return first, f"it is steadier, with a change of {contrast}"
    return first, "it is not behind so far"


def _why_unmeasured(evidence: Evidence) -> str:
    if not evidence.varying:
        return "the model is constant on these inputs"
    return "this audit holds no faithfulness. Run it again, with background= for table rows"


def _none(reason: str) -> Recommendation:
    return Recommendation(None, f"No explainer is recommended: {reason}.")
