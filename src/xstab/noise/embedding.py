"""Gaussian noise on word embeddings: the input side of Tang, Chen and Ji."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, ClassVar

import numpy as np

from xstab._utils.checks import one_of, real_number
from xstab._utils.seeds import Rng, as_seed
from xstab._utils.tables import SIDES
from xstab._utils.types import Input, Model
from xstab.features.input_noise import InputNoise
from xstab.game import Answers, Game, Shortcut
from xstab.models import Predictor, as_predictor
from xstab.models.batches import Batch, as_batch, take
from xstab.models.outputs import as_outputs
from xstab.models.predictor import Wrapper
from xstab.noise.output import DRAWS

if TYPE_CHECKING:
    from xstab.models.networks.modules import EmbeddingChoice
    from xstab.models.networks.network import Network

# The verdict's level: a standard deviation of 10% of the embeddings' spread.
_DEFAULT_SHARE = 0.1


def is_network(predictor: Predictor) -> bool:
    """Whether it runs a torch module, without noise."""
    return getattr(predictor.function, "network", None) is predictor.function  # isinstance would import torch.


def _network_of(predictor: Predictor) -> Network:
    if not is_network(predictor):
        raise TypeError(
            "Embedding noise needs the torch model itself, not a function around it: pass a transformers "
            "pipeline, or a model with its tokenizer. For other text models use xstab.noise.Typos()."
        )
    return predictor.function  # type: ignore[return-value]


class EmbeddingNoiseWrapper(Wrapper):
    """A ``predict_proba`` that adds Gaussian noise to a torch model's word embeddings.

    Padding, special tokens and a prompt's template get no noise. The model is unchanged outside the wrapper's calls.

    Parameters
    ----------
    model : object
        A transformers pipeline, a torch model with `tokenizer`, `as_predictor` of either, or a `PromptClassifier`.
    *tokenizer_or_variance
        Either or both of the next two, by position: ``(model, tokenizer, variance=0.01)`` or ``(pipe, 0.01)``.
    variance : float
        The variance of the noise on each coordinate.
    tokenizer : object, optional
        As in `as_predictor`.
    embedding : nn.Embedding or str, optional
        The word embedding or its name, where a plain module has several.
    relative : bool
        Measure `variance` in units of the embeddings' variance.
    draw : {"shared", "independent"}
        "shared" gives each token id one fixed vector, so that a word keeps its noise when its neighbours
        are deleted. "independent" draws anew for each distinct text.
    rng : int or Generator, optional
        The seed of the noise.
    fixed : {"text", "text_pair"}, optional
        The side of a pair that gets no noise.

    Attributes
    ----------
    clean : Predictor
        The model without noise, whose count of queries includes the wrapper's.

    Examples
    --------
    >>> import xstab
    >>> from transformers import pipeline
    >>> pipe = pipeline("text-classification", "distilbert/distilbert-base-uncased-finetuned-sst-2-english")
    >>> noisy = EmbeddingNoiseWrapper(pipe, variance=0.01, relative=True, rng=0)
    >>> before, after = (xstab.explain(model, "a dull film") for model in (pipe, noisy))
    >>> 0 < xstab.discrepancy(before, after).relative_l2 < 0.1
    True
    """

    def __init__(
        self,
        model: Model,
        *tokenizer_or_variance: object,
        variance: float | None = None,
        tokenizer: object = None,
        embedding: EmbeddingChoice = None,
        relative: bool = False,
        draw: str = "shared",
        rng: Rng = None,
        fixed: str | None = None,
    ) -> None:
        tokenizer, given = _tokenizer_and_variance(tokenizer_or_variance, tokenizer, variance)
        variance = real_number("variance", given)
        one_of("relative", relative, (True, False))
        one_of("draw", draw, DRAWS)
        one_of("fixed", fixed, (None, *SIDES))
        self.clean = as_predictor(model, tokenizer)
        network = _network_of(self.clean)
        from xstab.models.networks.noisy import NoisyNetwork

        self._network = NoisyNetwork(network, embedding, variance, relative, draw, as_seed(rng), fixed)
        noisy = Predictor(
            self._network,
            batch_size=self.clean.batch_size,
            class_names=self.clean.class_names,
            task=self.clean.declared_task,
            origin=replace(self.clean.origin, description=f"{self.clean.description} with embedding noise"),
            counts_for=[self.clean],
        )
        super().__init__(noisy)


def _tokenizer_and_variance(positional: Sequence[object], tokenizer: object, variance: object) -> tuple[object, object]:
    """A tokenizer is callable and a variance is not, so they may come in either order."""
    tokenizers = [value for value in positional if callable(value)] + ([] if tokenizer is None else [tokenizer])
    variances = [value for value in positional if not callable(value)] + ([] if variance is None else [variance])
    if len(tokenizers) > 1 or len(variances) != 1:
        raise TypeError(
            "EmbeddingNoiseWrapper takes a model, its loaded tokenizer if it is no pipeline, and one variance, "
            "as in EmbeddingNoiseWrapper(model, tokenizer, variance=0.01)."
        )
    return next(iter(tokenizers), None), variances[0]


@dataclass(frozen=True)
class EmbeddingNoise(InputNoise):
    """Input noise for torch text models. The level is the `variance` of an `EmbeddingNoiseWrapper`.

    An audit takes its verdict at a standard deviation of 10% of the embeddings' spread.

    Parameters
    ----------
    embedding : nn.Embedding or str, optional
        The word embedding or its name, where a plain module has several.
    relative : bool
        Measure levels in units of the embeddings' variance.
    draw : {"shared", "independent"}
        One vector for each token id, or new ones for each distinct text.
    fixed : {"text", "text_pair"}, optional
        The side of a pair that gets no noise. An audit's default noise takes it from ``Pairs(fixed=...)``.

    Examples
    --------
    >>> EmbeddingNoise(relative=True).describe(0.01)
    "noise of 10% of the word embeddings' spread (a relative variance of 0.01)"
    """

    _: KW_ONLY
    embedding: EmbeddingChoice = None
    relative: bool = False
    draw: str = "shared"
    fixed: str | None = None
    level_range: ClassVar[tuple[float, float]] = (1e-7, 1e3)
    level_power: ClassVar[int] = 2

    def __post_init__(self) -> None:
        one_of("draw", self.draw, DRAWS)
        one_of("relative", self.relative, (True, False))
        one_of("fixed", self.fixed, (None, *SIDES))

    def __call__(self, model: Model, x: Input, level: float, rng: Rng) -> tuple[EmbeddingNoiseWrapper, Input]:
        return self._wrap(model, level, rng), x

    def fingerprint(self) -> tuple[object, ...]:
        """Everything that decides the noise. A layer is known by its class and sizes."""
        return repr(self.embedding), self.relative, self.draw, self.fixed

    def reaches(self, predictor: Predictor) -> bool:
        """Whether the model reads texts through word embeddings that this noise can find and perturb."""
        if not is_network(predictor):
            return False
        from xstab.models.networks.noisy import has_word_vectors

        network = _network_of(predictor)
        return has_word_vectors(network, self.embedding) and (self.fixed is None or network.reader.knows_spans)

    def default_level(self, model: Model) -> float:
        """The variance of noise whose standard deviation is 10% of the embeddings' spread."""
        return (_DEFAULT_SHARE * (1.0 if self.relative else self._spread(model))) ** 2

    def describe(self, level: float, model: Model | None = None) -> str:
        """The level in words. With the `model`, an absolute variance is given as a share of its spread too."""
        if not self.relative and model is None:
            return f"noise of variance {level:.3g} on the word embeddings"
        share = math.sqrt(level) / (1.0 if self.relative else self._spread(model))
        variance = "a relative variance" if self.relative else "a variance"
        return f"noise of {float(f'{100 * share:.2g}'):g}% of the word embeddings' spread ({variance} of {level:.2g})"

    def predict_each(self, model: Predictor, texts: Sequence[Input], level: float, seeds: Sequence[int]) -> np.ndarray:
        """Each text's outputs under a separate draw, batched across texts."""
        noisy = self._wrap(model, level, 0)._network
        batch = as_batch(texts)
        size = model.batch_size or len(batch)
        answers = [
            noisy(take(batch, rows), seeds=[seeds[row] for row in rows])
            for rows in np.split(np.arange(len(batch)), range(size, len(batch), size))
        ]
        model.count(len(batch))
        return as_outputs(np.concatenate(answers), batch, model.task)

    def games(self, game: Game, levels: Sequence[float], seed: int) -> list[Game]:
        """The game under one draw of the noise, at each level. Where they can, the levels share forward passes."""
        wrappers = [self._wrap(game.predictor, level, np.random.default_rng(seed)) for level in levels]
        games = [Game(wrapper.predictor, game.features, game.label) for wrapper in wrappers]
        if len(games) < 2 or not wrappers[0]._network.network.keeps_row_order:
            return games
        together = Game(_side_by_side(wrappers), game.features, game.label)
        return [
            replace(one, shortcut=Shortcut(together, partial(_part, index, len(games))))
            for index, one in enumerate(games)
        ]

    def _wrap(self, model: Model, level: float, rng: Rng) -> EmbeddingNoiseWrapper:
        return EmbeddingNoiseWrapper(
            model, level, embedding=self.embedding, relative=self.relative, draw=self.draw, rng=rng, fixed=self.fixed
        )

    def _spread(self, model: Model) -> float:
        network = _network_of(as_predictor(model))
        from xstab.models.networks.noisy import embedding_spread

        return embedding_spread(network, self.embedding)


def _side_by_side(wrappers: Sequence[EmbeddingNoiseWrapper]) -> Predictor:
    """The answers of wrappers that differ only in their variance, from the same forward passes.

    One wrapper's texts of one length seldom fill a batch, and a pass has a fixed cost.
    """
    network, first = wrappers[0]._network, wrappers[0].predictor

    def ask_all(batch: Batch) -> np.ndarray:
        variances = np.repeat([wrapper._network.variance for wrapper in wrappers], len(batch))
        answers = network(take(batch, np.tile(np.arange(len(batch)), len(wrappers))), variances=variances)
        return np.hstack([as_outputs(part, batch, first.task) for part in np.split(answers, len(wrappers))])

    batch_size = first.batch_size and max(1, first.batch_size // len(wrappers))
    return Predictor(
        ask_all, batch_size=batch_size, task=first.task, counts_for=[wrapper.predictor for wrapper in wrappers]
    )


def _part(index: int, count: int, answers: Answers) -> np.ndarray:
    return np.hsplit(answers.outputs, count)[index]
