import re

import certificates
import numpy as np
import pandas as pd
import pytest
from reviews import TEXTS, Counting, sentiment
from scipy.special import expit

import xstab
from xstab.explainers import BackgroundShapley, design
from xstab.explainers.design import all_masks

SAMPLERS = [xstab.KernelShap(), xstab.SampleShapley(), xstab.Lime()]


def network_game(seed, d=13):
    rng = np.random.default_rng(seed)
    return expit(np.tanh(all_masks(d) @ rng.normal(size=(d, 6)) / 1.5).sum(axis=1) / 1.5)


@pytest.mark.parametrize("explainer", [*SAMPLERS, xstab.SurrogateShapley()], ids=repr)
@pytest.mark.parametrize("by", ["value", "magnitude"])
def test_claims_are_true_and_not_empty(explainer, by):
    false = certified = 0
    runs = 3 if isinstance(explainer, xstab.SurrogateShapley) else 20
    for seed in range(runs):
        game = network_game(seed)
        truth = certificates.limit(game, explainer)
        top = set(np.argsort(-(np.abs(truth) if by == "magnitude" else truth))[:4].tolist())
        result = xstab.certify(
            explainer=explainer, k=4, by=by, max_queries=600, rng=seed, **certificates.as_arguments(game)
        )
        false += not set(result.certain) <= top <= {*result.certain, *result.undecided}
        certified += len(result.certain)
    assert false <= runs // 20
    assert certified >= runs


@pytest.mark.parametrize("explainer", SAMPLERS, ids=repr)
def test_the_budget_holds_and_no_query_is_repeated(explainer):
    model = Counting()
    text = "good great fun warm dull bad slow long a an the and with film plot"
    result = xstab.certify(model, text, explainer, k=7, max_queries=700, rng=0)
    assert not result.converged
    assert 600 < result.n_queries == len(model.seen) <= 700
    assert len(set(model.seen)) == len(model.seen) - 1  # One repeat checks for a random model.


def test_a_clear_case_stops_early():
    result = xstab.certify(sentiment, f"{TEXTS[0]} on a very cold night", xstab.KernelShap(), k=2, rng=0)
    assert result.converged
    assert [result.explanation.features[i] for i in result.certain] == ["great", "good"]
    assert result.n_queries < 1100  # Of the 2,048 that would enumerate.


@pytest.mark.parametrize("explainer", [*SAMPLERS, None], ids=repr)
def test_a_short_text_is_enumerated_and_a_tie_stays_undecided(explainer):
    result = xstab.certify(sentiment, "great old red bad", explainer, k=2, label=1, rng=0)
    assert (result.certain, set(result.undecided), result.converged) == ((0,), {1, 2}, False)
    assert result.n_queries == 2**4 + 1
    assert "They tie" in repr(result)


@pytest.mark.parametrize("explainer", SAMPLERS, ids=repr)
def test_a_tie_among_sampled_scores_is_not_guessed(explainer):
    game = network_game(0)
    swapped = all_masks(13)[:, [1, 0, *range(2, 13)]] @ (1 << np.arange(13))
    game = (game + game[swapped]) / 2  # Features 0 and 1 are now alike.
    truth = certificates.limit(game, explainer)
    k = int((truth > truth[0] + 1e-9).sum()) + 1
    results = [
        xstab.certify(explainer=explainer, k=k, max_queries=500, rng=seed, **certificates.as_arguments(game))
        for seed in range(20)
    ]
    assert sum({0, 1} <= set(result.undecided) for result in results) >= 19


def test_each_background_row_counts_against_the_budget():
    rng = np.random.default_rng(0)
    weights = np.linspace(0.1, 1, 12)
    options = {"background": rng.normal(size=(5, 12)) / 9, "k": 3, "label": 1, "rng": 0}
    result = xstab.certify(lambda rows: 0.2 + rows @ weights / 20, np.ones(12), max_queries=400, **options)
    assert result.certain == (11, 10, 9)
    assert result.n_queries <= 400


def test_positions_follow_the_row_and_not_the_background():
    def model(rows):
        return 0.5 + 0.3 * rows["a"] + 0.1 * rows["b"]

    background = pd.DataFrame({"b": [0], "c": [0], "a": [0]})
    result = xstab.certify(model, pd.Series({"a": 1, "b": 1, "c": 1}), k=2, background=background)
    assert (result.certain, result.explanation.features) == ((0, 1), ("a", "b", "c"))
    assert result.explanation.values == pytest.approx([0.3, 0.1, 0])


def test_a_list_of_texts_is_pointed_to_audit():
    with pytest.raises(TypeError, match="pass them all to audit"):
        xstab.certify(sentiment, TEXTS)


def test_k_above_the_length_certifies_everything():
    assert xstab.certify(sentiment, "good dull", k=5, rng=0, label=1).certain == (0, 1)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"max_queries": 10}, ValueError, "max_queries must be at least 50"),
        ({"confidence": 95}, ValueError, r"confidence must be a number in \(0, 1\)"),
        ({"explainer": xstab.LimeAdapter()}, TypeError, "Leave the explainer out"),
        ({"k": 0}, ValueError, "k must be a whole number"),
    ],
)
def test_bad_arguments_name_their_cause(options, error, message):
    with pytest.raises(error, match=message):
        xstab.certify(sentiment, TEXTS[0], **options)


def budget_in(text):
    return int(re.search(r"(?:max_queries=|at least )([\d_,]+)", text)[1].replace(",", ""))


@pytest.mark.parametrize("explainer", [xstab.KernelShap(), xstab.SampleShapley(), BackgroundShapley()], ids=repr)
def test_the_budget_that_is_advised_settles_the_top(explainer):
    options = {"explainer": explainer, "k": 4, "rng": 0}
    followed = []
    for seed in range(4):
        arguments = certificates.as_arguments(network_game(seed)) | options
        with pytest.raises(ValueError, match="max_queries must be at least") as refusal:
            xstab.certify(max_queries=10, **arguments)
        first = xstab.certify(max_queries=budget_in(str(refusal.value)), **arguments)
        if not first.converged:
            followed.append(xstab.certify(max_queries=budget_in(first.advice), **arguments).converged)
    assert len(followed) >= 2
    assert all(followed)


def test_no_larger_budget_is_advised_at_the_limit_on_masks(monkeypatch):
    monkeypatch.setattr(design, "MAX_MASKS", 300)
    arguments = certificates.as_arguments(network_game(0))
    result = xstab.certify(explainer=xstab.SampleShapley(200), k=6, max_queries=5000, rng=0, **arguments)
    assert result.undecided
    assert "max_queries" not in repr(result)
    assert "Treat them as tied" in repr(result)
