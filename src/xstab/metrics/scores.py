"""Read an explanation of any make into one form."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd

from xstab._checks import is_from


@dataclass(frozen=True, eq=False)
class Scores:
    """One score a feature, NaN where the explanation does not list it.

    `in_order` says that the features are all there and in the input's order. For a text, `spans` has a row
    (start, end, feature) for each occurrence: a bag of words has several for a repeated word.
    """

    values: np.ndarray
    names: tuple[str, ...] | None = None
    in_order: bool = True
    text: str | None = None
    spans: np.ndarray | None = None

    @classmethod
    def of_words(cls, values: Any, names: Any, text: str | None, spans: Any) -> "Scores":
        owned = None if spans is None else np.column_stack([spans, np.arange(len(spans))])
        return cls(np.asarray(values, float), tuple(names), True, text, owned)


def stated_class(source: Any) -> tuple[int | None, Any]:
    """The column and the name of the one class that an explanation is for, as far as it says."""
    if _is_ours(source):
        return source.label, source.label_name
    if is_from(source, "lime") and source.mode == "classification" and len(source.local_exp) == 1:
        return int(next(iter(source.local_exp))), None
    if is_from(source, "shap") and isinstance(source.output_names, str):
        return None, source.output_names
    return None, None


def read(source: Any, label: Any, *, asked: bool) -> Scores:
    """The scores for `label`. Only a label that the user `asked` for may choose an axis of a bare array."""
    if _is_ours(source):
        return Scores.of_words(source.values, source.features, source.text, source.spans)
    if is_from(source, "lime"):
        return _from_lime(source, label)
    if is_from(source, "shap"):
        return _from_shap(source, label)
    source = list(source) if isinstance(source, Iterator) else source
    if isinstance(source, pd.DataFrame) and 1 in source.shape:
        source = source.iloc[0] if len(source) == 1 else source.iloc[:, 0]
    if isinstance(source, pd.Series):
        if source.index.equals(pd.RangeIndex(len(source))):
            return Scores(_numbers(source.to_numpy(na_value=np.nan)))
        return Scores(_numbers(source.to_numpy(na_value=np.nan)), tuple(map(str, source.index)), in_order=False)
    if isinstance(source, Mapping) or _is_pairs(source):
        pairs = list(source.items() if isinstance(source, Mapping) else source)
        return Scores(_numbers([score for _, score in pairs]), tuple(str(name) for name, _ in pairs), in_order=False)
    return Scores(_from_array(source, label, asked))


def _is_ours(source: Any) -> bool:
    return is_from(source, "xstab") and hasattr(source, "spans")


def _is_pairs(source: Any) -> bool:
    def is_pair(item: Any) -> bool:
        if not isinstance(item, list | tuple) or len(item) != 2:
            return False
        return isinstance(item[0], str) or (isinstance(item, tuple) and isinstance(item[0], Integral))

    return isinstance(source, list | tuple) and len(source) > 0 and all(map(is_pair, source))


def _numbers(source: Any, ndim: int | None = 1) -> np.ndarray:
    try:
        values = np.asarray(source.detach().cpu().double() if is_from(source, "torch") else source, dtype=float)
    except (TypeError, ValueError, RuntimeError) as error:
        raise TypeError(
            f"Cannot read a {type(source).__name__} as an explanation. Pass an xstab, lime or shap explanation, "
            "an array, a Series, a dict or (word, weight) pairs."
        ) from error
    if np.isinf(values).any() or np.isnan(values).all() or (ndim and values.ndim != ndim):
        raise ValueError("An explanation needs one finite number a feature; this one is empty, nested or not finite.")
    return values


def _from_array(source: Any, label: Any, asked: bool) -> np.ndarray:
    # shap before 0.45 returns a list with one array a class.
    if isinstance(source, list) and len(source) > 1 and isinstance(source[0], np.ndarray) and source[0].ndim:
        source = source[_column(label, None, len(source))]
    values = _numbers(source, ndim=None)
    if values.ndim == 3 and len(values) == 1 and asked and 1 not in values.shape[1:]:
        return values[0, :, _column(label, None, values.shape[2])]
    if sum(size > 1 for size in values.shape) > 1:
        raise ValueError(
            f"An array of shape {values.shape} is ambiguous: its axes may be rows, features, classes or embedding "
            "coordinates. Pass one score a feature: pick the row and the class, or sum over the coordinates. "
            "For shape (1, features, classes), pass label=."
        )
    return values.ravel()


def _column(label: Any, names: Any, count: int) -> int:
    names = [] if names is None else list(names)
    if isinstance(label, Integral) and 0 <= int(label) < count:
        return int(label)
    if label is not None and label in names:
        return names.index(label)
    raise ValueError(f"The explanation covers {count} classes {names or ''}. Say which with label=; got {label!r}.")


def _from_lime(source: Any, label: Any) -> Scores:
    if source.mode == "regression":
        label = 1  # lime stores the negated weights under 0.
    elif label is None and len(source.local_exp) == 1:
        label = next(iter(source.local_exp))
    elif label in list(source.class_names if source.class_names is not None else ()) and isinstance(label, str):
        label = list(source.class_names).index(label)
    if label not in source.local_exp:
        raise ValueError(
            f"The lime explanation covers the classes {sorted(map(int, source.local_exp))}; got label={label!r}. "
            "Choose one with label=, or rerun lime with labels= for the class that you want."
        )
    words = getattr(source.domain_mapper, "indexed_string", None)
    if words is not None:
        names = tuple(str(words.word(i)) for i in range(words.num_words()))
        spans = [(at, at + len(name), i) for i, name in enumerate(names) for at in np.ravel(words.string_position(i))]
        scores = Scores(np.empty(0), names, len(spans) == len(names), words.raw_string(), np.array(spans))
    elif hasattr(source.domain_mapper, "feature_values"):
        mapper = source.domain_mapper
        # lime renames a categorical column to "name=value".
        pairs = zip(mapper.feature_names, mapper.feature_values, strict=True)
        scores = Scores(np.empty(0), tuple(str(n).split("=")[0] if value == "True" else str(n) for n, value in pairs))
    else:
        raise TypeError("Only lime's text and tabular explanations can be read. Pass the weights as an array.")
    values = np.full(len(scores.names or ()), np.nan)
    for feature, weight in source.local_exp[label]:
        values[feature] = weight
    return replace(scores, values=values)


def _from_shap(source: Any, label: Any) -> Scores:
    values, data, names = source.values, source.data, source.feature_names
    if data is None:
        has_rows = values.ndim == 3 or (values.ndim == 2 and (len(values) == 1 or np.ndim(source.base_values) != 1))
        if values.ndim == 2 and not has_rows:
            return Scores(_from_array(values, label, asked=False))
    else:
        has_rows = isinstance(data, pd.DataFrame) or np.ndim(next(iter(data))) > 0
    if has_rows:
        if len(values) != 1:
            raise ValueError(f"The shap explanation holds {len(values)} inputs. Pick one, as in explanation[0].")
        values, data = values[0], None if data is None else np.asarray(data, dtype=object)[0]
        names = names[0] if names is not None and np.ndim(names[0]) else names
    values = _numbers(values, ndim=None)
    if values.ndim == 2:
        values = values[:, 0 if values.shape[1] == 1 else _column(label, source.output_names, values.shape[1])]
    names = None if names is None else tuple(map(str, names))
    tokens = [] if data is None else list(data)
    if (
        tokens
        and all(isinstance(t, str) for t in tokens)
        and names in (None, tuple(t.strip() for t in tokens), tuple(tokens))
    ):
        lengths = np.array([len(token) for token in tokens])
        starts = lengths.cumsum() - [len(token.lstrip()) for token in tokens]
        names = tuple(token.strip() for token in tokens)
        return Scores.of_words(values, names, "".join(tokens), np.c_[starts, starts + [len(name) for name in names]])
    return Scores(values, names)
