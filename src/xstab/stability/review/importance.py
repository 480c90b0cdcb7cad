"""The global ranking of the features, with an interval for each rank.

A feature's best rank is one more than the number of features that surely matter more, and its worst likewise (as in
Mogstad and others, 2024). "Surely" is a paired t test with Holm's correction. Unlike resampled ranks, this holds when
features nearly tie.
"""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from scipy import special

from xstab.stability.audit.evidence import Evidence
from xstab.stability.audit.records import Arm, Record, mean_of_known
from xstab.stability.review.comparisons import run_shares, runs_of

_RISK = 0.05
# Features compared with all others at once. A vocabulary has too many for a square matrix.
_BLOCK = 256
# Smaller differences, relative to the largest importance, are round-off.
_ROUND_OFF = 1e-12
# Degrees of freedom at which t is normal. Old versions of scipy do not take infinity.
_MANY = 1e9
_COLUMNS = ["explainer", "feature", "importance", "rank", "rank_low", "rank_high"]


def importance(evidence: Evidence) -> pd.DataFrame:
    """Features are matched by name. One that an input lacks scores 0 there, and repeats are summed."""
    records = evidence.varying
    if not records:
        return pd.DataFrame(columns=_COLUMNS)
    names = pd.Index(list(dict.fromkeys(name for record in records for name in record.features)), dtype=object)
    places = [names.get_indexer(list(record.features)) for record in records]
    frames = []
    for e, explainer in enumerate(evidence.settings.explainers):
        sizes = np.array(
            [
                np.bincount(own, _size(mean_of_known(record.clean[e])), len(names))
                for record, own in zip(records, places, strict=True)
            ]
        )
        means = sizes.mean(axis=0)
        ranks = pd.Series(means).rank(method="min", ascending=False).to_numpy(int)
        low, high = rank_limits(sizes, list(_shifts(evidence, e, places, len(names))))
        columns = explainer, names, means, ranks, np.minimum(low, ranks), np.maximum(high, ranks)
        frames.append(pd.DataFrame(dict(zip(_COLUMNS, columns, strict=True))).sort_values("rank", kind="stable"))
    return pd.concat(frames, ignore_index=True)


def rank_limits(sizes: np.ndarray, shifts: list[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """The best and the worst rank of each column's mean.

    `sizes` is by (input, feature). Each of `shifts` is by (draw, feature): how far a shared draw moves the means.
    """
    n_inputs, n_features = sizes.shape
    means = sizes.mean(axis=0)
    # One input is the subject, not a sample. The variance of a difference of means is that of two columns of `errors`.
    dof = n_inputs - 1 or np.inf
    of_inputs = (sizes - means) / np.sqrt(n_inputs * dof)
    # A source adds the variance of one more draw, not that of their mean: the model in use is one such draw.
    errors = np.vstack([of_inputs, *(shift / np.sqrt(len(shift)) for shift in shifts)])
    variances = np.sum(errors**2, axis=0)
    rivals_left = np.arange(n_features - 1, 0, -1)
    # The last place in each row is a feature's comparison with itself.
    holm = np.append(special.stdtrit(min(dof, _MANY), 1 - _RISK / 2 / rivals_left), np.inf)
    floor = _ROUND_OFF * means.max() or 1.0
    above, below = [], []
    for start in range(0, n_features, _BLOCK):
        block = slice(start, start + _BLOCK)
        spreads = variances[block, None] + variances - 2 * errors[:, block].T @ errors
        t = (means - means[block, None]) / np.sqrt(spreads.clip(min=floor**2))
        t = np.take_along_axis(t, np.argsort(-np.abs(t), axis=1), axis=1)
        is_sure = np.logical_and.accumulate(np.abs(t) > holm, axis=1)
        above.append((is_sure & (t > 0)).sum(axis=1))
        below.append((is_sure & (t < 0)).sum(axis=1))
    return 1 + np.concatenate(above), n_features - np.concatenate(below)


def _shifts(evidence: Evidence, e: int, places: list[np.ndarray], n_names: int) -> Iterator[np.ndarray]:
    """For each source whose draws all inputs share, the change in importance by (draw, feature)."""
    for note in evidence.settings.sources:
        if not note.shares_draws:
            continue
        each = [_shift(record, Arm(note.name), e) for record in evidence.varying]
        total = np.zeros((n_names, max(shift.shape[1] for shift in each)))
        for shift, own in zip(each, places, strict=True):
            np.add.at(total[:, : shift.shape[1]], own, shift)
        if total.size:
            yield total.T / len(each)


def _shift(record: Record, arm: Arm, e: int) -> np.ndarray:
    """By (feature, draw)."""
    runs = runs_of(record, arm)
    if runs is None or np.isnan(runs.scores[e]).all():
        return np.zeros((len(record.features), 0))
    return (_size(runs.judged(record.clean)[e]) - _size(record.clean[e, runs.seeds])).T @ run_shares(runs)


def _size(scores: np.ndarray) -> np.ndarray:
    return np.abs(np.nan_to_num(scores))
