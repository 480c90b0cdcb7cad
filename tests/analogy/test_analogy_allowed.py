"""Reasons from some columns only, against a search of every row, set of columns and pair."""

from itertools import combinations

import numpy as np
import pandas as pd
import pytest

from xstab import explain_by_analogy
from xstab.analogy import explain_preference

X = pd.DataFrame({"months": [12, 24, 36, 48] * 20, "age": np.repeat([22, 31, 45, 58], 20), "city": list("pq") * 40})
YOUNG = {"months": 36, "age": 22, "city": "p"}


def risk(rows):
    return 0.1 + 0.8 * (rows.months - rows.age > 0)


def random_problem(seed):
    """A small table, and a model of steps and products, which no sum of single effects describes."""
    rng = np.random.default_rng(seed)
    table = np.column_stack([rng.normal(size=(41, 4)), rng.integers(3, size=(41, 4))])
    weights = rng.normal(size=8)
    products = rng.normal(size=(8, 8)) * (rng.random((8, 8)) < 0.15)

    def score(rows):
        return np.round(rows) @ weights + ((rows > 0.5) @ products * (rows > 0.5)).sum(axis=1)

    cut = np.quantile(score(table), 0.3) + 1e-6
    only = sorted(rng.choice(8, rng.integers(2, 8), replace=False).tolist())
    row = np.argsort(-score(table))[rng.integers(8)]
    return np.delete(table, row, axis=0), table[row], lambda rows: 0.1 + 0.8 * (score(rows) > cut), only


def swapped(targets, donors, columns):
    return np.where(np.isin(np.arange(8), columns), donors, targets)


def has_a_reason(table, query, model, only):
    """Whether some columns, none of them needless, turn the query and a pair that differs in their direction."""
    others = np.flatnonzero(model(table) < 0.5)
    a, b = (rows.ravel() for rows in np.meshgrid(others, np.flatnonzero(model(table) > 0.5)))
    sets = [columns for size in (1, 2, 3) for columns in combinations(only, size)]
    turns = {columns: model(swapped(query, table[others], columns)) < 0.5 for columns in sets}
    for columns in sets:
        spared = [turns[rest] for rest in combinations(columns, len(columns) - 1) if rest]
        for c in others[turns[columns] & ~np.any(spared, axis=0)]:
            alike = (np.sign(table[a] - table[b]) == np.sign(table[c] - query))[:, columns].all(axis=1)
            if (alike & (a != c) & (model(swapped(table[b], table[a], columns)) < 0.5)).any():
                return True
    return False


def test_no_reason_that_an_exhaustive_search_finds_is_missed():
    answered = []
    for seed in range(60):
        table, query, model, only = random_problem(seed)
        found = explain_by_analogy(query, table, model=model, only=only)
        assert bool(found) == has_a_reason(table, query, model, only), seed
        for reason in found:
            assert set(reason.columns) <= set(only)
            turned = swapped(np.array([query, table[reason.b]]), table[[reason.c, reason.a]], reason.columns)
            assert (model(turned) < 0.5).all()
        answered.append(bool(found))
    assert 0.3 < np.mean(answered) < 0.9


def test_a_query_further_out_than_any_pair_gets_one_that_differs_in_its_direction():
    table = pd.DataFrame({"months": range(10, 50), "other": [0, 1] * 20})
    found = explain_by_analogy([400, 0], table, model=lambda rows: 0.1 + 0.8 * (rows.months > 30))
    assert "differ in the same direction" in found[0].sentence


def test_the_search_is_among_the_allowed_columns_and_the_finding_tells_of_the_others():
    table = X.assign(age=X.age + 10 * (X.age > 22), months=X.months.clip(lower=18))
    assert explain_by_analogy(YOUNG, table, model=risk, k=1, exclude="months")[0].columns == ("age",)
    found = explain_by_analogy(YOUNG, table, model=risk, k=1, exclude=["age", "city"], names={"age": "the age"})
    assert found[0].columns == ("months",)
    assert found.withheld == ("age",)
    assert found.finding.endswith("the age alone would have decided it.")
    assert "age" not in found[0].sentence
    assert found == explain_by_analogy(YOUNG, table, model=risk, k=1, only="months", names={"age": "the age"})
    assert found.stability(n=2, rng=0).runs == (("months",),) * 2


def test_a_column_that_the_model_ignores_is_excluded_without_a_word():
    found = explain_by_analogy(YOUNG, X, model=risk, exclude="city")
    assert found.withheld == ()
    assert found == explain_by_analogy(YOUNG, X, model=risk)


@pytest.mark.parametrize(("given", "words"), [({"model": risk}, "would have"), ({"y": risk(X) > 0.5}, "seems to")])
def test_where_only_excluded_columns_decide_there_is_no_reason_and_the_finding_names_them(given, words):
    found = explain_by_analogy(YOUNG, X, only="city", **given)
    assert not found
    assert found.withheld == ("months", "age")
    assert "Try allowing more columns." in found.finding
    assert f"each of months and age alone {words}" in found.finding


def test_a_preference_takes_the_same_words():
    found = explain_preference([12, 58, "p"], [48, 22, "p"], X, model=lambda rows: 3 * rows.age - rows.months)
    assert found.reasons()[0].columns == ("age",)
    assert found.reasons(exclude="age").withheld == ("age",)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"exclude": ["sex"]}, "exclude has 'sex', but the columns are"),
        ({"only": "month"}, "only has 'month'"),
        ({"only": []}, "leave no column"),
        ({"only": "age", "exclude": "age"}, "leave no column"),
        ({"identify": "no"}, "identify must be True or False"),
    ],
)
def test_mistakes_are_refused_with_their_cause(given, message):
    with pytest.raises(ValueError, match=message):
        explain_by_analogy(YOUNG, X, model=risk, **given)


def test_a_reason_on_one_hot_columns_leads_to_a_real_category():
    rng = np.random.default_rng(0)
    table = pd.get_dummies(pd.DataFrame({"plan": rng.choice(["a", "b", "c"], 200), "age": rng.integers(20, 60, 200)}))
    for row in range(5):
        query = table.iloc[[row]]
        found = explain_by_analogy(query, table, model=lambda rows: 0.2 + 0.6 * rows.plan_a)
        assert found
        assert all(query.assign(**one.counterfactual).filter(like="plan").sum(axis=1).item() == 1 for one in found)


def test_dates_written_as_text_are_pointed_out():
    table = pd.DataFrame({"joined": pd.date_range("2020", periods=15).astype(str), "age": range(15)})
    with pytest.warns(UserWarning, match="joined holds dates written as text"):
        explain_by_analogy(table.iloc[0], table, model=lambda rows: 0.2 + 0.6 * (rows.age > 7))
