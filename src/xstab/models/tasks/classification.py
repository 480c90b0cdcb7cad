"""One probability a class."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from xstab._utils.types import Label
from xstab.models.batches import Batch, describe
from xstab.models.tasks.protocol import Names, Task

_ROUNDING = 1e-4  # How far a probability computed in low precision may stray from [0, 1].


@dataclass(frozen=True)
class Classification(Task):
    """The most probable class is predicted, or with a `threshold`, the `positive` column of two once it reaches it."""

    threshold: float | None = None
    positive: int = 1

    name = "classification"
    has_classes = True
    output_noun = "probability"

    def check(self, outputs: np.ndarray, batch: Batch) -> np.ndarray:
        if outputs.min() < -_ROUNDING or outputs.max() > 1 + _ROUNDING:
            row = int(np.abs(outputs - 0.5).max(axis=1).argmax())
            raise ValueError(
                f"The model returned {outputs[row].round(4).tolist()} for {describe(batch, row)}, outside [0, 1]. "
                "These are probably logits or labels. Pass predict_proba, or apply a softmax with "
                'as_predictor(model, logits=True). For a regression, pass as_predictor(model, task="regression").'
            )
        return outputs.clip(0, 1)

    def complete(self, outputs: np.ndarray) -> np.ndarray:
        """One number a row is the probability of class 1."""
        return np.hstack([1 - outputs, outputs]) if outputs.shape[1] == 1 else outputs

    def decide(self, outputs: np.ndarray) -> np.ndarray:
        if self.threshold is None:
            return outputs.argmax(axis=-1)
        return np.where(outputs[..., self.positive] >= self.threshold, self.positive, 1 - self.positive)

    def default_target(self, outputs_row: np.ndarray, names: Names) -> int:
        return int(self.decide(outputs_row))

    def changed(self, before: np.ndarray, after: np.ndarray) -> np.ndarray:
        return self.decide(before) != self.decide(after)

    def truths(self, y: Sequence[Label], names: Names, n_outputs: int) -> np.ndarray:
        """True labels as columns. They are class names if all of them can be, and column indices otherwise."""
        if np.asarray(y, object).ndim > 1:
            raise ValueError(
                "y must have one label for each input, but it has several columns. For one-hot columns pass "
                'y.argmax(axis=1), and for labels that can hold at once, as_predictor(model, task="multilabel").'
            )
        by_name: dict[Label, int] = {name: column for column, name in enumerate(names or ())}
        by_index: dict[Label, int] = {column: column for column in range(n_outputs)}
        for columns in (by_name, by_index):
            if all(label in columns for label in y):
                return np.array([columns[label] for label in y])
        odd = next(label for label in y if label not in (by_name or by_index))
        known = f"the model's classes {list(by_name)} or " if by_name else ""
        raise ValueError(
            f"y must hold {known}column indices below {n_outputs}; got {odd!r}. "
            "To use other names, pass as_predictor(model, class_names=[...])."
        )

    def correct(self, outputs: np.ndarray, truths: np.ndarray) -> np.ndarray:
        return np.asarray(self.decide(outputs) == truths, float)

    def add_noise(self, outputs: np.ndarray, noise: np.ndarray, clip: bool) -> np.ndarray:
        """Add and renormalise. A row keeps its own sum, which is not 1 if its classes can overlap."""
        noisy = outputs + noise
        if clip:
            noisy = noisy.clip(min=0)
            noisy[_row_sums(noisy)[..., 0] == 0] = 1.0  # Nothing left: all classes alike.
        noisy = noisy / _row_sums(noisy) * _row_sums(outputs)
        return noisy.clip(max=1) if clip else noisy

    def noise_unit(self, outputs: np.ndarray) -> float:
        return 1.0

    def title(self, column: int, name: Label = None) -> str:
        return f"class {column if name is None else name}"

    def reordered(self, places: Sequence[int]) -> Self:
        return self if self.threshold is None else replace(self, positive=places.index(self.positive))


def _row_sums(outputs: np.ndarray) -> np.ndarray:
    return np.einsum("...j->...", outputs)[..., None]  # Over a few classes, `sum` is several times slower.
