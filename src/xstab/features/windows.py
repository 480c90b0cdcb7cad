"""A window of a time series: its channels or steps as features, removed by putting another window's in their place."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from copy import copy

import numpy as np
import pandas as pd

from xstab._utils.checks import one_of, real_number
from xstab._utils.seeds import Rng
from xstab._utils.types import Input, Model
from xstab.features.following import moved_like
from xstab.features.input_noise import InputNoise, percent
from xstab.features.protocol import Features, Kind, Options, check_size


class TimeWindows(Kind):
    """Score the channels or the steps of a window shaped (steps, channels), against a background of such windows.

    A background with three axes needs no ``features=``. The model gets windows stacked along a first axis.

    Parameters
    ----------
    by : {"channel", "step", "cell"}, optional
        What a feature is. The default is a channel, or a step if there is only one channel.
    names : sequence of str, optional
        One for each channel.
    channel_axis : {-1, 0}
        0 for windows shaped (channels, steps).

    Examples
    --------
    >>> import xstab
    >>> space = xstab.features.FeatureSpace(np.zeros((5, 3, 2)), features=TimeWindows("step"))
    >>> space.of(np.ones((3, 2))).names
    ('step 0', 'step 1', 'step 2')
    """

    def __init__(self, by: str | None = None, *, names: Iterable[str] | None = None, channel_axis: int = -1) -> None:
        self.by = one_of("by", by, (None, "channel", "step", "cell"))
        self.names = None if names is None else tuple(map(str, names))
        self.channel_axis = one_of("channel_axis", channel_axis, (-1, 0))

    def __repr__(self) -> str:
        return f"TimeWindows(by={self.by!r})"

    def recognises(self, inputs: object, space: Options) -> bool:
        return getattr(space.background, "ndim", None) == 3

    def inputs(self, inputs: object, space: Options) -> list[Input]:
        windows = as_windows(inputs, "inputs")
        return [inputs] if isinstance(inputs, pd.DataFrame) else list(windows)

    def cut(self, x: Input, space: Options) -> Window:
        if space.background is None:
            raise ValueError("A window needs background=, the windows whose values stand in for removed ones.")
        background = as_windows(space.background, "background")
        window, *others = as_windows(x, "x")
        if others:
            raise ValueError(f"x must be one window; got {1 + len(others)}. Pick one, or pass them all to audit.")
        if window.shape != background.shape[1:]:
            raise ValueError(f"x has the shape {window.shape}, but the background's windows {background.shape[1:]}.")
        n_steps, n_channels = np.moveaxis(window, self.channel_axis, -1).shape
        labels = x.columns if isinstance(x, pd.DataFrame) and self.channel_axis else None
        channels = self.names or [f"channel {j}" if labels is None else str(labels[j]) for j in range(n_channels)]
        if len(channels) != n_channels:
            raise ValueError(f"TimeWindows has {len(channels)} names, but x has {n_channels} channels.")
        step_at, channel_at = np.indices((n_steps, n_channels))
        by = self.by or ("channel" if n_channels > 1 else "step")
        if by == "channel":
            names, owners = tuple(channels), channel_at
        elif by == "step":
            names, owners = tuple(f"step {i}" for i in range(n_steps)), step_at
        else:
            names = tuple(f"{channel} at step {i}" for i in range(n_steps) for channel in channels)
            owners = step_at * n_channels + channel_at
        check_size(len(names), f"{by}s", 'Pass features=xstab.features.TimeWindows("channel").')
        return Window(window, background, names, np.moveaxis(owners, -1, self.channel_axis), self.channel_axis)


def as_windows(data: object, name: str) -> np.ndarray:
    """One window or many, stacked along a first axis."""
    windows = np.asarray(data.detach().cpu() if hasattr(data, "detach") else data)
    if windows.ndim not in (2, 3) or windows.dtype.kind not in "biuf" or not windows.size:
        raise ValueError(
            f"{name} must hold windows of numbers, each shaped (steps, channels); got the shape {windows.shape} and "
            f"the dtype {windows.dtype}."
        )
    return windows.reshape(-1, *windows.shape[-2:])


class Window(Features):
    """A `window` whose cell (i, j) belongs to the feature ``owners[i, j]``."""

    def __init__(
        self, window: np.ndarray, background: np.ndarray, names: tuple[str, ...], owners: np.ndarray, channel_axis: int
    ) -> None:
        self.names = names
        self.rows_per_mask = len(background)
        self._window = window.copy()
        self._background = background
        self._owners = owners
        self._channel_axis = channel_axis

    @property
    def x(self) -> np.ndarray:
        return self._window.copy()

    @property
    def background(self) -> np.ndarray:
        return self._background

    @property
    def owners(self) -> np.ndarray:
        return self._owners

    @property
    def cells_per_input(self) -> int:
        return self._window.size

    def default_noise(self, others: Sequence[Features]) -> InputNoise:
        # One background window, such as all zeros, shows no spread, so the inputs lend theirs.
        windows = self._background if self.rows_per_mask > 1 else np.array([other.x for other in others])
        return ChannelNoise(windows, self._channel_axis)

    def original(self) -> np.ndarray:
        return self.x[None]

    def build(self, masks: np.ndarray) -> np.ndarray:
        mixed = np.where(masks[:, None, self._owners], self._window, self._background)
        return mixed.reshape(-1, *self._window.shape)

    def build_against(self, masks: np.ndarray, rows: np.ndarray) -> np.ndarray:
        return np.where(masks[:, self._owners], self._window, self._background[rows])

    def like(self, x: Input) -> Window:
        """The same features in a perturbed window. Steps are followed through a shift in time."""
        other = self._holding(x)
        before, after, owners = (self._by_step(cells) for cells in (self._window, other._window, self._owners))
        moved = moved_like(owners, np.nan_to_num(before), np.nan_to_num(after))
        other._owners = np.moveaxis(moved[:, 0], -1, self._channel_axis)
        return other

    def replaced(self, edits: Mapping[int, object]) -> Window:
        """A feature's new content is a number to add to its cells."""
        shifts = np.array([edits.get(j, 0) for j in range(len(self.names))], float)
        return self._holding(self._window + shifts[self._owners])

    def with_rows(self, rows: np.ndarray) -> Window:
        return Window(self._window, self._background[rows], self.names, self._owners, self._channel_axis)

    def differs_from(self, other: Features) -> np.ndarray:
        changed = ~np.isclose(self._window, np.asarray(other.x), rtol=0, atol=0, equal_nan=True)
        return np.bincount(self._owners[changed], minlength=len(self.names)) > 0

    def _holding(self, x: Input) -> Window:
        window = np.asarray(x)
        if window.shape != self._window.shape:
            raise ValueError(f"input_noise turned a window of shape {self._window.shape} into one of {window.shape}.")
        other = copy(self)
        other._window = window.astype(self._window.dtype) if self._window.dtype.kind == "f" else window
        return other

    def _by_step(self, cells: np.ndarray) -> np.ndarray:
        """As a picture that is one column wide."""
        return np.moveaxis(cells, self._channel_axis, -1)[:, None]


class ChannelNoise(InputNoise):
    """Normal noise on each cell of a window. The level is a share of its channel's spread in the `reference` windows.

    A channel of whole numbers stays whole, and every channel stays within its range.
    """

    level_range = (1e-3, 1.0)

    def __init__(self, reference: np.ndarray, channel_axis: int) -> None:
        axes = (0, 2) if channel_axis == 0 else (0, 1)
        values = reference.astype(float)
        summaries = (np.nanstd, np.nanmin, np.nanmax)
        self._spread, self._low, self._high = (summary(values, axis=axes, keepdims=True)[0] for summary in summaries)
        self._is_whole = (np.nan_to_num(values) % 1 == 0).all(axis=axes, keepdims=True)[0]

    def __call__(self, model: Model, x: Input, level: float, rng: Rng) -> tuple[Model, Input]:
        real_number("The level of ChannelNoise", level)
        generator = np.random.default_rng(rng)
        window = np.asarray(x)
        noisy = window + level * self._spread * generator.standard_normal(window.shape)
        # Plain rounding would undo a small level.
        noisy = np.where(self._is_whole & (window % 1 == 0), np.floor(noisy + generator.random(window.shape)), noisy)
        return model, noisy.clip(np.fmin(self._low, window), np.fmax(self._high, window)).astype(window.dtype)

    def neighbours(self, features: Features, level: float, model: Model = None) -> list[list[object]]:
        """For each feature, the two shifts by `level` of the least spread among its channels."""
        owners = np.asarray(features.owners)
        spreads = np.full(len(features.names), np.inf)
        np.minimum.at(spreads, owners, np.broadcast_to(self._spread, owners.shape))
        return [[-shift, shift] if shift else [] for shift in (level * spreads).tolist()]

    def default_level(self, model: Model) -> float:
        return 0.02

    def describe(self, level: float, model: Model = None) -> str:
        return f"noise of {percent(level)} of each channel's spread"

    def fingerprint(self) -> object:
        return self.name, self._spread, self._low, self._high, self._is_whole
