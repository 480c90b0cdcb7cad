"""An audit's settings: the user's, validated, and then the defaults that depend on the model and the inputs."""

import math
from collections import Counter
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field, replace
from enum import IntEnum
from functools import cached_property
from typing import NamedTuple

import numpy as np

from xstab._utils.checks import one_of, real_number, whole_number
from xstab._utils.seeds import stream
from xstab._utils.types import Input, Label
from xstab._version import VERSION
from xstab.audit.records import (
    BACKGROUND,
    INPUT,
    MODEL_SAMPLING,
    OUTPUT,
    RESEED,
    RETRAINING,
    SHARED_OUTPUT,
    VERDICTS,
    Condition,
    Phase,
)
from xstab.explainers.choice import as_explainer, default_explainer
from xstab.explainers.design import largest_budget
from xstab.explainers.protocol import Explainer, Refinable
from xstab.features import FeatureSpace
from xstab.features.input_noise import InputNoise
from xstab.metrics.measures import RANKINGS
from xstab.models import Predictor
from xstab.noise.calibration import N_PROBES, Calibration, rounded
from xstab.noise.probes import Probes
from xstab.noise.sources.input import InputSource, default_noise
from xstab.noise.sources.protocol import Source

#: How each of the two sources of output noise is drawn.
OUTPUT_DRAWS = {OUTPUT: "independent", SHARED_OUTPUT: "shared"}
# Intervals are then about a hundredth of the change wide, and every seed's scores are kept.
MAX_REPEATS = 10_000
# Multiples of the verdict's level. They span most smooth models' radius.
_LADDER = (4, 16)
# For one input, which varies only by its draws. Each seed costs a design, and an explanation at each level.
_MOST_PILOT_DRAWS = 12
_MOST_PILOT_SEEDS = 8
# Curves cost more than the verdict. Where nobody asked for them, they are drawn from a few of the inputs.
_FEWEST_CURVE_INPUTS = 5
_MOST_CURVE_INPUTS = 100
# A jump of 100% in one draw of 100 makes a change of 10%. `Effort.searched` is meant for that tolerance.
_USUAL_TOLERANCE = 0.1


class Stream(IntEnum):
    """Each purpose draws from a stream apart, so that adding a level or an explainer changes no other number."""

    MASKS = 0
    INPUT_NOISE = 1
    OUTPUT_NOISE = 2
    FLIPS = 3
    SOURCES = 4
    SEARCH = 5
    FAITHFULNESS = 6
    WALK = 7


class Job(NamedTuple):
    """One input."""

    position: int
    x: Input
    truth: object = None
    name: str | None = None
    segment: str | None = None


class Effort(NamedTuple):
    """How much an audit does, over all its inputs. It goes by the kind of model, never by a clock."""

    #: Draws of the input noise that the pilot explains, and the most that pilot and sample explain together.
    pilot: int
    most: int
    #: How many times the pilot they may be in any case, and how many times `most_searched` the search may be.
    growth: int
    #: Draws that the pilot searches for jumps. One that comes once in a hundred is among 320 nineteen times in 20.
    searched: int
    #: Under a tight tolerance rarer jumps matter, so more draws are searched, up to this many.
    most_searched: int
    #: Draws behind each flip rate.
    flips: int
    #: For each input: the masks that one searched draw is asked about, and those that measure faithfulness.
    search_masks: int
    faithfulness_masks: int


CHEAP = Effort(
    pilot=20, most=200, growth=4, searched=320, most_searched=2000, flips=100, search_masks=96, faithfulness_masks=200
)
COSTLY = Effort(
    pilot=5, most=18, growth=1, searched=60, most_searched=240, flips=50, search_masks=6, faithfulness_masks=40
)


@dataclass(frozen=True)
class SourceNote:
    """What a result keeps of a `Source`."""

    name: str
    remedy: str
    shares_draws: bool
    is_exhaustive: bool = False
    how_to_test: str = ""


@dataclass(frozen=True)
class Settings:
    """What an audit was asked to do, and the levels and draws that it chose. It is `Audit.settings`.

    Attributes
    ----------
    k, by, clip, tolerance, level, input_levels, output_levels, repeats, label
        The arguments of `audit`, with their defaults filled in. `level` is 0 for inputs that have no noise.
    seed : int
        What `rng` came to. Passing it as `rng` repeats the audit.
    explainers : tuple of str
    input_noise : str
    task, model : str
    n_background : int
    xstab_version : str
    """

    k: int
    by: str
    clip: bool
    tolerance: float
    seed: int
    level: float = 0.0
    input_levels: tuple[float, ...] = ()
    output_levels: tuple[float, ...] = ()
    #: Seeds for each input in the pilot.
    repeats: int = 2
    label: str | None = None

    explainers: tuple[str, ...] = ()
    #: For each explainer: whether it becomes exact at a budget of 2 ** features, and `Explainer.is_linear`.
    enumerates: tuple[bool, ...] = ()
    is_linear: tuple[bool, ...] = ()
    #: The largest budget that each takes for the widest input.
    most_samples: tuple[int, ...] = ()
    input_noise: str = ""
    #: Each input level in words, such as "noise of 2% of each column's spread".
    level_words: tuple[str, ...] = ()
    #: Small changes grow as ``level ** (1 / level_power)``.
    level_power: float = 1.0
    #: What output variances are measured in the square of: 1, or for regression the predictions' spread.
    output_unit: float = 1.0
    #: Those that apply, beside the seed and the input noise. Some may have had no draw.
    sources: tuple[SourceNote, ...] = ()
    #: The names of those that the user left out of ``sources=``.
    left_out: tuple[str, ...] = ()
    task: str = "classification"
    #: The model in a few words. Another name for the same model makes no other audit.
    model: str = field(default="", compare=False)
    n_background: int = 0
    xstab_version: str = VERSION
    #: What came before the inputs, such as choosing the levels, cost and warned of.
    n_queries: int = 0
    warnings: tuple[str, ...] = ()

    #: Whether the audit sizes its sample. With the user's `repeats`, every two seeds share a draw and none is added.
    is_sized: bool = False
    #: For each input, the pilot searches this many draws of the noise, and explains one from each of some strata.
    n_searched: int = 1
    n_strata: int = 1
    #: Every so many inputs are also run at the other levels.
    curve_step: int = 1
    #: The last phase that was planned.
    phase: int = Phase.PILOT
    #: The sample: how many times the pilot's seeds, and its draws, there are in all.
    times_the_seeds: int = 1
    times_the_draws: int = 1
    #: For each explainer, the squared change across the largest step of the model that was found near the inputs.
    largest_step: tuple[float, ...] = ()
    #: All steps that were found, as the share of draws that would cross one of that size.
    step_rate: float = 0.5
    #: Whether the last phase has work to do.
    places_blame: bool = False

    def __post_init__(self) -> None:
        if whole_number("repeats", self.repeats, 2) > MAX_REPEATS:
            raise ValueError(
                f"repeats must be at most {MAX_REPEATS:,}; got {self.repeats:,}. Audit more inputs instead."
            )
        one_of("by", self.by, RANKINGS)
        one_of("clip", self.clip, (True, False))
        object.__setattr__(self, "k", whole_number("k", self.k))
        object.__setattr__(self, "repeats", int(self.repeats))
        object.__setattr__(self, "tolerance", real_number("tolerance", self.tolerance, strict=True))

    @cached_property
    def conditions(self) -> tuple[Condition, ...]:
        """Each (source, level) that is compared with the clean run. Two matched output levels may be equal."""
        inputs = [Condition(INPUT, level) for level in self.input_levels]
        outputs = [Condition(source, level) for source in (OUTPUT, SHARED_OUTPUT) for level in self.output_levels]
        return (Condition(RESEED), *inputs, *outputs, *(Condition(source.name) for source in self.sources))

    def place(self, source: str, level: float = 0.0) -> int:
        return self.conditions.index(Condition(source, level))

    def note(self, source: str) -> SourceNote:
        return next((note for note in self.sources if note.name == source), SourceNote(source, "", False))


@dataclass(frozen=True)
class Experiment:
    """The settings, with the objects that they are about. It travels to each worker once a phase."""

    settings: Settings
    predictor: Predictor
    space: FeatureSpace
    explainers: Sequence[Explainer]
    #: Gives the model's Shapley values.
    reference: Explainer
    input_source: InputSource | None
    #: Those to try.
    sources: Sequence[Source]
    label: Label
    n_inputs: int
    effort: Effort
    #: Whether the user asked for output levels, and so should hear if they cannot reach an explainer.
    wants_output_noise: bool

    def stream(self, position: int, purpose: Stream, index: int = 0) -> np.random.Generator:
        return stream(self.settings.seed, position, purpose, index)

    def seed(self, position: int, purpose: Stream, index: int) -> int:
        return int(self.stream(position, purpose, index).integers(2**63))

    def naming_the_noise(self) -> AbstractContextManager[None]:
        """Inside it, an input that the model fails on is said to come from the noise."""
        return self.input_source.named_in_errors() if self.input_source else nullcontext()


def checked_explainers(explainer: object) -> list[Explainer | None]:
    """None stands for the default."""
    listed = list(explainer) if isinstance(explainer, list | tuple) else [explainer]
    if not listed:
        raise ValueError("explainer is an empty list. Pass at least one, or None for the default.")
    return [None if one is None else as_explainer(one) for one in listed]


def checked_sources(sources: Sequence[Source | str], built_in: Sequence[Source]) -> tuple[list[Source], set[str]]:
    """All sources, and the names of those to leave untried."""
    if not isinstance(sources, list | tuple):
        raise TypeError(f"sources must be a list; got a {type(sources).__name__}. Pass [source].")
    added = [source for source in sources if not isinstance(source, str)]
    taken = {RESEED, INPUT, OUTPUT, SHARED_OUTPUT, BACKGROUND, RETRAINING, MODEL_SAMPLING}
    for source in added:
        if isinstance(source, type) or Source not in type(source).__mro__ or not hasattr(source, "name"):
            raise TypeError(
                f"Each of sources must be an instance of a subclass of xstab.noise.Source, with a name; got {source!r}."
            )
        if source.name in taken:
            raise ValueError(f"Another source is already called {source.name!r}. Give this one another name.")
        if source.name in VERDICTS:
            raise ValueError(
                f"A fragile source's name becomes the verdict, and {source.name!r} is a verdict with another meaning. "
                "Give the source another name."
            )
        whole_number(f"n_draws of {source.name!r}", source.n_draws)
        taken.add(source.name)
    allowed = dict.fromkeys([RESEED, INPUT, *(source.name for source in (*built_in, *added))])
    named = [one_of("A name in sources", name, allowed) for name in sources if isinstance(name, str)]
    # A user's source takes the place of a built-in one of its name.
    kept = [source for source in built_in if source.name not in {one.name for one in added}]
    left_out = {source.name for source in kept if named and source.name not in named}
    return [*kept, *added], left_out


def set_up(
    settings: Settings,
    probes: Probes,
    space: FeatureSpace,
    *,
    explainers: Sequence[Explainer | None],
    noise: InputNoise | None,
    sources: Sequence[Source],
    left_out: set[str],
    label: Label,
    n_inputs: int,
) -> Experiment:
    """Fill in the defaults that depend on the kind of model and input. The levels come later, as they cost queries."""
    predictor = probes.predictor
    widest = max(probes.features, key=lambda features: len(features.names))
    reference = default_explainer(predictor, widest)
    chosen = [reference if explainer is None else explainer for explainer in explainers]
    noise = noise or default_noise(predictor, probes.features)
    applying = [source for source in sources if any(source.applies_to(game) for game in probes.games)]
    effort = COSTLY if predictor.is_costly(widest.original()) else CHEAP
    described = replace(
        settings,
        explainers=_distinct([explainer.name for explainer in chosen]),
        enumerates=tuple(explainer.enumerates for explainer in chosen),
        is_linear=tuple(explainer.is_linear for explainer in chosen),
        most_samples=tuple(_most_samples(explainer, len(widest.names)) for explainer in chosen),
        input_noise=noise.name if noise else "",
        level_power=float(noise.level_power) if noise else 1.0,
        output_unit=probes.output_unit(label),
        sources=tuple(
            SourceNote(source.name, source.remedy, source.shares_draws, source.is_exhaustive, source.how_to_test)
            for source in applying
        ),
        left_out=tuple(sorted(left_out)),
        task=predictor.task.name,
        model=predictor.description,
        n_background=0 if space.background is None else widest.rows_per_mask,
    )
    return Experiment(
        settings=with_pilot(described, effort, n_inputs, can_remove=widest.can_remove),
        predictor=predictor,
        space=space,
        explainers=chosen,
        reference=reference,
        input_source=InputSource(noise) if noise else None,
        sources=[source for source in applying if source.name not in left_out],
        label=label,
        n_inputs=n_inputs,
        effort=effort,
        wants_output_noise=any(settings.output_levels),
    )


def with_pilot(settings: Settings, effort: Effort, n_inputs: int, *, can_remove: bool) -> Settings:
    """With the pilot's seeds and draws for each input."""
    if not settings.is_sized:
        return settings
    n_explained = min(math.ceil(effort.pilot / n_inputs), _MOST_PILOT_DRAWS)
    rarer = max((_USUAL_TOLERANCE / settings.tolerance) ** 2, 1)
    n_searched = math.ceil(min(effort.searched * rarer, effort.most_searched) / n_inputs)
    # A jump needs a stratum apart from the calm draws.
    n_strata = min(max(n_explained, 2), n_searched)
    return replace(
        settings,
        repeats=min(2 * math.ceil(n_explained / 2), _MOST_PILOT_SEEDS),
        n_searched=n_searched if can_remove else n_strata,
        n_strata=n_strata,
    )


def with_levels(
    experiment: Experiment, probes: Probes, *, chooses_input_levels: bool, calibrates: bool, chooses_output_levels: bool
) -> Settings:
    """With the levels that the user left open. Only ``level=`` and the noise decide that of the verdict."""
    settings = experiment.settings
    if experiment.input_source is None:
        return replace(settings, level=0.0, input_levels=(), output_levels=())
    noise = experiment.input_source.noise
    column = probes.column(experiment.label)
    stated = settings.level or noise.default_level(experiment.predictor)
    n_draws = N_PROBES if calibrates or not stated else experiment.effort.flips
    calibration = Calibration(probes, experiment.input_source, n_draws, settings.output_unit, column)
    level = stated or calibration.gentle_level()

    levels = settings.input_levels
    if chooses_input_levels and (calibrates or not stated):
        levels = calibration.input_levels()
    elif chooses_input_levels:
        highest = max(noise.level_range[1], level) if noise.level_range else math.inf
        ladder = _LADDER if experiment.effort == CHEAP else ()
        levels = (0.0, *(min(rounded(level * factor), highest) for factor in ladder))
    levels = tuple(sorted({*levels, level}))
    outputs = calibration.output_levels(levels, settings.clip) if chooses_output_levels else settings.output_levels
    wants_curves = calibrates or not (chooses_input_levels and chooses_output_levels and settings.is_sized)
    n_inputs = experiment.n_inputs
    curve_step = max(math.ceil(n_inputs / _MOST_CURVE_INPUTS), 2 if n_inputs >= 2 * _FEWEST_CURVE_INPUTS else 1)
    return replace(
        settings,
        level=level,
        input_levels=levels,
        output_levels=outputs,
        level_words=tuple(noise.describe(one, experiment.predictor) for one in levels),
        curve_step=1 if wants_curves else curve_step,
    )


def _most_samples(explainer: Explainer, n_features: int) -> int:
    return explainer.maximum(n_features) if isinstance(explainer, Refinable) else largest_budget(n_features)


def _distinct(names: list[str]) -> tuple[str, ...]:
    counts = Counter(names)
    return tuple(name if counts[name] == 1 else f"{name} #{i + 1}" for i, name in enumerate(names))
