"""What a new version of a model does differently, beyond what retraining the old one would."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
from scipy import special

from xstab._utils.checks import one_of, whole_number
from xstab._utils.seeds import Rng
from xstab._utils.types import Label, Model, TableLike
from xstab._version import VERSION
from xstab.display.html import number
from xstab.display.words import count, percent, quoted, span
from xstab.explainers.choice import ExplainerLike
from xstab.features import Cutter
from xstab.lifecycle.previous import terms_of
from xstab.lifecycle.scoring import (
    ON_ALIKE_REFITS,
    Scored,
    Scorer,
    checked_refits,
    distinct_refits,
    input_columns,
    is_reason,
)
from xstab.metrics.batches import checked_segments
from xstab.metrics.changes import ADDED, FALSE_ALARMS, FEWEST_ROWS, NO_SEGMENTS, REMOVED, Changes, Words, change_table
from xstab.models import Predictor
from xstab.models.estimators.protocol import spelling
from xstab.models.estimators.scikit_learn import wrapped

# With fewer, the limits are so wide that losing the leading feature would mostly pass.
_FEWEST_REFITS = 5
# Each segment gets a table and a test, so the page and the power limit their number.
_MOST_SEGMENTS = 50
# The share of the false alarms that is spent on changes within segments, if there are any.
_FOR_SEGMENTS = 0.25
# The share of them that all features get alike. The rest goes by the variance of the champion's scores.
_SHARED_EVENLY = 0.2
# A feature that these refits hardly use may be used by the next, so each is given this share of the mean noise.
_NOISE_FLOOR = 0.1
# A refit's distance has at most these degrees of freedom. Trees show more, but their rare swaps of two columns do not.
_MOST_FREEDOM = 2


@dataclass(frozen=True, eq=False, repr=False)
class Comparison(Changes):
    """The features that a challenger uses differently from the champion, and how often a row's reasons change.

    Attributes
    ----------
    notes : tuple of str
        What else a reviewer should know.

    Examples
    --------
    >>> X = pd.DataFrame({"age": [20, 40, 60], "debt": [9, 3, 0]})
    >>> def model(weight):
    ...     return lambda rows: 100 + weight * rows.debt - rows.age
    >>> refits = [model(weight) for weight in (0.8, 0.9, 0.95, 1.1, 1.2)]
    >>> compare(model(1), model(9), X, background=X, retrained=refits, k=1).reasons_changed().round(2)
       n  challenger  retraining  retraining_low  retraining_high
    0  3        0.33         0.0             0.0              0.0
    """

    _reasons: pd.DataFrame = field(kw_only=True)
    _reasons_by_segment: pd.DataFrame | None = field(kw_only=True)

    def reasons_changed(self, by: str | None = None) -> pd.DataFrame:
        """The share of rows whose top k reasons are not the champion's.

        Parameters
        ----------
        by : {None, "segment"}
            "segment" gives one row for each.

        Returns
        -------
        DataFrame
            ``n`` rows, the share under the ``challenger``, and its mean over the refits, ``retraining``, with their
            lowest and highest.
        """
        if one_of("by", by, (None, "segment")) is None:
            return self._reasons.copy()
        if self._reasons_by_segment is None:
            raise ValueError(NO_SEGMENTS)
        return self._reasons_by_segment.copy()

    def _page_data(self) -> dict[str, object]:
        return super()._page_data() | {"reasons": self._reasons_by_segment}


def compare(
    champion: Model,
    challenger: Model,
    X: TableLike,
    *,
    background: TableLike,
    retrained: Sequence[Model],
    k: int = 4,
    label: Label = None,
    explainer: ExplainerLike | None = None,
    features: Cutter | None = None,
    segments: Iterable[object] | None = None,
    rng: Rng = None,
) -> Comparison:
    """Find the features that a challenger uses differently from the champion, beyond what refits of the champion do.

    If the challenger is only such a retraining, the chance that any feature is called changed is at most 5%.

    Parameters
    ----------
    champion, challenger : object
        The deployed model and the one that may replace it: anything that `as_predictor` takes, with the same classes.
    X : table
        The rows that both explain, with the columns of both. A column that only one model takes is a change.
    background : table
        The rows that each row is set against, such as the training rows, with the same columns.
    retrained : list
        Refits of the champion, such as those of `xstab.noise.refit`. Set its `replaced` to the share of the
        challenger's training rows that are new. With fewer than five, the result is inconclusive.
    k : int
        How many reasons a row gets.
    label : int or str, optional
        The class or output. The default is the class that the champion predicts for each row.
    explainer : explainer or callable, optional
        The default gives Shapley values, as in `reason_codes`. Where the two models' exact values are on different
        scales, as a forest's and a logistic regression's are, it explains the predictions of both.
    features : Groups, optional
        Columns that count as one feature.
    segments : sequence, optional
        One group for each row, of at most 50. A change within one of them counts too.
    rng : int or Generator, optional
        The seed of an explainer that samples.

    Returns
    -------
    Comparison
        ``changed`` names the features, ``require()`` is the gate, and ``to_html()`` the page to sign.

    Examples
    --------
    >>> import xstab
    >>> from sklearn.linear_model import Ridge
    >>> rng = np.random.default_rng(0)
    >>> X = pd.DataFrame(rng.normal(size=(500, 3)), columns=["area", "rooms", "age"])
    >>> y = X @ [3, 2, -1] + rng.normal(size=500)
    >>> champion = Ridge().fit(X, y)
    >>> challenger = Ridge().fit(X.assign(age=12 * X.age), y)  # Trained on months, and given years.
    >>> refits = xstab.noise.refit(champion, X, y, rng=0)
    >>> compare(champion, challenger, X, background=X, retrained=refits).changed
    ('age',)
    """
    k = whole_number("k", k)
    models = checked_refits(retrained)
    scorer = Scorer(X, background, features, rng)
    groups = {} if segments is None else _segment_rows(segments, scorer.rows.index)
    scored = scorer.score([champion, challenger], models, label=label, explainer=explainer)

    taken, one_sided = _features_read(scorer, scored.predictors[:2])
    values = scored.values[:, :, [name in taken for name in scorer.columns]]
    old, new, refits = values[0], values[1], distinct_refits(values[0], values[2:])

    def table(rows: np.ndarray | slice, false_alarms: float) -> pd.DataFrame:
        return _table(taken, one_sided, old[rows], new[rows], refits[:, rows], false_alarms)

    in_segments = FALSE_ALARMS * _FOR_SEGMENTS if len(groups) > 1 else 0
    overall = table(slice(None), FALSE_ALARMS - in_segments)
    differs = np.array([(is_reason(fit, k) != is_reason(old, k)).any(axis=1) for fit in (new, *refits)])
    reasons = _reasons_changed(differs)
    by_segment = reasons_by_segment = None
    if groups:
        budget = (in_segments or FALSE_ALARMS) / len(old)
        by_segment = _stacked({name: table(rows, budget * len(rows)) for name, rows in groups.items()})
        reasons_by_segment = _stacked({name: _reasons_changed(differs[:, rows]) for name, rows in groups.items()})

    obstacle = _obstacle(len(refits), len(models))
    notes = [_on_reasons(reasons.iloc[0], k), _on_outputs(scorer, scored)]
    if len(old) < FEWEST_ROWS:
        notes.append(f"This rests on only {count(len(old), 'row')}, so a change for other kinds of row cannot show.")
    if not obstacle:
        notes += _on_blind_spots(taken, old, refits, k, FALSE_ALARMS - in_segments, overall)
    return Comparison(
        overall,
        _words(scored),
        _facts(scored, len(models)),
        tuple(notes),
        obstacle,
        by_segment,
        _reasons=reasons,
        _reasons_by_segment=reasons_by_segment,
    )


def limits(old: np.ndarray, new: np.ndarray, refits: np.ndarray, false_alarms: float) -> np.ndarray:
    """For each feature, how far its scores can move from `old` in the direction of `new` before it is a change.

    A move is measured twice, each time against the refits' moves. Its part along the champion's scores, which says
    that the feature counts more or less, gets a t test. Its whole length, which sees any other shape, gets an F test.
    The `false_alarms` are divided among the features and the two tests, most of them where the scores are large.
    """
    n_refits, n_rows, n_features = refits.shape
    if not n_refits:
        return np.full(n_features, np.nan)
    size = _rms(old)
    shares = (1 - _SHARED_EVENLY) * _ratio(size**2, (size**2).sum()) + _SHARED_EVENLY / n_features
    level = false_alarms * shares / 2

    moves = refits - old
    along = _ratio(np.einsum("rij,ij->rj", moves, old) / n_rows, size)
    along_limit = -special.stdtrit(n_refits, level / 2) * _floored(_rms(along))

    products = np.einsum("rij,sij->jrs", moves, moves) / n_rows
    squares = np.einsum("jrr->jr", products)
    # Satterthwaite's degrees of freedom, from pairs of different refits: 1 if all move along one line.
    alike = (products**2).sum(axis=(1, 2)) - (squares**2).sum(axis=1)
    possible = squares.sum(axis=1) ** 2 - (squares**2).sum(axis=1)
    freedom = 1 / np.where(possible > 0, _ratio(alike, possible), 1).clip(1 / _MOST_FREEDOM, 1)
    whole_limit = np.sqrt(special.fdtri(freedom, n_refits * freedom, 1 - level)) * _floored(np.sqrt(squares.mean(1)))

    cosine = np.abs(_cosine(new - old, old))
    return np.where(cosine * whole_limit > along_limit, _ratio(along_limit, cosine), whole_limit)


def _table(
    features: list[str], one_sided: dict[str, str], old: np.ndarray, new: np.ndarray, refits: np.ndarray, level: float
) -> pd.DataFrame:
    directions = [
        one_sided.get(name, direction) for name, direction in zip(features, _directions(old, new), strict=True)
    ]
    return change_table(
        features,
        np.array(directions),
        before=np.abs(old).mean(axis=0),
        after=np.abs(new).mean(axis=0),
        shift=(new - old).mean(axis=0),
        change=_rms(new - old),
        noise=_rms((refits - old).reshape(-1, len(features))) if len(refits) else np.full(len(features), np.nan),
        limit=limits(old, new, refits, level),
    )


def _directions(old: np.ndarray, new: np.ndarray) -> np.ndarray:
    """A feature is stronger or weaker if the size of its scores accounts for half the change."""
    change = _rms(new - old)
    growth = _rms(new) - _rms(old)
    # What is left of a lost feature has any sign, so a reversal must keep a good part of the size.
    is_reversed = (_cosine(new, old) < -0.5) & (_rms(new) > _rms(old) / 3)
    cases = [change == 0, is_reversed, growth >= change / 2, growth <= -change / 2]
    return np.select(cases, ["same", "reversed", "stronger", "weaker"], "reshaped")


def _floored(noise: np.ndarray) -> np.ndarray:
    return np.sqrt(noise**2 + _NOISE_FLOOR * np.mean(noise**2))


def _rms(scores: np.ndarray) -> np.ndarray:
    return np.sqrt(np.mean(scores**2, axis=0))


def _cosine(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return _ratio(np.mean(a * b, axis=0), _rms(a) * _rms(b))


def _ratio(numerator: np.ndarray, denominator: np.ndarray) -> np.ndarray:
    """0 where the denominator is."""
    return numerator / np.where(denominator == 0, np.inf, denominator)


def _features_read(scorer: Scorer, predictors: list[Predictor]) -> tuple[list[str], dict[str, str]]:
    """The features that either model reads, and the direction of those with a column that only one does."""
    old, new = (_columns_read(predictor, scorer.rows.columns) for predictor in predictors)
    if not (old and new):  # A model that does not name its columns may read any.
        return list(scorer.columns), {}
    read = {name: set(members) for name, members in scorer.columns.items() if set(members) & (old | new)}
    one_sided = {name: REMOVED for name, members in read.items() if members & (old - new)}
    return list(read), one_sided | {name: ADDED for name, members in read.items() if members & (new - old)}


def _columns_read(predictor: Predictor, columns: pd.Index) -> set[object]:
    """Those of the table's columns that a model was fitted on, and that its first step does not drop."""
    from sklearn.compose import ColumnTransformer
    from sklearn.utils import _safe_indexing

    given = input_columns(predictor)
    names: set[str] = set()
    for step in terms_of(predictor.estimator) if given else ():
        while (inner := wrapped(step)) is not None:
            step = inner
        if isinstance(step, ColumnTransformer):
            chooser = pd.DataFrame([list(map(spelling, step.feature_names_in_))], columns=step.feature_names_in_)
            parts = (chosen for _, part, chosen in step.transformers_ if part != "drop")
            names.update(name for chosen in parts for name in np.ravel(_safe_indexing(chooser, chosen, axis=1)))
        else:
            names.update(given)
    return {column for column in columns if spelling(column) in names}


def _segment_rows(segments: Iterable[object], index: pd.Index) -> dict[object, np.ndarray]:
    """The positions of each segment's rows."""
    codes, names = pd.factorize(checked_segments(segments, index), sort=True, use_na_sentinel=False)
    if len(names) > _MOST_SEGMENTS:
        raise ValueError(
            f"segments has {len(names):,} different values, and the limit is {_MOST_SEGMENTS}. "
            "Put them in a few groups, as pandas.qcut does."
        )
    return {"missing" if pd.isna(name) is True else name: np.flatnonzero(codes == i) for i, name in enumerate(names)}


def _stacked(tables: dict[object, pd.DataFrame]) -> pd.DataFrame:
    stacked = pd.concat(tables.values(), ignore_index=True)
    stacked.insert(0, "segment", [name for name, table in tables.items() for _ in range(len(table))])
    return stacked


def _reasons_changed(differs: np.ndarray) -> pd.DataFrame:
    """`differs` is by (model, row): the challenger, then the refits."""
    shares = differs.mean(axis=1)
    refits = pd.Series(shares[1:])
    figures = {"retraining": refits.mean(), "retraining_low": refits.min(), "retraining_high": refits.max()}
    return pd.DataFrame([{"n": differs.shape[1], "challenger": shares[0], **figures}])


def _obstacle(n_distinct: int, n_given: int) -> str | None:
    if n_distinct >= _FEWEST_REFITS:
        return None
    found = f"There are too few refits to tell: retrained holds {count(n_given, 'model')}"
    if n_distinct == n_given:
        return f"{found}. Pass at least {_FEWEST_REFITS}; xstab.noise.refit makes eight."
    return (
        f"{found}, of which {n_given - n_distinct} only repeat the champion or each other. At least {_FEWEST_REFITS} "
        f"must differ. {ON_ALIKE_REFITS}"
    )


def _on_reasons(shares: pd.Series, k: int) -> str:
    sentence = f"The challenger changes the top {count(k, 'reason')} of {percent(shares['challenger'])} of the rows."
    if np.isnan(shares["retraining"]):
        return sentence
    extremes = span(shares["retraining_low"], shares["retraining_high"])
    return f"{sentence} Retraining alone changes {percent(shares['retraining'])} ({extremes} over the refits)."


def _on_outputs(scorer: Scorer, scored: Scored) -> str:
    """Scores are relative to each model's own mean, so they cannot show that all its predictions have moved."""
    if scored.predictors[0].task.has_classes:
        old, *others = map(scorer.decisions, scored.predictors)
        new, *refits = (np.mean(decisions != old) for decisions in others)
        found = (
            f"It decides otherwise on {percent(new)} of the rows, and the refits on {span(min(refits), max(refits))}."
        )
    else:
        means = scored.predictions.mean(axis=1)
        new, low, high = (number(mean - means[0], "+") for mean in (means[1], means[2:].min(), means[2:].max()))
        found = f"It moves the mean prediction by {new}, and the refits by {low} to {high}."
    return f"{found} That is not tested: a new threshold or intercept changes no feature's scores."


def _on_blind_spots(
    features: list[str], old: np.ndarray, refits: np.ndarray, k: int, false_alarms: float, table: pd.DataFrame
) -> list[str]:
    """Name the leading features that a challenger could stop using without an alarm."""
    size = _rms(old)
    is_unseen = (limits(old, np.zeros_like(old), refits, false_alarms) >= size) & (size > 0)
    changed = set(table["feature"][table["changed"]])
    names = [features[j] for j in np.argsort(-size)[:k] if is_unseen[j] and features[j] not in changed]
    if not names:
        return []
    return [
        f"Among the champion's leading features, the refits disagree so much on {quoted(names)} that even losing "
        "one would not show. More refits help, as does treating related columns as one group."
    ]


def _words(scored: Scored) -> Words:
    return Words(
        title="Challenger against champion",
        before="champion",
        after="challenger",
        noise="retraining",
        units=scored.units,
        change="“Change” is the root mean square difference between the two models' scores of a row.",
    )


def _facts(scored: Scored, n_refits: int) -> dict[str, str]:
    (champion, challenger), (old, new) = scored.predictors[:2], scored.explanations
    return {
        "Champion": f"{champion.description}, explained by {old.explainer}",
        "Challenger": f"{challenger.description}, explained by {new.explainer}",
        "Retraining": f"{count(n_refits, 'refit')} of the champion",
        "Rows": f"{len(old):,}",
        "Scores": f"For {scored.subject}{scored.units}",
        "Software": f"xstab {VERSION}",
    }
