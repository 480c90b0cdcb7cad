"""Read the explanation objects of the lime and shap packages, without importing either."""

import re
from dataclasses import replace
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd

from xstab.metrics.classes import UNSTATED, Class
from xstab.metrics.scores import Scores, as_numbers, unreadable

# lime renames a categorical column to "name=code" or "name=category", and either part may hold a "=".
_CATEGORY = re.compile(r"(.*[^<>!=])=-?\d+|(.*?[^<>!=])=.*", re.DOTALL)


def from_lime(source: Any) -> dict[Class, Scores]:
    mapper = getattr(source, "domain_mapper", None)
    if hasattr(mapper, "indexed_string"):
        layout = _lime_words(source.domain_mapper.indexed_string)
    elif hasattr(mapper, "feature_values"):
        layout = _lime_columns(mapper)
    else:
        raise TypeError("Only lime's text and tabular explanations can be read. Pass the weights as an array.")

    def scores(column: int) -> Scores:
        values = layout.values.copy()
        for feature, weight in source.local_exp[column]:
            values[feature] = weight
        return replace(layout, values=values)

    if source.mode == "regression":
        return {UNSTATED: scores(1)}  # lime stores the negated weights under 0.
    # Without class_names, lime names each class by its column.
    names = {j: name for j, name in enumerate(source.class_names) if str(name) != str(j)}
    return {Class.of(j, names.get(j)): scores(j) for j in sorted(source.local_exp)}


def _lime_words(words: Any) -> Scores:
    text, names = words.raw_string(), tuple(str(words.word(i)) for i in range(words.num_words()))
    spans = [(at, at + len(name), i) for i, name in enumerate(names) for at in np.ravel(words.string_position(i))]
    scores = Scores(np.full(len(names), np.nan), names, in_order=len(spans) == len(names))
    if any(text[start:end] != names[i] for start, end, i in spans):
        return scores  # A split_expression with a group doubles the separators, which shifts lime's offsets.
    return replace(scores, text=text, spans=np.array(spans))


def _lime_columns(mapper: Any) -> Scores:
    names = [str(name) for name in mapper.feature_names]
    for j, value in enumerate(mapper.feature_values):
        if value == "True" and (match := _CATEGORY.fullmatch(names[j])):
            names[j] = match[1] or match[2]
    return Scores(np.full(len(names), np.nan), tuple(names))


def from_shap(source: Any) -> dict[Class, Scores]:
    if not hasattr(source, "op_history"):
        raise unreadable(source)
    values, data, names = source.values, source.data, source.feature_names
    if _has_rows(source):
        if len(values) != 1:
            raise ValueError(f"The shap explanation holds {len(values)} inputs. Pick one, as in explanation[0].")
        values, data = values[0], None if data is None else np.asarray(data, dtype=object)[0]
        names = names[0] if names is not None and np.ndim(names[0]) else names
    values = as_numbers(values, ndim=None)
    if values.ndim > 2 or (source.output_names is None and _is_symmetric(values)):
        raise ValueError(
            "The shap explanation holds interactions or an image, not one score a feature. Pass their sums as an array."
        )
    layout = _shap_features(len(values), data, names)
    if values.ndim == 1:
        return {_sliced_class(source): replace(layout, values=values)}
    outputs = np.ravel([None] * values.shape[1] if source.output_names is None else source.output_names)
    return {
        _shap_class(j, name, len(outputs)): replace(layout, values=column)
        for j, (name, column) in enumerate(zip(outputs, values.T, strict=True))
    }


def _has_rows(source: Any) -> bool:
    if source.data is not None:
        return isinstance(source.data, pd.DataFrame) or np.ndim(next(iter(source.data))) > 0
    # Without data, a second axis holds the classes only if they have names.
    return np.ndim(source.values) > 1 + np.ndim(source.output_names)


def _is_symmetric(values: np.ndarray) -> bool:
    is_square = values.ndim == 2 and 2 < len(values) == values.shape[1]
    return is_square and bool(values.any()) and np.allclose(values, values.T, atol=0)


def _shap_features(n_features: int, data: Any, names: Any) -> Scores:
    blank, tokens = np.full(n_features, np.nan), [] if data is None else list(data)
    # With as many classes as features, shap slices the features' names along with the classes.
    names = tuple(map(str, names)) if np.shape(names) == (n_features,) else None
    if tokens and all(isinstance(token, str) for token in tokens):
        stripped = tuple(token.strip() for token in tokens)
        if set(names or ()) <= {*stripped, *tokens}:  # Otherwise these are a row's strings, not a text's tokens.
            starts = np.cumsum([len(token) for token in tokens]) - [len(token.lstrip()) for token in tokens]
            spans = np.c_[starts, starts + [len(name) for name in stripped]]
            return Scores.of_words(blank, stripped, "".join(tokens), spans)
    return Scores(blank, names)


def _shap_class(position: int | None, name: Any, n_outputs: int) -> Class:
    """shap calls an unnamed class "Output 3". A lone output may be any of the model's columns."""
    if match := re.fullmatch(r"Output (\d+)", str(name)):
        position, name = int(match[1]), None
    return Class.of(None if n_outputs == 1 else position, name)


def _sliced_class(source: Any) -> Class:
    """The class that a slice such as ``explanation[0, :, 1]`` left, from shap's record of operations."""
    for operation in reversed(source.op_history):
        step = operation if isinstance(operation, dict) else vars(operation)  # Older versions keep dicts.
        if step["name"] == "__getitem__":
            index, shape = step["args"][0], step["prev_shape"]
            on_last_axis = len(index) == len(shape) > 1 or any(item is Ellipsis for item in index)
            if on_last_axis and isinstance(index[-1], Integral):
                return _shap_class(index[-1] % shape[-1], source.output_names, shape[-1])
    return _shap_class(None, source.output_names if isinstance(source.output_names, str) else None, 0)
