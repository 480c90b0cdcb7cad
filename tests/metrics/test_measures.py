from itertools import combinations, permutations

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import spatial, stats

from xstab import metrics
from xstab.metrics.comparison import measure, measure_many

quick = settings(derandomize=True, max_examples=40, deadline=None, database=None)
# Small whole numbers make ties, zeros and constant sides common.
score = st.integers(-2, 2).map(float) | st.floats(-100, 100).map(lambda value: round(value, 3))
pairs = st.lists(st.tuples(score, score), min_size=1, max_size=9).map(lambda rows: np.array(rows).T)
rankings = st.sampled_from(["value", "magnitude"])
TOP = (metrics.top_k_overlap, metrics.sign_agreement, metrics.rank_agreement, metrics.signed_rank_agreement)
RANKED = (metrics.kendall_tau, metrics.spearman, metrics.pairwise_agreement)


def keys(scores, by):
    return np.abs(scores) if by == "magnitude" else scores


def symmetric_measures(a, b, k, by):
    return [*(f(a, b, k=k, by=by) for f in TOP), *(f(a, b, by=by) for f in RANKED), metrics.cosine(a, b)]


@quick
@given(pairs, rankings)
def test_correlations_match_scipy(pair, by):
    a, b = keys(pair, by)
    undefined = np.ptp(a) == 0 or np.ptp(b) == 0
    expected = [np.nan] * 2 if undefined else [stats.kendalltau(a, b)[0], stats.spearmanr(a, b)[0]]
    np.testing.assert_allclose(
        [metrics.kendall_tau(*pair, by=by), metrics.spearman(*pair, by=by)], expected, atol=1e-12
    )


@quick
@given(pairs, rankings)
def test_pairwise_agreement_matches_a_loop(pair, by):
    a, b = keys(pair, by)
    alike = [np.sign(a[i] - a[j]) == np.sign(b[i] - b[j]) for i, j in combinations(range(len(a)), 2)]
    np.testing.assert_allclose(metrics.pairwise_agreement(*pair, by=by), np.mean(alike) if alike else np.nan)


@pytest.mark.parametrize("by", ["value", "magnitude"])
@pytest.mark.parametrize("k", [1, 3, 7, 50])
def test_top_measures_match_a_loop_without_ties(k, by):
    for a, b in np.random.default_rng(k).normal(size=(30, 2, 7)):
        top_a, top_b = (np.argsort(-keys(side, by))[:k].tolist() for side in (a, b))
        shared, placed = set(top_a) & set(top_b), {i for i, j in zip(top_a, top_b, strict=True) if i == j}
        signed = set(np.flatnonzero(a * b > 0))
        expected = [len(found) / len(top_a) for found in (shared, shared & signed, placed, placed & signed)]
        assert [f(a, b, k=k, by=by) for f in TOP] == pytest.approx(expected)


@pytest.mark.parametrize("k", [1, 2, 3, 4])
def test_ties_on_one_side_give_the_mean_over_all_ways_to_break_them(k):
    tied, other = np.array([3.0, 1, 1, 1, -2]), np.array([2.0, 5, -1, 3, 4])
    for f in TOP:
        broken = [f(tied + 1e-6 * np.array(order), other, k=k) for order in permutations(range(5))]
        assert f(tied, other, k=k) == pytest.approx(np.mean(broken))


def test_a_feature_tied_on_both_sides_counts_with_its_smaller_share():
    assert metrics.top_k_overlap([3, 1, 1, 0], [3, 1, 1, 1], k=2) == pytest.approx((1 + 2 / 3) / 2)


@pytest.mark.parametrize("scale", [1e-200, 1, 1e200])
def test_distances_match_scipy_at_any_scale(scale):
    a, b = np.random.default_rng(0).normal(size=(2, 12))
    assert metrics.cosine(scale * a, scale * b) == pytest.approx(1 - spatial.distance.cosine(a, b))
    assert metrics.relative_l2(scale * a, scale * b) == pytest.approx(np.linalg.norm(a - b) / np.linalg.norm(a))


def test_all_zero_scores():
    assert np.isnan(metrics.cosine([0, 0], [1, 2]))
    assert [metrics.relative_l2(*pair) for pair in (([0], [0]), ([0], [1]), ([2], [0]))] == [0, np.inf, 1]


@pytest.mark.parametrize("k", [1, 3, 9])
def test_chance_overlap_is_the_mean_over_all_rankings(k):
    a = np.arange(5)
    mean = np.mean([metrics.top_k_overlap(a, order, k=k) for order in permutations(a)])
    assert metrics.chance_overlap(a, a, k=k) == pytest.approx(mean)


@quick
@given(pairs, st.integers(1, 11), rankings, st.randoms(use_true_random=False))
def test_measures_are_bounded_symmetric_and_blind_to_feature_order(pair, k, by, random):
    a, b = pair
    values = symmetric_measures(a, b, k, by)
    overlap, sign, rank, signed_rank, tau, rho, pairwise, cosine = np.nan_to_num(values)
    assert 0 <= signed_rank <= min(sign, rank) <= max(sign, rank) <= overlap + 1e-12 <= 1 + 1e-12
    assert max(abs(tau), abs(rho), abs(cosine)) <= 1
    assert 0 <= pairwise <= 1
    np.testing.assert_array_equal(symmetric_measures(b, a, k, by), values)
    order = random.sample(range(len(a)), len(a))
    np.testing.assert_array_equal(symmetric_measures(a[order], b[order], k, by), values)
    assert metrics.relative_l2(a[order], b[order]) == metrics.relative_l2(a, b)


@quick
@given(pairs, st.integers(1, 11), rankings)
def test_scores_agree_exactly_with_themselves(pair, k, by):
    values = np.array(symmetric_measures(pair[0], pair[0], k, by))
    assert set(values[~np.isnan(values)]) == {1.0}


def test_tau_of_a_long_ranking_is_exact():
    a = np.arange(5000.0)
    swapped = np.r_[1, 0, a[2:]]
    assert (metrics.kendall_tau(a, a), metrics.kendall_tau(a, -a)) == (1, -1)
    assert metrics.pairwise_agreement(a, swapped) == (5000 * 4999 // 2 - 1) / (5000 * 4999 // 2)


@pytest.mark.parametrize("measure", [*TOP, *RANKED, metrics.cosine, metrics.relative_l2, metrics.chance_overlap])
def test_measures_refuse_what_they_cannot_pair_by_position(measure):
    series = pd.Series({"a": 1.0, "b": 2.0})
    for a, b, message in [
        ([1, 2], [1, 2, 3], "one length"),
        ([], [], "one length"),
        ([[1, 2]], [[1, 2]], "1-D"),
        ([1, np.nan], [1, 2], "NaN"),
        (series, series[::-1], "indexes differ"),
    ]:
        with pytest.raises(ValueError, match=message):
            measure(a, b)


@pytest.mark.parametrize("by", ["value", "magnitude"])
@pytest.mark.parametrize("length", [1, 2, 7, 300])
def test_many_pairs_at_once_equal_each_pair_on_its_listed_features(length, by):
    rng = np.random.default_rng(length)
    a, b = rng.normal(size=(2, 12, length)).round(1)
    a[:4][rng.random((4, length)) < 0.3] = np.nan
    b[4] = 0
    a[5] = np.nan
    many = measure_many(a, b, 3, by)
    for i, listed in enumerate(~np.isnan(a)):
        np.testing.assert_equal({name: values[i] for name, values in many.items()}, measure(a[i], b[i], 3, by)[0])
        first, second = keys(a[i, listed], by), keys(b[i, listed], by)
        if len(set(first)) > 1 < len(set(second)):
            assert many["kendall_tau"][i] == pytest.approx(stats.kendalltau(first, second)[0])
            assert many["spearman"][i] == pytest.approx(stats.spearmanr(first, second)[0])
            alike = np.sign(first - first[:, None]) == np.sign(second - second[:, None])
            assert many["pairwise_agreement"][i] == pytest.approx(alike[np.triu_indices(len(first), 1)].mean())
    assert np.isnan([values[5] for values in many.values()]).all()
