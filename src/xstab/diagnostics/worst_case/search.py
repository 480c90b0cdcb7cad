"""Try sets of edits until the queries run out, and keep the one that moves the scores most."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice, permutations
from typing import NamedTuple

import numpy as np

from xstab._utils.seeds import stream
from xstab.diagnostics.worst_case.edits import Edits, EditSet
from xstab.diagnostics.worst_case.guide import Guide, hints_for
from xstab.explainers.choice import default_explainer
from xstab.explainers.explain import explain_game
from xstab.explainers.explanation import Explanation
from xstab.explainers.protocol import Explainer
from xstab.features import Features
from xstab.game import Game
from xstab.metrics import rowwise
from xstab.metrics.comparison import Discrepancy, discrepancy, measure_many
from xstab.models.batches import Batch, join

# The guide's regression grows with the cube of the sets explained, and by then it has little left to learn.
_MOST_GUIDED = 300
_MOST_REFUSED = 2000
# A hint costs far less than an explanation, and an edit without one is rarely found.
_HINT_SHARE = 0.6
# The guide is asked again once a tenth more sets are known, or after this many that change the prediction.
_GROWTH = 0.1
_REFUSALS_A_STEP = 32
# Far below the least step of a measure on ranks, so that the size of a change only breaks ties.
_TIE_BREAK = 1e-9
_REFERENCE_ROWS = 32


@dataclass(frozen=True)
class Objective:
    """One of the measures of `discrepancy`, with its options."""

    measure: str
    k: int
    by: str

    def distance(self, clean: np.ndarray, scores: np.ndarray) -> np.ndarray:
        """How far each row of `scores` is from `clean`. Higher is further, and undefined is least."""
        clean = np.broadcast_to(clean, scores.shape)
        l2 = np.nan_to_num(rowwise.relative_l2(np.nan_to_num(clean), np.nan_to_num(scores)), posinf=1 / _TIE_BREAK)
        if self.measure == "relative_l2":
            return l2
        return np.nan_to_num(1 - self._agreement(clean, scores)) + _TIE_BREAK * np.tanh(l2)

    def compare(self, before: np.ndarray, after: np.ndarray) -> Discrepancy:
        return discrepancy(before, after, k=self.k, by=self.by)

    def _agreement(self, clean: np.ndarray, scores: np.ndarray) -> np.ndarray:
        if self.measure != "kendall_tau" or np.isnan(clean + scores).any():
            return measure_many(clean, scores, self.k, self.by)[self.measure]
        # The guide weighs thousands of guesses a step, and all the measures take several times as long as this one.
        return rowwise.count_pairs(*(rowwise.ranking_keys(side, self.by) for side in (clean, scores))).kendall_tau


class KeepsPrediction:
    """Whether an edited input keeps the prediction."""

    def __init__(self, game: Game) -> None:
        self._predictor = game.predictor
        features = game.features
        batches = [features.original()]
        if features.can_remove:
            # With no boundary to cross, a task judges a move by the spread of the background's predictions.
            # Even one of them keeps a model that ignores the edits from being taken for a constant one.
            n_rows = 1 if game.predictor.task.has_classes else _REFERENCE_ROWS
            rows = np.unique(np.linspace(0, features.rows_per_mask - 1, n_rows).astype(int))
            batches.append(features.build_against(np.zeros((len(rows), game.n_features), bool), rows))
        self._before = self._decided(join(batches))

    def __call__(self, edited: Features) -> bool:
        after = self._before.copy()
        after[0] = self._decided(edited.original())[0]
        return not self._predictor.task.changed(self._before, after)[0]

    def _decided(self, batch: Batch) -> np.ndarray:
        return self._predictor.as_decided(batch, self._predictor(batch))


class Search:
    """`explain` explains a game, always with one seed, for at most `cost` of the `queries_left`."""

    def __init__(
        self,
        game: Game,
        edits: Edits,
        explain: Callable[[Game], Explanation],
        baseline: Explanation,
        objective: Objective,
        keeps_prediction: KeepsPrediction,
        cost: int,
        queries_left: Callable[[], int],
    ) -> None:
        self._game = game
        self._edits = edits
        self._explain = explain
        self._clean = self._in_game_order(baseline)
        self._distance = partial(objective.distance, self._clean)
        self._keeps_prediction = keeps_prediction
        self._cost = cost + 1  # And one query to see that the prediction holds.
        self._queries_left = queries_left
        self.explained: dict[EditSet, Explanation] = {}
        self.refused: set[EditSet] = set()

    @property
    def is_exhaustive(self) -> bool:
        return self._edits.by_feature and len(self.explained) + len(self.refused) == self._edits.space.size

    def run(self, most_enumerated: int, seed: int) -> EditSet | None:
        """The worst set, or None if none that was tried keeps the prediction. Of equally bad ones, the smallest."""
        space = self._edits.space
        if space.size <= most_enumerated and space.size * self._cost <= self._queries_left():
            self._try(space, space.size)
        else:
            self._follow_guide(seed)
        if not self.explained:
            return None
        sets = list(self.explained)
        distances = self._distance(np.array(list(self._scores().values())))
        worst = np.flatnonzero(distances >= distances.max() - 2 * _TIE_BREAK)
        return sets[max(worst, key=lambda i: (-len(sets[i]), distances[i]))]

    def _scores(self) -> dict[EditSet, np.ndarray]:
        return {edits: self._in_game_order(explanation) for edits, explanation in self.explained.items()}

    def _in_game_order(self, explanation: Explanation) -> np.ndarray:
        return explanation.values[self._game.features.given_order.argsort()]

    def _follow_guide(self, seed: int) -> None:
        for_hints = min(int(_HINT_SHARE * self._queries_left()), self._queries_left() - self._cost)
        hints = hints_for(self._game, self._edits, np.nan_to_num(self._clean), for_hints, seed)
        guide = Guide(self._edits.space, self._clean, hints, self._distance, stream(seed, 0))
        while (
            self._queries_left() >= self._cost
            and len(self.explained) < _MOST_GUIDED
            and len(self.refused) < _MOST_REFUSED
            and (suggestions := guide.suggest(self._scores(), self.refused))
        ):
            wanted = 1 + int(_GROWTH * len(self.explained))
            self._try(islice(suggestions, wanted + _REFUSALS_A_STEP), wanted)

    def _try(self, sets: Iterable[EditSet], wanted: int) -> None:
        """Explain the first `wanted` sets that keep the prediction, as far as the queries reach."""
        goal = len(self.explained) + wanted
        for edits in sets:
            if len(self.explained) == goal or self._queries_left() < self._cost:
                return
            edited = self._edits.apply(edits)
            if self._keeps_prediction(edited):
                self.explained[edits] = self._explain(replace(self._game, features=edited))
                self._cost = max(self._cost, self.explained[edits].n_queries + 1)
            else:
                self.refused.add(edits)


#: The number of the seed that the search uses. Those that judge its winner count from 1.
SEARCH_SEED = 0
# By default a search takes a minute or two, but always has room for some explanations.
_COSTLY_QUERIES = 10_000
_CHEAP_QUERIES = 2_000_000
_AMPLE_EXPLANATIONS = 24
# The original and one edit, each under one seed, or under the search's and two fresh ones.
_FEWEST_IF_SEEDLESS = 2
_FEWEST_IF_SEEDED = 6
# Distances closer than this differ by round-off.
_SAME_DISTANCE = 1e-6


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

    def median_pair(self, after: dict[int, Explanation], objective: Objective) -> tuple[int, int, bool]:
        """The two seeds under which the distance is the median, and whether it exceeds reseeding under all."""
        pairs = list(permutations(self.fresh, 2)) or [(SEARCH_SEED, SEARCH_SEED)]
        by_edit, by_seed = np.transpose(
            [
                objective.distance(self.fresh[a].values, np.array([after[b].values, self.fresh[b].values]))
                for a, b in pairs
            ]
        )
        median = by_edit.argsort(kind="stable")[(len(pairs) - 1) // 2]
        first, second = pairs[median]
        return first, second, bool((by_edit > by_seed + _SAME_DISTANCE).all())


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
