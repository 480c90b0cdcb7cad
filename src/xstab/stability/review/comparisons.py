"""Each source's perturbed explanations beside the clean ones."""

from itertools import pairwise

import numpy as np

from xstab.metrics.pooling import Comparisons, compare
from xstab.stability.audit.evidence import Evidence
from xstab.stability.audit.records import BACKGROUND, INPUT, RESEED, RETRAINING, Arm, Record, Runs, Settings

_USUAL_ORDER = (RESEED, BACKGROUND, INPUT, RETRAINING)


def source_arms(evidence: Evidence) -> list[Arm]:
    """One arm for each source that was tested. That of the input noise is at the verdict's level."""
    arms = {RESEED: Arm(RESEED), **{note.name: Arm(note.name) for note in evidence.settings.sources}}
    if evidence.level and any(record.perturbed is not False for record in evidence.varying):
        arms[INPUT] = Arm(INPUT, evidence.level)
    return [arms[name] for name in dict.fromkeys([*_USUAL_ORDER, *arms]) if name in arms]


def runs_of(record: Record, arm: Arm) -> Runs | None:
    """The perturbed explanations, if this input has any. Those of a new seed are other clean ones."""
    if arm.source != RESEED:
        return record.outcomes[arm].runs if arm in record.outcomes else None
    _, n_seeds, n_features = record.clean.shape
    groups = np.array_split(np.arange(n_seeds), max(n_seeds // 2, 1))
    seeds, next_seeds = np.array([pair for group in groups for pair in pairwise(group)] or [(0, 0)]).T
    unedited = np.zeros((len(seeds), n_features), bool)
    return Runs(record.clean[:, next_seeds], seeds, np.arange(len(seeds)), np.ones(len(seeds)), unedited)


def run_shares(runs: Runs) -> np.ndarray:
    """By (run, draw): each run's share of the mean of its draw. What a column lacks of 1 is the chance of no edit."""
    in_draw = runs.draws[:, None] == np.arange(runs.draws.max() + 1)
    first_of_seed = np.unique(np.column_stack([runs.draws, runs.seeds]), axis=0, return_index=True)[1]
    n_seeds = in_draw[first_of_seed].sum(axis=0)
    return in_draw * runs.weights[:, None] / np.maximum(n_seeds, 1)


def by_draw(record: Record, runs: Runs, settings: Settings, kept: np.ndarray | None = None) -> Comparisons:
    """Means by (explainer, draw). `kept` scales each explainer's differences from the clean scores."""
    before = record.clean[:, runs.seeds]
    after = runs.judged(record.clean)
    if kept is not None:
        after = before + kept[:, None, None] * (after - before)
    each = compare(before, after, settings.k, settings.by)
    shares = run_shares(runs)
    return Comparisons(
        squared_change=_mean(each.squared_change, shares),
        squared_size=_mean(each.squared_size, (shares > 0) / np.maximum((shares > 0).sum(axis=0), 1)),
        top_k_overlap=1 - _mean(1 - each.top_k_overlap, shares),
        top_k_changed=_mean(each.top_k_changed, shares),
    )


def _mean(values: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """From (explainer, run) to (explainer, draw). NaN for a draw in which nothing could be compared."""
    known = ~np.isnan(values)
    with np.errstate(invalid="ignore"):
        return np.nan_to_num(values) @ shares * (shares.sum(axis=0) / (known @ shares))


def stacked(evidence: Evidence, arm: Arm, kept: np.ndarray | None = None) -> np.ndarray:
    """`by_draw` for every input, by (quantity, explainer, input, draw). NaN where an input lacks a draw."""
    found = {
        i: np.array(by_draw(record, runs, evidence.settings, kept))
        for i, record in enumerate(evidence.varying)
        if (runs := runs_of(record, arm)) is not None and len(runs.seeds)
    }
    n_draws = max((own.shape[-1] for own in found.values()), default=1)
    shape = len(Comparisons._fields), len(evidence.settings.explainers), len(evidence.varying), n_draws
    table = np.full(shape, np.nan)
    for i, own in found.items():
        table[:, :, i, : own.shape[-1]] = own
    return table
