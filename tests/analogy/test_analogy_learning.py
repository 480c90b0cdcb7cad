"""Preferences, the classifier, the ranker and fidelity."""

from itertools import combinations, permutations, product

import numpy as np
import pandas as pd
import pytest
from analogy_oracle import Oracle
from scipy import stats
from sklearn.datasets import load_iris
from sklearn.feature_selection import SequentialFeatureSelector
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.neighbors import KNeighborsClassifier
from sklearn.utils.estimator_checks import check_estimator

from xstab import XstabWarning
from xstab.analogy import (
    AnalogicalClassifier,
    AnalogicalRanker,
    explain_preference,
    ranking_loss,
    surrogate_fidelity,
)


@pytest.fixture
def flats():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(
        {
            "rooms": rng.integers(1, 5, 24),
            "age": rng.choice([0, 10, 20, np.nan], 24),
            "area": rng.choice(list("NSE"), 24),
        }
    )
    return X, (X.rooms + (X.area == "N") + rng.integers(2, size=24)).to_numpy()


@pytest.mark.parametrize("kind", ["arithmetic", "geometric", "nominal"])
@pytest.mark.parametrize("k", [1, 6, 1000])
def test_preference_analogies_equal_a_full_scan(flats, kind, k, monkeypatch):
    monkeypatch.setattr("xstab.analogy.preferences._BLOCK", 50)
    X, scores = flats
    oracle, c, d = Oracle(X, kind, [2, 1, 1]), [40, 10, "W"], list(X.iloc[0])
    known = [(a, b) for a, b in permutations(oracle.unlike(c, d), 2) if scores[a] > scores[b]]
    favour, oppose = (
        sorted((-round(oracle.degree(oracle.rows[a], oracle.rows[b], *ends), 10), a, b) for a, b in known)
        for ends in ((c, d), (d, c))
    )
    cutoff = sorted(favour + oppose)[:k][-1][0]
    votes = [sum(entry[0] <= cutoff for entry in side) for side in (favour, oppose)]

    for source in ({"scores": scores}, {"ranks": stats.rankdata(-scores)}, {"pairs": known[::-1]}):
        found = explain_preference(c, d, X, k=k, kind=kind, weights=[2, 1, 1], **source)
        assert [(-round(item.degree, 10), item.a, item.b) for item in found] == favour[:k]
        assert (-round(found.opposing.degree, 10), found.opposing.a, found.opposing.b) == oppose[0]
        assert found.support == pytest.approx(votes[0] / sum(votes))


def test_items_far_outside_the_table_are_compared_by_their_difference():
    assert explain_preference([1016], [1015], [[1], [0], [np.nan]], ranks=[1, 2, 3])[0].degree == 1


def test_analogy_reaches_preferences_that_similarity_cannot():
    X = pd.DataFrame({"price": [80, 120, 175, 180]}, index=["Adler", "Post", "Krone", "Linde"])
    found = explain_preference(pd.Series({"price": 150}, name="Mine"), [190], X, pairs=[(0, 1), (2, 3)], k=1)
    assert found[0].sentence == (
        "Adler is preferred to Post, and Adler is to Post as Mine is to the second item. From Post to Adler, "
        "price falls by 40. From the second item to Mine, price falls by 40. The two changes match to degree 1."
    )
    assert found.similar.to_numpy().tolist() == [[2, 3, 0.75]]
    assert "do not support" in explain_preference([190], [150], X, pairs=[(0, 1), (2, 3)], k=1).finding


def test_a_models_scores_give_the_preferences():
    X = np.random.default_rng(0).random((20, 2))
    truth = X @ [2, -1]
    expected = explain_preference([1, 0], [0.5, 0.5], X, scores=truth)
    for model in (LinearRegression().fit(X, truth), lambda rows: rows @ [2, -1]):
        assert explain_preference([1, 0], [0.5, 0.5], X, model=model) == expected
    with pytest.warns(XstabWarning, match="does not prefer c to d"):
        explain_preference([0.5, 0.5], [1, 0], X, model=LogisticRegression().fit(X, truth > 0.5))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "exactly one of"),
        ({"ranks": [1, 2, 3], "scores": [1, 2, 3]}, "exactly one of"),
        ({"ranks": [1, 1, 1]}, "No known preference"),
        ({"scores": list("abc")}, "must be numbers"),
        ({"pairs": [(0, 3)]}, "positions below 3"),
        ({"pairs": [(-1, 0)]}, "positions below 3"),
        ({"pairs": [("a", "b")]}, "get_indexer"),
        ({"model": lambda rows: np.ones((len(rows), 3))}, "one score a row"),
        ({"model": lambda rows: np.ones((len(rows), 2))}, "one score a row"),
        ({"X": np.zeros((20_001, 1)), "ranks": np.arange(20_001)}, "at most 20,000"),
    ],
)
def test_unusable_preferences_are_refused(options, message):
    with pytest.raises(ValueError, match=message):
        explain_preference(**{"c": [5], "d": [6], "X": [[1], [2], [3]], **options})


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning")
def test_the_classifier_passes_scikit_learns_checks():
    check_estimator(AnalogicalClassifier(n_jobs=1))


def test_the_classifier_learns_the_second_monks_rule_where_neighbours_fail():
    X = np.array(list(product(range(3), range(3), range(2), range(3), range(4), range(2))))
    y = (X == 0).sum(axis=1) == 2
    train, test = np.split(np.random.default_rng(0).permutation(len(X)), [169])
    assert AnalogicalClassifier(kind="nominal").fit(X[train], y[train]).score(X[test], y[test]) > 0.9
    assert KNeighborsClassifier(1, metric="hamming").fit(X[train], y[train]).score(X[test], y[test]) < 0.75


def test_the_classifier_takes_mixed_frames_in_any_order(flats):
    X, scores = flats
    y = pd.Categorical(np.array(["low", "mid", "high"])[scores // 2], ["low", "mid", "high"], ordered=True)
    by_number = AnalogicalClassifier(ordered=True).fit(X, scores // 2).predict_proba(X)
    fitted = AnalogicalClassifier().fit(X[::-1], y[::-1])
    assert fitted.classes_.tolist() == ["high", "low", "mid"]
    assert fitted.predict_proba(X.iloc[:, ::-1]) == pytest.approx(by_number[:, [2, 0, 1]])


def test_the_classifier_warns_once_when_searches_are_cut_short():
    X = np.random.default_rng(0).random((500, 5))
    with pytest.warns(XstabWarning, match="For 3 of 3 rows") as caught:
        AnalogicalClassifier(max_work=1e4).fit(X, X[:, 0] > 0.5).predict(X[:3])
    assert len(caught) == 1


def test_ranker_votes_equal_a_full_scan(flats):
    X, scores = flats
    train, items, groups = X[:16], X[16:21], np.arange(16) % 2
    oracle, rows = Oracle(train), items.astype(object).to_numpy()
    known = [(a, b) for a, b in permutations(range(16), 2) if scores[a] > scores[b] and groups[a] == groups[b]]
    expected = np.zeros((5, 5))
    for c, d in permutations(range(5), 2):
        pairs = [(oracle.rows[a], oracle.rows[b]) for a, b in known]
        degrees = np.round(
            [[oracle.degree(*p, rows[c], rows[d]), oracle.degree(*p, rows[d], rows[c])] for p in pairs], 10
        )
        forward, backward = degrees[degrees.max(axis=1) >= np.sort(degrees.max(axis=1))[-5]].T
        expected[c, d] = (forward > backward).sum() + (forward == backward).sum() / 2
    assert AnalogicalRanker(5).fit(train, scores[:16], groups=groups).votes(items).tolist() == expected.tolist()
    assert AnalogicalRanker(5).fit(train, pairs=known).votes(items).tolist() == expected.tolist()


def test_ranker_scores_are_a_penalised_logistic_regression_on_the_vote_shares(flats):
    X, scores = flats
    ranker = AnalogicalRanker(alpha=0.5).fit(X[:16], scores[:16])
    shares, unit = ranker.pair_probabilities(X[16:]), np.eye(8)
    pairs = list(combinations(range(8), 2))
    design = [unit[i] - unit[j] for i, j in pairs] * 2
    weights = [shares[i, j] for i, j in pairs] + [shares[j, i] for i, j in pairs]
    fit = LogisticRegression(C=2, fit_intercept=False, tol=1e-10).fit(design, [1] * 28 + [0] * 28, weights)
    assert ranker.predict(X[16:]) == pytest.approx(fit.coef_[0], abs=1e-5)


def test_unbeaten_items_have_finite_scores_and_equal_items_share_a_place():
    ranker = AnalogicalRanker(k=1).fit([[1], [2], [4]], [1, 2, 3])
    assert np.isfinite(ranker.predict([[1], [3], [2]])).all()
    assert ranker.rank([[1], [3], [2], [2]]).tolist() == [4, 1, 2, 2]
    assert ranker.rank([[1]]).tolist() == [1]


def test_ranking_loss_follows_kendalls_tau_and_somers_d_and_counts_ties_half():
    truth, guess = np.random.default_rng(0).random((2, 30))
    assert ranking_loss(truth, guess) == pytest.approx((1 - stats.kendalltau(truth, guess).statistic) / 2)
    assert ranking_loss([1, 1, 2], [5, 0, 5]) == 0.25
    assert ranking_loss([1, 2, 3], [7, 7, 7]) == 0.5
    truth, guess = np.random.default_rng(0).integers(5, size=(2, 40))
    assert ranking_loss(truth, guess) == pytest.approx((1 - stats.somersd(truth, guess).statistic) / 2)


def test_the_ranker_refuses_what_it_cannot_use():
    with pytest.raises(ValueError, match="requires y"):
        AnalogicalRanker().fit([[1], [2]])
    with pytest.raises(ValueError, match="no preference"):
        AnalogicalRanker().fit([[1], [2]], [1, 1])
    with pytest.raises(ValueError, match="at most 2,000,000 preferences"):
        AnalogicalRanker().fit(np.zeros((2100, 1)), np.arange(2100))
    with pytest.raises(ValueError, match="At most 2,000 items"):
        AnalogicalRanker().fit([[1], [2]], [1, 2]).predict(np.zeros((2001, 1)))


@pytest.mark.parametrize("estimator", [AnalogicalClassifier(), AnalogicalRanker()])
def test_scikit_learns_selector_finds_the_relevant_features(estimator):
    X = np.random.default_rng(0).integers(4, size=(60, 4))
    y = X[:, 1] + X[:, 3]
    y = y > 3 if isinstance(estimator, AnalogicalClassifier) else y
    selector = SequentialFeatureSelector(estimator, n_features_to_select=2, cv=3).fit(X, y)
    assert selector.get_support().tolist() == [False, True, False, True]


def test_fidelity_compares_the_surrogate_with_the_model_not_with_the_truth():
    X = load_iris(as_frame=True).data
    model = KNeighborsClassifier(1).fit(X, np.where(X.iloc[:, 1] > 3.05, "wide", "narrow"))
    train, test = X[::2], X[1::2]
    agreed = AnalogicalClassifier().fit(train, model.predict(train)).predict(test) == model.predict(test)
    fidelity = surrogate_fidelity(model, train, test.iloc[:, ::-1])
    assert fidelity.agreement == agreed.mean() > 0.85
    assert fidelity.interval[0] < fidelity.agreement <= fidelity.interval[1]
    assert fidelity.baseline == (model.predict(test) == "narrow").mean()
    assert f"{agreed.mean():.1%} of 75 rows" in repr(fidelity)
