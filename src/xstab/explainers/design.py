"""The two halves of a native explainer: which masks to query, and how to solve for scores.

An explainer here knows nothing of texts, tables or models. A mask is a Boolean row, True where a feature is
kept, and its value is the probability of the explained class.
"""

from dataclasses import dataclass
from typing import NamedTuple, Protocol, runtime_checkable

import numpy as np
from scipy import special

from xstab._checks import whole

MAX_MASKS = 2**21
MAX_CELLS = 10**8


class Estimate(NamedTuple):
    """Scores whose error has the covariance ``factor @ factor.T``, known with `dof` degrees of freedom."""

    values: np.ndarray
    factor: np.ndarray
    dof: float = np.inf

    @classmethod
    def exact(cls, values: np.ndarray) -> "Estimate":
        return cls(values, np.zeros((len(values), 1)))

    @property
    def stderr(self) -> np.ndarray:
        """Standard errors, widened for small samples so that ±1.96 of them is a 95% interval."""
        widening = special.stdtrit(min(self.dof, 1e9), 0.975) / special.ndtri(0.975)
        return widening * np.sqrt(np.einsum("ij,ij->i", self.factor, self.factor))


class Design(Protocol):
    """Masks drawn from the seed alone, so that clean and perturbed runs can share them."""

    masks: np.ndarray

    def solve(self, values: np.ndarray) -> Estimate: ...

    def condition_number(self) -> float: ...


@runtime_checkable
class Native(Protocol):
    """An explainer split into design and solve. For one seed, a larger budget extends a smaller one's masks."""

    def budget(self, n_features: int) -> int: ...

    def design(self, n_features: int, rng: np.random.Generator) -> Design: ...


@dataclass(frozen=True)
class Budgeted:
    """Settings with a cap on the number of masks."""

    n_samples: int | None = None

    def __post_init__(self) -> None:
        if self.n_samples is not None:
            object.__setattr__(self, "n_samples", whole("n_samples", self.n_samples))

    def budget(self, n_features: int) -> int:
        """`n_samples`, or a default that grows with the number of features."""
        return self.n_samples or max(500, min(50 * n_features, 5000), 4 * n_features)


def check_budget(explainer: object, n_features: int, budget: int, minimum: int) -> None:
    """Refuse a budget that cannot determine the scores, or whose masks would not fit in memory."""
    name = type(explainer).__name__
    if budget < minimum:
        raise ValueError(
            f"{name} needs n_samples of at least {minimum} for {n_features} features; got {budget}. "
            "Raise n_samples, or leave it None."
        )
    if budget > largest_budget(n_features):
        raise ValueError(
            f"{name} takes at most {largest_budget(n_features):,} masks for {n_features} features; "
            f"got {budget:,}. Lower n_samples."
        )


def largest_budget(n_features: int) -> int:
    return min(MAX_MASKS, MAX_CELLS // n_features)


def with_exact_ties(scores: np.ndarray, scale: float) -> np.ndarray:
    """Merge scores that differ by round-off in values of size `scale`, lest it rank features that are alike."""
    listed = ~np.isnan(scores)
    known = np.append(scores[listed], 0.0)
    order = np.argsort(known)
    tie = np.empty(len(known), int)
    tie[order] = np.cumsum(np.diff(known[order], prepend=-np.inf) > 1e-13 * scale) - 1
    means = np.bincount(tie, known) / np.bincount(tie)
    means[tie[-1]] = 0
    merged = scores.copy()
    merged[listed] = means[tie[:-1]]
    return merged


def root_condition(gram: np.ndarray) -> float:
    """The condition number of a matrix A, from A'A."""
    low, high = np.linalg.eigvalsh(gram)[[0, -1]]
    return float(np.sqrt(high / low)) if low > 1e-13 * high else np.inf


def mask_keys(masks: np.ndarray) -> np.ndarray:
    """One sortable, hashable value for each mask."""
    if masks.shape[1] <= 52:  # A float holds the bits exactly, and numbers sort much faster than bytes.
        return masks @ 2.0 ** np.arange(masks.shape[1])
    packed = np.ascontiguousarray(np.packbits(masks, axis=1))
    return packed.view(f"V{packed.shape[1]}").ravel()
