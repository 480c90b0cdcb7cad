"""Read an explanation of any make, as scores for each class that it covers."""

from collections.abc import ItemsView, Iterator, Mapping
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd

from xstab._checks import is_from
from xstab.metrics.classes import UNSTATED, Class
from xstab.metrics.peers import from_lime, from_shap
from xstab.metrics.scores import Scores, as_numbers


def read(source: Any, *, class_axis: bool = False) -> dict[Class, Scores]:
    """`class_axis` allows an array of shape (1, features, classes), which cannot be told by its shape alone."""
    if is_ours(source):
        scores = Scores.of_words(source.values, source.features, source.text, source.spans)
        return {Class.of(source.label, source.label_name): scores}
    if is_from(source, "lime"):
        return from_lime(source)
    if is_from(source, "shap"):
        return from_shap(source)
    source = list(source) if isinstance(source, Iterator | ItemsView) else source
    if isinstance(source, pd.DataFrame) and 1 in source.shape:
        source = source.iloc[0] if len(source) == 1 else source.iloc[:, 0]
    if isinstance(source, pd.Series):
        return {UNSTATED: _from_series(source)}
    if isinstance(source, Mapping) or _is_pairs(source):
        return {UNSTATED: _from_pairs(list(source.items() if isinstance(source, Mapping) else source))}
    # shap before 0.45 returns a list with one array a class.
    if isinstance(source, list) and len(source) > 1 and isinstance(source[0], np.ndarray) and source[0].ndim:
        return {Class(j): _from_array(array) for j, array in enumerate(source)}
    if class_axis and isinstance(source, np.ndarray) and source.ndim == 3 and len(source) == 1 < min(source.shape[1:]):
        return {Class(j): _from_array(column) for j, column in enumerate(source[0].T)}
    return {UNSTATED: _from_array(source)}


def is_ours(source: Any) -> bool:
    return is_from(source, "xstab") and hasattr(source, "spans")


def _is_pairs(source: Any) -> bool:
    def is_pair(item: Any) -> bool:
        if not isinstance(item, list | tuple) or len(item) != 2:
            return False
        return isinstance(item[0], str) or (isinstance(item, tuple) and isinstance(item[0], Integral))

    return isinstance(source, list | tuple) and len(source) > 0 and all(map(is_pair, source))


def _from_series(source: pd.Series) -> Scores:
    values = as_numbers([np.nan if value is pd.NA else value for value in source.tolist()])
    if source.index.equals(pd.RangeIndex(len(source))):
        return Scores(values)
    return Scores(values, tuple(map(str, source.index)), in_order=False)


def _from_pairs(pairs: list[Any]) -> Scores:
    scores = Scores(as_numbers([score for _, score in pairs]), tuple(str(name) for name, _ in pairs), in_order=False)
    # lime's as_list() has NumPy strings, sorted by magnitude. That order may happen to spell the text.
    if scores.repeats and isinstance(pairs[0][0], np.str_) and (np.diff(np.abs(scores.values)) <= 0).all():
        raise ValueError(
            "A word is listed more than once, and lime's as_list() does not say which occurrence each score is for. "
            "Pass the explanation object itself."
        )
    return scores


def _from_array(source: Any) -> Scores:
    values = as_numbers(source, ndim=None)
    if sum(size > 1 for size in values.shape) > 1:
        raise ambiguous(values.shape)
    return Scores(values.ravel())


def ambiguous(shape: tuple[int, ...]) -> ValueError:
    return ValueError(
        f"An array of shape {shape} is ambiguous: its axes may be rows, features, classes or embedding "
        "coordinates. Pass one score a feature: pick the row and the class, or sum over the coordinates. "
        "For shap's NumPy array of shape (1, features, classes), label= in discrepancy picks the class."
    )
