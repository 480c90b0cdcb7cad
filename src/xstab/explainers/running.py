"""Run any kind of explainer on a game."""

from collections.abc import Callable, Mapping
from contextlib import nullcontext
from dataclasses import fields, is_dataclass
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from xstab.explainers.adapters import Adapter
from xstab.explainers.design import Design, Estimate, Native, with_exact_ties
from xstab.explainers.foreign import onto
from xstab.explainers.game import Game
from xstab.explainers.surrogate import SurrogateShapley
from xstab.features import Features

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
    return estimate._replace(values=with_exact_ties(estimate.values, np.abs(values).max()))


def run_opaque(explainer: Any, game: Game, rng: np.random.Generator, x: Any = None) -> np.ndarray:
    """The scores of an adapter or a function, which query the model as they please."""
    if isinstance(explainer, Adapter):
        return explainer.scores(game, rng)
    # A gradient method uses the torch module directly, so embedding noise stays on for the whole call.
    with getattr(game.predictor.function, "attached", nullcontext)():
        attributions = explainer(game.predictor, _in_order(x, game.features), game.label, rng)
    return onto(game, attributions)


def _in_order(x: Any, features: Features) -> Any:
    """The user's own `x`, unless its columns are in another order than the scores that the function must return."""
    if isinstance(x, pd.DataFrame) and set(map(str, x.columns)) == set(features.names):
        return x.iloc[:, pd.Index(map(str, x.columns)).get_indexer(features.names)]
    columns = x.keys() if isinstance(x, pd.Series | Mapping) else getattr(x, "columns", features.names)
    return x if x is not None and tuple(map(str, columns)) == features.names else features.x
