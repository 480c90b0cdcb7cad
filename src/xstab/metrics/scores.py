"""One score a feature: the form into which an explanation of any make is read."""

from dataclasses import dataclass
from typing import Any

import numpy as np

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

    @property
    def repeats(self) -> bool:
        """Whether a name is listed more than once."""
        return self.names is not None and len(set(self.names)) < len(self.names)


def as_numbers(source: Any, ndim: int | None = 1) -> np.ndarray:
    try:
        values = np.asarray(_plain(source), dtype=float)
    except (TypeError, ValueError, RuntimeError) as error:
        raise unreadable(source) from error
    if np.isinf(values).any() or np.isnan(values).all() or not values.ndim or (ndim and values.ndim != ndim):
        raise ValueError("An explanation needs one finite number a feature; this one is empty, nested or not finite.")
    return values


def unreadable(source: Any) -> TypeError:
    return TypeError(
        f"Cannot read a {type(source).__name__} as an explanation. Pass an xstab, lime or shap explanation, an "
        "array, a tensor, a Series, a dict or (word, weight) pairs. Of captum's (attributions, delta), pass the first."
    )


def _plain(source: Any) -> Any:
    if isinstance(source, list | tuple):
        return [item if isinstance(item, float) else _plain(item) for item in source]
    if isinstance(source, np.ma.MaskedArray):
        return np.ma.filled(source.astype(float), np.nan)
    return source.detach().cpu().double().numpy() if is_from(source, "torch") else source
