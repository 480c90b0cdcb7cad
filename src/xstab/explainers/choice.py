"""From what the user passed as `explainer` to an `Explainer`."""

from collections.abc import Callable
from typing import TypeAlias

from xstab._types import Attributions, Input
from xstab.explainers.foreign import refuse_peer_explainer
from xstab.explainers.function import FunctionExplainer
from xstab.explainers.kernel import KernelShap
from xstab.explainers.outsider import completed
from xstab.explainers.protocol import Explainer
from xstab.explainers.surrogate import SurrogateShapley
from xstab.features import Features
from xstab.models import Predictor

ExplainerLike: TypeAlias = Explainer | Callable[..., Attributions]

# Up to 11 features this is exact. Beyond, two seeds differ by a few percent on trees and networks.
CHEAP_MASKS = 2048


def default_explainer(predictor: Predictor, features: Features) -> Explainer:
    """The explainer that suits this kind of model and input."""
    is_costly = getattr(predictor, "is_costly", features.text is not None)
    if is_costly:
        return SurrogateShapley()
    return KernelShap(max(CHEAP_MASKS, KernelShap().budget(len(features.names))))


def as_explainer(explainer: object, given: Input = None) -> Explainer:
    """`given` is the input as the user wrote it, which a function receives where it can."""
    if isinstance(explainer, type):
        raise TypeError(f"explainer must be an instance: write {explainer.__name__}() with the brackets.")
    if isinstance(explainer, Explainer):
        return explainer
    refuse_peer_explainer(explainer)
    if (outsider := completed(explainer)) is not None:
        return outsider
    if not callable(explainer):
        raise TypeError(
            "explainer must be one of xstab's, such as xstab.Lime() or xstab.LimeAdapter(), or a function "
            f"(predict_proba, x, label, rng) -> attributions; got {explainer!r}."
        )
    return FunctionExplainer(explainer, given)
