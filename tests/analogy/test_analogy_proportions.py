from itertools import product

import numpy as np
import pandas as pd
import pytest
from analogy_oracle import feature_degree
from hypothesis import given, settings
from hypothesis import strategies as st

from xstab.analogy import analogical_proportion as proportion

NUMBERS = st.integers(0, 16).map(lambda i: i / 16) | st.just(np.nan)
VALUES = {
    "arithmetic": NUMBERS,
    "geometric": NUMBERS.map(lambda x: 1000 * x),
    "boolean": st.booleans(),
    "nominal": st.sampled_from(["x", "y", 3, None]),
}


@pytest.mark.parametrize("kind", VALUES)
def test_exactly_the_papers_six_boolean_quadruples_hold(kind):
    degrees = {"".join(map(str, q)): proportion(*q, kind=kind) for q in product([0, 1], repeat=4)}
    assert {q for q in degrees if degrees[q] == 1} == {"0000", "0011", "0101", "1010", "1100", "1111"}
    assert set(degrees.values()) == {0, 1}


@pytest.mark.parametrize("kind", VALUES)
@settings(max_examples=60, deadline=None, derandomize=True, database=None)
@given(st.data())
def test_axioms_of_proportions(kind, data):
    a, b, c, d = (data.draw(VALUES[kind]) for _ in range(4))

    def v(*terms):
        return proportion(*terms, kind=kind)

    degree = v(a, b, c, d)
    assert degree == pytest.approx(feature_degree([a, b, c, d], kind.replace("boolean", "nominal"), 1))
    assert 0 <= degree <= 1
    assert v(a, b, a, b) == v(a, a, b, b) == 1
    assert v(c, d, a, b) == v(b, a, d, c) == degree
    assert (degree == 1) == (v(a, c, b, d) == 1)
    assert (v(a, a, b, c) == 1) == (b == c or (pd.isna(b) and pd.isna(c)))


def test_zero_is_a_sign_of_its_own():
    assert proportion(0.5, 0.5, 0.5, 0.501) == 0
    assert proportion(0.5, 0.501, 0.5, 0.6) == pytest.approx(0.901)


def test_geometric_compares_ratios():
    assert proportion(2, 4, 30, 60, kind="geometric") == 1
    assert proportion(2, 4, 30, 120, kind="geometric") == 0.5
    assert proportion(2, 4, 60, 30, kind="geometric") == 0


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, 0.75),
        ({"weights": [3, 1]}, 0.875),
        ({"aggregate": "min"}, 0.5),
        ({"aggregate": "min", "weights": [2, 1]}, 0.75),
        ({"aggregate": "product", "weights": [2, 1]}, 0.5**0.5),
        ({"aggregate": "product", "weights": [2, 0]}, 1),
        ({"aggregate": np.max}, 1),
        ({"aggregate": None}, [1, 0.5]),
    ],
)
def test_aggregation(options, expected):
    assert proportion([0, 0], [0.5, 0.25], [0.5, 0.25], [1, 1], **options) == pytest.approx(expected)


def test_leading_axes_broadcast():
    rng = np.random.default_rng(0)
    a, b, c, d = rng.random((4, 1, 3)), rng.random((5, 3)), rng.random(3), rng.random(3)
    expected = [[proportion(one[0], other, c, d) for other in b] for one in a]
    assert proportion(a, b, c, d) == pytest.approx(np.array(expected))


def test_named_features_are_matched_by_name():
    a, b = pd.Series({"x": 0.0, "y": 1.0}), pd.Series({"x": 0.5, "y": 0.5})
    assert proportion(a, b, a[::-1], b[::-1], weights={"y": 2}) == 1
    with pytest.raises(ValueError, match="same features"):
        proportion(a, b, a, b.rename({"y": "z"}))


def test_dicts_and_polars_frames_are_matched_by_name():
    terms = {"x": 0, "y": 1}, {"x": 1, "y": 0}, {"y": 1, "x": 0}, {"y": 0, "x": 1}
    assert proportion(*terms, weights={"y": 2}) == 1
    polars = pytest.importorskip("polars")
    assert proportion(*(polars.DataFrame([term]) for term in terms)).tolist() == [1]


def test_nominal_terms_of_different_types_are_compared_by_value():
    assert proportion([1, "a"], [1, "a"], [2, 3], [2.0, "3"], kind="nominal", aggregate=None).tolist() == [1, 0]


@pytest.mark.parametrize(
    ("a", "options", "message"),
    [
        (2, {}, r"Got 2.*\[0, 1\]. Scale"),
        (np.inf, {"kind": "geometric"}, "finite"),
        (-1, {"kind": "geometric"}, "at least 0"),
        (0.5, {"kind": "boolean"}, "only 0 and 1"),
        ("0.5", {}, 'Use kind="nominal"'),
        (0, {"kind": "arithmetical"}, "kind must be one of"),
        (0, {"aggregate": "median"}, "aggregate must be one of"),
        (0, {"weights": [1, 1, 1]}, "each of 2 features"),
        (0, {"weights": [1, -1]}, "at least 0"),
        (0, {"weights": [1, 1], "aggregate": np.max}, "weights need"),
        ([0], {}, "same features"),
    ],
)
def test_values_and_options_outside_the_domain_are_refused(a, options, message):
    with pytest.raises(ValueError, match=message):
        proportion(a, [0, 1], [0, 1], [0, 1], **options)
