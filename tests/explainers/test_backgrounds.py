"""Backgrounds of any size, the default explainer, caps on queries, and regression."""

import re

import numpy as np
import pandas as pd
import pytest
from explainer_cases import TEXT, text_model
from scipy.special import expit
from sklearn.datasets import load_breast_cancer
from sklearn.ensemble import GradientBoostingClassifier, GradientBoostingRegressor
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import scale

import xstab
from xstab.explainers import BackgroundShapley
from xstab.explainers.batch import explain_inputs
from xstab.explainers.design import ExactDesign
from xstab.features import Columns
from xstab.game import Game

D = 8
TABLE = np.random.default_rng(0).normal(size=(400, D))
SLOPES = np.linspace(-1, 1.5, D)
X = np.linspace(1.5, -0.5, D)


def bent(rows):
    return expit(rows @ SLOPES + rows[:, 0] * rows[:, 1] + (rows[:, 2] > 0) * np.abs(rows[:, 3]))


def against(table, weights=None):
    """Every mask against every row, by plain calls."""
    exact = ExactDesign(D)
    values = [np.average(bent(np.where(mask, X, table)), weights=weights) for mask in exact.masks]
    return exact.solve(np.array(values)).values


def explain(explainer=None, table=TABLE, **options):
    return xstab.explain(bent, X, explainer, background=table, label=1, **options)


@pytest.mark.parametrize(
    ("n_rows", "n_queries"), [(400, 1000), (30, 1500), (30, 4000)], ids=["some rows", "by value", "by row"]
)
def test_errors_cover_the_values_against_every_row(n_rows, n_queries):
    table = TABLE[:n_rows]
    runs = [explain(BackgroundShapley(n_queries), table, rng=seed) for seed in range(20)]
    errors = np.array([run.values for run in runs]) - against(table)
    stderr = np.array([run.stderr for run in runs])
    assert np.mean(np.abs(errors) <= 1.96 * stderr) >= 0.92
    assert np.mean(stderr**2) < 2.5 * np.mean(errors**2)
    assert runs[0].baseline + runs[0].values.sum() == pytest.approx(runs[0].prediction)


def test_a_whole_table_beats_twenty_rows_at_equal_queries():
    truth = against(TABLE)
    runs = [explain(max_queries=4000, rng=seed) for seed in range(3)]
    few = np.mean([np.square(against(rows) - truth).sum() for rows in np.split(TABLE[:200], 10)])
    assert 10 * np.mean([np.square(run.values - truth).sum() for run in runs]) < few
    assert max(run.n_queries for run in runs) <= 4000


def test_a_budget_for_every_mask_and_row_is_exact_beyond_a_thousand_rows():
    table = np.random.default_rng(1).normal(size=(1500, 2))
    result = xstab.explain(
        LinearRegression().fit(table, table @ [2, 3]), [1, 1], BackgroundShapley(6000), background=table
    )
    np.testing.assert_allclose(result.values, [2, 3] * (1 - table.mean(axis=0)))
    np.testing.assert_allclose(result.background_stderr, [2, 3] * table.std(axis=0, ddof=1) / np.sqrt(1500))


@pytest.mark.parametrize("n_queries", [250, 500, 1280])
def test_weighted_rows_keep_their_weights(n_queries):
    class Centres(np.ndarray):
        weights = np.array([20.0, 1, 1, 1, 1])

    result = explain(BackgroundShapley(n_queries), TABLE[:5].view(Centres), rng=0)
    assert np.all(np.abs(result.values - against(TABLE[:5], Centres.weights)) <= 3.5 * result.stderr + 1e-12)


def test_columns_of_labels_and_missing_values_are_sampled_too():
    table = pd.DataFrame(TABLE).add_prefix("c").assign(city=np.resize(["Oslo", "Lima", None], 400))
    table.loc[::7, "c0"] = np.nan

    def model(rows):
        return 2 * rows.c0.fillna(5) + 3 * (rows.city == "Oslo")

    row = table.iloc[[3]]
    result = xstab.explain(xstab.as_predictor(model, task="regression"), row, background=table, max_queries=2000, rng=0)
    expected = np.r_[2 * (TABLE[3, 0] - table.c0.fillna(5).mean()), np.zeros(D - 1), 3 * (1 - 134 / 400)]
    np.testing.assert_allclose(result.values, expected, atol=0.05)
    assert not result.values[1:D].any()


@pytest.mark.parametrize("explainer", [xstab.ExactShapley(), xstab.KernelShap(100), BackgroundShapley(2000)], ids=repr)
def test_background_stderr_matches_the_spread_over_other_backgrounds(explainer):
    backgrounds = np.random.default_rng(2).normal(size=(60, 20, D))
    spread = np.std([against(table) for table in backgrounds], axis=0, ddof=1)
    stated = [explain(explainer, table, rng=0).background_stderr for table in backgrounds[:12]]
    np.testing.assert_allclose(np.sqrt(np.mean(np.square(stated), axis=0)), spread, rtol=0.35)


def test_background_stderr_costs_no_query():
    assert explain(xstab.ExactShapley(), TABLE[:20]).n_queries == (2**D - 1) * 20 + 2


@pytest.mark.parametrize(
    "explainer", [None, xstab.KernelShap(), xstab.SampleShapley(), xstab.SurrogateShapley()], ids=repr
)
@pytest.mark.parametrize("n_rows", [3, 400])
def test_max_queries_holds_whatever_the_background(explainer, n_rows):
    asked = []

    def model(rows):
        asked.append(len(rows))
        return bent(rows)

    result = xstab.explain(model, X, explainer, background=TABLE[:n_rows], max_queries=300, rng=0)
    assert 200 < result.n_queries == sum(asked) <= 300


def test_an_explicit_budget_keeps_its_meaning_or_is_refused():
    assert explain(xstab.KernelShap(41), TABLE[:200], rng=0).n_queries == 39 * 200 + 2
    with pytest.raises(ValueError, match="Lower its n_samples"):
        explain(xstab.KernelShap(41), max_queries=1000)
    with pytest.raises(ValueError, match="Raise max_queries"):
        explain(max_queries=20)


@pytest.mark.parametrize("explainer", [xstab.KernelShap(21), xstab.Lime(21), xstab.SampleShapley(21)], ids=repr)
def test_an_average_over_a_huge_table_stops_at_a_thousand_rows(explainer):
    table = np.random.default_rng(3).normal(size=(50_000, D))
    with pytest.warns(xstab.XstabWarning, match="a fixed sample of 1,000"):
        result = explain(explainer, table, rng=0)
    assert result.n_queries <= 21_000
    game = Game(xstab.as_predictor(bent), Columns(X, table), 1)
    np.testing.assert_allclose(explainer.explain(game, xstab._utils.seeds.stream(0)).values, result.values)
    assert game.predictor.n_queries <= 21_000


@pytest.mark.parametrize(("n_rows", "n_queries"), [(20, 2000), (400, 3000)])
def test_an_audit_finds_how_much_the_background_moves_the_scores(n_rows, n_queries):
    options = {"background": TABLE[:n_rows], "input_levels": [0.02], "output_levels": [], "repeats": 2, "rng": 0}
    report = xstab.audit(bent, X, [BackgroundShapley(n_queries), xstab.ExactShapley()], progress=False, **options)
    sources = report.sources()
    sampled, exact = sources.change[sources.source == "background"]
    assert sampled == pytest.approx(exact, rel=0.4)


@pytest.mark.parametrize(
    ("model", "x", "background", "name"),
    [
        (text_model, TEXT, None, "SurrogateShapley()"),
        (bent, X, TABLE[:20], "KernelShap(n_samples=2048)"),
        (bent, X, TABLE, "BackgroundShapley()"),
        (lambda rows: expit(rows.sum(axis=1)), np.ones(12), np.zeros((2, 12)), "BackgroundShapley()"),
    ],
)
def test_the_default_goes_by_the_kind_of_model_and_input(model, x, background, name):
    assert xstab.explain(model, x, background=background, rng=0).explainer == name


def test_the_default_barely_moves_with_the_seed_on_a_saturated_model():
    rows, labels = load_breast_cancer(return_X_y=True)
    rows = scale(rows)
    model = LogisticRegression().fit(rows, labels)
    first, second = (
        np.array([xstab.explain(model, x, background=rows[::29], rng=seed).values for x in rows[::114]])
        for seed in (0, 1)
    )
    assert np.linalg.norm(first - second) < 0.06 * np.linalg.norm(first)  # Shared masks give 0.1 to 0.2.


@pytest.mark.parametrize(
    "explainer", [None, xstab.KernelShap(60), xstab.SampleShapley(60), xstab.SurrogateShapley(60)], ids=repr
)
def test_regression_equals_the_linear_closed_form(explainer):
    model = LinearRegression().fit(TABLE, 1000 * TABLE @ SLOPES + 5000)
    background = TABLE[:10]
    expected = model.coef_ * (X - background.mean(axis=0))
    result = xstab.explain(model, X, explainer, background=background, rng=0)
    certificate = xstab.certify(model, X, explainer, background=background, k=2, rng=0)
    np.testing.assert_allclose(result.values, expected)
    np.testing.assert_allclose(
        result.background_stderr, np.abs(model.coef_) * background.std(axis=0, ddof=1) / np.sqrt(10)
    )
    assert result.prediction == pytest.approx(model.predict([X])[0])
    assert result.baseline == pytest.approx(model.predict(background).mean())
    assert certificate.certain == tuple(np.argsort(-expected)[:2])
    assert "class" not in repr(result) + repr(certificate)
    assert "hold for this background of 10 rows" in repr(certificate)


def test_a_certificate_holds_for_the_whole_table():
    top = set(np.argsort(-against(TABLE))[:3].tolist())
    results = [xstab.certify(bent, X, background=TABLE, k=3, label=1, max_queries=6000, rng=seed) for seed in range(5)]
    for result in results:
        assert set(result.certain) <= top <= {*result.certain, *result.undecided}
        assert result.n_queries <= 6000
        assert result.n_background == len(TABLE)
    assert sum(len(result.certain) for result in results) >= 8


def test_masks_of_large_inputs_are_built_a_few_at_a_time():
    sizes = []

    class Large(Columns):
        cells_per_input = 10**6

        def build(self, masks):
            sizes.append(len(masks))
            return super().build(masks)

    Game(xstab.as_predictor(bent), Large(X, TABLE[:1]), 1)(ExactDesign(D).masks)
    assert max(sizes) == 2


@pytest.mark.parametrize(("usual", "rare"), [(0.0, 1.0), (1.0, np.nan), (False, True), ("own", "none")], ids=str)
def test_rows_with_a_rare_value_are_not_missed(usual, rare):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"size": rng.normal(size=5000), "flag": [usual] * 4997 + [rare] * 3})
    table[["a", "b", "c"]] = rng.normal(size=(5000, 3))
    model = xstab.as_predictor(lambda rows: rows["size"] + 500.0 * (rows.flag != usual), task="regression")
    for seed in range(3):
        result = xstab.explain(model, table.iloc[0], background=table, max_queries=1000, rng=seed)
        assert result.values[1] == pytest.approx(-500 * 3 / 5000, rel=0.1)


def relative_change(first, second):
    return np.linalg.norm(first.values - second.values) / np.linalg.norm(first.values)


@pytest.mark.parametrize("d", [8, 30, 201])
def test_a_logistic_regression_of_any_width_takes_few_queries(d):
    rng = np.random.default_rng(d)
    table = rng.normal(size=(2000, d))
    slopes = rng.normal(size=d) * 4 / np.sqrt(d)
    runs = [xstab.explain(lambda rows: expit(rows @ slopes), table[0], background=table, rng=seed) for seed in (0, 1)]
    assert relative_change(*runs) < 0.06
    assert runs[0].n_queries < 12_000 + 100 * d


def test_the_default_samples_until_it_is_precise_and_a_cap_stops_it():
    truth = against(TABLE)
    runs = [explain(rng=seed) for seed in range(6)]
    error = np.sqrt(np.mean([np.square(run.values - truth).sum() for run in runs]))
    assert error < 0.04 * np.linalg.norm(truth)
    assert min(run.n_queries for run in runs) > 6000 >= explain(max_queries=6000, rng=0).n_queries
    assert explain(max_queries=50_000, rng=0).n_queries == runs[0].n_queries


@pytest.mark.parametrize("n_rows", [20, 400])
def test_columns_that_the_model_ignores_score_exactly_zero(n_rows):
    table = np.c_[TABLE, np.random.default_rng(1).normal(size=(400, 6))][:n_rows]
    for seed in range(3):
        result = xstab.explain(lambda rows: bent(rows[:, :D]), np.r_[X, np.ones(6)], background=table, rng=seed)
        assert result.values[:D].all()
        assert not result.values[D:].any()
        assert result.baseline + result.values.sum() == pytest.approx(result.prediction)


def test_a_long_text_under_a_cheap_model_barely_moves_with_the_seed():
    rng = np.random.default_rng(0)
    words = np.array([f"w{i}" for i in range(150)])
    picks = rng.integers(150, size=(300, 60))
    texts = [" ".join(words[row]) for row in picks]
    model = make_pipeline(TfidfVectorizer(), LogisticRegression(C=30)).fit(texts, picks.mean(axis=1) > 74.5)
    assert relative_change(*(xstab.explain(model, texts[0], rng=seed) for seed in (0, 1))) < 0.06


@pytest.mark.parametrize(("jump", "max_queries"), [(1, 2000), (1, None), (300, None)])
def test_a_rare_combination_of_ordinary_values_is_within_the_errors(jump, max_queries):
    table = np.random.default_rng(4).random((20_000, 6))

    def rare(rows):
        return jump * (rows[:, 1:4] > 0.93).all(axis=1)

    model = xstab.as_predictor(lambda rows: rows[:, 0] + rare(rows), task="regression")
    # The row holds none of the three values, so each undoes the jump alike.
    truth = -rare(table).mean() / 3
    for seed in range(2):
        result = xstab.explain(model, np.full(6, 0.1), background=table, max_queries=max_queries, rng=seed)
        assert np.all(np.abs(result.values[1:4] - truth) <= 3 * result.stderr[1:4] + 1e-12)


@pytest.mark.filterwarnings("ignore:background has")
@pytest.mark.parametrize("explainer", [xstab.KernelShap(), xstab.ExactShapley()], ids=repr)
def test_an_average_over_a_sample_of_the_rows_is_not_shown_as_exact(explainer):
    model = xstab.as_predictor(lambda rows: rows.sum(axis=1), task="regression")
    truth = np.array([1, 1.001, 0, -1])
    errors = []
    for seed in range(25):
        table = np.random.default_rng(seed).normal(size=(5000, 4))
        x = table.mean(axis=0) + truth
        result = xstab.explain(model, x, explainer, background=table)
        errors += list((result.values - truth) / result.stderr)
    assert 0.7 < np.sqrt(np.mean(np.square(errors))) < 1.15
    certificate = xstab.certify(model, x, explainer, background=table, k=1)
    assert (certificate.certain, set(certificate.undecided)) == ((), {0, 1})
    assert "Leave the explainer out" in certificate.advice
    assert xstab.certify(model, x, background=table, k=1, rng=0).certain == (1,)


def test_a_tree_model_gets_tree_shap_in_explain_and_certify():
    model = GradientBoostingClassifier(n_estimators=10, random_state=0).fit(TABLE, bent(TABLE) > 0.5)
    margin = xstab.as_predictor(lambda rows: model.decision_function(rows), task="regression")
    truth = xstab.explain(margin, X, xstab.ExactShapley(), background=TABLE[:30]).values
    result = xstab.explain(model, X, background=TABLE[:30], label=1)
    assert (result.explainer, result.scale) == ("TreeShap()", "log-odds")
    np.testing.assert_allclose(result.values, truth, atol=1e-6)
    certificate = xstab.certify(model, X, background=TABLE[:30], label=1, k=2, by="magnitude")
    assert certificate.certain == tuple(np.argsort(-np.abs(truth))[:2])
    assert "in log-odds" in repr(certificate)


def test_constant_trees_are_said_to_be_so():
    model = GradientBoostingRegressor(n_estimators=2).fit(TABLE, np.ones(len(TABLE)))
    with pytest.warns(xstab.XstabWarning, match="output is constant"):
        xstab.explain(model, X, background=TABLE[:10])


def test_trees_that_are_more_than_a_sum_get_a_method_that_is_right():
    model = GradientBoostingRegressor(n_estimators=5, init=LinearRegression()).fit(TABLE, 1e6 + TABLE @ SLOPES)
    result = xstab.explain(model, X, background=TABLE[:10])
    np.testing.assert_allclose(result.values, SLOPES * (X - TABLE[:10].mean(axis=0)), atol=0.02)  # It works in float32.


@pytest.mark.parametrize("explainer", [None, xstab.KernelShap(), xstab.SampleShapley()], ids=repr)
def test_a_cap_that_is_too_low_names_one_that_works(explainer):
    with pytest.raises(ValueError, match="Raise max_queries by at least") as refusal:
        explain(explainer, max_queries=20)
    more = int(re.findall(r"\d+", str(refusal.value))[-1])
    assert explain(explainer, max_queries=20 + more, rng=0).n_queries <= 20 + more


@pytest.mark.parametrize("n_rows", [1, 30])
@pytest.mark.parametrize(
    "explainer", [xstab.KernelShap(60), xstab.Lime(60), xstab.ExactShapley(), BackgroundShapley(200), None], ids=repr
)
def test_inputs_explained_together_equal_those_explained_alone(explainer, n_rows):
    def model(rows):
        return np.c_[1 - bent(rows), bent(rows)]

    rows = TABLE[100:106]
    labels = [None, 0, 1, None, None, 1]
    inputs = [Columns(x, TABLE[:n_rows]) for x in rows]
    together = explain_inputs(xstab.as_predictor(model), inputs, explainer, labels, 3)
    for x, label, result in zip(rows, labels, together, strict=True):
        alone = xstab.explain(model, x, explainer, background=TABLE[:n_rows], label=label, rng=3)
        assert (result.label, result.explainer) == (alone.label, alone.explainer)
        for name in ("values", "stderr", "baseline", "prediction", "background_stderr"):
            np.testing.assert_allclose(getattr(result, name), getattr(alone, name), atol=1e-12)


def test_the_noise_of_a_random_model_is_not_left_out_of_the_errors():
    rng = np.random.default_rng(0)

    sampled = xstab.as_predictor(lambda rows: (rng.random(len(rows)) < bent(rows)).astype(float))
    sampled.is_random = True
    runs = [
        xstab.explain(sampled, X, BackgroundShapley(6000), background=TABLE, label=1, rng=seed) for seed in range(8)
    ]
    errors = np.array([run.values for run in runs]) - against(TABLE)
    assert np.mean(np.abs(errors) <= 1.96 * np.array([run.stderr for run in runs])) > 0.88
    options = {"explainer": xstab.ExactShapley(), "background": TABLE[:5], "label": 1}
    assert np.isnan(xstab.explain(sampled, X, **options).stderr).all()
    certificate = xstab.certify(sampled, X, k=2, **options)
    assert not certificate.certain
    assert "The model is random" in certificate.advice
