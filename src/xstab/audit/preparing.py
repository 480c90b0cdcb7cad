"""From checked arguments to a plan: the defaults that depend on the model and the inputs."""

import math
from collections import Counter

from xstab._version import VERSION
from xstab.audit import rounds
from xstab.audit.arguments import Checked
from xstab.audit.plan import Job, Plan
from xstab.audit.records import Settings, SourceNote
from xstab.explainers.choice import default_explainer
from xstab.explainers.protocol import Explainer
from xstab.features import FeatureSpace
from xstab.noise.calibration import Calibration, rounded
from xstab.noise.probes import Probes
from xstab.noise.sources.background import BackgroundResampling
from xstab.noise.sources.input import InputSource
from xstab.noise.sources.sampling import ModelSampling

# Around the verdict's level, each this many times the last. The widest span finds most models' radius.
_LADDER = (1 / 4, 1, 4, 16)
# Where queries are dear there is one level above the verdict's, at which a smooth model moves this many times as far.
_STEP_IF_COSTLY = 4


class Preparation:
    """Asks the model about a sample of the inputs, and so refuses one that cannot be audited at all."""

    def __init__(self, arguments: Checked) -> None:
        self._arguments = arguments
        predictor = arguments.predictor
        self._probes = Probes(predictor, arguments.xs, arguments.given.space, arguments.y, arguments.seed)
        self._unit = self._probes.output_unit(arguments.given.label)
        self._column = self._probes.column(arguments.given.label)
        widest = max(self._probes.features, key=lambda features: len(features.names))
        self.can_remove = widest.can_remove
        self._is_costly = predictor.is_costly(widest.original())
        self._default = default_explainer(predictor, widest)
        if arguments.input_noise is None:
            self._input_source = InputSource.default(predictor, self._probes.features)
        else:
            self._input_source = InputSource(arguments.input_noise)
        candidates = [
            BackgroundResampling(),
            ModelSampling(),
            *filter(None, [arguments.retraining]),
            *arguments.sources,
        ]
        self._sources = [source for source in candidates if source.applies_to(self._probes.games[0])]

    def effort(self, level: float | None) -> rounds.Effort:
        if not self._is_costly:
            return rounds.CHEAP
        return rounds.COSTLY if level else rounds.COSTLY_AT_EVERY_LEVEL

    def settings(self) -> Settings:
        """Those of the first round. Choosing the levels costs queries."""
        arguments = self._arguments
        predictor = arguments.predictor
        source = self._input_source
        level = self._verdict_level()
        effort = self.effort(level)
        calibration = Calibration(self._probes, source, effort.flips, self._unit, self._column)
        input_levels = self._input_levels(level, calibration)
        output_levels = arguments.output_levels
        if output_levels is None:
            output_levels = calibration.output_levels(input_levels, arguments.clip)
        repeats = arguments.repeats or rounds.repeats_for(effort.first, len(arguments.xs))
        has_own_curves = arguments.input_levels is not None or arguments.repeats is not None or level is None
        explainers = self._explainers(self._default)
        first = self._probes.features[0]
        return Settings(
            explainers=_distinct([explainer.name for explainer in explainers]),
            enumerates=tuple(explainer.enumerates for explainer in explainers),
            input_noise=source.noise_name,
            input_levels=input_levels,
            output_levels=output_levels,
            clip=arguments.clip,
            repeats=repeats,
            k=arguments.k,
            by=arguments.by,
            tolerance=arguments.tolerance,
            seed=arguments.seed,
            n_queries=0,
            warnings=(),
            level=level,
            level_words=tuple(source.describe(own, predictor) for own in input_levels),
            sources=tuple(SourceNote(own.name, own.remedy, own.shares_draws) for own in self._sources),
            task=predictor.task.name,
            model=predictor.description,
            n_background=0 if arguments.given.space.background is None else first.rows_per_mask,
            label=None if arguments.given.label is None else str(arguments.given.label),
            xstab_version=VERSION,
            level_power=source.level_power,
            output_unit=self._unit,
            curve_repeats=1 if self._is_costly and not has_own_curves else repeats,
            flip_draws=effort.flips,
            preview_draws=self._preview_draws(level, repeats),
            draws_in_rounds=arguments.repeats is None,
        )

    def plan(self, settings: Settings, space: FeatureSpace, default: Explainer | None = None) -> Plan:
        """`settings` and `space` may come from a checkpoint, and `default` be that of the release that began it."""
        arguments = self._arguments
        names = [note.name for note in settings.sources]
        return Plan(
            predictor=arguments.predictor,
            space=space,
            explainers=self._explainers(default or self._default),
            reference=self._default,
            input_source=self._input_source,
            sources=[source for source in self._sources if source.name in names],
            label=arguments.given.label,
            settings=settings,
            n_inputs=len(arguments.xs),
            is_costly=self._is_costly,
            wants_output_noise=any(arguments.output_levels or ()),
        )

    def jobs(self) -> list[Job]:
        arguments = self._arguments
        nothing = [None] * len(arguments.xs)
        truths = nothing if self._probes.truths is None else list(self._probes.truths)
        columns = zip(arguments.xs, truths, arguments.names or nothing, arguments.segments or nothing, strict=True)
        return [Job(position, *own) for position, own in enumerate(columns)]

    def _explainers(self, default: Explainer) -> list[Explainer]:
        return [default if explainer is None else explainer for explainer in self._arguments.explainers]

    def _preview_draws(self, level: float | None, repeats: int) -> int:
        """For each input. A preview stands in for later rounds, so it needs an audit that would draw them."""
        arguments = self._arguments
        predictor = arguments.predictor
        saves_queries = self._is_costly and arguments.repeats is None and bool(level)
        is_sound = self._input_source.is_smooth and predictor.task.has_classes and not predictor.is_random
        n_draws = math.ceil(rounds.PREVIEWED / len(arguments.xs))
        return n_draws if saves_queries and is_sound and n_draws > repeats else 0

    def _verdict_level(self) -> float | None:
        arguments = self._arguments
        if arguments.level is not None or arguments.given.input_levels is not None:
            return arguments.level
        return self._input_source.default_level(arguments.predictor)

    def _input_levels(self, level: float | None, calibration: Calibration) -> tuple[float, ...]:
        arguments = self._arguments
        levels = arguments.input_levels
        # True labels ask for the paper's curves, which follow the accuracy down.
        if levels is None and (level is None or arguments.wants_calibration or arguments.y is not None):
            levels = calibration.input_levels()
        if level is None:
            return levels or ()
        if levels is None:
            source = self._input_source
            factors = (_STEP_IF_COSTLY**source.level_power,) if self._is_costly else _LADDER
            highest = max(source.level_range[1], level) if source.declares_range else float("inf")
            levels = (0.0, *(min(rounded(level * factor), highest) for factor in factors if factor != 1))
        return tuple(sorted({*levels, level}))


def _distinct(names: list[str]) -> tuple[str, ...]:
    counts = Counter(names)
    return tuple(name if counts[name] == 1 else f"{name} #{i + 1}" for i, name in enumerate(names))
