"""Which of an audit's explainers to use: faithfulness first, then stability, then cost."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import special

from xstab.audit.estimate import Effect, Estimates, largest_first
from xstab.audit.records import INPUT, RESEED, mean_of_known
from xstab.display.words import count, listed

_TAIL = 0.025
_BESIDE_RANDOM = ("comprehensiveness", "sufficiency", "aopc")
_CHANCE = 0.5
# An explainer that is any use beats this share of random rankings. Shapley values beat nearly all.
_USEFUL = 0.8
# Short of proof, an explainer is flagged once it is nearer to chance than to useful on a few inputs.
_NEARER_CHANCE = (_CHANCE + _USEFUL) / 2
_FEWEST_TO_FLAG = 4
# A random ranking's share of wins over m others and their reverses has the variance (2m + 1) / 24m.
# With the fewest that an audit takes, two, that is this fraction of a fair coin's.
_LEAST_DISPERSION = 5 / 12
# Shares of the leader's faithfulness. A gap below the first does not matter even where it is certain, and one above
# the second is not traded for stability even where it is not.
_NEGLIGIBLE_GAP = 0.02
_TRADABLE_GAP = 0.1
# A cheaper explainer must save this factor before it is worth a less faithful one.
_CHEAPER = 1.5


class Mean(NamedTuple):
    """Means over inputs with their 95% t intervals, which are unbounded for a single input."""

    value: np.ndarray
    low: np.ndarray
    high: np.ndarray

    @classmethod
    def of(cls, by_input: np.ndarray) -> Mean:
        """NaN leaves an input out."""
        counts = (~np.isnan(by_input)).sum(axis=0)
        value = mean_of_known(by_input)
        dof = np.maximum(counts - 1, 1)
        stderr = np.sqrt(mean_of_known((by_input - value) ** 2) / dof)
        reach = np.where(counts > 1, special.stdtrit(dof, 1 - _TAIL) * stderr, np.inf)
        return cls(value, value - reach, value + reach)

    def columns(self, name: str) -> dict[str, np.ndarray]:
        return {name: self.value, f"{name}_low": self.low, f"{name}_high": self.high}


def is_measured(estimates: Estimates) -> bool:
    """Whether the audit holds faithfulness. One without a background, or saved by version 0.1, does not."""
    return any(block.faithfulness for block in estimates.blocks)


def _figures(estimates: Estimates, name: str) -> np.ndarray:
    """One of the recorded measures, by (input, explainer)."""
    n_explainers = len(estimates.explainers)
    return estimates.joined(
        [block.faithfulness.get(name, np.full((len(block), n_explainers), np.nan)) for block in estimates.blocks]
    )


def _unsteadiness(estimates: Estimates) -> list[Effect | None]:
    """For each explainer, the larger of the effects of a new seed and of the input noise."""
    effects = largest_first([effect for effect in estimates.overall if effect.source in (RESEED, INPUT)])
    return [next((effect for effect in effects if effect.explainer == e), None) for e in estimates.explainers]


def _change_by_input(estimates: Estimates) -> np.ndarray:
    """By (input, explainer), terms whose mean is that change and whose spread gives the error of a difference.

    The change is the root of a ratio of sums, so these are the delta method's terms and not each input's change.
    """
    terms = np.full(estimates.sizes.shape, np.nan)
    for e, effect in enumerate(_unsteadiness(estimates)):
        sizes = estimates.sizes[:, e]
        if effect is not None and sizes.any():
            change = effect.change.value
            excess = estimates.by_input(effect.condition).squared_change[:, e] - change**2 * sizes
            terms[:, e] = change + (excess / (2 * change * sizes.mean()) if change else 0)
    return terms


class AgainstRandom(NamedTuple):
    """For each explainer, the share of random rankings that it beats, and on how many inputs the order matters."""

    wins: Mean
    counts: np.ndarray

    @classmethod
    def of(cls, estimates: Estimates) -> AgainstRandom:
        shares = _figures(estimates, "beats_random")
        counts = (~np.isnan(shares)).sum(axis=0)
        return cls(_wilson(shares, counts), counts)

    @property
    def is_better(self) -> np.ndarray:
        return self.wins.low > _CHANCE

    @property
    def is_promising(self) -> np.ndarray:
        """Shown to beat chance, or as good as a useful explainer on too few inputs to show it."""
        return (self.is_better | (self.wins.value >= _USEFUL)) & ~self.is_flagged

    @property
    def is_no_better(self) -> np.ndarray:
        """Not shown to beat chance, and shown to fall short of useful. Few inputs show neither."""
        return ~self.is_better & (self.wins.high < _USEFUL)

    @property
    def is_flagged(self) -> np.ndarray:
        return self.is_no_better | ((self.wins.value < _NEARER_CHANCE) & (self.counts >= _FEWEST_TO_FLAG))


def flagged(estimates: Estimates) -> list[str]:
    """The names of the explainers that `flags` warns of."""
    is_flagged = AgainstRandom.of(estimates).is_flagged
    return [name for e, name in enumerate(estimates.settings.explainers) if is_flagged[e]]


def no_better_than_random(estimates: Estimates) -> list[str]:
    """Those of the `flagged` explainers for which that is certain."""
    is_no_better = AgainstRandom.of(estimates).is_no_better
    return [name for e, name in enumerate(estimates.settings.explainers) if is_no_better[e]]


def flags(estimates: Estimates) -> list[str]:
    """A sentence for each explainer that ranks features no better than chance does, or hardly."""
    against = AgainstRandom.of(estimates)
    sentences = []
    for e in np.flatnonzero(against.is_flagged).tolist():
        if against.is_no_better[e]:
            finding = "is no better than random, however stable"
            is_reversed = against.wins.value[e] < 1 - _USEFUL
            advice = "Check that its scores are signed for the explained output." if is_reversed else "Do not use it."
        elif against.is_better[e]:
            finding = "is little better than random, however stable"
            advice = "Do not rely on it."
        else:
            finding = "may be no better than random"
            advice = "More inputs would tell."
        record = f"it beats {against.wins.value[e]:.0%} of random rankings on {count(against.counts[e], 'input')}"
        sentences.append(f"{estimates.settings.explainers[e]} {finding}: {record}. {advice}")
    return sentences


def _wilson(shares: np.ndarray, counts: np.ndarray) -> Mean:
    """Wilson's interval, for shares that vary less than coins do. Unlike a t interval, two wins prove little."""
    mean = mean_of_known(shares)
    of_a_coin = mean * (1 - mean)
    variance = mean_of_known((shares - mean) ** 2) * counts / np.maximum(counts - 1, 1)
    dispersion = np.clip(variance / np.where(of_a_coin > 0, of_a_coin, np.inf), _LEAST_DISPERSION, 1)
    pull = special.ndtri(1 - _TAIL) ** 2 * dispersion / np.maximum(counts, 1)
    centre = (mean + pull / 2) / (1 + pull)
    reach = np.sqrt(pull * of_a_coin + pull**2 / 4) / (1 + pull)
    return Mean(mean, np.minimum(centre - reach, mean), np.maximum(centre + reach, mean))


class Recommendation(NamedTuple):
    """The explainer's name, or None if none can be recommended, and why."""

    name: str | None
    reason: str


def recommend(estimates: Estimates) -> Recommendation:
    """The most faithful explainer, unless one that is as faithful is clearly steadier, or else cheaper."""
    if not is_measured(estimates):
        return _none(_why_unmeasured(estimates))
    against = AgainstRandom.of(estimates)
    if not against.counts.any():
        return _none("all rankings are equally faithful on these inputs")
    means = Mean.of(_figures(estimates, "faithfulness")).value
    order = np.argsort(-means, kind="stable").tolist()
    ranked = [e for e in order if means[e] > 0 and not against.is_flagged[e]]
    if not ranked or not against.is_promising[ranked[0]]:
        return _none(
            f"none was shown to do clearly better than random rankings on {count(against.counts.max(), 'input')}"
        )

    chosen, reason = _best(estimates, ranked, against)
    if not against.is_better[chosen]:
        reason += "; but it takes more inputs to rule out luck"
    effect = _unsteadiness(estimates)[chosen]
    if effect and effect.change.low > estimates.settings.tolerance:
        reason += "; its scores change by more than the tolerance, though"
    name = estimates.settings.explainers[chosen]
    return Recommendation(name, f"Use {name}: {reason}.")


def _best(estimates: Estimates, ranked: list[int], against: AgainstRandom) -> tuple[int, str]:
    """One of the `ranked` explainers, of which the first is the most faithful, and what speaks for it."""
    names = estimates.settings.explainers
    by_input = _figures(estimates, "faithfulness")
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
    chosen, merit = _steadiest_or_cheapest(estimates, [leader, *peers])
    leaders = listed([names[e] for e in (leader, *tied)])
    return chosen, f"{merit}, and in faithfulness {leaders} cannot be told apart {on_inputs}"


def _steadiest_or_cheapest(estimates: Estimates, peers: list[int]) -> tuple[int, str]:
    """One of `peers`, which come in the order of their faithfulness, and what speaks for it."""
    names = estimates.settings.explainers
    by_input = _change_by_input(estimates)
    changes = Mean.of(by_input).value
    steadiest = min(peers, key=lambda e: changes[e])
    excess = Mean.of(by_input - by_input[:, [steadiest]])
    # Within the tolerance, a smaller change is no merit.
    steady = [e for e in peers if changes[e] <= estimates.settings.tolerance or not excess.low[e] > 0]
    first = steady[0]
    costs = mean_of_known(estimates.cost("queries"))
    cheapest = min(steady, key=lambda e: costs[e])
    if _CHEAPER * costs[cheapest] < costs[first]:
        saving = f"{costs[cheapest]:,.0f} queries against {costs[first]:,.0f} for {names[first]}"
        return cheapest, f"it is cheaper, at {saving}"
    if len(steady) < len(peers):
        rival = next(e for e in peers if e not in steady)
        return first, f"it is steadier than {names[rival]}"
    return first, "it is not behind so far"


def _why_unmeasured(estimates: Estimates) -> str:
    if not estimates.cases:
        return "the model is constant on these inputs"
    return "this audit holds no faithfulness. Run it again, with background= for table rows"


def _none(reason: str) -> Recommendation:
    return Recommendation(None, f"No explainer is recommended: {reason}.")


def ranking(estimates: Estimates) -> pd.DataFrame:
    """One row an explainer, the most faithful first. A gap is from the first row, paired over inputs."""
    faithfulness = _figures(estimates, "faithfulness")
    order = np.argsort(-mean_of_known(faithfulness), kind="stable")
    changes = _change_by_input(estimates)
    columns = {
        "explainer": estimates.settings.explainers,
        **Mean.of(faithfulness).columns("faithfulness"),
        **_gaps(faithfulness, order[0]).columns("faithfulness_gap"),
        **AgainstRandom.of(estimates).wins.columns("beats_random"),
        **Mean(*np.transpose([one.change if one else [np.nan] * 3 for one in _unsteadiness(estimates)])).columns(
            "change"
        ),
        **_gaps(changes, order[0]).columns("change_gap"),
        "queries": mean_of_known(estimates.cost("queries")),
    }
    for measure in _BESIDE_RANDOM:
        for name in (measure, f"random_{measure}"):
            columns[name] = mean_of_known(_figures(estimates, name))
    return pd.DataFrame(columns).iloc[order].reset_index(drop=True)


def brief(estimates: Estimates) -> pd.DataFrame:
    """The main columns of `ranking` as text, each figure with its interval."""
    table = ranking(estimates)

    def cells(name: str, style: str) -> list[str]:
        return [_cell(row, style) for row in table[[name, f"{name}_low", f"{name}_high"]].to_numpy()]

    return pd.DataFrame(
        {
            "explainer": table["explainer"],
            "faithfulness": cells("faithfulness", ".3g"),
            "beats random": cells("beats_random", ".0%"),
            "queries": [_cell(np.array([count]), ",.0f") for count in table["queries"]],
        }
    )


def _cell(figure: np.ndarray, style: str) -> str:
    """A value, with the two ends of its interval if it has them."""
    value, *ends = (format(number, style) for number in figure)
    if np.isnan(figure[0]):
        return "n/a"
    return f"{value} ({' to '.join(ends)})" if ends and np.isfinite(figure).all() else value


def _gaps(by_input: np.ndarray, leader: int) -> Mean:
    gaps = Mean.of(by_input - by_input[:, [leader]])
    gaps.low[leader] = gaps.high[leader] = gaps.value[leader]
    return gaps
