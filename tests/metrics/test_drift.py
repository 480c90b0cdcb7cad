"""Drift between two unpaired batches of explanations."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn.ensemble import GradientBoostingClassifier
from sklearn.tree import DecisionTreeClassifier

import xstab
from xstab.metrics import drift

rng = np.random.default_rng(0)
X = pd.DataFrame(rng.normal(size=(1200, 3)), columns=["debt", "age", "noise"])
MODEL = GradientBoostingClassifier(n_estimators=20, max_depth=2).fit(X, np.where(2 * X.debt > X.age, "bad", "good"))
SPRING, AUTUMN = X[:700], X[700:]


def explained(rows, **options):
    return xstab.explain_all(MODEL, rows, **{"background": X[:100]} | options)


def test_the_change_is_the_wasserstein_distance_and_has_a_direction():
    before = rng.normal(size=(900, 4))
    after = rng.normal([0, -1, 0, 0], [1, 1, 2, 1], size=(500, 4))
    after[:50, 3] = 40
    table = drift(before, after, rng=0).to_frame().set_index("feature").sort_index()
    exact = [stats.wasserstein_distance(a, b) for a, b in zip(before.T, after.T, strict=True)]
    assert table.change.tolist() == pytest.approx(exact, rel=0.02, abs=0.005)
    assert table[table.changed].direction.to_dict() == {"x1": "lower", "x2": "wider", "x3": "higher"}


def test_the_chance_of_any_false_alarm_is_held_with_ties_and_heavy_tails():
    def scores(n):
        shared = rng.normal(size=n)
        columns = [shared, shared + 0.1 * rng.normal(size=n), rng.standard_cauchy(n), rng.random(n) < 0.02, np.ones(n)]
        return np.column_stack(columns)

    assert 0.01 < np.mean([bool(drift(scores(60), scores(30), rng=seed).changed) for seed in range(150)]) < 0.09


@pytest.mark.parametrize("labels", [("bad", "bad"), (None, None), ("bad", "good")])
def test_a_shifted_column_is_found_whichever_of_two_classes_was_explained(labels):
    before = explained(SPRING, label=labels[0])
    drift(before, explained(AUTUMN, label=labels[1]), rng=0).require()
    result = drift(before, explained(AUTUMN.assign(debt=AUTUMN.debt + 0.5), label=labels[1]), rng=0)
    assert result.changed[0] == "debt"
    assert f"class {labels[1] or 'good'}" in result.to_html()
    with pytest.raises(AssertionError, match="“debt” is"):
        result.require()


def test_all_forms_give_the_same_figures():
    shap = pytest.importorskip("shap")
    before, after = (explained(rows, label="good") for rows in (SPRING, AUTUMN))
    expected = drift(before, after, rng=0).to_frame()
    both_classes = shap.Explanation(np.stack([-after.values, after.values], -1), data=AUTUMN.to_numpy())
    for other in (after.values, after.values.tolist(), after.to_frame().iloc[:, ::-1], after.to_shap(), both_classes):
        pd.testing.assert_frame_equal(drift(before, other, rng=0).to_frame(), expected)


def test_a_samplers_error_is_no_drift():
    def model(rows):
        return 1 / (1 + np.exp(rows.age * rows.debt - rows.debt))

    before, after = (xstab.explain_all(model, X[:25], background=X[:200], rng=seed) for seed in (0, 1))
    assert drift(before, after, rng=0).changed == ()


def test_one_class_is_not_compared_with_each_rows_own():
    model = DecisionTreeClassifier(max_depth=2).fit(X, np.digitize(X.debt, [-0.5, 0.5]))
    before, after = (xstab.explain_all(model, SPRING, background=X[:50], label=label) for label in (None, 2))
    with pytest.raises(ValueError, match="the same label="):
        drift(before, after)


def test_a_feature_of_one_period_is_a_change():
    table = drift(SPRING[["debt", "age"]], AUTUMN[["debt", "noise"]], rng=0).to_frame()
    assert dict(table[table.changed][["feature", "direction"]].to_numpy()) == {"age": "removed", "noise": "added"}


def test_the_gate_fails_where_a_drift_could_not_show():
    shifted = AUTUMN.assign(debt=AUTUMN.debt + 0.5)
    with pytest.raises(AssertionError, match="different baselines"):
        drift(explained(SPRING, background=SPRING), explained(shifted, background=shifted), rng=0).require()
    with pytest.raises(AssertionError, match="only 3 rows"):
        drift(SPRING, AUTUMN[:3], rng=0).require()


@pytest.mark.parametrize(
    ("after", "message"),
    [
        (np.ones((30, 2)), "3 features and after has 2"),
        (np.ones((30, 3, 4)), "covers 4 classes"),
        (AUTUMN.add_prefix("new "), "share no feature"),
        (AUTUMN.mask(AUTUMN > 2), "lacks some scores"),
        ([{"a": 1.0}, {"b": 2.0}], "must be a table"),
    ],
)
def test_bad_input_is_named(after, message):
    with pytest.raises(ValueError, match=message):
        drift(SPRING, after)


@pytest.mark.parametrize(("label", "direction"), [("bad", "higher"), ("good", "lower")])
def test_the_direction_is_for_the_class_that_was_explained(label, direction):
    rows = pd.DataFrame(np.random.default_rng(0).normal(size=(300, 2)), columns=["debt", "age"])
    model = DecisionTreeClassifier(max_depth=1).fit(rows, np.where(rows.debt > 0, "bad", "good"))
    before, after = (xstab.explain_all(model, one, background=rows, label=label) for one in (rows, rows + 1))
    found = drift(before, after, rng=0)
    assert found.to_frame().set_index("feature").direction["debt"] == direction
    assert f"speaks for class {label}" in str(found)
