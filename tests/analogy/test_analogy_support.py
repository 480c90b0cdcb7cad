"""A reason's support, against a count of every pair and against fresh tables."""

from itertools import product

import numpy as np
import pandas as pd
import pytest

from xstab import explain_by_analogy
from xstab.analogy.reasons.contrasts import (
    AmountContrast,
    ClassContrast,
    ListedContrast,
    PreferenceContrast,
    StepContrast,
)
from xstab.analogy.reasons.pairs import measure_support

LISTED = np.array([(i, j) for i, j in product(range(30), repeat=2) if (3 * i + j) % 7 == 0 and i != j])


def customers(n, rng):
    X = pd.DataFrame({"plan": rng.choice(["monthly", "yearly", "free"], n), "age": rng.integers(20, 70, n)})
    return X, (rng.random(n) < X.plan.map({"monthly": 0.7, "yearly": 0.15, "free": 0.7})).astype(int).to_numpy()


def leaves(rows):
    return np.where(rows.plan == "yearly", 0.15, 0.7)


def test_support_is_the_share_among_all_pairs_that_differ_in_this_way():
    X, y = customers(120, np.random.default_rng(0))
    reason = explain_by_analogy(["monthly", 99], X, y, model=leaves)[0]
    rows = [row for row in range(120) if row not in (reason.a, reason.b, reason.c)]
    changes = [(y[a], y[b]) == (0, 1) for a in rows if X.plan[a] == "yearly" for b in rows if X.plan[b] == "monthly"]
    assert (reason.support.share, reason.support.n_pairs) == (pytest.approx(np.mean(changes)), len(changes))
    assert reason.support.base_rate == pytest.approx(y.mean() * (1 - y.mean()))
    assert float(reason.support) == reason.support.share
    assert f"Of {len(changes):,} known pairs" in reason.finding


def test_the_interval_holds_the_share_of_a_fresh_table_and_is_no_wider_than_that_takes():
    rng = np.random.default_rng(0)
    reason = explain_by_analogy(["monthly", 99], *customers(200, rng), model=leaves)[0]
    supports = [reason.support_in(*customers(150, rng)) for _ in range(60)]
    low, high = np.transpose([support.interval for support in supports])
    shares = np.array([support.share for support in supports])
    # Counting the 2,500 pairs as independent would cover about one in five.
    assert 0.9 < ((low[:, None] <= shares) & (shares <= high[:, None])).mean() < 0.99


@pytest.mark.parametrize(
    ("contrast", "is_known", "is_alike"),
    [
        (ClassContrast((0, 1, 2, 3), 1, 2, {}), None, lambda y, a, b: (y[a], y[b]) == (2, 1)),
        (StepContrast((0, 1, 2, 3), 2, 1, {}, (0, 1, 2, 3)), None, lambda y, a, b: y[a] < y[b]),
        (AmountContrast(1, 4, "value"), None, lambda y, a, b: y[a] - y[b] > 1.5),
        (PreferenceContrast(), None, lambda y, a, b: y[b] > y[a]),
        (ListedContrast(LISTED), LISTED.tolist(), None),
    ],
)
def test_each_kind_of_outcome_counts_its_pairs_as_a_full_listing_does(contrast, is_known, is_alike):
    y = np.random.default_rng(0).integers(4, size=30).astype(float)
    a = np.arange(12)
    b = np.arange(12, 30)
    if is_known is None:
        hits = [is_alike(y, i, j) for i, j in product(a, b)]
    else:
        hits = [won for i, j in product(a, b) for won, pair in ((1, [j, i]), (0, [i, j])) if pair in is_known]
    tallies = contrast.tally(y, a, b)
    support = measure_support(tallies, 0.5)
    assert (support.share, support.n_pairs) == (pytest.approx(np.mean(hits)), len(hits))
    assert tallies[1].hits.sum() == sum(hits)


def test_a_pattern_that_the_labels_do_not_bear_out_is_not_called_general():
    X, _ = customers(200, np.random.default_rng(0))
    found = explain_by_analogy(["monthly", 60], X, (X.age > 45).astype(int), model=leaves)
    assert found[0].verified
    assert not found[0].support.general
    assert "does not show it to be a general rule" in found.finding
