"""Gaussian noise on word embeddings: the input side of Tang, Chen and Ji."""

from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar

import numpy as np

from xstab._checks import is_from, one_of, real_number
from xstab._seeds import Rng, as_seed
from xstab.game import Answers
from xstab.models import Predictor, as_predictor
from xstab.models.outputs import as_probabilities
from xstab.noise.output import DRAWS


def is_network(predictor: Predictor) -> bool:
    return hasattr(predictor.function, "borrowed")  # An isinstance test would import torch.


class EmbeddingNoiseWrapper(Predictor):
    """A ``predict_proba`` that adds Gaussian noise to a torch model's word embeddings.

    Padding and special tokens get no noise. The model is unchanged outside the wrapper's own calls.

    Parameters
    ----------
    model
        A transformers pipeline, a torch model with `tokenizer`, or `as_predictor` of either.
    variance : float
        The variance of the noise on each coordinate.
    tokenizer
        As in `as_predictor`.
    embedding : nn.Embedding or str, optional
        The word embedding or its name, where a plain module has several.
    relative : bool
        Measure `variance` in units of the embeddings' own variance.
    draw : {"shared", "independent"}
        "shared" gives each token id one fixed vector, so that a word keeps its noise when its neighbours
        are deleted. "independent" draws anew for each distinct text.
    rng : int or Generator, optional
    """

    def __init__(
        self,
        model: Any,
        variance: float,
        *,
        tokenizer: Any = None,
        embedding: Any = None,
        relative: bool = False,
        draw: str = "shared",
        rng: Rng = None,
    ) -> None:
        one_of("relative", relative, (True, False))
        settings = real_number("variance", variance), relative, one_of("draw", draw, DRAWS), as_seed(rng)
        clean = as_predictor(model, tokenizer)
        network: Any = clean.function
        if not is_network(clean):
            raise TypeError(
                "Embedding noise needs the torch model itself, not a function around it: pass a transformers "
                "pipeline, or a model with its tokenizer. For other text models use xstab.noise.Typos()."
            )
        from xstab.noise.hooks import NoisyNetwork

        noisy = NoisyNetwork(network, embedding, *settings)
        super().__init__(noisy, batch_size=clean.batch_size, class_names=clean.class_names)
        self.clean = clean

    def count(self, n_queries: int) -> None:
        super().count(n_queries)
        self.clean.count(n_queries)


class SideBySide(Predictor):
    """Wrappers that differ only in their variance, asked in the same passes. Their answers stand side by side.

    One wrapper's texts of one length seldom fill a batch, and a pass has a fixed cost.
    """

    def __init__(self, wrappers: Sequence[Any]) -> None:
        super().__init__(self._ask_all, batch_size=max(1, wrappers[0].batch_size // len(wrappers)))
        self.wrappers = wrappers

    @staticmethod
    def suits(noise: Any, model: Any) -> bool:
        # A plain module may sort its rows before it embeds them, which would mix up their variances.
        return type(noise) is EmbeddingNoise and is_from(getattr(model.function, "module", None), "transformers")

    def part(self, index: int) -> Callable[[Answers], np.ndarray]:
        """One wrapper's part of the answers, as a `Shortcut` takes it."""
        return lambda answers: np.hsplit(answers.outputs, len(self.wrappers))[index]

    def count(self, n_queries: int) -> None:
        for wrapper in self.wrappers:
            wrapper.count(n_queries)

    def _ask_all(self, texts: list[str]) -> np.ndarray:
        variances = np.repeat([wrapper.function.variance for wrapper in self.wrappers], len(texts))
        answers = self.wrappers[0].function(texts * len(self.wrappers), variances=variances)
        return np.hstack([as_probabilities(part, texts) for part in np.split(answers, len(self.wrappers))])


@dataclass(frozen=True)
class EmbeddingNoise:
    """Input noise for torch text models. The level is the `variance` of an `EmbeddingNoiseWrapper`."""

    _: KW_ONLY
    embedding: Any = None
    relative: bool = False
    draw: str = "shared"
    level_range: ClassVar[tuple[float, float]] = (1e-7, 1e3)

    def __post_init__(self) -> None:
        one_of("draw", self.draw, DRAWS)
        one_of("relative", self.relative, (True, False))

    def __call__(self, model: Any, x: str, level: float, rng: Rng) -> tuple[EmbeddingNoiseWrapper, str]:
        return EmbeddingNoiseWrapper(model, level, **vars(self), rng=rng), x

    def predict_each(self, model: Predictor, texts: list[str], level: float, seeds: Sequence[int]) -> np.ndarray:
        """Each text's probabilities under its own draw, batched across texts."""
        noisy: Any = self(model, "", level, 0)[0].function
        size = model.batch_size or len(texts)
        answers = [noisy(texts[i : i + size], seeds[i : i + size]) for i in range(0, len(texts), size)]
        model.count(len(texts))
        return as_probabilities(np.concatenate(answers), texts)
