"""Find the worst edit, then measure it again with seeds that the search never saw."""

from dataclasses import replace

import numpy as np

from xstab._utils.checks import holding_warnings, one_of, real_number, warn, whole_number
from xstab._utils.seeds import Rng, as_seed
from xstab._utils.types import Input, Label, Model, TableLike
from xstab.diagnostics.worst_case.edits import Candidates, edits_for
from xstab.diagnostics.worst_case.result import WorstCase
from xstab.diagnostics.worst_case.search import (
    SEARCH_SEED,
    Baseline,
    KeepsPrediction,
    Objective,
    Search,
    Seeded,
    affordable_default,
    baseline_of,
)
from xstab.explainers.choice import ExplainerLike, as_explainer
from xstab.explainers.explain import Case
from xstab.explainers.explanation import Explanation
from xstab.features import Cutter, Splitter
from xstab.game import Game
from xstab.metrics.comparison import MEASURES
from xstab.metrics.measures import RANKINGS
from xstab.models import as_predictor

# An explainer that makes no query would otherwise have no limit at all.
_MOST_ENUMERATED = 20_000
_MOST_ENUMERATED_BY_DEFAULT = 500
_BAR = {"delay": 3, "mininterval": 1, "leave": False, "desc": "Searching", "unit": " queries"}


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
    progress: bool = True,
    rng: Rng = None,
) -> WorstCase:
    """Search for the small edit that moves an explanation most while the prediction holds.

    Every edit is tried if the queries allow it. A search over a noisy explainer finds its noise, so the winner is
    measured again with fresh seeds, beside a new seed alone. A class holds while it is the predicted one. A number
    holds while it moves by at most a quarter of the spread of the background's predictions.

    Parameters
    ----------
    model : object
        Anything that `as_predictor` takes.
    x : object
        One input, as `explain` takes it.
    explainer : object, optional
        Any explainer that `explain` takes. The default is its default, made cheaper if `max_queries` needs that.
    candidates : dict, callable or pipeline, optional
        From a word, or a column's name, to what may replace it. A transformers "fill-mask" pipeline offers its five
        likeliest other words for each, which need not keep the meaning. By default a text gets typos, and a row's
        numbers move within `level`.
    max_edits : int, optional
        The most features to edit. The default is 2, or any number where `level` keeps the edit small.
    level : float, optional
        For a row: how far each number may move, in units of its column's spread in the background. The default
        is that of `audit`. Beside `candidates`, numbers move only if it is given. For an image: how much brighter or
        darker each segment may get, as a share of the image's range.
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
    progress : bool
        Show a bar once the search has taken a few seconds.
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
    from tqdm import tqdm

    measures = [name for name in MEASURES if name != "chance_overlap"]
    objective = Objective(one_of("measure", measure, measures), whole_number("k", k), one_of("by", by, RANKINGS))
    _check_limits(max_edits, max_queries, level)
    seed = as_seed(rng)
    predictor = as_predictor(model)
    predictor.forget()  # What earlier calls left in the cache must not change how far the search gets.
    case = Case(predictor, x, explainer, background, split, mask, features)
    with case.playing(label) as game, holding_warnings() as warnings:
        edits = edits_for(game, candidates, max_edits, level, seed)
        if not edits.space.size:
            raise ValueError("No feature of this input can be edited within level. Raise level, or pass candidates=.")
        # The case's wrapper would hand a function the user's input in place of each edited one.
        chosen = affordable_default(game, case.explainer, max_queries) if explainer is None else as_explainer(explainer)
        seeded = Seeded(chosen, seed)
        keeps_prediction = KeepsPrediction(game)
        baseline = baseline_of(game, seeded, max_queries, case.n_queries)
        allowed = baseline.max_queries - baseline.reserve
        with tqdm(total=allowed, disable=not progress, **_BAR) as bar:

            def queries_left() -> int:
                bar.update(min(case.n_queries, allowed) - bar.n)
                return allowed - case.n_queries

            search = Search(
                game, edits, seeded.explain, baseline.searched, objective, keeps_prediction, baseline.cost, queries_left
            )
            winner = search.run(_MOST_ENUMERATED if max_queries else _MOST_ENUMERATED_BY_DEFAULT, seed)
        if winner is None:
            warn("Every edit that was tried changes the prediction. Offer smaller edits, or a lower level.")
            worst = game
            after = baseline.fresh
        else:
            worst = replace(game, features=edits.apply(winner))
            after = {
                number: search.explained[winner] if number == SEARCH_SEED else seeded.explain(worst, number)
                for number in baseline.fresh
            }
        result = _judged(game, worst, baseline, after, search, objective, case.n_queries)
    for message in sorted(warnings):
        warn(message)
    return result


def _check_limits(max_edits: int | None, max_queries: int | None, level: float | None) -> None:
    for name, count in (("max_edits", max_edits), ("max_queries", max_queries)):
        if count is not None:
            whole_number(name, count)
    if level is not None:
        real_number("level", level, strict=True)


def _judged(
    game: Game,
    worst: Game,
    baseline: Baseline,
    by_seed: dict[int, Explanation],
    search: Search,
    objective: Objective,
    n_queries: int,
) -> WorstCase:
    first, second, beyond_reseed = baseline.median_pair(by_seed, objective)
    before = baseline.fresh[first]
    after = by_seed[second]
    edited = game.features.differs_from(worst.features)[game.features.given_order]
    others = ~edited & ~np.isnan(before.values + after.values)
    return WorstCase(
        x=worst.features.x,
        before=before,
        after=after,
        discrepancy=objective.compare(before.values, after.values),
        reseed=objective.compare(before.values, baseline.fresh[second].values),
        untouched=objective.compare(before.values[others], after.values[others]) if others.sum() > 1 else None,
        beyond_reseed=beyond_reseed,
        edited=edited,
        measure=objective.measure,
        n_tried=len(search.explained) + len(search.refused),
        n_flipped=len(search.refused),
        exhaustive=search.is_exhaustive,
        n_queries=n_queries,
    )
