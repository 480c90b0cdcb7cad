"""Take inputs through a phase in batches, spread over joblib's workers, which get the model only once."""

import pickle
import threading
import traceback
import uuid
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import BrokenExecutor, CancelledError
from dataclasses import dataclass
from itertools import groupby
from typing import TYPE_CHECKING

import numpy as np

from xstab._utils.checks import is_from
from xstab.audit.records import BLOCK_SIZE, Block, Omission, Phase
from xstab.audit.sampling import run_phase
from xstab.audit.settings import Experiment, Job
from xstab.explainers.protocol import ExplainsBatches
from xstab.explainers.whole_tables import ExplainsTables
from xstab.features.protocol import NoFeatures

if TYPE_CHECKING:
    import joblib

# Enough rows to hide the cost of a call to shap, and few enough to spread over workers.
_BATCHED_INPUTS = 100
_MOST_ATTEMPTS_WITHOUT_PROGRESS = 2
_TITLES = {Phase.PILOT: "Auditing", Phase.SAMPLE: "Settling the verdict", Phase.BLAME: "Placing the blame"}
_BAR = {"delay": 3, "mininterval": 1, "leave": False, "bar_format": "{l_bar}{bar}| {elapsed}<{remaining}"}
# Each thread unpacks its experiment, so that no thread waits for another's turn at a torch module.
_unpacked = threading.local()


@dataclass(frozen=True, eq=False)
class _Batch:
    """Inputs that share their calls, with their block so far. Dask would take a plain list apart and scatter it."""

    jobs: Sequence[Job]
    earlier: Block | None

    def part(self, places: range) -> "_Batch":
        return _Batch(self.jobs[places.start : places.stop], self.earlier and self.earlier.take(places))

    @property
    def n_queries(self) -> int:
        return sum(case.n_queries for case in self.earlier.cases) if self.earlier else 0


def run_all(
    experiment: Experiment,
    phase: Phase,
    jobs: Sequence[Job],
    known: Sequence[Block],
    n_jobs: int | None,
    progress: bool,
) -> Iterator[Block | Omission]:
    """The outcomes of those `jobs` whose `known` blocks have not been through the phase, as they finish.

    If no input at all has a result, the first error is raised.
    """
    import joblib
    from tqdm import tqdm

    batches = _batches(experiment, phase, jobs, known)
    errors: list[Exception] = []
    if joblib.effective_n_jobs(n_jobs) == 1 or not batches:
        outcomes: Iterable[Block | Omission] = (
            one for batch in batches for one in _run(experiment, phase, batch, errors)
        )
    else:
        outcomes = _in_parallel(experiment, phase, batches, n_jobs)
    omissions = []
    total = sum(len(batch.jobs) for batch in batches)
    with tqdm(desc=_TITLES[phase], total=total, disable=not progress, **_BAR) as bar:
        for outcome in outcomes:
            omissions += [outcome] if isinstance(outcome, Omission) else []
            bar.update(1 if isinstance(outcome, Omission) else len(outcome))
            yield outcome
    if len(omissions) == len(jobs):
        reason = min(omissions, key=lambda omission: omission.skipped).reason
        raise errors[0] if errors else RuntimeError(f"No input could be audited. {reason}")


def _batches(experiment: Experiment, phase: Phase, jobs: Sequence[Job], known: Sequence[Block]) -> list[_Batch]:
    """By position, so that they do not depend on the number of workers."""
    by_position = {job.position: job for job in jobs}
    if phase != Phase.PILOT:
        return [_Batch([by_position[i] for i in block.positions], block) for block in known if block.phase < phase]
    size = min(
        BLOCK_SIZE if isinstance(one, ExplainsTables) else _BATCHED_INPUTS if isinstance(one, ExplainsBatches) else 1
        for one in experiment.explainers
    )
    done = {position for block in known for position in block.positions}
    pending = [job for job in jobs if job.position not in done]
    return [_Batch(list(members), None) for _, members in groupby(pending, lambda job: job.position // size)]


def _run(experiment: Experiment, phase: Phase, batch: _Batch, errors: list[Exception]) -> list[Block | Omission]:
    """The first error that is a failure joins `errors`."""
    try:
        return [*run_phase(experiment, phase, batch.jobs, batch.earlier)]
    except Exception as error:
        if len(batch.jobs) == 1:
            errors += [] if errors or isinstance(error, NoFeatures) else [error]
            return [_omission(batch.jobs[0], error)]
    # Halving finds the few inputs that fail, and keeps the rest in batches.
    return [outcome for half in _halves(batch) for outcome in _run(experiment, phase, half, errors)]


def _halves(batch: _Batch) -> list[_Batch]:
    middle = len(batch.jobs) // 2
    return [batch.part(range(middle)), batch.part(range(middle, len(batch.jobs)))]


def _omission(job: Job, error: Exception) -> Omission:
    if isinstance(error, NoFeatures):
        return Omission(job.position, str(error), skipped=True)
    return Omission(job.position, " ".join("".join(traceback.format_exception_only(error)).split()), skipped=False)


def _in_parallel(
    experiment: Experiment, phase: Phase, batches: Sequence[_Batch], n_jobs: int | None
) -> Iterator[Block | Omission]:
    import joblib

    packed = _pack(experiment)
    token = uuid.uuid4().hex
    pending = {batch.jobs[0].position: batch for batch in batches}
    fruitless = 0
    while pending:
        # If workers keep dying, an input is killing them: go on one batch at a time to find it.
        alone = fruitless >= _MOST_ATTEMPTS_WITHOUT_PROGRESS
        chosen = [pending[first] for first in sorted(pending)[: 1 if alone else None]]
        # As an array, the parcel is memory-mapped once by local workers and scattered once by Dask.
        parcel = np.frombuffer(packed, np.uint8)
        fruitless += 1
        try:
            for first, outcomes in _pool(n_jobs)(
                joblib.delayed(_in_worker)(parcel, token, phase, one) for one in chosen
            ):
                spent = sum(case.n_queries for one in outcomes if isinstance(one, Block) for case in one.cases)
                experiment.predictor.count(max(spent - pending.pop(first).n_queries, 0))
                yield from outcomes
                fruitless = fruitless if alone else 0
        except Exception as error:
            if not (isinstance(error, BrokenExecutor | CancelledError) or is_from(error, "distributed")):
                raise
            if alone and len(chosen[0].jobs) > 1:
                pending |= {half.jobs[0].position: half for half in _halves(chosen[0])}
            elif alone:
                fruitless = 0
                yield _omission(pending.pop(chosen[0].jobs[0].position).jobs[0], error)


def _pack(experiment: Experiment) -> bytes:
    import cloudpickle

    try:
        return cloudpickle.dumps(experiment)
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


def _in_worker(parcel: np.ndarray, token: str, phase: Phase, batch: _Batch) -> tuple[int, list[Block | Omission]]:
    import joblib

    if getattr(_unpacked, "token", None) != token:
        _unpacked.experiment = pickle.loads(parcel.data)
        _unpacked.token = token
    # Under Dask, a scikit-learn pipeline would otherwise send each of its steps back to the cluster.
    with joblib.parallel_config("threading", n_jobs=1):
        return batch.jobs[0].position, _run(_unpacked.experiment, phase, batch, [])
