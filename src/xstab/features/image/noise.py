"""Input noise for images."""

import numpy as np

from xstab._checks import real_number
from xstab._seeds import Rng
from xstab._types import Input, Model
from xstab.features.chances import percent
from xstab.features.image.pixels import channels_last, in_form_of, likely_channel_axis, pixels_of
from xstab.features.protocol import Features


class PixelNoise:
    """Input noise for images. The level is a standard deviation as a share of the image's range, 2% by default.

    Each pixel and channel gets normal noise of its own. The image keeps its form, its dtype and its range, and a
    constant channel, such as an opaque image's alpha, stays as it is.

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

    def describe(self, level: float) -> str:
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
