"""Gaussian noise on rows: the rows stay plausible, and forced edits are weighted by their chance."""

import datetime

import numpy as np
import pandas as pd
import pytest
from sklearn.compose import make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import xstab
from xstab.features import Columns, FeatureSpace, Groups, Words
from xstab.noise import GaussianNoise, Typos

RNG = np.random.default_rng(0)
N = 400
LOANS = pd.DataFrame(
    {
        "income": RNG.exponential(30, N),
        "age": RNG.integers(18, 75, N),
        "zone": RNG.choice([10, 20, 30], N),
        "owner": RNG.random(N) < 0.3,
        "city": RNG.choice(["Lima", "Oslo", "Pune", "Rome"], N, p=[0.5, 0.3, 0.17, 0.03]),
        "opened": pd.Timestamp("2020-01-01") + pd.to_timedelta(RNG.integers(0, 2000, N), unit="D"),
        "branch": RNG.choice(np.arange(40) ** 2, N),
    }
)
Y = LOANS["income"] + 10 * (LOANS["branch"] % 3) > 30


def draws(noise, x, level, n=300, model=None):
    rng = np.random.default_rng(0)
    return pd.DataFrame([np.asarray(noise(model, x, level, rng)[1]) for _ in range(n)], columns=columns_in(x))


def columns_in(x):
    return getattr(x, "index", None)


def test_noise_is_in_units_of_each_columns_spread():
    row = pd.Series({"income": 60.0, "age": 45})
    noisy = draws(GaussianNoise(LOANS[["income", "age"]]), row, 0.2, 1000).astype(float)
    np.testing.assert_allclose(noisy.std(), 0.2 * LOANS[["income", "age"]].std(), rtol=0.08)
    np.testing.assert_allclose(noisy.mean(), row, atol=0.5)


@pytest.mark.parametrize("level", [0.3, 5])
def test_every_column_moves_and_stays_within_what_the_reference_shows(level):
    row = LOANS.loc[LOANS["income"].idxmin()]
    noisy = draws(GaussianNoise(LOANS), row, level).infer_objects()
    assert (noisy.nunique() > 1).all()
    assert [dtype.kind for dtype in noisy.dtypes] == [dtype.kind for dtype in LOANS.dtypes]
    for name in ("income", "age", "opened"):
        assert noisy[name].between(LOANS[name].min(), LOANS[name].max()).all()
    for name in ("zone", "owner", "city"):
        assert set(noisy[name]) <= set(LOANS[name])
    assert noisy["opened"].equals(noisy["opened"].dt.normalize())


@pytest.mark.parametrize(
    "column",
    [
        pd.Series(np.arange(100, 128), dtype="int8"),
        pd.Series(2**60 + np.arange(30), dtype="Int64"),
        pd.Series([None, *range(30)], dtype=object),
        pd.Series([np.inf, *np.linspace(0, 1, 30)], dtype="float32"),
        pd.Series(pd.date_range("2020-03-01", periods=60, tz="Europe/Oslo")),
        pd.Series(pd.to_timedelta(np.arange(30), unit="h")),
        pd.Series([datetime.date(2020, 1, day) for day in range(1, 31)]),
    ],
    ids=lambda column: str(column.dtype),
)
def test_amounts_of_any_dtype_move_a_little_and_keep_it(column):
    table = column.to_frame("a")
    features = Columns(table.iloc[[-1]], table)
    noise = GaussianNoise(table)
    noisy = features.originals([features.like(noise(None, features.x, 0.1, seed)[1]) for seed in range(30)])["a"]
    assert noisy.dtype == column.dtype
    assert noisy.nunique() > 1
    assert noisy.between(column.iloc[-8], column.iloc[-1]).all()


def test_a_value_out_of_range_is_not_pulled_in():
    noisy = draws(GaussianNoise(LOANS[["income", "age"]]), pd.Series({"income": -500.0, "age": 120}), 0.02)
    assert noisy["income"].between(-500, -497).all()
    assert set(noisy["age"]) == {119, 120}


@pytest.mark.parametrize("n_rows", [5, 20, N])
def test_codes_get_the_same_draws_in_any_dtype(n_rows):
    def with_zone_as(dtype):
        table = LOANS[["income", "zone"]].iloc[:n_rows].astype({"zone": dtype})
        return draws(GaussianNoise(table), table.astype(object).iloc[0], 0.5, 40).astype(float)

    expected = with_zone_as(int)
    assert expected["zone"].nunique() > 1
    for dtype in (float, str, "category", "Int64", object):
        pd.testing.assert_frame_equal(with_zone_as(dtype), expected)
    array = LOANS[["income", "zone"]].to_numpy()[:n_rows]
    np.testing.assert_array_equal(draws(GaussianNoise(array), array[0], 0.5, 40), expected)


@pytest.mark.parametrize("n_rows", [8, 20])
def test_a_small_background_does_not_turn_amounts_into_labels(n_rows):
    for start in range(0, 200, 20):
        table = LOANS[["income", "age", "opened"]].iloc[start : start + n_rows]
        assert all(branch.replaced is None for branch in GaussianNoise(table).branches(None, table.iloc[0], 0.02, 0))


@pytest.mark.parametrize("named", [True, False])
@pytest.mark.parametrize("drop_first", [True, False])
@pytest.mark.parametrize("n_rows", [30, N])
def test_one_hot_groups_stay_valid(named, drop_first, n_rows):
    table = pd.get_dummies(LOANS[["income", "owner", "city", "zone"]], columns=["city", "zone"], drop_first=drop_first)
    table = table.astype(float)
    noise = GaussianNoise(table.iloc[:n_rows] if named else table.to_numpy()[:n_rows])
    for i in (0, 1, LOANS["city"].eq("Rome").idxmax()):
        noisy = draws(noise, table.iloc[i] if named else table.to_numpy()[i], 0.8, 60).set_axis(table.columns, axis=1)
        assert len(noisy.filter(like="zone_").drop_duplicates()) == 3
        for stem in ("city_", "zone_"):
            assert set(noisy.filter(like=stem).sum(axis=1)) <= ({0, 1} if drop_first else {1})


def encoding_pipeline(table):
    encoder = make_pipeline(SimpleImputer(strategy="most_frequent"), OneHotEncoder())
    steps = make_column_transformer((StandardScaler(), ["income"]), (encoder, ["branch"]))
    return make_pipeline(steps, LogisticRegression()).fit(table, Y)


def boosted(table):
    return HistGradientBoostingClassifier(max_iter=1, categorical_features=[1]).fit(table, Y)


def lightgbm(table):
    model = pytest.importorskip("lightgbm").LGBMClassifier(n_estimators=1, n_jobs=1, verbose=-1)
    return model.fit(table, Y, categorical_feature=["branch"])


def xgboost(table):
    options = {"enable_categorical": True, "feature_types": ["q", "c"]}
    return pytest.importorskip("xgboost").XGBClassifier(n_estimators=1, n_jobs=1, **options).fit(table.to_numpy(), Y)


def catboost(table):
    options = {"thread_count": 1, "verbose": 0, "allow_writing_files": False}
    return pytest.importorskip("catboost").CatBoostClassifier(1, cat_features=["branch"], **options).fit(table, Y)


@pytest.mark.parametrize("fit", [encoding_pipeline, boosted, lightgbm, xgboost, catboost])
def test_columns_that_the_model_declares_categorical_are_labels(fit):
    table = LOANS[["income", "branch"]]
    row = table.astype(object).iloc[0]
    expected = draws(GaussianNoise(table, categorical=["branch"]), row, 0.5, 30)
    assert set(expected["branch"]) <= set(table["branch"])
    assert not set(draws(GaussianNoise(table), row, 0.5, 30)["branch"]) <= set(table["branch"])
    model = xstab.as_predictor(fit(table))
    pd.testing.assert_frame_equal(draws(GaussianNoise(table), row, 0.5, 30, model), expected)


def test_categorical_takes_names_or_positions():
    assert {repr(GaussianNoise(LOANS, categorical=form)) for form in ("age", [1], LOANS.columns == "age")} == {
        "GaussianNoise(categorical=['age'])"
    }
    with pytest.raises(ValueError, match=r"categorical names \['Age'\]"):
        GaussianNoise(LOANS, categorical=["Age"])


def test_what_is_not_perturbed_is_named():
    table = LOANS.assign(country="NO", tags=[["a"], ["b"]] * (N // 2))
    row = table.iloc[0].copy()
    row[["age", "city"]] = None
    noise = GaussianNoise(table)
    assert noise.unperturbed(row) == ("age", "city", "country", "tags")
    still = draws(noise, row, 1, 40).map(repr).nunique() == 1
    assert tuple(still.index[still]) == noise.unperturbed(row)


def test_weighted_branches_have_the_law_of_plain_draws():
    table = LOANS[["income", "age", "zone", "city"]]
    row = pd.Series({"income": 60.0, "age": 45, "zone": 10, "city": "Rome"})
    noise = GaussianNoise(table)
    level, n = 0.02, 1500
    branches = [branch for seed in range(n) for branch in noise.branches(None, row, level, seed)]
    rows = pd.DataFrame([branch.x.tolist() for branch in branches], columns=row.index)
    weights = np.array([branch.weight for branch in branches]) / n
    assert weights.sum() == pytest.approx(1)
    for name in ("income", "age"):
        assert weights @ (rows[name] - row[name]) ** 2 == pytest.approx((level * table[name].std()) ** 2, rel=0.12)
    for name, value in (("zone", 20), ("city", "Lima"), ("city", "Oslo")):
        assert weights @ (rows[name] == value) == pytest.approx(level * (table[name] == value).mean(), rel=0.3)
    for branch in branches[:100]:
        expected = {**row, "zone": branch.x["zone"], "city": branch.x["city"]}
        assert dict(row if branch.replaced is None else branch.replaced) == expected


def test_a_forced_typo_is_weighted_by_its_chance():
    words = ["one", "good", "film", "too"]
    branches = [Typos().branches(None, " ".join(words), 0.1, seed)[0] for seed in range(2000)]
    changed = np.array([branch.x.split() for branch in branches]) != words
    assert changed.any(axis=1).all()
    assert branches[0].weight == pytest.approx(1 - 0.9**4)
    np.testing.assert_allclose(branches[0].weight * changed.mean(axis=0), 0.1, rtol=0.1)


def test_level_zero_changes_nothing():
    assert GaussianNoise(LOANS).branches(None, LOANS.iloc[0], 0, 0) == Typos().branches(None, "good", 0, 0) == []
    assert GaussianNoise(LOANS)(None, LOANS.iloc[0], 0, 0)[1].tolist() == LOANS.iloc[0].tolist()


def test_neighbours_are_one_edit_away():
    table = LOANS[["income", "age", "city"]]
    row = {"income": 60.0, "age": 45, "city": "Oslo"}
    noise = GaussianNoise(table)
    reach = 0.1 * table["income"].std(ddof=0)
    income, age, city = noise.neighbours(Columns(row, table), 0.1)
    assert (income, age, city) == (pytest.approx([60 - reach, 60 + reach]), [44, 46], [])
    grouped = FeatureSpace(table, features=Groups({"who": ["age", "city"]})).of(row)
    assert grouped.replaced({1: noise.neighbours(grouped, 0.1)[1][0]}).x.tolist() == [60, 44, "Oslo"]
    assert Typos().neighbours(Words("a good"), 0.1) == [["b"], ["ogod", "godo"]]


def test_an_amount_that_most_rows_share_stays_and_the_others_move():
    table = pd.DataFrame({"gain": np.r_[np.zeros(160), np.linspace(100, 9000, 40)], "pay": np.linspace(1, 2, 200)})
    noise = GaussianNoise(table)
    assert noise(None, table.iloc[5], 0.1, 0)[1]["gain"] == 0
    assert noise.unperturbed(table.iloc[5]) == ("gain",)
    assert noise(None, table.iloc[180], 0.1, 0)[1]["gain"] != table["gain"][180]
