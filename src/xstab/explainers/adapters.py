"""Drive the real lime and shap packages, reproducibly. An adapter holds settings only, so it pickles."""

import re
import threading
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from xstab._checks import one_of, require
from xstab.explainers.design import Budgeted, check_budget
from xstab.explainers.foreign import onto
from xstab.explainers.game import Game
from xstab.explainers.lime import Lime
from xstab.explainers.lime_tables import CodedTable
from xstab.features import Columns, Words
from xstab.features.words import Splitter
from xstab.metrics.scores import read

_global_generator = threading.RLock()


class Adapter(ABC):
    """A peer package's explainer, as a function from a game and a generator to scores."""

    def __init__(self, n_samples: int | None, options: dict[str, Any], allowed: set[str]) -> None:
        self.n_samples, self.options = Budgeted(n_samples).n_samples, options
        if unknown := sorted(options.keys() - allowed):
            raise TypeError(f"{type(self).__name__} got the options {unknown}; it takes {sorted(allowed)}.")

    def budget(self, n_features: int) -> int:
        """`n_samples`, or a default that grows with the number of features."""
        return Budgeted(self.n_samples).budget(n_features)

    @abstractmethod
    def scores(self, game: Game, rng: np.random.Generator) -> np.ndarray: ...

    def __repr__(self) -> str:
        given = (f"{name}={value!r}" for name, value in self._settings().items() if value is not None)
        return f"{type(self).__name__}({', '.join(given)})"

    def _settings(self) -> dict[str, Any]:
        return {"n_samples": self.n_samples, **self.options}


class LimeAdapter(Adapter):
    """Runs the lime package's text or tabular explainer.

    Unlike lime's defaults, all features are kept (``feature_selection="none"``), and a text is cut into
    xstab's words, each position a feature of its own (``bow=False``). With ``bow=True``, a repeated word's
    weight is divided evenly among its positions. For a table, the background is lime's training data.

    Parameters
    ----------
    n_samples : int, optional
        lime's ``num_samples``.
    **lime_options
        Arguments of lime's explainer or of its ``explain_instance``.
    """

    _FOR_CALL = frozenset({"num_features", "distance_metric", "model_regressor"})
    _FOR_BOTH = frozenset({"kernel_width", "kernel", "feature_selection"})
    _FOR_TEXT = frozenset({"bow", "mask_string", "split_expression", "char_level"})
    _FOR_TABLES = frozenset(
        {
            "discretize_continuous",
            "discretizer",
            "sample_around_instance",
            "categorical_features",
            "training_labels",
        }
    )

    def __init__(self, n_samples: int | None = None, **lime_options: Any) -> None:
        super().__init__(
            n_samples, lime_options, {*self._FOR_CALL, *self._FOR_BOTH, *self._FOR_TEXT, *self._FOR_TABLES}
        )

    @property
    def split(self) -> Splitter | None:
        """The words that the options ask for, if they do."""
        return (
            r"\S"
            if self.options.get("char_level")
            else self._lime_words
            if "split_expression" in self.options
            else None
        )

    def scores(self, game: Game, rng: np.random.Generator) -> np.ndarray:
        features, d = game.features, game.n_features
        if misplaced := sorted(
            self.options.keys() & (self._FOR_TABLES if isinstance(features, Words) else self._FOR_TEXT)
        ):
            raise TypeError(f"The lime options {misplaced} are not for this kind of input. Leave them out.")
        Lime(self.n_samples).check(d)
        settings = {
            "feature_selection": "auto" if "num_features" in self.options else "none",
            "random_state": int(rng.integers(2**32)),
            **{name: value for name, value in self.options.items() if name not in self._FOR_CALL},
        }
        call = {name: value for name, value in self.options.items() if name in self._FOR_CALL}
        call |= {"labels": (game.label,), "num_samples": self.budget(d)}
        # lime's discretiser and a user's regressor may draw from the global generator.
        with _seeded(rng):
            if isinstance(features, Words):
                return _lime_text(game, features, settings, call)
            return _lime_table(game, features, settings, call)

    def _lime_words(self, text: str) -> list[str]:
        expression = self.options["split_expression"]
        return expression(text) if callable(expression) else re.split(expression, text)


def _lime_text(game: Game, words: Words, settings: dict[str, Any], call: dict[str, Any]) -> np.ndarray:
    settings = {"bow": False, "mask_string": words.mask or "", **settings}
    settings |= {"split_expression": lambda _: list(words.names), "char_level": False}
    result = (
        require("lime.lime_text", "lime")
        .LimeTextExplainer(**settings)
        .explain_instance(words.x, game.predictor, **call)
    )
    return onto(words, result, game.label)


def _lime_table(game: Game, row: Columns, settings: dict[str, Any], call: dict[str, Any]) -> np.ndarray:
    game.require_background()
    coded = CodedTable(row, settings.pop("categorical_features", None) or ())
    explainer = require("lime.lime_tabular", "lime").LimeTabularExplainer(
        coded.codes[:-1],
        feature_names=list(map(str, range(game.n_features))),
        categorical_features=coded.categorical,
        **settings,
    )
    result = explainer.explain_instance(coded.codes[-1], lambda codes: game.predictor(coded.decode(codes)), **call)
    return read(result, game.label, asked=True).values


class ShapAdapter(Adapter):
    """Runs one of the shap package's explainers on xstab's features.

    shap sees the mask as its input and the probability of one class as the output, so it works on any text
    or table, and a removed column is averaged over the whole background. Feature selection is off
    (``l1_reg=False``) unless asked for.

    Parameters
    ----------
    algorithm : {"kernel", "sampling", "permutation", "partition"}
        "partition" gives Owen values, not Shapley values, on a balanced tree over neighbouring features.
    n_samples : int, optional
        The most masks that shap may evaluate.
    **shap_options
        ``l1_reg`` and ``link`` for "kernel", ``min_samples_per_feature`` for "sampling", ``fixed_context``
        for "partition".
    """

    def __init__(self, algorithm: str = "kernel", n_samples: int | None = None, **shap_options: Any) -> None:
        allowed = {
            "kernel": {"l1_reg", "link"},
            "sampling": {"min_samples_per_feature"},
            "permutation": set(),
            "partition": {"fixed_context"},
        }
        self.algorithm = one_of("algorithm", algorithm, allowed)
        super().__init__(n_samples, shap_options, allowed[algorithm])

    def minimum(self, n_features: int) -> int:
        """The least `n_samples` at which shap's answer is determined."""
        d = n_features
        return {
            "kernel": min(4 * d, 2**d),
            "sampling": 4 * d + 2,
            "permutation": 2 * d + 1,
            "partition": 2 * d,
        }[self.algorithm]

    def budget(self, n_features: int) -> int:
        """`n_samples`, or a default that grows with the number of features."""
        return self.n_samples or max(super().budget(n_features), self.minimum(n_features))

    def scores(self, game: Game, rng: np.random.Generator) -> np.ndarray:
        shap, d, budget = require("shap", "shap"), game.n_features, self.budget(game.n_features)
        check_budget(self, d, budget, self.minimum(d))
        nothing, everything = np.zeros((1, d)), np.ones((1, d))

        def value(masks: np.ndarray) -> np.ndarray:
            return game(masks > 0.5)

        if d == 1:  # shap's maskers fail on one feature.
            return value(everything) - value(nothing)
        options = dict(self.options)
        with _seeded(rng):
            if self.algorithm == "kernel":
                explainer = shap.KernelExplainer(value, nothing, link=options.pop("link", "identity"))
                values = explainer.shap_values(
                    everything, nsamples=budget - 2, silent=True, **{"l1_reg": False, **options}
                )
            elif self.algorithm == "sampling":
                explainer = shap.SamplingExplainer(value, nothing)
                values = explainer.shap_values(everything, nsamples=(budget - 2) // 2, silent=True, **options)
            elif self.algorithm == "permutation":
                values = shap.PermutationExplainer(value, nothing)(everything, max_evals=budget, silent=True).values
            else:
                masker = shap.maskers.Partition(nothing, clustering=_neighbour_tree(d))
                values = shap.PartitionExplainer(value, masker)(
                    everything, max_evals=budget, silent=True, **options
                ).values
        return np.asarray(values, float).reshape(d)

    def _settings(self) -> dict[str, Any]:
        return {"algorithm": self.algorithm, **super()._settings()}


def _neighbour_tree(n_features: int) -> np.ndarray:
    """A scipy linkage matrix that halves the features, then each half, and so on."""
    merges: list[tuple[int, int, int, int]] = []

    def node(start: int, end: int) -> int:
        if end - start == 1:
            return start
        middle = (start + end) // 2
        merges.append((node(start, middle), node(middle, end), end - start, end - start))
        return n_features + len(merges) - 1

    node(0, n_features)
    return np.array(merges, float)


@contextmanager
def _seeded(rng: np.random.Generator) -> Iterator[None]:
    """Seed NumPy's global generator, the only one that shap knows, and put it back afterwards."""
    with _global_generator:
        state = np.random.get_state()
        np.random.seed(rng.integers(2**32))
        try:
            yield
        finally:
            np.random.set_state(state)
