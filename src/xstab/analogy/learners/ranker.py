"""Ranking by analogical transfer: able2rank (Ahmadi Fahandar and Hüllermeier, AAAI 2018)."""

from collections.abc import Collection
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy import optimize, special, stats
from tqdm import tqdm

from xstab._checks import real_number
from xstab.analogy.cases.known import KnownPreferences
from xstab.analogy.cases.outcomes import as_scores
from xstab.analogy.learners.estimator import TableEstimator
from xstab.analogy.options import as_k, as_threads

MAX_PREFERENCES = 2_000_000
MAX_ITEMS = 2_000


class AnalogicalRanker(TableEstimator):
    """Rank new items by the votes of analogous known preferences.

    For two items c and d, each known preference of a over b votes for the direction in which it is the
    stronger analogy, and the `k` strongest preferences count, with all that tie with the k-th. A
    Bradley-Terry model fitted to the shares of these votes ranks the items. Its scores are relative to
    the items ranked together.

    Parameters
    ----------
    k : int
        How many preferences vote on each pair.
    alpha : float
        The L2 penalty on the scores. It keeps the score of an unbeaten item finite.
    kind, scale, weights, categorical, n_jobs
        As in `find_analogies`.

    Examples
    --------
    >>> ranker = AnalogicalRanker(k=1).fit([[1], [2], [4]], [10, 20, 30])
    >>> ranker.rank([[7], [9], [8]]).tolist()
    [3, 1, 2]
    """

    def __init__(
        self,
        k: int = 10,
        *,
        alpha: float = 0.1,
        kind: str = "arithmetic",
        scale: bool = True,
        weights: Any = None,
        categorical: Collection[Any] | None = None,
        n_jobs: int | None = None,
    ) -> None:
        self.k = k
        self.alpha = alpha
        self.kind = kind
        self.scale = scale
        self.weights = weights
        self.categorical = categorical
        self.n_jobs = n_jobs

    def fit(self, X: Any, y: Any = None, *, groups: Any = None, pairs: Any = None) -> Self:
        """Store the known preferences.

        Parameters
        ----------
        X : table
            The known items.
        y : array-like, optional
            Their scores, **higher is better**: negate a rank in which 1 is best.
        groups : array-like, optional
            The ranking that each row belongs to. Scores are compared only within a group.
        pairs : array-like of shape (n, 2), optional
            Instead of `y`: row positions, the preferred one first.
        """
        as_k(self.k), as_threads(self.n_jobs), real_number("alpha", self.alpha, strict=True)
        if (y is None) == (pairs is None) or (y is None and groups is not None):
            raise ValueError("The ranker requires y to be passed, with groups if any, or else pairs alone.")
        encoding = self._learn_table(X)
        known = KnownPreferences(encoding.frame.index, pairs=pairs, scores=y, groups=groups)
        blocks, count = [], 0
        for block in known.blocks(np.ones(len(encoding.frame), bool)):
            blocks.append(block)
            count += len(block[0])
            if count > MAX_PREFERENCES:
                raise ValueError(
                    f"The ranker takes at most {MAX_PREFERENCES:,} preferences, those of 2,000 ranked rows. "
                    "Sample the rows, or pass groups or pairs."
                )
        if not count:
            raise ValueError("y holds no preference: the scores within each group are all equal.")
        self._encoding, self.n_preferences_ = encoding, count
        self._better, self._worse = (np.concatenate(side) for side in zip(*blocks, strict=True))
        return self

    def votes(self, X: Any) -> np.ndarray:
        """A square matrix with, at ``[i, j]``, the votes for preferring item i to item j.

        A known preference that fits both directions equally gives half a vote to each.
        """
        from xstab.analogy.search.kernel import triplet_losses

        rows = self._rows(X)
        if len(rows) > MAX_ITEMS:
            raise ValueError(f"At most {MAX_ITEMS:,} items can be ranked together; got {len(rows):,}.")
        encoding, a, b = self._encoding, self._better, self._worse
        points, items = encoding.encode_together(rows)
        stacked, last = np.vstack([points, items]), min(as_k(self.k), len(a)) - 1

        def losses(c: int, d: int) -> np.ndarray:
            starts = np.full(len(a), len(points) + c)
            return triplet_losses(stacked, a, b, starts, items[d], encoding.weights, encoding.geometric)

        def vote(c: int, d: int) -> tuple[float, float]:
            forward, backward = losses(c, d), losses(d, c)
            stronger = np.minimum(forward, backward)
            voters = stronger <= np.partition(stronger, last)[last]
            lead = np.sign(backward[voters] - forward[voters])
            return (len(lead) + lead.sum()) / 2, (len(lead) - lead.sum()) / 2

        votes = np.zeros((len(items), len(items)))
        with ThreadPoolExecutor(as_threads(self.n_jobs)) as pool:
            for d in tqdm(range(len(items) - 1, 0, -1), unit="item", delay=5, disable=None):
                votes[:d, d], votes[d, :d] = zip(*pool.map(vote, range(d), [d] * d), strict=True)
        return votes

    def pair_probabilities(self, X: Any) -> np.ndarray:
        """A square matrix with, at ``[i, j]``, the share of the votes that prefer item i to item j."""
        votes = self.votes(X)
        np.fill_diagonal(votes, 1)
        return votes / (votes + votes.T)

    def predict(self, X: Any) -> np.ndarray:
        """Each item's Bradley-Terry score (log strength, mean 0) among the rows of `X`; higher is better."""
        return bradley_terry(self.pair_probabilities(X), real_number("alpha", self.alpha, strict=True))

    def rank(self, X: Any) -> np.ndarray:
        """Each item's place among the rows of `X`. The best has 1, and equal items share a place."""
        return stats.rankdata(-self.predict(X), method="min").astype(int)

    def score(self, X: Any, y: Any) -> float:
        """One minus the `ranking_loss`: the share of pairs put in the right order."""
        return 1 - ranking_loss(y, self.predict(X))


def ranking_loss(y: Any, predicted: Any) -> float:
    """The share of pairs with different `y` that `predicted` puts in the wrong order; a tie counts half.

    Both must point the same way: both scores, or both ranks. Chance gives 0.5.

    Examples
    --------
    >>> ranking_loss([1, 2, 3, 4], [1, 3, 2, 4])
    0.16666666666666666
    """
    index = y.index if isinstance(y, pd.Series) else pd.RangeIndex(len(y))
    truth, guess = as_scores(y, "y", index), as_scores(predicted, "predicted", index)
    pairs = wrong = 0.0
    for own_truth, own_guess in zip(truth, guess, strict=True):
        below = guess[truth < own_truth]
        pairs += len(below)
        wrong += (below > own_guess).sum() + (below == own_guess).sum() / 2
    if not pairs:
        raise ValueError("y holds no preference: its values are all equal.")
    return float(wrong / pairs)


def bradley_terry(wins: np.ndarray, alpha: float) -> np.ndarray:
    """The scores s that maximise ``sum(wins[i, j] * log(sigmoid(s[i] - s[j]))) - alpha * |s|² / 2``.

    Every pair has played one game: ``wins + wins.T`` is 1.
    """

    def loss(scores: np.ndarray) -> tuple[float, np.ndarray]:
        leads = scores[:, None] - scores
        value = alpha * scores @ scores / 2 - (wins * special.log_expit(leads)).sum()
        return value, (special.expit(leads) - wins).sum(axis=1) + alpha * scores

    options = {"ftol": 0, "gtol": 1e-9}
    fit = optimize.minimize(loss, np.zeros(len(wins)), jac=True, method="L-BFGS-B", options=options)
    # The optimum depends on an item only through its total wins, so equal totals must tie exactly.
    record = np.unique(wins.sum(axis=1).round(9), return_inverse=True)[1]
    return (np.bincount(record, fit.x) / np.bincount(record))[record]
