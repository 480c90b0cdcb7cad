"""The remedies that `stabilize` tries, each an unfitted estimator whose ``fit`` applies it."""

from collections.abc import Callable, Collection, Sequence
from functools import partial

from xstab.lifecycle.families import family_of
from xstab.lifecycle.sums import AveragedClassifier, AveragedRegressor, Deployed, UpdatedClassifier, UpdatedRegressor
from xstab.lifecycle.trials import Remedy
from xstab.models.estimators import copies
from xstab.models.estimators.protocol import Estimator

_MOST_VARIANTS = 4  # An average has eight fits, two on each variant.
#: The weight of the previous model, from the nearest to it to the furthest. The first is out of turn, as it sets the
#: bar: in a fold the plain fit lacks rows, and so is beaten by blends that the plain fit on all rows would beat.
_BLENDS = (0.25, 0.85, 0.7, 0.5)
#: The weight, with the least gain of a split. Where nothing has changed, few splits reach 10, and many reach 4.
_CORRECTIONS = ((1.0, 10.0), (0.75, 10.0), (0.5, 10.0), (0.5, 4.0), (0.25, 4.0))


def regularised(recipe: Estimator) -> list[Remedy]:
    """From the mildest to the strongest."""
    inner = _scorer_in(recipe)
    ladder = family_of(inner).ladder(inner)
    return [Remedy(name, _rebuilt(recipe, copies.unfitted_copy(inner, **ladder[name]))) for name in ladder]


def averaged(recipe: Estimator, helpful: Sequence[str]) -> list[Remedy]:
    """An average over the first few of the `helpful` regularised remedies, or over plain fits if there are none.

    Remedies that do about equally well still differ in their reasons. A mixture of them is much the same model
    whichever of them happened to win.
    """
    inner = _scorer_in(recipe)
    family = family_of(inner)
    if helpful and not family.gains_from_averaging:
        return []
    variants = [settings for name, settings in family.ladder(inner).items() if name in helpful[:_MOST_VARIANTS]]
    kind = AveragedClassifier if copies.is_classifier(recipe) else AveragedRegressor
    if variants:
        return _sums(recipe, {"regularised, averaged": partial(kind, variants=variants)})
    # Halves smooth most, but cost score where a model needs all the rows that it can get.
    return _sums(recipe, {"averaged over halves": kind, "averaged over 3/4 samples": partial(kind, n_folds=4)})


def updated(recipe: Estimator, previous: Estimator, fit_params: Collection[str]) -> list[Remedy]:
    """From the nearest to the previous model to the furthest."""
    kind = UpdatedClassifier if copies.is_classifier(recipe) else UpdatedRegressor
    deployed = Deployed(getattr(previous, "estimator_", previous) if _has_threshold(previous) else previous)
    can_correct = family_of(_scorer_in(recipe)).can_correct(recipe, fit_params)
    steps = _CORRECTIONS if can_correct else [(weight, None) for weight in _BLENDS]
    makers: dict[str, Callable[[Estimator], Estimator]] = {}
    for weight, gain in steps:
        how = "blended" if gain is None else f"corrected from gain {gain:g}"
        makers[f"{weight:.0%} previous, {how}"] = partial(kind, previous=deployed, weight=weight, min_gain=gain)
    ladder = _sums(recipe, makers)
    return [remedy._replace(sets_bar=i == 0 and not can_correct) for i, remedy in enumerate(ladder)]


def _sums(recipe: Estimator, makers: dict[str, Callable[[Estimator], Estimator]]) -> list[Remedy]:
    """A sum decides for the likeliest class, so there is none for a model with a threshold deep inside."""
    inner = _scorer_in(recipe)
    if any(map(_has_threshold, copies.parts(inner).values())):
        return []
    if getattr(recipe, "response_method", None) == "decision_function" and not family_of(inner).adds_log_odds:
        return []  # A sum of probabilities has no margin to set the threshold on.
    return [Remedy(name, _rebuilt(recipe, make(inner))) for name, make in makers.items()]


def _scorer_in(recipe: Estimator) -> Estimator:
    """The estimator itself, or the one to whose scores it applies a threshold."""
    return recipe.estimator if _has_threshold(recipe) else recipe


def _rebuilt(recipe: Estimator, inner: Estimator) -> Estimator:
    return copies.unfitted_copy(recipe, estimator=inner) if _has_threshold(recipe) else inner


def _has_threshold(part: object) -> bool:
    return any(base.__name__ == "BaseThresholdClassifier" for base in type(part).__mro__)
