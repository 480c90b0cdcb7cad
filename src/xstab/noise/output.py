"""Gaussian noise on output probabilities: Eq. 1 of Tang, Chen and Ji."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import special

from xstab._checks import one_of, real_number
from xstab._seeds import Rng, as_seed, scramble, stream
from xstab.models import Predictor, as_predictor
from xstab.models.batches import Batch, digests

DRAWS = ("independent", "shared")


def add_noise(probabilities: np.ndarray, noise: np.ndarray, clip: bool) -> np.ndarray:
    """Add and renormalise. A row keeps its own sum, which is not 1 for a multi-label model."""
    noisy, total = probabilities + noise, probabilities.sum(axis=-1, keepdims=True)
    if clip:
        noisy = noisy.clip(min=0)
        noisy = np.where(noisy.any(axis=-1, keepdims=True), noisy, 1.0)  # Nothing left: all classes alike.
    noisy = noisy / noisy.sum(axis=-1, keepdims=True) * total
    return noisy.clip(max=1) if clip else noisy


@dataclass(frozen=True)
class OutputNoise:
    """One draw of the noise, as a pure function of the inputs' digests and their clean probabilities."""

    variance: float
    draw: str
    clip: bool
    seed: int

    def __call__(self, keys: np.ndarray, probabilities: np.ndarray) -> np.ndarray:
        if self.variance == 0:
            return probabilities
        salts = stream(self.seed, 0xE9).integers(2**64, size=probabilities.shape[1], dtype=np.uint64)
        bits = scramble(keys[:, None] + salts) if self.draw == "independent" else salts
        normal = special.ndtri(((bits >> np.uint64(12)) + 0.5) / 2**52)
        return add_noise(probabilities, np.sqrt(self.variance) * normal, self.clip)


class ProbabilityPerturber(Predictor):
    """A ``predict_proba`` that adds Gaussian noise to a model's probabilities and renormalises them.

    Parameters
    ----------
    model
        Anything that `as_predictor` takes.
    variance : float
        The variance of the noise on each class.
    draw : {"independent", "shared"}
        "independent" derives the noise from the seed and each input's content, so that an input always gets
        the same answer. "shared" adds one vector to every input. Unclipped, that is an affine map, which
        cannot change a linear explainer's ranking except to reverse it.
    clip : bool
        Cut negative sums off at 0, so that the result is always a valid distribution. False is the
        literal equation, which can leave [0, 1].
    rng : int or Generator, optional

    Examples
    --------
    >>> noisy = ProbabilityPerturber(lambda texts: [0.9] * len(texts), variance=0.01, rng=0)
    >>> bool((noisy(["a", "b"])[1] == noisy(["b"])[0]).all())
    True
    """

    def __init__(
        self, model: Any, variance: float, *, draw: str = "independent", clip: bool = True, rng: Rng = None
    ) -> None:
        self.noise = OutputNoise(
            real_number("variance", variance),
            one_of("draw", draw, DRAWS),
            one_of("clip", clip, (True, False)),
            as_seed(rng),
        )
        self.clean = as_predictor(model)
        super().__init__(self.clean, class_names=self.clean.class_names, bounded=self.clean.bounded and clip)

    def forget(self) -> None:
        self.clean.forget()

    def verify(self, inputs: Batch) -> None:
        with self._delegating():
            self.clean.verify(inputs)

    def _answer(self, batch: Batch) -> np.ndarray:
        with self._delegating():
            return self.noise(digests(batch), self.clean(batch))

    @contextmanager
    def _delegating(self) -> Iterator[None]:
        """The clean model caches and counts; noise on an answer that it holds costs no query."""
        before = self.clean.n_queries
        yield
        self.count(self.clean.n_queries - before)
        self.class_names, self.is_random = self.clean.class_names, self.clean.is_random
