"""Explain many predictions: a table as arrays where the explainer can, and otherwise input by input."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import cast

import joblib
import numpy as np
import pandas as pd

from xstab._utils.checks import holding_warnings, warn
from xstab._utils.seeds import Rng, as_seed
from xstab._utils.tables import Table, as_table, check_same_order, is_sparse, rows_of
from xstab._utils.types import Input, Label, Model, TableLike
from xstab.explainers.background import BackgroundShapley
from xstab.explainers.batch import explain_inputs
from xstab.explainers.choice import ExplainerLike, as_explainer, default_explainer
from xstab.explainers.explain import has_opposite
from xstab.explainers.explanation import Explanation
from xstab.explainers.explanations import Explanations
from xstab.explainers.protocol import Explainer
from xstab.explainers.trees import TreeShap, UnreadableTrees
from xstab.explainers.whole_tables import RAW_MARGIN, ExplainsTables, aligned_rows, limited_threads
from xstab.features import Cutter, Features, FeatureSpace, NoFeatures, feature_space
from xstab.models import Predictor, as_predictor

# A table is explained in parts of at most this many rows and cells, which bound the memory and move the bar.
_PART_ROWS = 2**15
_PART_CELLS = 2**22
# Other inputs go to workers in parts, which share masks and model calls: the fewest and the most in a part.
_CHEAP_PART = (32, 256)
_COSTLY_PART = (1, 8)
# Within those, each worker gets this many parts, so that none waits long for the last.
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
    from tqdm import tqdm

    seed = as_seed(rng)
    predictor = as_predictor(model)
    split = None if explainer is None else getattr(as_explainer(explainer), "split", None)
    space = feature_space(model=predictor, background=background, split=split, features=features)
    X = list(X) if isinstance(X, Iterator) else X
    table, row = _as_table(X, space)
    inputs = _checked_inputs(X, space) if table is None else table
    index = _index(X, table, len(inputs))
    check_same_order(label, "label", index)
    labels = _labels(label, len(inputs))
    with tqdm(total=len(inputs), disable=progress is False, **_BAR) as bar:
        job = _Job(predictor, space, labels, index, seed, n_jobs, bar.update)
        if table is None or row is None:
            return job.one_by_one(list(inputs), explainer, _COSTLY_PART)
        if explainer is None and predictor.estimator is not None:
            # Asking first whether the trees can be read would take as long as a small table does.
            try:
                return job.as_arrays(table, row, TreeShap())
            except UnreadableTrees as error:
                bar.update(-bar.n)
                explainer = _instead_of_trees(predictor, row, error)
        explainer = _default(predictor, row) if explainer is None else explainer
        if isinstance(chosen := as_explainer(explainer), ExplainsTables):
            return job.as_arrays(table, row, chosen)
        sizes = _COSTLY_PART if predictor.is_costly(row.original()) else _CHEAP_PART
        return _with_table(job.one_by_one(space.inputs(X), explainer, sizes), table, row)


def _as_table(X: object, space: FeatureSpace) -> tuple[Table, Features] | tuple[None, None]:
    """The inputs as one table, and the features of its first row, if those are columns with a background."""
    if not isinstance(space.background, Table) or space.background.ndim != 2 or is_sparse(X):
        return None, None
    table = as_table(X, "X")
    first = space.of(rows_of(table, 0, 1))
    return (None, None) if first.columns_of is None else (table, first)


def _checked_inputs(X: object, space: FeatureSpace) -> list[Input]:
    """An empty text or sparse row is refused now, and not after the work on those before it."""
    inputs = space.inputs(X)
    if not inputs:
        raise ValueError("X is empty. Pass at least one input.")
    causes = {}
    for position, x in enumerate(inputs):
        try:
            if isinstance(x, str) or is_sparse(x):  # To cut an image or a question takes long.
                space.of(x)
        except NoFeatures as error:
            causes[position] = error
    if causes:
        raise NoFeatures(f"{next(iter(causes.values()))} Leave out the inputs at the positions {list(causes)[:10]}.")
    return inputs


def _index(X: object, table: Table | None, n_inputs: int) -> pd.Index:
    if isinstance(X, pd.Series) and table is not None and len(table) == 1:
        return pd.Index([0 if X.name is None else X.name])
    if isinstance(X, pd.Series | pd.DataFrame) and len(X) == n_inputs:
        return X.index
    return pd.RangeIndex(n_inputs)


def _labels(label: object, n_inputs: int) -> np.ndarray:
    """One for each input."""
    labels = np.asarray(label, object)
    if labels.shape not in ((), (n_inputs,)):
        raise ValueError(f"label must be one class, or one for each of the {n_inputs:,} inputs; got {labels.shape}.")
    return np.broadcast_to(labels, n_inputs)


def _default(predictor: Predictor, row: Features) -> Explainer:
    """One explainer for all rows, so that they are on one scale."""
    predictor.verify(row.whole_and_empty())
    return default_explainer(predictor, row)


def _instead_of_trees(predictor: Predictor, row: Features, error: UnreadableTrees) -> Explainer:
    if not isinstance(chosen := _default(predictor, row), TreeShap):
        return chosen
    warn(f"TreeShap cannot explain every row, so all are sampled, on the scale of the predictions. {error.cause}")
    return BackgroundShapley()


@dataclass(frozen=True)
class _Job:
    """The checked arguments of one call, and the two ways to carry it out."""

    predictor: Predictor
    space: FeatureSpace
    labels: np.ndarray
    index: pd.Index
    seed: int
    n_jobs: int | None
    #: Told how many more inputs are done.
    tick: Callable[[int], object]

    def as_arrays(self, table: Table, row: Features, explainer: Explainer) -> Explanations:
        predictor = self.predictor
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
            columns[part] = _columns(predictor, rows, self.labels[part], outputs)
            predictions[part] = outputs[np.arange(len(rows)), columns[part]]
            with limited_threads(None if self.n_jobs is None else joblib.effective_n_jobs(self.n_jobs)):
                scores = cast(ExplainsTables, explainer).explain_table(predictor, row, rows, columns[part])
            values[part] = scores.values[:, order]
            baselines[part] = scores.baselines
            self.tick(len(rows))
        explanations = Explanations(
            features=tuple(row.names[j] for j in order.tolist()),
            values=values,
            stderr=np.broadcast_to(0.0, values.shape),
            labels=columns,
            class_names=predictor.class_names,
            predictions=predictions,
            baselines=baselines,
            index=self.index,
            scale=scores.scale,
            explainer=explainer.name,
            task=predictor.task.name,
            n_queries=len(table),
            has_opposite=has_opposite(predictor, explainer, outputs) and scores.scale != RAW_MARGIN,
        )
        return _with_table(explanations, table, row)

    def one_by_one(
        self, inputs: Sequence[Input], explainer: ExplainerLike | None, sizes: tuple[int, int]
    ) -> Explanations:
        """`sizes` are the fewest and the most inputs in a part."""
        n_workers = joblib.effective_n_jobs(self.n_jobs)
        size = min(int(np.clip(len(inputs) // (_TURNS * n_workers), *sizes)), math.ceil(len(inputs) / n_workers))
        parts = (slice(start, start + size) for start in range(0, len(inputs), size))
        task = joblib.delayed(partial(_explain_part, self.predictor, self.space, explainer, self.seed))
        tasks = (task(inputs[part], self.labels[part].tolist()) for part in parts)
        each: list[Explanation] = []
        warnings: set[str] = set()
        for found, messages in joblib.Parallel(self.n_jobs, return_as="generator")(tasks):
            each += found
            warnings |= messages
            self.tick(len(found))
        for message in sorted(warnings):
            warn(f"For one or more inputs: {message}")
        return _stacked(each, self.index)


def _columns(predictor: Predictor, rows: Table, labels: np.ndarray, outputs: np.ndarray) -> np.ndarray:
    """The column of the outputs to explain for each row."""
    if labels[0] is None:
        return predictor.targets(rows, outputs=outputs)
    places, distinct = pd.factorize(labels, use_na_sentinel=False)
    return np.array([predictor.targets(rows_of(rows, 0, 1), label, outputs[:1])[0] for label in distinct])[places]


def _explain_part(
    predictor: Predictor,
    space: FeatureSpace,
    explainer: ExplainerLike | None,
    seed: int,
    inputs: Sequence[Input],
    labels: Sequence[Label],
) -> tuple[list[Explanation], set[str]]:
    """The explanations and the warnings, since a worker's would be lost."""
    with holding_warnings() as warnings:
        cut = [space.of(x) for x in inputs]
        if explainer is None or isinstance(explainer, Explainer):
            return explain_inputs(predictor, cut, explainer, labels, seed), warnings
        # A function gets each input in the form that the user gave it.
        alone = (
            explain_inputs(predictor, [features], as_explainer(explainer, x), [label], seed)[0]
            for x, features, label in zip(inputs, cut, labels, strict=True)
        )
        return list(alone), warnings


def _stacked(each: Sequence[Explanation], index: pd.Index) -> Explanations:
    first = each[0]
    # Words and segments may have the same names by chance, without being the same features.
    is_fixed = first.text is None and not (first.view and first.view.has_picture)
    are_shared = is_fixed and all(explanation.features == first.features for explanation in each)
    stack = np.array if are_shared else tuple
    return Explanations(
        features=first.features if are_shared else None,
        values=stack([explanation.values for explanation in each]),
        stderr=stack([explanation.stderr for explanation in each]),
        labels=np.array([explanation.label for explanation in each]),
        class_names=first.class_names,
        predictions=np.array([explanation.prediction for explanation in each]),
        baselines=np.array([explanation.baseline for explanation in each]),
        index=index,
        scale=first.scale,
        explainer=" or ".join(dict.fromkeys(explanation.explainer for explanation in each)),
        task=first.task,
        n_queries=sum(explanation.n_queries for explanation in each),
        has_opposite=all(explanation.has_opposite for explanation in each),
        _each=tuple(each),
    )


def _with_table(explanations: Explanations, table: Table, row: Features) -> Explanations:
    """Of the background only one row is kept, for its dtypes."""
    return replace(explanations, data=table.copy(), _row=row.with_rows(np.arange(1)))
