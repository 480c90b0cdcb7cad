"""An image cut into patches of similar colour."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from xstab._checks import one_of, require, whole_number
from xstab._types import Input
from xstab.features.image.pixels import as_rgb, channels_last, is_pil, likely_channel_axis, pixels_of
from xstab.features.image.segments import Segments
from xstab.features.protocol import Features, Kind, check_size

if TYPE_CHECKING:
    from xstab.features.space import FeatureSpace

# SLIC's own default, 10, lets the segments of a textured photograph fray and merge into a few.
_COMPACTNESS = 20
# Enough pixels to trace the outlines. More only cost time: SLIC takes half a minute for a phone's photograph.
_SEGMENTED_PIXELS = 2**16
_PIXELS_PER_SEGMENT = 400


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

    def recognises(self, inputs: object, space: FeatureSpace) -> bool:
        first = next(iter(inputs), None) if isinstance(inputs, list | tuple | pd.Series) else inputs
        return is_pil(first) or getattr(first, "ndim", 0) in (3, 4)

    def inputs(self, inputs: object, space: FeatureSpace) -> list[Input]:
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
