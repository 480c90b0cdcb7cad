"""One remedy's score and the change of its reasons, on rows that it did not train on."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy import stats

from xstab._utils.seeds import stream
from xstab._utils.types import Label, TableLike
from xstab.explainers import BackgroundShapley
from xstab.explainers.linear import LinearShap
from xstab.explainers.protocol import Explainer
from xstab.explainers.trees import TreeShap
from xstab.explainers.whole_tables import ExplainsTables
from xstab.features import Groups
from xstab.lifecycle import scoring
from xstab.models import as_predictor
from xstab.models.estimators import copies
from xstab.models.estimators.protocol import Estimator
from xstab.models.estimators.training import Training
from xstab.noise.retraining import fit_anew

Scoring = Callable[[Estimator, TableLike, TableLike], float]

_EXPLAINED_ROWS = 300  # Beyond this, the luck of the training rows outweighs that of the explained ones.
#: Without an exact explainer, each fit is asked rows times queries: 80,000 times for 20 columns.
_SAMPLED_ROWS, _QUERIES_A_FEATURE, _LEAST_QUERIES = 40, 100, 500
_BACKGROUND_ROWS = 100
_JACKKNIFE_BLOCKS = 10
_FITS, _ROWS = range(2)


class Remedy(NamedTuple):
    name: str
    #: Unfitted. Its ``fit`` applies the whole remedy.
    estimator: Estimator
    #: Whether those after it must keep its score, as well as the plain fit's.
    sets_bar: bool = False


class Estimate(NamedTuple):
    """A mean, and the independent parts of its error, each a standard error with its degrees of freedom."""

    value: float
    errors: tuple[tuple[float, int], ...]

    @classmethod
    def of(cls, values: np.ndarray) -> Estimate:
        """From an array with one axis for each thing that was sampled."""
        axes = [axis for axis, size in enumerate(values.shape) if size > 1]
        means = [np.moveaxis(values, axis, 0).reshape(values.shape[axis], -1).mean(axis=1) for axis in axes]
        return cls(float(values.mean()), tuple((each.std(ddof=1) / len(each) ** 0.5, len(each) - 1) for each in means))

    def margin(self, quantile: float) -> float:
        return float(np.linalg.norm([error * stats.t.ppf(quantile, freedom) for error, freedom in self.errors]))

    def interval(self) -> tuple[float, float]:
        """At 95%."""
        return self.value - self.margin(0.975), self.value + self.margin(0.975)

    def is_surely_above(self, bound: float) -> bool:
        """At 95%, one-sided."""
        return self.value - self.margin(0.95) > bound


class Change(NamedTuple):
    """How the reasons differ between the two models of each pair."""

    #: By (pair, row): the reasons that were replaced, as a share of those that a row has on average.
    shares: np.ndarray
    #: By (pair, 1): the same between the reasons of unrelated rows.
    chance: np.ndarray

    @classmethod
    def between(cls, before: np.ndarray, after: np.ndarray, k: int) -> Change:
        """From scores by (pair, row, feature)."""
        old, new = scoring.is_reason(before, k), scoring.is_reason(after, k)
        old_rates, new_rates = old.mean(axis=1), new.mean(axis=1)
        given = (old_rates + new_rates).sum(axis=-1, keepdims=True)
        unrelated = given - 2 * (old_rates * new_rates).sum(axis=-1, keepdims=True)
        return cls(_ratio((old != new).sum(axis=-1), given), _ratio(unrelated, given))

    @property
    def corrected(self) -> np.ndarray:
        """One minus Cohen's kappa. A model that gives every row the same reasons, or none, scores 1."""
        return _ratio(self.shares, self.chance)


def _ratio(numerator: np.ndarray, denominator: np.ndarray) -> np.ndarray:
    return np.divide(numerator, denominator, out=np.ones(numerator.shape), where=denominator > 1e-12)


@dataclass(frozen=True)
class Trial:
    """What was measured of one remedy. All remedies of a stage get the same rows, so their figures are paired."""

    remedy: Remedy
    features: Groups | None
    #: Estimates of its score that count as independent: one a fold, or a jackknife's.
    scores: np.ndarray
    #: These three are by fold. See `_Outputs`.
    squared_errors: np.ndarray
    means: np.ndarray
    decided: np.ndarray
    #: By (pair, row, feature): the scores of the shipped or previous model, and those after the retraining.
    before: np.ndarray
    after: np.ndarray
    k: int

    @classmethod
    def joined(cls, folds: Sequence[Trial]) -> Trial:
        n_rows = min(fold.before.shape[1] for fold in folds)
        return cls(
            folds[0].remedy,
            folds[0].features,
            np.concatenate([fold.scores for fold in folds]),
            np.concatenate([fold.squared_errors for fold in folds]),
            np.concatenate([fold.means for fold in folds]),
            np.concatenate([fold.decided for fold in folds]),
            np.concatenate([fold.before[:, :n_rows] for fold in folds]),
            np.concatenate([fold.after[:, :n_rows] for fold in folds]),
            folds[0].k,
        )

    def first(self, n_folds: int) -> Trial:
        """What its first folds alone found."""
        by_fold = ("scores", *_Outputs._fields, "before", "after")
        return replace(self, **{name: getattr(self, name)[:n_folds] for name in by_fold})

    @property
    def change(self) -> Change:
        return Change.between(self.before, self.after, self.k)

    def loss(self, plain: Trial) -> Estimate:
        return Estimate.of(plain.scores - self.scores)

    def is_surely_steadier(self, other: Trial) -> bool:
        return Estimate.of(other.change.corrected - self.change.corrected).is_surely_above(0)


class Split(NamedTuple):
    training: Training
    held_out: Training
    seed: int
    #: How many retrainings to compare with. More than one also asks for the error of the score.
    n_refits: int = 1


@dataclass(frozen=True)
class Experiment:
    """The question that is put to every remedy."""

    previous: Estimator | None
    k: int
    label: Label
    scorer: Scoring
    explainer: Explainer
    #: Whether other trials run beside each.
    is_parallel: bool

    def run(self, remedy: Remedy, split: Split, groupings: Sequence[Groups | None] = (None,)) -> list[Trial]:
        """A trial for each way to group the columns."""
        training, held_out, seed, n_refits = split
        recipe = copies.single_threaded(remedy.estimator) if self.is_parallel else remedy.estimator
        model = fit_anew(recipe, training, stream(seed, _FITS))
        if self.previous is None:
            # As `refit` does by default: half the rows stand for a retraining that replaces half of them.
            samples = [training.sample(0.5, stream(seed, _ROWS, i)) for i in range(n_refits)]
            models = [model, *(fit_anew(recipe, s, stream(seed, _FITS, i)) for i, s in enumerate(samples))]
        else:
            models = [self.previous, model]
        scores = self._jackknife(model, held_out) if n_refits > 1 else np.array([self.score(model, held_out)])
        errors, means, decided = (np.array([figure]) for figure in _Outputs.of(model, held_out))
        trials = []
        for features in groupings:
            before, after = np.split(self._explain(models, split, features), [1])
            before = before.repeat(len(after), axis=0)
            trials.append(Trial(remedy, features, scores, errors, means, decided, before, after, self.k))
        return trials

    def score(self, model: Estimator, rows: Training) -> float:
        score = float(self.scorer(model, rows.take(rows.X), rows.take(rows.y)))
        if not np.isfinite(score):
            raise ValueError(f"scoring gave {score} on {len(rows.rows)} held-out rows. Pass more rows, or another one.")
        return score

    def _jackknife(self, model: Estimator, rows: Training) -> np.ndarray:
        """Numbers whose mean is the score, and whose spread gives its error, for any scorer."""
        units = np.unique(rows.units[rows.rows], return_inverse=True)[1]
        n = min(_JACKKNIFE_BLOCKS, units.max() + 1)
        partial = np.array([self.score(model, rows.on(rows.rows[units % n != block])) for block in range(n)])
        return self.score(model, rows) + (n - 1) * (partial.mean() - partial)

    def _explain(self, models: Sequence[Estimator], split: Split, features: Groups | None) -> np.ndarray:
        """The scores that `reason_codes` would rank, by (model, row, feature)."""
        n_rows = _EXPLAINED_ROWS if isinstance(self.explainer, ExplainsTables) else _SAMPLED_ROWS
        return _scorer(split, n_rows, features).score(models, label=self.label, explainer=self.explainer).values


def explainer_for(models: Sequence[Estimator], split: Split, label: Label) -> Explainer:
    """The exact explainer that `reason_codes` takes for all of these models, or else a sampler of a fixed size.

    Every fit then gets the same masks, so that little of the sampler's noise passes for a change.
    """
    scorer = _scorer(split, 1, None)
    names = {explained.explainer for explained in scorer.score(models, label=label).explanations}
    sampler = BackgroundShapley(max(_QUERIES_A_FEATURE * len(scorer.columns), _LEAST_QUERIES))
    if len(models) > 1 and has_link(models[0], split, label):
        return sampler  # They will be blended.
    return next((exact for exact in (LinearShap(), TreeShap()) if names == {exact.name}), sampler)


def has_link(model: Estimator, split: Split, label: Label) -> bool:
    """Whether an amount's exact scores are on another scale, as a Poisson model's are. Their sum has no exact ones."""
    return not copies.is_classifier(model) and bool(_scorer(split, 1, None).score([model], label=label).units)


def _scorer(split: Split, n_rows: int, features: Groups | None) -> scoring.Scorer:
    rng = stream(split.seed, _ROWS)
    rows, background = (
        part.on(rng.permutation(part.rows)[:n]).take(part.X)
        for part, n in ((split.held_out, n_rows), (split.training, _BACKGROUND_ROWS))
    )
    return scoring.Scorer(rows, background, features, split.seed, progress=False)


class _Outputs(NamedTuple):
    """A model's predictions on some rows, in brief."""

    #: The mean squared error of the probabilities or amounts. NaN where the outputs are neither.
    squared_errors: float
    #: The mean of each class's probability, or of the amount.
    means: np.ndarray
    #: The share of the rows that are decided for each class.
    decided: np.ndarray

    @classmethod
    def of(cls, model: Estimator, rows: Training) -> _Outputs:
        X, y = rows.take(rows.X), np.asarray(rows.take(rows.y)).reshape(-1, 1)
        if copies.is_classifier(model):
            classes = np.asarray(model.classes_)
            outputs, truth = model.predict_proba(X), y == classes
            decided = np.mean(np.reshape(model.predict(X), (-1, 1)) == classes, axis=0)
        elif as_predictor(model).task.name == "regression":
            outputs, truth, decided = np.reshape(model.predict(X), (-1, 1)), y.astype(float), np.empty(0)
        else:
            return cls(np.nan, np.zeros(1), np.empty(0))
        return cls(float(np.mean((outputs - truth) ** 2)), outputs.mean(axis=0), decided)
