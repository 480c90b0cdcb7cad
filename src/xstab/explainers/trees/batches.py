"""Group games by model and background, score each group in one call, and sum the scores back to the features."""

import hashlib
from collections import defaultdict
from collections.abc import Sequence
from weakref import WeakKeyDictionary

import numpy as np
from scipy import sparse

from xstab._utils.tables import Table
from xstab.explainers.protocol import Estimate
from xstab.explainers.trees.fitted import Background, FittedTrees, TreeScores
from xstab.explainers.trees.pipeline import Lineage
from xstab.features import Features
from xstab.game import Game
from xstab.models import Predictor
from xstab.models.batches import digests

# Rows in one call, which bounds the memory where a pipeline makes thousands of columns.
_BATCH_ROWS = 500
# What was read from a model lives as long as the predictor, and so through an audit.
_read: WeakKeyDictionary[Predictor, dict[tuple[object, ...], FittedTrees]] = WeakKeyDictionary()


def explain_one(game: Game, model_output: str) -> Estimate:
    """Against a background, the estimate also says how the scores vary from one of its rows to the next."""
    features = game.features
    background = _background(features)
    if background is None:
        return explain_many([game], model_output)[0]
    trees = _trees_of(game, background.rows, model_output)
    scores = trees.scores_by_background_row(features.original(), background)
    by_row = _summed(scores, trees.lineages, features)
    return Estimate.exact(background.weights @ by_row)._replace(
        scale=trees.scale,
        baseline=float(background.weights @ scores.baselines),
        row_spread=by_row.std(axis=0, ddof=1) if len(by_row) > 1 else None,
    )


def explain_many(games: Sequence[Game], model_output: str) -> list[Estimate]:
    groups: dict[tuple[object, ...], list[int]] = defaultdict(list)
    for i, game in enumerate(games):
        groups[game.predictor, game.label, id(game.features.background), game.features.names].append(i)

    estimates: dict[int, Estimate] = {}
    backgrounds: dict[int, Background | None] = {}
    for members in groups.values():
        features = games[members[0]].features
        if id(features.background) not in backgrounds:
            backgrounds[id(features.background)] = _background(features)
        for start in range(0, len(members), _BATCH_ROWS):
            batch = members[start : start + _BATCH_ROWS]
            found = _explain_group([games[i] for i in batch], backgrounds[id(features.background)], model_output)
            estimates |= zip(batch, found, strict=True)
    return [estimates[i] for i in range(len(games))]


def _explain_group(games: Sequence[Game], background: Background | None, model_output: str) -> list[Estimate]:
    features = games[0].features
    if features.columns_of is None:
        raise TypeError('ShapAdapter("tree") explains table rows. For this input, use ShapAdapter("kernel").')
    rows = features.originals([game.features for game in games])
    trees = _trees_of(games[0], rows if background is None else background.rows, model_output)
    scores = trees.scores(rows, background)
    no_error = np.zeros((len(features.names), 1))
    return [
        Estimate(values, no_error, scale=trees.scale, baseline=baseline)
        for values, baseline in zip(_summed(scores, trees.lineages, features), scores.baselines.tolist(), strict=True)
    ]


def _background(features: Features) -> Background | None:
    if (rows := features.background) is None:
        return None
    weights = np.ones(len(rows)) if features.row_weights is None else features.row_weights
    key = hashlib.sha256(digests(rows).tobytes() + weights.tobytes()).digest()
    return Background(rows, weights / weights.sum(), key)


def _trees_of(game: Game, sample: Table, model_output: str) -> FittedTrees:
    predictor = game.predictor
    # A predictor around another changes its answers, and leaves the trees as they are.
    if predictor.estimator is None or isinstance(predictor.function, Predictor):
        raise TypeError(
            'ShapAdapter("tree") reads the fitted model\'s trees, and got only a function of it. Pass the model or '
            "the pipeline itself. For a function, or a model under output noise, use xstab.KernelShap()."
        )
    column = predictor.own_column(game.label)
    known = _read.setdefault(predictor, {})
    key = (column, model_output, sample.shape[1], *getattr(sample, "columns", ()))
    if key not in known or not known[key].is_current():
        known[key] = FittedTrees(predictor, column, sample, model_output)
    return known[key]


def _summed(scores: TreeScores, lineages: Sequence[Lineage], features: Features) -> np.ndarray:
    """The scores by (row, feature)."""
    owners = _owners([lineages[column] for column in scores.columns.tolist()], features)
    if len(lost := scores.columns[(owners < 0) & scores.values.any(axis=0)]):
        raise ValueError(
            f"Cannot tell which column the pipeline's {lineages[lost[0]].step} makes its column {lost[0]} of. Pass a "
            "background in which every column varies, or use xstab.KernelShap()."
        )
    known = np.flatnonzero(owners >= 0)
    sums = sparse.csr_array((np.ones(len(known)), (known, owners[known])), shape=(len(owners), len(features.names)))
    return scores.values @ sums


def _owners(lineages: Sequence[Lineage], features: Features) -> np.ndarray:
    """For each encoded column, the feature that it is made of, or -1 if that is unknown."""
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
