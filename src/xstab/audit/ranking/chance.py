"""Whether an explainer ranks features better than chance does."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from scipy import special

from xstab.audit.ranking.means import TAIL, Mean, figures
from xstab.audit.records import mean_of_known
from xstab.display.words import count

if TYPE_CHECKING:
    from xstab.audit.evidence import Evidence

_CHANCE = 0.5
# An explainer that is any use beats this share of random rankings. Shapley values beat nearly all.
_USEFUL = 0.8
# Short of proof, an explainer is doubted once it is nearer to chance than to useful on a few inputs.
_DOUBTFUL = (_CHANCE + _USEFUL) / 2
_FEWEST_TO_DOUBT = 4
# A random ranking's share of wins over m others and their reverses has the variance (2m + 1) / 24m.
# With the fewest that an audit takes, two, that is this fraction of a fair coin's.
_LEAST_DISPERSION = 5 / 12


class AgainstRandom(NamedTuple):
    """For each explainer, the share of random rankings that it beats, and on how many inputs the order matters."""

    wins: Mean
    counts: np.ndarray

    @classmethod
    def of(cls, evidence: Evidence) -> AgainstRandom:
        shares = figures(evidence, "beats_random")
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
        return self.is_no_better | ((self.wins.value < _DOUBTFUL) & (self.counts >= _FEWEST_TO_DOUBT))


def flagged(evidence: Evidence) -> list[str]:
    """The names of the explainers that `flags` warns of."""
    is_flagged = AgainstRandom.of(evidence).is_flagged
    return [name for e, name in enumerate(evidence.settings.explainers) if is_flagged[e]]


def no_better_than_random(evidence: Evidence) -> list[str]:
    """Those of the `flagged` explainers about which there is no doubt."""
    is_no_better = AgainstRandom.of(evidence).is_no_better
    return [name for e, name in enumerate(evidence.settings.explainers) if is_no_better[e]]


def flags(evidence: Evidence) -> list[str]:
    """A sentence for each explainer that ranks features no better than chance does, or hardly."""
    against = AgainstRandom.of(evidence)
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
        sentences.append(f"{evidence.settings.explainers[e]} {finding}: {record}. {advice}")
    return sentences


def _wilson(shares: np.ndarray, counts: np.ndarray) -> Mean:
    """Wilson's interval, for shares that vary less than coins do. Unlike a t interval, two wins prove little."""
    mean = mean_of_known(shares)
    of_a_coin = mean * (1 - mean)
    variance = mean_of_known((shares - mean) ** 2) * counts / np.maximum(counts - 1, 1)
    dispersion = np.clip(variance / np.where(of_a_coin > 0, of_a_coin, np.inf), _LEAST_DISPERSION, 1)
    pull = special.ndtri(1 - TAIL) ** 2 * dispersion / np.maximum(counts, 1)
    centre = (mean + pull / 2) / (1 + pull)
    reach = np.sqrt(pull * of_a_coin + pull**2 / 4) / (1 + pull)
    return Mean(mean, np.minimum(centre - reach, mean), np.maximum(centre + reach, mean))
