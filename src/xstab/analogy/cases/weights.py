"""The columns' weights for ``weights="auto"``."""

from collections.abc import Callable

import numpy as np

from xstab._utils.tables import Table
from xstab.analogy.cases.bank import Bank
from xstab.analogy.cases.encoding import Encoding
from xstab.analogy.cases.relevance import StandIn, model_relevance


def weights_of_model(encoding: Encoding, scores: Callable[[Table], np.ndarray]) -> np.ndarray:
    """Each column weighs as much as it moves the model's scores. One that the model ignores weighs nothing."""
    return _as_shares(model_relevance(Bank(encoding), scores))


def weights_of_outcomes(encoding: Encoding, outcomes: np.ndarray, n_classes: int | None = None) -> np.ndarray:
    """Each column weighs as much as it helps a small forest to predict the outcomes, of which some may be NaN."""
    rows = np.flatnonzero(~np.isnan(outcomes))
    return _as_shares(StandIn(Bank(encoding), outcomes, n_classes, rows).relevance)


def _as_shares(relevance: np.ndarray) -> np.ndarray:
    """If no column matters, all weigh the same."""
    return relevance / relevance.sum() if relevance.any() else np.full(len(relevance), 1 / len(relevance))
