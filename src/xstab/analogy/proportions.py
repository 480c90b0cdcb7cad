"""The degree to which a is to b as c is to d."""

from collections.abc import Callable, Hashable, Iterable, Mapping
from typing import TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from xstab._utils.checks import is_from, one_of
from xstab._utils.tables import as_table, is_frame

KINDS = ("arithmetic", "geometric", "boolean", "nominal")
#: Two logarithms this far apart have a ratio of zero, to double precision.
GAP = 64.0
#: One weight a column, or a mapping in which the other columns weigh 1. With outcomes, also "auto".
Weights: TypeAlias = ArrayLike | Mapping[Hashable, float] | None
_NUMBERS = (int, float, np.integer, np.floating, np.bool_)


def analogical_proportion(
    a: ArrayLike,
    b: ArrayLike,
    c: ArrayLike,
    d: ArrayLike,
    *,
    kind: str = "arithmetic",
    aggregate: str | Callable[..., np.ndarray] | None = "mean",
    weights: Weights = None,
) -> float | np.ndarray:
    """The degree, from 0 to 1, to which `a` is to `b` as `c` is to `d`.

    Parameters
    ----------
    a, b, c, d : scalar or array-like
        The last axis holds the features; leading axes broadcast. Dicts, Series and frames are matched by
        feature name. A missing value is a separate value, far from every other.
    kind : {"arithmetic", "geometric", "boolean", "nominal"}
        ``"arithmetic"`` takes values in [0, 1] and gives ``1 - |(a - b) - (c - d)|``. ``"geometric"``
        takes values of at least 0 and gives ``min(ad, bc) / max(ad, bc)``, with 0 as the limit of a small
        number. Both give 0 unless ``a - b`` and ``c - d`` have the same sign, zero being a third sign.
        ``"boolean"`` (0 and 1) and ``"nominal"`` (any labels) give 1 if ``a = b, c = d`` or
        ``a = c, b = d``, and otherwise 0.
    aggregate : {"mean", "min", "product"}, callable or None
        How the features' degrees combine. A callable is called as ``aggregate(degrees, axis=-1)``.
        None returns each feature's degree.
    weights : array-like or mapping, optional
        One non-negative weight a feature; only their ratios matter. With ``w = weights / max(weights)``,
        ``"min"`` is the least of ``1 - w * (1 - degree)``, and ``"product"`` multiplies ``degree ** w``.

    Returns
    -------
    float or ndarray
        A degree for each position of the leading axes.

    Examples
    --------
    >>> analogical_proportion([0.25, 1], [0.5, 0], [0.5, 1], [1, 0])
    0.875
    >>> analogical_proportion("cat", "dog", "cat", "dog", kind="nominal")
    1.0
    """
    one_of("kind", kind, KINDS)
    if aggregate is not None and not callable(aggregate):
        one_of("aggregate", aggregate, ("mean", "min", "product"))
    elif weights is not None:
        raise ValueError('weights need aggregate="mean", "min" or "product". Leave them out otherwise.')
    terms, names = _aligned([a, b, c, d])
    degrees = _degrees(terms, kind)

    if aggregate is None:
        result = degrees if terms[0].ndim else degrees[0]
    elif callable(aggregate):
        result = aggregate(degrees, axis=-1)
    else:
        shares = as_weights(weights, range(degrees.shape[-1]) if names is None else names)
        result = _aggregated(degrees, aggregate, shares)
    return result if np.ndim(result) else float(result)


def feature_degrees(a: np.ndarray, b: np.ndarray, c: np.ndarray, d: np.ndarray, logs: bool) -> np.ndarray:
    """The arithmetic proportion of each feature, or with `logs` the geometric one of their logarithms."""
    return np.where(np.sign(a - b) == np.sign(c - d), closeness((a - b) - (c - d), logs), 0.0)


def closeness(difference: np.ndarray, logs: bool) -> np.ndarray:
    return np.exp(-np.abs(difference)) if logs else np.maximum(1 - np.abs(difference), 0)


def with_sentinels(values: np.ndarray, low: np.ndarray | float, high: np.ndarray | float, gap: float) -> np.ndarray:
    """Replace log(0) and NaN by numbers so far from [low, high] that only an equal one cancels them."""
    zero = 2 * low - high - gap
    return np.where(np.isnan(values), 2 * high - zero + gap, np.where(np.isneginf(values), zero, values))


def as_weights(weights: Weights, names: Iterable[Hashable]) -> np.ndarray:
    """Shares that sum to 1, from one weight a feature or a mapping in which the rest count 1."""
    names = list(names)
    if weights is None:
        weights = np.ones(len(names))
    elif isinstance(weights, Mapping | pd.Series):
        if unknown := [name for name in dict(weights) if name not in names]:
            raise ValueError(f"weights names {unknown}, but the features are {names}.")
        weights = [dict(weights).get(name, 1) for name in names]
    shares = np.asarray(weights)
    if shares.shape != (len(names),) or shares.dtype.kind in "US":
        raise ValueError(f"weights needs one number for each of {len(names)} features; got {weights!r}.")
    shares = shares.astype(float)
    if not (np.isfinite(shares).all() and shares.min() >= 0 and shares.max() > 0):
        raise ValueError(f"weights must be finite, at least 0 and not all 0; got {weights!r}.")
    return shares / shares.sum()


def _aggregated(degrees: np.ndarray, aggregate: str, shares: np.ndarray) -> np.ndarray:
    if aggregate == "mean":
        result = 1 - (1 - degrees) @ shares
    elif aggregate == "min":
        result = (1 - shares / shares.max() * (1 - degrees)).min(axis=-1)
    else:
        result = (degrees ** (shares / shares.max())).prod(axis=-1)
    return np.round(result, 15).clip(0, 1)  # The shares' sum may miss 1 by a rounding error.


def _aligned(terms: list[ArrayLike]) -> tuple[list[np.ndarray], pd.Index | None]:
    names = None
    arrays = []
    for letter, term in zip("abcd", terms, strict=True):
        if isinstance(term, Mapping):
            term = pd.Series(term, dtype=object)
        elif is_from(term, "scipy") or is_frame(term):
            term = as_table(term, letter)
        if isinstance(term, pd.Series | pd.DataFrame):
            labels = term.axes[-1]
            names = labels if names is None else names
            if not labels.equals(names):
                if set(labels) != set(names) or labels.has_duplicates or names.has_duplicates:
                    raise ValueError(
                        f"The four terms must have the same features; got {list(names)} and {list(labels)}."
                    )
                term = term[names]
        array = np.asarray(term)
        arrays.append(np.array(term, dtype=object) if array.dtype.kind in "US" else array)
    shapes = [array.shape for array in arrays]
    widths = {shape[-1] for shape in shapes if shape}
    if len(widths) > 1 or 0 in widths:
        raise ValueError(f"The four terms need the same features on their last axis; got shapes {shapes}.")
    return list(np.broadcast_arrays(*arrays)), names


def _degrees(terms: list[np.ndarray], kind: str) -> np.ndarray:
    values = np.stack([np.atleast_1d(term) for term in terms])
    missing = pd.isna(values)
    if kind == "nominal":
        a, b, c, d = pd.factorize(values.ravel())[0].reshape(values.shape)
        return ((a == b) & (c == d) | (a == c) & (b == d)).astype(float)

    present = values[~missing]
    if present.dtype.kind not in "biuf" and not all(isinstance(v, _NUMBERS) for v in present):
        odd = next(value for value in present if not isinstance(value, _NUMBERS))
        raise ValueError(f'kind="{kind}" takes numbers; got {odd!r}. Use kind="nominal" for labels.')
    present = present.astype(float)
    inside, domain = {
        "boolean": ((present == 0) | (present == 1), '0 and 1. Use kind="nominal" or "arithmetic"'),
        "arithmetic": ((present >= 0) & (present <= 1), "values in [0, 1]. Scale each feature first"),
        "geometric": ((present >= 0) & (present < np.inf), 'finite values of at least 0. Use "arithmetic"'),
    }[kind]
    if not inside.all():
        raise ValueError(f'Got {present[~inside][0]:g}, but kind="{kind}" takes only {domain}.')

    numbers = np.full(values.shape, np.nan)
    with np.errstate(divide="ignore"):
        numbers[~missing] = np.log(present) if kind == "geometric" else present
    if kind == "geometric":
        reach = np.abs(numbers[np.isfinite(numbers)]).max(initial=0)
        a, b, c, d = with_sentinels(numbers, -reach, reach, GAP)
        return feature_degrees(a, b, c, d, logs=True).round(12)
    a, b, c, d = with_sentinels(numbers, 0, 1, 1)
    return feature_degrees(a, b, c, d, logs=False)
