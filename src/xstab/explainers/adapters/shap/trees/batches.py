"""Group games by model and background, score each group in one call, and sum the scores back to the features."""

import hashlib
from collections import defaultdict
from collections.abc import Sequence
from weakref import WeakKeyDictionary

import numpy as np
from scipy import sparse

from xstab.explainers.adapters.shap.trees.fitted import LOG_ODDS, PROBABILITY, Background, FittedTrees, TreeScores
from xstab.explainers.adapters.shap.trees.pipeline import Lineage
from xstab.explainers.protocol import Estimate
from xstab.features import Features
from xstab.game import Game
from xstab.models import Predictor
from xstab.models.batches import digests
from xstab.tables import Table

# Rows in one call, which bounds the memory where a pipeline makes thousands of columns.
_BATCH_ROWS = 500
# What was read from a model lives as long as the predictor, and so through an audit.
_read: WeakKeyDictionary[Predictor, dict[tuple[object, ...], FittedTrees]] = WeakKeyDictionary()


def explain_trees(games: Sequence[Game], model_output: str) -> list[Estimate]:
    groups: dict[tuple[object, ...], list[int]] = defaultdict(list)
    backgrounds: dict[int, Background | None] = {}
    for i, game in enumerate(games):
        features = game.features
        if id(features.background) not in backgrounds:
            backgrounds[id(features.background)] = _background(features)
        groups[game.predictor, id(features.background), features.names].append(i)

    estimates: dict[int, Estimate] = {}
    for members in groups.values():
        background = backgrounds[id(games[members[0]].features.background)]
        for start in range(0, len(members), _BATCH_ROWS):
            batch = members[start : start + _BATCH_ROWS]
            estimates |= zip(batch, _explain_group([games[i] for i in batch], background, model_output), strict=True)
    return [estimates[i] for i in range(len(games))]


def _explain_group(games: Sequence[Game], background: Background | None, model_output: str) -> list[Estimate]:
    predictor, features = games[0].predictor, games[0].features
    if features.columns_of is None:
        raise TypeError('ShapAdapter("tree") explains table rows. For this input, use ShapAdapter("kernel").')
    rows = features.originals([game.features for game in games])
    trees = _trees_of(predictor, features, rows if background is None else background.rows)
    owners = _owners(trees.lineages, features)
    rescaled = model_output == PROBABILITY and _needs_rescaling(trees, background)
    scale = PROBABILITY if rescaled else trees.scale

    columns = np.array([predictor.own_column(game.label) for game in games])
    # Two classes share one output, which speaks for the second and so against the first.
    opposed = (columns == 0) & (trees.n_outputs == 1) & predictor.task.has_classes
    outputs = np.minimum(columns, trees.n_outputs - 1)
    values = np.empty((len(games), len(features.names)))
    baselines = np.empty(len(games))
    for output in np.unique(outputs).tolist():
        chosen = np.flatnonzero(outputs == output)
        part = rows if len(chosen) == len(games) else rows.take(chosen, axis=0)
        scores = trees.scores(part, output, background, as_probability=rescaled)
        values[chosen] = _summed(scores, owners, trees.lineages, len(features.names))
        baselines[chosen] = scores.baselines
    values[opposed] = 0 - values[opposed]  # Unlike negation, this leaves no -0.
    baselines[opposed] = (1 if scale == PROBABILITY else 0) - baselines[opposed]

    no_error = np.zeros((len(features.names), 1))
    return [Estimate(row, no_error, scale=scale, baseline=b) for row, b in zip(values, baselines.tolist(), strict=True)]


def _background(features: Features) -> Background | None:
    if (rows := features.background) is None:
        return None
    weights = np.ones(len(rows)) if features.row_weights is None else features.row_weights
    key = hashlib.sha256(digests(rows).tobytes() + weights.tobytes()).digest()
    return Background(rows, weights / weights.sum(), key)


def _trees_of(predictor: Predictor, features: Features, sample: Table) -> FittedTrees:
    if predictor.estimator is None:
        raise TypeError(
            'ShapAdapter("tree") reads the fitted model\'s trees, and got only a function of it. Pass the model or '
            "the pipeline itself. For a function, or a model under output noise, use xstab.KernelShap()."
        )
    by_layout = _read.setdefault(predictor, {})
    layout = (*getattr(sample, "columns", ()), sample.shape[1])
    if layout not in by_layout or not by_layout[layout].is_current():
        by_layout[layout] = FittedTrees(predictor.estimator, sample, predictor.task.has_classes)
    return by_layout[layout]


def _needs_rescaling(trees: FittedTrees, background: Background | None) -> bool:
    if trees.scale == PROBABILITY:
        return False
    if trees.scale != LOG_ODDS or trees.n_outputs > 1:
        raise ValueError(
            'model_output="probability" is for forests, and for boosting with two classes. Leave it out, or use '
            "xstab.KernelShap(), which explains any model's own output."
        )
    if background is None:
        raise ValueError('model_output="probability" needs background=, as shap does. Pass one, or leave it out.')
    return True


def _owners(lineages: Sequence[Lineage], features: Features) -> np.ndarray:
    """For each of the last step's columns, the feature that it is made of, or -1 if that is unknown."""
    feature_of = np.asarray(features.owners).tolist()
    owners = np.full(len(lineages), -1)
    for j, (sources, step) in enumerate(lineages):
        found = sorted({feature_of[source] for source in sources})
        if len(found) > 1:
            names = [features.names[feature] for feature in found]
            raise ValueError(
                f"The pipeline's {step} mixes the columns {names[:6]}, so TreeSHAP's scores cannot be traced back to "
                "them. Explain them as one with features=xstab.features.Groups(...), or use xstab.KernelShap()."
            )
        owners[j] = found[0] if found else -1
    return owners


def _summed(scores: TreeScores, owners: np.ndarray, lineages: Sequence[Lineage], n_features: int) -> np.ndarray:
    own = owners[scores.columns]
    if len(lost := scores.columns[(own < 0) & scores.values.any(axis=0)]):
        raise ValueError(
            f"Cannot tell which column the pipeline's {lineages[lost[0]].step} makes its column {lost[0]} of. Pass a "
            "background in which every column varies, or use xstab.KernelShap()."
        )
    known = np.flatnonzero(own >= 0)
    sums = sparse.csr_array((np.ones(len(known)), (known, own[known])), shape=(len(own), n_features))
    return scores.values @ sums
