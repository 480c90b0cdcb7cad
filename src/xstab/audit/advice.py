"""What would meet the tolerance: how many samples, background rows, inputs or refits, and how much noise."""

import math
from typing import NamedTuple

import numpy as np

from xstab.audit.estimate import Effect, Estimates
from xstab.audit.records import BACKGROUND, INPUT, MODEL, MODEL_SAMPLING, RESEED, Condition
from xstab.audit.verdict import Judge
from xstab.explainers.design import largest_budget

# Advice aims at this fraction of the tolerated squared change, so that the next audit's whole interval is within it.
_AIM = 1 / 3
# Sampling error inflates the size of the scores. This floor keeps pure noise from asking for infinity.
_LEAST_SIGNAL = 0.05
# A part of the interval that is less than this share of what can be afforded needs no more evidence.
_NEGLIGIBLE = 0.5
# How far beyond the strongest level tried the curve is extended. Past that, nothing is known.
_REACH = 4.0


class Samples(NamedTuple):
    """What an explainer needs for two of its runs to agree within the tolerance."""

    #: How many times its present samples.
    factor: float
    #: NaN if it has no budget.
    n_samples: float
    #: The most that it takes.
    most: int


def samples_needed(judge: Judge, e: int) -> Samples | None:
    """None if its sampling is no trouble. The squared sampling error falls as 1 / samples."""
    estimates = judge.estimates
    settings = estimates.settings
    effects = {effect.source: effect for effect in estimates.overall if effect.explainer == e}
    reseed = effects.get(RESEED)
    # Beside a model that answers at random, a smaller change under a new seed may be all the model's.
    by_model = effects[MODEL_SAMPLING].change.value if MODEL_SAMPLING in effects else 0
    if reseed is None or (reseed.change.value <= by_model and not judge.is_beyond(reseed)):
        return None
    noise = effects.get(INPUT)
    shares = judge.shares(e, settings.level)
    is_amplified = noise and judge.is_beyond(noise) and judge.whose(noise, settings.level) != MODEL
    is_amplified = is_amplified and shares.sampling > shares.method
    if judge.is_within(reseed) and not is_amplified:
        return None
    squared = np.nan_to_num(estimates.by_input(Condition(RESEED)).squared_change[:, e])
    size = estimates.sizes[:, e].sum()
    signal = max(size - squared.sum() / 2, _LEAST_SIGNAL * size)
    # With the seed held fixed, the sampling errors of two runs add up to at most twice a new seed's square.
    factors = (2 if is_amplified else 1) * squared / (_AIM * settings.tolerance**2 * signal)
    factor = max(factors.sum(), 2.0)
    widest = int(estimates.widths.max())
    n_samples = factor * np.average(estimates.cost("samples")[:, e], weights=factors.clip(min=0))
    if np.isfinite(n_samples):
        n_samples = min(rounded_up(n_samples), 2**widest) if settings.enumerates[e] else rounded_up(n_samples)
    most = settings.most_samples[e] if settings.most_samples else largest_budget(widest)
    return Samples(factor, n_samples, most)


def background_rows(judge: Judge) -> int | None:
    """The rows at which two backgrounds would surely agree within the tolerance, if the present ones may not."""
    settings = judge.estimates.settings
    effects = [effect for effect in judge.estimates.overall if effect.source == BACKGROUND]
    changes = [effect.change.value for effect in effects if not judge.is_within(effect)]
    if not changes or not np.isfinite(changes).all():
        return None
    return rounded_up(settings.n_background * max((max(changes) / settings.tolerance) ** 2 / _AIM, 2))


class Evidence(NamedTuple):
    """How many times the inputs, and the draws, would settle an effect. 1 says that there are enough."""

    inputs: float
    draws: float


def evidence_needed(judge: Judge, effect: Effect) -> Evidence:
    times = max(judge.times_more(effect), 2.0)
    if effect.n_inputs == 1:
        return Evidence(1, times)
    over_inputs = judge.estimates.effect(effect.explainer, effect.condition, fixes_draws=True) or effect
    for_inputs = judge.times_more(over_inputs)
    wants_draws = over_inputs != effect and not times - for_inputs < _NEGLIGIBLE
    return Evidence(times if for_inputs >= _NEGLIGIBLE or not wants_draws else 1, times if wants_draws else 1)


def rounded_up(number: float) -> int:
    """To two significant digits."""
    step = 10 ** max(int(math.log10(number)) - 1, 0)
    return math.ceil(number / step) * step


class Radius(NamedTuple):
    estimate: float
    low: float
    high: float


def radius(estimates: Estimates) -> Radius:
    """The input level at which the change reaches the tolerance, for the explainer that gets there first."""
    settings = estimates.settings
    radii = []
    for e in estimates.explainers:
        effects = [estimates.effect(e, Condition(INPUT, level)) for level in settings.input_levels if level]
        reseed = estimates.effect(e, Condition(RESEED))
        if reseed is None or not any(effects):
            return Radius(np.nan, np.nan, np.nan)
        levels = np.array([effect.condition.level for effect in effects if effect])
        value, low, high = np.transpose([effect.change for effect in effects if effect]) / settings.tolerance
        found = [_crossing(levels, changes, 1 / settings.level_power) for changes in (value, high, low)]
        found[1] = found[1] if np.isfinite(found[1]) else levels[-1]
        is_beyond = np.array([reseed.change.value, reseed.change.high, reseed.change.low]) > settings.tolerance
        radii.append(np.where(is_beyond, 0.0, found))
    estimate, low, high = np.min(radii, axis=0).tolist()
    return Radius(estimate, min(low, estimate), max(high, estimate))


def _crossing(levels: np.ndarray, changes: np.ndarray, exponent: float) -> float:
    """Where `changes` first reach 1, along straight lines on a log-log scale."""
    beyond = np.flatnonzero(changes >= 1)
    # The segment that crosses, or else the nearest one.
    upper = int(beyond[0]) if len(beyond) else len(levels) - 1
    pair = [max(upper - 1, 0), min(max(upper, 1), len(levels) - 1)]
    below, above = changes[pair]
    if 0 < below < above < np.inf:
        measured = np.log(above / below) / np.log(levels[pair[1]] / levels[pair[0]])
        # Outside the levels tried, the slope stays between a smooth model's and that of a model that jumps.
        exponent = measured if upper > 0 and len(beyond) else float(np.clip(measured, exponent / 2, exponent))
    if changes[upper] <= 0:
        return np.inf
    level = float(levels[upper] * changes[upper] ** (-1 / exponent))
    if upper > 0:
        level = max(level, float(levels[upper - 1]))
    return level if level <= _REACH * levels[-1] else np.inf
