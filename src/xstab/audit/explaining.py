"""Run the explainers on many clean and perturbed games, with as few queries as they allow."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from xstab.explainers.design import scores_of, solve
from xstab.explainers.protocol import Design, Explainer, ExplainsBatches, OffersDesign
from xstab.explainers.whole_tables import ExplainsTables
from xstab.game import Game, mask_keys, play, queries_per_mask
from xstab.noise.sources.protocol import WholeInputs


class Request(NamedTuple):
    """One explanation to make."""

    game: Game
    #: The place of its clean game, whose masks it shares under the same `seed`.
    input: int
    seed: int
    #: What to run the explanation inside, so that an error can say where the game came from.
    context: Callable[[], AbstractContextManager[None]] = nullcontext
    #: Whether the game differs only in the model's answers, so that an explainer that asks for none cannot see it.
    needs_queries: bool = False


class Cost(NamedTuple):
    """What one clean explanation took."""

    samples: float
    queries: float
    condition_number: float = np.nan


class Explained:
    """One explainer's scores on the games of some inputs that have equally many features.

    Attributes
    ----------
    costs : dict
        By input, for those whose clean game was explained.
    scale : str or None
        The units of the scores, once a clean game was explained.
    """

    def __init__(
        self, explainer: Explainer, games: Sequence[Game], rng_for: Callable[[int, int], np.random.Generator]
    ) -> None:
        self.costs: dict[int, Cost] = {}
        self.scale: str | None = None
        self._explainer = explainer
        self._games = games
        self._rng_for = rng_for
        self.is_seedless = [not game.predictor.is_random and explainer.is_seedless(game) for game in games]

    def scores(self, requests: Sequence[Request]) -> np.ndarray:
        """By (request, feature). Clean games come first. One run of a seedless explainer stands for all seeds."""
        places: dict[tuple[int, int], int] = {}
        distinct: list[Request] = []
        order = []
        for request in requests:
            seed = 0 if self.is_seedless[request.input] else request.seed
            order.append(places.setdefault((id(request.game), seed), len(distinct)))
            if order[-1] == len(distinct):
                distinct.append(request if seed == request.seed else request._replace(seed=seed))
        scores = np.full((len(distinct), self._games[0].n_features), np.nan)
        if isinstance(self._explainer, ExplainsTables):
            self._by_table(self._explainer, distinct, scores)
        elif isinstance(self._explainer, OffersDesign):
            self._by_design(self._explainer, distinct, scores)
        else:
            self._by_call(distinct, scores)
        return scores[order]

    def _by_table(self, explainer: ExplainsTables, requests: Sequence[Request], scores: np.ndarray) -> None:
        """One call for each model and background."""
        tables = defaultdict(list)
        for i, request in enumerate(requests):
            if not request.needs_queries:
                tables[request.game.predictor, id(request.game.features.background)].append(i)
        wholes = WholeInputs()
        for members in tables.values():
            games = [requests[i].game for i in members]
            first = games[0]
            first.require_background()
            rows = wholes(games)
            labels = np.array([game.label for game in games])
            found = explainer.explain_table(first.predictor, first.features, rows, labels)
            scores[members] = found.values
            if first.predictor is self._games[0].predictor:
                self.scale = found.scale
            elif self.costs and found.scale != self.scale:
                raise ValueError(
                    f"{self._explainer.name} scores the model in {self.scale or 'its output'}, but a retrained or "
                    f"perturbed one in {found.scale or 'its output'}, so the two cannot be compared. Pass "
                    "xstab.explainers.BackgroundShapley(), which explains the output of any model."
                )
            self.costs = self.costs or dict.fromkeys(range(len(self._games)), Cost(np.nan, 0))

    def _by_design(self, explainer: OffersDesign, requests: Sequence[Request], scores: np.ndarray) -> None:
        """All games of an input and a seed share one design. Those that share their queries are played together."""
        by_seed = defaultdict(list)
        for i, request in enumerate(requests):
            by_seed[request.input, request.seed].append(i)
        for (place, seed), members in by_seed.items():
            clean = self._games[place]
            design = explainer.design_for(clean, self._rng_for(place, seed))
            together = defaultdict(list)
            for i in members:
                game = requests[i].game
                asked = game.shortcut.game if game.shortcut else game
                # Such a design names rows of the clean background, which a background of another size lacks.
                if design.rows is None or asked.features.rows_per_mask == clean.features.rows_per_mask:
                    together[asked].append(i)
            for group in together.values():
                games = [requests[i].game for i in group]
                with requests[group[0]].context():
                    played = _play(games, design, clean)
                for i, game, values in zip(group, games, played, strict=True):
                    # A design that names its rows has their values apart, and so is the one to give them other shares.
                    row_weights = game.shortcut.row_weights if game.shortcut and design.rows is not None else None
                    scores[i] = scores_of(design, values, row_weights)
                    if game is clean and place not in self.costs:
                        self.scale = solve(design, values).scale
                        self.costs[place] = self._cost_of(design, clean)

    def _cost_of(self, design: Design, game: Game) -> Cost:
        budget = self._explainer.budget(game.n_features)
        if design.rows is not None:  # Its budget may be only a cap.
            return Cost(len(design.rows), len(design.rows), design.condition_number())
        n_queries = len(np.unique(mask_keys(design.masks))) * queries_per_mask(game.features)
        return Cost(float(np.minimum(budget, len(design.masks))), n_queries, design.condition_number())

    def _by_call(self, requests: Sequence[Request], scores: np.ndarray) -> None:
        """An adapter or a function queries the model as it pleases, so its queries are counted."""
        explainer = self._explainer
        groups = defaultdict(list)
        for i, request in enumerate(requests):
            is_clean = request.game is self._games[request.input]
            batch = request.context if isinstance(explainer, ExplainsBatches) else i
            groups[is_clean, request.needs_queries, batch].append(i)
        for (is_clean, needs_queries, _), members in groups.items():
            chosen = [requests[i] for i in members]
            if needs_queries and not self.costs[chosen[0].input].queries:
                continue
            games = [_in_given_order(request.game) for request in chosen]
            rngs = [self._rng_for(request.input, request.seed) for request in chosen]
            with self._games[0].predictor.watching() as asked, chosen[0].context():
                if isinstance(explainer, ExplainsBatches):
                    estimates = explainer.explain_many(games, rngs)
                else:
                    estimates = [explainer.explain(games[0], rngs[0])]
            for i, game, estimate in zip(members, games, estimates, strict=True):
                followed = requests[i].game
                scores[i] = estimate.values[
                    slice(None) if game is followed else followed.features.given_order.argsort()
                ]
            if is_clean:
                self.scale = estimates[0].scale
                # One that reads the model may still ask it, to check what it has read.
                n_queries = 0 if explainer.cost(games[0].features) == 0 else asked.count // len(games)
                cost = Cost(explainer.budget(games[0].n_features), n_queries)
                for request in chosen:
                    self.costs.setdefault(request.input, cost)


def _in_given_order(game: Game) -> Game:
    """An explainer without a design reads the input by position, so it gets moved features where they now stand."""
    features = game.features.in_given_order()
    return game if features is game.features else replace(game, features=features)


def _play(games: Sequence[Game], design: Design, clean: Game) -> Sequence[np.ndarray]:
    """Each game's values. Those that a design has already asked for are not asked again."""
    if (
        design.rows is not None
        and design.clean_values is not None
        and all(_has_clean_values(game, clean) for game in games)
    ):
        return [design.clean_values] * len(games)
    return list(play(games, design.masks, design.rows))


def _has_clean_values(game: Game, clean: Game) -> bool:
    return game is clean or bool(game.shortcut and game.shortcut.game is clean and not game.shortcut.outputs)
