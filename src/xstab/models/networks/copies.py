"""Catch an explainer that runs its own copy of the model on a worker.

A function from an importable module travels to a worker by name, and finds that module's own model there. The
audit's model travels by value. Noise and evaluation mode would then act on one copy, and the gradients come from
the other.
"""

import threading
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch.nn.modules.module import register_module_forward_pre_hook


@contextmanager
def refusing_twins(module: torch.nn.Module, is_noisy: bool) -> Iterator[None]:
    """Raise if this thread runs a copy of one of the module's layers, where that changes the result."""
    thread = threading.get_ident()
    parts = set(module.modules())
    has_dropout = any("Dropout" in type(part).__name__ or "BatchNorm" in type(part).__name__ for part in parts)
    by_shape = defaultdict(list)
    for weight in module.parameters():
        if weight.ndim > 1 and not weight.is_meta:  # Vectors, such as a norm's ones, can be equal by chance.
            by_shape[weight.shape].append(weight)

    def check(layer: torch.nn.Module, args: tuple[object, ...]) -> None:
        if threading.get_ident() != thread or layer in parts or not (is_noisy or (layer.training and has_dropout)):
            return
        weight = layer._parameters.get("weight")
        if weight is None or weight.is_meta:
            return
        if any(ours is not weight and torch.equal(ours, weight.to(ours)) for ours in by_shape.get(weight.shape, ())):
            raise RuntimeError(
                "On a worker, the explainer runs a copy of the model of its own, which neither the noise nor "
                "evaluation mode can reach. A function from an importable module finds that module's model there. "
                "Use xstab.CaptumAdapter(), hand the model over with functools.partial(function, model=model), "
                "or leave n_jobs None."
            )

    with register_module_forward_pre_hook(check):
        yield
