"""The options that say how much a search may cost."""

import math

from xstab._checks import real_number, whole_number

#: Feature comparisons for one query: about one a nanosecond on each core.
MAX_WORK = 1.2e10
MAX_K = 10_000


def as_k(k: int) -> int:
    if whole_number("k", k) > MAX_K:
        raise ValueError(f"k can be at most {MAX_K:,}; got {k:,}. To count analogies, use AnalogyTable.curves.")
    return int(k)


def as_work(max_work: float | None) -> float:
    return math.inf if max_work is None else real_number("max_work", max_work, strict=True)


def as_threads(n_jobs: int | None) -> int:
    """Read `n_jobs` as joblib does, except that None means every core."""
    from joblib import cpu_count

    if n_jobs is not None and whole_number("n_jobs", n_jobs, minimum=-(2**16)) == 0:
        raise ValueError("n_jobs cannot be 0. Give a number of threads, or None for every core.")
    n_jobs = -1 if n_jobs is None else int(n_jobs)
    return n_jobs if n_jobs > 0 else max(cpu_count() + 1 + n_jobs, 1)
