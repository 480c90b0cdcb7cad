"""Explainers written without subclassing, completed with the protocols' defaults."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from xstab.explainers.design import solve
from xstab.explainers.protocol import Design, Estimate, Explainer
from xstab.game import Game

_OPTIONAL_MEMBERS = (
    *("follows_game", "enumerates", "averages_background", "budget", "cost", "validate", "is_seedless", "fingerprint"),
    *("explain_many", "n_samples", "with_budget", "refined", "limit", "split"),
)


def completed(own: object) -> Explainer | None:
    """`own` as a whole `Explainer`, or None if it has neither ``explain`` nor a design."""
    if hasattr(own, "design_for") or (hasattr(own, "design") and hasattr(own, "budget")):
        return OutsiderWithDesign(own)
    return Outsider(own) if hasattr(own, "explain") else None


@dataclass(frozen=True)
class Outsider(Explainer):
    """Uses each member that `own` has, and the default for each that it lacks."""

    own: Any

    def __post_init__(self) -> None:
        for member in _OPTIONAL_MEMBERS:
            if hasattr(self.own, member):
                object.__setattr__(self, member, getattr(self.own, member))

    @property
    def name(self) -> str:
        return getattr(self.own, "name", None) or Explainer.name.fget(self.own)  # type: ignore[attr-defined]

    def fingerprint(self) -> object:
        return self.name, tuple(sorted(getattr(self.own, "__dict__", {}).items()))

    def explain(self, game: Game, rng: np.random.Generator) -> Estimate:
        return _as_estimate(self.own.explain(game, rng), game.n_features, self.name)


class OutsiderWithDesign(Outsider):
    """For ``design_for(game, rng)``, or for ``budget(n_features)`` with ``design(n_features, rng)``."""

    follows_game = True

    def design_for(self, game: Game, rng: np.random.Generator) -> Design:
        if hasattr(self.own, "design_for"):
            return _OutsidersDesign(self.own.design_for(game, rng), self.name)
        return _OutsidersDesign(self.own.design(game.n_features, rng), self.name)

    def explain(self, game: Game, rng: np.random.Generator) -> Estimate:
        design = self.design_for(game, rng)
        return solve(design, game(design.masks, design.rows))


class _OutsidersDesign(Design):
    def __init__(self, own: Any, name: str) -> None:
        self.masks = np.asarray(own.masks, bool)
        self.rows = getattr(own, "rows", None)
        self._own = own
        self._name = name

    def solve(self, values: np.ndarray) -> Estimate:
        return _as_estimate(self._own.solve(values), self.masks.shape[1], self._name)

    def condition_number(self) -> float:
        return self._own.condition_number() if hasattr(self._own, "condition_number") else np.nan


def _as_estimate(result: Estimate | np.ndarray, n_features: int, name: str) -> Estimate:
    estimate = result if isinstance(result, Estimate) else Estimate.without_errors(np.array(result, float, ndmin=1))
    if np.shape(estimate.values) != (n_features,):
        raise ValueError(
            f"{name} must return one score for each of the {n_features} features, as an array or an Estimate; "
            f"got the shape {np.shape(estimate.values)}."
        )
    return estimate
