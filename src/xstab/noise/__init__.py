"""Perturbations of a model's outputs, of its embeddings and of its inputs.

An *input noise* is any function ``(model, x, level, rng) -> (model, x)`` that adds no feature to `x` and drops
none. `EmbeddingNoise`, `GaussianNoise`, `PixelNoise` and `Typos` are the built-in ones.
"""

from xstab.features.image import PixelNoise
from xstab.features.input_noise import InputNoise
from xstab.features.row_noise import GaussianNoise
from xstab.features.text import Typos
from xstab.noise.calibration import PAPER_LEVELS, Levels, calibrate
from xstab.noise.embedding import EmbeddingNoise, EmbeddingNoiseWrapper
from xstab.noise.output import ProbabilityPerturber
from xstab.noise.retraining import refit
from xstab.noise.sources.protocol import Source

__all__ = [
    "PAPER_LEVELS",
    "EmbeddingNoise",
    "EmbeddingNoiseWrapper",
    "GaussianNoise",
    "InputNoise",
    "Levels",
    "PixelNoise",
    "ProbabilityPerturber",
    "Source",
    "Typos",
    "calibrate",
    "refit",
]
