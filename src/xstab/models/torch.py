"""Torch modules, and transformers' models and pipelines."""

from __future__ import annotations

import operator
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from xstab._utils.checks import is_from
from xstab.models.predictor import WIDE_BATCH, Origin, Predictor
from xstab.models.request import Request
from xstab.models.tasks import task_named

if TYPE_CHECKING:
    from xstab.models.networks.network import Attachable
    from xstab.models.networks.session import Session


def wrap(request: Request) -> Predictor | None:
    model = request.model
    predicts_itself = request.tokenizer is None and hasattr(model, "predict_proba")
    if not is_from(model, "transformers") and (not is_from(model, "torch") or predicts_itself):
        return None
    from xstab.models.networks.recognise import as_network

    found = as_network(request)
    if found.has_users_names:
        request = replace(request, class_names=None)
    origin = Origin(model, found.description, is_costly=True, class_names=found.class_names)
    task = None if found.task is None else task_named(found.task)
    return request.predictor(found.function, origin, batch_size=WIDE_BATCH, task=task)


def network_behind(predictor: Predictor) -> Attachable | None:
    """The network, clean or noisy, that a predictor or a wrapper around one runs."""
    function = predictor.function
    if isinstance(function, Predictor):
        return network_behind(function)
    return function if hasattr(function, "attached") else None  # type: ignore[return-value]


@contextmanager
def with_module_held(predictor: Predictor) -> Iterator[Predictor]:
    """The predictor for a user's function, which may also use its torch module directly inside the block."""
    network = network_behind(predictor)
    if network is None:
        yield predictor
    else:
        with network.attached() as session:
            yield _InSession(predictor, session)


class _InSession(Predictor):
    """Threads that the function starts may call it too. They would otherwise wait for the function to end."""

    def __init__(self, predictor: Predictor, session: Session) -> None:
        vars(self).update(vars(predictor))
        self._predictor = predictor
        self._session = session

    def __call__(self, inputs: object) -> np.ndarray:
        with self._session.as_holder():
            return self._predictor(inputs)

    def afresh(self, inputs: object) -> np.ndarray:
        with self._session.as_holder():
            return self._predictor.afresh(inputs)

    def __reduce__(self) -> tuple[object, ...]:
        return operator.itemgetter(0), ([self._predictor],)  # Another process gets the predictor without the session.

    def model_column(self, column: int) -> int:
        return self._predictor.model_column(column)
