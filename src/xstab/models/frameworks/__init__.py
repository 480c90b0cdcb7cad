"""One file a framework. Each has ``wrap(request) -> Predictor | None``, with None for a model that is not its own."""

from xstab.models import estimators, torch
from xstab.models.frameworks import functions, predictors
from xstab.models.predictor import Predictor
from xstab.models.request import Request

__all__ = ["Request", "wrap"]

# In the order in which they are asked. None of these files imports its framework before it meets one of its models.
_FRAMEWORKS = (predictors, estimators)


def wrap(request: Request) -> Predictor:
    if (network := torch.wrap(request)) is not None:
        return network
    if request.tokenizer is not None:
        raise TypeError(f"tokenizer goes with a torch model; got a {type(request.model).__name__}. Leave it out.")
    for framework in _FRAMEWORKS:
        if (predictor := framework.wrap(request)) is not None:
            return predictor
    return functions.wrap(request)
