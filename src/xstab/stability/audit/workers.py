"""Spread inputs over joblib's workers, sending the model to each only once."""

import pickle
import threading
import uuid
from collections.abc import Callable, Iterator
from concurrent.futures import BrokenExecutor, CancelledError
from typing import Any

import numpy as np

from xstab._checks import is_from
from xstab.features import NoWords
from xstab.stability.audit.records import Omission, Record
from xstab.stability.audit.trial import Plan, omission

Job = tuple[Any, int | None]
_MOST_ATTEMPTS_WITHOUT_PROGRESS = 2
# Each thread unpacks a plan of its own, since a torch module cannot serve two noises at once.
_unpacked = threading.local()


def run_all(
    plan: Plan, jobs: dict[int, Job], n_jobs: int | None, tick: Callable[[], Any], errors: list[Exception]
) -> Iterator[Record | Omission]:
    """Each input's outcome, as it finishes. The first exception raised in this process goes to `errors`."""
    import joblib

    if not jobs:
        return
    if joblib.effective_n_jobs(n_jobs) == 1:
        for position, (x, truth) in jobs.items():
            try:
                yield plan.run(position, x, truth, tick)
            except Exception as error:
                if not errors and not isinstance(error, NoWords):
                    errors.append(error)
                yield omission(position, error)
        return
    for outcome in _in_parallel(plan, dict(jobs), n_jobs):
        plan.predictor.count(outcome.n_queries if isinstance(outcome, Record) else 0)
        yield outcome


def _in_parallel(plan: Plan, pending: dict[int, Job], n_jobs: int | None) -> Iterator[Record | Omission]:
    import cloudpickle
    import joblib

    try:
        packed = cloudpickle.dumps(plan)
    except (pickle.PicklingError, TypeError) as error:
        raise TypeError(
            f"The model, explainer or noise cannot be sent to workers ({error}). "
            "Open locks, files and connections inside the function, or leave n_jobs None."
        ) from error
    token, fruitless = uuid.uuid4().hex, 0
    while pending:
        # If workers keep dying, an input is killing them: go on one input at a time to find it.
        alone = fruitless >= _MOST_ATTEMPTS_WITHOUT_PROGRESS
        # As an array, the parcel is memory-mapped once by local workers and scattered once by Dask.
        chosen, parcel = list(pending)[: 1 if alone else None], np.frombuffer(packed, np.uint8)
        tasks = (joblib.delayed(_run_one)(parcel, token, position, *pending[position]) for position in chosen)
        fruitless += 1
        try:
            for outcome in joblib.Parallel(n_jobs, return_as="generator_unordered", batch_size=1)(tasks):
                del pending[outcome.position]
                fruitless = fruitless if alone else 0
                yield outcome
        except Exception as error:
            if not (isinstance(error, BrokenExecutor | CancelledError) or is_from(error, "distributed")):
                raise
            if alone:
                del pending[chosen[0]]
                fruitless = 0
                yield omission(chosen[0], error)


def _run_one(parcel: np.ndarray, token: str, position: int, x: Any, truth: int | None) -> Record | Omission:
    if getattr(_unpacked, "token", None) != token:
        _unpacked.plan, _unpacked.token = pickle.loads(parcel.data), token
    try:
        return _unpacked.plan.run(position, x, truth)
    except Exception as error:
        return omission(position, error)
