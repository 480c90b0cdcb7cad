"""Default verdicts on ordinary models, against changes that can be worked out."""

import numpy as np
import pandas as pd
import pytest
from reviews import TEXTS, drift, quick_audit, sentiment
from scipy.special import expit
from sklearn.compose import make_column_transformer
from sklearn.datasets import load_breast_cancer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler, scale

import xstab
from xstab.audit import jumps

ROWS = np.random.default_rng(0).normal(size=(200, 4))
ORIGIN = np.zeros((1, 4))
SEED_AND_NOISE = {"sources": ["reseed", "input"], "input_levels": [0.02], "output_levels": [], "rng": 0}
SLOPES = np.array([0.04, -0.03, 0.02, 0.01])


def linear(rows):
    return 0.5 + rows @ SLOPES


def audit_rows(model=linear, inputs=ROWS[:12], explainer=None, **options):
    defaults = {"background": ORIGIN, "input_noise": xstab.noise.GaussianNoise(ROWS), "output_levels": [], "rng": 0}
    return xstab.audit(model, inputs, explainer, **defaults | options)


def linear_change(level, inputs=ROWS[:12]):
    """A linear model's scores are slope times value, so noise moves them by slope times noise."""
    return level * np.sqrt(len(inputs) * np.sum((SLOPES * ROWS.std(axis=0)) ** 2) / np.sum((SLOPES * inputs) ** 2))


def confident_and_borderline(model, X):
    order = np.argsort(model.predict_proba(X).max(axis=1))
    return [X.iloc[rows] if isinstance(X, pd.DataFrame) else X[rows] for rows in (order[-8:], order[:8])]


@pytest.fixture(scope="module")
def cancer():
    X, y = load_breast_cancer(return_X_y=True)
    X = scale(X[:, :7])
    return LogisticRegression().fit(X, y), X


@pytest.mark.parametrize("seed", range(2))
def test_a_logistic_regression_is_stable_on_confident_and_on_borderline_rows(cancer, seed):
    model, X = cancer
    for rows in confident_and_borderline(model, X):
        report = xstab.audit(model, rows, background=X[::57], output_levels=[], rng=seed)
        assert (report.blame().verdict[0], report.level) == ("stable", 0.02)
    assert "noise of 2% of each column's spread" in str(report)


def test_a_ripple_in_the_same_model_is_the_models_fault(cancer):
    model, X = cancer

    def rippled(rows):
        return 1 / (1 + np.exp(-model.decision_function(rows) - 1.5 * np.sin(40 * rows).sum(axis=1)))

    borderline = confident_and_borderline(model, X)[1]
    assert xstab.audit(rippled, borderline, background=X[::57], **SEED_AND_NOISE).verdict == "model"


@pytest.mark.parametrize(
    ("columns", "dtype"),
    [(["zone", "plan"], "int64"), (["zone", "plan", "pay"], "category"), (["zone", "plan", "pay", "id"], "float64")],
    ids=str,
)
def test_an_additive_model_is_stable_whatever_the_dtype_of_its_codes(columns, dtype):
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"zone": rng.choice([10, 20, 30], 300), "plan": rng.choice(["a", "b"], 300)})
    X = X.assign(pay=rng.gamma(4, 500, 300), id=np.arange(300))
    y = 1.5 * (X.zone == 20) - (X.plan == "a") + (X.pay - 2000) / 2000 + rng.logistic(size=300) > 0
    X = X[columns].astype({"zone": dtype})
    encoder = make_column_transformer(
        (OneHotEncoder(), ["zone", "plan"]), (StandardScaler(), [name for name in columns if name == "pay"])
    )
    model = make_pipeline(encoder, LogisticRegression()).fit(X, y)
    rows = pd.concat([own[:3] for own in confident_and_borderline(model, X)])
    report = xstab.audit(model, rows, background=X[:30], **SEED_AND_NOISE)
    assert report.verdict == "stable"


def test_a_model_driven_by_an_interaction_of_categories_is_not_cleared_by_an_id_column():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({name: rng.choice(["x", "y"], 60) for name in "abc"}).assign(id=np.arange(60.0))

    def parity(rows):
        return 0.1 + 0.8 * ((rows[["a", "b", "c"]] == "x").sum(axis=1) % 2)

    assert xstab.audit(parity, X[:8], background=X[-20:], **SEED_AND_NOISE).verdict == "model"


def test_columns_that_the_noise_cannot_reach_are_named():
    X = pd.DataFrame(ROWS, columns=list("abcd")).assign(d=1.0)
    report = xstab.audit(lambda rows: linear(rows.to_numpy()), X[:5], background=X[:20], output_levels=[], rng=0)
    assert any("could not perturb “d”" in finding for finding in report.findings)


@pytest.mark.parametrize(("level", "verdict"), [(0.02, "stable"), (0.4, "model")])
def test_the_verdict_is_taken_at_the_level_asked_for(level, verdict):
    report = audit_rows(level=level)
    row = report.blame().iloc[0]
    assert (report.verdict, report.level) == (verdict, level)
    assert row.change_low <= linear_change(level) <= row.change_high


def test_a_noise_that_declares_no_level_is_calibrated():
    report = quick_audit(input_levels=None, output_levels=[])
    assert report.settings.input_levels == xstab.noise.calibrate(sentiment, TEXTS, input_noise=drift, rng=0).input
    assert report.flip_rate <= 0.05
    assert quick_audit(input_levels=[1e-4], level=None, y=[0] * 6).level == report.level


def test_the_radius_is_the_level_at_which_the_change_reaches_the_tolerance():
    truth = 0.1 / linear_change(1)
    reports = [audit_rows(rng=seed, repeats=4) for seed in range(6)]
    assert np.mean([report.radius for report in reports]) == pytest.approx(truth, rel=0.15)
    assert sum(report.radius_interval[0] <= truth <= report.radius_interval[1] for report in reports) >= 5


def test_a_change_at_the_tolerance_is_called_so():
    report = audit_rows(tolerance=linear_change(0.02), repeats=16)
    assert report.verdict == "inconclusive"
    assert "are at the tolerance" in report.headline


def cliff(rows):
    """Noise of 2% pushes a row of ones over the edge in one draw of 40, which then outweighs all other draws."""
    return 0.2 + 0.02 * rows.sum(axis=1) + 0.6 * (rows[:, 0] > 1 + 1.96 * 0.02 * ROWS[:, 0].std())


def audits_of_the_cliff():
    return [audit_rows(cliff, np.ones((1, 4)), label=1, input_levels=[0.02], rng=seed) for seed in range(6)]


def test_a_rare_jump_is_found_and_weighted_by_its_chance():
    truth = np.sqrt(0.025 * 0.6**2 / (4 * 0.02**2))
    reports = audits_of_the_cliff()
    assert {report.verdict for report in reports} == {"model"}
    assert np.sqrt(np.mean([report.blame().change[0] ** 2 for report in reports])) == pytest.approx(truth, rel=0.2)


def test_it_is_the_search_that_finds_a_rare_jump(monkeypatch):
    monkeypatch.setattr(jumps.Sketch, "squared", lambda self, shifts: np.zeros(len(shifts)))
    assert "stable" in [report.verdict for report in audits_of_the_cliff()]


def test_a_rare_jump_of_a_rule_that_needs_every_feature_is_never_called_stable():
    table = np.random.default_rng(0).normal(size=(200, 10))
    limits = np.r_[1 - 1.5 * 0.02 * table[:, 0].std(), np.full(9, 0.5)]

    def all_checks(rows):
        return 0.1 + 0.005 * rows.sum(axis=1) + 0.7 * (rows > limits).all(axis=1)

    options = {"background": np.zeros((1, 10)), "input_noise": xstab.noise.GaussianNoise(table), "label": 1}
    verdicts = [audit_rows(all_checks, np.ones((1, 10)), rng=seed, **options).verdict for seed in range(3)]
    assert "stable" not in verdicts


def jumpy(predict_proba, x, label, rng):
    """Seedless, and far more sensitive to the input than the model is."""
    return SLOPES * x * (1 + 0.8 * np.sin(60 * x))


def test_a_seedless_method_that_moves_far_more_than_the_model_is_blamed():
    report = audit_rows(explainer=jumpy, label=1)
    assert report.verdict == "explainer"
    assert sum(report.shares.values()) == pytest.approx(1)
    assert report.shares["method"] > 0.95
    assert report.shares["model"] == report.model_share
    assert any("Use another method" in finding for finding in report.findings)


def test_a_seedless_method_that_moves_as_the_model_does_is_not_blamed():
    report = audit_rows(explainer=lambda predict_proba, x, label, rng: 7 * SLOPES * x, label=1, level=0.4)
    assert report.verdict == "model"
    assert report.shares == pytest.approx({"sampling": 0, "method": 0, "model": 1})


def test_an_explainer_that_the_noise_cannot_reach_hides_no_other():
    def blind(predict_proba, x, label, rng):
        return np.arange(4.0)

    with pytest.warns(xstab.XstabWarning, match="changed no score at all of blind"):
        report = audit_rows(explainer=[blind, xstab.ExactShapley()], level=0.4)
    assert report.verdict == "model"
    assert report.blame().verdict.tolist() == ["inconclusive", "model"]


def test_the_verdict_is_not_stable_while_an_input_failed():
    def picky(rows):
        if np.isclose(rows[:, :1], ROWS[2:3, 0], atol=1e-9).any():
            raise KeyError("unknown customer")
        return linear(rows)

    with pytest.warns(xstab.XstabWarning, match="Left out after an error"):
        report = audit_rows(picky, ROWS[:10])
    assert report.verdict == "inconclusive"
    assert "Some inputs failed" in report.headline


def test_a_model_that_fails_only_on_noisy_rows_is_told_that_the_noise_made_them():
    def strict(rows):
        if not np.isin(rows[:, 0], [0, *ROWS[:, 0]]).all():
            raise ValueError("unknown code")
        return linear(rows)

    with pytest.raises(ValueError, match="unknown code") as caught:
        audit_rows(strict)
    assert "this noise made the one that it failed on: GaussianNoise" in " ".join(caught.value.__notes__)


def test_a_tolerance_that_no_budget_meets_gets_advice_that_can_be_followed():
    report = quick_audit(tolerance=0.0002, explainer=xstab.Lime(60), input_levels=[1e-6])
    advice = next(finding for finding in report.findings if "would need more samples than it takes" in finding)
    assert report.recommended_n_samples == {}
    assert "Raise the tolerance" in advice


@pytest.mark.parametrize("tolerance", [0.02, 0.002])
def test_a_recommended_budget_is_one_that_the_explainer_takes(tolerance):
    report = quick_audit(tolerance=tolerance, explainer=xstab.Lime(60), input_levels=[1e-6])
    for budget in report.recommended_n_samples.values():
        assert len(xstab.Lime(budget).design(len(TEXTS[0].split()), np.random.default_rng(0)).masks) == budget
    assert report.recommended_n_samples or any("than it takes" in finding for finding in report.findings)


def test_a_billion_repeats_are_refused_before_any_query():
    model = xstab.as_predictor(linear)
    with pytest.raises(ValueError, match="repeats must be at most 10,000"):
        audit_rows(model, repeats=10**9)
    assert model.n_queries == 0


def test_an_input_is_not_called_stable_when_every_feature_was_edited():
    def model(texts):
        return [0.5 + 0.3 * ("excellent" in text) + 0.1 * ("again" in text) for text in texts]

    text = "the food was excellent " * 8 + "| we will come again " * 8
    options = {"split": lambda text: text.split(" | ", 1), "level": 0.3, "rng": 0}
    report = xstab.audit(model, text, **options)
    assert (report.verdict, report.blame().reason[0]) == ("inconclusive", "most features edited")
    assert "lower level" in str(report)


def test_the_advice_on_samples_and_on_the_background_can_be_followed_and_works():
    def audit(n_samples, n_rows, **options):
        model = lambda rows: expit(rows @ (40 * SLOPES) + rows[:, 0] * rows[:, 1])  # noqa: E731
        table = np.random.default_rng(1).normal(size=(n_rows, 4))
        explainer = xstab.explainers.BackgroundShapley(n_samples)
        return audit_rows(model, ROWS[:12], explainer, background=table, input_levels=[0.02], k=2, **options)

    first = audit(60, 100)
    assert first.verdict != "stable"
    (n_samples,) = first.recommended_n_samples.values()
    assert "sources=['reseed', 'input']" in first.headline
    with_these_rows = audit(n_samples, 100, sources=["reseed", "input"])
    assert (with_these_rows.verdict, with_these_rows.untested) == ("stable", ("background", "retraining"))
    assert audit(20_000, audit(20_000, 100).recommended_background_rows).verdict == "stable"


@pytest.mark.parametrize(
    "rule",
    [lambda x: 10 * ((x > 2) & (x < 2.1)), lambda x: 30 * (x > 2)],
    ids=["a narrow band, which moves the scores by 24%", "a tail, which moves them by 17%"],
)
@pytest.mark.parametrize("seed", [1])
def test_a_rare_rule_that_only_the_background_shows_is_not_stable(rule, seed):
    def model(rows):
        return rows @ [1, 0.8, 0.5, 0.3, 0.1] + rule(rows[:, 0])

    background = np.random.default_rng(seed).normal(size=(2000, 5))
    inputs = np.random.default_rng(seed + 50).normal(size=(20, 5))
    options = {"sources": ["reseed", "input"], "input_levels": [0], "output_levels": [0], "repeats": 2}
    report = xstab.audit(
        xstab.as_predictor(model, task="regression"), inputs, background=background, rng=seed, **options
    )
    assert report.sources().set_index("source").loc["input", "change_high"] > 0.1
