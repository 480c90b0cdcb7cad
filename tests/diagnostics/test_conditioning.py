import numpy as np
import pytest
from reviews import TEXTS, Counting, sentiment
from scipy import stats

import xstab
from xstab import conditioning


def test_table_4_of_the_paper():
    kappa = conditioning.simulate(20, rng=0).kappa
    assert kappa.between(5, 7).all()
    assert stats.binomtest(int((kappa < 6).sum()), 500, 392 / 500).pvalue > 0.05


def test_limes_own_sampler_crosses_the_limit_between_40_and_50_words():
    runs = conditioning.simulate((20, 40, 50, 250), sampler="lime", weighting="lime", runs=60, rng=0)
    assert runs.groupby("length").kappa.median().tolist() == pytest.approx([13, 28, 36, np.inf], rel=0.1)


def test_an_explanations_kappa_is_that_of_the_masks_which_the_model_saw():
    words, model = [f"{'w' * (i + 1)}" for i in range(30)], Counting()
    explanation = xstab.explain(model, " ".join(words), xstab.Lime(25 * 4), rng=3)
    design = xstab.Lime(100).design(30, xstab._utils.seeds.stream(3))
    assert {tuple(np.isin(words, text.split())) for text in model.seen} == set(map(tuple, design.masks))
    weights = np.exp(-((100 * (1 - np.sqrt(design.masks.mean(axis=1)))) ** 2) / (2 * 25**2))
    centred = design.masks - np.average(design.masks, axis=0, weights=weights)
    expected = np.linalg.cond(np.sqrt(weights)[:, None] * centred)
    assert conditioning.condition_number(explanation) == pytest.approx(expected)


def test_an_exact_explanation_has_no_system():
    with pytest.raises(ValueError, match="no linear system"):
        conditioning.condition_number(xstab.explain(sentiment, TEXTS[0], xstab.ExactShapley()))


def test_a_sampler_and_a_weighting_may_be_functions():
    runs = conditioning.simulate(3, 3, sampler=lambda d, n, rng: np.eye(3), weighting=lambda m: np.arange(1, 4), runs=2)
    assert runs.kappa.tolist() == pytest.approx([3, 3])


def test_the_plot_names_each_length_and_the_singular_runs():
    ax = conditioning.plot(conditioning.simulate((20, 250), runs=10, rng=0))
    assert [text.get_text() for text in ax.get_legend().texts] == ["20 words", "250 words (100% singular)"]
