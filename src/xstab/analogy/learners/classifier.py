"""Classification by analogical transfer."""

from collections.abc import Collection, Sequence
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import ClassifierMixin
from sklearn.utils import assert_all_finite, column_or_1d
from sklearn.utils.multiclass import check_classification_targets
from tqdm import tqdm

from xstab._checks import warn
from xstab.analogy.cases.classes import Classes
from xstab.analogy.cases.outcomes import one_per_row
from xstab.analogy.learners.estimator import TableEstimator
from xstab.analogy.options import MAX_WORK, as_k, as_threads, as_work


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
    ordered, kind, scale, weights, categorical, max_work, n_jobs
        As in `find_analogies`; `max_work` holds for each predicted row.

    Attributes
    ----------
    classes_ : ndarray
        The sorted class labels.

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
        ordered: bool | Sequence[Any] | None = None,
        kind: str = "arithmetic",
        scale: bool = True,
        weights: Any = None,
        categorical: Collection[Any] | None = None,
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

    def fit(self, X: Any, y: Any) -> Self:
        """Encode and index the training table."""
        from xstab.analogy.search.index import Index

        as_k(self.k), as_work(self.max_work), as_threads(self.n_jobs)
        encoding = self._learn_table(X)
        flat = column_or_1d(y, warn=True)
        labels = one_per_row(y if isinstance(y, pd.Series | pd.Categorical) else flat, "y", encoding.frame.index)
        assert_all_finite(flat, input_name="y")
        check_classification_targets(flat)
        self._encoding, self._classes = encoding, Classes(labels, self.ordered)
        self._index = Index(encoding, self._classes.codes, len(self._classes.names))
        self.classes_, counts = np.unique(flat, return_counts=True)
        self._prior = counts / counts.sum()
        return self

    def predict_proba(self, X: Any) -> np.ndarray:
        """Each class's share of the votes, in the order of `classes_`."""
        from xstab.analogy.search.scan import Search

        rows = self._rows(X)
        k, budget, threads = as_k(self.k), as_work(self.max_work), as_threads(self.n_jobs)
        partners = [self._classes.partners(self._classes.code(name, "y")) for name in self.classes_.tolist()]
        shares, cut_short = np.empty((len(rows), len(partners))), 0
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

    def predict(self, X: Any) -> np.ndarray:
        """The class with most votes; among equals, the first in `classes_`."""
        columns = self.predict_proba(X).argmax(axis=1)
        return self.classes_[columns]
