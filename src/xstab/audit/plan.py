"""What an audit does to each input: which perturbed games, explained with which seeds."""

import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from xstab._utils.seeds import stream
from xstab._utils.types import Input, Label
from xstab.audit.records import INPUT, OUTPUT, SHARED_OUTPUT, Arm, Record, Settings
from xstab.explainers.protocol import Explainer, ExplainsBatches
from xstab.features import FeatureSpace
from xstab.game import Game
from xstab.models import Predictor
from xstab.noise.output import with_output_noise
from xstab.noise.sources.input import InputSource
from xstab.noise.sources.protocol import Perturbation, Source

# Each purpose draws from a stream of its own, so that adding a level or an explainer changes no other number.
MASKS, INPUT_NOISE, OUTPUT_NOISE, FLIPS, SOURCES, SCREEN, FAITHFULNESS = range(7)
OUTPUT_DRAWS = {OUTPUT: "independent", SHARED_OUTPUT: "shared"}
# Enough rows to hide the cost of a call to a tree explainer, and few enough to spread over workers.
_BATCHED_INPUTS = 100


class Job(NamedTuple):
    """One input. `earlier` is its record from the rounds so far."""

    position: int
    x: Input
    truth: object = None
    name: str | None = None
    segment: str | None = None
    earlier: Record | None = None


class Request(NamedTuple):
    """One perturbed game to explain, once with each of `seeds`."""

    arm: Arm
    draw: int
    seeds: tuple[int, ...]
    perturbation: Perturbation


@dataclass(frozen=True)
class Plan:
    """What every input's audit needs. It travels to each worker once a round."""

    predictor: Predictor
    space: FeatureSpace
    explainers: Sequence[Explainer]
    #: Gives the model's own Shapley values.
    reference: Explainer
    input_source: InputSource
    sources: Sequence[Source]
    label: Label
    settings: Settings
    n_inputs: int
    #: Whether queries are dear, as to a network. That is told by the kind of model, never by a clock.
    is_costly: bool
    #: Whether the user asked for output levels, and so should hear if they cannot reach an explainer.
    wants_output_noise: bool

    @property
    def inputs_at_once(self) -> int:
        is_batched = all(isinstance(explainer, ExplainsBatches) for explainer in self.explainers)
        return _BATCHED_INPUTS if is_batched else 1

    def stream(self, position: int, purpose: int, index: int = 0) -> np.random.Generator:
        return stream(self.settings.seed, position, purpose, index)

    def seed(self, position: int, purpose: int, index: int) -> int:
        return int(self.stream(position, purpose, index).integers(2**63))

    def is_finished(self, record: Record | None) -> bool:
        if record is None or record.clean.shape[1] < self.settings.repeats:
            return False
        return not self.lacks_reference(record) and not self.lacks_screen(record)

    def lacks_reference(self, record: Record) -> bool:
        n_seeds = 0 if record.reference_clean is None else record.reference_clean.shape[1]
        return self.settings.has_reference and not record.constant and n_seeds < self.settings.repeats

    def lacks_screen(self, record: Record) -> bool:
        level = self.settings.screen_level
        return level is not None and not record.constant and record.outcomes[Arm(INPUT, level)].screen is None

    def requests(self, game: Game, position: int, draw: int, seeds: tuple[int, ...]) -> list[Request]:
        """Everything that is explained with the seeds of one draw. Other sources ride on the very first seed."""
        return [
            *self.input_requests(game, position, draw, seeds),
            *self._output_requests(game, position, draw, self._for_curves(seeds)),
            *(self._source_requests(game, position) if draw == 0 else ()),
        ]

    def input_requests(self, game: Game, position: int, draw: int, seeds: tuple[int, ...]) -> list[Request]:
        settings = self.settings
        levels_by_seeds: dict[tuple[int, ...], list[float]] = {}
        for level in filter(None, settings.input_levels):
            may_decide = settings.level is None or level == settings.level
            if own_seeds := seeds if may_decide else self._for_curves(seeds):
                levels_by_seeds.setdefault(own_seeds, []).append(level)
        seed = self.seed(position, INPUT_NOISE, draw)
        requests = []
        for own_seeds, levels in levels_by_seeds.items():
            for level, branches in zip(levels, self.input_source.perturbations(game, levels, seed), strict=True):
                requests += [Request(Arm(INPUT, level), draw, own_seeds, branch) for branch in branches]
        return requests

    def _for_curves(self, seeds: tuple[int, ...]) -> tuple[int, ...]:
        limit = self.settings.curve_repeats or self.settings.repeats
        return tuple(seed for seed in seeds if seed < limit)

    def _output_requests(self, game: Game, position: int, draw: int, seeds: tuple[int, ...]) -> Iterator[Request]:
        settings = self.settings
        if not seeds or not any(settings.output_levels):
            return
        seed = self.seed(position, OUTPUT_NOISE, draw)
        for source, kind in OUTPUT_DRAWS.items():
            for level in dict.fromkeys(filter(None, settings.output_levels)):
                noisy = with_output_noise(
                    game, level, draw=kind, clip=settings.clip, seed=seed, unit=settings.output_unit
                )
                yield Request(Arm(source, level), draw, seeds, Perturbation(noisy))

    def _source_requests(self, game: Game, position: int) -> Iterator[Request]:
        for source in self.sources:
            owner = () if source.shares_draws else (position,)
            for draw in range(source.n_draws):
                rng = stream(self.settings.seed, *owner, SOURCES, draw, zlib.crc32(source.name.encode()))
                perturbed = source.perturb(game, draw, rng)
                if not isinstance(perturbed, Game) or perturbed.n_features != game.n_features:
                    raise TypeError(f"The source {source.name!r} must return a Game with the same features.")
                yield Request(Arm(source.name), draw, (0,), Perturbation(perturbed))
