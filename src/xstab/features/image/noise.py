"""Input noise for images."""

import numpy as np

from xstab._checks import real_number
from xstab._seeds import Rng
from xstab._types import Input, Model
from xstab.features.chances import percent
from xstab.features.image.pixels import as_pil, is_pil, pixels_of


class PixelNoise:
    """Input noise for images. The level is a standard deviation as a share of the image's range, 2% by default.

    Each pixel and channel gets normal noise of its own. The image keeps its form, its dtype and its range.

    Examples
    --------
    >>> image = np.arange(256, dtype=np.uint8).reshape(16, 16)
    >>> noisy = PixelNoise()(None, image, 0.02, 0)[1]
    >>> round(np.std(noisy - image.astype(float)))
    5
    """

    level_range = (1e-3, 1.0)
    level_power = 1

    def __repr__(self) -> str:
        return "PixelNoise()"

    def __call__(self, model: Model, x: Input, level: float, rng: Rng) -> tuple[Model, Input]:
        real_number("The level of PixelNoise", level)
        generator = np.random.default_rng(rng)
        pixels = pixels_of(x)
        low, high = float(pixels.min()), float(pixels.max())
        noisy = pixels + level * (high - low) * generator.standard_normal(pixels.shape)
        if pixels.dtype.kind != "f":
            noisy = np.floor(noisy + generator.random(pixels.shape))  # Plain rounding would undo a small level.
        noisy = noisy.clip(low, high).astype(pixels.dtype)
        return model, as_pil(noisy) if is_pil(x) else noisy

    def default_level(self, model: Model) -> float:
        """Five steps of 255: the grain of a photograph in poor light."""
        return 0.02

    def describe(self, level: float) -> str:
        """The level in words."""
        return f"pixel noise of {percent(level)} of the image's range"

    def fingerprint(self) -> object:
        """Everything that decides the draws."""
        return ("PixelNoise",)
