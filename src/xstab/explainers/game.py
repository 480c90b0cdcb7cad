"""From masks to values: the model, seen as a cooperative game between the features."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from xstab.explainers.design import mask_keys
from xstab.features import Features, Words
from xstab.models import Predictor
from xstab.models.batches import digests

View = Callable[[np.ndarray, np.ndarray], np.ndarray]
_CHUNK_ROWS, _CHUNK_CELLS = 2**15, 2**21


@dataclass(frozen=True)
class Game:
    predictor: Predictor
    features: Features
    label: int

    @property
    def n_features(self) -> int:
        return len(self.features.names)

    def __call__(self, masks: np.ndarray) -> np.ndarray:
        """The probability of the class under each mask, averaged over the background."""
        return self.through(masks, ())[0]

    def through(self, masks: np.ndarray, views: Sequence[View]) -> np.ndarray:
        """The values, then a row of them for each view: a function of inputs' digests and their probabilities."""
        self.require_background()
        each = self.features.rows_per_mask
        places: np.ndarray | slice = slice(None)
        # The cache would catch a repeated mask too, but only after its text or its many rows are built.
        if (each > 1 or isinstance(self.features, Words)) and not self.predictor.is_random:
            _, first, places = np.unique(mask_keys(masks), return_index=True, return_inverse=True)
            masks = masks[first]
        step = max(1, min(_CHUNK_ROWS, _CHUNK_CELLS // self.n_features) // each)
        values = np.empty((1 + len(views), len(masks)))
        for start in range(0, len(masks), step):
            batch = self.features.build(masks[start : start + step])
            answers = self.predictor(batch)
            keys = digests(batch) if views else np.empty(0)
            for row, seen in enumerate([answers, *(view(keys, answers) for view in views)]):
                values[row, start : start + step] = seen[:, self.label].reshape(-1, each).mean(axis=1)
        return values[:, places]

    def require_background(self) -> None:
        if not self.features.can_remove:
            raise ValueError(
                "A table row needs background=, the rows whose values stand in for a removed column. "
                "20 to 100 rows of the training data are usual."
            )
