"""Features are followed through a noise that moves them. A model that ignores order then changes nothing."""

import io

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import xstab
from xstab.features import Pairs, Sentences, Superpixels, TimeWindows, Words, feature_space
from xstab.noise import Typos

WEIGHTS = {"good": 0.2, "dull": -0.15, "long": -0.05, "cast": 0.1}
TEXTS = ["good cast but a dull film", "too long and too dull", "the cast was good fun"]
SENTENCES = ["The cast was good.", "It was long.", "The plot was dull, I fear."]


def bag(texts):
    return [0.5 + sum(weight * text.count(word) for word, weight in WEIGHTS.items()) for text in texts]


def shuffle_words(model, x, level, rng):
    return model, " ".join(rng.permutation(x.split()))


def shuffle_sentences(model, x, level, rng):
    return model, " ".join(rng.permutation(SENTENCES))


def occlusion(predict_proba, x, label, rng):
    words = x.split()
    outputs = predict_proba([x, *(" ".join(words[:j] + words[j + 1 :]) for j in range(len(words)))])[:, label]
    return outputs[0] - outputs[1:]


def change(model, inputs, noise, explainer=None, **options):
    report = xstab.audit(model, inputs, explainer or xstab.ExactShapley(), input_noise=noise, level=1, rng=0, **options)
    return report.sources().set_index("source").change["input"]


@pytest.mark.filterwarnings("ignore:.*changed no score")
@pytest.mark.parametrize("explainer", [None, xstab.Lime(n_samples=60), occlusion], ids=["exact", "Lime", "function"])
def test_shuffled_words_keep_their_scores(explainer):
    assert change(bag, TEXTS, shuffle_words, explainer) == pytest.approx(0, abs=1e-9)


@pytest.mark.filterwarnings("ignore:.*changed no score")
def test_shuffled_sentences_keep_their_scores():
    pytest.importorskip("sentencex")
    assert change(bag, [" ".join(SENTENCES)], shuffle_sentences, features=Sentences()) == pytest.approx(0, abs=1e-9)


def test_a_model_that_minds_the_order_moves_by_what_arithmetic_gives():
    def first_counts_double(texts):
        return np.array(bag(texts)) + 0.2 * np.array([text.startswith("good") for text in texts])

    def reverse(model, x, level, rng):
        return model, " ".join(x.split()[::-1])

    # "good cast" scores (0.4, 0.1). Reversed, "good" leads only once "cast" is gone: (0.3, 0).
    assert change(first_counts_double, ["good cast"], reverse) == pytest.approx(np.hypot(0.1, 0.1) / np.hypot(0.4, 0.1))


@settings(max_examples=60, deadline=None, derandomize=True)
@given(st.lists(st.sampled_from(["a", "b", "the", "form", "from", "good"]), min_size=1, max_size=9), st.integers(0, 99))
def test_any_shuffle_is_followed_and_no_typo_is_taken_for_a_move(words, seed):
    clean = Words(" ".join(words))
    rng = np.random.default_rng(seed)
    moved = clean.like(" ".join(rng.permutation(words)))
    mask = rng.random((1, len(words))) < 0.5
    assert moved.names == clean.names
    assert not clean.differs_from(moved).any()
    assert sorted(moved.build(mask)[0].split()) == sorted(clean.build(mask)[0].split())
    misspelt = Typos()(None, clean.x, 0.5, seed)[1]
    assert clean.like(misspelt).names == tuple(misspelt.split()) or sorted(misspelt.split()) == sorted(words)


def test_a_repeated_word_moves_with_its_neighbours():
    moved = Words("the cat sat and the dog ran").like("the dog ran and the cat sat")
    assert moved.build(np.arange(7)[None] > 0) == ["the dog ran and cat sat"]


def test_moves_are_told_from_edits():
    assert Words("a good long film").like("Film a logn great").names == ("a", "great", "logn", "Film")
    assert Words("a good and fine film").like("a fine and nice film").names == ("a", "fine", "and", "nice", "film")


def test_words_are_followed_within_and_across_the_sides_of_a_pair():
    pair = feature_space(features=Pairs()).of({"text": "a cat", "text_pair": "big dogs bark"})
    without_dogs = np.arange(5)[None] != 3
    within = pair.like({"text": "cat a", "text_pair": "dogs bark big"})
    assert within.build(without_dogs) == [{"text": "cat a", "text_pair": "bark big"}]
    swapped = pair.like({"text": "big dogs bark", "text_pair": "a cat"})
    assert swapped.build(without_dogs) == [{"text": "big bark", "text_pair": "a cat"}]


@pytest.mark.parametrize(
    "move", [np.fliplr, np.rot90, lambda image: np.roll(image, (5, -3), (0, 1)), lambda image: image]
)
def test_segments_follow_a_flip_a_turn_or_a_shift(move):
    rng = np.random.default_rng(0)
    image = rng.random((24, 24, 3))
    clean = feature_space(features=Superpixels(segments=np.arange(24)[:, None] // 12 * 3 + np.arange(24) // 8)).of(
        image
    )
    mask = np.array([[True, False, True, True, True, False]])
    noisy = clean.like(move(image) + 0.1 * rng.normal(size=image.shape))
    removed = (noisy.build(mask)[0] == clean.fill).all(axis=-1)
    np.testing.assert_array_equal(removed, move(~mask[0][clean.owners]))


def test_steps_follow_a_shift_in_time():
    windows = np.random.default_rng(0).normal(size=(3, 10, 2))
    clean = feature_space(background=windows, features=TimeWindows("step")).of(windows[0])
    np.testing.assert_array_equal(clean.like(np.roll(windows[0], 2, axis=0)).owners, np.roll(clean.owners, 2, axis=0))


@pytest.mark.parametrize("orientation", range(1, 9))
def test_a_photograph_keeps_its_exif_rotation_and_is_drawn_upright(orientation):
    image_ops = pytest.importorskip("PIL.ImageOps")
    from PIL import Image

    exif = Image.Exif()
    exif[0x0112] = orientation
    file = io.BytesIO()
    Image.fromarray(np.arange(72, dtype=np.uint8).reshape(4, 6, 3)).save(file, "JPEG", exif=exif)
    photograph = Image.open(file)
    upright = image_ops.exif_transpose(photograph)
    features = feature_space(features=Superpixels(segments=np.zeros((4, 6)))).of(photograph)
    np.testing.assert_array_equal(image_ops.exif_transpose(features.original()[0]), upright)
    plain = feature_space(features=Superpixels(segments=np.zeros(upright.size[::-1]))).of(np.asarray(upright))
    assert features.view().picture == plain.view().picture
