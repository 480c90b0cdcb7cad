"""What xstab needs to know about a noise on the input, and the adapter for a plain function."""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol, TypeAlias

import numpy as np

from xstab._utils.types import Input, Model

#: ``(model, x, level, rng) -> (model, x)``
NoiseFunction: TypeAlias = Callable[..., tuple[Model, Input]]

#: An input's `Features`. That protocol rests on this one, and so cannot be named here.
Cut: TypeAlias = Any


class Branch(NamedTuple):
    """One case of a draw of input noise: either no discrete edit was made, or at least one.

    Attributes
    ----------
    x : object
        The noisy input.
    weight : float
        The chance of this case. What the branches of a draw leave of 1 is the chance that nothing changes.
    replaced : object or None
        The input with only the words or labels that were replaced outright, if there are any.

    Examples
    --------
    >>> from xstab.noise import Typos
    >>> Typos().branches(None, "ok", 0.02, 0)
    [Branch(x='ko', weight=0.02, replaced='ko')]
    """

    x: Input
    weight: float
    replaced: Input | None = None


class InputNoise(Protocol):
    """A noise on the input, or on how the model reads it. Subclass it and write ``__call__``; the rest has defaults.

    Examples
    --------
    >>> class Gain(InputNoise):
    ...     def __call__(self, model, x, level, rng):
    ...         return model, x * (1 + level * rng.normal())
    >>> Gain().describe(0.03)
    'Gain at level 0.03'
    """

    def __call__(self, model: Model, x: Input, level: float, rng: np.random.Generator) -> tuple[Model, Input]:
        """The model and the input under one draw. The effect grows with `level`, and all randomness is from `rng`."""

    @property
    def name(self) -> str:
        """What reports call the noise."""
        return type(self).__name__

    @property
    def level_range(self) -> tuple[float, float] | None:
        """The least and the greatest level to try, if there are such."""
        return None

    @property
    def level_power(self) -> float:
        """Small changes grow as ``level ** (1 / level_power)``. It is 2 if the level is a variance or a chance."""
        return 1

    def default_level(self, model: Model) -> float | None:
        """The level of the verdict, or None to have it calibrated."""
        return None

    def describe(self, level: float, model: Model = None) -> str:
        """The level in words."""
        return f"{self.name} at level {level:g}"

    def branches(self, model: Model, x: Input, level: float, rng: np.random.Generator) -> list[Branch] | None:
        """For a noise that makes rare edits: one draw as cases with their chances. Any other noise gives None."""
        return None

    def unperturbed(self, x: Input) -> tuple[str, ...]:
        """The names of the features that no draw changes."""
        return ()

    def neighbours(self, features: Cut, level: float, model: Model = None) -> list[list[object]] | None:
        """For each feature, the other contents within `level`, among which a worst case is sought. None if unknown."""
        return None


def as_input_noise(noise: InputNoise | NoiseFunction) -> InputNoise:
    """The user's ``input_noise=``, checked."""
    if isinstance(noise, type) or not callable(noise):
        raise TypeError(
            f"input_noise must be a function (model, x, level, rng), such as xstab.noise.Typos(); got {noise!r}."
        )
    return noise if InputNoise in type(noise).__mro__ else _FunctionNoise(noise)  # type: ignore[return-value]


class _FunctionNoise(InputNoise):
    """A plain function, which may carry any member of the protocol as an attribute."""

    def __init__(self, function: NoiseFunction) -> None:
        self._function = function

    def __call__(self, model: Model, x: Input, level: float, rng: np.random.Generator) -> tuple[Model, Input]:
        result = self._function(model, x, level, rng)
        if not isinstance(result, tuple) or len(result) != 2:
            raise TypeError(f"input_noise must return a pair (model, x); got a {type(result).__name__}.")
        return result

    @property
    def name(self) -> str:
        return getattr(self._function, "__name__", type(self._function).__name__)

    @property
    def level_range(self) -> tuple[float, float] | None:
        return getattr(self._function, "level_range", None)

    @property
    def level_power(self) -> float:
        return getattr(self._function, "level_power", 1)

    def default_level(self, model: Model) -> float | None:
        level = getattr(self._function, "default_level", None)
        return level(model) if callable(level) else level

    def describe(self, level: float, model: Model = None) -> str:
        return getattr(self._function, "describe", super().describe)(level)

    def branches(self, model: Model, x: Input, level: float, rng: np.random.Generator) -> list[Branch] | None:
        return getattr(self._function, "branches", super().branches)(model, x, level, rng)

    def unperturbed(self, x: Input) -> tuple[str, ...]:
        return tuple(getattr(self._function, "unperturbed", super().unperturbed)(x))

    def neighbours(self, features: Cut, level: float, model: Model = None) -> list[list[object]] | None:
        return getattr(self._function, "neighbours", super().neighbours)(features, level, model)


def forced_edits(chances: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, float]:
    """Which independent edits are made, given that at least one is; and the chance that at least one is."""
    made = rng.random(len(chances)) < chances
    none_before = np.cumprod(np.append(1.0, 1 - chances))[:-1]
    by_first_edit = np.cumsum(none_before * chances)
    if not chances.any():
        return made, 0.0
    first = np.searchsorted(by_first_edit, rng.random() * by_first_edit[-1], side="right")
    made[:first] = False
    made[first] = True
    return made, min(float(by_first_edit[-1]), 1.0)


def percent(share: float) -> str:
    """A level in words."""
    return f"{float(f'{100 * share:.2g}'):g}%"
