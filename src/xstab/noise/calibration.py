"""Noise levels that suit the model at hand, with the two sides matched by their effect."""

import math
from collections.abc import Callable, Iterable, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

from xstab._utils.checks import one_of, real_number
from xstab._utils.seeds import Rng, as_seed
from xstab._utils.types import Label, Model, TableLike
from xstab.features import Cutter, Splitter
from xstab.features.input_noise import InputNoise, NoiseFunction, as_input_noise
from xstab.features.space import feature_space
from xstab.models import as_predictor
from xstab.noise.probes import Probes, one_for_each_input
from xstab.noise.sources.input import InputSource, default_noise

N_PROBES = 100
_GENTLE_FLIPS = 0.02
_STRONG_FLIPS = 0.2
# Output noise costs no query, so it is tried on this many numbers.
_OUTPUT_NUMBERS = 20_000
_VARIANCE_RANGE = (1e-12, 100.0)
_ROUND_OFF = 1e-12
# Where the search runs if a noise states no `level_range`.
_USUAL_RANGE = (1e-4, 1.0)


class Levels(NamedTuple):
    """Levels of input noise, and variances of output noise.

    Attributes
    ----------
    input, output : tuple of float
        In rising order. Each output level has about the effect of the input level beside it.

    Examples
    --------
    >>> PAPER_LEVELS.output
    (0.0, 0.25, 0.5, 0.75, 1.0)
    """

    input: tuple[float, ...]
    output: tuple[float, ...]


#: Table 3 of Tang, Chen and Ji. The input levels are variances of embedding noise.
PAPER_LEVELS = Levels((0.0, 0.05, 0.1, 0.15, 0.2), (0.0, 0.25, 0.5, 0.75, 1.0))


def calibrate(
    model: Model,
    inputs: object,
    *,
    y: object = None,
    background: TableLike = None,
    input_noise: InputNoise | NoiseFunction | None = None,
    input_levels: Sequence[float] | str | None = None,
    clip: bool = True,
    split: Splitter | None = None,
    features: Cutter | None = None,
    rng: Rng = None,
    label: Label = None,
) -> Levels:
    """The levels that ``audit(..., input_levels="calibrated")`` chooses.

    The input levels are 0, a quarter of the gentle level, the gentle level (the strongest that flips at
    most 2% of the predicted labels), the strong level (20%), and the geometric mean of those two. The search
    covers the noise's ``level_range``, or 0.0001 to 1 if it has none. For regression, the share of flips gives way
    to the mean change in the prediction, in units of its spread.

    Each output variance is the one whose per-query noise costs as much accuracy as the input level beside
    it. Without `y`, or where accuracy does not clearly fall, it flips as many labels; where none flip, it moves the
    outputs as far.

    Parameters
    ----------
    model, inputs, y, background, input_noise, input_levels, clip, split, features, rng, label : object
        As in `audit`.

    Returns
    -------
    Levels

    Examples
    --------
    >>> model = lambda texts: [0.3 + 0.4 * ("good" in text) for text in texts]
    >>> len(calibrate(model, ["a good film", "good fun"], rng=0).input)
    5
    """
    one_of("clip", clip, (True, False))
    predictor = as_predictor(model)
    space = feature_space(model=predictor, background=background, split=split, features=features)
    xs = space.inputs(inputs)
    truths = one_for_each_input("y", y, inputs, len(xs), allows_rows=True)
    probes = Probes(predictor, xs, space, truths, as_seed(rng))
    noise = default_noise(predictor, probes.features) if input_noise is None else as_input_noise(input_noise)
    if noise is None:
        raise ValueError("These inputs have no default noise to calibrate. Pass input_noise=.")
    given = checked_levels("input", input_levels)
    calibration = Calibration(probes, InputSource(noise), N_PROBES, probes.output_unit(label), probes.column(label))
    chosen = calibration.input_levels() if given is None else given
    return Levels(chosen, calibration.output_levels(chosen, clip))


class _Effect(NamedTuple):
    """What a noise does to the predictions, from the most telling measure to the most sensitive."""

    accuracy_lost: float
    flipped: float
    moved: float


class Calibration:
    """Tries levels on the probes, each of which keeps one draw of the noise."""

    def __init__(self, probes: Probes, source: InputSource, n_draws: int, unit: float, column: int) -> None:
        copies = math.ceil(n_draws / len(probes.games))
        self._probes = probes
        self._source = source
        self._unit = unit
        self._column = column
        self._task = probes.predictor.task
        self._games = probes.games * copies
        self._clean = np.tile(probes.outputs, (copies, 1))
        self._truths = None if probes.truths is None else np.concatenate([probes.truths[probes.positions]] * copies)
        self._seeds = probes.rng.integers(2**63, size=len(self._games)).tolist()
        self._input_effect = cache(self._try_input_level)

    def gentle_level(self) -> float:
        """The strongest input level that leaves nearly all predictions as they are."""
        return self._input_level_for(_GENTLE_FLIPS)

    def input_levels(self) -> tuple[float, ...]:
        gentle = self.gentle_level()
        strong = self._input_level_for(_STRONG_FLIPS)
        ladder = [gentle / 4, gentle, math.sqrt(gentle * strong), strong]
        if strong < 1.5 * gentle:  # The range ends before the labels give way.
            ladder = [gentle / 8, gentle / 4, gentle / 2, gentle]
        return (0.0, *map(rounded, ladder))

    def output_levels(self, input_levels: Sequence[float], clip: bool) -> tuple[float, ...]:
        """The variance that matches each input level."""
        n_draws = max(1, _OUTPUT_NUMBERS // self._clean.size)
        normal = self._unit * self._probes.rng.standard_normal((n_draws, *self._clean.shape))
        matched = [self._match(self._input_effect(level), normal, clip) if level else 0.0 for level in input_levels]
        return tuple(np.maximum.accumulate(matched).tolist())

    def _input_level_for(self, flips: float) -> float:
        def disruption(level: float) -> float:
            effect = self._input_effect(level)
            return effect.flipped if self._task.has_classes else effect.moved / self._unit

        return _strongest(disruption, flips, *(self._source.noise.level_range or _USUAL_RANGE))

    def _try_input_level(self, level: float) -> _Effect:
        outputs, _ = self._source.predictions(self._games, level, self._seeds)
        return self._effect(outputs[None])

    def _effect(self, noisy: np.ndarray) -> _Effect:
        """`noisy` is by (draw, probe, output)."""
        clean = np.tile(self._clean, (len(noisy), 1))
        after = noisy.reshape(clean.shape)
        moves = np.abs(after - clean)
        if not self._task.has_classes:  # The outputs differ in scale.
            return _Effect(0.0, 0.0, moves[:, self._column].mean())
        lost = 0.0
        if self._truths is not None:
            truths = np.concatenate([self._truths] * len(noisy))
            lost = np.mean(self._task.correct(clean, truths)) - np.mean(self._task.correct(after, truths))
        return _Effect(lost, np.mean(self._task.changed(clean, after)), moves.mean())

    def _match(self, target: _Effect, normal: np.ndarray, clip: bool) -> float:
        # Flips help and harm accuracy alike, so a loss within two standard errors of none says nothing.
        clear = np.array(target) > [2 * math.sqrt(target.flipped / len(self._clean)), 0, _ROUND_OFF]
        if not clear.any():
            return 0.0
        which = int(clear.argmax())

        def effect(variance: float) -> float:
            return self._effect(self._task.add_noise(self._clean, math.sqrt(variance) * normal, clip))[which]

        return _strongest(effect, target[which], *_VARIANCE_RANGE, precision=1.03)


def _strongest(
    effect: Callable[[float], float], target: float, low: float, high: float, precision: float = 1.2
) -> float:
    """Bisect, on a log scale, for the strongest level whose effect is at most the target."""
    if effect(high) <= target:
        return high
    while high > precision * low:
        middle = rounded(math.sqrt(low * high))
        if effect(middle) <= target:
            low = middle
        else:
            high = middle
    return low


def rounded(level: float) -> float:
    return float(f"{level:.3g}")


def checked_levels(side: str, levels: Sequence[float] | float | str | None) -> tuple[float, ...] | None:
    """Sorted levels, or None where they are to be chosen."""
    if levels is None:
        return None
    if isinstance(levels, str):
        one_of(f"{side}_levels", levels, ("paper", "calibrated"))
        return getattr(PAPER_LEVELS, side) if levels == "paper" else None
    listed = levels if isinstance(levels, Iterable) else [levels]
    values = [real_number(f"Each of {side}_levels", level) for level in listed]
    if side == "input" and not values:
        raise ValueError("input_levels is empty, so there is no model side to judge. Pass a level, or None.")
    return tuple(sorted(set(values)))
