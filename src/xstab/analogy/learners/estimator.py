"""What the classifier and the ranker share: scikit-learn's conventions, on tables of any column types."""

from collections.abc import Collection, Hashable, Iterator

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted, validate_data

from xstab._utils.checks import is_from
from xstab._utils.tables import Table, as_table
from xstab._utils.types import TableLike
from xstab.analogy.cases.encoding import Encoding
from xstab.analogy.cases.texts import refuse_texts
from xstab.analogy.proportions import Weights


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
        # scikit-learn's own check would turn a mixed frame or list into one array of strings.
        list_of_rows = isinstance(X, list) and X and not np.isscalar(X[0])
        if list_of_rows or isinstance(X, pd.DataFrame | Iterator) or is_from(X, "polars"):
            X = as_table(X, "X")
        if not isinstance(X, pd.DataFrame):
            return validate_data(self, X, reset=reset, dtype=None, ensure_all_finite=False)
        if not reset and set(X.columns) == set(self._encoding.frame.columns):
            X = X[self._encoding.frame.columns]
        return validate_data(self, X, reset=reset, skip_check_array=True)
