"""Table rows as features: what the model is sent, and the Shapley values that follow."""

from itertools import permutations

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.compose import make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import xstab
from xstab.features import Columns, FeatureSpace

QUICK = {"input_levels": [0.5], "output_levels": [0.01], "repeats": 2, "rng": 0}
# The audits here run at one fixed level, which need not suit each model.
pytestmark = pytest.mark.filterwarnings("ignore:.*(changed no score|weakest input level flips)")
RNG = np.random.default_rng(0)
PEOPLE = pd.DataFrame(
    {"age": RNG.integers(20, 70, 80), "net pay": RNG.normal(3, 1, 80), "city": RNG.choice(["Oslo", "Lima", "Pune"], 80)}
)
Y = ((PEOPLE["age"] - 45) / 15 + PEOPLE["net pay"] - 3 + (PEOPLE["city"] == "Oslo") + RNG.normal(size=80) > 0).astype(
    int
)
COLUMNS = {
    "int8": pd.Series([1, 2, 3, 4], dtype="int8"),
    "float32": pd.Series([0.1, np.nan, 0.3, 0.4], dtype="float32"),
    "bool": pd.Series([True, False, True, False]),
    "Int64": pd.Series([1, None, 2**60 + 1, 4], dtype="Int64"),
    "Float64": pd.Series([0.5, None, 1.5, 2.5], dtype="Float64"),
    "boolean": pd.Series([True, None, False, True], dtype="boolean"),
    "string": pd.Series(["a", None, "c", "d"], dtype="string"),
    "inferred text": pd.Series(["a", np.nan, "c", "d"]),
    "object": pd.Series(["a", None, 3, "d"], dtype=object),
    "category": pd.Series(pd.Categorical(["lo", None, "hi", "lo"], ["lo", "mid", "hi"], ordered=True)),
    "category of ints": pd.Series(pd.Categorical([3, None, 1, 3])),
    "bins": pd.Series(pd.Categorical.from_codes([0, -1, 1, 1], pd.interval_range(0, 2))),
    "datetime": pd.Series(pd.to_datetime(["2020-01-01", None, "2021-06-01", "1999-01-01"])),
    "zoned": pd.Series(pd.to_datetime(["2020-01-01", None, "2021-06-01", "1999-01-01"]).tz_localize("UTC")),
    "timedelta": pd.Series(pd.to_timedelta([1, None, 3, 4], unit="D")),
}


def shapley(estimator, row, background):
    """Over every order of the columns, for the predicted class. `row` is a frame of one row."""
    label, values = estimator.predict_proba(row).argmax(), pd.Series(0.0, row.columns)
    orders = list(permutations(row.columns))
    for order in orders:
        table = background.copy()
        before = estimator.predict_proba(table)[:, label].mean()
        for name in order:
            table[name] = row[name].array.repeat(len(table))
            after = estimator.predict_proba(table)[:, label].mean()
            values[name], before = values[name] + after - before, after
    return values / len(orders)


def assert_scores(model, x, background, expected):
    explanation = xstab.explain(model, x, xstab.ExactShapley(), background=background)
    assert sorted(explanation.features) == sorted(expected.index)
    by_name, expected = expected, expected[list(explanation.features)].to_numpy()
    np.testing.assert_allclose(explanation.values, expected, atol=1e-6)
    certificate = xstab.certify(model, x, k=1, explainer=xstab.KernelShap(), background=background, rng=0)
    np.testing.assert_allclose(certificate.explanation.values, expected, atol=1e-6)
    (record,) = xstab.audit(model, x, xstab.ExactShapley(), background=background, **QUICK).records
    np.testing.assert_allclose(record.clean[0, 0], by_name[list(record.features)], atol=1e-6)


@pytest.fixture(scope="module")
def pipeline():
    steps = make_column_transformer((StandardScaler(), ["age", "net pay"]), (OneHotEncoder(), ["city"]))
    return make_pipeline(steps, LogisticRegression()).fit(PEOPLE, Y)


@pytest.fixture(scope="module")
def expected(pipeline):
    return shapley(pipeline, PEOPLE.iloc[[9]], PEOPLE.iloc[:5])


@pytest.mark.parametrize(
    "form",
    [
        lambda row: row,
        lambda row: row.iloc[:, ::-1],
        lambda row: row.iloc[0, ::-1],
        lambda row: row.iloc[0, ::-1].to_dict(),
        lambda row: row.iloc[0].tolist(),
        lambda row: row.to_numpy()[0],
    ],
    ids=["frame", "reversed frame", "reversed series", "reversed dict", "list", "array"],
)
def test_a_row_is_aligned_by_name(pipeline, expected, form):
    assert_scores(pipeline, form(PEOPLE.iloc[[9]]), PEOPLE.iloc[:5], expected)


def test_an_estimator_gets_the_names_and_order_it_was_fitted_on(pipeline, expected):
    assert_scores(pipeline, PEOPLE.iloc[9], PEOPLE.iloc[:5, ::-1], expected)
    for rows in (PEOPLE.to_numpy(), PEOPLE.iloc[:, ::-1], PEOPLE.set_axis(range(3), axis=1), PEOPLE.to_dict("records")):
        for wrapper in (xstab.as_predictor(pipeline), xstab.ProbabilityPerturber(pipeline, 0)):
            np.testing.assert_allclose(wrapper(rows), pipeline.predict_proba(PEOPLE))


@pytest.mark.parametrize(
    "index",
    [[7] * 6, [0.5, 1.0, 1.5, 2.0, 9.0, 10.0], [*"fedcba"], pd.MultiIndex.from_product([[1, 0], [*"abc"]])],
    ids=["repeated", "float", "text", "multi"],
)
def test_any_index(pipeline, expected, index):
    table = PEOPLE.iloc[[0, 1, 2, 3, 4, 9]].set_axis(index)
    assert_scores(pipeline, table.iloc[[5]], table.iloc[:5], expected)
    assert [Columns(x, None).original()["age"].item() for x in FeatureSpace().inputs(table)] == table["age"].tolist()


def test_polars_frames(pipeline, expected):
    pl = pytest.importorskip("polars")
    table = pl.DataFrame(PEOPLE.to_dict("list"))
    for city in (pl.String, pl.Categorical, pl.Enum(["Pune", "Oslo", "Lima"])):
        frame = table.cast({"city": city})
        assert_scores(pipeline, frame[9], frame[:5], expected)
    np.testing.assert_allclose(xstab.as_predictor(pipeline)(table), pipeline.predict_proba(PEOPLE))
    assert FeatureSpace().inputs(pl.Series(["a", None])) == ["a", ""]


def test_a_polars_column_keeps_its_time_zone_and_a_lazy_frame_is_refused():
    pl = pytest.importorskip("polars")
    noon = pd.Timestamp("2024-06-01 12:00", tz="Europe/Oslo")
    table = pl.DataFrame({"when": [noon.to_pydatetime()]})
    assert Columns(table, None).original()["when"].item() == noon
    with pytest.raises(TypeError, match=r"Pass x.collect\(\)"):
        Columns(table.lazy(), None)


def test_a_text_column_is_one_feature_and_only_seen_values_are_sent():
    table = PEOPLE.assign(note=np.where(Y, "pays on time", "pays late")).drop(columns="age")
    steps = make_column_transformer((TfidfVectorizer(), "note"), (OneHotEncoder(), ["city"]), remainder="passthrough")
    estimator = make_pipeline(steps, LogisticRegression()).fit(table, Y.map({0: "no", 1: "yes"}))
    sent = []

    def model(rows):
        sent.append(rows)
        return estimator.predict_proba(rows)

    assert_scores(model, table.iloc[9], table.iloc[:5], shapley(estimator, table.iloc[[9]], table.iloc[:5]))
    xstab.audit(model, table.iloc[:2], xstab.Lime(n_samples=30), background=table.iloc[:5], **QUICK)
    for name in ("city", "note"):
        assert set(pd.concat(sent)[name]) <= set(table[name])


@pytest.mark.parametrize("position", [2, 9])
def test_a_missing_value_reaches_the_model_as_it_is(position):
    table = PEOPLE[["age", "net pay"]].copy()
    table.loc[(Y == 1) & (table.index % 2 == 0) | (table.index == 2), "net pay"] = np.nan
    estimator = HistGradientBoostingClassifier(max_iter=5, min_samples_leaf=3).fit(table, Y)
    expected = shapley(estimator, table.iloc[[position]], table.iloc[:5])
    assert expected["net pay"] != 0
    assert_scores(estimator, table.iloc[position], table.iloc[:5], expected)
    assert_scores(estimator, table.to_numpy()[position], table.to_numpy()[:5], expected.set_axis(["x0", "x1"]))


@pytest.mark.parametrize("library", ["xgboost", "lightgbm"])
def test_boosted_trees_with_categories_and_reordered_columns(library):
    module, table = pytest.importorskip(library), PEOPLE.astype({"city": "category"})
    if library == "xgboost":
        estimator = module.XGBClassifier(n_estimators=5, enable_categorical=True, n_jobs=1).fit(table, Y)
    else:
        estimator = module.LGBMClassifier(n_estimators=5, min_child_samples=3, n_jobs=1, verbose=-1).fit(table, Y)
    expected = shapley(estimator, table.iloc[[9]], table.iloc[:5])
    assert_scores(estimator, table.iloc[9], table.iloc[:5, ::-1], expected)
    with pytest.raises(ValueError, match="years"):
        xstab.as_predictor(estimator)(table.rename(columns={"age": "years"})[["net pay", "years", "city"]])


@pytest.mark.parametrize("name", COLUMNS)
def test_every_dtype_reaches_the_model_unchanged(name):
    table = pd.DataFrame({"a": COLUMNS[name], "b": COLUMNS["inferred text"].fillna("b")})
    masks = np.array([[True, False], [False, True]])
    for i in range(len(table)):
        chosen = table.iloc[[i] * 4].reset_index(drop=True)
        expected = pd.concat([table.assign(a=chosen["a"]), table.assign(b=chosen["b"])], ignore_index=True)
        expected.index = [i] * len(expected)
        for x in (table.iloc[[i]], table.astype(object).iloc[i]):
            features = Columns(x, table)
            pd.testing.assert_frame_equal(features.build(masks), expected, check_exact=True)
            pd.testing.assert_frame_equal(features.like(features.x).build(masks), expected, check_exact=True)


def test_an_audit_keeps_every_dtype_under_noise():
    table = pd.DataFrame(COLUMNS)

    def model(rows):
        pd.testing.assert_series_equal(rows.dtypes, table.dtypes)
        return 0.6 + 0.1 * np.tanh(rows["float32"].fillna(1)) + 0.1 * rows["boolean"].isna()

    assert not xstab.audit(model, table, xstab.Lime(n_samples=40), background=table, **QUICK).omissions


@pytest.mark.parametrize(
    ("column", "value"),
    [
        (COLUMNS["int8"], 300),
        (COLUMNS["int8"], 2.5),
        (COLUMNS["Int64"].clip(upper=9), 2.5),
        (COLUMNS["bool"], 0.5),
        (COLUMNS["category"], "unseen"),
        (COLUMNS["datetime"].astype("datetime64[s]"), pd.Timestamp("2020-01-01 00:00:00.25")),
    ],
)
def test_a_dtype_is_widened_rather_than_the_value_cut_short(column, value):
    assert Columns({"a": value}, pd.DataFrame({"a": column})).original()["a"].item() == value


def test_arrays_are_widened_too_and_a_missing_value_fits_any_column():
    built = Columns([0.9, np.nan], np.array([[0, 1]])).build(np.array([[True, False], [False, True]]))
    np.testing.assert_array_equal(built, [[0.9, 1], [0, np.nan]])
    table = pd.DataFrame(COLUMNS)
    assert Columns(dict.fromkeys(table), table).original().isna().all(axis=None)


@pytest.mark.parametrize(
    "form", [list, tuple, iter, np.array, pd.Index, pd.Series, pd.Categorical, lambda t: dict(enumerate(t)).values()]
)
def test_texts_come_in_any_sequence(form):
    assert FeatureSpace().inputs(form(["b", "a", "c"])) == ["b", "a", "c"]


@pytest.mark.parametrize("form", [np.array, list, iter, pd.DataFrame, lambda rows: map(pd.Series, rows)])
def test_rows_come_in_any_sequence(form):
    rows = [[1.0, 2.0], [3.0, 4.0]]
    assert [Columns(x, None).x.tolist() for x in FeatureSpace().inputs(form(rows))] == rows


@pytest.mark.parametrize("enter", [xstab.explain, xstab.certify, xstab.audit])
@pytest.mark.parametrize(
    ("x", "background", "message"),
    [
        (sparse.eye(3).tocsr()[:1], np.eye(4), "3 columns and background has 4"),
        (np.ones(2), np.eye(3), "2 columns and background has 3"),
        (np.ones(3), np.empty((0, 3)), "background is empty"),
        (np.ones(3), [[1, 2, 3], [1]], "differ in length"),
        ({"age": 1, "pay": 2, "city": "Oslo"}, PEOPLE, r"Only in x: \['pay'\]; only in background: \['net pay'\]"),
        ({"age": "old", "net pay": 2, "city": "Oslo"}, PEOPLE, "'age' holds numbers"),
        ({"a": "yes"}, pd.DataFrame({"a": [True, False]}), "'a' holds Booleans"),
        (pd.Series([1, 2, 3], [*"aab"]), pd.DataFrame(np.eye(2), columns=[*"ab"]), r"repeats the column names \['a'\]"),
        ("a text", np.eye(3), "background is for table rows"),
    ],
)
def test_bad_tables_name_the_remedy(enter, x, background, message):
    with pytest.raises((TypeError, ValueError), match=message):
        enter(lambda rows: np.full(len(rows), 0.5), x, background=background)


@pytest.mark.parametrize("kind", ["String", "Categorical", "Enum", "Boolean"])
@pytest.mark.parametrize("steps", [[], [SimpleImputer(strategy="constant")]], ids=["encoded", "imputed"])
def test_a_polars_null_reaches_an_encoder_as_it_does_directly(kind, steps):
    pl = pytest.importorskip("polars")
    pytest.importorskip("sklearn", "1.9", "scikit-learn 1.6.0 cannot itself fit this pipeline to a polars table.")
    values = [True, False, None, True] if kind == "Boolean" else ["b", "a", None, "b"]
    dtype = pl.Enum(["b", "a"]) if kind == "Enum" else getattr(pl, kind)
    table = pl.DataFrame({"plan": pl.Series(values * 2, dtype=dtype), "pay": np.arange(8) / 8})
    encoder = make_pipeline(*steps, OneHotEncoder(handle_unknown="ignore"))
    model = make_pipeline(make_column_transformer((encoder, ["plan"]), remainder="passthrough"), LogisticRegression())
    direct = model.fit(table, [0, 0, 1, 0, 0, 1, 1, 0]).predict_proba(table)[:, 1]
    for row, others in ((2, [0, 1, 3]), (0, [1, 2, 6])):
        found = xstab.explain(model, table[row], xstab.ExactShapley(), background=table[others], label=1)
        assert (found.prediction, found.baseline) == pytest.approx((direct[row], direct[others].mean()))
    report = xstab.audit(model, table[:3], xstab.ExactShapley(), background=table, label=1, **QUICK)
    np.testing.assert_allclose([record.prediction for record in report.records], direct[:3])


@pytest.mark.parametrize("form", [pd.DataFrame, np.asarray])
def test_the_clusters_of_shap_kmeans_count_by_their_weights(form):
    shap = pytest.importorskip("shap")
    table = form(pd.DataFrame(np.random.default_rng(0).exponential(size=(200, 3)), columns=[*"abc"]))
    summary = shap.kmeans(table, 5)
    weights = np.array([0.01, 0.02, -0.01])
    expected = weights * (np.asarray(table)[0] - summary.weights @ summary.data)
    assert np.abs(summary.weights @ summary.data - summary.data.mean(axis=0)).max() > 0.2

    def model(rows):
        assert isinstance(rows, type(table))
        return 0.7 + np.asarray(rows) @ weights

    for explainer in (None, xstab.ExactShapley()):
        np.testing.assert_allclose(xstab.explain(model, table[:1], explainer, background=summary).values, expected)
    np.testing.assert_allclose(xstab.certify(model, table[:1], k=1, background=summary).explanation.values, expected)
    report = xstab.audit(model, table[:2], background=summary, repeats=2, rng=0)
    np.testing.assert_allclose(report.records[0].clean[0, 0], expected)


def test_a_shap_masker_lends_its_rows():
    masker = pytest.importorskip("shap").maskers.Independent(PEOPLE[["age", "net pay"]])
    background = xstab.features.feature_space(background=masker).background
    pd.testing.assert_frame_equal(background, PEOPLE[["age", "net pay"]].astype(float))


def test_an_edited_row_keeps_the_order_that_the_user_gave():
    edited = Columns(PEOPLE.iloc[0, ::-1], PEOPLE).replaced({0: 99})
    assert (edited.x["age"], edited.given_order.tolist()) == (99, [2, 1, 0])


@pytest.mark.parametrize("n_rows", [6, 6000])
@pytest.mark.parametrize("features", [None, xstab.features.Groups({"home": ["city", "rooms"]})])
def test_rows_that_are_built_together_get_what_each_would_alone(n_rows, features):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(
        {
            "city": pd.Categorical(rng.choice(["Lima", "Oslo"], n_rows)),
            "rooms": pd.array(rng.integers(1, 5, n_rows), "Int64"),
            "job": pd.array(rng.choice(["cook", "judge"], n_rows), "string"),
            "since": pd.Timestamp("2020-01-01") + pd.to_timedelta(np.arange(n_rows), "D"),
            "pay": rng.random(n_rows, np.float32),
            "owns": rng.random(n_rows) < 0.5,
        },
        index=np.arange(n_rows) + 100,
    )
    row = xstab.features.FeatureSpace(table, features=features).of(table.iloc[0])
    gap = table.iloc[3].copy()
    gap["rooms"] = pd.NA
    others = [row.like(x) for x in (table.iloc[1], gap, table.iloc[2])]
    masks = rng.random((20, len(row.names))) < 0.5
    rows = rng.integers(n_rows, size=20)
    alone = pd.concat([other.build_against(masks, rows) for other in others])
    pd.testing.assert_frame_equal(row.build_each(others, masks, rows), alone)
