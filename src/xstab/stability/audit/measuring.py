"""From one input's scores to each arm's measures."""

from collections.abc import Mapping
from itertools import pairwise

import numpy as np

from xstab.metrics.comparison import MEASURES, measure_many
from xstab.stability.audit.records import RESEED, Arm, Runs, Settings

Measures = dict[str, np.ndarray]
_NO_CHANCE = 1e-12


def measure_arms(settings: Settings, clean: np.ndarray, runs: Mapping[Arm, Runs | None]) -> dict[Arm, Measures]:
    """Each arm's mean measures for each explainer. An arm without runs changes nothing."""
    pairs = [_pairs(settings, arm, clean, own) for arm, own in runs.items()]
    before, after = (np.concatenate([pair[side] for pair in pairs], axis=1) for side in (0, 1))
    # One call for all arms, since its fixed cost is that of a hundred pairs.
    flat = measure_many(before.reshape(-1, clean.shape[2]), after.reshape(-1, clean.shape[2]), settings.k, settings.by)
    values = np.array([flat[name] for name in MEASURES]).reshape(len(MEASURES), len(clean), -1)
    ends = np.cumsum([len(weights) for _, _, weights in pairs])
    means = [
        _weighted_mean(own, weights)
        for own, (_, _, weights) in zip(np.split(values, ends[:-1], axis=2), pairs, strict=True)
    ]
    return {arm: dict(zip(MEASURES, mean, strict=True)) for arm, mean in zip(runs, means, strict=True)}


def _pairs(
    settings: Settings, arm: Arm, clean: np.ndarray, runs: Runs | None
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The scores before and after, by (explainer, pair, feature), and each pair's weight."""
    if arm.source == RESEED:
        first, second = np.array([pair for seeds in settings.draws for pair in pairwise(seeds)]).T
        return clean[:, first], clean[:, second], np.ones(len(first))
    if runs is None:
        return clean, clean, np.ones(clean.shape[1])
    # Where forced edits leave a chance that nothing changes, the clean run is compared with itself.
    units, places = np.unique(np.c_[runs.draws, runs.seeds], axis=0, return_inverse=True)
    rest = 1 - np.bincount(places.ravel(), runs.weights)
    unchanged = clean[:, units[rest > _NO_CHANCE, 1]]
    return (
        np.concatenate([clean[:, runs.seeds], unchanged], axis=1),
        np.concatenate([runs.judged(clean), unchanged], axis=1),
        np.r_[runs.weights, rest[rest > _NO_CHANCE]],
    )


def _weighted_mean(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Over the last axis, without NaN."""
    total = (~np.isnan(values) * weights).sum(axis=-1)
    return np.where(total > 0, np.nansum(values * weights, axis=-1) / np.where(total > 0, total, 1), np.nan)
