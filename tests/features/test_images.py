"""Images: their forms, their segments, and noise on their pixels."""

import numpy as np
import pytest
from PIL import Image, ImageOps

import xstab
from xstab.features import FeatureSpace, Superpixels
from xstab.noise import PixelNoise

pytest.importorskip("skimage")
HALVES = np.repeat([[0] * 12 + [1] * 12], 16, axis=0)
NOISY = np.random.default_rng(0).integers(0, 256, (16, 24, 3), np.uint8)


def red_disc(side=48):
    rows, columns = np.indices((side, side)) / side
    disc = np.hypot(rows - 0.3, columns - 0.7) < 0.17
    return np.where(disc[..., None], (220, 20, 20), (40, 90, 160)).astype(np.uint8), disc


def redness(images):
    return [0.5 + 2 * np.mean(np.asarray(image)[..., 0] > 200) for image in images]


@pytest.mark.parametrize("side", [48, 600])
def test_the_segments_follow_the_object_and_the_scores_find_it(side):
    image, disc = red_disc(side)
    features = Superpixels(9)
    explanation = xstab.explain(redness, image, xstab.KernelShap(60), features=features, rng=0)
    found = explanation.values[features.segments_of(image)] > 1e-3
    assert (found == disc).mean() > 0.99
    assert explanation.values.sum() == pytest.approx(2 * disc.mean())


@pytest.mark.parametrize(
    "image",
    [NOISY, NOISY / 255, (NOISY / 50 - 2).astype("float32").transpose(2, 0, 1), NOISY[..., 0], NOISY[..., :1]],
    ids=["bytes", "floats", "channels first", "grey", "one channel"],
)
def test_an_array_keeps_its_shape_and_dtype_and_a_removed_segment_takes_the_mean_colour(image):
    features = FeatureSpace(features=Superpixels(segments=HALVES)).of(image)
    (built,) = features.build(np.array([[True, False]]))
    assert (built.shape, built.dtype) == (image.shape, image.dtype)
    if image.shape[0] == 3:
        built, image = built.transpose(1, 2, 0), image.transpose(1, 2, 0)
    np.testing.assert_array_equal(built[:, :12], image[:, :12])
    assert np.abs(built[:, 12:] - image.mean((0, 1))).max() <= (0.5 if image.dtype == np.uint8 else 1e-5)


@pytest.mark.parametrize(("mode", "sent"), [("L", "L"), ("RGBA", "RGBA"), ("P", "RGB"), ("1", "L"), ("CMYK", "RGB")])
def test_a_pil_image_keeps_its_colours_in_any_mode(mode, sent):
    image = Image.fromarray(NOISY).convert(mode)
    (whole,) = FeatureSpace().of(image).original()
    assert whole.mode == sent
    np.testing.assert_array_equal(whole.convert("RGB"), image.convert("RGB"))


def test_a_model_can_turn_a_photograph_upright(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(NOISY).save(tmp_path / "photo.jpg", exif=exif)
    with Image.open(tmp_path / "photo.jpg") as photo:
        (whole,) = FeatureSpace().of(photo).original()
        np.testing.assert_array_equal(ImageOps.exif_transpose(whole), ImageOps.exif_transpose(photo))


def test_fill_is_a_colour_on_the_images_scale():
    features = FeatureSpace(features=Superpixels(segments=HALVES, fill=(1, 2, 3))).of(NOISY)
    assert (features.build(np.array([[False, False]])) == (1, 2, 3)).all()


@pytest.mark.parametrize(
    ("x", "options", "message"),
    [
        (NOISY, {"features": Superpixels(fill=0.5)}, "fill must be whole, from 0 to 255"),
        (NOISY, {"features": Superpixels(fill=(0, 0))}, "2 numbers, but the image has 3 channels"),
        (NOISY, {"features": Superpixels(segments=HALVES.T)}, "one label for each"),
        (NOISY, {"background": np.eye(3)}, r"Superpixels\(fill=...\)"),
        (np.full((8, 8, 3), np.nan), {}, "NaN or infinite"),
        (np.zeros((2, 8, 8, 3)), {}, "one image; got 2"),
        (np.zeros((8, 8, 8)), {}, "no axis of 1, 3 or 4 channels"),
        ("photo.jpg", {"features": Superpixels()}, "PIL.Image.open"),
    ],
)
def test_a_bad_image_names_the_remedy(x, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        xstab.explain(redness, x, **options)


def test_a_stack_of_grey_images_must_be_declared():
    stack = np.zeros((5, 8, 8))
    assert len(FeatureSpace(features=Superpixels()).inputs(stack)) == 5
    with pytest.raises(ValueError, match="For grey images pass features="):
        xstab.audit(redness, stack)


def test_the_segments_and_their_fill_stay_fixed_under_noise():
    features = FeatureSpace().of(red_disc()[0])
    noisy = features.like(PixelNoise()(None, features.x, 0.3, 0)[1])
    masks = np.arange(len(features.names))[None] % 2 == 0
    removed = ~masks[0][features.owners]
    assert features.differs_from(noisy).all()
    np.testing.assert_array_equal(noisy.build(masks)[0][removed], features.build(masks)[0][removed])
    np.testing.assert_array_equal(noisy.build(masks)[0][~removed], noisy.x[~removed])


@pytest.mark.parametrize("scale", [np.uint8(1), np.float32(1 / 255)])
@pytest.mark.parametrize("level", [0.004, 0.05])
def test_pixel_noise_is_unbiased_and_has_the_size_of_its_level(scale, level):
    image = np.full((100, 100, 3), 100, np.uint8)
    image[0, :2] = [[0], [200]]
    noisy = PixelNoise()(None, image * scale, level, 0)[1]
    assert noisy.dtype == scale.dtype
    change = noisy[1:] / scale - 100.0
    assert change.mean() == pytest.approx(0, abs=5 * level)
    assert change.std() == pytest.approx(200 * level, rel=0.02, abs=0.11)


def test_pixel_noise_leaves_an_opaque_alpha_and_the_users_image_alone():
    image = np.dstack([NOISY // 2, np.full((16, 24), 255, np.uint8)])
    noisy = PixelNoise()(None, image, 0.5, 0)[1]
    assert (noisy[..., 3] == 255).all()
    assert noisy[..., :3].max() == 127
    np.testing.assert_array_equal(image[..., :3], NOISY // 2)


def test_a_users_noise_may_return_doubles():
    features = FeatureSpace(features=Superpixels(segments=HALVES)).of(Image.fromarray(NOISY))
    np.testing.assert_array_equal(features.like(NOISY + 9.8).x, np.minimum(NOISY + 10.0, 255))


def test_an_edit_brightens_one_segment():
    features = FeatureSpace(features=Superpixels(segments=HALVES)).of(NOISY)
    assert PixelNoise().neighbours(features, 0.2) == [[-51, 51]] * 2
    edited = features.replaced({1: 51})
    assert features.differs_from(edited).tolist() == [False, True]
    np.testing.assert_array_equal(edited.x[:, 12:], np.minimum(NOISY[:, 12:] + 51.0, 255))


@pytest.mark.parametrize("explainer", [None, xstab.Lime(40)])
def test_batches_are_bounded_in_bytes(explainer):
    image = np.random.default_rng(0).random((400, 400, 3))
    sizes = []

    def model(images):
        sizes.append(images.nbytes)
        return 0.25 + images[:, ::80, 0, 0].prod(axis=1)

    stripes = Superpixels(segments=np.indices((400, 400))[0] // 80)
    xstab.explain(model, image, explainer, features=stripes, rng=0)
    assert sum(sizes) > 2**26 >= 2 * max(sizes)
