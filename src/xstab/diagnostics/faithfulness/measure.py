"""Measure the faithfulness of one explanation."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import pandas as pd

from xstab._utils.checks import whole_number
from xstab._utils.seeds import Rng, as_seed, stream
from xstab._utils.types import Attributions, Input, Label, Model, TableLike
from xstab.diagnostics.faithfulness.curves import (
    Bounds,
    Curves,
    Removal,
    Values,
    beam_bounds,
    both_ways,
    counts_for,
    exact_bounds,
    places_of,
    random_places,
)
from xstab.diagnostics.faithfulness.result import Faithfulness, FaithfulnessMeasures
from xstab.explainers.design import all_masks
from xstab.explainers.explain import Case
from xstab.explainers.function import placed
from xstab.features import Cutter, Splitter
from xstab.game import Game
from xstab.metrics.reading import read
from xstab.metrics.scores import PROBABILITY

# At this budget the beam search's bounds are within 5% of the exact ones on sentences of 12 to 14 words.
_DEFAULT_MASKS = 4096
# Against a background, a model gets what it answers in seconds, and a large background is sampled.
_CHEAP_QUERIES = 1_000_000
_COSTLY_QUERIES = 50_000
_USUAL_MASKS = 1000
_FEWEST_MASKS = 64
# Where every mask's value is known, more rankings cost no query.
_FREE_RANKINGS = 500
_TIE_BREAKS = 4


class _Plan(NamedTuple):
    """What is measured where. None of it depends on the explanation, so that explanations can be compared."""

    values: Values
    counts: np.ndarray
    random: Curves
    masks: np.ndarray
    bounds: Bounds
    exact: bool


def faithfulness(
    model: Model,
    x: Input,
    explanation: Attributions,
    *,
    k: int = 5,
    label: Label = None,
    background: TableLike = None,
    features: Cutter | None = None,
    split: Splitter | None = None,
    mask: str | bool | None = None,
    max_masks: int | None = None,
    rng: Rng = None,
) -> Faithfulness:
    """Measure whether the features that an explanation ranks first are the ones that the model needs.

    Features are removed as `explain` removes them, highest signed score first, and each measure stands beside that
    of random rankings. Ties are broken at random, and a feature that the explanation leaves out scores 0.
    Such measures favour explainers that remove features themselves, as LIME and Shapley values do.

    Parameters
    ----------
    model : object
        Anything that `as_predictor` takes.
    x : object
        The input that was explained.
    explanation : object
        Anything that `discrepancy` reads.
    k : int
        How many top features comprehensiveness and sufficiency use.
    label : int or str, optional
        The explained class or output. The default is the one that the explanation states, or else the predicted one.
    background : table, optional
        For a row: the rows whose values stand in for a removed column.
    features : object, optional
        How the input is cut, as in `explain`.
    split : str or callable, optional
        For a text: what a word is, as in `explain`.
    mask : str or True, optional
        For a text: what replaces a removed word, as in `explain`.
    max_masks : int, optional
        About how many subsets of the features to try. Each costs one query, or one for each background row. If that
        is all subsets, the result is exact. The default is 4,096, or fewer against a large background.
    rng : int or Generator, optional
        The seed of the random rankings and masks. Use the same one to compare explanations.

    Returns
    -------
    Faithfulness
        The five measures, and in ``random`` those of random rankings.

    Examples
    --------
    >>> model = lambda texts: [0.5 + 0.25 * ("good" in text) for text in texts]
    >>> result = faithfulness(model, "a very good film", [0, 0, 0.25, 0], k=1, rng=0)
    >>> result.comprehensiveness, result.random.comprehensiveness
    (0.25, 0.0625)
    >>> result.normalized_aopc
    1.0
    """
    k = whole_number("k", k)
    if max_masks is not None:
        whole_number("max_masks", max_masks, _FEWEST_MASKS)
    seed = as_seed(rng)
    case = Case(model, x, None, background, split, mask, features)
    with case.playing(_stated_label(explanation, case) if label is None else label) as game:
        scores, scale = _scores(game, explanation)
        k = min(k, game.n_features)
        plan, notes = _plan(game, k, max_masks, stream(seed, 0))
        curves = _explanation_curves(plan, scores, stream(seed, 1))
        drops = plan.values(np.ones((1, game.n_features), bool)) - plan.values(plan.masks)

    infidelity = float(np.mean((~plan.masks @ scores - drops) ** 2))
    random_infidelity = _shuffled_infidelity(scores, plan.masks, drops)
    if scale not in (None, PROBABILITY):
        infidelity = random_infidelity = np.nan
        notes.append(f"The scores are in {scale}, unlike the model's output, so they have no infidelity.")
    random_curve = _exact_random_curve(plan.masks, drops) if plan.exact else plan.random.pooled()
    # A beam search may miss an order that the explanation or a random ranking has found.
    seen = np.concatenate([*curves, *plan.random])[:, 1:].mean(axis=1)
    bounds = Bounds(
        float(np.minimum(plan.bounds.least, seen.min())), float(np.maximum(plan.bounds.greatest, seen.max()))
    )
    names = game.predictor.class_names
    return Faithfulness(
        **vars(_measures(curves, k, bounds, infidelity)),
        random=_measures(random_curve, k, bounds, random_infidelity),
        beats_random=float(curves.share_beaten(plan.random)[0]),
        k=k,
        aopc_bounds=(bounds.least, bounds.greatest),
        exact=plan.exact,
        curves=pd.DataFrame(
            {"best_first": curves.best_first[0], "worst_first": curves.worst_first[0], "random": random_curve[0][0]}
        ).rename_axis("removed"),
        masks=plan.masks[:, game.features.given_order],
        target=game.predictor.task.title(game.label, names and names[game.label]),
        n_queries=case.n_queries,
        notes=tuple(notes),
    )


def _stated_label(explanation: Attributions, case: Case) -> Label:
    """The one class that the explanation says it is for, or None."""
    stated, *others = read(explanation, class_axis=True, n_features=len(case.features.names))
    if others:
        return None
    # Names come first, because two tools may order the classes differently.
    names = [str(name) for name in case.predictor.class_names or ()]
    return stated.name if stated.name in names else stated.column


def _scores(game: Game, explanation: Attributions) -> tuple[np.ndarray, str | None]:
    """One score for each of the game's features, and their units if the explanation states them."""
    if game.features.whole is not None:  # The explanation covers the words beyond the window too.
        whole, places = game.features.whole
        scores, scale = _scores(Game(game.predictor, whole, game.label), explanation)
        return scores[places], scale
    try:
        theirs = placed(game, explanation)
    except ValueError as error:
        error.add_note("Pass faithfulness the x, features= and split= that the explanation was made with.")
        raise
    scores = np.nan_to_num(theirs.values)
    if not any(side.names for side in read(explanation, class_axis=True, n_features=game.n_features).values()):
        scores = scores[game.features.given_order.argsort()]  # A bare array follows the user's row, not the background.
    return scores, theirs.scale


def _plan(game: Game, k: int, max_masks: int | None, rng: np.random.Generator) -> tuple[_Plan, list[str]]:
    game.require_background()
    n_features = game.n_features
    n_queries = _COSTLY_QUERIES if game.predictor.is_costly(game.features.original()) else _CHEAP_QUERIES
    removal = Removal(game, n_queries // _USUAL_MASKS, rng)
    notes = []
    if removal.rows is not None:
        notes.append(f"Features were removed against a sample of {len(removal.rows):,} background rows.")
    max_masks = max_masks or min(_DEFAULT_MASKS, n_queries // removal.queries_per_mask)

    if 2**n_features <= max_masks:
        masks = all_masks(n_features)
        table = removal(masks)

        def look_up(asked: np.ndarray) -> np.ndarray:
            return table[asked @ (1 << np.arange(n_features))]

        counts = np.arange(n_features + 1)
        random = both_ways(look_up, random_places(_FREE_RANKINGS, n_features, rng), counts)
        return _Plan(look_up, counts, random, masks, exact_bounds(table), exact=True), notes

    # Half of the masks go to the bounds, a quarter to random rankings, and the rest to infidelity and the explanation.
    counts = counts_for(n_features, k, max_masks // 16)
    if len(counts) <= n_features:
        notes.append(f"The curves were measured at {len(counts)} points, and taken as straight in between.")
    n_random = max(max_masks // (8 * len(counts)), 2)
    random = both_ways(removal, random_places(n_random, n_features, rng), counts)
    masks = rng.random((max_masks // 8, n_features)) < 0.5
    needed = 12 * n_features  # Each of the two searches must choose among at least three moves a step.
    if max_masks >= needed:
        bounds = beam_bounds(removal, n_features, max_masks // 2)
        notes.append("The bounds of normalized_aopc come from a beam search, and random is a mean over samples.")
    else:
        bounds = Bounds(np.nan, np.nan)
        notes.append(f"For {n_features:,} features, normalized_aopc needs max_masks of at least {needed:,}.")
    return _Plan(removal, counts, random, masks, bounds, exact=False), notes


def _explanation_curves(plan: _Plan, scores: np.ndarray, rng: np.random.Generator) -> Curves:
    """The mean over several ways to break ties, so that the order of the features does not stand in for a score."""
    keys = rng.random((_FREE_RANKINGS if plan.exact else _TIE_BREAKS // 2, len(scores)))
    places = np.unique(places_of(scores, np.concatenate([keys, -keys])), axis=0)
    curves = both_ways(plan.values, places, plan.counts)
    return Curves(*(side.mean(axis=0, keepdims=True) for side in curves))


def _exact_random_curve(masks: np.ndarray, drops: np.ndarray) -> Curves:
    removed = (~masks).sum(axis=1)
    curve = (np.bincount(removed, drops) / np.bincount(removed))[None]
    return Curves(curve, curve)


def _shuffled_infidelity(scores: np.ndarray, masks: np.ndarray, drops: np.ndarray) -> float:
    """The mean over all shuffles. The removed scores are then a sample without replacement."""
    removed = (~masks).sum(axis=1)
    variances = removed * (len(scores) - removed) / max(len(scores) - 1, 1) * scores.var()
    return float(np.mean((removed * scores.mean() - drops) ** 2 + variances))


def _measures(curves: Curves, k: int, bounds: Bounds, infidelity: float) -> FaithfulnessMeasures:
    figures = {name: float(values[0]) for name, values in curves.summaries(k).items()}
    width = bounds.greatest - bounds.least
    orders_differ = width > 1e-9 * np.abs(bounds).max()  # By more than round-off.
    normalized = float(np.clip((figures["aopc"] - bounds.least) / width, 0, 1)) if orders_differ else np.nan
    return FaithfulnessMeasures(**figures, normalized_aopc=normalized, infidelity=infidelity)


# The error from sampling the background averages out over an audit's inputs.
_MOST_ROWS = 8
# A ranking is set against at least two random ones and their reverses. More than eight add little.
_FEWEST_RANDOM = 2
_MOST_RANDOM = 8


def for_audit(
    game: Game, scores: np.ndarray, k: int, rng: np.random.Generator, max_masks: int, *, max_rows: int = _MOST_ROWS
) -> dict[str, np.ndarray]:
    """By name, one value for each row of `scores`. It is empty if features cannot be removed.

    `max_masks`, of at least 14, covers the random rankings and one explainer. Each further explainer adds at most a
    third of it, so that none's figures depend on the others. A mask costs at most `max_rows` queries.

    ``faithfulness`` is the AOPC of the ranking less that of its reverse, which is 0 on average for random rankings.
    ``beats_random`` is the share of random rankings with a lower one, and NaN if the order makes no difference.
    """
    if not game.features.can_remove:
        return {}
    n_features = game.n_features
    k = min(k, n_features)
    masks_a_curve = (max_masks - 2) // (2 * (1 + _FEWEST_RANDOM))  # All curves share their two ends.
    counts = counts_for(n_features, k, masks_a_curve)
    affordable = (max_masks - 2) // (2 * max(len(counts) - 2, 1)) - 1
    n_random = int(np.clip(affordable, _FEWEST_RANDOM, _MOST_RANDOM))

    removal = Removal(game, max_rows, rng)
    places = places_of(scores, rng.random(n_features))
    curves = both_ways(removal, np.concatenate([places, random_places(n_random, n_features, rng)]), counts)
    explained = curves.part(slice(len(scores)))
    random = curves.part(slice(len(scores), None))

    figures = explained.summaries(k) | {"faithfulness": explained.gains, "beats_random": explained.share_beaten(random)}
    for name, value in random.pooled().summaries(k).items():
        figures[f"random_{name}"] = np.repeat(value, len(scores))
    return figures
