"""Any function as an explainer."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from scipy import special

from xstab._utils.checks import is_from, warn
from xstab._utils.types import Attributions, Input
from xstab.explainers.protocol import Estimate, Explainer
from xstab.features import Features
from xstab.game import Game
from xstab.metrics.alignment import align, with_names_restored
from xstab.metrics.reading import read
from xstab.metrics.scores import (
    LOG_ODDS,
    PROBABILITY,
    ROUNDING,
    UNSTATED,
    Class,
    Scores,
    as_numbers,
    choose,
    identified,
    summed,
)
from xstab.models import Predictor
from xstab.models.torch import with_module_held

_ADAPTERS = {
    "shap": 'xstab.ShapAdapter("tree") for a TreeExplainer or xstab.ShapAdapter("kernel") for any other',
    "lime": "xstab.LimeAdapter()",
    "captum": "xstab.CaptumAdapter()",
}


def refuse_peer_explainer(explainer: object) -> None:
    """A peer's explainer holds one model, so it could follow neither noise nor retraining."""
    owner = getattr(explainer, "__self__", explainer)
    for package, adapter in _ADAPTERS.items():
        if is_from(owner, package):
            raise TypeError(
                f"explainer is {package}'s {type(owner).__name__}, which xstab cannot run on perturbed models. "
                f"Pass {adapter}, or a function (predict_proba, x, label, rng) -> attributions that calls it."
            )


def placed(game: Game, attributions: Attributions) -> Scores:
    """One score a feature, with their scale if the attributions show it, or None for that of the model's output.

    Pieces of a feature, such as sub-words, grouped columns or pixels, are summed. A score for several words is
    divided among them.
    """
    try:
        theirs = _by_pixel(game.features, attributions) or _for_the_target(game, attributions)
        values = _on_features(game.features, theirs)
    except (TypeError, ValueError) as error:
        target = game.predictor.task.title(game.label)
        error.add_note(f"The explainer must return a score for {target} for each of the {game.n_features} features.")
        raise
    return Scores(values, game.features.names, scale=None if theirs.scale == PROBABILITY else theirs.scale)


def _by_pixel(features: Features, attributions: Attributions) -> Scores | None:
    """Sums over each feature's pixels, if the attributions have the input's height and width."""
    owners = np.asarray(features.owners)
    if len(getattr(attributions, "shape", ())) < 2 or is_from(attributions, "shap") or owners.ndim != 2:
        return None
    values = as_numbers(attributions, ndim=None)
    values = values[0] if values.ndim == 4 and len(values) == 1 else values
    if values.ndim == 3:  # Channels come first or last.
        values = values.sum(axis=-1 if values.shape[:2] == owners.shape else 0)
    return Scores(summed(values.ravel(), owners.ravel(), len(features.names))) if values.shape == owners.shape else None


def _for_the_target(game: Game, attributions: Attributions) -> Scores:
    predictor = game.predictor
    names = predictor.class_names
    # A last axis that is as long as the model's outputs holds them.
    by_output = hasattr(attributions, "ndim") and getattr(attributions, "shape", ())[-1:] == (predictor.columns.count,)
    covered = read(attributions, class_axis=by_output, n_features=game.n_features)
    wanted = Class.of(game.label, names[game.label] if names else None)
    (theirs,) = choose([covered], wanted, has_classes=predictor.task.has_classes)
    if not predictor.task.has_classes or not is_from(attributions, "shap"):
        return theirs
    if list(covered) == [UNSTATED] and predictor.columns.count == 2:
        return _with_the_targets_sign(game, theirs)
    if len(covered) > 1 and theirs.scale is None:
        totals = [scores.total for scores in covered.values()]
        if abs(np.exp(theirs.total - special.logsumexp(totals)) - _probability(game)) < ROUNDING:
            return replace(theirs, scale=LOG_ODDS)
    return theirs


def _with_the_targets_sign(game: Game, theirs: Scores) -> Scores:
    """shap's single output names no class, but what its scores add up to shows which one it is."""
    scale, is_opposite = identified(theirs.total, _probability(game))
    if scale is not None:
        return replace(theirs.negated() if is_opposite else theirs, scale=scale)
    if game.label == 0:
        warn(
            "Class 0 is explained, and the explainer returned a single output of shap's that names no class and does "
            "not add up to this model's prediction. A binary model's single output is class 1, whose scores have the "
            "opposite sign. Explain predict_proba.estimator, which follows retraining; or return the values as an "
            "array, negated if label is 0; or use xstab.TreeShap()."
        )
    return theirs


def _probability(game: Game) -> float:
    """Asked past the predictor where that is possible, since an audit watches it to learn if the explainer asks."""
    predictor = game.predictor
    whole = game.features.original()
    if isinstance(predictor.function, Predictor):
        return predictor(whole)[0, game.label]
    predictor.count(1)
    numbers = predictor.columns.as_numbers(predictor.function(whole), 1)
    return predictor.columns.checked(numbers, whole)[0, predictor.model_column(game.label)]


def _on_features(features: Features, theirs: Scores) -> np.ndarray:
    n_features = len(features.names)
    ours = Scores.of_words(np.zeros(n_features), features.names, features.text, features.spans)
    if (columns := _grouped_columns(features)) is not None and not _are_of(theirs, ours):
        return summed(_on(columns, theirs), np.asarray(features.owners), n_features)
    return _on(ours, theirs)


def _grouped_columns(features: Features) -> Scores | None:
    """The table's columns, if the features are not simply those."""
    if features.columns_of is None or features.owners is None or len(features.owners) == len(features.names):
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
    n_sharing = np.bincount(units + 1)[units + 1]
    return np.where(units >= 0, sums[units] / n_sharing, np.nan)


@dataclass(frozen=True)
class FunctionExplainer(Explainer):
    """Runs ``function(predict_proba, x, label, rng) -> attributions``. `given` is the user's form of `x`.

    A function that requires the keyword ``frame`` also gets the input as the model does: for a row, a table of one
    row with the columns' dtypes.
    """

    function: Callable[..., Attributions]
    given: Input = None

    averages_background = False

    @property
    def name(self) -> str:
        function = getattr(self.function, "func", self.function)
        return getattr(function, "__name__", type(function).__name__)

    def fingerprint(self) -> object:
        return self.function

    def explain(self, game: Game, rng: np.random.Generator) -> Estimate:
        x = game.features.x if game.features.whole else _in_order(self.given, game.features)
        extras = {"frame": game.features.original()} if _requires_frame(self.function) else {}
        # A gradient method uses the torch module directly, so eval mode and embedding noise stay on throughout.
        with with_module_held(game.predictor) as predictor:
            attributions = self.function(predictor, x, game.label, rng, **extras)
        scores = placed(game, attributions)
        return Estimate.without_errors(scores.values)._replace(scale=scores.scale)


def _requires_frame(function: Callable[..., Attributions]) -> bool:
    parameter = inspect.signature(function).parameters.get("frame")
    return parameter is not None and parameter.kind is parameter.KEYWORD_ONLY and parameter.default is parameter.empty


def _in_order(x: Input, features: Features) -> Input:
    """The user's `x`, unless its columns are in another order than the scores that the function must return."""
    if isinstance(x, pd.DataFrame) and set(map(str, x.columns)) == set(features.names):
        return x.iloc[:, pd.Index(map(str, x.columns)).get_indexer(features.names)]
    columns = x.keys() if isinstance(x, pd.Series | Mapping) else getattr(x, "columns", features.names)
    return x if x is not None and tuple(map(str, columns)) == features.names else features.x
