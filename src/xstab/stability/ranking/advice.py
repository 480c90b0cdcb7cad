"""The explainer to use, and those that are no better than random."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from scipy import special

from xstab.stability.ranking.table import Mean, change_by_input, figures, is_measured, queries

if TYPE_CHECKING:
    from xstab.stability.audit.evidence import Evidence

_CHANCE = 0.5
# An explainer that is any use beats this share of random rankings. Shapley values beat nearly all.
_USEFUL = 0.8
_Z = special.ndtri(0.95)
# Short of proof, an explainer is doubted once it is nearer to chance than to useful on a few inputs.
_DOUBTFUL = (_CHANCE + _USEFUL) / 2
_FEWEST_TO_DOUBT = 4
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


class _AgainstRandom(NamedTuple):
    """For each explainer, how it fares against random rankings on the inputs where the order matters."""

    wins: Mean
    counts: np.ndarray

    @classmethod
    def of(cls, evidence: Evidence) -> _AgainstRandom:
        shares = figures(evidence, "beats_random")
        return cls(Mean.of(shares), (~np.isnan(shares)).sum(axis=0))

    @property
    def is_better(self) -> np.ndarray:
        return self.wins.low > _CHANCE

    @property
    def is_no_better(self) -> np.ndarray:
        """Not shown to beat chance, and shown to fall short of useful. Few inputs show neither."""
        # No share between 0 and 1 varies more than a coin does.
        stderr = np.sqrt(_USEFUL * (1 - _USEFUL) / np.maximum(self.counts, 1))
        return ~self.is_better & (self.wins.value < _USEFUL - _Z * stderr)

    @property
    def is_doubted(self) -> np.ndarray:
        return ~self.is_better & (self.wins.value < _DOUBTFUL) & (self.counts >= _FEWEST_TO_DOUBT)


def flags(evidence: Evidence) -> list[str]:
    """A sentence for each explainer that ranks features no better than chance does."""
    against = _AgainstRandom.of(evidence)
    sentences = []
    for e, name in enumerate(evidence.settings.explainers):
        record = f"it beats {against.wins.value[e]:.0%} of random rankings on {_inputs(against.counts[e])}"
        if against.is_no_better[e]:
            is_reversed = against.wins.value[e] < 1 - _USEFUL
            advice = "Check that its scores are signed for the explained output." if is_reversed else "Do not use it."
            sentences.append(f"{name} is no better than random, however stable: {record}. {advice}")
        elif against.is_doubted[e]:
            sentences.append(f"{name} may be no better than random: {record}. More inputs would tell.")
    return sentences


def recommend(evidence: Evidence) -> Recommendation:
    """The most faithful explainer, unless one that is as faithful is clearly steadier, or else cheaper."""
    if not is_measured(evidence):
        return Recommendation(None, f"No explainer is recommended: {_why_unmeasured(evidence)}.")
    names = evidence.settings.explainers
    against = _AgainstRandom.of(evidence)
    if not against.counts.any():
        return Recommendation(None, "No explainer is recommended: all rankings are equally faithful on these inputs.")
    by_input = figures(evidence, "faithfulness")
    means = Mean.of(by_input).value
    usable = ~(against.is_no_better | against.is_doubted) & (means > 0)
    ranked = [e for e in np.argsort(-means, kind="stable").tolist() if usable[e]]
    if not ranked:
        return Recommendation(None, "No explainer is recommended: none did better than random rankings.")

    leader, *rivals = ranked
    gaps = Mean.of(by_input[:, [leader]] - by_input)
    on_inputs = f"on {_inputs(len(by_input))}"
    is_negligible = gaps.high <= _NEGLIGIBLE_GAP * means[leader]
    tied = [e for e in rivals if gaps.low[e] <= 0 or is_negligible[e]]
    # Stability rewards blindness, so only an explainer that is shown to see may win by it.
    peers = [e for e in tied if against.is_better[e] and gaps.value[e] <= _TRADABLE_GAP * means[leader]]
    if tied:
        chosen, merit = _steadiest_or_cheapest(evidence, [leader, *peers])
        leaders = _listed([names[e] for e in (leader, *tied)])
        reason = f"{leaders} cannot be told apart in faithfulness {on_inputs}, and {merit}"
    elif rivals:
        chosen = leader
        runner_up = rivals[0]
        reason = (
            f"it is the most faithful {on_inputs}, at {means[leader]:.3g} against {means[runner_up]:.3g} "
            f"for {names[runner_up]}"
        )
    else:
        chosen = leader
        reason = f"it beats {against.wins.value[leader]:.0%} of random rankings {on_inputs}"
        if len(names) > 1:
            reason += ", and no other explainer did better than chance"
    blame = evidence.by_explainer[chosen]
    if blame.verdict in ("explainer", "both"):
        reason += f"; but its scores change by {blame.change:.0%}, beyond the tolerance"
    return Recommendation(names[chosen], f"Use {names[chosen]}: {reason}.")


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
        return first, f"it is steadier, with a change of {changes[first]:.0%} against {changes[rival]:.0%} for {names[rival]}"
    return first, "it is ahead so far"


def _why_unmeasured(evidence: Evidence) -> str:
    if not evidence.varying:
        return "the model is constant on these inputs"
    return "this audit holds no faithfulness. Run it again, with background= for table rows"


def _inputs(count: int) -> str:
    return "1 input" if count == 1 else f"{count:,} inputs"


def _listed(names: list[str]) -> str:
    return f"{', '.join(names[:-1])} and {names[-1]}"
