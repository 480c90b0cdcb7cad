"""Images, through a transformers image processor."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
import torch

from xstab._utils.checks import is_from, require
from xstab.models.batches import Batch, take
from xstab.models.networks.loan import Loan
from xstab.models.networks.protocol import Group, Inputs, Reader

if TYPE_CHECKING:
    from PIL.Image import Image
    from transformers import BaseImageProcessor

#: So many numbers of an image cost about as much memory in a network as one token does.
NUMBERS_PER_TOKEN = 512
_USUAL_IMAGE = 3 * 224 * 224
_CHANNEL_COUNTS = (1, 3, 4)
# Floats up to this are read as running from 0 to 1, with room for noise. Larger ones run to 255.
_UNIT_PEAK = 2.0


class ImageReader(Reader):
    reads_text = False

    def __init__(self, processor: BaseImageProcessor) -> None:
        self.processor = processor

    def groups(self, batch: Batch) -> list[Group]:
        return [Group(np.arange(len(batch)), _USUAL_IMAGE // NUMBERS_PER_TOKEN, partial(self._scores_of, batch))]

    def inputs(self, loan: Loan, batch: Batch) -> Inputs:
        if isinstance(batch, pd.DataFrame) or not all(map(is_image, batch)):
            raise TypeError("This model takes images. Pass arrays or PIL images; open a file with PIL.Image.open.")
        return dict(self.processor(images=[as_rgb(image) for image in batch], return_tensors="pt"))

    def _scores_of(self, batch: Batch, loan: Loan, rows: np.ndarray) -> torch.Tensor:
        return loan.scores(self.inputs(loan, take(batch, rows)), len(rows))


def is_image(item: object) -> bool:
    return is_from(item, "PIL") or getattr(item, "ndim", 0) in (2, 3)


def channels_last(image: object) -> np.ndarray:
    """The pixels by (row, column, channel)."""
    pixels = np.atleast_3d(np.asarray(image))
    is_channels_first = pixels.shape[0] in _CHANNEL_COUNTS and pixels.shape[2] not in _CHANNEL_COUNTS
    return np.moveaxis(pixels, 0, -1) if is_channels_first else pixels


def as_rgb(image: object) -> Image:
    """Given floats from 0 to 1, a processor would divide them by 255 again, and see a black picture."""
    pillow = require("PIL.Image", "image")
    if isinstance(image, pillow.Image):
        return image.convert("RGB")
    pixels = channels_last(image)
    peak = _peak(pixels)
    if pixels.min() < -peak / 2:
        raise ValueError(
            "The image has values far below 0, as if it were normalised already. The image processor does that: "
            "pass pixels from 0 to 255, or floats from 0 to 1."
        )
    octets = (pixels * (255 / peak)).round().clip(0, 255).astype(np.uint8)
    return pillow.fromarray(octets[..., 0] if octets.shape[2] == 1 else octets).convert("RGB")


def _peak(pixels: np.ndarray) -> int:
    """The value of white."""
    if pixels.dtype.kind == "u":
        return np.iinfo(pixels.dtype).max
    return 1 if pixels.max() <= _UNIT_PEAK else 255
