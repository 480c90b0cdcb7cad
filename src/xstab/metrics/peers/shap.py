"""shap's `Explanation`, of one input or of a batch."""

import re
from dataclasses import replace
from numbers import Integral

import numpy as np
import pandas as pd
from scipy import sparse

from xstab.display.views import show
from xstab.metrics.scores import (
    PROBABILITY,
    ROUNDING,
    Class,
    PeerObject,
    Scores,
    are_opposites,
    as_numbers,
    could_be_probabilities,
    unreadable,
)

# So many inputs' log-odds would hardly all lie between 0 and 1.
_TELLING_INPUTS = 20


def read(source: PeerObject) -> dict[Class, Scores]:
    if not hasattr(source, "op_history"):
        raise unreadable(source)
    if has_rows(source) and len(source.values) != 1:
        raise ValueError(
            f"The shap explanation holds {len(source.values)} inputs. Pick one, as in explanation[0], or compare "
            "them all with xstab.metrics.discrepancies."
        )
    return read_input(source, 0 if has_rows(source) else None)


def read_input(source: PeerObject, row: int | None) -> dict[Class, Scores]:
    """One row of a batch, or with None the only input. shap's slicing takes milliseconds."""
    values = source.values
    data = source.data
    names = source.feature_names
    if row is not None:
        values = values[row]
        data = data.iloc[row] if isinstance(data, pd.DataFrame) else data if data is None else data[row]
        names = names[row] if names is not None and np.ndim(names[0]) else names
    values = as_numbers(values, ndim=None)
    if values.ndim > 2 or (source.output_names is None and _is_symmetric(values)):
        raise ValueError(
            "The shap explanation holds interactions or an image's pixels, not one score a feature. "
            "Pass their sums for each feature as an array."
        )
    layout = _features(len(values), data, names, source)
    totals = _totals(source, values, row)
    if values.ndim == 1:
        return {_sliced_class(source): replace(layout, values=values, total=totals[0])}
    if len(totals) > 1 and could_be_probabilities(totals) and abs(totals.sum() - 1) < ROUNDING:
        layout = replace(layout, scale=PROBABILITY)
    outputs = np.ravel([None] * values.shape[1] if source.output_names is None else source.output_names)
    classes = [_class(j, name, len(outputs)) for j, name in enumerate(outputs)]
    if layout.scale == PROBABILITY or are_opposites(values):
        layout = replace(layout, target=classes[_predicted(totals[None])[0]])
    return {one: replace(layout, values=values[:, j], total=totals[j]) for j, one in enumerate(classes)}


def read_table(source: PeerObject) -> dict[Class, Scores] | None:
    """A batch as one matrix a class, or None for texts, whose features differ from input to input."""
    if any(scores.text is not None for scores in read_input(source, 0).values()):
        return None
    values = as_numbers(source.values, ndim=None)
    values = values.reshape(*values.shape[:2], -1)
    totals = np.array([_totals(source, one, row)[-1] for row, one in enumerate(values)])
    # The input that is furthest from being a probability stands for all.
    covered = read_input(source, int(np.abs(totals - 0.5).argmax()))
    is_probability = len(values) >= _TELLING_INPUTS and could_be_probabilities(totals)
    return {
        one: replace(scores, values=values[..., j], scale=PROBABILITY if is_probability else scores.scale)
        for j, (one, scores) in enumerate(covered.items())
    }


def predicted_classes(source: PeerObject) -> np.ndarray:
    """For each row of a table's explanations for all classes, the column of the predicted one."""
    return _predicted(np.array([_totals(source, values, row) for row, values in enumerate(source.values)]))


def _predicted(totals: np.ndarray) -> np.ndarray:
    """Without baselines, two classes are compared for the second, as shap's single output would be."""
    return np.where(np.isnan(totals).any(axis=1), 1, np.nan_to_num(totals).argmax(axis=1))


def has_rows(source: PeerObject) -> bool:
    if source.data is not None:
        return len(getattr(source.data, "shape", ())) > 1 or np.ndim(next(iter(source.data))) > 0
    # Without data, a second axis holds the classes only if they have names.
    return np.ndim(source.values) > 1 + np.ndim(source.output_names)


def _is_symmetric(values: np.ndarray) -> bool:
    is_square = values.ndim == 2 and 2 < len(values) == values.shape[1]
    return is_square and bool(values.any()) and np.allclose(values, values.T, atol=0)


def _totals(source: PeerObject, values: np.ndarray, row: int | None) -> np.ndarray:
    """For each output, the baseline plus the scores. Some explainers give one baseline for all rows."""
    sums = np.atleast_1d(values.sum(axis=0))
    baselines = np.asarray(np.nan if source.base_values is None else source.base_values, float)
    if baselines.size % len(sums):
        return np.full(len(sums), np.nan)
    by_row = baselines.reshape(-1, len(sums))
    return sums + by_row[min(row or 0, len(by_row) - 1)]


def _features(n_features: int, data: PeerObject, names: PeerObject, source: PeerObject) -> Scores:
    blank = np.full(n_features, np.nan)
    cells = [] if data is None or sparse.issparse(data) else list(data)
    # With as many classes as features, shap slices the features' names along with the classes, and keeps one.
    kept = (_sliced_class(source).column or 0, names) if isinstance(names, str) else None
    names = tuple(map(str, names)) if np.shape(names) == (n_features,) else None
    if cells and all(isinstance(token, str) for token in cells):
        stripped = tuple(token.strip() for token in cells)
        given = set(names or ()) if kept is None else {kept[1]}
        if given <= {*stripped, *cells}:  # Otherwise these are a row's strings, not a text's tokens.
            ends = np.cumsum([len(token) for token in cells])
            starts = ends - [len(token.lstrip()) for token in cells]
            spans = np.c_[starts, starts + [len(name) for name in stripped]]
            return Scores.of_words(blank, stripped, "".join(cells), spans)
    return Scores(blank, names, cells=tuple(map(show, cells)) or None, last_name=kept)


def _class(position: int | None, name: object, n_outputs: int) -> Class:
    """shap calls an unnamed class "Output 3". A lone output may be any of the model's columns."""
    if match := re.fullmatch(r"Output (\d+)", str(name)):
        position = int(match[1])
        name = None
    return Class.of(None if n_outputs == 1 else position, name)


def _sliced_class(source: PeerObject) -> Class:
    """The class that a slice such as ``explanation[0, :, 1]`` left, from shap's record of operations."""
    for operation in reversed(source.op_history):
        step = operation if isinstance(operation, dict) else vars(operation)  # Older versions keep dicts.
        if step["name"] == "__getitem__":
            index = step["args"][0]
            shape = step["prev_shape"]
            on_last_axis = len(index) == len(shape) > 1 or any(item is Ellipsis for item in index)
            if on_last_axis and isinstance(index[-1], Integral):
                return _class(index[-1] % shape[-1], source.output_names, shape[-1])
    return _class(None, source.output_names if isinstance(source.output_names, str) else None, 0)
