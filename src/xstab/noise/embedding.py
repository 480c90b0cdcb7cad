"""Gaussian noise on word embeddings: the input side of Tang, Chen and Ji."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar

import numpy as np

from xstab._checks import one_of, real
from xstab._seeds import Rng, as_seed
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
        settings = real("variance", variance), relative, one_of("draw", draw, DRAWS), as_seed(rng)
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
