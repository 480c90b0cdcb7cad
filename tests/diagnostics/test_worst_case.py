import zlib
from functools import cache
from itertools import combinations, pairwise, product

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.special import expit

import xstab
from xstab.diagnostics.worst_case import worst_case
from xstab.diagnostics.worst_case.edits import EditSpace

TEXT = "w0 w1 w2 w3 w4 w5"


def candidates(word):
    return [f"{word}a", f"{word}b", f"{word}c"]


def planted(seed, sensitivity=0.5):
    """A saturating sum over words and neighbouring pairs, in which a candidate keeps a part of its word's effects."""

    @cache
    def effect(*words):
        keys = ([word[:2] for word in words], words)
        shared, own = (np.random.default_rng([seed, zlib.crc32(repr(key).encode())]).normal() for key in keys)
        return shared + sensitivity * own

    def model(texts):
        sentences = [text.split() for text in texts]
        return expit([sum(map(effect, s)) + 0.5 * sum(effect(*pair) for pair in pairwise(s)) for s in sentences])

    return model


def all_edits(text, max_edits):
    words = text.split()
    for size in range(1, max_edits + 1):
        for places in combinations(range(len(words)), size):
            for new in product(*(candidates(words[place]) for place in places)):
                changes = dict(zip(places, new, strict=True))
                yield " ".join(changes.get(place, word) for place, word in enumerate(words))


def exact(model, x, **options):
    return xstab.explain(model, x, xstab.ExactShapley(), **options)


@pytest.mark.parametrize("measure", ["kendall_tau", "relative_l2"])
def test_enumeration_equals_a_plain_loop(measure):
    model = planted(3, sensitivity=1)
    text = "w0 w1 w2 w3"
    before = exact(model, text)
    afters = [exact(model, edited) for edited in all_edits(text, 2)]
    kept = [after.values for after in afters if (after.prediction > 0.5) == (before.prediction > 0.5)]
    result = worst_case(model, text, xstab.ExactShapley(), candidates=candidates, measure=measure, rng=0)

    assert result.exhaustive
    assert (result.n_tried, result.n_flipped) == (len(afters), len(afters) - len(kept))
    assert result.n_flipped > 0
    worst = {
        "kendall_tau": min(stats.kendalltau(before.values, after)[0] for after in kept),
        "relative_l2": max(np.linalg.norm(after - before.values) for after in kept) / np.linalg.norm(before.values),
    }
    assert getattr(result.discrepancy, measure) == pytest.approx(worst[measure])
    assert result.after.values == pytest.approx(exact(model, result.x).values)
    assert result.beyond_reseed


def test_a_quarter_of_the_exhaustive_cost_mostly_finds_the_optimum():
    found = 0
    for seed in range(100, 106):
        arguments = {"model": planted(seed), "x": TEXT + " w6", "explainer": xstab.ExactShapley(), "rng": seed}
        everything = worst_case(**arguments, candidates=candidates, max_queries=10**6)
        searched = worst_case(**arguments, candidates=candidates, max_queries=everything.n_queries // 4)
        assert not searched.exhaustive
        assert searched.n_queries <= everything.n_queries // 4
        found += searched.discrepancy.kendall_tau == everything.discrepancy.kendall_tau
    assert found >= 5


@pytest.mark.parametrize("seed", range(3))
def test_a_model_that_ignores_the_edits_shows_no_more_than_a_new_seed(seed):
    def noisy(predict_proba, x, label, rng):
        """Its noise changes with the text, so a search can always find a bad draw."""
        noise = np.random.default_rng([rng.integers(2**32), zlib.crc32(x.encode())]).normal(size=6)
        return np.arange(6) + 1.5 * noise

    model = planted(seed, sensitivity=0)
    result = worst_case(model, TEXT, xstab.Lime(12), candidates=candidates, max_queries=600, rng=seed)
    assert result.discrepancy.kendall_tau == result.reseed.kendall_tau < 1
    assert not result.beyond_reseed
    assert "does not clearly move" in repr(result)
    # The worst of its 153 draws is below -0.2, and a typical pair of seeds gives 0.45.
    assert worst_case(model, TEXT, noisy, candidates=candidates, rng=seed).discrepancy.kendall_tau > -0.1


@pytest.mark.parametrize("explainer", [None, xstab.Lime(30), xstab.KernelShap(30), xstab.ExactShapley()])
def test_max_queries_caps_what_the_model_is_really_asked(explainer):
    asked = []

    def model(texts):
        asked.extend(texts)
        return planted(0)(texts)

    result = worst_case(model, TEXT, explainer, candidates=candidates, max_edits=3, max_queries=500, rng=0)
    assert 300 < len(asked) == result.n_queries <= 500
    assert 1 <= result.edited.sum() <= 3


def test_a_warm_cache_changes_nothing():
    model = xstab.as_predictor(planted(1))
    first, second = (worst_case(model, TEXT, candidates=candidates, max_queries=700, rng=0) for _ in range(2))
    assert (first.x, first.n_tried) == (second.x, second.n_tried)


def test_a_function_explainer_sees_each_edited_text():
    def by_length(predict_proba, x, label, rng):
        return [len(word) for word in x.split()]

    result = worst_case(planted(0, 0), "w0 w1x w2xx", by_length, candidates={"w0": "w0xxxx", "w1x": ["w1x"]}, rng=0)
    assert result.edits == [("w0", "w0xxxx")]
    assert result.after.values.tolist() == [6, 3, 4]


def test_a_text_gets_typos_by_default():
    weights = {"great": 0.3, "cast": 0.1, "film": 0.05}
    result = worst_case(
        lambda texts: [0.55 + sum(weights.get(word, 0) for word in text.split()) for text in texts],
        "great film cast",
        max_edits=1,
        rng=0,
    )
    ((old, new),) = result.edits
    assert (old, sorted(new)) == ("great", sorted("great"))


def test_a_masked_language_model_suggests_whole_words():
    pytest.importorskip("torch")
    transformers = pytest.importorskip("transformers")
    from tokenizers import Tokenizer, models, pre_tokenizers

    vocabulary = ["[UNK]", "[MASK]", ",", "##s", "wa", "wb", "wc"]
    tokenizer = Tokenizer(models.WordLevel({word: i for i, word in enumerate(vocabulary)}, "[UNK]"))
    tokenizer.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    config = transformers.BertConfig(
        vocab_size=7, hidden_size=4, num_hidden_layers=1, num_attention_heads=1, intermediate_size=4
    )
    pipeline = transformers.pipeline(
        "fill-mask",
        model=transformers.BertForMaskedLM(config),
        tokenizer=transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizer, mask_token="[MASK]"),
    )
    model = planted(0)
    result = worst_case(lambda texts: 0.6 + 0.3 * model(texts), "wa wb", candidates=pipeline, max_edits=1, rng=0)
    assert (result.n_tried, result.exhaustive) == (4, True)
    assert set(result.x.split()) <= {"wa", "wb", "wc"}


@pytest.fixture
def loans():
    rng = np.random.default_rng(0)
    return pd.DataFrame(
        {
            "income": rng.lognormal(10, 0.5, 40),
            "debt": rng.normal(5, 2, 40),
            "age": rng.integers(20, 70, 40),
            "plan": rng.choice(["a", "b"], 40),
        }
    )


def risk(frame):
    return expit(
        3 + np.sin(frame["income"] / 3000) + np.sin(2 * frame["debt"]) - frame["age"] / 50 + (frame["plan"] == "b")
    )


def test_a_row_stays_plausible_and_within_the_level(loans):
    row = loans.iloc[0]
    result = worst_case(risk, row[::-1], background=loans, level=0.3, rng=0)
    numbers = ["income", "debt", "age"]
    assert (abs(result.x[numbers] - row[numbers]) <= 0.3 * loans[numbers].std()).all()
    assert (result.x["plan"], result.x["age"] % 1) == (row["plan"], 0)
    assert result.discrepancy.kendall_tau < 1
    assert result.after.values == pytest.approx(exact(risk, result.x[row.index[::-1]], background=loans).values)
    assert result.edited.tolist() == [result.x[name] != row[name] for name in result.before.features]


def test_a_rows_candidates_are_values_by_column(loans):
    result = worst_case(risk, loans.iloc[0], background=loans, candidates={"plan": ["a", "b"]}, rng=0)
    assert (result.n_tried, sorted(result.edits[0])) == (1, ["plan = a", "plan = b"])


def test_a_regression_must_stay_near_its_prediction():
    background = np.random.default_rng(0).normal(size=(30, 3))
    model = xstab.as_predictor(lambda rows: rows.sum(axis=1), task="regression")
    result = worst_case(model, np.array([0.1, 0.2, 0.3]), background=background, level=0.5, rng=0)
    assert result.n_flipped > 0
    assert result.discrepancy.kendall_tau < 0
    assert abs(result.x.sum() - 0.6) <= 0.26 * background.sum(axis=1).std()


def test_a_wide_row_is_climbed_as_far_as_ten_times_as_many_random_corners():
    rng = np.random.default_rng(0)
    background = rng.normal(size=(2, 16))
    model = xstab.as_predictor(lambda rows: 0.8 + rows.sum(axis=1) / 1000)
    x = background.mean(axis=0) + rng.normal(size=16) / 2

    def additive(predict_proba, row, label, rng):
        return row - background.mean(axis=0)

    spread = background.std(axis=0)
    result = worst_case(model, x, additive, background=background, level=0.4, max_queries=400, rng=0)
    scores = additive(None, x, 1, None)
    # The search keeps within what the rows show, so the corners do too.
    seen = np.vstack([background, x])
    moved = x + 0.4 * spread * rng.choice([-1, 1], (4000, 16))
    corners = moved.clip(seen.min(axis=0), seen.max(axis=0)) - background.mean(axis=0)
    taus = [stats.kendalltau(scores, corner)[0] for corner in corners]
    assert result.discrepancy.kendall_tau == pytest.approx(min(taus))
    assert min(taus) < np.quantile(taus, 0.01)


def test_an_input_is_left_alone_if_every_edit_changes_the_prediction():
    with pytest.warns(xstab.XstabWarning, match="changes the prediction"):
        result = worst_case(
            lambda texts: [0.2 + 0.6 * ("good" in t) for t in texts], "good film", candidates={"good": "bad"}
        )
    assert (result.x, result.edits, result.n_flipped) == ("good film", [], 1)
    assert "unedited" in repr(result)


def test_the_view_shows_both_inputs_as_text():
    result = worst_case(planted(0, 0), "w0 w1", candidates={"w0": ["w0<script>"]}, split=str.split, rng=0)
    page = result._repr_html_()
    assert page.count('class="scored"') == 2
    assert "w0&lt;script&gt;" in page
    assert "<script>" not in page


def test_the_space_counts_and_lists_the_same_sets():
    space = EditSpace(np.array([0, 0, 0, 2, 5, 5]), 2)
    assert space.size == len(set(space)) == 6 + 3 * 1 + 3 * 2 + 1 * 2
    rng = np.random.default_rng(0)
    for start in space:
        assert set(space.neighbours(start, list(range(6)), rng)) | {space.draw(rng)} <= set(space)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"measure": "chance_overlap"}, "measure must be one of"),
        ({"max_edits": 0}, "max_edits must be"),
        ({"max_queries": 100}, "max_queries=100 is too few"),
        ({"level": 0.1}, "Use max_edits instead"),
        ({"candidates": {"W0": ["w0a"]}}, "offers nothing new"),
        ({"candidates": ["w0a"]}, "candidates must be a dict"),
    ],
)
def test_bad_arguments_are_named(options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        worst_case(planted(0), TEXT, **options)


def test_the_prediction_that_must_hold_is_the_one_that_the_model_decides():
    class Strict:
        classes_ = np.array([0, 1])

        def predict_proba(self, texts):
            p = np.array([0.6 + 0.3 * ("good" in text) + 0.05 * ("film" in text) for text in texts])
            return np.c_[1 - p, p]

        def predict(self, texts):
            return (self.predict_proba(texts)[:, 1] > 0.8).astype(int)

    result = worst_case(Strict(), "good film", candidates={"good": ["fine"], "film": ["movie"]})
    assert (result.x, result.n_flipped) == ("good movie", 2)
