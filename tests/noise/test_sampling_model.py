"""A model that samples its answer, with a local stand-in for a hosted language model."""

import numpy as np
import pytest
from scipy.special import expit

import xstab
from xstab import XstabWarning, as_predictor
from xstab.features import feature_space
from xstab.noise.probes import look_for_sampling

WEIGHTS = {"superb": 9, "good": 2, "dull": -2.5, "bad": -3, "not": -1, "fun": 1.5}
TEXTS = ["superb good fun", "a dull plot but good acting", "not bad and fun too", "the film is good"]
QUICK = {"level": 0.02, "input_levels": [0.02], "output_levels": [], "repeats": 4, "progress": False, "rng": 0}
pytestmark = pytest.mark.filterwarnings("ignore:The model is random")


def chance(texts):
    return expit(np.array([sum(WEIGHTS.get(word, 0.1) for word in text.split()) for text in texts]))


def voting(n_votes, seed=0, finish=np.asarray):
    rng = np.random.default_rng(seed)
    return lambda texts: finish(rng.binomial(n_votes, chance(texts)) / n_votes)


def is_noticed(function):
    model = as_predictor(function)
    look_for_sampling(model, [feature_space().of(text) for text in TEXTS])
    return model.is_random


ANSWERS = {
    "a label": (1, np.asarray),
    "a smoothed label": (1, lambda label: 0.0007 + 0.9986 * label),
    "a clipped label": (1, lambda label: label.clip(1e-6, 1 - 1e-6)),
    "five votes": (5, lambda share: (0.1 + 0.8 * share).astype(np.float32)),
    "a thousand votes": (1000, np.asarray),
}


@pytest.mark.parametrize(("n_votes", "finish"), ANSWERS.values(), ids=ANSWERS)
def test_sampling_is_noticed_even_if_the_model_is_sure_of_the_first_input(n_votes, finish):
    assert all(is_noticed(voting(n_votes, seed, finish)) for seed in range(40))


@pytest.mark.parametrize(
    "function",
    [chance, lambda texts: chance(texts).round(), lambda texts: 0.9 * chance(texts).round(2) + 0.02 * (len(texts) > 1)],
    ids=["probabilities", "labels", "rounding that depends on the batch"],
)
def test_a_steady_model_is_not_called_random(function):
    assert not is_noticed(function)


def test_explain_notices_sampled_labels_and_does_not_take_them_for_predict():
    for seed in range(10):
        with pytest.warns(XstabWarning) as caught:
            xstab.explain(voting(1, seed), TEXTS[1], xstab.ExactShapley())
        assert [str(warning.message)[:19] for warning in caught] == ["The model is random"]


def test_a_model_declared_random_stays_so_when_wrapped_again():
    model = as_predictor(voting(1))
    model.is_random = True
    assert len(set(as_predictor(model, batch_size=8)(["not"] * 50)[:, 1])) == 2


@pytest.mark.parametrize("n_votes", [1, 10])
@pytest.mark.parametrize("seed", range(3))
def test_exact_values_get_no_blame_for_the_models_randomness(n_votes, seed):
    report = xstab.audit(voting(n_votes, seed), TEXTS, xstab.ExactShapley(), label=1, **QUICK)
    figures = report.sources().set_index("source")
    assert figures.change_low["reseed"] < 0.1 < figures.change["model sampling"]
    assert report.recommended_n_samples == {}
    assert report.verdict in ("model sampling", "inconclusive")
    assert "model sampling" in report.headline


def test_the_change_is_that_of_a_plain_loop():
    model = as_predictor(voting(10))
    model.is_random = True
    texts = TEXTS * 5
    first, second = (
        np.concatenate([xstab.explain(model, text, xstab.ExactShapley(), label=1).values for text in texts * 4])
        for _ in range(2)
    )
    changes = xstab.audit(model, texts, xstab.ExactShapley(), label=1, **QUICK).sources().set_index("source").change
    assert changes["model sampling"] == pytest.approx(np.linalg.norm(first - second) / np.linalg.norm(first), rel=0.2)


def test_a_starved_explainer_is_still_blamed_beside_a_model_that_samples():
    noisy, steady = (xstab.audit(model, TEXTS, xstab.SampleShapley(8), **QUICK) for model in (voting(2000), chance))
    assert noisy.shares["sampling"] == pytest.approx(steady.shares["sampling"], abs=0.15)
    assert noisy.recommended_n_samples
    assert noisy.blame().reseed_change[0] == pytest.approx(steady.blame().reseed_change[0], rel=0.15)
