"""scikit-learn's estimators, and any others that follow its conventions."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
import pandas as pd
from scipy import special

from xstab._utils.checks import is_from
from xstab._utils.types import Label
from xstab.models.batches import Batch
from xstab.models.estimators.protocol import Estimator, Library
from xstab.models.predictor import ModelFunction
from xstab.models.tasks import Anomaly, Classification, Clustering, MultiLabel, Regression, Survival, Task

# Their probability of the second class is the sigmoid of their decision function.
_LOGISTIC = ("LogisticRegression", "HistGradientBoostingClassifier", "LinearDiscriminantAnalysis")


class ScikitLearn(Library):
    def task(self, estimator: Estimator) -> Task | None:
        from sklearn.base import is_regressor

        # Those of pyod and scikit-survival may derive from scikit-learn's classifiers and regressors.
        if _is_pyod(estimator) or _is(estimator, "OutlierMixin"):
            return Anomaly()
        if _is_survival(estimator):
            return Survival() if getattr(estimator, "_predict_risk_score", True) else Regression()
        if hasattr(estimator, "cluster_centers_") and hasattr(estimator, "transform"):
            return Clustering()
        if not is_from(estimator, "sklearn"):
            return Regression() if getattr(estimator, "_estimator_type", None) == "regressor" else None
        if is_regressor(estimator):
            return Regression()
        if _is(estimator, "BaseThresholdClassifier"):
            return _with_threshold(estimator)
        if _has_several_outputs(estimator) or _has_overlapping_classes(estimator):
            return MultiLabel()
        return Classification() if hasattr(estimator, "classes_") else None

    def function(self, estimator: Estimator, task: Task | None) -> ModelFunction | None:
        last = deciding(estimator)
        stated = self.task(last)
        if stated == Anomaly() and not _is_pyod(last):
            return self._anomaly_score(estimator)
        if stated == Anomaly():
            method = estimator.decision_function
        elif stated == Clustering():
            method = estimator.transform
        else:
            method = getattr(estimator, "predict_partial_hazard", None) or super().function(estimator, task)
        return None if method is None else self.method(method, task)

    def method(self, method: Callable[..., object], task: Task | None) -> ModelFunction:
        estimator = getattr(method, "__self__", None)
        if _has_several_outputs(estimator):
            method = partial(_one_column_a_label, method, estimator)
        return partial(_on_list_or_series, method) if is_from(estimator, "sklearn") else method

    def class_names(self, estimator: Estimator) -> Sequence[Label] | None:
        if not _has_several_outputs(estimator):
            return super().class_names(estimator)
        if all(map(_is_indicator, estimator.classes_)):
            return None
        return [f"{i}={name}" for i, classes in enumerate(estimator.classes_) for name in _labels(classes)]

    def _anomaly_score(self, estimator: Estimator) -> ModelFunction:
        """scikit-learn's detectors score how normal a row is."""
        if not hasattr(estimator, "score_samples"):
            raise TypeError(
                f"This {type(deciding(estimator)).__name__} scores only its training rows. Fit it with novelty=True."
            )
        return partial(_negated, self.method(estimator.score_samples, None))


def wrapped(estimator: Estimator) -> Estimator | None:
    """The estimator to which this one hands its inputs unchanged, if any."""
    if _is(estimator, "Pipeline"):
        return estimator.steps[0][1]
    if _is(estimator, "BaseThresholdClassifier"):
        return getattr(estimator, "estimator_", estimator.estimator)
    return _delegate(estimator)


def deciding(estimator: Estimator) -> Estimator:
    """The estimator, inside pipelines and searches, whose answers this one returns."""
    inner = estimator.steps[-1][1] if _is(estimator, "Pipeline") else _delegate(estimator)
    return estimator if inner is None else deciding(inner)


def _delegate(estimator: Estimator) -> Estimator | None:
    return estimator.estimator if _is(estimator, "FrozenEstimator") else getattr(estimator, "best_estimator_", None)


def _is(estimator: Estimator, *kinds: str) -> bool:
    """By name, since importing scikit-learn's modules for one test takes a second."""
    return is_from(estimator, "sklearn") and any(base.__name__ in kinds for base in type(estimator).__mro__)


def _is_pyod(estimator: Estimator) -> bool:
    return hasattr(estimator, "decision_scores_") and hasattr(estimator, "decision_function")


def _is_survival(estimator: Estimator) -> bool:
    """Of scikit-survival, or a proportional hazards model of lifelines."""
    return is_from(estimator, "sksurv") or hasattr(estimator, "predict_partial_hazard")


def _negated(method: ModelFunction, batch: Batch) -> np.ndarray:
    return -np.asarray(method(batch))


def _with_threshold(estimator: Estimator) -> Task:
    """The rule of a FixedThresholdClassifier or a TunedThresholdClassifierCV."""
    threshold = getattr(estimator, "best_threshold_", getattr(estimator, "threshold", "auto"))
    if isinstance(threshold, str) or not hasattr(estimator, "predict_proba"):
        return Classification()
    if estimator.response_method == "decision_function":
        inner = deciding(wrapped(estimator))
        if not _is(inner, *_LOGISTIC) and getattr(inner, "loss", None) != "log_loss":
            return Classification()  # No probability matches the threshold, which `predict` still applies.
        threshold = special.expit(threshold)
    # A tuned classifier takes its positive class from its scorer.
    scorer = getattr(estimator, "_curve_scorer", None)
    positive = getattr(estimator, "pos_label", None) if scorer is None else scorer._get_pos_label()
    classes = estimator.classes_.tolist()
    return Classification(float(threshold), classes.index(positive) if positive in classes else 1)


def _has_several_outputs(estimator: Estimator) -> bool:
    classes = getattr(estimator, "classes_", None)
    return isinstance(classes, list) and len(classes) > 0 and np.ndim(classes[0]) == 1


def _has_overlapping_classes(estimator: Estimator) -> bool:
    is_network = getattr(estimator, "out_activation_", None) == "logistic" and estimator.n_outputs_ > 1
    return is_network or getattr(estimator, "multilabel_", False)


def _is_indicator(classes: np.ndarray) -> bool:
    return set(classes.tolist()) <= {0, 1}


def _labels(classes: np.ndarray) -> list[Label]:
    """The classes of one output that get a column: the second of two, or else all."""
    if _is_indicator(classes):
        return [1]
    return classes.tolist()[1:] if len(classes) == 2 else classes.tolist()


def _one_column_a_label(method: Callable[..., object], estimator: Estimator, batch: Batch) -> object:
    """A multi-output classifier returns a list, with all classes' probabilities for each output."""
    outputs = method(batch)
    if not isinstance(outputs, list):
        return outputs
    return np.column_stack(
        [
            output[:, classes == label].sum(axis=1)  # Zero for a label that the training data never had.
            for output, classes in zip(outputs, estimator.classes_, strict=True)
            for label in _labels(classes)
        ]
    )


def _on_list_or_series(method: Callable[..., object], batch: Batch) -> object:
    """Nothing shows that a pipeline was fitted on a Series of texts, until a step uses ``.str`` or the like."""
    try:
        return method(batch)
    except (AttributeError, TypeError):
        if not isinstance(batch, list):
            raise
    return method(pd.Series(batch))
