"""Typos, Gaussian noise on rows, and the levels chosen for them."""

import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import special

import xstab
from xstab.features import Words
from xstab.noise import PAPER_LEVELS, GaussianNoise, Typos, calibrate

TABLE = pd.DataFrame(
    {
        "wide": [-10.0, 10.0, np.nan, 10.0, -10.0],
        "narrow": [0.1, 0.3, 0.1, 0.3, np.nan],
        "count": [1, 5, 3, 2, 9],
        "flag": [0, 1, 0, 1, 1],
        "city": pd.Categorical([*"abcab"]),
    }
)
ROWS = np.random.default_rng(0).normal(size=(300, 1))


def draws(noise, x, level, n=1000):
    rng = np.random.default_rng(0)
    return [noise(None, x, level, rng)[1] for _ in range(n)]


def logistic(rows):
    return special.expit(2 * rows[:, 0])


def shift(model, x, level, rng):
    return model, x - level * np.sign(x)


@settings(derandomize=True, max_examples=150, deadline=None, database=None)
@given(st.text() | st.text("ab1. '好😀\u0301"), st.floats(0, 1), st.integers(0, 99))
def test_typos_keep_every_word_in_its_place(text, level, seed):
    words = Words(text + " x")
    noisy = words.like(Typos()(None, words.x, level, seed)[1])
    np.testing.assert_array_equal(noisy.spans, words.spans)
    assert noisy.gaps == words.gaps


@pytest.mark.parametrize("level", [0, 0.3, 1])
def test_the_level_of_typos_is_each_words_chance(level):
    words = ["good", "a", "zz", "好", "फिल्म", "9"]
    changed = np.array([text.split() for text in draws(Typos(), " ".join(words), level)]) != words
    np.testing.assert_allclose(changed.mean(axis=0), level, atol=0.05 * (0 < level < 1))


def test_a_typo_swaps_neighbours():
    assert set(draws(Typos(), "good!", 1, 50)) == {"ogod!", "godo!"}


def test_a_missing_value_stays_missing_under_noise():
    for x in draws(GaussianNoise(TABLE), TABLE.iloc[2, ::-1].to_dict(), 1, 5):
        assert x.isna().tolist() == [True, False, False, False, False]


@pytest.mark.parametrize("others", [{}, {"constant": 0.1}])
def test_without_numbers_to_move_only_seen_categories_are_drawn(others):
    table = pd.DataFrame({"city": ["Oslo", "Lima", "Pune"], **others})
    cities = pd.Series([x["city"] for x in draws(GaussianNoise(table), table.iloc[0], 0.6)])
    assert cities.value_counts(normalize=True).to_dict() == pytest.approx(
        {"Oslo": 0.6, "Lima": 0.2, "Pune": 0.2}, abs=0.05
    )


def test_an_array_stays_an_array_whatever_the_reference():
    reference = pd.DataFrame({"a": np.arange(5000.0), "b": np.arange(5000)})
    x, noise = np.array([1.5, 2.0]), pickle.loads(pickle.dumps(GaussianNoise(reference)))
    (noisy,) = draws(noise, x, 0.1, 1)
    assert noisy.dtype == float
    assert noisy[0] != x[0] == 1.5


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: GaussianNoise(TABLE.iloc[:1]), "at least two rows"),
        (lambda: GaussianNoise(TABLE)(None, "good", 1, 0), "For texts use"),
        (lambda: Typos()(None, TABLE.iloc[0], 1, 0), "For table rows use"),
        (lambda: Typos()(None, "good", 2, 0), r"in \[0, 1\]"),
        (lambda: calibrate(logistic, ROWS, input_noise=lambda model, x, level, rng: x), r"pair \(model, x\)"),
        (lambda: calibrate(logistic, ROWS, y=[0, 1]), "got 2 for 300 inputs"),
        (lambda: calibrate(logistic, ROWS[:2], y=["no", "yes"]), "got 'no'.*class_names"),
        (lambda: calibrate(logistic, ROWS[:2], input_levels=[]), "input_levels is empty"),
        (lambda: calibrate(logistic, ROWS[:2], input_levels=[-1]), "input_levels must be"),
        (lambda: calibrate(logistic, ROWS[:2], clip="no"), "clip must be"),
    ],
)
def test_misuse_names_the_remedy(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call()


def test_levels_are_those_that_flip_2_and_20_percent():
    # `shift` flips exactly the rows that are nearer to 0 than the level.
    zero, quarter, gentle, middle, strong = calibrate(logistic, ROWS, input_noise=shift, rng=0).input
    for level, share in ((gentle, 0.02), (strong, 0.2)):
        assert np.mean(np.abs(ROWS) < level) <= share < np.mean(np.abs(ROWS) < 1.21 * level)
    assert (zero, quarter, middle) == pytest.approx((0, gentle / 4, np.sqrt(gentle * strong)), rel=0.01)


def test_the_default_table_noise_flips_as_theory_says():
    # Normal noise of relative size s flips the sign of a normal value with probability arctan(s) / pi.
    strong = calibrate(logistic, ROWS, rng=0).input[-1]
    assert np.arctan(strong) / np.pi == pytest.approx(0.2, abs=0.06)


def perturbed_labels(variance):
    return np.array([xstab.ProbabilityPerturber(logistic, variance, rng=s)(ROWS).argmax(axis=1) for s in range(40)])


def test_output_levels_flip_as_many_labels_as_input_levels():
    levels = calibrate(logistic, ROWS, input_noise=shift, input_levels=[0.25, 0, 0.1], rng=0)
    assert (levels.input, levels.output[0]) == ((0, 0.1, 0.25), 0)
    for level, variance in zip(*levels, strict=True):
        flips = np.mean(perturbed_labels(variance) != (ROWS[:, 0] > 0))
        assert flips == pytest.approx(np.mean(np.abs(ROWS) < level), abs=0.015)


def test_with_labels_output_levels_cost_as_much_accuracy():
    x = ROWS[:, 0]
    y = (x > 0) ^ ((np.abs(x) < 0.6) & (np.arange(300) % 4 == 0))
    model = xstab.as_predictor(logistic, class_names=["no", "yes"])
    levels = calibrate(model, ROWS, y=np.where(y, "yes", "no"), input_noise=shift, input_levels=[0.5], rng=0)
    accuracy = np.mean((x - 0.5 * np.sign(x) > 0) == y)
    assert np.mean(perturbed_labels(levels.output[0]) == y) == pytest.approx(accuracy, abs=0.015)


def test_where_no_label_flips_the_probabilities_move_as_far():
    def model(rows):
        return 0.8 + 0.01 * rows[:, 0]

    levels = calibrate(model, ROWS, input_noise=shift, rng=0)
    assert levels.input == (0, 0.125, 0.25, 0.5, 1)
    moved = xstab.ProbabilityPerturber(model, levels.output[-1], rng=0)(ROWS)[:, 1] - model(ROWS)
    assert np.abs(moved).mean() == pytest.approx(0.01, rel=0.15)


def test_noise_may_change_the_model_instead_of_the_input():
    def inside(model, x, level, rng):
        return (lambda rows: model(shift(model, rows, level, rng)[1])), x

    assert calibrate(logistic, ROWS[:100], input_noise=inside, rng=0) == calibrate(
        logistic, ROWS[:100], input_noise=shift, rng=0
    )


@pytest.mark.filterwarnings("ignore:.*weakest input level flips")
def test_calibrate_gives_the_levels_of_an_audit_and_skips_what_it_skips():
    def model(texts):
        return [np.nan if "broken" in text else 0.4 + 0.3 * ("good" in text) for text in texts]

    texts = ["good film", "?!", "broken", "very good"]
    levels = calibrate(model, texts, rng=3)
    assert levels == calibrate(model, texts, rng=3)
    with pytest.warns(xstab.XstabWarning):
        chosen = xstab.audit(model, texts, xstab.ExactShapley(), input_levels="calibrated", repeats=2, rng=3).settings
    assert set(levels.input) <= set(chosen.input_levels)  # The audit adds the level of its verdict.


def test_the_papers_levels():
    assert PAPER_LEVELS == ((0, 0.05, 0.1, 0.15, 0.2), (0, 0.25, 0.5, 0.75, 1))
    assert calibrate(logistic, ROWS[:3], input_levels="paper", rng=0).input == PAPER_LEVELS.input
