"""Explainers that score all rows of a table at once, as arrays."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import NamedTuple, Protocol, runtime_checkable

import numpy as np
import pandas as pd

from xstab._utils.tables import Table, conform
from xstab.explainers.protocol import Estimate, Explainer
from xstab.features import Features
from xstab.game import Game
from xstab.models import Predictor

#: The scale of a class's input to a softmax. Each class has a margin apart, even where there are two.
RAW_MARGIN = "raw margin"
#: The most threads that an explainer may use, or None for every core.
thread_limit: ContextVar[int | None] = ContextVar("thread_limit", default=None)


class TableScores(NamedTuple):
    """Exact scores of many rows."""

    #: By (row, feature), in the order of ``features.names``.
    values: np.ndarray
    #: For each row, the explained output with every feature removed.
    baselines: np.ndarray
    #: The units of both, such as "log-odds", where they are not those of the model's output.
    scale: str | None


@runtime_checkable
class ExplainsTables(Protocol):
    """An exact explainer that needs no Python object for each row."""

    def explain_table(self, predictor: Predictor, features: Features, rows: Table, labels: np.ndarray) -> TableScores:
        """The scores of `rows`, each for the column of the outputs in `labels`.

        `features` are those of any one row: they give the background, and the feature of each column. `rows` come
        from `aligned_rows`.
        """


class TableExplainer(Explainer, ExplainsTables, Protocol):
    """An explainer that reads the model instead of asking it. Subclass it and write `explain_table`."""

    is_linear: bool = True
    averages_background: bool = False
    #: Noise on the model's outputs cannot reach it.
    reads_estimator: bool = True

    def explain(self, game: Game, rng: np.random.Generator) -> Estimate:
        game.require_background()
        scores = self.explain_table(game.predictor, game.features, game.features.original(), np.array([game.label]))
        return Estimate.exact(scores.values[0])._replace(scale=scores.scale, baseline=float(scores.baselines[0]))

    def cost(self, features: Features) -> float:
        return 0

    def is_seedless(self, game: Game) -> bool:
        return True


@contextmanager
def limited_threads(n_threads: int | None) -> Iterator[None]:
    """Set `thread_limit` inside the block."""
    token = thread_limit.set(n_threads)
    try:
        yield
    finally:
        thread_limit.reset(token)


def aligned_rows(rows: Table, features: Features) -> Table:
    """The user's `rows` in the columns and dtypes that the model gets. `features` are those of one of them."""
    like = features.original()
    if isinstance(rows, pd.DataFrame) and isinstance(like, pd.DataFrame):
        if not rows.columns.equals(like.columns) and set(rows.columns) == set(like.columns):
            rows = rows[like.columns]
        if rows.columns.equals(like.columns) and rows.dtypes.equals(like.dtypes):
            return rows
    return conform(rows, like)
