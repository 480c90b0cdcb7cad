"""Explain many predictions: a table as arrays where the explainer can, and otherwise input by input."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TypeAlias

import joblib
import numpy as np
import pandas as pd

from xstab._utils.checks import holding_warnings, warn
from xstab._utils.seeds import Rng, as_seed
from xstab._utils.tables import Table, as_table, is_frame, rows_of
from xstab._utils.types import Input, Label, Model, TableLike
from xstab.explainers.background import BackgroundShapley
from xstab.explainers.choice import ExplainerLike, as_explainer, default_explainer
from xstab.explainers.explain import explain
from xstab.explainers.explanation import Explanation
from xstab.explainers.explanations import Explanations
from xstab.explainers.protocol import Explainer
from xstab.explainers.trees import TreeShap, UnreadableTrees
from xstab.explainers.whole_tables import ExplainsTables, aligned_rows, limited_threads
from xstab.features import Cutter, Features, FeatureSpace, NoFeatures, feature_space
from xstab.models import Predictor, as_predictor

#: Told how many more inputs are done.
Tick: TypeAlias = Callable[[int], object]

# A table is explained in parts of at most this many rows and cells, which bound the memory and move the bar.
_PART_ROWS = 2**15
_PART_CELLS = 2**22
# Inputs that go to a worker together share model calls. Fewer go where that gives each worker several turns.
_PART_INPUTS = 32
_TURNS = 4
_BAR = {"desc": "Explaining", "delay": 3, "mininterval": 1, "leave": False}


def explain_all(
    model: Model,
    X: TableLike | Iterable[Input],
    explainer: ExplainerLike | None = None,
    *,
    background: TableLike | None = None,
    label: Label | Sequence[Label] | np.ndarray = None,
    features: Cutter | None = None,
    n_jobs: int | None = None,
    progress: bool | None = None,
    rng: Rng = None,
) -> Explanations:
    """Explain every row of a table, or every text or image of a list.

    Each input gets the same seed, so result i is what `explain` gives for input i with the same integer `rng`,
    whatever the other inputs and `n_jobs` are.

    Parameters
    ----------
    model : object
        Anything that `as_predictor` takes.
    X : table or sequence
        The inputs.
    explainer : explainer or callable, optional
        As in `explain`. A tree model gets `TreeShap`, which takes all rows at once.
    background : table, optional
        For a table: the rows whose values stand in for a removed column.
    label : int, str or sequence, optional
        The class or output, or one for each input. The default is each input's predicted class.
    features : object, optional
        How an input is cut, such as `xstab.features.Groups` or `xstab.features.Sentences`.
    n_jobs : int, optional
        joblib workers to spread the inputs over, or threads for `TreeShap`. None is every core for `TreeShap`, and
        otherwise one, unless `joblib.parallel_config` says more.
    progress : bool, optional
        False hides the bar that appears once the call has taken a few seconds.
    rng : int or Generator, optional
        The seed.

    Returns
    -------
    Explanations
        The scores, with each input's class, prediction and baseline.

    Examples
    --------
    >>> from sklearn.tree import DecisionTreeRegressor
    >>> X = pd.DataFrame({"rooms": [1, 1, 3, 3], "garden": [0, 1, 0, 1]})
    >>> model = DecisionTreeRegressor().fit(X, [100, 120, 200, 220])
    >>> explain_all(model, X[2:], background=X).to_frame().round(6)
       rooms  garden
    2   50.0   -10.0
    3   50.0    10.0
    """
    from tqdm.auto import tqdm

    seed = as_seed(rng)
    predictor = as_predictor(model)
    space = feature_space(model=predictor, background=background, features=features)
    X = list(X) if isinstance(X, Iterator) else X
    table, row = _as_table(X, space)
    inputs = _checked_inputs(X, space) if table is None else table
    index = _index(X, table, len(inputs))
    labels = _labels(label, len(inputs))
    job = _Job(predictor, explainer, background, features, seed)
    with tqdm(total=len(inputs), disable=progress is False, **_BAR) as bar:
        if table is None or row is None:
            return _stacked(_one_by_one(job, inputs, labels, n_jobs, bar.update), predictor.class_names, index)
        as_arrays = partial(_as_arrays, predictor, table, row, labels, index, n_jobs, bar.update)
        if explainer is None and predictor.estimator is None:
            explainer = _default(predictor, row)
        elif explainer is None:
            # Asking first whether the trees can be read would take as long as a small table does.
            try:
                return as_arrays(TreeShap())
            except UnreadableTrees as error:
                bar.reset()
                explainer = _instead_of_trees(predictor, row, error)
        if isinstance(chosen := as_explainer(explainer), ExplainsTables):
            return as_arrays(chosen)
        each = _one_by_one(replace(job, explainer=explainer), space.inputs(X), labels, n_jobs, bar.update)
    return replace(_stacked(each, predictor.class_names, index), data=table.copy(), _row=_without_background(row))


def _as_table(X: object, space: FeatureSpace) -> tuple[Table, Features] | tuple[None, None]:
    """The inputs as one table, and the features of its first row, if those are columns."""
    has_rows = space.background is not None and (is_frame(X) or (isinstance(X, np.ndarray) and X.ndim == 2))
    inputs = space.inputs(rows_of(as_table(X, "X"), 0, 1) if has_rows else X)
    if not inputs:
        raise ValueError("X is empty. Pass at least one input.")
    try:
        first = space.of(inputs[0])
    except NoFeatures:
        return None, None
    return (None, None) if first.columns_of is None else (as_table(X, "X"), first)


def _checked_inputs(X: object, space: FeatureSpace) -> list[Input]:
    """An input with nothing to explain is refused now, and not after the work on those before it."""
    inputs = space.inputs(X)
    causes = {}
    for position, x in enumerate(inputs):
        try:
            space.of(x)
        except NoFeatures as error:
            causes[position] = error
    if causes:
        raise NoFeatures(f"{next(iter(causes.values()))} Leave out the inputs at the positions {list(causes)[:10]}.")
    return inputs


def _index(X: object, table: Table | None, n_inputs: int) -> pd.Index:
    if isinstance(X, pd.Series) and table is not None and len(table) == 1:
        return pd.Index([0 if X.name is None else X.name])
    is_indexed = isinstance(X, pd.Series | pd.DataFrame) and len(X) == n_inputs
    return X.index if is_indexed else pd.RangeIndex(n_inputs)


def _labels(label: object, n_inputs: int) -> np.ndarray:
    """One for each input."""
    if np.ndim(label) == 0:
        return np.broadcast_to(np.array(label, object), n_inputs)
    if np.shape(label) != (n_inputs,):
        raise ValueError(f"label must be one class, or one for each of the {n_inputs:,} inputs; got {np.shape(label)}.")
    return np.asarray(label, object)


def _default(predictor: Predictor, row: Features) -> Explainer:
    """One explainer for all rows, so that they are on one scale."""
    predictor.verify(row.whole_and_empty())
    return default_explainer(predictor, row)


def _instead_of_trees(predictor: Predictor, row: Features, error: UnreadableTrees) -> Explainer:
    if not isinstance(chosen := _default(predictor, row), TreeShap):
        return chosen
    warn(f"TreeShap cannot explain every row, so all are sampled, on the scale of the predictions. {error.cause}")
    return BackgroundShapley()


def _as_arrays(
    predictor: Predictor,
    table: Table,
    row: Features,
    labels: np.ndarray,
    index: pd.Index,
    n_jobs: int | None,
    tick: Tick,
    explainer: ExplainsTables,
) -> Explanations:
    order = row.given_order
    values = np.empty((len(table), len(order)))
    baselines = np.empty(len(table))
    predictions = np.empty(len(table))
    columns = np.empty(len(table), int)
    step = int(np.clip(_PART_CELLS // table.shape[1], 1, _PART_ROWS))
    for start in range(0, len(table), step):
        part = slice(start, start + step)
        rows = aligned_rows(rows_of(table, start, start + step), row)
        outputs = predictor.afresh(rows)
        columns[part] = _columns(predictor, rows, labels[part], outputs)
        predictions[part] = outputs[np.arange(len(rows)), columns[part]]
        with limited_threads(None if n_jobs is None else joblib.effective_n_jobs(n_jobs)):
            scores = explainer.explain_table(predictor, row, rows, columns[part])
        values[part] = scores.values[:, order]
        baselines[part] = scores.baselines
        tick(len(rows))
    return Explanations(
        features=tuple(row.names[j] for j in order.tolist()),
        values=values,
        stderr=np.broadcast_to(0.0, values.shape),
        labels=columns,
        class_names=predictor.class_names,
        predictions=predictions,
        baselines=baselines,
        index=index,
        scale=scores.scale,
        explainer=explainer.name,
        task=predictor.task.name,
        n_queries=len(table),
        data=table.copy(),
        has_opposite=predictor.task.has_classes and outputs.shape[1] == 2 and np.allclose(outputs.sum(axis=1), 1),
        _row=_without_background(row),
    )


def _columns(predictor: Predictor, rows: Table, labels: np.ndarray, outputs: np.ndarray) -> np.ndarray:
    """The column of the outputs to explain for each row."""
    if labels[0] is None:
        return predictor.targets(rows, outputs=outputs)
    places, distinct = pd.factorize(labels, use_na_sentinel=False)
    return np.array([predictor.targets(rows_of(rows, 0, 1), label, outputs[:1])[0] for label in distinct])[places]


@dataclass(frozen=True)
class _Job:
    """What a worker needs."""

    predictor: Predictor
    explainer: ExplainerLike | None
    background: TableLike | None
    features: Cutter | None
    seed: int

    def __call__(self, inputs: Sequence[Input], labels: Sequence[Label]) -> tuple[list[Explanation], set[str]]:
        """The explanations, and the warnings, which a worker's would otherwise be lost."""
        options = {"background": self.background, "features": self.features, "rng": self.seed}
        with holding_warnings() as warnings:
            pairs = zip(inputs, labels, strict=True)
            return [explain(self.predictor, x, self.explainer, label=label, **options) for x, label in pairs], warnings


def _one_by_one(
    job: _Job, inputs: Sequence[Input], labels: np.ndarray, n_jobs: int | None, tick: Tick
) -> list[Explanation]:
    size = int(np.clip(len(inputs) // (_TURNS * joblib.effective_n_jobs(n_jobs)), 1, _PART_INPUTS))
    parts = (slice(start, start + size) for start in range(0, len(inputs), size))
    tasks = (joblib.delayed(job)(inputs[part], labels[part].tolist()) for part in parts)
    each: list[Explanation] = []
    warnings: set[str] = set()
    for found, messages in joblib.Parallel(n_jobs, return_as="generator")(tasks):
        each += found
        warnings |= messages
        tick(len(found))
    for message in sorted(warnings):
        warn(f"For one or more inputs: {message}")
    return each


def _stacked(each: Sequence[Explanation], class_names: tuple[Label, ...] | None, index: pd.Index) -> Explanations:
    first = each[0]
    # Words and segments may have the same names by chance, without being the same features.
    is_fixed = first.text is None and not first.view.has_picture
    are_shared = is_fixed and all(explanation.features == first.features for explanation in each)
    stack = np.array if are_shared else tuple
    return Explanations(
        features=first.features if are_shared else None,
        values=stack([explanation.values for explanation in each]),
        stderr=stack([explanation.stderr for explanation in each]),
        labels=np.array([explanation.label for explanation in each]),
        class_names=class_names,
        predictions=np.array([explanation.prediction for explanation in each]),
        baselines=np.array([explanation.baseline for explanation in each]),
        index=index,
        scale=first.scale,
        explainer=first.explainer,
        task=first.task,
        n_queries=sum(explanation.n_queries for explanation in each),
        has_opposite=getattr(first, "has_opposite", False),
        _each=tuple(each),
    )


def _without_background(row: Features) -> Features:
    """One row of it stays, for the dtypes."""
    return row.with_rows(np.arange(1))
