"""Spread inputs over joblib's workers, sending the model to each only once a round."""

import pickle
import threading
import uuid
from collections.abc import Iterator, Sequence
from concurrent.futures import BrokenExecutor, CancelledError
from itertools import groupby
from typing import TYPE_CHECKING

import numpy as np

from xstab._utils.checks import is_from
from xstab.audit import trial
from xstab.audit.plan import Job, Plan
from xstab.audit.records import Omission, Record
from xstab.features.protocol import NoFeatures

if TYPE_CHECKING:
    import joblib

_MOST_ATTEMPTS_WITHOUT_PROGRESS = 2
# Each thread unpacks a plan of its own, so that no thread waits for another's turn at a torch module.
_unpacked = threading.local()


def run_all(
    plan: Plan, jobs: Sequence[Job], n_jobs: int | None, tick: trial.Tick, errors: list[Exception]
) -> Iterator[Record | Omission]:
    """Each input's outcome, as it finishes. The first exception raised in this process goes to `errors`."""
    import joblib

    if not jobs:
        return
    if joblib.effective_n_jobs(n_jobs) == 1:
        for batch in _batches(plan, jobs):
            results = trial.run(plan, batch, tick)
            raised = [error for error in results if isinstance(error, Exception) and not isinstance(error, NoFeatures)]
            errors += [] if errors else raised[:1]
            yield from _as_outcomes(batch, results)
        return
    known = {job.position: job.earlier.n_queries if job.earlier else 0 for job in jobs}
    for outcome in _in_parallel(plan, jobs, n_jobs):
        if isinstance(outcome, Record):
            plan.predictor.count(outcome.n_queries - known[outcome.position])
        yield outcome


def _batches(plan: Plan, jobs: Sequence[Job]) -> list[list[Job]]:
    """By position, so that the batches do not depend on the number of workers."""
    return [list(batch) for _, batch in groupby(jobs, lambda job: job.position // plan.inputs_at_once)]


def _as_outcomes(jobs: Sequence[Job], results: Sequence[Record | Exception]) -> list[Record | Omission]:
    return [
        result if isinstance(result, Record) else trial.omission(job.position, result)
        for job, result in zip(jobs, results, strict=True)
    ]


def _in_parallel(plan: Plan, jobs: Sequence[Job], n_jobs: int | None) -> Iterator[Record | Omission]:
    import joblib

    packed = _pack(plan)
    token = uuid.uuid4().hex
    pending = {job.position: job for job in jobs}
    fruitless = 0
    while pending:
        # If workers keep dying, an input is killing them: go on one input at a time to find it.
        alone = fruitless >= _MOST_ATTEMPTS_WITHOUT_PROGRESS
        chosen = list(pending.values())[: 1 if alone else None]
        # As an array, the parcel is memory-mapped once by local workers and scattered once by Dask.
        parcel = np.frombuffer(packed, np.uint8)
        tasks = (joblib.delayed(_run_batch)(parcel, token, _Batch(batch)) for batch in _batches(plan, chosen))
        fruitless += 1
        try:
            for outcomes in _pool(n_jobs)(tasks):
                for outcome in outcomes:
                    del pending[outcome.position]
                    yield outcome
                if not alone:
                    fruitless = 0
        except Exception as error:
            if not (isinstance(error, BrokenExecutor | CancelledError) or is_from(error, "distributed")):
                raise
            if alone:
                del pending[chosen[0].position]
                fruitless = 0
                yield trial.omission(chosen[0].position, error)


class _Batch:
    """Hides the jobs from Dask, which would take a list apart and scatter it."""

    def __init__(self, jobs: list[Job]) -> None:
        self.jobs = jobs


def _pack(plan: Plan) -> bytes:
    import cloudpickle

    try:
        return cloudpickle.dumps(plan)
    except (pickle.PicklingError, TypeError) as error:
        raise TypeError(
            f"The model, explainer or noise cannot be sent to workers ({error}). "
            "Open locks, files and connections inside the function, or leave n_jobs None."
        ) from error


def _pool(n_jobs: int | None) -> "joblib.Parallel":
    import joblib

    try:
        return joblib.Parallel(n_jobs, return_as="generator_unordered", batch_size=1)
    except ValueError as error:
        raise ValueError(
            "An audit stores each input as it finishes, which this joblib backend cannot do. "
            'Use the default backend "loky", or "threading" or "dask".'
        ) from error


def _run_batch(parcel: np.ndarray, token: str, batch: _Batch) -> list[Record | Omission]:
    import joblib

    if getattr(_unpacked, "token", None) != token:
        _unpacked.plan = pickle.loads(parcel.data)
        _unpacked.token = token
    # Under Dask, a scikit-learn pipeline would otherwise send each of its own steps back to the cluster.
    with joblib.parallel_config("threading", n_jobs=1):
        return _as_outcomes(batch.jobs, trial.run(_unpacked.plan, batch.jobs))
