"""A user's call of ``fit``, to be made again on some of its rows."""

from __future__ import annotations

from collections.abc import Mapping
from copy import deepcopy
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from xstab._utils.checks import is_from
from xstab._utils.tables import as_table, check_same_order
from xstab._utils.types import TableLike
from xstab.models.estimators import copies
from xstab.models.estimators.protocol import Estimator

_MOST_CATEGORIES = 100  # A column with more values is taken for a quantity, if it holds numbers.
_USUAL_FOLDS = 5  # scikit-learn's, for cv=None.
#: The argument by which each ranker is told its queries. `group` holds their sizes, and the others a label a row.
_QUERY_ARGUMENTS = {"LGBMRanker": "group", "XGBRanker": "qid", "CatBoostRanker": "group_id"}


@dataclass(frozen=True)
class Training:
    """What ``fit`` was given, and which of its rows are in use."""

    X: TableLike
    y: TableLike
    #: For each row, the number of the group with which it stays or goes. Without groups, each row is one.
    units: np.ndarray
    #: How many rows or groups of each class the estimator's inner folds need.
    folds: int
    #: Each row's class, for each output of a classifier.
    classes: list[np.ndarray]
    #: Each row's category, for each column whose encoder would refuse one that it has not seen.
    categories: list[np.ndarray]
    fit_params: Mapping[str, object]
    #: The positions in use, in their order.
    rows: np.ndarray

    @classmethod
    def of(
        cls,
        estimator: Estimator,
        X: TableLike,
        y: TableLike,
        groups: TableLike = None,
        fit_params: Mapping[str, object] | None = None,
    ) -> Training:
        """Check the arguments, and add the groups to `fit_params` wherever the estimator needs them."""
        if not isinstance(fit_params, Mapping | None):
            raise TypeError(f"fit_params must be a dict of fit's arguments; got a {type(fit_params).__name__}.")
        fit_params = dict(fit_params or {})
        groups = _groups_among(fit_params, estimator, X) if groups is None else groups
        _check_rows(X, {"y": y, "groups": groups} | {n: v for n, v in fit_params.items() if _is_a_row_each(v, X)})
        units = np.arange(_length(X)) if groups is None else _codes(np.asarray(groups, object).ravel())[0]
        has_classes = copies.is_classifier(estimator) and y is not None and not is_from(y, "scipy")
        is_strict = any(n.endswith("handle_unknown") and v == "error" for n, v in estimator.get_params().items())
        return cls(
            X.tocsr() if getattr(X, "format", None) in ("coo", "dia", "bsr") else X,  # type: ignore[attr-defined]
            y,
            units,
            folds=_folds(estimator),
            classes=_codes(np.asarray(y, object)) if has_classes else [],
            categories=_categories(X) if is_strict else [],
            fit_params=_group_arguments(estimator, None if groups is None else units, X, fit_params) | fit_params,
            rows=np.arange(len(units)),
        )

    def on(self, rows: np.ndarray) -> Training:
        return replace(self, rows=rows)

    def sample(self, share: float, rng: np.random.Generator) -> Training:
        """This share of the rows or groups."""
        return self._completed(self._ranks(rng) < share, rng)

    def split(self, n_folds: int, rng: np.random.Generator) -> list[tuple[Training, Training]]:
        """For each fold, the rows to train on and the others."""
        folds = (self._ranks(rng) * n_folds).astype(int)
        sides = [self._completed(folds != fold, rng) for fold in range(n_folds)]
        return [(side, self.on(np.setdiff1d(self.rows, side.rows))) for side in sides]

    def _ranks(self, rng: np.random.Generator) -> np.ndarray:
        """For each unit, a random number from 0 to 1. Those of each stratum are evenly spaced."""
        units = self.units[self.rows]
        present, first_rows = np.unique(units, return_index=True)
        strata = self._strata(units)[first_rows]
        ranks = np.zeros(self.units.max() + 1)
        for stratum in np.unique(strata):
            members = rng.permutation(present[strata == stratum])
            ranks[members] = (np.arange(len(members)) + 0.5) / len(members)
        return ranks

    def _completed(self, kept: np.ndarray, rng: np.random.Generator) -> Training:
        """The rows of the `kept` units, and of any more that hold a class or a category which the model needs."""
        shuffled = rng.permutation(self.rows)
        kept[self.units[shuffled[0]]] |= not kept[self.units[self.rows]].any()
        for needed, least in ((self.classes, self.folds), (self.categories, 1)):
            for codes in needed:
                _top_up(kept, self.units[shuffled], codes[shuffled], least)
        return self.on(self.rows[kept[self.units[self.rows]]])

    def _strata(self, units: np.ndarray) -> np.ndarray:
        """The class, unless groups mix classes, or several outputs would combine into strata of one row each."""
        if len(self.classes) == 1:
            classes = self.classes[0][self.rows]
            if len(np.unique(units * (classes.max() + 1) + classes)) == len(np.unique(units)):
                return classes
        return np.zeros(len(units), int)

    def take(self, data: TableLike) -> TableLike:
        """The rows in use, of anything that has one entry for each row."""
        from sklearn.utils import _safe_indexing

        return data if data is None or len(self.rows) == len(self.units) else _safe_indexing(data, self.rows)

    def fit(self, estimator: Estimator, rng: np.random.Generator, **more: object) -> Estimator:
        """Fit this very estimator on the rows in use. `more` holds further arguments, for those rows alone."""
        if splits := self._listed_splits(estimator):
            estimator.set_params(**splits)
        arguments = {name: self._argument(name, value) for name, value in self.fit_params.items()}
        with copies.fresh_networks(estimator, rng):
            estimator.fit(self.take(self.X), self.take(self.y), **(arguments | more))
        return estimator

    def _argument(self, name: str, value: object) -> object:
        if _bare(name) == "group":
            return _run_lengths(self.units[self.rows])
        if _is_a_row_each(value, self.X):
            return self.take(value)
        if _bare(name) == "sample_weight" and np.size(value) == self.units.max() + 1:  # type: ignore[arg-type]
            return np.asarray(value)[np.unique(self.units[self.rows])]  # XGBRanker weighs queries.
        return deepcopy(value) if _bare(name) == "callbacks" else value

    def _listed_splits(self, estimator: Estimator) -> dict[str, object]:
        """Folds that are given as positions, which must follow their rows."""
        places = np.full(len(self.units), -1)
        places[self.rows] = np.arange(len(self.rows))
        return {
            name: [
                tuple(places[side][places[side] >= 0] for side in map(np.asarray, split))
                for split in (cv.split() if hasattr(cv, "test_fold") else cv)
            ]
            for name, cv in _splitters(estimator).items()
            if hasattr(cv, "test_fold") or isinstance(cv, list | tuple)
        }


def _top_up(kept: np.ndarray, units: np.ndarray, codes: np.ndarray, least: int) -> None:
    """Keep further units, until each code has `least` rows or all that there are."""
    lacking = least - np.bincount(codes[kept[units]], minlength=codes.max() + 1)
    for code in np.flatnonzero(lacking > 0):
        has_code = codes == code
        still_lacking = max(least - (has_code & kept[units]).sum(), 0)
        kept[units[has_code & ~kept[units]][:still_lacking]] = True


def _groups_among(fit_params: Mapping[str, object], estimator: Estimator, X: TableLike) -> TableLike:
    """The groups or queries that ``fit`` was given, if any."""
    for name, value in fit_params.items():
        if _bare(name) == "group":
            return np.repeat(np.arange(_length(value)), np.asarray(value, int))
        if _bare(name) in ("groups", "qid", "group_id"):
            return value
    return X["qid"] if _reads_queries_from(X, estimator) else None  # type: ignore[index]


def _group_arguments(
    estimator: Estimator, units: np.ndarray | None, X: TableLike, given: Mapping[str, object]
) -> dict[str, object]:
    """The arguments by which a ranker or a splitter gets the groups, unless the user has given them."""
    from sklearn import get_config

    names = [
        prefix + _QUERY_ARGUMENTS[type(part).__name__]
        for prefix, part in copies.parts(estimator).items()
        if type(part).__name__ in _QUERY_ARGUMENTS
    ]
    names += [name.removesuffix("cv") + "groups" for name, cv in _splitters(estimator).items() if _needs_groups(cv)]
    is_told = any(_bare(name) in ("groups", *_QUERY_ARGUMENTS.values()) for name in given)
    if not names or is_told or _reads_queries_from(X, estimator):
        return {}
    if units is None:
        raise ValueError(
            f"This {type(estimator).__name__} is fitted on queries or groups of rows. Pass groups=, a label a row."
        )
    if _bare(names[0]) != "groups" and (np.diff(units) < 0).any():
        raise ValueError("A ranker needs the rows of each query together. Sort X, y and groups by query.")
    # A search hands its arguments on, and so does everything under metadata routing.
    routed = get_config()["enable_metadata_routing"]
    return {_bare(name) if routed else name.removeprefix("estimator__"): units for name in names}


def _reads_queries_from(X: TableLike, estimator: Estimator) -> bool:
    return type(estimator).__name__ == "XGBRanker" and "qid" in getattr(X, "columns", ())


def _needs_groups(cv: object) -> bool:
    return any(base.__name__ == "GroupsConsumerMixin" for base in type(cv).__mro__)


def _splitters(estimator: Estimator) -> dict[str, Estimator]:
    return {name: value for name, value in estimator.get_params().items() if _bare(name) == "cv"}


def _folds(estimator: Estimator) -> int:
    splitters = _splitters(estimator).values()
    return max((cv if isinstance(cv, int) else getattr(cv, "n_splits", _USUAL_FOLDS) for cv in splitters), default=1)


def _bare(name: str) -> str:
    """A parameter's name without those of the steps that lead to it."""
    return name.rpartition("__")[2]


def _run_lengths(units: np.ndarray) -> np.ndarray:
    return np.diff(np.flatnonzero(np.r_[True, units[1:] != units[:-1], True]))


def _check_rows(X: TableLike, others: Mapping[str, TableLike]) -> None:
    if not _length(X):
        raise ValueError("X is empty. Pass the rows that the model is trained on.")
    for name, values in others.items():
        if values is not None and _length(values) != _length(X):
            raise ValueError(f"{name} must have one entry for each row of X: got {_length(values)} for {_length(X)}.")
        check_same_order(values, name, getattr(X, "index", None))


def _length(data: TableLike) -> int:
    if isinstance(data, list | tuple):
        return len(data)
    shape = getattr(data, "shape", ())
    if not shape:
        raise TypeError(f"X, y and groups must be tables, arrays or lists; got a {type(data).__name__}.")
    return shape[0]


def _is_a_row_each(value: object, X: TableLike) -> bool:
    return (isinstance(value, list | tuple) or bool(getattr(value, "shape", ()))) and _length(value) == _length(X)


def _codes(table: np.ndarray | pd.DataFrame) -> list[np.ndarray]:
    """For each column, its values numbered from 0 as they first appear."""
    return [pd.factorize(cells, use_na_sentinel=False)[0] for _, cells in pd.DataFrame(table).items()]


def _categories(X: TableLike) -> list[np.ndarray]:
    """The codes of each column that may hold categories."""
    if is_from(X, "scipy") or np.ndim(X[:1]) != 2:  # type: ignore[index]
        return []
    table = pd.DataFrame(as_table(X, "X")).infer_objects()
    # Identifiers, texts and the quantities of a small table hardly repeat their values.
    repeating = len(table) / 2
    limits = [min(_MOST_CATEGORIES, repeating) if dtype.kind in "iufmM" else repeating for dtype in table.dtypes]
    return [codes for codes, limit in zip(_codes(table), limits, strict=True) if codes.max() < limit]
