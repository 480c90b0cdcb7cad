"""Apply an input noise, and see what it does to predictions."""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from xstab.features import Columns, Features, Words
from xstab.features.choice import checked_row
from xstab.features.tables import Table, as_table
from xstab.models import Predictor, as_predictor
from xstab.models.batches import Batch
from xstab.noise.edits import GaussianNoise, Typos
from xstab.noise.embedding import EmbeddingNoise, is_network

InputNoise: TypeAlias = Callable[[Any, Any, float, np.random.Generator], tuple[Any, Any]]


def default_noise(predictor: Predictor, inputs: list[Any], background: Table | None) -> InputNoise:
    if isinstance(inputs[0], str):
        return EmbeddingNoise() if is_network(predictor) else Typos()
    checked_row(inputs[0])  # Before a table that is too wide gets copied.
    if background is not None and len(background) > 1:
        return GaussianNoise(background)
    # One background row has no spread, so the inputs lend theirs.
    rows = [Columns(x, background).original() for x in inputs[:500]]
    return GaussianNoise(join(rows if background is None else [*rows, Columns(inputs[0], background).pool[:1]]))


def apply(
    noise: InputNoise, predictor: Predictor, features: Features, level: float, seed: int
) -> tuple[Predictor, Features]:
    """One draw of the perturbed model and input."""
    model, x = _draw(noise, predictor, features.x, level, seed)
    return model, features.like(x)


def noisy_predictions(
    noise: InputNoise, predictor: Predictor, inputs: Sequence[Features], level: float, seeds: Sequence[int]
) -> np.ndarray:
    """The probabilities of each input under its own draw of the noise, in as few calls as the noise allows."""
    if isinstance(noise, EmbeddingNoise):
        return noise.predict_each(predictor, [str(features.x) for features in inputs], level, seeds)
    xs = {id(features): features.x for features in set(inputs)}
    answers: dict[int, np.ndarray] = {}
    edited: dict[int, Any] = {}
    for i, (features, seed) in enumerate(zip(inputs, seeds, strict=True)):
        x = xs[id(features)]
        model, x = _draw(noise, predictor, x if isinstance(x, str) else x.copy(), level, seed)
        if model is predictor:
            edited[i] = x
        else:
            answers[i] = model(features.like(x).original())[0]
    if edited:
        first = inputs[0]
        rows = list(edited.values())
        batch = rows if isinstance(first, Words) else first.conform(as_table(rows, "x"))
        answers |= zip(edited, predictor(batch), strict=True)
    return np.array([answers[i] for i in range(len(inputs))])


def _draw(noise: InputNoise, predictor: Predictor, x: Any, level: float, seed: int) -> tuple[Predictor, Any]:
    result = noise(predictor, x, level, np.random.default_rng(seed))
    if not isinstance(result, tuple) or len(result) != 2:
        raise TypeError(f"input_noise must return a pair (model, x); got a {type(result).__name__}.")
    return as_predictor(result[0]), result[1]


def join(batches: Sequence[Any]) -> Batch:
    if isinstance(batches[0], list):
        return [text for batch in batches for text in batch]
    return pd.concat(batches, ignore_index=True) if isinstance(batches[0], pd.DataFrame) else np.concatenate(batches)
