"""What TreeSHAP needs to know about one library's models."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, Protocol, TypeAlias

import numpy as np
import pandas as pd
from scipy import sparse

from xstab.explainers.trees.forest import Tree

#: A fitted object of scikit-learn or of a boosting library, none of which has a common type.
Fitted: TypeAlias = Any
#: What a pipeline's last step receives.
Encoded: TypeAlias = pd.DataFrame | np.ndarray | sparse.spmatrix | sparse.sparray


class TreeModel(Protocol):
    """A fitted model whose raw outputs are sums of trees."""

    def trees(self, output: int) -> list[Tree]:
        """The trees that add up to one raw output, but for a constant."""

    def numbers(self, rows: Encoded, columns: np.ndarray) -> np.ndarray:
        """What the trees' splits compare, by (row, one of `columns`). NaN is missing."""

    def raw(self, rows: Encoded) -> np.ndarray:
        """The model's own raw outputs, by (row, output)."""

    def model_columns(self, columns: np.ndarray) -> np.ndarray:
        """Which of the model's input columns each of the trees' `columns` stands for."""
        return columns

    def path_dependent(self, rows: Encoded) -> np.ndarray | None:
        """The library's own TreeSHAP by (row, model column, output), with the baseline as a last column, or None."""
        return None


def chosen_columns(rows: Encoded, columns: np.ndarray, dtype: type = np.float64) -> np.ndarray:
    """Some columns as a dense array of floats, rounded as a model that works in `dtype` rounds them."""
    if isinstance(rows, pd.DataFrame):
        chosen = rows.iloc[:, columns].to_numpy(float, na_value=np.nan)
    elif sparse.issparse(rows):
        chosen = sparse.csr_matrix(rows)[:, columns].toarray()
    else:
        chosen = np.asarray(rows)[:, columns]
    return chosen.astype(dtype).astype(float)


def with_codes(rows: Encoded, categories: Mapping[int, Sequence[object]]) -> Encoded:
    """A frame with, at some positions, each value's place among the categories that the model was fitted on."""
    if not isinstance(rows, pd.DataFrame) or not categories:
        return rows
    coded = rows.copy(deep=False)
    for position, known in categories.items():
        codes = pd.Index(known).get_indexer(rows.iloc[:, position])
        coded.isetitem(position, np.where(codes < 0, np.nan, codes))
    return coded


def by_output(outputs: Fitted) -> np.ndarray:
    """By (row, output), also where there is one."""
    return np.asarray(outputs, float).reshape(len(outputs), -1)
