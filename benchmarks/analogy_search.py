"""Time the analogy search beside a vectorised NumPy scan, and at 10,000 and 100,000 rows.

Run ``python benchmarks/analogy_search.py``. Every time is warm and covers a whole call of
`find_analogies`: encoding, indexing, the search, and with classes the evidence for the other class.
"""

import argparse
import resource
import sys
import time
import warnings
from collections.abc import Callable
from statistics import median
from typing import Any

import numpy as np
from joblib import cpu_count
from sklearn.datasets import load_diabetes

from xstab import XstabWarning
from xstab.analogy import find_analogies

K = 10


def numpy_scan(query: np.ndarray, X: np.ndarray) -> list[float]:
    """The K best degrees, from all n³ triplets: one (n, n, features) block for each row a."""
    low, span = X.min(axis=0), np.ptp(X, axis=0)
    X, query = (X - low) / span, (query - low) / span
    cd = X - query
    cd_sign = np.sign(cd)
    best: list[float] = []
    pairs = np.triu(np.ones((len(X), len(X)), bool), 1)
    for a in range(len(X)):
        ab = (X[a] - X)[:, None]
        degree = np.where(np.sign(ab) == cd_sign, (1 - np.abs(ab - cd)).clip(0), 0).mean(axis=2)
        degree = np.maximum(degree, degree.T)
        degree[a], degree[:, a] = -1, -1
        best.extend(np.partition(degree[pairs], -K)[-K:])
    return sorted(best, reverse=True)[:K]


def timed(function: Callable[..., Any], *args: Any, **kwargs: Any) -> tuple[Any, float, float]:
    """The result, and the seconds that it took on the clock and on the processors."""
    wall, cpu = time.perf_counter(), time.process_time()
    result = function(*args, **kwargs)
    return result, time.perf_counter() - wall, time.process_time() - cpu


def peak_megabytes() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3)


def against_the_scan() -> None:
    X = load_diabetes().data
    query, table = X[0], X[1:]
    find_analogies(query, table, k=K)
    runs = [timed(find_analogies, query, table, k=K) for _ in range(9)]
    truth, scan_wall, scan_cpu = timed(numpy_scan, query, table)
    np.testing.assert_allclose([analogy.degree for analogy in runs[0][0]], truth, rtol=0, atol=1e-11)
    wall, cpu = (median(run[i] for run in runs) for i in (1, 2))
    print(
        f"441 x 10, diabetes: {wall * 1000:.0f} ms; NumPy scan {scan_wall:.1f} s; same top {K}; "
        f"{scan_wall / wall:.0f} times faster (target 200), {scan_cpu / cpu:.0f} times in CPU time"
    )


def at_scale(n_rows: int, distribution: str, with_classes: bool, n_queries: int) -> None:
    rng = np.random.default_rng(0)
    draw = getattr(rng, distribution)
    X, queries = draw(size=(n_rows, 8)), draw(size=(n_queries, 8))
    middle = np.median(X.sum(axis=1))
    y = X.sum(axis=1) > middle if with_classes else None
    runs = [
        timed(find_analogies, query, X, y, label=query.sum() > middle if with_classes else None, k=K)
        for query in queries
    ]
    found, walls, cpus = zip(*runs, strict=True)
    print(
        f"{n_rows:,} x 8, {distribution}, {'two' if with_classes else 'no'} classes: median {median(walls):.1f} s, "
        f"worst {max(walls):.1f} s, median CPU {median(cpus):.1f} s; "
        f"exact for {sum(result.exact for result in found)} of {n_queries}; "
        f"peak of the process {peak_megabytes():.0f} MB",
        flush=True,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--queries", type=int, default=5, help="queries for each table of 10,000 rows")
    n_queries = parser.parse_args().queries
    print(f"Top {K} analogies on {cpu_count()} cores")
    against_the_scan()
    print("Target: exact in a median of 5 s or less, under 500 MB")
    for distribution, with_classes in (("uniform", False), ("normal", False), ("normal", True)):
        at_scale(10_000, distribution, with_classes, n_queries)
    print("Target: an answer within about 10 s")
    warnings.simplefilter("ignore", XstabWarning)  # The lines below say whether a search was exact.
    for with_classes in (False, True):
        at_scale(100_000, "normal", with_classes, 1)


if __name__ == "__main__":
    main()
