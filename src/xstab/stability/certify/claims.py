"""What an estimate proves about the top k, and what its masks could have missed."""

from typing import NamedTuple

import numpy as np
from scipy import special

from xstab.explainers.protocol import Estimate

# Gaps below this share of the largest score are a float32 model's rounding, not an order.
_TIE = 1e-6
_N_RULES = 500  # Of each kind, which gives the chance of a hit to about 1%.
_MAX_RULE_FEATURES = 20
_MAX_MASKS = 2**16  # Leaving out later ones only overstates the blind spot.


class Claims(NamedTuple):
    """Which features are surely in the top k, and which surely out."""

    inside: np.ndarray
    outside: np.ndarray

    @property
    def are_complete(self) -> bool:
        return bool((self.inside | self.outside).all())


def claims_of(estimate: Estimate, k: int, by: str, risk: float) -> Claims:
    """A feature is in by surely beating all but k - 1 others, and out by surely losing to k.

    A false claim needs a wrong order between one of the true top k and one of the rest, so the risk is
    divided among k (d - k) one-sided tests.
    """
    values = estimate.values
    d = len(values)
    covariance = estimate.factor @ estimate.factor.T
    variances = covariance.diagonal()[:, None] + covariance.diagonal()
    signs = (1, -1) if by == "magnitude" else (1,)
    n_tests = max(k * (d - k), 1) * len(signs)
    reach = -special.stdtrit(min(estimate.dof, 1e9), risk / n_tests)
    own = np.sign(values)[:, None] if by == "magnitude" else 1
    beats = np.ones((d, d), bool)
    for sign in signs:  # |a| > |b| when a, made positive, exceeds both b and -b.
        error = np.sqrt((variances - 2 * own * sign * covariance).clip(min=0))
        beats &= own * values[:, None] - sign * values > reach * error + _TIE * np.abs(values).max()
    return Claims(inside=beats.sum(axis=1) >= d - k, outside=beats.sum(axis=0) >= k)


def blind_spot(masks: np.ndarray, chance: float, rng: np.random.Generator) -> float:
    """The rarest kind of rule that the masks hit with at least this chance, as the share of masks on which it fires.

    A rule on m features asks that each be kept or removed, so it fires on 1 mask in ``2 ** m``. Random rules are
    tried on the masks themselves, which suits any way of choosing them.
    """
    d = masks.shape[1]
    order = min(d, _MAX_RULE_FEATURES)
    removed = np.packbits(~masks[:_MAX_MASKS].T, axis=1)
    kept = np.packbits(masks[:_MAX_MASKS].T, axis=1)
    chosen = rng.random((_N_RULES, d)).argsort(axis=1)[:, :order]
    # Rules that keep all their features, that remove all, and that do so in turn.
    firing = np.full((3, _N_RULES, kept.shape[1]), 255, np.uint8)
    for m, features in enumerate(chosen.T):
        firing[0] &= kept[features]
        firing[1] &= removed[features]
        firing[2] &= removed[features] if m % 2 else kept[features]
        if firing.any(axis=2).mean(axis=1).min() < chance:
            return 0.5**m
    return 0.5**order
