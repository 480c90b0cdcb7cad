"""The units of scores: what their sum reveals of them, and what to say where two sides differ."""

import numpy as np
from scipy import special

from xstab.metrics.scores import Scores

PROBABILITY = "probability"
LOG_ODDS = "log-odds"
SLOPES = "slope per standard deviation"

#: How near a sum of scores in 32 bits comes to the probability that it stands for.
ROUNDING = 1e-4


def identified(total: float, probability: float) -> tuple[str | None, bool]:
    """The scale on which a baseline and its scores add up to the `probability` of a class, or to the opposite one's.

    The second answer says if it is the opposite one's. The scale is None if no one reading fits, as for another model.
    """
    readings = np.array([total, special.expit(total)])
    fits = np.abs(readings - np.array([[probability], [1 - probability]])) < ROUNDING
    is_own, is_opposite = fits.any(axis=1)
    if is_own == is_opposite:
        return None, False
    return PROBABILITY if fits[:, 0].any() else LOG_ODDS, bool(is_opposite)


def could_be_probabilities(totals: np.ndarray | float) -> bool:
    """False also where a total is unknown."""
    return bool(np.all(np.abs(totals - 0.5) <= 0.5 + ROUNDING))


def notes_on(a: Scores, b: Scores) -> list[str]:
    """What to tell the user if the two sides are in different units."""
    if (a.scale == SLOPES) != (b.scale == SLOPES):
        return [
            "One side holds lime's slopes (discretize_continuous=False): how the output moves as a column grows. "
            "They are not contributions of this row's values, and may have the opposite sign."
        ]
    consequence = "so differences in size mean little. Rankings can still be compared."
    if a.scale and b.scale and a.scale != b.scale:
        return [f"The scales differ, {a.scale} against {b.scale}, {consequence}"]
    for own, other in ((a, b), (b, a)):
        is_beyond = np.isfinite(other.total) and not could_be_probabilities(other.total)
        if own.scale == PROBABILITY and not other.scale and is_beyond:
            return [f"The scales differ: one side is in probability and the other, perhaps, in log-odds, {consequence}"]
    return []
