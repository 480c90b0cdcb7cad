"""Threads that share one predictor, against the same work done in turn."""

import sys
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import xstab
from xstab import ProbabilityPerturber, as_predictor
from xstab.models import querying

WORDS = ["good", "dull", "plot", "fine", "a", "the", "film", "not", "very", "fun"]
TEXTS = [" ".join(np.random.default_rng(seed).choice(WORDS, 6)) for seed in range(60)]
WRAPPERS = {
    "predictor": lambda clean: clean,
    "output noise": lambda clean: ProbabilityPerturber(clean, 0.01, rng=0),
    "renamed": lambda clean: as_predictor(ProbabilityPerturber(clean, 0.01, rng=0), class_names=["no", "yes"]),
}


class Slow:
    """Lets other threads run in the middle of each call, as a network or a service does."""

    def __init__(self):
        self.sizes = []

    def __call__(self, texts):
        time.sleep(1e-4)
        self.sizes.append(len(texts))
        return [0.5 + 0.4 * np.sin(sum(map(ord, text))) for text in texts]


@pytest.fixture(autouse=True)
def _switch_threads_often():
    usual = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    yield
    sys.setswitchinterval(usual)


def explained(model, n_threads):
    with ThreadPoolExecutor(n_threads) as pool:
        return list(pool.map(lambda text: xstab.explain(model, text, xstab.ExactShapley(), label=1), TEXTS))


@pytest.mark.parametrize("wrap", WRAPPERS.values(), ids=WRAPPERS)
def test_threads_get_the_scores_of_one_thread(wrap):
    alone, shared = (explained(wrap(as_predictor(Slow(), batch_size=16)), n_threads) for n_threads in (1, 4))
    np.testing.assert_array_equal([one.values for one in shared], [one.values for one in alone])


@pytest.mark.parametrize("wrap", WRAPPERS.values(), ids=WRAPPERS)
def test_each_query_is_counted_once_for_the_thread_that_made_it(wrap):
    function = Slow()
    clean = as_predictor(function, batch_size=16)
    model = as_predictor(wrap(clean))
    counts = [explanation.n_queries for explanation in explained(model, 4)]
    assert clean.n_queries == sum(function.sizes)
    assert model.n_queries == sum(counts)
    if not model.class_names:  # Renaming adds a cache, which the inner one may answer.
        assert sum(counts) == sum(function.sizes)
    assert max(counts) <= 2**6 + 3  # The masks, and the check for a random model.


def test_a_cache_that_is_emptied_under_other_threads_stays_right(monkeypatch):
    expected = [one.values for one in explained(as_predictor(Slow()), 1)]
    monkeypatch.setattr(querying, "_MOST_ROWS", 100)
    np.testing.assert_array_equal([one.values for one in explained(as_predictor(Slow(), batch_size=16), 4)], expected)


@pytest.mark.filterwarnings("ignore:.*weakest input level flips")
def test_audits_on_threads_may_share_a_predictor():
    model = as_predictor(Slow())

    def table(start):
        options = {"input_levels": [0.1], "output_levels": [0.01], "repeats": 2, "progress": False, "rng": 0}
        return xstab.audit(model, TEXTS[start : start + 2], xstab.Lime(40), **options).to_frame().relative_l2

    with ThreadPoolExecutor(3) as pool:
        np.testing.assert_array_equal(list(pool.map(table, (0, 1, 2))), list(map(table, (0, 1, 2))))
