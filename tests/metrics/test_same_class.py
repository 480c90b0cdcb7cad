"""Both sides are compared for one class: the predicted one, wherever the explanations give it."""

import numpy as np
import pandas as pd
import pytest
from scipy import special
from sklearn.ensemble import GradientBoostingClassifier, RandomForestClassifier

import xstab
from xstab.metrics import discrepancies

shap = pytest.importorskip("shap")
lime_text = pytest.importorskip("lime.lime_text")

TEXT = "a dull and slow but pretty film"
X = pd.DataFrame(np.random.default_rng(0).normal(size=(60, 4)), columns=list("abcd"))
SIGNAL = X["a"] + X["b"] + np.random.default_rng(1).normal(size=60)


def sentiment(**effects):
    def model(texts):
        p = special.expit([sum(effects.get(word, 0) for word in text.split()) for text in texts])
        return np.c_[1 - p, p]

    return model


def by_lime(model, **options):
    return lime_text.LimeTextExplainer(random_state=0).explain_instance(TEXT, model, num_samples=200, **options)


def forests(y):
    return [RandomForestClassifier(3, max_depth=3, random_state=seed).fit(X, y) for seed in (0, 1)]


def test_limes_default_class_gives_way_to_the_predicted_one():
    models = sentiment(dull=-2, slow=-1, pretty=1), sentiment(dull=-1, slow=-2, pretty=1)
    result = xstab.discrepancy(*map(by_lime, models), k=1)
    expected = xstab.discrepancy(*(by_lime(model, labels=(0,)) for model in models), k=1)
    assert (result.class_title, result.top_k_overlap) == ("class 0", 0)
    assert result.kendall_tau == pytest.approx(expected.kendall_tau)
    assert xstab.discrepancy(*map(by_lime, models), k=1, label=1).top_k_overlap == 1


def test_bare_scores_keep_the_other_side_to_its_class():
    explanation = by_lime(sentiment(dull=-2, pretty=1))
    assert xstab.discrepancy(explanation, dict(explanation.as_list())).relative_l2 == 0


def test_lime_is_told_of_a_predicted_class_that_it_did_not_explain():
    def model(texts):
        return special.softmax([[0, "slow" in text, 2 * ("dull" in text)] for text in texts], axis=1)

    assert "top_labels=1" in xstab.discrepancy(by_lime(model), by_lime(model), k=1).notes[0]
    assert xstab.discrepancy(by_lime(model, top_labels=3), by_lime(model, top_labels=3), k=1).class_title == "class 2"


def test_a_flipped_prediction_is_compared_for_the_first_class():
    before, after = sentiment(dull=-2, pretty=1), sentiment(dull=-1, pretty=2)
    a = xstab.explain(before, TEXT)
    result = xstab.discrepancy(a, xstab.explain(after, TEXT))
    assert result.relative_l2 == pytest.approx(xstab.discrepancy(a, xstab.explain(after, TEXT, label=0)).relative_l2)
    assert "another class" in result.notes[0]


def test_scores_that_are_not_linear_in_the_model_are_never_negated():
    def magnitudes(predict_proba, x, label, rng):
        return np.arange(7.0)

    a, b = (xstab.explain(sentiment(dull=-1), TEXT, magnitudes, label=label) for label in (0, 1))
    with pytest.raises(ValueError, match="different classes"):
        xstab.discrepancy(a, b)


@pytest.mark.parametrize("y", [SIGNAL > 0, np.digitize(SIGNAL, [-0.7, 0.7])], ids=["two classes", "three"])
def test_shaps_outputs_are_compared_for_each_rows_predicted_class(y):
    models = forests(y)
    a, b = (shap.TreeExplainer(model)(X) for model in models)
    first, second = (model.predict_proba(X).argmax(axis=1) for model in models)
    expected = discrepancies(a.values[np.arange(60), :, first], b.values[np.arange(60), :, first], k=1)
    result = discrepancies(a, b, k=1)
    assert (result.change, result.top_k_changed) == pytest.approx((expected.change, expected.top_k_changed))
    assert result.class_changed == pytest.approx(np.mean(first != second))
    assert [xstab.discrepancy(a[i], b[i], k=1).top_k_overlap for i in range(9)] == list(
        expected.to_frame()["top_k_overlap"][:9]
    )


def test_shaps_arrays_for_two_classes_need_no_label():
    a, b = (shap.TreeExplainer(model).shap_values(X) for model in forests(SIGNAL > 0))
    assert xstab.discrepancy(a[0], b[:1]).relative_l2 == xstab.discrepancy(a[0, :, 1], b[0, :, 1]).relative_l2
    assert discrepancies(a, b).change == discrepancies(a, b, label=1).change


@pytest.mark.parametrize("form", [lambda batch: batch, list], ids=["explain_all", "list"])
def test_batches_whose_predictions_differ_are_compared_for_the_first_ones_classes(form):
    old, new = forests(SIGNAL > 0)
    a = xstab.explain_all(old, X, background=X)
    b = xstab.explain_all(new, X, background=X)
    expected = discrepancies(a.values, xstab.explain_all(new, X, background=X, label=a.labels).values, k=2)
    result = discrepancies(form(a), form(b), k=2)
    assert (result.change, result.top_k_changed) == pytest.approx((expected.change, expected.top_k_changed))
    assert 0 < result.class_changed == pytest.approx(np.mean(a.labels != b.labels))


def test_rows_of_explain_all_are_matched_by_their_labels():
    model, _ = forests(SIGNAL > 0)
    a, b = (xstab.explain_all(model, rows, background=X) for rows in (X, X[::-1]))
    assert discrepancies(a, b).change == pytest.approx(0)
    with pytest.raises(ValueError, match=r"xstab\.metrics\.drift"):
        discrepancies(*(xstab.explain_all(model, rows, background=X) for rows in (X[1:30], X[31:])))


def test_with_more_classes_rows_without_a_common_one_are_counted_and_the_advice_cures_that():
    old, new = forests(np.digitize(SIGNAL, [-0.7, 0.7]))
    a, b = (xstab.explain_all(model, X, background=X) for model in (old, new))
    same = a.labels == b.labels
    with pytest.warns(xstab.XstabWarning, match="label=a.labels"):
        result = discrepancies(a, b)
    assert result.class_changed == pytest.approx(1 - same.mean())
    assert result.change == pytest.approx(discrepancies(a.values[same], b.values[same]).change)
    assert result.summary()["n"].item() == same.sum()
    assert discrepancies(a, xstab.explain_all(new, X, background=X, label=a.labels)).class_changed == 0


def test_shaps_single_output_takes_the_sign_of_each_rows_class():
    model = GradientBoostingClassifier(n_estimators=5, random_state=0).fit(X, SIGNAL > 0)
    ours = xstab.explain_all(model, X, background=X)
    assert set(ours.labels) == {0, 1}
    assert discrepancies(ours, shap.TreeExplainer(model, X)(X)).change < 1e-5
