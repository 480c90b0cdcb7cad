"""Class explanations as users meet them: their tables, their labels, their models, and the views."""

import dataclasses
import datetime
import io
from itertools import permutations

import numpy as np
import pandas as pd
import pytest
from analogy_oracle import Oracle
from matplotlib.figure import Figure
from scipy import sparse
from sklearn.compose import make_column_transformer
from sklearn.datasets import load_iris
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import pairwise_distances
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler, minmax_scale
from sklearn.svm import LinearSVC
from sklearn.tree import DecisionTreeClassifier

from xstab import XstabWarning
from xstab.analogy import (
    AnalogicalClassifier,
    AnalogyTable,
    analogical_proportion,
    explain_by_analogy,
    explain_preference,
    find_analogies,
    surrogate_fidelity,
)
from xstab.models import as_predictor

IRIS = load_iris(as_frame=True)
FLOWERS, SPECIES = IRIS.data, IRIS.target_names[IRIS.target]
DAYS = pd.to_datetime(["2020-01-01", "2020-01-31", "2021-03-01", "2021-03-31"])


@pytest.fixture
def loans():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(
        {
            "income": rng.integers(20, 90, 40) * 1000,
            "city": rng.choice(["Oslo", "Lima", "Pune"], 40),
            "owner": rng.random(40) < 0.5,
        }
    )
    return X, np.where((X.income > 55_000) | (X.city == "Oslo"), "grant", "refuse")


def drawn(result):
    ax = result.plot(Figure().subplots())
    ax.figure.savefig(io.BytesIO(), format="png", dpi=30)
    return ax


@pytest.mark.parametrize(
    ("values", "degree", "words"),
    [
        ([1000, 3500, 2000, 4500], 1, "x rises by 2,500"),
        (pd.array([30, 10, 50, 40], "Int64"), 0.75, "x falls by 20"),
        (np.array([30, 10, 50, 40], np.uint8), 0.75, "x falls by 20"),
        (pd.array([1.5, None, 1.5, None], "Float64"), 1, "x goes from 1.5 to missing"),
        (pd.Series([None, 2, None, 2.0], dtype=object), 1, "x goes from missing to 2"),
        ([1, np.nan, 2, 3], 0, "they differ in x"),
        (pd.array([True, None, True, None], "boolean"), 1, "x goes from True to missing"),
        ([True, False, True, False], 1, "x goes from True to False"),
        (["Oslo", "Lima", "Oslo", "Lima"], 1, "x goes from Oslo to Lima"),
        (pd.array(["Oslo", "Lima", "Oslo", "Pune"], "string"), 0, "they differ in x"),
        (pd.Categorical([1, 2, 3, 4]), 0, "they differ in x"),
        (pd.Categorical(list("smml"), list("sml"), ordered=True), 1, "x goes from s to m"),
        (DAYS, 1, "x is 30 days later"),
        (DAYS.tz_localize("Asia/Tokyo"), 1, "x is 30 days later"),
        ([day.date() for day in DAYS[::-1]], 1, "x is 30 days earlier"),
        (pd.to_datetime(["2020-01-01", None, "2020-01-01", None]), 1, "x goes from 2020-01-01 to missing"),
        (pd.PeriodIndex(DAYS, freq="D"), 1, "x is 30 days later"),
        (pd.to_timedelta([1, 2, 5, 6], unit="h"), 1, "x rises by 1 hour"),
        ([np.nan] * 4, 1, "no feature changes"),
    ],
)
def test_every_column_type_gives_the_right_degree_and_words(values, degree, words):
    # A row equal to the query would be left out, so a column that weighs nothing tells them apart.
    X = pd.DataFrame({"x": values, "row": range(4)})
    analogy = find_analogies(X.iloc[[3]], X.iloc[:3], list("ABA"), label="B", versus="A", weights={"row": 0})[0]
    assert analogy.degree == degree
    assert words in analogy.sentence
    assert len(drawn(analogy).lines) == 5


def test_the_sentence_uses_the_tables_names_and_units():
    X = pd.DataFrame({"papers": [120, 20, 300], "price": [9.0, 7.5, 8.0]}, index=["Acta", "Bulletin", "Crelle"])
    found = find_analogies({"price": 8.0, "papers": 210}, X, list("ABA"), label="B", versus="A", k=1)
    assert found[0].sentence == (
        "Acta is to Bulletin as Crelle is to this case. From Acta to Bulletin, papers falls by 100; the class "
        "goes from A to B. From Crelle to this case, papers falls by 90; the class goes from A to B. "
        "The two changes match to degree 0.4821; they differ in price."
    )
    assert found[0].to_frame().loc["papers"].tolist() == pytest.approx([120, 20, 300, 210, 1 - 10 / 280])
    assert found.to_frame().iloc[0].tolist() == [0, 1, 2, pytest.approx(27 / 56), "A", "B", "A"]


def test_geometric_changes_read_as_percentages():
    found = find_analogies([600], [[10], [15], [400]], list("ABA"), label="B", versus="A", kind="geometric")
    assert found[0].degree == 1
    assert found[0].sentence.count("column 0 rises by 50%") == 2


def test_any_container_index_or_column_order_gives_the_same_analogies(loans):
    X, y = loans
    expected, row = find_analogies(X.iloc[0], X, y), X.iloc[0]
    for query in (row[::-1], dict(row), X.iloc[[0], ::-1].assign(extra=1), list(row), row.to_numpy(), iter(row)):
        assert find_analogies(query, X, y) == expected
    indexes = [np.zeros(40), pd.date_range("2020", periods=40), pd.MultiIndex.from_product([list("ab"), range(20)])]
    for table in (X.convert_dtypes(), X.to_numpy(), X.to_numpy().tolist(), *map(X.set_axis, indexes)):
        found = find_analogies(row, table, iter(y))
        assert found == expected
        assert "this case" in repr(found)


def test_polars_frames_give_the_same_analogies(loans):
    polars = pytest.importorskip("polars")
    X, y = loans
    table = polars.DataFrame(X.to_dict("list"))
    assert find_analogies(table[0], table, polars.Series(y.tolist())) == find_analogies(X.iloc[0], X, y)
    assert find_analogies(table.row(0), table, polars.DataFrame({"y": y})) == find_analogies(X.iloc[0], X, y)


def test_sentences_tell_rows_apart_under_any_index():
    def sentence(index):
        return find_analogies([6], pd.DataFrame({"x": [1, 2, 5]}, index), list("ABA"), label="B", versus="A")[
            0
        ].sentence

    assert sentence([7, 7, 8]).startswith("Row 7 [position 0] is to row 7 [position 1] as row 8 [position 2] is")
    assert sentence(pd.MultiIndex.from_product([["u"], [1, 2, 3]])).startswith("Row u/1 is to row u/2 as row u/3 is")


@pytest.mark.parametrize("dtype", ["float32", "Float32"])
def test_a_typed_number_equals_the_same_number_in_a_single_precision_column(dtype):
    X = pd.DataFrame({"same": [0.3, 0.3, 0.1, 0.1], "x": [1, 2, 5, 6]}, dtype=dtype)
    found = find_analogies([0.1, 6], X)
    assert (len(found), found[0].degree) == (3, 1)


@pytest.mark.parametrize("package", ["lightgbm", "xgboost"])
def test_boosted_trees_get_their_columns_in_the_order_of_fitting(package):
    module = pytest.importorskip(package)
    if package == "lightgbm":
        kinds, options = (module.LGBMClassifier, module.LGBMRegressor), {"min_child_samples": 2, "verbose": -1}
    else:
        kinds, options = (module.XGBClassifier, module.XGBRegressor), {"enable_categorical": True}
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"net pay": rng.random(60), "city": pd.Categorical(rng.choice(list("pqr"), 60), list("rqp"))})
    X["age"] = np.where(np.arange(60) % 9, rng.random(60), np.nan)
    y = ((X["net pay"] > 0.6) | (X.city == "p")).astype(int)
    classifier, regressor = (kind(n_estimators=10, n_jobs=1, **options).fit(X, y) for kind in kinds)
    backwards = X.iloc[:, ::-1]
    high, low = {"age": 0.1, "city": "q", "net pay": 0.9}, {"age": None, "city": "q", "net pay": 0.1}

    for query, label in ((high, 1), (low, 0), ({**low, "city": "p"}, 1)):
        expected = find_analogies(query, X, classifier.predict(X), label=label)
        assert find_analogies(query, backwards, model=classifier) == expected
    expected = explain_preference(high, low, X, scores=regressor.predict(X))
    assert explain_preference(high, low, backwards, model=regressor) == expected
    assert surrogate_fidelity(classifier, backwards[:40], X[40:]) == surrogate_fidelity(classifier, X[:40], X[40:])


def test_a_pipeline_gets_named_columns_and_its_dtypes(loans):
    X, y = loans
    X = X.astype({"city": "category"})
    columns = make_column_transformer((OneHotEncoder(), ["city"]), remainder=StandardScaler())
    model, seen = make_pipeline(columns, LogisticRegression()).fit(X, y), []

    def spy(rows):
        seen.append(rows.dtypes.to_dict())
        return model.predict_proba(rows)

    predicted, query = model.predict(X), X.iloc[0][::-1]
    expected = find_analogies(query, X, predicted, label=predicted[0])
    for given in (model, model.predict, as_predictor(spy, class_names=model.classes_.tolist())):
        assert find_analogies(query, X, model=given) == expected
    assert seen
    assert all(dtypes == X.dtypes.to_dict() for dtypes in seen)


def test_a_fraction_in_an_integer_column_reaches_the_model_unrounded():
    X = pd.DataFrame({"x": range(6)})
    assert find_analogies([2.9], X, model=lambda rows: (rows["x"] > 2.5) * 0.9).label == 1


def test_with_y_the_model_labels_only_the_query():
    model = LinearSVC(random_state=0).fit(FLOWERS, SPECIES)  # It has no probabilities.
    wrong = int(np.argmax(model.predict(FLOWERS) != SPECIES))
    found = find_analogies(FLOWERS.iloc[wrong], FLOWERS, SPECIES, model=model)
    assert found.label == model.predict(FLOWERS)[wrong] != SPECIES[wrong]
    assert all(list(item.labels[:3]) == SPECIES[[item.a, item.b, item.c]].tolist() for item in found)


def test_without_a_label_a_known_row_keeps_its_class_and_a_new_one_gets_the_best_supported():
    table = AnalogyTable(FLOWERS, np.where(np.arange(150) == 0, "virginica", SPECIES))
    assert table.find_analogies(FLOWERS.iloc[0]).label == "virginica"
    found = table.find_analogies([6.0, 2.7, 4.1, 1.2])
    assert found.label == "versicolor"
    assert found.finding.startswith("No class was given")


def test_ordered_classes_allow_equal_steps():
    X, y, ladder = [[9], [6], [5], [0]], ["A", "B", "B", "C"], ["C", "B", "A"]
    for options in ({"y": y, "ordered": ladder}, {"y": pd.Categorical(y, ladder, ordered=True)}):
        best = find_analogies([2], X, label="C", pattern=("A", "B", "B"), **options)[0]
        assert (best.degree, best.labels) == (1, ("A", "B", "B", "C"))
    assert find_analogies([2], X, y, label="C")[0].degree < 1
    # Numeric classes keep their gaps: 3 is missing, so 4:2::2:1 is no proportion.
    assert find_analogies([2], X, [4, 2, 2, 1], label=1, ordered=True)[0].degree < 1


def test_a_clear_class_is_singled_out_and_a_wrong_or_random_one_is_not():
    table, query = AnalogyTable(FLOWERS, SPECIES), FLOWERS.iloc[0]
    clear, wrong = table.find_analogies(query, k=1), table.find_analogies(query, label="virginica")
    assert clear.singles_out
    assert "single out setosa" in clear.finding
    assert not wrong.singles_out
    assert "do not single out virginica" in wrong.finding
    assert wrong.evidence.degree.to_dict() == pytest.approx(clear.evidence.degree.to_dict())
    rng = np.random.default_rng(0)
    noise = AnalogyTable(rng.random((100, 4)), rng.integers(2, size=100))
    assert not any(noise.find_analogies(row, label=0).singles_out for row in rng.random((20, 4)))


def test_copies_of_rows_do_not_single_out_a_random_class():
    rng = np.random.default_rng(0)
    noise = AnalogyTable(np.tile(rng.random((60, 4)), (3, 1)), np.arange(180) % 2)
    assert not any(noise.find_analogies(row, label=0).singles_out for row in rng.random((20, 4)))


def test_no_analogy_is_an_empty_result_that_says_why():
    found = find_analogies([0], [[1], [2], [3]], list("abc"), label="a")
    assert len(found) == len(found.to_frame()) == 0
    assert found.evidence.degree.isna().all()
    assert "No analogy was found" in repr(found)
    assert "No analogy was found" in found._repr_html_()
    with pytest.raises(ValueError, match="nothing to plot"):
        found.plot()


def test_results_are_immutable():
    found = find_analogies(FLOWERS.iloc[0], FLOWERS, SPECIES)
    with pytest.raises(dataclasses.FrozenInstanceError):
        found[0].degree = 1
    frame, degrees = found[0].to_frame(), found[0].feature_degrees
    frame.iloc[:, :], degrees.iloc[:] = 0, 0
    assert found[0].to_frame().to_numpy().all()


def test_the_profile_plot_shows_the_four_scaled_rows():
    best = find_analogies(FLOWERS.iloc[70], FLOWERS, SPECIES)[0]
    lines = drawn(best).lines[:4]
    assert np.array([line.get_ydata() for line in lines]) == pytest.approx(
        minmax_scale(FLOWERS)[[best.a, best.b, best.c, 70]]
    )
    assert [line.get_linestyle() for line in lines] == ["--", "-", "--", "-"]


def test_markup_and_dollar_signs_are_shown_as_text():
    nasty = r"<img src=x> $\oops$ &"
    X = pd.DataFrame({nasty: [nasty, "b"] * 3, "n": range(6)}, index=[f"{nasty}{i}" for i in range(6)])
    table, query = AnalogyTable(X, [nasty, "_b"] * 3), [nasty, 9]
    found = table.find_analogies(query, label=nasty)
    preferred = explain_preference(X.iloc[0], X.iloc[1], X, ranks=range(6))
    for result in (found, found[0], table.find_neighbors(query), preferred, preferred[0]):
        assert "<img" not in result._repr_html_()
        assert "&lt;img src=x&gt;" in result._repr_html_()
        drawn(result)  # Read as mathematics, the text would raise here.


def test_neighbors_match_scikit_learns_distances():
    distances = pairwise_distances(minmax_scale(FLOWERS), metric="l1")[70] / 4
    near = AnalogyTable(FLOWERS, SPECIES).find_neighbors(FLOWERS.iloc[70], k=4)
    expected = np.argsort(distances.round(12), kind="stable")[1:5]
    assert near.positions == tuple(expected)
    assert near.similarities == pytest.approx(1 - distances[expected])
    assert near.distribution == pd.Series(SPECIES[expected]).value_counts(normalize=True).to_dict()
    assert "do not single out versicolor" in near.sentence


def test_neighbors_compare_categories_and_missing_values_by_equality():
    X = pd.DataFrame({"city": ["Oslo", "Lima", "Pune", "Oslo"], "age": [10, np.nan, 20, 30]})
    near = AnalogyTable(X).find_neighbors(["Pune", np.nan])
    assert near.to_frame().to_numpy().tolist() == [[1, 0.5], [2, 0.5], [0, 0], [3, 0]]


def test_curves_count_every_ordered_triplet_or_a_fair_sample():
    X = pd.DataFrame(np.random.default_rng(0).integers(5, size=(13, 2)) / 4)
    oracle, query = Oracle(X), list(X.iloc[0])
    rows = X.to_numpy()[oracle.unlike(query)]
    degrees = np.array([oracle.degree(*triplet, query) for triplet in permutations(rows, 3)])
    distances = np.abs(rows - query) / oracle.spans
    curves = AnalogyTable(X).curves(query)
    for threshold in (0, 0.25, 0.5, 0.875, 1):
        measures = degrees, 1 - distances.mean(axis=1), (1 - distances.sum(axis=1)).clip(0)
        expected = [(measure >= threshold - 1e-12).mean() for measure in measures]
        assert curves.to_frame().loc[threshold].tolist() == pytest.approx(expected)
    sampled = AnalogyTable(X).curves([query] * 100, max_triplets=500, rng=0)
    assert (curves.exact, sampled.exact) == (True, False)
    assert sampled.analogy == pytest.approx(curves.analogy, abs=0.008)
    assert len(drawn(sampled).lines) == 3


TABLE = pd.DataFrame({"n": [1.0, 2, 3, 4], "when": DAYS}, index=list("wxyz"))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"query": {"n": 1}}, r"lacks the columns \['when'\]"),
        ({"query": [1]}, "1 columns, but X has 2"),
        ({"query": TABLE}, "one row; got 4"),
        ({"query": ["1", DAYS[0]]}, "n holds a number"),
        ({"query": [1, 5]}, "when holds a date"),
        ({"query": [np.inf, DAYS[0]]}, "infinity"),
        ({"query": [1, datetime.datetime(2020, 1, 1, tzinfo=datetime.UTC)]}, "time zone"),
        ({"y": list("ab")}, "each of 4 rows"),
        ({"y": ["a", None, "a", "b"]}, "missing at position 1"),
        ({"y": pd.Series(list("abab"), index=list("zyxw"))}, "another order"),
        ({"y": None, "label": "a"}, "need classes"),
        ({"label": 0}, r"one of the classes \['a', 'b'\]"),
        ({"label": "a", "versus": "a"}, "another class"),
        ({"versus": "a"}, "Pass label"),
        ({"label": "a", "pattern": ("a", "b", "b")}, "not in proportion"),
        ({"pattern": "contrasts"}, "pattern must be one of"),
        ({"ordered": True}, "order of the classes"),
        ({"ordered": ["a"]}, "list each of the classes"),
        ({"model": lambda rows: np.full(len(rows), 0.7)}, "class_names"),
        ({"model": DecisionTreeClassifier().fit([[0], [1], [2]], [[0, 0], [0, 1], [1, 2]])}, "several outputs"),
        ({"ordered": {"a", "b"}}, "lowest first"),
        ({"y": "when"}, "Pass the values"),
        ({"weights": "n"}, "one number for each"),
        ({"scale": False}, r"outside \[0, 1\]"),
        ({"kind": "geometric"}, "no ratio"),
        ({"kind": "boolean"}, "only 0 and 1"),
        ({"weights": {"m": 2}}, r"weights names \['m'\]"),
        ({"categorical": ["m"]}, r"categorical names \['m'\]"),
        ({"k": 0}, "k must be"),
        ({"k": 10_001}, "at most 10,000"),
        ({"n_jobs": 0}, "n_jobs"),
        ({"max_work": 0}, "max_work"),
        ({"X": np.broadcast_to(0.0, (1_000_001, 5000))}, "at most 1,000,000"),
        ({"X": np.arange(300)[:, None], "y": np.arange(300)}, "at most 256"),
    ],
)
def test_mistakes_are_refused_with_their_cause(changes, message):
    with pytest.raises(ValueError, match=message):
        find_analogies(**{"query": [2.5, DAYS[0]], "X": TABLE, "y": list("abab"), **changes})


def test_stray_text_in_a_numeric_column_is_pointed_out():
    with pytest.warns(XstabWarning, match="age mixes numbers with text such as '[?]'"):
        AnalogyTable(pd.DataFrame({"age": [31, "?", 45.5]}))


def test_numbers_written_as_text_are_pointed_out_unless_listed_as_labels():
    X = np.array([[31, "Oslo"], [45.5, "Lima"]])  # NumPy turns the numbers into text.
    with pytest.warns(XstabWarning, match="column 0 holds numbers written as text"):
        AnalogyTable(X)
    for listed in (0, iter([0]), pd.Series([0], index=[5])):
        AnalogyTable(X, categorical=listed)


def test_curves_refuse_too_many_triplets():
    with pytest.raises(ValueError, match="at most 1,000,000,000"):
        AnalogyTable(FLOWERS).curves(FLOWERS, max_triplets=10**15)


def test_a_misspelt_option_is_an_error():
    with pytest.raises(TypeError, match="patern"):
        find_analogies([0], [[1], [2], [3]], patern="same")


def test_sparse_tables_and_unhashable_cells_are_refused():
    with pytest.raises(TypeError, match="toarray"):
        find_analogies([0, 0, 1], sparse.eye(3))
    with pytest.raises(TypeError, match="toarray"):
        analogical_proportion(*[sparse.eye(3)] * 4)
    with pytest.raises(TypeError, match="tags holds"):
        find_analogies([1], pd.DataFrame({"tags": [[1], [2], [3]]}))


REVIEWS = ["a very good film", "a dull, slow film", "not a good one", "slow but very good"]


@pytest.mark.parametrize("texts", [REVIEWS, np.array(REVIEWS), pd.Series(REVIEWS), pd.DataFrame({"text": REVIEWS})])
def test_texts_in_place_of_a_table_are_named_as_the_cause(texts):
    model = make_pipeline(CountVectorizer(), LogisticRegression()).fit(REVIEWS, [1, 0, 0, 1])
    for call in (find_analogies, explain_by_analogy):
        with pytest.raises(TypeError, match="X holds texts"):
            call("a good film", texts, model=model)
    with pytest.raises(TypeError, match="X holds texts"):
        AnalogicalClassifier().fit(texts, [1, 0, 0, 1])
    with pytest.raises(TypeError, match="query is a text"):
        find_analogies("a good film", FLOWERS)


def test_the_profile_plot_of_a_mixed_table_writes_labels_in_its_ticks_where_none_can_overprint():
    X = pd.DataFrame({"pay": ["card", "transfer", "card"], "plan": ["yearly"] * 3, "age": [np.nan, 40, np.nan]})
    ax = drawn(find_analogies(["transfer", "yearly", 41], X, list("ABA"), label="B", versus="A"))
    ticks = [tick.get_text() for tick in ax.get_xticklabels()]
    assert ticks[:3] == ["pay: card → transfer", "plan: yearly", "age: missing → 40"]
    assert not ax.texts
