"""LinearShap against Shapley values by brute force, and the models that it must refuse."""

import numpy as np
import pandas as pd
import pytest
from scipy import special
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import TransformedTargetRegressor, make_column_transformer
from sklearn.ensemble import VotingRegressor
from sklearn.impute import SimpleImputer
from sklearn.linear_model import Lasso, LinearRegression, LogisticRegression, PoissonRegressor, Ridge
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import (
    FunctionTransformer,
    KBinsDiscretizer,
    Normalizer,
    OneHotEncoder,
    PolynomialFeatures,
    SplineTransformer,
    StandardScaler,
    TargetEncoder,
)

import xstab
from xstab.explainers.linear import LinearShap
from xstab.features import Groups

rng = np.random.default_rng(0)
X = pd.DataFrame(
    {"age": rng.normal(40, 10, 200), "debt": rng.exponential(2, 200), "city": rng.choice(["a", "b", "c"], 200)}
)
AMOUNT = (X.age / 10 - X.debt + (X.city == "b") + rng.normal(size=200)).to_numpy()
CLASS = np.where(AMOUNT > 2.5, "good", "bad")
NUMBERS = ["age", "debt"]
ROWS, BACKGROUND = X[:3], X[3:15]


def encode(amounts, categories=None, **options):
    return make_column_transformer((amounts, NUMBERS), (categories or OneHotEncoder(), ["city"]), **options)


class WeightOfEvidence(TransformerMixin, BaseEstimator):
    """A step that does not say what it does with its columns."""

    def fit(self, rows, y):
        self.points_ = {name: pd.Series(y == "bad").groupby(bins).mean() for name, bins in self.bins(rows).items()}
        return self

    def bins(self, rows):
        return {"city": rows.city.to_numpy(), "debt": rows.debt.to_numpy() > 2, "age": rows.age.to_numpy() > 35}

    def transform(self, rows):
        return np.column_stack([self.points_[name].reindex(bins) for name, bins in self.bins(rows).items()])


def brute_force(function, features=None):
    model = xstab.as_predictor(function, task="regression")
    return xstab.explain_all(model, ROWS, xstab.ExactShapley(), background=BACKGROUND, features=features)


@pytest.mark.parametrize(
    "steps",
    [
        [encode(StandardScaler())],
        [encode(make_pipeline(SimpleImputer(add_indicator=True), SplineTransformer()), TargetEncoder())],
        [encode(KBinsDiscretizer(strategy="uniform"), sparse_threshold=1)],
        [WeightOfEvidence()],
    ],
    ids=["scaled", "splines", "sparse bins", "scorecard"],
)
@pytest.mark.parametrize(("label", "sign"), [("good", 1), ("bad", -1)])
def test_a_logistic_pipeline_gets_the_shapley_values_of_its_log_odds(steps, label, sign):
    model = make_pipeline(*steps, LogisticRegression()).fit(X, CLASS)
    found = xstab.explain_all(model, ROWS[["city", "debt", "age"]], LinearShap(), background=BACKGROUND, label=label)
    exact = brute_force(lambda rows: sign * model.decision_function(rows))
    assert found.scale == "log-odds"
    pd.testing.assert_frame_equal(found.to_frame()[X.columns], exact.to_frame(), atol=1e-9)
    assert special.expit(found.baselines + found.values.sum(axis=1)) == pytest.approx(found.predictions)


@pytest.mark.parametrize(
    ("last", "link", "scale"),
    [
        (GridSearchCV(Ridge(), {"alpha": [1, 9]}, cv=2), np.asarray, None),
        (VotingRegressor([("a", Ridge(50)), ("b", Lasso())], weights=[1, 3]), np.asarray, None),
        (PoissonRegressor(), np.log, "log units"),
        (TransformedTargetRegressor(Ridge(), func=np.log, inverse_func=np.exp), np.log, "log units"),
    ],
)
def test_amounts_are_explained_on_the_scale_where_they_add_up(last, link, scale):
    model = make_pipeline(encode(StandardScaler()), last).fit(X, AMOUNT + 20)
    found = xstab.explain_all(model, ROWS, LinearShap(), background=BACKGROUND)
    assert found.scale == scale
    assert found.values == pytest.approx(brute_force(lambda rows: link(model.predict(rows))).values)


def test_each_of_three_classes_gets_its_margin():
    model = make_pipeline(encode(StandardScaler()), LogisticRegression()).fit(X, np.digitize(AMOUNT, [1.5, 3]))
    found = xstab.explain_all(model, ROWS, LinearShap(), background=BACKGROUND, label=2)
    assert found.scale == "raw margin"
    assert found.values == pytest.approx(brute_force(lambda rows: model.decision_function(rows)[:, 2]).values)


def test_mixed_columns_are_exact_once_they_are_a_group():
    model = make_pipeline(encode(PolynomialFeatures()), LinearRegression()).fit(X, AMOUNT)
    with pytest.raises(ValueError, match="several features"):
        xstab.explain_all(model, ROWS, LinearShap(), background=BACKGROUND)
    groups = Groups({"both": NUMBERS})
    found = xstab.explain_all(model, ROWS, LinearShap(), background=BACKGROUND, features=groups)
    assert found.values == pytest.approx(brute_force(model.predict, groups).values)


def test_a_column_that_never_varies_scores_exactly_zero_in_single_precision():
    rows = X[NUMBERS].assign(year=0.1).to_numpy(np.float32)
    model = LogisticRegression().fit(rows, CLASS)
    assert not xstab.explain_all(model, rows, LinearShap(), background=rows).values[:, 2].any()


class WithKnockOut(Pipeline):
    def predict(self, rows):
        return np.where(rows.debt > 50, 0, super().predict(rows))


def with_rare_flag(rows):
    return rows[NUMBERS].assign(age_flag=1.0 * ((rows.age > 30) & (rows.debt > 50)))


@pytest.mark.parametrize(
    ("model", "y"),
    [
        (make_pipeline(encode(Normalizer()), Ridge()), AMOUNT),
        (make_pipeline(encode(StandardScaler()), CalibratedClassifierCV(LogisticRegression(), cv=2)), CLASS),
        (WithKnockOut([("encode", encode(StandardScaler())), ("ridge", Ridge())]), AMOUNT),
        (make_pipeline(FunctionTransformer(with_rare_flag), Ridge()), AMOUNT),
    ],
    ids=["normalised rows", "calibrated", "rare rule", "rare interaction"],
)
def test_what_is_not_a_sum_of_terms_is_refused_even_if_one_row_shows_it(model, y):
    rows = X.assign(debt=X.debt.mask(X.index == 150, 99))
    with pytest.raises(ValueError, match="LinearShap cannot explain"):
        xstab.explain_all(model.fit(rows, y), rows, LinearShap(), background=BACKGROUND)
