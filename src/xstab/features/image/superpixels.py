"""An image as features: patches of similar colour."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from copy import copy
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from xstab._checks import one_of, require, whole_number
from xstab._types import Input
from xstab.display.views import ImageView
from xstab.features.image.noise import PixelNoise
from xstab.features.image.pixels import as_pil, as_rgb, is_pil, likely_channel_axis, pixels_of
from xstab.features.protocol import Features, InputNoise, Kind, check_size
from xstab.models.batches import Batch

if TYPE_CHECKING:
    from xstab.features.space import FeatureSpace

# SLIC's own default, 10, lets the segments of a textured photograph fray and merge into a few.
_COMPACTNESS = 20


class Superpixels(Kind):
    """Score the segments of an image, as scikit-image's SLIC finds them. It needs the extra ``xstab[image]``.

    The model gets images in the form of the input: a list of PIL images, or arrays stacked along a first axis.
    PIL images and arrays with a channel axis need no ``features=``. The segments stay fixed under noise.

    Parameters
    ----------
    n_segments : int
        About how many segments to make.
    fill : number or sequence, optional
        The colour of a removed segment, on the image's own scale. The default is the whole image's mean colour.
    segments : array or callable, optional
        Your own segments instead: a label for each pixel, or a function from an image to such an array.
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
        """For each pixel of the image, the place of its segment among an explanation's features."""
        pixels = pixels_of(image)
        colours = _channels_last(pixels, self._channel_axis(pixels.shape))
        if self.segments is None:
            slic = require("skimage.segmentation", "image").slic
            labels = slic(as_rgb(colours), n_segments=self.n_segments, compactness=_COMPACTNESS)
        else:
            labels = np.asarray(self.segments(image) if callable(self.segments) else self.segments)
        if labels.shape != colours.shape[:2]:
            raise ValueError(f"segments needs one label for each of {colours.shape[:2]} pixels; got {labels.shape}.")
        distinct, places = np.unique(labels, return_inverse=True)
        check_size(len(distinct), "segments", "Use larger segments.")
        return places.reshape(labels.shape)

    def recognises(self, inputs: object, space: FeatureSpace) -> bool:
        is_list = isinstance(inputs, list | tuple | pd.Series)
        first = next(iter(inputs), None) if is_list and isinstance(inputs, Iterable) else inputs
        return is_pil(first) or getattr(first, "ndim", 0) in (3, 4)

    def inputs(self, inputs: object, space: FeatureSpace) -> list[Input]:
        shape = tuple(getattr(inputs, "shape", ()))
        has_channels = len(shape) == 3 and (self.channel_axis, likely_channel_axis(shape)) != (None, None)
        if len(shape) == 2 or has_channels or isinstance(inputs, str) or not isinstance(inputs, Iterable):
            inputs = [inputs]
        return [x if is_pil(x) else pixels_of(x) for x in inputs]

    def cut(self, x: Input, space: FeatureSpace) -> Features:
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


class Segments(Features):
    """An image whose pixels each belong to one of the `segments`, which are numbered from 0."""

    def __init__(self, image: Input, segments: np.ndarray, channel_axis: int | None, fill: np.ndarray | None) -> None:
        self.pixels = pixels_of(image)
        self.segments = segments
        self.names = _names(segments)
        self._is_pil = is_pil(image)
        self._channel_axis = channel_axis
        colour = _fill_for(_channels_last(self.pixels, channel_axis), fill)
        #: The colour of a removed segment, shaped to go with `pixels`.
        self.fill = colour[:, None, None] if channel_axis == 0 else colour

    @property
    def x(self) -> Input:
        return as_pil(self.pixels) if self._is_pil else self.pixels.copy()

    @property
    def owners(self) -> np.ndarray:
        return self.segments

    @property
    def cells_per_input(self) -> int:
        return max(1, self.pixels.nbytes // np.dtype(float).itemsize)

    def view(self) -> ImageView:
        return ImageView.of(self.names, as_rgb(_channels_last(self.pixels, self._channel_axis)), self.segments)

    def default_noise(self, others: Sequence[Features]) -> InputNoise:
        return PixelNoise()

    def build(self, masks: np.ndarray) -> Batch:
        owners = self.segments if self._channel_axis is None else np.expand_dims(self.segments, self._channel_axis)
        images = np.where(masks.take(owners, axis=1), self.pixels, self.fill)
        return [as_pil(image) for image in images] if self._is_pil else images

    def like(self, x: Input) -> Segments:
        """The same segments, and the same colour for removed ones, in a perturbed image."""
        other = copy(self)
        other.pixels = pixels_of(x)
        if other.pixels.shape != self.pixels.shape:
            raise ValueError(
                f"input_noise turned an image of shape {self.pixels.shape} into one of {other.pixels.shape}. "
                "It must keep every pixel in its position."
            )
        return other


def _channels_last(pixels: np.ndarray, channel_axis: int | None) -> np.ndarray:
    return pixels[..., None] if channel_axis is None else np.moveaxis(pixels, channel_axis, -1)


def _names(segments: np.ndarray) -> tuple[str, ...]:
    """A name says where its segment is, and so keeps the segments of two images from being taken for the same."""
    sizes = np.bincount(segments.ravel())
    ys, xs = (np.bincount(segments.ravel(), axis.ravel()) / sizes for axis in np.indices(segments.shape))
    return tuple(f"segment {j} (x {x:.0f}, y {y:.0f})" for j, (x, y) in enumerate(zip(xs, ys, strict=True)))


def _as_colour(fill: ArrayLike) -> np.ndarray:
    colour = np.atleast_1d(fill)
    if colour.dtype.kind not in "iuf" or colour.ndim > 1 or not np.isfinite(colour).all():
        raise ValueError(f"fill must be a number, or one for each channel, as in (255, 255, 255); got {fill!r}.")
    return colour


def _fill_for(colours: np.ndarray, fill: np.ndarray | None) -> np.ndarray:
    n_channels = colours.shape[-1]
    if fill is None:
        fill = colours.mean(axis=(0, 1), dtype=float)
    elif len(fill) not in (1, n_channels):
        raise ValueError(f"fill has {len(fill)} numbers, but the image has {n_channels} channels.")
    elif colours.dtype.kind != "f":
        limits = np.iinfo(colours.dtype)
        if (fill != fill.round()).any() or fill.min() < limits.min or fill.max() > limits.max:
            raise ValueError(f"fill must be whole, from {limits.min} to {limits.max}, as the pixels are; got {fill}.")
    return (fill if colours.dtype.kind == "f" else fill.round()).astype(colours.dtype)
