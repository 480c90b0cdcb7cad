"""Images as users bring them: arrays, tensors and PIL images. Pillow is imported only for the last."""

from __future__ import annotations

from typing import TYPE_CHECKING, TypeGuard

import numpy as np

from xstab._checks import is_from
from xstab._types import Input

if TYPE_CHECKING:
    from PIL.Image import Image

# Grey, RGB and RGBA.
_CHANNEL_COUNTS = (1, 3, 4)
# PIL's modes whose numbers are brightnesses. A palette's indices, for one, cannot be averaged.
_PLAIN_MODES = ("L", "RGB", "RGBA", "I", "I;16", "F")
_GREY_MODES = ("1", "LA")
_WHITE = 255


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
    result.info = {key: value for key, value in image.info.items() if key in ("exif", "xmp")}
    return result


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
