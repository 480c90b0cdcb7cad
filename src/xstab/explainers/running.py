"""Run any kind of explainer on a game."""

from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import fields, is_dataclass
from typing import Any, TypeAlias

import numpy as np

from xstab.explainers.adapters import Adapter
from xstab.explainers.design import Design, Estimate, Native
from xstab.explainers.foreign import onto
from xstab.explainers.game import Game
from xstab.explainers.surrogate import SurrogateShapley

Explainer: TypeAlias = Native | Adapter | Callable[[Any, Any, int, np.random.Generator], Any]


def as_explainer(explainer: Any) -> Explainer:
    if explainer is None:
        return SurrogateShapley()
    if isinstance(explainer, type):
        raise TypeError(f"explainer must be an instance: write {explainer.__name__}() with the brackets.")
    if not isinstance(explainer, Native | Adapter) and not callable(explainer):
        raise TypeError(
            "explainer must be one of xstab's, such as xstab.Lime() or xstab.LimeAdapter(), or a function "
            f"(predict_proba, x, label, rng) -> attributions; got {explainer!r}."
        )
    return explainer


def name_of(explainer: Explainer) -> str:
    """A short name, with the settings that differ from the defaults."""
    if isinstance(explainer, Adapter):
        return repr(explainer)
    if isinstance(explainer, Native) and is_dataclass(explainer):
        changed = (f.name for f in fields(explainer) if getattr(explainer, f.name) != f.default)
        return f"{type(explainer).__name__}({', '.join(f'{name}={getattr(explainer, name)!r}' for name in changed)})"
    function = getattr(explainer, "func", explainer)
    return getattr(function, "__name__", type(function).__name__)


def solve(design: Design, values: np.ndarray) -> Estimate:
    """Solve, and make ties exact: round-off must not rank features that the model treats alike."""
    estimate = design.solve(values)
    scores = np.append(estimate.values, 0.0)
    order = np.argsort(scores)
    tie = np.empty(len(scores), int)
    tie[order] = np.cumsum(np.diff(scores[order], prepend=-np.inf) > 1e-13 * np.abs(values).max()) - 1
    means = np.bincount(tie, scores) / np.bincount(tie)
    means[tie[-1]] = 0
    return estimate._replace(values=means[tie[:-1]])


def run_opaque(explainer: Any, game: Game, rng: np.random.Generator, x: Any = None) -> np.ndarray:
    """The scores of an adapter or a function, which query the model as they please."""
    if isinstance(explainer, Adapter):
        return explainer.scores(game, rng)
    # A gradient method uses the torch module directly, so embedding noise stays on for the whole call.
    with getattr(game.predictor.function, "attached", nullcontext)():
        attributions = explainer(game.predictor, game.features.x if x is None else x, game.label, rng)
    return onto(game.features, attributions, game.label)
