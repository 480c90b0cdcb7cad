"""The model gets what its user would give it. The truth asks it about one such input at a time."""

import datetime
import decimal
import warnings

import numpy as np
import pandas as pd
import pytest
from by_definition import shapley_of_row
from sklearn.linear_model import LinearRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

import xstab
from xstab import XstabWarning, as_predictor

RNG = np.random.default_rng(0)
X = pd.DataFrame(RNG.normal(size=(60, 3)), columns=["a", "b", "c"])
EXACT = xstab.ExactShapley()
DAYS = pd.date_range("2024-01-01", periods=60, freq="5D", name="day")
SHOPS = pd.MultiIndex.from_product([["north", "south"], range(30)], names=["shop", "week"])


def assert_right(model, table, position=40):
    row, background = table.iloc[[position]], table[:4]
    expected = shapley_of_row(model, row, background)
    for x in (row, table.iloc[position]):
        found = xstab.explain(as_predictor(model, task="regression"), x, EXACT, background=background)
        np.testing.assert_allclose(found.values, expected, atol=1e-9)


READERS = {
    "dates": (DAYS, lambda rows: rows["a"] * rows.index.month + rows["b"]),
    "named": (DAYS, lambda rows: rows["a"] * rows.reset_index()["day"].dt.month.to_numpy()),
    "ids": (pd.Index([f"c{i}" for i in range(60)]), lambda rows: rows["b"] * [int(name[1:]) for name in rows.index]),
    "two levels": (SHOPS, lambda rows: rows["c"] * (rows.index.get_level_values("shop") == "south")),
    "a join": (X.index, lambda rows: rows.join(pd.Series(np.arange(60.0), name="rate")).eval("a * rate")),
}


@pytest.mark.parametrize(("index", "model"), READERS.values(), ids=READERS)
def test_each_masked_row_keeps_its_label(index, model):
    assert_right(model, X.set_axis(index))


def test_equal_rows_under_other_labels_are_other_inputs():
    model = as_predictor(READERS["dates"][1], task="regression")
    twins = X.iloc[[0, 0]].set_axis(DAYS[[0, 59]])
    np.testing.assert_allclose(model(twins)[:, 0], READERS["dates"][1](twins))


def test_an_audit_keeps_each_label_under_noise():
    seen = set()

    def model(rows):
        seen.update(rows.index)
        return 5 + rows["a"] * rows.index.month

    table = X.set_axis(DAYS)
    report = xstab.audit(model, table[40:43], EXACT, background=table[:5], repeats=2, rng=0)
    assert seen == set(DAYS[40:43])
    assert report.sources().set_index("source").change["input"] < 0.1


@pytest.mark.parametrize("position", [0, 40])
@pytest.mark.parametrize(
    "extended",
    [
        lambda rows: rows.join(rows[["a"]].add_suffix("2") ** 2),
        lambda rows: pd.concat([rows, pd.DataFrame({"a2": rows["a"].to_numpy() ** 2})], axis=1),
        lambda rows: rows.assign(a2=pd.Series(rows["a"].to_numpy() ** 2)),
    ],
    ids=["join", "concat", "assign"],
)
def test_a_model_that_needs_a_default_index_gets_one(extended, position):
    found = xstab.explain(lambda rows: extended(rows).eval("9 + a2 * b"), X.iloc[position], EXACT, background=X[1:5])
    expected = shapley_of_row(lambda rows: rows["a"] ** 2 * rows["b"], X.iloc[[position]], X[1:5])
    np.testing.assert_allclose(found.values, expected, atol=1e-9)


def test_a_model_that_reads_labels_and_takes_none_twice_is_asked_one_row_at_a_time():
    def model(rows):
        assert rows.index.is_unique
        return rows["a"] * rows.index

    with pytest.warns(XstabWarning, match="asked alone"):
        assert_right(model, X)


def tail_score(training):
    """As pyod's ECOD, which takes its empirical distributions from the training rows and the batch together."""

    def model(rows):
        both = np.vstack([training, rows])
        return -np.log((both[:, None] <= np.asarray(rows)).mean(axis=0)).sum(axis=1)

    return model


DEPENDENT = {
    "ECOD": tail_score(X),
    "ECOD of many rows": tail_score(RNG.normal(size=(5000, 3))),
    "centred on the batch": lambda rows: rows["a"] * rows["b"] - rows["c"].mean(),
    "a rolling mean": lambda rows: rows["a"].rolling(3, min_periods=1).mean() + rows["b"],
}


@pytest.mark.parametrize("model", DEPENDENT.values(), ids=DEPENDENT)
def test_a_model_that_depends_on_its_batch_is_noticed_and_asked_alone(model):
    with pytest.warns(XstabWarning, match="depends on the others in its batch"):
        assert_right(model, X)


def test_so_is_one_of_texts_and_its_retrained_version():
    def model(texts):
        return [2 + len(text) / (1 + max(map(len, texts))) for text in texts]

    clean = as_predictor(model)
    other = as_predictor(model).matching(clean)
    with pytest.warns(XstabWarning, match="depends on the others"):
        clean.verify(["a", "a long text"]), clean(["b", "bb", "a much longer text"])
    assert other(["a", "abc"])[:, 0] == pytest.approx([2.5, 2.75])


def test_sampled_labels_are_not_taken_for_dependence():
    for seed in range(30):
        rng = np.random.default_rng(seed)
        model = as_predictor(lambda rows, rng=rng: 1.0 * (rng.random(len(rows)) < 0.5))
        with pytest.warns(XstabWarning, match="is random") as caught:
            model.verify(X[:9]), model(X)
        assert len(caught) == 1


def test_rounding_is_not_taken_for_dependence():
    sizes = []

    def model(rows):
        sizes.append(len(rows))
        return (3 + rows["a"] + rows["b"]) * (1 + 1e-7 * (len(rows) % 3))

    with warnings.catch_warnings(action="error"):
        xstab.explain(model, X.iloc[0], EXACT, background=X[:20])
    assert len(sizes) <= 6


def test_a_pipeline_that_needs_polars_gets_polars():
    pl = pytest.importorskip("polars")
    table = pl.DataFrame(X.to_dict("list"))
    step = FunctionTransformer(lambda rows: rows.with_columns(ab=pl.col("a") * pl.col("b")))
    pipeline = make_pipeline(step, LinearRegression()).fit(table, X.eval("a * b + c"))
    expected = shapley_of_row(lambda rows: rows.eval("a * b + c"), X.iloc[[9]], X[:4])
    for model in (pipeline, as_predictor(lambda rows: pipeline.predict(rows), task="regression")):
        np.testing.assert_allclose(xstab.explain(model, table[9], EXACT, background=table[:4]).values, expected)
    assert not xstab.audit(pipeline, table[:1], EXACT, background=table[:3], repeats=2, rng=0).failed


def test_every_polars_dtype_and_null_comes_back():
    pl = pytest.importorskip("polars")
    from polars.testing import assert_frame_equal

    noon = datetime.datetime(2024, 6, 1, 12)
    columns = {
        pl.Int8: [1, None, 3],
        pl.UInt64: [2**63 + 1, 2, 3],
        pl.Float32: [0.5, None, 1],
        pl.Float64: [0.5, float("nan"), 1],
        pl.Boolean: [True, None, False],
        pl.String: ["a", None, "b"],
        pl.Categorical: ["a", None, "b"],
        pl.Enum(["z", "a"]): ["a", None, "z"],
        pl.Date: [noon.date(), None, datetime.date(2020, 1, 1)],
        pl.Datetime("ms"): [noon, None, noon],
        pl.Datetime("us", "Europe/Oslo"): [noon, None, noon],
        pl.Duration("us"): [datetime.timedelta(1), None, datetime.timedelta(2)],
        pl.Decimal(6, 2): [decimal.Decimal("1.25"), None, decimal.Decimal("2.50")],
        pl.List(pl.Int64): [[1, 2], None, [3]],
    }
    table = pl.DataFrame([pl.Series(str(dtype), values, dtype) for dtype, values in columns.items()])
    space = xstab.features.feature_space(background=table)
    seen = []
    model = as_predictor(lambda rows: seen.append(rows) or np.full(len(rows), 0.5))
    for i in range(len(table)):
        model.afresh(space.of(table[i]).build(np.repeat([[True], [False]], len(columns), axis=1)))
        assert_frame_equal(seen[-1], pl.concat([table[i]] * 3 + [table]))


def test_a_pyarrow_table_comes_back_as_one():
    pa = pytest.importorskip("pyarrow")
    table = pa.table({"n": pa.array([1, None, 4], pa.int16()), "city": ["Oslo", None, "Lima"], "pay": [0.5, 1.5, 3.0]})

    def model(rows):
        assert rows.schema == table.schema
        return 9 + rows["pay"].to_numpy() + rows["n"].is_null().to_numpy()

    assert xstab.explain(model, table[:1], EXACT, background=table[1:]).values == pytest.approx([-0.5, 0, -1.75])
    assert not xstab.audit(model, table, EXACT, background=table, repeats=2, rng=0).failed


@pytest.mark.parametrize("form", [pd.DataFrame, np.asarray])
def test_a_raw_booster_is_told_its_code_for_missing_values(form):
    xgboost = pytest.importorskip("xgboost")
    coded = X.mask(X > 0.5, -999)
    booster = xgboost.train({"nthread": 1}, xgboost.DMatrix(coded, X.sum(axis=1), missing=-999), 5)
    expected = booster.predict(xgboost.DMatrix(coded, missing=-999))
    assert np.abs(as_predictor(booster)(coded)[:, 0] - expected).max() > 0.1
    np.testing.assert_allclose(as_predictor(booster, missing=-999)(form(coded))[:, 0], expected)
    with pytest.raises(TypeError, match="missing goes with"):
        as_predictor(len, missing=-999)
