"""Torch modules, and transformers' models and pipelines."""

from xstab._checks import is_from
from xstab.models.answers import WIDE_BATCH
from xstab.models.frameworks.request import Request
from xstab.models.predictor import Origin, Predictor


def wrap(request: Request) -> Predictor | None:
    model = request.model
    predicts_itself = request.tokenizer is None and hasattr(model, "predict_proba")
    if not is_from(model, "transformers") and (not is_from(model, "torch") or predicts_itself):
        return None
    from xstab.models.networks import as_network

    network, class_names = as_network(model, request.tokenizer, request.batch_size, request.logits)
    origin = Origin(model, type(model).__name__, is_costly=True, class_names=class_names)
    return request.predictor(network, origin, batch_size=WIDE_BATCH)
