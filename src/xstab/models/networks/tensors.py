"""Images through a transformers image processor, and whatever a plain module takes."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
import torch

from xstab._utils.checks import is_from, require
from xstab._utils.tables import SparseRows
from xstab.models.batches import Batch, take
from xstab.models.networks.network import Group, Reader, rows_by
from xstab.models.networks.session import Inputs, Session
from xstab.models.networks.texts import as_texts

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

    def __init__(self, processor: BaseImageProcessor, *, turns_upright: bool) -> None:
        """A pipeline turns a photo as its EXIF tag says. A bare processor does not."""
        self.turns_upright = turns_upright
        self.processor = processor

    def groups(self, batch: Batch) -> list[Group]:
        return [Group(np.arange(len(batch)), _USUAL_IMAGE // NUMBERS_PER_TOKEN, partial(self._scores_of, batch))]

    def inputs(self, session: Session, batch: Batch) -> Inputs:
        if isinstance(batch, pd.DataFrame | SparseRows) or not all(map(is_image, batch)):
            raise TypeError("This model takes images. Pass arrays or PIL images; open a file with PIL.Image.open.")
        images = [as_rgb(image) for image in batch]
        if self.turns_upright:
            images = list(map(require("PIL.ImageOps", "image").exif_transpose, images))
        return dict(self.processor(images=images, return_tensors="pt"))

    def _scores_of(self, batch: Batch, session: Session, rows: np.ndarray) -> torch.Tensor:
        return session.scores(self.inputs(session, take(batch, rows)), len(rows))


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


class PlainReader(Reader):
    """A plain module. Without `encode`, the user's function from a batch to its input, it gets tensors."""

    def __init__(self, encode: Callable[[Batch], Inputs] | None) -> None:
        self.encode = encode
        self.reads_text = encode is not None
        self.passes_numbers_on = encode is None
        self._takes_as_given: dict[tuple[int, ...], bool] = {}

    def groups(self, batch: Batch) -> list[Group]:
        scores = partial(self._scores_of, batch)
        if as_texts(batch) is not None:
            if self.encode is None:
                raise TypeError(
                    "A plain torch module needs a function from a list of texts to its input: "
                    "as_predictor(module, encode)."
                )
            sizes = [_size(self.encode(take(batch, np.array([row])))) for row in range(len(batch))]
            return [Group(rows, sizes[rows[0]], scores) for rows in rows_by(sizes)]
        if isinstance(batch, SparseRows):  # Only the rows of one pass are made dense.
            return [Group(np.arange(len(batch)), batch.shape[1] // NUMBERS_PER_TOKEN, scores)]
        if not _holds_images(batch):
            return [Group(np.arange(len(batch)), 1, scores)]
        shapes = [np.shape(image) for image in batch]
        return [Group(rows, int(np.prod(shapes[rows[0]])) // NUMBERS_PER_TOKEN, scores) for rows in rows_by(shapes)]

    def inputs(self, session: Session, batch: Batch) -> Inputs:
        if isinstance(batch, SparseRows):
            return (
                torch.tensor(batch.matrix.toarray(), dtype=torch.double)
                if self.encode is None
                else self.encode(batch.matrix)
            )
        if self.encode is not None:
            return self.encode(batch)
        as_given = torch.tensor(np.asarray(batch, dtype=float))
        if not _holds_images(batch) or self._takes(session, as_given):
            return as_given
        return torch.stack([_to_tensor(image) for image in batch])

    def _scores_of(self, batch: Batch, session: Session, rows: np.ndarray) -> torch.Tensor:
        return session.scores(self.inputs(session, take(batch, rows)), len(rows))

    def _takes(self, session: Session, images: torch.Tensor) -> bool:
        """Whether the module can read images laid out as the user's are."""
        shape = tuple(images.shape[1:])
        if shape not in self._takes_as_given:
            try:
                # Two of them, since a convolution would take one grey image for the one channel of another.
                with torch.no_grad():
                    session.scores(images[[0, 0]], 2)
                self._takes_as_given[shape] = True
            except (RuntimeError, ValueError):
                self._takes_as_given[shape] = False
        return self._takes_as_given[shape]


def _holds_images(batch: Batch) -> bool:
    return not isinstance(batch, pd.DataFrame) and is_image(batch[0])


def _to_tensor(image: object) -> torch.Tensor:
    """As torchvision's ToTensor: channels first, and bytes divided by 255."""
    pixels = channels_last(image)
    return torch.tensor(np.moveaxis(pixels, -1, 0) / (255 if pixels.dtype == np.uint8 else 1.0))


def _size(encoded: object) -> int:
    if isinstance(encoded, Mapping):
        encoded = list(encoded.values())
    if isinstance(encoded, list | tuple):
        return max(map(_size, encoded), default=0)
    return encoded.numel() if isinstance(encoded, torch.Tensor) else 0
