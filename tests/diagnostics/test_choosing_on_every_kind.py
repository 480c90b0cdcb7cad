"""`faithfulness` and `worst_case` on each kind of features, with models whose true scores are known."""

from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest

import xstab
from xstab.features import Groups, Sentences, Superpixels

WEIGHTS = {"great": 0.12, "warm": 0.08, "cast": 0.04, "slow": -0.03}
BACKGROUND = pd.DataFrame(np.random.default_rng(0).normal(size=(12, 4)), columns=list("abcd"))
ROW = BACKGROUND.mean() + np.array([0.1, 0.12, 0.26, 0.18])
IMAGE = np.repeat([[0.50, 0.52], [0.54, 0.56]], 2, axis=1).repeat(2, axis=0)
QUARTERS = Superpixels(segments=np.repeat([[0, 1], [2, 3]], 2, axis=1).repeat(2, axis=0), fill=0)


def of_texts(texts):
    return [0.55 + sum(weight * text.count(word) for word, weight in WEIGHTS.items()) for text in texts]


def of_pairs(pairs):
    return of_texts([f"{pair['text']} {pair['text_pair']}" for pair in pairs])


def of_rows(rows):
    return 0.7 + rows.sum(axis=1) / 50


def of_images(images):
    return 0.3 + images.mean(axis=(1, 2))


class Kind(NamedTuple):
    model: object
    x: object
    cut: dict
    edits: dict


PRICES = xstab.as_predictor(lambda rows: 1000 * rows.sum(axis=1), task="regression")
SYNONYM = {"candidates": {"great": ["superb"]}}
KINDS = {
    "words": Kind(of_texts, "great warm cast, slow", {}, SYNONYM),
    "masked words": Kind(of_texts, "great warm cast, slow", {"mask": "UNK"}, {}),
    "pair": Kind(of_pairs, {"text": "warm cast", "text_pair": "slow, great"}, {}, SYNONYM),
    "pair with typos": Kind(of_pairs, {"text": "warm cast", "text_pair": "slow, great"}, {}, {"max_edits": 1}),
    "sentences": Kind(of_texts, "A great film. It is warm. The cast sings.", {"features": Sentences()}, SYNONYM),
    "columns": Kind(of_rows, ROW[::-1], {"background": BACKGROUND}, {"level": 0.1}),
    "groups": Kind(
        of_rows, ROW[::-1], {"background": BACKGROUND, "features": Groups({"ab": ["a", "b"]})}, {"level": 0.1}
    ),
    "regression": Kind(PRICES, ROW, {"background": BACKGROUND}, {"level": 0.1}),
    "image": Kind(of_images, IMAGE, {"features": QUARTERS}, {"level": 0.3}),
}
on_every_kind = pytest.mark.parametrize("kind", KINDS.values(), ids=KINDS)


def exact(kind, x):
    return xstab.explain(kind.model, x, xstab.ExactShapley(), **kind.cut)


@on_every_kind
def test_the_true_scores_are_perfect_and_their_opposites_worst(kind):
    explanation = exact(kind, kind.x)
    result = xstab.faithfulness(kind.model, kind.x, explanation, k=1, rng=0, **kind.cut)
    assert result.normalized_aopc == pytest.approx(1)
    assert result.comprehensiveness == pytest.approx(explanation.values.max())
    assert result.infidelity == pytest.approx(0, abs=1e-12)
    opposite = xstab.faithfulness(kind.model, kind.x, -explanation.values, rng=0, **kind.cut)
    assert opposite.normalized_aopc == pytest.approx(0, abs=1e-9)


@on_every_kind
def test_the_worst_input_really_has_the_scores_that_are_reported(kind):
    result = xstab.worst_case(kind.model, kind.x, xstab.ExactShapley(), rng=0, **kind.cut, **kind.edits)
    assert result.exhaustive
    assert result.discrepancy.kendall_tau < 0.5
    assert result.before.values == pytest.approx(exact(kind, kind.x).values)
    assert sorted(result.after.values) == pytest.approx(sorted(exact(kind, result.x).values))
    # The models are additive, so an edit moves the score of its own feature and no other.
    assert (~np.isclose(result.before.values, result.after.values)).tolist() == result.edited.tolist()
    assert "new seed alone" in repr(result)
    assert "edited to" in result._repr_html_()


def test_a_word_is_replaced_inside_its_sentence():
    kind = KINDS["sentences"]
    result = xstab.worst_case(kind.model, kind.x, **kind.cut, **kind.edits)
    assert result.x == "A superb film. It is warm. The cast sings."
    assert "Edit: great → superb." in repr(result)


def test_an_explanation_of_other_features_is_refused_with_the_remedy():
    kind = KINDS["groups"]
    with pytest.raises(ValueError, match="features= and split= that the explanation was made with"):
        xstab.faithfulness(kind.model, kind.x, exact(kind, kind.x), background=BACKGROUND)
