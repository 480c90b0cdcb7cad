"""Columns that are kept or removed together."""

import numpy as np
import pandas as pd
import pytest

import xstab
from xstab.features import FeatureSpace, Groups

TABLE = pd.DataFrame({"age": [30, 50, 40], "city_Lima": [1, 0, 0], "pay": [1.5, 2.5, 2.0], "city_Oslo": [0, 1, 1]})
WEIGHTS = pd.Series({"age": 0.004, "city_Lima": 0.1, "pay": 0.05, "city_Oslo": 0.25})
CITY = Groups({"city": ["city_Lima", "city_Oslo"]})


def linear(rows):
    return 0.3 + np.asarray(rows) @ WEIGHTS.to_numpy()


def test_a_group_gets_the_sum_of_its_columns_in_the_order_of_the_row():
    effects = (TABLE.iloc[1] - TABLE.mean()) * WEIGHTS
    found = xstab.explain(linear, TABLE.iloc[1, ::-1], background=TABLE, features=CITY, rng=0)
    assert found.view.labels == ("city = Oslo", "pay = 2.5", "age = 50")
    np.testing.assert_allclose(found.values, [effects["city_Lima"] + effects["city_Oslo"], *effects[["pay", "age"]]])


def test_an_arrays_columns_go_by_position():
    array = TABLE.to_numpy()
    found = xstab.explain(linear, array[1], background=array, features=Groups({"city": [1, 3]}), rng=0)
    assert found.features == ("x0", "city", "x2")
    np.testing.assert_allclose(found.values, xstab.explain(linear, array[1], background=TABLE, features=CITY).values)


def test_related_columns_are_shown_with_all_their_values():
    view = FeatureSpace(TABLE, features=Groups({"who": ["age", "pay"]})).of(TABLE.iloc[0]).view()
    assert view.labels[0] == "who = 30, 1.5"


@pytest.mark.parametrize(
    ("groups", "message"),
    [
        ({"city": ["city_Rome"]}, r"names the columns \['city_Rome'\], but the row has"),
        ({"a": ["age", "pay"], "b": ["pay"]}, r"\['pay'\] more than once"),
        ({"age": ["pay"]}, "name of a column outside it"),
        ({"city": []}, "is empty"),
        ([["age", "pay"]], "takes a dict"),
    ],
)
def test_bad_groups_name_the_cause(groups, message):
    with pytest.raises((TypeError, ValueError), match=message):
        xstab.explain(linear, TABLE.iloc[0], background=TABLE, features=Groups(groups))
