"""How to regularise each family of models, in the words of its library."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from xstab.models.estimators import copies
from xstab.models.estimators.protocol import Estimator

#: Parameters, as ``set_params`` takes them.
Settings = dict[str, object]
_EVERY_CATEGORY = 64  # Splitting off one category at a time is steadier than searching their subsets.
#: From the mildest to the strongest. `columns` is the share that each split may use, and `rows` that of each tree.
_BOOSTING: dict[str, Settings] = {
    "slow, sampled": {"rounds": 300, "rate": 0.04, "columns": 0.3, "rows": 0.5},
    "depth 4, sampled": {"depth": 4, "rounds": 200, "rate": 0.03, "columns": 0.15, "rows": 0.5, "leaf_rows": 5},
    "depth 2, sampled": {"depth": 2, "rounds": 200, "rate": 0.04, "columns": 0.3, "rows": 0.5, "leaf_rows": 5},
    "stumps, sampled": {"depth": 1, "rounds": 400, "rate": 0.06, "rows": 0.5, "leaf_rows": 5},
    "stumps, smoothed": {"depth": 1, "rounds": 300, "rate": 0.06, "random_cuts": True},
}
#: Without any penalty, a nearly pure leaf can take a step of any size.
_EVERY_RUNG: Settings = {"l2": 1.0, "one_hot": _EVERY_CATEGORY}
#: Small trees, with leaves that stay finite where the previous model was sure and wrong.
_CORRECTION: Settings = {"depth": 3, "rounds": 100, "rate": 0.1, "l2": 5.0, "one_hot": _EVERY_CATEGORY}
_OBJECTIVE_NAMES = ("objective", "loss", "loss_function")
#: Squared error and log-loss, in the words of LightGBM and XGBoost. Only under these is a gain a chi-squared statistic.
_CORRECTED_OBJECTIVES = {"regression", "l2", "mse", "rmse", "binary", "multiclass", "softmax"}
_CORRECTED_OBJECTIVES |= {"reg:squarederror", "binary:logistic", "multi:softprob", "multi:softmax"}
_LEAF_ROWS = (3, 8, 20)
_FOREST_TREES = 200  # With fewer, the seed alone moves a forest's reasons.
_FOREST_COLUMNS = 0.3  # About Breiman's third, for a forest that samples no columns.
_PENALTY_FACTORS = (3, 10, 30, 100, 300)


@dataclass(frozen=True)
class Family:
    """Any estimator. Nothing is known of its parameters."""

    #: Whether its classifiers are sums in log-odds.
    adds_log_odds: bool = False
    #: Whether averaging can do more for it than its own settings do.
    gains_from_averaging: bool = True
    #: The argument of ``fit`` that sets each row's starting margin.
    offset: str | None = None
    #: The arguments that make ``predict`` give margins.
    raw: Mapping[str, object] | None = None
    #: What the names of the deciding step's parameters begin with.
    prefix: str = ""

    def ladder(self, estimator: Estimator) -> dict[str, Settings]:
        """The settings of each way to regularise it, by name, from the mildest to the strongest."""
        step = copies.parts(estimator)[self.prefix]
        return {name: self._prefixed(settings) for name, settings in self._ladder(step).items()}

    def can_correct(self, estimator: Estimator, fit_params: Collection[str]) -> bool:
        if self.offset is None or not set(objectives_of(estimator)) <= _CORRECTED_OBJECTIVES:
            return False
        # The user's own margins would be overwritten, and a validation set would have none.
        return not any(name.endswith((self.offset, *copies.VALIDATION_ARGUMENTS)) for name in fit_params)

    def correction(self, estimator: Estimator, min_gain: float) -> Estimator:
        """An unfitted copy that only adds to its starting margins what the rows plainly call for."""
        raise NotImplementedError

    def starting_at(self, margins: np.ndarray) -> dict[str, object]:
        return {f"{self.prefix}{self.offset}": margins}

    def _ladder(self, step: Estimator) -> dict[str, Settings]:
        return {}

    def _prefixed(self, settings: Settings) -> Settings:
        return {self.prefix + name: value for name, value in settings.items()}


@dataclass(frozen=True)
class _Booster(Family):
    adds_log_odds: bool = True
    #: The library's names for each setting that it has. Any after the first is a synonym that the user may have used.
    names: Mapping[str, tuple[str, ...]] = field(default_factory=dict)

    def correction(self, estimator: Estimator, min_gain: float) -> Estimator:
        step = copies.parts(estimator)[self.prefix]
        neutral = 0.5 if copies.is_classifier(step) else 0.0
        settings = self._translated(step, _CORRECTION | {"min_gain": min_gain, "start": neutral})
        return copies.unfitted_copy(estimator, **self._prefixed(settings))

    def _ladder(self, step: Estimator) -> dict[str, Settings]:
        return {name: self._translated(step, _EVERY_RUNG | rung) for name, rung in _BOOSTING.items()}

    def _translated(self, step: Estimator, settings: Settings) -> Settings:
        if "rows" in settings:
            settings = settings | {"sample_every": 1}
        given = step.get_params()
        return {
            name: settings[setting]
            for setting, synonyms in self.names.items()
            if setting in settings
            for name in [synonym for synonym in synonyms if synonym in given] or synonyms[:1]
        }


@dataclass(frozen=True)
class _Tree(Family):
    def _ladder(self, step: Estimator) -> dict[str, Settings]:
        larger = [rows for rows in _LEAF_ROWS if rows > step.min_samples_leaf]
        return {f"leaves of {rows} rows": {"min_samples_leaf": rows} for rows in larger}


@dataclass(frozen=True)
class _Forest(_Tree):
    gains_from_averaging: bool = False

    def _ladder(self, step: Estimator) -> dict[str, Settings]:
        shared: Settings = {"n_estimators": max(step.n_estimators, _FOREST_TREES)}
        if step.max_features in (None, 1.0):
            shared["max_features"] = _FOREST_COLUMNS
        return {name: shared | settings for name, settings in super()._ladder(step).items()}


@dataclass(frozen=True)
class _Linear(Family):
    adds_log_odds: bool = True
    gains_from_averaging: bool = False

    def _ladder(self, step: Estimator) -> dict[str, Settings]:
        if hasattr(step, "C"):
            return {f"C={step.C / factor:.2g}": {"C": step.C / factor} for factor in _PENALTY_FACTORS}
        return {f"alpha={step.alpha * factor:.3g}": {"alpha": step.alpha * factor} for factor in _PENALTY_FACTORS}


_LIGHTGBM = _Booster(
    offset="init_score",
    raw={"raw_score": True},
    names={
        "depth": ("max_depth",),
        "rounds": ("n_estimators", "num_iterations", "num_boost_round", "num_round", "num_rounds", "num_trees"),
        "rate": ("learning_rate", "eta", "shrinkage_rate"),
        "columns": ("feature_fraction_bynode", "colsample_bynode"),
        "rows": ("subsample", "bagging_fraction"),
        "sample_every": ("subsample_freq", "bagging_freq"),
        "leaf_rows": ("min_child_samples", "min_data_in_leaf"),
        "random_cuts": ("extra_trees",),
        "one_hot": ("max_cat_to_onehot",),
        "l2": ("reg_lambda", "lambda_l2"),
        "min_gain": ("min_split_gain", "min_gain_to_split"),
    },
)
_XGBOOST = _Booster(
    offset="base_margin",
    raw={"output_margin": True},
    names={
        "depth": ("max_depth",),
        "rounds": ("n_estimators",),
        "rate": ("learning_rate", "eta"),
        "columns": ("colsample_bynode",),
        "rows": ("subsample",),
        "one_hot": ("max_cat_to_onehot",),
        "l2": ("reg_lambda", "lambda"),
        "min_gain": ("gamma", "min_split_loss"),
        "start": ("base_score",),  # What it predicts from when it is given no margins.
    },
)
_CATBOOST = _Booster(
    raw={"prediction_type": "RawFormulaVal"},
    names={
        "depth": ("depth", "max_depth"),
        "rounds": ("iterations", "n_estimators", "num_boost_round", "num_trees"),
        "rate": ("learning_rate", "eta"),
        "columns": ("rsm", "colsample_bylevel"),
        "one_hot": ("one_hot_max_size",),
    },
)
_SHARED_BY_SCIKIT_LEARN = {"depth": ("max_depth",), "rate": ("learning_rate",), "columns": ("max_features",)}
_HISTOGRAM_BOOSTING = _Booster(names=_SHARED_BY_SCIKIT_LEARN | {"rounds": ("max_iter",)})
_GRADIENT_BOOSTING = _Booster(names=_SHARED_BY_SCIKIT_LEARN | {"rounds": ("n_estimators",), "rows": ("subsample",)})

#: By the name of a class or of its nearest base that is listed.
_FAMILIES: dict[str, Family] = {
    "LGBMModel": _LIGHTGBM,
    "XGBModel": _XGBOOST,
    "CatBoost": _CATBOOST,
    "BaseHistGradientBoosting": _HISTOGRAM_BOOSTING,
    "BaseGradientBoosting": _GRADIENT_BOOSTING,
    "BaseForest": _Forest(),
    "BaseDecisionTree": _Tree(),
    **dict.fromkeys(("LogisticRegression", "Ridge", "ElasticNet", "BaseSGD", "_GeneralizedLinearRegressor"), _Linear()),
    # These would ignore the settings above, or read them otherwise.
    "LogisticRegressionCV": Family(adds_log_odds=True),
    **dict.fromkeys(("XGBRFClassifier", "XGBRFRegressor"), Family(adds_log_odds=True, raw=_XGBOOST.raw)),
}


def objectives_of(estimator: Estimator) -> list[str]:
    """The losses that the estimator or its parts were given, in lower case. A function goes by its description."""
    named = ((name.rpartition("__")[2], value) for name, value in estimator.get_params().items())
    return [str(value).lower() for name, value in named if name in _OBJECTIVE_NAMES and value is not None]


def fits_a_quantile(estimator: Estimator) -> bool:
    classes = [type(part).__name__ for part in copies.parts(estimator).values()]
    return "QuantileRegressor" in classes or any("quantile" in objective for objective in objectives_of(estimator))


def family_of(estimator: Estimator) -> Family:
    """The family of the step that decides. A search keeps its parameters to itself."""
    if hasattr(estimator, "steps"):
        name, step = estimator.steps[-1]
        family = family_of(step)
        return replace(family, prefix=f"{name}__{family.prefix}")
    bases = [base.__name__ for base in type(estimator).__mro__]
    if "BaseSearchCV" in bases:
        return Family(family_of(estimator.estimator).adds_log_odds)
    return next((_FAMILIES[name] for name in bases if name in _FAMILIES), Family())
