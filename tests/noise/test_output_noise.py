"""Noise on probabilities, against the equation and the normal distribution."""

import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

import xstab
from xstab import ProbabilityPerturber

TEXTS = [f"text {i}" for i in range(4000)]
DRAWS = ["independent", "shared"]


def half(batch):
    return np.full(len(batch), 0.5)


def by_words(texts):
    weights = {"a": 0.01, "very": 0.03, "good": 0.2, "old": -0.02, "film": 0.05, "indeed": 0.02}
    return [0.55 + sum(weights[word] for word in text.split()) for text in texts]


@settings(derandomize=True, max_examples=150, deadline=None, database=None)
@given(
    st.lists(st.floats(0, 1), min_size=2, max_size=6).filter(any),
    st.floats(0, 1e6),
    st.sampled_from(DRAWS),
    st.integers(0, 2**63),
)
def test_clipped_noise_always_gives_a_distribution(weights, variance, draw, seed):
    row = np.array(weights) / sum(weights)
    noisy = ProbabilityPerturber(lambda texts: [row] * len(texts), variance, draw=draw, rng=seed)(TEXTS[:20])
    assert ((noisy >= 0) & (noisy <= 1)).all()
    np.testing.assert_allclose(noisy.sum(axis=1), 1)


@pytest.mark.parametrize("clip", [True, False])
@pytest.mark.parametrize("batch", [TEXTS, np.arange(8000.0).reshape(-1, 2)], ids=["texts", "rows"])
def test_independent_noise_follows_the_equation(batch, clip):
    sums = np.array([0.2, 0.8]) + np.random.default_rng(0).normal(0, 0.3, (20_000, 2))
    sums = sums.clip(min=1e-300) if clip else sums
    noisy = ProbabilityPerturber(lambda rows: np.full(len(rows), 0.8), 0.09, clip=clip, rng=0)(batch)
    assert stats.ks_2samp(noisy[:, 1].round(9), (sums[:, 1] / sums.sum(axis=1)).round(9)).statistic < 0.03
    assert (noisy.max() > 1) != clip
    assert abs(stats.spearmanr(noisy[1:, 1], noisy[:-1, 1])[0]) < 0.05


def test_shared_noise_has_the_same_distribution_over_seeds():
    moves = [ProbabilityPerturber(half, 1e-4, draw="shared", rng=seed)(["a"])[0, 1] - 0.5 for seed in range(400)]
    assert stats.kstest(moves, stats.norm(0, np.sqrt(1e-4 / 2)).cdf).statistic < 0.07


def test_shared_literal_noise_keeps_the_ranking_and_per_query_noise_does_not():
    def tau(draw, seed):
        text, explainer = "a very good old film indeed", xstab.KernelShap(n_samples=40)
        noisy = ProbabilityPerturber(by_words, 0.04, draw=draw, clip=False, rng=seed)
        clean, moved = (xstab.explain(model, text, explainer, label=1, rng=0).values for model in (by_words, noisy))
        return stats.kendalltau(clean, moved)[0]

    assert [tau("shared", seed) for seed in range(5)] == pytest.approx([1] * 5)
    assert np.mean([tau("independent", seed) for seed in range(5)]) < 0.8


@pytest.mark.parametrize(
    "column",
    [
        pd.Series([1.0, 2.0, np.nan]),
        pd.Series([1, 2, None], dtype="Int64"),
        pd.Series([True, False, None], dtype="boolean"),
        pd.Series(pd.Categorical([1, 2, None])),
        pd.Series(["a", "b", None]),
    ],
)
def test_a_rows_noise_does_not_depend_on_its_batch_or_index(column):
    table = pd.DataFrame({"a": column, "b": 1})
    together = ProbabilityPerturber(half, 0.01, rng=0)(table)
    alone = [ProbabilityPerturber(half, 0.01, rng=0)(table.iloc[[i], ::-1].set_axis([9]))[0] for i in range(3)]
    np.testing.assert_array_equal(together, alone)
    assert len(set(together[:, 1])) == 3


def test_a_seed_stands_for_the_same_noise_in_every_process():
    np.testing.assert_allclose(
        ProbabilityPerturber(half, 0.01, rng=0)(["a", "好"])[:, 1], [0.477958, 0.51381], atol=1e-6
    )


def test_multi_label_rows_keep_their_own_scale():
    noisy = ProbabilityPerturber(lambda texts: [[0.9, 0.8, 0.1]] * len(texts), 1e-4, rng=0)(TEXTS)
    np.testing.assert_allclose(noisy.mean(axis=0), [0.9, 0.8, 0.1], atol=1e-3)


def test_noise_costs_no_query_until_the_cache_is_emptied():
    clean = xstab.as_predictor(half)
    clean(TEXTS[:5])
    noisy = ProbabilityPerturber(clean, 0.1, rng=0)
    noisy.predict_proba(TEXTS[:7])
    assert (clean.n_queries, noisy.predictor.n_queries) == (7, 2)
    noisy.predictor.forget()
    noisy(TEXTS[:7])
    assert (clean.n_queries, noisy.predictor.n_queries) == (14, 9)


@pytest.mark.parametrize("draw", DRAWS)
def test_an_unseeded_perturber_pickles_with_its_draw(draw):
    noisy = ProbabilityPerturber(half, 0.1, draw=draw)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(noisy))(TEXTS[:9]), noisy(TEXTS[8::-1])[::-1])


@pytest.mark.parametrize("options", [{"variance": -1}, {"variance": "1"}, {"draw": "same"}, {"clip": 1}, {"rng": -1}])
def test_bad_options_are_refused(options):
    with pytest.raises(ValueError, match=f"{next(iter(options))} must be"):
        ProbabilityPerturber(half, **{"variance": 1, **options})
