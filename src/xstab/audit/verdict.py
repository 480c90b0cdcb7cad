"""The verdict: which sources are surely beyond the tolerance, and whose fault that is."""

import math
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

from xstab.audit.estimate import Effect, Estimates, largest_first
from xstab.audit.records import BOTH, EXPLAINER, INCONCLUSIVE, INPUT, MODEL, MODEL_SAMPLING, RESEED, STABLE, Condition
from xstab.audit.shares import Shares, Split
from xstab.metrics.pooling import Pooled

#: Why a verdict is inconclusive.
UNSETTLED = "too little evidence"
AT_TOLERANCE = "at the tolerance"
NOT_REACHED = "not reached"
MOSTLY_EDITED = "most features edited"
NO_SCORES = "no scores"
FAILED = "inputs failed"

# A share between these is no clear fault of either side, unless its interval says so.
_AROUND_HALF = (0.2, 0.8)
# A change within this factor of the tolerance is at it: no sample of a practical size would put it on one side.
_NEAR = 1.1
# Samples are sized for twice the precision that would just do, since the estimate that sizes them is rough.
_SAFETY = 2


class Obstacle(NamedTuple):
    """Why figures within the tolerance would prove nothing."""

    reason: str
    explainer: int | None = None
    source: str | None = None


class Verdict(NamedTuple):
    word: str
    #: The effect that decides it: the largest of those beyond the tolerance, or else of those that may be.
    effect: Effect | None = None
    #: Why it is inconclusive.
    reason: str = ""


class Judge:
    """Compares an audit's effects with its tolerance."""

    def __init__(self, estimates: Estimates) -> None:
        self.estimates = estimates
        self.tolerance = estimates.settings.tolerance
        self._splits: dict[float, Split] = {}

    @cached_property
    def verdict(self) -> Verdict:
        """On every source that was tried."""
        estimates = self.estimates
        if not estimates.cases:  # "constant" or "memory"
            return Verdict(estimates.all_cases[0].excluded)
        return self._decided(estimates.overall, self.obstacles, estimates.settings.level)

    def is_beyond(self, effect: Effect) -> bool:
        return effect.change.low > self.tolerance

    def is_within(self, effect: Effect) -> bool:
        return effect.change.high <= self.tolerance

    def on_seed_and_noise(
        self, explainers: Sequence[int], level: float, inputs: Sequence[int] | None = None
    ) -> Verdict:
        """The verdict on those alone. A random model's answers count as the model's part."""
        estimates = self.estimates
        conditions = [one for one in estimates.tried if one.source in (RESEED, MODEL_SAMPLING)]
        effects = estimates.effects([*conditions, Condition(INPUT, level)] if level else conditions, inputs)
        effects = [effect for effect in effects if effect.explainer in explainers]
        if inputs is not None:  # One input of many may have a single draw, which gives no interval.
            effects = [_as_certain(effect) if math.isinf(effect.change.high) else effect for effect in effects]
        obstacles = [one for e in explainers for one in self._obstacles(e, level, inputs)]
        verdict = self._decided(effects, [one for one in obstacles if one.source in (None, INPUT)], level, inputs)
        return verdict._replace(word=MODEL) if verdict.word == MODEL_SAMPLING else verdict

    def split(self, level: float) -> Split:
        if level not in self._splits:
            self._splits[level] = Split(self.estimates, Condition(INPUT, level))
        return self._splits[level]

    def shares(self, e: int, level: float, inputs: Sequence[int] | None = None) -> Shares:
        return self.split(level).shares(e, inputs) if level else Shares()

    def whose(self, effect: Effect, level: float, inputs: Sequence[int] | None = None) -> str:
        """Whose fault a change under a new seed or under input noise is."""
        shares = self.shares(effect.explainer, level, inputs)
        value, low, high = shares.model
        if low > 0.5 or value > _AROUND_HALF[1]:
            return MODEL
        # Another method is no cure where the model's Shapley values move too far as well.
        if shares.method > shares.sampling and effect.change.value * math.sqrt(value) > self.tolerance:
            return BOTH
        return BOTH if high >= 0.5 and value >= _AROUND_HALF[0] else EXPLAINER

    @cached_property
    def obstacles(self) -> list[Obstacle]:
        estimates = self.estimates
        failed = [Obstacle(FAILED)] if any(not omission.skipped for omission in estimates.omissions) else []
        return failed + [one for e in estimates.explainers for one in self._obstacles(e, estimates.settings.level)]

    def times_more(self, effect: Effect) -> float:
        """How many times the evidence would put the interval on one side of the tolerance, if all of it counted."""
        value, low, high = effect.change
        if not value:
            return _SAFETY * (high / self.tolerance) ** 2
        # A lower limit near 0 overstates how far off the answer is, so there the upper one lends its width.
        end = high if value <= self.tolerance else max(low, value**2 / high)
        gap = abs(math.log(value / self.tolerance))
        if not gap or not 0 < end < math.inf:
            return math.inf
        # An upper limit that rests on one unseen input falls, in squares, as 1 / n. A standard error does as 1 / √n.
        by_squares = (end**2 - value**2) / (self.tolerance**2 - value**2)
        return _SAFETY * max((math.log(end / value) / gap) ** 2, by_squares)

    def is_at_tolerance(self, effect: Effect) -> bool:
        return self.tolerance / _NEAR < effect.change.value < self.tolerance * _NEAR

    def _decided(
        self,
        effects: Sequence[Effect],
        obstacles: Sequence[Obstacle],
        level: float,
        inputs: Sequence[int] | None = None,
    ) -> Verdict:
        ordered = largest_first(effects)
        for effect in filter(self.is_beyond, ordered):
            word = self.whose(effect, level, inputs) if effect.source in (RESEED, INPUT) else effect.source
            return Verdict(word, effect)
        for effect in ordered:
            if not self.is_within(effect):
                return Verdict(INCONCLUSIVE, effect, AT_TOLERANCE if self.is_at_tolerance(effect) else UNSETTLED)
        largest = ordered[0] if ordered else None
        return Verdict(INCONCLUSIVE, largest, obstacles[0].reason) if obstacles else Verdict(STABLE, largest)

    def _obstacles(self, e: int, level: float, inputs: Sequence[int] | None = None) -> Iterator[Obstacle]:
        estimates = self.estimates
        if not estimates.sizes[slice(None) if inputs is None else inputs, e].any():
            yield Obstacle(NO_SCORES, e)
            return
        if level and INPUT in estimates.untested:
            yield Obstacle(NOT_REACHED, e, INPUT)
        if self.shares(e, level, inputs).edited_share > 0.5:
            yield Obstacle(MOSTLY_EDITED, e, INPUT)
        # A linear explainer moves as the model does. Any other may ignore the model or the input that it is given.
        conditions = [Condition(INPUT, level) if one.source == INPUT else one for one in estimates.tried]
        for condition in () if estimates.settings.is_linear[e] else conditions:
            if estimates.moved_the_model(condition) and not estimates.moved_the_scores(condition)[e]:
                yield Obstacle(NOT_REACHED, e, condition.source)


def _as_certain(effect: Effect) -> Effect:
    return effect._replace(change=Pooled(*[effect.change.value] * 3))
