"""Classifying and ranking by analogy. This module loads scikit-learn, so import it lazily."""

from collections.abc import Collection, Hashable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import optimize, special, stats
from sklearn.base import BaseEstimator, ClassifierMixin, clone
from sklearn.utils import Tags, assert_all_finite, column_or_1d
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data
from tqdm import tqdm

from xstab._utils.checks import is_from, real_number, warn
from xstab._utils.tables import Table, as_table
from xstab._utils.types import Model, TableLike
from xstab.analogy.cases.encoding import Encoding, refuse_texts
from xstab.analogy.cases.outcomes import Classes, Classifier, Ordering, as_scores, one_per_row
from xstab.analogy.cases.relevance import weights_of_outcomes
from xstab.analogy.options import MAX_WORK, as_k, as_threads, as_work
from xstab.analogy.preferences import KnownPreferences, known_preferences
from xstab.analogy.proportions import Weights
from xstab.analogy.search.index import Index
from xstab.analogy.words import wrapped
from xstab.display import html
from xstab.display.words import count

#: Each is compared with every pair of items.
MAX_PREFERENCES = 2_000_000
#: Their two million pairs each take a vote.
MAX_ITEMS = 2_000


class TableEstimator(BaseEstimator):
    _encoding: Encoding
    kind: str
    scale: bool
    weights: Weights
    categorical: Collection[Hashable] | None

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        tags.target_tags.required = True
        return tags

    def _learn_table(self, X: TableLike) -> Encoding:
        refuse_texts(X)
        table = self._validated(X, reset=True)
        return Encoding(table, kind=self.kind, scale=self.scale, weights=self.weights, categorical=self.categorical)

    def _rows(self, X: TableLike) -> pd.DataFrame:
        check_is_fitted(self, "_encoding")
        return self._encoding.layout.align(self._validated(X, reset=False), "X")

    def _validated(self, X: TableLike, *, reset: bool) -> Table:
        # scikit-learn's check would turn a mixed frame or list into one array of strings.
        list_of_rows = isinstance(X, list) and X and not np.isscalar(X[0])
        if list_of_rows or isinstance(X, pd.DataFrame | Iterator) or is_from(X, "polars"):
            X = as_table(X, "X")
        if not isinstance(X, pd.DataFrame):
            return validate_data(self, X, reset=reset, dtype=None, ensure_all_finite=False)
        if not reset and set(X.columns) == set(self._encoding.frame.columns):
            X = X[self._encoding.frame.columns]
        return validate_data(self, X, reset=reset, skip_check_array=True)


class AnalogicalClassifier(ClassifierMixin, TableEstimator):
    """Predict the class that the strongest analogies ``a : b :: c : row`` vote for.

    A triplet votes for the class that completes the proportion of its three classes. The `k` strongest
    vote, and so do all that tie with the k-th, so the order of the rows does not matter. Unlike in
    `find_analogies`, training rows that equal the query take part. A row for which no triplet can
    vote gets the classes' shares of the training set.

    Parameters
    ----------
    k : int
        How many analogies vote.
    ordered, kind, scale, weights, categorical, max_work, n_jobs : optional
        As in `find_analogies`. ``weights="auto"`` learns from the training labels, `max_work` holds for each
        predicted row, and ``n_jobs=None`` means every core.

    Attributes
    ----------
    classes_ : ndarray
        The sorted class labels.
    weights_ : Series
        Each column's share in a degree, as given or as learnt.

    Examples
    --------
    >>> X = [[0, 0, 0], [0, 0, 1], [0, 1, 0], [0, 1, 1], [1, 0, 0], [1, 0, 1], [1, 1, 0]]
    >>> AnalogicalClassifier(k=1).fit(X, list("nynynyn")).predict([[1, 1, 1]]).tolist()
    ['y']
    """

    def __init__(
        self,
        k: int = 10,
        *,
        ordered: Ordering = None,
        kind: str = "arithmetic",
        scale: bool = True,
        weights: Weights = None,
        categorical: Collection[Hashable] | None = None,
        max_work: float | None = MAX_WORK,
        n_jobs: int | None = None,
    ) -> None:
        self.k = k
        self.ordered = ordered
        self.kind = kind
        self.scale = scale
        self.weights = weights
        self.categorical = categorical
        self.max_work = max_work
        self.n_jobs = n_jobs

    def fit(self, X: TableLike, y: object) -> Self:
        """Encode and index the training table.

        Parameters
        ----------
        X : table
            The known cases.
        y : array-like
            Their classes.

        Returns
        -------
        AnalogicalClassifier
            This classifier.
        """
        as_k(self.k)
        as_work(self.max_work)
        as_threads(self.n_jobs)
        encoding = self._learn_table(X)
        flat = column_or_1d(y, warn=True)
        labels = one_per_row(y if isinstance(y, pd.Series | pd.Categorical) else flat, "y", encoding.frame.index)
        assert_all_finite(flat, input_name="y")
        check_classification_targets(flat)
        classes = Classes(labels, self.ordered)
        if encoding.learns_weights:
            encoding.weights = weights_of_outcomes(encoding, classes.codes, len(classes.names))
        self._encoding = encoding
        self._classes = classes
        self._index = Index(encoding, classes.codes, len(classes.names))
        self.weights_ = encoding.weights_by_name()
        self.classes_, counts = np.unique(flat, return_counts=True)
        self._prior = counts / counts.sum()
        return self

    def predict_proba(self, X: TableLike) -> np.ndarray:
        """Give each class's share of the votes.

        Parameters
        ----------
        X : table
            The rows to classify.

        Returns
        -------
        ndarray of shape (rows, classes)
            In the order of `classes_`.
        """
        from xstab.analogy.search.scan import Search

        rows = self._rows(X)
        k = as_k(self.k)
        budget = as_work(self.max_work)
        threads = as_threads(self.n_jobs)
        partners = [self._classes.partners(self._classes.code(name, "y")) for name in self.classes_.tolist()]
        shares = np.empty((len(rows), len(partners)))
        cut_short = 0
        for i, point in enumerate(tqdm(self._encoding.encode(rows), unit="row", delay=5, disable=None)):
            votes, exact = Search(self._index, point, threads, skip_equal=False).votes(partners, k, budget)
            shares[i] = votes / votes.sum() if votes.any() else self._prior
            cut_short += not exact
        if cut_short:
            warn(
                f"For {cut_short} of {count(len(rows), 'row')} the search stopped at max_work={budget:.3g}, and the "
                "best analogies found so far voted. Raise max_work, or train on fewer rows or columns."
            )
        return shares

    def predict(self, X: TableLike) -> np.ndarray:
        """Give the class with most votes; among equals, the first in `classes_`.

        Parameters
        ----------
        X : table
            The rows to classify.

        Returns
        -------
        ndarray
            One class a row.
        """
        columns = self.predict_proba(X).argmax(axis=1)
        return self.classes_[columns]


def _bradley_terry(wins: np.ndarray, alpha: float) -> np.ndarray:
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


def ranking_loss(y: ArrayLike, predicted: ArrayLike) -> float:
    """Give the share of pairs with different `y` that `predicted` puts in the wrong order; a tie counts half.

    Parameters
    ----------
    y, predicted : array-like
        Both must point the same way: both scores, or both ranks.

    Returns
    -------
    float
        From 0 to 1, and 0.5 by chance. It is ``(1 - D) / 2`` for Somers' D of `predicted` given `y`.

    Examples
    --------
    >>> ranking_loss([1, 2, 3, 4], [1, 3, 2, 4])
    0.16666666666666666
    """
    index = y.index if isinstance(y, pd.Series) else pd.RangeIndex(len(y))  # type: ignore[arg-type]
    truth = as_scores(y, "y", index)
    guess = as_scores(predicted, "predicted", index)
    pairs = _unequal_pairs(truth)
    if not pairs:
        raise ValueError("y holds no preference: its values are all equal.")
    # scipy's somersd takes time of the fourth power of the distinct values. Kendall's tau has the same numerator.
    tau = np.nan_to_num(stats.kendalltau(truth, guess).statistic)
    right_less_wrong = round(tau * np.sqrt(pairs * _unequal_pairs(guess)))
    return (pairs - right_less_wrong) / (2 * pairs)


def _unequal_pairs(values: np.ndarray) -> float:
    counts = np.unique(values, return_counts=True)[1]
    return float(len(values) ** 2 - (counts**2).sum()) / 2


class AnalogicalRanker(TableEstimator):
    """Rank new items by the votes of analogous known preferences: able2rank (Ahmadi Fahandar and Hüllermeier, 2018).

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
        from xstab.analogy.search.loops import triplet_losses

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
        return _bradley_terry(self.pair_probabilities(X), real_number("alpha", self.alpha, strict=True))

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
    total = 0
    for block in known.blocks(np.ones(n_rows, bool)):
        blocks.append(block)
        total += len(block[0])
        if total > MAX_PREFERENCES:
            raise ValueError(
                f"The ranker takes at most {MAX_PREFERENCES:,} preferences, those of 2,000 ranked rows. "
                "Sample the rows, or pass groups or pairs."
            )
    if not total:
        raise ValueError("y holds no preference: the scores within each group are all equal.")
    return np.hstack(blocks)


@dataclass(frozen=True, repr=False)
class Fidelity:
    """How often a surrogate predicts what the model predicts.

    Attributes
    ----------
    agreement : float
        The share of test rows on which the two agree.
    interval : tuple of float
        Its 95% Wilson interval.
    baseline : float
        The agreement of always answering the model's most frequent prediction on the training rows.
    n_rows : int
        The number of test rows.

    Examples
    --------
    >>> Fidelity(0.9, (0.83, 0.94), 0.6, 100)  # doctest: +ELLIPSIS
    The surrogate agrees with the model on 90.0% of 100 rows (95% interval 83.0% to 94.0%). ...
    """

    agreement: float
    interval: tuple[float, float]
    baseline: float
    n_rows: int

    def __repr__(self) -> str:
        return wrapped(self._sentence())

    def _repr_html_(self) -> str:
        return html.view(html.paragraphs([self._sentence()]))

    def _sentence(self) -> str:
        return (
            f"The surrogate agrees with the model on {self.agreement:.1%} of {count(self.n_rows, 'row')} "
            f"(95% interval {self.interval[0]:.1%} to {self.interval[1]:.1%}). Always giving the model's "
            f"most frequent class would agree on {self.baseline:.1%}."
        )


def surrogate_fidelity(
    model: Model, X: TableLike, X_test: TableLike, *, surrogate: BaseEstimator | None = None
) -> Fidelity:
    """Fit a surrogate to the model's predictions on `X`, and compare the two on `X_test`.

    Parameters
    ----------
    model : object
        Any classifier.
    X, X_test : table
        The rows to learn from, and other rows to compare on.
    surrogate : estimator, optional
        An unfitted scikit-learn classifier; by default ``AnalogicalClassifier()``. It is cloned.

    Returns
    -------
    Fidelity
        The agreement, with its interval and a baseline.

    Examples
    --------
    >>> X = np.arange(20.0).reshape(-1, 1)
    >>> fidelity = surrogate_fidelity(lambda rows: np.where(rows[:, 0] > 9, 0.9, 0.1), X, [[1.5], [17.5]])
    >>> fidelity.n_rows, fidelity.baseline
    (2, 0.5)
    """
    table = Encoding(X)
    train = table.for_model()
    test = table.for_model(table.layout.align(X_test, "X_test"))
    decide = Classifier(model).decide
    taught = np.asarray(decide(train))
    wanted = np.asarray(decide(test))
    surrogate = AnalogicalClassifier() if surrogate is None else clone(surrogate)
    agreed = int((surrogate.fit(train, taught).predict(test) == wanted).sum())
    low, high = stats.binomtest(agreed, len(wanted)).proportion_ci(method="wilson")
    classes, counts = np.unique(taught, return_counts=True)
    baseline = float((wanted == classes[counts.argmax()]).mean())
    return Fidelity(agreed / len(wanted), (float(low), float(high)), baseline, len(wanted))
