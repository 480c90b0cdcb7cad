"""Where sentences end."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import xstab
from xstab.features import FeatureSpace, NoFeatures, Sentences

pytest.importorskip("sentencex")
FULL_LINE = "This line of an e-mail was filled up to the margin, and so names"


def cut(text, **options):
    return FeatureSpace(features=Sentences(**options)).of(text)


@pytest.mark.parametrize(
    "marked",
    [
        "Dr. Lee left Washington, D.C. on Jan. 5.| He paid $3.50, e.g. for tea.| J. K. Rowling came.",
        "No. 5 is best.| The U.S. Army came at 5 p.m.| It rained.",
        'He said "Stop."| What?!| See www.example.com.',
        "it was good .| but not great .",
        "Title|\nThe first line\ngoes on here.| Next one|\n\nnew paragraph",
        f"{FULL_LINE}\r\nAnna on the next.|\r\n\r\nBye",
        f"{FULL_LINE * 3}|\nNew paragraph.",
        "good film|\nbad seats|\u2028late start",
        "Notes:|\n- an item|\n- another|\n1. First thing.|\n2. Second thing",
        "这部电影很好看。|我很喜欢！|你呢？|好",
        "これはペンです。|「はい。」|そうです。",
        "यह अच्छा है।| मुझे पसंद है।",
        "هذا جيد.| هل تحب؟| نعم",
        "เด็ก ๆ ชอบมาก| ฉันก็ชอบ",
    ],
)
def test_sentences_end_at_the_marks(marked):
    assert cut(marked.replace("|", "")).names == tuple(part.strip() for part in marked.split("|"))


def test_another_language_has_its_own_abbreviations():
    assert cut("Das ist z.B. gut. Am 3. Mai kam er.", language="de").names == ("Das ist z.B. gut.", "Am 3. Mai kam er.")
    with pytest.raises(ValueError, match='a code such as "en"'):
        Sentences(language="German")


def test_a_rule_or_a_special_token_is_no_sentence():
    assert cut("One.\n\n* * *\n\nTwo [SEP] Three.").names == ("One.", "Two", "Three.")
    with pytest.raises(NoFeatures):
        cut("...")


@settings(derandomize=True, max_examples=200, deadline=None, database=None)
@given(st.text() | st.text(st.sampled_from('Aa1 .!"\n\r好。ก\ud800\x85\u200b'), max_size=30))
def test_keeping_every_sentence_rebuilds_the_text(text):
    features = cut(f"{text} end {text}")
    assert features.build(np.ones((1, len(features.names)), bool)) == [f"{text} end {text}"]


def test_words_are_summed_into_their_sentences_in_a_discrepancy():
    def model(texts):
        return [0.6 + 0.2 * ("good" in text) + 0.1 * ("fun" in text) - 0.05 * ("long" in text) for text in texts]

    text = "A good fun film. Too long."
    words, sentences = (xstab.explain(model, text, features=features, rng=0) for features in (None, Sentences()))
    np.testing.assert_allclose(sentences.values, [0.3, -0.05])
    assert xstab.discrepancy(words, sentences).relative_l2 == pytest.approx(0, abs=1e-9)


@pytest.mark.parametrize("enter", [xstab.explain, xstab.certify, xstab.audit])
def test_the_name_of_a_unit_is_no_pattern(enter):
    with pytest.raises(ValueError, match=r"features=xstab.features.Sentences\(\)"):
        enter(len, "Two sentences. Here.", split="sentences")


def test_too_much_text_is_refused():
    with pytest.raises(ValueError, match=r"5,001 features \(sentences\)"):
        cut("Go on. " * 6000)
    with pytest.raises(ValueError, match="characters, and the limit is 1,000,000"):
        cut("word " * 5_000_000)
