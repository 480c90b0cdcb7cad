"""Which number of a model is explained, and what it is called, against the model's own methods."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from by_definition import shapley_of_row
from sklearn.base import BaseEstimator
from sklearn.cluster import DBSCAN, KMeans, MiniBatchKMeans
from sklearn.ensemble import IsolationForest
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.mixture import GaussianMixture
from sklearn.model_selection import FixedThresholdClassifier
from sklearn.neighbors import LocalOutlierFactor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC, LinearSVC, OneClassSVM

import xstab
from xstab import as_predictor
from xstab.models.tasks import Classification
from xstab.models.wrap import as_classifier

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning")

RNG = np.random.default_rng(0)
X = pd.DataFrame(RNG.normal(size=(200, 3)), columns=["a", "b", "c"])
SIGNAL = X @ [2.0, 1.0, -0.5] + 2 * RNG.normal(size=200)
RARE = np.where(SIGNAL > 3.5, "bad", "good")
THREE = np.digitize(SIGNAL, [-3.5, 3.5])
ROW, BACKGROUND = X.iloc[[7]], X[:3]
EXACT = xstab.ExactShapley()


def assert_explains(model, output, title, **options):
    explanation = xstab.explain(model, ROW, EXACT, background=BACKGROUND, **options)
    np.testing.assert_allclose(explanation.values, shapley_of_row(output, ROW, BACKGROUND), atol=1e-6)
    assert explanation.class_title == title
    return explanation


def similarity(start):
    return lambda texts: [start + 0.2 * ("good" in text) - 0.1 * ("long" in text) for text in texts]


@pytest.mark.parametrize("start", [0.15, 0.7, 0.05, -0.6, 40])
def test_one_number_is_explained_as_it_was_returned(start):
    explanation = xstab.explain(similarity(start), "good but long", EXACT)
    assert explanation.values == pytest.approx([0.2, 0, -0.1])
    assert explanation.prediction == pytest.approx(start + 0.1)
    assert "class" not in repr(explanation)


def test_one_number_keeps_its_sign_through_wrappers_and_on_either_side_of_a_half():
    def model(rows):
        return 0.5 + 0.1 * rows["a"]

    rows = X.iloc[[X["a"].argmin(), X["a"].argmax()]]
    assert as_predictor(model).targets(rows).tolist() == [1, 1]
    noisy = xstab.ProbabilityPerturber(model, 1e-8, rng=0)
    for wrapped in (as_predictor(noisy, batch_size=1), as_predictor(noisy), as_predictor([model, model])):
        assert wrapped.targets(rows).tolist() == [1, 1]


class NamedProbability:
    def predict_proba(self, texts):
        return similarity(0.15)(texts)


@pytest.mark.parametrize(
    "model",
    [
        as_predictor(similarity(0.15), class_names=["no", "yes"]),
        as_predictor(similarity(0.15), task="classification"),
        as_predictor(as_predictor(similarity(0.15)), task="classification"),
        as_predictor(lambda texts: -np.log(1 / np.array(similarity(0.15)(texts)) - 1), logits=True),
        NamedProbability(),
        NamedProbability().predict_proba,
    ],
    ids=["names", "task", "wrapped again", "logits", "object", "method"],
)
def test_one_number_is_a_class_probability_where_something_says_so(model):
    explanation = xstab.explain(model, "good but long", EXACT)
    assert (explanation.label, explanation.prediction) == (0, pytest.approx(0.75))
    assert explanation.values == pytest.approx([-0.2, 0, 0.1])


def test_a_retrained_function_is_read_as_the_clean_one():
    for clean_start, other_start, columns in ((0.15, 0.95, 2), (0.95, 0.15, 1)):
        clean = as_predictor(similarity(clean_start))
        other = as_predictor(similarity(other_start)).matching(clean)
        assert other(["good"]).shape == clean(["good"]).shape == (1, columns)
        assert other(["good"])[0, -1] == pytest.approx(other_start + 0.2)


class Strict:
    """A user's class with a threshold in `predict`, and no names for its classes."""

    def fit(self, X, y):
        self.model = LogisticRegression().fit(X, y == "bad")
        return self

    def predict_proba(self, X):
        return self.model.predict_proba(X)

    def predict(self, X):
        return (self.predict_proba(X)[:, 1] > 0.1).astype(int)


def balanced():
    return SVC(probability=True, class_weight="balanced", random_state=0)


DISAGREEING = {
    "balanced SVC": (balanced, RARE),
    "three classes in a pipeline": (lambda: make_pipeline(StandardScaler(), balanced()), THREE),
    "threshold on the margin": (
        lambda: FixedThresholdClassifier(balanced(), threshold=-1, response_method="decision_function"),
        RARE,
    ),
    "a user's class": (Strict, RARE),
}


@pytest.mark.parametrize(("make", "y"), DISAGREEING.values(), ids=DISAGREEING)
def test_the_class_of_predict_is_explained(make, y):
    estimator = make().fit(X, y)
    classes = getattr(estimator, "classes_", np.arange(2))
    decided = np.searchsorted(classes, estimator.predict(X))
    disputed = np.flatnonzero(decided != estimator.predict_proba(X).argmax(axis=1))
    assert len(disputed) > 5
    for model in (estimator, estimator.predict_proba, xstab.ProbabilityPerturber(estimator, 1e-12, rng=0)):
        np.testing.assert_array_equal(as_predictor(model).targets(X), decided)
    row = X.iloc[disputed[:1]]
    assert xstab.explain(estimator, row, EXACT, background=BACKGROUND).label == decided[disputed[0]]


def test_a_task_of_the_users_decides_for_itself():
    class Cautious(Classification):
        def decide(self, outputs):
            return np.zeros(outputs.shape[:-1], int)

    estimator = balanced().fit(X, RARE)
    for model in (estimator, as_predictor(estimator)):
        assert not as_predictor(model, task=Cautious()).targets(X).any()


def test_the_decided_class_follows_the_matching_of_classes():
    estimator = balanced().fit(X, RARE)
    clean = as_predictor(lambda rows: estimator.predict_proba(rows)[:, ::-1], class_names=["good", "bad"])
    decided = as_predictor(estimator).matching(clean).decide(X)
    np.testing.assert_array_equal(np.array(["good", "bad"])[decided], estimator.predict(X))


@pytest.mark.parametrize("estimator", [LinearSVC(), SVC(decision_function_shape="ovo")])
@pytest.mark.parametrize("y", [RARE, THREE], ids=["two", "three"])
def test_a_classifier_without_probabilities_still_decides(estimator, y):
    classifier = as_classifier(estimator.fit(X, y))
    for columns in (classifier.decide(X), classifier(X).argmax(axis=1)):
        np.testing.assert_array_equal(estimator.classes_[columns], estimator.predict(X))


def test_a_margin_is_explained_as_it_is():
    estimator = LinearSVC().fit(X, RARE)
    assert_explains(estimator.decision_function, estimator.decision_function, "the prediction")


@pytest.mark.parametrize(
    "model",
    [KMeans(3, random_state=0), make_pipeline(StandardScaler(), MiniBatchKMeans(3, random_state=0))],
    ids=["KMeans", "pipeline"],
)
def test_a_clustering_explains_the_distance_to_the_rows_cluster(model):
    cluster = model.fit(X).predict(ROW)[0]
    for form in (model, model.predict, model.transform):
        assert_explains(form, lambda rows: model.transform(rows)[:, cluster], f"the distance to cluster {cluster}")


@pytest.mark.parametrize("kind", [KMeans, GaussianMixture])
def test_clusters_are_matched_by_where_they_lie_and_not_by_number(kind):
    blobs = X + 10 * np.eye(3)[np.arange(200) % 3]
    clean, *others = (kind(3, random_state=seed).fit(blobs) for seed in range(4))
    assert any((other.predict(blobs) != clean.predict(blobs)).any() for other in others)
    for other in others:
        matched = as_predictor(other).matching(as_predictor(clean))
        np.testing.assert_allclose(matched(blobs), as_predictor(clean)(blobs), atol=1e-6)
        np.testing.assert_array_equal(matched.targets(blobs), clean.predict(blobs))


@pytest.mark.parametrize(
    "model",
    [IsolationForest(n_estimators=5, random_state=0), make_pipeline(StandardScaler(), OneClassSVM())],
    ids=["forest", "pipeline"],
)
def test_a_detector_explains_a_score_that_is_higher_for_anomalies(model):
    model.fit(X)
    assert_explains(model, lambda rows: -model.score_samples(rows), "the anomaly score")
    assert_explains(model.score_samples, model.score_samples, "the prediction")
    usual, odd = as_predictor(model)(pd.DataFrame([[0, 0, 0], [9, 9, 9]], columns=X.columns))
    assert odd > usual


@pytest.mark.parametrize(("model", "advice"), [(DBSCAN(), "pairwise_distances"), (LocalOutlierFactor(), "novelty")])
def test_a_model_that_cannot_score_new_rows_says_what_can(model, advice):
    with pytest.raises(TypeError, match=advice):
        as_predictor(model.fit(X))


def fitted_ranker(library):
    module = pytest.importorskip(library)
    queries = np.arange(200) // 10
    if library == "lightgbm":
        return module.LGBMRanker(n_estimators=5, verbose=-1, n_jobs=1).fit(X, THREE, group=[10] * 20)
    if library == "xgboost":
        return module.XGBRanker(n_estimators=5, n_jobs=1).fit(X, THREE, qid=queries)
    return module.CatBoostRanker(5, verbose=0, thread_count=1, allow_writing_files=False).fit(
        X, THREE, group_id=queries
    )


@pytest.mark.parametrize("library", ["lightgbm", "xgboost", "catboost"])
def test_a_ranker_explains_its_ranking_score(library):
    ranker = fitted_ranker(library)
    assert_explains(ranker, ranker.predict, "the ranking score")


class CoxModel(BaseEstimator):
    """As scikit-survival's estimators: neither a classifier nor a regressor, and `predict` gives the risk."""

    __module__ = "sksurv.linear_model"

    def __init__(self, slopes):
        self.slopes = slopes

    def predict(self, X):
        return 0.5 + np.asarray(X) @ self.slopes / 100


def test_a_survival_model_explains_its_risk_score_and_takes_retrained_ones():
    model = CoxModel([2.0, 1.0, -1.0])
    assert_explains(model, model.predict, "the risk score")
    retrained = [CoxModel(factor * np.array(model.slopes)) for factor in (0.7, 1.3)]
    report = xstab.audit(model, X[:3], EXACT, background=X[-1:], retrained=retrained, rng=0)
    assert report.sources().set_index("source").change["retraining"] == pytest.approx(0.3)


def test_other_survival_models():
    hazards = SimpleNamespace(predict_partial_hazard=lambda rows: np.exp(rows["a"]))  # As lifelines' fitters.
    assert_explains(hazards, hazards.predict_partial_hazard, "the risk score")
    xgboost = pytest.importorskip("xgboost")
    booster = xgboost.XGBRegressor(n_estimators=5, objective="survival:cox", n_jobs=1).fit(X, np.exp(-SIGNAL / 3))
    assert_explains(booster, booster.predict, "the risk score")


def test_a_list_of_models_is_their_mean():
    models = [Ridge(alpha).fit(X, SIGNAL) for alpha in (1, 500)]
    assert_explains(models, lambda rows: np.mean([model.predict(rows) for model in models], axis=0), "the prediction")
