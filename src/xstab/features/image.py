"""Images: segments as features, removed by painting them over."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from copy import copy
from numbers import Real
from typing import TYPE_CHECKING, TypeGuard

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from xstab._utils.checks import is_from, one_of, real_number, require, whole_number
from xstab._utils.seeds import Rng
from xstab._utils.types import Input, Model
from xstab.display.views import ImageView
from xstab.features.following import moved_like
from xstab.features.input_noise import InputNoise, percent
from xstab.features.protocol import (
    Features,
    Kind,
    Options,
    check_size,
)
from xstab.models.batches import Batch

if TYPE_CHECKING:
    from PIL.Image import Image

# Grey, RGB and RGBA.
_CHANNEL_COUNTS = (1, 3, 4)
# PIL's modes whose numbers are brightnesses. A palette's indices, for one, cannot be averaged.
_PLAIN_MODES = ("L", "RGB", "RGBA", "I", "I;16", "F")
_GREY_MODES = ("1", "LA")
_WHITE = 255
_ORIENTATION_TAG = 0x0112
_UPRIGHT = 1


def is_pil(x: object) -> TypeGuard[Image]:
    return is_from(x, "PIL")


def pixels_of(x: Input) -> np.ndarray:
    """A copy of the image as an array of numbers, with its axes as they are."""
    if is_pil(x) and x.mode not in _PLAIN_MODES:
        x = x.convert("L" if x.mode in _GREY_MODES else "RGB")
    pixels = np.array(x.detach().cpu().numpy() if hasattr(x, "detach") else x)
    if pixels.ndim not in (2, 3) or pixels.dtype.kind not in "biuf" or not pixels.size:
        raise TypeError(
            "An image is a PIL image, or an array of numbers with a height, a width and perhaps channels; got a "
            f"{type(x).__name__} of shape {pixels.shape}. Open a file with PIL.Image.open; pass many images to audit."
        )
    if pixels.dtype.kind == "f" and not np.isfinite(pixels).all():
        raise ValueError("The image holds NaN or infinite pixels. Fill them in first, as with numpy.nan_to_num.")
    return pixels.astype(np.uint8) if pixels.dtype == bool else pixels


def in_form_of(image: Input, pixels: np.ndarray) -> Input:
    """The pixels as a PIL image if `image` is one, and else as they are."""
    if not is_pil(image):
        return pixels
    from PIL import Image

    result = Image.fromarray(pixels)
    # A model may turn a photograph upright by its EXIF data, as transformers' pipelines do.
    if (orientation := _orientation(image)) != _UPRIGHT:
        exif = Image.Exif()
        exif[_ORIENTATION_TAG] = orientation
        result.info["exif"] = exif.tobytes()
    return result


def _orientation(image: Input) -> int:
    return image.getexif().get(_ORIENTATION_TAG, _UPRIGHT) if is_pil(image) else _UPRIGHT


def _upright(values: np.ndarray, orientation: int) -> np.ndarray:
    """Values by (row, column) as a viewer shows them, for EXIF's orientations 1 to 8."""
    turned = values.swapaxes(0, 1) if orientation in (5, 6, 7, 8) else values
    axes = {2: (1,), 3: (0, 1), 4: (0,), 6: (1,), 7: (0, 1), 8: (0,)}.get(orientation, ())
    return np.ascontiguousarray(np.flip(turned, axes))


def in_dtype(values: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """The nearest values that `dtype` can hold."""
    if dtype.kind == "f" or values.dtype == dtype:
        return values.astype(dtype, copy=False)
    limits = np.iinfo(dtype)
    return values.round().clip(limits.min, limits.max).astype(dtype)


def likely_channel_axis(shape: tuple[int, ...]) -> int | None:
    """The last axis if it is short enough to be the colours, else the first if that is."""
    return next((axis for axis in (-1, 0) if len(shape) == 3 and shape[axis] in _CHANNEL_COUNTS), None)


def channels_last(pixels: np.ndarray, channel_axis: int | None) -> np.ndarray:
    """The pixels by (row, column, channel), without a copy."""
    return pixels[..., None] if channel_axis is None else np.moveaxis(pixels, channel_axis, -1)


def as_rgb(colours: np.ndarray) -> np.ndarray:
    """Pixels by (row, column, channel) on any scale, as bytes of red, green and blue."""
    has_colours = colours.shape[-1] in (3, 4)
    rgb = colours[..., :3] if has_colours else colours.mean(axis=-1, keepdims=True).repeat(3, axis=-1)
    if rgb.dtype == np.uint8:
        return np.ascontiguousarray(rgb)
    raised = rgb.astype(float) - rgb.min()
    return np.ascontiguousarray((raised * _WHITE / (raised.max() or 1)).round(), np.uint8)


class PixelNoise(InputNoise):
    """Input noise for images. The level is a standard deviation as a share of the image's range, 2% by default.

    Each pixel and channel gets independent normal noise. The image keeps its form, its dtype and its range, and a
    constant channel, such as an opaque image's alpha, stays as it is.

    Examples
    --------
    >>> image = np.arange(256, dtype=np.uint8).reshape(16, 16)
    >>> noisy = PixelNoise()(None, image, 0.02, 0)[1]
    >>> round(np.std(noisy - image.astype(float)))
    5
    """

    level_range = (1e-3, 1.0)

    def __init__(self) -> None:
        """It has no settings."""

    def __repr__(self) -> str:
        return "PixelNoise()"

    def __call__(self, model: Model, x: Input, level: float, rng: Rng) -> tuple[Model, Input]:
        """The model as it is, and the image with one draw of the noise."""
        real_number("The level of PixelNoise", level)
        generator = np.random.default_rng(rng)
        pixels = pixels_of(x)
        colours = channels_last(pixels, likely_channel_axis(pixels.shape))
        channels = _varying_channels(colours)
        low, high = _range(channels)
        for channel in channels:
            noisy = channel + level * (high - low) * generator.standard_normal(channel.shape)
            if pixels.dtype.kind != "f":
                noisy = np.floor(noisy + generator.random(channel.shape))  # Plain rounding would undo a small level.
            channel[...] = noisy.clip(low, high)
        return model, in_form_of(x, pixels)

    def neighbours(self, features: Features, level: float, model: Model = None) -> list[list[object]]:
        """For each segment, the two changes of its brightness by `level` of the image's range."""
        pixels = pixels_of(features.x)
        low, high = _range(_varying_channels(channels_last(pixels, likely_channel_axis(pixels.shape))))
        shift = level * (high - low)
        return [[-shift, shift] if shift else [] for _ in features.names]

    def default_level(self, model: Model) -> float:
        """Five steps of 255: the grain of a photograph in poor light."""
        return 0.02

    def describe(self, level: float, model: Model = None) -> str:
        """The level in words."""
        return f"pixel noise of {percent(level)} of the image's range"

    def fingerprint(self) -> object:
        """Everything that decides the draws."""
        return ("PixelNoise",)


def _varying_channels(colours: np.ndarray) -> list[np.ndarray]:
    """Views, through which the image can be written."""
    return [channel for channel in np.moveaxis(colours, -1, 0) if channel.min() < channel.max()]


def _range(channels: list[np.ndarray]) -> tuple[float, float]:
    low = min((float(channel.min()) for channel in channels), default=0.0)
    high = max((float(channel.max()) for channel in channels), default=0.0)
    return low, high


class Segments(Features):
    """An image whose pixels each belong to one of the `segments`, which are numbered from 0."""

    def __init__(self, image: Input, segments: np.ndarray, channel_axis: int | None, fill: np.ndarray | None) -> None:
        self.pixels = pixels_of(image)
        self.segments = segments
        self.names = segment_names(segments)
        self._given = image
        self._channel_axis = channel_axis
        colour = _fill_for(self._colours, fill)
        #: The colour of a removed segment, shaped to go with `pixels`.
        self.fill = colour[:, None, None] if channel_axis == 0 else colour

    @property
    def x(self) -> Input:
        return in_form_of(self._given, self.pixels.copy())

    @property
    def owners(self) -> np.ndarray:
        return self.segments

    @property
    def cells_per_input(self) -> int:
        return max(1, self.pixels.nbytes // np.dtype(float).itemsize)

    def view(self) -> ImageView:
        rgb, segments = (_upright(part, _orientation(self._given)) for part in (as_rgb(self._colours), self.segments))
        return ImageView.of(self.names, rgb, segments)

    def default_noise(self, others: Sequence[Features]) -> InputNoise:
        return PixelNoise()

    def build(self, masks: np.ndarray) -> Batch:
        images = np.where(self._by_pixel(masks), self.pixels, self.fill)
        return [in_form_of(self._given, image) for image in images] if is_pil(self._given) else images

    def like(self, x: Input) -> Segments:
        """The same segments and fill in a perturbed image. They follow a flip or a shift."""
        other = self._holding(x)
        other.segments = moved_like(self.segments, self._colours, other._colours)
        return other

    def _holding(self, x: Input) -> Segments:
        pixels = pixels_of(x)
        if pixels.shape != self.pixels.shape:
            raise ValueError(
                f"input_noise turned an image of shape {self.pixels.shape} into one of {pixels.shape}. "
                "It must keep the shape."
            )
        other = copy(self)
        # The model gets the dtype that it was given, although NumPy's noise makes doubles of everything.
        other.pixels = in_dtype(pixels, self.pixels.dtype)
        return other

    def replaced(self, edits: Mapping[int, object]) -> Segments:
        """A segment's new content is a number to add to its pixels, which stay within the image's range."""
        shifts = np.zeros(len(self.names))
        for j, shift in edits.items():
            if not isinstance(shift, Real):
                raise TypeError(f"An edit of a segment is a number to add to its pixels; got {shift!r}.")
            shifts[j] = shift
        shifted = self.pixels + self._by_pixel(shifts[None])[0]
        return self._holding(shifted.clip(self.pixels.min(), self.pixels.max()))

    def differs_from(self, other: Features) -> np.ndarray:
        changed = channels_last(self.pixels != pixels_of(other.x), self._channel_axis).any(axis=-1)
        return np.bincount(self.segments[changed], minlength=len(self.names)) > 0

    @property
    def _colours(self) -> np.ndarray:
        return channels_last(self.pixels, self._channel_axis)

    def _by_pixel(self, rows: np.ndarray) -> np.ndarray:
        """Rows with a value for each segment, spread out to go with `pixels`."""
        owners = self.segments if self._channel_axis is None else np.expand_dims(self.segments, self._channel_axis)
        return rows.take(owners, axis=1)


def segment_names(segments: np.ndarray) -> tuple[str, ...]:
    """A name says where its segment is, and so keeps the segments of two images from being taken for the same."""
    sizes = np.bincount(segments.ravel())
    ys, xs = (np.bincount(segments.ravel(), axis.ravel()) / sizes for axis in np.indices(segments.shape))
    return tuple(f"segment {j} (x {x:.0f}, y {y:.0f})" for j, (x, y) in enumerate(zip(xs, ys, strict=True)))


def _fill_for(colours: np.ndarray, fill: np.ndarray | None) -> np.ndarray:
    if fill is None:
        return in_dtype(colours.mean(axis=(0, 1), dtype=float), colours.dtype)
    n_channels = colours.shape[-1]
    if len(fill) not in (1, n_channels):
        raise ValueError(f"fill has {len(fill)} numbers, but the image has {n_channels} channels.")
    colour = in_dtype(fill.astype(float), colours.dtype)
    if colours.dtype.kind != "f" and (colour != fill).any():
        limits = np.iinfo(colours.dtype)
        raise ValueError(f"fill must be whole, from {limits.min} to {limits.max}, as the pixels are; got {fill}.")
    return colour


# SLIC's default, 10, lets the segments of a textured photograph fray and merge into a few.
_COMPACTNESS = 20
# Enough pixels to trace the outlines. More only cost time: SLIC takes half a minute for a phone's photograph.
_SEGMENTED_PIXELS = 2**16
_PIXELS_PER_SEGMENT = 400


class Superpixels(Kind):
    """Score the segments of an image, as scikit-image's SLIC finds them. It needs the extra ``xstab[image]``.

    The model gets images in the form of the input: a list of PIL images, or arrays stacked along a first axis.
    PIL images and arrays with a channel axis need no ``features=``. Noise does not cut the image anew.

    Parameters
    ----------
    n_segments : int
        About how many segments to make.
    fill : number or sequence, optional
        The colour of a removed segment, on the image's scale. The default is the whole image's mean colour.
    segments : array or callable, optional
        Your segments instead: a label for each pixel, or a function from an image to such an array.
    channel_axis : {0, -1}, optional
        Where an array has its channels. By default the last axis if its length is 1, 3 or 4, and else the first.

    Examples
    --------
    >>> import xstab
    >>> halves = Superpixels(segments=[[0, 1], [0, 1]], fill=0)
    >>> image = xstab.features.FeatureSpace(features=halves).of(np.array([[1, 2], [3, 4]]))
    >>> image.build(np.array([[True, False]])).tolist()
    [[[1, 0], [3, 0]]]
    """

    def __init__(
        self,
        n_segments: int = 40,
        *,
        fill: ArrayLike | None = None,
        segments: ArrayLike | Callable[[Input], ArrayLike] | None = None,
        channel_axis: int | None = None,
    ) -> None:
        self.n_segments = whole_number("n_segments", n_segments)
        check_size(self.n_segments, "segments", "Pass a smaller n_segments.")
        self.fill = None if fill is None else _as_colour(fill)
        self.segments = segments if segments is None or callable(segments) else np.array(segments)
        self.channel_axis = one_of("channel_axis", channel_axis, (None, 0, -1))

    def __repr__(self) -> str:
        return f"Superpixels(n_segments={self.n_segments})" if self.segments is None else "Superpixels(segments=...)"

    def segments_of(self, image: Input) -> np.ndarray:
        """Find the segments of an image.

        Parameters
        ----------
        image : array or PIL image
            One image.

        Returns
        -------
        ndarray
            For each pixel, the place of its segment among an explanation's features.

        Examples
        --------
        >>> Superpixels(segments=[[7, 7], [3, 9]]).segments_of(np.eye(2)).tolist()
        [[1, 1], [0, 2]]
        """
        pixels = pixels_of(image)
        colours = channels_last(pixels, self._channel_axis(pixels.shape))
        if self.segments is None:
            labels = _slic(as_rgb(colours), self.n_segments)
        else:
            labels = np.asarray(self.segments(image) if callable(self.segments) else self.segments)
        if labels.shape != colours.shape[:2]:
            raise ValueError(f"segments needs one label for each of {colours.shape[:2]} pixels; got {labels.shape}.")
        distinct, places = np.unique(labels, return_inverse=True)
        check_size(len(distinct), "segments", "Use larger segments.")
        return places.reshape(labels.shape)

    def recognises(self, inputs: object, space: Options) -> bool:
        first = next(iter(inputs), None) if isinstance(inputs, list | tuple | pd.Series) else inputs
        return is_pil(first) or getattr(first, "ndim", 0) in (3, 4)

    def inputs(self, inputs: object, space: Options) -> list[Input]:
        shape = tuple(getattr(inputs, "shape", ()))
        has_channels = len(shape) == 3 and (self.channel_axis, likely_channel_axis(shape)) != (None, None)
        if len(shape) == 2 or has_channels or isinstance(inputs, str) or not isinstance(inputs, Iterable):
            inputs = [inputs]
        images: list[Input] = [x if is_pil(x) else pixels_of(x) for x in inputs]
        if space.features is None and not all(self.recognises(image, space) for image in images):
            raise ValueError(
                "inputs holds 2-D arrays, which may be tables. For grey images pass "
                "features=xstab.features.Superpixels(); for channels of one image, Superpixels(channel_axis=...)."
            )
        return images

    def cut(self, x: Input, space: Options) -> Features:
        if space.background is not None or space.split is not None or space.mask is not None:
            raise ValueError(
                "background, split and mask are for rows and texts, but x is an image. "
                "To choose what replaces a segment, pass features=xstab.features.Superpixels(fill=...)."
            )
        if getattr(x, "ndim", 0) == 4:
            x, *others = self.inputs(x, space)
            if others:
                raise ValueError(f"x must be one image; got {1 + len(others)}. Pick one, or pass them all to audit.")
        segments = self.segments_of(x)
        return Segments(x, segments, self._channel_axis(pixels_of(x).shape), self.fill)

    def _channel_axis(self, shape: tuple[int, ...]) -> int | None:
        if len(shape) == 2:
            return None
        axis = likely_channel_axis(shape) if self.channel_axis is None else self.channel_axis
        if axis is None:
            raise ValueError(
                f"An array of shape {shape} has no axis of 1, 3 or 4 channels. If it is one image, pass "
                "features=xstab.features.Superpixels(channel_axis=...); if it is many, pass them to audit."
            )
        return axis


def _slic(rgb: np.ndarray, n_segments: int) -> np.ndarray:
    """A label for each pixel. A large image is segmented on a smaller copy."""
    slic = require("skimage.segmentation", "image").slic
    from PIL import Image

    height, width, _ = rgb.shape
    factor = max(1, math.isqrt(height * width // max(_SEGMENTED_PIXELS, n_segments * _PIXELS_PER_SEGMENT)))
    small = np.asarray(Image.fromarray(rgb).reduce(factor))
    labels = slic(small, n_segments=n_segments, compactness=_COMPACTNESS)
    return labels[np.ix_(np.arange(height) // factor, np.arange(width) // factor)]


def _as_colour(fill: ArrayLike) -> np.ndarray:
    colour = np.atleast_1d(fill)
    if colour.dtype.kind not in "iuf" or colour.ndim > 1 or not np.isfinite(colour).all():
        raise ValueError(f"fill must be a number, or one for each channel, as in (255, 255, 255); got {fill!r}.")
    return colour
