"""The original input's explanations: what they cost, and how far a new seed alone moves them."""

from itertools import permutations
from typing import NamedTuple

import numpy as np

from xstab._seeds import stream
from xstab.explainers.case import explain_game
from xstab.explainers.choice import default_explainer
from xstab.explainers.explanation import Explanation
from xstab.explainers.protocol import Explainer
from xstab.game import Game
from xstab.stability.worst_case.search import Ruler

#: The number of the seed that the search uses. Those that judge its winner count from 1.
SEARCH_SEED = 0
# By default a search takes a minute or two, but always has room for some explanations.
_COSTLY_QUERIES = 10_000
_CHEAP_QUERIES = 2_000_000
_AMPLE_EXPLANATIONS = 24
# The original and one edit, each under one seed, or under the search's and two fresh ones.
_FEWEST_IF_SEEDLESS = 2
_FEWEST_IF_SEEDED = 6
# Damages closer than this differ by round-off.
_SAME_DAMAGE = 1e-6


class Seeded(NamedTuple):
    """An explainer with numbered seeds."""

    explainer: Explainer
    seed: int

    def explain(self, game: Game, number: int = SEARCH_SEED) -> Explanation:
        return explain_game(game, self.explainer, stream(self.seed, 0, number))


class Baseline(NamedTuple):
    """The explanation that the search starts from, and by seed those that judge its winner."""

    searched: Explanation
    fresh: dict[int, Explanation]
    #: The most queries that one explanation can take.
    cost: int
    max_queries: int

    @property
    def reserve(self) -> int:
        """The queries that judging the winner takes."""
        return self.cost * len(self.fresh.keys() - {SEARCH_SEED})

    def median_pair(self, after: dict[int, Explanation], ruler: Ruler) -> tuple[int, int, bool]:
        """The two seeds under which the edit does its median damage, and whether it exceeds reseeding under all."""
        pairs = list(permutations(self.fresh, 2)) or [(SEARCH_SEED, SEARCH_SEED)]
        by_edit, by_seed = np.transpose(
            [ruler.damage(self.fresh[a].values, np.array([after[b].values, self.fresh[b].values])) for a, b in pairs]
        )
        median = by_edit.argsort(kind="stable")[(len(pairs) - 1) // 2]
        first, second = pairs[median]
        return first, second, bool((by_edit > by_seed + _SAME_DAMAGE).all())


def affordable_default(game: Game, usual: Explainer, max_queries: int | None) -> Explainer:
    """The explainer that `explain` would take, or a cheaper one if that leaves no room for a search."""
    if max_queries is None or usual.cost(game.features) * (_fewest(game, usual) + 1) <= max_queries:
        return usual
    try:
        return default_explainer(game.predictor, game.features, max_queries // (2 * _FEWEST_IF_SEEDED))
    except ValueError:
        return usual  # No explainer is that cheap. `baseline_of` says how many queries it takes.


def baseline_of(game: Game, seeded: Seeded, max_queries: int | None, spent: int) -> Baseline:
    """Explain the original input, and refuse a cap that cannot pay for one edit after the `spent` queries."""
    n_needed = _fewest(game, seeded.explainer)
    n_inputs = 2 ** min(game.n_features, 60) * max(game.features.rows_per_mask, 1)
    costs = []

    def explained(number: int) -> Explanation:
        game.predictor.forget()  # Only an empty cache shows what an explanation costs.
        with game.predictor.watching() as answers:
            explanation = seeded.explain(game, number)
        # Two masks give one input where a word is repeated. After an edit they may not.
        costs.append(max(explanation.n_queries, min(answers.count, n_inputs)))
        require(max(costs))
        return explanation

    def require(cost: int) -> None:
        if max_queries is not None and max_queries < (needed := spent + n_needed * cost + 1):
            raise ValueError(
                f"max_queries={max_queries:,} is too few: one explanation takes {cost:,} queries, and trying a single "
                f"edit {needed:,}. Allow {spent + _AMPLE_EXPLANATIONS * cost:,} or more, or use a cheaper explainer."
            )

    first = explained(1)
    is_costly = game.predictor.is_costly(game.features.original())
    cap = max_queries or max(_COSTLY_QUERIES if is_costly else _CHEAP_QUERIES, _AMPLE_EXPLANATIONS * costs[0])
    if n_needed == _FEWEST_IF_SEEDLESS:
        return Baseline(first, {SEARCH_SEED: first}, costs[0], cap)
    n_fresh = 3 if cap >= _AMPLE_EXPLANATIONS * costs[0] else 2
    fresh = {1: first} | {number: explained(number) for number in range(2, n_fresh + 1)}
    searched = explained(SEARCH_SEED)  # Last, so that the search finds its queries in the cache.
    return Baseline(searched, fresh, max(costs), cap)


def _fewest(game: Game, explainer: Explainer) -> int:
    is_seedless = explainer.is_seedless(game) and not game.predictor.is_random
    return _FEWEST_IF_SEEDLESS if is_seedless else _FEWEST_IF_SEEDED
