"""What a reason shows of other people, read back from its text and checked against the table and the model."""

import re
from html import unescape

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from matplotlib.text import Text

from xstab import explain_by_analogy
from xstab.analogy import explain_preference


def customers(n=150, seed=0):
    """Most incomes and debts are one person's, and so are some employers. Customer numbers are in no column."""
    rng = np.random.default_rng(seed)
    employers = [f"firm-{i}" if i % 5 == 0 else ("state", "retail")[i % 2] for i in range(n)]
    columns = {
        "income": rng.lognormal(10.5, 0.5, n).astype(int),
        "debt": rng.lognormal(9, 0.7, n).round(2),
        "months": rng.choice([12, 24, 36, 48], n),
        "employer": employers,
    }
    return pd.DataFrame(columns, rng.permutation(n) + 7_310_001)


def limit(rows):
    return (rows.income - 1.7 * rows.debt - 300 * rows.months + 9_000 * (rows.employer != "retail")).to_numpy(float)


def risk(rows):
    return 1 / (1 + np.exp((limit(rows) - 20_000) / 10_000))


X = customers()
QUERIES = [customers(10, seed=1).iloc[[i]] for i in (1, 2, 3, 4, 6, 7)]


def everything_shown(found):
    texts = [repr(found), repr(found[:]), repr(found.nearest), found.finding]
    for result in (found, *found, found.nearest):
        page = re.sub(r"<style>.*?</style>", "", result._repr_html_(), flags=re.DOTALL)
        ax = result.plot(Figure().subplots())
        texts += [unescape(page), *(text.get_text() for text in ax.findobj(Text))]
    return " ".join(texts)


def leaks(found, table, query, amounts=()):
    """The labels, and the values of one row alone, that appear. Counts of pairs are nobody's values."""
    text = re.sub(r"Of [\d,]+ known|n_pairs=\d+", "", everything_shown(found))
    numbers = {float(number.replace(",", "")) for number in re.findall(r"\d[\d,]*(?:\.\d+)?", text)}
    shown = numbers | set(re.findall(r"firm-\d+", text))
    private = {*table.index, *np.round(amounts).tolist()}
    for name, column in table.items():
        private |= set(column.drop_duplicates(keep=False)) - set(query[name])
    return shown & private


@pytest.mark.parametrize(
    "given",
    [
        {"model": risk},
        {"model": risk, "versus": X.iloc[limit(X).argmax()]},
        {"y": risk(X) > 0.5, "label": True},
        {"y": np.random.default_rng(0).permutation(risk(X) > 0.5), "label": True},
        {"model": limit, "task": "regression", "versus": 45_000},
        {"y": limit(X), "label": 2_000.5},
        {"y": np.random.default_rng(0).permutation(limit(X)), "label": 2_000.5},
    ],
    ids=["model", "given row", "labels", "no analogy", "regressor", "amounts", "no analogy of amounts"],
)
def test_nothing_shown_holds_a_label_or_a_value_of_one_row(given):
    query = pd.DataFrame([{"income": 23_456, "debt": 9_876.54, "months": 36, "employer": "retail"}])
    named = explain_by_analogy(query, X, identify=True, **given)
    anonymous = explain_by_analogy(query, X, **given)
    assert leaks(named, X, query, limit(X))
    assert not leaks(anonymous, X, query, limit(X))
    assert anonymous.to_frame().equals(named.to_frame())


def test_the_reasons_of_a_preference_name_nobody_either():
    first, second = (X.iloc[[row]] for row in limit(X).argsort()[[110, 40]])
    found = explain_preference(first.iloc[0], second.iloc[0], X, model=limit)
    assert leaks(found.reasons(identify=True), X, first)
    assert not leaks(found.reasons(), X, first)


@pytest.mark.parametrize("query", QUERIES)
def test_the_models_test_holds_for_the_values_that_are_printed(query):
    def printed(text):
        return float(text.removeprefix("about ").replace(",", ""))

    found = explain_by_analogy(query, X, model=risk, only=["income", "debt"], max_columns=1, k=6)
    checked = 0
    for reason in found:
        (column,) = reason.columns
        pairs = re.findall(r"((?:about )?[\d,.]*\d) against ((?:about )?[\d,.]*\d)", reason.sentence)
        if len(pairs) == 2:
            (_, of_c), (of_b, of_a) = pairs
            b = X.iloc[[reason.b]]
            edited = [row.assign(**{column: printed(text)}) for row, text in ((query, of_c), (b, of_a), (b, of_b))]
            assert (risk(pd.concat(edited)) > 0.5).tolist() == [found.versus, found.versus, found.label]
            assert reason.counterfactual == {column: printed(of_c)}
            checked += 1
    assert checked >= len(found) / 2 > 0


def test_a_value_is_not_rounded_back_over_the_models_threshold():
    table = pd.DataFrame({"income": [*range(20_011, 20_900, 37), 50_213, 50_257, 50_291, 50_340]})
    found = explain_by_analogy([20_400], table, model=lambda rows: 0.9 - 0.8 * (rows.income > 50_100))
    assert "income: 20,400 against" in found[0].sentence
    assert found[0].counterfactual.get("income", np.inf) > 50_100


def test_a_template_never_rounds_a_value_after_the_test():
    table = pd.DataFrame({"rate": [0.1, 0.204] * 5, "other": range(10)})
    names = {"rate": ("the rate", "{:.0%}")}
    found = explain_by_analogy([0.1, 3], table, model=lambda rows: 0.1 + 0.8 * (rows.rate > 0.202), names=names)
    assert "the rate: 10% against a higher value." in found[0].sentence


def test_an_outlier_and_a_label_of_two_people_are_hidden():
    table = pd.DataFrame({"wealth": [*range(100, 140), 2_000_000, 3_000_000], "job": ["clerk"] * 40 + ["judge"] * 2})
    for only, words in (("wealth", "120 against a higher value"), ("job", "clerk against another value")):
        found = explain_by_analogy(
            [120, "clerk"],
            table,
            model=lambda rows: 0.9 - 0.8 * ((rows.wealth > 999) | (rows.job == "judge")),
            only=only,
        )
        assert words in found[0].sentence
        assert found[0].counterfactual == {}
        assert not re.search("judge|000", everything_shown(found))


def test_values_that_are_common_alone_but_rare_together_are_not_all_given():
    rows = [("judge", "Oslo")] * 2 + [("judge", "Lima"), ("clerk", "Oslo"), ("clerk", "Lima")] * 5
    table = pd.DataFrame(rows, columns=["job", "city"]).assign(age=range(17))
    found = explain_by_analogy(
        ["clerk", "Lima", 30], table, model=lambda rows: 0.9 - 0.8 * ((rows.job == "judge") & (rows.city == "Oslo"))
    )
    assert found[0].columns == ("job", "city")
    assert len(found[0].counterfactual) == 1


@pytest.mark.parametrize(
    "repeated",
    [
        pd.concat([X.assign(month=month) for month in range(4)]),
        pd.concat([X.assign(month=0)] * 4, ignore_index=True),
    ],
    ids=["one index label", "oversampled"],
)
def test_the_rows_of_one_person_count_once(repeated):
    query = QUERIES[0].assign(month=0)
    found = explain_by_analogy(query, repeated, model=risk, only="income")
    assert found
    assert not leaks(found, X, query)


@pytest.mark.parametrize(
    "values",
    [
        pd.date_range("2020-01-01", periods=90, freq="3D"),
        pd.date_range("2020-01-01 09:13", periods=90, freq="77h", tz="Europe/Oslo"),
        pd.date_range("2020-01-01", periods=90, freq="3D").date,
        pd.to_timedelta(np.arange(90) * 37 + 5, "min"),
        np.linspace(0.113, 0.971, 90, dtype=np.float32),
        pd.array(np.arange(90) * 37 + 5, "Int64"),
    ],
)
def test_every_kind_of_amount_is_rounded_in_its_kind(values):
    table = pd.DataFrame({"x": values, "other": np.arange(90) % 7})

    def model(rows):
        assert rows.x.dtype == table.x.dtype
        return 0.1 + 0.8 * (rows.x < table.x[45]).to_numpy(float)

    reason = explain_by_analogy(table.iloc[[10]], table, model=model)[0]
    assert "against about" in reason.sentence
    assert reason.counterfactual["x"] >= table.x[45]
    assert reason.counterfactual["x"] not in table.x.tolist()


def test_a_counterpart_that_is_far_in_all_else_is_not_called_similar():
    table = pd.DataFrame({"months": [48] * 30 + [12] * 6, "age": [*range(20, 50), *range(80, 86)]})
    found = explain_by_analogy([48, 25], table, model=lambda rows: 0.1 + 0.8 * (rows.months > 30))
    assert "unlike another case" in found[0].sentence


@pytest.mark.parametrize("index", [["customer", "loan"], ["loan"], []])
def test_a_customer_with_several_loans_is_one_person(index):
    people = customers(120).assign(customer=[f"firm-{i}" for i in range(120)])
    loans = people.loc[people.index.repeat(4)].assign(months=[12, 24, 36, 48] * 120, loan=np.arange(480) + 7_320_001)
    table = loans.set_index(index) if index else loans.drop(columns=["customer", "loan"]).reset_index(drop=True)
    for query in QUERIES[:3]:
        found = explain_by_analogy(query.assign(customer="new"), table, model=risk, only=["income", "debt"])
        assert found
        assert not leaks(found, people.drop(columns="customer"), query)


def test_a_name_that_comes_in_several_rows_is_never_printed():
    table = pd.DataFrame(
        {"customer": np.repeat([f"firm-{i}" for i in range(120)], 4), "months": [12, 24, 36, 48] * 120}
    )
    found = explain_by_analogy(table.iloc[0], table, model=lambda rows: 0.2 + 0.6 * (rows.customer > "firm-5"))
    assert found[0].columns == ("customer",)
    assert set(re.findall(r"firm-\d+", everything_shown(found))) == {"firm-0"}
