"""Images: segments as features, removed by painting them over."""

from xstab.features.image.noise import PixelNoise
from xstab.features.image.superpixels import Superpixels

__all__ = ["PixelNoise", "Superpixels"]
