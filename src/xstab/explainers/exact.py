"""Exact Shapley values, from every mask."""

from dataclasses import dataclass

import numpy as np

from xstab.explainers.design import ExactDesign, Native, all_masks
from xstab.explainers.protocol import Design

__all__ = ["ExactDesign", "ExactShapley", "all_masks"]

MAX_FEATURES = 20  # A million masks.


@dataclass(frozen=True)
class ExactShapley(Native):
    """Exact Shapley values, from all ``2 ** n_features`` masks. It takes at most 20 features.

    Examples
    --------
    >>> import xstab
    >>> model = lambda texts: [0.5 + 0.25 * (text == "good film") for text in texts]
    >>> xstab.explain(model, "good film", xstab.ExactShapley()).values
    array([0.125, 0.125])
    """

    enumerates = True

    def budget(self, n_features: int) -> int:
        """The number of masks."""
        return 2**n_features

    def validate(self, n_features: int) -> None:
        """Refuse more than 20 features."""
        if n_features > MAX_FEATURES:
            raise ValueError(
                f"ExactShapley takes at most {MAX_FEATURES} features; got {n_features}, which would cost "
                f"2**{n_features} queries. Use SurrogateShapley or KernelShap."
            )

    def design(self, n_features: int, rng: np.random.Generator) -> Design:
        """All masks."""
        self.validate(n_features)
        return ExactDesign(n_features)
