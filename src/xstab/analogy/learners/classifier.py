"""Classification by analogical transfer."""

from collections.abc import Collection, Hashable
from typing import Self

import numpy as np
import pandas as pd
from sklearn.base import ClassifierMixin
from sklearn.utils import assert_all_finite, column_or_1d
from sklearn.utils.multiclass import check_classification_targets
from tqdm import tqdm

from xstab._utils.checks import warn
from xstab._utils.types import TableLike
from xstab.analogy.cases.classes import Classes, Ordering
from xstab.analogy.cases.outcomes import one_per_row
from xstab.analogy.cases.weights import weights_of_outcomes
from xstab.analogy.learners.estimator import TableEstimator
from xstab.analogy.options import MAX_WORK, as_k, as_threads, as_work
from xstab.analogy.proportions import Weights
from xstab.analogy.search.index import Index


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
                f"For {cut_short} of {len(rows)} rows the search stopped at max_work={budget:.3g}, and the "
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
