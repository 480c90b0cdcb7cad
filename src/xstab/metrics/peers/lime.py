"""lime's text, tabular and image explanations."""

import re
from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from xstab.features.image import segment_names
from xstab.metrics.scores import ROUNDING, SLOPES, UNSTATED, Class, PeerObject, Scores, unreadable

# lime renames a categorical column to "name=code" or "name=category", and either part may hold a "=".
_CATEGORY = re.compile(r"(.*[^<>!=])=-?\d+|(.*?[^<>!=])=.*", re.DOTALL)
# What lime shows as the value of such a column.
_IN_CATEGORY = "True"


def read(source: PeerObject) -> dict[Class, Scores]:
    if hasattr(source, "segments"):
        return _of_image(source)
    mapper: PeerObject = getattr(source, "domain_mapper", None)
    if hasattr(mapper, "indexed_string"):
        layout = _words(mapper.indexed_string)
    elif hasattr(mapper, "feature_values"):
        layout = replace(_columns(mapper), scale=scale_of(source))
    else:
        raise unreadable(source)

    def scores(column: int) -> Scores:
        return replace(layout, values=spread_out(source.local_exp[column], layout.n_features))

    if source.mode == "regression":
        return {UNSTATED: scores(1)}  # lime stores the negated weights under 0.
    # Without class_names, lime names each class by its column.
    names = {j: name for j, name in enumerate(source.class_names) if str(name) != str(j)}
    classes = [Class.of(j, names.get(j)) for j in range(len(source.predict_proba))]
    # lime explains class 1 unless it is told otherwise, so only another single class was surely the user's choice.
    is_chosen = len(source.local_exp) == 1 and 1 not in source.local_exp
    target = classes[next(iter(source.local_exp)) if is_chosen else np.argmax(source.predict_proba)]
    is_binary = len(classes) == 2 and abs(sum(source.predict_proba) - 1) < ROUNDING
    return {
        classes[j]: replace(scores(j), target=target, opposite=classes[1 - j] if is_binary else None)
        for j in sorted(source.local_exp)
    }


def spread_out(weights: Iterable[tuple[int, float]], n_features: int) -> np.ndarray:
    """lime's (feature, weight) pairs as an array, with NaN for a feature that it did not select."""
    values = np.full(n_features, np.nan)
    for feature, weight in weights:
        values[feature] = weight
    return values


def scale_of(source: PeerObject) -> str | None:
    """Without bins, a tabular explanation's weights for numbers are slopes."""
    mapper = source.domain_mapper
    has_numbers = any(str(value) != _IN_CATEGORY for value in mapper.feature_values)
    return SLOPES if mapper.discretized_feature_names is None and has_numbers else None


def _of_image(source: PeerObject) -> dict[Class, Scores]:
    """The segments get xstab's names, which say where they are, so only equal segments will match."""
    numbers = np.unique(source.segments)
    if not np.array_equal(numbers, np.arange(len(numbers))):
        raise ValueError(
            "lime scores segments rightly only if they are numbered 0, 1, 2 and so on. Explain again with "
            "segmentation_fn=xstab.features.Superpixels().segments_of, or with slic's start_label=0."
        )
    names = segment_names(source.segments)
    return {Class(int(j)): Scores(spread_out(source.local_exp[j], len(names)), names) for j in sorted(source.local_exp)}


def _words(words: PeerObject) -> Scores:
    text = words.raw_string()
    names = tuple(str(words.word(i)) for i in range(words.num_words()))
    # The offsets are floats in a text of one word.
    starts = [np.ravel(words.string_position(i)).astype(int) for i in range(len(names))]
    spans = [(start, start + len(name), i) for i, name in enumerate(names) for start in starts[i]]
    scores = Scores(np.full(len(names), np.nan), names, in_order=len(spans) == len(names))
    if any(text[start:end] != names[i] for start, end, i in spans):
        return scores  # A split_expression with a group doubles the separators, which shifts lime's offsets.
    return replace(scores, text=text, spans=np.array(spans))


def _columns(mapper: PeerObject) -> Scores:
    names = [str(name) for name in mapper.feature_names]
    for j, value in enumerate(mapper.feature_values):
        if value == _IN_CATEGORY and (match := _CATEGORY.fullmatch(names[j])):
            names[j] = match[1] or match[2]
    return Scores(np.full(len(names), np.nan), tuple(names))
