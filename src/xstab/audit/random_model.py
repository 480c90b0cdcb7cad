"""Every run asks a model that samples anew. Tell how much of a change between runs is due to anything else."""

from collections.abc import Sequence

import numpy as np

from xstab.audit.records import MODEL_SAMPLING, Arm, Record
from xstab.noise.sources.sampling import beyond_sampling


def own_shares(
    records: Sequence[Record], squared: np.ndarray, n_pairs: int, asked_again: np.ndarray | float = 1.0
) -> np.ndarray:
    """`beyond_sampling` by (share or limit, explainer), for squared changes by (explainer, input)."""
    repeats = [_with_one_seed(record) for record in records]
    excesses = [
        beyond_sampling(np.nan_to_num(own), n_pairs, [runs[e] for runs in repeats], asked_again)
        for e, own in enumerate(squared)
    ]
    return np.transpose(excesses)


def seeds_own(records: Sequence[Record]) -> np.ndarray | None:
    """`own_shares` of the change under a new seed, or None if the model does not sample."""
    if not records or Arm(MODEL_SAMPLING) not in records[0].outcomes:
        return None
    variances = [np.nan_to_num(record.clean).var(axis=1, ddof=1).sum(axis=1) for record in records]
    return own_shares(records, 2 * np.transpose(variances), n_pairs=records[0].clean.shape[1] - 1)


def _with_one_seed(record: Record) -> np.ndarray:
    """The scores of all runs with the first seed, by (explainer, run, feature)."""
    again = record.outcomes[Arm(MODEL_SAMPLING)].runs
    assert again is not None
    return np.nan_to_num(np.concatenate([record.clean[:, :1], again.scores], axis=1))
