"""Texts as features: where the words are, and what is left without them."""

import pickle
import re
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

import xstab
from xstab.features import FeatureSpace, NoFeatures, Words
from xstab.features.protocol import MAX_FEATURES

QUICK = {"input_levels": [1.0], "output_levels": [0.01], "repeats": 2, "rng": 0}
# The audits here run at one fixed level, which need not suit each model.
pytestmark = pytest.mark.filterwarnings("ignore:.*(changed no score|weakest input level flips)")
quick = settings(derandomize=True, max_examples=150, deadline=None, database=None)
awkward = st.text(st.sampled_from("ab3 \n\t.,'好ก😀\u0301\u200d🇳$<"), max_size=20)


def detector(word):
    return lambda texts: [0.6 + 0.3 * (word in text) for text in texts]


def without(text, *positions, **options):
    words = Words(text, **options)
    return words.build(~np.isin(np.arange(len(words.names)), positions)[None])[0]


def assert_words(text, expected, **options):
    """Every entry point sees these words, and gives the last one all the credit if the model reads only it."""
    model, last = detector(expected[-1]), len(expected) - 1
    explanation = xstab.explain(model, text, xstab.ExactShapley(), **options)
    assert list(explanation.features) == expected == [text[start:end] for start, end in explanation.spans]
    np.testing.assert_allclose(explanation.values, [0] * last + [0.3], atol=1e-12)
    assert xstab.certify(model, text, k=1, rng=0, **options).certain == (last,)
    (record,) = xstab.audit(model, [text], xstab.ExactShapley(), **QUICK, **options).records
    assert list(record.features) == expected


@pytest.mark.parametrize("text", ["good", "  good!\n", "好", "😀"])
def test_one_word_gets_the_whole_difference(text):
    word = text.strip(" !\n")
    assert_words(text, [word])
    for explainer in (None, xstab.KernelShap(), xstab.SampleShapley()):
        assert xstab.explain(detector(word), text, explainer, rng=0).values == pytest.approx([0.3])


@pytest.mark.parametrize("text", ["", "?!", " \n\t", "\u200d\u0301"])
def test_no_words_is_an_error_and_skipped_in_an_audit(text):
    for enter in (xstab.explain, xstab.certify, xstab.audit):
        with pytest.raises(ValueError, match="has no words to explain"):
            enter(detector("good"), text)
    report = xstab.audit(detector("good"), [text, "good film", None], xstab.ExactShapley(), **QUICK)
    assert [(omission.position, omission.skipped) for omission in report.omissions] == [(0, True), (2, True)]


def test_a_mask_spares_the_model_the_empty_text():
    def model(texts):
        return [0.6 + 0.3 * ("film" in text) + 0 / len(text) for text in texts]

    assert xstab.explain(model, "fine film", xstab.ExactShapley(), mask="_").values == pytest.approx([0, 0.3])
    assert xstab.certify(model, "fine film", k=1, mask="_", rng=0).certain == (1,)
    assert not xstab.audit(model, "fine film", xstab.ExactShapley(), mask="_", **QUICK).omissions


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("这部电影很好看", [*"这部电影很好看"]),
        ("iPhone很好。", ["iPhone", "很", "好"]),
        ("すごいゲーム", ["す", "ご", "い", "ゲ", "ー", "ム"]),
        ("ดีมาก", ["ดี", "ม", "า", "ก"]),
        ("ꆈꌠꉙ", [*"ꆈꌠꉙ"]),
        ("영화 좋아요", ["영화", "좋아요"]),
    ],
)
def test_scripts_without_spaces_split_by_character(text, expected):
    assert_words(text, expected)


@pytest.mark.parametrize(
    "split",
    [
        lambda text: ["这部", "电影", "很", "好看"],
        lambda text: [(0, 2), (2, 4), (4, 5), (5, 7)],
        "(这部|电影)|好看|.",
        re.compile("很|.."),
    ],
)
def test_the_users_own_splitter(split):
    assert_words("这部电影很好看", ["这部", "电影", "很", "好看"], split=split)


@pytest.mark.parametrize(
    "split", [lambda t: t.lower().split(), lambda t: ["Go", "##od"], lambda t: [(0, 4), (2, 6)], lambda t: [(0, 99)]]
)
def test_a_splitter_must_give_pieces_of_the_text_in_order(split):
    with pytest.raises(ValueError, match="exact pieces of the text"):
        Words("Good film", split)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("हिन्दी फिल्म", ["हिन्दी", "फिल्म"]),
        ("un cafe\u0301", ["un", "cafe\u0301"]),
        ("فِيلْم می\u200cخواهم", ["فِيلْم", "می\u200cخواهم"]),
        ("don't pay $3.50,\r\n<b>ever</i>", ["don't", "pay", "3.50", "b", "ever", "i"]),
        ("ok👍🏽🇳🇴🇵🇪 👩\u200d👩\u200d👧❤️", ["ok", "👍🏽", "🇳🇴", "🇵🇪", "👩\u200d👩\u200d👧", "❤️"]),
    ],
)
def test_marks_stay_with_their_letters(text, expected):
    assert_words(text, expected)


@quick
@given(st.text() | awkward, st.sampled_from([None, str.split, list, r"\S+ ?"]), st.sampled_from([None, "[M]"]))
def test_keeping_every_word_rebuilds_the_text(text, split, mask):
    assert without(text + "x" + text, split=split, mask=mask) == text + "x" + text


@quick
@given(st.lists(st.tuples(st.sampled_from(["ab", "7", "好", "😀"]), st.booleans()), min_size=1), st.data())
def test_deleting_leaves_exactly_the_kept_words(pairs, data):
    text = "".join(word + data.draw(st.sampled_from(["", " ", ", ", "\n", "-"])) for word, _ in pairs)
    words = Words(text)
    keep = np.array([kept for _, kept in pairs])[: len(words.names)]
    assert Words(words.build(keep[None])[0] + " end").names == (*np.array(words.names)[keep], "end")


@pytest.mark.parametrize(
    ("text", "positions", "expected"),
    [
        ("a good film", [0], "good film"),
        ("a good film", [1], "a film"),
        ("a good film", [2], "a good"),
        ("a good film", [0, 1, 2], ""),
        ("good, not good!", [0], ", not good!"),
        ("one\ntwo\nthree", [1], "one\n\nthree"),
        ("good😀film", [1], "good film"),
        ("很好看", [1], "很看"),
    ],
)
def test_a_deleted_word_takes_its_space_along(text, positions, expected):
    assert without(text, *positions) == expected


@pytest.mark.parametrize(
    ("text", "split", "expected"),
    [("ok !?", r"\w+|\S", ["ok", "UNK", "UNK"]), ("很好看", None, ["很", "UNK", "UNK"])],
)
def test_masks_stay_apart(text, split, expected):
    for run in (
        lambda model, **options: xstab.explain(model, text, xstab.ExactShapley(), **options),
        lambda model, **options: xstab.certify(model, text, k=1, rng=0, **options),
        lambda model, **options: xstab.audit(model, text, xstab.ExactShapley(), **QUICK, **options),
    ):
        seen = []

        def model(texts, seen=seen):
            seen.extend(texts)
            return detector(expected[0])(texts)

        run(model, split=split, mask="UNK")
        assert expected in [sent.split() for sent in seen]
        assert all(piece == "UNK" for sent in seen for piece in sent.split() if "UNK" in piece)


def test_a_perturbed_text_must_keep_its_words_in_position():
    assert Words("a good film").like("the great movie").names == ("the", "great", "movie")
    with pytest.raises(ValueError, match="turned 3 words into 2"):
        Words("a good film").like("good film")
    with pytest.raises(NoFeatures):
        Words("a").like("...")


def test_features_pickle():
    words = pickle.loads(pickle.dumps(FeatureSpace(None, str.split, "_").of("a, b")))
    assert words.build(np.array([[False, True]])) == ["_ b"]


@pytest.mark.parametrize("enter", [xstab.explain, xstab.certify, xstab.audit])
def test_too_many_features_are_refused_before_large_allocations(enter):
    assert len(FeatureSpace().of("a " * MAX_FEATURES).names) == MAX_FEATURES
    with pytest.raises(ValueError, match=r"5,001 features .* limit is 5,000"):
        enter(detector("a"), "a " * (MAX_FEATURES + 1))
    background = np.broadcast_to(0.0, (1000, 20_000))
    tracemalloc.start()
    try:
        with pytest.raises(ValueError, match="20,000 features"):
            enter(len, background[0], background=background)
        assert tracemalloc.get_traced_memory()[1] < background.nbytes / 10
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("enter", [xstab.explain, xstab.certify, xstab.audit])
@pytest.mark.parametrize("split", [None, str.split, r"\w+"])
def test_five_million_words_are_refused_without_reading_them(enter, split):
    text = "word " * 5_000_000
    tracemalloc.start()
    try:
        for x in (text, {"text": "a", "text_pair": text}):
            with pytest.raises(ValueError, match="limit is 5,000"):
                enter(detector("a"), x, split=split)
        assert tracemalloc.get_traced_memory()[1] < len(text) / 2
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("fitted_on", ["series", "frame"])
def test_a_pipeline_that_uses_str_takes_texts_or_a_table_of_one_column(fitted_on):
    table = pd.DataFrame({"text": ["GOOD film", "bad film", "good fun", "BAD plot"]}, index=[7, 8, 9, 10])
    given = table if fitted_on == "frame" else table["text"]
    lower = FunctionTransformer(lambda texts: (texts["text"] if fitted_on == "frame" else texts).str.lower())
    model = make_pipeline(lower, CountVectorizer(lowercase=False), LogisticRegression()).fit(given, [1, 0, 1, 0])

    def plain(texts):
        return model[1:].predict_proba([text.lower() for text in texts])

    expected = xstab.explain(plain, "GOOD film", xstab.ExactShapley()).values
    for x in ("GOOD film", table[:1], table.iloc[0]):
        np.testing.assert_allclose(xstab.explain(model, x, xstab.ExactShapley()).values, expected)
    record = xstab.audit(model, table[["text"]], xstab.ExactShapley(), **QUICK).records[0]
    assert (record.name, record.features) == ("7", ("GOOD", "film"))
    np.testing.assert_allclose(record.clean[0, 0], expected)
