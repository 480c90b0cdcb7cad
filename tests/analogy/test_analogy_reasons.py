"""Reasons for a class, checked by editing the rows with pandas and asking the model."""

import io
import pickle
import warnings
from itertools import combinations, product

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from sklearn.compose import make_column_transformer
from sklearn.datasets import load_iris
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.model_selection import FixedThresholdClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.svm import LinearSVC
from sklearn.tree import DecisionTreeClassifier

from xstab import XstabWarning, as_predictor, explain_by_analogy, find_analogies
from xstab.analogy import explain_preference


def loans(n=300, seed=0):
    rng = np.random.default_rng(seed)
    return pd.DataFrame(
        {
            "months": rng.choice([6, 12, 18, 24, 36, 48, 60], n),
            "income": rng.integers(20, 90, n) * 1000,
            "account": rng.choice(["none", "overdrawn", "good"], n),
            "age": rng.integers(19, 70, n),
            "city": rng.choice(["Oslo", "Lima", "Pune"], n),
        }
    )


def risk(rows):
    """Age and city play no part."""
    overdrawn = (rows.account == "overdrawn").to_numpy(float)
    odds = (rows.months - 30) / 12 - (rows.income - 55_000) / 20_000 + 1.5 * overdrawn - 0.51
    return 1 / (1 + np.exp(-odds.to_numpy(float)))


def price(rows):
    return (2 * rows.income + 1500 * rows.months + 20_000 * (rows.account == "good")).to_numpy(float)


def mixed(target, donor, columns):
    return target.assign(**{name: donor[name].to_numpy() for name in columns})


def drawn(result):
    ax = result.plot(Figure().subplots())
    ax.figure.savefig(io.BytesIO(), format="png", dpi=30)
    return [text.get_text() for text in ax.texts]


X = loans()
REFUSED = risk(X) > 0.5
QUERIES = [loans(8, seed=1).iloc[[i]] for i in range(8)]
LONG = {"months": 48, "income": 60_000, "account": "none", "age": 30, "city": "Oslo"}


@pytest.mark.parametrize("query", QUERIES)
def test_each_reason_turns_both_pairs_and_can_spare_no_column(query):
    found = explain_by_analogy(query, X, model=risk, k=5)
    assert len(found) == 5
    for reason in found:
        a, b, c = (X.iloc[[row]] for row in (reason.a, reason.b, reason.c))
        assert reason.verified is True
        assert set(reason.columns) <= {"months", "income", "account"}
        assert reason.labels == tuple(int(risk(row)[0] > 0.5) for row in (a, b, c, query))
        for target, donor in ((query, c), (b, a)):
            assert (risk(mixed(target, donor, reason.columns)) > 0.5) == (risk(donor) > 0.5) != (risk(target) > 0.5)
        for fewer in combinations(reason.columns, len(reason.columns) - 1):
            assert (risk(mixed(query, c, fewer)) > 0.5) == (risk(query) > 0.5)
    assert len({row for reason in found for row in (reason.a, reason.b)}) == 10


def test_the_pairs_differ_alike_in_the_named_columns_and_little_in_the_others():
    scaled = X.select_dtypes("number").transform(lambda column: column / np.ptp(column))
    elsewhere = []
    for query in QUERIES:
        reason = explain_by_analogy(query, X, model=risk)[0]
        for _, (a, b, c, d, _) in reason.to_frame().query("deciding").iterrows():
            assert (a, b) == (c, d) if isinstance(a, str) else 2 / 3 <= (a - b) / (c - d) <= 3 / 2
        others = scaled.drop(columns=list(reason.columns), errors="ignore")
        elsewhere.append((others.iloc[reason.a] - others.iloc[reason.b]).abs().mean())
    assert np.mean(elsewhere) < scaled.diff().abs().mean(axis=None) / 2


def test_a_reason_is_found_whenever_a_scan_of_all_rows_and_columns_finds_one():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(600, 6)))
    weights = np.array([2, 2, 2, 2, 1.5, 1.5])
    scores = table.to_numpy() @ weights
    possible = []
    for row in np.argsort(-scores)[:40:5]:
        moves = np.sort((table[scores < 0].to_numpy() - table.iloc[row].to_numpy()) * weights, axis=1)
        possible.append(bool((scores[row] + moves[:, 0] < 0).any()))
        found = explain_by_analogy(
            table.iloc[row], table, model=lambda rows: 0.5 + np.tanh(rows @ weights / 9) / 2.1, max_columns=1
        )
        assert ("Try a larger max_columns" not in found.finding) == possible[-1]
    assert set(possible) == {True, False}


def test_rare_values_that_turn_the_model_only_together_are_found():
    table = pd.DataFrame(np.random.default_rng(0).random((1_000, 5)), columns=list("pqrst"))
    table.iloc[:4, :2] = [[0.99, 0.99], [0.98, 0.99], [0.99, 0.98], [0.98, 0.98]]

    def model(rows):
        """Most rows of class 1 are so by their three other columns, of which no two are enough."""
        return 0.1 + 0.8 * (((rows.p > 0.97) & (rows.q > 0.97)) | (rows[["r", "s", "t"]].min(axis=1) > 0.2))

    found = explain_by_analogy([0.3, 0.3, 0.1, 0.1, 0.1], table, model=model, max_columns=2)
    assert found[0].columns == ("p", "q")


def test_an_identifying_sentence_uses_the_users_words_and_the_actual_values():
    table = pd.DataFrame({"dur": [12, 45, 12, 24, 60, 6], "age": [31, 52, 50, 64, 23, 70]}, [412, 77, 903, 1, 2, 3])
    found = explain_by_analogy(
        {"age": 30, "dur": 48},
        table,
        model=DecisionTreeClassifier(random_state=0).fit(table, table.dur > 30),
        names={"dur": ("the duration", "{} months")},
        noun="loan",
        outcome={True: "refused", False: "approved"},
        identify=True,
    )
    assert found[0].sentence == (
        "This loan was refused and loan 412 approved. What decides it is the duration: 48 months against 12 months. "
        "Loan 77 and loan 903 differ in the same way (45 months against 12 months), with the same result."
    )
    assert found.finding.startswith(
        "The model confirms this: if this loan matched loan 412 in the duration, with nothing else changed, "
        "it would be approved. Loan 77 passes the same test with loan 903."
    )
    assert (found[0].a, found[0].b, found[0].c, found[0].degree) == (2, 1, 0, pytest.approx(1 - 3 / 54))
    assert {"the duration", "48 months", "45 months", "loan 903 (approved)"} <= set(drawn(found))


def test_by_default_the_sentence_names_nobody():
    table = pd.DataFrame({"dur": [12, 24, 36, 48] * 5, "age": range(20, 60, 2)})
    words = {"names": {"dur": ("the duration", "{} months")}, "noun": "loan", "outcome": {1: "refused", 0: "approved"}}
    found = explain_by_analogy([48, 30], table, model=lambda rows: 0.1 + 0.8 * (rows.dur > 30), **words)
    assert found[0].sentence == (
        "This loan was refused, unlike a similar loan that was approved. What decides it is the duration: "
        "48 months against 12 months. Two other cases differ in just the same way, with the same result."
    )
    assert "if the duration were 12 months, with nothing else changed, this loan would be approved" in found.finding


@pytest.mark.parametrize(
    ("template", "mine", "words"),
    [
        ("{} months", 1, "1 month against 5 months"),
        ("{} late payments in 2 years", 1, "1 late payment in 2 years against"),
        ("{} enquiries", 1, "1 enquiry against 5 enquiries"),
        ("{} children", 1, "1 child against"),
        ("{} ms", 1, "1 ms against"),
        ("€{}", -20, "-€20 against €5"),
        ("{} °C", -20, "-20 °C against 5 °C"),
    ],
)
def test_a_template_reads_well_for_any_number(template, mine, words):
    table = pd.DataFrame({"x": [mine, 5] * 4, "z": range(8)})
    found = explain_by_analogy(
        [mine, 9], table, model=lambda rows: 0.1 + 0.8 * (rows.x < 5), names={"x": ("x", template)}
    )
    assert f"x: {words}" in found[0].sentence


def test_names_can_round_values_and_word_labels():
    table = pd.DataFrame({"rate": np.linspace(0.01, 0.4, 60), "account": ["A11", "A14"] * 30})
    names = {"rate": ("the rate", "{:.0%}"), "account": ("the account", {"A11": "overdrawn"})}
    by_rate = explain_by_analogy([0.31234, "A11"], table, model=lambda rows: 0.1 + 0.8 * (rows.rate > 0.2), names=names)
    assert "the rate: 31% against" in by_rate[0].sentence
    by_account = explain_by_analogy([0.3, "A11"], table, table.account == "A11", label=True, names=names)
    assert "the account: overdrawn against A14" in by_account[0].sentence


@pytest.mark.parametrize(
    ("mine", "other", "words"),
    [
        (0.093881, 0.251995, "0.0939 against 0.252"),
        (1.000012, 1.000031, "1.00001 against 1.00003"),
        (6850, 14318, "6,850 against 14,318"),
        (1999, 2004, "1999 against 2004"),
        (79.85, 3116.15, "79.85 against 3116.15"),
        (-2.5e-9, 0.0, "-2.5e-09 against 0"),
    ],
)
def test_values_are_written_alike_and_as_briefly_as_tells_them_apart(mine, other, words):
    table = pd.DataFrame({"x": [mine, other] * 3, "z": range(6)})
    found = explain_by_analogy(table.iloc[[0]], table, model=lambda rows: 0.1 + 0.8 * (rows.x == mine), identify=True)
    assert f"x: {words}." in found[0].sentence


def test_a_clear_difference_is_preferred_to_one_that_barely_tips_the_model():
    def model(rows):
        return 0.1 + 0.8 * ((rows.income > 55_500) & (rows.account != "overdrawn"))

    found = explain_by_analogy({**LONG, "income": 56_000}, X, model=model, k=10)
    incomes = [X.income[reason.c] for reason in found if reason.columns == ("income",)]
    assert incomes
    assert max(incomes) <= 50_000


def test_a_reason_that_the_table_bears_out_comes_before_a_quirk_of_the_model():
    def model(rows):
        return 0.1 + 0.8 * ((rows.city != "Lima") & ((rows.months > 30) | (rows.account == "overdrawn")))

    y = ((X.months > 30) | (X.account == "overdrawn")).astype(int)
    found = explain_by_analogy({**LONG, "account": "overdrawn"}, X, y, model=model, k=10)
    assert found[0].columns == ("months", "account")
    assert found[0].support.general


def test_without_a_model_only_the_columns_of_the_rule_are_named_and_the_reason_is_unchecked():
    robots = pd.DataFrame(product(range(3), range(3), range(2), range(3), range(4), range(2)), columns=list("pqrstu"))
    y = (robots.p == robots.q) | (robots.t == 0)  # The first MONK's problem.
    answers = []
    # In a rare sample another column predicts the class by chance, so each query gets a sample of its mine.
    for seed, row in enumerate(range(0, 432, 22)):
        known = robots.sample(124, random_state=seed)
        labels = y[known.index]
        answers.append(explain_by_analogy(robots.loc[row], known, labels, label=y[row], categorical=robots.columns))
    assert np.mean([all(set(reason.columns) <= set("pqt") for reason in found) for found in answers]) >= 0.95
    for found in answers:
        assert found[0].verified is None
        assert "unchecked" in found.finding
        assert "seems to decide" in found[0].sentence


def test_values_that_both_pairs_share_are_said_once():
    found = explain_by_analogy(LONG, X, model=lambda rows: 0.1 + 0.8 * (rows.city == "Oslo"))
    assert found[0].sentence.count("Oslo") == 1
    assert "differ in just the same way" in found[0].sentence


@pytest.mark.parametrize("months", [6, 60])
def test_the_plot_keeps_the_query_on_one_side_in_numbers_and_labels(months):
    def model(rows):
        return 0.1 + 0.8 * ((abs(rows.months - months) < 20) | (rows.city == "Oslo"))

    found = explain_by_analogy({**LONG, "months": months}, X, model=model)
    assert found[0].columns == ("months", "city")
    texts = found.plot(Figure().subplots()).texts
    assert len({text.get_ha() for text in texts if text.get_text().startswith("this case")}) == 1


def test_the_nearest_cases_use_the_users_words_for_the_classes():
    shuffled = np.random.default_rng(0).permutation(REFUSED)
    found = explain_by_analogy(LONG, X, shuffled, label=True, outcome={True: "refused", False: "approved"})
    assert not found
    assert set(found.nearest.labels) <= {True, False}
    assert "refused" in repr(found)
    assert "True" not in repr(found)


def test_taking_a_reason_where_there_is_none_says_why():
    found = explain_by_analogy(LONG, X, np.ones(len(X), int))
    assert list(found) == []
    with pytest.raises(IndexError, match="There is no good analogy for this case: "):
        found[0]


def test_a_guessed_outcome_is_called_so():
    found = explain_by_analogy({**LONG, "months": 60, "income": 25_000}, X, REFUSED)
    assert (found.label, found.versus) == (True, False)
    assert all(reason.sentence.startswith("No outcome was given") for reason in found)


@pytest.mark.parametrize("with_model", [False, True])
def test_shuffled_labels_give_no_good_analogy_but_the_nearest_cases(with_model):
    table = X.select_dtypes("number")
    answers = []
    for seed in range(6):
        y = np.random.default_rng(seed).permutation(REFUSED)
        model = DecisionTreeClassifier(random_state=0).fit(table, y) if with_model else None
        answers.append(explain_by_analogy(table.iloc[seed], table, y, model=model))
    empty = [found for found in answers if not found]
    assert len(empty) >= 5
    for view in (repr(empty[0]), empty[0]._repr_html_()):
        assert "no good analogy" in view
        assert "most similar case" in view
    assert len(empty[0].nearest.positions) == 5
    assert len(empty[0].to_frame()) == 0
    drawn(empty[0])
    with pytest.raises(ValueError, match="no reason whose stability"):
        empty[0].stability()


def test_too_few_columns_and_a_table_of_one_class_are_named_as_the_cause():
    bits = pd.DataFrame(product([0, 1], repeat=5))

    def any_of_three(rows):
        return 0.1 + 0.8 * rows[[0, 1, 2]].max(axis=1)

    assert "in 2 columns or fewer" in explain_by_analogy([1] * 5, bits, model=any_of_three, max_columns=2).finding
    assert explain_by_analogy([1] * 5, bits, model=any_of_three)[0].columns == (0, 1, 2)
    assert "no case with the other outcome" in explain_by_analogy([1] * 5, bits[4:], model=any_of_three).finding


def test_with_y_and_a_model_only_rows_on_which_they_agree_are_shown():
    y = (REFUSED ^ (np.arange(300) % 4 == 0)).astype(int)
    for query in QUERIES[:3]:
        for reason in explain_by_analogy(query, X, y, model=risk, k=10):
            rows = [reason.a, reason.b, reason.c]
            assert y[rows].tolist() == REFUSED[rows].tolist() == list(reason.labels[:3])


def test_versus_picks_the_other_class_or_the_very_row():
    iris = load_iris(as_frame=True)
    flowers = iris.data
    model = LinearSVC(random_state=0).fit(flowers, iris.target_names[iris.target])  # It has no probabilities.
    for other in ("setosa", "virginica"):
        found = explain_by_analogy(flowers.iloc[60], flowers, model=model, versus=other)
        assert found[0].labels == (other, "versicolor", other, "versicolor")
    found = explain_by_analogy(flowers.iloc[60], flowers, model=model, versus=flowers.iloc[120], identify=True)
    assert {reason.c for reason in found} == {120}
    assert "row 120 as virginica" in found[0].sentence
    found = explain_by_analogy(flowers.iloc[60], flowers, model=model, versus=dict(flowers.iloc[120] + 0.01))
    assert found[0].c is None


def test_ordered_classes_ask_about_the_next_step_up():
    grades = pd.cut(price(X), 4, labels=["D", "C", "B", "A"])
    row = int(np.argmax(grades == "C"))
    found = explain_by_analogy(X.iloc[row], X, grades, k=10)
    assert (found.label, found.versus) == ("C", "B")
    assert len(found) > 3
    assert found[0].labels == ("B", "C", "B", "C")
    for reason in found:
        assert "".join(reason.labels[:2]) in ("CD", "BC", "AB")
        assert set(reason.columns) <= {"months", "income", "account"}


def test_a_regression_explains_a_difference_in_amount():
    query = pd.DataFrame([LONG])
    mine = price(query)[0]
    found = explain_by_analogy(query, X, model=price, task="regression", versus=mine - 30_000, outcome="price")
    assert (found.label, found.versus) == (mine, mine - 30_000)
    for reason in found:
        a, b, c = (X.iloc[[row]] for row in (reason.a, reason.b, reason.c))
        assert mine - price(c) == pytest.approx(30_000, rel=0.15)
        for target, donor in ((query, c), (b, a)):
            gap = price(target) - price(donor)
            assert price(target) - price(mixed(target, donor, reason.columns)) == pytest.approx(gap, rel=1 / 3 + 1e-9)
    assert found[0].sentence.startswith("The predicted price of this case is 192,000, against about 1")


def test_amounts_are_recognised_from_the_model_or_from_y():
    table = X[["months", "income", "age"]]
    y = 2.5 * table.income + 1500 * table.months
    model = LinearRegression().fit(table, y)
    for given in (
        {"model": model},
        {"model": as_predictor(model)},
        {"y": y},
        {"y": y, "model": lambda t: model.predict(t)},
    ):
        found = explain_by_analogy(table.iloc[0], table, **given)
        assert found.label == pytest.approx(y[0])
        assert "age" not in found[0].columns
    with pytest.raises(ValueError, match="predicts amounts"):
        find_analogies(table.iloc[0], table, model=model)


def test_a_pipelines_threshold_decides_the_class():
    columns = make_column_transformer((OneHotEncoder(), ["account", "city"]), remainder=StandardScaler())
    model = FixedThresholdClassifier(make_pipeline(columns, LogisticRegression()), threshold=0.1).fit(X, REFUSED)
    row = int(np.abs(model.predict_proba(X)[:, 1] - 0.3).argmin())
    found = explain_by_analogy(X.iloc[row], X, model=model)
    assert found.label is True
    assert not model.predict(mixed(X.iloc[[row]], X.iloc[[found[0].c]], found[0].columns))[0]
    assert explain_by_analogy(X.iloc[row], X, model=as_predictor(model))[0] == found[0]


def test_any_container_dtype_or_column_order_gives_the_same_reasons():
    expected = explain_by_analogy(LONG, X, model=risk)
    for table in (X.convert_dtypes(), X.astype({"account": "category", "city": object})):
        assert explain_by_analogy(pd.Series(LONG)[::-1], table, model=risk) == expected
    from_array = explain_by_analogy(
        list(LONG.values()), X.to_numpy(), model=lambda rows: risk(pd.DataFrame(rows, columns=X.columns))
    )
    assert [(r.a, r.b, r.c, r.support) for r in from_array] == [(r.a, r.b, r.c, r.support) for r in expected]
    polars = pytest.importorskip("polars")

    def takes_polars(rows):
        return risk(pd.DataFrame(rows.to_dict(as_series=False)))

    assert explain_by_analogy(LONG, polars.DataFrame(X.to_dict("list")), model=takes_polars) == expected


@pytest.mark.parametrize(
    ("package", "name", "options", "groups"),
    [
        ("lightgbm", "LGBMRanker", {"verbose": -1, "n_jobs": 1}, {"group": [30] * 10}),
        ("xgboost", "XGBRanker", {"n_jobs": 1}, {"qid": np.arange(300) // 30}),
        (
            "catboost",
            "CatBoostRanker",
            {"verbose": 0, "thread_count": 1, "allow_writing_files": False},
            {"group_id": np.arange(300) // 30},
        ),
    ],
)
def test_a_ranker_is_explained_by_its_score(package, name, options, groups):
    table = X[["months", "income", "age"]]
    grades = pd.qcut(table.income, 4, labels=False)
    ranker = getattr(pytest.importorskip(package), name)(n_estimators=15, **options).fit(table, grades, **groups)
    scores = ranker.predict(table)
    best, worst = (table.iloc[row] for row in (scores.argmax(), scores.argmin()))
    for y in (None, grades):
        found = explain_by_analogy(best, table, y, model=ranker)
        assert found.label == pytest.approx(scores.max())
        assert found[0].columns == ("income",)
        assert found[0].sentence.startswith("The ranking score of this case is ")
    preference = explain_preference(best, worst, table, model=ranker)
    assert preference == explain_preference(best, worst, table, scores=scores)
    assert preference.reasons()[0].columns == ("income",)


@pytest.mark.parametrize(
    ("values", "turns", "words"),
    [
        ([np.nan, 1.5, 2.5] * 20, lambda x: x.isna(), "missing against"),
        (pd.array([True, False, None] * 20, "boolean"), lambda x: x.fillna(False), "True against"),
        (pd.date_range("2020-01-01", periods=60), lambda x: x < "2020-02-01", "2020-01-01 against 2020-02"),
        (pd.Categorical(list("sml") * 20, list("sml"), ordered=True), lambda x: x < "m", "s against"),
    ],
)
def test_every_column_type_can_decide(values, turns, words):
    table = pd.DataFrame({"x": values, "other": np.arange(60) % 7})
    found = explain_by_analogy(
        table.iloc[0], table, model=lambda rows: 0.1 + 0.8 * turns(rows.x).to_numpy(float), identify=True
    )
    assert found[0].columns == ("x",)
    assert words in found[0].sentence
    drawn(found)


def test_pyarrows_strings_are_not_taken_for_numbers():
    arrow = pytest.importorskip("pyarrow")
    expected = explain_by_analogy(LONG, X, REFUSED, label=True)
    for dtype in (pd.ArrowDtype(arrow.string()), "string[pyarrow]"):
        with warnings.catch_warnings(action="error", category=XstabWarning):
            assert (
                explain_by_analogy(LONG, X.astype({"account": dtype, "city": dtype}), REFUSED, label=True) == expected
            )


def test_an_identifier_is_pointed_out_and_never_named():
    with pytest.warns(XstabWarning, match="No label repeats in id"):
        found = explain_by_analogy({**LONG, "id": "new"}, X.assign(id=[f"n{i}" for i in range(300)]), REFUSED)
    assert found
    assert all("id" not in reason.columns for reason in found)


def test_stability_tells_a_firm_reason_from_one_that_retraining_changes():
    table = X[["months", "age"]].assign(days=30 * X.months)

    def by(column, cut):
        return lambda rows: 0.1 + 0.8 * (rows[column] > cut)

    found = explain_by_analogy([48, 30, 1440], table, model=by("months", 30))
    resampled = found.stability(n=4, rng=0)
    assert (resampled.share, resampled.stable, resampled.source) == (1, True, "resampling")
    retrained = found.stability([by("months", 33), by("days", 900), by("days", 1000), by("months", 50)])
    assert retrained.runs == (("months",), ("days",), ("days",), None)
    assert (retrained.share, retrained.decision_changed, retrained.stable) == (1 / 3, 0.25, False)
    assert retrained.sentence.startswith(
        "The decision itself changed for 1 of 4 retrained models. "
        "The reason is not stable: months came first for 1 of the 3 with the same decision"
    )
    near_the_boundary = found.stability([by("months", 40), by("months", 50), by("months", 55)])
    assert (near_the_boundary.share, near_the_boundary.stable) == (1, True)
    assert near_the_boundary.to_frame().share.tolist() == [1]
    reversed_only = found.stability([by("months", 50)])
    assert not reversed_only.stable
    assert "changed for 1 of 1 retrained model, so there is no reason to compare" in reversed_only.sentence
    with pytest.raises(ValueError, match="list of fitted models"):
        found.stability(by("months", 33))


def test_without_a_model_resampling_learns_the_columns_anew_and_repeats_with_its_seed():
    table = X[["months"]].assign(days=30 * X.months + X.age)[:80]
    found = explain_by_analogy([48, 1470], table, table.months > 30, label=True)
    assert found.stability(n=2, rng=1) == found.stability(n=2, rng=1)
    with pytest.raises(ValueError, match="needs a reason that a model gave"):
        found.stability([risk])


def test_a_pickled_result_keeps_its_reasons_but_not_the_table_or_the_model():
    found = explain_by_analogy(LONG, loans(3000), model=lambda rows: risk(rows))
    saved = pickle.dumps(found)
    assert len(saved) < 20_000
    assert repr(pickle.loads(saved)) == repr(found)
    with pytest.raises(ValueError, match="Ask the question again"):
        pickle.loads(saved).stability()


def test_markup_and_dollar_signs_are_shown_as_text():
    nasty = r"<img src=x> $\oops$ {0}"
    found = explain_by_analogy(LONG, X, model=risk, names=dict.fromkeys(X, nasty), noun=nasty, outcome={0: nasty})
    for result in (found, found[0], found.stability(n=1, rng=0)):
        assert "<img" not in result._repr_html_()
        assert "&lt;img src=x&gt;" in result._repr_html_()
    drawn(found)


@pytest.mark.parametrize("source", ["model", "ranks", "pairs"])
def test_a_preference_has_reasons_too(source):
    scores = price(X)
    pairs = np.random.default_rng(0).integers(300, size=(6000, 2))
    pairs = pairs[scores[pairs[:, 0]] > scores[pairs[:, 1]]]
    given = {"model": price, "ranks": pd.Series(-scores).rank(), "pairs": pairs}
    other = {**LONG, "income": 30_000, "age": 60, "city": "Lima"}
    found = explain_preference(LONG, other, X, **{source: given[source]}).reasons(noun="offer", identify=True)
    assert found[0].sentence.startswith("The first offer is preferred to the second offer. What ")
    assert "income: 60,000 against 30,000" in found[0].sentence
    assert found[0].verified is (True if source == "model" else None)
    assert found[0].support.general
    assert found[0].support.base_rate == pytest.approx(0.5, abs=0.01)
    assert found[0].support_in(X, scores).share == pytest.approx(found[0].support.share, abs=0.05)
    for reason in found:
        assert scores[reason.b] > scores[reason.a]
        assert source != "pairs" or [reason.b, reason.a] in pairs.tolist()
    drawn(found)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"model": None}, "Pass y, model or both"),
        ({"versus": 1}, "query's class"),
        ({"versus": "approved"}, r"one of the classes \[0, 1\]"),
        ({"label": 1}, "its prediction is explained"),
        ({"max_columns": 0}, "max_columns must be"),
        ({"max_columns": 9}, "at most 8"),
        ({"k": 51}, "at most 50"),
        ({"names": {"dur": "the duration"}}, "names has 'dur'"),
        ({"names": ["the duration"]}, "names must map"),
        ({"names": {"months": ("the duration", "months")}}, "a pair such as"),
        ({"names": dict.fromkeys(X, ("it", "{:q}"))}, "does not fit the value"),
        ({"noun": 3}, "noun must be"),
        ({"outcome": {"bad": "refused"}}, "outcome must map"),
        ({"task": "ranking"}, "task must be"),
        ({"model": price}, 'task="regression"'),
        ({"model": price, "task": "regression", "versus": "less"}, "must be a number"),
        ({"model": price, "task": "regression", "versus": 192_000}, "no difference to explain"),
        ({"X": pd.DataFrame([LONG] * 3)}, "Every row of X equals the query"),
    ],
)
def test_mistakes_are_refused_with_their_cause(changes, message):
    with pytest.raises(ValueError, match=message):
        explain_by_analogy(**{"query": LONG, "X": X, "model": risk, **changes})
