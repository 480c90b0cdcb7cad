"""ShapAdapter("tree") against Shapley values by brute force, and against shap called by hand."""

from importlib import import_module
from math import comb

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats
from sklearn import ensemble, preprocessing, tree
from sklearn.base import clone
from sklearn.compose import TransformedTargetRegressor, make_column_selector, make_column_transformer
from sklearn.decomposition import PCA
from sklearn.feature_selection import SelectKBest
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import FixedThresholdClassifier, GridSearchCV
from sklearn.multioutput import MultiOutputClassifier, MultiOutputRegressor
from sklearn.pipeline import make_pipeline, make_union

import xstab
from xstab.explainers.trees import leaves
from xstab.features import FeatureSpace, Groups
from xstab.game import Game

shap = pytest.importorskip("shap")
pytestmark = pytest.mark.filterwarnings("ignore:X does not have valid feature names")

TREE = xstab.ShapAdapter("tree")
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
TOWNS = np.array(["Oslo", "Lima", "Bern", "Århus", "Rome", "Kyiv"])
TOWN = RNG.integers(0, 6, N)
MIXED = X.assign(count=pd.Categorical(TOWNS[TOWN]), stamp=pd.Categorical(X["count"]))
TARGET = X["a b"] * (X["count"] > 0) + (X["stamp"] - 1e9) / 4 + X["gaps"].fillna(2) * np.sin(2.0 * TOWN) + TOWN % 2
Y = {1: TARGET - TARGET.min(), 2: (TARGET.median() < TARGET).astype(int), 3: pd.qcut(TARGET, 3, labels=False)}
SMALL = {
    "lightgbm": {"n_estimators": 6, "min_child_samples": 5, "min_data_per_group": 3, "verbose": -1, "n_jobs": 1},
    "xgboost": {"n_estimators": 6, "max_depth": 4, "enable_categorical": True, "n_jobs": 1},
    "catboost": {"iterations": 8, "depth": 4, "verbose": 0, "thread_count": 1, "allow_writing_files": False},
}


def make(name, n_classes, **options):
    kind = "Regressor" if n_classes == 1 else "Classifier"
    library = {"LGBM": "lightgbm", "XGB": "xgboost", "CatBoost": "catboost"}.get(name)
    if library:
        pytest.importorskip(library)
        return getattr(import_module(library), name + kind)(**SMALL[library] | options)
    model = getattr(tree if name == "DecisionTree" else ensemble, name + kind)(random_state=0, **options)
    return model.set_params(**{key: 5 for key in ("n_estimators", "max_iter") if key in model.get_params()})


def raw_outputs(model, rows):
    """By (row, class): log-odds for boosting, and otherwise the model's own output."""
    name = type(model).__name__
    if name.startswith("LGBM"):
        raw = model.predict(rows, raw_score=True)
    elif name.startswith("XGB"):
        raw = model.predict(rows, output_margin=True)
    elif name.startswith("CatBoost"):
        raw = model.predict(rows, prediction_type="RawFormulaVal")
    else:
        raw = getattr(model, "decision_function", getattr(model, "predict_proba", model.predict))(rows)
    if raw.ndim == 1:
        return raw[:, None] if "Regressor" in name else np.c_[-raw, raw]
    return raw


def shapley(values):
    """From the values of all masks, in the order of their binary numbers."""
    d = len(values).bit_length() - 1
    return (
        np.array(
            [
                sum(
                    (values[m | 1 << j] - values[m]) / comb(d - 1, m.bit_count()) for m in range(2**d) if not m >> j & 1
                )
                for j in range(d)
            ]
        )
        / d
    )


def brute_force(outputs, row, background, weights=None):
    """Shapley values by (column, class), and the baseline."""
    mixes = []
    for mask in range(2 ** row.shape[1]):
        mixes.append(background.copy())
        for j, name in enumerate(row):
            if mask >> j & 1:
                mixes[-1][name] = row[name].array.take([0] * len(background))
    values = outputs(pd.concat(mixes)).astype(float).reshape(len(mixes), len(background), -1)
    values = np.average(values, axis=1, weights=weights)
    return shapley(values), values[0]


def estimates(model, rows, background, label, explainer=TREE, **options):
    predictor = xstab.as_predictor(model)
    space = FeatureSpace(background, **options)
    games = [Game(predictor, space.of(rows.iloc[[i]]), label) for i in range(len(rows))]
    return explainer.explain_many(games, [None] * len(games))


def check_against_brute_force(model, table, n_background, outputs=None):
    background = table.iloc[-n_background:]
    rows = pd.concat([table[table["gaps"].isna()].iloc[:1], table.iloc[:1]])
    expected = [
        brute_force(outputs or (lambda mix: raw_outputs(model, mix)), rows.iloc[[i]], background) for i in (0, 1)
    ]
    assert np.abs(expected[0][0]).max() > 1e-3
    for label in range(len(expected[0][1])):
        for found, (values, baseline) in zip(estimates(model, rows, background, label), expected, strict=True):
            np.testing.assert_allclose(found.values, values[:, label], atol=3e-6)
            assert found.baseline == pytest.approx(baseline[label], abs=3e-6)


MODELS = ["DecisionTree", "RandomForest", "GradientBoosting", "HistGradientBoosting", "LGBM", "XGB", "CatBoost"]


@pytest.mark.parametrize("n_classes", [1, 2, 3])
@pytest.mark.parametrize("name", MODELS)
def test_values_equal_brute_force_on_a_small_and_a_large_background(name, n_classes):
    table = X.fillna(0.5) if name == "GradientBoosting" else X
    model = make(name, n_classes).fit(table, Y[n_classes])
    for n_background in (12, 130):
        if name == "GradientBoosting":
            rows, background = table.iloc[:1], table.iloc[-n_background:]
            values, _ = brute_force(lambda mix: raw_outputs(model, mix), rows, background)
            np.testing.assert_allclose(estimates(model, rows, background, 0)[0].values, values[:, 0], atol=3e-6)
        else:
            check_against_brute_force(model, table, n_background)


CATEGORICAL = [
    ("HistGradientBoosting", {"categorical_features": "from_dtype"}),
    ("LGBM", {}),
    ("XGB", {"max_cat_to_onehot": 5}),
    ("CatBoost", {"cat_features": ["stamp", "count"], "one_hot_max_size": 4, "max_ctr_complexity": 1}),
]


@pytest.mark.parametrize(("name", "options"), CATEGORICAL)
def test_splits_by_category_equal_brute_force(name, options):
    model = make(name, 2, **options).fit(MIXED, Y[2])
    reordered = MIXED.assign(count=MIXED["count"].cat.reorder_categories(TOWNS))
    # XGBoost itself takes names beyond ASCII in one order only.
    for table in (MIXED,) if name == "XGB" else (MIXED, reordered):
        check_against_brute_force(model, table, 20)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("ExtraTrees", {}),
        ("LGBM", {"zero_as_missing": True}),
        ("XGB", {"booster": "dart", "rate_drop": 0.5}),
        ("XGB", {"missing": 0, "num_parallel_tree": 2}),
        ("XGB", {"tree_method": "exact", "gamma": 2, "enable_categorical": False}),
        ("CatBoost", {"grow_policy": "Lossguide", "nan_mode": "Max"}),
    ],
)
def test_unusual_options_equal_brute_force(name, options):
    table = X.assign(stamp=X["stamp"] - 1e9)
    table = table.fillna({"gaps": 0}).assign(gaps=table["gaps"].fillna(0)) if "missing" in options else table
    model = make(name, 2, **options).fit(table, Y[2])
    if "missing" in options:
        table = table.assign(gaps=X["gaps"])
    check_against_brute_force(model, table, 15)


def test_a_missing_value_that_training_never_saw_and_a_lightgbm_forest():
    model = make("LGBM", 2, boosting_type="rf", subsample=0.7, subsample_freq=1).fit(X.fillna(-1), Y[2])
    check_against_brute_force(model, X, 15, lambda rows: special.logit(model.predict_proba(rows)))


def test_early_stopping_and_bare_boosters():
    model = make("XGB", 2, n_estimators=30, learning_rate=1, early_stopping_rounds=3)
    model.fit(X[:150], Y[2][:150], eval_set=[(X[150:], Y[2][150:])], verbose=False)
    assert model.best_iteration + 1 < model.get_booster().num_boosted_rounds()
    check_against_brute_force(model, X, 15)
    model = make("LGBM", 3).fit(X, Y[3])
    check_against_brute_force(model.booster_, X, 15, lambda rows: raw_outputs(model, rows))


def test_a_weighted_background_in_parts_that_are_not_kept(monkeypatch):
    monkeypatch.setattr(leaves, "_PART_CELLS", 1)
    monkeypatch.setattr(leaves, "_KEPT_PATTERNS", 200)
    table = X.fillna(0)
    model = make("RandomForest", 1, max_depth=5).fit(table, Y[1])
    centres = shap.kmeans(table, 4)
    background = pd.DataFrame(centres.data, columns=table.columns)
    expected, _ = brute_force(model.predict, table.iloc[:1].astype(float), background, centres.weights)
    (in_batch,) = estimates(model, table[:1], background, 0, row_weights=centres.weights)
    for found in (in_batch, xstab.explain(model, table[:1], TREE, background=centres)):
        np.testing.assert_allclose(found.values, expected[:, 0], atol=1e-6)


@pytest.mark.filterwarnings("ignore:LightGBM binary classifier")
@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize("name", ["RandomForest", "HistGradientBoosting", "LGBM", "XGB", "CatBoost"])
def test_without_a_background_the_values_are_shaps_path_dependent_ones(name, n_classes):
    model = make(name, n_classes).fit(X, Y[n_classes])
    theirs = shap.TreeExplainer(model).shap_values(X[:5])
    found = estimates(model, X[:5], None, 0)
    np.testing.assert_allclose([one.values for one in found], theirs[..., 0] if theirs.ndim > 2 else -theirs, atol=1e-6)
    np.testing.assert_allclose(
        [one.values.sum() + one.baseline for one in found], raw_outputs(model, X[:5])[:, 0], atol=1e-5
    )
    assert found[0].scale == ("probability" if name == "RandomForest" else "log-odds")


def test_path_dependent_splits_by_category_equal_thresholds_that_cut_alike():
    flags = X.assign(count=(TOWN % 2).astype(float))
    models = [
        make("HistGradientBoosting", 1, categorical_features=given).fit(flags, Y[1]) for given in (["count"], None)
    ]
    by_category, by_threshold = ([one.values for one in estimates(model, flags[:5], None, 0)] for model in models)
    np.testing.assert_allclose(by_category, by_threshold, atol=1e-9)


def test_probability_output_equals_shaps():
    table = X.drop(columns="stamp").fillna(0)
    model = make("LGBM", 2).fit(table, Y[2])
    theirs = shap.TreeExplainer(model, table[-30:], model_output="probability").shap_values(table[:3])
    found = estimates(model, table[:3], table[-30:], 0, xstab.ShapAdapter("tree", model_output="probability"))
    np.testing.assert_allclose([one.values for one in found], -theirs, atol=1e-6)
    assert found[0].values.sum() + found[0].baseline == pytest.approx(model.predict_proba(table[:1])[0, 0])
    assert found[0].scale == "probability"


# "plan_x" is both a column and a category of "plan".
RAW = pd.DataFrame(
    {"plan": np.array(["x", "y", "z"])[TOWN % 3], "plan_x": X["a b"], "town": TOWNS[TOWN], "gaps": X["gaps"]}
)
NUMBERS = ["gaps", "plan_x"]


def one_hot(**options):
    return preprocessing.OneHotEncoder(handle_unknown="ignore", **options)


def with_dummies(rows):
    return pd.get_dummies(
        rows.astype({"plan": pd.CategoricalDtype([*"xyz"]), "town": pd.CategoricalDtype(TOWNS)}), prefix_sep="_is_"
    )


PIPELINES = {
    "one-hot": (
        [make_column_transformer((one_hot(drop="first"), ["town", "plan"]), remainder="passthrough")],
        ["town"] * 5 + ["plan"] * 2 + ["plan_x", "gaps"],
    ),
    "nested": (
        [
            make_column_transformer(
                (make_pipeline(SimpleImputer(add_indicator=True), preprocessing.StandardScaler()), NUMBERS),
                (preprocessing.OrdinalEncoder(), make_column_selector(dtype_exclude="number")),
            ).set_output(transform="pandas"),
            "passthrough",
        ],
        ["gaps", "plan_x", "gaps", "plan", "town"],
    ),
    "selected": (
        [
            make_column_transformer((one_hot(), [0]), (SimpleImputer(), slice(3, 4)), (PCA(1), ["plan_x"])),
            SelectKBest(lambda rows, y: np.array([1, 0, 1, 0, 1]), k=3),
        ],
        ["plan", "plan", "plan_x"],
    ),
    "union": (
        [
            make_column_transformer((SimpleImputer(), NUMBERS)),
            make_union(preprocessing.FunctionTransformer(lambda rows: rows[:, ::-1] ** 2), preprocessing.Binarizer()),
        ],
        ["plan_x", "gaps", "gaps", "plan_x"],
    ),
    "function": ([preprocessing.FunctionTransformer(with_dummies)], ["plan_x", "gaps"] + ["plan"] * 3 + ["town"] * 6),
}


@pytest.mark.filterwarnings("ignore:LightGBM binary classifier")
@pytest.mark.parametrize("case", PIPELINES)
def test_encoded_columns_are_summed_into_the_users_own(case):
    steps, owners = PIPELINES[case]
    pipeline = clone(make_pipeline(*steps, make("LGBM", 2))).fit(RAW, np.array(["bad", "good"])[Y[2]])
    encoded = np.asarray(pipeline[:-1].transform(RAW), float)
    for background in (RAW[-40:], None):
        theirs = shap.TreeExplainer(pipeline[-1], None if background is None else encoded[-40:]).shap_values(
            encoded[:1]
        )
        expected = pd.Series(-theirs[0]).groupby(owners).sum().reindex(RAW.columns, fill_value=0)
        shuffled = None if background is None else background.iloc[:, ::-1]
        found = xstab.explain(pipeline, RAW.iloc[0], TREE, background=shuffled, label="bad")
        assert found.features == tuple(RAW.columns)
        np.testing.assert_allclose(found.values, expected, atol=1e-6)


@pytest.mark.parametrize("name", ["XGB", "LGBM", "RandomForest"])
def test_sparse_columns_keep_each_librarys_meaning(name):
    encoder = make_column_transformer((one_hot(), ["town", "plan"]), ("passthrough", ["plan_x"]), sparse_threshold=1)
    # With one split a tree, the sums over one-hot columns are the Shapley values of the user's own.
    pipeline = make_pipeline(encoder, make(name, 1, max_depth=1, n_estimators=25)).fit(RAW, Y[1] + 3 * (TOWN == 1))
    check_against_brute_force(pipeline, RAW, 20, pipeline.predict)
    (found,) = estimates(pipeline, RAW[:1], None, 0)
    assert found.values.sum() + found.baseline == pytest.approx(pipeline.predict(RAW[:1])[0], abs=1e-5)


@pytest.mark.parametrize(
    "step",
    [
        PCA(2),
        preprocessing.Normalizer(),
        preprocessing.PolynomialFeatures(),
        preprocessing.FunctionTransformer(np.cumsum, kw_args={"axis": 1}),
    ],
    ids=lambda step: type(step).__name__,
)
def test_mixed_columns_are_refused_unless_they_are_one_group(step):
    encoder = make_column_transformer((make_pipeline(SimpleImputer(), step), NUMBERS), (one_hot(), ["plan"]))
    pipeline = make_pipeline(encoder, make("DecisionTree", 1, max_depth=4)).fit(RAW, Y[1])
    with pytest.raises(ValueError, match=rf"{type(step).__name__} mixes the columns \['plan_x', 'gaps'\]"):
        estimates(pipeline, RAW[:1], RAW[-20:], 0)
    (found,) = estimates(pipeline, RAW[:1], RAW[-20:], 0, features=Groups({"numbers": NUMBERS}))
    assert found.values[2] == 0
    assert found.values.sum() == pytest.approx(pipeline.predict(RAW[:1])[0] - pipeline.predict(RAW[-20:]).mean())


def test_wrappers_are_seen_through_and_scales_named():
    search = GridSearchCV(make("DecisionTree", 2), {"max_depth": [3]}, cv=2)
    wrapped = FixedThresholdClassifier(search, threshold=0.3).fit(X, Y[2])
    check_against_brute_force(wrapped, X, 10, wrapped.predict_proba)
    logged = TransformedTargetRegressor(make("DecisionTree", 1), func=np.log1p, inverse_func=np.expm1)
    counts = make("HistGradientBoosting", 1, loss="poisson")
    scales = [estimates(model.fit(X, Y[1]), X[:1], X[:9], 0)[0].scale for model in (logged, counts, make("XGB", 1))]
    assert scales == ["the trees' raw units", "log units", None]


def test_a_batch_of_mixed_games_equals_one_at_a_time():
    models = [make("RandomForest", 3, max_depth=depth).fit(X, Y[3]) for depth in (2, 4)]
    predictors = [xstab.as_predictor(model) for model in models]
    rows = [FeatureSpace(X[:120]).of(X.iloc[[i]]) for i in range(3)]
    rows += [row.with_rows(np.arange(0, 120, 3)) for row in rows]
    games = [Game(predictor, row, i % 3) for i, row in enumerate(rows) for predictor in predictors]
    for game, found in zip(games, TREE.explain_many(games, [None] * len(games)), strict=True):
        alone = xstab.explain(
            game.predictor.estimator, game.features.x, TREE, background=game.features.background, label=game.label
        )
        np.testing.assert_allclose(found.values, alone.values, atol=1e-7)


def test_a_model_or_background_that_changed_in_place_is_read_again():
    model, background = make("LGBM", 2).fit(X, Y[2]), X[:20].copy()
    predictor = xstab.as_predictor(model)

    def explained(given):
        return TREE.explain(Game(given, FeatureSpace(background).of(X.iloc[[30]]), 1), None).values

    before = explained(predictor)
    model.fit(X, 1 - Y[2])
    np.testing.assert_allclose(explained(predictor), -before, atol=1e-6)
    background["a b"] += 1
    np.testing.assert_array_equal(explained(predictor), explained(xstab.as_predictor(model)))


def test_what_tree_shap_cannot_do_is_refused_with_its_cause():
    table = X.fillna(0).drop(columns="stamp")
    forest = make("RandomForest", 2).fit(table, Y[2])
    combinations = make("CatBoost", 2, cat_features=["stamp", "count"], max_ctr_complexity=2, iterations=30)
    probability = xstab.ShapAdapter("tree", model_output="probability")
    cases = [
        (LogisticRegression().fit(table, Y[2]), table, TREE, "cannot read a LogisticRegression"),
        (lambda rows: forest.predict_proba(rows), table, TREE, "Pass the model or the pipeline itself"),
        (xstab.ProbabilityPerturber(forest, variance=0.1, rng=0), table, TREE, "under output noise"),
        (make("LGBM", 2, linear_tree=True).fit(table, Y[2]), table, TREE, "more than a sum of trees"),
        (combinations.fit(MIXED, Y[2]), MIXED, TREE, "max_ctr_complexity=1"),
        (make("LGBM", 3).fit(table, Y[3]), table, probability, "boosting with two classes"),
    ]
    for model, rows, explainer, message in cases:
        with pytest.raises((TypeError, ValueError), match=message):
            xstab.explain(model, rows[:1], explainer, background=rows[-10:])
    with pytest.raises(TypeError, match="explains table rows"):
        xstab.explain(lambda texts: [0.6] * len(texts), "a film", TREE)
    with pytest.raises(ValueError, match="Leave n_samples out"):
        xstab.ShapAdapter("tree", 100)
    with pytest.raises(ValueError, match="model_output must be one of"):
        xstab.ShapAdapter("tree", model_output="log_loss")


def test_xgboost_categories_go_by_name_in_any_order():
    table = MIXED.assign(count=MIXED["count"].cat.rename_categories({"Århus": "Aarhus"}))
    model = make("XGB", 2).fit(table, Y[2])
    backwards = table["count"].cat.categories[::-1]
    check_against_brute_force(model, table.assign(count=table["count"].cat.reorder_categories(backwards)), 20)


@pytest.mark.parametrize(("name", "wrapper"), [("RandomForest", None), ("XGB", None), ("LGBM", MultiOutputRegressor)])
def test_label_chooses_among_a_regressions_outputs(name, wrapper):
    model = make(name, 1) if wrapper is None else wrapper(make(name, 1))
    model.fit(X, np.c_[Y[1], X["a b"] * X["count"]])
    check_against_brute_force(model, X, 10, model.predict)
    found = xstab.explain(model, X[:1], TREE, background=X[-10:], label=1)
    assert found.scale is None
    assert found.baseline + found.values.sum() == pytest.approx(found.prediction, abs=1e-5)


@pytest.mark.parametrize(("name", "wrapper"), [("RandomForest", None), ("LGBM", MultiOutputClassifier)])
def test_each_of_several_labels_is_explained_for_its_presence(name, wrapper):
    model = make(name, 2) if wrapper is None else wrapper(make(name, 2))
    model.fit(X, np.c_[Y[2], X["a b"] > 0])
    link = special.logit if wrapper else np.asarray
    check_against_brute_force(model, X, 10, lambda rows: link(np.array(model.predict_proba(rows))[..., 1].T))


def test_a_forest_with_several_outputs_of_three_classes_is_refused():
    model = make("RandomForest", 3).fit(X, np.c_[Y[3], Y[2]])
    with pytest.raises(ValueError, match="each has two classes"):
        xstab.explain(model, X[:1], TREE, background=X[-10:], label=2)


@pytest.mark.parametrize("model_output", ["raw", "probability"])
@pytest.mark.parametrize("table", [X, MIXED], ids=["thresholds", "categories"])
def test_one_explanation_is_the_mean_over_single_background_rows_and_knows_their_spread(table, model_output):
    model = make("LGBM", 2).fit(table, Y[2])
    explainer = xstab.ShapAdapter("tree", model_output=model_output)
    row, background = table[:1], table[-12:]
    by_row = []
    for i in range(len(background)):
        values, baseline = brute_force(lambda mix: raw_outputs(model, mix), row, background[i : i + 1])
        gap = values[:, 0].sum()
        slope = (special.expit(baseline[0] + gap) - special.expit(baseline[0])) / gap if gap else 0
        by_row.append(values[:, 0] * (slope if model_output == "probability" else 1))
    found = xstab.explain(model, row, explainer, background=background, label=0)
    np.testing.assert_allclose(found.values, np.mean(by_row, axis=0), atol=1e-6)
    np.testing.assert_allclose(found.background_stderr, stats.sem(by_row), atol=1e-6)
    np.testing.assert_allclose(estimates(model, row, background, 0, explainer)[0].values, found.values, atol=1e-6)


def test_an_array_and_a_reordered_row_are_read_as_the_model_reads_them():
    model = make("LGBM", 2).fit(X, Y[2])
    expected = xstab.explain(model, X[:1], TREE, background=X[-20:]).values
    array = X.to_numpy()
    np.testing.assert_allclose(xstab.explain(model, array[0], TREE, background=array[-20:]).values, expected)
    backwards = X.iloc[:, ::-1]
    np.testing.assert_allclose(
        xstab.explain(model, backwards[:1], TREE, background=backwards[-20:]).values, expected[::-1]
    )
    np.testing.assert_allclose(
        xstab.explain(model, backwards[:1], TREE).values[::-1], xstab.explain(model, X[:1], TREE).values
    )


@pytest.mark.filterwarnings("ignore:LightGBM binary classifier")
def test_an_audit_explains_each_retrained_model_as_shap_by_hand_does(monkeypatch):
    steps, owners = PIPELINES["one-hot"]
    names = np.array(["bad", "good"])[Y[2]]
    pipeline = clone(make_pipeline(*steps, make("LGBM", 2))).fit(RAW, names)
    retrained = xstab.noise.refit(pipeline, RAW, names, n=2, n_jobs=1, rng=0)
    rows, background = RAW[:12], RAW[-30:]

    def by_hand(model):
        encoded = [np.asarray(model[:-1].transform(part), float) for part in (background, rows)]
        values = -shap.TreeExplainer(model[-1], encoded[0]).shap_values(encoded[1])
        return pd.DataFrame(values.T).groupby(owners).sum().T

    before = by_hand(pipeline)
    squares = np.mean([((by_hand(model) - before) ** 2).to_numpy().sum() for model in retrained])
    sizes = []
    shap_values = shap.TreeExplainer.shap_values
    monkeypatch.setattr(
        shap.TreeExplainer, "shap_values", lambda *a, **k: sizes.append(len(a[1])) or shap_values(*a, **k)
    )
    report = xstab.audit(pipeline, rows, TREE, background=background, label="bad", retrained=retrained, k=2, rng=0)
    change = report.sources().set_index("source")["change"]
    assert change["retraining"] == pytest.approx(np.sqrt(squares / (before**2).to_numpy().sum()), rel=1e-4)
    assert change["reseed"] == 0
    assert np.median(sizes) > 1


def test_discrepancy_notes_log_odds_beside_probabilities():
    model = make("LGBM", 2).fit(X, Y[2])
    arguments = {"model": model, "x": X[:1], "background": X[-10:]}
    exact = xstab.explain(**arguments, explainer=xstab.ExactShapley())
    assert (
        "log-odds against probability" in xstab.discrepancy(xstab.explain(**arguments, explainer=TREE), exact).notes[0]
    )
    rescaled = xstab.explain(**arguments, explainer=xstab.ShapAdapter("tree", model_output="probability"))
    assert xstab.discrepancy(rescaled, exact).notes == ()
