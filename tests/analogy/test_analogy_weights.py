"""Weights that are learnt from a model, from labels or from preferences."""

import numpy as np
import pandas as pd
import pytest

from xstab.analogy import AnalogicalClassifier, AnalogicalRanker, AnalogyTable, explain_preference, find_analogies

X = pd.DataFrame(np.random.default_rng(0).random((160, 8)), columns=list("pqrstuvw"))
SCORES = 3 * X.p + X.q


def test_a_column_weighs_as_much_as_it_moves_the_model_and_nothing_if_it_is_ignored():
    def model(rows):
        return (3 * rows.p + rows.q) / 4

    weights = AnalogyTable(X, model=model, weights="auto").weights
    assert weights[["p", "q"]].tolist() == pytest.approx([0.75, 0.25], abs=0.05)
    assert not weights["r":].any()
    found = find_analogies(X.iloc[0], X, model=model, weights="auto")
    assert found == find_analogies(X.iloc[0], X, model=model, weights=weights)
    preferred = explain_preference([0.9] * 8, [0.2] * 8, X, model=model, weights="auto")
    assert preferred == explain_preference([0.9] * 8, [0.2] * 8, X, model=model, weights=weights)


def test_learnt_weights_help_the_classifier_among_irrelevant_columns():
    y = SCORES > 2
    even, learnt = (AnalogicalClassifier(weights=weights).fit(X[:80], y[:80]) for weights in (None, "auto"))
    assert learnt.weights_.idxmax() == "p"
    fresh = pd.DataFrame(np.random.default_rng(1).random((400, 8)), columns=X.columns)
    truth = 3 * fresh.p + fresh.q > 2
    assert 1 - learnt.score(fresh, truth) < 0.75 * (1 - even.score(fresh, truth))
    assert AnalogyTable(X[:80], y[:80], weights="auto").weights.equals(learnt.weights_)


def test_learnt_weights_help_the_ranker_whether_it_gets_scores_groups_or_pairs():
    groups = np.arange(60) % 2
    pairs = [(a, b) for a in range(50) for b in range(50) if SCORES[a] > SCORES[b]]  # Ten rows are in no pair.
    even = AnalogicalRanker().fit(X[:60], SCORES[:60]).score(X[60:80], SCORES[60:80])
    for known in ({"y": SCORES[:60]}, {"y": SCORES[:60] + 100 * groups, "groups": groups}, {"pairs": pairs}):
        ranker = AnalogicalRanker(weights="auto").fit(X[:60], **known)
        assert ranker.weights_.idxmax() == "p"
        assert ranker.score(X[60:80], SCORES[60:80]) > even + 0.05


def test_weights_stay_even_if_there_is_nothing_to_learn_and_need_outcomes():
    assert AnalogyTable(X, [1] * 160, weights="auto").weights.tolist() == [1 / 8] * 8
    with pytest.raises(ValueError, match="Pass y or model"):
        AnalogyTable(X, weights="auto")
