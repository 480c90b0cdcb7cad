"""The options that say how much a search may cost."""

import math

from xstab._utils.checks import real_number, whole_number

#: Feature comparisons for one query: about one a nanosecond on each core.
MAX_WORK = 1.2e10
#: Each analogy keeps its four rows for display.
MAX_K = 10_000
#: Each reason is tested on the model, and shares no row of its pair with another.
MAX_REASONS = 50
#: Nobody reads a longer reason, and proving that none of its columns can be spared doubles in cost with each.
MAX_COLUMNS = 8
# Far below minus the cores of any machine.
_FEWEST_JOBS = -(2**16)


def as_k(k: int) -> int:
    if whole_number("k", k) > MAX_K:
        raise ValueError(f"k can be at most {MAX_K:,}; got {k:,}. To count analogies, use AnalogyTable.curves.")
    return int(k)


def as_n_reasons(k: int) -> int:
    if whole_number("k", k) > MAX_REASONS:
        raise ValueError(f"k can be at most {MAX_REASONS}; got {k:,}. A reason's support counts all similar pairs.")
    return int(k)


def as_max_columns(max_columns: int) -> int:
    if whole_number("max_columns", max_columns) > MAX_COLUMNS:
        raise ValueError(
            f"max_columns can be at most {MAX_COLUMNS}; got {max_columns:,}. For all columns, use find_analogies."
        )
    return int(max_columns)


def as_work(max_work: float | None) -> float:
    return math.inf if max_work is None else real_number("max_work", max_work, strict=True)


def as_threads(n_jobs: int | None) -> int:
    """Read `n_jobs` as joblib does, except that None means every core."""
    from joblib import cpu_count

    if n_jobs is not None and whole_number("n_jobs", n_jobs, minimum=_FEWEST_JOBS) == 0:
        raise ValueError("n_jobs cannot be 0. Give a number of threads, or None for every core.")
    n_jobs = -1 if n_jobs is None else int(n_jobs)
    return n_jobs if n_jobs > 0 else max(cpu_count() + 1 + n_jobs, 1)
