"""The arguments of `audit`, checked before any query is spent."""

from collections.abc import Sequence
from dataclasses import dataclass

import pandas as pd

from xstab._utils.checks import one_of, real_number, whole_number
from xstab._utils.seeds import Rng, as_seed
from xstab._utils.types import Label, Model
from xstab.audit.records import (
    BACKGROUND,
    INPUT,
    MODEL_SAMPLING,
    OUTPUT,
    RESEED,
    RETRAINING,
    SHARED_OUTPUT,
)
from xstab.explainers.choice import ExplainerLike, as_explainer
from xstab.explainers.protocol import Explainer
from xstab.features import FeatureSpace
from xstab.features.protocol import InputNoise
from xstab.metrics.measures import RANKINGS
from xstab.models import Predictor
from xstab.noise.calibration import checked_levels
from xstab.noise.probes import one_for_each_input
from xstab.noise.sources.protocol import Source
from xstab.noise.sources.retraining import Retraining

# Intervals are then about a hundredth of the change wide, and every seed's scores are kept.
MAX_REPEATS = 10_000
_OWN_SOURCES = (RESEED, INPUT, OUTPUT, SHARED_OUTPUT, BACKGROUND, RETRAINING, MODEL_SAMPLING)


@dataclass(frozen=True)
class Arguments:
    """As the user gave them. See `audit`."""

    predictor: Predictor
    space: FeatureSpace
    inputs: object
    explainer: ExplainerLike | Sequence[ExplainerLike] | None
    y: object
    input_noise: InputNoise | None
    input_levels: Sequence[float] | str | None
    output_levels: Sequence[float] | str | None
    repeats: int | None
    k: int
    by: str
    clip: bool
    tolerance: float
    level: float | None
    label: Label
    retrained: Sequence[Model] | None
    segments: object
    sources: Sequence[Source]
    rng: Rng


class Checked:
    """The arguments in the forms that an audit works with. None still stands for a default."""

    def __init__(self, given: Arguments) -> None:
        self.given = given
        self.predictor = given.predictor
        self.explainers = _explainers(given.explainer)
        self.input_noise = _input_noise(given.input_noise)
        self.input_levels = checked_levels("input", given.input_levels)
        self.output_levels = checked_levels("output", given.output_levels)
        self.level = None if given.level is None else real_number("level", given.level, strict=True)
        self.repeats = None if given.repeats is None else _repeats(given.repeats)
        self.k = whole_number("k", given.k)
        self.by = one_of("by", given.by, RANKINGS)
        self.clip = one_of("clip", given.clip, (True, False))
        self.tolerance = real_number("tolerance", given.tolerance, strict=True)
        self.seed = as_seed(given.rng)
        self.sources = _sources(given.sources)
        self.retraining = None if given.retrained is None else Retraining(given.retrained, given.predictor)
        self.xs = given.space.inputs(given.inputs)
        self.names = given.space.labels(given.inputs)
        self.y = one_for_each_input("y", given.y, given.inputs, len(self.xs), allows_rows=True)
        self.segments = _as_text(one_for_each_input("segments", given.segments, given.inputs, len(self.xs)))

    @property
    def wants_calibration(self) -> bool:
        return isinstance(self.given.input_levels, str) and self.input_levels is None

    def identity(self) -> dict[str, object]:
        """Everything that decides the results, by the name under which a checkpoint reports a difference."""
        given = self.given
        return {
            "inputs": self.xs,
            "y": self.y,
            "explainer": given.explainer,
            "input_noise": self.input_noise,
            "levels": (self.input_levels, self.output_levels),
            "input_levels": "calibrated" if self.wants_calibration else None,
            "background": given.space.background,
            "background weights": given.space.row_weights,
            "split": given.space.split,
            "mask": given.space.mask,
            "features": given.space.features,
            "repeats": self.repeats,
            "k": self.k,
            "by": self.by,
            "clip": self.clip,
            "tolerance": self.tolerance,
            "rng": None if given.rng is None else self.seed,
            "level": self.level,
            "label": given.label,
            "retrained": self.retraining and self.retraining.predictors,
            "segments": self.segments,
            "sources": self.sources or None,
            "index": self.names,
        }


def _explainers(explainer: object) -> list[Explainer | None]:
    listed = list(explainer) if isinstance(explainer, list | tuple) else [explainer]
    if not listed:
        raise ValueError("explainer is an empty list. Pass at least one, or None for the default.")
    return [None if one is None else as_explainer(one) for one in listed]


def _input_noise(noise: InputNoise | None) -> InputNoise | None:
    if noise is not None and (isinstance(noise, type) or not callable(noise)):
        raise TypeError(
            f"input_noise must be a function (model, x, level, rng), such as xstab.noise.Typos(); got {noise!r}."
        )
    return noise


def _repeats(repeats: int) -> int:
    if whole_number("repeats", repeats, 2) > MAX_REPEATS:
        raise ValueError(f"repeats must be at most {MAX_REPEATS:,}; got {repeats:,}. Audit more inputs instead.")
    return int(repeats)


def _sources(sources: Sequence[Source]) -> list[Source]:
    if not isinstance(sources, list | tuple):
        raise TypeError(f"sources must be a list; got a {type(sources).__name__}. Pass [source].")
    taken = set(_OWN_SOURCES)
    for source in sources:
        if isinstance(source, type) or not isinstance(source, Source):
            raise TypeError(
                f"Each of sources must be an instance of a subclass of xstab.noise.Source, with a name; got {source!r}."
            )
        if source.name in taken:
            raise ValueError(f"Another source is already called {source.name!r}. Give this one a name of its own.")
        whole_number(f"n_draws of {source.name!r}", source.n_draws)
        taken.add(source.name)
    return list(sources)


def _as_text(segments: list[object] | None) -> list[str] | None:
    return segments and ["(missing)" if pd.isna(segment) else str(segment) for segment in segments]  # type: ignore[return-value]
