"""From what the user passed as `explainer` to an `Explainer`."""

from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from xstab._utils.types import Attributions, Input
from xstab.explainers.background import BackgroundShapley
from xstab.explainers.design import Sampler, fewest_masks_for_errors
from xstab.explainers.function import FunctionExplainer, refuse_peer_explainer
from xstab.explainers.kernel import KernelShap
from xstab.explainers.protocol import Explainer, Refinable
from xstab.explainers.surrogate import SurrogateShapley
from xstab.explainers.trees import TreeShap
from xstab.features import Features
from xstab.game import queries_per_mask
from xstab.models import Predictor

ExplainerLike: TypeAlias = Explainer | Callable[..., Attributions]

# Up to 11 features this is exact.
CHEAP_MASKS = 2048
# A larger background is sampled. Up to here, a user has most likely chosen each row.
MAX_CHOSEN_ROWS = 100
COSTLY_QUERIES = 8000  # For a sampled background: what 300 masks cost against 20 to 30 rows.
# A cap that leaves fewer masks says that queries are dear, whatever the kind of model.
SCARCE_MASKS = 1000


def default_explainer(predictor: Predictor, features: Features, max_queries: float = np.inf) -> Explainer:
    """The explainer that suits this kind of model and input. No clock is read, so that results repeat."""
    method = default_method(predictor, features, max_queries)
    if not isinstance(method, Sampler):
        return method
    usual = method
    if isinstance(method, KernelShap):
        usual = KernelShap(CHEAP_MASKS)
    elif isinstance(method, BackgroundShapley) and predictor.is_costly(features.original()):
        usual = method.capped(max(COSTLY_QUERIES, 2 * method.minimum(len(features.names))))
    return usual if usual.cost(features) <= max_queries else _lowered(method, features, max_queries)


def default_method(predictor: Predictor, features: Features, max_queries: float = np.inf) -> Explainer:
    """The default explainer, with its budget left open."""
    if TreeShap().suits(predictor, features):
        return TreeShap()
    if features.rows_per_mask > MAX_CHOSEN_ROWS or _is_starved(features, max_queries):
        return BackgroundShapley()
    d = len(features.names)
    is_scarce = max_queries < queries_per_mask(features) * min(SCARCE_MASKS, 2**d)
    if is_scarce or predictor.is_costly(features.original()):
        return SurrogateShapley()
    return BackgroundShapley() if 2**d > CHEAP_MASKS and max_queries >= BackgroundShapley.minimum(d) else KernelShap()


def within(
    explainer: Explainer, features: Features, n_queries: float, cap: float, *, may_exceed: bool = False
) -> Explainer:
    """The user's explainer with its default budget lowered to `n_queries`, which is what their `cap` leaves."""
    if explainer.cost(features) <= n_queries:
        return explainer
    if not isinstance(explainer, Refinable) or explainer.n_samples is not None:
        if may_exceed:
            return explainer
        raise ValueError(_too_costly(explainer, features, cap))
    if explainer.enumerates and _is_starved(features, n_queries):
        explainer = BackgroundShapley()  # It estimates the same Shapley values.
    return explainer if may_exceed else _lowered(explainer, features, n_queries)


def _is_starved(features: Features, n_queries: float) -> bool:
    """Whether an average over the background would leave too few masks, while masks against single rows would do."""
    d = len(features.names)
    is_short = n_queries < queries_per_mask(features) * fewest_masks_for_errors(d)
    return features.rows_per_mask > 1 and is_short and n_queries >= BackgroundShapley.minimum(d)


def _lowered(explainer: Refinable, features: Features, n_queries: float) -> Explainer:
    d = len(features.names)
    each = queries_per_mask(features) if explainer.averages_background else 1
    n_samples = max(int(n_queries // each), 0)
    try:
        lowered = explainer.capped(n_samples)
        lowered.validate(d)
    except ValueError as error:
        least = explainer.minimum(d) * each
        if explainer.enumerates and each > 1:
            least = min(least, BackgroundShapley.minimum(d))
        raise ValueError(
            f"max_queries leaves {explainer.name} only {n_samples:,} samples for {d} features. "
            f"Raise max_queries by at least {least - n_queries:,.0f}."
        ) from error
    return lowered


def _too_costly(explainer: Explainer, features: Features, cap: float) -> str:
    cost = explainer.cost(features)
    if np.isnan(cost):
        return f"xstab cannot tell how many queries {explainer.name} makes. Leave max_queries out."
    remedy = "Lower its n_samples" if hasattr(explainer, "n_samples") else "Raise max_queries"
    return (
        f"{explainer.name} may make {cost:,.0f} queries here, besides those that check the model, and max_queries is "
        f"{cap:,}. {remedy}, or leave the explainer out: the default keeps within max_queries."
    )


def as_explainer(explainer: object, given: Input = None) -> Explainer:
    """`given` is the input as the user wrote it, which a function receives where it can."""
    if isinstance(explainer, type):
        raise TypeError(f"explainer must be an instance: write {explainer.__name__}() with the brackets.")
    if Explainer in type(explainer).__mro__:
        return explainer  # type: ignore[return-value]
    refuse_peer_explainer(explainer)
    if not callable(explainer):
        raise TypeError(
            "explainer must be one of xstab's, such as xstab.Lime(), a subclass of xstab.explainers.Explainer, "
            f"or a function (predict_proba, x, label, rng) -> attributions; got {explainer!r}."
        )
    return FunctionExplainer(explainer, given)
