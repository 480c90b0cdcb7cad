"""`stabilize`, judged by models of disjoint samples, and the estimators that it returns."""

import pickle

import numpy as np
import pandas as pd
import pytest
from joblib import parallel_config
from scipy.special import expit, logit
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.ensemble import GradientBoostingClassifier, HistGradientBoostingRegressor, RandomForestRegressor
from sklearn.feature_selection import SelectKBest
from sklearn.linear_model import Lasso, LinearRegression, LogisticRegression, Ridge, SGDClassifier
from sklearn.metrics import d2_pinball_score, make_scorer, roc_auc_score
from sklearn.model_selection import FixedThresholdClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler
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


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (LogisticRegression(), LogisticRegression(class_weight={"yes": 5, "no": 1})),
        (LinearDiscriminantAnalysis(), LinearDiscriminantAnalysis(priors=[0.1, 0.9])),
    ],
)
def test_an_update_does_not_undo_new_class_weights(old, new):
    previous = clone(old).fit(*sample(2)[::2])
    model = stabilize(new, X, CLASS, previous=previous, k=2, scoring="roc_auc", group=False, rng=0).model
    before, plain, ours = (one.predict_proba(TEST)[:, 1].mean() for one in (previous, clone(new).fit(X, CLASS), model))
    assert abs(ours - plain) < 0.3 * abs(before - plain)


def test_an_update_of_a_quantile_model_predicts_that_quantile():
    estimator = booster("lightgbm", "Regressor").set_params(objective="quantile", alpha=0.9, num_leaves=4)
    previous = clone(estimator).fit(*sample(2)[:2])
    with pytest.raises(ValueError, match="d2_pinball_score"):
        stabilize(estimator, X, AMOUNT, previous=previous)
    scoring = make_scorer(d2_pinball_score, alpha=0.9)
    result = stabilize(estimator, X, AMOUNT, previous=previous, k=2, scoring=scoring, group=False, rng=0)
    assert "blended" in result.remedy
    assert np.mean(sample(9, 1000)[1] < result.model.predict(TEST)) == pytest.approx(0.9, abs=0.04)


def test_a_poisson_model_is_blended_with_the_previous_one():
    def counts(seed):
        table = sample(seed, 300)[0][["a", "b", "c"]]
        return table, np.random.default_rng(seed).poisson(np.exp(table.a / 2 + table.b / 2))

    estimator = booster("lightgbm", "Regressor").set_params(objective="poisson", n_estimators=10)
    result = stabilize(estimator, *counts(1), previous=clone(estimator).fit(*counts(2)), k=1, group=False, rng=0)
    assert not result.failures
    assert result.to_frame().remedy.str.contains("blended").any()


@pytest.mark.parametrize(
    ("first_step", "rows", "name"),
    [
        (make_column_transformer(("drop", ["b"]), remainder=StandardScaler()), X, "b"),
        (make_column_transformer(("drop", [1]), remainder=StandardScaler()), X.to_numpy(), "1"),
        (FunctionTransformer(lambda table: table.drop(columns="b")), X, "b"),
    ],
)
def test_an_update_never_brings_back_a_dropped_column(first_step, rows, name):
    estimator = make_pipeline(first_step, Ridge())
    with pytest.raises(ValueError, match=f"drops “{name}”, which previous takes"):
        stabilize(estimator, rows[300:], AMOUNT[300:], previous=Ridge().fit(rows[:300], AMOUNT[:300]))
    # A previous model without that column is kept, even as a part of an earlier update.
    first = clone(estimator).fit(rows[:150], AMOUNT[:150])
    second = remedies.updated(estimator, first, {})[0].estimator.fit(rows[150:300], AMOUNT[150:300])
    assert not stabilize(estimator, rows[300:], AMOUNT[300:], previous=second, group=False, rng=0).failures


def test_a_stabilized_model_is_the_estimator_and_the_previous_model_of_the_next_version():
    average = remedies.averaged(Ridge(), [])[0].estimator.set_params(n_fits=2).fit(*sample(2)[:2])
    result = stabilize(average, X, AMOUNT, previous=average, k=2, group=False, rng=0)
    assert not result.failures
    assert result.model.score(*sample(9, 1000)[:2]) > 0.45


def test_a_selector_may_choose_other_columns_than_the_previous_model_took():
    previous = LogisticRegression().fit(*sample(2)[::2])
    estimator = make_pipeline(SelectKBest(k=4), LogisticRegression())
    assert not stabilize(estimator, X, CLASS, previous=previous, group=False, rng=0).failures


def test_an_update_never_breaks_a_constraint():
    rising = DecisionTreeRegressor(max_depth=3, monotonic_cst=[1] * 8)
    with pytest.raises(ValueError, match="has monotonic_cst, and previous was not"):
        stabilize(rising, X, AMOUNT, previous=DecisionTreeRegressor(max_depth=3).fit(*sample(2)[:2]))
    previous = clone(rising).set_params(monotonic_cst=np.ones(8, int)).fit(*sample(2)[:2])
    model = stabilize(rising, X, AMOUNT, previous=previous, group=False, rng=0).model
    assert (model.predict(TEST + 0.3) >= model.predict(TEST)).all()


def test_it_says_when_far_fewer_rows_pass_the_threshold():
    estimator = FixedThresholdClassifier(DecisionTreeClassifier(), threshold=0.9)
    result = stabilize(estimator, X, CLASS, k=2, group=False, rng=0)
    assert np.mean(result.model.predict(TEST) == "yes") < 0.3
    assert "of the rows, and the plain fit for" in " ".join(str(result).split())


def test_a_threshold_on_the_margin_is_kept():
    recipe = FixedThresholdClassifier(LogisticRegression(), threshold=-1.0, response_method="decision_function")
    for remedy in remedies.averaged(recipe, [])[0], remedies.updated(recipe, clone(recipe).fit(X, CLASS), {})[0]:
        model = remedy.estimator.fit(X, CLASS)
        np.testing.assert_array_equal(model.predict(TEST) == "yes", model.predict_proba(TEST)[:, 1] >= expit(-1))
    assert not remedies.averaged(recipe.set_params(estimator=LinearDiscriminantAnalysis()), [])


def test_a_column_that_an_average_drops_is_no_change_from_the_plain_fit():
    estimator = make_pipeline(make_column_transformer(("drop", ["b"]), remainder="passthrough"), Ridge())
    plain = clone(estimator).fit(X, AMOUNT)
    average = remedies.averaged(estimator, [])[0].estimator.set_params(random_state=0).fit(X, AMOUNT)
    assert not xstab.compare(plain, average, TEST, background=X, retrained=refit(plain, X, AMOUNT, rng=0)).changed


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
