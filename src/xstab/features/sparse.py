"""A row of a sparse matrix: its non-zero columns as features. Nothing here grows with the number of columns."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from copy import copy
from functools import cached_property
from typing import Any

import numpy as np

from xstab._utils.checks import real_number
from xstab._utils.seeds import Rng
from xstab._utils.tables import SparseRows, as_table, is_sparse
from xstab._utils.types import Input, Model
from xstab.display.views import RowView, show
from xstab.features.input_noise import Branch, InputNoise, forced_edits, percent
from xstab.features.protocol import Features, Kind, NoFeatures, Options, check_size


class NonZeros(Kind):
    """Score the non-zero columns of a sparse row. A scipy sparse input or background needs no ``features=``.

    A removed column takes each background row's value, or is left out if there is no background. The row's other
    columns stay absent, and the model gets sparse rows.

    Parameters
    ----------
    names : sequence of str, optional
        One for each column of the matrix, such as ``vectorizer.get_feature_names_out()``.

    Examples
    --------
    >>> import xstab
    >>> from scipy import sparse
    >>> row = sparse.csr_matrix([[0, 2, 0, 1]])
    >>> xstab.explain(lambda X: X @ [1, 2, 3, 4], row, features=NonZeros(["a", "dull", "fine", "film"])).features
    ('dull', 'film')
    """

    def __init__(self, names: Iterable[str] | None = None) -> None:
        self.names = None if names is None else tuple(map(str, names))

    def __repr__(self) -> str:
        return "NonZeros()" if self.names is None else "NonZeros(names=...)"

    def recognises(self, inputs: object, space: Options) -> bool:
        first = next(iter(inputs), None) if isinstance(inputs, list | tuple) else inputs
        return is_sparse(first) or isinstance(space.background, SparseRows)

    def inputs(self, inputs: object, space: Options) -> list[Input]:
        return list(_as_rows(inputs, "inputs"))

    def cut(self, x: Input, space: Options) -> SparseRow:
        if space.split is not None or space.mask is not None:
            raise ValueError("split and mask are for texts, but x is a sparse row. Leave them out.")
        row = _as_rows(x, "x")
        if len(row) != 1:
            raise ValueError(f"x must be one row; got {len(row)}. Pick one, or pass them all to audit.")
        background = None if space.background is None else _as_rows(space.background, "background")
        width = row.shape[1]
        if background is not None and background.shape[1] != width:
            raise ValueError(f"x has {width} columns and background has {background.shape[1]}. They must match.")
        if self.names is not None and len(self.names) != width:
            raise ValueError(f"NonZeros has {len(self.names)} names, but x has {width} columns. Give one a column.")
        columns = row.matrix.indices.tolist()
        if not columns:
            raise NoFeatures("The sparse row is all zeros, so it has no features to explain.")
        check_size(len(columns), "non-zero columns", "Explain fewer, and fill in the others inside the model.")
        names = tuple(f"x{j}" if self.names is None else self.names[j] for j in columns)
        return SparseRow(row, names, background, space.row_weights)


def _as_rows(data: object, name: str) -> SparseRows:
    """Dense rows beside sparse ones are made sparse too, since the model takes one kind."""
    from scipy import sparse

    if isinstance(data, SparseRows):
        return data
    if isinstance(data, list | tuple) and data and all(map(is_sparse, data)):
        return SparseRows.stacked(map(SparseRows, data))
    return SparseRows(data if is_sparse(data) else sparse.csr_matrix(np.asarray(as_table(data, name))))


class SparseRow(Features):
    """The stored columns of a `row`. To XGBoost an absent value is not a zero, so the two are kept apart."""

    def __init__(
        self, row: SparseRows, names: tuple[str, ...], background: SparseRows | None, weights: np.ndarray | None
    ) -> None:
        self.names = names
        self.rows_per_mask = 1 if background is None else len(background)
        self.row_weights = weights
        self._kind = type(row.matrix)
        self._width = row.shape[1]
        self._columns = row.matrix.indices
        self._values = row.matrix.data
        self._is_stored = np.ones(len(names), bool)
        self._background = background

    @property
    def x(self) -> Any:
        return self.original().matrix

    @property
    def background(self) -> SparseRows | None:
        return self._background

    @property
    def owners(self) -> np.ndarray:
        owners = np.full(self._width, -1)
        owners[self._columns] = np.arange(len(self.names))
        return owners

    def view(self) -> RowView:
        return RowView(self.names, tuple(map(show, self._values.tolist())))

    def default_noise(self, others: Sequence[Features]) -> InputNoise:
        rows = (other._values for other in others if isinstance(other, SparseRow))
        return DroppedCounts() if all((values % 1 == 0).all() for values in rows) else RelativeNoise()

    def original(self) -> SparseRows:
        return self._rows(self._values[None], self._is_stored[None])

    def build(self, masks: np.ndarray) -> SparseRows:
        n = self.rows_per_mask
        return self.build_against(masks.repeat(n, axis=0), np.tile(np.arange(n), len(masks)))

    def build_against(self, masks: np.ndarray, rows: np.ndarray) -> SparseRows:
        if self._background is None:
            return self._rows(np.broadcast_to(self._values, masks.shape), masks & self._is_stored)
        values, is_stored = (part[rows].toarray() for part in self._replacements)
        return self._rows(np.where(masks, self._values, values), np.where(masks, self._is_stored, is_stored))

    def like(self, x: Input) -> SparseRow:
        """The same columns in a perturbed row, where some may be absent."""
        row = _as_rows(x, "The row from input_noise").matrix
        if row.shape != (1, self._width) or not np.isin(row.indices, self._columns).all():
            raise ValueError("input_noise must keep a sparse row's shape, and leave its absent columns absent.")
        other = copy(self)
        other._is_stored = np.isin(self._columns, row.indices)
        other._values = np.zeros(len(self.names), row.dtype)
        other._values[other._is_stored] = row.data
        return other

    def replaced(self, edits: Mapping[int, object]) -> SparseRow:
        other = copy(self)
        other._values = np.array([edits.get(j, value) for j, value in enumerate(self._values)])
        other._is_stored = self._is_stored & np.array([edits.get(j) != 0 for j in range(len(self.names))])
        return other

    def with_rows(self, rows: np.ndarray) -> SparseRow:
        if self._background is None:
            return self
        other = copy(self)
        other._background = self._background.take(rows)
        other.rows_per_mask = len(rows)
        other.row_weights = None if self.row_weights is None else self.row_weights[rows] / self.row_weights[rows].sum()
        vars(other).pop("_replacements", None)
        return other

    def differs_from(self, other: Features) -> np.ndarray:
        return ~np.isclose(self._values, self.like(other.x)._values, rtol=0, atol=0, equal_nan=True)

    @cached_property
    def _replacements(self) -> tuple[Any, Any]:
        """The background's values in the row's columns, and where it has any."""
        values = self._background.matrix[:, self._columns]  # type: ignore[union-attr]
        return values, type(values)((np.ones(values.nnz, bool), values.indices, values.indptr), values.shape)

    def _rows(self, values: np.ndarray, is_stored: np.ndarray) -> SparseRows:
        """From values by (row, feature)."""
        starts = np.append(0, is_stored.sum(axis=1).cumsum()).astype(self._columns.dtype)
        columns = np.broadcast_to(self._columns, is_stored.shape)[is_stored]
        return SparseRows(self._kind((values[is_stored], columns, starts), (len(values), self._width)))


class RelativeNoise(InputNoise):
    """Noise for sparse rows: each stored value is off by a normal share of itself, 2% by default."""

    level_range = (1e-3, 1.0)

    def __call__(self, model: Model, x: Input, level: float, rng: Rng) -> tuple[Model, Input]:
        real_number("The level of RelativeNoise", level)
        row = _as_rows(x, "x").matrix
        row = row.astype(np.result_type(row.dtype, np.float32))
        row.data *= np.exp(level * np.random.default_rng(rng).standard_normal(row.nnz))  # No value changes its sign.
        return model, row

    def neighbours(self, features: Features, level: float, model: Model = None) -> list[list[object]]:
        return [[value * np.exp(-level), value * np.exp(level)] for value in _as_rows(features.x, "x").matrix.data]

    def default_level(self, model: Model) -> float:
        return 0.02

    def describe(self, level: float, model: Model = None) -> str:
        return f"noise of {percent(level)} of each non-zero value"

    def fingerprint(self) -> object:
        return (self.name,)


class DroppedCounts(InputNoise):
    """Noise for sparse rows of counts or flags, which cannot move a little: each is lost with a chance of 2%."""

    level_range = (1e-2, 1.0)
    level_power = 2

    def __call__(self, model: Model, x: Input, level: float, rng: Rng) -> tuple[Model, Input]:
        chances = self._chances(x, level)
        return model, _without(x, np.random.default_rng(rng).random(len(chances)) < chances)

    def branches(self, model: Model, x: Input, level: float, rng: Rng) -> list[Branch]:
        lost, chance = forced_edits(self._chances(x, level), np.random.default_rng(rng))
        return [Branch(_without(x, lost), chance, _without(x, lost))] if chance else []

    def neighbours(self, features: Features, level: float, model: Model = None) -> list[list[object]]:
        return [[0] for _ in features.names]

    def default_level(self, model: Model) -> float:
        return 0.02

    def describe(self, level: float, model: Model = None) -> str:
        return f"the loss of {percent(level)} of the non-zero values"

    def fingerprint(self) -> object:
        return (self.name,)

    def _chances(self, x: Input, level: float) -> np.ndarray:
        return np.full(_as_rows(x, "x").matrix.nnz, real_number("The level of DroppedCounts", level, 0, 1))


def _without(x: Input, lost: np.ndarray) -> Any:
    row = _as_rows(x, "x").matrix.copy()
    row.data[lost] = 0
    row.eliminate_zeros()
    return row
