"""TreeShap against Shapley values by brute force."""

import json
from importlib import import_module
from math import comb

import numpy as np
import pandas as pd
import pytest
from scipy import sparse, special, stats
from sklearn import ensemble, preprocessing, tree
from sklearn.base import BaseEstimator, ClassifierMixin, clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import TransformedTargetRegressor, make_column_selector, make_column_transformer
from sklearn.decomposition import PCA
from sklearn.feature_selection import SelectKBest
from sklearn.impute import KNNImputer, SimpleImputer
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.model_selection import FixedThresholdClassifier, GridSearchCV
from sklearn.multioutput import MultiOutputClassifier, MultiOutputRegressor
from sklearn.pipeline import make_pipeline, make_union

import xstab
from xstab import explain_all
from xstab.explainers.trees import TreeShap, UnreadableTrees, engine, fitted
from xstab.features import FeatureSpace, Groups

pytestmark = pytest.mark.filterwarnings("ignore:X does not have valid feature names")

TREE = TreeShap()
RNG = np.random.default_rng(0)
N = 240
# Close large numbers, which 32 bits cannot tell apart, zeros, and missing values.
X = pd.DataFrame(
    {
        "a b": RNG.normal(size=N),
        "stamp": 1e9 + RNG.integers(0, 9, N),
        "count": RNG.integers(-1, 3, N),
        "gaps": np.where(RNG.random(N) < 0.2, np.nan, RNG.normal(size=N)),
    }
)
FULL = X.fillna(0.5).assign(stamp=X["stamp"] - 1e9)
TOWNS = np.array(["Oslo", "Lima", "Bern", "Århus", "Rome", "Kyiv"])
TOWN = RNG.integers(0, 6, N)
MIXED = X.assign(count=pd.Categorical(TOWNS[TOWN]), stamp=pd.Categorical(X["count"]))
TARGET = X["a b"] * (X["count"] > 0) + (X["stamp"] - 1e9) / 4 + X["gaps"].fillna(2) * np.sin(2.0 * TOWN) + TOWN % 2
Y = {1: TARGET - TARGET.min() + 0.1, 2: (TARGET.median() < TARGET).astype(int), 3: pd.qcut(TARGET, 3, labels=False)}
SMALL = {
    "lightgbm": {"n_estimators": 6, "min_child_samples": 5, "min_data_per_group": 3, "verbose": -1, "n_jobs": 1},
    "xgboost": {"n_estimators": 6, "max_depth": 4, "enable_categorical": True, "n_jobs": 1},
    "catboost": {"iterations": 8, "depth": 4, "verbose": 0, "thread_count": 1, "allow_writing_files": False},
}


def make(name, n_classes, kind=None, **options):
    kind = kind or ("Regressor" if n_classes == 1 else "Classifier")
    if library := {"LGBM": "lightgbm", "XGB": "xgboost", "CatBoost": "catboost"}.get(name):
        return getattr(pytest.importorskip(library), name + kind)(**SMALL[library] | options)
    model = getattr(tree if name == "DecisionTree" else ensemble, name + kind)(random_state=0, **options)
    return model.set_params(**{key: 5 for key in ("n_estimators", "max_iter") if key in model.get_params()})


def raw_outputs(model, rows):
    """By (row, class): margins for boosting, and otherwise the model's output."""
    name = type(model).__name__
    if name.startswith("LGBM"):
        raw = model.predict(rows, raw_score=True) / (model.booster_.current_iteration() if is_forest(model) else 1)
    elif name.startswith("XGB"):
        raw = model.predict(rows, output_margin=True)
    elif name in ("CatBoostClassifier", "CatBoostRegressor"):
        raw = model.predict(rows, prediction_type="RawFormulaVal")
    elif getattr(model, "loss", None) in ("poisson", "gamma"):
        raw = np.log(model.predict(rows))
    else:
        raw = getattr(model, "decision_function", getattr(model, "predict_proba", model.predict))(rows)
    if raw.ndim == 1:
        return np.c_[-raw, raw] if "Classifier" in name else raw[:, None]
    return raw


def is_forest(model):
    return model.boosting_type == "rf"


def brute_force(outputs, row, background, weights=None, owners=None):
    """Shapley values by (feature, class), and the baseline."""
    owners = np.arange(row.shape[1]) if owners is None else np.array(owners)
    d = owners.max() + 1
    n = len(background)
    kept = (np.arange(2**d)[:, None] >> owners & 1).repeat(n, axis=0)
    places = np.where(kept, n, np.tile(np.arange(n), 2**d)[:, None])
    both = pd.concat([background, row])
    mixes = pd.DataFrame({name: both[name].array.take(places[:, j]) for j, name in enumerate(both)})
    values = np.average(np.asarray(outputs(mixes), float).reshape(2**d, n, -1), axis=1, weights=weights)
    gains = [
        sum((values[m | 1 << j] - values[m]) / comb(d - 1, m.bit_count()) for m in range(2**d) if not m >> j & 1)
        for j in range(d)
    ]
    return np.array(gains) / d, values[0]


def check(model, table, outputs=None, *, n_background=15, owners=None, atol=3e-6, **options):
    """Both ways to score, for every class. It returns the scale."""
    outputs = outputs or (lambda rows: raw_outputs(model, rows))
    background = table.iloc[-n_background:]
    rows = table.iloc[[X["gaps"].isna().argmax(), 0, 1]]
    truths = [brute_force(outputs, rows[i : i + 1], background, owners=owners) for i in range(len(rows))]
    values = np.array([values for values, _ in truths])
    baselines = truths[0][1]
    assert np.abs(values).max() > 1e-3
    predictor = xstab.as_predictor(model)
    for label, baseline in enumerate(baselines):
        found = explain_all(predictor, rows, TREE, background=background, label=label, **options)
        np.testing.assert_allclose(found.values, values[..., label], atol=atol, rtol=0)
        np.testing.assert_allclose(found.baselines, baseline, atol=atol)
    alone = xstab.explain(predictor, rows[:1], TREE, background=background, label=label, **options)
    np.testing.assert_allclose(alone.values, values[0, :, label], atol=atol, rtol=0)
    return found.scale


# For each kind of model: the objectives by number of classes, and the options to draw from.
SWEEP = {
    "XGB": (
        {
            1: ["reg:squarederror", "reg:absoluteerror", "count:poisson", "reg:tweedie", "reg:gamma"],
            2: ["binary:logistic"],
            3: ["multi:softprob", "multi:softmax"],
        },
        {
            "booster": ["gbtree", "dart"],
            "rate_drop": [0.4],
            "grow_policy": ["depthwise", "lossguide"],
            "num_parallel_tree": [1, 2],
            "max_cat_to_onehot": [1, 5],
            "missing": [np.nan, np.nan, 0],
            "gamma": [0, 1],
            "max_depth": [2, 9],
        },
    ),
    "LGBM": (
        {1: ["l2", "l1", "poisson", "tweedie", "quantile"], 2: ["binary"], 3: ["multiclass", "multiclassova"]},
        {
            "boosting_type": ["gbdt", "dart", "rf"],
            "colsample_bytree": [0.8],
            "zero_as_missing": [False, True],
            "use_missing": [True, True, False],
            "max_cat_to_onehot": [1, 8],
            "num_leaves": [3, 31],
            "extra_trees": [False, True],
            "sigmoid": [1.0, 1.0, 2.0],
        },
    ),
    "CatBoost": (
        {1: ["RMSE", "MAE", "Poisson"], 2: ["Logloss", "CrossEntropy"], 3: ["MultiClass", "MultiClassOneVsAll"]},
        {"nan_mode": ["Min", "Max"], "one_hot_max_size": [2, 4, 8], "max_ctr_complexity": [1], "depth": [2, 6]},
    ),
    "HistGradientBoosting": (
        {1: ["squared_error", "absolute_error", "poisson", "gamma"], 2: ["log_loss"], 3: ["log_loss"]},
        {"min_samples_leaf": [2, 20], "early_stopping": [False, True], "categorical_features": ["from_dtype"]},
    ),
    "GradientBoosting": (
        {1: ["squared_error", "huber", "quantile"], 2: ["log_loss", "exponential"], 3: ["log_loss"]},
        {"init": [None, "zero"], "subsample": [1.0, 0.6], "max_depth": [1, 6], "n_iter_no_change": [None, 1]},
    ),
    "RandomForest": ({}, {"max_depth": [3, None], "max_leaf_nodes": [None, 12], "ccp_alpha": [0, 0.002]}),
    "ExtraTrees": ({}, {"max_depth": [3, None], "bootstrap": [False, True]}),
    "DecisionTree": ({}, {"max_depth": [3, None], "splitter": ["best", "random"]}),
}


def drawn_model(name, seed):
    """A model with random options, and the table that it is explained on."""
    rng = np.random.default_rng(seed)
    n_classes = seed % 3 + 1
    objectives, choices = SWEEP[name]
    options = {key: values[rng.integers(len(values))] for key, values in choices.items()}
    if objectives:
        options["loss" if "Gradient" in name else "objective"] = str(rng.choice(objectives[n_classes]))
    takes_categories = name in ("XGB", "LGBM", "CatBoost", "HistGradientBoosting")
    table = FULL if name == "GradientBoosting" else MIXED if takes_categories and seed % 2 else X
    if name == "CatBoost" and table is MIXED:
        options["cat_features"] = ["stamp", "count"]
    elif name == "CatBoost":
        options["grow_policy"] = str(rng.choice(["SymmetricTree", "Depthwise", "Lossguide"]))
    # Half the models meet their first missing value when they are explained.
    train = table if rng.random() < 0.5 else table.fillna({"gaps": 0})
    y = Y[n_classes]
    arguments = {}
    if name in ("XGB", "LGBM", "CatBoost") and rng.random() < 0.5:
        options |= {"early_stopping_rounds": 2, "learning_rate": 0.9}
        arguments = {"eval_set": [(train[150:], y[150:])]} | ({"verbose": False} if name == "XGB" else {})
    return make(name, n_classes, **options).fit(train[:150], y[:150], **arguments), table


@pytest.mark.filterwarnings("ignore::UserWarning", "ignore::FutureWarning", "ignore::DeprecationWarning")
@pytest.mark.parametrize(
    ("name", "seed"), [(name, seed) for name in SWEEP for seed in range(9 if SWEEP[name][0] else 3)]
)
def test_a_sweep_of_options_equals_brute_force(name, seed):
    check(*drawn_model(name, seed))


def test_xgboost_with_early_stopping_keeps_its_categories_in_any_order():
    table = MIXED.assign(count=MIXED["count"].cat.rename_categories({"Århus": "Aarhus"}))
    model = make("XGB", 1, n_estimators=30, learning_rate=1, early_stopping_rounds=3)
    model.fit(table[:150], Y[1][:150], eval_set=[(table[150:], Y[1][150:])], verbose=False)
    assert model.best_iteration + 1 < model.get_booster().num_boosted_rounds()
    backwards = table["count"].cat.categories[::-1]
    check(model, table.assign(count=table["count"].cat.reorder_categories(backwards)), model.predict)


def test_an_xgboost_model_that_was_saved_without_its_categories_is_read_as_it_predicts(tmp_path):
    saved = json.loads(make("XGB", 1).fit(MIXED, Y[1]).get_booster().save_raw("json"))
    saved["learner"]["gradient_booster"]["model"].pop("cats", None)
    saved["version"] = [2, 1, 4]
    (tmp_path / "old.json").write_text(json.dumps(saved))
    model = make("XGB", 1)
    model.load_model(tmp_path / "old.json")
    check(model, MIXED, model.predict)


@pytest.mark.parametrize("name", ["LGBM", "CatBoost", "HistGradientBoosting"])
def test_categories_go_by_name_in_any_order(name):
    options = {"cat_features": ["stamp", "count"], "max_ctr_complexity": 1} if name == "CatBoost" else {}
    model = make(name, 2, **options).fit(MIXED, Y[2])
    check(model, MIXED.assign(count=MIXED["count"].cat.reorder_categories(TOWNS)))


@pytest.mark.parametrize("name", ["XGB", "LGBM"])
def test_bare_boosters_and_continued_training(name):
    first = make(name, 3).fit(MIXED, Y[3])
    model = make(name, 3).fit(MIXED, Y[3], **{"xgb_model" if name == "XGB" else "init_model": first})
    booster = model.get_booster() if name == "XGB" else model.booster_
    assert check(booster, MIXED, lambda rows: raw_outputs(model, rows)) == "raw margin"


def test_a_bare_booster_takes_its_code_for_a_missing_value():
    coded = X.fillna(-999)
    model = make("XGB", 1, missing=-999).fit(coded, Y[1] + 5 * (X["gaps"].isna() | (X["gaps"] > 0)))
    check(xstab.as_predictor(model.get_booster(), missing=-999), coded, model.predict)


@pytest.mark.parametrize("scaled", [False, True])
def test_a_step_that_needs_polars_gets_it(scaled):
    polars = pytest.importorskip("polars")
    step = preprocessing.FunctionTransformer(lambda rows: rows.with_columns(polars.col("gaps").abs()))
    table = polars.DataFrame(FULL.to_dict("list"))
    scaler = make_column_transformer((preprocessing.StandardScaler(), ["gaps", "a b"]), verbose_feature_names_out=False)
    first = scaler.set_output(transform="polars") if scaled else "passthrough"
    pipeline = make_pipeline(first, step, make("DecisionTree", 1)).fit(table, Y[1])
    truth, _ = brute_force(lambda rows: pipeline.predict(polars.DataFrame(rows.to_dict("list"))), FULL[:1], FULL[-9:])
    np.testing.assert_allclose(explain_all(pipeline, table[:2], TREE, background=table[-9:]).values[0], truth[:, 0])


def test_sparse_rows_are_left_to_another_explainer():
    table = sparse.csr_matrix(FULL.clip(lower=0))
    model = make("XGB", 1).fit(table, Y[1])
    found = explain_all(model, table[:4], background=table[-9:])
    assert "TreeShap" not in found.explainer
    totals = [scores.sum() for scores in found.values] + found.baselines
    np.testing.assert_allclose(totals, model.predict(table[:4]), atol=1e-5)


@pytest.mark.parametrize("name", ["XGB", "LGBM", "CatBoost"])
def test_a_rankers_score_is_explained(name):
    groups = {
        "LGBM": {"group": [20] * 12},
        "XGB": {"qid": np.arange(N) // 20},
        "CatBoost": {"group_id": np.arange(N) // 20},
    }
    model = make(name, 1, "Ranker").fit(X, Y[3], **groups[name])
    assert check(model, X, model.predict) is None


@pytest.mark.parametrize(
    "build",
    [
        lambda: make("RandomForest", 1),
        lambda: make("XGB", 1),
        lambda: make("XGB", 1, multi_strategy="multi_output_tree"),
        lambda: make("CatBoost", 1, loss_function="MultiRMSE"),
        lambda: MultiOutputRegressor(make("LGBM", 1)),
    ],
)
def test_label_chooses_among_a_regressions_outputs(build):
    model = build().fit(X, np.c_[Y[1], X["a b"] * X["count"]])
    assert check(model, X, model.predict) is None


@pytest.mark.parametrize(("name", "wrapper"), [("RandomForest", None), ("LGBM", MultiOutputClassifier)])
def test_each_of_several_labels_is_explained_for_its_presence(name, wrapper):
    model = make(name, 2) if wrapper is None else wrapper(make(name, 2))
    model.fit(X, np.c_[Y[2], X["a b"] > 0])
    link = special.logit if wrapper else np.asarray
    check(model, X, lambda rows: link(np.array(model.predict_proba(rows))[..., 1].T))


def test_wrappers_are_seen_through_and_scales_named():
    search = GridSearchCV(make("DecisionTree", 2), {"max_depth": [3]}, cv=2)
    wrapped = FixedThresholdClassifier(search, threshold=0.3).fit(X, Y[2])
    assert check(wrapped, X, wrapped.predict_proba) == "probability"
    assert check(make("LGBM", 2).fit(X, Y[2]), X) == "log-odds"
    for function, inverse, scale in [(np.log1p, np.expm1, "log units"), (np.sqrt, np.square, "the trees' raw units")]:
        model = TransformedTargetRegressor(make("DecisionTree", 1), func=function, inverse_func=inverse).fit(X, Y[1])
        assert check(model, X, model.regressor_.predict) == scale


class Blend(ClassifierMixin, BaseEstimator):
    """A classifier, and a regressor that corrects its log-odds."""

    def fit(self, rows, y):
        self.classes_ = np.array([0, 1])
        self.summands_ = [(0.7, make("LGBM", 2).fit(rows, y)), (2.0, make("XGB", 1).fit(rows, y - 0.5))]
        self.constant_ = 0.4
        return self

    def decision_function(self, rows):
        return self.constant_ + sum(weight * raw_outputs(member, rows)[:, -1] for weight, member in self.summands_)

    def predict_proba(self, rows):
        return special.expit(self.decision_function(rows)[:, None] * [-1, 1])

    def predict(self, rows):
        return self.predict_proba(rows).argmax(axis=1)


def test_sums_of_tree_models_equal_brute_force():
    scaled = make_pipeline(preprocessing.StandardScaler(), make("GradientBoosting", 1))
    members = [("a", make("LGBM", 1)), ("b", "drop"), ("c", scaled), ("d", make("XGB", 1))]
    forests = [(name, make(name, 3)) for name in ("RandomForest", "ExtraTrees")]
    for model, n_classes in [
        (ensemble.BaggingClassifier(n_estimators=4, max_features=3, bootstrap_features=True, random_state=0), 3),
        (ensemble.BaggingRegressor(make("HistGradientBoosting", 1), 3, max_features=2, random_state=0), 1),
        (ensemble.VotingRegressor(members, weights=[1, 5, 2, 4]), 1),
        (ensemble.VotingClassifier(forests, voting="soft", weights=[1, 3]), 3),
    ]:
        model.fit(FULL, Y[n_classes])
        check(model, FULL, getattr(model, "predict_proba", model.predict))
    fits = [make(name, 1).fit(X, Y[1]) for name in ("LGBM", "XGB", "CatBoost")]
    check(fits, X, lambda rows: np.mean([fit.predict(rows) for fit in fits], axis=0))
    blend = Blend().fit(X, Y[2])
    assert check(blend, X, lambda rows: special.logit(blend.predict_proba(rows))) == "log-odds"


# "plan_x" is both a column and a category of "plan".
RAW = pd.DataFrame(
    {"plan": np.array(["x", "y", "z"])[TOWN % 3], "plan_x": X["a b"], "town": TOWNS[TOWN], "gaps": X["gaps"]}
)
NUMBERS = ["gaps", "plan_x"]


def one_hot(**options):
    return preprocessing.OneHotEncoder(handle_unknown="ignore", **options)


def with_dummies(rows):
    dtypes = {"plan": pd.CategoricalDtype([*"xyz"]), "town": pd.CategoricalDtype(TOWNS)}
    return pd.get_dummies(rows.astype(dtypes), prefix_sep="_is_")


PIPELINES = {
    "one-hot": [make_column_transformer((one_hot(drop="first"), ["town", "plan"]), remainder="passthrough")],
    "nested": [
        make_column_transformer(
            (make_pipeline(SimpleImputer(add_indicator=True), preprocessing.StandardScaler()), NUMBERS),
            (preprocessing.OrdinalEncoder(), make_column_selector(dtype_exclude="number")),
        ).set_output(transform="pandas"),
        "passthrough",
    ],
    "selected": [
        make_column_transformer((one_hot(), [0]), (SimpleImputer(), slice(3, 4)), (PCA(1), ["plan_x"])),
        SelectKBest(lambda rows, y: np.array([1, 0, 1, 0, 1]), k=3),
    ],
    "union": [
        make_column_transformer((SimpleImputer(), NUMBERS)),
        make_union(preprocessing.FunctionTransformer(lambda rows: rows[:, ::-1] ** 2), preprocessing.Binarizer()),
    ],
    "function": [preprocessing.FunctionTransformer(with_dummies)],
}


@pytest.mark.parametrize("case", PIPELINES)
def test_the_players_are_the_users_columns(case):
    pipeline = clone(make_pipeline(*PIPELINES[case], make("LGBM", 2))).fit(RAW, np.array(["bad", "good"])[Y[2]])
    check(pipeline, RAW, lambda rows: special.logit(pipeline.predict_proba(rows)))


@pytest.mark.parametrize("name", ["XGB", "LGBM", "RandomForest"])
def test_sparse_encodings_keep_each_librarys_meaning(name):
    encoder = make_column_transformer((one_hot(), ["town", "plan"]), ("passthrough", ["plan_x"]), sparse_threshold=1)
    pipeline = make_pipeline(encoder, make(name, 1)).fit(RAW, Y[1] + 3 * (TOWN == 1))
    check(pipeline, RAW, pipeline.predict)


def test_a_group_is_one_player():
    model = make("RandomForest", 1).fit(X, Y[1])
    check(model, X, owners=[0, 1, 0, 2], features=Groups({"both": ["a b", "count"]}))


@pytest.mark.parametrize(
    "step",
    [
        PCA(2),
        KNNImputer(),
        preprocessing.Normalizer(),
        preprocessing.FunctionTransformer(np.cumsum, kw_args={"axis": 1}),
    ],
    ids=lambda step: type(step).__name__,
)
def test_mixed_columns_are_refused_unless_they_are_one_group(step):
    encoder = make_column_transformer((make_pipeline(SimpleImputer(), step), NUMBERS), (one_hot(), ["plan"]))
    pipeline = make_pipeline(encoder, make("DecisionTree", 1, max_depth=4)).fit(RAW, Y[1])
    with pytest.raises(UnreadableTrees, match=rf"{type(step).__name__} mixes the columns \['plan_x', 'gaps'\]"):
        xstab.explain(pipeline, RAW[:1], TREE, background=RAW[-20:])
    check(pipeline, RAW, pipeline.predict, owners=[0, 1, 2, 1], features=Groups({"numbers": NUMBERS}))


def test_a_step_that_mixes_columns_for_one_rare_row_is_noticed():
    step = preprocessing.FunctionTransformer(lambda rows: rows.assign(gaps=rows["gaps"].mask(rows["count"] > 9, 5)))
    pipeline = make_pipeline(step, make("DecisionTree", 1)).fit(FULL, Y[1])
    check(pipeline, FULL, pipeline.predict)
    rows = FULL[:50].assign(count=[0] * 49 + [10])
    with pytest.raises(UnreadableTrees, match="For some rows, a step"):
        explain_all(pipeline, rows, TREE, background=FULL[-20:])
    with pytest.warns(xstab.XstabWarning, match="cannot explain every row"):
        found = explain_all(pipeline, rows[-2:], background=FULL[-20:], rng=0)
    truth = brute_force(pipeline.predict, rows[-1:], FULL[-20:])[0][:, 0]
    np.testing.assert_allclose(found.values[-1], truth, atol=1e-9)
    np.testing.assert_allclose(xstab.explain(pipeline, rows[-1:], background=FULL[-20:]).values, truth, atol=1e-9)


@pytest.mark.parametrize("step", [lambda rows: rows - rows.mean(), lambda rows: rows.add(rows.index % 2, axis=0)])
def test_a_step_that_reads_the_batch_or_the_index_is_noticed(step):
    pipeline = make_pipeline(preprocessing.FunctionTransformer(step), make("DecisionTree", 1)).fit(FULL, Y[1])
    with pytest.raises(UnreadableTrees, match="reads more than the row"):
        xstab.explain(pipeline, FULL[:1], TREE, background=FULL[-20:])


@pytest.mark.parametrize("name", ["LGBM", "GradientBoosting", "RandomForest"])
def test_a_large_offset_costs_no_digits(name):
    model = make(name, 1).fit(FULL, 1e6 + Y[1])
    check(model, FULL, atol=1e-8)


@pytest.mark.parametrize("offset", [0, 1e6])
def test_the_check_of_the_sum_finds_a_small_misreading_under_any_offset(monkeypatch, offset):
    model = make("GradientBoosting", 1).fit(FULL, offset + Y[1])
    reader = import_module("xstab.explainers.trees.scikit_learn")
    read_tree = reader._tree
    monkeypatch.setattr(reader, "_tree", lambda nodes, values: read_tree(nodes, values * (1 + 1e-5)))
    with pytest.raises(UnreadableTrees, match="more than the sum of its trees"):
        explain_all(model, FULL[:5], TREE, background=FULL[-20:])


class Capped(ensemble.VotingRegressor):
    def predict(self, rows):
        return np.where(rows["count"] > 9, 0, super().predict(rows))


def test_a_rule_that_overrides_the_trees_on_one_row_is_noticed():
    model = Capped([("tree", make("DecisionTree", 1))]).fit(FULL, Y[1])
    with pytest.raises(UnreadableTrees, match="do not follow from the sum"):
        explain_all(model, FULL[:50].assign(count=[0] * 49 + [10]), TREE, background=FULL[-20:])


UNREADABLE = {
    "initial LinearRegression": lambda: make("GradientBoosting", 1, init=LinearRegression()).fit(FULL, 1e6 + Y[1]),
    "leaves hold linear": lambda: make("LGBM", 1, linear_tree=True).fit(FULL, 1e5 + Y[1]),
    "booster is linear": lambda: make("XGB", 1, booster="gblinear", max_depth=None, enable_categorical=False).fit(
        FULL, Y[1]
    ),
    "got a CalibratedClassifierCV": lambda: CalibratedClassifierCV(make("LGBM", 2), cv=2).fit(FULL, Y[2]),
    "got a LogisticRegression": lambda: ensemble.VotingClassifier(
        [("a", make("RandomForest", 2)), ("b", make_pipeline(SimpleImputer(), LogisticRegression()))], voting="soft"
    ).fit(FULL, Y[2]),
    "do not follow": lambda: ensemble.VotingClassifier(
        [(name, make(name, 2)) for name in ("LGBM", "XGB")], voting="soft"
    ).fit(FULL, Y[2]),
    "got a IsolationForest": lambda: ensemble.IsolationForest(n_estimators=3, random_state=0).fit(FULL),
}


@pytest.mark.parametrize("cause", UNREADABLE)
def test_what_is_no_sum_of_trees_is_refused_by_name_and_explained_otherwise_by_default(cause):
    model = UNREADABLE[cause]()
    with pytest.raises(UnreadableTrees, match=cause):
        xstab.explain(model, FULL[:1], TREE, background=FULL[-10:])
    predictor = xstab.as_predictor(model)
    found = explain_all(model, FULL[:1], background=FULL[-10:], label=0)
    np.testing.assert_allclose(found.values[0], brute_force(predictor, FULL[:1], FULL[-10:])[0][:, 0], atol=1e-5)


def test_other_refusals_name_their_cause():
    forest = make("RandomForest", 2).fit(X, Y[2])
    combinations = make("CatBoost", 2, cat_features=["stamp", "count"], max_ctr_complexity=2, iterations=30)
    for model, rows, message in [
        (lambda rows: forest.predict_proba(rows), X, "Pass the fitted model itself"),
        (xstab.ProbabilityPerturber(forest, variance=0.1, rng=0), X, "under output noise"),
        (combinations.fit(MIXED, Y[2]), MIXED, "max_ctr_complexity=1"),
        (make("RandomForest", 3).fit(X, np.c_[Y[3], Y[2]]), X, "not each has two classes"),
    ]:
        with pytest.raises(UnreadableTrees, match=message):
            xstab.explain(model, rows[:1], TREE, background=rows[-10:], label=1)
    with pytest.raises(ValueError, match="needs background="):
        xstab.explain(forest, X[:1], TREE)
    with pytest.raises(UnreadableTrees):
        xstab.explain(lambda texts: [0.6] * len(texts), "a film", TREE)


def test_a_model_without_a_split_scores_nothing():
    model = make("LGBM", 1, min_child_samples=N).fit(X, Y[1])
    found = explain_all(model, X[:3], TREE, background=X)
    assert not found.values.any()
    np.testing.assert_allclose(found.baselines, Y[1].mean())


@pytest.mark.parametrize("pair_cost", [0, np.inf], ids=["pairs", "patterns"])
def test_a_weighted_background_in_parts_and_rows_in_chunks(monkeypatch, pair_cost):
    monkeypatch.setattr(engine, "_PAIR_COST", pair_cost)
    monkeypatch.setattr(engine, "_PART_PATTERNS", 400)
    monkeypatch.setattr(fitted, "_CHUNK_ROWS", 2)
    model = make("RandomForest", 1).fit(X, Y[1])
    weights = np.arange(1, 10) / 45
    features = FeatureSpace(X[-9:], row_weights=weights).of(X[:1])
    found = TREE.explain_table(xstab.as_predictor(model), features, X[:3], np.zeros(3, int))
    expected = [brute_force(model.predict, X[i : i + 1], X[-9:], weights)[0][:, 0] for i in range(3)]
    np.testing.assert_allclose(found.values, expected, atol=1e-12)


@pytest.mark.parametrize("depth", [40, 63, 100])
def test_a_path_of_very_many_features_has_the_values_of_its_closed_form(depth):
    # The tree is 1 where every column is 0. Against a row with k ones, each of those columns gets 1 / k.
    table = np.vstack([np.eye(depth), np.zeros(depth)])
    model = make("DecisionTree", 1).fit(table, table.sum(axis=1) == 0)
    assert model.get_depth() == depth
    background = np.random.default_rng(0).random((200, depth)) < np.linspace(0.2, 1, 200)[:, None]
    found = explain_all(model, np.zeros((70, depth)), TREE, background=background.astype(float))
    np.testing.assert_allclose(found.values[-1], (background / background.sum(axis=1, keepdims=True)).mean(axis=0))


def test_patterns_equal_pairs_in_a_deep_forest_of_many_columns(monkeypatch):
    rng = np.random.default_rng(0)
    table = rng.normal(size=(500, 25))
    model = make("RandomForest", 1).fit(table, rng.normal(size=500))
    by_patterns = explain_all(model, table[:150], TREE, background=table[-200:])
    monkeypatch.setattr(engine, "_PAIR_COST", 0)
    by_pairs = explain_all(model, table[:150], TREE, background=table[-200:])
    np.testing.assert_allclose(by_patterns.values, by_pairs.values, atol=1e-12)


def test_one_explanation_knows_how_its_scores_vary_with_the_background_row():
    model = make("LGBM", 2).fit(MIXED, Y[2])
    by_row = [brute_force(lambda rows: raw_outputs(model, rows), MIXED[:1], MIXED[i : i + 1])[0] for i in range(9, 15)]
    found = xstab.explain(model, MIXED[:1], TREE, background=MIXED[9:15], label=0)
    np.testing.assert_allclose(found.background_stderr, stats.sem(by_row)[:, 0], atol=1e-9)


def test_a_model_is_read_once_and_a_background_counted_once(monkeypatch):
    calls = []
    for module, name in [(fitted, "tree_model"), (engine, "_count")]:
        function = getattr(module, name)
        monkeypatch.setattr(module, name, lambda *given, name=name, run=function: calls.append(name) or run(*given))
    predictor = xstab.as_predictor(make("LGBM", 2).fit(X, Y[2]))
    for label in (0, 1, None):
        explain_all(predictor, X[:20], background=X.copy(), label=label)
    assert calls == ["tree_model"] + ["_count"] * 6


def test_a_model_or_background_that_changed_in_place_is_read_again():
    model, background = make("LGBM", 2).fit(X, Y[2]), X[:20].copy()
    predictor = xstab.as_predictor(model)

    def explained(given):
        return explain_all(given, X[30:35], TREE, background=background, label=1).values

    before = explained(predictor)
    model.fit(X, 1 - Y[2])
    np.testing.assert_allclose(explained(predictor), -before, atol=1e-6)
    background["a b"] += 1
    np.testing.assert_array_equal(explained(predictor), explained(xstab.as_predictor(model)))


def test_arrays_and_reordered_columns_are_read_as_the_model_reads_them():
    model = make("LGBM", 2).fit(X, Y[2])
    expected = explain_all(model, X[:3], TREE, background=X[-20:]).values
    backwards = X.iloc[:, ::-1]
    for rows, background, order in [(X.to_numpy(), X.to_numpy(), 1), (backwards, backwards, -1), (backwards, X, -1)]:
        found = explain_all(model, rows[:3], TREE, background=background[-20:])
        np.testing.assert_allclose(found.values[:, ::order], expected)
