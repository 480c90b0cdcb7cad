"""The lime package as an explainer."""

import numpy as np

from xstab.explainers.adapters.base import Adapter, seeded
from xstab.explainers.adapters.lime import images, tables, texts
from xstab.explainers.design import with_exact_ties
from xstab.explainers.lime import Lime
from xstab.explainers.protocol import Estimate
from xstab.features import Features, Splitter
from xstab.game import Game

_FLAG = (True, False)
# Each option's valid values, or None for any.
_FOR_CALL = {"num_features": None, "distance_metric": None, "model_regressor": None}
_FOR_ALL = {
    "kernel_width": None,
    "kernel": None,
    "feature_selection": ("none", "auto", "forward_selection", "highest_weights", "lasso_path"),
}
_FOR_TEXTS = {"bow": _FLAG, "mask_string": None, "split_expression": None, "char_level": _FLAG}
_FOR_TABLES = {
    "discretize_continuous": _FLAG,
    "discretizer": None,
    "sample_around_instance": _FLAG,
    "categorical_features": None,
    "training_labels": None,
}


class LimeAdapter(Adapter):
    """Runs the lime package's text, tabular or image explainer.

    Unlike lime's defaults, all features are kept (``feature_selection="none"``), and a text is cut into
    xstab's words, each position a feature of its own (``bow=False``). With ``bow=True``, a repeated word's
    weight is divided evenly among its positions. For a table, the background is lime's training data. An image is
    cut into xstab's segments. On any other input, such as a pair, lime's text explainer removes xstab's features.

    Parameters
    ----------
    n_samples : int, optional
        lime's ``num_samples``.
    **lime_options
        Arguments of lime's explainer or of its ``explain_instance``.

    Examples
    --------
    >>> LimeAdapter(500, kernel_width=10)
    LimeAdapter(n_samples=500, kernel_width=10)
    """

    def __init__(self, n_samples: int | None = None, **lime_options: object) -> None:
        super().__init__(n_samples, lime_options, _FOR_CALL | _FOR_ALL | _FOR_TEXTS | _FOR_TABLES)

    @property
    def split(self) -> Splitter | None:
        """The words that the options ask for, if they do."""
        return texts.splitter(self.options)

    def cost(self, features: Features) -> float:
        """The most queries that one explanation makes. lime averages over no background."""
        return self.budget(len(features.names))

    def validate(self, n_features: int) -> None:
        """Refuse a budget that does not suit this many features."""
        Lime(self.n_samples).validate(n_features)

    def explain(self, game: Game, rng: np.random.Generator) -> Estimate:
        """One score for each of the game's features."""
        if game.features.columns_of is not None:
            run, suitable = tables.explain, _FOR_TABLES
        elif game.features.text is not None and isinstance(game.features.x, str):
            run, suitable = texts.explain, _FOR_TEXTS
        elif game.features.owners is not None and game.features.owners.ndim == 2:
            run, suitable = images.explain, {}
        else:
            run, suitable = texts.explain_masks, {}
        if misplaced := sorted(self.options.keys() - (_FOR_CALL | _FOR_ALL | suitable).keys()):
            raise TypeError(f"The lime options {misplaced} are not for this kind of input. Leave them out.")
        Lime(self.n_samples).check(game.n_features)

        settings = {
            "feature_selection": "auto" if "num_features" in self.options else "none",
            "random_state": int(rng.integers(2**32)),
            **{name: value for name, value in self.options.items() if name not in _FOR_CALL},
        }
        call = {name: value for name, value in self.options.items() if name in _FOR_CALL}
        call["num_samples"] = self.budget(game.n_features)
        # lime's discretiser and a user's regressor may draw from the global generator.
        with seeded(rng):
            scores, output, scale = run(game, settings, call)
        return Estimate.without_errors(with_exact_ties(scores, abs(output)))._replace(scale=scale)
