"""Find out what a cache would hide: that a model samples its answers, or was refitted."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from xstab._checks import warn
from xstab.models.batches import Batch, take
from xstab.models.meter import are_hard_labels

if TYPE_CHECKING:
    from xstab.models.answers import FromFunction

# A sampled label that is the less likely one in 10% of calls gives itself away within these repeats in 93% and
# 99.9% of runs, even on a single input. With several, the rare answers are asked first, and those seldom come back.
_REPEATS = 24
_THOROUGH_REPEATS = 64
_BATCH_ROUNDING = 0.01  # In half precision, another batch moves a network's answer by up to this share.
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
            # A continuous output never repeats by chance, but a label does so most of the time.
            if not thorough and model.columns.task.has_classes and are_hard_labels(answer):
                return _samples(model, inputs, _REPEATS)
        return thorough and _samples(model, inputs, _THOROUGH_REPEATS)


def _samples(model: FromFunction, inputs: Batch, n_repeats: int) -> bool:
    """Ask again for answers that are few enough in kind to have repeated by chance: labels, votes, ratings."""
    inputs = take(inputs, np.arange(min(len(inputs), n_repeats)))
    answers = model(inputs)
    _, kinds, counts = np.unique(answers, axis=0, return_inverse=True, return_counts=True)
    if len(counts) > n_repeats // 2:
        return False
    rarest_first = np.argsort(counts[kinds.ravel()], kind="stable")
    rows = np.resize(rarest_first, n_repeats)
    moves = np.abs(model.afresh(inputs, rows) - answers[rows])
    return bool(moves.max() > _BATCH_ROUNDING * np.abs(answers).max())


def _repeats(model: FromFunction, batch: Batch, answers: np.ndarray) -> bool:
    return np.allclose(model.afresh(batch), answers, rtol=1e-5, atol=1e-9)
