"""explain_all against explain, and what its result can do."""

import pickle
from importlib import import_module

import joblib
import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from scipy import special
from sklearn.compose import make_column_transformer
from sklearn.ensemble import GradientBoostingClassifier, RandomForestClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

import xstab
from xstab.features import Groups, NoFeatures

RNG = np.random.default_rng(0)
X = pd.DataFrame(
    {"age": RNG.integers(18, 80, 90), "<b>$pay$": RNG.normal(size=90), "town": RNG.choice(["Oslo", "Lima"], 90)},
    index=pd.Index([f"c{i}" for i in range(90)], name="customer"),
)
Y = np.where((X["age"] > 45) ^ ((X["town"] == "Oslo") & (X["<b>$pay$"] > 0)), "bad", "good")
TEXTS = pd.Series(["a good film", "not a good film at all", "not fun"], index=[7, 3, 5])


def fitted(last, y=Y):
    encoder = make_column_transformer((OneHotEncoder(), ["town"]), remainder="passthrough")
    return make_pipeline(encoder, last).fit(X, y)


BOOSTED = fitted(GradientBoostingClassifier(n_estimators=8, random_state=0))
FOREST = fitted(RandomForestClassifier(5, random_state=0))
TEXT_MODEL = xstab.as_predictor(
    lambda texts: [0.3 + 0.5 * ("good" in text) - 0.2 * ("not" in text) for text in texts], class_names=["no", "yes"]
)


def assert_same(found, alone):
    assert (found.features, found.label, found.label_name) == (alone.features, alone.label, alone.label_name)
    assert (found.scale, found.explainer, found.view) == (alone.scale, alone.explainer, alone.view)
    for name in ("values", "stderr", "prediction", "baseline"):
        np.testing.assert_allclose(getattr(found, name), getattr(alone, name), atol=1e-12)


def by_hand(predict_proba, x, label, rng):
    return rng.normal(size=3) * np.sum(x["age"])


@pytest.mark.parametrize(
    "explainer", [None, xstab.TreeShap(), xstab.explainers.BackgroundShapley(60), xstab.Lime(50), by_hand]
)
@pytest.mark.parametrize("features", [None, Groups({"person": ["age"], "place": ["town"]})])
def test_each_row_is_what_explain_gives_with_the_same_seed(explainer, features):
    rows = X.groupby(Y).head(2).iloc[:, ::-1]
    options = {"background": X[-12:], "features": features, "rng": 3}
    found = xstab.explain_all(BOOSTED, rows, explainer, **options)
    assert set(found.labels) == {0, 1}
    assert found.to_frame().index.equals(rows.index)
    for i, explanation in enumerate(found):
        alone = xstab.explain(BOOSTED, rows.iloc[[i]], explainer, **options)
        assert_same(explanation, alone)
        np.testing.assert_allclose(found.to_frame().iloc[i][list(alone.features)], alone.values, atol=1e-12)


@pytest.mark.parametrize("backend", ["threading", "loky"])
def test_texts_keep_their_words_whatever_the_workers(backend):
    with joblib.parallel_config(backend):
        found = xstab.explain_all(TEXT_MODEL, TEXTS, xstab.Lime(40), n_jobs=2, rng=0)
    assert found.features is None
    for explanation, text in zip(found, TEXTS, strict=True):
        assert_same(explanation, xstab.explain(TEXT_MODEL, text, xstab.Lime(40), rng=0))
    assert found.to_frame().loc[3, "feature"].tolist() == TEXTS[3].split()


def test_a_table_in_parts_and_on_any_threads_gives_the_same(monkeypatch):
    whole = xstab.explain_all(FOREST, X, background=X, n_jobs=2)
    np.testing.assert_array_equal(xstab.explain_all(FOREST, X, background=X, n_jobs=1).values, whole.values)
    monkeypatch.setattr(import_module("xstab.explainers.explain_all"), "_PART_ROWS", 40)
    np.testing.assert_allclose(xstab.explain_all(FOREST, X, background=X).values, whole.values, atol=1e-12)
    np.testing.assert_allclose(whole.values.sum(axis=1) + whole.baselines, FOREST.predict_proba(X).max(axis=1))


@pytest.mark.parametrize("explainer", [None, xstab.ExactShapley()])
def test_each_row_may_have_its_label(explainer):
    model = fitted(RandomForestClassifier(3, random_state=0), np.array(["a", "b", "c"])[X["age"] % 3])
    for labels in (np.array([2, 0, 1]), ["c", "a", "b"]):
        found = xstab.explain_all(model, X[:3], explainer, background=X[-5:], label=labels)
        np.testing.assert_allclose(
            found.values.sum(axis=1) + found.baselines, model.predict_proba(X)[[0, 1, 2], [2, 0, 1]], atol=1e-12
        )
    with pytest.raises(ValueError, match="one for each of the 3 inputs"):
        xstab.explain_all(model, X[:3], explainer, background=X[-5:], label=[0, 1])


def test_other_containers_give_the_same():
    polars = pytest.importorskip("polars")
    expected = xstab.explain_all(BOOSTED, X[:3], background=X).values
    records = X[:3].to_dict("records")
    for rows in (records, iter(records), polars.DataFrame(records), X[:3].to_numpy(), X[:3].astype({"age": float})):
        np.testing.assert_allclose(xstab.explain_all(BOOSTED, rows, background=X).values, expected)
    assert xstab.explain_all(BOOSTED, X.iloc[2], background=X).to_frame().index.tolist() == ["c2"]


def test_bad_inputs_are_refused_before_any_query():
    model = xstab.as_predictor(lambda texts: [0.5] * len(texts))
    with pytest.raises(NoFeatures, match=r"positions \[1, 3\]"):
        xstab.explain_all(model, ["fine", "", "good", None])
    with pytest.raises(ValueError, match="empty"):
        xstab.explain_all(model, [])
    assert model.n_queries == 0
    with pytest.raises(ValueError, match="needs background="):
        xstab.explain_all(BOOSTED, X)


def test_a_warning_is_given_once():
    with pytest.warns(xstab.XstabWarning, match="constant") as caught:
        xstab.explain_all(lambda texts: [0.5] * len(texts), TEXTS[:2])
    assert len(caught) == 1


@pytest.mark.parametrize("explainer", [None, xstab.ExactShapley()])
def test_a_result_can_be_sliced_and_pickled_and_outlives_edits_of_the_table(explainer):
    rows = X[:6].copy()
    found = pickle.loads(pickle.dumps(xstab.explain_all(BOOSTED, rows, explainer, background=X[-5:])))
    rows["age"] = 0
    refused = found[found.labels == 0]
    assert refused.index.tolist() == X.index[:6][BOOSTED.predict(X[:6]) == "bad"].tolist()
    assert_same(found[2:][-1], found[5])
    assert found[0].view.labels[0] == f"age = {X['age'].iloc[0]}"
    with pytest.raises(IndexError):
        found[6]


@pytest.mark.parametrize(("model", "link"), [(BOOSTED, special.expit), (FOREST, np.asarray)])
def test_shap_gets_scores_that_all_speak_for_the_second_class(model, link):
    shap = pytest.importorskip("shap")
    theirs = xstab.explain_all(model, X, background=X).to_shap()
    np.testing.assert_allclose(
        link(theirs.values.sum(axis=1) + theirs.base_values), model.predict_proba(X)[:, 1], atol=1e-9
    )
    assert theirs.data[4].tolist() == X.iloc[4].tolist()
    theirs.feature_names = ["age", "pay", "town"]
    for draw, scores in [(shap.plots.beeswarm, theirs), (shap.plots.waterfall, theirs[0]), (shap.plots.bar, theirs)]:
        draw(scores, show=False)
        pyplot.close("all")


def test_shap_draws_texts():
    shap = pytest.importorskip("shap")
    theirs = xstab.explain_all(TEXT_MODEL, TEXTS, label="yes").to_shap()
    assert "".join(theirs[1].data) == TEXTS[3]
    assert "film" in shap.plots.text(theirs, display=False)


def test_the_beeswarm_draws_every_score_for_one_class_in_the_order_of_size():
    ax = xstab.explain_all(BOOSTED, X, background=X).plot(k=2)
    good = xstab.explain_all(BOOSTED, X, background=X, label="good").to_frame()
    first = good.abs().mean().idxmax()
    assert ax.get_yticklabels()[0].get_text() == first
    np.testing.assert_allclose(np.sort(ax.collections[0].get_offsets()[:, 0]), np.sort(good[first]))
    assert ax.get_xlabel() == "Attribution for class good in log-odds\nThe first 2 of 3 features"
    words = xstab.explain_all(TEXT_MODEL, TEXTS, label="yes").plot()
    assert words.get_yticklabels()[0].get_text() == "good"
    assert len(words.collections[0].get_offsets()) == 2
    pyplot.close("all")


def test_views_keep_names_as_text():
    found = xstab.explain_all(BOOSTED, X, background=X, label="bad")
    assert repr(found).startswith("TreeShap() of 90 inputs, for class bad in log-odds")
    assert "&lt;b&gt;" in found._repr_html_()
    assert "<b>" not in found._repr_html_()
