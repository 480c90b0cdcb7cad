"""Refitted models: their seeds, their samples, and what is refused."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
from joblib import parallel_config
from scipy import sparse
from sklearn.base import BaseEstimator, clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.cluster import KMeans
from sklearn.compose import make_column_transformer
from sklearn.ensemble import ExtraTreesClassifier, IsolationForest
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.feature_selection import SelectKBest, mutual_info_classif
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LinearRegression, LogisticRegression, SGDClassifier
from sklearn.model_selection import GridSearchCV, GroupKFold, KFold, PredefinedSplit, RandomizedSearchCV
from sklearn.naive_bayes import GaussianNB, MultinomialNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from sklearn.random_projection import GaussianRandomProjection
from sklearn.tree import DecisionTreeClassifier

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
        ((GaussianNB(), X, None), "requires y"),
        ((KNeighborsClassifier(metric="precomputed"), X, Y), "precomputed column"),
        ((GaussianNB(), X, Y, 0), "n must be"),
        ((GaussianNB(), X, Y, 10**9), "at most 1000"),
    ],
)
def test_misuse_names_the_remedy(arguments, message):
    with pytest.raises((TypeError, ValueError), match=message):
        refit(*arguments)


def table_and_target(n=400, seed=0):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(rng.normal(size=(n, 4)), columns=list("abcd"))
    return table, (table.a + table.b * table.c + rng.normal(size=n) > 0).astype(int)


TABLE, TARGET = table_and_target()
POSITIONS = np.arange(60)[:, None]


def test_a_search_chooses_as_it_does_on_fresh_rows():
    # A repeated row is its own nearest neighbour across the folds.
    search = GridSearchCV(KNeighborsClassifier(), {"n_neighbors": [1, 25]}, cv=3)
    assert {model.best_params_["n_neighbors"] for model in refit(search, TABLE, TARGET, 4, rng=0)} == {25}


def test_groups_stay_whole_and_reach_the_splitter():
    groups = np.arange(60) % 12
    search = GridSearchCV(Recording(), {}, cv=GroupKFold(3), scoring=lambda *_: 0)
    for given in ({"groups": groups}, {"fit_params": {"groups": groups}}):
        for model in refit(search, POSITIONS, np.arange(60) // 30, 3, rng=0, **given):
            assert np.bincount(groups[model.best_estimator_.rows_]).tolist().count(5) == 6
            assert len(model.best_estimator_.rows_) == 30
    with pytest.raises(ValueError, match="Pass groups="):
        refit(search, POSITIONS, np.arange(60) // 30)


@pytest.mark.parametrize("cv", [PredefinedSplit(np.repeat([-1, 0], [40, 20])), [(np.arange(40), np.arange(40, 60))]])
def test_folds_given_as_positions_follow_their_rows(cv):
    def is_later(model, rows, y):
        return float(model.rows_.max() < 40 <= rows.min())

    (model,) = refit(GridSearchCV(Recording(), {}, cv=cv, scoring=is_later), POSITIONS, np.arange(60) % 2, 1, rng=0)
    assert model.best_score_ == 1


def test_a_rare_class_keeps_a_row_for_each_inner_fold():
    y = np.r_[[2] * 5, TARGET[5:]]
    (model,) = refit(CalibratedClassifierCV(GaussianNB()), TABLE, y, 1, rng=0)
    assert model.classes_.tolist() == [0, 1, 2]


def test_the_seeds_of_splitters_grids_and_functions_change():
    selection = SelectKBest(partial(mutual_info_classif, random_state=0), k=2)
    grid = {
        "extratreesclassifier": [ExtraTreesClassifier(2, random_state=0)],
        "extratreesclassifier__random_state": [0],
    }
    search = GridSearchCV(
        make_pipeline(selection, ExtraTreesClassifier()), grid, cv=KFold(2, shuffle=True, random_state=0)
    )
    seeds = [
        (
            model.cv.random_state,
            model.best_estimator_[0].score_func.keywords["random_state"],
            model.best_estimator_[1].random_state,
        )
        for model in (search.fit(X, Y), *refit(clone(search), X, Y, 2, bootstrap=False, rng=0))
    ]
    assert seeds[0] == (0, 0, 0)
    assert len(set(np.ravel(seeds[1:]))) == 6
    assert search.cv.random_state == selection.score_func.keywords["random_state"] == 0


def test_weights_follow_their_rows_through_a_pipeline():
    # Only the weighted rows have a slope of 2.
    x = np.linspace(1, 2, 200)[:, None]
    is_counted = np.arange(200) % 2
    weights = {"linearregression__sample_weight": pd.Series(is_counted)}
    model = make_pipeline(LinearRegression()).fit(x, 2 * x[:, 0] * is_counted, **weights)
    for copy in refit(model, x, 2 * x[:, 0] * is_counted, 2, fit_params=weights, rng=0):
        assert copy[-1].coef_ == pytest.approx(2)


def test_columns_are_matched_by_name():
    model = LogisticRegression().fit(TABLE, TARGET)
    (usual,), (turned,) = (refit(model, table, TARGET, 1, rng=0) for table in (TABLE, TABLE.iloc[:, ::-1]))
    np.testing.assert_array_equal(turned.coef_, usual.coef_)


def test_a_validation_set_still_stops_each_refit():
    estimator, table, y = stopped_early("xgboost")
    arguments = {"eval_set": [(table[300:], y[300:])], "verbose": False}
    models = refit(clone(estimator), table[:300], y[:300], 4, fit_params=arguments, rng=0)
    assert len({model.best_iteration for model in models}) > 1


@pytest.mark.parametrize("how", ["groups", "fit_params"])
@pytest.mark.parametrize("library", ["lightgbm", "xgboost", "catboost"])
def test_a_ranker_keeps_its_queries(library, how):
    module = pytest.importorskip(library)
    sizes = np.tile([5, 15], 20)
    queries = np.repeat(np.arange(40), sizes)
    # Across queries the relevance falls with `a`, and within each it rises.
    relevance = np.where(queries % 2, 0, 2) + (TABLE.a > 0)
    table = TABLE.assign(a=TABLE.a + np.where(queries % 2, 1, -1))
    ranker, arguments = {
        "lightgbm": lambda: (module.LGBMRanker(n_estimators=5, verbose=-1, n_jobs=1), {"group": sizes}),
        "xgboost": lambda: (module.XGBRanker(n_estimators=5, n_jobs=1), {"qid": queries, "sample_weight": sizes}),
        "catboost": lambda: (module.CatBoostRanker(20, verbose=0, allow_writing_files=False), {"group_id": queries}),
    }[library]()
    if how == "groups":
        arguments.pop("sample_weight", None)
    ranker.fit(table, relevance, **arguments)
    for model in refit(ranker, table, relevance, 2, rng=0, **{how: queries if how == "groups" else arguments}):
        assert (model.predict(table.assign(a=2.0)) - model.predict(table.assign(a=-2.0))).mean() > 0
    with pytest.raises(ValueError, match="Pass groups="):
        refit(ranker, table, relevance)


@pytest.mark.parametrize(
    "fitted",
    [
        lambda: LogisticRegression().fit(TABLE, TARGET, sample_weight=1 + 4 * TARGET),
        lambda: LinearRegression().fit(TABLE, np.log1p(TARGET)),
        lambda: ExtraTreesClassifier(20).fit(*table_and_target(seed=1)),
        lambda: LogisticRegression().fit(TABLE, TARGET).set_params(C=1e-3),
    ],
    ids=["weights", "other targets", "other rows", "other settings"],
)
def test_refits_of_another_training_are_refused(fitted):
    with pytest.raises(ValueError, match=r"would not be refits .* pass them all as fit_params"):
        refit(fitted(), TABLE, TARGET, rng=0)


def test_a_booster_without_its_settings_or_margins_is_refused(tmp_path):
    xgboost = pytest.importorskip("xgboost")
    trained = xgboost.XGBClassifier(n_estimators=30, max_depth=2, learning_rate=0.1, n_jobs=1)
    trained.fit(TABLE, TARGET).save_model(tmp_path / "model.json")
    loaded = xgboost.XGBClassifier(n_jobs=1)
    loaded.load_model(tmp_path / "model.json")
    with pytest.raises(ValueError, match="load_model restores the trees"):
        refit(loaded, TABLE, TARGET, rng=0)
    loaded.set_params(n_estimators=30, max_depth=2, learning_rate=0.1)
    assert len(refit(loaded, TABLE, TARGET, 1, rng=0)) == 1

    margins = {"base_margin": 2 * TABLE.d}
    with pytest.raises(ValueError, match="base_margin"):
        refit(trained.fit(TABLE, TARGET, **margins), TABLE, TARGET, rng=0)
    assert len(refit(trained, TABLE, TARGET, 1, fit_params=margins, rng=0)) == 1


@pytest.mark.parametrize(
    "estimator",
    [
        ExtraTreesClassifier(5, random_state=1),
        DecisionTreeClassifier(max_features=2, max_depth=3),
        SGDClassifier(),
        RandomizedSearchCV(KNeighborsClassifier(), {"n_neighbors": range(10, 40)}, n_iter=2, cv=2),
        IsolationForest(n_estimators=10),
        KMeans(3),
    ],
    ids=lambda estimator: type(estimator).__name__,
)
def test_a_model_of_unknown_seed_and_row_order_is_not_refused(estimator):
    shuffled = np.random.default_rng(0).permutation(400)
    (model,) = refit(estimator, TABLE.iloc[shuffled], TARGET.iloc[shuffled], 1, bootstrap=False, rng=0)
    model.set_params(random_state=2)
    assert len(refit(model, TABLE, None if isinstance(model, IsolationForest | KMeans) else TARGET, 1, rng=0)) == 1


def test_a_search_that_chose_badly_is_not_refused():
    search = GridSearchCV(LogisticRegression(), {"C": [1e-4]}, cv=GroupKFold(2))
    groups = np.arange(400) % 10
    search.fit(TABLE, TARGET, groups=groups).set_params(param_grid={"C": [1e-4, 1]}, scoring="neg_log_loss")
    assert refit(search, TABLE, TARGET, 1, groups=groups, rng=0)[0].best_params_ == {"C": 1}


def test_a_skorch_network_starts_afresh_and_repeatably():
    skorch, torch = pytest.importorskip("skorch"), pytest.importorskip("torch")
    layer = torch.nn.Linear(4, 1)
    torch.nn.init.constant_(layer.weight, 9.0)
    network = skorch.NeuralNetRegressor(layer, max_epochs=1, train_split=None, iterator_train__shuffle=True, verbose=0)
    data = TABLE.to_numpy("float32"), TABLE[["a"]].to_numpy("float32")
    first, second = ([net.module_.weight.tolist() for net in refit(network, *data, 2, rng=0)] for _ in range(2))
    assert first == second
    assert first[0] != first[1]
    assert np.abs(first).max() < 1
    assert (layer.weight == 9).all()
