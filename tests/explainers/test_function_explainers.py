"""Functions as explainers: what they receive, and how what they return is put onto the features."""

import numpy as np
import pandas as pd
import pytest
from explainer_cases import BACKGROUND, ROW, small_audit, table_model
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor

import xstab
from xstab.features import Groups, Sentences, Superpixels

RNG = np.random.default_rng(0)
X = pd.DataFrame(RNG.normal(size=(200, 4)).astype(np.float32), columns=["age", "pay", "debt", "size"])
SCORE = X["age"] - 2 * X["pay"] + X["debt"] * X["size"]
Y = (SCORE > 0).astype(int)
TREE = xstab.ShapAdapter("tree")


@pytest.fixture(scope="module")
def shap():
    return pytest.importorskip("shap")


def boosted(y):
    return pytest.importorskip("xgboost").XGBClassifier(n_estimators=8, max_depth=3, n_jobs=1).fit(X, y)


def constant(inputs):
    return [0.6] * len(inputs)


@pytest.mark.parametrize("label", [0, 1])
def test_shaps_single_output_gets_the_sign_of_the_explained_class(shap, label):
    model = boosted(Y)
    row = X[model.predict(X) == label][:1]
    found = xstab.explain(model, row, lambda _, x, label, rng: shap.TreeExplainer(model)(x))
    theirs = shap.TreeExplainer(model).shap_values(row)[0]
    np.testing.assert_array_equal(found.values, theirs if label else -theirs)
    assert (found.label, found.scale) == (label, "log-odds")
    assert found.values.sum() > 0


def test_a_single_output_that_is_already_of_class_0_keeps_its_sign(shap):
    model = boosted(Y)
    background = X[-5:]

    def by_kernel(predict_proba, x, label, rng):
        return shap.KernelExplainer(lambda rows: predict_proba(rows)[:, label], background.to_numpy())(x, silent=True)

    found = xstab.explain(model, X[:1], by_kernel, label=0)
    exact = xstab.explain(model, X[:1], xstab.ExactShapley(), background=background, label=0)
    np.testing.assert_allclose(found.values, exact.values, atol=1e-6)
    assert found.scale is None


def test_a_single_output_of_another_model_is_warned_of(shap):
    other = boosted(X["age"] > 0)
    with pytest.warns(xstab.XstabWarning, match="names no class"):
        xstab.explain(boosted(Y), X[:1], lambda _, x, label, rng: shap.TreeExplainer(other)(x), label=0)


def test_a_function_of_the_estimator_follows_retraining_and_is_spared_output_noise(shap):
    model = boosted(Y)

    def tree_shap(predict_proba, x, label, rng, *, frame):
        return shap.TreeExplainer(predict_proba.estimator)(frame)

    retrained = [boosted(SCORE > 0.5)]
    report = xstab.audit(model, X[:3], [tree_shap, TREE], label=0, retrained=retrained, level=0.5, repeats=2, rng=0)
    ours, adapters = report.sources().query("source == 'retraining'")["change"]
    assert ours == pytest.approx(adapters, rel=1e-4)
    assert ours > 0.1
    assert report.records[0].explainer_queries.tolist() == [0, 0]


def test_three_classes_in_log_odds_are_recognised(shap):
    model = boosted(pd.qcut(SCORE, 3, labels=False))
    found = xstab.explain(model, X[:1], lambda _, x, label, rng: shap.TreeExplainer(model)(x), label=2)
    np.testing.assert_allclose(found.values, xstab.explain(model, X[:1], TREE, label=2).values, atol=1e-6)
    assert found.scale == "log-odds"


@pytest.mark.parametrize("kind", [RandomForestClassifier, RandomForestRegressor])
def test_an_array_with_the_outputs_last_is_read(shap, kind):
    model = kind(3, max_depth=3, random_state=0).fit(X, Y if kind is RandomForestClassifier else np.c_[Y, SCORE])
    theirs = shap.TreeExplainer(model).shap_values(X.iloc[0])
    assert theirs.shape == (4, 2)
    for label in (0, 1):
        np.testing.assert_array_equal(
            xstab.explain(model, X[:1], lambda *_: theirs, label=label).values, theirs[:, label]
        )


def test_a_function_that_asks_for_the_frame_gets_the_columns_dtypes():
    background = BACKGROUND.astype({"city": "category", "pets": "Int64"})
    seen = []

    def with_frame(predict_proba, x, label, rng, *, frame):
        seen.extend([x, frame])
        return [frame["age"].item(), 1, frame["pay"].item(), 2]

    xstab.explain(table_model, background.iloc[0], with_frame, background=background)
    assert isinstance(seen[0], pd.Series)
    pd.testing.assert_frame_equal(seen[1], background[:1])
    small_audit(table_model, background[:1], with_frame, background=background)
    assert len(seen) > 2
    assert all(frame.dtypes.equals(background.dtypes) for frame in seen[1::2])


def test_a_parameter_called_frame_that_has_a_default_is_left_alone():
    def scaled(predict_proba, x, label, rng, frame=3):
        return [frame] * 4

    assert xstab.explain(table_model, ROW, scaled).values.tolist() == [3] * 4


def test_scores_of_encoded_or_grouped_columns_are_summed():
    encoded = {"num__age": 1, "onehot__city_Oslo": 2, "onehot__city_Lima": 3, "num__pay": 4, "num__pets": 5}
    assert xstab.explain(table_model, ROW, lambda *_: encoded).values.tolist() == [1, 5, 4, 5]
    money = Groups({"money": ["age", "pay"]})
    for scores in (
        [1, 2, 3, 4],
        {"pets": 4, "pay": 3, "city": 2, "age": 1},
        [4, 2, 4],
        {"money": 4, "city": 2, "pets": 4},
    ):
        found = xstab.explain(table_model, ROW, lambda *_, scores=scores: scores, features=money)
        assert dict(zip(found.features, found.values, strict=True)) == {"money": 4, "city": 2, "pets": 4}


def test_tokens_are_summed_into_the_words_of_a_pair_and_into_sentences():
    tokens = list(zip(["[CLS]", "who", "won", "[SEP]", "li", "##ma", "won", "[SEP]"], range(8), strict=True))
    pair = {"text": "Who won", "text_pair": "Lima won"}
    assert xstab.explain(constant, pair, lambda *_: tokens).values.tolist() == [1, 2, 9, 6]
    pytest.importorskip("sentencex")
    assert xstab.explain(constant, "Who won? Lima won.", lambda *_: tokens, features=Sentences()).values.tolist() == [
        3,
        15,
    ]


@pytest.mark.parametrize("shape", [(2, 4), (2, 4, 3), (3, 2, 4), (1, 3, 2, 4)])
def test_scores_of_pixels_are_summed_into_segments(shape):
    segments = Superpixels(segments=[[0, 1, 1, 2], [0, 1, 2, 2]])
    found = xstab.explain(constant, np.zeros((2, 4, 3)), lambda *_: np.ones(shape), features=segments)
    assert (found.values / found.values.sum() * 8).tolist() == [2, 3, 3]
    assert found.values.sum() == np.prod(shape)


def test_a_peers_own_explainer_is_pointed_to_its_adapter(shap):
    model = RandomForestClassifier(2, max_depth=2).fit(X, Y)
    explainer = shap.TreeExplainer(model)
    for given in (explainer, explainer.shap_values):
        with pytest.raises(TypeError, match=r'TreeExplainer.*xstab\.ShapAdapter\("tree"\)'):
            xstab.explain(model, X[:1], given)
    with pytest.raises(TypeError, match=r'xstab\.ShapAdapter\("tree"\)'):
        xstab.audit(model, X[:2], [xstab.Lime(), explainer], background=X)
    lime_text = pytest.importorskip("lime.lime_text")
    with pytest.raises(TypeError, match=r"xstab\.LimeAdapter\(\)"):
        xstab.explain(constant, "a film", lime_text.LimeTextExplainer().explain_instance)
