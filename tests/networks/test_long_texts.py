"""Texts beyond a model's window, against the same model on the part that it reads."""

import numpy as np
import pytest

pytest.importorskip("torch")
pytest.importorskip("transformers")

from tiny_transformers import POSITIONS, tiny_language_model, tiny_model, tiny_tokenizer

import xstab
from xstab.models import PromptClassifier

pytestmark = pytest.mark.filterwarnings("ignore:A text is longer")
TEXT = "not a good film but very dull"


def classifier(**options):
    return xstab.as_predictor(tiny_model(), tiny_tokenizer(**options))


def prompted():
    template = "a " * (POSITIONS - 4) + "{text} is"
    return PromptClassifier(tiny_language_model("gpt2"), tiny_tokenizer("gpt2"), template, ["good", "bad"])


@pytest.mark.parametrize(
    ("make", "x", "read", "unread"),
    [
        (lambda: classifier(model_max_length=6), TEXT, "not a good film", (4, 5, 6)),
        (lambda: classifier(model_max_length=5, truncation_side="left"), TEXT, "but very dull", (0, 1, 2, 3)),
        (prompted, TEXT, "not a good", (3, 4, 5, 6)),
        (
            lambda: classifier(model_max_length=7),
            {"text": TEXT, "text_pair": "the bad plot"},
            {"text": "not a", "text_pair": "the bad"},
            (2, 3, 4, 5, 6, 9),
        ),
    ],
)
@pytest.mark.parametrize("explainer", [None, xstab.Lime(40)])
def test_unread_words_score_zero_and_the_result_says_which(make, x, read, unread, explainer):
    model = make()
    whole, part = (xstab.explain(model, one, explainer, rng=0) for one in (x, read))
    assert (whole.unread, part.unread) == (unread, ())
    assert not whole.values[list(unread)].any()
    np.testing.assert_allclose(np.delete(whole.values, unread), part.values, atol=1e-6)
    assert whole.prediction == pytest.approx(model([x])[0, whole.label], abs=1e-6)
    assert f"holds {len(part.values)} of the {len(whole.values)} features" in repr(whole)


def test_each_text_of_a_batch_says_it_for_itself():
    explanations = xstab.explain_all(classifier(model_max_length=5), [TEXT, "dull", "the plot is bad"], rng=0)
    assert [explanations[i].unread for i in range(3)] == [(3, 4, 5, 6), (), (3,)]


def test_every_analysis_takes_a_long_text():
    model = classifier(model_max_length=5, truncation_side="left")
    explanation = xstab.explain(model, TEXT)
    top = explanation.values.argmax()
    assert explanation.values[top] > 0
    assert xstab.certify(model, TEXT, k=1, rng=0).certain == (top,)
    read = xstab.explain(model, "but very dull")
    long, short = (xstab.faithfulness(model, *pair, rng=0) for pair in [(TEXT, explanation), ("but very dull", read)])
    assert long.aopc == pytest.approx(short.aopc, abs=1e-6)
    lengths = xstab.explain(model, TEXT, lambda _, text, label, rng: [len(word) for word in text.split()])
    assert lengths.values.tolist() == [0, 0, 0, 0, 3, 4, 4]
