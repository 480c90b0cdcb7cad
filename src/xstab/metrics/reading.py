"""Read an explanation of any make, as scores for each class that it covers."""

from collections.abc import ItemsView, Iterator, Mapping, Sequence
from dataclasses import replace
from numbers import Integral

import numpy as np
import pandas as pd

from xstab._utils.checks import is_from
from xstab._utils.tables import as_table, is_frame
from xstab._utils.types import Attributions
from xstab.metrics.peers import READERS
from xstab.metrics.scores import PROBABILITY, UNSTATED, Class, PeerObject, Scores, are_opposites, as_numbers
from xstab.models.tasks import Task, task_named


def read(source: Attributions, *, class_axis: bool = False, n_features: int | None = None) -> dict[Class, Scores]:
    """`class_axis` says that a NumPy array's last axis may hold classes, which its shape alone cannot tell.

    That allows the shape (1, features, classes), and with `n_features` also (features, classes).
    """
    if is_ours(source):
        return _from_ours(source)
    for package, reader in READERS.items():
        if is_from(source, package):
            return reader(source)
    if isinstance(source, Iterator | ItemsView):
        source = list(source)
    if is_frame(source):
        source = _from_frame(pd.DataFrame(as_table(source, "An explanation")))
    if isinstance(source, pd.Series):
        return {UNSTATED: _from_series(source)}
    if isinstance(source, Mapping):
        return {UNSTATED: _from_pairs(list(source.items()))}
    if isinstance(source, list | tuple) and _is_pairs(source):
        return {UNSTATED: _from_pairs(source)}
    # shap before 0.45 returns a list with one array a class.
    if isinstance(source, list) and len(source) > 1 and isinstance(source[0], np.ndarray) and source[0].ndim:
        return {Class(j): _from_array(array) for j, array in enumerate(source)}
    if isinstance(source, np.ndarray) and _is_of_two_classes(source):
        return {Class(j): replace(_from_array(source[..., j]), target=Class(1)) for j in range(2)}
    if class_axis and isinstance(source, np.ndarray) and _has_classes_last(source.shape, n_features):
        return {Class(j): _from_array(source[..., j]) for j in range(source.shape[-1])}
    return {UNSTATED: _from_array(source)}


def is_ours(source: object) -> bool:
    """Whether it is an `Explanation`, which a lower layer cannot import."""
    return is_from(source, "xstab") and hasattr(source, "spans")


def is_our_batch(source: object) -> bool:
    """Whether it is an `Explanations`."""
    return is_from(source, "xstab") and hasattr(source, "predictions")


def ambiguous(shape: tuple[int, ...]) -> ValueError:
    return ValueError(
        f"An array of shape {shape} is ambiguous: its axes may be rows, features, classes or embedding "
        "coordinates. Pass one score a feature: pick the row and the class, or sum over the coordinates. "
        "For an image's pixels, pass np.bincount(segments.ravel(), pixels.ravel()), with Superpixels().segments_of. "
        "For shap's NumPy array of shape (1, features, classes), label= in discrepancy picks the class. "
        "For many rows, use xstab.metrics.discrepancies."
    )


def _from_ours(source: PeerObject) -> dict[Class, Scores]:
    scores = replace(
        Scores.of_words(source.values, source.features, source.text, source.spans),
        probability=source.probability,
        cells=getattr(source.view, "values", None),
    )
    return of_class(source, scores, Class.of(source.label, source.label_name))


def of_class(source: PeerObject, scores: Scores, explained: Class) -> dict[Class, Scores]:
    """`scores` with what an `Explanation` or `Explanations` says of their class and scale."""
    task = task_of(source)
    opposite = None
    if source.has_opposite and explained.column is not None:
        other = 1 - explained.column
        opposite = Class.of(other, source.class_names and source.class_names[other])
    scale = source.scale or (PROBABILITY if task.has_classes else None)
    return {explained: replace(scores, scale=scale, opposite=opposite, target=explained)}


def task_of(explanation: PeerObject) -> Task:
    return task_named(explanation.task)


def _is_of_two_classes(source: np.ndarray) -> bool:
    """Whether it is what ``shap_values`` gives for one row of a binary model."""
    is_one_row = (source.ndim == 2 and len(source) > 2) or (source.ndim == 3 and len(source) == 1)
    return is_one_row and source.shape[-2] > 1 and source.dtype.kind == "f" and are_opposites(source)


def _has_classes_last(shape: tuple[int, ...], n_features: int | None) -> bool:
    if len(shape) == 3:
        return shape[0] == 1 < min(shape[1:])
    return len(shape) == 2 and min(shape) > 1 and shape[0] == n_features != shape[1]


def _from_frame(frame: pd.DataFrame) -> object:
    if {"feature", "value"} <= set(frame.columns) and frame["feature"].dtype.kind not in "biuf":
        return frame.set_index("feature")["value"]  # As `Explanation.to_frame` gives it.
    if len(frame) == 1:
        return frame.iloc[0]
    return frame.iloc[:, 0] if frame.shape[1] == 1 else frame


def _is_pairs(source: Sequence[object]) -> bool:
    def is_pair(item: object) -> bool:
        if not isinstance(item, list | tuple) or len(item) != 2:
            return False
        return isinstance(item[0], str) or (isinstance(item, tuple) and isinstance(item[0], Integral))

    return len(source) > 0 and all(map(is_pair, source))


def _from_series(source: pd.Series) -> Scores:
    values = as_numbers([np.nan if value is pd.NA else value for value in source.tolist()])
    if source.index.equals(pd.RangeIndex(len(source))):
        return Scores(values)
    return Scores(values, tuple(map(str, source.index)), in_order=False)


def _from_pairs(pairs: Sequence[tuple[object, object]]) -> Scores:
    scores = Scores(as_numbers([score for _, score in pairs]), tuple(str(name) for name, _ in pairs), in_order=False)
    # lime's as_list() has NumPy strings, sorted by magnitude. That order may happen to spell the text.
    if scores.repeats and isinstance(pairs[0][0], np.str_) and (np.diff(np.abs(scores.values)) <= 0).all():
        raise ValueError(
            "A word is listed more than once, and lime's as_list() does not say which occurrence each score is for. "
            "Pass the explanation object itself."
        )
    return scores


def _from_array(source: object) -> Scores:
    values = as_numbers(source, ndim=None)
    if sum(size > 1 for size in values.shape) > 1:
        raise ambiguous(values.shape)
    return Scores(values.ravel())
