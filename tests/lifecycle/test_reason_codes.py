"""Reason codes: which features are reasons, what is withheld, and whether survival keeps its promise."""

import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn.ensemble import GradientBoostingClassifier
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.naive_bayes import GaussianNB

import xstab
from xstab import reason_codes
from xstab.features import Groups
from xstab.lifecycle.reason_codes import survival
from xstab.lifecycle.scoring import is_reason, top_reasons

COLUMNS = ["debt", "arrears", "age", "savings", "term", "noise"]


def loans(n, seed):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.normal(size=(n, 6)), columns=COLUMNS)
    return X, np.where(X @ [1.5, 1, 0.8, -0.5, 0.3, 0] + rng.logistic(size=n) > 0, "bad", "good")


X, y = loans(400, 0)
ROWS = X[:40].set_axis([f"c{i}" for i in range(40)])
MODEL = LogisticRegression().fit(X, y)
REFITS = xstab.noise.refit(LogisticRegression(), X, y, rng=0)
TERMS = (ROWS - X.mean()) * -MODEL.coef_[0]  # For "bad", the first class.


def codes(model=MODEL, rows=ROWS, **options):
    return reason_codes(model, rows, **{"background": X, "label": "bad"} | options)


def test_the_reasons_are_the_highest_positive_terms_in_log_odds():
    result = codes(k=3)
    table = result.to_frame()
    assert list(table) == ["input", "rank", "reason", "score", "survival", "firm"]
    for label, terms in TERMS.iterrows():
        own = table[table.input == label]
        expected = terms[terms > 0].nlargest(3)
        assert own.reason.tolist() == expected.index.tolist()
        assert own.score.tolist() == pytest.approx(expected.tolist())
        assert own["rank"].tolist() == list(range(1, len(own) + 1))
    assert table[["survival", "firm"]].isna().all(axis=None)
    assert f"In {((TERMS > 0).sum(axis=1) < 3).sum()} rows, fewer than 3" in str(result)


def test_refits_change_no_reason_and_explain_the_class_that_the_model_decided():
    plain, tested = (codes(label=None, retrained=refits).to_frame() for refits in (None, REFITS))
    pd.testing.assert_frame_equal(plain.iloc[:, :4], tested.iloc[:, :4])
    assert tested.label.tolist() == MODEL.predict(ROWS.loc[tested.input]).tolist()
    opposites = [LogisticRegression().fit(X[i:], np.where(y == "bad", "good", "bad")[i:]) for i in range(8)]
    assert codes(label=None, retrained=opposites).to_frame().survival.median() < 0.5


def test_an_excluded_feature_is_listed_wherever_it_would_have_been_a_reason():
    everything = codes(k=2, retrained=REFITS).to_frame()
    result = codes(k=2, retrained=REFITS, exclude="age")
    expected = everything[everything.reason == "age"].reset_index(drop=True)
    pd.testing.assert_frame_equal(result.withheld, expected)
    assert f"in {len(expected)} of 40 rows" in str(result)
    table = result.to_frame()
    assert "age" not in set(table.reason)
    assert len(table) == (TERMS.drop(columns="age") > 0).sum(axis=1).clip(upper=2).sum()


def test_names_and_groups_word_the_reasons_and_stay_text():
    names = {"<b>money</b>": "what you owe", "age": ("<i>age</i>", "{:.1f} years")}
    result = codes(features=Groups({"<b>money</b>": ["debt", "arrears"]}), names=names, retrained=REFITS)
    table = pickle.loads(pickle.dumps(result)).to_frame().set_index("input")
    owed, age = (table[table.reason == name] for name in ("what you owe", "<i>age</i>"))
    assert owed.score.tolist() == pytest.approx((TERMS.debt + TERMS.arrears)[owed.index].tolist())
    assert age.value.tolist() == [f"{value:.1f} years" for value in ROWS.age[age.index]]
    assert "&lt;i&gt;age" in result._repr_html_()
    assert "<b>money" not in result._repr_html_()


def test_columns_that_the_model_does_not_take_are_ignored():
    result = codes(rows=ROWS.assign(sex="f", customer=range(40)), exclude=["sex"])
    pd.testing.assert_frame_equal(result.to_frame(), codes().to_frame())
    assert result.withheld.empty


@pytest.mark.parametrize(
    ("model", "explainer"),
    [
        (GradientBoostingClassifier(n_estimators=5), None),
        (GaussianNB(), None),
        (LogisticRegression(), xstab.KernelShap()),
    ],
)
def test_any_model_gets_the_scores_of_explain_all(model, explainer):
    shared = {"background": X[:8], "explainer": explainer, "rng": 0}
    refits = xstab.noise.refit(model, X, y, n=4, rng=0)
    table = codes(model.fit(X, y), ROWS[:3], retrained=refits, **shared).to_frame()
    scores = xstab.explain_all(model, ROWS[:3], label="bad", **shared).to_frame()
    assert table.score.tolist() == [scores.loc[line.input, line.reason] for line in table.itertuples()]
    assert table.survival.between(0, 1).all()


@pytest.mark.parametrize("explainer", [None, xstab.KernelShap()])
def test_a_column_that_the_model_ignores_is_never_a_reason(explainer):
    def model(rows):
        return MODEL.predict_proba(rows.assign(age=0, term=0))

    background = X if explainer is None else X[:5]
    result = codes(model, ROWS[:6], k=6, label=0, background=background, exclude="age", explainer=explainer, rng=0)
    assert result.withheld.empty
    assert "term" not in set(result.to_frame().reason)


def test_the_reasons_for_an_amount_are_what_raises_it_and_arrays_go_by_position():
    model = LinearRegression().fit(X.to_numpy(), X.debt - X.age)
    result = reason_codes(model, [[2, 0, -3, 0, 0, 0]], k=1, background=X.to_numpy(), exclude=[2], names={0: "debt"})
    assert (result.to_frame().reason.tolist(), result.withheld.reason.tolist()) == (["debt"], ["x2"])


def test_survival_is_the_chance_under_students_distribution_of_the_fits():
    fits = np.random.default_rng(0).normal([5, 4.5], [1, 0.3], size=(9, 30, 2))
    lead = fits[..., 0] - fits[..., 1]
    expected = stats.t.cdf(lead.mean(axis=0) / lead.std(axis=0, ddof=1), 8)
    assert survival(fits, np.zeros((30, 1), int), k=1)[:, 0] == pytest.approx(expected, abs=0.05)


def test_firm_reasons_survive_real_retraining():
    promised, true = [], []
    for seed in range(6):
        table, labels = (np.asarray(part) for part in loans(3000, seed))
        rows, rng = table[:60], np.random.default_rng(seed)

        def terms(chosen, table=table, labels=labels, rows=rows):
            return rows * LogisticRegression().fit(table[chosen], labels[chosen]).coef_[0]

        def half(rng=rng):
            return rng.choice(300, 150, replace=False)

        fits = np.array([terms(np.arange(300)), *(terms(half()) for _ in range(8))])
        real = np.array([terms(np.r_[half(), rng.integers(300, 3000, 150)]) for _ in range(20)])
        places = top_reasons(fits[0], 2)
        promised += survival(fits, places, 2)[places >= 0].tolist()
        true += np.take_along_axis(is_reason(real, 2).mean(axis=0), places, axis=1)[places >= 0].tolist()
    promised, true = np.array(promised), np.array(true)
    assert true[promised >= 0.9].mean() > 0.93 > 0.75 > true[promised < 0.7].mean()
    assert (promised[true >= 0.95] >= 0.9).mean() > 0.8
    fifths = np.minimum((5 * promised).astype(int), 4)
    assert np.abs(np.bincount(fifths, promised - true)).sum() / len(true) < 0.03


def test_the_summary_names_the_columns_that_trade_places():
    def model(debt):
        return lambda rows: 100 + rows @ [debt, 1, 3, 0, 0, 0]

    rows = pd.DataFrame(1.0, range(5), COLUMNS)
    refits = [model(debt) for debt in (0.5, 1.5, 2, 2.5)]
    result = reason_codes(model(1.2), rows, k=2, background=0 * rows[:1], retrained=refits)
    assert "in the most rows: “debt” and “arrears” (25%). " in " ".join(str(result).split())


def test_refits_that_equal_the_model_make_no_reason_firm():
    with pytest.warns(xstab.XstabWarning, match="test nothing"):
        assert codes(retrained=[MODEL] * 8).to_frame().firm.isna().all()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"exclude": ["sx"]}, "exclude has 'sx'"),
        ({"exclude": COLUMNS}, "no reason is left"),
        ({"exclude": "age", "features": Groups({"person": ["age", "term"]})}, "part of the group 'person'"),
        ({"names": {"dur": "the duration"}}, "names has 'dur'"),
        ({"names": {"debt": "money", "savings": "money"}}, "that reason twice"),
        ({"retrained": []}, "retrained is empty"),
        ({"retrained": MODEL}, "must be a list"),
        ({"retrained": REFITS[:1]}, "at least 2"),
        ({"retrained": [LogisticRegression().fit(X, np.char.upper(y))] * 4}, "classes"),
        ({"retrained": [GaussianNB().fit(X, y)] * 4, "rows": ROWS[:1], "background": X[:5]}, "same kind of model"),
        ({"background": None}, "background is needed"),
        ({"rows": ROWS.drop(columns="age")}, r"X lacks the columns \['age'\]"),
        ({"k": 0}, "k must be"),
    ],
)
def test_bad_input_is_named(options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        codes(**options)


def test_the_reasons_for_a_middle_grade_speak_for_that_grade():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(900, 3)), columns=["size", "age", "state"])
    grades = np.digitize(table @ [2, 1, 0.5] + rng.logistic(size=900) / 3, [-2, -0.5, 2])
    model = LogisticRegression().fit(table, grades)
    rows = table[model.predict(table) == 1][:30]
    codes = xstab.reason_codes(model, rows, label=1, background=table[:50], rng=0).to_frame()
    truth = xstab.explain_all(model, rows, xstab.ExactShapley(), label=1, background=table[:50]).to_frame()
    assert len(codes) > len(rows)
    assert all(truth.loc[row, reason] > 0 for row, reason in zip(codes.input, codes.reason, strict=True))
