"""The global ranking of the features, with an interval for each rank.

An interval holds two others. In the first, a feature's best rank is one more than the number of features that surely
matter more over all inputs, and its worst likewise (as in Mogstad and others, 2024). Unlike resampled ranks, that
holds when features nearly tie. The second holds the ranks that it would take under one more fit and background.
"""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from scipy import special

from xstab._utils.seeds import stream
from xstab.audit.evidence import Evidence
from xstab.audit.records import Arm, Record, mean_of_known
from xstab.audit.review.comparisons import run_shares, runs_of
from xstab.audit.review.words import view_of

_TAIL = 0.025
# Enough that a limit seldom moves by a rank with the seed.
_SIMULATIONS = 1000
_STREAM = 0x4A4B
# Features compared with all others at once. A vocabulary has too many for a square matrix.
_BLOCK = 256
# Smaller differences, relative to the largest importance, are round-off.
_ROUND_OFF = 1e-12
# One or two other models are a comparison rather than a sample, and their own t would leave every rank open.
_FEWEST_DOF = 3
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
        limits = [(ranks, ranks), _limits_over_inputs(sizes)]
        if shifts := list(_shifts(evidence, e, places, len(names))):
            limits.append(_limits_over_draws(sizes, shifts, stream(evidence.settings.seed, _STREAM)))
        lows, highs = zip(*limits, strict=True)
        columns = explainer, names, means, ranks, np.min(lows, axis=0), np.max(highs, axis=0)
        frames.append(pd.DataFrame(dict(zip(_COLUMNS, columns, strict=True))).sort_values("rank", kind="stable"))
    return pd.concat(frames, ignore_index=True)


def has_common_features(evidence: Evidence) -> bool:
    """Whether several inputs have features of the same meaning, as columns are, so that one ranking sums them up."""
    records = evidence.varying
    if len(records) < 2 or not view_of(records[0]).lists_scores:
        return False
    return all(record.features == records[0].features for record in records)


def _limits_over_inputs(sizes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The best and the worst rank of each column's mean, by paired t tests with Bonferroni's correction."""
    n_inputs, n_features = sizes.shape
    means = sizes.mean(axis=0)
    errors = _errors(sizes)
    variances = np.sum(errors**2, axis=0)
    t = special.stdtrit(max(n_inputs - 1, 1), 1 - _TAIL / max(n_features - 1, 1))
    above = []
    below = []
    for start in range(0, n_features, _BLOCK):
        block = slice(start, start + _BLOCK)
        leads = means - means[block, None]
        of_leads = variances[block, None] + variances - 2 * errors[:, block].T @ errors
        margins = t * np.sqrt(of_leads.clip(min=0)) + _ROUND_OFF * means.max()
        above.append((leads > margins).sum(axis=1))
        below.append((leads < -margins).sum(axis=1))
    return 1 + np.concatenate(above), n_features - np.concatenate(below)


def _limits_over_draws(
    sizes: np.ndarray, shifts: list[np.ndarray], rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """The ranks under one more draw of each source, since the model in use is one such draw.

    Each of `shifts` is by (draw, feature): how far a draw that all inputs share moves the means.
    """

    def simulated(terms: np.ndarray, dof: int) -> np.ndarray:
        """From a t distribution whose scale matrix is the product of `terms` with itself."""
        normal = rng.standard_normal((_SIMULATIONS, len(terms))) @ terms
        return normal / np.sqrt(rng.chisquare(dof, (_SIMULATIONS, 1)) / dof)

    means = sizes.mean(axis=0)
    # Larger importances vary more, and their roots about equally. The order is the same.
    roots = np.sqrt((means + simulated(_errors(sizes), max(len(sizes) - 1, 1))).clip(min=0))
    for shift in shifts:
        drawn = (means + shift).clip(min=0)
        totals = drawn.sum(axis=1, keepdims=True)
        drawn *= means.sum() / np.where(totals > 0, totals, 1)  # Growth of all scores alike changes no rank.
        roots += simulated((np.sqrt(drawn) - np.sqrt(means)) / np.sqrt(len(shift)), max(len(shift), _FEWEST_DOF))
    ranks = 1 + np.argsort(-roots, axis=1).argsort(axis=1)
    return np.quantile(ranks, _TAIL, axis=0, method="lower"), np.quantile(ranks, 1 - _TAIL, axis=0, method="higher")


def _errors(sizes: np.ndarray) -> np.ndarray:
    """Terms whose products give the covariance of the means. One input is the subject, not a sample, and has none."""
    n_inputs = len(sizes)
    return (sizes - sizes.mean(axis=0)) / np.sqrt(n_inputs * max(n_inputs - 1, 1))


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
    growth = _size(runs.judged(record.clean)[e]) - _size(record.clean[e, runs.seeds])
    in_draw = runs.draws[:, None] == np.arange(runs.draws.max() + 1)
    return growth.T @ (in_draw * run_shares(runs)[:, None])


def _size(scores: np.ndarray) -> np.ndarray:
    return np.abs(np.nan_to_num(scores))
