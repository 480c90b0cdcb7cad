"""Seeds, and randomness that depends on content alone, never on order, batch or process."""

from numbers import Integral
from typing import TypeAlias

import numpy as np

Rng: TypeAlias = int | np.random.Generator | None


def as_seed(rng: Rng) -> int:
    """Reduce a user's `rng` to one integer, from which independent streams are derived."""
    if rng is None or isinstance(rng, np.random.Generator):
        return int(np.random.default_rng(rng).integers(2**63))
    if isinstance(rng, bool) or not isinstance(rng, Integral) or rng < 0:
        raise ValueError(f"rng must be a non-negative int, a numpy.random.Generator or None; got {rng!r}.")
    return int(rng)


def stream(seed: int, *path: int) -> np.random.Generator:
    """The generator at `path` in the tree of streams below `seed`."""
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=path))


def scramble(words: np.ndarray) -> np.ndarray:
    """Map uint64 words one to one onto words that look independent (SplitMix64's finaliser)."""
    words = words ^ (spare := words >> np.uint64(30))
    for factor, shift in ((0xBF58476D1CE4E5B9, 27), (0x94D049BB133111EB, 31)):
        words *= np.uint64(factor)
        words ^= np.right_shift(words, np.uint64(shift), out=spare)
    return words
