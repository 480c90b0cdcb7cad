import random

import numpy as np
import pandas as pd
import pytest
from reviews import TEXTS, Counting, assert_same, drift, quick_audit, sentiment
from scipy import stats
from sklearn.compose import ColumnTransformer
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import xstab
from xstab.audit import workers
from xstab.explainers.linear import LinearShap


def rows(report, source, **options):
    frame = report.to_frame(**options)
    return frame[frame.source == source]


def test_the_table_has_a_row_for_each_explainer_source_and_level():
    frame = quick_audit(explainer=[xstab.Lime(60), xstab.KernelShap(40)]).to_frame()
    outputs = [(f"output ({draw})", level) for draw in ("independent", "shared") for level in (0, 0.01)]
    conditions = [("reseed", 0), ("input", 0), ("input", 0.1), *outputs]
    expected = [(name, *one) for name in ("Lime(n_samples=60)", "KernelShap(n_samples=40)") for one in conditions]
    assert list(frame[["explainer", "source", "level"]].itertuples(index=False, name=None)) == expected
    assert (frame.kendall_tau[(frame.level == 0) & (frame.source != "reseed")] == 1).all()


def test_the_table_holds_the_measures_of_the_stored_scores():
    report = quick_audit()
    noisy = [
        np.mean([stats.kendalltau(r.clean[0, s], r.perturbed["input", 0.1][0, s])[0] for s in (0, 1)])
        for r in report.records
    ]
    reseeded = [stats.kendalltau(*r.clean[0])[0] for r in report.records]
    assert rows(report, "input").kendall_tau.iloc[1] == pytest.approx(np.mean(noisy))
    assert rows(report, "reseed", by_input=True).kendall_tau.tolist() == pytest.approx(reseeded)


def test_intervals_are_a_bootstrap_over_inputs():
    report = quick_audit(inputs=TEXTS * 5)
    expected = stats.bootstrap([rows(report, "reseed", by_input=True).kendall_tau], np.mean, method="percentile")
    row = rows(report, "reseed").iloc[0]
    assert (row.kendall_tau_low, row.kendall_tau_high) == pytest.approx(expected.confidence_interval, abs=0.015)


def test_clean_and_perturbed_runs_share_masks():
    report = quick_audit(input_levels=[1e-9], output_levels=[1e-18])
    frame = report.to_frame().set_index("source")
    assert frame.kendall_tau["reseed"] < 0.9
    assert frame.kendall_tau.drop("reseed").tolist() == pytest.approx([1, 1, 1])


def test_shared_literal_output_noise_keeps_the_ranking_and_per_query_noise_does_not():
    report = quick_audit(output_levels=[0.04], clip=False)
    assert rows(report, "output (shared)").kendall_tau.item() == pytest.approx(1)
    assert rows(report, "output (independent)").kendall_tau.item() < 0.8


def test_an_exact_explainer_has_no_reseeding_error():
    report = quick_audit(explainer=xstab.ExactShapley(), input_levels=[0.3])
    assert (report.verdict, report.model_share) == ("model", 1)
    assert rows(report, "reseed").kendall_tau.item() == pytest.approx(1)


@pytest.mark.parametrize("explainer", [xstab.Lime(60), xstab.LimeAdapter(60)], ids=repr)
def test_output_noise_costs_no_query(explainer):
    pytest.importorskip("lime")
    plain, swept = Counting(), Counting()
    quick_audit(plain, TEXTS[:2], explainer, output_levels=[])
    quick_audit(swept, TEXTS[:2], explainer, output_levels=[0.01, 0.1, 1])
    assert len(swept.seen) == len(plain.seen)


def test_explainers_seeds_and_levels_share_queries():
    model = Counting()
    explainers = [xstab.Lime(100), xstab.SampleShapley(60), xstab.ExactShapley()]
    report = quick_audit(model, "good fun but far too long", explainers, repeats=6, input_levels=[0.1, 0.2])
    assert report.n_queries == len(model.seen) == 2**6 + 3  # The checks of the model ask for a few twice.


def test_a_seed_fixes_every_number_and_global_state_is_left_alone():
    before = random.getstate(), np.random.get_state()[1].tolist(), np.random.get_state()[2]
    assert_same(quick_audit(), quick_audit(xstab.as_predictor(sentiment, batch_size=7)))
    assert quick_audit().model_share != quick_audit(rng=1).model_share
    assert before == (random.getstate(), np.random.get_state()[1].tolist(), np.random.get_state()[2])


def test_adding_an_explainer_or_a_level_changes_no_other_number():
    more = quick_audit(explainer=[xstab.Lime(60), xstab.KernelShap(40)], input_levels=[0, 0.1, 0.2]).to_frame()
    plain = quick_audit().to_frame()
    assert plain.merge(more, on=["explainer", "source", "level"]).eval("kendall_tau_x == kendall_tau_y").sum() == 7


@pytest.mark.parametrize("kind", [tuple, np.array, iter, lambda texts: pd.Series(texts, index=list("fedcba"))])
def test_inputs_may_come_in_any_container(kind):
    assert_same(quick_audit(inputs=kind(TEXTS)), quick_audit())


def test_the_class_is_held_and_flips_are_counted():
    def model(texts):
        return [0.31 + 0.2 * ("good" in text) for text in texts]

    def lower(model, x, level, rng):
        return (lambda texts: model(texts)[:, 1] * (1 - level)), x

    report = quick_audit(model, "a good film", xstab.ExactShapley(), input_noise=lower, input_levels=[0.05], y=[1])
    assert any("in 100% of cases. A lower level=" in finding for finding in report.findings)
    row = rows(report, "input").iloc[0]
    assert (row.flip_rate, row.accuracy, rows(report, "reseed").accuracy.item()) == (1, 0, 1)
    assert report.records[0].perturbed["input", 0.05][0, 0] == pytest.approx([0, 0.19, 0])  # Class 0 would give -0.19.


def test_the_paper_levels_are_a_preset():
    settings = quick_audit(inputs=TEXTS[0], input_levels="paper", output_levels="paper", level=0.1).settings
    assert settings.input_levels == (0, 0.05, 0.1, 0.15, 0.2)
    assert settings.output_levels == (0, 0.25, 0.5, 0.75, 1)


def test_default_levels_flip_as_many_labels_on_both_sides():
    def wide(model, x, level, rng):
        return drift(model, x, 5 * level, rng)

    report = quick_audit(inputs=TEXTS * 4, input_noise=wide, input_levels=None, output_levels=None)
    inputs, outputs = (rows(report, source).flip_rate.to_numpy() for source in ("input", "output (independent)"))
    assert inputs[2] < 0.06 < 0.1 < inputs[4]
    assert outputs == pytest.approx(inputs, abs=0.1)


def test_a_tfidf_pipeline_with_string_labels():
    y = ["pos", "neg"] * 3
    model = make_pipeline(TfidfVectorizer(), LogisticRegression(C=100)).fit(TEXTS, y)
    report = xstab.audit(model, TEXTS, xstab.SampleShapley(24), y=y, repeats=2, rng=0)
    assert report.settings.input_noise == "Typos"
    assert [record.label_name for record in report.records] == y
    accuracy = rows(report, "input").accuracy
    assert accuracy.iloc[0] == 1 > accuracy.iloc[-1]


def test_a_tabular_pipeline_with_a_text_column():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(
        {"age": rng.normal(40, 9, 90), "city": rng.choice(["Oslo", "Lima"], 90), "note": rng.choice(TEXTS, 90)}
    )
    columns = [("n", StandardScaler(), ["age"]), ("c", OneHotEncoder(), ["city"]), ("t", TfidfVectorizer(), "note")]
    model = make_pipeline(ColumnTransformer(columns), LogisticRegression())
    model.fit(X, (X.age > 40) & X.note.str.contains("good"))
    report = xstab.audit(model, X[:4], background=X[-8:], repeats=2, rng=0)
    assert report.settings.input_noise == "GaussianNoise"
    for record in report.records:
        assert record.features == ("age", "city", "note")
        total = model.predict_proba(X.iloc[[record.position]]) - model.predict_proba(X[-8:]).mean(axis=0)
        assert record.clean[0, 0].sum() == pytest.approx(total[0, record.label])
    assert report.model_share == 1  # Three columns are enumerated.


def test_adapters_and_functions_get_a_verdict():
    pytest.importorskip("lime")
    pytest.importorskip("shap")

    def guess(predict_proba, x, label, rng):
        return predict_proba([x])[0, label] + rng.normal(size=len(x.split()))

    def leave_one_out(predict_proba, x, label, rng):
        words = x.split()
        answers = predict_proba([x] + [" ".join(words[:i] + words[i + 1 :]) for i in range(len(words))])[:, label]
        return answers[0] - answers[1:]

    explainers = [xstab.LimeAdapter(20), xstab.ShapAdapter("sampling", 60), guess, leave_one_out]
    report = quick_audit(explainer=explainers, output_levels=[])
    assert report.blame().verdict.tolist()[:3] == ["explainer"] * 3
    assert report.blame().model_share[3] == 1
    assert any(finding.startswith("Reseeding: Give guess about") for finding in report.findings)


def test_a_text_without_words_is_skipped():
    report = quick_audit(inputs=[TEXTS[0], "?!", "", TEXTS[1]])
    assert list(report.skipped) == [1, 2]
    assert report.to_frame(by_input=True).input.unique().tolist() == [0, 3]


def test_a_failing_input_is_reported_and_costs_no_other():
    def picky(texts):
        if any("jokes" in text for text in texts):
            raise KeyError("jokes")
        return sentiment(texts)

    with pytest.warns(xstab.XstabWarning, match="Left out after an error: input 3"):
        report = quick_audit(picky)
    assert "KeyError: 'jokes'" in report.failed[3]
    expected = quick_audit().to_frame(by_input=True).query("input != 3").reset_index(drop=True)
    pd.testing.assert_frame_equal(report.to_frame(by_input=True), expected)


def test_when_every_input_fails_the_error_itself_is_raised():
    with pytest.raises(ValueError, match="KernelShap needs n_samples of at least 23"):
        quick_audit(explainer=xstab.KernelShap(5))


def test_a_constant_model_is_not_called_stable():
    with pytest.warns(xstab.XstabWarning, match="constant"):
        report = xstab.audit(lambda texts: [0.7] * len(texts), TEXTS, xstab.Lime(60), rng=0)
    assert report.verdict == "constant"
    assert np.isnan(report.model_share)
    assert "nothing to explain" in report.to_html()


def test_noise_that_never_reaches_the_scores_is_pointed_out():
    with pytest.warns(xstab.XstabWarning, match="changed no score at all"):
        report = quick_audit(explainer=xstab.ExactShapley(), input_noise=lambda model, x, level, rng: (model, x))
    assert report.verdict == "inconclusive"


def test_more_words_than_samples_is_warned_of():
    with pytest.warns(xstab.XstabWarning) as caught:
        report = quick_audit(inputs=" ".join(TEXTS), explainer=xstab.Lime(40))
    assert report.condition_number == np.inf
    assert any("ill-conditioned" in str(w.message) and "more features than samples" in str(w.message) for w in caught)


def test_a_long_run_shows_its_progress(capsys, monkeypatch):
    monkeypatch.setitem(workers._BAR, "delay", 0)
    quick_audit(progress=True)
    assert "Auditing" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"repeats": 1}, ValueError, "repeats must be a whole number of at least 2"),
        ({"repeat": 4}, TypeError, "unexpected keyword"),
        ({"input_levels": [-1]}, ValueError, "Each of input_levels"),
        ({"input_levels": []}, ValueError, "input_levels is empty"),
        ({"output_levels": "table"}, ValueError, "must be one of 'paper'"),
        ({"y": [0, 1]}, ValueError, "got 2 for 6 inputs"),
        ({"y": list("abcdef")}, ValueError, "y must hold"),
        ({"input_noise": xstab.noise.Typos}, TypeError, "input_noise must be a function"),
        ({"explainer": xstab.Lime}, TypeError, "with the brackets"),
        ({"inputs": pd.Series(TEXTS), "y": pd.Series([1, 0] * 3)[::-1]}, ValueError, "index in another order"),
        ({"sources": ["refits"]}, ValueError, "A name in sources must be one of"),
        ({"by": "size"}, ValueError, "by must be one of"),
        ({"n_jobs": 0}, ValueError, "n_jobs"),
    ],
)
def test_bad_arguments_name_their_cause(options, error, message):
    with pytest.raises(error, match=message):
        quick_audit(**options)


def test_an_unsettled_pilot_gets_a_sample_whose_queries_are_counted():
    model = Counting()
    options = {"inputs": TEXTS[0], "explainer": xstab.ExactShapley(), "repeats": None}
    report = quick_audit(model, **options, tolerance=quick_audit(**options).blame().change[0])
    assert report.settings.times_the_draws > 1
    assert report.n_queries == len(model.seen)


def test_a_large_table_takes_turns_at_the_backgrounds_and_still_covers_every_row():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(1100, 3))
    model = LinearRegression().fit(X, X @ [3, 2, 1])
    report = xstab.audit(model, X[:600], LinearShap(), background=X[600:], k=1, progress=False, rng=0)
    assert {record.perturbed["background", 0].shape[1] for record in report.records} == {6}
    figures = report.sources().set_index("source")
    assert figures.change_low["background"] < np.sqrt(2 / 500) < figures.change_high["background"]
    assert figures.change["input"] == pytest.approx(0.02, rel=0.1)
