"""Each source's perturbed explanations beside the clean ones."""

from collections import defaultdict
from collections.abc import Sequence
from functools import cache
from itertools import pairwise

import numpy as np

from xstab.audit.evidence import Evidence
from xstab.audit.records import BACKGROUND, INPUT, RESEED, RETRAINING, Arm, Record, Runs, Settings
from xstab.metrics.pooling import Comparisons, compare

_USUAL_ORDER = (RESEED, BACKGROUND, INPUT, RETRAINING)
# Inputs compared in one call: enough to hide its fixed cost, and few enough to keep the memory flat.
_INPUTS_AT_ONCE = 200


def source_arms(evidence: Evidence) -> list[Arm]:
    """One arm for each source that was tested. That of the input noise is at the verdict's level."""
    arms = {RESEED: Arm(RESEED), **{note.name: Arm(note.name) for note in evidence.settings.sources}}
    if evidence.level and any(record.perturbed is not False for record in evidence.varying):
        arms[INPUT] = evidence.verdict_arm
    return [arms[name] for name in dict.fromkeys([*_USUAL_ORDER, *arms]) if name in arms]


def runs_of(record: Record, arm: Arm) -> Runs | None:
    """The perturbed explanations, if this input has any. Those of a new seed are other clean ones."""
    if arm.source != RESEED:
        return record.outcomes[arm].runs if arm in record.outcomes else None
    _, n_seeds, n_features = record.clean.shape
    seeds, next_seeds = _pairs_of_seeds(n_seeds)
    unedited = np.zeros((len(seeds), n_features), bool)
    return Runs(record.clean[:, next_seeds], seeds, np.arange(len(seeds)), np.ones(len(seeds)), unedited)


@cache
def _pairs_of_seeds(n_seeds: int) -> np.ndarray:
    """By (side, pair): neighbours among the seeds that share a draw."""
    groups = np.array_split(np.arange(n_seeds), max(n_seeds // 2, 1))
    return np.array([pair for group in groups for pair in pairwise(group)] or [(0, 0)]).T


def run_shares(runs: Runs) -> np.ndarray:
    """Each run's share of the mean of its draw. What a draw's shares lack of 1 is the chance of no edit."""
    was_run = np.zeros((runs.draws.max() + 1, runs.seeds.max() + 1), bool)
    was_run[runs.draws, runs.seeds] = True
    return runs.weights / was_run.sum(axis=1)[runs.draws]


def by_draw(evidence: Evidence, arm: Arm, kept: np.ndarray | None = None) -> Comparisons:
    """Means by (explainer, input, draw), with NaN where nothing could be compared.

    `kept` scales each explainer's differences from the clean scores.
    """
    records = evidence.varying
    found = {i: runs for i, record in enumerate(records) if (runs := runs_of(record, arm)) and len(runs.seeds)}
    n_draws = 1 + max((runs.draws.max() for runs in found.values()), default=0)
    table = np.full((len(Comparisons._fields), len(evidence.settings.explainers), len(records), n_draws), np.nan)
    by_width: dict[int, list[int]] = defaultdict(list)
    for i in found:
        by_width[len(records[i].features)].append(i)
    for inputs in by_width.values():
        for start in range(0, len(inputs), _INPUTS_AT_ONCE):
            chosen = inputs[start : start + _INPUTS_AT_ONCE]
            pairs = [(records[i].clean, found[i]) for i in chosen]
            table[:, :, chosen] = _compared(pairs, n_draws, evidence.settings, kept)
    return Comparisons(*table)


def _compared(
    pairs: Sequence[tuple[np.ndarray, Runs]], n_draws: int, settings: Settings, kept: np.ndarray | None
) -> Comparisons:
    """`by_draw` for the clean scores and the runs of inputs that have equally many features."""
    before = np.concatenate([clean[:, runs.seeds] for clean, runs in pairs], axis=1)
    after = np.concatenate([runs.judged(clean) for clean, runs in pairs], axis=1)
    if kept is not None:
        after = before + kept[:, None, None] * (after - before)
    each = compare(before, after, settings.k, settings.by)
    shares = np.concatenate([run_shares(runs) for _, runs in pairs])
    cells = np.concatenate([i * n_draws + runs.draws for i, (_, runs) in enumerate(pairs)])

    def sums(values: np.ndarray) -> np.ndarray:
        return np.reshape([np.bincount(cells, row, len(pairs) * n_draws) for row in values], (-1, len(pairs), n_draws))

    def mean(values: np.ndarray) -> np.ndarray:
        with np.errstate(invalid="ignore"):
            return sums(np.nan_to_num(values) * shares) / sums(~np.isnan(values) * shares)

    # Without an edit nothing changes, and the scores keep their size.
    chance = sums(shares[None])
    return Comparisons(
        squared_change=chance * mean(each.squared_change),
        squared_size=mean(each.squared_size),
        top_k_overlap=1 - chance * mean(1 - each.top_k_overlap),
        top_k_changed=chance * mean(each.top_k_changed),
    )
