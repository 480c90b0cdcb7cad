"""The shap package as an explainer. But for "tree", its algorithms see the mask as their input."""

from collections.abc import Callable, Mapping, Sequence
from types import ModuleType
from typing import NamedTuple, TypeAlias

import numpy as np
import pandas as pd
from scipy import special

from xstab._utils.checks import one_of, require, whole_number
from xstab.explainers.adapters.base import MASKER_ROWS, Adapter, rows_by_weight, seeded
from xstab.explainers.design import check_budget, root_condition, with_exact_ties
from xstab.explainers.protocol import Estimate
from xstab.features import Features
from xstab.game import Game
from xstab.metrics.scores import LOG_ODDS

Options: TypeAlias = Mapping[str, object]

_TREE = "tree"
_TREE_OPTIONS = {"model_output": ("raw", "probability")}
# Fewer rows have no correlations to cluster the columns by.
_FEWEST_CLUSTERED_ROWS = 3
# In what the sampling explainer sees, a kept feature has this code, and a removed one its background row.
_KEPT = -1


class ShapAdapter(Adapter):
    """Runs one of the shap package's explainers on xstab's features, with shap's defaults.

    "tree" is shap's `TreeExplainer`, on a bare model or the last step of a pipeline. As in shap, it takes 100 rows of
    the background, and without one the values are path-dependent. Encoded columns are summed back to yours, and the
    scores speak for the explained class. For exact values, use `TreeShap`.

    The other algorithms work on any model and input. As in shap, "kernel" scores ten features and gives the others 0,
    unless you pass ``l1_reg=False``.

    Parameters
    ----------
    algorithm : {"kernel", "sampling", "permutation", "partition", "tree"}
        "partition" gives Owen values, not Shapley values, on shap's clustering of the words or columns.
    n_samples : int, optional
        The most masks that shap may evaluate. "tree" evaluates none.
    **shap_options
        ``l1_reg`` and ``link`` for "kernel", ``min_samples_per_feature`` for "sampling", ``fixed_context``
        for "partition". For "tree", ``model_output`` is "raw" (log-odds for boosting; the default) or "probability".

    Examples
    --------
    >>> ShapAdapter("tree", model_output="raw")
    ShapAdapter(algorithm='tree', model_output='raw')
    """

    def __init__(self, algorithm: str = "kernel", n_samples: int | None = None, **shap_options: object) -> None:
        self.algorithm = one_of("algorithm", algorithm, [*_ALGORITHMS, _TREE])
        super().__init__(n_samples, shap_options, _TREE_OPTIONS if self.reads_estimator else self._method.options)
        self.averages_background = algorithm == "kernel"  # The others draw rows themselves.
        whole_number("min_samples_per_feature", shap_options.get("min_samples_per_feature", 2), 2)
        if self.reads_estimator and n_samples is not None:
            raise ValueError('ShapAdapter("tree") draws no samples. Leave n_samples out.')

    @property
    def reads_estimator(self) -> bool:
        """Whether it reads the fitted model instead of asking it, so that output noise cannot reach it."""
        return self.algorithm == _TREE

    def budget(self, n_features: int) -> float:
        """`n_samples`, or else shap's default, raised to the least that shap can work with. It is NaN for "tree"."""
        if self.reads_estimator:
            return np.nan
        return self.n_samples or max(self._method.default(n_features), self._method.minimum(n_features))

    def cost(self, features: Features) -> float:
        """The most queries that one explanation makes."""
        if self.reads_estimator:
            return 0
        if self.averages_background:
            return super().cost(features)
        n_masks = self.budget(len(features.names))
        if self.algorithm == "sampling":  # Each mask takes one row, but for the empty one.
            return n_masks - 1 + features.rows_per_mask
        return n_masks * min(features.rows_per_mask, MASKER_ROWS)

    def validate(self, n_features: int) -> None:
        """Refuse a budget that does not suit this many features."""
        if not self.reads_estimator:
            check_budget(self, n_features, int(self.budget(n_features)), self._method.minimum(n_features))

    def is_seedless(self, game: Game) -> bool:
        """Whether every seed is known to give the same scores."""
        return self.reads_estimator

    def explain(self, game: Game, rng: np.random.Generator) -> Estimate:
        """One score for each of the game's features."""
        return self.explain_many([game], [rng])[0]

    def explain_many(self, games: Sequence[Game], rngs: Sequence[np.random.Generator]) -> list[Estimate]:
        """What `explain` gives for each game. "tree" takes the games of one model and background in one call."""
        if self.reads_estimator:
            from xstab.explainers.adapters.shap_trees import explain_trees  # It loads much of scikit-learn.

            return explain_trees(games, self.options)
        return [self._explain_by_masks(game, rng) for game, rng in zip(games, rngs, strict=True)]

    def _explain_by_masks(self, game: Game, rng: np.random.Generator) -> Estimate:
        shap = require("shap", "shap")
        d = game.n_features
        self.validate(d)
        game.require_background()
        in_log_odds = self.options.get("link") == "logit"
        value = _Value(game, in_log_odds)
        run = _kernel if d == 1 else self._method.run  # shap's maskers fail on one feature.
        with seeded(rng):
            scores = np.asarray(run(shap, value, int(self.budget(d)), self.options), float).reshape(d)
        if not np.isfinite(scores).all():
            raise ValueError(f"shap returned NaN or infinity for {self!r}. Raise n_samples, or leave the options out.")
        estimate = Estimate.without_errors(with_exact_ties(scores, value.largest))
        if in_log_odds:
            return estimate._replace(scale=LOG_ODDS, baseline=float(special.logit(value.baseline)))
        return estimate._replace(baseline=value.baseline)

    @property
    def _method(self) -> "_Algorithm":
        return _ALGORITHMS[self.algorithm]

    def _settings(self) -> dict[str, object]:
        return {"algorithm": self.algorithm, **super()._settings()}


class _Value:
    """The game as the model that shap explains. It notes the baseline, and the size of the values."""

    def __init__(self, game: Game, in_log_odds: bool) -> None:
        self.game = game
        self.largest = 0.0
        self.baseline = np.nan
        self._in_log_odds = in_log_odds

    def __call__(self, kept: np.ndarray, rows: np.ndarray | None = None) -> np.ndarray:
        masks = kept.astype(bool)
        values = self.game(masks, rows)
        self.largest = max(self.largest, np.abs(values).max(initial=0))
        if self._in_log_odds and ((values <= 0) | (values >= 1)).any():
            raise ValueError('link="logit" needs probabilities strictly between 0 and 1. Leave the option out.')
        empty = ~masks.any(axis=1)
        if np.isnan(self.baseline) and empty.any():
            self.baseline = float(values[empty].mean())
        return values

    def keep_masker_rows(self, shap: ModuleType) -> None:
        """Cut the background to the rows that shap's maskers would keep of it."""
        features = self.game.features
        if features.rows_per_mask > MASKER_ROWS:
            rows = shap.utils.sample(np.arange(features.rows_per_mask), MASKER_ROWS)
            self.game = Game(self.game.predictor, features.with_rows(rows), self.game.label)


def _kernel(shap: ModuleType, value: _Value, budget: int, options: Options) -> np.ndarray:
    d = value.game.n_features
    explainer = shap.KernelExplainer(value, np.zeros((1, d)), link=options.get("link", "identity"))
    selection = {"l1_reg": options["l1_reg"]} if "l1_reg" in options else {}
    # The whole input and the empty one come on top of shap's samples.
    scores = explainer.shap_values(np.ones((1, d)), nsamples=budget - 2, silent=True, **selection)
    # shap solves a singular system without a word. The scores' sum is one more equation.
    if d > 1 and np.isinf(root_condition(explainer.maskMatrix.T @ explainer.maskMatrix + 1)):
        raise ValueError(f"The {budget} masks that shap drew cannot tell all features apart. Raise n_samples.")
    return scores


def _sampling(shap: ModuleType, value: _Value, budget: int, options: Options) -> np.ndarray:
    """shap draws one background row for each sample, so it gets the rows' numbers to draw from."""
    d = value.game.n_features

    def against_row(codes: np.ndarray) -> np.ndarray:
        return value(codes == _KEPT, codes.max(axis=1).clip(min=0).astype(int))

    rows = rows_by_weight(value.game.features)
    explainer = shap.SamplingExplainer(against_row, np.outer(rows, np.ones(d)))
    # Each of its samples is two masks.
    return explainer.shap_values(np.full((1, d), _KEPT), nsamples=(budget - 2) // 2, silent=True, **options)


def _permutation(shap: ModuleType, value: _Value, budget: int, options: Options) -> np.ndarray:
    d = value.game.n_features
    value.keep_masker_rows(shap)
    # Without a seed, this explainer reseeds the global generator from the operating system.
    explainer = shap.PermutationExplainer(value, np.zeros((1, d)), seed=np.random.randint(2**31))
    return explainer(np.ones((1, d)), max_evals=budget, silent=True).values


def _partition(shap: ModuleType, value: _Value, budget: int, options: Options) -> np.ndarray:
    d = value.game.n_features
    value.keep_masker_rows(shap)
    masker = shap.maskers.Partition(np.zeros((1, d)), clustering=_clustering(shap, value.game.features))
    # It evaluates masks in pairs, and would overrun an odd budget.
    even_budget = budget - budget % 2
    return shap.PartitionExplainer(value, masker)(np.ones((1, d)), max_evals=even_budget, silent=True, **options).values


def _clustering(shap: ModuleType, features: Features) -> np.ndarray:
    """shap's tree over a text's words or a table's columns. It has none for other features, which are halved."""
    d = len(features.names)
    if features.text is not None and features.spans is not None:
        # shap's tokens reach to the next one's start.
        starts = features.spans[:, 0].tolist()
        offsets = list(zip(starts, [*starts[1:], len(features.text)], strict=True))

        def tokenizer(text: str, return_offsets_mapping: bool = True) -> dict[str, object]:
            found = offsets if text else []
            return {"input_ids": list(range(len(found))), "offset_mapping": found}

        masker = shap.maskers.Text(tokenizer, mask_token=0)
        return masker.clustering(features.text)
    background = features.background
    if background is not None and background.shape[1] == d and features.rows_per_mask >= _FEWEST_CLUSTERED_ROWS:
        table = pd.DataFrame(background).infer_objects()
        numbers = [column if column.dtype.kind in "biuf" else pd.factorize(column)[0] for _, column in table.items()]
        return shap.maskers.Partition(np.column_stack(numbers).astype(float)).clustering
    return _halving_tree(d)


def _halving_tree(n_features: int) -> np.ndarray:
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


class _Algorithm(NamedTuple):
    run: Callable[[ModuleType, _Value, int, Options], np.ndarray]
    #: For a number of features: the masks that shap evaluates by default, and the least that determine its answer.
    default: Callable[[int], int]
    minimum: Callable[[int], int]
    #: Each option's valid values, or None for any.
    options: Mapping[str, tuple[object, ...] | None]


_ALGORITHMS = {
    # Masks come in complementary pairs, so fewer than 4 a feature often leave the system singular.
    "kernel": _Algorithm(
        _kernel, lambda d: 2 * d + 2048 + 2, lambda d: min(4 * d, 2**d), {"l1_reg": None, "link": ("identity", "logit")}
    ),
    "sampling": _Algorithm(_sampling, lambda d: 2 * 2000 + 2, lambda d: 4 * d + 2, {"min_samples_per_feature": None}),
    "permutation": _Algorithm(_permutation, lambda d: 500, lambda d: 2 * d + 1, {}),
    "partition": _Algorithm(_partition, lambda d: 500, lambda d: 2 * d, {"fixed_context": (None, 0, 1)}),
}
