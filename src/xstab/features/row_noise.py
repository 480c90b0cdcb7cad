"""Input noise for table rows that keeps them plausible."""

from collections.abc import Callable, Hashable, Iterable
from functools import partial
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
import pandas as pd

from xstab._utils.checks import is_from, real_number
from xstab._utils.seeds import Rng
from xstab._utils.tables import as_table
from xstab._utils.types import Input, Model, TableLike
from xstab.features.background import BackgroundTable, values_and_labels
from xstab.features.input_noise import Branch, InputNoise, forced_edits, percent
from xstab.features.protocol import (
    Features,
)
from xstab.features.variables import Amount, Label, read_variables
from xstab.models import Predictor

# Searches, tuned thresholds, calibration and transformed targets keep the model that reads the columns here.
_INNER_MODELS = ("best_estimator_", "estimator_", "regressor_", "booster_")
_NAMES = ("feature_names_in_", "feature_names_", "feature_names")

# A model is asked once, and not at each of an audit's draws.
_known: WeakKeyDictionary[Predictor, tuple[list[int], list[str]]] = WeakKeyDictionary()


def declared_places(model: Model, labels: pd.Index) -> frozenset[int]:
    """The places among `labels` of the model's categorical columns: by name if it knows them, else by position."""
    if not isinstance(model, Predictor):
        places, names = _declared(model)
    elif model in _known:
        places, names = _known[model]
    else:
        places, names = _known[model] = _declared(model.estimator)
    if names and all(name in labels for name in names):
        return frozenset(map(labels.get_loc, names))
    return frozenset(places)


def _declared(estimator: object) -> tuple[list[int], list[str]]:
    places = sorted(map(int, _places(estimator)))
    names = _names(estimator)
    return places, [names[j] for j in places] if names else []


def _names(estimator: object) -> list[str]:
    if hasattr(estimator, "feature_name") and is_from(estimator, "lightgbm"):
        return list(estimator.feature_name())
    found = (getattr(estimator, attribute, None) for attribute in _NAMES)
    return next((list(names) for names in found if names is not None), [])


def _places(estimator: object) -> Iterable[int]:
    """Positions in the estimator's input."""
    if hasattr(estimator, "steps") and hasattr(estimator, "named_steps"):
        # Beyond the first step that does more than fill in gaps, the columns are no longer the user's.
        steps = (step for _, step in estimator.steps if step not in (None, "passthrough"))
        return _places(next((step for step in steps if not type(step).__name__.endswith("Imputer")), None))
    if hasattr(estimator, "transformers_"):
        inputs = _positions_by_name(estimator)
        return [_selected(inputs, columns)[j] for _, step, columns in estimator.transformers_ for j in _places(step)]
    if hasattr(estimator, "categories_"):
        return range(len(estimator.categories_))
    if hasattr(estimator, "n_categories_"):
        return range(len(estimator.n_categories_))
    if (is_categorical := getattr(estimator, "is_categorical_", None)) is not None:
        return np.flatnonzero(is_categorical)
    if hasattr(estimator, "get_cat_feature_indices"):
        return estimator.get_cat_feature_indices()
    if is_from(estimator, "xgboost"):
        booster = estimator.get_booster() if hasattr(estimator, "get_booster") else estimator
        return [j for j, kind in enumerate(getattr(booster, "feature_types", None) or ()) if kind == "c"]
    if is_from(estimator, "lightgbm") and hasattr(estimator, "params"):
        # The name of a booster that was trained, and of one that was loaded.
        return estimator.params.get("categorical_column") or estimator.params.get("categorical_feature") or ()
    inner = _inner(estimator)
    return () if inner is None else _places(inner)


def _inner(estimator: object) -> object:
    if hasattr(estimator, "calibrated_classifiers_"):
        return estimator.calibrated_classifiers_[0].estimator
    if hasattr(estimator, "estimators_"):
        return None  # An ensemble's estimator_ is a template that was never fitted.
    found = (getattr(estimator, attribute, None) for attribute in _INNER_MODELS)
    return next((inner for inner in found if inner is not None), None)


def _positions_by_name(transformer: object) -> pd.Series:
    return pd.Series(range(getattr(transformer, "n_features_in_", 0)), _names(transformer) or None)


def _selected(inputs: pd.Series, columns: object) -> np.ndarray:
    """The positions that a ColumnTransformer's selection of `columns` stands for."""
    keys = [columns.start, columns.stop] if isinstance(columns, slice) else np.atleast_1d(np.array(columns, object))
    by_name = any(isinstance(key, str) for key in keys)
    return np.atleast_1d(inputs.loc[columns] if by_name else inputs.iloc[columns])


class GaussianNoise(InputNoise):
    """Input noise for table rows. The level is a share of each column's standard deviation, 2% by default.

    Numbers and dates get normal noise, within the range that the reference shows. Whole numbers stay whole: noise
    finer than a step becomes a rare step of the same variance. For a label, the level is instead the chance of
    taking a random row's. Labels are strings, categories, Booleans, groups of one-hot columns, numbers that take
    few values, and columns that the model declares categorical. Missing values, constant columns and an amount
    that most rows share, such as 0, stay as they are.

    Parameters
    ----------
    reference : table
        Rows that show each column's spread, range and labels; usually the background or the training rows.
    categorical : list, optional
        Further columns to treat as labels, by name or by position.

    Examples
    --------
    >>> X = pd.DataFrame({"pay": [1.5, 2.25, 4.0, 3.5], "zone": [10, 20, 10, 30], "year": 2024})
    >>> noise = GaussianNoise(X)
    >>> rows = [noise(None, X.iloc[0], 0.5, seed)[1] for seed in range(50)]
    >>> sorted({int(row["zone"]) for row in rows}), min(row["pay"] for row in rows) >= 1.5
    ([10, 20, 30], True)
    >>> noise.unperturbed(X.iloc[0])
    ('year',)
    """

    level_range = (1e-3, 1.0)

    def __init__(self, reference: TableLike, *, categorical: Iterable[Hashable] | None = None) -> None:
        table = None if reference is None else as_table(reference, "reference")
        if table is None or len(table) < 2:
            raise ValueError(
                "Gaussian noise is scaled by each column's spread, which takes at least two rows. Pass a larger "
                "background, or input_noise=xstab.noise.GaussianNoise(table)."
            )
        self._reference = BackgroundTable(table.copy())
        self._categorical = _places_of(categorical, self._reference)
        self._variables: dict[frozenset[int], tuple[list[Amount], list[Label]]] = {}

    def __repr__(self) -> str:
        names = [self._reference.names[j] for j in sorted(self._categorical)]
        return f"GaussianNoise(categorical={names})" if names else "GaussianNoise()"

    def __call__(self, model: Model, x: Input, level: float, rng: Rng) -> tuple[Model, Input]:
        """The model as it is, and the row with one draw of the noise."""
        generator = np.random.default_rng(rng)
        draw = self._draw(model, x, level, generator)
        return model, self._as_given(draw.row(generator.random(len(draw.chances)) < draw.chances), x)

    def branches(self, model: Model, x: Input, level: float, rng: Rng) -> list[Branch]:
        """One draw as two cases with their chances: no label or whole step changes, and at least one does."""
        generator = np.random.default_rng(rng)
        draw = self._draw(model, x, level, generator)
        made, chance = forced_edits(draw.chances, generator)
        branches = []
        if draw.moves and chance < 1:
            branches.append(Branch(self._as_given(draw.row(np.zeros_like(made)), x), 1 - chance))
        if chance:
            relabelled = draw.relabelled(made)
            replaced = None if relabelled is None else self._as_given(relabelled, x)
            branches.append(Branch(self._as_given(draw.row(made), x), chance, replaced))
        return branches

    def neighbours(self, features: Features, level: float, model: Model = None) -> list[list[object]]:
        """For each feature, its plausible contents at `level` spreads below and above. Labels have none."""
        row = self._values(features.x)
        amounts, _ = self._variables_for(model)
        extremes = {amount.place: amount.extremes(row, level) for amount in amounts if amount.reaches(row)}
        place_of = _places_by_key(self._reference.named_like(values_and_labels(features.x)[1]))
        neighbours: list[list[object]] = []
        for columns in features.columns_of or ():
            places = [place_of[column] for column in columns]
            contents = [
                tuple(value if j == moved else row[j] for j in places)
                for moved in places
                for value in extremes.get(moved, ())
            ]
            neighbours.append([content if len(content) > 1 else content[0] for content in contents])
        return neighbours

    def default_level(self, model: Model) -> float:
        """Small enough that nobody would call the result another case."""
        return 0.02

    @property
    def level_power(self) -> int:
        """1 if the level is a size, and 2 if it is only a chance."""
        amounts, _ = self._variables_for(None)
        return 1 if amounts else 2

    def describe(self, level: float, model: Model = None) -> str:
        """The level in words."""
        amounts, labels = self._variables_for(None)
        on_amounts = f"noise of {percent(level)} of each column's spread"
        on_labels = f"another row's label with a chance of {percent(min(level, 1))}"
        if amounts and labels:
            return f"{on_amounts} (for categories, {on_labels})"
        return f"{on_labels} in each column" if labels else on_amounts

    def unperturbed(self, x: Input) -> tuple[str, ...]:
        """The columns that no draw changes: missing in `x`, never varying, or at an amount that most rows share."""
        row = self._values(x)
        amounts, labels = self._variables_for(None)
        reached = {amount.place for amount in amounts if amount.reaches(row)}
        reached.update(j for label in labels if label.share_of_others(row) is not None for j in label.places)
        names = self._reference.named_like(values_and_labels(x)[1]).names
        return tuple(name for j, name in enumerate(names) if j not in reached)

    def fingerprint(self) -> object:
        """Everything that decides the draws."""
        return "GaussianNoise", self._reference.table, tuple(sorted(self._categorical))

    def _variables_for(self, model: Model) -> tuple[list[Amount], list[Label]]:
        categorical = self._categorical | declared_places(model, self._reference.labels)
        if categorical not in self._variables:
            self._variables[categorical] = read_variables(pd.DataFrame(self._reference.table), categorical)
        return self._variables[categorical]

    def _draw(self, model: Model, x: Input, level: float, rng: np.random.Generator) -> "_Draw":
        real_number("The level of GaussianNoise", level)
        row = self._values(x)
        amounts, labels = self._variables_for(model)
        # The same numbers are drawn at every level, so that one seed gives one direction of change.
        normals = rng.standard_normal(len(amounts)).tolist()
        uniforms = rng.random(len(labels)).tolist()
        moves = {}
        edits = []
        for amount, normal in zip(amounts, normals, strict=True):
            if not amount.reaches(row):
                continue
            chance = amount.chance_of_step(row, level)
            if chance is None and level:
                moves[amount.place] = amount.moved(row, level * amount.spread * normal)
            edits.append(_Edit(chance or 0.0, partial(amount.stepped, row, normal > 0), is_label=False))
        for label, uniform in zip(labels, uniforms, strict=True):
            if (share := label.share_of_others(row)) is not None:
                # With the chance `level` a random row lends its label, which may be the same.
                edits.append(_Edit(min(level, 1.0) * share, partial(label.another, row, uniform), is_label=True))
        return _Draw(row, moves, edits)

    def _values(self, x: Input) -> list:
        if isinstance(x, str):
            raise TypeError("GaussianNoise is for table rows. For texts use xstab.noise.Typos().")
        values = self._reference.aligned(*values_and_labels(x)).tolist()
        # NumPy's small integers would overflow on the way out of range and back.
        return [value.item() if isinstance(value, np.number) else value for value in values]

    def _as_given(self, values: list, x: Input) -> Input:
        """A Series, unless `x` is an array or nothing has names."""
        if not isinstance(x, np.ndarray):
            labels = self._reference.labels if self._reference.is_named else values_and_labels(x)[1]
            if labels is not None:
                return pd.Series(np.fromiter(values, object), labels, dtype=object, copy=False)
        is_numeric = getattr(x, "dtype", None) != np.dtype(object) and all(isinstance(v, int | float) for v in values)
        return np.array(values, dtype=None if is_numeric else object)


class _Edit(NamedTuple):
    """A rare change. Few are made, so the new `values`, by place, are found on demand."""

    chance: float
    values: Callable[[], dict[int, object]]
    is_label: bool


class _Draw:
    """One draw for a row: the `moves` that are always made, and the edits that may be."""

    def __init__(self, clean: list, moves: dict[int, object], edits: list[_Edit]) -> None:
        self.moves = moves
        self.chances = np.array([edit.chance for edit in edits])
        self._clean = clean
        self._edits = edits

    def row(self, made: np.ndarray) -> list:
        return self._with([self.moves, *(self._edits[i].values() for i in np.flatnonzero(made))])

    def relabelled(self, made: np.ndarray) -> list | None:
        """The clean row with only the new labels, if there are any."""
        changes = [self._edits[i].values() for i in np.flatnonzero(made) if self._edits[i].is_label]
        return self._with(changes) if changes else None

    def _with(self, changes: list[dict[int, object]]) -> list:
        merged = {j: value for change in changes for j, value in change.items()}
        return [merged.get(j, value) for j, value in enumerate(self._clean)]


def _places_by_key(reference: BackgroundTable) -> dict[Hashable, int]:
    """Each column's place by its position, its name and its label. Where these clash, the last wins."""
    all_keys = (range(len(reference.labels)), reference.names, reference.labels)
    return {key: j for keys in all_keys for j, key in enumerate(keys)}


def _places_of(categorical: Iterable[Hashable] | None, reference: BackgroundTable) -> frozenset[int]:
    if categorical is None:
        return frozenset()
    columns = [categorical] if isinstance(categorical, str | int) else list(categorical)
    width = len(reference.labels)
    if len(columns) == width and all(isinstance(column, bool | np.bool_) for column in columns):
        return frozenset(j for j, is_chosen in enumerate(columns) if is_chosen)
    places = _places_by_key(reference)
    if unknown := [column for column in columns if column not in places]:
        raise ValueError(f"categorical names {unknown}, but the reference has the columns {list(reference.names)}.")
    return frozenset(places[column] for column in columns)
