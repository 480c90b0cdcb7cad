"""Find the worst edit, then measure it again with seeds that the search never saw."""

from __future__ import annotations

from dataclasses import replace
from itertools import permutations
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from xstab._checks import holding_warnings, one_of, real_number, warn, whole_number
from xstab._seeds import Rng, as_seed, stream
from xstab._types import Input, Label, Model, TableLike
from xstab.explainers.choice import ExplainerLike, as_explainer
from xstab.explainers.case import Case, explain_game
from xstab.explainers.explanation import Explanation
from xstab.explainers.protocol import Explainer
from xstab.game import Game
from xstab.metrics.comparison import MEASURES, discrepancy
from xstab.metrics.measures import RANKINGS
from xstab.stability.worst_case.edits import Candidates, edits_for
from xstab.stability.worst_case.result import WorstCase
from xstab.stability.worst_case.search import Damage, Holds, Search

if TYPE_CHECKING:
    from xstab.features import Cutter
    from xstab.features.words import Splitter

_SEARCH_SEED = 0
# By default a search takes about a minute at most, but always has room for some explanations.
_COSTLY_QUERIES = 10_000
_CHEAP_QUERIES = 2_000_000
_FEWEST_EXPLANATIONS = 24
# An explainer that makes no query would otherwise have no limit at all.
_MOST_ENUMERATED = 20_000
_MOST_ENUMERATED_BY_DEFAULT = 500


class _Baseline(NamedTuple):
    """The original input's explanations: the search's, and by seed those that judge its winner."""

    searched: Explanation
    fresh: dict[int, Explanation]
    #: The most queries that one explanation took on an empty cache.
    cost: int
    max_queries: int


def worst_case(
    model: Model,
    x: Input,
    explainer: ExplainerLike | None = None,
    *,
    candidates: Candidates | None = None,
    max_edits: int | None = None,
    level: float | None = None,
    measure: str = "kendall_tau",
    max_queries: int | None = None,
    background: TableLike = None,
    k: int = 5,
    by: str = "value",
    label: Label = None,
    features: Cutter | None = None,
    split: Splitter | None = None,
    mask: str | bool | None = None,
    rng: Rng = None,
) -> WorstCase:
    """Search for the small edit that moves an explanation most while the prediction holds.

    Every edit is tried if the queries allow it. A search over a noisy explainer finds its noise, so the winner is
    measured again with fresh seeds, beside a new seed alone.

    Parameters
    ----------
    model : object
        Anything that `as_predictor` takes.
    x : object
        One input, as `explain` takes it.
    explainer : object, optional
        Any explainer that `explain` takes.
    candidates : dict, callable or pipeline, optional
        From a word, or a column's name, to what may replace it. A transformers "fill-mask" pipeline offers its five
        likeliest other words for each, which need not keep the meaning. By default a text gets typos, and a row's
        numbers move within `level`.
    max_edits : int, optional
        The most features to edit. The default is 2, or any number where `level` keeps the edit small.
    level : float, optional
        For a row: how far each number may move, in units of its column's spread in the background. The default
        is that of `audit`. Beside `candidates`, numbers move only if it is given. For an image: the level of noise.
    measure : str
        Which measure of `discrepancy` to make worst.
    max_queries : int, optional
        The most model queries in all. The default is 10,000 for a costly model and 2,000,000 for a cheap one, or
        what 24 explanations take if that is more.
    background : table, optional
        For a row: the rows whose values stand in for a removed column.
    k : int
        How many top features the top-k measures compare.
    by : {"value", "magnitude"}
        Rank by signed or by absolute score.
    label : int or str, optional
        The class or output to explain. The default is the predicted one.
    features : object, optional
        How the input is cut, as in `explain`.
    split : str or callable, optional
        For a text: what a word is, as in `explain`.
    mask : str or True, optional
        For a text: what replaces a removed word, as in `explain`.
    rng : int or Generator, optional
        The seed of the search and the explainer.

    Returns
    -------
    WorstCase
        The edited input, both explanations and their discrepancy.

    Examples
    --------
    >>> weights = {"great": 0.3, "cast": 0.1, "film": 0.05}
    >>> model = lambda texts: [0.5 + sum(weights.get(word, 0) for word in text.split()) for text in texts]
    >>> worst = worst_case(model, "great film cast", candidates={"great": ["superb"], "film": ["movie"]}, rng=0)
    >>> worst.x, round(worst.discrepancy.kendall_tau, 2)
    ('superb film cast', -0.33)
    """
    one_of("measure", measure, [name for name in MEASURES if name != "chance_overlap"])
    one_of("by", by, RANKINGS)
    whole_number("k", k)
    for name, count in (("max_edits", max_edits), ("max_queries", max_queries)):
        if count is not None:
            whole_number(name, count)
    if level is not None:
        real_number("level", level, strict=True)
    seed = as_seed(rng)
    case = Case(model, x, explainer, background, split, mask, features)
    # A function must be handed each edited input, never the user's own.
    chosen = case.explainer if explainer is None else as_explainer(explainer)

    def explained(game: Game, number: int) -> Explanation:
        return explain_game(game, chosen, stream(seed, 0, number))

    with case.playing(label) as game, holding_warnings() as warnings:
        edits = edits_for(game, candidates, max_edits, level, seed)
        if not edits.space.size:
            raise ValueError("No feature of this input can be edited within level. Raise level, or pass candidates=.")
        holds = Holds(game)
        baseline = _baseline(game, chosen, max_queries, case.n_queries, seed)
        in_game_order = game.features.given_order.argsort()
        reserve = baseline.cost * len(baseline.fresh.keys() - {_SEARCH_SEED})
        search = Search(
            game,
            edits,
            explain=lambda edited: explained(edited, _SEARCH_SEED),
            damage=Damage(baseline.searched.values[in_game_order], measure, k, by),
            holds=holds,
            cost=baseline.cost,
            queries_left=lambda: baseline.max_queries - reserve - case.n_queries,
        )
        winner = search.run(_MOST_ENUMERATED if max_queries else _MOST_ENUMERATED_BY_DEFAULT, seed)
        if winner is None:
            warn("Every edit that was tried changes the prediction. Offer smaller edits, or a lower level.")
        worst = game if winner is None else replace(game, features=edits.apply(winner))
        found = baseline.searched if winner is None else search.explained[winner]
        after = {number: found if number == _SEARCH_SEED else explained(worst, number) for number in baseline.fresh}
        first, second, beyond_reseed = _median_pair(baseline.fresh, after, measure, k, by)
        before = baseline.fresh[first]
        moved = discrepancy(before.values, after[second].values, k=k, by=by)
        reseed = discrepancy(before.values, baseline.fresh[second].values, k=k, by=by)
    for message in sorted(warnings):
        warn(message)
    return WorstCase(
        x=worst.features.x,
        before=before,
        after=after[second],
        discrepancy=moved,
        reseed=reseed,
        beyond_reseed=beyond_reseed,
        edited=game.features.differs_from(worst.features)[game.features.given_order],
        measure=measure,
        n_tried=len(search.explained) + len(search.refused),
        n_flipped=len(search.refused),
        exhaustive=search.is_exhaustive,
        n_queries=case.n_queries,
    )


def _baseline(game: Game, explainer: Explainer, max_queries: int | None, spent: int, seed: int) -> _Baseline:
    costs = []

    def explained(number: int) -> Explanation:
        # An empty cache shows what an explanation can cost, and lets no earlier call change how far the search gets.
        game.predictor.forget()
        explanation = explain_game(game, explainer, stream(seed, 0, number))
        costs.append(explanation.n_queries)
        return explanation

    first = explained(1)
    if max_queries is None:
        is_costly = game.predictor.is_costly(game.features.original())
        max_queries = max(_COSTLY_QUERIES if is_costly else _CHEAP_QUERIES, _FEWEST_EXPLANATIONS * costs[0])

    def require(n_explanations: int) -> None:
        if max_queries < (needed := spent + n_explanations * max(costs) + 1):
            raise ValueError(
                f"max_queries={max_queries:,} is too few: one explanation takes {max(costs):,} queries, and trying "
                f"a single edit {needed:,}. Allow {_FEWEST_EXPLANATIONS * max(costs) + spent:,} or more, or use a "
                "cheaper explainer."
            )

    if explainer.is_seedless(game) and not game.predictor.is_random:
        require(2)
        return _Baseline(first, {_SEARCH_SEED: first}, costs[0], max_queries)
    require(6)
    n_fresh = 3 if max_queries >= _FEWEST_EXPLANATIONS * costs[0] else 2
    fresh = {1: first} | {number: explained(number) for number in range(2, n_fresh + 1)}
    searched = explained(_SEARCH_SEED)  # Last, so that the search finds its queries in the cache.
    require(6)
    return _Baseline(searched, fresh, max(costs), max_queries)


def _median_pair(
    before: dict[int, Explanation], after: dict[int, Explanation], measure: str, k: int, by: str
) -> tuple[int, int, bool]:
    """The two seeds under which the edit does its median damage, and whether it exceeds reseeding under all."""
    pairs = list(permutations(before, 2)) or [(_SEARCH_SEED, _SEARCH_SEED)]
    damages = np.array(
        [Damage(before[a].values, measure, k, by)(np.array([after[b].values, before[b].values])) for a, b in pairs]
    )
    median = damages[:, 0].argsort(kind="stable")[(len(pairs) - 1) // 2]
    return *pairs[median], bool((damages[:, 0] > damages[:, 1] + 1e-6).all())
