"""Drive the real lime and shap packages, reproducibly. An adapter holds settings only, so it pickles."""

import re
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np

from xstab._checks import one_of, require, whole_number
from xstab.explainers.design import Budgeted, check_budget, root_condition, with_exact_ties
from xstab.explainers.foreign import scores_for
from xstab.explainers.lime import Lime
from xstab.explainers.lime_tables import CodedTable
from xstab.explainers.protocol import Estimate, Explainer
from xstab.features import Columns, Words
from xstab.features.words import Splitter
from xstab.game import Game
from xstab.metrics.classes import Class
from xstab.metrics.peers import from_lime

_global_generator = threading.RLock()
# The packages meet a wrong value for these with an obscure error, or with none.
_CHOICES: dict[str, tuple[Any, ...]] = {
    "feature_selection": ("none", "auto", "forward_selection", "highest_weights", "lasso_path"),
    "link": ("identity", "logit"),
    "fixed_context": (None, 0, 1),
    **dict.fromkeys(("bow", "char_level", "discretize_continuous", "sample_around_instance"), (True, False)),
}


class Adapter(Explainer, ABC):
    """A peer package's explainer, as a function from a game and a generator to scores."""

    follows_game = True

    def __init__(self, n_samples: int | None, options: dict[str, Any], allowed: set[str]) -> None:
        self.n_samples, self.options = Budgeted(n_samples).n_samples, options
        if unknown := sorted(options.keys() - allowed):
            raise TypeError(f"{type(self).__name__} got the options {unknown}; it takes {sorted(allowed)}.")
        for name in options.keys() & _CHOICES.keys():
            one_of(name, options[name], _CHOICES[name])

    def budget(self, n_features: int) -> int:
        """`n_samples`, or a default that grows with the number of features."""
        return Budgeted(self.n_samples).budget(n_features)

    @abstractmethod
    def scores(self, game: Game, rng: np.random.Generator) -> np.ndarray: ...

    def explain(self, game: Game, rng: np.random.Generator) -> Estimate:
        return Estimate.without_errors(self.scores(game, rng))

    @property
    def name(self) -> str:
        return repr(self)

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
        if self.options.get("char_level"):
            return r"\S"
        expression = self.options.get("split_expression")
        return expression if expression is None or callable(expression) else _Separators(expression)

    def scores(self, game: Game, rng: np.random.Generator) -> np.ndarray:
        features, d = game.features, game.n_features
        if misplaced := sorted(
            self.options.keys() & (self._FOR_TABLES if isinstance(features, Words) else self._FOR_TEXT)
        ):
            raise TypeError(f"The lime options {misplaced} are not for this kind of input. Leave them out.")
        if isinstance(features, Words):
            self._check_words(features)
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
                result = _lime_text(game, features, settings, call)
                scores = scores_for(game, result)
            else:
                result = _lime_table(game, features, settings, call)
                scores = from_lime(result)[Class(game.label)].values
        return with_exact_ties(scores, abs(result.predict_proba[game.label]))

    def _check_words(self, words: Words) -> None:
        if self.split is not None and words.split != self.split:
            raise ValueError(
                "split_expression or char_level asks for other words than split= or another explainer does. "
                "Give the words once, as split=."
            )
        if self.options.get("bow") and (words.mask or self.options.get("mask_string")):
            raise ValueError("With bow=True, lime deletes words and ignores a mask. Leave one of the two out.")


@dataclass(frozen=True)
class _Separators:
    """lime's split_expression, which matches what stands between the words."""

    expression: str

    def __call__(self, text: str) -> list[tuple[int, int]]:
        edges = [0, *(edge for match in re.finditer(self.expression, text) for edge in match.span()), len(text)]
        return list(zip(edges[::2], edges[1::2], strict=True))


def _lime_text(game: Game, words: Words, settings: dict[str, Any], call: dict[str, Any]) -> Any:
    lime_text = require("lime.lime_text", "lime")
    settings = {"bow": False, "mask_string": words.mask or "", **settings}
    settings |= {"split_expression": lambda _: list(words.names), "char_level": False}
    # lime finds each word by searching for it, and so may take an equal piece of text that is no word.
    found = lime_text.IndexedString(words.x, settings["split_expression"], bow=False)
    if not np.array_equal(found.string_start[found.positions], words.spans[:, 0]):
        raise ValueError("lime cannot place these words, as some also occur between them. Change split=, or use Lime.")
    return lime_text.LimeTextExplainer(**settings).explain_instance(words.x, game.predictor, **call)


def _lime_table(game: Game, row: Columns, settings: dict[str, Any], call: dict[str, Any]) -> Any:
    game.require_background()
    coded = CodedTable(row, settings.pop("categorical_features", None))
    explainer = require("lime.lime_tabular", "lime").LimeTabularExplainer(
        coded.codes[:-1], categorical_features=coded.categorical, **settings
    )
    return explainer.explain_instance(coded.codes[-1], lambda codes: game.predictor(coded.decode(codes)), **call)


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
        whole_number("min_samples_per_feature", shap_options.get("min_samples_per_feature", 2), 2)

    def minimum(self, n_features: int) -> int:
        """The least `n_samples` at which shap's answer is determined, or for "partition" can reach every feature."""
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
        largest = 0.0

        def value(masks: np.ndarray) -> np.ndarray:
            nonlocal largest
            values = game(masks > 0.5)
            largest = max(largest, np.abs(values).max(initial=0))
            if self.options.get("link") == "logit" and ((values <= 0) | (values >= 1)).any():
                raise ValueError('link="logit" needs probabilities strictly between 0 and 1. Leave the option out.')
            return values

        with _seeded(rng):
            scores = np.asarray(self._run(shap, value, d, budget), float).reshape(d)
        if not np.isfinite(scores).all():
            raise ValueError(f"shap returned NaN or infinity for {self!r}. Raise n_samples, or leave the options out.")
        return with_exact_ties(scores, largest)

    def _run(self, shap: Any, value: Callable[[np.ndarray], np.ndarray], d: int, budget: int) -> Any:
        nothing, everything, options = np.zeros((1, d)), np.ones((1, d)), dict(self.options)
        if self.algorithm == "kernel" or d == 1:  # shap's maskers fail on one feature.
            explainer = shap.KernelExplainer(value, nothing, link=options.pop("link", "identity"))
            scores = explainer.shap_values(
                everything, nsamples=budget - 2, silent=True, l1_reg=options.get("l1_reg", False)
            )
            # shap solves a singular system without a word. The scores' sum is one more equation.
            if d > 1 and np.isinf(root_condition(explainer.maskMatrix.T @ explainer.maskMatrix + 1)):
                raise ValueError(f"The {budget} masks that shap drew cannot tell all features apart. Raise n_samples.")
            return scores
        if self.algorithm == "sampling":
            explainer = shap.SamplingExplainer(value, nothing)
            return explainer.shap_values(everything, nsamples=(budget - 2) // 2, silent=True, **options)
        if self.algorithm == "permutation":
            # Without a seed, this explainer reseeds the global generator from the operating system.
            explainer = shap.PermutationExplainer(value, nothing, seed=np.random.randint(2**31))
            return explainer(everything, max_evals=budget, silent=True).values
        explainer = shap.PartitionExplainer(value, shap.maskers.Partition(nothing, clustering=_neighbour_tree(d)))
        # It evaluates masks in pairs, and would overrun an odd budget.
        return explainer(everything, max_evals=budget - budget % 2, silent=True, **options).values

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
