"""Regression through explain, certify and audit, against the closed form of a linear model."""

import re
import warnings

import numpy as np
import pandas as pd
import pytest
from matplotlib.text import Text
from sklearn.linear_model import LinearRegression

import xstab
from xstab import as_predictor

RNG = np.random.default_rng(0)
X = pd.DataFrame(RNG.normal(size=(120, 5)), columns=["area", "age", "rooms", "floor", "garden"])
PRICE = 2e5 + X @ [4e4, -2e4, 1e4, 500, 0] + RNG.normal(0, 1e4, 120)
MODEL = LinearRegression().fit(X, PRICE)
BOTH = LinearRegression().fit(X, np.c_[PRICE, X.floor - X.age])
BACKGROUND = X[100:110]
QUICK = {"background": BACKGROUND, "repeats": 2, "progress": False, "rng": 0}
OF_CLASSES = re.compile(
    r"\bclass(es|ifier)?\b|flip|probabilit(?!yPerturber)|accura|predicted label|\bp =", re.IGNORECASE
)


def closed_form(weights, row=0):
    return weights * (X.iloc[row] - BACKGROUND.mean()).to_numpy()


def visible(page):
    return re.sub(r"<style.*?</style>|<[^>]*>", " ", page, flags=re.DOTALL)


def drawn(axes):
    return " ".join(text.get_text() for text in np.ravel(axes)[0].figure.findobj(Text))


def assert_no_word_of_classes(*texts):
    assert [text[max(m.start() - 60, 0) : m.end() + 30] for text in texts for m in OF_CLASSES.finditer(text)] == []


@pytest.mark.parametrize("explainer", [None, xstab.ExactShapley(), xstab.KernelShap(20), xstab.SampleShapley(20)])
@pytest.mark.parametrize("model", [MODEL, MODEL.predict, as_predictor(lambda X: MODEL.predict(X), task="regression")])
def test_scores_equal_the_closed_form(model, explainer):
    explanation = xstab.explain(model, X.iloc[0], explainer, background=BACKGROUND, rng=0)
    np.testing.assert_allclose(explanation.values, closed_form(MODEL.coef_), atol=1e-4)
    assert explanation.prediction == pytest.approx(MODEL.predict(X[:1])[0])
    assert explanation.baseline == pytest.approx(MODEL.predict(BACKGROUND).mean())


def test_a_certificate_holds_the_closed_forms_top():
    certificate = xstab.certify(MODEL, X.iloc[0], xstab.SampleShapley(), k=2, background=BACKGROUND, rng=0)
    assert set(certificate.certain) == set(np.argsort(-closed_form(MODEL.coef_))[:2])


def test_an_audit_holds_the_closed_form_of_each_model():
    other = LinearRegression().fit(X[:40], PRICE[:40])
    report = xstab.audit(MODEL, X[:4], retrained=[other], **QUICK)
    before, after = (np.array([closed_form(one.coef_, row) for row in range(4)]) for one in (MODEL, other))
    np.testing.assert_allclose([record.clean[0, 0] for record in report.records], before, atol=1e-4)
    change = report.sources().set_index("source").change["retraining"]
    assert change == pytest.approx(np.linalg.norm(after - before) / np.linalg.norm(before))


def test_one_of_several_outputs_is_chosen_by_label():
    named = as_predictor(BOTH, class_names=["price", "noise"])
    framed = as_predictor(lambda X: pd.DataFrame(BOTH.predict(X), columns=["price", "noise"]), task="regression")
    for model, label in ((BOTH, 1), (named, "noise"), (framed, "noise")):
        explanation = xstab.explain(model, X.iloc[0], background=BACKGROUND, label=label)
        np.testing.assert_allclose(explanation.values, closed_form(BOTH.coef_[1]), atol=1e-9)
    for enter in (xstab.explain, xstab.certify, xstab.audit, xstab.noise.calibrate):
        with pytest.raises(ValueError, match=r"Choose one with label=, from \['price', 'noise'\]"):
            enter(named, X[:1], background=BACKGROUND)


def test_output_noise_is_in_units_of_the_explained_outputs_spread():
    def audited(model, **options):
        report = xstab.audit(model, X[:3], xstab.ExactShapley(), **QUICK, **options)
        return report.settings, report.to_frame().query("source == 'output (independent)'").relative_l2.to_numpy()

    settings, change = audited(MODEL)
    assert settings.output_unit == pytest.approx(MODEL.predict(pd.concat([X[:3], BACKGROUND])).std())
    tiny = LinearRegression().fit(X, 1e-9 * PRICE)
    for other, other_change in (
        audited(tiny),
        audited(BOTH, label=0, y=BOTH.predict(X[:3]), input_levels=settings.input_levels),
    ):
        np.testing.assert_allclose(other.output_levels, settings.output_levels, rtol=0.15)
        np.testing.assert_allclose(other_change, change, rtol=0.15)
    small = audited(BOTH, label=1)[0].output_levels
    np.testing.assert_allclose(small, audited(LinearRegression().fit(X, X.floor - X.age))[0].output_levels, rtol=0.15)


def test_a_perturber_adds_its_variance_in_the_predictions_own_units():
    rows = pd.DataFrame(RNG.normal(size=(4000, 5)), columns=X.columns)
    noise = xstab.ProbabilityPerturber(MODEL, 1000**2, rng=0)(rows)[:, 0] - MODEL.predict(rows)
    assert (noise.mean(), noise.std()) == pytest.approx((0, 1000), abs=50)


def test_texts_can_be_regressed():
    stars = as_predictor(
        lambda texts: [3 + 2 * ("good" in text) - ("long" in text) for text in texts], task="regression"
    )
    np.testing.assert_allclose(xstab.explain(stars, "good but long").values, [2, 0, -1], atol=1e-9)


def test_no_explanation_speaks_of_classes():
    options = {"background": BACKGROUND, "rng": 0}
    explanation = xstab.explain(MODEL, X.iloc[0], **options)
    other = xstab.explain(BOTH, X.iloc[0], label=1, **options)
    results = [
        explanation,
        other,
        xstab.certify(MODEL, X.iloc[0], k=2, **options),
        xstab.discrepancy(explanation, xstab.explain(MODEL, X.iloc[1], **options)),
        xstab.faithfulness(MODEL, X.iloc[0], explanation, **options),
        xstab.worst_case(MODEL, X.iloc[0], max_queries=2000, **options),
    ]
    for result in results:
        assert_no_word_of_classes(str(result), repr(result), visible(getattr(result, "_repr_html_", str)()))
        if hasattr(result, "plot"):
            assert_no_word_of_classes(drawn(result.plot()))
        if hasattr(result, "to_frame"):
            assert_no_word_of_classes(result.to_frame().to_csv())
    assert "class" not in repr(as_predictor(MODEL))


def test_no_audit_speaks_of_classes(tmp_path):
    rough = as_predictor(lambda X: MODEL.predict(X) + 3e4 * np.sin(40 * X).sum(axis=1), task="regression")
    refits = xstab.noise.refit(MODEL, X, PRICE, 2, rng=0)
    reports = [
        xstab.audit(MODEL, X[:4], y=PRICE[:4], retrained=refits, segments=list("aabb"), **QUICK),
        xstab.audit(rough, X[:2], [xstab.Lime(20), xstab.ExactShapley()], input_levels=[0.05, 0.5], **QUICK),
    ]
    reports[1].save(tmp_path / "audit.json")
    for report in (*reports, xstab.Audit.load(tmp_path / "audit.json")):
        tables = [report.to_frame(), report.to_frame(by_input=True), report.blame("level"), report.sources()]
        assert_no_word_of_classes(*(table.to_csv() for table in (*tables, report.importance(), report.movers())))
        assert_no_word_of_classes(str(report), *report.findings, visible(report.to_html()), drawn(report.plot()))


def regressing(function):
    return as_predictor(function, task="regression")


@pytest.mark.parametrize(
    "call",
    [
        lambda: regressing(lambda X: ["dear"] * len(X))(X),
        lambda: regressing(lambda X: np.ones((len(X), 2, 2)))(X),
        lambda: regressing(lambda X: X.area / 0)(X),
        lambda: as_predictor(lambda X: np.ones((len(X), len(X))), task="regression", batch_size=7)(X),
        lambda: xstab.explain(BOTH, X.iloc[0], background=BACKGROUND, label="rent"),
        lambda: xstab.explain(regressing(lambda X: np.full(len(X), 7.0)), X.iloc[0], background=BACKGROUND),
        lambda: xstab.audit(MODEL, X[:2], y=["dear", "cheap"], **QUICK),
        lambda: xstab.audit(MODEL, X[:2], retrained=[BOTH], **QUICK),
        lambda: xstab.discrepancy(*(xstab.explain(BOTH, X.iloc[0], background=BACKGROUND, label=j) for j in (0, 1))),
    ],
)
def test_no_error_or_warning_speaks_of_classes(call):
    with pytest.raises((ValueError, xstab.XstabWarning)) as caught:
        call()
    assert_no_word_of_classes(str(caught.value))


def test_predictions_of_zero_and_one_are_not_taken_for_hard_labels():
    with warnings.catch_warnings(action="error"):
        model = regressing(lambda X: X.area > 0)
        xstab.explain(model, X.iloc[0], background=BACKGROUND)
        xstab.audit(model, X[:2], level=1, **QUICK)


def test_a_function_that_says_nothing_is_explained_as_it_answers():
    explanation = xstab.explain(lambda X: MODEL.predict(X), X.iloc[0], xstab.ExactShapley(), background=BACKGROUND)
    assert explanation.task == "regression"
    assert explanation.values == pytest.approx(MODEL.coef_ * (X.iloc[0] - BACKGROUND.mean()).to_numpy())


@pytest.mark.parametrize("options", [{"task": "guessing"}, {"task": "regression", "logits": True}])
def test_a_task_that_cannot_be_is_refused(options):
    with pytest.raises(ValueError, match="task"):
        as_predictor(len, **options)
