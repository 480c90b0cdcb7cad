"""An audit's records and effects as tidy tables."""

from collections import Counter
from collections.abc import Sequence
from itertools import combinations_with_replacement

import numpy as np
import pandas as pd

from xstab._utils.checks import one_of
from xstab._utils.seeds import stream
from xstab.audit.estimate import Draws, Effect, Estimates
from xstab.audit.records import INPUT, OUTPUT, RESEED, SHARED_OUTPUT, Condition, mean_of_known
from xstab.audit.settings import Settings
from xstab.audit.shares import Shares
from xstab.audit.verdict import Judge, Verdict
from xstab.metrics.comparison import MEASURES, measure_many
from xstab.metrics.pooling import POOLED, Pooled
from xstab.models.tasks import task_named

RATES = ("flip_rate", "accuracy")
QUANTITIES = (*MEASURES, *RATES)
_ENDS = ("", "_low", "_high")
_UNKNOWN = Pooled(np.nan, np.nan, np.nan)
_GROUP_COLUMNS = {None: [], "segment": ["segment"], "input": ["input", "name"]}
_RESAMPLES = 1000
_RESAMPLES_AT_ONCE = 50
_STREAM = 0xB007


def sources(estimates: Estimates, by: str | None) -> pd.DataFrame:
    """One row for each explainer, group and source."""
    one_of("by", by, tuple(_GROUP_COLUMNS))
    if by == "segment" and all(case.segment is None for case in estimates.all_cases):
        raise ValueError('by="segment" needs segments. Pass segments= to audit, with one label for each input.')
    groups: list[tuple[tuple[object, ...], list[int] | None, list[Effect]]] = [((), None, estimates.overall)]
    if by == "segment":
        groups = [((name,), estimates.segments[name], effects) for name, effects in estimates.by_segment.items()]
    elif by == "input":
        cases = enumerate(estimates.cases)
        groups = [((case.position, case.name), [i], estimates.effects(estimates.tried, [i])) for i, case in cases]
    changes = estimates.change_names
    rates = {condition: estimates.rates(condition) for condition in estimates.tried}
    rows = [
        (
            effect.explainer,
            *group,
            effect.source,
            *effect.change,
            *effect.top_k_overlap,
            *effect.top_k_changed,
            effect.chance_overlap,
            effect.n_inputs,
            *(float(mean_of_known(rates[effect.condition][name][inputs or slice(None)])) for name in changes),
        )
        for group, inputs, effects in groups
        for effect in effects
    ]
    figures = [name + end for name in POOLED for end in _ENDS]
    columns = ["explainer", *_GROUP_COLUMNS[by], "source", *figures, "chance_overlap", "n_inputs", *changes]
    table = pd.DataFrame(rows, columns=columns).sort_values("explainer", kind="stable", ignore_index=True)
    return table.assign(explainer=[estimates.settings.explainers[e] for e in table.explainer])


def blame(judge: Judge, by: str | Sequence[str]) -> pd.DataFrame:
    estimates = judge.estimates
    settings = estimates.settings
    keys = [one_of("by", key, ("explainer", "level", "input")) for key in ([by] if isinstance(by, str) else by)]
    levels = [level for level in settings.input_levels if level and "level" in keys] or [settings.level]
    teams = [[e] for e in estimates.explainers] if "explainer" in keys else [list(estimates.explainers)]
    places = {case.position: [i] for i, case in enumerate(estimates.cases)}
    rows = []
    for level in levels:
        flips = estimates.rates(Condition(INPUT, level)).get("flip_rate") if level else None
        for case in estimates.all_cases if "input" in keys else estimates.all_cases[:1]:
            inputs = places.get(case.position, []) if "input" in keys else None
            for team in teams:
                names = {"explainer": settings.explainers[team[0]], "input": case.position}
                row = {key: names[key] for key in keys if key in names} | {"level": level, "flip_rate": np.nan}
                verdict = Verdict(case.excluded)
                if estimates.cases and inputs != []:
                    verdict = judge.on_seed_and_noise(team, level, inputs)
                    row["flip_rate"] = np.nan if flips is None else float(mean_of_known(flips[inputs or slice(None)]))
                rows.append(row | _blame_figures(judge, verdict, level, inputs))
    return for_task(pd.DataFrame(rows), settings)


def _blame_figures(judge: Judge, verdict: Verdict, level: float, inputs: list[int] | None) -> dict[str, object]:
    """Those of the explainer that decides the verdict."""
    shares = Shares()
    reseed = noise = _UNKNOWN
    if verdict.effect is not None:
        e = verdict.effect.explainer
        shares = judge.shares(e, level, inputs)
        conditions = Condition(RESEED), Condition(INPUT, level)
        effects = [judge.estimates.effect(e, one, inputs) if one != (INPUT, 0) else None for one in conditions]
        reseed, noise = (effect.change if effect else _UNKNOWN for effect in effects)
    return {
        "verdict": verdict.word,
        **_with_ends("model_share", shares.model),
        **dict(zip(("fixed_seed_share", "fixed_seed_low", "fixed_seed_high"), shares.fixed_seed, strict=True)),
        **_with_ends("change", noise if noise.value > reseed.value else reseed),
        "reseed_change": reseed.value,
        "fixed_seed_change": noise.value,
        "edited_change": shares.edited_change,
        "sampling_share": shares.sampling,
        "method_share": shares.method,
        "reason": verdict.reason,
    }


def _with_ends(name: str, figure: Pooled) -> dict[str, float]:
    return {name + end: value for end, value in zip(_ENDS, figure, strict=True)}


def for_task(table: pd.DataFrame, settings: Settings) -> pd.DataFrame:
    """A copy, without the columns that mean nothing where there are no classes."""
    if task_named(settings.task).has_classes:
        return table.copy()
    return table.drop(columns=[name for name in table.columns if name.startswith(RATES)])


def measures(estimates: Estimates) -> np.ndarray:
    """Each input's means over its draws, by (input, explainer, condition, quantity)."""
    settings = estimates.settings
    values = np.full(
        (len(estimates.cases), len(estimates.explainers), len(settings.conditions), len(QUANTITIES)), np.nan
    )
    start = 0
    unchanged = np.empty((*values.shape[:2], len(MEASURES)))
    for block in estimates.blocks:
        rows = slice(start, start := start + len(block))
        unchanged[rows] = mean_of_known(_measured(block.scores.clean, block.scores.clean, settings), axis=2)
        for m, name in enumerate(MEASURES if block.stored_measures else ()):
            values[rows, :, :, m] = block.stored_measures[name]
    for c, condition in enumerate(settings.conditions):
        for m, name in enumerate(RATES, len(MEASURES)):
            values[:, :, c, m] = estimates.rates(condition).get(name, np.empty(0))[:, None]
        if condition.source in (INPUT, OUTPUT, SHARED_OUTPUT) and not condition.level:
            values[:, :, c, : len(MEASURES)] = unchanged
        for start, scores, runs in estimates.runs(condition):
            draws = Draws(runs)
            found = _measured(*scores.before_and_after(runs), settings)
            # What the forced edits of a draw leave of 1 is the chance that nothing changes.
            rest = (1 - draws.mean(np.ones(len(runs)))).round(12)[:, None, None]
            same = unchanged[start + draws.inputs]
            parts = (
                draws.mean(np.nan_to_num(found, posinf=np.inf)) + rest * np.nan_to_num(same),
                draws.mean(~np.isnan(found)) + rest * ~np.isnan(same),
            )
            inputs, firsts = np.unique(draws.inputs, return_index=True)
            sums, known = (np.add.reduceat(part * draws.weights[:, None, None], firsts) for part in parts)
            values[start + inputs, :, c, : len(MEASURES)] = sums / np.where(known > 0, known, np.nan)
    return values


def _measured(before: np.ndarray, after: np.ndarray, settings: Settings) -> np.ndarray:
    """With the measure in place of the feature as the last axis. All are NaN where a source reached no explainer."""
    is_reached = ~np.isnan(after).all(axis=-1)
    found = measure_many(before[is_reached], after[is_reached], settings.k, settings.by)
    values = np.full((*is_reached.shape, len(MEASURES)), np.nan)
    values[is_reached] = np.transpose([found[name] for name in MEASURES])
    return values


def curves(estimates: Estimates, values: np.ndarray) -> pd.DataFrame:
    """The means of `measures` over the inputs. The change and the overlap are the audit's one figure for each."""
    settings = estimates.settings
    index = _index(settings)
    values = values.reshape(len(values), len(index), len(QUANTITIES))
    figures = np.array([mean_of_known(values), *_bootstrap(values, stream(settings.seed, _STREAM))])
    pairs = [(e, condition) for e in estimates.explainers for condition in settings.conditions]
    for row, pair in enumerate(pairs):
        if effect := estimates.effect(*pair):
            figures[:, row, QUANTITIES.index("relative_l2")] = effect.change
            figures[:, row, QUANTITIES.index("top_k_overlap")] = effect.top_k_overlap
    columns = {name: figures[0, :, j] for j, name in enumerate(QUANTITIES)}
    for j, name in enumerate(QUANTITIES):
        if name != "chance_overlap":
            columns |= {f"{name}_low": figures[1, :, j], f"{name}_high": figures[2, :, j]}
    counts = {
        "n_inputs": (~np.isnan(values[..., QUANTITIES.index("relative_l2")])).sum(axis=0),
        "n_ranked": np.isfinite(values[..., 0]).sum(axis=0),
    }
    return _tried_only(index.assign(**counts, **columns), estimates)


def by_input(estimates: Estimates, values: np.ndarray) -> pd.DataFrame:
    positions = pd.DataFrame({"input": [case.position for case in estimates.cases]})
    index = positions.merge(_index(estimates.settings), how="cross")
    return _tried_only(
        index.join(pd.DataFrame(values.reshape(-1, len(QUANTITIES)), columns=list(QUANTITIES))), estimates
    )


def _tried_only(table: pd.DataFrame, estimates: Estimates) -> pd.DataFrame:
    return table[~table.source.isin([name for name in estimates.untested if name != INPUT])].reset_index(drop=True)


def _index(settings: Settings) -> pd.DataFrame:
    """`step` numbers a source's levels; an input level and the output level matched to it have the same."""
    steps: Counter[str] = Counter()
    rows = []
    for source, level in settings.conditions:
        if source not in steps and level:  # Step 0 is kept for no noise.
            steps[source] = 1
        rows.append((source, steps[source], level))
        steps[source] += 1
    return pd.DataFrame(
        [(name, *row) for name in settings.explainers for row in rows],
        columns=["explainer", "source", "step", "level"],
    )


def _bootstrap(values: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Percentile intervals of the mean over inputs. One input has none.

    scipy's bootstrap has no interval once a resample holds only NaN, as happens where few inputs have a ranking.
    Counts of each input also make all means one matrix product.
    """
    n = len(values)
    shape = (2, *values.shape[1:])
    if n < 2:
        return np.full(shape, np.nan)
    known = np.isfinite(values).reshape(n, -1)
    filled = np.where(known, values.reshape(n, -1), 0)
    weights = known.astype(float)
    means = []
    for _ in range(_RESAMPLES // _RESAMPLES_AT_ONCE):
        counts = rng.multinomial(n, np.full(n, 1 / n), size=_RESAMPLES_AT_ONCE).astype(float)
        with np.errstate(invalid="ignore"):
            means.append(counts @ filled / (counts @ weights))
    return pd.DataFrame(np.concatenate(means)).quantile([0.025, 0.975]).to_numpy().reshape(shape)


def movers(judge: Judge) -> pd.DataFrame:
    estimates = judge.estimates
    settings = estimates.settings
    movements = dict(judge.split(settings.level).movements()) if settings.level else {}
    inputs = [(block, scores) for block in estimates.blocks for scores in mean_of_known(block.scores.clean, axis=2)]
    rows = []
    for i, (case, (block, scores)) in enumerate(zip(estimates.cases, inputs, strict=True)):
        movement = movements.get(i, np.zeros_like(scores))
        for e, explainer in enumerate(settings.explainers):
            rows += [
                (explainer, case.position, case.name, j, feature, scores[e, j], movement[e, j])
                for j, feature in enumerate(block.features)
            ]
    frame = pd.DataFrame(rows, columns=["explainer", "input", "name", "position", "feature", "score", "movement"])
    return frame.sort_values("movement", ascending=False, kind="stable", ignore_index=True)


def agreement(estimates: Estimates, name: str) -> pd.DataFrame:
    settings = estimates.settings
    names = list(settings.explainers)
    matrix = np.full((len(names), len(names)), np.nan)
    for a, b in combinations_with_replacement(estimates.explainers, 2):
        # Different seeds off the diagonal too: one seed can give two explainers the same masks.
        pairs = [scores.before_and_after(runs) for _, scores, runs in estimates.runs(Condition(RESEED))]
        values = [measure_many(first[:, a], second[:, b], settings.k, settings.by)[name] for first, second in pairs]
        matrix[a, b] = matrix[b, a] = mean_of_known(np.concatenate([np.empty(0), *values]))
    return pd.DataFrame(matrix, index=names, columns=names)
