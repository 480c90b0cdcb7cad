"""A plain module, with the user's own function from a batch to its input, or none."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import partial

import numpy as np
import pandas as pd
import torch

from xstab.models.batches import Batch, take
from xstab.models.networks.images import NUMBERS_PER_TOKEN, channels_last, is_image
from xstab.models.networks.loan import Loan
from xstab.models.networks.protocol import Group, Inputs, Reader, rows_by
from xstab.models.networks.texts import as_texts


class PlainReader(Reader):
    """Without `encode`, rows of numbers and images go to the module as tensors."""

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
        if not _holds_images(batch):
            return [Group(np.arange(len(batch)), 1, scores)]
        shapes = [np.shape(image) for image in batch]
        return [Group(rows, int(np.prod(shapes[rows[0]])) // NUMBERS_PER_TOKEN, scores) for rows in rows_by(shapes)]

    def inputs(self, loan: Loan, batch: Batch) -> Inputs:
        if self.encode is not None:
            return self.encode(batch)
        as_given = torch.tensor(np.asarray(batch, dtype=float))
        if not _holds_images(batch) or self._takes(loan, as_given):
            return as_given
        return torch.stack([_to_tensor(image) for image in batch])

    def _scores_of(self, batch: Batch, loan: Loan, rows: np.ndarray) -> torch.Tensor:
        return loan.scores(self.inputs(loan, take(batch, rows)), len(rows))

    def _takes(self, loan: Loan, images: torch.Tensor) -> bool:
        """Whether the module can read images laid out as the user's are."""
        shape = tuple(images.shape[1:])
        if shape not in self._takes_as_given:
            try:
                # Two of them, since a convolution would take one grey image for the one channel of another.
                with torch.no_grad():
                    loan.scores(images[[0, 0]], 2)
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
