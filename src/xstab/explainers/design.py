"""The two halves of a native explainer: which masks to query, and how to solve for scores.

An explainer here knows nothing of texts, tables or models. A mask is a Boolean row, True where a feature is
kept, and its value is the explained output.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import Protocol, Self

import numpy as np
from scipy import special

from xstab._utils.checks import whole_number
from xstab.explainers.protocol import Design, Estimate, Explainer, OffersDesign
from xstab.features import Features
from xstab.game import Game, queries_per_mask


def all_masks(n_features: int) -> np.ndarray:
    """Every mask: row i keeps feature j when bit j of i is set."""
    rows = np.arange(2**n_features, dtype="<u4").view(np.uint8).reshape(-1, 4)
    return np.unpackbits(rows, axis=1, count=n_features, bitorder="little").view(bool)


class SolvesManyGames(ABC):
    """A design that is faster on many games at once."""

    @abstractmethod
    def scores_by_game(self, values: np.ndarray) -> np.ndarray:
        """By (feature, game), from values by (mask, game)."""


class ExactDesign(Design, SolvesManyGames):
    def __init__(self, n_features: int) -> None:
        self.masks = all_masks(n_features)

    def solve(self, values: np.ndarray) -> Estimate:
        return Estimate.exact(self.scores_by_game(values[:, None])[:, 0])

    def scores_by_game(self, values: np.ndarray) -> np.ndarray:
        d = self.masks.shape[1]
        weight = (1 / (d * special.comb(d - 1, np.arange(d))))[np.minimum(self.masks.sum(axis=1), d - 1)]
        scores = np.empty((d, values.shape[1]))
        for j in range(d):
            # The second axis is bit j, so each difference along it is one marginal contribution.
            paired = values.reshape(-1, 2, 2**j, values.shape[1])
            scores[j] = np.einsum("ab,abg->g", weight.reshape(-1, 2, 2**j)[:, 0], paired[:, 1] - paired[:, 0])
        return scores


MAX_MASKS = 2**21
MAX_CELLS = 10**8
ROUND_OFF = 1e-13  # As a share of the largest value.
#: How many jumps an error allows for where none was seen. A 95% interval then reaches about as far as Poisson's does.
UNSEEN_JUMPS = 1.5


class Native(Explainer, OffersDesign, Protocol):
    """An explainer that lists its masks. Write `design`, or override `design_for` if they depend on the game."""

    #: Set it to False unless the scores are linear in the game's values, or an audit blames the model for the method.
    is_linear: bool = True

    def design(self, n_features: int, rng: np.random.Generator) -> Design: ...

    def design_for(self, game: Game, rng: np.random.Generator) -> Design:
        return self.design(game.n_features, rng)

    def explain(self, game: Game, rng: np.random.Generator) -> Estimate:
        design = self.design_for(game, rng)
        return solve(design, values_in(game, design))

    def is_seedless(self, game: Game) -> bool:
        return self.enumerates and self.budget(game.n_features) >= 2**game.n_features


def values_in(game: Game, design: Design) -> np.ndarray:
    """The values of a design's masks in the game that it was made for."""
    return game(design.masks, design.rows) if design.clean_values is None else design.clean_values


def solve(design: Design, values: np.ndarray) -> Estimate:
    """Solve, and make ties exact: round-off must not rank features that the model treats alike."""
    estimate = design.solve(values)
    return estimate._replace(values=with_exact_ties(estimate.values, np.abs(values).max()))


def scores_of(design: Design, values: np.ndarray, row_weights: np.ndarray | None = None) -> np.ndarray:
    """The scores of `solve` without their errors, for the background's shares or for `row_weights`."""
    return with_exact_ties(design.scores_only(values, row_weights), np.abs(values).max())


def scores_by_game(design: Design, values: np.ndarray) -> np.ndarray:
    """By (feature, game), from values by (mask, game)."""
    if isinstance(design, SolvesManyGames):
        return design.scores_by_game(values)
    return np.transpose([scores_of(design, column) for column in values.T])


@dataclass(frozen=True)
class Budgeted:
    """Settings with a cap on the number of masks."""

    n_samples: int | None = None

    def __post_init__(self) -> None:
        if self.n_samples is not None:
            object.__setattr__(self, "n_samples", whole_number("n_samples", self.n_samples))

    def budget(self, n_features: int) -> int:
        """`n_samples`, or a default that grows with the number of features."""
        return self.n_samples or max(500, min(50 * n_features, 5000), 4 * n_features)


@dataclass(frozen=True)
class Sampler(Budgeted, Native):
    """A native explainer that samples up to `n_samples` masks, and is exact from ``2 ** n_features`` on."""

    enumerates = True

    @staticmethod
    def minimum(n_features: int) -> int:
        """The least `n_samples`."""
        raise NotImplementedError

    @staticmethod
    def maximum(n_features: int) -> int:
        """The most `n_samples`."""
        return largest_budget(n_features)

    def validate(self, n_features: int) -> None:
        check_budget(self, n_features, min(self.budget(n_features), 2**n_features), self.minimum(n_features))

    def cost(self, features: Features) -> float:
        d = len(features.names)
        # Short of enumeration, one of `n_samples` is left to the check for a random model.
        n_masks = 2**d if self.budget(d) >= 2**d else self.budget(d) - 1
        return n_masks * queries_per_mask(features)

    def with_budget(self, n_samples: int) -> Self:
        """The same explainer with another `n_samples`."""
        return replace(self, n_samples=n_samples)

    def capped(self, n_samples: int) -> Self:
        """The same explainer with its default budget lowered to at most `n_samples`."""
        return self.with_budget(n_samples)

    def refined(self, game: Game, n_samples: int, rng: np.random.Generator) -> Design:
        return self.with_budget(n_samples).design_for(game, rng)

    def limit(self, game: Game) -> Design:
        return ExactDesign(game.n_features)


def check_budget(explainer: object, n_features: int, budget: int, minimum: int, maximum: int | None = None) -> None:
    """Refuse a budget that cannot determine the scores, or whose masks would not fit in memory."""
    name = type(explainer).__name__
    maximum = maximum or largest_budget(n_features)
    if budget < minimum:
        raise ValueError(
            f"{name} needs n_samples of at least {minimum} for {n_features} features; got {budget}. "
            "Raise n_samples, or leave it None."
        )
    if budget > maximum:
        raise ValueError(
            f"{name} takes at most {maximum:,} masks for {n_features} features; got {budget:,}. Lower n_samples."
        )


def fewest_masks_for_errors(n_features: int) -> int:
    """Below about four masks a feature, errors are estimated too poorly to test with."""
    return min(2**n_features, 4 * n_features + 8)


def largest_budget(n_features: int) -> int:
    return min(MAX_MASKS, MAX_CELLS // n_features)


def with_exact_ties(scores: np.ndarray, scale: float) -> np.ndarray:
    """Merge scores that differ by round-off in values of size `scale`, lest it rank features that are alike."""
    listed = ~np.isnan(scores)
    known = np.append(scores[listed], 0.0)
    order = np.argsort(known)
    tie = np.empty(len(known), int)
    tie[order] = np.cumsum(np.diff(known[order], prepend=-np.inf) > ROUND_OFF * scale) - 1
    means = np.bincount(tie, known) / np.bincount(tie)
    means[tie[-1]] = 0
    merged = scores.copy()
    merged[listed] = means[tie[:-1]]
    return merged


def unseen_step_variance(deviations: np.ndarray) -> float:
    """What to add to each score's variance, from the steps' deviations from their means, by (sample, feature).

    Steps are heavy-tailed, and a feature that has not yet met its large one looks precise. So each is credited
    with a few steps of the size that carries the variance of all features together.
    """
    squares = np.square(deviations / (scale := np.abs(deviations).max() or 1.0))
    return UNSEEN_JUMPS * scale**2 * np.vdot(squares, squares) / (squares.sum() or 1.0)


def effective_count(squares: np.ndarray) -> float:
    """The degrees of freedom of a sum of squared residuals, which are few if a few residuals carry it.

    For normal residuals, Satterthwaite's count is a third of their number.
    """
    shares = squares / (squares.sum() or 1.0)
    return 3 / (shares @ shares) if shares.any() else np.inf


def root_condition(gram: np.ndarray) -> float:
    """The condition number of a matrix A, from A'A."""
    low, high = np.linalg.eigvalsh(gram)[[0, -1]]
    return float(np.sqrt(high / low)) if low > 1e-13 * high else np.inf
