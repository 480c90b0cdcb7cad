"""A model that is wrapped already."""

from dataclasses import replace

from xstab.models.predictor import WIDE_BATCH, Predictor
from xstab.models.request import Request


def wrap(request: Request) -> Predictor | None:
    """The predictor itself, or a new one that differs only in what is asked."""
    model = request.owner
    if not isinstance(model, Predictor):
        return None
    if request.logits:
        raise ValueError(
            f"logits=True would apply a softmax to the probabilities of this {type(model).__name__}. "
            "Leave it out, or pass the function that returns logits."
        )
    same_task = request.task_given(model.task) == model.task
    if request.batch_size is None and request.class_names is None and same_task:
        return model
    # A wrapper's answers are more than those of its function.
    is_plain = type(model) is Predictor and not isinstance(model.function, Predictor)
    origin = model.origin if same_task else replace(model.origin, class_names=None)
    names = model.class_names if same_task else None
    rewrapped = Predictor(
        model.function if is_plain else model,
        batch_size=request.batch_size or (model.batch_size if is_plain else WIDE_BATCH),
        class_names=names if request.class_names is None else request.class_names,
        bounded=model.bounded,
        task=model.columns.declared_task if same_task else request.task,
        origin=origin,
    )
    rewrapped.is_random = model.is_random
    return rewrapped
