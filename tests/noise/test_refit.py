"""Refitted models: their seeds, their samples, and what is refused."""

import numpy as np
import pandas as pd
import pytest
from joblib import parallel_config
from scipy import sparse
from sklearn.base import BaseEstimator
from sklearn.compose import make_column_transformer
from sklearn.ensemble import ExtraTreesClassifier
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.naive_bayes import GaussianNB, MultinomialNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from sklearn.random_projection import GaussianRandomProjection

from xstab import XstabWarning
from xstab.noise import refit

RNG = np.random.default_rng(0)
X = pd.DataFrame(RNG.normal(size=(80, 3)), columns=["a", "b", "c"], index=RNG.permutation(80))
Y = (X.a + RNG.normal(size=80) > 0).astype(int)


class Recording(BaseEstimator):
    def fit(self, X, y):
        self.rows_, self.y_ = np.ravel(X), np.asarray(y)

    def predict_proba(self, X):
        raise NotImplementedError


def answers(models, inputs=X):
    return np.array([model.predict_proba(inputs)[:, 1] for model in models])


def test_new_seeds_reach_nested_steps_and_leave_the_original_alone():
    inner = make_pipeline(GaussianRandomProjection(2, random_state=0))
    pipeline = make_pipeline(make_column_transformer((inner, ["a", "b", "c"])), GaussianNB()).fit(X, Y)
    before = answers([pipeline])
    assert len(np.unique(answers(refit(pipeline, X, Y, 3, bootstrap=False, rng=0)), axis=0)) == 3
    assert inner[0].random_state == 0
    np.testing.assert_array_equal(answers([pipeline]), before)


def test_a_frozen_step_stays_as_it_is():
    frozen = GaussianRandomProjection(2, random_state=0).fit(X)
    models = refit(make_pipeline(FrozenEstimator(frozen), GaussianNB()), X, Y, 2, rng=0)
    assert frozen.random_state == 0
    np.testing.assert_array_equal(models[1][0].components_, frozen.components_)


@pytest.mark.parametrize("nested", [False, True])
@pytest.mark.parametrize("library", ["lightgbm", "xgboost", "catboost"])
def test_boosters_get_new_seeds(library, nested):
    module = pytest.importorskip(library)
    table = X.assign(kind=pd.Categorical(np.where(X.b > 0, "high", "low")))
    estimator = {
        "lightgbm": lambda: module.LGBMClassifier(n_estimators=4, colsample_bytree=0.5, seed=1, verbose=-1, n_jobs=1),
        "xgboost": lambda: module.XGBClassifier(n_estimators=4, subsample=0.5, enable_categorical=True, n_jobs=1),
        "catboost": lambda: module.CatBoostClassifier(4, cat_features=["kind"], verbose=0, allow_writing_files=False),
    }[library]()
    estimator = (make_pipeline(estimator) if nested else estimator).fit(table, Y)
    assert len(np.unique(answers(refit(estimator, table, Y, 3, bootstrap=False, rng=0), table), axis=0)) == 3


def stopped_early(library):
    """A booster whose fit was told its categories and when to stop. It draws nothing at random."""
    module = pytest.importorskip(library)
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"a": rng.normal(size=600), "code": rng.integers(6, size=600)})
    y = (table.a + 2 * table.code.isin([1, 4]) + rng.normal(size=600) > 1).astype(int)
    training, held_out = (table[:400], y[:400]), (table[400:], y[400:])
    if library == "lightgbm":
        estimator = module.LGBMClassifier(n_estimators=300, min_data_per_group=5, verbose=-1, n_jobs=1)
        stop = module.early_stopping(3, verbose=False)
        return estimator.fit(*training, eval_set=[held_out], categorical_feature=["code"], callbacks=[stop]), *training
    if library == "xgboost":
        estimator = module.XGBClassifier(n_estimators=300, early_stopping_rounds=3, n_jobs=1)
        return estimator.fit(*training, eval_set=[held_out], verbose=False), *training
    options = {"depth": 2, "use_best_model": True, "verbose": 0, "thread_count": 1, "allow_writing_files": False}
    estimator = module.CatBoostClassifier(n_estimators=100, **options)
    return estimator.fit(*training, eval_set=held_out, cat_features=["code"], early_stopping_rounds=1), *training


@pytest.mark.filterwarnings("ignore:The argument 'eval_set' is deprecated")
@pytest.mark.parametrize("library", ["lightgbm", "xgboost"])
def test_a_booster_is_refitted_as_it_was_fitted(library):
    estimator, table, y = stopped_early(library)
    for model in (estimator, make_pipeline(estimator)):
        np.testing.assert_allclose(answers(refit(model, table, y, 1, bootstrap=False), table), answers([model], table))


def test_catboost_keeps_its_rounds_its_rate_and_its_categories():
    estimator, table, y = stopped_early("catboost")
    (copy,) = refit(estimator, table, y, 1, rng=0)
    assert copy.tree_count_ == estimator.tree_count_ < 100
    assert (copy.learning_rate_, copy.get_cat_feature_indices()) == (estimator.learning_rate_, [1])


def test_a_frozen_model_is_warned_of():
    estimator, table, y = stopped_early("xgboost")
    with pytest.warns(XstabWarning, match="frozen model is not fitted again"):
        refit(make_pipeline(FrozenEstimator(estimator)), table, y, 1)


def test_many_labels_are_resampled_and_none_is_lost():
    labels = np.c_[np.random.default_rng(0).integers(2, size=(500, 20)), np.arange(500) == 0]
    for model in refit(Recording(), np.arange(500)[:, None], labels, 10, rng=0):
        assert model.y_.any(axis=0).all()
        assert len(set(model.rows_)) in (250, 251)


def test_a_strict_encoder_still_knows_hundreds_of_postcodes():
    table = pd.DataFrame({"postcode": [f"P{i % 300}" for i in range(700)]})
    models = refit(make_pipeline(OneHotEncoder(), MultinomialNB()), table, np.arange(700) % 2, 2, rng=0)
    assert len(np.unique(answers(models, table), axis=0)) == 2


@pytest.mark.parametrize(("replaced", "kept"), [(0.2, 714), (0.5, 500), (1, 334)])
def test_a_sample_repeats_no_row_and_keeps_the_order_and_every_class(replaced, kept):
    y = np.array(["rare"] + ["a", "b"] * 500)
    for model in refit(Recording(), np.arange(len(y))[:, None], y, 3, replaced=replaced, rng=0):
        np.testing.assert_array_equal(model.y_, y[model.rows_])
        assert sorted(model.y_) == ["a"] * (kept // 2) + ["b"] * (kept // 2) + ["rare"]
        assert (np.diff(model.rows_) > 0).all()


def test_a_regressions_refits_spread_as_its_standard_error_says():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(400, 1))
    slopes = [model.coef_[0] for model in refit(LinearRegression(), x, x[:, 0] + rng.normal(size=400), 100, rng=0)]
    assert np.std(slopes) == pytest.approx(1 / np.sqrt(400), rel=0.25)


def test_a_strict_encoder_still_knows_a_rare_category():
    table = X.assign(city=["Bern"] + ["Oslo"] * 79)
    pipeline = make_pipeline(make_column_transformer((OneHotEncoder(), ["city"])), LogisticRegression())
    assert answers(refit(pipeline, table, Y, rng=0), table).shape == (8, 80)


@pytest.mark.parametrize("form", [list, tuple, np.array, pd.Series])
def test_texts_are_resampled(form):
    texts = ["good film", "good fun", "fine plot", "dull film", "dull plot", "no fun"] * 9
    models = refit(make_pipeline(CountVectorizer(), MultinomialNB()), form(texts), [1, 1, 1, 0, 0, 0] * 9, 3, rng=0)
    assert len(np.unique(answers(models, texts), axis=0)) == 3


def test_every_kind_of_table_gets_the_same_sample():
    polars = pytest.importorskip("polars")
    tables = [X, X.to_numpy(), sparse.csr_matrix(X), polars.DataFrame(X.to_dict("list"))]
    weights = [refit(LogisticRegression(), table, Y, 1, rng=0)[0].coef_ for table in tables]
    np.testing.assert_allclose(weights, [weights[0]] * 4, atol=1e-6)


def test_neither_workers_nor_the_number_of_models_change_a_model():
    serial = answers(refit(ExtraTreesClassifier(3), X, Y, 4, rng=0))
    with parallel_config("threading"):
        np.testing.assert_array_equal(answers(refit(ExtraTreesClassifier(3), X, Y, 3, n_jobs=2, rng=0)), serial[:3])
    assert not np.array_equal(answers(refit(ExtraTreesClassifier(3), X, Y, 4, rng=1)), serial)


def test_refits_that_cannot_differ_are_warned_of():
    with pytest.warns(XstabWarning, match="all alike"):
        refit(GaussianNB(), X, Y, 2, bootstrap=False)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((len, X, Y), "retrained="),
        ((GaussianNB, X, Y), "must have fit"),
        ((GaussianNB(), X, Y[:5]), "got 5 for 80"),
        ((GaussianNB(), X, Y.sort_index()), "another order"),
        ((GaussianNB(), X, 1), "tables, arrays or lists"),
        ((GaussianNB(), X, None), "needs its targets"),
        ((GaussianNB(), X, Y, 0), "n must be"),
        ((GaussianNB(), X, Y, 10**9), "at most 1000"),
    ],
)
def test_misuse_names_the_remedy(arguments, message):
    with pytest.raises((TypeError, ValueError), match=message):
        refit(*arguments)
