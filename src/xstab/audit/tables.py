"""An audit's records as tidy tables."""

from collections import Counter
from collections.abc import Sequence
from itertools import combinations_with_replacement

import numpy as np
import pandas as pd

from xstab._utils.seeds import stream
from xstab.audit.parts import Parts
from xstab.audit.records import Record, Settings, mean_of_known
from xstab.metrics.comparison import MEASURES, measure_many
from xstab.models.tasks import task_named

_RATES = ("flip_rate", "accuracy")
QUANTITIES = (*MEASURES, *_RATES)
_RESAMPLES = 1000
_RESAMPLES_AT_ONCE = 50
_STREAM = 0xB007


def for_task(table: pd.DataFrame, settings: Settings) -> pd.DataFrame:
    """A copy, without the columns that mean nothing where there are no classes."""
    if task_named(settings.task).has_classes:
        return table.copy()
    return table.drop(columns=[name for name in table.columns if name.startswith(_RATES)])


def _index(settings: Settings) -> pd.DataFrame:
    """`step` numbers a source's levels; an input level and the output level matched to it have the same."""
    steps: Counter[str] = Counter()
    rows = []
    for source, level in settings.arms:
        if source not in steps and level:  # Step 0 is kept for no noise.
            steps[source] = 1
        rows.append((source, steps[source], level))
        steps[source] += 1
    return pd.DataFrame(
        [(name, *row) for name in settings.explainers for row in rows],
        columns=["explainer", "source", "step", "level"],
    )


def _values(settings: Settings, records: Sequence[Record]) -> np.ndarray:
    """By (input, row of the index, quantity)."""
    values = np.empty((len(records), len(settings.explainers), len(settings.arms), len(QUANTITIES)))
    for own, record in zip(values, records, strict=True):
        own[..., : len(MEASURES)] = record.measures
        own[..., -2] = record.flip_rates
        own[..., -1] = record.accuracies
    return values.reshape(len(records), len(settings.explainers) * len(settings.arms), len(QUANTITIES))


def curves(settings: Settings, records: Sequence[Record]) -> pd.DataFrame:
    values = _values(settings, records)
    means = mean_of_known(values)
    low, high = _bootstrap(values, stream(settings.seed, _STREAM))
    columns = {name: means[:, j] for j, name in enumerate(QUANTITIES)}
    for j, name in enumerate(QUANTITIES):
        if name != "chance_overlap":
            columns |= {f"{name}_low": low[:, j], f"{name}_high": high[:, j]}
    return _index(settings).assign(n_inputs=len(records), n_ranked=np.isfinite(values[..., 0]).sum(axis=0), **columns)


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


def by_input(settings: Settings, records: Sequence[Record]) -> pd.DataFrame:
    index = pd.DataFrame({"input": [record.position for record in records]}).merge(_index(settings), how="cross")
    return index.join(pd.DataFrame(_values(settings, records).reshape(-1, len(QUANTITIES)), columns=list(QUANTITIES)))


def movers(settings: Settings, records: Sequence[Record], parts: Sequence[Parts]) -> pd.DataFrame:
    rows = []
    for record, part in zip(records, parts, strict=True):
        scores = mean_of_known(record.clean, axis=1)
        movement = np.sqrt(part.own.lasting.mean(axis=1).clip(min=0))
        for e, name in enumerate(settings.explainers):
            rows += [
                (name, record.position, j, feature, scores[e, j], movement[e, j])
                for j, feature in enumerate(record.features)
            ]
    frame = pd.DataFrame(rows, columns=["explainer", "input", "position", "feature", "score", "movement"])
    return frame.sort_values("movement", ascending=False, kind="stable", ignore_index=True)


def agreement(settings: Settings, records: Sequence[Record], name: str) -> pd.DataFrame:
    names = list(settings.explainers)
    matrix = np.full((len(names), len(names)), np.nan)
    # Different seeds off the diagonal too: one seed can give two explainers the same masks.
    first, second = np.array([seeds[:2] for seeds in settings.draws]).T
    for a, b in combinations_with_replacement(range(len(names)), 2):
        values = [measure_many(r.clean[a, first], r.clean[b, second], settings.k, settings.by)[name] for r in records]
        matrix[a, b] = matrix[b, a] = mean_of_known(np.ravel(values))
    return pd.DataFrame(matrix, index=names, columns=names)
