"""Ranking by analogical transfer: able2rank (Ahmadi Fahandar and Hüllermeier, AAAI 2018)."""

from collections.abc import Collection, Hashable
from concurrent.futures import ThreadPoolExecutor
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import stats
from tqdm import tqdm

from xstab._utils.checks import real_number
from xstab._utils.types import TableLike
from xstab.analogy.cases.known import KnownPreferences, known_preferences
from xstab.analogy.cases.weights import weights_of_outcomes
from xstab.analogy.learners.bradley_terry import bradley_terry
from xstab.analogy.learners.estimator import TableEstimator
from xstab.analogy.learners.ranking_loss import ranking_loss
from xstab.analogy.options import as_k, as_threads
from xstab.analogy.proportions import Weights

#: Each is compared with every pair of items.
MAX_PREFERENCES = 2_000_000
#: Their two million pairs each take a vote.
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
    kind, scale, weights, categorical, n_jobs : optional
        As in `find_analogies`. ``weights="auto"`` learns from the known preferences, and ``n_jobs=None`` means
        every core.

    Attributes
    ----------
    n_preferences_ : int
        How many preferences are known.
    weights_ : Series
        Each column's share in a degree, as given or as learnt.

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
        weights: Weights = None,
        categorical: Collection[Hashable] | None = None,
        n_jobs: int | None = None,
    ) -> None:
        self.k = k
        self.alpha = alpha
        self.kind = kind
        self.scale = scale
        self.weights = weights
        self.categorical = categorical
        self.n_jobs = n_jobs

    def fit(self, X: TableLike, y: object = None, *, groups: object = None, pairs: object = None) -> Self:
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

        Returns
        -------
        AnalogicalRanker
            This ranker.
        """
        as_k(self.k)
        as_threads(self.n_jobs)
        real_number("alpha", self.alpha, strict=True)
        if (y is None) == (pairs is None) or (y is None and groups is not None):
            raise ValueError("The ranker requires y to be passed, with groups if any, or else pairs alone.")
        encoding = self._learn_table(X)
        known = known_preferences(encoding.frame.index, pairs=pairs, scores=y, groups=groups)
        self._better, self._worse = _all_pairs(known, len(encoding.frame))
        if encoding.learns_weights:
            encoding.weights = weights_of_outcomes(encoding, known.standings())
        self._encoding = encoding
        self.n_preferences_ = len(self._better)
        self.weights_ = encoding.weights_by_name()
        return self

    def votes(self, X: TableLike) -> np.ndarray:
        """Count the votes on each pair. A preference that fits both directions equally gives half a vote to each.

        Parameters
        ----------
        X : table
            The items to rank together.

        Returns
        -------
        ndarray of shape (items, items)
            At ``[i, j]``, the votes for preferring item i to item j.
        """
        from xstab.analogy.search.kernel import triplet_losses

        rows = self._rows(X)
        if len(rows) > MAX_ITEMS:
            raise ValueError(f"At most {MAX_ITEMS:,} items can be ranked together; got {len(rows):,}.")
        encoding = self._encoding
        a = self._better
        b = self._worse
        points, items = encoding.encode_together(rows)
        stacked = np.vstack([points, items])
        last = min(as_k(self.k), len(a)) - 1

        def losses(c: int, d: int) -> np.ndarray:
            starts = np.full(len(a), len(points) + c)
            return triplet_losses(stacked, a, b, starts, items[d], encoding.weights, encoding.geometric)

        def vote(c: int, d: int) -> tuple[float, float]:
            forward = losses(c, d)
            backward = losses(d, c)
            stronger = np.minimum(forward, backward)
            voters = stronger <= np.partition(stronger, last)[last]
            lead = np.sign(backward[voters] - forward[voters])
            return (len(lead) + lead.sum()) / 2, (len(lead) - lead.sum()) / 2

        votes = np.zeros((len(items), len(items)))
        with ThreadPoolExecutor(as_threads(self.n_jobs)) as pool:
            for d in tqdm(range(len(items) - 1, 0, -1), unit="item", delay=5, disable=None):
                votes[:d, d], votes[d, :d] = zip(*pool.map(vote, range(d), [d] * d), strict=True)
        return votes

    def pair_probabilities(self, X: TableLike) -> np.ndarray:
        """Give the shares of the votes on each pair.

        Parameters
        ----------
        X : table
            The items to rank together.

        Returns
        -------
        ndarray of shape (items, items)
            At ``[i, j]``, the share that prefers item i to item j.
        """
        votes = self.votes(X)
        np.fill_diagonal(votes, 1)
        return votes / (votes + votes.T)

    def predict(self, X: TableLike) -> np.ndarray:
        """Score the items.

        Parameters
        ----------
        X : table
            The items to rank together.

        Returns
        -------
        ndarray
            Each item's Bradley-Terry score (log strength, mean 0) among the rows of `X`; higher is better.
        """
        return bradley_terry(self.pair_probabilities(X), real_number("alpha", self.alpha, strict=True))

    def rank(self, X: TableLike) -> np.ndarray:
        """Rank the items.

        Parameters
        ----------
        X : table
            The items to rank together.

        Returns
        -------
        ndarray of int
            Each item's place among the rows of `X`. The best has 1, and equal items share a place.
        """
        return stats.rankdata(-self.predict(X), method="min").astype(int)

    def score(self, X: TableLike, y: ArrayLike) -> float:
        """Measure how well the items are ranked.

        Parameters
        ----------
        X : table
            The items to rank together.
        y : array-like
            Their true scores; higher is better.

        Returns
        -------
        float
            One minus the `ranking_loss`: the share of pairs put in the right order.
        """
        return 1 - ranking_loss(y, self.predict(X))


def _all_pairs(known: KnownPreferences, n_rows: int) -> np.ndarray:
    """The positions of the preferred rows, above those of the others."""
    blocks = []
    count = 0
    for block in known.blocks(np.ones(n_rows, bool)):
        blocks.append(block)
        count += len(block[0])
        if count > MAX_PREFERENCES:
            raise ValueError(
                f"The ranker takes at most {MAX_PREFERENCES:,} preferences, those of 2,000 ranked rows. "
                "Sample the rows, or pass groups or pairs."
            )
    if not count:
        raise ValueError("y holds no preference: the scores within each group are all equal.")
    return np.hstack(blocks)
