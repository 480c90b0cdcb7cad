"""Apply an input noise, and see what it does to predictions."""

from collections.abc import Callable, Sequence
from copy import copy
from typing import Any, TypeAlias

import numpy as np

from xstab.features import Features, FeatureSpace, NoWords
from xstab.models import Predictor, as_predictor
from xstab.models.batches import join
from xstab.noise.embedding import EmbeddingNoise, is_network

InputNoise: TypeAlias = Callable[[Any, Any, float, np.random.Generator], tuple[Any, Any]]


def default_noise(predictor: Predictor, inputs: Sequence[Features]) -> InputNoise:
    if inputs[0].text is not None and is_network(predictor):
        return EmbeddingNoise()
    return inputs[0].default_noise(inputs)


def usable_features(space: FeatureSpace, xs: Sequence[Any]) -> list[Features]:
    usable, errors = [], []
    for x in xs[:500]:
        try:
            usable.append(space.of(x))
        except ValueError as error:
            errors.append(error)
    if not usable:
        raise next((error for error in errors if not isinstance(error, NoWords)), errors[0])
    return usable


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
        model, x = _draw(noise, predictor, copy(x), level, seed)
        if model is predictor:
            edited[i] = x
        else:
            answers[i] = model(features.like(x).original())[0]
    if edited:
        batch = join([inputs[i].like(x).original() for i, x in edited.items()])
        answers |= zip(edited, predictor(batch), strict=True)
    return np.array([answers[i] for i in range(len(inputs))])


def _draw(noise: InputNoise, predictor: Predictor, x: Any, level: float, seed: int) -> tuple[Predictor, Any]:
    result = noise(predictor, x, level, np.random.default_rng(seed))
    if not isinstance(result, tuple) or len(result) != 2:
        raise TypeError(f"input_noise must return a pair (model, x); got a {type(result).__name__}.")
    return as_predictor(result[0]), result[1]
