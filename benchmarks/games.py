"""Tables of a real model's output on every subset of a sentence.

A look-up stands in for the model, so exact Shapley values are known and an estimator
can be tried thousands of times in seconds.
"""

from pathlib import Path

import numpy as np


def load_games(data_dir: str | Path) -> list[np.ndarray]:
    """Load ``data_dir/games/*.npz`` in name order; the list is empty if there are none.

    Each game holds, for all ``2**d`` subsets, the probability of the class predicted on
    the full sentence. Bit ``j`` of the index is set when word ``j`` is kept.
    """
    games = []
    for path in sorted(Path(data_dir, "games").glob("*.npz")):
        with np.load(path) as table:
            proba = table["proba"].astype(float)
        games.append(proba[:, proba[-1].argmax()])
    return games


def count_words(game: np.ndarray) -> int:
    """Return the number of words in the game's sentence."""
    return len(game).bit_length() - 1


def look_up(game: np.ndarray, masks: np.ndarray) -> np.ndarray:
    """Return the game's value for each row of ``masks``."""
    return game[np.asarray(masks, dtype=bool) @ (1 << np.arange(count_words(game)))]
