"""Whether one model's explanations differ between two periods, whose rows are not paired."""

from collections.abc import Mapping
from types import MappingProxyType
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from xstab._utils.checks import is_from
from xstab._utils.seeds import Rng, as_seed, stream
from xstab._utils.types import Attributions
from xstab._version import VERSION
from xstab.display.words import count
from xstab.metrics.batches import read_batch
from xstab.metrics.changes import ADDED, FALSE_ALARMS, FEWEST_ROWS, NEGLIGIBLE, REMOVED, Changes, Words, change_table
from xstab.metrics.reading import is_our_batch
from xstab.metrics.scores import PROBABILITY, UNSTATED, Class, PeerObject, choose
from xstab.models.tasks import task_named

# With the observed split this makes 500, of which the most extreme 5% are a whole number.
_SHUFFLES = 499
# Scores are rounded to this many quantiles, so that a shuffle costs one sum over the rows.
_QUANTILES = 64
_CELLS_AT_ONCE = 2**23  # Of shuffles by rows: 32 MB.
_ROUNDING = 1e-5  # Of a baseline that was summed in 32 bits.


class _Period(NamedTuple):
    scores: pd.DataFrame
    is_named: bool
    #: The class that all rows explain, if they say so.
    explained: Class
    scale: str | None
    #: The outputs with every feature removed, or NaN.
    baselines: np.ndarray
    #: By feature, the root mean square of the scores' standard errors, if they have any.
    errors: Mapping[str, float] = MappingProxyType({})
    #: Whether its rows are known to explain different classes.
    is_mixed: bool = False


def drift(before: Attributions, after: Attributions, *, rng: Rng = None) -> Changes:
    """Find the features whose scores are distributed differently in two periods, beyond the choice of rows.

    Explain both periods with one model, one background and one seed. A permutation test then holds the chance of any
    false alarm to 5%, if the rows are independent.

    Parameters
    ----------
    before, after : batch of explanations
        In any mix: `Explanations`, a shap Explanation, or an array or a frame with one row an input. They may differ
        in their rows. Columns are matched by name where both have names. Of two classes, the second is
        compared, unless both are `Explanations` of the first.
    rng : int or Generator, optional
        The seed of the permutations.

    Returns
    -------
    Changes
        ``changed`` names the features, and ``require()`` fails if there is any.

    Examples
    --------
    >>> rng = np.random.default_rng(0)
    >>> spring = pd.DataFrame(rng.normal(size=(400, 2)), columns=["age", "income"])
    >>> autumn = pd.DataFrame(rng.normal([0, -0.5], size=(300, 2)), columns=["age", "income"])
    >>> drift(spring, autumn, rng=0).to_frame()[["feature", "changed"]]
      feature  changed
    0  income     True
    1     age    False
    """
    generator = stream(as_seed(rng))
    column = 0 if _is_of_first_class(before) and _is_of_first_class(after) else 1
    first, second = _read(before, "before", column), _read(after, "after", column)
    choose([{first.explained: None}, {second.explained: None}], UNSTATED)  # It refuses two different classes.
    if first.is_mixed != second.is_mixed and {first.explained, second.explained} != {UNSTATED}:
        raise ValueError("One period explains one class, and the other several. Explain both with the same label=.")
    if first.scale and second.scale and first.scale != second.scale:
        raise ValueError(
            f"before is in {first.scale} and after in {second.scale}. Explain both periods with one explainer."
        )
    old, new = _matched(first, second)
    features = list(old.columns.union(new.columns, sort=False))
    a, b = (side.reindex(columns=features, fill_value=0.0).to_numpy() for side in (old, new))

    change, noise, limit = _distances(a, b, generator)
    # A sampler's error is shared by the rows of a period, so no shuffle shows it.
    errors = np.array([np.hypot(first.errors.get(name, 0), second.errors.get(name, 0)) for name in features])
    limit = np.maximum(limit, np.fmax(2 * errors, NEGLIGIBLE * np.abs(a).mean(axis=0).max()))
    directions = np.select(
        [~np.isin(features, old.columns), ~np.isin(features, new.columns)], [ADDED, REMOVED], _directions(a, b, change)
    )
    table = change_table(
        features,
        directions,
        before=np.abs(a).mean(axis=0),
        after=np.abs(b).mean(axis=0),
        shift=b.mean(axis=0) - a.mean(axis=0),
        change=change,
        noise=noise,
        limit=limit,
    )
    words = Words(
        title="Drift of the explanations",
        before="earlier period",
        after="later period",
        noise="chance",
        units=_units(first, second),
        change="“Change” is how far the scores must move, on average, to turn one distribution into the other.",
    )
    facts = {
        "Earlier period": count(len(a), "row"),
        "Later period": count(len(b), "row"),
        "Test": f"Wasserstein distance, against {_SHUFFLES} shuffles of the rows between the periods",
        "Software": f"xstab {VERSION}",
    }
    name = first.explained.name or second.explained.name
    notes = (f"A higher score speaks for class {name}.",) if name else ()
    return Changes(table, words, facts, notes, _obstacle=_obstacle(first, second))


def _is_of_first_class(source: PeerObject) -> bool:
    return is_our_batch(source) and not source.labels.any()


def _read(source: PeerObject, name: str, column: int) -> _Period:
    period = _from_explanations(source, name, column) if is_our_batch(source) else _from_table(source, name)
    if period.scores.isna().any(axis=None):
        raise ValueError(f"{name} lacks some scores. Explain with all features, so that each has a score in each row.")
    if period.scores.columns.has_duplicates:
        raise ValueError(f"{name} repeats a feature's name. Give each feature another.")
    return period


def _from_explanations(source: PeerObject, name: str, column: int) -> _Period:
    if source.features is None:
        raise _no_common_features(name)
    labels, names = source.labels, source.class_names
    values, baselines = source.values, source.baselines
    scale = source.scale or (PROBABILITY if task_named(source.task).is_probability else None)
    if source.has_opposite:
        # What speaks for one of two classes speaks against the other, so all rows can be read for that in `column`.
        is_other = labels != column
        values = np.where(is_other[:, None], 0 - values, values)
        baselines = np.where(is_other, (source.scale in (None, PROBABILITY)) - baselines, baselines)
        labels = np.full_like(labels, column)
    explained = Class.of(labels[0], names and names[labels[0]]) if np.ptp(labels) == 0 else UNSTATED
    errors = dict(zip(source.features, np.sqrt(np.mean(source.stderr**2, axis=0)), strict=True))
    scores = pd.DataFrame(values, columns=list(source.features))
    return _Period(scores, True, explained, scale, baselines, errors, is_mixed=explained == UNSTATED)


def _from_table(source: PeerObject, name: str) -> _Period:
    by_class = read_batch(source, name).table
    if by_class is None and isinstance(source, list | tuple) and np.ndim(source) == 2:
        by_class = read_batch(np.asarray(source), name).table
    if by_class is None:
        raise _no_common_features(name)
    if len(by_class) > 2:
        raise ValueError(f"{name} covers {len(by_class)} classes or outputs. Pick one, as in {name}[:, :, 0].")
    explained, scores = list(by_class.items())[-1]
    names = scores.names or [f"x{j}" for j in range(scores.n_features)]
    baselines = np.asarray(getattr(source, "base_values", None) if is_from(source, "shap") else None, float)
    baselines = baselines.reshape(-1, len(by_class))[:, -1] if baselines.ndim else baselines[None]
    return _Period(pd.DataFrame(scores.values, columns=names), bool(scores.names), explained, scores.scale, baselines)


def _no_common_features(name: str) -> ValueError:
    return ValueError(
        f"{name} must be a table of scores, whose rows all have the same features. Pass the result of "
        "xstab.explain_all on a table, a shap Explanation of one, an array or a frame."
    )


def _matched(first: _Period, second: _Period) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Both tables, with the same name for the same feature."""
    old, new = first.scores, second.scores
    if first.is_named and second.is_named:
        if old.columns.intersection(new.columns).empty:
            raise ValueError(
                f"before and after share no feature: they start with {old.columns[0]!r} and {new.columns[0]!r}. "
                "Name the columns alike, or pass arrays to match them by position."
            )
        return old, new
    if old.shape[1] != new.shape[1]:
        raise ValueError(
            f"before has {old.shape[1]} features and after has {new.shape[1]}. Pass frames, to match them by name."
        )
    names = old.columns if first.is_named else new.columns
    return old.set_axis(names, axis=1), new.set_axis(names, axis=1)


def _distances(a: np.ndarray, b: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each feature's Wasserstein distance, its mean over shuffles of the rows, and its limit.

    The limits come from each shuffle's most extreme feature, so they allow for how the features depend on each other.
    """
    bins, gaps = _binned(np.concatenate([a, b]))
    n_rows = bins.shape[1]
    # A split weighs the rows so that their sum in a bin is the difference between the two periods' shares.
    observed = np.repeat([-len(b), len(a)], [len(a), len(b)]).astype(np.float32)

    def distances(splits: np.ndarray) -> np.ndarray:
        differences = (bins @ splits.T).reshape(*gaps.shape, -1).astype(float) / (len(a) * len(b))
        return np.einsum("jbs,jb->sj", np.abs(differences.cumsum(axis=1)), gaps)

    step = max(_CELLS_AT_ONCE // n_rows, 1)
    sizes = np.diff([*range(0, _SHUFFLES, step), _SHUFFLES])
    shuffled = [distances(rng.permuted(np.tile(observed, (size, 1)), axis=1)) for size in sizes]
    found = np.concatenate([distances(observed[None]), *shuffled])
    mean = found.mean(axis=0)
    # A feature that every split moves alike must not be judged by its rounding.
    spread = np.maximum(found.std(axis=0), 0.01 * mean) + np.finfo(float).tiny
    extremes = np.sort(((found - mean) / spread).max(axis=1))
    # Halfway between the last split that is an alarm and the first that is not.
    n_alarms = round(FALSE_ALARMS * len(found))
    return found[0], mean, mean + spread * (extremes[-n_alarms - 1 : -n_alarms + 1].mean() + _ROUNDING)


def _binned(scores: np.ndarray) -> tuple[sparse.csc_array, np.ndarray]:
    """Which rows fall in each (feature, bin), and by (feature, bin) the gap from a bin's mean score to the next."""
    n_rows, n_features = scores.shape
    places = np.empty(scores.shape, np.int32)
    gaps = np.zeros((n_features, 2 * _QUANTILES + 1))
    for j, column in enumerate(scores.T):
        # Even steps beside the quantiles keep a rare, large score apart from the bulk.
        steps = np.arange(1, _QUANTILES + 1) / _QUANTILES
        edges = np.union1d(np.quantile(column, steps), column.min() + steps * np.ptp(column))
        _, bins = np.unique(np.searchsorted(edges, column), return_inverse=True)
        means = np.bincount(bins, column) / np.bincount(bins)
        gaps[j, : len(means) - 1] = np.diff(means)
        places[:, j] = j * gaps.shape[1] + bins
    starts = np.arange(n_rows + 1) * n_features
    return sparse.csc_array((np.ones(places.size, np.float32), places.ravel(), starts), (gaps.size, n_rows)), gaps


def _directions(a: np.ndarray, b: np.ndarray, change: np.ndarray) -> np.ndarray:
    """A distribution has moved if its mean accounts for half the change. Otherwise its spread is what differs."""
    shift = b.mean(axis=0) - a.mean(axis=0)
    has_moved = np.abs(shift) >= change / 2
    cases = [change == 0, has_moved & (shift > 0), has_moved, b.std(axis=0) > a.std(axis=0)]
    return np.select(cases, ["same", "higher", "lower", "wider"], "narrower")


def _units(first: _Period, second: _Period) -> str:
    """The class that a higher score speaks for, and the scale, as far as either period says."""
    name = first.explained.name or second.explained.name
    scale = first.scale or second.scale
    return (f", for class {name}" if name else "") + (f", in {scale}" if scale else "")


def _obstacle(first: _Period, second: _Period) -> str | None:
    fewest = min(len(first.scores), len(second.scores))
    if fewest < FEWEST_ROWS:
        return f"One period has only {count(fewest, 'row')}. Pass at least {FEWEST_ROWS}, and hundreds if you can."
    old, new = first.baselines, second.baselines
    # NaN, where a baseline is unknown, compares as False.
    gap = max(old.min() - new.max(), new.min() - old.max())
    if gap > _ROUNDING * (np.abs(old).max() + first.scores.abs().mean().sum()):
        return (
            "The two periods have different baselines, so the model, the background or the seed differs. A period's "
            "own background hides its drift. Explain both with the same three."
        )
    return None
