"""Estimators and boosters as models, against their own answers."""

import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.base import BaseEstimator
from sklearn.compose import make_column_transformer
from sklearn.ensemble import RandomForestClassifier
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.metrics import f1_score, make_scorer
from sklearn.model_selection import FixedThresholdClassifier, GridSearchCV, TunedThresholdClassifierCV
from sklearn.multiclass import OneVsRestClassifier
from sklearn.multioutput import MultiOutputClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler

import xstab
from xstab import as_predictor

RNG = np.random.default_rng(0)
X = pd.DataFrame(RNG.normal(size=(200, 3)), columns=["net income", "age", "debt"])
SCORE = X @ [2.0, 1.0, -0.5] + RNG.normal(size=200)
Y = (SCORE > 0.5).astype(int)
THREE = np.digitize(SCORE, [-1, 1])
LABELS = (X > 0.3).to_numpy().astype(int)
MIXED = X.assign(
    city=pd.Categorical(RNG.choice(["Oslo", "Lima", "Bern"], 200), ["Oslo", "Lima", "Bern"]),
    owner=pd.array(RNG.choice([True, False, None], 200), dtype="boolean"),
)
MIXED_Y = (Y + (MIXED.city == "Lima") + MIXED.owner.isna()) > 1
CODES = MIXED.assign(city=MIXED.city.cat.codes).astype(float).to_numpy()
TEXTS = pd.Series(["A Good film", "GOOD fun", "a dull film", "Dull plot"])


def booster(library, kind="Classifier", **options):
    module = pytest.importorskip(library)
    if library == "lightgbm":
        return getattr(module, f"LGBM{kind}")(n_estimators=8, verbose=-1, n_jobs=1, **options)
    if library == "xgboost":
        return getattr(module, f"XGB{kind}")(n_estimators=8, enable_categorical=True, n_jobs=1, **options)
    return getattr(module, f"CatBoost{kind}")(8, verbose=0, thread_count=1, allow_writing_files=False, **options)


class Unnamed(BaseEstimator):
    """A user's own step, which keeps no column names."""

    def fit(self, X, y=None):
        return self

    def transform(self, X):
        return X


def assert_answers(model, inputs, expected):
    predictor = pickle.loads(pickle.dumps(as_predictor(model)))
    np.testing.assert_allclose(predictor(inputs), np.reshape(expected, (len(inputs), -1)), atol=1e-6)


THRESHOLDED = {
    "fixed": lambda: FixedThresholdClassifier(LogisticRegression(), threshold=0.2),
    "first class": lambda: FixedThresholdClassifier(LogisticRegression(), threshold=0.2, pos_label="no"),
    "decision function": lambda: FixedThresholdClassifier(
        LogisticRegression(), threshold=-1.5, pos_label="no", response_method="decision_function"
    ),
    "in a pipeline": lambda: make_pipeline(StandardScaler(), THRESHOLDED["fixed"]()),
    "in a search": lambda: GridSearchCV(THRESHOLDED["fixed"](), {"threshold": [0.1, 0.2]}, cv=2),
    "tuned": lambda: TunedThresholdClassifierCV(
        LogisticRegression(), scoring=make_scorer(f1_score, pos_label="no"), cv=2, thresholds=np.array([0.1, 0.2])
    ),
}


@pytest.mark.parametrize("make", THRESHOLDED.values(), ids=THRESHOLDED)
def test_the_estimators_own_threshold_decides_the_class_and_the_accuracy(make):
    estimator = make().fit(X, np.where(Y, "yes", "no"))
    for predictor in (as_predictor(estimator), as_predictor(FrozenEstimator(estimator), task="classification")):
        outputs = predictor(X)
        truths = predictor.task.truths(estimator.predict(X), predictor.class_names, 2)
        assert predictor.task.correct(outputs, truths).all()
    row = X.iloc[[np.flatnonzero(outputs.argmax(axis=1) != truths)[0]]]
    assert xstab.explain(estimator, row, background=X[:3]).label_name == estimator.predict(row)[0]


def test_catboosts_own_threshold_decides_the_class():
    estimator = booster("catboost").fit(X, Y)
    estimator.set_probability_threshold(0.3)
    predictor = as_predictor(estimator)
    np.testing.assert_array_equal(predictor.task.decide(predictor(X)), estimator.predict(X))


@pytest.mark.parametrize("library", ["lightgbm", "xgboost", "catboost"])
def test_boosters_get_their_columns_in_the_order_of_fitting(library):
    table = MIXED.drop(columns="owner")
    estimator = booster(library, **({"cat_features": ("city",)} if library == "catboost" else {})).fit(table, MIXED_Y)
    piped = [make_pipeline(estimator), make_pipeline(Unnamed(), estimator), make_pipeline("passthrough", estimator)]
    for model in (estimator, estimator.predict_proba, FrozenEstimator(estimator), *piped):
        assert_answers(model, table.iloc[:, ::-1], estimator.predict_proba(table))


@pytest.mark.parametrize(("objective", "y"), [("binary", Y), ("softmax", THREE), ("regression", SCORE)])
def test_a_raw_lightgbm_booster_works(objective, y):
    lightgbm = pytest.importorskip("lightgbm")
    options = {"application": objective, "num_class": 3 if y is THREE else 1, "verbose": -1, "num_threads": 1}
    model = lightgbm.train(options, lightgbm.Dataset(MIXED, y), 5)
    expected = model.predict(MIXED)
    expected = np.c_[1 - expected, expected] if y is Y else expected
    for form in (model, model.predict, lightgbm.Booster(model_str=model.model_to_string())):
        assert_answers(form, MIXED.iloc[:, ::-1], expected)
        assert_answers(form, CODES, expected)
    with pytest.raises(ValueError, match="was fitted on the columns"):
        as_predictor(model)(MIXED.rename(columns={"age": "years"}))


@pytest.mark.parametrize(
    ("objective", "y"),
    [("binary:logistic", Y), ("binary:logitraw", Y), ("multi:softmax", THREE), ("reg:squarederror", SCORE)],
)
def test_a_raw_xgboost_booster_works(objective, y):
    estimator = booster("xgboost", "Regressor" if y is SCORE else "Classifier", objective=objective).fit(MIXED, y)
    expected = estimator.predict(MIXED) if y is SCORE else estimator.predict_proba(MIXED)
    if objective == "binary:logitraw":
        expected = 1 / (1 + np.exp(np.outer(expected[:, 1], [1, -1])))
    for form in (estimator.get_booster(), estimator.get_booster().predict):
        assert_answers(form, MIXED.iloc[:, ::-1], expected)
        assert_answers(form, CODES, expected)
    with pytest.raises(ValueError, match="fitted on 5 columns; got 4"):
        as_predictor(estimator.get_booster())(CODES[:, :4])


def test_a_bare_catboost_model_works():
    catboost = pytest.importorskip("catboost")
    options = {"loss_function": "Logloss", "iterations": 5, "verbose": 0, "allow_writing_files": False}
    model = catboost.train(catboost.Pool(X, Y), options)
    assert_answers(model, X, model.predict(X, prediction_type="Probability"))


@pytest.mark.filterwarnings("ignore:X does not have valid feature names")
@pytest.mark.parametrize("library", ["lightgbm", "xgboost", "catboost"])
def test_categorical_boosters_take_codes_polars_and_booleans_with_nulls(library):
    polars = pytest.importorskip("polars")
    if library == "catboost":
        table = MIXED.astype({"owner": float})
        coded = table.assign(city=table.city.cat.codes)
        on_codes = booster(library, cat_features=["city"]).fit(coded, MIXED_Y)
        assert_answers(on_codes, CODES, on_codes.predict_proba(coded))
        estimator = booster(library, cat_features=["city"]).fit(table, MIXED_Y)
    else:
        table = MIXED
        estimator = booster(library).fit(table, MIXED_Y)
        assert_answers(estimator, CODES, estimator.predict_proba(table))
    columns = {name: [None if value is pd.NA else value for value in cells.tolist()] for name, cells in MIXED.items()}
    reads_positions = library == "xgboost" and not hasattr(estimator.get_booster(), "get_categories")
    city = polars.Enum(list(MIXED.city.cat.categories)) if reads_positions else polars.Categorical
    frame = polars.DataFrame(columns, schema_overrides={"city": city})
    for inputs in (frame, MIXED, MIXED.astype({"owner": object})):
        assert_answers(estimator, inputs, estimator.predict_proba(table))
    explanation = xstab.explain(estimator, frame[:1], xstab.ExactShapley(), background=frame[1:4], label=1)
    own = estimator.predict_proba(table[:4])[:, 1]
    assert explanation.values.sum() == pytest.approx(own[0] - own[1:].mean(), abs=1e-6)


@pytest.mark.filterwarnings("error::xstab.XstabWarning")
def test_an_xgboost_that_remembers_its_categories_takes_any_order_without_a_warning():
    pytest.importorskip("xgboost", minversion="3.1")
    estimator = booster("xgboost").fit(MIXED, MIXED_Y)
    shuffled = MIXED.assign(city=MIXED.city.cat.reorder_categories(["Bern", "Oslo", "Lima"]))
    assert_answers(estimator, shuffled, estimator.predict_proba(MIXED))


def test_an_xgboost_that_forgets_its_categories_warns_of_their_order(monkeypatch):
    estimator = booster("xgboost").fit(MIXED, MIXED_Y)
    monkeypatch.delattr("xgboost.Booster.get_categories", raising=False)
    monkeypatch.setattr(estimator, "predict_proba", lambda rows: np.full((len(rows), 2), 0.5))
    with pytest.warns(xstab.XstabWarning, match="categories by their position"):
        as_predictor(estimator)(MIXED)


@pytest.mark.parametrize("library", ["sklearn", "lightgbm", "xgboost", "catboost"])
def test_a_regressor_says_its_task(library):
    estimator = LinearRegression() if library == "sklearn" else booster(library, "Regressor")
    for model in (estimator.fit(X, 100 * SCORE), make_pipeline(FunctionTransformer(), estimator)):
        for form in (model, model.predict):
            assert as_predictor(form).task.name == "regression"
            np.testing.assert_allclose(as_predictor(form)(X)[:, 0], model.predict(X))


@pytest.mark.parametrize(
    "estimator", [MultiOutputClassifier(LogisticRegression()), RandomForestClassifier(5, max_depth=3, random_state=0)]
)
def test_a_multi_output_classifier_gives_one_probability_a_label(estimator):
    estimator.fit(X, LABELS)
    expected = np.column_stack([output[:, 1] for output in estimator.predict_proba(X)])
    assert_answers(estimator, X, expected)
    task = as_predictor(estimator).task
    assert task.correct(expected, task.truths(LABELS, None, 3)).mean() == estimator.score(X, LABELS)
    explanation = xstab.explain(estimator, X[:1], xstab.ExactShapley(), background=X[1:5], label=2)
    assert explanation.values.sum() == pytest.approx(expected[0, 2] - expected[1:5, 2].mean())


def test_outputs_of_one_two_and_three_classes_are_told_apart():
    forest = RandomForestClassifier(5, max_depth=3, random_state=0).fit(X, np.c_[0 * Y, Y, THREE])
    _, two, three = forest.predict_proba(X)
    assert as_predictor(forest).class_names == ("0=1", "1=1", "2=0", "2=1", "2=2")
    assert_answers(forest, X, np.c_[0 * Y, two[:, 1], three])


@pytest.mark.parametrize("library", ["sklearn", "xgboost", "catboost"])
def test_two_labels_are_not_taken_for_two_classes(library):
    options = {"loss_function": "MultiLogloss"} if library == "catboost" else {}
    estimator = OneVsRestClassifier(LogisticRegression()) if library == "sklearn" else booster(library, **options)
    predictor = as_predictor(estimator.fit(X, LABELS[:, :2]))
    assert predictor.task.correct(predictor(X), estimator.predict(X).astype(bool)).all()


def test_a_text_pipeline_may_use_a_series_or_a_frame():
    plain = make_pipeline(TfidfVectorizer(), LogisticRegression()).fit(TEXTS, [1, 1, 0, 0])
    lowering = make_pipeline(FunctionTransformer(lambda texts: texts.str.lower()), plain)
    framed = make_pipeline(make_column_transformer((TfidfVectorizer(), "review")), LogisticRegression())
    framed.fit(TEXTS.to_frame("review"), [1, 1, 0, 0])
    expected = xstab.explain(plain, TEXTS[0], xstab.ExactShapley()).values
    for model in (lowering, framed):
        np.testing.assert_allclose(xstab.explain(model, TEXTS[0], xstab.ExactShapley()).values, expected, atol=1e-6)


def test_a_function_that_needs_a_series_is_told_so():
    with pytest.raises(AttributeError) as caught:
        as_predictor(lambda texts: texts.str.len() / 100)(["a", "b"])
    assert "pd.Series(texts)" in caught.value.__notes__[0]


def test_a_predictor_knows_its_estimator_and_its_cost():
    pipeline = make_pipeline(TfidfVectorizer(), LogisticRegression()).fit(TEXTS, [1, 1, 0, 0])
    known = as_predictor(pipeline.predict_proba)
    assert (known.estimator, known.description) == (pipeline, "Pipeline with LogisticRegression")
    unknown = as_predictor(lambda batch: pipeline.predict_proba(batch))
    assert unknown.estimator is None
    assert [known.is_costly(["a"]), unknown.is_costly(["a"]), unknown.is_costly(X)] == [False, True, False]
