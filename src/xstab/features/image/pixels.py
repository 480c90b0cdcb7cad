"""Images as users bring them: arrays, tensors and PIL images."""

import numpy as np

from xstab._checks import is_from
from xstab._types import Input

# Grey, RGB and RGBA.
_CHANNEL_COUNTS = (1, 3, 4)
# PIL's modes whose numbers are brightnesses. A palette's indices, for one, cannot be averaged.
_PLAIN_MODES = ("L", "RGB", "I", "I;16", "F")
_WHITE = 255


def is_pil(x: object) -> bool:
    return is_from(x, "PIL")


def pixels_of(x: Input) -> np.ndarray:
    """The image as an array of numbers, with its axes as they are."""
    if is_pil(x) and hasattr(x, "mode") and hasattr(x, "convert"):
        x = x if x.mode in _PLAIN_MODES else x.convert("RGB")
    pixels = np.array(x.detach().cpu().numpy() if hasattr(x, "detach") else x)
    if pixels.ndim not in (2, 3) or pixels.dtype.kind not in "biuf" or not pixels.size:
        raise TypeError(
            "An image is a PIL image, or an array of numbers with a height, a width and perhaps channels; got a "
            f"{type(x).__name__} of shape {pixels.shape}. Open a file with PIL.Image.open; pass many images to audit."
        )
    if not np.isfinite(pixels).all():
        raise ValueError("The image holds NaN or infinite pixels. Fill them in first, as with numpy.nan_to_num.")
    return pixels.astype(np.uint8) if pixels.dtype == bool else pixels


def as_pil(pixels: np.ndarray) -> Input:
    from PIL import Image

    return Image.fromarray(pixels)


def likely_channel_axis(shape: tuple[int, ...]) -> int | None:
    """The last axis if it is short enough to be the colours, else the first if that is."""
    return next((axis for axis in (-1, 0) if len(shape) == 3 and shape[axis] in _CHANNEL_COUNTS), None)


def as_rgb(pixels: np.ndarray) -> np.ndarray:
    """Pixels by (row, column, channel) on any scale, as bytes of red, green and blue."""
    colours = pixels[..., :3] if pixels.shape[-1] in (3, 4) else pixels.mean(axis=-1, keepdims=True).repeat(3, -1)
    if colours.dtype == np.uint8:
        return np.ascontiguousarray(colours)
    raised = colours.astype(float) - colours.min()
    return np.ascontiguousarray((raised * _WHITE / (raised.max() or 1)).round(), np.uint8)
