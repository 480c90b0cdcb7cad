"""`stabilize`, judged by models of disjoint samples, and the estimators that it returns."""

import pickle

import numpy as np
import pandas as pd
import pytest
from joblib import parallel_config
from scipy.special import expit, logit
from sklearn.base import clone
from sklearn.ensemble import GradientBoostingClassifier, HistGradientBoostingRegressor, RandomForestRegressor
from sklearn.linear_model import Lasso, LinearRegression, LogisticRegression, Ridge, SGDClassifier
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import FixedThresholdClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

import xstab
from xstab import stabilize
from xstab.lifecycle import remedies
from xstab.lifecycle.scoring import Scorer, is_reason
from xstab.lifecycle.trials import Change, Estimate
from xstab.noise import refit

WEIGHTS = np.array([1.2, 1, 0.8, 0.6, 0, 0, 0, 0])


def sample(seed, n=600, new_effect=0.0):
    """A table, an amount and a class."""
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.normal(size=(n, 8)), columns=list("abcdefgh"))
    amount = X @ WEIGHTS + new_effect * X.h + rng.logistic(size=n)
    return X, amount, np.where(amount > 0, "yes", "no")


X, AMOUNT, CLASS = sample(0)
TEST, _, TEST_CLASS = sample(9, 1000)


def booster(library, kind="Classifier"):
    module = pytest.importorskip(library)
    if library == "catboost":
        return getattr(module, f"CatBoost{kind}")(10, verbose=0, thread_count=1, allow_writing_files=False)
    if library == "lightgbm":
        return getattr(module, f"LGBM{kind}")(n_estimators=40, n_jobs=1, verbose=-1)
    return getattr(module, f"XGB{kind}")(n_estimators=10, n_jobs=1)


def changed(first, second, features=None, k=2):
    old, new = is_reason(Scorer(TEST[:300], X[:100], features, 0).score([first, second]).values, k)
    return np.sum(old != new) / (old.sum() + new.sum())


@pytest.fixture(scope="module")
def cured():
    return stabilize(DecisionTreeClassifier(random_state=0), X, CLASS, k=2, rng=0)


def test_the_reasons_change_less_between_disjoint_samples(cured):
    other, _, other_class = sample(1)
    plain = [DecisionTreeClassifier(random_state=0).fit(*data) for data in ((X, CLASS), (other, other_class))]
    assert changed(cured.model, clone(cured.model).fit(other, other_class)) < 0.7 * changed(*plain)
    assert cured.model.score(TEST, TEST_CLASS) > plain[0].score(TEST, TEST_CLASS)
    assert cured.features is None  # The columns are independent.


def test_the_figures_hold_on_other_rows(cured):
    (chosen,) = cured.to_frame().query("outcome == 'chosen'").itertuples()
    assert (chosen.stage, chosen.remedy) == ("test", cured.remedy)
    assert chosen.changed_low < np.mean([changed(cured.model, m) for m in refit(cured.model, X, CLASS, 3, rng=0)])
    assert chosen.score_low < roc_auc_score(TEST_CLASS, cured.model.predict_proba(TEST)[:, 1]) < chosen.score_high


def test_the_result_pickles_prints_and_draws(cured):
    copy = pickle.loads(pickle.dumps(cured))
    np.testing.assert_array_equal(copy.model.predict_proba(TEST), cured.model.predict_proba(TEST))
    assert cured.remedy in str(copy)
    assert cured.remedy in copy._repr_html_()
    assert len(cured.plot().containers) == len(cured.to_frame())


def test_the_rows_of_the_test_take_no_part_in_the_search_and_groups_stay_whole():
    calls = []

    def scoring(model, rows, y):
        calls.append(set(rows.index // 5))
        assert all(np.sum(rows.index // 5 == group) == 5 for group in calls[-1])
        return model.score(rows, y)

    result = stabilize(LinearRegression(), X, AMOUNT, groups=X.index // 5, scoring=scoring, rng=0)
    searched, tested = set().union(*calls[:4]), set().union(*calls[-11:])
    assert (len(searched), len(tested), len(searched | tested)) == (96, 24, 120)
    assert result.remedy == "plain"
    assert "No remedy surely helps" in str(result)
    np.testing.assert_allclose(result.model.coef_, LinearRegression().fit(X, AMOUNT).coef_)


def test_twin_columns_become_one_reason():
    def with_twin(table, seed):
        return table.assign(e=table.a + np.random.default_rng(seed).normal(0, 0.02, len(table))).to_numpy()

    result = stabilize(LinearRegression(), with_twin(X, 1), AMOUNT, k=2, rng=0)
    assert result.features.groups == {"x0 + x4": (0, 4)}


def test_workers_change_nothing():
    with parallel_config("threading"):
        serial, parallel = (stabilize(Ridge(), X, AMOUNT, n_jobs=n_jobs, rng=0) for n_jobs in (1, 2))
    pd.testing.assert_frame_equal(parallel.to_frame(), serial.to_frame())


def test_no_remedy_is_bought_with_score():
    # Only deep trees can tell the squares of this board apart.
    board = np.floor(X.a * 2) % 2 + X.b / 100
    result = stabilize(DecisionTreeRegressor(), X[["a", "b"]], board, k=1, rng=0)
    assert result.remedy == "plain"
    assert "loses score" in set(result.to_frame().outcome)


def test_probabilities_are_not_flattened_unless_only_the_ranking_counts():
    # With one column, a penalty shrinks the probabilities and leaves their order as it is.
    for scoring, outcome in ((None, "worse probabilities"), ("roc_auc", "keeps score")):
        frame = stabilize(LogisticRegression(), X[["a"]], CLASS, scoring=scoring, rng=0).to_frame()
        assert frame.set_index("remedy").outcome["C=0.0033"] == outcome


@pytest.mark.parametrize("new_effect", [0.0, 2.5])
def test_an_update_stays_near_the_previous_model_and_follows_the_world(new_effect):
    estimator = booster("lightgbm")
    previous = clone(estimator).fit(*sample(2, 1500)[::2])
    new, _, new_class = sample(1, 1500, new_effect)
    _, _, truth = sample(9, 1000, new_effect)
    plain = clone(estimator).fit(new, new_class)
    model = stabilize(estimator, new, new_class, previous=previous, k=2, group=False, rng=0).model
    ours, theirs = (roc_auc_score(truth, one.predict_proba(TEST)[:, 1]) for one in (model, plain))
    assert ours > theirs - 0.01
    if new_effect:
        assert xstab.explain_all(model, TEST[:100], background=X).to_frame().abs().mean().idxmax() == "h"
    else:
        assert changed(previous, model) < 0.4 * changed(previous, plain)


def test_a_previous_model_that_has_seen_the_rows_is_noticed():
    with pytest.raises(ValueError, match="only rows that previous has not seen"):
        stabilize(DecisionTreeRegressor(), X, AMOUNT, previous=DecisionTreeRegressor().fit(X, AMOUNT), rng=0)
    previous = DecisionTreeRegressor(random_state=0).fit(X[:350], AMOUNT[:350])
    with pytest.warns(xstab.XstabWarning, match="trained on some"):
        result = stabilize(DecisionTreeRegressor(), X, AMOUNT, previous=previous, group=False, rng=0)
    assert result.caveats[0] in " ".join(str(result).split())


@pytest.mark.parametrize("target", ["amount", "two classes", "three classes"])
@pytest.mark.parametrize("library", ["lightgbm", "xgboost"])
def test_a_correction_predicts_from_the_margins_that_it_was_fitted_to(library, target):
    y = {"amount": AMOUNT + 100, "two classes": (AMOUNT > 2) * 1, "three classes": np.digitize(AMOUNT, [0, 2])}[target]
    estimator = make_pipeline(StandardScaler(), booster(library, "Regressor" if target == "amount" else "Classifier"))
    previous = clone(estimator).fit(X[:300], y[:300])
    model = remedies.updated(estimator, previous, {})[-1].estimator.fit(X, y)
    if target == "amount":
        assert model.predict(X).mean() == pytest.approx(y.mean(), abs=0.05)
    else:
        np.testing.assert_allclose(model.predict_proba(X).mean(axis=0), np.bincount(y) / len(y), atol=0.02)
    assert xstab.explain_all(model, X[:3], background=X[:20]).explainer == xstab.TreeShap().name
    (again,) = refit(model, X, y, 1, rng=0)
    np.testing.assert_array_equal(again.summands_[0][1].predict(TEST), previous.predict(TEST))


def test_boosters_are_averaged_in_log_odds_so_that_their_scores_are_exact():
    average = remedies.averaged(GradientBoostingClassifier(n_estimators=3), [])[0]
    model = average.estimator.fit(X, CLASS)
    margins = np.mean([member.decision_function(TEST[:5]) for _, member in model.summands_], axis=0)
    np.testing.assert_allclose(model.predict_proba(TEST[:5])[:, 1], expit(margins))
    explained = xstab.explain_all(model, TEST[:5], xstab.TreeShap(), background=X[:20], label="yes")
    exact = xstab.explain(
        lambda rows: logit(model.predict_proba(rows)[:, 1]) + 100, TEST.iloc[0], xstab.ExactShapley(), background=X[:20]
    )
    np.testing.assert_allclose(explained.values[0], exact.values, atol=1e-8)


def test_every_remedy_keeps_the_threshold():
    recipe = FixedThresholdClassifier(LogisticRegression(), threshold=0.9)
    ladder = remedies.regularised(recipe)[:1] + remedies.averaged(recipe, [])[:1]
    ladder += remedies.updated(recipe, clone(recipe).fit(X, CLASS), {})[:1]
    assert len(ladder) == 3
    for remedy in ladder:
        model = remedy.estimator.fit(X, CLASS)
        np.testing.assert_array_equal(model.predict(TEST) == "yes", model.predict_proba(TEST)[:, 1] >= 0.9)


@pytest.mark.parametrize(
    "make",
    [
        *(lambda library=library: booster(library) for library in ("lightgbm", "xgboost", "catboost")),
        lambda: booster("lightgbm").set_params(bagging_fraction=0.9, bagging_freq=5, min_data_in_leaf=9),
        *(GradientBoostingClassifier, HistGradientBoostingRegressor, RandomForestRegressor, Ridge),
        lambda: Lasso(0.01),
        lambda: make_pipeline(StandardScaler(), SGDClassifier("log_loss")),
    ],
)
def test_each_library_takes_the_settings_of_its_remedies(make):
    estimator = make()
    ladder = remedies.regularised(estimator)
    assert (
        len({str(remedy.estimator.get_params()) for remedy in ladder} - {str(estimator.get_params())})
        == len(ladder)
        > 2
    )
    assert len(ladder[2].estimator.fit(X[:50], AMOUNT[:50] > 0).predict(X[:2])) == 2


def test_a_remedy_that_cannot_be_fitted_is_reported():
    class Fussy(Ridge):
        def fit(self, X, y):
            if self.alpha > 5:
                raise RuntimeError("<too strong>")
            return super().fit(X, y)

    result = stabilize(Fussy(), X, AMOUNT, group=False, rng=0)
    assert "“alpha=10” could not be tried. RuntimeError: &lt;too strong&gt;" in result._repr_html_()


def test_reasons_that_say_nothing_count_as_changed():
    rng = np.random.default_rng(0)
    unrelated, constant = rng.normal(size=(2, 1, 2000, 6)), np.tile([3.0, 2, 1], (2, 1, 50, 1))
    assert Change.between(*unrelated, k=2).corrected.mean() == pytest.approx(1, abs=0.03)
    assert Change.between(*constant, k=2).corrected.mean() == Change.between(*-constant, k=2).corrected.mean() == 1
    assert Change.between(unrelated[0], unrelated[0], k=2).corrected.mean() == 0


def test_an_interval_covers_both_the_refits_and_the_rows():
    rng = np.random.default_rng(0)
    draws = rng.normal(size=(300, 6, 1)) + 4 * rng.normal(size=(300, 1, 100))
    assert 0.93 < np.mean([low < 0 < high for low, high in (Estimate.of(draw).interval() for draw in draws)]) < 0.995


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"X": X[:50], "y": CLASS[:50]}, "at least 100 rows"),
        ({"groups": X.index % 5}, "at least 20 groups"),
        ({"X": ["a text"] * 600}, "dense table"),
        ({"y": np.c_[CLASS, CLASS]}, "one target a row"),
        ({"y": X.index < 3}, "two classes with at least 10"),
        ({"estimator": SVC()}, "no predict_proba"),
        ({"previous": LogisticRegression()}, "must be a fitted classifier"),
        ({"previous": Ridge().fit(X, AMOUNT)}, "must be a fitted classifier"),
        ({"previous": LogisticRegression().fit(X, AMOUNT > 0)}, "has the classes"),
        ({"scoring": ["roc_auc"]}, "one name"),
        ({"max_loss": -1}, "max_loss must be"),
        ({"label": "maybe"}, "maybe"),
    ],
)
def test_misuse_names_the_remedy(arguments, message):
    with pytest.raises((TypeError, ValueError), match=message):
        stabilize(**{"estimator": LogisticRegression(), "X": X, "y": CLASS} | arguments)
