"""From the inputs' scores to each arm's measures."""

from collections.abc import Mapping, Sequence
from itertools import groupby, pairwise
from typing import NamedTuple

import numpy as np

from xstab.audit.records import RESEED, Arm, Runs, Settings
from xstab.metrics.comparison import MEASURES, measure_many

Measures = dict[str, np.ndarray]
_NO_CHANCE = 1e-12


class Scores(NamedTuple):
    """One input's. An arm without runs changes nothing."""

    clean: np.ndarray
    runs: Mapping[Arm, Runs | None]


class _Pairs(NamedTuple):
    before: np.ndarray  # (explainer, pair, feature)
    after: np.ndarray
    weights: np.ndarray  # (pair,)


def measure_arms(settings: Settings, inputs: Sequence[Scores]) -> list[dict[Arm, Measures]]:
    """For each input, each arm's mean measures for each explainer."""
    pairs = [_pairs(settings, arm, clean, own) for clean, runs in inputs for arm, own in runs.items()]
    # As few calls as the widths allow, since the fixed cost of one is that of a hundred pairs.
    equally_wide = groupby(pairs, lambda own: own.before.shape[2])
    means = (mean for _, group in equally_wide for mean in _means(settings, list(group)))
    return [{arm: dict(zip(MEASURES, next(means), strict=True)) for arm in runs} for _, runs in inputs]


def _means(settings: Settings, pairs: Sequence[_Pairs]) -> list[np.ndarray]:
    """Each by (measure, explainer)."""
    before = np.concatenate([own.before for own in pairs], axis=1)
    after = np.concatenate([own.after for own in pairs], axis=1)
    is_reached = ~np.isnan(after).all(axis=2)
    found = measure_many(before[is_reached], after[is_reached], settings.k, settings.by)
    values = np.full((len(MEASURES), *is_reached.shape), np.nan)
    values[:, is_reached] = [found[name] for name in MEASURES]
    ends = np.cumsum([len(own.weights) for own in pairs])
    parts = np.split(values, ends[:-1], axis=2)
    return [_weighted_mean(part, own.weights) for part, own in zip(parts, pairs, strict=True)]


def _pairs(settings: Settings, arm: Arm, clean: np.ndarray, runs: Runs | None) -> _Pairs:
    if arm.source == RESEED:
        first, second = np.array([pair for seeds in settings.draws for pair in pairwise(seeds)]).T
        return _Pairs(clean[:, first], clean[:, second], np.ones(len(first)))
    if runs is None:
        return _Pairs(clean, clean, np.ones(clean.shape[1]))
    edits = _Pairs(clean[:, runs.seeds], runs.judged(clean), runs.weights)
    if (runs.weights == 1).all():
        return edits
    # Where forced edits leave a chance that nothing changes, the clean run is compared with itself.
    n_seeds = clean.shape[1]
    units, places = np.unique(runs.draws * n_seeds + runs.seeds, return_inverse=True)
    rest = 1 - np.bincount(places, runs.weights)
    is_left = rest > _NO_CHANCE
    unchanged = clean[:, units[is_left] % n_seeds]
    return _Pairs(
        np.concatenate([edits.before, unchanged], axis=1),
        np.concatenate([edits.after, unchanged], axis=1),
        np.concatenate([edits.weights, rest[is_left]]),
    )


def _weighted_mean(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Over the last axis, without NaN."""
    total = (~np.isnan(values) * weights).sum(axis=-1)
    return np.where(total > 0, np.nansum(values * weights, axis=-1) / np.where(total > 0, total, 1), np.nan)
