"""What the adapters share. An adapter holds settings only, so it pickles."""

import threading
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager

import numpy as np

from xstab._utils.checks import one_of
from xstab.explainers.design import Budgeted
from xstab.explainers.protocol import Explainer
from xstab.game import Game

_global_generator = threading.RLock()


class Adapter(Explainer):
    """A peer package's explainer.

    `allowed` has each option's valid values, or None for any. The packages meet a wrong one with an obscure error,
    or with none.
    """

    follows_game = True

    def __init__(
        self, n_samples: int | None, options: dict[str, object], allowed: Mapping[str, Collection[object] | None]
    ) -> None:
        self.n_samples = Budgeted(n_samples).n_samples
        self.options = options
        if unknown := sorted(options.keys() - allowed.keys()):
            raise TypeError(f"{type(self).__name__} got the options {unknown}; it takes {sorted(allowed)}.")
        for name, value in options.items():
            if (choices := allowed[name]) is not None:
                one_of(name, value, choices)

    @property
    def name(self) -> str:
        return repr(self)

    def budget(self, n_features: int) -> int:
        """`n_samples`, or a default that grows with the number of features."""
        return Budgeted(self.n_samples).budget(n_features)

    def scores(self, game: Game, rng: np.random.Generator) -> np.ndarray:
        """The values of `explain`, without their scale."""
        return self.explain(game, rng).values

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
