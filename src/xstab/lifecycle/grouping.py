"""Related columns whose scores trade places between fits, and which are therefore steadier as one reason."""

from collections.abc import Iterator
from functools import cache
from itertools import islice, product

import numpy as np
import pandas as pd
from scipy.stats import contingency

from xstab._utils.tables import Table
from xstab.features import Groups
from xstab.lifecycle.trials import Change, Trial

_LARGEST_GROUP = 3  # A reason must still be put in a few words.
_LEAST_ASSOCIATION = 0.4  # Cramér's V. Columns that are less alike than this share no name.
_LEVELS = 6  # With more, a few hundred rows would show any two columns as related.
_TRADING_CORRELATION = -0.1
_LEAST_GAIN = 0.015  # Of the change. A smaller one is not worth a vaguer reason.
_PAIRS_TRIED = 20


def trading_columns(trial: Trial, table: Table) -> Groups | None:
    """Merge two features at a time, for as long as that cuts the trial's change, corrected for chance."""
    frame = pd.DataFrame(table)
    are_related = cache(lambda i, j: _association(frame.iloc[:, i], frame.iloc[:, j]) >= _LEAST_ASSOCIATION)
    members = [[column] for column in range(frame.shape[1])]
    before, after = trial.before, trial.after
    change = trial.change.corrected.mean()
    while len(members) > trial.k + 1:
        pairs = (
            (a, b)
            for a, b in _trading_pairs(after - before)
            if len(members[a] + members[b]) <= _LARGEST_GROUP
            and all(are_related(i, j) for i, j in product(members[a], members[b]))
        )
        tried = {
            pair: Change.between(_merged(before, *pair), _merged(after, *pair), trial.k).corrected.mean()
            for pair in islice(pairs, _PAIRS_TRIED)
        }
        if not tried or min(tried.values()) > (1 - _LEAST_GAIN) * change:
            break
        (first, second), change = min(tried.items(), key=lambda item: item[1])
        before, after = _merged(before, first, second), _merged(after, first, second)
        members[first] += members.pop(second)
    groups = [frame.columns[sorted(group)].tolist() for group in members if len(group) > 1]
    name = "{}" if isinstance(table, pd.DataFrame) else "x{}"
    return Groups({" + ".join(map(name.format, group)): group for group in groups}) if groups else None


def _trading_pairs(moves: np.ndarray) -> Iterator[tuple[int, int]]:
    """The pairs of features of which one gains what the other loses, those that trade most first."""
    flat = moves.reshape(-1, moves.shape[-1])
    products = flat.T @ flat
    sizes = np.sqrt(np.diag(products))
    first, second = np.nonzero(np.triu(products < _TRADING_CORRELATION * np.outer(sizes, sizes)))
    order = np.argsort(products[first, second])
    return zip(first[order].tolist(), second[order].tolist(), strict=True)


def _merged(scores: np.ndarray, first: int, second: int) -> np.ndarray:
    """A group's Shapley value is close to the sum of its columns'. The test that follows takes the exact one."""
    merged = np.delete(scores, second, axis=-1)
    merged[..., first] += scores[..., second]
    return merged


def _association(first: pd.Series, second: pd.Series) -> float:
    counts = contingency.crosstab(_levels(first), _levels(second)).count
    return contingency.association(counts) if min(counts.shape) > 1 else 0.0


def _levels(column: pd.Series) -> np.ndarray:
    """An amount's quantiles, or the commonest categories and one level for the rest. Missing values have theirs."""
    column = column.infer_objects()
    if column.dtype.kind in "iuf" and column.nunique() > _LEVELS:
        return pd.factorize(np.ceil(column.astype(float).rank(pct=True) * _LEVELS))[0]
    codes = pd.factorize(column, use_na_sentinel=False)[0]
    ranks = np.argsort(np.argsort(-np.bincount(codes), kind="stable"))
    return np.minimum(ranks[codes], _LEVELS - 1)
