"""A review of a pipeline's reason codes, from the call to the page."""

import re

import numpy as np
import pandas as pd
import pytest
from pages import Page
from sklearn.compose import make_column_transformer
from sklearn.ensemble import GradientBoostingClassifier
from sklearn.linear_model import LinearRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

import xstab

K = 2
RNG = np.random.default_rng(0)
LOANS = pd.DataFrame(
    {
        "amount": RNG.normal(50, 10, 200).round(1),
        "months": RNG.uniform(6, 60, 200).round(1),
        "age": RNG.uniform(20, 70, 200).round(1),
        "housing": RNG.choice(["own", "rent"], 200),
    },
    index=[f"loan-{i}" for i in range(200)],
)
RISK = LOANS.amount / 10 + LOANS.months / 20 - LOANS.age / 30 + (LOANS.housing == "rent") + RNG.normal(0, 1, 200)
OUTCOME = np.where(RISK.median() < RISK, "bad", "good")
ROWS = LOANS[:12]
BACKGROUND = LOANS[-9:]


def pipeline_of(estimator, y):
    encode = make_column_transformer((OneHotEncoder(), ["housing"]), remainder="passthrough")
    return make_pipeline(encode, estimator).fit(LOANS, y)


def older(model, x, level, rng):
    x["age"] += level
    return model, x


@pytest.fixture(scope="module")
def models():
    model = pipeline_of(GradientBoostingClassifier(n_estimators=15, random_state=0), OUTCOME)
    return model, xstab.noise.refit(model, LOANS, OUTCOME, n=4, rng=0)


@pytest.fixture(scope="module")
def report(models):
    return xstab.audit(
        models[0],
        ROWS,
        background=BACKGROUND,
        label="bad",
        k=K,
        retrained=models[1],
        segments=ROWS.housing,
        input_noise=older,
        level=3,
        repeats=2,
        rng=0,
    )


def by_brute_force(pipeline, rows):
    """The log-odds of "bad", which is the first class."""
    log_odds = xstab.as_predictor(lambda batch: -pipeline.decision_function(batch), task="regression")
    return xstab.explain_all(log_odds, rows, xstab.ExactShapley(), background=BACKGROUND, progress=False).values


def by_loop(befores, afters):
    squared_change = squared_size = 0
    overlaps = []
    for before, after in zip(befores, afters, strict=True):
        squared_change += np.sum((after - before) ** 2)
        squared_size += np.sum(before**2)
        overlaps.append(len(set(np.argsort(-before)[:K]) & set(np.argsort(-after)[:K])) / K)
    return [np.sqrt(squared_change / squared_size), np.mean(overlaps), np.mean(np.array(overlaps) < 1)]


@pytest.mark.parametrize("segment", [None, "rent"])
def test_sources_equal_a_plain_loop(report, models, segment):
    model, refits = models
    rows = ROWS if segment is None else ROWS[ROWS.housing == segment]
    table = report.sources() if segment is None else report.sources("segment").query("segment == @segment")
    found = table.set_index("source")[["change", "top_k_overlap", "top_k_changed"]]
    clean = by_brute_force(model, rows)
    retrained = np.concatenate([by_brute_force(refit, rows) for refit in refits])
    assert found.index.tolist() == ["reseed", "background", "input", "retraining"]
    assert found.loc["reseed"].tolist() == [0, 1, 0]
    assert found.loc["retraining"].tolist() == pytest.approx(by_loop(np.tile(clean, (4, 1)), retrained), abs=1e-5)
    aged = by_brute_force(model, rows.assign(age=rows.age + 3))
    assert found.loc["input"].tolist() == pytest.approx(by_loop(clean, aged), abs=1e-5)


def test_importance_equals_the_mean_absolute_shapley_value(report, models):
    found = report.importance().set_index("feature").importance[LOANS.columns]
    assert found.tolist() == pytest.approx(np.abs(by_brute_force(models[0], ROWS)).mean(axis=0), abs=1e-5)


def test_the_page_says_what_was_audited_and_shows_rows_by_their_labels_only_if_asked(report):
    handed_over = report.to_html()
    assert "After retraining" in handed_over
    assert "loan-" not in handed_over
    assert "amount = " not in handed_over
    page = Page(report.to_html(values=True))
    for fact in ("GradientBoostingClassifier", "class bad", "log-odds", "9 rows", "4 other fits", xstab.__version__):
        assert fact in page.text
    assert page.text.index("Verdict: ") < page.text.index("What moves") < page.text.index("What was audited")
    shown = [name for name in ROWS.index if f"Row {name} " in page.text]
    assert shown
    assert all(f"amount = {ROWS.amount[name]:g}" in page.text for name in shown)
    assert "After retraining" in page.text
    assert "output noise" not in page.text


def test_a_review_survives_saving(report, tmp_path):
    report.save(tmp_path / "review.json")
    assert xstab.Audit.load(tmp_path / "review.json").to_html() == report.to_html()


def test_a_regression_never_speaks_of_classes():
    model = pipeline_of(LinearRegression(), RISK)
    retrained = xstab.noise.refit(model, LOANS, RISK, n=3, rng=0)
    report = xstab.audit(model, ROWS[:5], background=BACKGROUND, retrained=retrained, k=K, repeats=2, rng=0)
    words = " ".join([Page(report.to_html()).text, repr(report), *report.findings]).lower()
    assert [word for word in ("class", "flip", "probabilit") if word in words] == []


def test_the_finding_on_retraining_prints_the_cure(report):
    assert "xstab.stabilize(model, X_train, y_train)" in report.headline


def test_the_page_lists_no_unread_column_among_the_leading_features():
    rows = pd.DataFrame(RNG.normal(size=(20, 3)), columns=["debt", "age", "unread"])

    def model(weight):
        return lambda table: 10 + weight * table.debt + table.age

    report = xstab.audit(model(1), rows, background=rows, retrained=[model(-1), model(-2)], k=K, rng=0)
    leaders = " ".join(re.findall(r'<ol class="codes">.*?</ol>', report.to_html(), re.DOTALL))
    assert "debt" in leaders
    assert "unread" not in leaders
