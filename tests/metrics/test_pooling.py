import numpy as np
import pytest
from pooling import WORLDS, coverage

from xstab.metrics.pooling import POOLED, compare, pool, pooled_change, pooled_part, pooled_share


def test_pooled_values_equal_a_plain_loop():
    rng = np.random.default_rng(0)
    before = rng.normal(size=(6, 1, 5))
    after = before + 0.5 * rng.normal(size=(6, 3, 5))
    after[2, 1] = np.nan
    pairs = [(before[i, 0], after[i, j]) for i in range(6) for j in range(3) if (i, j) != (2, 1)]
    shared = np.array([len({*np.argsort(-a)[:2]} & {*np.argsort(-b)[:2]}) for a, b in pairs])
    change = np.sqrt(sum(np.sum((a - b) ** 2) for a, b in pairs) / sum(np.sum(a**2) for a, _ in pairs))
    for shares_draws in (False, True):
        result = pool(compare(before, after, 2, "value"), 2, shares_draws=shares_draws)
        assert [result[name] for name in POOLED] == pytest.approx([change, shared.mean() / 2, np.mean(shared < 2)])
        assert all(result[f"{name}_low"] < result[name] < result[f"{name}_high"] for name in POOLED)


@pytest.mark.parametrize(("world", "size"), [("both skewed", (10, 8)), ("skewed models", (40, 8))])
def test_intervals_cover_the_truth_over_rows_and_models(world, size):
    found = coverage(WORLDS[world], [size], 200, np.random.default_rng(2)).iloc[0]
    assert (found[list(POOLED)] >= 0.92).all()
    assert found["change width"] < 0.5


def test_scores_that_never_move_have_no_doubt():
    scores = np.random.default_rng(0).normal(size=(4, 3))
    assert list(pool(compare(scores, scores, 2, "value"), 2).values()) == [0] * 3 + [1] * 3 + [0] * 3


def test_a_few_unchanged_rankings_do_not_prove_that_none_changes():
    exact_limit = 1 - 0.025 ** (1 / 10)
    assert pooled_share(np.zeros(10)) == pytest.approx((0, 0, exact_limit), abs=0.03)


def test_too_little_to_pool():
    assert pooled_change(np.array([1.0]), np.array([4.0])) == (0.5, 0, np.inf)
    assert pooled_change(np.ones(3), np.zeros(3)).value == np.inf
    assert np.isnan(pooled_share(np.full((3, 2), np.nan))).all()
    assert np.isnan(pooled_change(np.empty(0), np.empty(0))).all()


def test_one_input_that_carries_the_figure_gives_no_tight_limit():
    pooled = pooled_change(np.array([0.36, 1e-6]), np.array([1.0, 1e-4]))
    assert pooled.value == pytest.approx(0.6, abs=1e-3)
    assert pooled.high > 1


def test_a_share_from_one_draw_has_its_value_and_no_limits():
    assert pooled_part(np.array([1.0]), np.array([4.0])) == (0.25, 0, 1)
