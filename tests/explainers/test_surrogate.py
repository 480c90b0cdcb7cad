import tracemalloc

import numpy as np
import pytest
import threadpoolctl
from scipy import special, stats

from xstab._utils.compiled import one_thread
from xstab.explainers import gaussian_process, surrogate
from xstab.explainers.design import ExactDesign, all_masks
from xstab.explainers.kernel import KernelShap
from xstab.explainers.surrogate import Pool, SurrogateShapley

D = 11
BITS = 1 << np.arange(D)
EFFECTS = np.random.default_rng(0).normal(size=D)
PAIRS = np.triu(np.random.default_rng(1).normal(size=(D, D)), 1)
NOISE = np.random.default_rng(2).normal(size=2**D)


def pairwise(masks):
    return np.einsum("ij,jk,ik->i", masks - 0.5, PAIRS, masks - 0.5)


def saturating(masks):
    """Like a sentiment model: sure of itself on most masks, with one word that negates another."""
    return special.expit(3 * (masks - 0.5) @ EFFECTS + pairwise(masks) + 4 * masks[:, 0] * masks[:, 1])


def forest(masks):
    return np.mean([masks[:, j] & (masks[:, j + 1] ^ masks[:, j + 3]) for j in range(6)], axis=0)


def rough(masks):
    return special.expit(3 * (masks - 0.5) @ EFFECTS + NOISE[masks @ BITS])


def labels(masks):
    return saturating(masks).round()


def unclipped_noise(masks):
    return saturating(masks) + 0.5 * NOISE[masks @ BITS]


def clipped_noise(masks):
    return unclipped_noise(masks).clip(0, 1)


class Plain:
    """A function of masks, with as much of a game as an estimator uses."""

    def __init__(self, function, d):
        self.function = function
        self.n_features = d
        self.n_masks = 0

    def __call__(self, masks, rows=None):
        self.n_masks += len(masks)
        return self.function(masks)


def smooth(masks):
    return special.expit(masks @ np.linspace(-1, 2, masks.shape[1]) - masks.shape[1] / 4)


def draw(budget, d=D, seed=0, game=smooth):
    return SurrogateShapley(budget).design_for(Plain(game, d), np.random.default_rng(seed))


def solve(game, budget, d=D, seed=0, explainer=SurrogateShapley):
    return explainer(budget).explain(Plain(game, d), np.random.default_rng(seed))


def exact(game):
    return ExactDesign(D).solve(game(all_masks(D))).values


def squared_error(game, budget, n_seeds, explainer=SurrogateShapley):
    runs = [solve(game, budget, seed=seed, explainer=explainer).values for seed in range(n_seeds)]
    return np.square(runs - exact(game)).sum(axis=1).mean()


def distinct(masks):
    return {mask.tobytes() for mask in masks}


@pytest.mark.parametrize(
    ("game", "gain"),
    [(saturating, 10), (forest, 5), (rough, 2), (labels, 1.2), (unclipped_noise, 1), (clipped_noise, 1)],
)
def test_beats_kernel_shap_with_honest_errors(game, gain):
    runs = [solve(game, 150, seed=seed) for seed in range(6)]
    errors = np.array([run.values for run in runs]) - exact(game)
    stderrs = np.array([run.stderr for run in runs])
    assert gain * np.square(errors).sum(axis=1).mean() < squared_error(game, 150, 40, KernelShap)
    assert np.mean(np.abs(errors) <= 1.96 * stderrs) >= 0.92
    assert np.square(stderrs).mean() < 25 * np.square(errors).mean()  # Cautious where the fit is very good.
    np.testing.assert_allclose(errors.sum(axis=1), 0, atol=1e-12)


def test_error_falls_with_the_budget_to_zero():
    errors = [squared_error(rough, budget, 2) for budget in (50, 200, 800)]
    assert errors[0] > 3 * errors[1] > 9 * errors[2]
    estimate = solve(rough, 2**D)
    np.testing.assert_array_equal(estimate.values, exact(rough))
    assert not estimate.stderr.any()


def test_masks_beyond_the_fitted_ones_still_remove_the_error(monkeypatch):
    monkeypatch.setattr(surrogate, "MAX_FITTED_MASKS", 102)
    errors = [squared_error(rough, budget, 2) for budget in (103, 800, 2**D - 1)]
    assert errors[0] > 3 * errors[1] > 300 * errors[2]
    runs = [solve(rough, 800, seed=seed) for seed in range(4)]
    scores = np.array([(run.values - exact(rough)) / run.stderr for run in runs])
    assert 0.3 < scores.std() < 1.2


@pytest.mark.parametrize("budget", [SurrogateShapley.minimum(D), 100])
@pytest.mark.parametrize("interaction", [0, 0.02])
def test_is_exact_on_additive_and_pairwise_games(budget, interaction):
    def game(masks):
        return 0.5 + 0.05 * (masks - 0.5) @ EFFECTS + interaction * pairwise(masks)

    estimate = solve(game, budget)
    np.testing.assert_allclose(estimate.values, exact(game), atol=1e-10)
    assert estimate.stderr.max() < 1e-8


@pytest.mark.parametrize("value", [0.0, 0.3, 1.0, -2.0])
def test_constant_game_scores_zero(value):
    estimate = solve(lambda masks: np.full(len(masks), value), 100)
    assert not estimate.values.any()
    assert not estimate.stderr.any()


@pytest.mark.parametrize(("shift", "scale"), [(0, 1e-30), (1, -1e-9), (0.5, 1e-12), (-3, 1e6)])
def test_extreme_scales_keep_their_relative_accuracy(shift, scale):
    estimate = solve(lambda masks: shift + scale * saturating(masks), 150)
    errors = estimate.values / scale - exact(saturating)
    assert np.abs(errors).max() < 0.05
    assert np.all(np.abs(errors) < 4 * estimate.stderr / abs(scale))


def test_the_other_class_gets_opposite_scores():
    opposite = solve(lambda masks: 1 - rough(masks), 100)
    np.testing.assert_allclose(opposite.values, -solve(rough, 100).values, atol=1e-6)


@pytest.mark.parametrize("game", [saturating, labels, clipped_noise])
def test_solve_is_deterministic_and_smooth(game):
    design = draw(100, game=game)
    values = game(design.masks)
    first, nudged = design.solve(values), design.solve(values + 1e-7 * NOISE[: len(values)].clip(-1, 1))
    np.testing.assert_array_equal(draw(100, game=game).solve(values).values, first.values)
    np.testing.assert_array_equal(design.solve(values).factor, first.factor)
    assert np.all(np.abs(nudged.values - first.values) < 0.02 * first.stderr)
    np.testing.assert_allclose(nudged.stderr, first.stderr, rtol=0.02)


@pytest.mark.parametrize("d", [7, 12, 24])
def test_larger_budgets_extend_smaller_ones_without_repeats(d):
    earlier = set()
    for budget in (63, 125, 250, 700):
        masks = draw(budget, d).masks
        assert len(distinct(masks)) == len(masks)
        assert len(masks) == 2**d or budget - 2 <= len(masks) < budget
        assert earlier <= distinct(masks)
        earlier = distinct(masks)


def test_seeds_draw_different_masks():
    assert len(distinct(draw(200, 14, seed=0).masks) & distinct(draw(200, 14, seed=1).masks)) < 70


@pytest.mark.parametrize("d", [1, 2, 3, 4, 5, 9, 30])
def test_the_minimum_budget_works_and_less_is_refused(d):
    minimum = SurrogateShapley.minimum(d)
    with pytest.raises(ValueError, match=f"SurrogateShapley needs n_samples of at least {minimum} "):
        draw(minimum - 1, d)
    estimate = solve(lambda masks: special.expit(masks @ np.linspace(-1, 2, d)), minimum, d)
    assert estimate.values.sum() == pytest.approx(special.expit(np.linspace(-1, 2, d).sum()) - 0.5)
    assert np.isfinite(estimate.stderr).all()


def test_long_input_beats_kernel_shap_in_bounded_memory():
    d, words = 120, np.arange(D) * 10
    truth = np.zeros(d)
    truth[words] = exact(saturating)
    tracemalloc.start()
    estimate = solve(lambda masks: saturating(masks[:, words]), 600, d)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    plain = solve(lambda masks: saturating(masks[:, words]), 600, d, explainer=KernelShap)
    assert 3 * np.square(estimate.values - truth).sum() < np.square(plain.values - truth).sum()
    assert np.mean(np.abs(estimate.values - truth) <= 1.96 * estimate.stderr) >= 0.9
    assert peak < 200e6


def test_very_long_input_falls_back_on_the_regression():
    d = surrogate.MAX_FEATURES + 1
    np.testing.assert_array_equal(draw(1000, d).masks, KernelShap(1000).design(d, np.random.default_rng(0)).masks)


def test_spread_masks_are_better_conditioned_than_random_ones():
    plain = KernelShap(100).design(20, np.random.default_rng(0))
    spread_out = Pool(SurrogateShapley(100).design(20, np.random.default_rng(0)).masks[2::2])
    assert 1 <= spread_out.condition_number() < plain.condition_number()


def test_masks_chosen_from_the_values_beat_masks_from_the_seed_alone():
    blind = [SurrogateShapley(150).design(D, np.random.default_rng(seed)) for seed in range(12)]
    errors = [design.solve(saturating(design.masks)).values - exact(saturating) for design in blind]
    assert 2 * squared_error(saturating, 150, 12) < np.square(errors).sum(axis=1).mean()
    assert np.abs(errors).max() < 0.05


def test_few_features_that_matter_are_found_with_fewer_masks_than_features():
    d = 80
    words = np.array([3, 20, 41, 77])
    effects = np.array([0.2, -0.1, 0.15, 0.05])
    truth = np.zeros(d)
    truth[words] = effects
    for seed in range(3):
        estimate = solve(lambda masks: 0.3 + masks[:, words] @ effects, d - 1, d, seed)
        assert np.square(estimate.values - truth).sum() < 0.05 * np.square(truth).sum()
        assert np.mean(np.abs(estimate.values - truth) <= 1.96 * estimate.stderr) >= 0.95


def test_a_perturbed_game_is_solved_without_another_fit(monkeypatch):
    def perturbed(masks):
        return special.expit(special.logit(saturating(masks)) + masks[:, 4])

    design = draw(150, game=saturating)
    monkeypatch.setattr(gaussian_process.Kernel, "whitening", None)
    estimate = design.solve(perturbed(design.masks))
    assert np.abs(estimate.values - exact(perturbed)).max() < 0.1 * np.abs(exact(saturating) - exact(perturbed)).max()


def test_the_blas_limit_holds_until_the_last_user_leaves():
    def n_threads():
        return {pool["num_threads"] for pool in threadpoolctl.threadpool_info() if pool["user_api"] == "blas"}

    with threadpoolctl.threadpool_limits(2, "blas"):
        before = n_threads()
        first = one_thread()
        first.__enter__()
        with one_thread():
            first.__exit__(None, None, None)
            assert 1 in n_threads()
        assert n_threads() == before


def test_covariance_with_shapley_values_matches_enumeration():
    masks = all_masks(D)[[1, 77, 1234]]
    expected = np.array([exact(lambda others, x=x: 0.6 ** (others ^ x).sum(axis=1)) for x in masks])
    expected -= expected.mean(axis=1, keepdims=True)
    np.testing.assert_allclose(surrogate._covariance_with_shapley(masks, 0.6), expected, atol=1e-12)


def dense_covariance(kernel, masks):
    centred = masks - 0.5
    distance = (masks[:, None] ^ masks) @ kernel.relevance
    return (
        gaussian_process.OFFSET
        + kernel.additive * (centred * kernel.relevance) @ centred.T
        + kernel.interacting * np.exp(-distance)
        + kernel.noise * np.eye(len(masks))
    )


def test_likelihood_gradient_matches_finite_differences():
    masks, targets, logs = draw(40).masks, NOISE[:38], NOISE[-D - 3 :] - 1

    def log_likelihood(logs):
        covariance = dense_covariance(gaussian_process.Kernel.from_logs(logs), masks)
        return stats.multivariate_normal(cov=covariance).logpdf(targets)

    expected = [(log_likelihood(logs + h) - log_likelihood(logs - h)) / 2e-5 for h in 1e-5 * np.eye(D + 3)]
    gradient, _ = gaussian_process._likelihood_slopes(gaussian_process.Kernel.from_logs(logs), masks, targets)
    np.testing.assert_allclose(gradient, expected, rtol=1e-3, atol=1e-5)


def test_posterior_matches_gaussian_conditioning():
    masks, targets = draw(60).masks, NOISE[:40]
    kernel = gaussian_process.Kernel(np.linspace(0.05, 0.4, D), 0.5, 1.5, 0.1)
    joint = dense_covariance(kernel, masks)
    gain = np.linalg.solve(joint[:40, :40], joint[:40, 40:]).T
    process = gaussian_process.Posterior(kernel, masks[:40])
    points = kernel.embed(masks[40:])
    mean = kernel.between(points, process.points) @ process.precision @ targets
    np.testing.assert_allclose(mean, gain @ targets, atol=1e-4)
    blocks = list(kernel.blocks(points, process.points))
    rough_mean, rough_variance = process.rough_moments(points, targets)
    np.testing.assert_allclose(rough_mean, mean, atol=1e-4)
    np.testing.assert_allclose(rough_variance, np.diag(joint[40:, 40:] - gain @ joint[:40, 40:]), atol=1e-4)
    np.testing.assert_allclose(
        kernel.rough_product(gain.T, points, process.points), gain.T @ joint[40:, :40], atol=1e-4
    )
    deviations = np.hstack([process.deviations(points, blocks, np.random.default_rng(seed)) for seed in range(200)])
    np.testing.assert_allclose(np.cov(deviations), joint[40:, 40:] - gain @ joint[:40, 40:], atol=0.05)

    gain = np.linalg.solve(joint[1:40, 1:40], joint[1:40, 0])
    mean, variance = process.leave_one_out(targets)
    assert mean[0] == pytest.approx(gain @ targets[1:], rel=1e-4)
    assert variance[0] == pytest.approx(joint[0, 0] - gain @ joint[1:40, 0], rel=1e-4)
