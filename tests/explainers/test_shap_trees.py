"""`ShapAdapter("tree")` gives shap's own numbers, or says why it cannot."""

import numpy as np
import pandas as pd
import pytest
from scipy import special
from sklearn.compose import make_column_transformer
from sklearn.decomposition import PCA
from sklearn.ensemble import GradientBoostingClassifier, GradientBoostingRegressor, RandomForestClassifier
from sklearn.linear_model import LinearRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

import xstab

shap = pytest.importorskip("shap")
lightgbm = pytest.importorskip("lightgbm")
xgboost = pytest.importorskip("xgboost")

TREE = xstab.ShapAdapter("tree")
RNG = np.random.default_rng(0)
X = pd.DataFrame(RNG.normal(size=(300, 3)).astype(np.float32).astype(float), columns=["a", "b", "c"])
AMOUNT = X["a"] + X["b"] * X["c"]
CLASS = (AMOUNT > 0).astype(int)
CITIES = X.assign(city=RNG.choice(["Oslo", "Lima", "Pune"], len(X)))


@pytest.mark.parametrize("background", [X, None], ids=["interventional", "path-dependent"])
@pytest.mark.parametrize(
    ("model", "y", "scale"),
    [
        (GradientBoostingClassifier(n_estimators=5), CLASS, "log-odds"),
        (RandomForestClassifier(5, max_depth=4, random_state=0), CLASS, "probability"),
        (xgboost.XGBClassifier(n_estimators=5), np.digitize(AMOUNT, [-0.5, 0.5]), "raw margin"),
        (lightgbm.LGBMRegressor(n_estimators=5, verbose=-1), AMOUNT, None),
        (lightgbm.LGBMRegressor(n_estimators=5, objective="poisson", verbose=-1), AMOUNT.abs(), "log units"),
    ],
    ids=["boosting", "forest", "three classes", "amount", "counts"],
)
def test_the_values_are_shaps(model, y, scale, background):
    model.fit(X, y)
    expected = shap.TreeExplainer(model, background).shap_values(X[:1])[0]
    label = 1 if hasattr(model, "classes_") else None
    result = xstab.explain(model, X.iloc[0], TREE, background=background, label=label)
    np.testing.assert_allclose(result.values, expected if expected.ndim == 1 else expected[:, 1], atol=1e-6)
    assert result.scale == scale
    assert np.isnan(result.stderr).all()


@pytest.mark.parametrize("model_output", ["raw", "probability"])
def test_the_scores_speak_for_the_explained_class(model_output):
    model = GradientBoostingClassifier(n_estimators=5).fit(X, CLASS)
    explainer = xstab.ShapAdapter("tree", model_output=model_output)
    result = xstab.explain(model, X.iloc[0], explainer, background=X, label=0)
    total = result.baseline + result.values.sum()
    probability = special.expit(total) if model_output == "raw" else total
    assert probability == pytest.approx(model.predict_proba(X[:1])[0, 0], abs=1e-6)


def test_encoded_columns_are_summed_into_the_users():
    encoder = make_column_transformer((OneHotEncoder(), ["city"]), remainder="passthrough")
    model = make_pipeline(encoder, GradientBoostingRegressor(n_estimators=9)).fit(
        CITIES, AMOUNT + 2 * (CITIES["city"] == "Oslo")
    )
    encoded = shap.TreeExplainer(model[-1], encoder.transform(CITIES)).shap_values(encoder.transform(CITIES[:1]))[0]
    result = xstab.explain(model, CITIES[:1], TREE, background=CITIES[["city", "c", "a", "b"]])
    np.testing.assert_allclose(result.values, [*encoded[3:], encoded[:3].sum()], atol=1e-6)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (lightgbm.LGBMRegressor(n_estimators=9, linear_tree=True, verbose=-1), "linear"),
        (GradientBoostingRegressor(n_estimators=5, init=LinearRegression()), "TreeShap"),
        (LinearRegression(), "shap cannot explain this LinearRegression"),
        (make_pipeline(PCA(2), GradientBoostingRegressor(n_estimators=5)), "PCA mixes the columns"),
    ],
    ids=["linear trees", "initial model", "no trees", "mixed columns"],
)
def test_values_that_are_not_the_models_are_refused_whatever_the_offset(model, message):
    with pytest.raises(ValueError, match=message):
        xstab.explain(model.fit(X, AMOUNT + 1e5), X.iloc[0], TREE, background=X)


def test_a_row_that_shap_sends_down_the_wrong_branch_gets_the_right_values():
    close = X.assign(a=1000 + X["a"] * 1e-5)  # In 32 bits, these are all but equal.
    model = lightgbm.LGBMRegressor(n_estimators=5, verbose=-1).fit(close, AMOUNT)
    with pytest.warns(xstab.XstabWarning, match="do not add up"):
        result = xstab.explain(model, close.iloc[0], TREE, background=close[:50])
    exact = xstab.explain(model, close.iloc[0], xstab.ExactShapley(), background=close[:50])
    np.testing.assert_allclose(result.values, exact.values, atol=1e-9)


def test_a_function_has_no_trees():
    with pytest.raises(TypeError, match="only a function"):
        xstab.explain(lambda rows: rows["a"] > 0, X.iloc[0], TREE, background=X)
