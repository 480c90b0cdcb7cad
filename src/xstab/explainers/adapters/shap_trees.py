"""shap's `TreeExplainer`, on the user's columns and the explained class, and checked against the model's output."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
from scipy import sparse, special

from xstab._utils.checks import is_from, require, warn
from xstab._utils.tables import Table
from xstab.explainers.adapters.base import MASKER_ROWS, rows_by_weight
from xstab.explainers.protocol import Estimate
from xstab.explainers.trees import TreeShap
from xstab.explainers.trees.pipeline import Parts, taken_apart, traced, transformed
from xstab.explainers.whole_tables import TableScores
from xstab.features import Features
from xstab.game import Game
from xstab.metrics.scores import LOG_ODDS, PROBABILITY, summed
from xstab.models import Predictor
from xstab.models.batches import take

# Of the scores' size. A wrong branch of a tree is off by far more.
_MISS = 1e-3
# Of the output's size: shap keeps the leaves in 32 bits, and XGBoost also adds them up so.
_LEAF_ROUNDING = 1e-7
_SUM_ROUNDING = 2e-6
_REMEDY = "Use xstab.TreeShap(), or leave the explainer out."


def explain_trees(games: Sequence[Game], options: Mapping[str, object]) -> list[Estimate]:
    """One estimate a game. Those of one model, class and background take one call of shap."""
    groups: dict[tuple[object, ...], list[int]] = defaultdict(list)
    for i, game in enumerate(games):
        groups[game.predictor, game.label, id(game.features.background), game.features.names].append(i)
    estimates: dict[int, Estimate] = {}
    for members in groups.values():
        estimates |= zip(members, _explain_group([games[i] for i in members], options), strict=True)
    return [estimates[i] for i in range(len(games))]


def _explain_group(games: Sequence[Game], options: Mapping[str, object]) -> list[Estimate]:
    predictor, features, label = games[0].predictor, games[0].features, games[0].label
    _check_readable(predictor, features)
    column = predictor.model_column(label)
    parts = taken_apart(predictor.estimator, column)
    rows = features.originals([game.features for game in games])
    if features.background is not None:
        features = features.with_rows(require("shap", "shap").utils.sample(rows_by_weight(features), MASKER_ROWS))
    background = features.background
    values, baselines = _run_shap(predictor, parts, rows, background, options)
    if background is not None and len(baselines) > 2 and is_from(parts.model, "xgboost"):
        baselines = _margin_baselines(predictor, background, baselines)

    # Two classes share one output, which speaks for the second and so against the first.
    is_opposed = predictor.task.has_classes and values.shape[2] == 1 and parts.column == 0
    output = min(parts.column, values.shape[2] - 1)
    predictions = predictor(rows)[:, label]
    scale, adds_up = _checked_sums(values, baselines, output, 1 - predictions if is_opposed else predictions, predictor)

    owners = _owners(predictor, parts, rows if background is None else background, features)
    scores = np.nan_to_num(summed(values[..., output], owners, len(features.names)))
    baseline = float(baselines[output])
    if is_opposed:
        scores = 0 - scores  # Unlike negation, this leaves no -0.
        baseline = float(scale == PROBABILITY) - baseline
    # Sampled rows, summed columns and shap's probability scale are not exact, and shap gives no errors.
    estimates = [Estimate.without_errors(row)._replace(scale=scale, baseline=baseline) for row in scores]
    if len(missed := np.flatnonzero(~adds_up)):
        exact = _exact_instead(games[0], features, take(rows, missed), options)
        for i, row, baseline in zip(missed, exact.values, exact.baselines, strict=True):
            estimates[i] = Estimate.without_errors(row)._replace(scale=exact.scale, baseline=float(baseline))
    return estimates


def _exact_instead(game: Game, features: Features, rows: Table, options: Mapping[str, object]) -> TableScores:
    """What shap sets out to compute. It rounds thresholds to 32 bits, which sends some rows down the wrong branch."""
    problem = f"shap's tree values do not add up to the output of {game.predictor.description}"
    if features.background is None or options.get("model_output") == PROBABILITY:
        raise ValueError(f"{problem}. Pass a background, and leave the explainer out.")
    exact = TreeShap().explain_table(game.predictor, features, rows, np.full(len(rows), game.label))
    warn(f"{problem} for some rows. Those get TreeShap's values, against the same background rows.")
    return exact


def _check_readable(predictor: Predictor, features: Features) -> None:
    if features.columns_of is None:
        raise TypeError('ShapAdapter("tree") explains table rows. For this input, use ShapAdapter("kernel").')
    # A predictor around another changes its answers, and leaves the trees as they are.
    if predictor.estimator is None or isinstance(predictor.function, Predictor):
        raise TypeError(
            'ShapAdapter("tree") reads the fitted model\'s trees, and got only a function of it. Pass the model or '
            "the pipeline itself. For a function, or a model under output noise, use xstab.KernelShap()."
        )


def _run_shap(
    predictor: Predictor, parts: Parts, rows: Table, background: Table | None, options: Mapping[str, object]
) -> tuple[np.ndarray, np.ndarray]:
    """The values by (row, encoded column, output), and each output's baseline."""
    shap = require("shap", "shap")

    def encoded(table: Table) -> Table:
        return transformed(parts.steps, predictor.estimator_inputs(table))

    def dense(table: Table) -> Table:
        return sparse.csr_array(table).toarray() if sparse.issparse(table) else table

    given = encoded(rows) if background is None else dense(encoded(rows))
    data = None if background is None else dense(encoded(background))
    try:
        explainer = shap.TreeExplainer(parts.model, data, **options)
        values = explainer.shap_values(given, check_additivity=False)  # shap checks only its copy of the trees.
    except Exception as error:  # shap refuses with errors of many types.
        raise ValueError(f"shap cannot explain this {type(parts.model).__name__}: {error} {_REMEDY}") from error
    if isinstance(values, list):
        values = np.stack([dense(one) for one in values], axis=-1)
    values = np.asarray(dense(values), float)
    return values.reshape(*values.shape[:2], -1), np.ravel(explainer.expected_value).astype(float)


def _margin_baselines(predictor: Predictor, background: Table, baselines: np.ndarray) -> np.ndarray:
    """shap gives all of XGBoost's classes the first one's intercept. The model's outputs show how they differ."""
    if not predictor.task.has_classes:
        return baselines
    model_order = np.argsort([predictor.model_column(j) for j in range(len(baselines))])
    mean_logs = np.log(predictor(background)[:, model_order]).mean(axis=0)
    return baselines[0] + mean_logs - mean_logs[0]


def _checked_sums(
    values: np.ndarray, baselines: np.ndarray, output: int, predictions: np.ndarray, predictor: Predictor
) -> tuple[str | None, np.ndarray]:
    """The scale on which the scores add up to the model's `predictions`, and for which rows they do."""
    totals = values.sum(axis=1) + baselines
    slack = _MISS * np.abs(values).sum(axis=(1, 2)) + _LEAF_ROUNDING * np.abs(totals).max(axis=1)

    def readings(shift: np.ndarray) -> dict[str | None, np.ndarray]:
        shifted = totals.copy()
        shifted[:, output] += shift
        total = shifted[:, output]
        if not predictor.task.has_classes:
            return {None: total, "log units": np.exp(total)}
        margin = special.softmax(shifted, axis=1)[:, output]
        return {PROBABILITY: total, LOG_ODDS: special.expit(total), "raw margin": margin}

    with np.errstate(over="ignore"):
        lows, highs = readings(-slack), readings(slack)
    in_32_bits = (predictions.astype(np.float32) == predictions).all()
    rounding = _SUM_ROUNDING * (1.0 if predictor.task.has_classes else in_32_bits * np.abs(predictions))
    fits = {scale: (lows[scale] - rounding <= predictions) & (predictions <= highs[scale] + rounding) for scale in lows}
    return max(fits.items(), key=lambda item: item[1].sum())


def _owners(predictor: Predictor, parts: Parts, sample: Table, features: Features) -> np.ndarray:
    """For each column that the trees see, the feature that it is made of."""
    given = predictor.estimator_inputs(sample)
    feature_of = np.asarray(features.owners)
    columns = list(getattr(given, "columns", ()))
    if isinstance(sample, pd.DataFrame) and set(columns) == set(sample.columns):
        feature_of = feature_of[sample.columns.get_indexer(columns)]
    owners = []
    for sources, step, _ in traced(parts.steps, given):
        found = sorted(set(feature_of[list(sources)].tolist()))
        if len(found) != 1:
            names = [features.names[feature] for feature in found[:6]] or "that it was given"
            raise ValueError(
                f"The pipeline's {step} mixes the columns {names}, so shap's scores cannot be traced back to them. "
                "Explain them as one with features=xstab.features.Groups(...), or leave the explainer out."
            )
        owners.append(found[0])
    return np.array(owners)
