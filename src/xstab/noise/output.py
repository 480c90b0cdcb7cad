"""Gaussian noise on a model's outputs: for probabilities, Eq. 1 of Tang, Chen and Ji."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import special

from xstab._utils.checks import one_of, real_number
from xstab._utils.seeds import Rng, as_seed, scramble, stream
from xstab._utils.types import Model
from xstab.game import Answers, Game, Shortcut
from xstab.models import Predictor, as_predictor
from xstab.models.batches import Batch, digests
from xstab.models.predictor import Wrapper

DRAWS = ("independent", "shared")
_STREAM = 0xE9  # Any fixed number, which keeps these draws apart from others with the same seed.
_FLOAT_BITS = 52  # As many as a float holds exactly, with one to spare for a half.


@dataclass(frozen=True)
class OutputNoise:
    """One draw of the noise, as a pure function of the inputs' digests and their clean outputs."""

    variance: float
    draw: str
    clip: bool
    seed: int
    #: The model, whose task is known only once it has answered.
    clean: Predictor

    def __call__(self, keys: np.ndarray, outputs: np.ndarray) -> np.ndarray:
        if self.variance == 0:
            return outputs
        salts = stream(self.seed, _STREAM).integers(2**64, size=outputs.shape[1:], dtype=np.uint64)
        bits = scramble(keys[:, None] + salts) if self.draw == "independent" else salts
        return self.clean.task.add_noise(outputs, np.sqrt(self.variance) * _as_normal(bits), self.clip)

    def on_batch(self, batch: Batch, outputs: np.ndarray) -> np.ndarray:
        return self(digests(batch), outputs)

    def on_answers(self, answers: Answers) -> np.ndarray:
        return self(answers.digests, answers.outputs)

    def predictor(self) -> Predictor:
        """The model under this noise."""
        clean = self.clean
        return Predictor(
            clean,
            transform=self.on_batch,
            class_names=clean.class_names,
            bounded=clean.bounded and self.clip,
            task=clean.declared_task,
            origin=replace(clean.origin, description=f"{clean.description} with output noise"),
        )


def _as_normal(bits: np.ndarray) -> np.ndarray:
    """Standard normal numbers from 64 random bits each."""
    steps = bits >> np.uint64(64 - _FLOAT_BITS)
    uniform = (steps + 0.5) / 2**_FLOAT_BITS  # The middle of each step, since 0 and 1 would give infinities.
    return special.ndtri(uniform)


class ProbabilityPerturber(Wrapper):
    """A ``predict_proba`` that adds Gaussian noise to a model's probabilities and renormalises them.

    Parameters
    ----------
    model : object
        Anything that `as_predictor` takes.
    variance : float
        The variance of the noise on each class. A regression gets it in its units, and is not renormalised.
    draw : {"independent", "shared"}
        "independent" derives the noise from the seed and each input's content, so that an input always gets
        the same answer. "shared" adds one vector to every input. Unclipped, that is an affine map, which
        cannot change a linear explainer's ranking except to reverse it.
    clip : bool
        Cut negative sums off at 0, so that the result is always a valid distribution. False is the
        literal equation, which can leave [0, 1].
    rng : int or Generator, optional
        The seed of the noise.

    Attributes
    ----------
    clean : Predictor
        The model without noise. Noise on an answer that it holds costs no query.

    Examples
    --------
    >>> noisy = ProbabilityPerturber(lambda texts: [0.9] * len(texts), variance=0.01, rng=0)
    >>> bool((noisy(["a", "b"])[1] == noisy(["b"])[0]).all())
    True
    """

    def __init__(
        self, model: Model, variance: float, *, draw: str = "independent", clip: bool = True, rng: Rng = None
    ) -> None:
        self.clean = as_predictor(model)
        noise = OutputNoise(
            real_number("variance", variance),
            one_of("draw", draw, DRAWS),
            one_of("clip", clip, (True, False)),
            as_seed(rng),
            self.clean,
        )
        super().__init__(noise.predictor())


def with_output_noise(game: Game, variance: float, *, draw: str, clip: bool, seed: int, unit: float = 1.0) -> Game:
    """The game with noise of `variance`, in squares of `unit`, on its outputs. It shares the clean game's queries."""
    noise = OutputNoise(variance * unit**2, draw, clip, seed, game.predictor)
    return replace(game, predictor=noise.predictor(), shortcut=Shortcut(game, noise.on_answers))
