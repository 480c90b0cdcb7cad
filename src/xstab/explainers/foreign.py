"""Attributions made elsewhere, put onto xstab's features."""

from dataclasses import replace

import numpy as np
from scipy import special

from xstab._checks import is_from, warn
from xstab._types import Attributions
from xstab.game import Game
from xstab.metrics.alignment import align
from xstab.metrics.classes import UNSTATED, Class, choose
from xstab.metrics.names import with_names_restored
from xstab.metrics.reading import read
from xstab.metrics.scores import Scores, summed

_ADAPTERS = {
    "shap": 'xstab.ShapAdapter("tree") for a TreeExplainer, or xstab.ShapAdapter("kernel")',
    "lime": "xstab.LimeAdapter()",
    "captum": "xstab.CaptumAdapter()",
}
# How near a sum of scores in 32 bits comes to the probability that it stands for.
_SAME_PROBABILITY = 1e-3


def refuse_peer_explainer(explainer: object) -> None:
    """A peer's explainer holds one model, so it could follow neither noise nor retraining."""
    for package, adapter in _ADAPTERS.items():
        if is_from(explainer, package) or is_from(getattr(explainer, "__self__", None), package):
            raise TypeError(
                f"explainer is {package}'s own {type(getattr(explainer, '__self__', explainer)).__name__}, which xstab "
                f"cannot run on perturbed models. Pass {adapter}, or a function (predict_proba, x, label, rng) -> "
                "attributions that calls it."
            )


def scores_for(game: Game, attributions: Attributions) -> np.ndarray:
    """One score a feature. Pieces of a word are summed, and a score for several words is divided among them."""
    return placed(game, attributions).values


def placed(game: Game, attributions: Attributions) -> Scores:
    """`scores_for`, with what the attributions say of their scale."""
    try:
        theirs = _for_the_target(game, attributions)
        values = _on_features(game, theirs)
    except (TypeError, ValueError) as error:
        target = game.predictor.task.title(game.label)
        error.add_note(f"The explainer must return a score for {target} for each of the {game.n_features} features.")
        raise
    return Scores(values, game.features.names, scale=theirs.scale)


def _for_the_target(game: Game, attributions: Attributions) -> Scores:
    predictor = game.predictor
    names = predictor.class_names
    # A last axis that is as long as the model's outputs holds them.
    by_output = np.shape(attributions)[-1:] == (predictor.columns.count,) if hasattr(attributions, "ndim") else False
    covered = read(attributions, class_axis=by_output, n_features=game.n_features)
    wanted = Class.of(game.label, names[game.label] if names else None)
    (theirs,) = choose([covered], wanted, has_classes=predictor.task.has_classes)
    is_binary = predictor.task.has_classes and predictor.columns.count == 2
    if is_binary and list(covered) == [UNSTATED] and is_from(attributions, "shap"):
        return _with_the_targets_sign(game, theirs)
    return theirs


def _with_the_targets_sign(game: Game, theirs: Scores) -> Scores:
    """shap's single output names no class, but what its scores add up to shows which one it is."""
    own = game.predictor(game.features.original())[0, game.label]
    # By (class: this one or the other, scale: probability or log-odds).
    fits = np.abs([[theirs.total, special.expit(theirs.total)]] - np.array([[own], [1 - own]])) < _SAME_PROBABILITY
    is_own, is_other = fits.any(axis=1)
    if is_own != is_other:
        scale = "probability" if fits[:, 0].any() else "log-odds"
        return replace(theirs, values=theirs.values if is_own else -theirs.values, scale=scale)
    if game.predictor.own_column(game.label) == 0:
        warn(
            "The explainer returned a single output of shap's, which names no class, and class 0 is explained. A "
            "binary model's single output is class 1, whose scores have the opposite sign. Return the values as an "
            'array, negated if label is 0, or use xstab.ShapAdapter("tree").'
        )
    return theirs


def _on_features(game: Game, theirs: Scores) -> np.ndarray:
    features = game.features
    ours = Scores.of_words(np.zeros(game.n_features), features.names, features.text, features.spans)
    if (columns := _grouped_columns(game)) is not None and not _are_of(theirs, ours):
        return summed(_on(columns, theirs), np.asarray(features.owners), game.n_features)
    return _on(ours, theirs)


def _grouped_columns(game: Game) -> Scores | None:
    """The table's own columns, if the features are not simply those."""
    features = game.features
    if features.columns_of is None or features.owners is None or len(features.owners) == game.n_features:
        return None
    members = [iter(labels) for labels in features.columns_of]
    names = tuple(str(next(members[owner])) for owner in features.owners)
    return Scores(np.zeros(len(names)), names)


def _are_of(theirs: Scores, ours: Scores) -> bool:
    return theirs.n_features == ours.n_features if theirs.names is None else set(theirs.names) <= set(ours.names or ())


def _on(ours: Scores, theirs: Scores) -> np.ndarray:
    theirs = with_names_restored(theirs, ours)
    alignment = align(ours, theirs)
    units = alignment.a
    sums = alignment.scores(ours, theirs)[1]
    sharing = np.bincount(units + 1)[units + 1]
    return np.where(units >= 0, sums[units] / sharing, np.nan)
