"""The measures themselves, for many pairs at once: row i of `a` is compared with row i of `b`.

No measure depends on the order of the features. Tied features share the places that they span.
"""

import math
from typing import NamedTuple

import numpy as np

# Up to this length, comparing all pairs of features at once beats one call of scipy's sort a row.
_SHORT_ROW = 256
# Comparisons made at once, which bounds the memory.
_CHUNK_CELLS = 2**22
# Shares of tied places are fractions, whose sum must still be exactly 1 for equal rankings.
_DECIMALS = 14


class PairCounts(NamedTuple):
    """For each row, how the two sides order its pairs of features."""

    pairs: np.ndarray
    concordant: np.ndarray
    discordant: np.ndarray
    untied_a: np.ndarray
    untied_b: np.ndarray

    @property
    def kendall_tau(self) -> np.ndarray:
        return _quotient(self.concordant - self.discordant, np.sqrt(self.untied_a * self.untied_b))

    @property
    def agreement(self) -> np.ndarray:
        untied_either = self.untied_a + self.untied_b - self.concordant - self.discordant
        return _quotient(self.concordant + self.pairs - untied_either, self.pairs)


def ranking_keys(scores: np.ndarray, by: str) -> np.ndarray:
    return np.abs(scores) if by == "magnitude" else scores


def count_pairs(a: np.ndarray, b: np.ndarray) -> PairCounts:
    """NaN, in the same places on both sides, leaves a feature out."""
    n_rows, length = a.shape
    counts = np.zeros((4, n_rows))
    if length <= _SHORT_ROW:
        step = _CHUNK_CELLS // length**2
        for start in range(0, n_rows, step):
            rows = slice(start, start + step)
            counts[:, rows] = _count_by_comparing(a[rows], b[rows])
    else:
        for i, listed in enumerate(~np.isnan(a)):
            counts[:, i] = _count_by_sorting(a[i, listed], b[i, listed])
    n_listed = (~np.isnan(a)).sum(axis=1)
    return PairCounts(n_listed * (n_listed - 1) / 2, *counts)


def spearman(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """NaN, in the same places on both sides, leaves a feature out."""
    return cosine(_centred_ranks(a), _centred_ranks(b))


def cosine(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    # Scaled first, so that the squares neither overflow nor vanish.
    a = _quotient(a, np.abs(a).max(axis=1, keepdims=True))
    b = _quotient(b, np.abs(b).max(axis=1, keepdims=True))
    return np.clip(_total(a * b) / np.sqrt(_total(a * a) * _total(b * b)), -1, 1)


def relative_l2(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    distance = np.hypot.reduce(np.sort(np.abs(a - b)), axis=1)
    size = np.hypot.reduce(np.sort(np.abs(a)), axis=1)
    return np.divide(distance, size, out=np.where(distance > 0, np.inf, 0.0), where=size > 0)


def top_agreements(a: np.ndarray, b: np.ndarray, k: np.ndarray, by: str) -> dict[str, np.ndarray]:
    """The four measures of the top places, with one `k` a row. They are NaN where it is 0."""
    start_a, end_a = _places(ranking_keys(a, by))
    start_b, end_b = _places(ranking_keys(b, by))
    top = k[:, None]
    in_both = np.minimum((top - start_a) / (end_a - start_a), (top - start_b) / (end_b - start_b)).clip(0, 1)
    common_places = np.minimum(np.minimum(end_a, end_b), top) - np.maximum(start_a, start_b)
    in_same_place = common_places.clip(min=0) / np.maximum(end_a - start_a, end_b - start_b)
    same_sign = np.sign(a) == np.sign(b)
    shares = {
        "top_k_overlap": in_both,
        "sign_agreement": in_both * same_sign,
        "rank_agreement": in_same_place,
        "signed_rank_agreement": in_same_place * same_sign,
    }
    return {name: _quotient(_total(share), k).round(_DECIMALS) for name, share in shares.items()}


def usable_k(a: np.ndarray, b: np.ndarray, k: int, by: str) -> np.ndarray:
    """For each row, `k` or as many top places as both sides settle."""
    return np.minimum(_settled_places(a, by), _settled_places(b, by)).clip(max=min(k, a.shape[1]))


def _settled_places(scores: np.ndarray, by: str) -> np.ndarray:
    """How many top places are known, if an unlisted feature is smaller in magnitude than any listed one."""
    return np.where(np.isnan(scores).any(axis=1), (ranking_keys(scores, by) > 0).sum(axis=1), scores.shape[1])


def _count_by_comparing(a: np.ndarray, b: np.ndarray) -> list[np.ndarray]:
    above_a = a[:, :, None] > a[:, None, :]
    above_b = b[:, :, None] > b[:, None, :]
    kinds = (above_a & above_b, above_a & above_b.swapaxes(1, 2), above_a, above_b)
    return [kind.sum(axis=(1, 2)) for kind in kinds]


def _count_by_sorting(a: np.ndarray, b: np.ndarray) -> list[int]:
    from scipy import stats

    untied_a = _untied_pairs(a)
    untied_b = _untied_pairs(b)
    if not untied_a or not untied_b:
        return [0, 0, untied_a, untied_b]
    # The ties give the sum of concordant and discordant pairs, and τ their difference.
    untied_both = untied_a + untied_b - _untied_pairs(a + 1j * b)
    tau = stats.kendalltau(a, b, method="asymptotic" if len(a) > 2 else "auto")[0]
    surplus = round(tau * math.sqrt(untied_a * untied_b))
    return [(untied_both + surplus) // 2, (untied_both - surplus) // 2, untied_a, untied_b]


def _untied_pairs(keys: np.ndarray) -> int:
    counts = np.unique(keys, return_counts=True)[1]
    return (len(keys) ** 2 - int(counts @ counts)) // 2


def _places(keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The places [start, end), counted from the top, that each feature shares with those tied with it."""
    from scipy.stats import rankdata

    return rankdata(-keys, "min", axis=1) - 1, rankdata(-keys, "max", axis=1)


def _centred_ranks(keys: np.ndarray) -> np.ndarray:
    from scipy.stats import rankdata

    listed = ~np.isnan(keys)
    ranks = rankdata(np.where(listed, keys, np.inf), axis=1)
    return np.where(listed, ranks - (listed.sum(axis=1, keepdims=True) + 1) / 2, 0)


def _total(terms: np.ndarray) -> np.ndarray:
    # Sorted, so that not even the rounding depends on the features' order.
    return np.ascontiguousarray(np.sort(terms)).sum(axis=1)


def _quotient(numerator: np.ndarray, denominator: np.ndarray) -> np.ndarray:
    """NaN where the denominator is 0."""
    return numerator / np.where(denominator == 0, np.nan, denominator)
