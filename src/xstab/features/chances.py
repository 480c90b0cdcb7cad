"""Rare edits, forced so that a few draws show their effect."""

import numpy as np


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
