"""Noise levels that suit the model at hand, with the two sides matched by their effect."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from xstab._checks import one_of, real_number
from xstab._seeds import Rng, as_seed, stream
from xstab.features import Features, FeatureSpace, NoWords
from xstab.features.choice import as_inputs
from xstab.features.row import as_background
from xstab.features.words import Splitter
from xstab.models import Predictor, as_predictor
from xstab.models.batches import join
from xstab.noise.output import add_noise
from xstab.noise.sampling import InputNoise, default_noise, noisy_predictions, usable_features
from xstab.tables import check_same_order

N_PROBES = 100
_MOST_INPUTS = 300
_GENTLE_FLIPS, _STRONG_FLIPS = 0.02, 0.2


class Levels(NamedTuple):
    """Levels of input noise, and variances of output noise."""

    input: tuple[float, ...]
    output: tuple[float, ...]


#: Table 3 of Tang, Chen and Ji. The input levels are variances of embedding noise.
PAPER_LEVELS = Levels((0.0, 0.05, 0.1, 0.15, 0.2), (0.0, 0.25, 0.5, 0.75, 1.0))


def calibrate(
    model: Any,
    inputs: Any,
    *,
    y: Any = None,
    background: Any = None,
    input_noise: InputNoise | None = None,
    input_levels: Sequence[float] | str | None = None,
    clip: bool = True,
    split: Splitter | None = None,
    rng: Rng = None,
) -> Levels:
    """The levels that `audit` would choose. The arguments are those of `audit`.

    The input levels are 0, a quarter of the gentle level, the gentle level (the strongest that flips at
    most 2% of the predicted labels), the strong level (20%), and the geometric mean of those two. The search
    covers the noise's ``level_range``, or 0.0001 to 1 if it has none.

    Each output variance is the one whose per-query noise costs as much accuracy as the input level beside
    it. Without `y`, or where accuracy does not clearly fall, it flips as many labels; where none flip, it moves the
    probabilities as far.
    """
    one_of("clip", clip, (True, False))
    predictor, table = as_predictor(model), as_background(background)
    xs = as_inputs(inputs, table is not None)
    noise = input_noise or default_noise(predictor, usable_features(FeatureSpace(table, split), xs))
    probes = Probes(predictor, xs, FeatureSpace(table, split), as_labels(y, inputs, len(xs)), noise, as_seed(rng))
    return probes.levels(checked_levels("input", input_levels), None, clip)


def as_labels(y: Any, inputs: Any, n_inputs: int) -> list[Any] | None:
    if y is None:
        return None
    check_same_order(y, "y", getattr(inputs, "index", None))
    labels = np.array(list(y) if isinstance(y, Iterator) else y, object).ravel().tolist()
    if len(labels) != n_inputs:
        raise ValueError(f"y must have one label for each input: got {len(labels)} for {n_inputs} inputs.")
    return labels


def _true_columns(labels: list[Any], names: Sequence[Any] | None, n_classes: int) -> np.ndarray:
    """True labels as column indices. They are class names if all of them can be, and indices otherwise."""
    by_name = {name: j for j, name in enumerate(names or ())}
    by_index = {j: j for j in range(n_classes)}
    for columns in (by_name, by_index):
        if all(label in columns for label in labels):
            return np.array([columns[label] for label in labels])
    odd = next(label for label in labels if label not in (by_name or by_index))
    known = f"the model's classes {list(by_name)} or " if by_name else ""
    raise ValueError(
        f"y must hold {known}column indices below {n_classes}; got {odd!r}. "
        "To use other names, pass as_predictor(model, class_names=[...])."
    )


class Probes:
    """A sample of the inputs, each with fixed draws of the noise, on which levels are tried."""

    def __init__(
        self, predictor: Predictor, xs: list[Any], space: FeatureSpace, y: Any, noise: InputNoise, seed: int
    ) -> None:
        self.predictor, self.noise, self._rng = predictor, noise, stream(seed, 0xCA1)
        usable, clean = _predict_usable(predictor, xs, space, self._rng.permutation(len(xs))[:_MOST_INPUTS])
        self.columns = None if y is None else _true_columns(y, predictor.class_names, clean.shape[1])
        copies = math.ceil(N_PROBES / len(usable))
        self.inputs = list(usable.values()) * copies
        self.clean = np.tile(clean, (copies, 1))
        self.truth = None if self.columns is None else np.tile(self.columns[list(usable)], copies)
        self.seeds = self._rng.integers(2**63, size=len(self.inputs)).tolist()

    def levels(self, inputs: tuple[float, ...] | None, outputs: tuple[float, ...] | None, clip: bool) -> Levels:
        """The given levels, with those left None calibrated."""

        @cache
        def effect(level: float) -> np.ndarray:
            return self._effect(noisy_predictions(self.noise, self.predictor, self.inputs, level, self.seeds))

        if inputs is None:
            low, high = getattr(self.noise, "level_range", (1e-4, 1.0))
            gentle, strong = (
                _strongest(lambda v: effect(v)[1], flips, low, high) for flips in (_GENTLE_FLIPS, _STRONG_FLIPS)
            )
            ladder = [gentle / 4, gentle, math.sqrt(gentle * strong), strong]
            if strong < 1.5 * gentle:  # The range ends before the labels give way.
                ladder = [gentle / 8, gentle / 4, gentle / 2, gentle]
            inputs = (0.0, *map(_rounded, ladder))
        if outputs is None:
            normal = self._rng.standard_normal((max(1, 20_000 // self.clean.size), *self.clean.shape))
            matched = [self._matching_variance(effect(level), normal, clip) if level else 0.0 for level in inputs]
            outputs = tuple(np.maximum.accumulate(matched).tolist())
        return Levels(inputs, outputs)

    def _effect(self, noisy: np.ndarray) -> np.ndarray:
        """The accuracy lost, the share of labels flipped and the mean change in probability."""
        before, after = self.clean.argmax(axis=-1), noisy.argmax(axis=-1)
        lost = 0 if self.truth is None else np.mean(before == self.truth) - np.mean(after == self.truth)
        return np.array([lost, np.mean(before != after), np.abs(noisy - self.clean).mean()])

    def _matching_variance(self, target: np.ndarray, normal: np.ndarray, clip: bool) -> float:
        # Flips help and harm accuracy alike, so a loss within two standard errors of none says nothing.
        clear = target > [2 * math.sqrt(target[1] / len(self.clean)), 0, 1e-12]
        if not clear.any():
            return 0.0
        which = int(clear.argmax())

        def effect(variance: float) -> float:
            return self._effect(add_noise(self.clean, math.sqrt(variance) * normal, clip))[which]

        return _strongest(effect, target[which], 1e-12, 100.0, precision=1.03)


def _strongest(
    effect: Callable[[float], float], target: float, low: float, high: float, precision: float = 1.2
) -> float:
    """Bisect, on a log scale, for the strongest level whose effect is at most the target."""
    if effect(high) <= target:
        return high
    while high > precision * low:
        middle = _rounded(math.sqrt(low * high))
        low, high = (middle, high) if effect(middle) <= target else (low, middle)
    return low


def _rounded(level: float) -> float:
    return float(f"{level:.3g}")


def checked_levels(side: str, levels: Any) -> tuple[float, ...] | None:
    if levels is None:
        return None
    if isinstance(levels, str):
        one_of(f"{side}_levels", levels, ("paper",))
        return getattr(PAPER_LEVELS, side)
    values = [real_number(f"Each of {side}_levels", level) for level in ([levels] if np.isscalar(levels) else levels)]
    if side == "input" and not values:
        raise ValueError("input_levels is empty, so there is no model side to judge. Pass a level, or None.")
    return tuple(sorted(set(values)))


def _predict_usable(
    predictor: Predictor, xs: list[Any], space: FeatureSpace, chosen: np.ndarray
) -> tuple[dict[int, Features], np.ndarray]:
    """Clean predictions, leaving out inputs that fail: the audit reports those when it reaches them."""
    usable: dict[int, Features] = {}
    errors: list[Exception] = []
    for i in sorted(chosen.tolist()):
        try:
            usable[i] = space.of(xs[i])
        except ValueError as error:
            errors.append(error)
    if usable:
        with suppress(Exception):
            predictor.verify(next(iter(usable.values())).original())
            return usable, predictor(join([features.original() for features in usable.values()]))
    answers: dict[int, np.ndarray] = {}
    for i, features in usable.items():
        try:
            if not answers:
                predictor.verify(features.original())
            answers[i] = predictor(features.original())[0]
        except Exception as error:
            errors.append(error)
    if not answers:
        raise next((error for error in errors if not isinstance(error, NoWords)), errors[0])
    return {i: usable[i] for i in answers}, np.array(list(answers.values()))
