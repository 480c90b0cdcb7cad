"""Explain several inputs with one check of the model, and with masks and model calls that they share."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple, cast

import numpy as np

from xstab._utils.compiled import one_thread
from xstab._utils.seeds import stream
from xstab._utils.types import Label
from xstab.explainers.cached_game import Jackknife
from xstab.explainers.choice import default_explainer
from xstab.explainers.design import Native
from xstab.explainers.explain import (
    as_explanation,
    probes,
    run,
    warn_of_large_background,
    warn_of_poor_answers,
    with_unread,
)
from xstab.explainers.explanation import Explanation
from xstab.explainers.protocol import Design, Estimate, Explainer, ExplainsBatches
from xstab.features import Features
from xstab.game import Game, distinct_masks, queries_per_mask, rows_at_once
from xstab.models import Predictor
from xstab.models.batches import join, take

# A cheap model's cache costs more than it saves unless it answers at least this share of the queries.
_USEFUL_HITS = 0.1
_ROWS_A_CALL = 2**13  # Enough that a model's cost for each call vanishes, and few enough to stay in the CPU's cache.


class _Result(NamedTuple):
    estimate: Estimate
    design: Design | None
    n_queries: int


def explain_inputs(
    predictor: Predictor, inputs: Sequence[Features], explainer: Explainer | None, labels: Sequence[Label], seed: int
) -> list[Explanation]:
    """For each input and its label, the scores that `explain` gives with this seed."""
    with predictor.counting() as checks:
        predictor.verify(probes(inputs[0]))
        wholes = inputs[0].originals(inputs)
        outputs = predictor(wholes)
    columns = np.empty(len(inputs), int)
    for label in dict.fromkeys(labels):
        places = np.flatnonzero([other == label for other in labels])
        columns[places] = predictor.targets(take(wholes, places), label, outputs[places])
    games = [Game(predictor, features, column) for features, column in zip(inputs, columns.tolist(), strict=True)]

    # The default depends only on these two sizes, and so do the masks that a seed gives.
    by_size: dict[tuple[int, int], list[int]] = defaultdict(list)
    for place, game in enumerate(games):
        by_size[game.n_features, game.features.rows_per_mask].append(place)
    found: dict[int, Explanation] = {}
    for alike in by_size.values():
        features = inputs[alike[0]]
        chosen = default_explainer(predictor, features) if explainer is None else explainer
        chosen.validate(len(features.names))
        warn_of_large_background(chosen, features)
        results = _results([games[place] for place in alike], chosen, seed)
        for place, (estimate, design, n_queries) in zip(alike, results, strict=True):
            n_queries += 0 if found else checks.n_queries
            explanation = as_explanation(games[place], chosen, estimate, design, outputs[place], n_queries)
            found[place] = with_unread(explanation, inputs[place])
    return [found[place] for place in range(len(games))]


def _results(games: Sequence[Game], explainer: Explainer, seed: int) -> Iterator[_Result]:
    if isinstance(explainer, ExplainsBatches) and explainer.cost(games[0].features) == 0:
        estimates = explainer.explain_many(games, [stream(seed) for _ in games])
        return (_Result(estimate, None, 0) for estimate in estimates)
    shares_masks = getattr(type(explainer), "design_for", None) is Native.design_for and explainer.averages_background
    if shares_masks and not games[0].predictor.is_random:
        return _together(games, cast(Native, explainer), seed)
    return _apart(games, explainer, seed)


def _apart(games: Sequence[Game], explainer: Explainer, seed: int) -> Iterator[_Result]:
    for game in games:
        with game.predictor.watching() as seen, game.predictor.counting() as spent:
            estimate, design = run(game, explainer, stream(seed))
        warn_of_poor_answers(game.predictor, seen)
        yield _Result(estimate, design, spent.n_queries)


def _together(games: Sequence[Game], explainer: Native, seed: int) -> Iterator[_Result]:
    """One design serves all the games. The first shows whether the cache is of use."""
    first = games[0]
    predictor = first.predictor
    with one_thread():  # Here and below, the matrices are too small to repay the threads' waiting.
        design = explainer.design_for(first, stream(seed))
    masks, places = distinct_masks(design.masks)
    jackknife = Jackknife(first, explainer.budget(first.n_features))
    n_rows = queries_per_mask(first.features)
    cost = len(masks) * n_rows
    size = max(1, min(_ROWS_A_CALL, rows_at_once(first.features)) // cost)
    is_costly = predictor.is_costly(first.features.original())
    uses_cache = True
    for group in [games[:1], *(games[start : start + size] for start in range(1, len(games), size))]:
        ask = predictor if uses_cache else predictor.afresh
        with predictor.watching() as seen, predictor.counting() as spent:
            if len(group) == 1:
                (game,) = group
                parts = (ask(batch)[:, game.label].reshape(-1, n_rows) for batch in game.batches(masks))
                summaries = [np.concatenate([jackknife.summary(by_row) for by_row in parts])]
            else:
                outputs = ask(join([batch for game in group for batch in game.batches(masks)]))
                by_game = zip(group, outputs.reshape(len(group), len(masks), n_rows, -1), strict=True)
                summaries = [jackknife.summary(by_row[..., game.label]) for game, by_row in by_game]
        warn_of_poor_answers(predictor, seen)
        uses_cache = uses_cache and (is_costly or spent.n_queries < (1 - _USEFUL_HITS) * cost * len(group))
        for place, summary in enumerate(summaries):
            n_queries = (spent.n_queries + place) // len(group)
            with one_thread():
                estimate = jackknife.estimate(design, summary[places])
            yield _Result(estimate, design, n_queries)
