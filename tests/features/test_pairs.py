"""Pairs of texts: the forms that they come in, the fixed side, and special tokens."""

import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.compose import make_column_transformer
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

import xstab
from xstab.features import FeatureSpace, NoFeatures, Pairs, Sentences, Words
from xstab.noise import Typos

ROWS = [("capital of Peru", "It is Lima"), ("big city", "not Oslo")]
DICTS = [{"text": first, "text_pair": second} for first, second in ROWS]
TABLE = pd.DataFrame(ROWS, columns=["query", "document"])


def overlap(pairs):
    return [0.6 + 0.1 * ("Lima" in pair["text_pair"]) + 0.1 * ("Peru" in pair["text"]) for pair in pairs]


@pytest.mark.parametrize(
    "inputs",
    [
        DICTS,
        ROWS,
        [list(row) for row in ROWS],
        np.array(ROWS),
        TABLE,
        TABLE.to_dict("list"),
        TABLE.to_dict("records"),
        pd.DataFrame(DICTS)[["text_pair", "text"]].assign(label=[1, 0]),
        pd.DataFrame(DICTS).to_dict("list"),
    ],
    ids=["dicts", "tuples", "lists", "array", "table", "columns", "records", "named, with labels", "named columns"],
)
def test_two_columns_of_texts_are_pairs(inputs):
    space = FeatureSpace()
    assert [space.of(x).original()[0] for x in space.inputs(inputs)] == DICTS


def test_a_polars_table_with_a_null_is_pairs():
    table = pytest.importorskip("polars").DataFrame({"q": ["big city", "a b"], "d": ["not Oslo", None]})
    assert FeatureSpace().inputs(table) == [DICTS[1], {"text": "a b", "text_pair": ""}]


def test_two_columns_of_categories_or_with_a_background_are_rows():
    categories = pd.DataFrame({"city": ["Oslo", "San José"], "plan": ["basic", "gold"]})
    assert FeatureSpace().of(categories[:1]).names == ("city", "plan")
    assert FeatureSpace(TABLE).of(TABLE[:1]).names == ("query", "document")
    assert FeatureSpace(features=Pairs()).of(categories.iloc[0]).names == ("Oslo", "basic")


def test_a_pipeline_gets_the_columns_that_it_was_fitted_on_in_any_order():
    steps = make_column_transformer((CountVectorizer(), "query"), (CountVectorizer(), "document"))
    model = make_pipeline(steps, LogisticRegression()).fit(TABLE, [1, 0])
    first, second = (xstab.explain(model, table[:1], xstab.ExactShapley()) for table in (TABLE, TABLE.iloc[:, ::-1]))
    assert first.prediction == second.prediction == model.predict_proba(TABLE)[0, 1]
    assert dict(first.top(6)) == pytest.approx(dict(second.top(6)))
    assert not xstab.audit(model, TABLE, repeats=2, rng=0).omissions


def test_a_fixed_side_is_never_changed():
    seen = set()

    def model(pairs):
        seen.update(pair["text"] for pair in pairs)
        return overlap(pairs)

    xstab.audit(model, DICTS[0], features=Pairs(fixed="text"), level=0.5, repeats=4, rng=0)
    assert seen == {"capital of Peru"}


def test_a_tuple_is_refused_with_the_remedy_unless_it_is_declared_a_pair():
    for enter in (xstab.explain, xstab.certify, xstab.audit):
        with pytest.raises(TypeError, match=r'"text_pair": second\}, or features=xstab.features.Pairs\(\)'):
            enter(overlap, ROWS[0])
    found = xstab.explain(overlap, ROWS[0], features=Pairs(), rng=0)
    np.testing.assert_allclose(found.values, [0, 0, 0.1, 0, 0, 0.1], atol=1e-12)


def test_one_side_may_be_empty_but_not_both():
    assert FeatureSpace().of({"text": "?", "text_pair": "Lima"}).names == ("Lima",)
    with pytest.raises(NoFeatures):
        FeatureSpace(features=Pairs(fixed="text_pair")).of({"text": "?", "text_pair": "Lima"})


@pytest.mark.parametrize(
    ("x", "message"),
    [
        ("one text", "got one string"),
        ({"text": "a", "text_pair": 3}, "must be a text; got 3"),
        (("a", "b", "c"), "needs two columns"),
        (DICTS, "one pair; got 2"),
    ],
)
def test_what_is_no_pair_is_named(x, message):
    with pytest.raises((TypeError, ValueError), match=message):
        xstab.explain(overlap, x, features=Pairs())


def test_each_side_can_be_cut_into_sentences():
    pytest.importorskip("sentencex")
    pair = {"text": "Who? Where?", "text_pair": "Dr. Lee. In Lima."}
    assert FeatureSpace(features=Sentences()).of(pair).names == ("Who?", "Where?", "Dr. Lee.", "In Lima.")
    features = FeatureSpace(features=Pairs(fixed="text", pieces=Sentences())).of(pair)
    assert features.build(np.array([[False, True]])) == [pair | {"text_pair": "In Lima."}]


def test_an_edited_or_pickled_pair_keeps_its_sides_and_columns():
    features = pickle.loads(pickle.dumps(FeatureSpace().of(TABLE[1:])))
    edited = features.replaced({0: "a tiny", 3: "Rome"})
    assert edited.x == {"text": "a tiny city", "text_pair": "not Rome"}
    assert edited.view().labels == ("query: a tiny", "query: city", "document: not", "document: Rome")
    assert features.differs_from(edited).tolist() == [True, False, False, True]


@pytest.mark.parametrize(
    ("text", "tokens", "words", "rest"),
    [
        ("big [SEP] city", (), ("big", "city"), "[SEP]"),
        ("<s>big</s></s>city</s>", (), ("big", "city"), "<s></s></s></s>"),
        ("big<sep>city EOS EOSIN", ("<sep>", "EOS"), ("big", "city", "EOSIN"), "<sep>EOS"),
    ],
)
def test_special_tokens_are_never_features(text, tokens, words, rest):
    features = Words(text, special_tokens=tokens)
    assert features.names == words
    assert features.build(np.zeros((1, len(words)), bool))[0].replace(" ", "") == rest


def test_special_tokens_get_no_typos():
    assert Typos()(None, "ab [SEP] cd", 1, 0)[1] == "ba [SEP] dc"
