"""Gaussian noise on word embeddings: the input side of Tang, Chen and Ji."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import KW_ONLY, dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, ClassVar

import numpy as np
import torch

from xstab._utils.checks import one_of, real_number
from xstab._utils.seeds import Rng, as_seed, stream
from xstab._utils.tables import SIDES
from xstab._utils.types import Input, Model
from xstab.game import Answers, Game, Shortcut
from xstab.models import Predictor, as_predictor
from xstab.models.batches import Batch, as_batch, take
from xstab.models.networks.embeddings import EmbeddingChoice, Lookup, NoEmbedding, as_looked_up, word_lookups
from xstab.models.networks.loan import Loan, borrowed
from xstab.models.networks.network import AmbiguousRows, Network
from xstab.models.outputs import as_outputs
from xstab.noise.output import DRAWS

if TYPE_CHECKING:
    from xstab.models.networks.embeddings import EmbeddingChoice
    from xstab.models.networks.network import Network

# The verdict's level: a standard deviation of 10% of the embeddings' own.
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


class EmbeddingNoiseWrapper(Predictor):
    """A ``predict_proba`` that adds Gaussian noise to a torch model's word embeddings.

    Padding, special tokens and a prompt's template get no noise. The model is unchanged outside the wrapper's calls.

    Parameters
    ----------
    model : object
        A transformers pipeline, a torch model with `tokenizer`, `as_predictor` of either, or a `PromptClassifier`.
    variance : float
        The variance of the noise on each coordinate.
    tokenizer : object, optional
        As in `as_predictor`.
    embedding : nn.Embedding or str, optional
        The word embedding or its name, where a plain module has several.
    relative : bool
        Measure `variance` in units of the embeddings' own variance.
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

    function: NoisyNetwork

    def __init__(
        self,
        model: Model,
        variance: float,
        *,
        tokenizer: object = None,
        embedding: EmbeddingChoice = None,
        relative: bool = False,
        draw: str = "shared",
        rng: Rng = None,
        fixed: str | None = None,
    ) -> None:
        variance = real_number("variance", variance)
        one_of("relative", relative, (True, False))
        one_of("draw", draw, DRAWS)
        one_of("fixed", fixed, (None, *SIDES))
        self.clean = as_predictor(model, tokenizer)
        network = _network_of(self.clean)
        from xstab.noise.embedding import NoisyNetwork

        super().__init__(
            NoisyNetwork(network, embedding, variance, relative, draw, as_seed(rng), fixed),
            batch_size=self.clean.batch_size,
            class_names=self.clean.class_names,
            task=self.clean.task,
            origin=replace(self.clean.origin, description=f"{self.clean.description} with embedding noise"),
            counts_for=[self.clean],
        )


@dataclass(frozen=True)
class EmbeddingNoise:
    """Input noise for torch text models. The level is the `variance` of an `EmbeddingNoiseWrapper`.

    An audit takes its verdict at a standard deviation of 10% of the embeddings' own.

    Parameters
    ----------
    embedding : nn.Embedding or str, optional
        The word embedding or its name, where a plain module has several.
    relative : bool
        Measure levels in units of the embeddings' own variance.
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
    is_smooth: ClassVar[bool] = True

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
        from xstab.noise.embedding import has_word_vectors

        network = _network_of(predictor)
        return has_word_vectors(network, self.embedding) and (self.fixed is None or network.reader.knows_spans)

    def default_level(self, model: Model) -> float:
        """The variance of noise whose standard deviation is 10% of the embeddings' own."""
        return (_DEFAULT_SHARE * (1.0 if self.relative else self._spread(model))) ** 2

    def describe(self, level: float, model: Model | None = None) -> str:
        """The level in words. With the `model`, an absolute variance is given as a share of its spread too."""
        if not self.relative and model is None:
            return f"noise of variance {level:.3g} on the word embeddings"
        share = math.sqrt(level) / (1.0 if self.relative else self._spread(model))
        variance = "a relative variance" if self.relative else "a variance"
        return f"noise of {float(f'{100 * share:.2g}'):g}% of the word embeddings' spread ({variance} of {level:.2g})"

    def predict_each(self, model: Predictor, texts: Sequence[Input], level: float, seeds: Sequence[int]) -> np.ndarray:
        """Each text's outputs under its own draw, batched across texts."""
        noisy = self._wrap(model, level, 0).function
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
        games = [Game(wrapper, game.features, game.label) for wrapper in wrappers]
        if len(games) < 2 or not wrappers[0].function.network.keeps_row_order:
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
        from xstab.noise.embedding import embedding_spread

        return embedding_spread(network, self.embedding)


def _side_by_side(wrappers: Sequence[EmbeddingNoiseWrapper]) -> Predictor:
    """The answers of wrappers that differ only in their variance, from the same forward passes.

    One wrapper's texts of one length seldom fill a batch, and a pass has a fixed cost.
    """
    first = wrappers[0]

    def ask_all(batch: Batch) -> np.ndarray:
        variances = np.repeat([wrapper.function.variance for wrapper in wrappers], len(batch))
        answers = first.function(take(batch, np.tile(np.arange(len(batch)), len(wrappers))), variances=variances)
        return np.hstack([as_outputs(part, batch, first.task) for part in np.split(answers, len(wrappers))])

    batch_size = first.batch_size and max(1, first.batch_size // len(wrappers))
    return Predictor(ask_all, batch_size=batch_size, task=first.task, counts_for=wrappers)


def _part(index: int, count: int, answers: Answers) -> np.ndarray:
    return np.hsplit(answers.outputs, count)[index]


class NoisyNetwork:
    """A network whose embeddings are perturbed during its own calls, and at no other time."""

    def __init__(
        self,
        network: Network,
        embedding: EmbeddingChoice,
        variance: float,
        relative: bool,
        draw: str,
        seed: int,
        fixed: str | None,
    ) -> None:
        if fixed is not None and not network.reader.knows_spans:
            raise ValueError(
                "Embedding noise can spare one side of a pair only with a fast transformers tokenizer, which tells "
                f"the sides apart. Use xstab.noise.Typos(fixed={fixed!r})."
            )
        self.network = network
        self.fixed = fixed
        self.variance = variance
        self.relative = relative
        self.draw = draw
        self.seed = seed
        self.lookups = word_lookups(network.module, embedding)
        tokenizer = network.reader.tokenizer
        special = [] if tokenizer is None else tokenizer.convert_tokens_to_ids(list(network.special_tokens))
        self.exempt_ids = sorted({*special, *(lookup.table.padding_idx for lookup in self.lookups)} - {None})
        self.token_noise: dict[int, np.ndarray] = {}
        self._spreads: dict[torch.nn.Module, float] = {}

    def __call__(
        self, batch: Batch, seeds: Sequence[int] | None = None, variances: np.ndarray | None = None
    ) -> np.ndarray:
        """With `seeds` or `variances`, each row gets the noise of a wrapper of its own, all in the same passes."""
        with borrowed(self.network.module) as loan:
            noise = _Noise(self, loan, seeds, variances)
            with loan.editing(self.lookups, noise):
                answers = self.network.answer(loan, batch)
        if not noise.was_called:
            raise RuntimeError(
                "The noise never reached the model: it did not call its word embedding. "
                "Pass embedding= with the nn.Embedding that the forward pass uses."
            )
        return answers

    @property
    def mask_token(self) -> str | None:
        return self.network.mask_token

    @property
    def special_tokens(self) -> tuple[str, ...]:
        return self.network.special_tokens

    @contextmanager
    def attached(self) -> Iterator[Loan]:
        """Also perturb direct uses of the module inside the block. Other wrappers of it stay as they are."""
        with self.network.attached(is_noisy=self.variance > 0) as loan, loan.editing(self.lookups, _Noise(self, loan)):
            yield loan

    def unit(self, lookup: Lookup) -> float:
        """The standard deviation of the noise at a variance of 1."""
        if self.relative and lookup.module not in self._spreads:
            self._spreads[lookup.module] = lookup.spread()
        return self._spreads.get(lookup.module, 1.0)


def has_word_vectors(network: Network, embedding: EmbeddingChoice) -> bool:
    try:
        return network.reader.reads_text and bool(word_lookups(network.module, embedding))
    except NoEmbedding:
        return False


def embedding_spread(network: Network, embedding: EmbeddingChoice) -> float:
    """The standard deviation of the network's word vectors."""
    with borrowed(network.module):
        return word_lookups(network.module, embedding)[0].spread()


@dataclass
class _Noise:
    """The edit that one call makes. `seeds` and `variances` go with the rows of its batch."""

    owner: NoisyNetwork
    loan: Loan
    seeds: Sequence[int] | None = None
    variances: np.ndarray | None = None
    was_called: bool = False

    def __call__(self, lookup: Lookup, ids: np.ndarray, vectors: torch.Tensor) -> torch.Tensor:
        self.was_called = True
        is_own = self._is_own(ids)
        if self.owner.variance == 0 or not is_own.any():
            return vectors
        width = vectors.shape[-1]
        scale = self._deviations(ids) * self.owner.unit(lookup)
        if self.owner.draw == "shared" and self.seeds is None:
            noise = _by_token(ids, width, self.owner.seed, self.owner.token_noise)
        else:
            noise = self._by_row(ids, is_own, width)
        noise[~is_own | np.isin(ids, self.owner.exempt_ids)] = 0
        return vectors + torch.from_numpy(noise * scale.astype(np.float32)).to(vectors)

    def _is_own(self, ids: np.ndarray) -> np.ndarray:
        """Which tokens are the user's, and not those of a template, of a label or of a fixed side."""
        tokens = self.loan.tokens
        fixed = self.owner.fixed
        if tokens is None or tokens.spans is None or not (tokens.has_template or fixed):
            return np.ones(ids.shape, bool)
        starts, ends = np.moveaxis(tokens.spans(), -1, 0)
        is_own = ends > starts
        if fixed:
            sides = np.where(starts < tokens.boundaries[:, None], *SIDES)
            is_own &= sides != fixed
        as_seen = as_looked_up(is_own, tokens.ids, ids)
        return np.zeros(ids.shape, bool) if as_seen is None else as_seen

    def _deviations(self, ids: np.ndarray) -> np.ndarray:
        """The noise's standard deviations, shaped to multiply the vectors of `ids`."""
        variances = np.array([self.owner.variance]) if self.variances is None else self.variances[self.loan.rows]
        if (variances == variances[0]).all():
            return np.sqrt(variances[:1])
        later_axes = ids.ndim - self._axis_of_rows(ids, len(variances))
        return np.sqrt(variances).reshape(-1, *[1] * later_axes)

    def _by_row(self, ids: np.ndarray, is_own: np.ndarray, width: int) -> np.ndarray:
        rows = self.loan.rows
        positions = list(range(len(ids))) if rows is None else rows.tolist()
        if len(positions) == 1:
            return self._for_row(positions[0], ids, is_own, width)
        axis = 0 if rows is None else self._axis_of_rows(ids, len(rows))
        by_row = zip(positions, np.moveaxis(ids, axis, 0), np.moveaxis(is_own, axis, 0), strict=True)
        return np.stack([self._for_row(*row, width) for row in by_row], axis)

    def _for_row(self, position: int, ids: np.ndarray, is_own: np.ndarray, width: int) -> np.ndarray:
        seed = self.owner.seed if self.seeds is None else self.seeds[position]
        own = ids[is_own]
        noise = np.zeros((*ids.shape, width), np.float32)
        if self.owner.draw == "independent":
            noise[is_own] = stream(seed, *own.tolist()).standard_normal((len(own), width), np.float32)
        elif len(own):
            noise[is_own] = _by_token(own, width, seed, {})
        return noise

    def _axis_of_rows(self, ids: np.ndarray, n_rows: int) -> int:
        """XLNet and many LSTMs put time first. Where the shape does not tell, fewer rows will."""
        if ids.shape.count(n_rows) != 1:
            raise AmbiguousRows
        return ids.shape.index(n_rows)


def _by_token(ids: np.ndarray, width: int, seed: int, known: dict[int, np.ndarray]) -> np.ndarray:
    distinct, places = np.unique(ids, return_inverse=True)
    for token in distinct.tolist():
        if token not in known:
            known[token] = stream(seed, token).standard_normal(width, np.float32)
    return np.stack([known[token] for token in distinct.tolist()])[places.reshape(ids.shape)]
