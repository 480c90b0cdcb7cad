"""Time the search with its hand-written vector code, and with plain numba loops in that code's place.

Run ``python benchmarks/analogy_kernel.py``. The vector code is worth keeping while it is at least twice as fast.
"""

import time
from collections.abc import Callable
from types import FunctionType
from unittest import mock

import numpy as np
from numba import njit
from sklearn.datasets import load_diabetes

from xstab.analogy import AnalogyTable
from xstab.analogy.search import loops, scan
from xstab.analogy.search.index import WIDTH


@njit(fastmath=loops._FAST, inline="always")
def plain_near_children(
    boxes: np.ndarray, node: int, targets: np.ndarray, i: int, caps: np.ndarray, limit: float
) -> int:
    """What `loops._near_children` computes."""
    near = 0
    for child in range(WIDTH):
        total = np.float32(0)
        for f in range(len(caps)):
            gap = max(boxes[node, f, 0, child], targets[i, f]) - min(boxes[node, f, 1, child], targets[i, f])
            total += min(gap, caps[f])
        near |= (total <= limit) << child
    return near


def plain_advance() -> Callable[..., None]:
    names = vars(loops) | {"_near_children": plain_near_children}
    return njit(nogil=True, fastmath=loops._FAST)(FunctionType(loops.advance.py_func.__code__, names))


def cpu_seconds(table: AnalogyTable, query: np.ndarray) -> float:
    start = time.process_time()
    table.find_analogies(query, k=10, n_jobs=1)
    return time.process_time() - start


def main() -> None:
    plain = plain_advance()
    for X in (load_diabetes().data, np.random.default_rng(0).normal(size=(2_000, 8))):
        table = AnalogyTable(X)
        expected = table.find_analogies(X[0], k=10)
        fast = min(cpu_seconds(table, X[0]) for _ in range(2))
        with mock.patch.object(scan, "advance", plain):
            assert table.find_analogies(X[0], k=10) == expected
            other = cpu_seconds(table, X[0])
        print(
            f"{X.shape[0]:,} x {X.shape[1]}: {fast:.3f} s of CPU; plain loops {other:.3f} s, {other / fast:.1f} times"
        )


if __name__ == "__main__":
    main()
