"""The search against a full scan."""

import _thread
import pickle
import signal
import subprocess
import sys
from collections import Counter

import numpy as np
import pandas as pd
import pytest
from analogy_oracle import Oracle, admits
from hypothesis import given, settings
from hypothesis import strategies as st

from xstab import XstabWarning
from xstab.analogy import AnalogicalClassifier, AnalogyTable, find_analogies
from xstab.analogy.search import scan

CELLS = {
    "fine": st.integers(0, 10**6).map(lambda i: i / 997),
    "coarse": st.integers(0, 3),
    "gappy": st.sampled_from([0.0, 1.0, 2.5, 4.0, np.nan]),
    "constant": st.just(7.0),
    "flag": st.booleans(),
    "label": st.sampled_from(["x", "y", "z", None]),
}
OUTSIDE = {"fine": 1e12, "coarse": 5, "gappy": 30.0, "constant": 7.5, "flag": None, "label": "new"}


@st.composite
def cases(draw):
    kind = draw(st.sampled_from(["arithmetic", "arithmetic", "geometric", "nominal", "boolean"]))
    types = st.just("flag") if kind == "boolean" else st.sampled_from(list(CELLS))
    columns = draw(st.lists(types, min_size=1, max_size=4))
    row = st.tuples(*(CELLS[column] for column in columns))
    rows = draw(st.lists(row, min_size=3, max_size=7))
    rows += draw(st.lists(st.sampled_from(rows), max_size=3))
    stray = st.tuples(*(CELLS[column] | st.just(OUTSIDE[column]) for column in columns))
    weights = st.lists(st.sampled_from([0, 0.1, 1, 5]), min_size=len(columns), max_size=len(columns))
    return (
        pd.DataFrame(rows),
        list(draw(row | stray | st.sampled_from(rows))),
        draw(st.lists(st.integers(0, 2), min_size=len(rows), max_size=len(rows))),
        {"kind": kind, "weights": draw(st.none() | weights.filter(any))},
    )


def key(analogy):
    return analogy.a, frozenset([analogy.b, analogy.c])


def count_distinct(truth, bar, oracle, y, weights):
    """The analogies stronger than `bar`, with rows that agree in class and every counted feature taken as one."""
    counted = np.flatnonzero(weights or oracle.weights)
    kinds = [(label, *(str(row[f]) for f in counted)) for label, row in zip(y, oracle.rows, strict=True)]
    return len({(kinds[a], frozenset(kinds[i] for i in rest)) for (a, rest), v in truth.items() if v > bar + 1e-9})


@settings(max_examples=150, deadline=None, derandomize=True, database=None)
@given(cases(), st.sampled_from([None, "any", "contrast", "same"]), st.booleans(), st.sampled_from([1, 4, 500]))
def test_search_equals_a_full_scan(case, pattern, ordered, k):
    X, query, y, options = case
    oracle = Oracle(X, **options)
    if pattern is None:
        found, truth = find_analogies(query, X, k=k, **options), oracle.scan(query)
    else:
        ladder = [0, 1, 2] if ordered else None
        found = find_analogies(query, X, y, label=y[0], k=k, pattern=pattern, ordered=ladder, **options)
        truth = oracle.scan(query, admits(y, y[0], ordered, pattern))
        assert all(admits(y, y[0], ordered, pattern)(item.a, item.b, item.c) for item in found)
        bar = max((best.degree for best in found.rivals.values() if best), default=np.inf)
        assert found.singles_out == (count_distinct(truth, bar, oracle, y, options["weights"]) >= 10)
        for rival, best in found.rivals.items():
            degrees = oracle.scan(query, admits(y, rival, ordered, pattern)).values()
            assert (best.degree if best else -1) == pytest.approx(max(degrees, default=-1), abs=1e-9)

    assert found.exact
    assert [item.degree for item in found] == pytest.approx(sorted(truth.values())[::-1][:k], abs=1e-9)
    assert len(set(map(key, found))) == len(found)
    for item in found:
        rows = (oracle.rows[row] for row in (item.a, item.b, item.c))
        assert item.degree == pytest.approx(oracle.degree(*rows, query), abs=1e-9)
    for item in found[:2]:
        assert np.average(item.feature_degrees, weights=options["weights"]) == pytest.approx(item.degree, abs=1e-9)
        assert "this case" in item.sentence


@settings(max_examples=40, deadline=None, derandomize=True, database=None)
@given(cases(), st.booleans(), st.sampled_from([1, 7]))
def test_classifier_votes_equal_those_of_a_full_scan(case, ordered, k):
    X, query, y, options = case
    oracle, classes = Oracle(X, **options), sorted(set(y))
    ballots = [
        (round(degree, 10), label)
        for label in classes
        for degree in oracle.scan(query, admits(y, label, ordered), range(len(y))).values()
        if degree > 1e-10
    ]
    last = sorted(ballots)[-k:][0][0] if ballots else 0
    votes = Counter(label for degree, label in ballots if degree >= last) or Counter(y)
    shares = AnalogicalClassifier(k, ordered=ordered, **options).fit(X, y).predict_proba([query])[0]
    assert shares == pytest.approx([votes[label] / votes.total() for label in classes])


def numpy_scan(X, query, kind, weights, k):
    """The k best degrees for a table whose last column is nominal."""
    span, best = np.ptp(X, axis=0), []
    pairs = np.triu(np.ones((len(X), len(X)), bool), 1)
    for i, a in enumerate(X):
        degree = np.zeros(pairs.shape)
        for f, weight in enumerate(weights):
            b, c, d = X[:, f, None], X[:, f], query[f]
            if f == len(weights) - 1:
                degree += weight * ((a[f] == b) & (c == d) | (a[f] == c) & (b == d))
                continue
            if kind == "geometric":
                close = np.minimum(a[f] * d, b * c) / np.maximum(a[f] * d, b * c)
            else:
                close = (1 - np.abs(a[f] - b - c + d) / span[f]).clip(0)
            degree += weight * close * (np.sign(a[f] - b) == np.sign(c - d))
        others = pairs.copy()
        others[i], others[:, i] = False, False
        best.extend(np.partition(np.maximum(degree, degree.T)[others], -k)[-k:] / sum(weights))
    return sorted(best)[::-1][:k]


@pytest.mark.parametrize(("kind", "tail"), [("arithmetic", 0.3), ("arithmetic", 4), ("geometric", 1)])
def test_pruning_loses_nothing_in_a_tree_of_three_levels(kind, tail):
    rng = np.random.default_rng(0)
    rows = np.column_stack([rng.lognormal(0, tail, (271, 2)), rng.integers(1, 6, 271), rng.integers(0, 4, 271)])
    weights = [1, 3, 0.5, 2]
    found = find_analogies(rows[0], rows[1:], k=40, kind=kind, weights=weights, categorical=[3])
    assert found.exact
    assert [item.degree for item in found] == pytest.approx(numpy_scan(rows[1:], rows[0], kind, weights, 40), abs=2e-12)


def test_ties_go_to_the_earliest_rows_on_any_number_of_threads():
    grid = np.indices((3,) * 6).reshape(6, -1).T[np.random.default_rng(0).permutation(3**6)[:300]]
    query, position = np.array([1, 1, 2, 0, 1, 1]), {tuple(row): i for i, row in enumerate(grid)}
    position.pop(tuple(query), None)
    distance = np.abs(grid - query).sum(axis=1)
    perfect = sorted(
        (a, b, c)
        for b in position.values()
        for c in position.values()
        if (distance[b], b) < (distance[c], c) and (a := position.get(tuple(grid[b] + grid[c] - query))) is not None
    )
    for n_jobs in (1, 3):
        assert [(item.a, item.b, item.c) for item in find_analogies(query, grid, k=50, n_jobs=n_jobs)] == perfect[:50]


def test_billions_of_ties_among_copies_are_searched_exactly():
    X = pd.DataFrame(np.random.default_rng(0).random((20_000, 4)) < 0.5).assign(name=[f"n{i}" for i in range(20_000)])
    with pytest.warns(XstabWarning, match="No label repeats in name"):
        found = find_analogies(X.iloc[0], X, k=3, max_work=1e7)
    assert found.exact
    assert [item.degree for item in found] == [0.8] * 3


@pytest.mark.parametrize("levels", [3, 1000])
def test_diverse_analogies_are_each_the_best_of_the_unused_rows(levels):
    rng = np.random.default_rng(1)
    X, y = pd.DataFrame(rng.integers(levels, size=(20, 3))), rng.integers(2, size=20)
    X.iloc[:3] = X.iloc[3:6].to_numpy()
    query = list(X.iloc[-1])
    left = Oracle(X).scan(query, admits(y, 1))
    for item in find_analogies(query, X, y, label=1, k=7, diverse=True):
        assert item.degree == pytest.approx(left[key(item)]) == pytest.approx(max(left.values()))
        left = {(a, rest): v for (a, rest), v in left.items() if not {a, *rest} & {item.a, item.b, item.c}}
    assert not left


@pytest.mark.parametrize("diverse", [False, True])
def test_a_class_is_singled_out_exactly_when_ten_different_analogies_beat_every_rival(diverse):
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.random((14, 3)) + np.arange(14)[:, None] % 2).iloc[[*range(14), 0, 1]]
    y, oracle, leads = X.index.to_numpy() % 2, Oracle(X), []
    for query in (rng.random((12, 3)) + np.linspace(0, 0.5, 12)[:, None]).tolist():
        bar = max(oracle.scan(query, admits(y, 1)).values())
        leads.append(count_distinct(oracle.scan(query, admits(y, 0)), bar, oracle, y, None))
        assert find_analogies(query, X, y, label=0, k=2, diverse=diverse).singles_out == (leads[-1] >= 10)
    assert max(leads) >= 10
    assert any(0 < lead < 10 for lead in leads)


def test_a_search_cut_short_says_so_and_is_repeatable():
    rng = np.random.default_rng(0)
    X, y, query = rng.random((2000, 6)), rng.integers(2, size=2000), rng.random(6)
    with pytest.warns(XstabWarning, match=r"exact=False.*max_work=2e\+07"):
        one, three = (find_analogies(query, X, y, label=0, max_work=2e7, n_jobs=n) for n in (1, 3))
    assert one == three
    assert not one.exact
    assert not one.singles_out
    assert "cut short" in one.finding
    oracle = Oracle(pd.DataFrame(X))
    assert [item.degree for item in one] == pytest.approx([oracle.degree(X[i.a], X[i.b], X[i.c], query) for i in one])
    assert one[0].degree <= find_analogies(query, X, y, label=0, max_work=None)[0].degree


def test_ctrl_c_stops_a_search_after_the_round_in_progress(monkeypatch, request):
    # A shell starts a background job with SIGINT ignored.
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, previous))
    calls, advance = [], scan.advance

    def interrupted(*args):
        calls.append(1)
        if len(calls) == 10:
            _thread.interrupt_main()
        advance(*args)

    monkeypatch.setattr(scan, "advance", interrupted)
    X = np.random.default_rng(0).random((30_000, 8))
    with pytest.raises(KeyboardInterrupt):
        find_analogies(X[0], X, max_work=None, n_jobs=2)
    assert len(calls) <= 12


def test_a_prepared_table_pickles_and_ignores_later_edits():
    X = np.random.default_rng(0).random((40, 3))
    y, query = X[:, 0] > 0.5, X[0].copy()
    table, expected = AnalogyTable(X, y), find_analogies(query, X, y)
    X[:], y[:] = 0, True
    assert table.find_analogies(query) == expected
    assert pickle.loads(pickle.dumps(table)).find_analogies(query) == expected
    assert pickle.loads(pickle.dumps(expected))[0].sentence == expected[0].sentence


def test_importing_loads_no_heavy_package():
    code = "import sys, xstab.analogy; print(*{'numba', 'matplotlib', 'sklearn'} & set(sys.modules))"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, check=True).stdout.strip() == b""
