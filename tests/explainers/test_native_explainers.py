import tracemalloc

import numpy as np
import pytest
from explainer_cases import (
    BACKGROUND,
    ROW,
    TEXT,
    WORDS,
    Counted,
    masks_of,
    mean_contributions,
    table_game,
    table_model,
    text_game,
    text_model,
)
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import special, stats

import xstab
from xstab import ExactShapley, KernelShap, Lime, SampleShapley, SurrogateShapley
from xstab.explainers import lime
from xstab.game import mask_keys

quick = settings(derandomize=True, max_examples=25, deadline=None, database=None)
SAMPLERS = [KernelShap, SampleShapley]
D = 12
SLOPES = np.random.default_rng(0).normal(size=D)


def wide_game(masks):
    return special.expit((masks - 0.5) @ SLOPES + 2 * masks[:, 0] * masks[:, 1] * masks[:, 2])


def solve(explainer, game, d, seed=0):
    design = explainer.design(d, np.random.default_rng(seed))
    return design.solve(game(design.masks))


def tabulated(d, seed):
    table = np.random.default_rng(seed).random(2**d)
    return lambda masks: table[masks @ (1 << np.arange(d))]


@pytest.mark.parametrize("explainer", [ExactShapley(), KernelShap(), SampleShapley(), SurrogateShapley()], ids=repr)
def test_enumeration_equals_the_sum_over_permutations(explainer):
    text = xstab.explain(text_model, TEXT, explainer)
    row = xstab.explain(table_model, ROW, explainer, background=BACKGROUND)
    np.testing.assert_allclose(text.values, mean_contributions(text_game, 7), atol=1e-12)
    np.testing.assert_allclose(row.values, mean_contributions(table_game, 4), atol=1e-12)
    assert not text.stderr.any()


@quick
@given(st.integers(2, 6), st.integers(0, 999))
def test_exact_values_obey_the_shapley_axioms(d, seed):
    first, second = tabulated(d, seed), tabulated(d, seed + 1)

    def values(game):
        return solve(ExactShapley(), game, d).values

    swap = np.r_[1, 0, 2:d]
    assert values(first).sum() == pytest.approx(np.diff(first(np.array([[False] * d, [True] * d])))[0])
    np.testing.assert_allclose(values(lambda m: first(m[:, swap])), values(first)[swap], atol=1e-12)
    assert values(lambda m: first(m & (np.arange(d) > 0)))[0] == 0
    np.testing.assert_allclose(
        values(lambda m: first(m) - 3 * second(m)), values(first) - 3 * values(second), atol=1e-12
    )


@pytest.mark.parametrize("sampler", SAMPLERS)
@quick
@given(d=st.integers(1, 10), spare=st.integers(0, 300), seed=st.integers(0, 999))
def test_samplers_keep_their_budget_and_are_efficient_linear_and_exact_on_sums(sampler, d, spare, seed):
    design = sampler(sampler.minimum(d) + spare).design(d, np.random.default_rng(seed))
    game, rough = tabulated(d, seed), design.solve(tabulated(d, seed)(design.masks)).values
    assert len(design.masks) <= sampler.minimum(d) + spare
    assert rough.sum() == pytest.approx(np.diff(game(np.array([[False] * d, [True] * d])))[0])
    both = design.solve(2 * game(design.masks) + design.masks @ SLOPES[:d] + 7).values
    np.testing.assert_allclose(both, 2 * rough + SLOPES[:d], atol=1e-8)


@pytest.mark.parametrize("sampler", SAMPLERS)
def test_samplers_converge_on_texts_and_tables(sampler):
    names = [f"w{j}" for j in range(D)]

    def model(texts):
        return wide_game(np.array([[name in text.split() for name in names] for text in texts]))

    background = np.random.default_rng(1).random((2, D))
    for case in (
        {"model": model, "x": " ".join(names)},
        {"model": wide_game, "x": np.ones(D), "background": background},
    ):
        case["model"] = xstab.as_predictor(case["model"])
        exact = xstab.explain(**case, explainer=ExactShapley()).values
        small, large = (
            np.mean([(xstab.explain(**case, explainer=sampler(n), rng=seed).values - exact) ** 2 for seed in range(4)])
            for n in (100, 3000)
        )
        assert large < small / 8
        assert large < 0.01 * np.mean(exact**2)


@pytest.mark.parametrize(
    "explainer", [KernelShap(120), KernelShap(900), SampleShapley(120), SampleShapley(900)], ids=repr
)
def test_shapley_estimates_centre_on_the_truth_and_their_intervals_cover_it(explainer):
    runs = [solve(explainer, wide_game, D, seed) for seed in range(150)]
    errors = np.array([run.values for run in runs]) - solve(ExactShapley(), wide_game, D).values
    stderr = np.array([run.stderr for run in runs])
    assert np.all(np.abs(errors.mean(axis=0)) < 0.35 * errors.std(axis=0))
    assert np.mean(np.abs(errors) <= 1.96 * stderr) > 0.92
    assert np.mean(stderr**2) < 3 * np.mean(errors**2)


@pytest.mark.parametrize("n_samples", [100, 1000])
def test_lime_intervals_cover_the_regression_on_all_masks(n_samples):
    runs = [solve(Lime(n_samples), wide_game, D, seed) for seed in range(150)]
    everything = Lime(n_samples).exhaustive(D)
    errors = np.array([run.values for run in runs]) - everything.solve(wide_game(everything.masks)).values
    stderr = np.array([run.stderr for run in runs])
    assert np.mean(np.abs(errors) <= 1.96 * stderr) > 0.92
    assert np.mean(stderr**2) < 3 * np.mean(errors**2)


def test_one_permutation_has_no_standard_errors():
    assert np.isnan(xstab.explain(text_model, TEXT, SampleShapley(9), rng=0).stderr).all()


@pytest.mark.parametrize(("n_samples", "width"), [(12, 25), (200, 25), (200, 60)])
def test_lime_equals_the_lime_package_on_its_masks(n_samples, width, monkeypatch):
    package = pytest.importorskip("lime.lime_text").LimeTextExplainer(
        bow=False, feature_selection="none", kernel_width=width, random_state=0
    )
    model = Counted(text_model)
    weights = dict(package.explain_instance(TEXT, model, num_samples=n_samples).local_exp[1])
    monkeypatch.setattr(lime, "draw_masks", lambda *_: masks_of(model.inputs))
    ours = xstab.explain(text_model, TEXT, Lime(n_samples, kernel_width=width), label=1)
    np.testing.assert_allclose(ours.values, [weights[j] for j in range(len(WORDS))], atol=1e-12)


def test_lime_removes_a_uniform_number_of_uniformly_chosen_features():
    masks = Lime(20_001).design(4, np.random.default_rng(0)).masks
    counts = np.bincount(masks[1:] @ [1, 2, 4, 8], minlength=16)
    expected = [20_000 / 4 / special.comb(4, i.bit_count()) for i in range(15)]
    assert masks[0].all()
    assert counts[15] == 0
    assert stats.chisquare(counts[:15], expected).pvalue > 0.01


def test_condition_number_is_that_of_the_weighted_centred_masks():
    design = Lime(200).design(D, np.random.default_rng(0))
    weights = lime.kernel(design.masks)
    centred = design.masks - np.average(design.masks, axis=0, weights=weights)
    assert design.condition_number() == pytest.approx(np.linalg.cond(np.sqrt(weights)[:, None] * centred))


@pytest.mark.parametrize("explainer", [*SAMPLERS, Lime])
@pytest.mark.parametrize("d", [9, 70])
def test_a_larger_budget_extends_a_smaller_one(explainer, d):
    small, large = (explainer(n).design(d, np.random.default_rng(0)).masks for n in (300, 500))
    assert set(mask_keys(small).tolist()) < set(mask_keys(large).tolist())


@pytest.mark.parametrize("explainer", [Lime(60), KernelShap(60), SampleShapley(60), ExactShapley()], ids=repr)
def test_shared_literal_noise_keeps_the_ranking_and_per_query_noise_does_not(explainer):
    clean = xstab.explain(text_model, TEXT, explainer, rng=0)

    def taus(draw):
        noisy = (xstab.ProbabilityPerturber(text_model, 0.5, draw=draw, clip=False, rng=seed) for seed in range(20))
        runs = (xstab.explain(model, TEXT, explainer, label=clean.label, rng=0) for model in noisy)
        return [xstab.discrepancy(clean, run).kendall_tau for run in runs]

    shared = taus("shared")
    assert set(shared) == {1, -1}  # A negative denominator reverses it.
    assert np.mean(shared) > 0.3
    assert np.mean(np.abs(taus("independent"))) < 0.6


@pytest.mark.parametrize(("sampler", "minimum"), [(KernelShap, 17), (SampleShapley, 9), (SurrogateShapley, 17)])
def test_a_budget_below_the_minimum_is_refused_before_any_query(sampler, minimum):
    model = Counted(text_model)
    message = f"{sampler.__name__} needs n_samples of at least {minimum} for 7 features"
    with pytest.raises(ValueError, match=message):
        xstab.explain(model, TEXT, sampler(minimum - 1))
    assert not model.inputs
    with pytest.raises(ValueError, match=message):
        xstab.audit(model, TEXT, sampler(minimum - 1), input_levels=[0.1], output_levels=[], rng=0)
    assert xstab.explain(model, TEXT, sampler(minimum), rng=0).n_queries <= minimum


def test_lime_warns_of_too_few_samples():
    with pytest.warns(xstab.XstabWarning, match="at least 9"):
        assert xstab.explain(text_model, TEXT, Lime(5), rng=0).condition_number == np.inf


@pytest.mark.parametrize(
    ("explainer", "n_words", "message"),
    [
        (ExactShapley(), 21, "at most 20 features"),
        (ExactShapley(), 4000, "at most 20 features"),
        (Lime(), 5001, "limit is 5,000"),
        *((kind(10**12), 40, "at most 2,097,152 masks") for kind in (*SAMPLERS, Lime, SurrogateShapley)),
        *((kind(10**6), 1000, "at most 100,000 masks") for kind in (*SAMPLERS, Lime, SurrogateShapley)),
    ],
)
def test_size_limits_are_refused_before_any_large_allocation(explainer, n_words, message):
    tracemalloc.start()
    try:
        with pytest.raises(ValueError, match=message):
            xstab.explain(text_model, "word " * n_words, explainer)
        assert tracemalloc.get_traced_memory()[1] < 5e6
    finally:
        tracemalloc.stop()
