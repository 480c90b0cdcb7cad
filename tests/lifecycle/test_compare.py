"""The version gate: its false alarms, what it finds, and its page."""

from copy import deepcopy

import numpy as np
import pandas as pd
import pytest
from sklearn.compose import make_column_transformer
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.pipeline import make_pipeline

import xstab
from xstab import compare
from xstab.features import Groups
from xstab.lifecycle.compare import limits

COLUMNS = ["debt", "arrears", "<b>$age$", "noise"]
AGE = COLUMNS[2]


def loans(n, seed):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.normal(size=(n, 4)), columns=COLUMNS)
    return X, np.where(X @ [2, 1, -1, 0] + rng.logistic(size=n) > 0, "bad", "good")


X, y = loans(2000, 0)
ROWS = X[:60].set_axis([f"customer{i}" for i in range(60)])
CHAMPION = LogisticRegression().fit(X[:1000], y[:1000])
REFITS = xstab.noise.refit(LogisticRegression(), X[:1000], y[:1000], rng=0)


def retrained(table=X):
    return LogisticRegression().fit(table[500:1500], y[500:1500])


def compared(challenger, rows=ROWS, **options):
    return compare(CHAMPION, challenger, rows, **{"background": X, "retrained": REFITS, "label": "bad"} | options)


def test_an_honest_retraining_passes_and_its_figures_are_those_of_the_coefficients():
    challenger = retrained()
    result = compared(challenger, k=1)
    result.require()
    assert result.changed == ()
    old, new, *others = ((ROWS - X.mean()) * -model.coef_[0] for model in (CHAMPION, challenger, *REFITS))
    table = result.to_frame().set_index("feature").loc[COLUMNS]
    assert table.change.tolist() == pytest.approx(np.sqrt(((new - old) ** 2).mean()).tolist())
    assert table["shift"].tolist() == pytest.approx((new - old).mean().tolist())
    assert table.before.tolist() == pytest.approx(old.abs().mean().tolist())
    first = [terms.idxmax(axis=1).where(terms.max(axis=1) > 0, "") for terms in (old, new, *others)]
    shares = [(one != first[0]).mean() for one in first[1:]]
    assert result.reasons_changed().iloc[0].tolist()[:3] == pytest.approx([60, shares[0], np.mean(shares[1:])])


@pytest.mark.parametrize(
    ("column", "values", "direction"),
    [
        ("noise", X.noise + (y == "bad"), "stronger"),
        ("arrears", 12 * X.arrears, "weaker"),
        ("debt", X.debt.to_numpy()[::-1], "weaker"),
        (AGE, -X[AGE], "reversed"),
    ],
    ids=["leak", "unit", "shuffle", "sign"],
)
def test_a_fault_is_named_first_with_its_direction(column, values, direction):
    result = compared(retrained(X.assign(**{column: values})))
    assert result.changed[0] == column
    assert result.to_frame().direction[0] == direction
    with pytest.raises(AssertionError, match=f"is {direction}: its scores moved"):
        result.require()


@pytest.mark.parametrize("n_directions", [1, 2, 30])
def test_the_chance_of_any_false_alarm_is_held(n_directions):
    rng = np.random.default_rng(0)
    old = rng.normal(size=(30, 8)) * np.geomspace(1, 0.1, 8)
    directions = np.concatenate([old[None], rng.normal(size=(n_directions - 1, 30, 8))])
    alarms = []
    for _ in range(400):
        new, *refits = old + 0.1 * np.einsum("faj,aij->fij", rng.normal(size=(9, n_directions, 8)), directions)
        alarms.append((np.sqrt(np.mean((new - old) ** 2, axis=0)) > limits(old, new, np.array(refits), 0.05)).any())
    assert np.mean(alarms) <= 0.06


def test_a_column_that_only_one_model_has_is_a_change_however_small():
    wide = X.assign(extra=np.random.default_rng(0).normal(size=len(X)), unused=0)
    challenger = retrained(wide[["debt", "arrears", AGE, "extra"]])
    table = compared(challenger, wide[:60], background=wide).to_frame()
    assert dict(table[table.changed][["feature", "direction"]].to_numpy()) == {"extra": "added", "noise": "removed"}
    assert "unused" not in set(table.feature)
    groups = Groups({"more": ["extra", "arrears"]})
    assert set(compared(challenger, wide[:60], background=wide, features=groups).changed) == {"more", "noise"}
    dropping = make_pipeline(make_column_transformer(("passthrough", COLUMNS[:3])), LogisticRegression())
    assert compared(dropping.fit(X[:1000], y[:1000])).changed == ("noise",)
    with pytest.raises(ValueError, match=r"background lacks the columns \['extra'\]"):
        compared(challenger, wide[:60])


def test_a_change_within_a_small_segment_is_found():
    amount = 100 + X @ [2, 1, -1, 0] + np.random.default_rng(0).normal(0, 3, len(X))
    champion = Ridge().fit(X, amount)
    refits = xstab.noise.refit(Ridge(), X, amount, rng=0)

    def challenger(rows):
        return champion.predict(rows) + 1.0 * (rows.noise == X.noise[0])

    shared = {"background": X[50:54], "retrained": refits, "explainer": xstab.ExactShapley()}
    assert compare(champion, challenger, X[:15], **shared).changed == ()
    result = compare(champion, challenger, X[:15], segments=["new", *14 * ["old"]], **shared)
    assert result.changed == ("noise",)
    assert "in segment “new”" in str(result)
    assert result.to_frame(by="segment").query("changed").segment.tolist() == ["new"]
    assert result.reasons_changed(by="segment").n.tolist() == [1, 14]


def test_a_new_intercept_changes_no_feature_but_the_decisions_are_counted():
    challenger = deepcopy(CHAMPION)
    challenger.intercept_ += 2
    result = compared(challenger, ROWS[COLUMNS[::-1]])
    share = np.mean(challenger.predict(ROWS) != CHAMPION.predict(ROWS))
    assert result.changed == ()
    assert f"decides otherwise on {share:.0%} of the rows" in result.notes[1]


def test_models_of_two_kinds_are_compared_in_probability():
    forest = RandomForestClassifier(5, max_depth=3, random_state=0).fit(X, y)
    result = compared(forest, ROWS[:2], background=X[:5], retrained=REFITS[:5], rng=0)
    exact = xstab.explain_all(CHAMPION, ROWS[:2], xstab.ExactShapley(), background=X[:5], label="bad").to_frame()
    before = result.to_frame().set_index("feature").before
    assert before[COLUMNS].tolist() == pytest.approx(exact.abs().mean().tolist(), abs=0.01)
    with pytest.raises(ValueError, match="classes"):
        compared(LogisticRegression().fit(X, np.char.upper(y)))


@pytest.mark.parametrize("refits", [REFITS[:1], REFITS[:4], [CHAMPION] * 8, REFITS[:2] * 4])
def test_too_few_different_refits_fail_the_gate(refits):
    result = compared(CHAMPION, retrained=refits)
    assert str(result).startswith("Inconclusive")
    with pytest.raises(AssertionError, match="too few refits"):
        result.require()


def test_a_leading_feature_whose_loss_would_not_show_is_named():
    twins = X.assign(noise=X.debt + np.random.default_rng(0).normal(0, 0.02, len(X)))
    model = LogisticRegression(C=1e4)
    refits = xstab.noise.refit(model, twins, y, rng=0)
    model.fit(twins, y)
    assert "“debt”" in compare(model, model, twins[:50], background=twins, retrained=refits).notes[-1]
    assert len(compared(CHAMPION, k=3).notes) == 2


def test_the_page_keeps_text_as_text_and_holds_no_row(tmp_path):
    rows = ROWS.assign(debt=ROWS.debt.mask(ROWS.index == "customer3", 7.654321))
    result = compared(retrained(X.assign(**{AGE: -X[AGE]})), rows, segments=["<script>", "b"] * 30)
    result.to_html(tmp_path / "page.html")
    page = (tmp_path / "page.html").read_text("utf-8")
    assert "&lt;script&gt;" in page
    assert not any(text in page for text in ("<script>", "<b>", "customer", "7.654"))
    assert result.plot().get_yticklabels()[0].get_text() == r"<b>\$age\$"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"retrained": None}, "must be a list"),
        ({"retrained": []}, "retrained is empty"),
        ({"segments": ["a", "b"]}, "one value for each"),
        ({"segments": ROWS.index}, "the limit is 50"),
    ],
)
def test_bad_input_is_named(options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        compared(CHAMPION, **options)
