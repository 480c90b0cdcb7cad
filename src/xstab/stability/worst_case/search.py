"""Try sets of edits until the queries run out, and keep the one that moves the scores most."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice

import numpy as np

from xstab._seeds import stream
from xstab.explainers.explanation import Explanation
from xstab.features import Features
from xstab.game import Game
from xstab.metrics import rowwise
from xstab.metrics.comparison import Discrepancy, discrepancy, measure_many
from xstab.models.batches import join
from xstab.stability.worst_case.edits import Edits
from xstab.stability.worst_case.guide import Guide
from xstab.stability.worst_case.hints import hints_for
from xstab.stability.worst_case.space import EditSet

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
class Ruler:
    """One of the measures of `discrepancy`, with its options."""

    measure: str
    k: int
    by: str

    def damage(self, clean: np.ndarray, scores: np.ndarray) -> np.ndarray:
        """How far each row of `scores` is from `clean`. Higher is further, and undefined is least."""
        clean = np.broadcast_to(clean, scores.shape)
        distance = np.nan_to_num(
            rowwise.relative_l2(np.nan_to_num(clean), np.nan_to_num(scores)), posinf=1 / _TIE_BREAK
        )
        if self.measure == "relative_l2":
            return distance
        return np.nan_to_num(1 - self._agreement(clean, scores)) + _TIE_BREAK * np.tanh(distance)

    def compare(self, before: np.ndarray, after: np.ndarray) -> Discrepancy:
        return discrepancy(before, after, k=self.k, by=self.by)

    def _agreement(self, clean: np.ndarray, scores: np.ndarray) -> np.ndarray:
        if self.measure != "kendall_tau" or np.isnan(clean + scores).any():
            return measure_many(clean, scores, self.k, self.by)[self.measure]
        # The guide weighs thousands of guesses a step, and all the measures take several times as long as this one.
        return rowwise.count_pairs(*(rowwise.ranking_keys(side, self.by) for side in (clean, scores))).kendall_tau


class Holds:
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
        self._before = game.predictor(join(batches))

    def __call__(self, edited: Features) -> bool:
        after = self._before.copy()
        after[0] = self._predictor(edited.original())[0]
        return not self._predictor.task.changed(self._before, after)[0]


class Search:
    """`explain` explains a game, always with one seed, for at most `cost` of the `queries_left`."""

    def __init__(
        self,
        game: Game,
        edits: Edits,
        explain: Callable[[Game], Explanation],
        baseline: Explanation,
        ruler: Ruler,
        holds: Holds,
        cost: int,
        queries_left: Callable[[], int],
    ) -> None:
        self._game = game
        self._edits = edits
        self._explain = explain
        self._clean = self._in_game_order(baseline)
        self._damage = partial(ruler.damage, self._clean)
        self._holds = holds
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
        damages = self._damage(np.array(list(self._scores().values())))
        worst = np.flatnonzero(damages >= damages.max() - 2 * _TIE_BREAK)
        return sets[max(worst, key=lambda i: (-len(sets[i]), damages[i]))]

    def _scores(self) -> dict[EditSet, np.ndarray]:
        return {edits: self._in_game_order(explanation) for edits, explanation in self.explained.items()}

    def _in_game_order(self, explanation: Explanation) -> np.ndarray:
        return explanation.values[self._game.features.given_order.argsort()]

    def _follow_guide(self, seed: int) -> None:
        for_hints = min(int(_HINT_SHARE * self._queries_left()), self._queries_left() - self._cost)
        hints = hints_for(self._game, self._edits, np.nan_to_num(self._clean), for_hints, seed)
        guide = Guide(self._edits.space, self._clean, hints, self._damage, stream(seed, 0))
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
            if self._holds(edited):
                self.explained[edits] = self._explain(replace(self._game, features=edited))
                self._cost = max(self._cost, self.explained[edits].n_queries + 1)
            else:
                self.refused.add(edits)
