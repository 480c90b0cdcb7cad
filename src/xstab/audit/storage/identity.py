"""Whether a call of `audit` is the one that made a checkpoint.

Plain arguments are known by their fingerprints. Models and users' functions are known by what they return, which
survives reloading, renaming and a new Python.
"""

import datetime
import math
import re
from collections.abc import Callable, Mapping, Sequence
from copy import copy
from dataclasses import dataclass
from enum import Enum
from functools import cached_property, partial
from hashlib import blake2b
from numbers import Number
from pathlib import PurePath
from typing import Any, NamedTuple, TypeAlias

import joblib
import numpy as np
import pandas as pd

from xstab._utils.checks import holding_warnings
from xstab._utils.seeds import stream
from xstab._utils.types import Input, Model
from xstab.audit.records import Block
from xstab.audit.settings import Settings
from xstab.explainers.choice import as_explainer
from xstab.features import Features, FeatureSpace
from xstab.features.input_noise import NoiseFunction
from xstab.game import Game
from xstab.models import Predictor, as_predictor
from xstab.models.batches import Batch, digests, join
from xstab.models.tasks import Classification
from xstab.noise.sources.protocol import Source

#: One array for each probe. An empty one stands for a probe that failed, or that gave two different answers.
Replies: TypeAlias = list[np.ndarray]
# Enough to tell two models apart, and a small part of one explanation's cost. Stored files depend on it.
_PROBED_INPUTS = 16
# From the whole input down to none of it. Stored files depend on this too.
_MASKS_AN_INPUT = 8
# Single precision on another machine, or in batches of another size, differs by about this much.
_RELATIVE_ERROR = 1e-4
_ABSOLUTE_ERROR = 1e-6
_UNKNOWN = np.empty(0)
_SHOWN_BY_REPR = (Number, Enum, PurePath, range, datetime.date, datetime.timedelta, pd.Interval, pd.Period)


class Fingerprint(NamedTuple):
    digest: str
    #: The names of the users' functions and objects inside. The digest says nothing of what they do.
    opaque: tuple[str, ...]


def fingerprint(value: object) -> Fingerprint:
    """Of numbers, strings, arrays, tables, objects with a ``fingerprint()``, and containers of those."""
    opaque: list[str] = []
    content = ascii(_content(value, opaque))
    return Fingerprint(blake2b(content.encode(), digest_size=16).hexdigest(), tuple(opaque))


def input_fingerprint(x: object) -> str:
    """An input of a kind that xstab does not know is data all the same, so its pickle stands for it."""
    known = fingerprint(x)
    return joblib.hash(x) if known.opaque else known.digest


def _content(value: object, opaque: list[str]) -> object:
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, float) and value.is_integer():
        return int(value)
    if isinstance(value, str | bytes | int | float | None):
        return value
    if isinstance(value, re.Pattern):
        return value.pattern, value.flags
    if isinstance(value, pd.DataFrame):
        return list(map(str, value.columns)), _of_rows(value)
    if isinstance(value, list | tuple):
        return [_content(item, opaque) for item in value]
    if isinstance(value, Mapping):
        return [(str(key), _content(value[key], opaque)) for key in sorted(value, key=str)]
    if isinstance(value, set | frozenset):
        return sorted(ascii(_content(item, opaque)) for item in value)
    if hasattr(value, "fingerprint"):
        # A user's class may have inherited a fingerprint that knows nothing of its settings.
        if not type(value).__module__.startswith("xstab."):
            opaque.append(_name(value))
        return type(value).__name__, _content(value.fingerprint(), opaque)
    if hasattr(value, "__array__") or hasattr(value, "__array_interface__"):
        array = np.asarray(value)
        return array.shape, _of_rows(array.reshape(-1, 1))
    if isinstance(value, _SHOWN_BY_REPR) or value is pd.NA:
        return repr(value)
    opaque.append(_name(value))
    return "opaque"


def _of_rows(table: pd.DataFrame | np.ndarray) -> str:
    return blake2b(digests(table).astype("<u8").tobytes()).hexdigest()


def _name(value: object) -> str:
    function = getattr(value, "func", value)
    return getattr(function, "__name__", type(function).__name__)


class Identity(NamedTuple):
    """Both by the argument's name."""

    fingerprints: dict[str, Fingerprint]
    replies: dict[str, Replies]


class Comparison(NamedTuple):
    """The names of the arguments that differ, and of those that may differ unnoticed."""

    changed: list[str]
    unchecked: list[str]


@dataclass(frozen=True)
class Call:
    """A call of `audit`. Its `arguments` are by name, with None for a default that depends on the model."""

    arguments: Mapping[str, Any]
    predictor: Predictor
    xs: Sequence[Input]
    space: FeatureSpace

    @property
    def explainers(self) -> list[Any]:
        given = self.arguments.get("explainer")
        return list(given) if isinstance(given, list | tuple) else [given]

    @property
    def everything(self) -> dict[str, Any]:
        """The arguments, with the inputs and how they are cut."""
        space = self.space
        cutting = {"split": space.split, "mask": space.mask, "features": space.features}
        background = {"background": space.background, "background weights": space.row_weights}
        return {"inputs": self.xs, **self.arguments, **background, **cutting}

    def answers(self, block: Block) -> np.ndarray:
        """What the model and each retrained one say to a few masks of each input, by (model, input and mask).

        The probes of `identity` are only a sample of the inputs. These cover every input that has results.
        """
        models = [self.predictor, *(self.arguments.get("retrained") or ())]

        def reply() -> np.ndarray:
            batch = join([_some_masks(self.space.of(self.xs[i]), stream(0, i)) for i in block.positions])
            labels = np.repeat([case.label for case in block.cases], len(batch) // len(block))
            return np.array([model(batch)[np.arange(len(batch)), labels] for model in models])

        return _UNKNOWN if self.predictor.is_random else _attempt(reply)

    def predictions(self, block: Block) -> np.ndarray:
        """The explained output for each input, which is all that format 2 holds of the model's answers."""

        def reply() -> np.ndarray:
            cut = [self.space.of(self.xs[i]) for i in block.positions]
            return self.predictor(cut[0].originals(cut))[np.arange(len(cut)), [case.label for case in block.cases]]

        return _UNKNOWN if self.predictor.is_random else _attempt(reply)

    def identity(self, settings: Settings) -> Identity:
        values = {**self.everything, "inputs": list(map(input_fingerprint, self.xs)), "explainer": self.explainers}
        retrained = values.pop("retrained", None) or ()
        values["model"] = _reading(self.predictor)
        values["retrained"] = [_reading(model) for model in retrained] or None
        fingerprints = {name: fingerprint(value) for name, value in values.items()}
        opaque = {name for name, known in fingerprints.items() if known.opaque}

        probes = Probes(self.predictor, self.xs, self.space)
        replies = {"model": probes.model(self.predictor)}
        if retrained:
            replies["retrained"] = [reply for model in retrained for reply in probes.model(model)]
        if "explainer" in opaque:
            unknown = [explainer for explainer in self.explainers if fingerprint(explainer).opaque]
            replies["explainer"] = [reply for explainer in unknown for reply in probes.explainer(explainer)]
        if "input_noise" in opaque and any(settings.input_levels):
            replies["input_noise"] = probes.noise(values["input_noise"], settings.input_levels)
        if "sources" in opaque:
            added = [source for source in values["sources"] if not isinstance(source, str)]
            replies["sources"] = [reply for source in added for reply in probes.source(source)]
        replies |= {name: probes.cutting() for name in ("split", "features") if name in opaque}
        return Identity(fingerprints, replies)


def _reading(predictor: Predictor) -> object:
    """What a model's answers cannot show: their names, and how they become a prediction, such as by a threshold."""
    return predictor.declared_task or Classification(), predictor.class_names


def compare(stored: Identity, current: Identity) -> Comparison:
    """An argument that one side lacks counts as None there, so that a later release can add arguments."""
    changed, unchecked = [], []
    absent = fingerprint(None)
    by_replies = []
    for name in dict.fromkeys([*current.fingerprints, *stored.fingerprints, *current.replies, *stored.replies]):
        before = stored.fingerprints.get(name, absent)
        now = current.fingerprints.get(name, absent)
        same_replies = agree(stored.replies.get(name, []), current.replies.get(name, []))
        if before.digest != now.digest or (same_replies is None and before.opaque != now.opaque):
            changed.append(name)
        elif same_replies is False:
            by_replies.append(name)
        elif same_replies is None and name in current.replies:
            unchecked.append(name)
    # Other inputs change every reply, and another model changes those of the functions that call it.
    if not changed:
        changed = next(([cause] for cause in ("split", "features", "model") if cause in by_replies), by_replies)
    return Comparison(changed, unchecked)


class Probes:
    """Questions about some of an audit's inputs. An input that fails is left for the audit to report."""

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

    def noise(self, noise: NoiseFunction, levels: Sequence[float]) -> Replies:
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


def _some_masks(features: Features, rng: np.random.Generator) -> Batch:
    if not features.can_remove:
        return features.original()
    masks = rng.random((_MASKS_AN_INPUT, len(features.names))) < np.linspace(1, 0, _MASKS_AN_INPUT)[:, None]
    return features.build_against(masks, rng.integers(features.rows_per_mask, size=_MASKS_AN_INPUT))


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
