"""The compiled code: its hand-written vector part, and its cache."""

import numpy as np
import pytest
from analogy_kernel import plain_near_children
from numba import njit
from numba.core import caching

from xstab._utils.compiled import compiled
from xstab.analogy.search import loops
from xstab.analogy.search.index import WIDTH


@njit
def both(boxes, node, targets, i, caps, limit):
    vector = loops._near_children(boxes, node, targets, i, caps, limit)
    return vector, plain_near_children(boxes, node, targets, i, caps, limit), loops._count_bits(vector)


@pytest.mark.parametrize("n_features", [1, 3, 17])
def test_the_vector_code_finds_the_children_that_plain_loops_find(n_features):
    rng = np.random.default_rng(n_features)
    # Eighths add up exactly in any order, so the two must agree even where a distance equals the limit.
    boxes = np.sort(rng.integers(-8, 9, (5, n_features, 2, WIDTH)), axis=2).astype(np.float32) / 8
    targets = rng.integers(-12, 13, (4, n_features)).astype(np.float32) / 8
    caps = rng.integers(1, 9, n_features).astype(np.float32) / 8
    masks = set()
    for node, i, eighths in np.ndindex(5, 4, 6 * n_features):
        vector, plain, count = both(boxes, node, targets, i, caps, np.float32(eighths / 8))
        assert (vector, count) == (plain, plain.bit_count())
        masks.add(vector)
    assert len(masks) > 10


def test_code_compiles_where_no_folder_can_hold_its_cache(monkeypatch):
    def read_only(_):
        raise PermissionError

    def double(x):
        return 2 * x

    monkeypatch.setattr(caching._CacheLocator, "ensure_cache_path", read_only)
    with pytest.raises(RuntimeError, match="cannot cache"):
        njit(cache=True)(double)
    assert compiled()(double)(21) == 42
