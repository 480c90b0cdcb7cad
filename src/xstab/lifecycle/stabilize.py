"""Train a model whose reasons survive retraining: search the remedies, then test the best on rows held back."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

import numpy as np
from joblib import Parallel, delayed, effective_n_jobs
from tqdm import tqdm

from xstab._utils.checks import is_from, one_of, real_number, warn, whole_number
from xstab._utils.seeds import Rng, as_seed, stream
from xstab._utils.tables import as_table
from xstab._utils.types import Label, Model, TableLike
from xstab.display.words import percent
from xstab.features import Groups
from xstab.lifecycle.families import fits_a_quantile
from xstab.lifecycle.grouping import trading_columns
from xstab.lifecycle.previous import check_kind, check_restrictions
from xstab.lifecycle.stabilized import Finding, Stabilized
from xstab.lifecycle.trials import Estimate, Experiment, Remedy, Scoring, Split, Trial, explainer_for, has_link
from xstab.models import as_predictor
from xstab.models.estimators import copies
from xstab.models.estimators.protocol import Estimator
from xstab.models.estimators.training import Training
from xstab.noise.retraining import check_settings_known, check_trainable, fit_anew

_HELD_BACK = 5  # One row in five takes no part in the choice.
_FOLDS = 4
_TEST_REFITS = 6  # Fewer leave the t quantile so large that a small table can show nothing.
_LEAST_ROWS = 100  # The test then has 20.
_LEAST_OF_A_CLASS = 10  # The test then has two, and its jackknife one.
#: An AUC of 0.83 that loses 0.5% misranks 2.5% more pairs. The probabilities may get as much worse.
_BRIER_PER_LOSS = 5
_BRIER_QUANTILE = 0.8  # About one standard error, by which two equally good models often differ.
_LOSS_QUANTILE = 0.9  # The strongest remedy that passes has mostly been lucky, and loses more on more rows.
_HOPELESS_AVERAGE = 1.25  # Times the best change. Two folds seldom err by so much.
#: The previous model's lead over a new fit, as a share of what that fit gains on its own training rows. Having seen
#: half of them gives about 0.5, and all of them 1. Far more training rows of its own seldom give it the first.
_SUSPECT_OPTIMISM, _FULL_OPTIMISM = 0.4, 0.85
#: How far an update's mean prediction may lie from the plain fit's: so many standard errors between two honest fits,
#: or on a large table this share of the plain fit's error.
_MEAN_ERRORS, _MEAN_SHARE = 2.5, 0.05
_NOTABLE_DECISIONS = 0.2  # A class that is decided a fifth more or less often changes somebody's workload.
_SPLITS, _FINAL_FIT = range(2)


def stabilize(
    estimator: Model,
    X: TableLike,
    y: Sequence[Label] | TableLike,
    *,
    previous: Model = None,
    k: int = 4,
    label: Label = None,
    scoring: str | Scoring | None = None,
    max_loss: float = 0.005,
    group: bool = True,
    groups: Sequence[Label] | TableLike = None,
    fit_params: Mapping[str, object] | None = None,
    n_jobs: int | None = None,
    rng: Rng = None,
) -> Stabilized:
    """Fit the variant of an estimator whose reasons change least at a retraining, and that scores as well.

    It tries regularisation, column sampling and averaging, or with `previous`, ways to stay near that model. The best
    is then tested against the plain fit on a fifth of the rows, which took no part in the choice. Unless it is surely
    steadier there, you get the plain fit. Either is fitted on all rows.

    Parameters
    ----------
    estimator : object
        A classifier with ``predict_proba`` or a regressor, as `xstab.noise.refit` takes them. It is left unchanged,
        and only its settings are used.
    X : table
        The training rows, at least 100.
    y : sequence
        Their targets.
    previous : object, optional
        The deployed model. The change is then measured from its reasons. It must not have been trained on rows of
        `X`, where its score would flatter it, and it must obey the estimator's constraints.
    k : int
        How many reasons a row gets, as in `reason_codes`.
    label : int or str, optional
        The class that reasons speak for. The default is each row's predicted class.
    scoring : str or callable, optional
        As in scikit-learn. The default is R², or the AUC, together with a bound on the Brier score.
    max_loss : float
        The share of the plain fit's score that a remedy may lose.
    group : bool
        Whether columns that trade places may be merged into one reason, three at most.
    groups : sequence, optional
        A label for each row, such as a customer. Rows with one label are never split between training and testing.
    fit_params : dict, optional
        The other arguments of ``fit``, as in `xstab.noise.refit`.
    n_jobs : int, optional
        How many trials joblib runs at once. The default is one. The result does not depend on it.
    rng : int or Generator, optional
        The seed of the splits and of the remedies.

    Returns
    -------
    Stabilized
        The fitted ``model``, the ``features`` to explain it with, and what was measured.

    Examples
    --------
    >>> import xstab
    >>> from sklearn.datasets import load_diabetes
    >>> from sklearn.tree import DecisionTreeRegressor
    >>> X, y = load_diabetes(return_X_y=True, as_frame=True)
    >>> better = xstab.stabilize(DecisionTreeRegressor(), X, y, rng=0)
    >>> better.model.predict(X).shape
    (442,)
    """
    from xstab.lifecycle import remedies  # It loads scikit-learn.

    check_trainable(estimator)
    check_settings_known(estimator)
    one_of("group", group, (True, False))
    real_number("max_loss", max_loss, 0, 1)
    training = Training.of(estimator, X, y, groups, fit_params)
    _check_table(estimator, training)
    if previous is not None:
        check_kind(previous, estimator, training)
    k, scorer = whole_number("k", k), _scorer(estimator, scoring)
    seed = as_seed(rng)
    plain = Remedy("plain", copies.recipe_of(estimator, training.fit_params))
    if previous is None:
        ladder = remedies.regularised(plain.estimator)
    else:
        ladder = remedies.updated(plain.estimator, previous, training.fit_params)

    splits = stream(seed, _SPLITS)
    searched, held_back = training.split(_HELD_BACK, splits)[0]
    folds = [Split(*sides, as_seed(splits)) for sides in searched.split(_FOLDS, splits)]
    test = Split(searched, held_back, as_seed(splits), _TEST_REFITS)
    probe = fit_anew(plain.estimator, searched, splits)
    if scoring is None and (task := as_predictor(probe).task.name) not in ("classification", "regression"):
        raise ValueError(f"A {task} model has no default score. Pass scoring=, a function of (model, X, y).")
    if previous is not None:
        check_restrictions(previous, probe, training)
    explainer = explainer_for([probe] if previous is None else [previous, probe], test, label)
    experiment = Experiment(previous, k, label, scorer, explainer, effective_n_jobs(n_jobs) > 1)
    n_trials = _FOLDS * (1 + len(ladder) + (previous is None)) + 2
    with tqdm(total=n_trials, desc="stabilize", unit="trial", delay=2, leave=False) as bar:
        search = _Search(experiment, max_loss, scoring is None and bool(training.classes), n_jobs, bar.update)
        search.start(plain, folds)
        caveats = () if previous is None else _caveats_on(previous, probe, searched, search)
        helpful = search.climb(ladder, folds)
        best = next(iter(helpful), search.plain)
        if previous is None and not has_link(probe, test, label):
            for average in remedies.averaged(plain.estimator, [trial.remedy.name for trial in helpful]):
                best = search.try_average(average, best, folds)
                if best.remedy.name == average.name:
                    break
        features = trading_columns(best, as_table(searched.take(X), "X")) if group else None
        winner = search.test(best, features, test)

    final = stream(seed, _FINAL_FIT)
    if winner.remedy.name == plain.name:
        model = training.fit(copies.unfitted_copy(plain.estimator), final)  # With the user's seeds.
    else:
        model = fit_anew(winner.remedy.estimator, training, final)
        caveats += _caveats_on_decisions(best, search.plain, getattr(probe, "classes_", ()))
    return Stabilized(
        model,
        winner.features,
        winner.remedy.name,
        k=k,
        scoring=_score_name(estimator, scoring),
        max_loss=max_loss,
        has_previous=previous is not None,
        findings=tuple(search.findings),
        failures=search.failures,
        caveats=caveats,
    )


@dataclass
class _Search:
    """Runs trials, judges each against the plain fit, and keeps the findings."""

    experiment: Experiment
    max_loss: float
    guards_probabilities: bool
    n_jobs: int | None
    advance: Callable[[], object]
    findings: list[Finding] = field(default_factory=list)
    failures: dict[str, str] = field(default_factory=dict)
    plain: Trial = field(init=False)
    #: The trials whose score a remedy must keep.
    bars: list[Trial] = field(init=False)
    #: How many rows each fit of the search has.
    n_rows: int = field(init=False)

    def start(self, plain: Remedy, folds: Sequence[Split]) -> None:
        self.plain = self._cross_validated(plain, folds)
        self.bars = [self.plain]
        self.n_rows = len(folds[0].training.rows)
        self._record(self.plain, self.plain, "search", "baseline")

    def climb(self, ladder: Sequence[Remedy], folds: Sequence[Split]) -> list[Trial]:
        """The remedies that help and score well enough, the steadiest first. The hopeless rest is not tried."""
        helpful: list[Trial] = []
        for remedy in ladder:
            with self._noting_failure(remedy):
                trial = self._cross_validated(remedy, folds)
                if self._judged(trial) and _change(trial) < _change(self.plain):
                    helpful.append(trial)
                if remedy.sets_bar:
                    self.bars.append(trial)
                if self.experiment.previous is None:  # Later ones are stronger, and lose yet more.
                    is_hopeless = trial.loss(self.plain).is_surely_above(self._allowed(self.plain))
                else:  # Later ones are further from the previous model.
                    is_hopeless = any(_change(other) < _change(trial) for other in helpful)
                if is_hopeless:
                    break
        return sorted(helpful, key=_change)

    def try_average(self, remedy: Remedy, best: Trial, folds: Sequence[Split]) -> Trial:
        """The average, unless the best single fit is surely steadier. It is costly, so half the folds may drop it."""
        half = len(folds) // 2
        with self._noting_failure(remedy):
            trial = self._cross_validated(remedy, folds[:half])
            if _change(trial) > _HOPELESS_AVERAGE * _change(best.first(half)):
                self._record(trial, self.plain.first(half), "search", "dropped early")
                return best
            trial = Trial.joined([trial, self._cross_validated(remedy, folds[half:])])
            if self._judged(trial) and _change(trial) < _change(self.plain) and not best.is_surely_steadier(trial):
                return trial
        return best

    def test(self, best: Trial, features: Groups | None, split: Split) -> Trial:
        """Measure the plain fit and the best remedy afresh, and give the one to ship."""
        jobs: list[tuple] = [] if best is self.plain else [(self.plain.remedy, split, [None])]
        jobs.append((best.remedy, split, [None] if features is None else [None, features]))
        trials = [trial for found in self._run(jobs) for trial in found]
        plain, chosen, outcomes = trials[0], 0, ["baseline"]
        for i, trial in enumerate(trials[1:], start=1):
            if trial.loss(plain).is_surely_above(self._allowed(plain)):
                outcomes.append("loses score")
            elif trial.is_surely_steadier(trials[chosen]):
                outcomes.append("helps")
                chosen = i
            else:
                outcomes.append("no sure gain")
        outcomes[chosen] = "chosen"
        for trial, outcome in zip(trials, outcomes, strict=True):
            self._record(trial, plain, "test", outcome)
        return trials[chosen]

    @contextmanager
    def _noting_failure(self, remedy: Remedy) -> Iterator[None]:
        """A remedy's settings may clash with the user's, and each library refuses with another type of error."""
        try:
            yield
        except Exception as error:
            self.failures[remedy.name] = f"{type(error).__name__}: {error}"

    def _cross_validated(self, remedy: Remedy, folds: Sequence[Split]) -> Trial:
        return Trial.joined([trial for (trial,) in self._run([(remedy, fold) for fold in folds])])

    def _run(self, jobs: Sequence[tuple]) -> list[list[Trial]]:
        results = []
        for result in Parallel(self.n_jobs, return_as="generator")(delayed(self.experiment.run)(*job) for job in jobs):
            results.append(result)
            self.advance()
        return results

    def _allowed(self, plain: Trial) -> float:
        return self.max_loss * abs(plain.scores.mean())

    def _judged(self, trial: Trial) -> bool:
        """Record a trial of the search, and say whether it scores well enough."""
        # The AUC alone would pass a model whose probabilities have shrunk until it predicts one class.
        bounds = (1 + _BRIER_PER_LOSS * self.max_loss) * self.plain.squared_errors
        excess = Estimate.of(trial.squared_errors - bounds)
        is_flattened = excess.value > excess.margin(_BRIER_QUANTILE)
        allowed = self._allowed(self.plain)
        # Where the error exceeds the allowance, all that can be asked is that it look no worse.
        if any(loss.value > max(allowed - loss.margin(_LOSS_QUANTILE), 0) for loss in map(trial.loss, self.bars)):
            outcome = "loses score"
        elif self.experiment.previous is not None and self._shifts_predictions(trial):
            outcome = "shifts predictions"
        else:
            outcome = "worse probabilities" if is_flattened and self.guards_probabilities else "keeps score"
        self._record(trial, self.plain, "search", outcome)
        return outcome == "keeps score"

    def _shifts_predictions(self, trial: Trial) -> bool:
        """New weights or a new objective are meant to move the predictions, and the score may reward undoing that."""
        share = max(_MEAN_ERRORS * np.sqrt(2 / self.n_rows), _MEAN_SHARE)
        shift = np.abs(np.mean(trial.means - self.plain.means, axis=0)).max()
        return bool(shift > share * np.sqrt(self.plain.squared_errors.mean()))

    def _record(self, trial: Trial, plain: Trial, stage: str, outcome: str) -> None:
        self.findings.append(Finding.of(trial, plain, stage, outcome))


def _change(trial: Trial) -> float:
    return trial.change.corrected.mean()


def _scorer(estimator: Estimator, scoring: str | Scoring | None) -> Scoring:
    from sklearn.metrics import get_scorer

    if not isinstance(scoring, str | None) and not callable(scoring):
        raise TypeError(f"scoring must be one name, such as 'roc_auc', or one scorer; got {scoring!r}.")
    if scoring is None and fits_a_quantile(estimator):
        raise ValueError(
            "A model of a quantile has no default score, since R² would reward it for predicting the mean. "
            "Pass scoring=make_scorer(d2_pinball_score, alpha=...), from sklearn.metrics."
        )
    return _auc if scoring is None and copies.is_classifier(estimator) else get_scorer(scoring or "r2")


def _score_name(estimator: Estimator, scoring: str | Scoring | None) -> str:
    if scoring is None:
        return "AUC" if copies.is_classifier(estimator) else "R²"
    return scoring if isinstance(scoring, str) else "score"


def _auc(model: Estimator, X: TableLike, y: TableLike) -> float:
    """The mean AUC of each class against the rest. scikit-learn's refuses rows that lack a class."""
    from sklearn.metrics import roc_auc_score

    is_true = np.asarray(y).reshape(-1, 1) == np.asarray(model.classes_)
    present = is_true.any(axis=0) & ~is_true.all(axis=0)
    return roc_auc_score(is_true[:, present], model.predict_proba(X)[:, present]) if present.any() else np.nan


def _check_table(estimator: Estimator, training: Training) -> None:
    name = type(estimator).__name__
    X, y = training.X, training.y
    if is_from(X, "scipy") or np.ndim(training.on(training.rows[:2]).take(X)) != 2:  # type: ignore[arg-type]
        raise TypeError("X must be a dense table, since reasons are its columns. Put any encoder into a pipeline.")
    if y is None or np.size(y) != len(training.rows):  # type: ignore[arg-type]
        raise ValueError("y must hold one target a row. Stabilize a model of each target by itself.")
    if copies.is_classifier(estimator) and not hasattr(estimator, "predict_proba"):
        raise TypeError(f"This {name} has no predict_proba. Wrap it in scikit-learn's CalibratedClassifierCV.")
    if copies.holds_frozen_model(estimator):
        raise ValueError(f"This {name} holds a frozen model, which no remedy could change. Unfreeze it.")
    if len(training.rows) < _LEAST_ROWS or training.units.max() + 1 < _HELD_BACK * _FOLDS:
        raise ValueError(
            f"stabilize needs at least {_LEAST_ROWS} rows, in at least {_HELD_BACK * _FOLDS} groups if any; "
            f"got {len(training.rows)} rows in {training.units.max() + 1}."
        )
    if training.classes and (np.bincount(training.classes[0]) >= _LEAST_OF_A_CLASS).sum() < 2:
        raise ValueError(f"y needs two classes with at least {_LEAST_OF_A_CLASS} rows each, to test a score on.")


def _caveats_on(previous: Estimator, plain: Estimator, rows: Training, search: _Search) -> tuple[str, ...]:
    """A model that has seen the rows scores on them as `plain` does, which was fitted on them, and not as on others."""
    unseen = Estimate.of(search.plain.scores)
    lead, optimism = (search.experiment.score(model, rows) - unseen.value for model in (previous, plain))
    if min(lead, optimism) <= unseen.margin(0.975) or lead < _SUSPECT_OPTIMISM * optimism:
        return ()
    if lead > _FULL_OPTIMISM * optimism:
        raise ValueError(
            f"previous scores {unseen.value + lead:.3g} on these rows, as a model that was trained on them does, and a "
            f"new fit {unseen.value:.3g} on rows that it has not seen. So no remedy could be judged. Pass only rows "
            "that previous has not seen, or leave it out."
        )
    caveat = (
        f"previous scores {lead:.2g} above a new fit, as if it had been trained on some of these rows. If so, the "
        "scores are too high and it gets too much weight: pass only rows that it has not seen."
    )
    warn(caveat)
    return (caveat,)


def _caveats_on_decisions(chosen: Trial, plain: Trial, classes: Sequence[Label]) -> tuple[str, ...]:
    """Steadier probabilities are often less extreme, so that fewer rows pass the same threshold."""
    before, after = plain.decided.mean(axis=0), chosen.decided.mean(axis=0)
    for j in np.argsort(before):
        shift = Estimate.of(chosen.decided[:, j] - plain.decided[:, j])
        if abs(shift.value) > max(_NOTABLE_DECISIONS * before[j], shift.margin(0.95)):
            caveat = (
                f"It decides “{classes[j]}” for {percent(after[j])} of the rows, and the plain fit for "
                f"{percent(before[j])}. Check your threshold, or pass a scoring that counts decisions."
            )
            return (caveat,)
    return ()
