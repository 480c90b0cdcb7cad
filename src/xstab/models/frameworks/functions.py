"""A plain function of a batch."""

from xstab.models.predictor import Origin, Predictor
from xstab.models.request import Request


def wrap(request: Request) -> Predictor:
    function = request.model
    if not callable(function):
        raise TypeError(
            f"model must be a function or have predict_proba; got a {type(function).__name__}. "
            "For a classifier without probabilities, use scikit-learn's CalibratedClassifierCV. "
            'For a regression with a predict method, pass as_predictor(model, task="regression").'
        )
    name = getattr(function, "__name__", type(function).__name__)
    origin = Origin(description="a function" if name == "<lambda>" else f"the function {name}")
    return request.predictor(request.activated(function), origin, batch_size=request.batch_size)
