"""Find out what a cache would hide: that a model samples its answers, or was refitted."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from xstab._checks import warn
from xstab.models.batches import Batch, take
from xstab.models.meter import are_hard_labels

if TYPE_CHECKING:
    from xstab.models.answers import FromFunction

# A label that is the less likely one in 10% of calls differs within 12 pairs in 91% of runs. Within 64 pairs, so
# does one of 2% in 92%, and one of 5% in 99.8%.
_PAIRS = 12
_THOROUGH_PAIRS = 64
_FEW_PAIRS = 8  # Enough where every answer is another number, since those never come back by chance.
_ROUNDING = 1e-5  # Sums in single precision may come out in another order.
_RANDOM = (
    "The model is random: it gave two different answers for one input. Nothing is cached, and the scores vary with "
    "its answers; audit measures by how much. If that is not meant, turn off dropout or sampling, or fix its seed."
)


class Witness:
    """One input and the model's answer to it."""

    def __init__(self) -> None:
        self._known: tuple[Batch, np.ndarray] | None = None

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return Witness, ()

    def examine(self, model: FromFunction, inputs: Batch, thorough: bool) -> None:
        """Empty the model's cache if it was refitted, and mark it if it is random."""
        if self._gives_itself_away(model, inputs, thorough):
            model.is_random = True
            warn(_RANDOM)

    def _gives_itself_away(self, model: FromFunction, inputs: Batch, thorough: bool) -> bool:
        if self._known is None or not _repeats(model, *self._known):
            model.forget()
            first = take(inputs, np.arange(1))
            answer = model(first)
            self._known = first, answer
            if not _repeats(model, first, answer):
                return True
            if model.columns.task.has_classes and are_hard_labels(answer) and not thorough:
                return _samples(model, inputs, _PAIRS)
        return thorough and _samples(model, inputs, _THOROUGH_PAIRS)


def _samples(model: FromFunction, inputs: Batch, n_pairs: int) -> bool:
    """Ask twice in the very same batches, since another batch may move a network's answer by rounding."""
    rows = np.arange(n_pairs) % len(inputs)
    for part in np.split(rows, [_FEW_PAIRS]):
        batch = take(inputs, part)
        answers = model.afresh(batch)
        if np.abs(model.afresh(batch) - answers).max() > _ROUNDING * np.abs(answers).max():
            return True
        if len(np.unique(answers, axis=0)) == len(batch):
            break
    return False


def _repeats(model: FromFunction, batch: Batch, answers: np.ndarray) -> bool:
    return np.allclose(model.afresh(batch), answers, rtol=_ROUNDING, atol=1e-9)
