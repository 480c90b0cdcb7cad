from itertools import permutations

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import xstab
from xstab.diagnostics.faithfulness import faithfulness, for_audit
from xstab.diagnostics.faithfulness.curves import beam_bounds, exact_bounds
from xstab.explainers.design import all_masks
from xstab.features import FeatureSpace, Groups
from xstab.game import Game

WEIGHTS = {"great": 0.3, "warm": 0.1, "slow": -0.15, "film": 0.0}
TEXT = "slow warm great film"
TRUTH = [-0.15, 0.1, 0.3, 0.0]


def additive(texts):
    return [0.5 + sum(WEIGHTS[word] for word in text.split()) for text in texts]


def tangled(n_features, seed=0):
    """A model with interactions, for a row of ones against a row of zeros."""
    rng = np.random.default_rng(seed)
    weights = rng.normal(size=n_features)
    pairs = rng.normal(size=(n_features, n_features)) / n_features
    return lambda rows: expit(rows @ weights + np.einsum("ij,jk,ik->i", rows, pairs, rows))


def on_ones(model, scores, **options):
    n_features = len(scores)
    return faithfulness(model, np.ones(n_features), scores, background=np.zeros((1, n_features)), label=1, **options)


def plain_aopc(model, order):
    row = np.ones((1, len(order)))
    whole = model(row)[0]
    drops = []
    for feature in order:
        row[0, feature] = 0
        drops.append(whole - model(row)[0])
    return np.mean(drops)


def test_the_measures_equal_a_hand_calculation():
    result = faithfulness(additive, TEXT, [0.0, 0.3, 0.1, -0.1], k=1, rng=0)
    # The order is warm, great, slow, film, and the drops are 0.1, 0.4, 0.25, 0.25.
    assert result.comprehensiveness == pytest.approx(0.1)
    assert result.sufficiency == pytest.approx(0.75 - 0.6)
    assert result.aopc == pytest.approx(0.25)
    least, greatest = (-0.15 - 0.15 - 0.05 + 0.25) / 4, (0.3 + 0.4 + 0.4 + 0.25) / 4
    assert result.aopc_bounds == pytest.approx((least, greatest))
    assert result.normalized_aopc == pytest.approx((0.25 - least) / (greatest - least))
    errors = np.array([0.15, 0.2, -0.2, -0.1])
    assert result.infidelity == pytest.approx((errors @ errors + errors.sum() ** 2) / 4)


def test_the_true_scores_are_perfect():
    result = faithfulness(additive, TEXT, TRUTH, rng=0)
    assert (result.normalized_aopc, result.beats_random, result.k) == (pytest.approx(1), 1, 4)
    assert result.infidelity == pytest.approx(0)


def test_random_is_the_mean_over_all_shuffles_and_the_bounds_their_extremes():
    model = tangled(4)
    scores = np.array([0.3, -0.1, 0.2, 0.05])
    shuffles = [on_ones(model, np.array(shuffled), k=2, rng=0) for shuffled in permutations(scores)]
    result = shuffles[0]
    for name, value in vars(result.random).items():
        assert value == pytest.approx(np.mean([getattr(shuffle, name) for shuffle in shuffles])), name
    areas = [plain_aopc(model, order) for order in permutations(range(4))]
    assert result.aopc_bounds == pytest.approx((min(areas), max(areas)))


def test_a_long_input_has_its_exact_curve_and_nearly_the_exact_rest():
    model = tangled(13)
    scores = xstab.explain(model, np.ones(13), xstab.ExactShapley(), background=np.zeros((1, 13)), label=1).values
    sampled, exact = (on_ones(model, scores, max_masks=masks, rng=0) for masks in (None, 2**13))
    assert (sampled.exact, exact.exact) == (False, True)
    assert sampled.n_queries <= 4096
    assert sampled.aopc == pytest.approx(plain_aopc(model, np.argsort(-scores)))
    assert sampled.normalized_aopc == pytest.approx(exact.normalized_aopc, abs=0.01)
    assert sampled.random.aopc == pytest.approx(exact.random.aopc, abs=0.03)
    assert sampled.infidelity == pytest.approx(exact.infidelity, rel=0.2)


@pytest.mark.parametrize("seed", range(4))
def test_beam_search_is_within_five_percent_of_the_exact_bounds(seed):
    model = tangled(13, seed)
    exact = exact_bounds(model(all_masks(13) * 1.0))
    beam = beam_bounds(lambda masks: model(masks * 1.0), 13, 2048)
    assert exact.least - 1e-12 <= beam.least < beam.greatest <= exact.greatest + 1e-12
    assert beam == pytest.approx(exact, rel=0.05)


def test_hundreds_of_features_stay_within_the_budget():
    weights = np.random.default_rng(0).normal(size=400) / 400
    short = on_ones(lambda rows: 0.5 + rows @ weights, weights, rng=0)
    assert short.n_queries <= 4096
    assert np.isnan(short.normalized_aopc)
    assert "max_masks of at least 4,800" in repr(short)
    assert short.aopc == pytest.approx(np.cumsum(np.sort(weights)[::-1]).mean(), rel=1e-3)
    assert on_ones(lambda rows: 0.5 + rows @ weights, -weights, max_masks=4800, rng=0).normalized_aopc < 1e-3


def test_infidelity_equals_captums_on_the_same_perturbations():
    torch = pytest.importorskip("torch")
    metrics = pytest.importorskip("captum.metrics")
    model = tangled(14)
    rng = np.random.default_rng(1)
    x, baseline, scores = rng.normal(size=(3, 14))
    result = faithfulness(model, x, scores, background=baseline[None], label=1, rng=0)

    def perturb(inputs):
        return torch.tensor(~result.masks * 1.0), torch.tensor(np.where(result.masks, x, baseline))

    theirs = metrics.infidelity(
        lambda rows: torch.tensor(model(rows.numpy())),
        perturb,
        torch.tensor(x[None]),
        torch.tensor(scores[None]),
        n_perturb_samples=len(result.masks),
    )
    assert result.infidelity == pytest.approx(float(theirs), rel=1e-9)


def test_ties_do_not_borrow_the_order_of_the_words():
    result = faithfulness(additive, "great warm film slow", [1, 1, 1, 1], rng=0)
    assert result.aopc == pytest.approx(result.random.aopc)


@pytest.mark.parametrize(
    "explanation",
    [
        dict(zip(TEXT.split(), TRUTH, strict=True)),
        [("great", 0.3), ("slow", -0.15), ("warm", 0.1)],
        pd.Series(TRUTH, index=TEXT.split()).sort_index(),
    ],
)
def test_any_form_of_explanation_is_read(explanation):
    assert faithfulness(additive, TEXT, explanation, rng=0).infidelity == pytest.approx(0)


def test_the_class_is_the_one_that_the_explanation_states():
    explanation = xstab.explain(additive, TEXT, label=0)
    result = faithfulness(additive, TEXT, explanation, rng=0)
    assert (result.target, result.normalized_aopc) == ("one minus the score", pytest.approx(1))
    with pytest.raises(ValueError, match="different classes"):
        faithfulness(additive, TEXT, explanation, label=1)


def test_a_regression_on_groups_with_the_row_in_another_order_than_the_background():
    model = xstab.as_predictor(lambda frame: 100 * frame["a"] + 10 * frame["b"] + frame["c"], task="regression")
    background = pd.DataFrame({"a": [0.0, 0.0], "b": [-1.0, 1.0], "c": [0.0, 0.0]})
    row = pd.Series({"c": 1.0, "a": 1.0, "b": 1.0})
    for explanation in ([1, 100, 10], xstab.explain(model, row, background=background)):
        result = faithfulness(model, row, explanation, background=background, k=1, rng=0)
        assert (result.comprehensiveness, result.sufficiency, result.infidelity) == pytest.approx((100, 11, 0))
        assert "class" not in repr(result)
    grouped = faithfulness(model, row, {"ab": 110, "c": 1}, background=background, features=Groups({"ab": ["a", "b"]}))
    assert grouped.aopc == pytest.approx(110.5)


def test_an_order_that_cannot_matter_is_said_to():
    result = faithfulness(additive, "great", [0.3], rng=0)
    assert np.isnan([result.normalized_aopc, result.beats_random]).all()
    assert "makes no difference" in repr(result)


def test_the_views_show_the_numbers_and_keep_text_as_text():
    model = xstab.as_predictor(additive, class_names=["no", "<b>yes</b>"])
    result = faithfulness(model, TEXT, TRUTH, k=1, rng=0)
    assert "&lt;b&gt;yes" in result._repr_html_()
    assert "favours explainers that remove features" in result._repr_html_()
    assert result.plot().lines[0].get_ydata() == pytest.approx([0, 0.3, 0.4, 0.4, 0.25])


@pytest.mark.parametrize(
    ("options", "message"), [({"k": 0}, "k must be"), ({"max_masks": 3}, "max_masks must be"), ({}, "background=")]
)
def test_bad_arguments_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        faithfulness(tangled(3), np.ones(3), [1, 2, 3], **options)


def row_game(model, n_features, background=None):
    background = np.zeros((1, n_features)) if background is None else background
    return Game(xstab.as_predictor(model), FeatureSpace(background).of(np.ones(n_features)), 1)


def test_an_audits_figures_are_the_full_ones_where_its_masks_reach():
    model = tangled(8)
    scores = np.random.default_rng(0).normal(size=8)
    sketch = for_audit(row_game(model, 8), scores[None], 3, np.random.default_rng(0), 200)
    full = on_ones(model, scores, k=3)
    for name in ("comprehensiveness", "sufficiency", "aopc"):
        assert sketch[name] == pytest.approx([getattr(full, name)])
    assert sketch["faithfulness"] == pytest.approx([full.aopc - on_ones(model, -scores).aopc])


@pytest.mark.parametrize(("n_features", "n_rows"), [(3, 1), (30, 1), (30, 500)])
def test_an_explainers_figures_are_cheap_and_do_not_depend_on_the_others(n_features, n_rows):
    rng = np.random.default_rng(0)
    scores = rng.normal(size=(3, n_features)).round()  # With ties.
    game = row_game(tangled(n_features), n_features, rng.normal(size=(n_rows, n_features)))
    alone = for_audit(game, scores[2:], 5, np.random.default_rng(1), 40)
    assert game.predictor.n_queries <= 40 * min(n_rows, 8)
    together = for_audit(game, scores, 5, np.random.default_rng(1), 40)
    for name, values in alone.items():
        assert together[name][2] == pytest.approx(values[0], abs=1e-12), name


def test_random_rankings_score_chance_even_on_few_masks():
    rng = np.random.default_rng(0)
    game = row_game(tangled(20), 20)
    sketches = pd.DataFrame([for_audit(game, rng.normal(size=(1, 20)), 5, rng, 40) for _ in range(300)]).map(np.sum)
    assert sketches["beats_random"].mean() == pytest.approx(0.5, abs=0.06)
    for excess in (sketches["faithfulness"], sketches["aopc"] - sketches["random_aopc"]):
        assert abs(excess.mean()) < 3 * excess.sem()
