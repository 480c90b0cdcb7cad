"""What the adapters share. An adapter holds settings only, so it pickles."""

import threading
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager

import numpy as np

from xstab._utils.checks import one_of, whole_number
from xstab.explainers.protocol import Explainer
from xstab.features import Features

_global_generator = threading.RLock()
#: shap's tabular maskers keep this many background rows.
MASKER_ROWS = 100
# About this many rows stand for a weighted background, which resolves a weight to a tenth of a percent.
_REPEATED_ROWS = 1000


class Adapter(Explainer):
    """A peer package's explainer.

    `allowed` has each option's valid values, or None for any. The packages meet a wrong one with an obscure error,
    or with none.
    """

    is_linear = True

    def __init__(
        self, n_samples: int | None, options: dict[str, object], allowed: Mapping[str, Collection[object] | None]
    ) -> None:
        self.n_samples = None if n_samples is None else whole_number("n_samples", n_samples)
        self.options = options
        if unknown := sorted(options.keys() - allowed.keys()):
            raise TypeError(f"{type(self).__name__} got the options {unknown}; it takes {sorted(allowed)}.")
        for name, value in options.items():
            if (choices := allowed[name]) is not None:
                one_of(name, value, choices)

    @property
    def name(self) -> str:
        return repr(self)

    def fingerprint(self) -> object:
        return type(self).__name__, tuple(sorted(self._settings().items()))

    def __repr__(self) -> str:
        given = (f"{name}={value!r}" for name, value in self._settings().items() if value is not None)
        return f"{type(self).__name__}({', '.join(given)})"

    def _settings(self) -> dict[str, object]:
        return {"n_samples": self.n_samples, **self.options}


@contextmanager
def seeded(rng: np.random.Generator) -> Iterator[None]:
    """Seed NumPy's global generator, the only one that shap knows, and put it back afterwards."""
    with _global_generator:
        state = np.random.get_state()
        np.random.seed(rng.integers(2**32))
        try:
            yield
        finally:
            np.random.set_state(state)


def rows_by_weight(features: Features) -> np.ndarray:
    """The background's rows, each as often as it weighs, for a package that draws rows and takes no weights."""
    rows = np.arange(features.rows_per_mask)
    if features.row_weights is None:
        return rows
    return np.repeat(rows, np.ceil(features.row_weights * _REPEATED_ROWS).astype(int))
