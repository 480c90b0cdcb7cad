"""What xstab needs to know about an explainer: one method, and some optional capabilities."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import Field, fields, is_dataclass
from typing import NamedTuple, Protocol, runtime_checkable

import numpy as np
from scipy import special

from xstab.features import Features
from xstab.game import Game, queries_per_mask


class Estimate(NamedTuple):
    """Scores whose error has the covariance ``factor @ factor.T``, known with `dof` degrees of freedom."""

    values: np.ndarray
    factor: np.ndarray
    dof: float = np.inf
    #: The units of the scores, such as "log-odds", where they are not those of the model's output.
    scale: str | None = None
    #: The output with nothing kept, on that scale, if the explainer knows it.
    baseline: float = np.nan
    #: From an explainer that samples the background: the standard deviation of each score from row to row.
    row_spread: np.ndarray | None = None

    @classmethod
    def exact(cls, values: np.ndarray) -> Estimate:
        return cls(values, np.zeros((len(values), 1)))

    @classmethod
    def without_errors(cls, values: np.ndarray) -> Estimate:
        return cls(values, np.full((len(values), 1), np.nan))

    @classmethod
    def from_covariance(cls, values: np.ndarray, covariance: np.ndarray, dof: float) -> Estimate:
        variances, axes = np.linalg.eigh(covariance)
        return cls(values, axes * np.sqrt(variances.clip(min=0)), dof)

    def with_unknown_errors(self) -> Estimate:
        return self._replace(factor=np.full((len(self.values), 1), np.nan))

    @property
    def stderr(self) -> np.ndarray:
        """Standard errors, widened for small samples so that ±1.96 of them is a 95% interval."""
        widening = special.stdtrit(min(self.dof, 1e9), 0.975) / special.ndtri(0.975)
        return widening * np.sqrt(np.einsum("ij,ij->i", self.factor, self.factor))


@runtime_checkable
class Explainer(Protocol):
    """Scores for the features of a game. Subclass it and write `explain`; the rest has defaults."""

    #: Whether the scores are a linear function of the game, as Shapley values and LIME's are. Such an explainer
    #: moves only as the model does. Any other is compared with the model's Shapley values.
    is_linear: bool = False
    #: Whether it becomes exact at a budget of ``2 ** n_features``.
    enumerates: bool = False
    #: Whether each mask costs a query for every background row. If so, a huge background is cut to a sample, and
    #: the user is told.
    averages_background: bool = True

    def __init_subclass__(cls, **options: object) -> None:
        super().__init_subclass__(**options)
        if hasattr(cls, "follows_game"):  # Ignoring it would have an audit misjudge the explainer.
            raise TypeError(f"{cls.__name__} sets follows_game, which xstab does not read. Name it is_linear.")

    def explain(self, game: Game, rng: np.random.Generator) -> Estimate:
        """One score for each of ``game.features.names``. All randomness comes from `rng`."""

    @property
    def name(self) -> str:
        """A short name, with the settings that differ from the defaults."""
        settings: tuple[Field[object], ...] = fields(self) if is_dataclass(self) else ()
        changed = [field.name for field in settings if getattr(self, field.name) != field.default]
        return f"{type(self).__name__}({', '.join(f'{name}={getattr(self, name)!r}' for name in changed)})"

    def budget(self, n_features: int) -> float:
        """The most masks that one explanation evaluates, or NaN if there is no such limit."""
        return np.nan

    def cost(self, features: Features) -> float:
        """The most queries that one explanation makes, or NaN if there is no such limit."""
        return self.budget(len(features.names)) * queries_per_mask(features)

    def validate(self, n_features: int) -> None:
        """Refuse, before any query, settings that do not suit an input of this size."""
        return

    def is_seedless(self, game: Game) -> bool:
        """Whether every seed is known to give the same scores, so that one run can stand for all."""
        return False

    def fingerprint(self) -> object:
        """Everything that decides the scores: numbers, strings, arrays, tables and functions, in tuples."""
        return self.name


class Design(Protocol):
    """Masks that clean and perturbed runs share, and the way from their values to scores."""

    masks: np.ndarray
    #: The one background row that each mask is asked against, or None for the average over all.
    rows: np.ndarray | None = None
    #: The masks' values in the game that the design was made for, if making it took asking for them.
    clean_values: np.ndarray | None = None

    def solve(self, values: np.ndarray) -> Estimate: ...

    def scores_only(self, values: np.ndarray, row_weights: np.ndarray | None = None) -> np.ndarray:
        """The scores of `solve`, for a design that can save time on their errors.

        A design with `rows` may be given other shares for the background's rows. NaN says that it cannot use them.
        """
        return self.solve(values).values if row_weights is None else np.full(self.masks.shape[1], np.nan)

    def condition_number(self) -> float:
        """κ of the linear system that `solve` solves, or NaN if there is none."""
        return np.nan


@runtime_checkable
class OffersDesign(Protocol):
    """An explainer that can be certified, and that an audit runs without a query for output noise."""

    def design_for(self, game: Game, rng: np.random.Generator) -> Design:
        """The design for a clean game. It may query that game, to choose masks or to fit what all solves share."""


@runtime_checkable
class Refinable(Explainer, Protocol):
    """A sampler whose budget can be changed: by `max_queries`, or by `certify` from round to round."""

    @property
    def n_samples(self) -> int | None:
        """The budget that the user named, if any."""

    def minimum(self, n_features: int) -> int:
        """The least budget."""

    def maximum(self, n_features: int) -> int:
        """The largest budget."""

    def capped(self, n_samples: int) -> Explainer:
        """The same explainer with its default budget lowered to at most `n_samples`."""

    def with_budget(self, n_samples: int) -> Explainer:
        """The same explainer with another budget."""

    def refined(self, game: Game, n_samples: int, rng: np.random.Generator) -> Design:
        """A design whose errors are around the scores of unlimited samples. Larger ones should reuse its masks."""

    def limit(self, game: Game) -> Design:
        """The design on all masks that gives those scores."""


@runtime_checkable
class ExplainsBatches(Protocol):
    """An explainer that is much faster on many inputs at once."""

    def explain_many(self, games: Sequence[Game], rngs: Sequence[np.random.Generator]) -> list[Estimate]:
        """What `explain` gives for each game. The games may differ in model, input, background and label."""
