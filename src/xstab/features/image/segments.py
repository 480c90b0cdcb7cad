"""An image as features: its segments, removed by painting them over."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from copy import copy
from numbers import Real

import numpy as np

from xstab._types import Input
from xstab.display.views import ImageView
from xstab.features.image.noise import PixelNoise
from xstab.features.image.pixels import as_rgb, channels_last, in_dtype, in_form_of, is_pil, pixels_of
from xstab.features.protocol import Features, InputNoise
from xstab.models.batches import Batch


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
        return ImageView.of(self.names, as_rgb(self._colours), self.segments)

    def default_noise(self, others: Sequence[Features]) -> InputNoise:
        return PixelNoise()

    def build(self, masks: np.ndarray) -> Batch:
        images = np.where(self._by_pixel(masks), self.pixels, self.fill)
        return [in_form_of(self._given, image) for image in images] if is_pil(self._given) else images

    def like(self, x: Input) -> Segments:
        """The same segments, and the same colour for removed ones, in a perturbed image."""
        pixels = pixels_of(x)
        if pixels.shape != self.pixels.shape:
            raise ValueError(
                f"input_noise turned an image of shape {self.pixels.shape} into one of {pixels.shape}. "
                "It must keep every pixel in its position."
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
        return self.like((self.pixels + self._by_pixel(shifts[None])[0]).clip(self.pixels.min(), self.pixels.max()))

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
