"""Explain many predictions."""

from __future__ import annotations

import numpy as np
import pandas as pd

from xstab._utils.seeds import Rng, as_seed
from xstab._utils.tables import as_table, rows_of
from xstab._utils.types import Label, Model
from xstab.explainers.choice import ExplainerLike, as_explainer
from xstab.explainers.explain import explain
from xstab.explainers.explanations import Explanations
from xstab.explainers.trees import TreeShap
from xstab.explainers.whole_tables import ExplainsTables, aligned_rows
from xstab.features import feature_space
from xstab.models import as_predictor


def explain_all(
    model: Model,
    X: object,
    explainer: ExplainerLike | None = None,
    *,
    background: object = None,
    label: Label = None,
    features: object = None,
    n_jobs: int | None = None,
    progress: bool | None = None,
    rng: Rng = None,
) -> Explanations:
    """Explain every input. Row i is what `explain` gives for that input with the same `rng`."""
    seed = as_seed(rng)
    predictor = as_predictor(model)
    space = feature_space(background=background, features=features)

    def one(x: object):  # type: ignore[no-untyped-def]
        return explain(predictor, x, explainer, background=background, label=label, features=features, rng=seed)

    table = None if background is None else as_table(X, "X")
    if table is not None:
        first = space.of(rows_of(table, 0, 1))
        if explainer is None and TreeShap().suits(predictor, first):
            explainer = TreeShap()
        if explainer is not None and isinstance(chosen := as_explainer(explainer), ExplainsTables):
            rows = aligned_rows(table, first)
            outputs = predictor(rows)
            labels = np.full(len(rows), predictor.label_index(label, outputs[0]))
            if label is None and predictor.task.has_classes:
                labels = np.array([predictor.label_index(None, row) for row in outputs])
            scores = chosen.explain_table(predictor, first, rows, labels)
            order = first.given_order
            return Explanations(
                tuple(first.names[j] for j in order),
                scores.values[:, order],
                np.broadcast_to(0.0, scores.values.shape),
                labels,
                predictor.class_names,
                outputs[np.arange(len(rows)), labels],
                scores.baselines,
                getattr(table, "index", pd.RangeIndex(len(table))),
                scores.scale,
                chosen.name,
                predictor.task.name,
                len(rows),
                table,
                lambda i: one(rows_of(table, i, i + 1)),
            )
    each = [one(x) for x in space.inputs(X)]
    shared = len({found.features for found in each}) == 1
    stack = np.array if shared else tuple
    has_index = isinstance(X, pd.Series | pd.DataFrame) and len(X) == len(each)
    return Explanations(
        each[0].features if shared else None,
        stack([found.values for found in each]),
        stack([found.stderr for found in each]),
        np.array([found.label for found in each]),
        predictor.class_names,
        np.array([found.prediction for found in each]),
        np.array([found.baseline for found in each]),
        X.index if has_index else pd.RangeIndex(len(each)),
        each[0].scale,
        each[0].explainer,
        each[0].task,
        sum(found.n_queries for found in each),
        table,
        each,
    )
