"""Recognise models and users' functions by what they return, which survives reloading, renaming and a new Python."""

import math
from collections.abc import Callable, Sequence
from copy import copy
from functools import cached_property, partial
from typing import TypeAlias

import numpy as np

from xstab._utils.checks import holding_warnings
from xstab._utils.types import Input, Model
from xstab.audit.storage.fingerprints import fingerprint
from xstab.explainers.choice import as_explainer
from xstab.features import Features, FeatureSpace
from xstab.features.protocol import InputNoise
from xstab.game import Game
from xstab.models import Predictor, as_predictor
from xstab.models.batches import Batch
from xstab.noise.sources.protocol import Source

#: One array for each probe. An empty one stands for a probe that failed, or that gave two different answers.
Replies: TypeAlias = list[np.ndarray]
# Enough to tell two models apart, and a small part of one explanation's cost. Stored files depend on it.
_PROBED_INPUTS = 16
# Single precision on another machine, or in batches of another size, differs by about this much.
_RELATIVE_ERROR = 1e-4
_ABSOLUTE_ERROR = 1e-6
_UNKNOWN = np.empty(0)


class Probes:
    """Questions about some of an audit's inputs. An input that fails is left for the audit itself to report."""

    def __init__(self, predictor: Predictor, xs: Sequence[Input], space: FeatureSpace) -> None:
        self._predictor = predictor
        self._xs = xs[:: math.ceil(len(xs) / _PROBED_INPUTS)]
        self._space = space

    def model(self, model: Model) -> Replies:
        """What the model says to each input, whole and halved."""
        predictor = as_predictor(model)

        def reply(x: Input) -> np.ndarray:
            return predictor(_whole_and_halves(self._space.of(x)))

        if self._usable:
            _attempt(partial(predictor.verify, self._usable[0].original()))
        return [] if predictor.is_random else [_attempt(partial(reply, x)) for x in self._xs]

    def cutting(self) -> Replies:
        """The features of each input, and what is left when half are removed."""

        def reply(features: Features) -> np.ndarray:
            return _exactly((features.names, features.spans, _whole_and_halves(features)))

        return [_repeatable(partial(reply, features)) for features in self._usable]

    def noise(self, noise: InputNoise, levels: Sequence[float]) -> Replies:
        """What the noise makes of each input, and of the model, at the weakest and the strongest level."""

        def reply(features: Features, level: float, seed: int) -> np.ndarray:
            model, x = noise(self._predictor, copy(features.x), level, np.random.default_rng(seed))
            noisy = features.like(x)
            answers = _UNKNOWN if self._predictor.is_random else as_predictor(model)(_whole_and_halves(noisy))
            return np.append(_exactly(noisy.original()), answers)

        above_zero = [level for level in levels if level]
        ends = sorted({*above_zero[:1], *above_zero[-1:]})
        return [
            _repeatable(partial(reply, features, level, seed))
            for seed, features in enumerate(self._usable)
            for level in ends
        ]

    def explainer(self, explainer: object) -> Replies:
        """The scores of the input with the most features, where a change of budget shows best."""

        def reply() -> np.ndarray:
            features = max(self._usable, key=lambda features: len(features.names))
            game = Game(self._predictor, features, 0)
            return as_explainer(explainer).explain(game, np.random.default_rng(0)).values

        return [_repeatable(reply)]

    def source(self, source: Source) -> Replies:
        """What the source's first draw makes of each input's game."""

        def reply(features: Features, seed: int) -> np.ndarray:
            game = source.perturb(Game(self._predictor, features, 0), 0, np.random.default_rng(seed))
            return game.predictor(_whole_and_halves(game.features))

        return [_repeatable(partial(reply, features, seed)) for seed, features in enumerate(self._usable)]

    @cached_property
    def _usable(self) -> list[Features]:
        usable = []
        for x in self._xs:
            try:
                usable.append(self._space.of(x))
            except Exception:
                continue
        return usable


def agree(stored: Replies, current: Replies) -> bool | None:
    """Whether the replies are the same, or None if neither has any to compare."""
    if len(stored) != len(current):
        return False
    pairs = [(a, b) for a, b in zip(stored, current, strict=True) if a.size and b.size]
    return all(_close(a, b) for a, b in pairs) if pairs else None


def _close(a: np.ndarray, b: np.ndarray) -> bool:
    return a.shape == b.shape and np.allclose(a, b, rtol=_RELATIVE_ERROR, atol=_ABSOLUTE_ERROR, equal_nan=True)


def _whole_and_halves(features: Features) -> Batch:
    if not features.can_remove:
        return features.original()
    is_odd = np.arange(len(features.names)) % 2 == 1
    masks = np.array([np.ones_like(is_odd), is_odd, ~is_odd])
    return features.build_against(masks, np.zeros(len(masks), int))


def _exactly(value: object) -> np.ndarray:
    """The bytes of a digest, which are close only if they are equal."""
    return np.array(list(bytes.fromhex(fingerprint(value).digest)), float)


def _attempt(probe: Callable[[], np.ndarray | None]) -> np.ndarray:
    try:
        return np.asarray(probe(), float)
    except Exception:
        return _UNKNOWN


def _repeatable(probe: Callable[[], np.ndarray]) -> np.ndarray:
    with holding_warnings():  # The audit will meet them again, on inputs that the user asked about.
        first = _attempt(probe)
        return first if _close(first, _attempt(probe)) else _UNKNOWN
