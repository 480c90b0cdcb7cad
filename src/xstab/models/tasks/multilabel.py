"""One probability a label, where any number of labels can hold at once."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from xstab._utils.types import Label
from xstab.models.tasks.classification import Classification
from xstab.models.tasks.protocol import Names


@dataclass(frozen=True)
class MultiLabel(Classification):
    """A label is given when it is more likely than not. The most probable one is explained by default."""

    name = "multilabel"

    def complete(self, outputs: np.ndarray) -> np.ndarray:
        return outputs

    def changed(self, before: np.ndarray, after: np.ndarray) -> np.ndarray:
        return np.any(_given(before) != _given(after), axis=-1)

    def truths(self, y: Sequence[Label], names: Names, n_outputs: int) -> np.ndarray:
        truths = np.asarray(y)
        if truths.shape[1:] != (n_outputs,) or not np.isin(truths, (0, 1)).all():
            raise ValueError(f"y must hold a 0 or 1 for each of the model's {n_outputs} labels. Or leave y out.")
        return truths.astype(bool)

    def correct(self, outputs: np.ndarray, truths: np.ndarray) -> np.ndarray:
        """Right means that every label is, as in scikit-learn's accuracy."""
        return np.all(_given(outputs) == truths, axis=-1).astype(float)

    def add_noise(self, outputs: np.ndarray, noise: np.ndarray, clip: bool) -> np.ndarray:
        noisy = outputs + noise
        return noisy.clip(0, 1) if clip else noisy

    def title(self, column: int, name: Label = None) -> str:
        return f"label {column if name is None else name}"


def _given(probabilities: np.ndarray) -> np.ndarray:
    return probabilities > 0.5
